"""Runs numpy work in several processes at once."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_WORKER_ENVIRONMENT = {
    # Otherwise the matrix library of every process would start a thread for every core.
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Otherwise glibc would return each large array to the kernel, and fault the next one in.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets the variables for a while, so that a server that starts later does not inherit them."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def map_in_workers(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Runs each task in a new process with one thread. `work` and the tasks are pickled."""
    with (
        _environment(_WORKER_ENVIRONMENT),
        ProcessPoolExecutor(len(tasks), multiprocessing.get_context("spawn")) as pool,
    ):
        try:
            return list(pool.map(work, tasks))
        except BaseException:
            for process in multiprocessing.active_children():
                process.terminate()  # Leaving the pool would wait for the other tasks.
            raise
