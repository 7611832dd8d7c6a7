"""A long build on the CPU engine: its progress, its memory and its cancellation."""

import time

import psycopg
import pytest
from support import create_wide_table, in_background, process_status, wait_until

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

MEMORY_KB = 8192
PAGE_BYTES = 8192
SETTINGS = {"gpuivfpq.device": "cpu", "maintenance_work_mem": MEMORY_KB}
CREATE_INDEX = "CREATE INDEX wide_index ON wide USING gpuivfpq (embedding)"
PHASES = [
    "initializing",
    "sampling the table",
    "training lists",
    "training codebooks",
    "trying a rotation",
    "encoding rows",
    "calibrating",
    "writing WAL",
]


@pytest.fixture(scope="module")
def observer(cluster):
    with cluster.connect() as connection:
        create_wide_table(connection, "wide", rows=80_000, dimensions=128)
        yield connection


@pytest.fixture
def builder(cluster, observer):
    with cluster.connect() as connection:
        connection.execute("LOAD 'gpuivfpq'")
        yield connection
    observer.execute("DROP INDEX IF EXISTS wide_index")


def progress(observer):
    """The phase of the build and its count of rows, while it is in the access method."""
    return observer.execute(
        "SELECT split_part(phase, ': ', 2), tuples_done FROM pg_stat_progress_create_index "
        "WHERE phase LIKE 'building index: %'"
    ).fetchone() or (None, None)


def watch(builder, look):
    """What `look()` gives, every few milliseconds of a build."""
    building = in_background(builder.execute, CREATE_INDEX)
    seen = []
    while not building.done():
        seen.append(look())
        time.sleep(0.002)
    building.result()
    return seen


def test_build_shows_its_phases_in_order_and_counts_rows(builder, observer):
    seen = [row for row in watch(builder, lambda: progress(observer)) if row[0]]
    phases = [phase for phase, _ in seen]
    assert phases == sorted(phases, key=PHASES.index)
    # The others can pass between two looks.
    assert {"training codebooks", "encoding rows"} <= set(phases)
    counts = [rows for phase, rows in seen if phase == "encoding rows"]
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] <= 80_000


def test_build_uses_every_page_that_it_adds(builder):
    builder.execute(CREATE_INDEX)
    builder.execute("CHECKPOINT")
    pages = scalar(builder, "SELECT pg_read_binary_file(pg_relation_filepath('wide_index'))")
    assert len(pages) > 100 * PAGE_BYTES
    assert all(any(pages[at : at + PAGE_BYTES]) for at in range(0, len(pages), PAGE_BYTES))


def test_build_stays_within_maintenance_work_mem(builder, observer):
    assert scalar(observer, "SELECT pg_table_size('wide')") > 5 * MEMORY_KB * 1024
    pid = builder.info.backend_pid
    before = int(process_status(pid, "RssAnon"))
    peak = max(watch(builder, lambda: int(process_status(pid, "RssAnon"))))
    assert MEMORY_KB / 4 < peak - before <= MEMORY_KB


@pytest.mark.parametrize("rollback", [False, True], ids=["committed", "rolled back"])
def test_connection_gives_back_the_memory_of_its_builds(builder, rollback):
    def kilobytes():
        return int(process_status(builder.info.backend_pid, "RssAnon"))

    builder.execute("SET maintenance_work_mem = '32MB'")
    before = kilobytes()
    # The allocator learns from the first build's large blocks to keep those of the second.
    with builder.transaction(force_rollback=rollback):
        builder.execute(f"{CREATE_INDEX} WITH (lists = 64) WHERE id <= 20000")
        builder.execute("REINDEX INDEX wide_index")
    assert kilobytes() - before < 3072


@pytest.mark.parametrize("phase", ["training codebooks", "encoding rows"])
def test_cancelled_build_leaves_no_index_and_a_working_connection(builder, observer, phase):
    building = in_background(builder.execute, CREATE_INDEX)
    wait_until(lambda: progress(observer)[0] == phase, f"the build is {phase}")
    builder.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        building.result()
    assert scalar(builder, "SELECT to_regclass('wide_index')") is None
    builder.execute(f"{CREATE_INDEX} WHERE id <= 1500")
    assert scalar(builder, "SELECT rows FROM gpuivfpq_info('wide_index') WHERE trained") == 1500
