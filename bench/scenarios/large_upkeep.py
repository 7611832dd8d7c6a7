"""Measures the time and memory of single statements whose cost could grow with the table."""

import time

from bench import Figures
from bench.database.sessions import connect
from bench.database.table import INDEX, Table
from bench.reports.formatting import megabytes, progress
from bench.system import host
from scripts.cluster import scalar

_INSERTED_ROWS = 10_000
_DELETED_ONE_IN = 20

_DISTANCE = "embedding <-> (SELECT embedding FROM items LIMIT 1)"
_RADIUS = f"SELECT max(d) FROM (SELECT {_DISTANCE} AS d FROM items ORDER BY d LIMIT 100) AS nearest"

_STATEMENTS = {
    "deep": f"SELECT id FROM items ORDER BY {_DISTANCE} LIMIT 10000",
    "range": f"SELECT id FROM items WHERE {_DISTANCE} <= {{radius}}",
    "check": f"SELECT gpuivfpq_check('{INDEX}')",
    "insert": f"INSERT INTO items SELECT -id, embedding FROM items LIMIT {_INSERTED_ROWS}",
    "delete": f"DELETE FROM items WHERE id % {_DELETED_ONE_IN} = 0",
    "vacuum": "VACUUM (INDEX_CLEANUP on) items",
}


def _run(table: Table, statement: str) -> Figures:
    with connect(table.cluster, {}) as connection:
        start = time.perf_counter()
        peak = host.peak_private_bytes(
            connection.info.backend_pid, lambda: connection.execute(statement)
        )
        return {"seconds": time.perf_counter() - start, "peak_private_bytes": peak}


def measure(table: Table) -> Figures:
    """Runs each statement in a new backend. This changes the table, so it must come last."""
    with connect(table.cluster, {}) as connection:
        radius = scalar(connection, _RADIUS)
    results = {}
    for name, statement in _STATEMENTS.items():
        results[name] = point = _run(table, statement.format(radius=radius))
        peak = megabytes(point["peak_private_bytes"] or 0)
        progress(f"{name}: {point['seconds']:.2f} s; peak memory {peak}")
    return results
