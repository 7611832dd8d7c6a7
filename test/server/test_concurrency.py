"""Writers, VACUUM, concurrent builds and searches all at once."""

from functools import partial

import pytest
from support import (
    DEADLINE,
    Load,
    answered_by,
    assert_exact_in_one_snapshot,
    assert_exact_on_both_engines,
    build,
    connect,
    create_items,
    create_wide_table,
    in_background,
    indexed_rows,
    wait_until,
    writers,
)

from scripts.cluster import scalar


@pytest.fixture
def writing(cluster, cleanup, connection):
    return writers([cleanup.enter_context(cluster.connect()) for _ in range(2)])


def assert_each_live_row_is_indexed_once(connection):
    connection.execute("VACUUM (INDEX_CLEANUP ON) items")
    assert indexed_rows(connection) == scalar(connection, "SELECT count(id) FROM items")
    assert_exact_on_both_engines(connection)


def test_writers_vacuum_and_searches_leave_each_live_row_once(
    cluster, connection, cleanup, writing, host
):
    create_items(connection)
    cleaner = cleanup.enter_context(cluster.connect())
    short, deep = (cleanup.enter_context(connect(cluster, host)) for _ in range(2))
    load = Load(
        *writing,
        lambda _: cleaner.execute("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items"),
        partial(assert_exact_in_one_snapshot, short),
        partial(assert_exact_in_one_snapshot, deep, limit="ALL"),
    )
    with answered_by("gpu", connection), load:
        load.advance(25)
    assert_each_live_row_is_indexed_once(short)


@pytest.mark.usefixtures("worker_pass")
def test_create_index_concurrently_misses_no_row(connection, writing):
    create_items(connection)
    connection.execute("DROP INDEX items_index")
    with Load(*writing) as load:
        load.advance(3)
        build(
            connection, "CREATE INDEX CONCURRENTLY items_index ON items USING gpuivfpq (embedding)"
        )
        load.advance(3)
    assert_each_live_row_is_indexed_once(connection)


def test_reindex_concurrently_disturbs_no_search(cluster, connection, cleanup, writing, host):
    create_items(connection)
    reader = cleanup.enter_context(connect(cluster, host))
    with Load(*writing, partial(assert_exact_in_one_snapshot, reader)) as load:
        for _ in range(2):
            load.advance(3)
            build(connection, "REINDEX INDEX CONCURRENTLY items_index")
        load.advance(3)
    assert_each_live_row_is_indexed_once(reader)


def create_toasted(connection, rows):
    """Makes the table `wide` with an index, and returns its TOAST table's name."""
    create_wide_table(connection, "wide", rows, 1000)
    build(connection, "CREATE INDEX ON wide USING gpuivfpq (embedding)")
    return scalar(connection, "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'wide'")


@pytest.mark.usefixtures("worker_pass")
def test_idle_cursor_does_not_hold_up_the_vacuum_of_toasted_vectors(cluster, connection, cleanup):
    chunks = create_toasted(connection, 40)
    connection.execute("DELETE FROM wide WHERE id <= 10")
    live = scalar(connection, f"SELECT count(*) FROM {chunks}")
    reader = cleanup.enter_context(cluster.connect())
    reader.execute("BEGIN")
    reader.execute(
        "DECLARE scan CURSOR FOR "
        "SELECT id FROM wide ORDER BY embedding <-> array_fill(0::real, '{1000}')"
    )
    first = reader.execute("FETCH scan").fetchall()

    connection.execute(f"VACUUM (INDEX_CLEANUP ON, FREEZE) {chunks}")
    entries = f"SELECT reltuples FROM pg_class WHERE oid = '{chunks}_index'::regclass"
    assert scalar(connection, entries) == live
    rest = reader.execute("FETCH ALL scan").fetchall()
    assert sorted(first + rest) == [(number,) for number in range(11, 41)]
    reader.execute("COMMIT")


@pytest.mark.usefixtures("worker_pass")
def test_long_read_lets_a_reindex_of_the_toast_table_pass(cluster, connection, cleanup):
    chunks = create_toasted(connection, 100)
    reader, other = (cleanup.enter_context(cluster.connect()) for _ in range(2))
    reader.execute("BEGIN")
    reader.execute(
        "DECLARE scan CURSOR FOR SELECT own.id, near.id FROM wide own, "
        "LATERAL (SELECT id FROM wide ORDER BY embedding <-> own.embedding LIMIT 1) near"
    )
    pairs = reader.execute("FETCH scan").fetchall()
    reindexing = in_background(other.execute, f"REINDEX INDEX {chunks}_index")
    waiters = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    wait_until(lambda: scalar(connection, waiters), "REINDEX waits")

    pairs += reader.execute("FETCH 2 scan").fetchall()
    reindexing.result(DEADLINE)
    assert pairs == [(1, 1), (2, 2), (3, 3)]
    reader.execute("COMMIT")


def test_standby_searches_are_exact_during_replay(make_cluster, make_standby, cleanup, host):
    # Replay waits for a search whose rows it would remove.
    primary = make_cluster({"gpuivfpq.device": "cpu", "max_standby_streaming_delay": -1})
    cleaner, *others = (cleanup.enter_context(primary.connect()) for _ in range(3))
    create_items(cleaner)
    standby = make_standby(primary, {"gpuivfpq.device": "gpu"})
    reader = cleanup.enter_context(connect(standby, host))
    load = Load(
        *writers(others),
        lambda _: cleaner.execute("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items"),
        partial(assert_exact_in_one_snapshot, reader, limit=200),
    )
    with answered_by("gpu", reader), load:
        load.advance(30)
    standby.catch_up(primary)
    assert_exact_on_both_engines(reader)
