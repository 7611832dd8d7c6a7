"""Measures recall, latency and throughput under one choice of settings."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bench import Figures
from bench.database.client import Calls, Client, ClientRun
from bench.database.sessions import connect, execute_binary
from bench.database.table import index_statistics
from bench.harness.benchmark import Benchmark
from bench.reports.formatting import label, progress
from bench.system import host
from scripts.cluster import Cluster
from scripts.command_line import UserError

_MIN_TIMED_QUERIES = 10
_MAX_COUNTED_QUERIES = 200
_COUNTS = re.compile(r"gpuivfpq scan of .*rows probed (\d+), rows scored (\d+)")


def _recall(bench: Benchmark, calls: Calls, strict: bool) -> Figures:
    """If `strict`, a malformed answer is a fault. Otherwise it only lowers the recall."""
    summary = bench.truth.evaluate(calls).summary()
    if strict:
        bench.expect_none(summary.malformed, "answers were not k rows in distance order")
    return summary.recall_figures() | {"malformed": summary.malformed}


def _latency(run: ClientRun) -> Figures:
    timed = len(run.calls)
    return {
        "p50_ms": run.latency_ms(50) if timed else None,
        "p95_ms": run.latency_ms(95) if timed else None,
        "p99_ms": run.latency_ms(99) if timed else None,
        "timed_queries": timed,
    }


def _throughput(runs: Mapping[int, ClientRun]) -> list[Figures]:
    return [
        {"clients": n, "per_second": run.per_second, **_latency(run)} for n, run in runs.items()
    ]


def under_load(
    bench: Benchmark, client: Client, counts: Iterable[int], seconds: float
) -> dict[int, ClientRun]:
    runs = {clients: client.for_seconds(clients, seconds) for clients in counts}
    bench.expect_none(sum(run.errors for run in runs.values()), "searches failed")
    return runs


def _scans_since(before: Figures, cluster: Cluster, calls: int) -> Figures:
    after = index_statistics(cluster)
    gpu_scans, cpu_scans, reranked = (
        int(after[name] - before[name]) for name in ("gpu_scans", "cpu_scans", "rows_reranked")
    )
    return {
        "rows_reranked_per_query": reranked / calls,
        "gpu_scans": gpu_scans,
        "cpu_scans": cpu_scans,
        "last_fallback": after.get("last_fallback"),
    }


def full_search(bench: Benchmark, settings: Mapping[str, str]) -> Figures:
    """Measures gpuivfpq over every query, and at every client count."""
    progress(f"searching ({label(settings)})")
    client = bench.client(settings)
    before = index_statistics(client.cluster)
    alone = client.each_query()
    bench.expect_none(alone.errors, "searches failed")
    runs = under_load(bench, client, bench.options.clients, bench.options.seconds)
    calls = sum(len(run.all_calls) for run in (alone, *runs.values()))
    return {
        "settings": dict(settings),
        **_recall(bench, alone.calls, strict=True),
        **_latency(alone),
        "throughput": _throughput(runs),
        **_scans_since(before, client.cluster, calls),
    }


def one_client(bench: Benchmark, client: Client, is_gpuivfpq: bool) -> tuple[ClientRun, Figures]:
    """Measures one client's latency over --seconds, and for gpuivfpq what its scans did."""
    before = index_statistics(client.cluster)
    run = client.sequentially(bench.options.seconds)
    scans = _scans_since(before, client.cluster, len(run.all_calls)) if is_gpuivfpq else {}
    return run, _latency(run) | scans


def rows_probed_and_scored(client: Client, seconds: float) -> Figures:
    """Repeats some searches on the CPU engine, because only that engine counts these rows."""
    messages: list[str] = []
    settings = {**client.settings, "gpuivfpq.device": "cpu", "client_min_messages": "debug1"}
    with connect(client.cluster, settings) as connection:
        connection.add_notice_handler(lambda notice: messages.append(notice.message_primary or ""))
        deadline = time.monotonic() + seconds
        for query in client.parameters[:_MAX_COUNTED_QUERIES]:
            execute_binary(connection, client.statement, [query.tobytes()])
            if time.monotonic() > deadline:
                break
    counts = np.array(_COUNTS.findall("\n".join(messages)), np.int64)
    if len(counts) == 0:
        raise UserError("no scan on the CPU reported its rows probed and scored")
    probed, scored = counts.mean(axis=0).tolist()
    return {
        "rows_probed_per_query": probed,
        "rows_scored_per_query": scored,
        "counted_queries": len(counts),
    }


def _loaded(bench: Benchmark, calls: Calls, strict: bool) -> Figures:
    median = float(np.median(calls["latency"])) / 1e6
    return {**_recall(bench, calls, strict), "loaded_p50_ms": median}


def short_search(bench: Benchmark, client: Client, strict: bool) -> Figures:
    """Measures recall and throughput in one short run, with a client for each core."""
    runs = under_load(bench, client, [host.cores()], bench.options.sweep_seconds)
    calls = runs[host.cores()].all_calls
    return {**_loaded(bench, calls, strict), "throughput": _throughput(runs)}


def recall_only(bench: Benchmark, client: Client, queries: int) -> Figures:
    """Measures a peer's recall over the first `queries`, each sent once, with no warm-up."""
    run = replace(client, parameters=client.parameters[:queries]).once(host.cores())
    bench.expect_none(run.errors, "searches failed")
    return _loaded(bench, run.all_calls, strict=False)


def latency(bench: Benchmark, client: Client, short: Figures, seconds: float) -> Figures:
    """Measures one client's latency, over as many queries as should fit into `seconds`.

    `short` has the figures of `short_search` or `recall_only`, which give the estimate.
    """
    fitting = max(int(1e3 * seconds / short["loaded_p50_ms"]), _MIN_TIMED_QUERIES)
    run = client.each_query(min(fitting, len(client.parameters)))
    bench.expect_none(run.errors, "searches failed")
    return _latency(run)


def throughput(bench: Benchmark, client: Client) -> list[Figures]:
    return _throughput(under_load(bench, client, bench.options.clients, bench.options.seconds))
