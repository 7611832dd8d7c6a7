"""Drives bench_client (native/client.cpp), which sends the searches that are timed."""

import struct
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.conninfo import make_conninfo

from bench import Figures
from bench.database import plans
from scripts.cluster import Cluster
from scripts.command_line import UserError

APPLICATION_NAME = "bench_client"

# A call is one execution of a statement. Its record has its start and latency in nanoseconds, the
# query's number, the number of rows (-1 after an error), and k ids. Records are in order of start.
Calls = NDArray[np.void]


def _call_layout(k: int) -> np.dtype[np.void]:
    header = [("start", "i8"), ("latency", "i8"), ("query", "i4"), ("rows", "i4")]
    return np.dtype([*header, ("ids", "i4", (k,))])


def blank_calls(queries: int, k: int) -> Calls:
    """Makes a call of k rows for each query. The caller fills in the ids, which start as -1."""
    calls = np.zeros(queries, _call_layout(k))
    calls["query"], calls["rows"], calls["ids"] = np.arange(queries), k, -1
    return calls


def require_program(path: Path) -> None:
    if not path.exists():
        raise UserError(f"{path} is missing; build with -DGPUIVFPQ_BENCH=ON")


@dataclass(frozen=True)
class ClientRun:
    """The calls from one execution of bench_client, those of the warm-up included.

    `start` and `end` are the bounds of the timed part, as readings of `time.monotonic_ns`.
    """

    all_calls: Calls
    start: int
    end: int

    @cached_property
    def calls(self) -> Calls:
        """The calls that finished in the timed part."""
        finished = self.all_calls["start"] + self.all_calls["latency"]
        return self.all_calls.compress((finished > self.start) & (finished <= self.end))

    @property
    def errors(self) -> int:
        return int(np.sum(self.all_calls["rows"] < 0))

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9

    @property
    def per_second(self) -> float:
        """The rate of successful calls in the timed part.

        A call that crosses its start or end counts in proportion. Otherwise slow calls, which tend
        to finish together, would skew the rate.
        """
        calls = self.all_calls[self.all_calls["rows"] >= 0]
        began, ended = np.clip(
            [calls["start"], calls["start"] + calls["latency"]], self.start, self.end
        )
        return float(np.sum((ended - began) / calls["latency"])) / self.seconds

    def between(self, start: float, end: float) -> "ClientRun":
        """Returns this run with its timed part between two readings of `time.monotonic`."""
        return ClientRun(self.all_calls, int(start * 1e9), int(end * 1e9))

    def latency_ms(self, percentile: float) -> float:
        if len(self.calls) == 0:
            raise UserError(f"no search finished in {self.seconds:.1f} s; raise --seconds")
        return float(np.percentile(self.calls["latency"], percentile)) / 1e6


@dataclass(frozen=True)
class Client:
    """A statement to send repeatedly, and the server and settings to send it with.

    Each element of `parameters` is an encoded query, which becomes $1, or else has the fields
    "query" and "second", which become $1 and $2.
    """

    program: Path
    cluster: Cluster
    statement: str
    parameters: NDArray[Any]
    k: int
    warm_up: float
    settings: Mapping[str, str] = field(default_factory=dict)

    def with_second(self, values: NDArray[Any]) -> "Client":
        """Returns this client with a $2 for each query, given in the server's binary format."""
        pairs = np.empty(len(values), [("query", self.parameters.dtype), ("second", values.dtype)])
        pairs["query"], pairs["second"] = self.parameters, values
        return replace(self, parameters=pairs)

    def values(self, query: int) -> list[bytes]:
        """Returns the parameters of one query, from $1 on."""
        element, names = self.parameters[query : query + 1], self.parameters.dtype.names
        return [element[name].tobytes() for name in names] if names else [element.tobytes()]

    def require_plan(self, required: plans.Properties) -> list[Figures]:
        """Checks the plan of the first query, as `plans.require_plan` does."""
        values = self.values(0)
        return plans.require_plan(self.cluster, self.statement, values, self.settings, required)

    def each_query(self, count: int | None = None) -> ClientRun:
        """After the warm-up, one connection sends every query once, or `count` of them."""
        count = count or len(self.parameters)
        calls, _, _ = self._run(1, lambda: None, extra=count)
        first, last = calls[-count:][[0, -1]]
        return ClientRun(calls, int(first["start"]), int(last["start"] + last["latency"]))

    def once(self, clients: int) -> ClientRun:
        """With no warm-up, `clients` connections share the queries, and each is reported once.

        The timed part is from when every connection has had an answer until the last query starts.
        """
        rest = max(0, len(self.parameters) - clients)
        calls, _, _ = replace(self, warm_up=0)._run(clients, lambda: None, extra=rest)
        calls = calls[np.sort(np.unique(calls["query"], return_index=True)[1])]
        first, last = calls[:clients], calls[-1]
        start = int(np.max(first["start"] + first["latency"]))
        if start >= last["start"]:  # Too few queries leave no such part, so time them all.
            return ClientRun(
                calls, int(calls[0]["start"]), int(np.max(calls["start"] + calls["latency"]))
            )
        return ClientRun(calls, start, int(last["start"]))

    def during(self, clients: int, action: Callable[[], object]) -> ClientRun:
        """After the warm-up, `clients` connections search for as long as `action` takes."""
        return ClientRun(*self._run(clients, action, extra=0))

    def for_seconds(self, clients: int, seconds: float) -> ClientRun:
        return self.during(clients, lambda: time.sleep(seconds))

    def sequentially(self, seconds: float) -> ClientRun:
        """One connection searches for `seconds` after the warm-up.

        A call may take longer than that, so calls that cross the start or the end are timed too.
        """
        run = self.for_seconds(1, seconds)
        last = run.all_calls[-1]
        finished = int(last["start"] + last["latency"])
        return ClientRun(run.all_calls, min(run.start, finished - 1), finished)

    def _run(
        self, clients: int, action: Callable[[], object], extra: int
    ) -> tuple[Calls, int, int]:
        require_program(self.program)
        conninfo = make_conninfo(self.cluster.conninfo(), application_name=APPLICATION_NAME)
        fields = self.parameters.dtype
        second = ["--second", fields["second"].itemsize] if fields.names else []
        command = [self.program, *second, conninfo, self.statement, self.k, clients, extra]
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
        calls = np.frombuffer(output, _call_layout(self.k))
        return calls[np.argsort(calls["start"])], start, end
