"""Measures and records points. A point is the latency and recall of one kind of search."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import psycopg

from bench import Figures
from bench.database.client import Calls, Client
from bench.database.peers import Peer
from bench.harness import measurements
from bench.harness.benchmark import Benchmark
from bench.reports import point_tables
from bench.reports.formatting import print_table, progress
from bench.system import host
from scripts.command_line import UserError

_FORCE_INDEX = {"enable_seqscan": "off", "enable_sort": "off", "jit": "off"}


def force_index_if_needed(
    make_client: Callable[[Mapping[str, str]], Client], settings: Mapping[str, str]
) -> tuple[Client, str]:
    """Makes a client, and forces the index on the planner if the check of its plan fails.

    `make_client` must check the plan. Also returns whether the index was "chosen" or "forced".
    """
    try:
        return make_client(settings), "chosen"
    except UserError:
        return make_client({**settings, **_FORCE_INDEX}), "forced"


def timeout_setting(seconds: float) -> dict[str, str]:
    return {"statement_timeout": f"{seconds}s"}


def peer_settings(bench: Benchmark, peer: Peer, settings: Mapping[str, str]) -> dict[str, str]:
    return peer.session({**settings, **timeout_setting(bench.options.peer_timeout)})


def time_one_client(
    bench: Benchmark, name: str, client: Client, is_gpuivfpq: bool = True
) -> tuple[Calls, Figures]:
    """Returns every call, those of the warm-up included, and the figures.

    A failed call is a fault, unless it ran into the client's `timeout_setting`.
    """
    progress(f"  {name}")
    run, figures = measurements.one_client(bench, client, is_gpuivfpq)
    calls, timeouts = run.all_calls, 0
    if timeout := client.settings.get("statement_timeout"):
        timed_out = calls["latency"] >= 1e9 * float(timeout.removesuffix("s"))
        timeouts = figures["timeouts"] = int(np.sum(timed_out & (calls["rows"] < 0)))
    bench.expect_none(run.errors - timeouts, f"searches failed ({name})")
    if is_gpuivfpq:
        bypassed = len(calls) - run.errors - figures["gpu_scans"] - figures["cpu_scans"]
        bench.expect_none(max(0, bypassed), f"searches did not use the index ({name})")
    return calls, {"name": name, **figures}


def measure(
    bench: Benchmark,
    name: str,
    client: Client,
    is_gpuivfpq: bool = True,
    other_metric: bool = False,
) -> Figures:
    """Times one client, and checks its answers.

    A peer's answers may be short. With `other_metric` the statement orders by a distance other than
    the ground truth's, so neither its order nor --min-recall is checked.
    """
    calls, figures = time_one_client(bench, name, client, is_gpuivfpq)
    strict = is_gpuivfpq and not other_metric
    return figures | check_answers(bench, name, calls, complete=is_gpuivfpq, strict=strict)


def measure_all_queries(bench: Benchmark, name: str, client: Client) -> Figures:
    """Like `measure`, but also sends the queries that the timed client did not reach.

    Those are shared among a client for each core.
    """
    calls, figures = time_one_client(bench, name, client)
    if len(remaining := client.parameters[len(calls) :]):
        run = replace(client, parameters=remaining).once(min(host.cores(), len(remaining)))
        bench.expect_none(run.errors, f"searches failed ({name})")
        run.all_calls["query"] += len(calls)
        calls = np.concatenate([calls, run.all_calls])
    return figures | check_answers(bench, name, calls, complete=True, strict=True)


def check_answers(
    bench: Benchmark, name: str, calls: Calls, complete: bool, strict: bool
) -> Figures:
    evaluation = bench.truth.evaluate(calls)
    summary = evaluation.summary()
    bench.expect_none(int(evaluation.violates_filter.sum()), f"answers had a row that fails {name}")
    if complete:
        bench.expect_none(int(evaluation.short.sum()), f"answers were short ({name})")
    if strict:
        disordered = evaluation.malformed & ~evaluation.short & ~evaluation.violates_filter
        message = f"answers were not different rows in distance order ({name})"
        bench.expect_none(int(disordered.sum()), message)
        if (recall := summary.recall) < bench.options.min_recall:
            bench.faults.append(f"recall {recall:.4f} is below {bench.options.min_recall} ({name})")
    return summary.recall_figures() | {
        "recall_error": summary.recall_error,
        "short_answers": summary.short,
    }


def with_p50_ratio(baseline: Figures, point: Figures) -> Figures:
    return point | {"p50_ratio": point["p50_ms"] / baseline["p50_ms"]}


def record(
    bench: Benchmark,
    section: str,
    name: str,
    scenario: Iterator[Figures],
    columns: point_tables.Headings = point_tables.HEADINGS,
) -> None:
    """Runs a scenario, saves each of its points in the results, and prints their table.

    If it cannot go on, as after a wrong plan, that is a fault, and later scenarios still run.
    """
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
        print_table(point_tables.table_rows(recorded, bench.options.k, columns))
