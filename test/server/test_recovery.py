"""An index survives a restore to any point, a failover, minimal WAL, a full disk and pg_upgrade."""

import os
import re
import subprocess
from collections import namedtuple
from contextlib import contextmanager

import psycopg
import pytest
from gate import FUNCTION, closed_gate
from support import (
    ROWS,
    assert_exact,
    assert_exact_on_both_engines,
    build,
    create_items,
    in_background,
    indexed_rows,
    insert,
    search,
    statistics,
    table_scan,
    trained_rows,
    using,
    wait_until,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

PAGE = 8192


def create_table(connection, table="items"):
    connection.execute(f"CREATE TABLE {table} (id integer, embedding real[])")


def create_index(connection, table="items", keys="embedding", lists=16, tablespace="pg_default"):
    build(
        connection,
        f"CREATE INDEX {table}_index ON {table} USING gpuivfpq ({keys}) "
        f"WITH (lists = {lists}, subvectors = 4, auto_train = off) TABLESPACE {tablespace}",
    )


def train(connection, table="items"):
    build(connection, f"SELECT gpuivfpq_train('{table}_index')")


def check(connection, table="items"):
    connection.execute(f"SELECT gpuivfpq_check('{table}_index')")


def assert_sound(connection, table="items"):
    check(connection, table)
    assert_exact_on_both_engines(connection, table)


def write_vacuum_and_train(connection, table="items"):
    insert(connection, 1_000_000, 500, table)
    connection.execute(f"DELETE FROM {table} WHERE id % 7 = 0")
    connection.execute(f"VACUUM (INDEX_CLEANUP ON) {table}")
    rows = scalar(connection, f"SELECT count(id) FROM {table}")
    assert indexed_rows(connection, table) == rows
    check(connection, table)
    train(connection, table)
    assert trained_rows(connection, table) == rows


# Point-in-time restore.

State = namedtuple("State", "rows indexed trained")
POINTS = ("loaded", "built", "inserted", "vacuumed", "training", "trained")


def state_of(connection):
    rows = table_scan(connection, -1, "ALL")
    if scalar(connection, "SELECT to_regclass('items_index')") is None:
        return State(rows, None, None)
    return State(rows, indexed_rows(connection), trained_rows(connection))


@pytest.fixture(scope="module")
def history(start_cluster):
    """A backup that is set to restore from an archive, and the state at each of POINTS."""
    primary = start_cluster({"wal_consistency_checking": "generic"})
    archive = primary.directory / "archive"
    primary.run("mkdir", archive)
    primary.stop()
    backup = primary.copy()
    backup.configure({"restore_command": f'cp "{archive}/%f" "%p"'})
    backup.run("touch", backup.data_directory / "recovery.signal")
    primary.configure({"archive_mode": "on", "archive_command": f'cp "%p" "{archive}/%f"'})
    primary.start()
    states = {}
    with primary.connect() as connection, primary.connect() as trainer:

        def mark(point):
            states[point] = state_of(connection)
            connection.execute("SELECT pg_create_restore_point(%s)", [point])

        connection.execute(FUNCTION)
        create_table(connection)
        insert(connection, 0, ROWS)
        mark("loaded")
        create_index(connection, keys="embedding, gate(id)")
        mark("built")
        insert(connection, ROWS, ROWS)
        mark("inserted")
        connection.execute("DELETE FROM items WHERE id % 3 = 0")
        connection.execute("VACUUM items")
        mark("vacuumed")
        # Little enough that pages are written before the gate.
        trainer.execute("SET maintenance_work_mem = '1MB'")
        with closed_gate(primary) as await_training:
            training = in_background(train, trainer)
            await_training()
            insert(connection, 2 * ROWS, 300)
            mark("training")
        training.result()
        mark("trained")
        connection.execute("DROP TABLE items")
    primary.stop()  # Archives the last segment.
    assert len({repr(state) for state in states.values()}) == len(POINTS)
    yield backup, states
    backup.remove()
    primary.remove()


@pytest.mark.parametrize("point", POINTS)
def test_restore_gives_the_index_as_it_was(history, cleanup, point):
    backup, states = history
    restored = backup.copy()
    cleanup.callback(restored.remove)
    restored.configure({"recovery_target_name": point, "recovery_target_action": "promote"})
    restored.start()
    with restored.connect() as connection:
        wait_until(lambda: not scalar(connection, "SELECT pg_is_in_recovery()"), "it is promoted")
        assert state_of(connection) == states[point]
        if point == "loaded":
            create_index(connection)
        assert_sound(connection)
        write_vacuum_and_train(connection)
        assert_sound(connection)


# Failover.


def test_standby_without_a_gpu_takes_over(make_cluster, make_standby, cleanup, monkeypatch):
    primary = make_cluster()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    standby = make_standby(
        primary, {"gpuivfpq.device": "auto", "gpuivfpq.debug_simulate_gpu": "off"}
    )
    reader = cleanup.enter_context(standby.connect())
    with primary.connect() as writer:
        create_table(writer)
        insert(writer, 0, ROWS)
        writer.execute(
            "CREATE INDEX items_index ON items USING gpuivfpq (embedding) WITH (lists = 16)"
        )
        insert(writer, ROWS, 500)
        assert_exact(writer, "gpu")
        expected = search(writer, -1, "ALL")
    standby.catch_up(primary)
    assert not scalar(reader, "SELECT bool_or(usable) FROM gpuivfpq_devices")
    assert_exact(reader, "cpu")

    primary.crash()
    standby.promote()
    assert search(reader, -1, "ALL") == expected
    check(reader)
    insert(reader, 2 * ROWS, 500)
    reader.execute("DELETE FROM items WHERE id < 100")
    assert scalar(reader, "SELECT gpuivfpq_train('items_index')")
    assert trained_rows(reader) == ROWS + 900
    assert_exact(reader, "cpu")

    insert(reader, 3 * ROWS, 3 * ROWS)
    reader.execute("VACUUM ANALYZE items")
    wait_until(lambda: trained_rows(reader) == 4 * ROWS + 900, "the index has trained itself")
    check(reader)
    assert_exact(reader, "cpu")
    assert statistics(reader).last_fallback


# wal_level = minimal.


def copy_rows(connection, first, count, table):
    rows = connection.execute(
        f"SELECT id, vector_for(id)::text FROM generate_series({first}, {first + count - 1}) id"
    ).fetchall()
    with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


# A file that a transaction has made is written out at its commit, or logged if it is small.
@pytest.mark.parametrize("threshold", ["0", "1GB"], ids=["written", "logged"])
def test_work_that_skips_wal_survives_a_crash(make_cluster, threshold):
    cluster = make_cluster(
        {"wal_level": "minimal", "max_wal_senders": 0, "wal_skip_threshold": threshold}
    )
    tables = ("created", "truncated", "rebuilt", "old")
    with cluster.connect() as connection:
        for table in tables[1:]:
            create_items(connection, table)
        with connection.transaction():
            create_table(connection, "created")
            create_index(connection, "created")
            connection.execute("TRUNCATE truncated")
            build(connection, "REINDEX INDEX rebuilt_index")
            for table in tables:
                copy_rows(connection, ROWS, ROWS, table)
            # Pages that change after a checkpoint are in neither it nor the WAL.
            connection.execute("CHECKPOINT")
            for table in tables:
                train(connection, table)
                copy_rows(connection, 2 * ROWS, 300, table)
        # Replay must apply these to pages that it has not seen made.
        for table in tables:
            insert(connection, 3 * ROWS, 100, table)
    cluster.crash()
    cluster.start()

    with cluster.connect() as connection:
        for table, trained in zip(tables, (ROWS, ROWS, 2 * ROWS, 2 * ROWS), strict=True):
            assert trained_rows(connection, table) == trained
            assert indexed_rows(connection, table) == trained + 400
            assert_sound(connection, table)


# A full disk under the index.

LISTS = 200  # A page each, which makes the index larger than its table and than a WAL segment.
INDEX_BYTES = "SELECT coalesce(pg_relation_size(to_regclass('items_index')), 0)"


class SmallFileSystem:
    """A tablespace on a tmpfs, which another file fills."""

    tablespace = "small"

    def __init__(self, cluster, cleanup):
        self._path = cluster.directory / "small"
        self._path.mkdir()
        options = f"size=16m,mode=700,uid={cluster.directory.stat().st_uid}"
        mount = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", self._path]
        if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode != 0:
            pytest.skip("this account may not mount a tmpfs")
        cleanup.callback(subprocess.run, ["umount", "--lazy", self._path], check=True)
        with cluster.connect() as connection:
            connection.execute(f"CREATE TABLESPACE small LOCATION '{self._path}'")

    @contextmanager
    def leaving(self, room, connection):
        ballast = self._path / "ballast"
        space = os.statvfs(self._path)
        ballast.write_bytes(bytes(space.f_bavail * space.f_frsize - room))
        yield
        ballast.unlink()


class FileSizeLimit:
    """RLIMIT_FSIZE on one backend, which needs no privilege. Writes fail with EFBIG."""

    tablespace = "pg_default"

    def __init__(self, cluster, cleanup):
        self._cluster = cluster
        cluster.stop()
        cluster.run("pg_resetwal", "--wal-segsize=1", cluster.data_directory)
        cluster.start()

    @contextmanager
    def leaving(self, room, connection):
        process = f"--pid={connection.info.backend_pid}"
        self._cluster.run("prlimit", process, f"--fsize={scalar(connection, INDEX_BYTES) + room}:")
        yield
        self._cluster.run("prlimit", process, "--fsize=unlimited:")


@pytest.mark.parametrize("kind", [FileSizeLimit, SmallFileSystem])
def test_full_disk_fails_a_statement_and_loses_nothing(make_cluster, cleanup, kind):
    cluster = make_cluster()
    disk = kind(cluster, cleanup)
    connection = cleanup.enter_context(cluster.connect())

    @contextmanager
    def failing_after(pages):
        """Half a page more fits, so the last write is cut short."""
        with (
            disk.leaving(pages * PAGE + PAGE // 2, connection),
            pytest.raises(psycopg.DatabaseError, match="could not extend file"),
        ):
            yield

    create_table(connection)
    insert(connection, 0, ROWS)
    with failing_after(LISTS - 50):
        create_index(connection, lists=LISTS, tablespace=disk.tablespace)
    create_index(connection, lists=LISTS, tablespace=disk.tablespace)
    assert_sound(connection)

    # Rows that are close together soon fill their list's page.
    crowd = (
        "INSERT INTO items SELECT id, (vector_for(0))[:14] || (vector_for(id))[:2] "
        "FROM generate_series(%s::integer, %s + 49) id"
    )
    with failing_after(0):
        for first in range(ROWS, 4 * ROWS, 50):
            connection.execute(crowd, [first, first])
    assert scalar(connection, "SELECT count(id) FROM items") == first
    assert_sound(connection)
    connection.execute(crowd, [first, first])
    expected = table_scan(connection, -1, "ALL")

    for pages in (0, 3, LISTS // 2):
        with failing_after(pages):
            train(connection)
        assert trained_rows(connection) == ROWS
        assert_sound(connection)

    assert "terminating any other active server processes" not in cluster.log()
    cluster.crash()
    cluster.start()
    with cluster.connect() as connection:
        assert search(connection, -1, "ALL") == expected
        write_vacuum_and_train(connection)
        assert_sound(connection)


# WAL that cannot be written stops the server, as a crash does, but in the middle of a record.


@pytest.mark.parametrize(
    "statement",
    [
        f"INSERT INTO items SELECT id, vector_for(id) FROM generate_series({ROWS}, {2 * ROWS}) id",
        "DELETE FROM items WHERE id % 2 = 0; VACUUM items",
        "SELECT gpuivfpq_train('items_index')",
        "REINDEX INDEX items_index",
    ],
    ids=["insert", "vacuum", "train", "reindex"],
)
def test_failing_wal_write_loses_nothing(make_cluster, statement):
    limit = 8 << 20  # Half a segment, and more than any other file.
    cluster = make_cluster({"wal_buffers": "64kB", "wal_writer_delay": "10s"})
    *preparation, statement = statement.split("; ")
    with cluster.connect() as connection:
        create_table(connection)
        insert(connection, 0, ROWS)
        create_index(connection, lists=LISTS)
        for step in preparation:
            connection.execute(step)
        expected = table_scan(connection, -1, "ALL")
        connection.execute("SELECT pg_switch_wal(); CHECKPOINT")
        filler = "SELECT pg_logical_emit_message(true, '', repeat('x', %s))"
        connection.execute(filler, [limit - (200 << 10)])
        cluster.run("prlimit", f"--pid={connection.info.backend_pid}", f"--fsize={limit}:")
        with pytest.raises(psycopg.Error):
            build(connection, statement)
    wait_until(lambda: cluster.log().count("ready to accept connections") == 2, "it has recovered")
    assert re.search("PANIC:  could not write to log file .*: File too large", cluster.log())

    with cluster.connect() as connection:
        assert search(connection, -1, "ALL") == expected
        assert_sound(connection)
        write_vacuum_and_train(connection)
        assert_sound(connection)


# pg_upgrade.


def test_pg_upgrade_carries_indexes_over_unchanged(
    old_installation, installation, start_cluster, cleanup
):
    tables = ("items", "unlogged", "filtered")
    filtered = (
        "SELECT id FROM filtered WHERE shade = 'green' AND label = '3' "
        "ORDER BY (embedding <-> vector_for(-1)) {} LIMIT 50"
    )
    old = start_cluster(installation=old_installation)
    with old.connect() as connection:
        create_items(connection)
        train(connection)
        create_items(connection, "unlogged", "UNLOGGED")
        connection.execute("CREATE TYPE colour AS ENUM ('red', 'green')")
        connection.execute(
            "CREATE TABLE filtered (id integer, embedding real[], "
            "label text GENERATED ALWAYS AS ((id % 5)::text) STORED, shade colour "
            "GENERATED ALWAYS AS (CASE id % 2 WHEN 0 THEN 'red'::colour ELSE 'green' END) STORED)"
        )
        insert(connection, 0, ROWS, "filtered")
        create_index(connection, "filtered", "embedding, label, shade")
        for table in tables:
            insert(connection, ROWS, 500, table)
            connection.execute(f"DELETE FROM {table} WHERE id % 3 = 0")
        connection.execute("VACUUM items")
        before = {table: indexed_rows(connection, table) for table in tables}
        expected = connection.execute(filtered.format("+ 0")).fetchall()
        checksums = scalar(connection, "SHOW data_checksums")
        # PostgreSQL 15.20 gives every column this option, and 18.6 fails to restore it.
        connection.execute(
            "UPDATE pg_attribute SET attoptions = NULL WHERE attoptions[1] LIKE 'pg_attver=%'"
        )
    old.stop()

    new = start_cluster()
    cleanup.callback(new.remove)
    with new.connect() as connection:
        connection.execute("DROP EXTENSION gpuivfpq; DROP FUNCTION vector_for")
        alike = scalar(connection, "SHOW data_checksums") == checksums
    new.stop()
    if not alike:
        change = "--enable" if checksums == "on" else "--disable"
        new.run("pg_checksums", change, "--no-sync", new.data_directory)
    new.run(
        *("pg_upgrade", "--no-sync", "--username=postgres"),
        f"--old-bindir={old_installation.program('postgres').parent}",
        f"--new-bindir={installation.program('postgres').parent}",
        f"--old-datadir={old.data_directory}",
        f"--new-datadir={new.data_directory}",
    )
    new.start()

    with new.connect() as connection:
        with using(connection, "cpu"):
            assert connection.execute(filtered.format("")).fetchall() == expected
        for table in tables:
            assert trained_rows(connection, table) == ROWS
            assert indexed_rows(connection, table) == before[table]
            assert_sound(connection, table)
            write_vacuum_and_train(connection, table)
            assert_sound(connection, table)
    new.crash()
    new.start()
    with new.connect() as connection:
        assert search(connection, 1, table="unlogged") == []
        assert_sound(connection)
