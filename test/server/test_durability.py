"""An index survives replication, crashes and dumps."""

import subprocess

import psycopg
import pytest
from support import (
    ROWS,
    assert_exact,
    assert_exact_on_both_engines,
    build,
    create_items,
    indexed_rows,
    insert,
    search,
    using,
    wait_until,
    worker_pids,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")


def test_standby_agrees_with_its_primary_and_takes_over(make_cluster, make_standby, cleanup):
    primary = make_cluster({"wal_consistency_checking": "generic"})
    standby = make_standby(primary)
    writer = cleanup.enter_context(primary.connect())
    reader = cleanup.enter_context(standby.connect())

    def assert_agreement():
        standby.catch_up(primary)
        assert indexed_rows(reader) == indexed_rows(writer)
        assert search(reader, -1, "ALL") == search(writer, -1, "ALL")
        assert_exact_on_both_engines(reader)

    create_items(writer)
    assert_agreement()
    insert(writer, ROWS, ROWS)
    assert_agreement()
    writer.execute("DELETE FROM items WHERE id % 3 = 0")
    assert_agreement()
    writer.execute("VACUUM items")
    assert_agreement()
    insert(writer, 2 * ROWS, 500)
    assert_agreement()

    (worker,) = worker_pids(reader)
    standby.promote()
    reader.execute("DELETE FROM items WHERE id % 3 = 1")
    reader.execute("VACUUM items")
    insert(reader, 3 * ROWS, 500)
    assert_exact_on_both_engines(reader)
    assert worker_pids(reader) == [worker]
    assert "inconsistent page" not in standby.log()


@pytest.mark.parametrize("wal_level", ["replica", "minimal"])
def test_crash_recovery_restores_every_committed_row(make_cluster, wal_level):
    cluster = make_cluster({"wal_level": wal_level, "max_wal_senders": 0})
    with cluster.connect() as connection, using(connection, "cpu"):
        create_items(connection)
        connection.execute("DELETE FROM items WHERE id % 2 = 0")
        connection.execute("VACUUM items")
        insert(connection, ROWS, ROWS)
    unfinished = cluster.connect()
    unfinished.execute("BEGIN")
    insert(unfinished, 2 * ROWS, 500)
    cluster.crash()
    unfinished.close()
    cluster.start()

    assert "redo starts" in cluster.log()
    with cluster.connect() as connection:
        assert len(search(connection, 1, "ALL")) == ROWS // 2 + ROWS
        assert_exact_on_both_engines(connection)
        insert(connection, 3 * ROWS, 500)
        connection.execute("VACUUM (INDEX_CLEANUP ON) items")
        assert indexed_rows(connection) == ROWS // 2 + ROWS + 500
        assert_exact(connection)


def test_unlogged_index_is_empty_and_usable_after_a_crash(make_cluster):
    cluster = make_cluster({"gpuivfpq.device": "cpu"})
    with cluster.connect() as connection:
        create_items(connection, kind="UNLOGGED")
    cluster.restart()
    with cluster.connect() as connection:
        assert indexed_rows(connection) == ROWS
    cluster.crash()
    cluster.start()
    with cluster.connect() as connection:
        assert indexed_rows(connection) == 0
        assert search(connection, 1) == []
        insert(connection, ROWS, 300)
        assert indexed_rows(connection) == 300
        assert_exact(connection, "cpu")


def dump_and_restore(cluster, source, target):
    def run(program, *arguments):
        command = [cluster.installation.program(program), *arguments]
        environment = {**cluster.environment(), "PGOPTIONS": "-c gpuivfpq.device=cpu"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    archive = cluster.directory / f"{source}.dump"
    with cluster.connect() as connection:
        connection.execute(f"CREATE DATABASE {target}")
    for result in (
        run("pg_dump", "--format=custom", f"--file={archive}", source),
        run("pg_restore", f"--dbname={target}", archive),
    ):
        assert result.returncode == 0, result.stderr


def test_restored_dump_has_a_trained_index_with_its_options(cluster, connection):
    create_items(connection, lists=7)
    dump_and_restore(cluster, "postgres", "restored")
    with cluster.connect("restored") as restored:
        assert scalar(restored, "SELECT lists FROM gpuivfpq_info('items_index')") == 7
        assert search(restored, 1) == search(connection, 1)
        assert_exact(restored)


@pytest.mark.usefixtures("pgvector")
def test_restored_dump_serves_pgvector_columns(cluster, connection):
    connection.execute("CREATE DATABASE typed")
    query = "SELECT id FROM items ORDER BY (embedding <=> '[1,2,3]') {} LIMIT 10"
    with cluster.connect("typed") as typed:
        typed.execute("CREATE EXTENSION gpuivfpq_vector CASCADE")
        typed.execute(
            "CREATE TABLE items AS SELECT id, ARRAY[random(), random(), random()]::vector(3) "
            f"embedding FROM generate_series(1, {ROWS}) id"
        )
        build(
            typed, "CREATE INDEX items_index ON items USING gpuivfpq (embedding vector_cosine_ops)"
        )
        expected = typed.execute(query.format("+ 0")).fetchall()
    dump_and_restore(cluster, "typed", "typed_restored")
    with cluster.connect("typed_restored") as restored:
        assert restored.execute(query.format("")).fetchall() == expected
        assert scalar(restored, "SELECT gpu_scans FROM gpuivfpq_stats") == 1


def test_check_on_a_standby_does_not_blame_an_index_newer_than_its_snapshot(
    make_cluster, make_standby
):
    primary = make_cluster()
    standby = make_standby(primary, {"hot_standby_feedback": "on"})
    check = "SELECT gpuivfpq_check('items_index')"
    with primary.connect() as writer, standby.connect() as reader:
        create_items(writer)
        standby.catch_up(primary)
        feedback = "SELECT xmin FROM pg_replication_slots"
        wait_until(lambda: scalar(writer, feedback), "the primary keeps rows for the standby")
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        writer.execute("DELETE FROM items WHERE id < 5")
        build(writer, "REINDEX INDEX CONCURRENTLY items_index")
        standby.catch_up(primary)
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="too new"):
            reader.execute(check)
        reader.execute("ROLLBACK")
        reader.execute(check)
