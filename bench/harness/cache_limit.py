"""Searches a table that is larger than the memory that caches it.

The server reads with direct I/O, which bypasses the kernel's cache, so shared buffers are its only
cache. This needs no privilege, and the private memory of its processes does not count towards the
limit.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bench import Figures
from bench.database.client import APPLICATION_NAME, Client, ClientRun
from bench.database.sessions import connect
from bench.database.table import PAGE_BYTES, prewarm_gpu, warm_buffers
from bench.system import host
from scripts.cluster import Cluster, scalar
from scripts.command_line import UserError

_MIN_CALLS_PER_CLIENT = 8
MIN_QUERIES = 16 * _MIN_CALLS_PER_CLIENT


def _settings(limit: int) -> dict[str, str]:
    return {"shared_buffers": f"{limit >> 10}kB", "debug_io_direct": "data"}


def check(check_server: Cluster, limit: int) -> None:
    """Restarts a disposable server under the limit, to see that it can run that way."""
    with check_server.connect() as connection:
        if connection.info.server_version < 160_000:
            raise UserError("--cache-limit needs direct I/O, which came with PostgreSQL 16")
    if host.is_in_memory(check_server.directory):
        raise UserError(
            f"--cache-limit needs a disk, and {check_server.directory} is in memory; set TMPDIR"
        )
    check_server.configure(_settings(limit))
    check_server.restart()


@contextmanager
def _limited(
    client: Client, limit: int, usual: Mapping[str, str], is_gpuivfpq: bool
) -> Iterator[None]:
    def restart(settings: Mapping[str, str | None]) -> None:
        client.cluster.configure(settings)
        client.cluster.restart()
        if is_gpuivfpq:
            with connect(client.cluster, client.settings) as connection:
                prewarm_gpu(connection)

    restart(_settings(limit))
    yield
    restart({name: usual.get(name) for name in _settings(limit)})
    warm_buffers(client.cluster)


def _pages_read(cluster: Cluster) -> int:
    """Waits for the clients' backends to end first, as a backend reports its count on exit."""
    with cluster.connect() as connection:
        backends = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
        while scalar(connection, backends, APPLICATION_NAME):
            time.sleep(0.005)
        return int(scalar(connection, "SELECT sum(blks_read) FROM pg_stat_database"))


class _UnrepeatedQueries:
    """Sends queries that it has not sent before, since a repeat would find its pages cached."""

    def __init__(self, client: Client, clients: int, start: int, end: int) -> None:
        self._client = client
        self._unsent = client.parameters[start:end]
        self.clients = min(clients, len(self._unsent) // _MIN_CALLS_PER_CLIENT)
        self.sent = 0
        self.pages_read = 0

    @property
    def exhausted(self) -> bool:
        return len(self._unsent) < _MIN_CALLS_PER_CLIENT * self.clients

    def send(self, wanted: float) -> ClientRun:
        count = max(int(wanted), _MIN_CALLS_PER_CLIENT * self.clients)
        queries, self._unsent = np.split(self._unsent, [count])
        before = _pages_read(self._client.cluster)
        run = replace(self._client, parameters=queries).once(self.clients)
        if run.errors:
            raise UserError(f"{run.errors:,} searches failed under --cache-limit")
        self.pages_read += _pages_read(self._client.cluster) - before
        self.sent += len(queries)
        return run


def measure(
    client: Client, limit: int, seconds: float, usual: Mapping[str, str], is_gpuivfpq: bool
) -> Figures:
    """Measures under the limit, then restores the `usual` settings and warms the server."""
    count, buffers = len(client.parameters), limit // PAGE_BYTES
    filling = _UnrepeatedQueries(client, host.cores(), 0, count // 2)
    one = _UnrepeatedQueries(client, 1, count // 2, count * 5 // 8)
    many = _UnrepeatedQueries(client, host.cores(), count * 5 // 8, count)
    with _limited(client, limit, usual, is_gpuivfpq):
        run = filling.send(0)
        while 0 < filling.pages_read < buffers and not filling.exhausted:
            run = filling.send(filling.sent * (buffers / filling.pages_read - 1))
        loaded = many.send(run.per_second * seconds)
        alone = one.send(one.send(0).per_second * seconds)
    return {
        "cache_bytes": limit,
        "p50_ms": alone.latency_ms(50),
        "p99_ms": alone.latency_ms(99),
        "timed_queries": len(alone.calls),
        "throughput": [{"clients": many.clients, "per_second": loaded.per_second}],
        "pages_read_per_query": (one.pages_read + many.pages_read) / (one.sent + many.sent),
        "share_filled": min(1.0, filling.pages_read / buffers),
    }
