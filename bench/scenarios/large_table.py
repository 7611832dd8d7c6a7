"""Loads a very large table, and gives it a server that keeps it in memory."""

import time
from collections.abc import Mapping

from bench import Figures
from bench.database.table import Table, warm_buffers
from bench.datasets.streamed import StreamedDataset
from bench.harness import parallel_load
from bench.harness.nearest_rows import NearestRows
from bench.reports.formatting import megabytes, progress
from bench.system import host
from scripts.cluster import scalar

K = 10

_USABLE_MEMORY = 0.8  # The rest is for the processes and their page tables.
_INDEX_SHARE = 0.2  # A generous size for the index, as a share of the table's.
_MIN_CACHE_BYTES = 2**28
_BUFFERS_SHARE = 0.95  # of a large server's shared memory; the rest is headers, locks and the like


def server_settings(clients: int) -> dict[str, str]:
    """Returns the settings to start with, for up to so many clients."""
    return {
        # With few buffers, the loading backends write the pages out themselves, in parallel.
        "shared_buffers": "512MB",
        "maintenance_work_mem": "64MB",
        "max_connections": str(clients + 2 * host.cores() + 20),
        "max_worker_processes": str(host.cores() + 8),
        "max_parallel_workers": str(host.cores()),
        "max_parallel_maintenance_workers": str(host.cores() - 1),
        "autovacuum": "off",
        "checkpoint_timeout": "1h",
    }


def _set_hint_bits(table: Table) -> int:
    """Reads every row once, in parallel, as the first reader would otherwise. Returns the count."""
    with table.cluster.connect() as connection:
        connection.execute(f"SET max_parallel_workers_per_gather = {host.cores()}")
        with connection.transaction(force_rollback=True):
            connection.execute(f"ALTER TABLE items SET (parallel_workers = {host.cores()})")
            return int(scalar(connection, "SELECT count(*) FROM items"))


def _table_bytes(table: Table) -> int:
    with table.cluster.connect() as connection:
        return int(scalar(connection, "SELECT pg_table_size('items')"))


def load(table: Table, dataset: StreamedDataset, truth_queries: int) -> tuple[NearestRows, Figures]:
    """Fills the empty table. Returns the true neighbours of the first queries, and the figures."""
    progress(f"loading {dataset.rows:,} rows of {table.column_type} ({dataset.name})")
    start = time.perf_counter()
    truth = parallel_load.load(table, dataset, dataset.queries(truth_queries), K)
    copy_seconds = time.perf_counter() - start
    progress(f"made and copied the rows in {copy_seconds:.1f} s")
    rows = _set_hint_bits(table)
    with table.cluster.connect() as connection:
        connection.execute("ANALYZE items (id)")
    seconds, size = time.perf_counter() - start, _table_bytes(table)
    progress(f"loaded {rows:,} rows, {megabytes(size)}, in {seconds:.1f} s")
    return truth, {"rows": rows, "bytes": size, "copy_seconds": copy_seconds, "seconds": seconds}


def cache_bytes(needed: int, available: int, huge_pages: int, free_huge_pages: int) -> int:
    """Returns the size for shared buffers. The bytes `available` include those of `huge_pages`.

    A server that does not fit in the free huge pages uses none, and must fit beside them all.
    """
    room = max(int(_BUFFERS_SHARE * free_huge_pages), available - huge_pages)
    return max(min(needed, available, room), _MIN_CACHE_BYTES)


def default_shared_buffers(table: Table) -> str:
    """Returns enough for the table and its index, or else what memory allows.

    Files on a RAM file system take memory too, which the kernel cannot reclaim.
    """
    needed = int((1 + _INDEX_SHARE) * _table_bytes(table))
    available = int(_USABLE_MEMORY * host.memory_bytes())
    if host.is_in_memory(table.cluster.directory):
        available -= needed
    return f"{cache_bytes(needed, available, *host.huge_page_bytes()) >> 20}MB"


def restart_and_warm(table: Table, settings: Mapping[str, str | None]) -> None:
    """Applies the settings, and fills shared buffers."""
    start = time.perf_counter()
    table.cluster.configure(settings)
    if table.cluster.running:
        table.cluster.stop()
    table.cluster.start()
    warm_buffers(table.cluster)
    with table.cluster.connect() as connection:
        size = scalar(connection, "SHOW shared_buffers")
    progress(f"restarted and filled {size} of buffers in {time.perf_counter() - start:.1f} s")
