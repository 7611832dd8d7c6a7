"""Searches whose cost is mostly that of reading vectors: with the distance selected, or exact."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from bench import Figures
from bench.database.client import Client
from bench.database.plans import USES_INDEX
from bench.database.table import index_statistics
from bench.harness import measurements, points
from bench.harness.benchmark import Benchmark
from scripts.command_line import UserError

_DEEP_K = 100  # A reranking model usually gets this many rows.

# bench_client sends one statement, so a function stands in for a client that uses a cursor.
_FETCH_FIRST = """
    CREATE FUNCTION fetch_first({type}) RETURNS SETOF integer LANGUAGE plpgsql AS $$
    DECLARE
      nearest CURSOR FOR SELECT id FROM items ORDER BY {distance};
      next_id integer;
    BEGIN
      OPEN nearest;
      FOR place IN 1..{k} LOOP
        FETCH nearest INTO next_id;
        RETURN NEXT next_id;
      END LOOP;
      CLOSE nearest;
    END $$
"""


def _client_for(bench: Benchmark, statement: str, settings: Mapping[str, str]) -> Client:
    client = replace(bench.unchecked_client(settings), statement=statement)
    client.require_plan(USES_INDEX)
    return client


def _with_distance(bench: Benchmark, baseline: Figures) -> Figures:
    k, distance = bench.options.k, bench.table.distance
    client = _client_for(bench, f"SELECT id, {distance} AS d FROM items ORDER BY d LIMIT {k}", {})
    point = points.measure(bench, f"LIMIT {k}, with the distance", client)
    best = max(run["per_second"] for run in measurements.throughput(bench, client))
    return points.with_p50_ratio(baseline, point) | {"best_per_second": best}


def selected(bench: Benchmark, baseline: Figures) -> Iterator[Figures]:
    yield baseline
    yield _with_distance(bench, baseline)
    if bench.options.k < _DEEP_K <= len(bench.dataset.rows):
        yield _with_distance(bench.at(_DEEP_K).with_queries(bench.dataset.queries), baseline)


def _cursor_client(bench: Benchmark, settings: Mapping[str, str]) -> Client:
    """EXPLAIN cannot see into a function, so the index's counters show whether it is used."""
    client = replace(bench.unchecked_client(settings), statement="SELECT fetch_first($1)")
    before = index_statistics(client.cluster)
    replace(client, warm_up=0).each_query(1)
    after = index_statistics(client.cluster)
    if all(after[scans] == before[scans] for scans in ("gpu_scans", "cpu_scans")):
        raise UserError("the cursor does not use the index")
    return client


def exact(bench: Benchmark, baseline: Figures) -> Iterator[Figures]:
    table, k = bench.table, bench.options.k
    with table.cluster.connect() as connection:
        connection.execute(
            _FETCH_FIRST.format(type=table.column_type, distance=table.distance, k=k)
        )
    by_similarity = f"SELECT id FROM items ORDER BY 1 - ({table.distance}) DESC LIMIT {k}"
    searches: list[tuple[str, Callable[[Mapping[str, str]], Client], Mapping[str, str]]] = [
        ("target_recall = 1", bench.client, {"gpuivfpq.target_recall": "1"}),
        ("1 - distance DESC", partial(_client_for, bench, by_similarity), {}),
        (f"a cursor's first {k} rows", partial(_cursor_client, bench), {}),
    ]
    yield baseline
    for name, make_client, settings in searches:
        client, plan = points.force_index_if_needed(make_client, settings)
        point = points.measure(bench, name, client)
        if point["recall"] < 1:
            bench.faults.append(f"an exact search missed rows ({name})")
        yield points.with_p50_ratio(baseline, point) | {"plan": plan}
