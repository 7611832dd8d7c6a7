"""Backends share the CPU's form of each quantizer through files, and do without them if need be."""

import fcntl
import os
import signal
import time

import psycopg
import pytest
from support import (
    ROWS,
    Load,
    assert_exact,
    create_items,
    frozen,
    insert,
    process_status,
    search,
    wait_until,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu", "max_parallel_maintenance_workers": 0}
DIRECTORY = "base/pgsql_tmp/pgsql_tmp_gpuivfpq"
MB = 1 << 20
# Each partition's quantizer takes 500 pages, and 4.6 MB in memory.
PARTITIONS = 9
PADDING = "array_fill(0::real, '{3984}')"
WIDE_SEARCH = (
    f"SELECT id FROM wide.parts ORDER BY (vector_for(id) || {PADDING}) <-> "
    f"(vector_for(7) || {PADDING}) LIMIT 10"
)


@pytest.fixture(scope="module")
def partitions(cluster):
    """Long vectors come from an expression, which is quicker than storing them."""
    with cluster.connect() as connection:
        connection.execute("CREATE SCHEMA wide")
        connection.execute("CREATE TABLE wide.parts (id int, part int) PARTITION BY LIST (part)")
        for part in range(PARTITIONS):
            connection.execute(
                f"CREATE TABLE wide.part{part} PARTITION OF wide.parts FOR VALUES IN ({part})"
            )
        connection.execute(spread_rows(0, 1024 * PARTITIONS, PARTITIONS))
        connection.execute(
            f"CREATE INDEX ON wide.parts USING gpuivfpq ((vector_for(id) || {PADDING})) "
            "WITH (lists = 2, bits = 4, subvectors = 500, auto_train = off)"
        )


def spread_rows(first, count, over):
    return (
        f"INSERT INTO wide.parts SELECT id, id % {over} "
        f"FROM generate_series({first}, {first + count - 1}) id"
    )


def pages(connection, statement):
    with connection.transaction(force_rollback=True):
        explained = scalar(connection, f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {statement}")
    return sum(explained[0]["Plan"][f"Shared {kind} Blocks"] for kind in ("Hit", "Read"))


def private_bytes(connection):
    return int(process_status(connection.info.backend_pid, "RssAnon")) * 1024


def files(cluster):
    """The size and the inode of each file."""
    found = {}
    for path in (cluster.data_directory / DIRECTORY).glob("base-*"):
        found[path.name] = (path.stat().st_size, path.stat().st_ino)
    return found


def file_of(cluster, connection, table="items"):
    path = scalar(connection, f"SELECT pg_relation_filepath('{table}_index')")
    return cluster.data_directory / DIRECTORY / path.replace("/", "-")


def sweep_until(connection, condition, table="items"):
    """Any search may sweep the directory."""
    wait_until(lambda: search(connection, 1, table=table) and condition(), "a sweep has done it")


@pytest.mark.parametrize("engine", ["cpu", "auto"])
def test_an_insert_reads_no_more_pages_with_many_partitions(cluster, partitions, engine):
    with cluster.connect() as first, cluster.connect() as second:
        pages(first, spread_rows(100_000, PARTITIONS, PARTITIONS))
        with_one = pages(first, spread_rows(100_000, 180, 1))
        # Under "auto" the worker runs, but holds none of these indexes.
        if engine == "auto":
            second.execute("SET gpuivfpq.device = gpu")
            create_items(second, "resident")
            search(second, 1, table="resident")
            second.execute("DROP TABLE resident")
        second.execute(f"SET gpuivfpq.device = {engine}")
        before = private_bytes(second)
        # A new connection also reads the catalogs, in fewer pages than one quantizer has.
        assert pages(second, spread_rows(100_000, 180, PARTITIONS)) < with_one + 490
        assert pages(second, spread_rows(100_000, 180, PARTITIONS)) < 1.2 * with_one
        assert private_bytes(second) - before < 4 * MB


def search_memory(connection):
    """What a backend has gained while the scans of all partitions are open."""
    before = private_bytes(connection)
    with connection.transaction():
        connection.execute("SET LOCAL gpuivfpq.target_recall = 0.9")
        connection.execute(f"DECLARE nearest CURSOR FOR {WIDE_SEARCH}")
        assert scalar(connection, "FETCH 1 FROM nearest") == 7
        return private_bytes(connection) - before


def test_a_search_of_all_partitions_holds_no_copies(cluster, partitions, make_standby):
    standby = make_standby(cluster)
    for server, engine in ((cluster, "cpu"), (cluster, "gpu"), (standby, "cpu")):
        with server.connect() as connection:
            connection.execute(f"SET gpuivfpq.device = {engine}")
            assert search_memory(connection) < 8 * MB
    assert len(files(standby)) == PARTITIONS


def test_beyond_the_bound_a_backend_keeps_few_copies_and_files_stay(cluster, partitions, configure):
    with cluster.connect() as connection:
        search_memory(connection)
    configure({"gpuivfpq.shared_quantizers": "6MB"})
    with cluster.connect() as connection:
        wait_until(
            lambda: (
                pages(connection, spread_rows(100_000, 1, 1))
                and sum(size for size, _ in files(cluster).values()) <= 6 * MB
            ),
            "the files are within the bound",
        )
    with cluster.connect() as connection:
        assert 16 * MB < search_memory(connection) < 32 * MB
        kept = files(cluster)
        assert 4 * MB < sum(size for size, _ in kept.values()) <= 6 * MB
        # Five of the other eight fit in private memory. Each of the rest takes 500 pages to read.
        rows = 10 * PARTITIONS
        assert pages(connection, spread_rows(100_000, rows, PARTITIONS)) < 0.7 * rows * 500
        assert files(cluster) == kept


def test_files_are_freed_although_an_idle_backend_maps_them(cluster, connection, cleanup):
    connection.execute("CREATE DATABASE other")
    other = cleanup.enter_context(cluster.connect("other"))
    other.execute("CREATE EXTENSION gpuivfpq")
    other.execute("CREATE FUNCTION vector_for(id bigint) RETURNS real[] RETURN ARRAY[id, id % 7]")
    idle = cleanup.enter_context(cluster.connect())
    create_items(connection)
    opened = {}
    for table in ("dropped", "truncated", "trained", "unused", "elsewhere"):
        reader = other if table == "elsewhere" else idle
        create_items(reader, table)
        insert(reader, ROWS, 1, table)
        opened[table] = cleanup.enter_context(file_of(cluster, reader, table).open("rb"))
    other.close()

    connection.execute("DROP TABLE dropped; TRUNCATE truncated")
    connection.execute("DROP DATABASE other")
    connection.execute("SELECT gpuivfpq_train('trained_index')")
    insert(connection, ROWS + 1, 1, "trained")
    os.utime(opened["unused"].name, (1, 1))

    def are_freed():
        states = [os.fstat(file.fileno()) for file in opened.values()]
        return all(state.st_nlink == 0 and state.st_blocks * 512 <= 4096 for state in states)

    sweep_until(connection, are_freed)
    for table in ("trained", "unused"):
        insert(idle, ROWS + 2, 10, table)
        assert_exact(idle, "cpu", table)
        idle.execute(f"SELECT gpuivfpq_check('{table}_index')")


def test_rows_are_right_when_the_file_is_evicted_during_their_encoding(cluster, connection):
    # With so many lists, an insert spends most of its time in the quantizer.
    connection.execute("CREATE TABLE items (id integer, embedding real[])")
    insert(connection, 0, ROWS)
    connection.execute(
        "CREATE INDEX items_index ON items USING gpuivfpq "
        "((embedding || array_fill(0::real, '{240}'))) WITH (lists = 500, auto_train = off)"
    )
    path = file_of(cluster, connection)
    pid = connection.info.backend_pid

    def evicted():
        time.sleep(0.005)  # The backend goes back to encoding.
        with frozen(pid):
            return evict(path)

    with Load(lambda number: insert(connection, ROWS + 100 * number, 100)):
        for _ in range(30):
            wait_until(evicted, "the file has been evicted again")
    connection.execute("SELECT gpuivfpq_check('items_index')")


def evict(path):
    """Does what a sweep does, which cannot be had at a chosen moment. Returns whether it could."""
    try:
        with path.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
            return file.write(bytes(os.fstat(file.fileno()).st_size)) > 0
    except (FileNotFoundError, BlockingIOError):
        return False


def test_a_wait_for_the_writer_can_be_cancelled_and_a_dead_writer_is_replaced(cluster, connection):
    create_items(connection)
    insert(connection, ROWS, 1)
    path = file_of(cluster, connection)
    size = path.stat().st_size
    with cluster.connect() as waiter:
        with path.open("r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(bytes(size))
            waiter.execute("SET statement_timeout = '100ms'")
            with pytest.raises(psycopg.errors.QueryCanceled):
                search(waiter, 1)
            waiter.execute("RESET statement_timeout")
        assert_exact(waiter, "cpu")
    assert any(path.read_bytes()[4096:])


def test_no_file_is_trusted_after_a_crash_and_none_is_needed(make_cluster):
    cluster = make_cluster({**SETTINGS, "remove_temp_files_after_crash": "off"})
    with cluster.connect() as connection:
        create_items(connection, kind="UNLOGGED")
        connection.execute("CHECKPOINT")

    def recovered():
        try:
            with cluster.connect() as connection:
                return scalar(connection, "SELECT count(*) = 0 FROM items")
        except psycopg.OperationalError:
            return False

    # Each crash takes the index back to its empty state, so both trainings have the same key.
    for first in (0, 1_000_000):
        with cluster.connect() as connection:
            os.kill(connection.info.backend_pid, signal.SIGKILL)
            wait_until(recovered, "the server has recovered")
        with cluster.connect() as connection:
            assert first == 0 or file_of(cluster, connection).exists()
            insert(connection, first, ROWS)
            connection.execute("SELECT gpuivfpq_train('items_index')")
            assert_exact(connection, "cpu")
            connection.execute("SELECT gpuivfpq_check('items_index')")

    cluster.restart()
    directory = cluster.data_directory / DIRECTORY
    assert not directory.exists()
    directory.touch()
    with cluster.connect() as connection:
        insert(connection, 0, 10)
        assert_exact(connection, "cpu")
    assert cluster.log().count('cannot share the quantizer of index "items_index"') == 1
