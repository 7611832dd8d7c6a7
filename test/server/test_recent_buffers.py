"""A backend goes straight to the buffers in which it last found an index's pages."""

from support import create_items, search, table_scan

from scripts.cluster import scalar

SETTINGS = {"gpuivfpq.device": "cpu"}


def test_searches_are_right_when_other_pages_have_taken_the_buffers(make_cluster):
    cluster = make_cluster({**SETTINGS, "shared_buffers": "512kB"})
    with cluster.connect() as connection:
        kinds = {"first": "", "second": "", "private": "TEMPORARY"}
        for table, kind in kinds.items():
            create_items(connection, table, kind, lists=30)
        for table in [*kinds] * 2:
            expected = table_scan(connection, 7, table=table)
            for _ in range(8):
                assert search(connection, 7, table=table) == expected


def test_every_search_counts_the_same_pages(connection):
    create_items(connection)
    fetched = "SELECT pg_stat_get_xact_blocks_fetched('items_index'::regclass)"
    search(connection, 7)
    counts = set()
    with connection.transaction():
        for _ in range(10):
            before = scalar(connection, fetched)
            search(connection, 7)
            counts.add(scalar(connection, fetched) - before)
    assert len(counts) == 1
    assert counts.pop() > 16
