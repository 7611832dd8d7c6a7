"""A data set that is too large to hold, so its rows are read one chunk at a time."""

from collections.abc import Iterator
from typing import Protocol

from bench.datasets.dataset import Vectors


class StreamedDataset(Protocol):
    """Worker processes get a pickled copy, so it must be small. Distances are Euclidean."""

    @property
    def name(self) -> str: ...

    @property
    def rows(self) -> int: ...

    @property
    def dimensions(self) -> int: ...

    def queries(self, count: int) -> Vectors:
        """Returns vectors that are not among the rows. A larger count only adds to the end."""

    def chunks(self, starts: range) -> Iterator[Vectors]:
        """For each start, yields `starts.step` rows from there, or fewer at the end of the set."""
