"""Measures the rates of INSERT and COPY into the table, with whatever index it has."""

import itertools
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bench import Figures
from bench.database.table import Table, copy_in
from bench.datasets.dataset import Vectors, interpolate_rows
from bench.harness.benchmark import Benchmark
from bench.system import host
from bench.system.worker_pool import map_in_workers
from scripts.cluster import Connection, scalar

_INSERT = "INSERT INTO items VALUES (nextval('new_ids'), $1) RETURNING id"

# These limit the distinct vectors to insert. A method that is fast enough gets the same ones again.
_INSERT_BYTES = 2**27
_INSERT_ROWS = 100_000

_MIN_STATEMENT_ROWS = 100
_MAX_STATEMENT_ROWS = 25_600

_CHUNK_BYTES = 2**17  # A timed stream of rows ends within about this much of its deadline.
_START_TIMEOUT_SECONDS = 60


def _next_id(connection: Connection) -> int:
    return int(scalar(connection, "SELECT max(id) + 1 FROM items"))


def _new_vectors(bench: Benchmark, seed: int) -> Vectors:
    rows = bench.dataset.rows
    count = min(_INSERT_BYTES // rows[0].nbytes, _INSERT_ROWS)
    return interpolate_rows(rows, np.random.default_rng(seed), count)


def _time_copy(connection: Connection, data: bytes) -> float:
    start = time.perf_counter()
    copy_in(connection, [data])
    return time.perf_counter() - start


def _time_insert_select(connection: Connection, data: bytes) -> float:
    connection.execute("CREATE UNLOGGED TABLE new_rows (LIKE items INCLUDING STORAGE)")
    copy_in(connection, [data], "new_rows")
    start = time.perf_counter()
    connection.execute("INSERT INTO items SELECT * FROM new_rows")
    seconds = time.perf_counter() - start
    connection.execute("DROP TABLE new_rows")
    return seconds


def _growing_statements(
    bench: Benchmark, connection: Connection, time_one: Callable[[Connection, bytes], float]
) -> tuple[float, int]:
    """Returns the rows written a second, and their total.

    Each statement is larger than the last, up to a limit. The first is an untimed warm-up.
    """
    first_id = _next_id(connection)
    rows, random = bench.dataset.rows, np.random.default_rng(first_id)
    sizes: list[int] = []
    seconds: list[float] = []
    while sum(seconds[1:]) < bench.options.sweep_seconds:
        size = min(_MIN_STATEMENT_ROWS << len(sizes), _MAX_STATEMENT_ROWS)
        data = bench.table.copy_rows(interpolate_rows(rows, random, size), first_id + sum(sizes))
        seconds.append(time_one(connection, data))
        sizes.append(size)
    return sum(sizes[1:]) / sum(seconds[1:]), sum(sizes)


def _copy_stream(
    table: Table, ready: threading.Barrier, seconds: float, task: tuple[range, list[Vectors]]
) -> tuple[float, float, int]:
    """Runs one COPY for about `seconds`. Returns when it began, when it ended, and its rows.

    The task has the first id of each chunk, and the chunks, which are sent again if time remains.
    """
    first_ids, chunks = task
    sent: list[int] = []

    def parts(deadline: float) -> Iterator[bytes]:
        for first_id, vectors in zip(first_ids, itertools.cycle(chunks)):
            sent.append(len(vectors))
            yield table.copy_rows(vectors, first_id)
            if time.monotonic() >= deadline:
                return

    with table.cluster.connect() as connection:
        ready.wait(_START_TIMEOUT_SECONDS)
        start = time.monotonic()
        copy_in(connection, parts(start + seconds))
        return start, time.monotonic(), sum(sent)


def _parallel_copy(bench: Benchmark, connection: Connection, clients: int) -> tuple[float, int]:
    """Returns the rows copied a second, and their total. Each client is a process."""
    first_id, vectors = _next_id(connection), _new_vectors(bench, 0)
    step = max(1, min(_CHUNK_BYTES // vectors[0].nbytes, len(vectors) // clients))
    chunks = [vectors[first : first + step] for first in range(0, len(vectors), step)]
    tasks = [
        (range(first_id + client * step, 2**31 - step, clients * step), chunks[client::clients])
        for client in range(clients)
    ]
    with multiprocessing.Manager() as manager:
        ready = manager.Barrier(clients)
        stream = partial(_copy_stream, bench.table, ready, bench.options.sweep_seconds)
        starts, ends, counts = zip(*map_in_workers(stream, tasks), strict=True)
    return sum(counts) / (max(ends) - min(starts)), sum(counts)


def _single_rows(bench: Benchmark, connection: Connection) -> tuple[list[Figures], int]:
    """Returns the figures of each load of one-row transactions, and the total of rows."""
    search_client = bench.unchecked_client({})
    figures, written = [], 0
    connection.execute(f"CREATE SEQUENCE new_ids AS integer START {_next_id(connection)}")
    # Waiting for the disk at each commit can hide the index's cost, so the last load does not.
    loads = dict.fromkeys([(1, True), (host.cores(), True), (1, False)])
    for seed, (clients, durable) in enumerate(loads, start=1):
        vectors = bench.table.encode(_new_vectors(bench, seed))
        settings = {} if durable else {"synchronous_commit": "off"}
        client = replace(
            search_client, statement=_INSERT, parameters=vectors, k=1, settings=settings
        )
        run = client.for_seconds(clients, bench.options.sweep_seconds)
        bench.expect_none(run.errors, "inserts failed")
        figures.append({"clients": clients, "settings": settings, "per_second": run.per_second})
        written += len(run.all_calls) - run.errors
    connection.execute("DROP SEQUENCE new_ids")
    return figures, written


def measure(bench: Benchmark, single_rows: bool = True) -> Figures:
    """Measures the rates. The new rows stay in the table until `Table.restore`."""
    count, clients = "SELECT count(*) FROM items", host.cores()
    with bench.table.cluster.connect() as connection:
        before = scalar(connection, count)
        copy_rate, copied = _growing_statements(bench, connection, _time_copy)
        select_rate, selected = _growing_statements(bench, connection, _time_insert_select)
        inserts, inserted = _single_rows(bench, connection) if single_rows else ([], 0)
        parallel_rate, streamed = _parallel_copy(bench, connection, clients)
        added = scalar(connection, count) - before
    written = copied + selected + inserted + streamed
    if added != written:
        bench.faults.append(f"{written:,} rows were written, and the table gained {added:,}")
    return {
        "insert": inserts,
        "insert_select_per_second": select_rate,
        "copy_per_second": copy_rate,
        "parallel_copy": {"clients": clients, "per_second": parallel_rate},
        "rows_written": written,
    }
