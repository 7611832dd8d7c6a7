"""Makes clients for searches whose WHERE clause has a value, $2, for each query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from bench.database.client import Client
from bench.database.plans import USES_INDEX, Properties, require_plan
from bench.harness.benchmark import Benchmark


@dataclass(frozen=True)
class Condition:
    """A WHERE condition that refers to $2."""

    text: str
    values: NDArray[Any]  # The value of $2 for each query, in the server's binary format.
    plan_pattern: str  # A regular expression that finds the condition in a plan.

    @property
    def plan(self) -> Properties:
        return {**USES_INDEX, "Index Cond": f".*{self.plan_pattern}.*"}


def client_with_values(
    bench: Benchmark,
    statement: str,
    values: NDArray[Any],
    plan: Properties,
    settings: Mapping[str, str],
) -> Client:
    """Makes a client that sends `values` as $2.

    A custom plan depends on $2, so the plan is checked for its least and its greatest value.
    """
    client = bench.unchecked_client(settings)
    for query in {values.argmin(), values.argmax()}:
        pair = client.parameters[query].tobytes(), values[query : query + 1].tobytes()
        require_plan(client.cluster, statement, pair, settings, plan)
    return replace(client, statement=statement).with_second(values)


def ordered_client(bench: Benchmark, condition: Condition) -> Client:
    statement = bench.table.search_statement(bench.options.k, condition.text)
    return client_with_values(bench, statement, condition.values, condition.plan, {})
