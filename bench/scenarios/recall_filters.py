"""The filters under which recall is compared with its target, and the tables that they need.

A placement puts the rows in an order, and numbers them in documents of ten. A filter passes a range
of documents, so one set of columns serves every selectivity. A way is the SQL that asks for it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bench.database.client import Client
from bench.database.table import Columns, Table
from bench.datasets.dataset import Vectors
from bench.datasets.regions import rank_by_region
from bench.harness.ground_truth import GroupFilter

FILTER_COLUMN, UNINDEXED, B_TREE, JOIN = WAYS = ("filter-column", "unindexed", "b-tree", "join")
RANDOM, OTHER_TOPIC, NOT_OWN_TOPIC = PLACEMENTS = ("random", "other-topic", "not-own-topic")

_ORDERS = {RANDOM: "shuffled", OTHER_TOPIC: "by_topic", NOT_OWN_TOPIC: "by_topic"}
_COLUMN_SUFFIXES = {FILTER_COLUMN: "stored", UNINDEXED: "plain", B_TREE: "keyed", JOIN: "keyed"}

_ROWS_PER_DOCUMENT = 10
_MIN_DOCUMENTS = 2  # A filter passes at least this many.
_OWN_TOPIC_SHARE = 0.1  # The share of the rows that NOT_OWN_TOPIC leaves out.
_OWN_TOPIC_SAMPLE = 20_000  # A query's own topic is that of the nearest among so many rows.
_ROWS_PER_MEAN = 100  # A topic's mean is that of at most about this many of its rows.
_QUERY_BATCH = 256


def _column(placement: str, way: str) -> str:
    return f"{_ORDERS[placement]}_{_COLUMN_SUFFIXES[way]}"


def columns(rows: Vectors, metric: str) -> Columns:
    """Returns each row's document in both orders. Every kind of index has its own copy."""
    ranks = {
        RANDOM: np.random.default_rng(2).permutation(len(rows)),
        OTHER_TOPIC: rank_by_region(rows, metric),
    }
    return {
        _column(placement, way): rank // _ROWS_PER_DOCUMENT
        for placement, rank in ranks.items()
        for way in WAYS
    }


def filter_columns() -> list[str]:
    """Returns the columns that the vector index must have for FILTER_COLUMN."""
    return [_column(placement, FILTER_COLUMN) for placement in (RANDOM, OTHER_TOPIC)]


def schema_statements(rows: int) -> list[str]:
    """Returns the statements that prepare B_TREE and JOIN, once `items` is loaded."""
    return [
        *(f"CREATE INDEX ON items ({_column(each, B_TREE)})" for each in (RANDOM, OTHER_TOPIC)),
        "CREATE UNLOGGED TABLE documents AS SELECT document, document AS position"
        f" FROM generate_series(0, {(rows - 1) // _ROWS_PER_DOCUMENT}) AS document",
        "ALTER TABLE documents ADD PRIMARY KEY (document)",
        "CREATE INDEX ON documents (position)",
        "VACUUM (ANALYZE) documents",
    ]


@dataclass(frozen=True)
class Selection:
    """The rows that pass for each query. A group is a range of `documents` documents."""

    placement: str
    documents: int
    groups: GroupFilter

    @property
    def passing_rows(self) -> int:
        in_group = int(np.sum(self.groups.of_rows == 0))
        return len(self.groups.of_rows) - in_group if self.groups.negated else in_group

    @property
    def name(self) -> str:
        return f"{100 * self.passing_rows / len(self.groups.of_rows):.2g}% {self.placement}"

    def ways(self, wanted: Sequence[str]) -> list[str]:
        """A negated range is no condition for a filter column, so that way does not apply."""
        return [way for way in wanted if not (self.groups.negated and way == FILTER_COLUMN)]

    def apply(self, client: Client, table: Table, way: str) -> Client:
        """Returns the client with this filter in its statement. $2 is the range's start."""
        column = _column(self.placement, way)
        tested, join = (
            ("position", f"documents ON document = {column}") if way == JOIN else (column, "")
        )
        between = "NOT BETWEEN" if self.groups.negated else "BETWEEN"
        condition = f"{tested} {between} $2 AND $2 + {self.documents - 1}"
        client = replace(client, statement=table.search_statement(client.k, condition, join))
        return client.with_second((self.documents * self.groups.of_queries).astype(">i4"))


def _distance_scores(points: Vectors, queries: Vectors) -> Iterator[Vectors]:
    """For each query, yields a score for each point that rises with its Euclidean distance."""
    half_squares = np.square(points).sum(axis=1) / 2
    for start in range(0, len(queries), _QUERY_BATCH):
        yield from half_squares - queries[start : start + _QUERY_BATCH] @ points.T


def _own_groups(rows: Vectors, of_rows: NDArray[np.integer], queries: Vectors) -> list[int]:
    """Returns the group of each query's nearest row, among a sample of the rows."""
    step = math.ceil(len(rows) / _OWN_TOPIC_SAMPLE)
    return [of_rows[step * each.argmin()] for each in _distance_scores(rows[::step], queries)]


def _far_groups(
    rows: Vectors, of_rows: NDArray[np.integer], count: int, queries: Vectors
) -> list[int]:
    """For each query, draws from the farther half of the first `count` groups, by their means."""
    random = np.random.default_rng(7)
    members = np.argsort(of_rows, kind="stable")[: np.sum(of_rows < count)].reshape(count, -1)
    members = members[:, :: max(1, members.shape[1] // _ROWS_PER_MEAN)]
    means = np.array([rows[ids].mean(axis=0, dtype=np.float32) for ids in members])
    return [
        random.choice(each.argsort()[count // 2 :]) for each in _distance_scores(means, queries)
    ]


def _select(
    rows: Vectors, documents: NDArray[np.integer], queries: Vectors, placement: str, size: int
) -> Selection:
    of_rows = documents // size
    full_groups = max(1, len(rows) // (size * _ROWS_PER_DOCUMENT))
    if placement == RANDOM:
        asked = np.random.default_rng(7).integers(full_groups, size=len(queries))
    elif placement == OTHER_TOPIC:
        asked = np.array(_far_groups(rows, of_rows, full_groups, queries))
    else:
        asked = np.array(_own_groups(rows, of_rows, queries))
    return Selection(placement, size, GroupFilter(of_rows, asked, placement == NOT_OWN_TOPIC))


def selections(
    rows: Vectors,
    table_columns: Mapping[str, NDArray[np.integer]],
    queries: Vectors,
    placements: Sequence[str],
    shares: Sequence[float],
) -> Iterator[Selection]:
    """Yields a selection for each placement and share. NOT_OWN_TOPIC has a share of its own."""
    for placement in placements:
        documents = table_columns[_column(placement, UNINDEXED)]
        sizes = (
            max(_MIN_DOCUMENTS, round(share * len(rows) / _ROWS_PER_DOCUMENT))
            for share in ([_OWN_TOPIC_SHARE] if placement == NOT_OWN_TOPIC else shares)
        )
        for size in dict.fromkeys(sizes):
            yield _select(rows, documents, queries, placement, size)
