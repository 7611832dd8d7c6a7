"""Filters and range searches on a resident copy: under writes, in shared batches, and replayed."""

from functools import partial

import pytest
from support import ROWS, Load, answered_by, build, connect, create_items, insert, using, writers

from scripts.cluster import scalar

FILTERED = (
    "SELECT id FROM items WHERE tenant = {n} % 40 ORDER BY embedding <-> vector_for({n}) LIMIT 20"
)
WITHIN = "SELECT id FROM items WHERE embedding <-> vector_for({n}) < 2.2 ORDER BY id"
PLAIN = "SELECT id FROM items ORDER BY embedding <-> vector_for({n}) LIMIT 20"


def create_tenants(connection):
    create_items(connection)
    connection.execute("ALTER TABLE items ADD tenant integer GENERATED ALWAYS AS (id % 40) STORED")
    connection.execute("DROP INDEX items_index")
    build(connection, "CREATE INDEX items_index ON items USING gpuivfpq (embedding, tenant, id)")


def assert_same(connection, template, n):
    """Compares with a table scan, in one snapshot."""
    query = template.format(n=n)
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        found = connection.execute(query, prepare=False).fetchall()
        connection.execute("SET LOCAL gpuivfpq.enable_scan = off")
        assert found == connection.execute(query, prepare=False).fetchall()
    return found


def assert_all_same(connection, engine="gpu"):
    for template in (FILTERED, WITHIN):
        with answered_by(engine, connection):
            assert all(assert_same(connection, template, n) for n in range(101, 106))


def test_reused_slots_take_their_new_rows_filter_values(cluster, host, connection):
    create_tenants(connection)
    with connect(cluster, host) as reader, using(connection, "cpu"):
        assert_all_same(reader)
        connection.execute("DELETE FROM items WHERE id % 3 = 0 AND id > 200")
        connection.execute("VACUUM items")
        assert_all_same(reader)
        insert(connection, ROWS + 7, ROWS)
        assert_all_same(reader)
        assert_all_same(connection, "cpu")


def test_different_kinds_of_search_share_the_worker_under_writes(
    worker_pass, cluster, connection, cleanup
):
    create_tenants(connection)
    clients = [cleanup.enter_context(connect(cluster, "worker")) for _ in range(7)]
    searches = [
        partial(assert_same, client, template)
        for client, template in zip(clients[1:], 2 * [FILTERED, WITHIN, PLAIN], strict=True)
    ]
    with answered_by("gpu", connection), Load(*searches, *writers(clients[:1])) as load:
        load.advance(15)


def test_filter_values_survive_a_crash_and_reach_a_standby(worker_pass, make_cluster, make_standby):
    primary = make_cluster({"wal_consistency_checking": "generic"})
    standby = make_standby(primary)
    with primary.connect() as connection:
        create_tenants(connection)
        insert(connection, ROWS, 300)
    primary.crash()
    primary.start()
    standby.catch_up(primary)
    for server in (primary, standby):
        with server.connect() as connection:
            assert_all_same(connection)


def test_the_longest_filter_fits_a_message(worker_pass, connection):
    if connection.info.server_version < 170000:
        pytest.skip("before PostgreSQL 17, an ordered scan gets no list of values")
    create_tenants(connection)
    odd = "id = ANY (ARRAY(SELECT generate_series(1, 200000, 2)))"
    with answered_by("gpu", connection):
        assert len(assert_same(connection, PLAIN.replace("ORDER", f"WHERE {odd} ORDER"), 1)) == 20


def test_rescans_with_text_keys_keep_memory_flat(connection):
    create_items(connection)
    connection.execute("DROP INDEX items_index")
    build(connection, "CREATE INDEX items_index ON items USING gpuivfpq (embedding, (id::text))")
    # It mentions n, so that it is evaluated for each row.
    used = "(SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE n > 0)"
    with answered_by("gpu", connection):
        growth = scalar(
            connection,
            "SELECT max(used) - min(used) FROM "
            f"(SELECT CASE WHEN mod(n, 100) = 0 THEN {used} END used "
            " FROM generate_series(1, 2000) n, LATERAL (SELECT id FROM items "
            "   WHERE id::text = ANY (ARRAY[n::text] || array_fill('x'::text, '{100}')) "
            "   AND embedding <-> vector_for(n) < 1 OFFSET 0) found) samples",
        )
    assert growth < 200_000
