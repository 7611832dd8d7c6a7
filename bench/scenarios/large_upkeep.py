"""Times what keeps a very large table's index current, and the memory that each statement takes."""

import time

from bench import Figures
from bench.database.sessions import connect
from bench.database.table import INDEX, Table
from bench.reports.formatting import megabytes, progress
from bench.system import host

_INSERTED_ROWS = 10_000
_DELETED_ONE_IN = 20

_STATEMENTS = {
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
    results = {}
    for name, statement in _STATEMENTS.items():
        results[name] = point = _run(table, statement)
        peak = megabytes(point["peak_private_bytes"] or 0)
        progress(f"{name}: {point['seconds']:.2f} s; peak memory {peak}")
    return results
