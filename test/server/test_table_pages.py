"""What a backend remembers of a table's pages: their buffers, and whether its last reads missed."""

import pytest
from support import ROWS, build, create_items, create_wide_table, search

from scripts.cluster import scalar

SETTINGS = {"shared_buffers": "4MB", "effective_io_concurrency": 16}


def test_a_page_counts_as_a_hit_whether_or_not_its_buffer_is_remembered(cluster, connection):
    create_items(connection)
    counts = (
        "SELECT pg_stat_get_xact_blocks_fetched('items'::regclass), "
        "pg_stat_get_xact_blocks_hit('items'::regclass)"
    )
    for _ in range(8):  # The pages are then in constant use.
        search(connection, 7, 3)
    with cluster.connect() as fresh, fresh.transaction():
        search(fresh, 7, 3)
        fetched, hit = fresh.execute(counts).fetchone()
        search(fresh, 7, 3)
        assert fetched == hit >= 3
        assert fresh.execute(counts).fetchone() == (2 * fetched, 2 * hit)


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
    connection.execute("SELECT gpuivfpq_prewarm('items_index')")
    queries = scalar(connection, "SELECT array_agg(embedding) FROM items WHERE id <= 40")

    def later_answers(client):
        client.execute("SET gpuivfpq.target_recall = 0.5")
        statement = "SELECT * FROM gpuivfpq_search('items_index', %s::real[], 10)"
        client.execute(statement, [queries])
        return client.execute(statement, [queries]).fetchall()

    with cluster.connect() as fresh:
        assert later_answers(connection) == later_answers(fresh)
