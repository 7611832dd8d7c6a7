"""The trainers' queue: no job is lost, none holds up smaller ones, and gpuivfpq_stats shows it."""

import time

import psycopg
import pytest
from gate import closed_gate, create_gated_items
from support import (
    ROWS,
    assert_exact,
    create_items,
    in_background,
    insert,
    prepare_database,
    search,
    terminate,
    trained_rows,
    wait_until,
    worker_pid,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu", "log_min_messages": "debug1"}
NO_SLOT = {"gpuivfpq.device": "cpu", "max_worker_processes": 0}
TRAIN = "SELECT gpuivfpq_train('items_index')"


def training(connection, table="items"):
    query = "SELECT training FROM gpuivfpq_stats WHERE index_name = %s"
    return scalar(connection, query, f"{table}_index")


def load(connection, table="items", rows=ROWS):
    """Makes a table whose index is untrained. Its lists and codes are quick to train."""
    connection.execute(f"CREATE TABLE {table} (id integer, embedding real[])")
    connection.execute(
        f"CREATE INDEX {table}_index ON {table} USING gpuivfpq (embedding) "
        "WITH (lists = 4, subvectors = 2)"
    )
    insert(connection, 0, rows, table)


def await_trained(connection, table="items", rows=ROWS):
    wait_until(lambda: trained_rows(connection, table) == rows, f"{table} is trained")
    wait_until(lambda: training(connection, table) is None, "its job has ended")


def add_database(cluster, name, options=""):
    with cluster.connect() as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
    connection = cluster.connect(name)
    prepare_database(connection)
    return connection


def queue_training(connection, table="items", rows=ROWS):
    load(connection, table, rows)
    connection.execute(f"VACUUM ANALYZE {table}")


def test_use_of_one_index_after_a_restart_resumes_the_jobs_of_all_databases(make_cluster):
    cluster = make_cluster(NO_SLOT)
    with cluster.connect() as connection, add_database(cluster, "other") as other:
        queue_training(connection)
        # These are more than one step of a survey takes.
        other.execute("CREATE TABLE empty (v real[])")
        other.execute("CREATE INDEX ON empty USING gpuivfpq (v);" * 260)
        queue_training(other)
        assert (training(connection), training(other)) == ("queued", "queued")
    cluster.configure({"max_worker_processes": None})
    cluster.restart()
    with cluster.connect() as connection, cluster.connect("other") as other:
        search(connection, 1)
        await_trained(connection)
        await_trained(other)
    assert cluster.log().count("gpuivfpq trained index") == 2


def test_insert_after_a_crash_has_an_index_trained_whose_growth_was_never_counted(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        create_items(connection, "other")
        connection.execute("ALTER INDEX other_index RESET (auto_train)")
        queue_training(connection, rows=200)
        insert(connection, 200, ROWS - 200)
    cluster.crash()
    cluster.start()
    with cluster.connect() as connection:
        insert(connection, ROWS, 1, "other")
        await_trained(connection)
    assert cluster.log().count("gpuivfpq trained index") == 1


def test_promoted_standby_takes_over_the_jobs(make_cluster, make_standby):
    primary = make_cluster(NO_SLOT)
    with primary.connect() as connection:
        queue_training(connection)
    plain = make_standby(primary, {"max_worker_processes": None})
    with plain.connect() as connection:
        search(connection, 1)
        plain.promote()
        search(connection, 1)
        await_trained(connection)

    preloaded = make_standby(
        primary, {"max_worker_processes": None, "shared_preload_libraries": "gpuivfpq"}
    )
    preloaded.promote()
    wait_until(lambda: "gpuivfpq trained index" in preloaded.log(), "it is trained with no use")
    assert "ERROR" not in plain.log() + preloaded.log()


def test_jobs_that_found_no_worker_slot_are_run_once_one_is_free(make_cluster):
    cluster = make_cluster({"max_worker_processes": 1, "max_logical_replication_workers": 0})
    with cluster.connect() as connection, add_database(cluster, "other") as other:
        create_items(connection, "resident")
        assert_exact(connection, table="resident")
        for session in (connection, other):
            queue_training(session)
        assert cluster.log().count("cannot start its trainer") == 1
        terminate(connection, worker_pid(connection))
        connection.execute("SET gpuivfpq.device = cpu")
        wait_until(
            lambda: search(connection, 1, table="resident") and trained_rows(connection),
            "a search has launched a trainer",
        )
        await_trained(other)


def test_small_indexes_pass_a_large_one_and_other_large_ones_wait(cluster, connection):
    with add_database(cluster, "other") as other:
        with closed_gate(cluster) as await_gate:
            create_gated_items(connection, "WITH (lists = 4, subvectors = 2)")
            insert(connection, 0, 5 * ROWS)
            connection.execute("ANALYZE items")
            await_gate()
            queue_training(connection, "large", 5 * ROWS)
            small = [(session, table) for table in "ab" for session in (connection, other)]
            for session, table in small:
                queue_training(session, table)
            for session, table in small:
                await_trained(session, table)
            assert (training(connection), training(connection, "large")) == ("running", "queued")
            for table in ("items", "large"):
                elsewhere = "SELECT training FROM gpuivfpq_index_activity(%s::oid)"
                oid = scalar(connection, f"SELECT '{table}_index'::regclass::oid")
                assert scalar(other, elsewhere, oid) is None
        for table in ("items", "large"):
            await_trained(connection, table, 5 * ROWS)


def interrupt_training(cluster, connection):
    with closed_gate(cluster) as await_gate, cluster.connect() as trainer:
        future = in_background(trainer.execute, TRAIN)
        await_gate()
        assert training(connection) == "running"
        trainer.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            future.result()
        assert training(connection) is None


def test_manual_training_shows_only_while_it_runs(cluster, connection):
    create_gated_items(connection)
    insert(connection, 0, ROWS)
    interrupt_training(cluster, connection)
    with cluster.connect() as trainer, trainer.transaction():
        trainer.execute("ANALYZE items")
        assert training(connection) == "queued"
        trainer.execute(TRAIN)
        assert training(connection) is None


def test_searches_have_a_healthy_index_assessed_only_once(cluster, connection):
    assessed = 'no reason to train index "postgres.public.items_index"'
    create_gated_items(connection)
    insert(connection, 0, ROWS)
    connection.execute(TRAIN)
    logged = len(cluster.log())
    for barrier in ("first", "second"):
        interrupt_training(cluster, connection)
        with cluster.connect() as reader:
            reader.execute("BEGIN READ ONLY")
            search(reader, 1)
        # The first trainer takes its jobs in order.
        queue_training(connection, barrier)
        await_trained(connection, barrier)
        assert cluster.log()[logged:].count(assessed) == 1


def test_only_the_present_owner_of_a_database_may_force_the_trainer_out(cluster, connection):
    connection.execute("CREATE ROLE former LOGIN; CREATE ROLE keeper LOGIN")
    with add_database(cluster, "doomed", "OWNER former") as doomed:
        queue_training(doomed, "waiting", 1)
        doomed.execute(
            "ALTER TABLE waiting "
            "SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)"
        )
        insert(doomed, 1, ROWS, "waiting")
        doomed.execute("ANALYZE waiting")
        wait_until(lambda: training(doomed, "waiting") == "running", "the training has begun")
    sessions = "SELECT array_agg(pid) FROM pg_stat_activity WHERE datname = 'doomed'"
    wait_until(lambda: len(scalar(connection, sessions)) == 1, "only the trainer is left")
    (pid,) = scalar(connection, sessions)

    with cluster.connect(user="former") as former, cluster.connect(user="keeper") as keeper:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            keeper.execute("SELECT pg_terminate_backend(%s)", [pid])
        query = "SELECT query FROM pg_stat_activity WHERE pid = %s"
        assert scalar(former, query, pid) == "<insufficient privilege>"
        connection.execute("ALTER DATABASE doomed OWNER TO keeper")

        def is_dropped():
            try:
                return keeper.execute("DROP DATABASE doomed WITH (FORCE)")
            except psycopg.errors.InsufficientPrivilege:
                return False

        wait_until(is_dropped, "the trainer has noticed the new owner")


def test_jobs_of_a_dropped_database_cost_one_failed_connection(make_cluster):
    cluster = make_cluster({"gpuivfpq.device": "cpu"})
    with cluster.connect() as connection:
        with add_database(cluster, "doomed") as doomed:
            for table in "abc":
                load(doomed, table)
            # This lock keeps new processes out of the database until it is gone.
            dropping = in_background(connection.execute, "DROP DATABASE doomed")
            locks = "SELECT count(*) FROM pg_locks WHERE classid = 'pg_database'::regclass"
            wait_until(lambda: scalar(doomed, locks), "the database is locked")
            doomed.execute("ANALYZE a, b, c")
        dropping.result()
        queue_training(connection)
        await_trained(connection)
    assert cluster.log().count("FATAL") == 1


def test_time_of_the_last_fallback_is_shown(connection, configure):
    shown = "SELECT last_fallback_time FROM gpuivfpq_stats"
    create_items(connection)
    search(connection, 1)
    assert scalar(connection, shown) is None
    configure({"gpuivfpq.gpu_memory": "1kB"})
    connection.execute("SET gpuivfpq.device = auto")
    for _ in range(2):
        before = scalar(connection, "SELECT clock_timestamp()")
        search(connection, 1)
        assert before <= scalar(connection, shown) <= scalar(connection, "SELECT clock_timestamp()")


@pytest.mark.long
def test_indexes_that_a_full_queue_refused_are_trained_too(make_cluster):
    tables, indexes, capacity = 70, 60, 4096
    cluster = make_cluster(
        {"gpuivfpq.device": "cpu", "max_locks_per_transaction": 256, "statement_timeout": 0}
    )
    queued = "SELECT count(training) FROM gpuivfpq_stats"

    def trainings():
        return cluster.log().count("gpuivfpq trained index")

    with cluster.connect() as connection:
        for table in range(tables):
            connection.execute(
                f"CREATE TABLE t{table} (v real[]);"
                + f"CREATE INDEX ON t{table} USING gpuivfpq (v) WITH (lists = 1);" * indexes
                + f"INSERT INTO t{table} SELECT ARRAY[n] FROM generate_series(1, 1024) n"
            )
        # Its locks keep the trainer from taking any job.
        with connection.transaction():
            connection.execute("ANALYZE")
            assert scalar(connection, queued) == capacity
        done = 0
        while done < tables * indexes:
            time.sleep(1)
            wait_until(lambda before=done: trainings() > before, "one more index is trained")
            done = trainings()
        assert scalar(
            connection, "SELECT bool_and(trained) FROM gpuivfpq_stats, gpuivfpq_info(indexrelid)"
        )
