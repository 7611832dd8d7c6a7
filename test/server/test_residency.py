"""Which indexes are on the GPU: prewarming, the memory limit, eviction and interrupted loads.

Room for a load is reserved by the page. Where sizes matter, an index has one list, so that its
pages are full and it takes about what was reserved.
"""

import time
from contextlib import ExitStack

import psycopg
import pytest
from support import (
    ROWS,
    answered_by,
    assert_exact,
    build,
    connect,
    create_items,
    in_background,
    insert,
    paused,
    prewarm,
    prewarmed_bytes,
    resident_bytes,
    search,
    statistics,
    table_scan,
    using,
    vector_bytes,
    wait_until,
    wait_until_queued,
    worker_pid,
)

SETTINGS = {"gpuivfpq.host_memory": 0}  # test_host_memory.py has the rest.


@pytest.fixture(scope="module")
def client(cluster, host):
    with connect(cluster, host) as client:
        yield client


@pytest.fixture
def empty_gpu(client, connection):
    """Waits for the indexes of earlier tests to leave, the worker's among them."""
    wait_until(lambda: resident_bytes(client) == 0, "the GPU is empty")


def resident(client, tables):
    return [table for table in tables if statistics(client, table).gpu_bytes > 0]


@pytest.mark.usefixtures("empty_gpu")
def test_prewarm_loads_the_index_without_a_scan(client):
    create_items(client)
    assert statistics(client).gpu_bytes == 0
    with using(client, "auto"):
        size = prewarm(client)
        assert size > ROWS * 16
        assert statistics(client) == (0, 0, size, None)
        assert resident_bytes(client) == size + vector_bytes(client)
        assert_exact(client)


@pytest.mark.usefixtures("empty_gpu")
def test_least_recently_used_index_is_evicted(client, configure):
    tables = ["a", "b", "c"]
    for table in tables:
        create_items(client, table, lists=1)
    limit_kb = int(1.3 * (prewarm(client, "a") + prewarm(client, "b")) / 1024)
    configure({"gpuivfpq.gpu_memory": limit_kb})
    search(client, 1, table="a")
    assert_exact(client, table="c")
    assert resident(client, tables) == ["a", "c"]
    assert_exact(client, table="b")
    assert resident(client, tables) == ["b", "c"]
    assert resident_bytes(client) <= limit_kb * 1024

    configure({"gpuivfpq.gpu_memory": limit_kb // 2})
    assert resident(client, tables) == ["b"]


@pytest.mark.usefixtures("empty_gpu")
def test_index_that_does_not_fit_is_served_by_the_cpu(cluster, client, configure):
    create_items(client)
    configure({"gpuivfpq.gpu_memory": prewarm(client) // 2048})
    logged = len(cluster.log())
    with using(client, "auto"):
        assert_exact(client, "cpu")
        assert prewarm(client) == 0
    assert "does not fit in gpuivfpq.gpu_memory" in statistics(client).last_fallback
    assert cluster.log()[logged:].count("does not fit") == 1
    assert resident_bytes(client) == 0
    with pytest.raises(psycopg.errors.InsufficientResources, match="does not fit"):
        search(client, 1)

    configure({"gpuivfpq.gpu_memory": 0})
    assert_exact(client)


@pytest.mark.usefixtures("empty_gpu")
def test_memory_returns_after_drop_reindex_and_a_rolled_back_build(client):
    create_items(client, "kept")
    kept = prewarmed_bytes(client, "kept")
    create_items(client, "dropped")
    prewarm(client, "dropped")
    with client.transaction(force_rollback=True):
        create_items(client, "undone")
        prewarm(client, "undone")
    create_items(client, "rebuilt")
    prewarm(client, "rebuilt")
    assert resident_bytes(client) > 2 * kept
    build(client, "REINDEX INDEX rebuilt_index")
    client.execute("DROP INDEX dropped_index")
    wait_until(lambda: resident_bytes(client) == kept, "only one index is left")
    assert statistics(client, "kept").gpu_bytes + vector_bytes(client, "kept") == kept


def shrink_until_untrained(connection):
    connection.execute("DELETE FROM items WHERE id >= 100")
    connection.execute("VACUUM items")
    connection.execute("SELECT gpuivfpq_train('items_index')")


def refill_with_another_dimension(connection):
    connection.execute("DELETE FROM items")
    connection.execute("INSERT INTO items VALUES (1, '{1,2}')")


@pytest.mark.usefixtures("empty_gpu")
@pytest.mark.parametrize("untrain", [shrink_until_untrained, refill_with_another_dimension])
def test_memory_returns_when_an_index_becomes_untrained(client, untrain):
    create_items(client, "kept")
    kept = prewarmed_bytes(client, "kept")
    create_items(client)
    assert prewarm(client) > 0
    untrain(client)
    assert resident_bytes(client) == kept


@pytest.mark.usefixtures("worker_pass")
def test_untraining_waits_for_a_worker_that_is_slow_to_answer(cluster, connection):
    create_items(connection)
    prewarm(connection)
    with cluster.connect() as trainer:
        with paused(worker_pid(connection)):
            untraining = in_background(shrink_until_untrained, trainer)
            wait_until_queued(connection, [trainer])
            time.sleep(0.3)  # This is longer than a planner would wait.
        untraining.result()
    assert statistics(connection).gpu_bytes == 0


@pytest.mark.usefixtures("worker_pass")
def test_scan_of_an_untrained_index_on_the_cpu_does_not_ask_the_worker(cluster, connection):
    create_items(connection)
    prewarm(connection)
    shrink_until_untrained(connection)
    logged = len(cluster.log())
    with paused(worker_pid(connection)), using(connection, "cpu"):
        assert search(connection, 1) == table_scan(connection, 1)
    assert "not answering" not in cluster.log()[logged:]


def test_join_that_outlasts_the_untraining_does_not_load_the_index_again(cluster, connection):
    create_items(connection)
    connection.execute("DELETE FROM items WHERE id >= 100")
    connection.execute("VACUUM items")
    prewarm(connection)
    with cluster.connect() as reader, reader.transaction():
        reader.execute(
            "DECLARE pairs CURSOR FOR SELECT n, id FROM generate_series(0, 1999) n, LATERAL "
            "(SELECT id FROM items ORDER BY embedding <-> vector_for(n % 100) LIMIT 1) nearest"
        )
        pairs = reader.execute("FETCH 1 FROM pairs").fetchall()
        connection.execute("SELECT gpuivfpq_train('items_index')")
        assert search(reader, 1) == table_scan(reader, 1)
        pairs += reader.execute("FETCH ALL FROM pairs").fetchall()
    assert pairs == [(n, n % 100) for n in range(2000)]
    assert statistics(connection).gpu_bytes == 0


def test_standby_frees_an_untrained_index_when_it_scans_it(make_cluster, make_standby):
    primary = make_cluster()
    with primary.connect() as writer:
        create_items(writer)
        standby = make_standby(primary)
        with standby.connect() as reader:
            assert prewarm(reader) > 0
            shrink_until_untrained(writer)
            standby.catch_up(primary)
            assert_exact(reader, "cpu")
            assert resident_bytes(reader) == 0


@pytest.mark.usefixtures("empty_gpu")
def test_index_that_outgrows_the_limit_makes_way_for_others(client, configure):
    create_items(client, lists=1)
    create_items(client, "other", lists=1)
    limit_kb = prewarm(client) * 3 // 2048
    configure({"gpuivfpq.gpu_memory": limit_kb})
    with using(client, "cpu"):
        insert(client, ROWS, limit_kb * 1024 // 20)  # Each takes more than 20 bytes.
    with using(client, "auto"):
        assert_exact(client, "cpu")
    assert "does not fit" in statistics(client).last_fallback
    assert resident_bytes(client) == 0
    assert_exact(client, table="other")

    configure({"gpuivfpq.gpu_memory": 0})
    assert_exact(client)


@pytest.mark.usefixtures("worker_pass")
def test_loader_cancelled_half_way_does_not_block_the_next(cluster, connection, cleanup):
    create_items(connection, "small")
    prewarm(connection, "small")
    worker = worker_pid(connection)
    create_items(connection, lists=250)  # A page for each list, which takes many messages.
    loader = cleanup.enter_context(cluster.connect())
    pid = loader.info.backend_pid

    # The two take turns, so that each turn is one message.
    turn = cleanup.enter_context(ExitStack())
    turn.enter_context(paused(worker))
    loading = in_background(prewarm, loader)
    for _ in range(3):
        wait_until_queued(connection, [loader])
        with paused(pid):
            turn.close()
            assert statistics(connection).gpu_bytes > 0
            turn.enter_context(paused(worker))
    wait_until_queued(connection, [loader])
    loader.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        loading.result()
    turn.close()

    with using(connection, "auto"):
        assert search(connection, 1, 1) == [(1, 0)]
    assert_exact(connection)
    assert_exact(loader)


@pytest.mark.usefixtures("empty_gpu")
def test_scans_that_are_quicker_on_the_cpu_load_an_index_piece_by_piece(client):
    create_items(client, "small")
    prewarm(client, "small")
    create_items(client, lists=500)  # Many pages to load, and few rows to scan.
    with using(client, "auto"):
        with answered_by("cpu", client):
            assert search(client, 1, 1) == [(1, 0)]
        assert "loading" in statistics(client).last_fallback
        for piece in range(100):
            insert(client, ROWS + piece, 1)
            assert search(client, ROWS + piece, 1) == [(ROWS + piece, 0)]
        assert_exact(client)
