"""A copy that is already on the GPU follows every change to the index's pages."""

from functools import partial

import psycopg
import pytest
from support import (
    ROWS,
    Load,
    answered_by,
    assert_exact,
    build,
    connect,
    create_items,
    in_background,
    indexed_rows,
    insert,
    prepare_database,
    search,
    statistics,
    table_scan,
    wait_until,
)

from scripts.cluster import scalar


@pytest.fixture(scope="module")
def reader(cluster, host):
    """Kept for the module, since a backend that hosts the GPU takes a while to start."""
    with connect(cluster, host) as connection:
        yield connection


@pytest.fixture
def writer(connection):
    """Never talks to the GPU, so that only the pages can tell the reader what it did."""
    connection.execute("SET gpuivfpq.device = cpu")
    return connection


def warm(reader):
    assert_exact(reader)
    assert statistics(reader).gpu_bytes > 0


def tids(connection):
    return {tid for (tid,) in connection.execute("SELECT ctid FROM items")}


def index_file(connection):
    return scalar(connection, "SELECT pg_relation_filepath('items_index')")


def test_row_is_found_as_soon_as_its_commit_returns(reader, writer):
    create_items(writer)
    warm(reader)
    with answered_by("gpu", reader):
        for new in range(ROWS, ROWS + 100):
            with writer.transaction():
                insert(writer, new, 1)
                assert search(reader, new, 1) != [(new, 0)]
            assert search(reader, new, 1) == [(new, 0)]


def test_lists_that_outgrow_their_copy_keep_every_row(reader, writer):
    create_items(writer)
    warm(reader)
    for first in (ROWS, 4 * ROWS):
        insert(writer, first, 3 * ROWS)
        assert_exact(reader)


def test_reused_tids_are_ranked_by_their_new_vectors(reader, writer):
    create_items(writer)
    warm(reader)
    before = tids(writer)
    writer.execute("DELETE FROM items WHERE id % 2 = 0")
    writer.execute("VACUUM items")
    insert(writer, ROWS, ROWS // 2)
    assert len(tids(writer) & before) > 0.9 * ROWS
    assert_exact(reader)


def test_no_block_beyond_a_truncated_heap_is_read(reader, writer):
    create_items(writer)
    warm(reader)
    size = "SELECT pg_relation_size('items')"
    before = scalar(writer, size)
    writer.execute("DELETE FROM items WHERE id >= 200")
    writer.execute("VACUUM items")
    assert scalar(writer, size) < before / 4
    assert_exact(reader)


def test_what_a_cancelled_vacuum_removed_is_not_forgotten(cluster, reader, writer):
    create_items(writer, lists=250)
    warm(reader)
    writer.execute("DELETE FROM items WHERE id >= 200")
    with cluster.connect() as cleaner:
        cleaner.execute("SET vacuum_cost_delay = 5; SET vacuum_cost_limit = 1")
        vacuum = in_background(cleaner.execute, "VACUUM items")
        wait_until(lambda: indexed_rows(writer) < 0.9 * ROWS, "VACUUM has removed some entries")
        cleaner.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            vacuum.result()
    assert indexed_rows(writer) > 200
    # This one finds nothing to do in the pages that the first cleaned, and truncates the heap.
    writer.execute("VACUUM items")
    assert_exact(reader)
    insert(writer, ROWS, ROWS)
    assert_exact(reader)


def test_second_truncate_in_a_transaction_empties_the_same_file(reader, writer):
    create_items(writer)
    warm(reader)
    with reader.transaction():
        reader.execute("TRUNCATE items")
        insert(reader, ROWS, ROWS)
        build(reader, "REINDEX INDEX items_index")
        warm(reader)
        file = index_file(reader)
        reader.execute("TRUNCATE items")
        assert index_file(reader) == file
        assert search(reader, 1) == []
        insert(reader, 2 * ROWS, ROWS)
        assert_exact(reader, "cpu")  # An index that was built empty is untrained.
        build(reader, "REINDEX INDEX items_index")
        assert_exact(reader)
    assert_exact(reader)


@pytest.mark.parametrize(
    "rebuild", ["REINDEX INDEX items_index", "ALTER TABLE items SET UNLOGGED", "TRUNCATE items"]
)
def test_rollback_brings_the_old_index_back(reader, writer, rebuild):
    create_items(writer)
    warm(reader)
    file = index_file(reader)
    with reader.transaction(force_rollback=True):
        reader.execute("DELETE FROM items WHERE id % 4 = 0")
        build(reader, rebuild)
        assert index_file(reader) != file
        insert(reader, ROWS, 300)
        assert_exact(reader, "cpu" if "TRUNCATE" in rebuild else "gpu")
    insert(writer, 2 * ROWS, 300)
    assert_exact(reader)


def test_vacuum_full_moves_every_row(reader, writer):
    create_items(writer)
    warm(reader)
    writer.execute("DELETE FROM items WHERE id % 4 = 0")
    writer.execute("VACUUM FULL items")
    assert_exact(reader)


def test_open_cursor_keeps_its_rows_while_the_copy_changes(reader, writer):
    create_items(writer)
    writer.execute("DELETE FROM items WHERE id % 3 = 0")
    expected = table_scan(writer, 1, "ALL")
    with answered_by("gpu", reader), reader.transaction():
        reader.execute(
            "DECLARE nearest CURSOR FOR "
            "SELECT id, embedding <-> vector_for(1) FROM items ORDER BY 2"
        )
        rows = []
        for step, count in enumerate((5, 100, 400, "ALL"), start=1):
            rows += reader.execute(f"FETCH {count} FROM nearest").fetchall()
            writer.execute("VACUUM (TRUNCATE OFF) items")
            insert(writer, step * ROWS, ROWS)
            assert search(reader, step * ROWS, 1) == [(step * ROWS, 0)]
    assert rows == expected


def test_grant_on_the_database_disturbs_no_search(cluster, cleanup, reader, writer, host):
    create_items(writer, lists=250)  # Too large to load in one message.
    warm(reader)
    granter = cleanup.enter_context(connect(cluster, host))
    with answered_by("gpu", reader), granter.transaction():
        granter.execute("GRANT CONNECT ON DATABASE postgres TO PUBLIC")
        with Load(partial(search, granter), partial(search, reader)) as load:
            load.advance(20)
    assert_exact(reader)


@pytest.fixture
def template(cluster, connection):
    """The name of an idle database that has the items."""
    connection.execute("CREATE DATABASE original")
    with cluster.connect("original") as original:
        prepare_database(original)
        create_items(original)
    yield "original"
    for database in ("original", "copy"):
        connection.execute(f"DROP DATABASE IF EXISTS {database} WITH (FORCE)")


def replace_vectors(connection, offset):
    """Gives half of the TIDs other vectors."""
    connection.execute("DELETE FROM items WHERE id % 2 = 0")
    connection.execute("VACUUM items")
    insert(connection, offset, ROWS // 2)


def test_template_copy_diverges_from_its_original(cluster, connection, template, host):
    with connect(cluster, host, template) as original:
        warm(original)
    connection.execute(f"CREATE DATABASE copy TEMPLATE {template}")
    with connect(cluster, host, template) as original, connect(cluster, host, "copy") as copy:
        warm(copy)
        replace_vectors(original, 10_000)
        assert_exact(original)
        assert_exact(copy)
        replace_vectors(copy, 20_000)
        assert_exact(copy)
        assert_exact(original)


def test_database_recreated_with_its_oid_starts_afresh(cluster, connection, template, host):
    files = set()
    for offset in (10_000, 20_000, 30_000):
        connection.execute(f"CREATE DATABASE copy TEMPLATE {template} OID 900000")
        with connect(cluster, host, "copy") as copy:
            files.add(index_file(copy))
            assert_exact(copy)
            replace_vectors(copy, offset)
            warm(copy)
        connection.execute("DROP DATABASE copy")
    assert len(files) == 1


def test_standby_copy_follows_replay(make_cluster, make_standby, cleanup, host):
    primary = make_cluster({"gpuivfpq.device": "cpu"})
    writer = cleanup.enter_context(primary.connect())
    create_items(writer)
    standby = make_standby(primary, {"gpuivfpq.device": "gpu"})
    reader = cleanup.enter_context(connect(standby, host))
    warm(reader)
    for change in (
        lambda: insert(writer, ROWS, 1),
        lambda: replace_vectors(writer, 10_000),
        lambda: writer.execute("REINDEX INDEX items_index"),
        lambda: writer.execute("DELETE FROM items WHERE ctid > '(3,0)'"),
        lambda: writer.execute("VACUUM items"),
        lambda: insert(writer, 20_000, ROWS),
    ):
        change()
        standby.catch_up(primary)
        assert_exact(reader)
