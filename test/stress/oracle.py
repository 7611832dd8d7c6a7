"""Compares the table with the model, and every kind of search with a table scan."""

import math
from collections import Counter
from contextlib import contextmanager

from . import schema
from .report import ROWS_LOST, WRONG_ANSWERS, FaultError

EVERY_ROW = 1_000_000  # As a LIMIT; without one, the planner may sort instead.


@contextmanager
def snapshot(connection):
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        # TRUNCATE takes rows even from older snapshots, so the lock comes first.
        connection.execute("LOCK items IN ACCESS SHARE MODE")
        yield


def compare_rows(found, expected, what):
    found, expected = Counter(found), Counter(expected)
    if missing := list(expected - found):
        raise FaultError(ROWS_LOST, f"{what} lacks {missing[:5]}", len(missing))
    if extra := list(found - expected):
        raise FaultError(WRONG_ANSWERS, f"{what} also has {extra[:5]}")


def compare_nearest(found, truth, limit, what):
    """Takes pairs of a row and its distance. Rows at equal distances may come in any order."""
    if limit >= len(truth):
        compare_rows(found, truth, what)
    if len(set(found) & set(truth)) < len(found):
        raise FaultError(WRONG_ANSWERS, f"{what} repeats or invents rows: {found[:20]}")
    nearest = sorted(truth, key=lambda pair: math.inf if pair[1] is None else pair[1])[:limit]
    if [distance for _, distance in found] != [distance for _, distance in nearest]:
        missing = list(set(nearest) - set(found))
        raise FaultError(WRONG_ANSWERS, f"{what} is out of order, or lacks {missing[:5]}")


def check_table(connection, model):
    expected = model.rows(schema.read_ledger(connection))
    found = connection.execute(f"SELECT {', '.join(schema.Row._fields)} FROM items").fetchall()
    compare_rows(found, expected, "the table")


def check_index(connection, index):
    connection.execute(f"SELECT gpuivfpq_check('{index.name}')")


class Search:
    """Searches around one point. The rows that meet `condition` must hold still meanwhile."""

    def __init__(self, connection, index, near, condition="true"):
        self._connection = connection
        self._index = index
        self._near = near
        self._distance = f"embedding {index.operator} vector_for({near})"
        self._select = f"SELECT ctid, {self._distance} FROM items WHERE {condition}"
        # No index can test a condition on this subquery's result.
        self._truth = connection.execute(
            f"SELECT ctid, distance FROM (SELECT ctid, *, {self._distance} distance FROM items "
            f"OFFSET 0) scan WHERE {condition}"
        ).fetchall()

    def ordered(self, limit, pause=None):
        query = f"{self._select} ORDER BY 2 LIMIT {limit}"
        compare_nearest(self._fetch(query, pause), self._truth, limit, query)

    def within(self, rank, pause=None):
        """A range search that reaches as far as the row of this rank."""
        measured = [pair for pair in self._truth if pair[1] is not None]
        radius = max(sorted(distance for _, distance in measured)[:rank], default=1.0)
        query = f"{self._select} AND {self._distance} <= '{radius!r}'::float8"
        expected = [pair for pair in measured if pair[1] <= radius]
        compare_rows(self._fetch(query, pause), expected, query)

    def batch(self, limit):
        """gpuivfpq_search, which takes no condition."""
        searches = [self, Search(self._connection, self._index, self._near + 1)]
        queries = ", ".join(f"vector_for({search._near})" for search in searches)
        query = f"SELECT * FROM gpuivfpq_search('{self._index.name}', ARRAY[{queries}], {limit})"
        rows = sorted(self._connection.execute(query))
        for number, search in enumerate(searches, 1):
            found = [(tid, distance) for of, _, tid, distance in rows if of == number]
            truth = [pair for pair in search._truth if pair[1] is not None]
            compare_nearest(found, truth, limit, query)

    def _fetch(self, query, pause):
        """With `pause`, reads through a cursor, and calls it while that is open."""
        execute = self._connection.execute
        plan = str(execute(f"EXPLAIN (COSTS OFF) {query}").fetchall())
        if "Index Scan" not in plan:
            raise AssertionError(f"{query} does not use an index: {plan}")
        if pause is None:
            return execute(query).fetchall()
        execute(f"DECLARE walk CURSOR FOR {query}")
        found = []
        for count in (3, 150):
            found += execute(f"FETCH {count} FROM walk")
            pause()
        found += execute("FETCH ALL FROM walk")
        execute("CLOSE walk")
        return found
