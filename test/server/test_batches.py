"""gpuivfpq_search, which reads rows for some queries while the worker searches for the next."""

import psycopg
import pytest
from support import ROWS, answered_by, create_items, in_background, prewarm, wait_until

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

CROWD = 80  # More than the queue has slots.


def search_all(connection, queries):
    return connection.execute(
        "SELECT * FROM gpuivfpq_search('items_index', "
        f"ARRAY(SELECT vector_for(-(n % 50)) FROM generate_series(1, {queries}) n), 5)"
    ).fetchall()


@pytest.fixture
def clients(cluster, connection, cleanup):
    """Their searches meet so many dead rows that each needs a second slot, for a further round."""
    create_items(connection)
    connection.execute(f"DELETE FROM items WHERE id < {ROWS - 50}")
    prewarm(connection)
    clients = [cleanup.enter_context(cluster.connect()) for _ in range(CROWD)]
    for client in [connection, *clients]:
        client.execute("SET gpuivfpq.target_recall = 0.9")
    return clients


def test_more_statements_than_slots_all_finish_with_the_same_answer(connection, clients):
    expected = search_all(connection, 130)
    assert len(expected) == 130 * 5
    with answered_by("gpu", connection):
        for answer in [in_background(search_all, client, 130) for client in clients]:
            assert answer.result() == expected


def test_terminated_statements_give_back_every_slot(connection, clients):
    def scans():
        return scalar(connection, "SELECT gpu_scans FROM gpuivfpq_stats")

    expected = search_all(connection, 130)
    for client in clients:
        before = scans()
        answer = in_background(search_all, client, 5000)
        wait_until(lambda before=before: scans() > before, "it has returned rows")
        connection.execute("SELECT pg_terminate_backend(%s)", [client.info.backend_pid])
        with pytest.raises(psycopg.errors.AdminShutdown):
            answer.result()
    assert search_all(connection, 130) == expected
