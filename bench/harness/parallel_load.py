"""Loads a data set that is too large to hold, with a process and a connection for each core."""

from collections.abc import Iterator
from functools import partial

from bench.database.table import Table, copy_in
from bench.datasets.dataset import Vectors
from bench.datasets.streamed import StreamedDataset
from bench.harness.nearest_rows import NearestRows
from bench.system import host
from bench.system.worker_pool import map_in_workers

_CHUNK_ROWS = 1024  # This is enough for a fast matrix product, and few enough to stay in cache.


def _load_part(
    table: Table, dataset: StreamedDataset, queries: Vectors, k: int, starts: range
) -> NearestRows:
    nearest = NearestRows(queries, k)

    def encoded_chunks() -> Iterator[bytes]:
        for start, rows in zip(starts, dataset.chunks(starts), strict=True):
            nearest.add(rows, start)
            yield table.copy_rows(rows, start)

    with table.cluster.connect() as connection:
        copy_in(connection, encoded_chunks())
    return nearest


def load(table: Table, dataset: StreamedDataset, queries: Vectors, k: int) -> NearestRows:
    """Copies every row into the table, row i with id i. Returns the queries' true neighbours."""
    starts = range(0, dataset.rows, _CHUNK_ROWS)
    count = host.cores()
    parts = [
        starts[len(starts) * i // count : len(starts) * (i + 1) // count] for i in range(count)
    ]
    nearest = NearestRows(queries, k)
    for found in map_in_workers(partial(_load_part, table, dataset, queries, k), parts):
        nearest.merge(found)
    return nearest
