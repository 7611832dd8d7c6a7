"""Measures searches while only a share of the index fits on the card, and on the CPU engine."""

from collections.abc import Sequence
from dataclasses import replace

from bench import Figures
from bench.database.client import Client
from bench.database.table import INDEX, index_statistics, prewarm_gpu
from bench.harness.nearest_rows import NearestRows
from bench.reports.formatting import megabytes, progress
from bench.scenarios import large_search
from bench.system import host
from scripts.command_line import UserError

_SHARES = (1, 0.9, 0.5, 0.25)
_SETTLING = 5  # Lists get this many times as long to move as a figure gets to be measured.


def _set_limits(client: Client, card_bytes: float, host_bytes: int) -> None:
    limits = {"gpuivfpq.gpu_memory": card_bytes, "gpuivfpq.host_memory": host_bytes}
    client.cluster.configure({name: f"{int(size) >> 10}kB" for name, size in limits.items()})
    client.cluster.reload()


def measure(
    client: Client, truth: NearestRows, client_counts: Sequence[int], seconds: float
) -> Figures:
    """The index has no cached vectors meanwhile, since a full card has no room for any."""
    with client.cluster.connect() as connection:
        connection.execute(f"ALTER INDEX {INDEX} SET (cache_vectors = off)")
        prewarm_gpu(connection)
        size = index_statistics(client.cluster)["gpu_bytes"]
        if not size:
            raise UserError("the scenario spill needs a GPU")
        points = []
        for share in _SHARES:
            _set_limits(client, share * size + 1024, 2 * size)
            progress(f"{share:.0%} of the index on the card")
            # The lists find their places during these searches.
            client.for_seconds(max(client_counts), _SETTLING * seconds)
            point = large_search.recall(client, truth)
            if point["cpu_scans"]:
                raise UserError(f"with {share:.0%} of the index on the card, the CPU was used")
            point |= large_search.latency(client, seconds)
            point |= large_search.throughput(client, client_counts, seconds)
            host_bytes = index_statistics(client.cluster)["host_bytes"]
            progress(f"{megabytes(host_bytes)} in host memory")
            points.append({"share": share, "host_bytes": host_bytes, **point})
        connection.execute(f"ALTER INDEX {INDEX} RESET (cache_vectors)")
    client.cluster.configure({"gpuivfpq.gpu_memory": None, "gpuivfpq.host_memory": None})
    client.cluster.reload()

    progress("the CPU engine")
    on_cpu = replace(client, settings={**client.settings, "gpuivfpq.device": "cpu"})
    cpu = large_search.throughput(on_cpu, [host.cores()], seconds)
    return {"index_bytes": size, "shares": points, "cpu": cpu}
