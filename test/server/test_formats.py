"""Index files that a build of each format version wrote, from test/formats, still serve."""

import sys

import psycopg
import pytest
from stored import PAGE_BYTES, StoredFormat, describe
from support import (
    answered_by,
    build,
    in_background,
    indexed_rows,
    paused,
    prewarm,
    reconfigure,
    trained_rows,
    using,
    wait_until,
    wait_until_queued,
    worker_pid,
)

from scripts.cluster import scalar

FORMATS = {stored.version: stored for stored in StoredFormat.all()}
CURRENT = max(FORMATS)
OPERATORS = {"inner_product": "<#>", "cosine": "<=>"}

pytestmark = pytest.mark.usefixtures("worker_pass")


def each_index(wanted=lambda table, facts: True):
    cases = [
        (version, table)
        for version, stored in FORMATS.items()
        for table, facts in stored.contents().items()
        if wanted(table, facts)
    ]
    return pytest.mark.parametrize(("version", "table"), cases)


def only(name):
    return each_index(lambda table, _: table == name)


@pytest.fixture(scope="module")
def restored(start_cluster):
    """`restored(version)` is a cluster that has that version's indexes. Tests write to copies."""
    clusters = {}

    def cluster_of(version):
        if version not in clusters:
            cluster = start_cluster({"gpuivfpq.device": "cpu"})
            with cluster.connect() as connection:
                page_bytes = int(scalar(connection, "SHOW block_size"))
            if (page_bytes, sys.byteorder) != (PAGE_BYTES, "little"):
                pytest.skip("the stored pages are of 8 kB, and little-endian")
            cluster.run_script(FORMATS[version].script)
            FORMATS[version].restore(cluster)
            reconfigure(cluster, {"gpuivfpq.device": "gpu"})
            clusters[version] = cluster
        return clusters[version]

    yield cluster_of
    for cluster in clusters.values():
        cluster.remove()


@pytest.fixture
def reader(restored, version):
    with restored(version).connect() as connection:
        yield connection


@pytest.fixture
def writer(restored, version):
    """A connection to a copy of the database."""
    with restored(version).connect("template1") as admin:
        admin.execute("CREATE DATABASE written TEMPLATE postgres STRATEGY file_copy")
        with restored(version).connect("written") as connection:
            yield connection
        admin.execute("DROP DATABASE written")


def distance(table, near):
    operator = OPERATORS.get(table, "<->")
    return f"(embedding {operator} (SELECT embedding FROM {table} WHERE id = {near}))"


def nearest(connection, table, near, limit, condition="true", indexed=True):
    """No index can supply the order of a sum. NaN, which would not equal itself, becomes text."""
    order = distance(table, near) + ("" if indexed else " + 0")
    query = f"SELECT {order} FROM {table} WHERE {condition} ORDER BY 1 LIMIT {limit}"
    return ["NaN" if value != value else value for (value,) in connection.execute(query)]


def assert_sound(connection, table):
    connection.execute(f"SELECT gpuivfpq_check('{table}_index')")
    for near, limit in ((1, 10), (3, 100), (5, "ALL")):
        expected = nearest(connection, table, near, limit, indexed=False)
        for engine in ("gpu", "cpu") if trained_rows(connection, table) else ("cpu",):
            with using(connection, engine), answered_by(engine, connection, table):
                assert nearest(connection, table, near, limit) == expected


def add_rows(connection, table, ids):
    connection.execute(f"INSERT INTO {table} (id) SELECT unnest(%s::integer[])", [list(ids)])


def size(connection, table):
    return scalar(connection, f"SELECT pg_relation_size('{table}_index')")


def format_of(connection, table):
    return scalar(connection, f"SELECT format_version FROM gpuivfpq_info('{table}_index')")


def test_the_format_that_this_build_writes_is_stored(restored):
    with (
        restored(CURRENT).connect() as connection,
        connection.transaction(force_rollback=True),
    ):
        connection.execute("CREATE TABLE fresh (embedding real[])")
        connection.execute("CREATE INDEX fresh_index ON fresh USING gpuivfpq (embedding)")
        assert format_of(connection, "fresh") == CURRENT


@each_index()
def test_stored_index_opens_and_is_exact(reader, version, table):
    assert describe(reader, table) == FORMATS[version].contents()[table]
    assert_sound(reader, table)


@each_index(lambda _, facts: facts["trained"])
def test_stored_calibration_meets_the_default_recall(reader, table):
    reader.execute("SET gpuivfpq.target_recall = 0.95")
    queries = range(1, 60, 2)
    truths = [nearest(reader, table, near, 10, indexed=False) for near in queries]
    for engine in ("gpu", "cpu"):
        with using(reader, engine), answered_by(engine, reader, table):
            answers = [nearest(reader, table, near, 10) for near in queries]
        pairs = zip(answers, truths, strict=True)
        assert sum(value in truth for answer, truth in pairs for value in answer) >= 9 * len(
            queries
        )


@each_index(lambda _, facts: facts["refine"])
def test_stored_fine_codes_give_close_distances(reader, table):
    reader.execute("SET gpuivfpq.target_recall = 0.95")
    found, error = reader.execute(
        f"SELECT count(*), max(abs(distance - {distance(table, 1)})) "
        f"FROM gpuivfpq_search('{table}_index', (SELECT embedding FROM {table} WHERE id = 1), 50) "
        f"JOIN {table} ON {table}.ctid = tid"
    ).fetchone()
    assert found == 50
    assert 0 < error < 0.02


@only("filtered")
def test_stored_filter_columns_pass_the_right_rows(reader, table):
    columns = reader.execute(
        "SELECT attname, typcategory IN ('S', 'E') FROM pg_attribute JOIN pg_type t "
        f"ON t.oid = atttypid WHERE attrelid = '{table}_index'::regclass AND attnum > 1"
    ).fetchall()
    assert columns
    for column, unordered in columns:
        value = scalar(
            reader, f"SELECT quote_literal(mode() WITHIN GROUP (ORDER BY {column})) FROM {table}"
        )
        for test in (
            "IS NULL",
            f"= {value}",
            *([] if unordered else [f"<= {value}", f">= {value}"]),
        ):
            condition = f"{column} {test}"
            query = f"SELECT FROM {table} WHERE {condition} ORDER BY {distance(table, 1)} LIMIT 20"
            assert "Index Cond" in str(reader.execute(f"EXPLAIN {query}").fetchall()), condition
            expected = nearest(reader, table, 1, 20, condition, indexed=False)
            assert len(expected) == 20, condition
            assert nearest(reader, table, 1, 20, condition) == expected, condition


@each_index()
def test_stored_index_takes_writes_vacuum_and_a_training(writer, version, table):
    add_rows(writer, table, range(10_000, 10_700))
    writer.execute(f"UPDATE {table} SET id = id + 20000 WHERE id % 20 = 7")
    writer.execute(f"DELETE FROM {table} WHERE id % 20 = 9")
    writer.execute(f"VACUUM (INDEX_CLEANUP ON) {table}")
    assert indexed_rows(writer, table) == scalar(writer, f"SELECT count(id) FROM {table}")
    assert_sound(writer, table)
    assert format_of(writer, table) == version
    before = trained_rows(writer, table)
    build(writer, f"SELECT gpuivfpq_train('{table}_index')")
    assert trained_rows(writer, table) != before
    assert format_of(writer, table) == CURRENT
    assert_sound(writer, table)


@only("freed_slots")
def test_stored_free_slots_are_used_again(writer, table):
    before = size(writer, table)
    add_rows(writer, table, range(2, 2500, 2))
    assert size(writer, table) == before
    assert_sound(writer, table)


@only("retired_pages")
def test_stored_retired_pages_are_used_again(writer, table):
    before = size(writer, table)
    build(writer, f"SELECT gpuivfpq_train('{table}_index')")
    assert size(writer, table) < 1.2 * before
    assert_sound(writer, table)


@pytest.fixture(scope="module")
def oldest(restored):
    """A primary and a standby with the indexes of the oldest format. Each test changes one."""
    original = restored(min(FORMATS))
    original.stop()
    primary = original.copy()
    original.start()
    primary.configure({"wal_consistency_checking": "generic"})
    primary.start()
    standby = primary.standby({"wal_retrieve_retry_interval": "50ms"})
    yield primary, standby
    standby.remove()
    primary.remove()


def assert_sound_in_format(version, table, primary, standby):
    standby.catch_up(primary)
    for server in (primary, standby):
        with server.connect() as connection:
            assert format_of(connection, table) == version
            assert_sound(connection, table)
    assert "inconsistent page" not in standby.log()


def crash_before_publishing(table, primary, standby):
    """Crashes the primary once a training has written and logged all but the metapage.

    The training then waits for an insert, which waits for the paused worker to encode its row.
    """
    waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'tuple' AND NOT granted"
    with primary.connect() as watcher, primary.connect() as inserter, primary.connect() as trainer:
        prewarm(watcher, table)
        with paused(worker_pid(watcher)):
            insertion = in_background(add_rows, inserter, table, [9000])
            wait_until_queued(watcher, [inserter])
            training = in_background(build, trainer, f"SELECT gpuivfpq_train('{table}_index')")
            wait_until(lambda: scalar(watcher, waiting), "the training waits for the insert")
            standby.catch_up(primary)
            crash = in_background(primary.crash)
            for interrupted in (insertion, training):
                assert isinstance(interrupted.exception(), psycopg.OperationalError)
        crash.result()
    primary.start()


def test_training_moves_an_index_in_use_to_the_current_format(oldest):
    table, (primary, standby) = "eight_bits", oldest
    crash_before_publishing(table, primary, standby)
    assert_sound_in_format(min(FORMATS), table, primary, standby)

    query = f"SELECT id FROM {table} WHERE id % 400 <> 102 ORDER BY {distance(table, 1)}"
    with primary.connect() as writer, primary.connect() as pending, standby.connect() as reader:
        expected = sorted(reader.execute(query))
        reader.execute(f"BEGIN; DECLARE walk CURSOR FOR {query}")
        found = reader.execute("FETCH 5 FROM walk").fetchall()
        with pending.transaction():
            add_rows(pending, table, range(10_000, 10_100))
            # The second takes over the pages that the cursor was reading.
            for _ in range(2):
                build(writer, f"SELECT gpuivfpq_train('{table}_index')")
            add_rows(pending, table, range(10_100, 10_200))
        standby.catch_up(primary)
        assert sorted(found + reader.execute("FETCH ALL FROM walk").fetchall()) == expected
    primary.crash()
    primary.start()
    assert_sound_in_format(CURRENT, table, primary, standby)


def test_new_dimension_moves_an_emptied_index_to_the_current_format(oldest):
    table, (primary, standby) = "rotated", oldest
    with primary.connect() as writer:
        writer.execute(f"ALTER TABLE {table} ALTER embedding DROP EXPRESSION")
        writer.execute(f"ALTER INDEX {table}_index RESET (subvectors)")
        writer.execute(f"DELETE FROM {table}")
        writer.execute(f"INSERT INTO {table} SELECT id, ARRAY[id, 1] FROM generate_series(1, 9) id")
    primary.crash()
    primary.start()
    assert_sound_in_format(CURRENT, table, primary, standby)
