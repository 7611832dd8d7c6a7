"""Sends queries until there are enough to tell whether their recall meets a target."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench import Figures
from bench.database.client import Calls, Client
from bench.database.search_pool import Answers, SearchPool

TOLERANCE = 0.005  # Recall may be this far below its target.

_STANDARD_ERRORS = 3  # A difference of this many is taken to be more than noise.
_MIN_QUERIES = 16  # The spread of fewer says too little about the error.

# The first batch has this many queries at k = 1. One query's recall varies less at a larger k, so
# the number falls with the root of k.
_FIRST_BATCH = 1000


@dataclass(frozen=True)
class Sample:
    """The answers to some queries for k rows at one target, and the recall of each."""

    answers: Answers
    recalls: NDArray[np.float64]
    k: int
    target: float

    @property
    def recall(self) -> float:
        return float(self.recalls.mean())

    @property
    def standard_error(self) -> float | None:
        count = len(self.recalls)
        return float(self.recalls.std(ddof=1) / count**0.5) if count > 1 else None

    @property
    def _surplus(self) -> float:
        """How far recall is above the lowest that is tolerated."""
        return round(self.recall - (self.target - TOLERANCE), 9)

    @property
    def is_clear(self) -> bool:
        """Whether recall is surely above the lowest that is tolerated, or surely below."""
        if self.standard_error is None or len(self.recalls) < _MIN_QUERIES:
            return False
        # Queries that all lose nothing show no spread, even if they are few. So the error counts as
        # at least that of rows which are missed independently, at the tolerated rate.
        missed = min(1 - self.target + TOLERANCE, 0.5)
        independent = math.sqrt(missed * (1 - missed) / (self.k * len(self.recalls)))
        return abs(self._surplus) >= _STANDARD_ERRORS * max(self.standard_error, independent)

    @property
    def mark(self) -> str:
        if self._surplus < 0:
            return "BELOW" if self.is_clear else "below?"
        return "" if self.is_clear else "met?"

    def figures(self) -> Figures:
        count = len(self.recalls)
        return {
            "k": self.k,
            "target": self.target,
            "recall": self.recall,
            "recall_error": self.standard_error,
            "recall_queries": count,
            "rows_probed_per_query": self.answers.rows_probed / count,
            "rows_reranked_per_query": self.answers.rows_reranked / count,
            "scans": self.answers.scans,
            "mark": self.mark,
        }


def sample(
    pool: SearchPool,
    client: Client,
    recalls_of: Callable[[Calls], NDArray[np.float64]],
    target: float,
    seconds: float = math.inf,
) -> Sample:
    """Doubles the queries until the verdict is clear, or queries or `seconds` run out.

    The client's settings must ask for the target.
    """
    deadline = time.monotonic() + seconds
    numbers = np.arange(len(client.parameters))
    end = math.ceil(_FIRST_BATCH / math.sqrt(client.k))
    answers = pool.search(client, numbers[:end], seconds)
    taken = Sample(answers, recalls_of(answers.calls), client.k, target)
    while not taken.is_clear and end < len(numbers) and time.monotonic() < deadline:
        answers = pool.search(client, numbers[end : 2 * end], deadline - time.monotonic())
        recalls = np.append(taken.recalls, recalls_of(answers.calls))
        taken = Sample(taken.answers + answers, recalls, client.k, target)
        end *= 2
    return taken
