"""Finds the true neighbours of some queries by brute force, among rows that arrive in chunks."""

import numpy as np
from numpy.typing import NDArray

from bench.database.client import Calls
from bench.datasets.dataset import Vectors


class NearestRows:
    """For each query, the k rows seen so far that are nearest by Euclidean distance.

    A row's score is `query . row - |row|^2 / 2`, which is higher for a nearer row.
    """

    def __init__(self, queries: Vectors, k: int) -> None:
        self.queries = queries
        self.k = k
        self.ids = np.full((len(queries), k), -1, np.int64)  # [query][rank], nearest first
        self._scores = np.full((len(queries), k), -np.inf, np.float32)  # [query][rank]

    def add(self, rows: Vectors, first_id: int) -> None:
        """Considers rows with consecutive ids."""
        scores = self.queries @ rows.T  # [query][row]
        scores -= np.einsum("ij,ij->i", rows, rows) / 2
        kth_scores = self._scores[:, -1]
        for query in np.flatnonzero(scores.max(axis=1) > kth_scores):
            nearer = np.flatnonzero(scores[query] > kth_scores[query])
            self._keep_best(int(query), first_id + nearer, scores[query, nearer])

    def merge(self, other: "NearestRows") -> None:
        """Considers the rows that `other` found for the same queries, among different rows."""
        for query in range(len(self.queries)):
            self._keep_best(query, other.ids[query], other._scores[query])

    def kth_distances(self) -> NDArray[np.float64]:
        squared_norms = np.square(self.queries, dtype=np.float64).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(squared_norms - 2 * self._scores[:, -1], 0)))

    def recall(self, calls: Calls) -> float:
        """Returns the mean share of the true neighbours that the calls returned."""
        found = self.ids[calls["query"], :, None] == calls["ids"][:, None, :]
        return float(found.any(axis=2).mean())

    def _keep_best(self, query: int, ids: NDArray[np.int64], scores: NDArray[np.float32]) -> None:
        ids = np.concatenate([self.ids[query], ids])
        scores = np.concatenate([self._scores[query], scores])
        best = np.argsort(-scores)[: self.k]
        self.ids[query], self._scores[query] = ids[best], scores[best]
