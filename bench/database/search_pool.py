"""Sends each query once, from several processes, and collects what the index's scans report.

Unlike bench_client it times nothing. Its connections stay open from one set of queries to the next,
so that thousands of small sets cost little more than their searches.
"""

import multiprocessing
import re
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection as Pipe

import numpy as np
import psycopg
from numpy.typing import NDArray

from bench.database.client import Calls, Client, blank_calls
from bench.database.sessions import apply_settings, checked, connect
from scripts.cluster import Cluster, Connection
from scripts.command_line import UserError

# At the level DEBUG1, each scan sends a message with these counts.
_SCAN_COUNTS = re.compile(r"gpuivfpq scan of .*rows reranked (\d+), rows probed (\d+)")

_STATEMENT_NAME = b"search"


@dataclass(frozen=True)
class Answers:
    """The answers to some queries, and the work that they took in all."""

    calls: Calls
    scans: int
    rows_reranked: int
    rows_probed: int

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(
            np.concatenate([self.calls, other.calls]),
            self.scans + other.scans,
            self.rows_reranked + other.rows_reranked,
            self.rows_probed + other.rows_probed,
        )


class _Session:
    """One connection, which belongs to one process of the pool."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._messages: list[str] = []
        connection.add_notice_handler(
            lambda each: self._messages.append(each.message_primary or "")
        )

    def search(self, client: Client, seconds: float) -> Answers:
        """Sends the client's queries in order, and starts no further one after `seconds`."""
        server = self._connection.pgconn
        self._connection.execute("DISCARD ALL")
        apply_settings(self._connection, {**client.settings, "client_min_messages": "debug1"})
        checked(server.prepare(_STATEMENT_NAME, client.statement.encode()))
        self._messages.clear()

        calls, sent = blank_calls(len(client.parameters), client.k), 0
        deadline = time.monotonic() + seconds
        while sent < len(calls) and (sent == 0 or time.monotonic() < deadline):
            values = client.values(sent)
            result = checked(server.exec_prepared(_STATEMENT_NAME, values, [1] * len(values), 1))
            ids = b"".join(result.get_value(row, 0) or b"" for row in range(result.ntuples))
            calls["rows"][sent] = result.ntuples
            calls["ids"][sent, : result.ntuples] = np.frombuffer(ids, ">i4")
            sent += 1

        counts = np.array(_SCAN_COUNTS.findall("\n".join(self._messages)), np.int64).reshape(-1, 2)
        reranked, probed = counts.sum(axis=0).tolist()
        return Answers(calls[:sent], len(counts), reranked, probed)


def _serve(cluster: Cluster, pipe: Pipe) -> None:
    """Answers each request with `Answers` or a `UserError`, until the pool ends the process."""
    session = None
    while True:
        client, seconds = pipe.recv()
        try:
            session = session or _Session(connect(cluster, {}))
            pipe.send(session.search(client, seconds))
        except (UserError, psycopg.Error) as error:
            pipe.send(UserError(f"a search failed: {error}"))


class SearchPool:
    """As a context manager, it ends its processes."""

    def __init__(self, cluster: Cluster, size: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipes: list[Pipe] = []
        self._processes = []
        for _ in range(size):
            own_end, other_end = context.Pipe()
            process = context.Process(target=_serve, args=(cluster, other_end), daemon=True)
            process.start()
            other_end.close()
            self._pipes.append(own_end)
            self._processes.append(process)

    def __enter__(self) -> "SearchPool":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join()

    def search(self, client: Client, queries: NDArray[np.intp], seconds: float) -> Answers:
        """Sends the client's queries with these numbers, or as many as start within `seconds`.

        Every process sends at least one, and no query is cut short.
        """
        size = min(len(self._pipes), len(queries))
        shares = [(self._pipes[i], queries[i::size]) for i in range(size)]
        for pipe, numbers in shares:
            pipe.send((replace(client, parameters=client.parameters[numbers]), seconds))
        try:
            replies: list[Answers | UserError] = [pipe.recv() for pipe, _ in shares]
        except EOFError:
            raise UserError("a process that sends searches has ended") from None
        parts = []
        for reply, (_, numbers) in zip(replies, shares, strict=True):
            if isinstance(reply, UserError):
                raise reply
            reply.calls["query"] = numbers[: len(reply.calls)]
            parts.append(reply)
        return sum(parts[1:], parts[0])
