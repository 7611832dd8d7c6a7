"""Searches under filters that the index does not hold: conditions, joins and policies.

The planner is left to itself, so a plan that does without the index is no fault here.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bench import Figures
from bench.database import plans
from bench.database.client import Client
from bench.database.sessions import connect
from bench.database.table import INDEX, IndexSpec
from bench.harness import points
from bench.harness.benchmark import Benchmark
from bench.harness.ground_truth import GroupFilter
from bench.reports import point_tables
from bench.reports.formatting import progress
from bench.scenarios import any_filter_schema as schema
from bench.scenarios.any_filter_cases import Case, cases

HEADINGS = {
    **point_tables.headings("name", "passing_rows", "recall", "recall_queries", "p50_ms"),
    "p95_ms": ("p95", "{:,.3f} ms"),
    **point_tables.headings("timed_queries", "timeouts"),
    "uses_index": ("uses the index", "{}"),
    "filter_method": ("filter method", "{}"),
}

_EXPLAINED_QUERIES = 3


def client_for(bench: Benchmark, case: Case) -> Client:
    settings = {**case.settings, **points.timeout_setting(bench.options.case_timeout)}
    statement = bench.table.search_statement(bench.options.k, case.condition, case.join)
    client = replace(bench.unchecked_client(settings), statement=statement)
    return client if case.values is None else client.with_second(case.values)


def time_case(bench: Benchmark, case: Case, client: Client) -> Figures:
    """Times one client, and checks its answers. `bench` must have the case's ground truth.

    A call that timed out counts towards the latency for as long as it ran, and not towards recall.
    """
    options = argparse.Namespace(**vars(bench.options) | {"seconds": bench.options.case_seconds})
    calls, figures = points.time_one_client(
        replace(bench, options=options), case.name, client, is_gpuivfpq=False
    )
    answered = calls[calls["rows"] >= 0]
    if case.passing_rows == 0:
        not_empty = int(np.sum(answered["rows"] > 0))
        bench.expect_none(not_empty, f"answers were not empty ({case.name})")
    elif len(answered):
        figures |= points.check_answers(bench, case.name, answered, complete=True, strict=True)
    return figures | {"passing_rows": case.passing_rows}


def explain(client: Client, options: str, seconds: float) -> list[list[Any]]:
    """Explains a few queries, once the prepared statement has settled on its kind of plan.

    If `seconds` do not suffice for that, explains only the last query that finished, if any.
    """
    count = plans.CUSTOM_PLANS + _EXPLAINED_QUERIES
    executions = (client.values(query % len(client.parameters)) for query in range(count))
    with connect(client.cluster, client.settings) as connection:
        outputs = plans.explain_executions(
            connection, client.statement, executions, options, seconds
        )
    return outputs[plans.CUSTOM_PLANS :] or outputs[-1:]


def chosen_way(client: Client, seconds: float) -> Figures:
    """Says whether the plans have the index, and by which methods its scans applied the filter."""
    outputs = explain(client, "ANALYZE, TIMING OFF, FORMAT JSON", seconds)
    if not outputs:
        return {}
    nodes = [node for ((document,),) in outputs for node in plans.nodes_of(document["Plan"])]
    methods = {node["Filter Method"] for node in nodes if "Filter Method" in node}
    return {
        "uses_index": any(node.get("Index Name") == INDEX for node in nodes),
        "filter_method": " / ".join(sorted(methods)) or "-",
    }


def measure(bench: Benchmark) -> Iterator[Figures]:
    """Replaces the table with one that has this scenario's columns."""
    dataset, options = bench.dataset, bench.options
    progress("loading the rows with documents, metadata and permissions")
    groupings = schema.group_rows(dataset, bench.table.metric)
    bench = replace(bench, table=schema.with_columns(bench.table, groupings))
    bench.table.load(dataset.rows, options.plain_storage)
    with bench.table.cluster.connect() as connection:
        for statement in schema.index_statements(groupings):
            connection.execute(statement)
        for statement in schema.permission_statements(groupings):
            connection.execute(statement)
    bench.build_index(IndexSpec(options=options.index))
    bench.table.prewarm()

    with_truth: dict[GroupFilter | None, Benchmark] = {None: bench}
    for case in cases(groupings, len(dataset.rows), len(dataset.queries)):
        if case.groups and case.groups not in with_truth:
            with_truth[case.groups] = bench.with_filter(case.groups)
        client = client_for(bench, case)
        point = time_case(with_truth[case.groups], case, client)
        yield point | chosen_way(client, options.case_seconds)
