"""Measures index builds, recall, latency and throughput through SQL, on a throwaway server."""

from collections.abc import Mapping
from typing import Any

from bench import concurrency, options
from bench.report import label, megabytes, print_table, progress
from bench.table import index_statistics
from bench.workbench import Workbench, workbench
from scripts import command_line


def measure(bench: Workbench, settings: Mapping[str, str]) -> dict[str, Any]:
    progress(f"searching ({label(settings)})")
    client = bench.client(settings)
    before = index_statistics(client.cluster)
    alone = client.each_query()
    verdicts = bench.oracle.judge(alone.calls)
    runs = {n: client.for_seconds(n, bench.options.seconds) for n in bench.options.clients}
    after = index_statistics(client.cluster)

    gpu_scans, cpu_scans, reranked = (
        int(after[name] - before[name]) for name in ("gpu_scans", "cpu_scans", "rows_reranked")
    )
    recall = float(verdicts.recall.mean())
    every_run = [alone, *runs.values()]
    bench.expect_none(sum(run.errors for run in every_run), "searches failed")
    bench.expect_none(int(verdicts.malformed.sum()), "answers were not k rows in distance order")
    if recall < bench.options.min_recall:
        bench.faults.append(f"recall {recall:.4f} is below {bench.options.min_recall}")
    return {
        "settings": dict(settings),
        "recall": recall,
        "p50_ms": alone.latency_ms(50),
        "p99_ms": alone.latency_ms(99),
        "throughput": [
            {
                "clients": clients,
                "per_second": run.per_second,
                "p50_ms": run.latency_ms(50),
                "p99_ms": run.latency_ms(99),
            }
            for clients, run in runs.items()
        ],
        "rows_reranked_per_query": reranked / sum(run.all_calls for run in every_run),
        "gpu_scans": gpu_scans,
        "cpu_scans": cpu_scans,
        "last_fallback": after.get("last_fallback"),
    }


def build_row(build: Mapping[str, Any]) -> dict[str, str]:
    return {
        "index": label(build["options"]),
        **{name: f"{build['info'][name]:,}" for name in ("rows", "lists", "subvectors")},
        "build": f"{build['seconds']:.2f} s",
        "size": megabytes(build["index_bytes"]),
        "of the vectors": f"{build['share_of_vectors']:.1%}",
        "peak RssAnon": megabytes(build["peak_private_bytes"]),
        "maintenance_work_mem": megabytes(build["maintenance_work_mem_bytes"]),
    }


def search_row(search: Mapping[str, Any], k: int) -> dict[str, str]:
    return {
        "settings": label(search["settings"]),
        f"recall@{k}": f"{search['recall']:.4f}",
        "p50": f"{search['p50_ms']:.3f} ms",
        "p99": f"{search['p99_ms']:.3f} ms",
        **{f"{t['clients']} at once": f"{t['per_second']:,.0f}/s" for t in search["throughput"]},
        "reranked": f"{search['rows_reranked_per_query']:.1f}",
        "GPU scans": f"{search['gpu_scans']:,}",
        "CPU scans": f"{search['cpu_scans']:,}",
    }


def main() -> int:
    chosen = options.parse("python -m bench.search", __doc__)
    with workbench(chosen) as bench:
        for index_options in chosen.index:
            build = bench.build_index(index_options)
            print_table([build_row(build)])
            searches = build["searches"] = []
            for settings in chosen.variant:
                searches.append(measure(bench, settings))
            print_table([search_row(search, chosen.k) for search in searches])
        if chosen.concurrency:
            concurrency.run_scenarios(bench)
    return 0


if __name__ == "__main__":
    command_line.run(main)
