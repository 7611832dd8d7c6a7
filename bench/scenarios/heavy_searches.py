"""Measures one client's top-k searches while other connections send heavy ones without pause."""

import itertools
import statistics
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from psycopg import errors, pq

from bench import Figures
from bench.database.background_statement import BackgroundStatement
from bench.database.client import Client
from bench.database.plans import USES_INDEX
from bench.database.sessions import connect
from bench.database.table import Table
from bench.harness.nearest_rows import NearestRows
from bench.reports.formatting import progress
from bench.scenarios.large_search import latency_figures, latency_text
from scripts.cluster import Connection

KINDS = ("exact", "range", "deep")

_DEEP_LIMIT = 10_000


def _heavy_clients(table: Table, client: Client, truth: NearestRows) -> dict[str, Client]:
    """Returns a client of each kind. A range search reaches as far as the k-th neighbour."""
    settings = {**client.settings, "enable_seqscan": "off"}
    base = replace(client, parameters=table.encode(truth.queries), settings=settings)
    in_range = replace(base, statement=f"SELECT id FROM items WHERE {table.distance} < $2")
    return {
        "exact": replace(base, settings=settings | {"gpuivfpq.target_recall": "1"}),
        "range": in_range.with_second(truth.kth_distances().astype(">f8")),
        "deep": replace(base, statement=table.search_statement(_DEEP_LIMIT)),
    }


def _send_until_cancelled(
    connection: Connection, heavy: Client, first_query: int, seconds_taken: list[float]
) -> None:
    """This stands in for bench_client, which cannot give up on a search that takes minutes."""
    for call in itertools.count(first_query):
        values = heavy.values(call % len(heavy.parameters))
        start = time.perf_counter()
        result = connection.pgconn.exec_params(
            heavy.statement.encode(), values, param_formats=[1] * len(values)
        )
        if result.status != pq.ExecStatus.TUPLES_OK:
            raise errors.error_from_result(result)
        seconds_taken.append(time.perf_counter() - start)


def _beside(client: Client, heavy: Client, connections: int, seconds: float) -> Figures:
    heavy.require_plan(USES_INDEX)
    taken: list[float] = []
    with ExitStack() as stack:
        for number in range(connections):
            connection = stack.enter_context(connect(heavy.cluster, heavy.settings))
            first_query = number * len(heavy.parameters) // connections
            send = partial(_send_until_cancelled, connection, heavy, first_query, taken)
            stack.enter_context(BackgroundStatement(connection, send))
        run = client.sequentially(seconds)
    median = 1e3 * statistics.median(taken) if taken else None
    return latency_figures(run) | {"heavy_finished": len(taken), "heavy_p50_ms": median}


def measure(
    table: Table,
    client: Client,
    truth: NearestRows,
    connections: int,
    seconds: float,
    kinds: Collection[str] = KINDS,
) -> Figures:
    """Takes the kinds in turn, each from so many connections."""
    results = {}
    for kind, heavy in _heavy_clients(table, client, truth).items():
        if kind in kinds:
            results[kind] = point = _beside(client, heavy, connections, seconds)
            finished = f"{point['heavy_finished']:,} of those finished"
            if point["heavy_finished"]:
                finished += f", median {point['heavy_p50_ms']:,.1f} ms"
            progress(f"beside {kind} searches: {latency_text(point)}; {finished}")
    return results
