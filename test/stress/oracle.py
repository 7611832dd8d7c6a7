"""Compares the table with the model, and every kind of search with a table scan."""

import math
from collections import Counter
from contextlib import contextmanager

from differential.plans import EXACT_SCAN, RANGE_SEARCH, TOP_K_NODE, vector_scans

from scripts.cluster import scalar

from . import schema
from .report import ROWS_LOST, WRONG_ANSWERS, FaultError

EVERY_ROW = 1_000_000  # A LIMIT above the table's size.


@contextmanager
def snapshot(connection):
    with connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        # TRUNCATE takes rows even from older snapshots, so the lock comes first.
        connection.execute("LOCK items IN ACCESS SHARE MODE")
        yield


@contextmanager
def low_recall(connection):
    """Makes a scan find many rows after farther ones. Use it within a transaction."""
    connection.execute("SET LOCAL gpuivfpq.target_recall = 0.1; SET LOCAL gpuivfpq.probes = 1")
    yield
    connection.execute("RESET gpuivfpq.target_recall; RESET gpuivfpq.probes")


def compare_rows(found, expected, what):
    found, expected = Counter(found), Counter(expected)
    if missing := list(expected - found):
        raise FaultError(ROWS_LOST, f"{what} lacks {missing[:5]}", len(missing))
    if extra := list(found - expected):
        raise FaultError(WRONG_ANSWERS, f"{what} also has {extra[:5]}")


def by_distance(pair):
    return math.inf if pair[1] is None else pair[1]


def compare_top_k(found, truth, limit, what):
    """Checks all that even an approximate top-k promises. Takes pairs of a row and its distance."""
    if limit >= len(truth):
        compare_rows(found, truth, what)
    if len(set(found) & set(truth)) < len(found):
        raise FaultError(WRONG_ANSWERS, f"{what} repeats or invents rows: {found[:20]}")
    if len(found) != min(limit, len(truth)):
        raise FaultError(WRONG_ANSWERS, f"{what} gives {len(found)} of {len(truth)} rows")
    if found != sorted(found, key=by_distance):
        raise FaultError(WRONG_ANSWERS, f"{what} is out of order: {found[:20]}")


def compare_nearest(found, truth, limit, what):
    """Checks an exact top-k. Rows at equal distances may come in any order."""
    compare_top_k(found, truth, limit, what)
    nearest = sorted(truth, key=by_distance)[:limit]
    if [distance for _, distance in found] != [distance for _, distance in nearest]:
        missing = list(set(nearest) - set(found))
        raise FaultError(WRONG_ANSWERS, f"{what} lacks {missing[:5]}")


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
        self._condition = condition
        self._select = f"SELECT ctid, {self._distance} FROM items WHERE {condition}"
        # No index can test a condition on this subquery's result.
        self._truth = connection.execute(
            f"SELECT ctid, distance FROM (SELECT ctid, *, {self._distance} distance FROM items "
            f"OFFSET 0) scan WHERE {condition}"
        ).fetchall()

    def top_k(self, limit, pause=None, exact=True):
        self._check_top_k(f"{self._select} ORDER BY 2 LIMIT {limit}", limit, pause, exact)

    def joined_top_k(self, limit, exact=True):
        """The join sleeps after about five of the scan's rows, so a training can end meanwhile."""
        # An untrained index hands every row to the join, so a large table needs a longer period.
        period = max(1, min(limit, len(self._truth)) // 5, len(self._truth) // 1000)
        query = (
            f"SELECT ctid, {self._distance} FROM items, "
            f"row_after_sleep(CASE id % {period} WHEN 0 THEN 0.01 ELSE 0 END) "
            f"WHERE {self._condition} ORDER BY 2 LIMIT {limit}"
        )
        self._check_top_k(query, limit, None, exact)

    def every_row(self, pause=None):
        """A cursor with no LIMIT, which is exact whatever the target."""
        query = f"{self._select} ORDER BY 2"
        with low_recall(self._connection):
            found = self._fetch(query, EXACT_SCAN, pause or (lambda: None))
        compare_nearest(found, self._truth, EVERY_ROW, query)

    def within(self, rank, pause=None):
        """A range search that reaches as far as the row of this rank."""
        measured = [pair for pair in self._truth if pair[1] is not None]
        radius = max(sorted(distance for _, distance in measured)[:rank], default=1.0)
        query = f"{self._select} AND {self._distance} <= '{radius!r}'::float8"
        expected = [pair for pair in measured if pair[1] <= radius]
        compare_rows(self._fetch(query, RANGE_SEARCH, pause), expected, query)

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

    def _check_top_k(self, query, limit, pause, exact):
        if exact:
            compare_nearest(self._fetch(query, TOP_K_NODE, pause), self._truth, limit, query)
        else:
            with low_recall(self._connection):
                compare_top_k(self._fetch(query, TOP_K_NODE, pause), self._truth, limit, query)

    def _fetch(self, query, scan, pause):
        """With `pause`, reads through a cursor, and calls it while that is open."""
        execute = self._connection.execute
        statement = query if pause is None else f"DECLARE walk CURSOR FOR {query}"
        plan = scalar(self._connection, f"EXPLAIN (FORMAT JSON) {statement}")[0]["Plan"]
        # A standby does not use an index that was rebuilt after its snapshot was taken.
        if vector_scans(plan) != {scan} and (
            vector_scans(plan) or not scalar(self._connection, "SELECT pg_is_in_recovery()")
        ):
            raise AssertionError(f"{statement} does not use the {scan}: {plan}")
        if pause is None:
            return execute(statement).fetchall()
        execute(statement)
        found = []
        for count in (3, 150):
            found += execute(f"FETCH {count} FROM walk")
            pause()
        found += execute("FETCH ALL FROM walk")
        execute("CLOSE walk")
        return found
