"""Shows how a statement runs, and checks that it is the way that a benchmark means to measure.

The checks go by the properties in EXPLAIN's JSON. An index is recognised by "Index Name", which an
Index Scan and gpuivfpq's Custom Scan both have.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from psycopg.errors import QueryCanceled

from bench import Figures
from bench.database.sessions import connect, execute_binary
from bench.database.table import INDEX
from scripts.cluster import Cluster, Connection, scalar
from scripts.command_line import UserError

# For each name of a property, a regular expression that matches the whole of its value.
Properties = Mapping[str, str]

USES_INDEX: Properties = {"Index Name": INDEX}

# By default, PostgreSQL plans this many executions of a statement before it weighs a generic plan.
CUSTOM_PLANS = 5


def _explain(connection: Connection, statement: str, values: Sequence[bytes], form: str) -> str:
    result = execute_binary(connection, f"EXPLAIN (FORMAT {form}) {statement}", values)
    return "\n".join((result.get_value(row, 0) or b"").decode() for row in range(result.ntuples))


def nodes_of(plan: Figures) -> Iterator[Figures]:
    yield plan
    for child in plan.get("Plans", []):
        yield from nodes_of(child)


def require_plan(
    cluster: Cluster,
    statement: str,
    values: Sequence[bytes],
    settings: Mapping[str, str],
    required: Properties,
) -> list[Figures]:
    """Raises UserError unless each required property is on some node of the statement's plan.

    A prepared statement may use the custom plan or the generic plan, so both are checked. Returns
    the nodes of the custom plan.
    """
    with connect(cluster, settings) as connection:

        def check(kind: str, explained: str, parameters: Sequence[bytes]) -> list[Figures]:
            (document,) = json.loads(_explain(connection, explained, parameters, "JSON"))
            nodes = list(nodes_of(document["Plan"]))
            for name, pattern in required.items():
                found = (str(node[name]) for node in nodes if name in node)
                if not any(re.fullmatch(pattern, value) for value in found):
                    lines = _explain(connection, explained, parameters, "TEXT").splitlines()
                    shown = "\n".join(line[:120] for line in lines)
                    raise UserError(
                        f'the {kind} plan of {statement} lacks "{name}: {pattern}":\n{shown}'
                    )
            return nodes

        custom = check("custom", statement, values)
        connection.execute("SET plan_cache_mode = force_generic_plan")
        connection.execute(f"PREPARE search AS {statement}")
        arguments = f"({', '.join('NULL' for _ in values)})" if values else ""
        check("generic", f"EXECUTE search{arguments}", [])
    return custom


def explain_executions(
    connection: Connection,
    statement: str,
    executions: Iterable[Sequence[bytes]],
    options: str,
    seconds: float,
) -> list[list[Any]]:
    """Prepares a statement, and explains an execution for each list of binary parameters.

    Returns the rows of each EXPLAIN. Stops early after `seconds`, or at a statement_timeout.
    """
    connection.execute(f"PREPARE explained AS {statement}")
    types = scalar(
        connection,
        "SELECT parameter_types::text[] FROM pg_prepared_statements WHERE name = 'explained'",
    )
    # EXECUTE takes no parameters of its own, so the server first turns them into literals.
    quoted = ", ".join(f"quote_literal(${n}::{name})" for n, name in enumerate(types, 1))
    outputs, deadline = [], time.monotonic() + seconds
    for values in executions:
        literals = execute_binary(connection, f"SELECT concat_ws(', ', {quoted})", values)
        arguments = (literals.get_value(0, 0) or b"").decode()
        try:
            rows = connection.execute(f"EXPLAIN ({options}) EXECUTE explained({arguments})")
        except QueryCanceled:
            break
        outputs.append([value for (value,) in rows])
        if time.monotonic() > deadline:
            break
    return outputs
