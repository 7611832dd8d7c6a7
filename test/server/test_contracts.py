"""What PostgreSQL expects of an index: its pins, its locks, its counters and its row versions."""

import pytest
from support import ROWS, assert_exact, create_items, create_wide_table, insert

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu"}

# Pins.

DISTANCE = "embedding <-> vector_for(1)"
# Each is a query, a line of its analyzed plan, and what to run first.
FINISHED_SCANS = {
    "range": (f"SELECT id FROM pinned WHERE {DISTANCE} < 2.5", "Search: range", ""),
    "none_in_range": (
        f"SELECT id FROM pinned WHERE {DISTANCE} < 2.5 AND -id > 0",
        "Search: range",
        "",
    ),
    "index_scan": (
        f"SELECT id FROM pinned ORDER BY {DISTANCE}",
        "Index Scan using pinned_index",
        "",
    ),
    "join": (
        f"SELECT pinned.id FROM pinned JOIN shelves USING (id) ORDER BY {DISTANCE} LIMIT 5",
        "gpuivfpq candidate",
        "",
    ),
    "top_k": (f"SELECT * FROM pinned ORDER BY {DISTANCE} LIMIT 5", "Search: approximate", ""),
    "short_top_k": (
        f"SELECT * FROM pinned WHERE id % 1000 = 1 ORDER BY {DISTANCE} LIMIT 5",
        "Filter Method",
        "",
    ),
    "tie_break": (f"SELECT * FROM pinned ORDER BY {DISTANCE}, id LIMIT 5", "Sort", ""),
    "exact_top_k": (
        f"SELECT * FROM pinned ORDER BY {DISTANCE} NULLS FIRST LIMIT 5",
        "Search: exact",
        "",
    ),
    "table_sort": (
        f"SELECT * FROM pinned WHERE id < 1900 ORDER BY {DISTANCE} LIMIT (SELECT 1500)",
        "Table Sorts: 1",
        "SET LOCAL enable_seqscan = on",
    ),
    "lateral": (
        "SELECT * FROM generate_series(1, 3) n, "
        "LATERAL (SELECT * FROM pinned ORDER BY embedding <-> vector_for(n) LIMIT 2) found",
        "loops=3",
        "",
    ),
    "partitions": (f"SELECT * FROM parted ORDER BY {DISTANCE} LIMIT 5", "gpuivfpq group", ""),
    "toasted": (
        "SELECT id FROM toasted ORDER BY embedding <-> array_fill(0::real, '{600}') LIMIT 5",
        "Search: approximate",
        "",
    ),
}


@pytest.fixture(scope="module")
def pinned_tables(cluster):
    """A connection to a schema of its own, whose tables the tests of pins share."""
    with cluster.connect() as connection:
        connection.execute("CREATE EXTENSION pg_buffercache; CREATE SCHEMA pins")
        connection.execute("SET search_path = pins, public")
        create_items(connection, "pinned")
        connection.execute("CREATE INDEX ON pinned (id)")
        connection.execute("CREATE TABLE parted (LIKE pinned) PARTITION BY HASH (id)")
        for part in range(2):
            connection.execute(
                f"CREATE TABLE part_{part} PARTITION OF parted "
                f"FOR VALUES WITH (MODULUS 2, REMAINDER {part})"
            )
        insert(connection, 0, 100, "parted")
        connection.execute("CREATE TABLE shelves AS SELECT generate_series(1, 2000, 2) id")
        create_wide_table(connection, "toasted", 50, 600)
        for table in ("parted", "toasted"):
            connection.execute(f"CREATE INDEX ON {table} USING gpuivfpq (embedding)")
        connection.execute("VACUUM ANALYZE pinned, parted, shelves, toasted")
        yield connection


def pinned_pages(connection):
    """Those of any fork of any user's relation, including TOAST tables and indexes."""
    return connection.execute(
        "SELECT pg_filenode_relation(0, relfilenode)::text, relforknumber FROM pg_buffercache "
        "WHERE pinning_backends > 0 AND pg_filenode_relation(0, relfilenode)::oid >= 16384"
    ).fetchall()


@pytest.mark.parametrize("name", FINISHED_SCANS)
def test_a_finished_scan_keeps_no_pin(pinned_tables, name):
    connection = pinned_tables
    query, line, preparation = FINISHED_SCANS[name]
    with connection.transaction():
        connection.execute(f"SET LOCAL cursor_tuple_fraction = 1; {preparation}")
        plan = connection.execute(f"EXPLAIN (ANALYZE) DECLARE scan CURSOR FOR {query}").fetchall()
        assert line in str(plan), plan
        expected = connection.execute(query).fetchall()
        connection.execute(f"DECLARE scan NO SCROLL CURSOR FOR {query}")
        assert connection.execute("FETCH ALL scan").fetchall() == expected
        # The background writer may pin a page for a moment.
        assert any(pinned_pages(connection) == [] for _ in range(20)), pinned_pages(connection)


def test_a_cursor_is_still_on_the_last_row_of_a_top_k(pinned_tables):
    connection = pinned_tables
    with connection.transaction(force_rollback=True):
        connection.execute(
            f"DECLARE scan CURSOR FOR SELECT id FROM pinned ORDER BY {DISTANCE} LIMIT 1"
        )
        assert scalar(connection, "FETCH scan") == 1
        assert scalar(connection, "DELETE FROM pinned WHERE CURRENT OF scan RETURNING id") == 1


# Locks.


def lock_for(connection, option):
    with connection.transaction():
        connection.execute(f"ALTER INDEX items_index SET ({option})")
        return scalar(
            connection,
            "SELECT mode FROM pg_locks "
            "WHERE pid = pg_backend_pid() AND relation = 'items_index'::regclass",
        )


def test_a_change_of_options_lets_searches_and_writes_go_on(connection):
    create_items(connection)
    for option in ("lists = 8", "subvectors = 2", "bits = 4", "refine", "auto_train"):
        assert lock_for(connection, option) == "ShareUpdateExclusiveLock"


@pytest.mark.usefixtures("pgvector")
def test_lists_takes_the_lock_of_pgvector_unless_it_is_set_in_a_new_connection(cluster, connection):
    connection.execute("CREATE EXTENSION gpuivfpq_vector CASCADE")
    connection.execute("CREATE TABLE items AS SELECT '[1,2]'::vector(2) embedding")
    connection.execute("CREATE INDEX items_index ON items USING gpuivfpq (embedding)")
    assert lock_for(connection, "lists = 8") == "AccessExclusiveLock"
    assert lock_for(connection, "subvectors = 2") == "ShareUpdateExclusiveLock"
    with cluster.connect() as fresh:
        assert lock_for(fresh, "lists = 9") == "ShareUpdateExclusiveLock"


# Counters.


@pytest.mark.parametrize(
    ("statement", "whole_reads"),
    [
        ("REINDEX INDEX items_index", 1),
        ("SELECT gpuivfpq_train('items_index')", 1),
        ("SELECT gpuivfpq_recall('items_index', samples => 5)", 0),
    ],
)
def test_a_sample_counts_as_no_table_scan(connection, statement, whole_reads):
    create_items(connection)
    scans = "SELECT pg_stat_get_xact_numscans('items'::regclass)"
    with connection.transaction():
        before = scalar(connection, scans)
        connection.execute(statement)
        assert scalar(connection, scans) - before == whole_reads


def test_the_buffers_and_wal_of_parallel_workers_count_for_their_leader(connection):
    create_wide_table(connection, "items", 1100, 600)
    connection.execute("ALTER TABLE items SET (parallel_workers = 1)")
    connection.execute(
        "CREATE INDEX items_index ON items USING gpuivfpq (embedding) "
        "WITH (lists = 2, subvectors = 300, bits = 4)"
    )

    def usage(workers):
        connection.execute(f"SET max_parallel_maintenance_workers = {workers}")
        explain = "EXPLAIN (ANALYZE, BUFFERS, WAL, FORMAT JSON)"
        plan = scalar(connection, f"{explain} SELECT gpuivfpq_train('items_index')")[0]["Plan"]
        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"], plan["WAL Records"]

    serial_buffers, serial_records = usage(0)
    buffers, records = usage(1)
    assert 0.95 * serial_buffers < buffers < 1.3 * serial_buffers
    assert 0.95 * serial_records < records < 1.3 * serial_records


# Row versions that the index never held.


def create_broken_chains(connection, old, bad_vector, rows=ROWS):
    """Replaces bad vectors by HOT updates, which `old` does not see, and then builds an index."""
    connection.execute("CREATE TABLE items (id integer, embedding real[]) WITH (fillfactor = 40)")
    insert(connection, 20, rows)
    connection.execute(
        f"INSERT INTO items SELECT id, '{bad_vector}' FROM generate_series(0, 19) id"
    )
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with connection.transaction():
        connection.execute("UPDATE items SET embedding = vector_for(id) WHERE id < 20")
        assert scalar(connection, "SELECT pg_stat_get_xact_tuples_hot_updated('items'::regclass)")
    connection.execute("CREATE INDEX items_index ON items USING gpuivfpq (embedding)")


@pytest.mark.parametrize("bad_vector", ["{NaN}", "{1,NULL}", "{}"])
def test_a_training_carries_over_a_chain_whose_first_version_is_invalid(
    cluster, connection, bad_vector
):
    with cluster.connect() as old:
        create_broken_chains(connection, old, bad_vector)
        with cluster.connect() as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            connection.execute("DELETE FROM items WHERE id < 20")
            assert scalar(connection, "SELECT gpuivfpq_train('items_index')")
            assert scalar(connection, "SELECT rows FROM gpuivfpq_info('items_index')") == ROWS + 20
            old.close()
            nearest = f"SELECT id FROM items ORDER BY {DISTANCE} LIMIT 1"
            assert scalar(reader, nearest) == 1
    assert_exact(connection, "cpu")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transaction_that_is_older_than_the_index_can_train_it(cluster, connection, workers):
    with cluster.connect() as old:
        create_broken_chains(connection, old, "{NaN}", rows=8000)
        connection.execute(f"ALTER TABLE items SET (parallel_workers = {workers})")
        # With so little memory, the lists get a second sample, which any workers read.
        connection.execute("ALTER INDEX items_index SET (lists = 100)")
        old.execute("SET maintenance_work_mem = '1MB'")
        assert scalar(old, "SELECT gpuivfpq_train('items_index')")
        old.execute("COMMIT")
    connection.execute("SELECT gpuivfpq_check('items_index')")
