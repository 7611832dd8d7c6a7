"""Lets an index that began empty train itself, and compares it with a fresh build."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psycopg

from bench import Figures
from bench.database.table import INDEX, MIN_TRAINING_ROWS, IndexSpec, Table, index_info
from bench.harness import points
from bench.harness.benchmark import Benchmark
from bench.reports import point_tables
from bench.reports.formatting import progress
from bench.system import host
from scripts.cluster import Connection, scalar
from scripts.command_line import UserError

HEADINGS = {
    "name": ("index", "{}"),
    "rows": ("entries", "{:,}"),
    "write_seconds": ("writing", "{:,.1f} s"),
    "vacuum_seconds": ("VACUUM", "{:,.1f} s"),
    "wait_seconds": ("waiting", "{:,.1f} s"),
    "trainer_seconds": ("with a trainer", "{:,.1f} s"),
    "build_seconds": ("CREATE INDEX", "{:,.1f} s"),
    "trained_rows": ("trained on", "{:,}"),
    "lists": ("lists", "{:,}"),
    "imbalance": ("imbalance", "{:.2f}"),
    "drift": ("drift", "{:.2f}"),
    "index_mb": ("size", "{:,.1f} MB"),
    "size_ratio": ("size ratio", "{:.2f}"),
    **point_tables.headings(
        "recall", "recall_queries", "p50_ms", "p50_ratio", "gpu_scans", "cpu_scans"
    ),
}


# The extension retrains when the table has tripled. It goes by a sample of the rows, whose estimate
# may be low, so this factor has a margin.
_RETRAINING_GROWTH = 3.3

_TRAINERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'gpuivfpq trainer'"
_POLL_SECONDS = 0.05
_START_SECONDS = 0.2  # A requested trainer may take this long to show in pg_stat_activity.

_GROWTH_STEPS = 10
_MIN_BLOCK_ROWS = 5000  # One UPDATE changes one block of consecutive ids.

# Each round of updates rotates the vectors within their block by one of these shifts. The shifts
# sum to 0, so the rows end with the vectors for which the ground truth is known.
_SHIFTS = (1, 1, 1, 1, -4)
_ROTATE = """
    UPDATE items SET embedding = other.embedding FROM items other
    WHERE items.id >= %(first)s AND items.id < %(end)s
      AND other.id >= %(first)s AND other.id < %(end)s
      AND other.id = %(first)s + (items.id - %(first)s + %(shift)s) %% (%(end)s - %(first)s)
"""

# An update that gives a row an equal vector may be HOT, and add no index entry. Only this share of
# the updates may be so.
_MAX_HOT_SHARE = 0.01


def _state(connection: Connection) -> Figures:
    size = scalar(connection, "SELECT pg_relation_size(%s)", INDEX)
    return index_info(connection) | {"index_bytes": size, "index_mb": size / 2**20}


def _needs_training(info: Figures) -> bool:
    enough = _RETRAINING_GROWTH * info["trained_rows"] if info["trained"] else MIN_TRAINING_ROWS
    return bool(info["rows"] >= enough)


def _await_training(connection: Connection, timeout: float) -> Figures:
    """Waits until no trainer runs and no training is due. Returns the index's state then."""
    start, busy = time.monotonic(), 0.0
    while True:
        before = time.monotonic()
        time.sleep(_POLL_SECONDS)
        running = scalar(connection, _TRAINERS)
        waited = time.monotonic() - start
        if running:
            busy += time.monotonic() - before
        elif waited >= _START_SECONDS and not _needs_training(index_info(connection)):
            return _state(connection) | {"wait_seconds": waited, "trainer_seconds": busy}
        if waited > timeout:
            why = "the trainer was still at work" if running else "the index still needed training"
            raise UserError(f"{why} after --timeout of {timeout} s")


def _start_empty(bench: Benchmark) -> None:
    if len(bench.dataset.rows) < MIN_TRAINING_ROWS:
        raise UserError(f"an index is trained only from {MIN_TRAINING_ROWS:,} rows")
    bench.table.create(bench.options.plain_storage)
    bench.table.build_index(IndexSpec(options=bench.options.index, auto_train=True))


def _append(bench: Benchmark, first: int, end: int) -> Figures:
    progress(f"  copying rows {first + 1:,} to {end:,}")
    start = time.monotonic()
    bench.table.append(bench.dataset.rows[first:end], first)
    return {"write_seconds": time.monotonic() - start}


def _search(bench: Benchmark, name: str) -> Figures:
    bench.table.prewarm()
    point = points.measure_all_queries(bench, name, bench.client({}))
    with bench.table.cluster.connect() as connection:
        return _state(connection) | point


def _compare_with_fresh_build(bench: Benchmark, name: str, history: Figures) -> Iterator[Figures]:
    maintained = history | _search(bench, name)
    build = bench.build_index(IndexSpec(options=bench.options.index))
    fresh = _search(bench, "fresh build") | {"build_seconds": build["seconds"]}
    yield points.with_p50_ratio(fresh, maintained) | {
        "size_ratio": maintained["index_bytes"] / fresh["index_bytes"]
    }
    yield fresh


def self_training(bench: Benchmark) -> Iterator[Figures]:
    bench = replace(bench, table=replace(bench.table, unlogged=False))
    with bench.table.cluster.connect() as connection:
        if scalar(connection, "SHOW autovacuum") != "on":
            raise UserError("it needs autovacuum, which is off")
        _start_empty(bench)
        history = _append(bench, 0, len(bench.dataset.rows))
        progress("  waiting for autovacuum and the trainer")
        history |= _await_training(connection, bench.options.timeout)
    yield from _compare_with_fresh_build(bench, "self-trained", history)


def _update_all(table: Table, rows: int, shift: int) -> None:
    def rotate(block: tuple[int, int]) -> int:
        """Returns how many updates went to the index."""
        first, end = block
        values = {"first": first, "end": end, "shift": shift % (end - first)}
        with table.cluster.connect() as connection, connection.transaction():
            updated = psycopg.ClientCursor(connection).execute(_ROTATE, values).rowcount
            hot = "SELECT pg_stat_get_xact_tuples_hot_updated('items'::regclass)"
            return updated - int(scalar(connection, hot))

    edges = np.linspace(0, rows, 1 + max(1, rows // _MIN_BLOCK_ROWS), dtype=int).tolist()
    with ThreadPoolExecutor(host.cores()) as pool:
        indexed = sum(pool.map(rotate, itertools.pairwise(edges)))
    if indexed < (1 - _MAX_HOT_SHARE) * rows:
        raise UserError(f"only {indexed:,} of {rows:,} updates went to the index")


def bloat(bench: Benchmark) -> Iterator[Figures]:
    rows, timeout = len(bench.dataset.rows), bench.options.timeout
    _start_empty(bench)
    with bench.table.cluster.connect() as connection:
        connection.execute("ALTER TABLE items ADD PRIMARY KEY (id), SET (autovacuum_enabled = off)")
        for step in range(1, _GROWTH_STEPS + 1):
            written = _append(
                bench, rows * (step - 1) // _GROWTH_STEPS, rows * step // _GROWTH_STEPS
            )
            connection.execute("ANALYZE items")
            yield {"name": f"step {step}"} | written | _await_training(connection, timeout)

        for number, shift in enumerate(_SHIFTS, start=1):
            progress(f"  updating every row, {number} of {len(_SHIFTS)}")
            start = time.monotonic()
            _update_all(bench.table, rows, shift)
            updated = time.monotonic()
            connection.execute("VACUUM items")
            times = {"write_seconds": updated - start, "vacuum_seconds": time.monotonic() - updated}
            yield {"name": f"update {number}"} | times | _await_training(connection, timeout)
    yield from _compare_with_fresh_build(bench, "grown and updated", {})
