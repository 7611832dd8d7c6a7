"""When the shared worker runs, and whom it serves."""

import os
import re
import time
from functools import partial
from pathlib import Path

import pytest
from support import (
    ROWS,
    Load,
    answered_by,
    assert_exact,
    assert_exact_on_both_engines,
    connect,
    create_items,
    in_background,
    insert,
    paused,
    prepare_database,
    prewarm,
    prewarmed_bytes,
    resident_bytes,
    search,
    statistics,
    table_scan,
    terminate,
    using,
    wait_until,
    wait_until_queued,
    worker_pid,
    worker_pids,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

CROWD = 50  # More than the queue has slots for the large replies of exact searches.


@pytest.fixture
def no_worker(connection):
    for pid in worker_pids(connection):
        terminate(connection, pid)


@pytest.mark.usefixtures("no_worker")
def test_worker_starts_with_the_first_search_and_needs_no_preloading(connection):
    assert scalar(connection, "SHOW shared_preload_libraries") == ""
    create_items(connection)
    insert(connection, ROWS, 10)
    connection.execute("EXPLAIN SELECT id FROM items ORDER BY embedding <-> vector_for(1) LIMIT 1")
    assert statistics(connection).gpu_bytes == 0
    assert worker_pids(connection) == []
    assert_exact(connection)
    assert len(worker_pids(connection)) == 1


@pytest.mark.usefixtures("no_worker")
def test_clients_that_arrive_together_start_one_worker(cluster, connection, cleanup):
    create_items(connection)
    clients = [cleanup.enter_context(cluster.connect()) for _ in range(10)]
    with answered_by("gpu", connection):
        answers = [in_background(search, client, near) for near, client in enumerate(clients)]
        for near, answer in enumerate(answers):
            assert answer.result() == table_scan(connection, near)
    assert len(worker_pids(connection)) == 1


@pytest.mark.usefixtures("no_worker")
def test_cpu_device_starts_no_worker_and_loads_no_cuda(connection):
    connection.execute("SET gpuivfpq.device = cpu")
    create_items(connection)
    assert_exact(connection, "cpu")
    assert prewarm(connection) == 0
    assert worker_pids(connection) == []
    assert "gpuivfpq_cuda" not in Path(f"/proc/{connection.info.backend_pid}/maps").read_text()


@pytest.mark.usefixtures("no_worker")
def test_backend_that_hosts_the_gpu_starts_no_worker(cluster, connection):
    create_items(connection)
    with connect(cluster, "backend") as backend:
        assert_exact(backend)
        assert statistics(backend).gpu_bytes > 0
        assert statistics(connection).gpu_bytes == 0
    assert worker_pids(connection) == []


@pytest.mark.usefixtures("no_worker")
def test_temporary_table_is_served_by_its_own_backend(connection):
    create_items(connection, kind="TEMPORARY")
    assert_exact(connection)
    # A build on the GPU ends by giving its share of the card back, which must spare the copy.
    connection.execute("CREATE TEMPORARY TABLE other AS TABLE items")
    connection.execute("CREATE INDEX other_index ON other USING gpuivfpq (embedding)")
    assert_exact(connection, table="other")
    insert(connection, ROWS, 100)
    assert_exact(connection)
    assert worker_pids(connection) == []


def test_one_worker_serves_every_database(cluster, connection):
    create_items(connection)
    assert_exact(connection)
    worker = worker_pid(connection)
    connection.execute("CREATE DATABASE other")
    with cluster.connect("other") as other:
        prepare_database(other)
        create_items(other)
        assert_exact(other)
        assert resident_bytes(other) >= prewarm(other) + prewarm(connection)
    connection.execute("DROP DATABASE other")
    wait_until(
        lambda: resident_bytes(connection) == prewarmed_bytes(connection), "its copy has gone"
    )
    assert worker_pids(connection) == [worker]


def test_idle_worker_uses_no_cpu(connection):
    def cpu_seconds():
        fields = Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    create_items(connection)
    assert_exact(connection)
    worker = worker_pid(connection)
    before = cpu_seconds()
    time.sleep(1.5)  # The period under observation, which includes a sweep.
    assert cpu_seconds() - before < 0.05


def test_more_clients_than_slots_each_get_their_own_answer(cluster, connection, cleanup):
    create_items(connection)
    prewarm(connection)
    clients = [cleanup.enter_context(cluster.connect()) for _ in range(CROWD)]
    expected = [table_scan(connection, near) for near in range(CROWD)]

    def check(client, first, number):
        near = (first + number) % CROWD
        assert search(client, near) == expected[near]

    load = Load(*(partial(check, client, first) for first, client in enumerate(clients)))
    worker = worker_pid(connection)
    with answered_by("gpu", connection):
        with paused(worker):
            cleanup.enter_context(load)
            wait_until_queued(connection, clients)
        load.advance(5)


def test_a_crowd_fills_the_slots_of_every_size_and_each_gets_its_own_answer(make_cluster, cleanup):
    cluster = make_cluster({"max_connections": 350})
    connection = cleanup.enter_context(cluster.connect())
    create_items(connection)
    # With cached vectors, an approximate answer may depend on its batch.
    connection.execute("ALTER INDEX items_index SET (cache_vectors = off)")
    prewarm(connection)
    connection.execute("SET gpuivfpq.target_recall = 0.9")
    # A reply's size follows its LIMIT. Each size gets a few more clients than it has slots.
    sizes = [(ROWS, 36), (100, 128), (10, 128)]
    searches = [(near, limit) for limit, slots in sizes for near in range(slots + 4)]
    expected = [search(connection, *each) for each in searches]
    clients = [cleanup.enter_context(cluster.connect()) for _ in searches]
    for client in clients:
        client.execute("SET gpuivfpq.target_recall = 0.9")
        search(client, 0)

    def queue_length():
        return scalar(connection, "SELECT queue_length FROM gpuivfpq_device_activity(0)")

    answers = []
    with answered_by("gpu", connection):
        with paused(worker_pid(connection)):
            for _, slots in sizes:
                full = queue_length() + slots
                for at in range(len(answers), len(answers) + slots + 4):
                    answers.append(in_background(search, clients[at], *searches[at]))
                wait_until_queued(connection, clients[: len(answers)])
                wait_until(lambda full=full: queue_length() == full, "those slots are full")
        assert [answer.result() for answer in answers] == expected
    assert queue_length() == 0


def test_worker_encodes_inserts_and_both_engines_find_them(cluster, connection):
    create_items(connection)
    prewarm(connection)
    with cluster.connect() as writer:
        with paused(worker_pid(connection)):
            inserting = in_background(insert, writer, ROWS, 300)
            wait_until_queued(connection, [writer])
        inserting.result()
    assert_exact_on_both_engines(connection)
    # One probe finds a row only if it went to the list of its nearest centroid.
    connection.execute("SET gpuivfpq.target_recall = 0.9; SET gpuivfpq.probes = 1")
    for engine in ("gpu", "cpu"):
        with using(connection, engine), answered_by(engine, connection):
            found = [search(connection, new, 1) == [(new, 0)] for new in range(ROWS, ROWS + 100)]
        assert sum(found) >= 97


@pytest.mark.parametrize("engine", ["gpu", "cpu"])
def test_debug_message_gives_engine_probes_and_rows_reranked(connection, engine):
    create_items(connection, lists=12)
    messages = []
    connection.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    connection.execute(f"SET gpuivfpq.device = {engine}; SET client_min_messages = debug1")
    search(connection, 1)
    reranked = scalar(connection, "SELECT rows_reranked FROM gpuivfpq_stats")
    assert 10 <= reranked < ROWS
    (message,) = (message for message in messages if "items_index" in message)
    assert re.search(f"engine {engine}, .*probes 12, rows reranked {reranked}(,|$)", message)
