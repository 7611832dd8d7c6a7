"""Generates queries whose rows, in any order, must be those that the reference gives."""

from dataclasses import dataclass

from . import schema
from .ordered import any_page
from .selections import selection


@dataclass
class UnorderedQuery:
    sql: str
    locks_rows = False
    table_to_lock = None


def unordered_query(choices):
    forms = {
        range_search: 4,
        range_join: 1,
        exists_in_range: 1,
        minimum: 1,
        aggregate_of_sorted_rows: 2,
        exists_in_sorted_rows: 2,
        in_sorted_rows: 1,
        set_operation: 1,
        count_of_top_k: 2,
    }
    return UnorderedQuery(choices.weighted(forms)(choices))


def sorted_rows(rows):
    return f"SELECT i.id, i.tenant {rows.clauses()} ORDER BY {rows.distance}"


def range_search(choices, center=None):
    rows = selection(choices, center, threshold_chance=1)
    return f"SELECT {', '.join(rows.keys)}, {rows.distance} {rows.clauses()}"


def range_join(choices):
    return (
        f"SELECT p.id, near.* FROM probes p, LATERAL ({range_search(choices, 'p.embedding')}) near"
    )


def exists_in_range(choices):
    exists = f"{choices.choice(('', 'NOT '))}EXISTS ({range_search(choices, 'p.embedding')})"
    forms = ("SELECT p.id FROM probes p WHERE {}", "SELECT p.id, {} FROM probes p")
    return choices.choice(forms).format(exists)


def minimum(choices):
    """The planner can turn min() into ORDER BY with LIMIT 1, which must stay exact."""
    rows = selection(choices)
    return f"SELECT min({rows.distance}) {rows.clauses()}"


def aggregate_of_sorted_rows(choices):
    return f"SELECT count(*), sum(id) FROM ({sorted_rows(selection(choices))}) sorted"


def exists_in_sorted_rows(choices):
    """EXISTS asks the planner for one row, as LIMIT 1 does."""
    rows = sorted_rows(selection(choices, threshold_chance=0.8))
    return (
        f"SELECT wanted, EXISTS (SELECT FROM ({rows} OFFSET 0) sorted WHERE tenant = wanted) "
        f"FROM generate_series({choices.randrange(8)}, {schema.TENANTS}, 8) wanted"
    )


def in_sorted_rows(choices):
    rows = sorted_rows(selection(choices, threshold_chance=0.6))
    return f"SELECT item, tag FROM tags WHERE item IN (SELECT id FROM ({rows}) sorted)"


def set_operation(choices):
    left, right = (sorted_rows(selection(choices, threshold_chance=0.6)) for _ in range(2))
    operation = choices.choice(("UNION", "UNION ALL", "INTERSECT", "EXCEPT", "EXCEPT ALL"))
    return f"({left}) {operation} ({right})"


def count_of_top_k(choices):
    """Which rows a top-k has is approximate, but without a threshold their number is not."""
    rows = selection(choices, "p.embedding", threshold_chance=0)
    while (page := any_page(choices, is_lateral=True)).with_ties:
        pass
    top_k = f"{sorted_rows(rows)} {page.sql}"
    return f"SELECT p.id, (SELECT count(*) FROM ({top_k}) top), EXISTS ({top_k}) FROM probes p"
