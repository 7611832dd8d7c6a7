"""Finds the true neighbours by brute force outside the database, and evaluates answers by them."""

import contextlib
import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bench import Figures
from bench.database.client import Calls
from bench.datasets.dataset import Dataset, Vectors, lengths_of
from bench.system import host
from bench.system.child_process import in_child_process
from scripts.command_line import UserError

# Candidates are chosen in single precision, with this many to spare, and ranked in double.
_SPARE_CANDIDATES = 16

# The server sums in single precision, so it may swap rows whose distances are this close, relative
# to the size of the terms.
_ROUNDING = 1e-5

# The same bound for the search in double precision.
_DOUBLE_ROUNDING = 1e-13

# With fewer multiplications than this, numpy finishes before torch would have loaded.
_MIN_GPU_MULTIPLICATIONS = 1e11

_BLOCK_QUERIES = 512
_BLOCK_ROWS = 32_768


_Floats = NDArray[np.floating]
_Precision = type[np.floating]


def _score_terms(rows: Vectors, metric: str, precision: _Precision) -> tuple[_Floats, _Floats]:
    """Returns a scale and an offset for each row.

    The score `(query . row) * scale + offset` orders the rows as the distance does.
    """
    squares = np.einsum("ij,ij->i", rows, rows, dtype=precision)
    ones = np.ones_like(squares)
    if metric == "l2":
        return -2 * ones, squares
    return (-1 / np.sqrt(squares) if metric == "cosine" else -ones), 0 * ones


def nearest_first(rows: Vectors, point: Vectors, metric: str) -> NDArray[np.intp]:
    scale, offset = _score_terms(rows, metric, np.float64)
    products = np.einsum("ij,j->i", rows, point, dtype=np.float64)
    return np.argsort(products * scale + offset, kind="stable")


def _batches(queries: Vectors, size: int) -> list[Vectors]:
    return np.split(queries, range(size, len(queries), size))


def _nearest_on_cpu(
    queries: _Floats, rows: Vectors, terms: tuple[_Floats, _Floats], count: int
) -> NDArray[np.int64]:
    """Goes through the rows in blocks, and sorts only the few that beat a query's best so far."""

    def scores_of(part: slice) -> _Floats:
        scores = queries @ rows[part].astype(queries.dtype, copy=False).T
        scores *= terms[0][part]
        scores += terms[1][part]
        return scores

    numbers, places = np.arange(len(queries)), np.arange(count)
    ids, best = np.tile(places, (len(queries), 1)), scores_of(slice(count))
    start = count
    while start < len(rows):
        scores = scores_of(slice(start, start + min(start, _BLOCK_ROWS)))
        better = np.flatnonzero(scores < best.max(axis=1, keepdims=True))
        query, row = np.divmod(better, scores.shape[1])
        pooled_queries = np.append(numbers.repeat(count), query)
        pooled = np.append(best, scores[query, row])
        order = np.lexsort((pooled, pooled_queries))
        kept = order[np.searchsorted(pooled_queries[order], numbers)[:, None] + places]
        ids, best = np.append(ids, start + row)[kept], pooled[kept]
        start += scores.shape[1]
    return ids


def _candidates(
    dataset: Dataset, metric: str, count: int, precision: _Precision
) -> NDArray[np.int64]:
    """Returns the ids of the nearest rows as [query][count], in no order."""
    terms = _score_terms(dataset.rows, metric, precision)
    torch = None
    multiplications = dataset.rows.size * len(dataset.queries)
    if precision is np.float32 and multiplications > _MIN_GPU_MULTIPLICATIONS:
        with contextlib.suppress(ImportError):
            import torch  # type: ignore[no-redef]

    found = []
    if torch is not None and torch.cuda.is_available():
        rows, scale, offset = (torch.from_numpy(array).cuda() for array in (dataset.rows, *terms))
        most_scores = min(2**29, torch.cuda.mem_get_info()[0] // 32)
        for batch in _batches(dataset.queries, max(1, most_scores // len(rows))):
            scores = torch.addcmul(offset, torch.from_numpy(batch).cuda() @ rows.T, scale)
            found.append(scores.topk(count, largest=False).indices.cpu().numpy())
    else:
        for batch in _batches(dataset.queries, _BLOCK_QUERIES):
            found.append(_nearest_on_cpu(batch.astype(precision), dataset.rows, terms, count))
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class GroupFilter:
    """A filter that a row passes for the queries of its own group, or if `negated` for all others.

    Some row passes for every query.
    """

    of_rows: NDArray[np.integer]
    of_queries: NDArray[np.integer]
    negated: bool = False


def _candidates_within(
    groups: GroupFilter, dataset: Dataset, metric: str, count: int, precision: _Precision
) -> NDArray[np.int64]:
    """Like `_candidates`, among the rows that pass. Pads with -1 where too few do."""
    found = np.full((len(dataset.queries), count), -1)
    for group in np.unique(groups.of_queries):
        ids = np.flatnonzero((groups.of_rows == group) != groups.negated)
        in_group = groups.of_queries == group
        part = replace(dataset, rows=dataset.rows[ids], queries=dataset.queries[in_group])
        found[in_group, : len(ids)] = ids[
            _candidates(part, metric, min(count, len(ids)), precision)
        ]
    return found


@dataclass(frozen=True)
class Summary:
    """The quality of a run's answers. Each query counts once, by its first answer."""

    queries: int
    recall: float
    recall_error: float | None  # The standard error of that mean, unless there is only one query.
    malformed: int
    short: int

    def recall_figures(self) -> Figures:
        return {"recall": self.recall, "recall_queries": self.queries}


@dataclass(frozen=True)
class Evaluation:
    """How each call's answer compares with the ground truth. Every array has one element a call.

    An answer is `malformed` unless it is k different rows in distance order, and `short` if it has
    fewer than k rows. Where fewer than k rows pass the filter, their number takes the place of k. A
    call that ended in an error is neither. An answer `violates_filter` if any of its rows fails it.
    """

    query: NDArray[np.int32]
    recall: NDArray[np.float64]
    malformed: NDArray[np.bool_]
    short: NDArray[np.bool_]
    violates_filter: NDArray[np.bool_]

    def summary(self) -> Summary:
        _, first = np.unique(self.query, return_index=True)
        recalls, count = self.recall[first], len(first)
        return Summary(
            queries=count,
            recall=float(recalls.mean()),
            recall_error=float(recalls.std(ddof=1) / count**0.5) if count > 1 else None,
            malformed=int(self.malformed[first].sum()),
            short=int(self.short[first].sum()),
        )


def _tie_width(dimensions: int) -> float:
    """Returns the largest gap between distances that the server swaps, relative to the terms.

    `_ROUNDING` is a safe bound, and this is a close one, because it adds to the recall. pgvector
    was seen to swap rows 1.4 units of rounding apart at 384 dimensions, and 3.5 at 4,096.
    """
    return float(np.finfo(np.float32).eps) * (2 + math.sqrt(dimensions) / 32)


def _distinct(ids: NDArray[np.integer], counted: NDArray[np.bool_]) -> NDArray[np.intp]:
    steps = np.diff(np.sort(np.where(counted, ids, -1)), prepend=-1)
    return np.asarray(np.count_nonzero(steps, axis=1))


class GroundTruth:
    def __init__(
        self, dataset: Dataset, metric: str, k: int, groups: GroupFilter | None = None
    ) -> None:
        if k > len(dataset.rows):
            raise UserError(f"k is {k}, and there are only {len(dataset.rows)} rows")
        if metric == "cosine" and not all(
            vectors.any(axis=1).all() for vectors in (dataset.rows, dataset.queries)
        ):
            raise UserError("a vector of zeros has no cosine distance; use --metric l2")
        self._dataset = dataset
        self._metric = metric
        self._k = k
        self._groups = groups
        distances, tolerance = self._search(np.arange(len(dataset.queries)), np.float32)
        # For each query, how much nearer than the k-th neighbour a missed row can be.
        self._uncertainty = tolerance.max(axis=1)
        if metric == "l2":
            # A score is the difference of terms that can be far larger than the distance. Where
            # their rounding reaches past the spare candidates, a neighbour may have been missed.
            kth, last = np.sort(distances)[:, [k - 1, -1]].T
            kth = np.where(np.isfinite(kth), kth, 0)
            terms = np.square(lengths_of(dataset.queries) + np.sqrt(kth))
            if len(unsure := np.flatnonzero((kth > 0) & (last - kth < _ROUNDING * terms))):
                distances[unsure], tolerance[unsure] = self._search(unsure, np.float64)
            self._uncertainty = _DOUBLE_ROUNDING * terms
        self._true_distances = np.sort(distances)[:, :k]
        self._nearest_distances = np.min(distances - tolerance, axis=1)

    def _search(
        self, queries: NDArray[np.integer], precision: _Precision
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns `_distances` to these queries' candidates, infinite where too few rows pass."""
        dataset = replace(self._dataset, queries=self._dataset.queries[queries])
        count = min(self._k + _SPARE_CANDIDATES, len(dataset.rows))
        find = _candidates
        if groups := self._groups:
            find = partial(
                _candidates_within, replace(groups, of_queries=groups.of_queries[queries])
            )
        candidates = in_child_process(lambda: find(dataset, self._metric, count, precision))
        distances, tolerance = self._distances(queries, candidates)
        distances[candidates < 0] = np.inf
        return distances, tolerance

    def nearest_distances(self) -> NDArray[np.float64]:
        """Returns each query's distance to its nearest row, as the SQL operator would give it.

        The tolerance for rounding is subtracted, so the server computes no smaller distance.
        """
        return np.asarray(
            np.sqrt(self._nearest_distances) if self._metric == "l2" else self._nearest_distances
        )

    def at(self, k: int) -> "GroundTruth":
        """Returns this ground truth for another k, which must not be larger."""
        smaller = copy.copy(self)
        smaller._k = k
        return smaller

    def evaluate(self, calls: Calls) -> Evaluation:
        """A row counts towards recall if it is as near as the k-th neighbour, but for rounding."""
        # A long run repeats its answers, and each needs to be evaluated only once.
        answers = np.column_stack([calls["query"], calls["ids"]])
        keys = answers.view(f"V{answers.itemsize * answers.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        queries, ids = answers[first, 0], answers[first, 1:]

        valid = (ids >= 0) & (ids < len(self._dataset.rows))
        distances, tolerance = self._distances(queries, np.where(valid, ids, 0))
        violates_filter = np.zeros_like(valid)
        if groups := self._groups:
            query_groups = groups.of_queries[queries, None]
            in_group = groups.of_rows[np.where(valid, ids, 0)] == query_groups
            violates_filter = valid & (in_group == groups.negated)
        valid &= ~violates_filter

        true_distances = self._true_distances[queries, : self._k]
        expected_rows = np.isfinite(true_distances).sum(axis=1)
        kth = self._true_distances[queries, expected_rows - 1, None]
        # The distances come from the data set, so this holds whatever rows the table has.
        limit = kth - self._uncertainty[queries, None]
        nearer = _distinct(ids, valid & (distances + tolerance < limit))
        if len(beaten := queries[nearer > (true_distances < limit).sum(axis=1)]):
            raise UserError(
                "the ground truth is wrong, so recall cannot be measured: an answer to query "
                f"{beaten[0]} has nearer rows than brute force found"
            )

        allowance = tolerance / _ROUNDING * _tie_width(self._dataset.dimensions)
        near = valid & (distances <= kth + allowance)
        # An answer of more than k rows, as bench.engine has, can have more than k ties.
        recall = np.minimum(_distinct(ids, near) / expected_rows, 1)
        in_order = (np.diff(distances) >= -tolerance[:, 1:]) | ~valid[:, 1:]
        well_formed = (_distinct(ids, valid) == expected_rows) & in_order.all(axis=1)
        answered = calls["rows"] >= 0
        return Evaluation(
            query=calls["query"],
            recall=recall[which],
            malformed=answered & ((calls["rows"] != expected_rows[which]) | ~well_formed[which]),
            short=answered & (calls["rows"] < expected_rows[which]),
            violates_filter=violates_filter[which].sum(axis=1) > 0,
        )

    def _distances(
        self, queries: NDArray[np.integer], ids: NDArray[np.integer]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns the distances from queries[i] to the rows ids[i], and their tolerances.

        Euclidean distances are squared.
        """
        distances, magnitudes = np.empty(ids.shape), np.ones(ids.shape)
        step = max(1, 2**19 // (ids.shape[1] * self._dataset.dimensions))

        def fill(start: int) -> None:
            part = slice(start, start + step)
            query = self._dataset.queries[queries[part]].astype(np.float64)[:, None]
            rows = self._dataset.rows[ids[part]].astype(np.float64)
            if self._metric == "l2":
                distances[part] = magnitudes[part] = np.square(rows - query).sum(axis=2)
                return
            products = (rows * query).sum(axis=2)
            lengths = np.linalg.norm(rows, axis=2) * np.linalg.norm(query, axis=2)
            if self._metric == "cosine":
                distances[part] = 1 - products / lengths
            else:
                distances[part], magnitudes[part] = -products, lengths

        with ThreadPoolExecutor(host.cores()) as pool:
            list(pool.map(fill, range(0, len(ids), step)))
        return distances, _ROUNDING * magnitudes
