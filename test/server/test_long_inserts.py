"""A statement keeps what it knows of an index from row to row, while the index changes under it."""

from contextlib import contextmanager

import psycopg
import pytest
from gate import WAITING
from support import (
    ROWS,
    assert_exact_on_both_engines,
    build,
    create_items,
    in_background,
    indexed_rows,
    insert,
    prewarm,
    wait_until,
)

from scripts.cluster import scalar

NEW_ROWS = 600
MIDDLE = ROWS + NEW_ROWS // 2


@contextmanager
def half_way(cluster, watcher, vector="vector_for(id)"):
    """Stops an INSERT of NEW_ROWS rows before row MIDDLE, and lets it finish on leaving."""
    statement = (
        f"INSERT INTO items SELECT id, {vector} "
        f"FROM generate_series({ROWS}, {ROWS + NEW_ROWS - 1}) id "
        f"WHERE CASE id WHEN {MIDDLE} THEN pg_advisory_lock_shared(1) IS NOT NULL ELSE true END"
    )
    with cluster.connect() as writer:
        with cluster.connect() as keeper:
            keeper.execute("SELECT pg_advisory_lock(1)")
            insertion = in_background(writer.execute, statement)
            wait_until(lambda: scalar(watcher, WAITING), "the insert is half way")
            yield
        insertion.result()


def assert_holds(connection, rows):
    assert scalar(connection, "SELECT count(*) FROM items") == rows
    connection.execute("SELECT gpuivfpq_check('items_index')")
    assert_exact_on_both_engines(connection)


@pytest.mark.parametrize("trained", [True, False])
def test_trainings_replace_the_index_in_the_middle_of_a_statement(cluster, connection, trained):
    create_items(connection)
    if not trained:
        connection.execute("TRUNCATE items")
        insert(connection, 0, ROWS)
    prewarm(connection)
    connection.execute("ALTER INDEX items_index SET (lists = 150, subvectors = 4)")
    with half_way(cluster, connection):
        assert indexed_rows(connection) == MIDDLE
        # The second takes over the pages that the statement last wrote.
        for _ in range(2):
            build(connection, "SELECT gpuivfpq_train('items_index')")
    assert_holds(connection, ROWS + NEW_ROWS)


def test_a_statement_reuses_the_slots_that_vacuum_frees_meanwhile(cluster, connection):
    create_items(connection)
    connection.execute("DELETE FROM items WHERE id % 2 = 0")
    with half_way(cluster, connection):
        connection.execute("VACUUM (INDEX_CLEANUP ON) items")
        assert indexed_rows(connection) == MIDDLE - ROWS // 2
        size = scalar(connection, "SELECT pg_relation_size('items_index')")
    assert scalar(connection, "SELECT pg_relation_size('items_index')") == size
    assert_holds(connection, ROWS // 2 + NEW_ROWS)


def test_a_statement_notices_that_the_dimension_has_changed(cluster, connection):
    connection.execute("CREATE TABLE items (id integer, embedding real[])")
    connection.execute("CREATE INDEX items_index ON items USING gpuivfpq (embedding)")
    with connection.transaction(force_rollback=True):
        insert(connection, 0, 1)
    with (
        pytest.raises(psycopg.DataError, match="dimension 2, not 16"),
        half_way(cluster, connection, f"CASE WHEN id >= {MIDDLE} THEN vector_for(id) END"),
    ):
        connection.execute("INSERT INTO items VALUES (0, '{1, 2}')")


def test_subtransactions_insert_and_fail_in_the_middle_of_a_statement(connection):
    create_items(connection)
    prewarm(connection)
    connection.execute(
        """
        CREATE FUNCTION pg_temp.fails() RETURNS boolean LANGUAGE plpgsql AS $$
        BEGIN
          INSERT INTO items SELECT -n, vector_for(-n) FROM generate_series(1, 20) n;
          INSERT INTO items VALUES (-1, vector_for(-1)), (-2, '{1, 2}');
        EXCEPTION WHEN data_exception THEN
          RETURN true;
        END $$
        """
    )
    connection.execute(
        "INSERT INTO items SELECT id, vector_for(id) "
        f"FROM generate_series({ROWS}, {ROWS + NEW_ROWS - 1}) id "
        "WHERE CASE id % 100 WHEN 0 THEN pg_temp.fails() ELSE true END"
    )
    assert_holds(connection, ROWS + NEW_ROWS)


def test_only_a_long_series_of_rows_tries_the_cpu_for_a_resident_index(cluster, connection):
    create_items(connection)
    prewarm(connection)
    name = scalar(connection, "SELECT pg_relation_filepath('items_index')").replace("/", "-")
    quantizer = cluster.data_directory / "base/pgsql_tmp/pgsql_tmp_gpuivfpq" / name
    insert(connection, ROWS, 200)
    assert not quantizer.exists()
    insert(connection, ROWS + 200, 200)
    assert quantizer.exists()
    assert_holds(connection, ROWS + 400)
