"""One measurement of bench.conditions: its plan checked, one client timed, its answers judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import measurements
from bench.client import Calls, Client
from bench.measurements import Figures
from bench.peers import Peer
from bench.report import progress
from bench.table import INDEX
from bench.workbench import Workbench

INDEX_SCAN = f"Index Scan using {INDEX}"


@dataclass(frozen=True)
class Condition:
    text: str  # SQL, with $2.
    values: NDArray[Any]  # Of $2, for each query, as the server's binary format has them.
    index_cond: str  # A pattern for how this index's plan shows it.

    @property
    def plan(self) -> list[str]:
        return [INDEX_SCAN, f"Index Cond: .*{self.index_cond}"]


def client_for(
    bench: Workbench,
    statement: str,
    values: NDArray[Any],
    plan: Sequence[str],
    settings: Mapping[str, str],
) -> Client:
    """With `values` as $2. A custom plan depends on that, so both of its extremes are explained."""
    client = bench.unchecked_client(settings)
    for query in {values.argmin(), values.argmax()}:
        pair = client.parameters[query].tobytes(), values[query : query + 1].tobytes()
        bench.table.require_plan(statement, pair, settings, plan)
    pairs = np.empty(len(values), [("query", client.parameters.dtype), ("second", values.dtype)])
    pairs["query"], pairs["second"] = client.parameters, values
    return replace(client, statement=statement, parameters=pairs)


def ordered_client(bench: Workbench, condition: Condition) -> Client:
    statement = bench.table.search_statement(bench.options.k, condition.text)
    return client_for(bench, statement, condition.values, condition.plan, {})


def peer_settings(bench: Workbench, peer: Peer, settings: Mapping[str, str]) -> dict[str, str]:
    return peer.session({**settings, "statement_timeout": f"{bench.options.peer_timeout}s"})


def timed(bench: Workbench, name: str, client: Client, own: bool = True) -> tuple[Calls, Figures]:
    """Every call, the warm-up's too, and the figures. A timeout that was asked for is no fault."""
    progress(f"  {name}")
    run, figures = measurements.one_client(bench, client, own)
    calls, timeouts = run.all_calls, 0
    if "statement_timeout" in client.settings:
        late = calls["latency"] >= 1e9 * bench.options.peer_timeout
        timeouts = figures["timeouts"] = int(np.sum(late & (calls["rows"] < 0)))
    bench.expect_none(run.errors - timeouts, f"searches failed ({name})")
    if own:
        bypassed = len(calls) - run.errors - figures["gpu_scans"] - figures["cpu_scans"]
        bench.expect_none(max(0, bypassed), f"searches did not use the index ({name})")
    return calls, {"name": name, **figures}


def judged(
    bench: Workbench, name: str, client: Client, own: bool = True, yardstick: bool = False
) -> Figures:
    """A peer may come back short. A yardstick orders by another distance, and has no floor."""
    calls, figures = timed(bench, name, client, own)
    verdicts = bench.oracle.judge(calls)
    _, first = np.unique(calls["query"], return_index=True)
    recall = float(verdicts.recall[first].mean())
    bench.expect_none(int(verdicts.foreign.sum()), f"answers had a row that fails {name}")
    if own:
        bench.expect_none(int(verdicts.short.sum()), f"answers were short ({name})")
    if own and not yardstick:
        disordered = int(np.sum(verdicts.malformed & ~verdicts.short & ~verdicts.foreign))
        bench.expect_none(disordered, f"answers were not different rows in distance order ({name})")
        if recall < bench.options.min_recall:
            bench.faults.append(f"recall {recall:.4f} is below {bench.options.min_recall} ({name})")
    short = int(verdicts.short[first].sum())
    return figures | {"recall": recall, "recall_queries": len(first), "short_answers": short}


def against(baseline: Figures, point: Figures) -> Figures:
    return point | {"p50_ratio": point["p50_ms"] / baseline["p50_ms"]}


_HEADINGS = {
    "name": ("search", "{}"),
    "passing_rows": ("rows passing", "{:,}"),
    "recall": ("recall@{k}", "{:.4f}"),
    "recall_queries": ("over queries", "{:,}"),
    "p50_ms": ("p50", "{:,.3f} ms"),
    "p99_ms": ("p99", "{:,.3f} ms"),
    "timed_queries": ("over calls", "{:,}"),
    "timeouts": ("timeouts", "{:,}"),
    "p50_ratio": ("p50 ratio", "{:,.2f}"),
    "best_per_second": ("best throughput", "{:,.0f}/s"),
    "rows_per_answer": ("rows found", "{:,.2f}"),
    "compared_queries": ("answers compared", "{:,}"),
    "rows_reranked_per_query": ("reranked", "{:,.1f}"),
    "rows_probed_per_query": ("probed", "{:,.0f}"),
    "rows_scored_per_query": ("scored", "{:,.0f}"),
    "code_bytes": ("code bytes", "{:,}"),
    "index_bytes_per_row": ("bytes a row", "{:,.1f}"),
    "gpu_scans": ("GPU scans", "{:,}"),
    "cpu_scans": ("CPU scans", "{:,}"),
}


def table_rows(points: Sequence[Figures], k: int) -> list[dict[str, str]]:
    """With a column for each figure that any of the points has."""
    return [
        {
            heading.format(k=k): form.format(point[key]) if key in point else ""
            for key, (heading, form) in _HEADINGS.items()
            if any(key in other for other in points)
        }
        for point in points
    ]
