"""One measurement: its plan checked, one client timed, its answers judged."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psycopg
from numpy.typing import NDArray

from bench import host, measurements
from bench.client import Calls, Client
from bench.measurements import Figures
from bench.peers import Peer
from bench.report import print_table, progress
from bench.table import INDEX
from bench.workbench import Workbench
from scripts.command_line import UserError

INDEX_SCAN = f"Index Scan using {INDEX}"

_FORCING = {"enable_seqscan": "off", "enable_sort": "off", "jit": "off"}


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


def forced_if_need_be(
    client: Callable[[Mapping[str, str]], Client], settings: Mapping[str, str]
) -> tuple[Client, str]:
    """`client` checks its plan. The word says how the planner came to the index."""
    try:
        return client(settings), "chosen"
    except UserError:
        return client({**settings, **_FORCING}), "forced"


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
    return figures | _judge(bench, name, calls, complete=own, strict=own and not yardstick)


def surveyed(
    bench: Workbench, name: str, client: Client, bounded: bool = False, complete: bool = True
) -> Figures:
    """Like `judged`, but the queries that one client did not reach go to a client for each core.

    If `bounded`, those get another --seconds. Unless `complete`, an answer may be short.
    """
    calls, figures = timed(bench, name, client)
    if len(left := client.parameters[len(calls) :]):
        rest, clients = replace(client, parameters=left, warm_up=0), min(host.cores(), len(left))
        in_time = bounded and len(left) > clients * len(calls)
        run = rest.for_seconds(clients, bench.options.seconds) if in_time else rest.once(clients)
        bench.expect_none(run.errors, f"searches failed ({name})")
        run.all_calls["query"] += len(calls)
        calls = np.concatenate([calls, run.all_calls])
    return figures | _judge(bench, name, calls, complete, strict=True)


def _judge(bench: Workbench, name: str, calls: Calls, complete: bool, strict: bool) -> Figures:
    verdicts = bench.oracle.judge(calls)
    _, first = np.unique(calls["query"], return_index=True)
    recalls = verdicts.recall[first]
    recall = float(recalls.mean())
    bench.expect_none(int(verdicts.foreign.sum()), f"answers had a row that fails {name}")
    if complete:
        bench.expect_none(int(verdicts.short.sum()), f"answers were short ({name})")
    if strict:
        disordered = int(np.sum(verdicts.malformed & ~verdicts.short & ~verdicts.foreign))
        bench.expect_none(disordered, f"answers were not different rows in distance order ({name})")
        if recall < bench.options.min_recall:
            bench.faults.append(f"recall {recall:.4f} is below {bench.options.min_recall} ({name})")
    return {
        "recall": recall,
        "recall_error": float(recalls.std(ddof=1) / len(first) ** 0.5) if len(first) > 1 else None,
        "recall_queries": len(first),
        "short_answers": int(verdicts.short[first].sum()),
    }


def against(baseline: Figures, point: Figures) -> Figures:
    return point | {"p50_ratio": point["p50_ms"] / baseline["p50_ms"]}


Headings = Mapping[str, tuple[str, str]]  # For a figure, its column's heading and its format.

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
    "plan": ("plan", "{}"),
    "gpu_scans": ("GPU scans", "{:,}"),
    "cpu_scans": ("CPU scans", "{:,}"),
}


def headings(*keys: str) -> dict[str, tuple[str, str]]:
    return {key: _HEADINGS[key] for key in keys}


def table_rows(points: Sequence[Figures], k: int, columns: Headings) -> list[dict[str, str]]:
    """With a column for each figure that any of the points has."""
    return [
        {
            heading.format(k=k): "" if point.get(key) is None else form.format(point[key])
            for key, (heading, form) in columns.items()
            if any(key in other for other in points)
        }
        for point in points
    ]


def record(
    bench: Workbench,
    section: str,
    name: str,
    scenario: Iterator[Figures],
    columns: Headings = _HEADINGS,
) -> None:
    """A scenario that cannot go on, as for a wrong plan, is a fault, and the others still run."""
    progress(f"scenario: {name}")
    recorded = bench.results.setdefault(section, {}).setdefault(name, [])
    try:
        for point in scenario:
            recorded.append(point)
            bench.save()
    except (UserError, psycopg.Error) as error:
        progress(f"  {error}")
        bench.faults.append(f"{name} stopped: {error}")
    if recorded:
        print_table(table_rows(recorded, bench.options.k, columns))
