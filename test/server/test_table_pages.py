"""What a backend remembers of a table's pages: their buffers, and whether its last reads missed."""

import pytest
from support import ROWS, build, create_items, create_wide_table, prewarm, search

from scripts.cluster import scalar

SETTINGS = {"shared_buffers": "4MB", "effective_io_concurrency": 16}


@pytest.mark.usefixtures("worker_pass")
def test_a_page_that_has_left_its_remembered_buffer_is_prefetched(connection):
    create_items(connection)
    connection.execute("ALTER INDEX items_index SET (cache_vectors = on)")
    connection.execute("ANALYZE items")
    prewarm(connection)
    connection.execute("SET gpuivfpq.target_recall = 0.9")
    for _ in range(3):  # The backend learns that the table is cached.
        search(connection, 7, 50)
    # A table that is larger than shared buffers pushes it out.
    connection.execute("CREATE TABLE other (padding text)")
    connection.execute("INSERT INTO other SELECT repeat('x', 900) FROM generate_series(1, 40000)")
    plan = scalar(
        connection,
        "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "
        "SELECT id FROM items ORDER BY embedding <-> vector_for(7) LIMIT 50",
    )
    (node,) = plan[0]["Plan"]["Plans"]
    assert node["Pages Prefetched"] > 10


def test_a_search_prunes_the_pages_that_it_reads(connection):
    create_items(connection)
    connection.execute("CREATE EXTENSION pgstattuple")
    dead_rows = "SELECT dead_tuple_count FROM pgstattuple('items')"
    connection.execute("DELETE FROM items WHERE id = 7")
    assert scalar(connection, dead_rows) == 1
    assert 7 not in dict(search(connection, 7))
    assert scalar(connection, dead_rows) == 0


@pytest.mark.parametrize("options", ["refine = on", "cache_vectors = on"])
@pytest.mark.usefixtures("worker_pass")
def test_a_miss_in_toast_is_forgotten_once_searches_no_longer_read_it(cluster, connection, options):
    """A backend that expects misses takes its candidates one by one, and so finds other rows."""
    connection.execute("SELECT setseed(0.5)")
    create_wide_table(connection, "items", ROWS, 600)
    build(
        connection,
        "CREATE INDEX items_index ON items USING gpuivfpq (embedding) "
        f"WITH (lists = 4, auto_train = off, {options})",
    )
    prewarm(connection)
    queries = scalar(connection, "SELECT array_agg(embedding) FROM items WHERE id <= 40")

    def later_answers(client):
        client.execute("SET gpuivfpq.target_recall = 0.5")
        statement = "SELECT * FROM gpuivfpq_search('items_index', %s::real[], 10)"
        client.execute(statement, [queries])
        return client.execute(statement, [queries]).fetchall()

    with cluster.connect() as fresh:
        assert later_answers(connection) == later_answers(fresh)
