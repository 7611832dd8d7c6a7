"""Measures filters, thresholds, selected distances and inner product, on a throwaway server."""

from bench.cli import condition_options
from bench.database.table import IndexSpec
from bench.harness import points
from bench.harness.benchmark import Benchmark, start_benchmark
from bench.reports.formatting import progress
from bench.scenarios import (
    any_filter,
    distances,
    filter_columns,
    filters,
    inner_product,
    tenants,
    thresholds,
)
from scripts import command_line


def _on_one_index(bench: Benchmark, wanted: set[str]) -> None:
    columns = list(bench.table.columns) if wanted & {"filters", "tenants"} else []
    bench.build_index(IndexSpec(options=bench.options.index, filter_columns=columns))
    bench.table.prewarm()
    prepared = filters.prepare(bench) if "filters" in wanted else []
    unfiltered = points.measure(bench, "no condition", bench.client({}))
    scenarios = {
        "filters": filters.measure(prepared, unfiltered),
        "tenants": tenants.measure(bench, unfiltered),
        "threshold": thresholds.matching_nothing(bench, unfiltered),
        "range": thresholds.in_range(bench),
        "distances": distances.selected(bench, unfiltered),
        "exact": distances.exact(bench, unfiltered),
    }
    for name, scenario in scenarios.items():
        if name in wanted:
            points.record(bench, "conditions", name, scenario)
    for peer in bench.peers:
        if prepared and peer.index.method == "hnsw":
            points.record(
                bench, "conditions", "filters", filters.measure_hnsw(bench, prepared, peer)
            )


def main() -> int:
    options = condition_options.parse("python -m bench.conditions", __doc__)
    wanted = set(options.scenarios or condition_options.SCENARIOS)
    with start_benchmark(
        options, lambda data: filter_columns.generate(data, options.metric), unlogged=True
    ) as bench:
        if options.metric == "ip" and "range" in wanted:
            progress("skipping range: by inner product a near-duplicate is not near")
            wanted.remove("range")
        if wanted - {"any-filter", "inner-product"}:
            _on_one_index(bench, wanted)
        # These come last, because each replaces the table.
        if "inner-product" in wanted:
            points.record(bench, "conditions", "inner-product", inner_product.measure(bench))
        if "any-filter" in wanted:
            scenario = any_filter.measure(bench)
            points.record(bench, "conditions", "any-filter", scenario, any_filter.HEADINGS)
    return 0


if __name__ == "__main__":
    command_line.run(main)
