"""Replaces a table's rows again and again, with topics that come and go, and no manual upkeep.

The data set is cut into regions of the space, which stand for topics, and these are put in a ring
in random order. The table holds half of the ring. Each step deletes its oldest topics, and inserts
the next ones.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bench import Figures
from bench.database.table import INDEX, IndexSpec, index_info
from bench.datasets.regions import rank_by_region
from bench.harness import points
from bench.harness.benchmark import Benchmark
from bench.harness.ground_truth import GroupFilter
from bench.reports import point_tables, timeline
from bench.reports.formatting import progress
from scripts.cluster import scalar
from scripts.command_line import UserError

HEADINGS = {
    "name": ("index", "{}"),
    "seconds": ("after", "{:,.0f} s"),
    "trainings": ("trainings", "{:,}"),
    "drift": ("drift", "{:.2f}"),
    "index_mb": ("size", "{:,.1f} MB"),
    **point_tables.headings("recall", "recall_queries", "rows_reranked_per_query", "p99_ms"),
    **point_tables.headings("gpu_scans", "cpu_scans"),
}

_TOPICS = 80
_TOPICS_IN_TABLE = _TOPICS // 2

STEPS = [count for count in range(1, _TOPICS_IN_TABLE + 1) if _TOPICS_IN_TABLE % count == 0]


@dataclass(frozen=True)
class _Ring:
    """`bench` has its rows in the ring's order, so the ids of a topic are consecutive."""

    bench: Benchmark
    row_topics: NDArray[np.intp]
    query_topics: NDArray[np.intp]

    def ids(self, topic: int) -> tuple[int, int]:
        """Returns the topic's first id, and the one after its last."""
        first, end = np.searchsorted(self.row_topics, np.array([0, 1]) + topic % _TOPICS).tolist()
        return first, end

    def holding(self, oldest: int) -> Benchmark:
        """Returns the benchmark with the queries on the table's topics, and their ground truth."""
        in_table = (np.arange(_TOPICS) - oldest) % _TOPICS < _TOPICS_IN_TABLE
        queries = self.bench.dataset.queries[in_table[self.query_topics]]
        if len(queries) == 0:
            raise UserError("no query is on the table's topics; raise --queries")
        groups = GroupFilter(in_table[self.row_topics].astype(int), np.ones(len(queries), int))
        return self.bench.with_queries(queries, groups)


def _make_ring(bench: Benchmark) -> _Ring:
    dataset = bench.dataset
    ranks = rank_by_region(np.concatenate([dataset.rows, dataset.queries]), bench.table.metric)
    topics = np.random.default_rng(9).permutation(_TOPICS)[ranks * _TOPICS // len(ranks)]
    row_topics, query_topics = np.split(topics, [len(dataset.rows)])
    order = np.argsort(row_topics, kind="stable")
    ordered = replace(bench, dataset=replace(dataset, rows=dataset.rows[order]))
    return _Ring(ordered, row_topics[order], query_topics)


def _insert(ring: _Ring, topic: int) -> None:
    first, end = ring.ids(topic)
    ring.bench.table.append(ring.bench.dataset.rows[first:end], first)


def _replace_topics(ring: _Ring, topics: range, until: float) -> None:
    with ring.bench.table.cluster.connect() as connection:
        for topic in topics:
            connection.execute("DELETE FROM items WHERE id >= %s AND id < %s", ring.ids(topic))
            _insert(ring, topic + _TOPICS_IN_TABLE)
    time.sleep(max(0, until - time.monotonic()))


def _measure(bench: Benchmark, name: str) -> Figures:
    point = points.measure_all_queries(bench, name, bench.client({}))
    cluster = bench.table.cluster
    with cluster.connect() as connection:
        size = scalar(connection, "SELECT pg_relation_size(%s)", INDEX)
        return point | {"drift": index_info(connection)["drift"], "index_mb": size / 2**20}


def _measure_fresh_build(bench: Benchmark) -> Figures:
    bench.build_index(IndexSpec(options=bench.options.index, auto_train=True))
    bench.table.prewarm()
    return _measure(bench, "fresh build")


def _steps(ring: _Ring) -> Iterator[Figures]:
    options, cluster = ring.bench.options, ring.bench.table.cluster
    topics_in_step = _TOPICS_IN_TABLE // options.steps
    logged, start = len(cluster.log()), time.monotonic()
    bench = ring.holding(0)
    for oldest in range(0, options.turnovers * _TOPICS_IN_TABLE, topics_in_step):
        leaving = range(oldest, oldest + topics_in_step)
        write = partial(_replace_topics, ring, leaving, time.monotonic() + options.step_seconds)
        bench.expect_none(bench.client({}).during(1, write).errors, "searches failed beside writes")
        bench = ring.holding(leaving.stop)
        turnovers = leaving.stop / _TOPICS_IN_TABLE
        yield _measure(bench, f"turnover {turnovers:.2f}") | {
            "turnovers": turnovers,
            "seconds": time.monotonic() - start,
            "trainings": cluster.log()[logged:].count("gpuivfpq trained index"),
        }


def measure(bench: Benchmark) -> Iterator[Figures]:
    ring = _make_ring(replace(bench, table=replace(bench.table, unlogged=False)))
    table = ring.bench.table
    table.create(bench.options.plain_storage)
    with table.cluster.connect() as connection:
        if scalar(connection, "SHOW autovacuum") != "on":
            raise UserError("it needs autovacuum, which is off")
        for topic in range(_TOPICS_IN_TABLE):
            _insert(ring, topic)
        connection.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
        connection.execute("VACUUM ANALYZE items")

    fresh = [_measure_fresh_build(ring.holding(0))]
    yield fresh[0]
    steps = []
    for step in _steps(ring):
        steps.append(step)
        yield step
    fresh.append(_measure_fresh_build(ring.holding(bench.options.turnovers * _TOPICS_IN_TABLE)))
    yield fresh[1]

    plot = bench.output.with_suffix(".svg")
    timeline.draw(steps, fresh, plot)
    progress(f"wrote {plot}")
