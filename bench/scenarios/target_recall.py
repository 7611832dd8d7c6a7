"""Compares recall with gpuivfpq.target_recall, for each kind of query and of filter."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from bench import Figures
from bench.database.client import Client
from bench.database.plans import USES_INDEX
from bench.database.search_pool import SearchPool
from bench.database.table import IndexSpec, index_statistics
from bench.datasets import query_kinds
from bench.datasets.dataset import Vectors
from bench.harness import measurements, points, recall_sampling
from bench.harness.benchmark import Benchmark
from bench.reports import point_tables
from bench.reports.formatting import progress
from bench.scenarios import recall_filters
from bench.scenarios.recall_filters import Selection
from bench.system import host
from scripts.command_line import UserError

_HEADINGS = {
    "metric": ("distance", "{}"),
    "kind": ("queries", "{}"),
    "filter": ("filter", "{}"),
    "k": ("k", "{}"),
    "target": ("target", "{}"),
    "recall": ("recall", "{:.4f}"),
    "recall_error": ("standard error", "{:.4f}"),
    **point_tables.headings("recall_queries", "rows_probed_per_query"),
    "share_of_rows_probed": ("of all rows", "{:.1%}"),
    **point_tables.headings("rows_reranked_per_query", "p50_ms", "timed_queries"),
    "short_answers": ("short answers", "{:,}"),
    **point_tables.headings("plan", "gpu_scans", "cpu_scans"),
    "mark": ("mark", "{}"),
}

# What the plan must show for a way of filtering. The ways that are missing here have other indexes
# to choose from, and are left to the planner.
_PLANS = {
    recall_filters.FILTER_COLUMN: {**USES_INDEX, "Index Cond": ".+"},
    recall_filters.UNINDEXED: {**USES_INDEX, "Filter": ".+"},
}


@dataclass(frozen=True)
class _Search:
    """One kind of query under one filter, or under none. `bench` has its queries and truth."""

    bench: Benchmark
    kind: str
    selection: Selection | None = None
    way: str = ""

    @property
    def filter_name(self) -> str:
        return f"{self.way}, {self.selection.name}" if self.selection else "none"

    @property
    def passing_rows(self) -> int:
        return self.selection.passing_rows if self.selection else len(self.bench.dataset.rows)

    def client(self, k: int) -> tuple[Client, str]:
        """Also returns whether the index was "chosen" or "forced", or the plan was left "free"."""
        client = self.bench.at(k).unchecked_client({})
        if self.selection:
            client = self.selection.apply(client, self.bench.table, self.way)
            if self.way not in _PLANS:
                return client, "free"

        def with_checked_plan(settings: Mapping[str, str]) -> Client:
            configured = replace(client, settings=settings)
            configured.require_plan(_PLANS.get(self.way, USES_INDEX))
            return configured

        return points.force_index_if_needed(with_checked_plan, {})


def _limit_effort(search: _Search, client: Client) -> tuple[Client, float]:
    """Returns the client with the queries that a point may send, and the seconds it may take."""
    options, passing = search.bench.options, search.passing_rows
    if not search.selection:
        return client, math.inf
    if not options.rows_read:
        return client, options.seconds
    rows_per_query = len(search.bench.dataset.rows) * min(client.k, passing) / passing
    queries = client.parameters[: math.ceil(options.rows_read / rows_per_query)]
    return replace(client, parameters=queries), math.inf


def _point(pool: SearchPool, search: _Search, client: Client, target: float) -> Figures:
    bench, k = search.bench.at(client.k), client.k
    name = (
        f"{bench.table.metric}, {search.kind}, filter {search.filter_name}, k={k}, target {target}"
    )
    client = replace(client, settings={**client.settings, "gpuivfpq.target_recall": str(target)})
    client, seconds = _limit_effort(search, client)

    before = index_statistics(client.cluster)
    sample = recall_sampling.sample(
        pool, client, lambda calls: bench.truth.evaluate(calls).recall, target, seconds
    )
    after = index_statistics(client.cluster)
    # Where few more than k rows pass, a row that the scan loses has none to take its place.
    complete = search.passing_rows >= 2 * k
    point = points.check_answers(bench, name, sample.answers.calls, complete, strict=True)
    point |= sample.figures()
    if not search.selection and sample.answers.scans < len(sample.recalls):
        raise UserError(f"some searches did not report a scan of the index ({name})")
    if sample.mark == "BELOW" and bench.options.strict:
        bench.faults.append(f"recall {sample.recall:.4f} is below its target ({name})")
    if bench.options.latency:
        run, latency = measurements.one_client(bench, client, is_gpuivfpq=False)
        bench.expect_none(run.errors, f"searches failed ({name})")
        point |= latency
    return point | {
        "name": name,
        "metric": bench.table.metric,
        "kind": search.kind,
        "filter": search.filter_name,
        "passing_rows": search.passing_rows,
        "share_of_rows_probed": point["rows_probed_per_query"] / len(bench.dataset.rows),
        **{scans: int(after[scans] - before[scans]) for scans in ("gpu_scans", "cpu_scans")},
    }


def _points(pool: SearchPool, search: _Search) -> Iterator[Figures]:
    progress(f"  {search.kind}, filter {search.filter_name}")
    options = search.bench.options
    for k in sorted(set(options.ks)):
        client, plan = search.client(k)
        for target in options.targets:
            yield _point(pool, search, client, target) | {"plan": plan}


def _filtered_searches(bench: Benchmark, kind: str, queries: Vectors) -> Iterator[_Search]:
    options = bench.options
    for selection in recall_filters.selections(
        bench.dataset.rows, bench.table.columns, queries, options.placements, options.selectivities
    ):
        if ways := selection.ways(options.filters):
            filtered = bench.with_queries(queries, selection.groups)
            yield from (_Search(filtered, kind, selection, way) for way in ways)


def _measure_metric(
    bench: Benchmark, pool: SearchPool, queries: Mapping[str, Vectors]
) -> Iterator[Figures]:
    options = bench.options
    stored = (
        recall_filters.filter_columns() if recall_filters.FILTER_COLUMN in options.filters else []
    )
    build = bench.build_index(IndexSpec(options=options.index, filter_columns=stored))
    build["metric"] = bench.table.metric
    if not build["info"]["trained"]:
        raise UserError("the table has too few rows to train an index")
    bench.table.prewarm()
    searches = itertools.chain(
        (_Search(bench.with_queries(queries[kind]), kind) for kind in options.kinds),
        *(_filtered_searches(bench, kind, queries[kind]) for kind in options.filtered_kinds),
    )
    for search in searches:
        yield from _points(pool, search)


def measure(bench: Benchmark) -> None:
    options, table = bench.options, bench.table
    kinds = dict.fromkeys([*options.kinds, *options.filtered_kinds])
    progress(f"preparing the queries: {', '.join(kinds)}")
    queries = {kind: query_kinds.load(kind, bench.dataset, options) for kind in kinds}
    if options.filters:
        with table.cluster.connect() as connection:
            for statement in recall_filters.schema_statements(len(bench.dataset.rows)):
                connection.execute(statement)
    with SearchPool(table.cluster, host.cores()) as pool:
        for metric in options.metrics:
            # Each search finds its own ground truth, so none is found here.
            by_metric = replace(bench, table=replace(table, metric=metric))
            scenario = _measure_metric(by_metric, pool, queries)
            points.record(bench, "recall", metric, scenario, _HEADINGS)
    marks = [point["mark"] for each in bench.results["recall"].values() for point in each]
    progress(
        f"of {len(marks)} points, {marks.count('BELOW')} are surely over "
        f"{recall_sampling.TOLERANCE} short, {marks.count('below?')} may be, "
        f"and {marks.count('met?')} meet their target within the noise"
    )
