"""A search whose snapshot is older than its table's file, its index, or what VACUUM has kept."""

import itertools

import psycopg
import pytest
from support import ROWS, build, create_items, in_background, insert, search, table_scan, wait_until

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

BATCH = "SELECT count(*) FROM gpuivfpq_search('items_index', vector_for(1), 10)"
SEARCHES = (
    "SELECT * FROM gpuivfpq_search('{}_index', vector_for(1), 3)",
    "SELECT id FROM {} ORDER BY embedding <-> vector_for(1) LIMIT 3",
    "SELECT id FROM {} WHERE embedding <-> vector_for(1) < 0.1",
)


def wait_for_lock(connection):
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    wait_until(lambda: scalar(connection, waiting), "a statement waits for a lock")


@pytest.mark.parametrize(
    "rewrite",
    [
        "ALTER TABLE items ALTER id TYPE bigint",
        "TRUNCATE items; INSERT INTO items SELECT n, vector_for(n) FROM generate_series(1, 50) n",
    ],
)
@pytest.mark.parametrize(
    ("query", "expected"), [(BATCH, 10), ("SELECT gpuivfpq_recall('items_index', 1, 5)", 1)]
)
def test_function_that_waited_for_a_rewrite_sees_the_rows(
    cluster, connection, rewrite, query, expected
):
    create_items(connection)
    with cluster.connect() as reader:
        with connection.transaction():
            connection.execute(rewrite)
            answer = in_background(scalar, reader, query)
            wait_for_lock(connection)
        assert answer.result() == expected


def test_function_keeps_its_snapshot_if_the_table_only_changed_otherwise(cluster, connection):
    create_items(connection)
    with cluster.connect() as reader:
        with connection.transaction():
            connection.execute("ALTER TABLE items ADD note text; DELETE FROM items")
            answer = in_background(scalar, reader, BATCH)
            wait_for_lock(connection)
        assert answer.result() == 10


def test_function_says_that_its_index_was_replaced_while_it_waited(cluster, connection):
    create_items(connection)
    with cluster.connect() as reader:
        with connection.transaction():
            connection.execute("ALTER TABLE items ALTER embedding TYPE real[] USING embedding[:8]")
            answer = in_background(scalar, reader, BATCH)
            wait_for_lock(connection)
        with pytest.raises(psycopg.errors.UndefinedTable, match="dropped or replaced"):
            answer.result()


def test_standby_snapshot_does_not_use_an_index_that_was_rebuilt_after_it(
    make_cluster, make_standby
):
    primary = make_cluster()
    with primary.connect() as writer:
        create_items(writer)
        standby = make_standby(primary, {"hot_standby_feedback": "on"})
        with standby.connect() as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
            held = "SELECT count(xmin) FROM pg_replication_slots"
            wait_until(lambda: scalar(writer, held), "the primary keeps the snapshot's rows")
            writer.execute("DELETE FROM items WHERE id = 1")
            writer.execute("REINDEX INDEX CONCURRENTLY items_index")
            standby.catch_up(primary)

            assert search(reader, 1) == table_scan(reader, 1)
            assert search(reader, 1, 1) == [(1, 0)]
            with pytest.raises(psycopg.Error, match="too new for this transaction's snapshot"):
                reader.execute(BATCH)
            reader.execute("ROLLBACK")
            assert scalar(reader, BATCH) == 10


@pytest.mark.parametrize("rows", [100, ROWS])
def test_standby_keeps_rows_whose_dimension_the_primary_has_forgotten(
    make_cluster, make_standby, rows
):
    primary = make_cluster()
    with primary.connect() as writer:
        # Half-empty pages are not pruned, which would cancel the reader.
        writer.execute("CREATE TABLE items (id integer, embedding real[]) WITH (fillfactor = 50)")
        insert(writer, 0, rows)
        build(writer, "CREATE INDEX items_index ON items USING gpuivfpq (embedding)")
        standby = make_standby(primary)
        with standby.connect() as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            expected = table_scan(reader, 1)
            writer.execute("DELETE FROM items")
            with writer.transaction(force_rollback=True):
                writer.execute("INSERT INTO items VALUES (0, '{1,2}')")
            standby.catch_up(primary)
            assert search(reader, 1) == expected
            reader.execute("SELECT gpuivfpq_check('items_index')")


def test_snapshot_past_old_snapshot_threshold_fails_once_rows_are_removed(connection, make_cluster):
    if connection.info.server_version >= 170000:
        pytest.skip("old_snapshot_threshold was removed in PostgreSQL 17")
    cluster = make_cluster({"old_snapshot_threshold": 0})
    with cluster.connect() as writer, cluster.connect() as reader:
        for table in ("cleaned", "pruned", "untouched"):
            create_items(writer, table)
        # A threshold of 0 ages a snapshot in five seconds, but lets VACUUM remove only rows that
        # were dead before it. A search cannot tell those from rows that it needs.
        writer.execute("DELETE FROM cleaned WHERE id = 1; DELETE FROM pruned WHERE id = 1")
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        expected = search(reader, 1, table="untouched")
        writer.execute("SELECT txid_current(), pg_sleep(6)")
        writer.execute("VACUUM (INDEX_CLEANUP ON) cleaned")
        writer.execute("VACUUM (INDEX_CLEANUP OFF) pruned")

        assert search(reader, 1, table="untouched") == expected
        for table, device, query in itertools.product(
            ("cleaned", "pruned"), ("gpu", "cpu"), SEARCHES
        ):
            reader.execute(f"SET gpuivfpq.device = {device}")
            with pytest.raises(psycopg.Error, match="snapshot too old"), reader.transaction():
                reader.execute(query.format(table))
