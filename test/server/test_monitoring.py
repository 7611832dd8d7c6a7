"""The wait events, and the manual's alerts as a role with only pg_monitor sees them."""

from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from manual import blocks_of
from support import (
    assert_exact,
    create_items,
    frozen,
    in_background,
    insert,
    paused,
    prewarm,
    search,
    terminate,
    using,
    wait_until,
    wait_until_queued,
    worker_pid,
)
from test_scarce_resources import debug, use_up_shared_memory
from watching import SETTINGS as WATCHED
from watching import await_samples, create_lossy, start_sampling

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")


# Wait events.


def named(connection, event):
    return event if connection.info.server_version >= 170000 else "Extension"


def await_event(connection, client, event):
    query = (
        "SELECT wait_event FROM pg_stat_activity WHERE pid = %s AND wait_event_type = 'Extension'"
    )
    wait_until(
        lambda: scalar(connection, f"SELECT ({query})", client.info.backend_pid) == event, event
    )


def assert_waits_for_worker(connection, client, work, event):
    with paused(worker_pid(connection)):
        working = in_background(work)
        await_event(connection, client, event)
    working.result()


def test_search_and_load_have_events_of_their_own(cluster, connection):
    create_items(connection)
    create_items(connection, "cold")
    prewarm(connection)
    with cluster.connect() as client:
        for work, event in (
            (lambda: search(client, 1), "GpuivfpqRequest"),
            (lambda: prewarm(client, "cold"), "GpuivfpqLoad"),
        ):
            assert_waits_for_worker(connection, client, work, named(connection, event))


def test_waiting_for_the_worker_to_start_has_an_event(cluster, connection):
    create_items(connection)
    prewarm(connection)
    terminate(connection, worker_pid(connection))
    postmaster = int((cluster.data_directory / "postmaster.pid").read_text().split()[0])
    with cluster.connect() as client:
        with frozen(postmaster):
            searching = in_background(search, client, 1)
            await_event(connection, client, named(connection, "GpuivfpqStart"))
        assert len(searching.result()) == 10


@pytest.mark.usefixtures("fault_injection")
@pytest.mark.parametrize("lacking", ["names", "shared memory"])
def test_search_works_when_no_event_can_be_named(make_cluster, lacking):
    cluster = make_cluster()
    with cluster.connect() as connection, cluster.connect() as client:
        if lacking == "shared memory":
            use_up_shared_memory(connection)
        debug(connection, "use_up_wait_events")
        if connection.info.server_version >= 170000:
            names = scalar(connection, "SELECT count(*) FROM pg_wait_events WHERE name ^@ 'Filler'")
            assert (names > 100) == (lacking == "names")
        create_items(connection)
        assert_exact(connection)
        assert_waits_for_worker(connection, client, lambda: search(client, 1), "Extension")
        # Neither a lock nor a hold on interrupts is left behind.
        client.execute("SET statement_timeout = 10")
        with pytest.raises(psycopg.errors.QueryCanceled):
            client.execute("SELECT pg_sleep(60)")
    assert "ERROR:  too many" not in cluster.log()


# Alerts.


def alert_queries():
    return blocks_of("operations.md", "What to alert on")[0].split(";")[:-1]


def alert_query(name):
    (query,) = [query for query in alert_queries() if f"'{name}' AS alert" in query]
    return query


def alerts(cluster):
    """The first two columns of the rows that the manual's queries give."""
    with cluster.connect() as monitor:
        monitor.execute("SET ROLE pg_monitor")
        return {row[:2] for query in alert_queries() for row in monitor.execute(query)}


@contextmanager
def hidden_schema(connection):
    connection.execute("CREATE SCHEMA vault; SET search_path = vault, public")
    yield
    connection.execute("DROP SCHEMA vault CASCADE")


def test_alerts_on_indexes_come_and_go(cluster, connection):
    # Whether the card is listed as usable depends on the machine.
    usual = {alert for alert in alerts(cluster) if alert[0] == "no_gpu"}
    with hidden_schema(connection):
        create_items(connection, "scratch", "TEMPORARY")
        create_items(connection, lists=500)  # A search is quicker than the load.
        assert alerts(cluster) == usual

        with using(connection, "auto"):
            search(connection, 1, 1)
        connection.execute(
            "CREATE TABLE late (LIKE items); "
            "CREATE TABLE ragged AS VALUES ('{1}'::real[]), ('{1,2}');"
            "CREATE INDEX late_index ON late USING gpuivfpq (embedding) "
            "WITH (auto_train = off, lists = 4, subvectors = 2)"
        )
        insert(connection, 0, 10000, "late")
        with pytest.raises(psycopg.errors.DataException):
            connection.execute(
                "CREATE INDEX CONCURRENTLY ragged_index ON ragged USING gpuivfpq (column1)"
            )
        assert alerts(cluster) - usual == {
            ("fallback", "vault.items_index"),
            ("untrained", "vault.late_index"),
            ("invalid", "vault.ragged_index"),
        }

        connection.execute(
            "SELECT gpuivfpq_stats_reset(), gpuivfpq_train('late_index'); DROP INDEX ragged_index"
        )
        assert alerts(cluster) == usual


def test_training_that_finds_no_worker_slot_raises_an_alert(make_cluster):
    cluster = make_cluster({"gpuivfpq.device": "cpu", "max_worker_processes": "0"})
    with cluster.connect() as connection:
        connection.execute(
            "CREATE TABLE items AS SELECT ARRAY[0::real] embedding LIMIT 0; "
            "CREATE INDEX items_index ON items USING gpuivfpq (embedding); "
            "INSERT INTO items SELECT ARRAY[n] FROM generate_series(1, 10000) n"
        )
        connection.execute("ANALYZE items")
        assert scalar(connection, "SELECT training FROM gpuivfpq_stats") == "queued"
    assert ("untrained", "items_index") in alerts(cluster)


def test_alerts_on_low_recall_and_a_missing_gpu(make_cluster):
    cluster = make_cluster(WATCHED)
    start_sampling(cluster)
    with cluster.connect() as connection:
        create_lossy(connection)
        connection.execute(
            "SET gpuivfpq.probes = 1; SELECT count(*) FROM generate_series(1, 400) n, "
            "LATERAL (SELECT FROM items ORDER BY embedding <-> vector_for(n) LIMIT 10) found"
        )
        await_samples(connection, 256)
    assert alerts(cluster) >= {("low_recall", "items_index"), ("no_gpu", "gpuivfpq.device is cpu")}


def test_an_old_card_beside_a_usable_one_raises_no_alert(cluster):
    with cluster.connect() as monitor:
        monitor.execute(
            "CREATE TEMPORARY TABLE gpuivfpq_devices (usable, reason) AS "
            "VALUES (true, NULL), (false, 'too old')"
        )
        assert monitor.execute(alert_query("no_gpu")).fetchall() == []
        monitor.execute("DELETE FROM gpuivfpq_devices WHERE usable")
        assert monitor.execute(alert_query("no_gpu")).fetchall() == [("no_gpu", "too old")]


def test_a_concurrent_build_raises_no_alert_on_the_primary_or_a_standby(make_cluster):
    primary = make_cluster({"gpuivfpq.device": "cpu"})
    standby = primary.standby()
    with primary.connect() as connection, primary.connect() as builder:
        connection.execute("CREATE TABLE items (embedding real[])")
        with connection.transaction():
            connection.execute("LOCK items IN ROW EXCLUSIVE MODE")
            building = in_background(
                builder.execute, "CREATE INDEX CONCURRENTLY ON items USING gpuivfpq (embedding)"
            )
            wait_until(
                lambda: scalar(connection, "SELECT count(*) FROM gpuivfpq_stats"), "it has begun"
            )
            standby.catch_up(primary)
            assert [{alert for alert, _ in alerts(each)} for each in (primary, standby)] == [
                {"no_gpu"}
            ] * 2
        building.result()


def test_alert_on_a_backlog(cluster, connection):
    create_items(connection)
    prewarm(connection)
    backlog = alert_query("backlog")
    with ExitStack() as stack:
        clients = [stack.enter_context(cluster.connect()) for _ in range(34)]
        connection.execute("SET ROLE pg_monitor; SET gpuivfpq.device = auto")
        with paused(worker_pid(connection)):
            searches = [in_background(search, client, 1) for client in clients]
            wait_until_queued(connection, clients)
            assert connection.execute(backlog).fetchall() == [("backlog", 0, len(clients))]
        assert all(len(each.result()) == 10 for each in searches)
        assert connection.execute(backlog).fetchall() == []


def test_busy_time_grows_only_with_requests(make_cluster):
    with make_cluster().connect() as connection:
        busy_time = "SELECT busy_time FROM gpuivfpq_device_activity(0)"
        create_items(connection)
        assert scalar(connection, busy_time) == 0
        prewarm(connection)
        loaded = wait_until(lambda: scalar(connection, busy_time), "the load has been counted")
        search(connection, 1, "ALL")
        wait_until(lambda: scalar(connection, busy_time) > loaded, "the search has been counted")
        uptime = "SELECT 1000 * extract(epoch FROM now() - pg_postmaster_start_time())"
        assert scalar(connection, "SELECT sum(busy_time) FROM gpuivfpq_devices") < scalar(
            connection, uptime
        )
