"""Measures top-k searches of a very large table: recall, work, latency and throughput."""

import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bench import Figures
from bench.database import plans
from bench.database.client import Client, ClientRun
from bench.database.sessions import connect
from bench.database.table import index_info, index_statistics, prewarm_gpu
from bench.harness.nearest_rows import NearestRows
from bench.reports.formatting import progress
from scripts.command_line import UserError

_EXPLAINED_QUERIES = 100


def latency_figures(run: ClientRun) -> Figures:
    if run.errors:
        raise UserError(f"{run.errors:,} searches failed")
    return {"p50_ms": run.latency_ms(50), "p99_ms": run.latency_ms(99), "timed": len(run.calls)}


def latency_text(figures: Figures) -> str:
    return f"median {figures['p50_ms']:.3f} ms, p99 {figures['p99_ms']:.3f} ms"


def prewarm(client: Client) -> Figures:
    """Times gpuivfpq_prewarm, which has work to do only if the GPU lacks the index."""
    with connect(client.cluster, client.settings) as connection:
        start = time.perf_counter()
        prewarm_gpu(connection)
        seconds = time.perf_counter() - start
    progress(f"gpuivfpq_prewarm: {seconds:.2f} s")
    return {"prewarm_seconds": seconds}


def recall(client: Client, truth: NearestRows) -> Figures:
    """Sends each query whose neighbours are known. They must be the first of the client's."""
    client.require_plan(plans.USES_INDEX)
    client = replace(client, parameters=client.parameters[: len(truth.queries)], warm_up=0)
    before = index_statistics(client.cluster)
    run = client.each_query()
    after = index_statistics(client.cluster)
    reranked, cpu_scans = (after[name] - before[name] for name in ("rows_reranked", "cpu_scans"))
    figures = {
        "recall": truth.recall(run.calls),
        "rows_reranked_per_query": reranked / len(run.all_calls),
        "cpu_scans": cpu_scans,
    }
    progress(
        f"recall@{truth.k}: {figures['recall']:.4f} over {len(run.calls)} queries; "
        f"{figures['rows_reranked_per_query']:.1f} rows reranked; {cpu_scans} scans on the CPU"
    )
    return figures


def work(client: Client, seconds: float) -> Figures:
    """Reads from EXPLAIN ANALYZE how much of the index a search covers, on average."""
    values = map(client.values, range(min(_EXPLAINED_QUERIES, len(client.parameters))))
    with connect(client.cluster, client.settings) as connection:
        info = index_info(connection)
        outputs = plans.explain_executions(
            connection, client.statement, values, "ANALYZE, FORMAT JSON", seconds
        )
    nodes = [node for ((document,),) in outputs for node in plans.nodes_of(document["Plan"])]
    scans = [(node["Lists Probed"], node["Rows Scored"]) for node in nodes if "Rows Scored" in node]
    if not scans:
        raise UserError("EXPLAIN does not show the rows scored")
    lists, rows = np.mean(scans, axis=0).tolist()
    progress(
        f"probed {lists:,.0f} of {info['lists']:,} lists; "
        f"scored {rows:,.0f} rows, {rows / info['rows']:.2%} of all"
    )
    return {"lists_probed_per_query": lists, "share_of_rows_scored": rows / info["rows"]}


def latency(client: Client, seconds: float) -> Figures:
    figures = latency_figures(client.sequentially(seconds))
    progress(f"one client: {latency_text(figures)}")
    return figures


def throughput(client: Client, client_counts: Iterable[int], seconds: float) -> Figures:
    points = []
    for clients in client_counts:
        run = client.for_seconds(clients, seconds)
        point = {"clients": clients, "per_second": run.per_second, **latency_figures(run)}
        progress(
            f"{clients} clients: {run.per_second:,.0f} queries a second; {latency_text(point)}"
        )
        points.append(point)
    return {"throughput": points}
