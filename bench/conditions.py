"""Measures searches under filters, distance thresholds and inner product, on a throwaway server."""

from collections.abc import Iterator

from bench import columns, filters, inner_product, options, points, tenants, thresholds
from bench.measurements import Figures
from bench.report import print_table, progress
from bench.table import Index
from bench.workbench import Workbench, workbench
from scripts import command_line
from scripts.command_line import UserError


def _record(bench: Workbench, name: str, scenario: Iterator[Figures]) -> None:
    """A scenario that cannot go on, as for a wrong plan, is a fault, and the others still run."""
    progress(f"scenario: {name}")
    recorded = bench.results["conditions"].setdefault(name, [])
    try:
        for point in scenario:
            recorded.append(point)
            bench.save()
    except UserError as error:
        progress(f"  {error}")
        bench.faults.append(f"{name} stopped: {error}")
    if recorded:
        print_table(points.table_rows(recorded, bench.options.k))


def _on_one_index(bench: Workbench, wanted: set[str]) -> None:
    bench.build_index(Index(options=bench.options.index, filter_columns=list(bench.table.columns)))
    prepared = filters.prepare(bench) if "filters" in wanted else []
    unfiltered = points.judged(bench, "no condition", bench.client({}))
    scenarios = {
        "filters": filters.measure(prepared, unfiltered),
        "tenants": tenants.measure(bench, unfiltered),
        "threshold": thresholds.matching_nothing(bench, unfiltered),
        "range": thresholds.in_range(bench),
    }
    for name, scenario in scenarios.items():
        if name in wanted:
            _record(bench, name, scenario)
    for peer in bench.peers:
        if prepared and peer.index.method == "hnsw":
            _record(bench, "filters", filters.measure_hnsw(bench, prepared, peer))


def main() -> int:
    chosen = options.parse_conditions("python -m bench.conditions", __doc__)
    wanted = set(chosen.scenarios or options.CONDITIONS)
    with workbench(
        chosen, lambda data: columns.generate(data, chosen.metric), unlogged=True
    ) as bench:
        bench.results["conditions"] = {}
        if chosen.metric == "ip" and "range" in wanted:
            progress("skipping range: by inner product a near-duplicate is not near")
            wanted.remove("range")
        if wanted - {"inner-product"}:
            _on_one_index(bench, wanted)
        if "inner-product" in wanted:  # Last, because it replaces the table.
            _record(bench, "inner-product", inner_product.measure(bench))
    return 0


if __name__ == "__main__":
    command_line.run(main)
