"""statement_timeout ends each SQL function, and the connection then works as before."""

import psycopg
import pytest
from support import (
    DEADLINE,
    ROWS,
    assert_exact_on_both_engines,
    build,
    create_items,
    in_background,
    paused,
    prewarm,
    worker_pid,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

QUERIES = "array_fill(0::real, '{100000,16}')"
# Each has minutes of work.
SEARCHES = [
    f"SELECT gpuivfpq_search('items_index', {QUERIES}, {ROWS})",
    f"SELECT gpuivfpq_recall('items_index', {QUERIES}, {ROWS})",
    "SELECT count(id) FROM generate_series(1, 100000) n, "
    f"LATERAL (SELECT id FROM items ORDER BY embedding <-> vector_for(n) LIMIT {ROWS}) nearest",
    "SELECT count(id) FROM generate_series(1, 100000) n, "
    "LATERAL (SELECT id FROM items WHERE embedding <-> vector_for(n) < 9 OFFSET 0) within",
]


@pytest.fixture(autouse=True)
def items(connection):
    create_items(connection)
    prewarm(connection)


def assert_times_out(connection, statement):
    running = in_background(connection.execute, f"SET LOCAL statement_timeout = 100; {statement}")
    with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
        running.result(DEADLINE)


@pytest.mark.parametrize("engine", ["gpu", "cpu"])
def test_timeout_ends_a_long_search(connection, engine):
    for statement in SEARCHES:
        assert_times_out(connection, f"SET LOCAL gpuivfpq.device = {engine}; {statement}")
    assert_exact_on_both_engines(connection)


def test_timeout_ends_a_wait_for_the_worker(connection):
    with paused(worker_pid(connection)):
        for statement in (
            "SELECT gpuivfpq_prewarm('items_index')",
            "SELECT gpuivfpq_info('items_index')",
            "SELECT gpuivfpq_search('items_index', vector_for(1), 1)",
            "SELECT gpuivfpq_recall('items_index')",
            "TABLE gpuivfpq_stats",
            "TABLE gpuivfpq_devices",
        ):
            assert_times_out(connection, statement)
    assert_exact_on_both_engines(connection)


def test_timeout_half_way_through_the_table_restores_the_role_and_keeps_the_index(connection):
    connection.execute(
        "CREATE FUNCTION stalled(v real[], id integer) RETURNS real[] IMMUTABLE LANGUAGE plpgsql "
        "AS $$BEGIN PERFORM pg_sleep(600) WHERE id::text = current_setting('test.stall', true); "
        "RETURN v; END$$; "
        "CREATE ROLE owner; ALTER TABLE items OWNER TO owner"
    )
    build(connection, "CREATE INDEX slow ON items USING gpuivfpq (stalled(embedding, id))")
    for call in ("train('slow')", "check('slow')", f"recall('slow', samples => {ROWS})"):
        assert_times_out(connection, f"SET LOCAL test.stall = 1000; SELECT gpuivfpq_{call}")
        assert scalar(connection, "SELECT current_user = session_user")
    assert scalar(connection, "SELECT count(*) FROM pg_stat_progress_create_index") == 0
    connection.execute("SELECT gpuivfpq_check('slow')")
    assert scalar(connection, "SELECT gpuivfpq_train('slow')")
