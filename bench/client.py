"""Drives bench_client (client.cpp), which sends the searches that are timed."""

import struct
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.conninfo import make_conninfo

from scripts.cluster import Cluster
from scripts.command_line import UserError

APPLICATION_NAME = "bench_client"

# One record per call, by start time: start and latency (ns), query, rows (-1: an error), ids[k].
Calls = NDArray[np.void]


@dataclass(frozen=True)
class Run:
    calls: Calls
    all_calls: int  # With the warm-up's.
    errors: int  # Likewise.
    seconds: float

    @property
    def per_second(self) -> float:
        return np.count_nonzero(self.calls["rows"] >= 0) / self.seconds

    def between(self, start: float, end: float) -> "Run":
        """The calls that finished between two readings of `time.monotonic`."""
        finished = (self.calls["start"] + self.calls["latency"]) / 1e9
        calls = self.calls[(finished >= start) & (finished < end)]
        return Run(calls, self.all_calls, self.errors, end - start)

    def latency_ms(self, percentile: float) -> float:
        if len(self.calls) == 0:
            raise UserError(f"no search finished in {self.seconds:.1f} s; raise --seconds")
        return float(np.percentile(self.calls["latency"], percentile)) / 1e6


@dataclass(frozen=True)
class Client:
    program: Path
    cluster: Cluster
    statement: str
    parameters: NDArray[Any]  # One encoded query per element.
    k: int
    warm_up: float
    settings: Mapping[str, str] = field(default_factory=dict)

    def each_query(self) -> Run:
        """After the warm-up, one connection sends every query once."""
        count = len(self.parameters)
        calls, _, _ = self._run(1, lambda: None, extra=count)
        timed = calls[-count:]
        seconds = (timed["start"][-1] + timed["latency"][-1] - timed["start"][0]) / 1e9
        return Run(timed, len(calls), int(np.sum(calls["rows"] < 0)), float(seconds))

    def during(self, clients: int, action: Callable[[], object]) -> Run:
        """After the warm-up, `clients` connections search for as long as `action` takes."""
        calls, start, end = self._run(clients, action, extra=0)
        whole = Run(calls, len(calls), int(np.sum(calls["rows"] < 0)), (end - start) / 1e9)
        return whole.between(start / 1e9, end / 1e9)

    def for_seconds(self, clients: int, seconds: float) -> Run:
        return self.during(clients, lambda: time.sleep(seconds))

    def _run(
        self, clients: int, action: Callable[[], object], extra: int
    ) -> tuple[Calls, int, int]:
        if not self.program.exists():
            raise UserError(f"{self.program} is missing; build with -DGPUIVFPQ_BENCH=ON")
        conninfo = make_conninfo(self.cluster.conninfo(), application_name=APPLICATION_NAME)
        command = [self.program, conninfo, self.statement, self.k, clients, extra]
        command += [word for setting in self.settings.items() for word in setting]
        pipe = subprocess.PIPE
        with subprocess.Popen([str(word) for word in command], stdin=pipe, stdout=pipe) as process:
            assert process.stdin and process.stdout
            try:
                process.stdin.write(
                    struct.pack("II", len(self.parameters), self.parameters.itemsize)
                )
                process.stdin.write(self.parameters.tobytes())
                process.stdin.flush()
                if process.stdout.readline() != b"ready\n":
                    raise UserError("bench_client could not start")
                time.sleep(self.warm_up)
                start = time.monotonic_ns()
                action()
                end = time.monotonic_ns()
                process.stdin.close()
                output = process.stdout.read()
            except BaseException:
                process.kill()
                raise
        if process.returncode != 0:
            raise UserError(f"bench_client ended with status {process.returncode}")
        header = [("start", "i8"), ("latency", "i8"), ("query", "i4"), ("rows", "i4")]
        calls = np.frombuffer(output, np.dtype([*header, ("ids", "i4", (self.k,))]))
        return calls[np.argsort(calls["start"])], start, end
