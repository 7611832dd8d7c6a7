"""Runs SQL in a thread, so that the caller can watch it or cancel it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from psycopg.errors import QueryCanceled

from scripts.cluster import Connection

_CANCEL_AGAIN_SECONDS = 0.1


class BackgroundStatement:
    """Starts `work`, which uses `connection`. As a context manager, it cancels what is left."""

    def __init__(self, connection: Connection, work: Callable[[], object]) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1)
        self._future = self._thread.submit(work)

    def __enter__(self) -> "BackgroundStatement":
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def finished_within(self, seconds: float) -> bool:
        return bool(wait([self._future], seconds).done)

    def cancel(self) -> float | None:
        """Returns the seconds until the work had stopped, or None if it ran to its end.

        Any other error of the work is raised here.
        """
        start = time.perf_counter()
        # A server ignores a cancel that arrives between two statements, so it is repeated.
        while not self._future.done():
            self._connection.cancel()
            self.finished_within(_CANCEL_AGAIN_SECONDS)
        self._thread.shutdown()
        try:
            self._future.result()
        except QueryCanceled:
            return time.perf_counter() - start
        return None
