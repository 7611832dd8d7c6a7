"""Measures what watching recall costs, and how well the observed recall agrees with brute force.

Clients keep every core busy with searches, while gpuivfpq.watch_recall is turned on and off in
turn. Then the watcher gets a whole core, to fill its sample.
"""

from __future__ import annotations

import argparse
import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from numpy.typing import NDArray

from scripts import command_line
from scripts.cluster import Cluster, Connection, scalar
from scripts.installation import Installation

Vectors = NDArray[np.float32]

K = 10
BATCH = 20  # Searches in one statement, so that this process takes little of the cores.
SEARCHES = (
    "SELECT q.id, array_agg(found.id) FROM queries q, LATERAL "
    f"(SELECT id FROM items ORDER BY embedding <=> q.embedding LIMIT {K}) found "
    "WHERE q.id BETWEEN %s AND %s GROUP BY 1"
)
WATCHER = "SELECT min(pid) FROM pg_stat_activity WHERE backend_type = 'gpuivfpq watcher'"
OBSERVED = "SELECT observed_recall, recall_samples FROM gpuivfpq_stats"


def generate(count: int, dimensions: int) -> Vectors:
    """Returns vectors whose variance falls off along random axes, as that of embeddings does."""
    generator = np.random.default_rng(1)
    axes = generator.standard_normal((dimensions, dimensions), np.float32)
    axes /= np.arange(1, dimensions + 1, dtype=np.float32)[:, None] ** 0.7
    return generator.standard_normal((count, dimensions), np.float32) @ axes


def load(connection: Connection, table: str, vectors: Vectors) -> None:
    dimensions = vectors.shape[1]
    elements = np.empty(dimensions, [("length", ">i4"), ("value", ">f4")])
    elements["length"] = 4
    array_header = struct.pack(">6i", 20 + elements.nbytes, 1, 0, 700, dimensions, 1)
    connection.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, embedding real[])")
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
        for number, vector in enumerate(vectors):
            elements["value"] = vector
            copy.write(struct.pack(">hii", 2, 4, number) + array_header + elements.tobytes())
        copy.write(b"\xff\xff")
    connection.execute(f"VACUUM ANALYZE {table}")


def true_recall(connection: Connection, rows: Vectors, queries: Vectors) -> float:
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    recalls = []
    for first in range(0, len(queries), 100):
        nearest = np.argpartition(-queries[first : first + 100] @ rows.T, K, axis=1)[:, :K]
        for number, found in connection.execute(SEARCHES, [first, first + 99]):
            recalls.append(len(set(found) & set(nearest[number - first])) / K)
    return mean(recalls)


def search_for(clients: list[Connection], batches: int, seconds: float) -> float:
    """Returns the searches per second."""

    def search(client: Connection) -> float:
        began, searches = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            first = BATCH * random.randrange(batches)
            searches += len(client.execute(SEARCHES, [first, first + BATCH - 1]).fetchall())
        return searches / (time.monotonic() - began)

    with ThreadPoolExecutor(len(clients)) as pool:
        return sum(pool.map(search, clients))


def processor_seconds(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9 if pid else 0


def summary(ratios: list[float]) -> str:
    return f"{mean(ratios):.3f} (standard error {stdev(ratios) / len(ratios) ** 0.5:.3f})"


def measure(cluster: Cluster, options: argparse.Namespace, rows: Vectors, queries: Vectors) -> None:
    def configure(name: str, value: object) -> None:
        cluster.configure({f"gpuivfpq.{name}": value})
        cluster.reload()

    connection = cluster.connect()
    connection.execute("CREATE EXTENSION gpuivfpq")
    load(connection, "items", rows)
    load(connection, "queries", queries)
    connection.execute("CREATE INDEX ON items USING gpuivfpq (embedding real_cosine_ops)")
    truth = true_recall(connection, rows, queries)
    clients = [cluster.connect() for _ in range(options.clients)]
    batches = len(queries) // BATCH
    search_for(clients, batches, 1)

    def run_half(watch_recall: str) -> tuple[float, float]:
        """Returns the searches per second, and per second of the server's processor time."""
        configure("watch_recall", watch_recall)
        before = sum(processor_seconds(client.info.backend_pid) for client in clients)
        rate = search_for(clients, batches, options.seconds)
        after = sum(processor_seconds(client.info.backend_pid) for client in clients)
        watcher = processor_seconds(scalar(connection, WATCHER))  # Each half has a new one.
        share = watcher / options.seconds
        print(f"{watch_recall}: {rate:.0f} searches/s; the watcher used {share:.1%} of a core")
        return rate, rate * options.seconds / (after - before + watcher)

    rounds = [(run_half("off"), run_half("on")) for _ in range(options.rounds)]
    print("on / off, per second:", summary([on[0] / off[0] for off, on in rounds]))
    print("on / off, per processor second:", summary([on[1] / off[1] for off, on in rounds]))

    configure("watch_share", 1)
    began = time.monotonic()
    recall, samples = connection.execute(OBSERVED).fetchall()[0]
    while samples < options.samples:
        search_for(clients[:1], batches, 0.5)
        recall, samples = connection.execute(OBSERVED).fetchall()[0]
    print(
        f"observed recall {recall:.4f} from {samples} samples, after {time.monotonic() - began:.0f}"
        f" s at watch_share = 1; brute force gives {truth:.4f}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    command_line.add_server_options(parser)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--dimensions", type=int, default=768)
    parser.add_argument("--vectors", type=Path, nargs=2, help=".npy files of rows and of queries")
    parser.add_argument("--clients", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=2, help="at least 2")
    parser.add_argument("--seconds", type=float, default=4, help="of each half of a round")
    parser.add_argument("--samples", type=int, default=1000, help="to wait for; at most 7,936")
    options = parser.parse_args()
    if options.vectors:
        rows, queries = (np.load(path).astype(np.float32) for path in options.vectors)
    else:
        rows, queries = np.split(generate(options.rows + 1000, options.dimensions), [options.rows])
    settings = {"fsync": "off", "jit": "off", "autovacuum": "off", "shared_buffers": "1GB"}
    settings |= {"gpuivfpq.watch_recall": "off", **command_line.server_settings(options)}
    with Installation(options.pg_config, options.build_dir) as installation:
        measure(installation.cluster(settings), options, rows, queries)
    return 0


if __name__ == "__main__":
    command_line.run(main)
