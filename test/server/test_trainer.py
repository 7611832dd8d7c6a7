"""The background trainer: when it starts, how it keeps out of the way, and that it tries again."""

import os
import signal
from contextlib import suppress

import psycopg
import pytest
from gate import closed_gate, create_gated_items
from support import (
    ROWS,
    assert_exact,
    in_background,
    insert,
    prepare_database,
    process_status,
    reconfigure,
    search,
    terminate,
    trained_rows,
    wait_until,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

SETTINGS = {"gpuivfpq.device": "cpu"}
TRAINERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'gpuivfpq trainer'"
SLEEPING = f"{TRAINERS} AND wait_event = 'VacuumDelay'"
# It sleeps for a tenth of a second after each page.
CRAWL = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"


def await_training(connection, rows, table="items"):
    wait_until(lambda: trained_rows(connection, table) == rows, f"{rows} rows are trained")
    wait_until(lambda: not scalar(connection, TRAINERS), "the trainer has left")


def await_log(cluster, start, text):
    wait_until(lambda: text in cluster.log()[start:], f"the log says {text}")


def has_left(pid):
    try:
        return process_status(pid, "State") == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def create_trained(connection, rows=ROWS):
    create_gated_items(connection)
    insert(connection, 0, rows)
    connection.execute("SELECT gpuivfpq_train('items_index')")


def start_crawling(connection):
    create_gated_items(connection)
    connection.execute(f"ALTER TABLE items SET ({CRAWL})")
    insert(connection, 0, ROWS)
    connection.execute("ANALYZE items")
    wait_until(lambda: scalar(connection, SLEEPING), "the trainer is throttled")


def test_rows_that_die_while_the_trainer_samples_take_no_room(cluster, connection):
    create_gated_items(connection, phase="sampling")
    insert(connection, 0, ROWS)
    with closed_gate(cluster) as await_gate:
        connection.execute("ANALYZE items")
        await_gate()
        connection.execute("DELETE FROM items WHERE id < 500")
    await_training(connection, ROWS - 500)
    assert scalar(connection, "SELECT rows FROM gpuivfpq_info('items_index')") == ROWS - 500


def test_index_made_on_an_empty_table_is_trained_after_autovacuum(make_cluster):
    cluster = make_cluster({"autovacuum": "on", "autovacuum_naptime": 1})
    with cluster.connect() as connection:
        create_gated_items(connection)
        for _ in range(2):
            insert(connection, 0, 2 * ROWS)
            connection.execute("SELECT pg_stat_force_next_flush()")
            await_training(connection, 2 * ROWS)
            assert_exact(connection)
            connection.execute("TRUNCATE items")
    assert '"postgres.public.items_index", since it was untrained: 4000 rows' in cluster.log()


CHANGES = {
    "it had grown": "INSERT INTO items SELECT n, vector_for(-n) FROM generate_series(1, 20000) n",
    "it had shrunk": "DELETE FROM items WHERE id >= 1100",
    "its rows had drifted": "UPDATE items SET embedding = "
    "ARRAY(SELECT 1.5 * x FROM unnest(embedding) x) WHERE id % 2 = 0",
    "its lists were uneven": "UPDATE items SET embedding = "
    "ARRAY(SELECT a + b / 20 FROM unnest(vector_for(1), embedding) u(a, b)) WHERE id % 2 = 0",
}


@pytest.mark.parametrize("reason", CHANGES)
def test_vacuum_has_a_changed_index_trained(cluster, connection, reason):
    create_trained(connection, 9000)
    logged = len(cluster.log())
    connection.execute(CHANGES[reason])
    connection.execute("VACUUM items")
    await_log(cluster, logged, f"since {reason}")
    await_training(connection, scalar(connection, "SELECT count(id) FROM items"))
    assert_exact(connection, "cpu")


def test_index_is_left_alone_without_a_reason_or_with_auto_train_off(cluster, connection):
    create_trained(connection)
    for table, options in (("manual", "WITH (auto_train = off)"), ("last", "")):
        connection.execute(f"CREATE TABLE {table} (LIKE items)")
        connection.execute(
            f"CREATE INDEX {table}_index ON {table} USING gpuivfpq (embedding) {options}"
        )
        insert(connection, 0, ROWS, table)
    insert(connection, ROWS, ROWS // 2)
    # Dead rows are no growth.
    with connection.transaction(force_rollback=True):
        insert(connection, 2 * ROWS, 2 * ROWS)
    connection.execute("ANALYZE items, manual, last")
    await_training(connection, ROWS, "last")
    assert (trained_rows(connection), trained_rows(connection, "manual")) == (ROWS, 0)


def test_jobs_that_new_backends_queue_at_once_are_all_run(make_cluster):
    cluster = make_cluster(SETTINGS)
    tables = [f"items_{number}" for number in range(8)]

    def request(table):
        with cluster.connect() as client:
            client.execute(f"ANALYZE {table}")

    with cluster.connect() as connection:
        for table in tables:
            connection.execute(f"CREATE TABLE {table} (id integer, embedding real[])")
            connection.execute(f"CREATE INDEX {table}_index ON {table} USING gpuivfpq (embedding)")
            insert(connection, 0, ROWS, table)
        for future in [in_background(request, table) for table in tables]:
            future.result()
        for table in tables:
            await_training(connection, ROWS, table)
    assert cluster.log().count("gpuivfpq trained index") == len(tables)


def test_trainer_gives_way_to_ddl_and_comes_back(cluster, connection):
    logged = len(cluster.log())
    start_crawling(connection)
    connection.execute("ALTER TABLE items SET (autovacuum_vacuum_cost_delay = 0), ADD note text")
    assert "another process waits for it" in cluster.log()[logged:]
    await_training(connection, ROWS)


def test_first_training_does_not_undo_a_change_of_dimension(connection):
    def inserts_another_dimension():
        with suppress(psycopg.errors.DataException):
            return connection.execute("INSERT INTO items VALUES (1, '{1,2}')")
        return None

    start_crawling(connection)
    connection.execute("DELETE FROM items")
    wait_until(inserts_another_dimension, "the trainer's snapshot has let the old rows go")
    wait_until(lambda: not scalar(connection, TRAINERS), "the trainer has left")
    assert scalar(connection, "SELECT dimensions FROM gpuivfpq_info('items_index')") == 2


def test_trainer_gives_way_to_a_concurrent_build_on_another_table(cluster, connection):
    logged = len(cluster.log())
    connection.execute("CREATE TABLE other (id integer)")
    start_crawling(connection)
    connection.execute("CREATE INDEX CONCURRENTLY ON other (id)")
    assert "another process waits for it" in cluster.log()[logged:]
    connection.execute("ALTER TABLE items SET (autovacuum_vacuum_cost_delay = 0)")
    await_training(connection, ROWS)


def test_trainer_leaves_when_the_postmaster_dies(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection:
        start_crawling(connection)
        connection.execute("CHECKPOINT")
        processes = [pid for (pid,) in connection.execute("SELECT pid FROM pg_stat_activity")]
    lock = cluster.data_directory / "postmaster.pid"
    os.kill(int(lock.read_text().split()[0]), signal.SIGKILL)
    wait_until(lambda: all(map(has_left, processes)), "every process has left")
    # They name the postmaster, which stays a zombie where nothing reaps orphans.
    for file in (lock, *cluster.directory.glob(".s.PGSQL.*.lock")):
        file.unlink()
    cluster.start()
    with cluster.connect() as connection:
        assert trained_rows(connection) == 0


def test_rows_that_an_old_snapshot_keeps_cause_no_second_training(cluster, connection):
    create_trained(connection)
    logged = len(cluster.log())
    with cluster.connect() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        connection.execute(
            "UPDATE items SET embedding = ARRAY(SELECT 5 + x FROM unnest(embedding) x)"
        )
        connection.execute("VACUUM items")
        await_log(cluster, logged, "trained index")
        connection.execute("VACUUM items")
        # The trainer takes its jobs in order.
        connection.execute("CREATE TABLE last (LIKE items)")
        connection.execute("CREATE INDEX last_index ON last USING gpuivfpq (embedding)")
        insert(connection, 0, ROWS, "last")
        connection.execute("ANALYZE last")
        await_training(connection, ROWS, "last")
    assert cluster.log()[logged:].count("public.items_index") == 1


def test_trainer_gives_way_to_drop_database(cluster, connection):
    connection.execute("CREATE DATABASE doomed")
    with cluster.connect("doomed") as doomed:
        prepare_database(doomed)
        start_crawling(doomed)
    connection.execute("DROP DATABASE doomed")

    # Its job does not hold up the others.
    create_gated_items(connection)
    insert(connection, 0, ROWS)
    connection.execute("ANALYZE items")
    await_training(connection, ROWS)


@pytest.mark.usefixtures("fault_injection")
def test_failed_and_terminated_trainings_are_tried_again(make_cluster):
    cluster = make_cluster(SETTINGS)
    with cluster.connect() as connection, closed_gate(cluster) as await_gate:
        create_gated_items(connection)
        insert(connection, 0, ROWS)
        connection.execute("ALTER DATABASE postgres SET gpuivfpq.device = gpu")
        reconfigure(cluster, {"gpuivfpq.debug_fault": "out_of_memory"})
        connection.execute("ANALYZE items")
        await_log(cluster, 0, "cannot use the GPU")
        connection.execute("ALTER DATABASE postgres RESET gpuivfpq.device")
        terminate(connection, await_gate())
    with cluster.connect() as connection:
        await_training(connection, ROWS)
        assert_exact(connection, "cpu")


def test_search_resumes_a_training_that_a_crash_ended(make_cluster):
    cluster = make_cluster(SETTINGS)
    with closed_gate(cluster) as await_gate, cluster.connect() as connection:
        create_gated_items(connection)
        insert(connection, 0, ROWS)
        connection.execute("ANALYZE items")
        await_gate()
        connection.execute("CHECKPOINT")
        cluster.crash()
    cluster.start()
    with cluster.connect() as connection:
        assert trained_rows(connection) == 0
        assert len(search(connection, 1)) == 10
        await_training(connection, ROWS)


def test_vacuum_succeeds_and_says_so_when_no_worker_slot_is_free(make_cluster):
    cluster = make_cluster({**SETTINGS, "max_worker_processes": 0})
    with cluster.connect() as connection:
        create_gated_items(connection)
        insert(connection, 0, ROWS)
        connection.execute("VACUUM items")
        assert_exact(connection, "cpu")
    assert "cannot start its trainer" in cluster.log()


def test_trainer_falls_back_on_the_cost_settings_of_vacuum(connection, configure):
    configure(
        {"autovacuum_vacuum_cost_delay": -1, "vacuum_cost_delay": 100, "vacuum_cost_limit": 1}
    )
    connection.execute("SET vacuum_cost_delay = 0")
    create_gated_items(connection)
    insert(connection, 0, ROWS)
    connection.execute("ANALYZE items")
    wait_until(lambda: scalar(connection, SLEEPING), "the trainer is throttled")
