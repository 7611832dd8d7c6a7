"""The watcher: it keeps out of the way, runs with the owner's rights, and reveals no query."""

import struct
from contextlib import contextmanager
from statistics import mean

import pytest
from support import ROWS, insert, prepare_database, reconfigure, terminate, trained_rows, wait_until
from watching import (
    SETTINGS,
    WATCHERS,
    await_rest,
    await_samples,
    create_lossy,
    observed,
    start_sampling,
    top_ten,
    true_recalls,
)

from scripts.cluster import scalar

pytestmark = [pytest.mark.watcher, pytest.mark.usefixtures("worker_pass")]

WATCHER = "SELECT min(pid) FROM pg_stat_activity WHERE backend_type = 'gpuivfpq watcher'"
IS_WATCHER = "current_setting('track_counts') = 'off'"


@pytest.fixture(scope="module")
def sampling(cluster):
    start_sampling(cluster)


@pytest.fixture
def connection(sampling, connection):
    connection.execute("SET gpuivfpq.probes = 3")
    return connection


def create_hooked(connection, statement):
    """Makes a table whose index has a function, which runs the statement for the watcher's rows."""
    connection.execute(
        "CREATE OR REPLACE FUNCTION hook(id integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql "
        f"AS $$ BEGIN IF {IS_WATCHER} THEN {statement}; END IF; RETURN id; END $$"
    )
    create_lossy(connection, columns="(embedding, hook(id))")


def start_slow_pass(connection, seconds_per_row):
    create_hooked(connection, f"PERFORM pg_sleep({seconds_per_row})")
    asleep = f"{WATCHERS} AND wait_event = 'PgSleep' AND datname = current_database()"
    wait_until(lambda: top_ten(connection, 1) or scalar(connection, asleep), "a pass has begun")


@contextmanager
def stopped_at_last_row(cluster, connection):
    """Gives a function that waits until the scan has all but finished. It must soon be let go."""
    create_hooked(connection, "PERFORM pg_advisory_xact_lock_shared(1) WHERE id = 3000")
    with cluster.connect() as keeper:
        keeper.execute("SELECT pg_advisory_lock(1)")
        waiting = f"{WATCHER} AND wait_event = 'advisory'"
        yield lambda: wait_until(lambda: scalar(keeper, waiting), "the scan is at its last row")


def test_long_pass_holds_no_snapshot_or_lock_throughout(cluster, connection, configure):
    configure({"gpuivfpq.watch_share": 0.5})
    logged = len(cluster.log())
    start_slow_pass(connection, 0.001)
    resting = f"{WATCHERS} AND state = 'idle' AND backend_xmin IS NULL"
    wait_until(lambda: scalar(connection, resting), "the watcher rests")
    connection.execute("ALTER TABLE items ADD note text")
    assert observed(connection)[1] == 0
    await_samples(connection, 1)
    assert "ERROR" not in cluster.log()[logged:]


@pytest.mark.parametrize(
    ("seconds_per_row", "statement", "message"),
    [
        (0.1, "TRUNCATE items", "another process waits for it"),
        (0.1, "CREATE INDEX CONCURRENTLY ON items (id)", "another process waits for it"),
        (1000, "TRUNCATE items", "statement timeout"),
    ],
    ids=["ddl", "concurrent_build", "hang"],
)
def test_step_that_overruns_gives_way(make_cluster, seconds_per_row, statement, message):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        start_slow_pass(connection, seconds_per_row)
        connection.execute(statement)
    assert message in cluster.log()
    assert "watching the recall of postgres.public.items_index" in cluster.log()


def test_step_that_blocks_nobody_is_cancelled_in_the_end(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        start_slow_pass(connection, 1)
        wait_until(lambda: "it takes too long" in cluster.log(), "the step is cancelled")


@pytest.mark.parametrize(
    "statement",
    [
        "DROP DATABASE doomed",
        "DROP DATABASE doomed WITH (FORCE)",
        "CREATE DATABASE copy TEMPLATE doomed",
    ],
    ids=["drop", "force", "template"],
)
def test_watcher_leaves_a_database_for_its_owner(make_cluster, statement):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        connection.execute("CREATE ROLE keeper LOGIN CREATEDB")
        connection.execute("CREATE DATABASE doomed OWNER keeper")
        with cluster.connect("doomed") as doomed:
            prepare_database(doomed)
            start_slow_pass(doomed, 0.01)
            client = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {doomed.info.backend_pid}"
        wait_until(lambda: not scalar(connection, client), "the client has left")
    with cluster.connect(user="keeper") as keeper:
        keeper.execute(statement)
    # It goes on in other databases.
    start_sampling(cluster)
    assert "does not exist" not in cluster.log()


def test_watcher_does_not_hold_up_replay_or_shutdown(make_cluster, make_standby):
    primary = make_cluster({**SETTINGS, "max_standby_streaming_delay": -1})
    with primary.connect() as writer:
        create_hooked(writer, "PERFORM pg_sleep(0.1)")
        standby = make_standby(primary)
        asleep = f"{WATCHERS} AND wait_event = 'PgSleep'"
        with standby.connect() as reader:
            wait_until(lambda: top_ten(reader, 1) or scalar(reader, asleep), "a pass has begun")
        writer.execute("ALTER TABLE items ADD note text")
        standby.catch_up(primary)
        assert "another process waits for it" in standby.log()
        wait_until(lambda: top_ten(writer, 1) or scalar(writer, asleep), "a pass has begun")
    primary.stop()


def test_trainer_takes_the_slot_of_the_watcher(make_cluster):
    cluster = make_cluster(
        {**SETTINGS, "max_worker_processes": 1, "max_logical_replication_workers": 0}
    )
    with cluster.connect() as connection:
        connection.execute("CREATE TABLE fresh (id integer, embedding real[])")
        connection.execute("CREATE INDEX fresh_index ON fresh USING gpuivfpq (embedding)")
        insert(connection, 0, ROWS, "fresh")
        start_slow_pass(connection, 0.01)
        connection.execute("ANALYZE fresh")
        wait_until(lambda: trained_rows(connection, "fresh") == ROWS, "the index is trained")


def test_turning_the_setting_off_ends_a_pass(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        start_slow_pass(connection, 0.01)
        reconfigure(cluster, {"gpuivfpq.watch_recall": "off"})
        await_rest(connection)
        assert observed(connection) == (None, 0)


def test_successor_finishes_the_pass_of_a_terminated_watcher(cluster, connection):
    create_lossy(connection, "other")
    with stopped_at_last_row(cluster, connection) as await_stop:
        recalls = true_recalls(connection, 20)
        terminate(connection, await_stop())
    wait_until(lambda: top_ten(connection, 1, "other") or observed(connection)[1], "it has gone on")
    assert await_samples(connection, 20) == (pytest.approx(mean(recalls)), 20)


def test_rows_that_change_during_a_pass_are_no_misses(cluster, connection):
    connection.execute("SET gpuivfpq.probes = 300; SET gpuivfpq.target_recall = 0.9999")
    with stopped_at_last_row(cluster, connection) as await_stop:
        for near in range(-20, 0):
            top_ten(connection, near)
        await_stop()
        connection.execute("DELETE FROM items WHERE id % 4 = 0")
        connection.execute("UPDATE items SET embedding = vector_for(id + 5000) WHERE id % 4 = 1")
    assert await_samples(connection, 20) == (pytest.approx(1, abs=0.01), 20)


def test_rows_that_vacuum_truncates_during_a_pass_are_no_damage(cluster, connection):
    connection.execute("SET gpuivfpq.probes = 300; SET gpuivfpq.target_recall = 0.9999")
    create_lossy(connection, "other")
    with stopped_at_last_row(cluster, connection) as await_stop:
        for near in range(-20, 0):
            top_ten(connection, near)
        terminate(connection, await_stop())
    await_rest(connection)
    logged, size = len(cluster.log()), "SELECT pg_relation_size('items')"
    before = scalar(connection, size)
    connection.execute("DELETE FROM items WHERE id > 1500")
    wait_until(
        lambda: connection.execute("VACUUM items") and scalar(connection, size) < before,
        "the table is truncated",
    )
    wait_until(lambda: top_ten(connection, 1, "other") or observed(connection)[1], "it has gone on")
    assert "ERROR" not in cluster.log()[logged:]
    assert await_samples(connection, 20) == (pytest.approx(1, abs=0.01), 20)


def test_functions_of_an_index_run_as_the_owner_in_a_restricted_operation(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        create_hooked(
            connection,
            "RAISE LOG 'ran as % on %', current_user, current_setting('search_path'); "
            "PERFORM set_config('role', 'postgres', false)",
        )
        connection.execute("CREATE ROLE keeper; ALTER TABLE items OWNER TO keeper")
        refusal = 'cannot set parameter "role" within security-'
        wait_until(lambda: top_ten(connection, 1) or refusal in cluster.log(), "it is refused")
    assert "ran as keeper on pg_catalog, pg_temp" in cluster.log()
    assert "ran as postgres" not in cluster.log()


@pytest.mark.parametrize(("memory", "samples"), [("posix", 1), ("mmap", 0)])
def test_query_reaches_no_file_and_no_view(make_cluster, memory, samples):
    cluster = make_cluster(
        {**SETTINGS, "dynamic_shared_memory_type": memory, "log_min_messages": "debug1"}
    )
    if samples:
        start_sampling(cluster)
    secret = [0.7182817] * 16
    with cluster.connect() as connection:
        create_lossy(connection)
        query = "SELECT id FROM items ORDER BY embedding <-> %s::real[] LIMIT 10"
        # Without a sample to wait for, this leaves a watcher the time to start.
        for _ in range(1 if samples else 500):
            connection.execute(query, [secret])
        await_samples(connection, samples)
        shown = scalar(
            connection,
            "SELECT (SELECT json_agg(a) FROM pg_stat_activity a)::text || "
            "(SELECT json_agg(s) FROM gpuivfpq_stats s)",
        )
        assert "71828" not in shown + cluster.log()
        connection.execute("CHECKPOINT")
        pattern = struct.pack("=4f", *secret[:4])
        for file in cluster.data_directory.rglob("*"):
            assert not (file.is_file() and pattern in file.read_bytes()), file
