"""Watches the memory of long-lived processes, and of resident copies, while nothing crashes."""

from collections import defaultdict
from statistics import median

from support import process_status, resident_bytes, wait_until, worker_pids

from scripts.cluster import scalar

ALLOWANCE = 1024  # Kilobytes by which an allocator's holdings may wander.
FEWEST_SAMPLES = 8


class Memory:
    def __init__(self):
        self._kilobytes = defaultdict(list)

    def sample_process(self, name, pid):
        self._kilobytes[f"{name} ({pid})"].append(int(process_status(pid, "RssAnon")))

    def sample_server(self, server):
        with server.cluster.connect() as connection:
            for pid in worker_pids(connection):
                self.sample_process(f"{server.name} worker", pid)
            for index, size in connection.execute(
                "SELECT index_name, gpu_bytes FROM gpuivfpq_stats WHERE gpu_bytes > 0"
            ):
                self._kilobytes[f"{server.name} copy of {index}"].append(size // 1024)

    def growth(self):
        """Kilobytes gained from the second quarter of the samples, once warm, to the last."""
        growth = {}
        for name, samples in self._kilobytes.items():
            if len(samples) >= FEWEST_SAMPLES:
                quarter = len(samples) // 4
                early, late = samples[quarter : 2 * quarter], samples[-quarter:]
                growth[name] = round(median(late) - median(early))
        return growth


def await_only_current_copies(server):
    current = "SELECT sum(gpu_bytes) FROM gpuivfpq_stats"
    with server.cluster.connect() as connection:
        wait_until(
            lambda: resident_bytes(connection) == scalar(connection, current),
            f"the {server.name} has freed the copies of replaced indexes",
        )
