"""Measures whether searches reach gpuivfpq.target_recall, on a throwaway server."""

import argparse
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from bench import columns, filters, options, points
from bench.client import Client
from bench.filters import Filter
from bench.measurements import Figures, pruning
from bench.oracle import Oracle
from bench.report import progress
from bench.table import OPERATORS, Index
from bench.workbench import Workbench, workbench
from scripts import command_line
from scripts.command_line import UserError, positive

# A point is marked if it is more than this below its target. Under --strict it fails the run if it
# is also short by more than so many standard errors.
_TOLERANCE = 0.01
_STANDARD_ERRORS = 3

_HEADINGS = {
    "metric": ("distance", "{}"),
    "filter": ("WHERE", "{}"),
    "k": ("k", "{}"),
    "target": ("target", "{}"),
    "recall": ("recall", "{:.4f}"),
    "recall_error": ("standard error", "{:.4f}"),
    **points.headings("recall_queries", "p50_ms", "timed_queries", "rows_reranked_per_query"),
    **points.headings("rows_probed_per_query"),
    "short_answers": ("short answers", "{:,}"),
    **points.headings("plan", "gpu_scans", "cpu_scans"),
    "mark": ("mark", "{}"),
}


def _selectivities(text: str) -> list[float]:
    shares = [] if text in ("", "none") else [options.number(word) for word in text.split(",")]
    if not all(0 < share < 1 for share in shares):
        raise argparse.ArgumentTypeError(f"expected shares above 0 and below 1, not {text!r}")
    return shares


def _parse() -> argparse.Namespace:
    parser, group = options.one_index_parser("python -m bench.recall", __doc__)
    add = group.add_argument
    add(
        "--metrics",
        type=lambda text: options.names_among(text, list(OPERATORS)),
        help=f"of {','.join(OPERATORS)}; by default all",
    )
    add("-k", dest="ks", type=options.counts, default="1,10,100", help="default %(default)s")
    add("--targets", type=options.recalls, default="0.9,0.95,0.99", help="default %(default)s")
    add(
        "--selectivities",
        type=_selectivities,
        default="0.01,0.0001",
        help="shares of the rows that a WHERE passes, or none; default %(default)s",
    )
    add(
        "--rows-read",
        type=positive,
        metavar="N",
        help="under a WHERE, ask the queries that read about N rows, however long that takes",
    )
    add("--strict", action="store_true", help="fail if a point is surely below its target")
    parser.set_defaults(seconds=1, warm_up=0.1)
    chosen = options.read(parser, rows=4000, seconds=0.05, warm_up=0)
    if chosen.metric and chosen.metrics:
        parser.error("give --metric or --metrics, not both")
    chosen.metrics = (
        [chosen.metric] if chosen.metric else [*dict.fromkeys(chosen.metrics or OPERATORS)]
    )
    chosen.metric, chosen.k = chosen.metrics[0], max(chosen.ks)
    return chosen


def _filtered_client(bench: Workbench, where: Filter, settings: Mapping[str, str]) -> Client:
    condition = where.condition
    statement = bench.table.search_statement(bench.options.k, condition.text)
    plan = [points.INDEX_SCAN, f"Filter: .*{condition.index_cond}"]
    return points.client_for(bench, statement, condition.values, plan, settings)


def _point(bench: Workbench, where: Filter | None, k: int, target: float) -> Figures:
    bench = (where.bench if where else bench).at(k)
    passing = where.passing_rows if where else len(bench.dataset.rows)
    text = f"{where.name}, {passing:,} rows" if where else "none"
    name = f"{bench.table.metric}, {where.name if where else 'no filter'}, k={k}, target {target}"

    def client(settings: Mapping[str, str]) -> Client:
        return _filtered_client(bench, where, settings) if where else bench.client(settings)

    searcher, plan = points.forced_if_need_be(client, {"gpuivfpq.target_recall": str(target)})
    rows_read = bench.options.rows_read
    if where and rows_read:
        rows_per_query = len(bench.dataset.rows) * min(k, passing) / passing
        queries = searcher.parameters[: math.ceil(rows_read / rows_per_query)]
        searcher = replace(searcher, parameters=queries)
    bounded = bool(where) and not rows_read
    # Where few more than k rows pass, a row that the scan loses has none to take its place.
    point = points.surveyed(bench, name, searcher, bounded, complete=passing >= 2 * k)
    if not where:
        point |= pruning(searcher, bench.options.seconds / 2)

    shortfall, error = round(target - point["recall"], 9), point["recall_error"]
    marked = shortfall > _TOLERANCE
    sure = marked and error is not None and shortfall > _STANDARD_ERRORS * error
    if sure and bench.options.strict:
        bench.faults.append(f"recall {point['recall']:.4f} is below its target ({name})")
    return point | {
        "metric": bench.table.metric,
        "filter": text,
        "passing_rows": passing,
        "k": k,
        "target": target,
        "plan": plan,
        "mark": "BELOW" if sure else "below?" if marked else "",
    }


def _measure(bench: Workbench, metric: str) -> Iterator[Figures]:
    chosen = bench.options
    if metric != bench.table.metric:
        progress(f"finding the true neighbours by {metric}")
        oracle = Oracle(bench.dataset, metric, chosen.k)
        bench = replace(bench, table=replace(bench.table, metric=metric), oracle=oracle)
    build = bench.build_index(Index(options=chosen.index))
    build["metric"] = metric
    if not build["info"]["trained"]:
        raise UserError("the table has too few rows to train an index")
    bench.table.prewarm()
    sizes = dict.fromkeys(filters.passing_rows(bench, share) for share in chosen.selectivities)
    wheres = [None, *(filters.by_rank(bench, "random", passing) for passing in sizes)]
    for where, k, target in itertools.product(wheres, sorted(set(chosen.ks)), chosen.targets):
        yield _point(bench, where, k, target)


def main() -> int:
    chosen = _parse()
    with workbench(chosen, columns.random_rank, unlogged=True) as bench:
        for metric in chosen.metrics:
            points.record(bench, "recall", metric, _measure(bench, metric), _HEADINGS)
        marks = [point["mark"] for each in bench.results["recall"].values() for point in each]
        marked, sure = sum(map(bool, marks)), marks.count("BELOW")
        progress(f"{marked} of {len(marks)} points are over {_TOLERANCE} short, {sure} surely")
    return 0


if __name__ == "__main__":
    command_line.run(main)
