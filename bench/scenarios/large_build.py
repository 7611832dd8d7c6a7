"""Times CREATE INDEX phase by phase, and how long a cancel takes in each phase."""

import time
from collections import defaultdict
from collections.abc import Mapping

from bench import Figures
from bench.database.background_statement import BackgroundStatement
from bench.database.table import INDEX, IndexSpec, Table, index_info
from bench.reports.formatting import label, megabytes, progress
from bench.system import host
from scripts.cluster import Connection, scalar

_POLL_SECONDS = 0.01
_LATEST_CANCEL_SECONDS = 1  # A cancel comes halfway through a phase, or after this long in it.


def _phase(watcher: Connection, pid: int) -> str:
    query = "SELECT max(phase) FROM pg_stat_progress_create_index WHERE pid = %s"
    return str(scalar(watcher, query, pid) or "initializing").removeprefix("building index: ")


def _start_build(
    table: Table, builder: Connection, options: Mapping[str, str]
) -> BackgroundStatement:
    statement = table.create_index_statement(IndexSpec(options=options, auto_train=True))
    return BackgroundStatement(builder, lambda: builder.execute(statement))


def build(table: Table, options: Mapping[str, str]) -> Figures:
    """Builds the index in a new backend, in place of any earlier one."""
    phases: dict[str, float] = defaultdict(float)
    with table.cluster.connect() as builder, table.cluster.connect() as watcher:
        builder.execute(f"DROP INDEX IF EXISTS {INDEX}")
        pid, peak, finished = builder.info.backend_pid, 0, False
        progress(f"building the index ({label(options)})")
        polled = time.perf_counter()
        with _start_build(table, builder, options) as running:
            while not finished:
                phase = _phase(watcher, pid)
                peak = max(peak, host.private_bytes(pid) or 0)
                finished = running.finished_within(_POLL_SECONDS)
                previous, polled = polled, time.perf_counter()
                phases[phase] += polled - previous
        size = scalar(builder, "SELECT pg_relation_size(%s)", INDEX)
        seconds = sum(phases.values())
        by_phase = ", ".join(f"{name} {taken:.2f}" for name, taken in phases.items())
        progress(f"CREATE INDEX: {seconds:.2f} s ({by_phase})")
        info = index_info(builder)
    progress(f"index: {megabytes(size)}, {info['lists']:,} lists; peak memory {megabytes(peak)}")
    return {
        "options": dict(options),
        "seconds": seconds,
        "phase_seconds": dict(phases),
        "peak_private_bytes": peak,
        "index_bytes": size,
        "info": info,
    }


def _cancel_in(table: Table, options: Mapping[str, str], phase: str, delay: float) -> float | None:
    """Cancels a build `delay` seconds into a phase. Returns None if the phase was missed."""
    with (
        table.cluster.connect() as builder,
        table.cluster.connect() as watcher,
        builder.transaction(force_rollback=True),  # The rollback brings back the dropped index.
    ):
        builder.execute(f"DROP INDEX IF EXISTS {INDEX}")
        pid = builder.info.backend_pid
        with _start_build(table, builder, options) as running:
            while _phase(watcher, pid) != phase:
                if running.finished_within(_POLL_SECONDS):
                    return None
            running.finished_within(delay)
            return running.cancel() if _phase(watcher, pid) == phase else None


def cancel(table: Table, built: Figures) -> Figures:
    """Repeats the build that `built` describes, up to a cancel in each of its phases."""
    results = {}
    for phase, seconds in built["phase_seconds"].items():
        if seconds >= 5 * _POLL_SECONDS:  # Polling would miss a shorter phase.
            delay = min(seconds / 2, _LATEST_CANCEL_SECONDS)
            results[phase] = taken = _cancel_in(table, built["options"], phase, delay)
            progress(f"cancel while {phase}: {'missed' if taken is None else f'{taken:.3f} s'}")
    return results
