"""A steady stream of inserts and updates, each searched for as soon as it has committed."""

import itertools
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.client import Client
from bench.datasets import Vectors
from bench.table import Table, checked, connect
from scripts.cluster import Connection, scalar

_WRITES = {
    b"insert": b"INSERT INTO items (id, embedding) VALUES ($1, $2)",
    b"update": b"UPDATE items SET embedding = $2 WHERE id = $1",
}


def _finds(connection: Connection, vector: bytes, row_id: bytes) -> bool:
    result = checked(connection.pgconn.exec_prepared(b"search", [vector], [1], result_format=1))
    return any(result.get_value(row, 0) == row_id for row in range(result.ntuples))


def write(
    table: Table, client: Client, rows: Vectors, writers: int, rate: int, seconds: float
) -> dict[str, float]:
    """Writes `rate` rows a second, or as many as the server takes, one to a transaction.

    An approximate search may miss any row, so a miss is repeated exactly: only then is it `lost`.
    """
    with table.cluster.connect() as connection:
        first_id = scalar(connection, "SELECT max(id) + 1 FROM items")
    new_ids = itertools.count(first_id)
    start = time.monotonic()

    def writer(number: int) -> Counter[str]:
        counts: Counter[str] = Counter()
        random = np.random.default_rng([first_id, number])
        # No two writers update one row, or one could move it before the other has looked for it.
        own_ids = range(number, len(rows), writers)
        with connect(table.cluster, client.settings) as connection:
            for name, statement in {**_WRITES, b"search": client.statement.encode()}.items():
                checked(connection.pgconn.prepare(name, statement))
            for turn in itertools.count():
                due = start + (turn * writers + number) / rate
                if max(due, time.monotonic()) >= start + seconds:
                    break
                time.sleep(max(0, due - time.monotonic()))
                # A blend of two rows is new, yet lies among the data.
                near, far = rows[random.integers(len(rows), size=2)]
                vector = table.encode((0.75 * near + 0.25 * far)[None]).tobytes()
                if turn % 2 and own_ids:
                    name, row = b"update", own_ids[random.integers(len(own_ids))]
                else:
                    name, row = b"insert", next(new_ids)
                row_id = struct.pack(">i", row)
                checked(connection.pgconn.exec_prepared(name, [row_id, vector], [1, 1]))
                counts["written"] += 1
                if not _finds(connection, vector, row_id):
                    counts["missed"] += 1
                    with connection.transaction():
                        connection.execute("SET LOCAL gpuivfpq.target_recall = 1")
                        counts["lost"] += not _finds(connection, vector, row_id)
        return counts

    with ThreadPoolExecutor(writers) as pool:
        total: Counter[str] = sum(pool.map(writer, range(writers)), Counter())
    return {
        "writes_per_second": total["written"] / (time.monotonic() - start),
        "rows_written": total["written"],
        "rows_missed_at_first": total["missed"],
        "rows_lost": total["lost"],
    }
