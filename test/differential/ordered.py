"""Generates queries that are ordered by a distance: top-k queries, and those that look like one.

Each comes with SQL for its candidates, which are all the rows that it gives with no LIMIT and no
OFFSET. A candidate has the query's columns, then its rank by distance, then its rank in the whole
order. Under LATERAL, both kinds of row begin with the id of their probe.
"""

from dataclasses import dataclass

from .selections import selection

LOCKED_ROWS = "id % 3 = 0"  # Another session locks these while a query says SKIP LOCKED.

TIE_BREAKS = ("i.id", "i.id DESC", "i.tenant", "i.score DESC NULLS LAST")

# Sort keys and directions that make no top-k. Most follow the distance, but put NULL or NaN
# elsewhere. Some run against it, and some tie rows whose distances differ.
EXACT_ORDERS = (
    *[("1 - {distance}", "DESC")] * 3,
    ("1 - {distance}", "DESC NULLS FIRST"),
    *[("1 - {distance}", "DESC NULLS LAST")] * 2,
    ("1 - {distance}", ""),
    ("(2 - {distance}) / 2", "DESC"),
    ("- {distance}", "DESC NULLS LAST"),
    ("2 * {distance} + 1", ""),
    ("{distance} / 4 - 1", "NULLS FIRST"),
    ("{distance} + 1e15", ""),
    ("{distance} * {factor}", ""),
    ("{distance} * {factor}", "DESC"),
    *[("{function}", "")] * 3,
    ("{function}", "NULLS FIRST"),
    ("{function}", "DESC"),
    ("1 - {function}", "DESC"),
)

# The values of these follow from the rows that a query returns. See `verdicts.expected_window`.
WINDOWS_THAT_LOOK_BACK = {
    "row_number": "row_number() OVER (ORDER BY {order})",
    "running_count": "count(*) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING)",
    "rank": "rank() OVER (ORDER BY {distance})",
    "lag": "lag(i.id) OVER (ORDER BY {order})",
}
# The values of these do not depend on the order of tied rows, so they must be the candidates'.
WINDOWS_THAT_LOOK_AHEAD = (
    "count(*) OVER ()",
    "count(*) OVER (PARTITION BY i.tenant)",
    "count(*) OVER (ORDER BY {distance})",
    "cume_dist() OVER (ORDER BY {distance})",
    "percent_rank() OVER (ORDER BY {distance})",
    "lead(i.id, 3) OVER (ORDER BY {distance}, {keys})",
    "count(*) OVER (ORDER BY {distance} RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
)

PROJECTIONS = {  # With the weight of each.
    "plain": 20,
    "exact order": 6,
    "look back": 5,
    "look ahead": 2,
    "function": 2,
    "merge rows": 3,
}

WRAPPERS = {
    "{}": 12,
    "SELECT * FROM ({}) wrapped": 2,
    "WITH wrapped AS ({}) SELECT * FROM wrapped": 1,
    "WITH wrapped AS MATERIALIZED ({}) SELECT * FROM wrapped": 1,
}
LATERAL = "SELECT p.id, found.* FROM probes p, LATERAL ({}) found"


@dataclass
class Projection:
    """What a query makes of its selection."""

    columns: list
    distance: str  # The first sort key.
    tie_breaks: list
    direction: str = ""  # Of the first sort key.
    modifier: str = ""  # DISTINCT, or DISTINCT ON.
    group_by: str = ""
    window: str | None = None  # A key of WINDOWS_THAT_LOOK_BACK, for a further, last column.
    allows_top_k: bool = True
    allows_locking: bool = False

    @property
    def order(self):
        return ", ".join([f"{self.distance} {self.direction}".rstrip(), *self.tie_breaks])


@dataclass
class Page:
    """LIMIT and OFFSET."""

    sql: str
    limit: int | None
    offset: int
    with_ties: bool = False
    adds_probe_id: bool = False  # Whether each probe's limit is greater by its id.
    is_exact: bool = False  # A volatile LIMIT beside an OFFSET makes no top-k.


@dataclass
class OrderedQuery:
    sql: str
    candidates_sql: str
    page: Page
    window: str | None
    is_top_k: bool
    has_threshold: bool
    is_lateral: bool
    locks_rows: bool
    table_to_lock: str | None  # Where LOCKED_ROWS must be locked while the query runs.


def ordered_query(choices):
    is_lateral = choices.chance(0.12)
    rows = selection(choices, center="p.embedding" if is_lateral else None)
    shape = projection(choices, rows)
    page = any_page(choices, is_lateral)
    is_page_outside = not page.with_ties and choices.chance(0.08)

    locking = ""
    can_lock = shape.allows_locking and "UNION" not in rows.source.relation and not is_page_outside
    if can_lock and choices.chance(0.2):
        locking = choices.choice(("FOR UPDATE OF i", "FOR SHARE OF i"))
    skips_locked = bool(locking) and not page.with_ties and choices.chance(0.6)
    if skips_locked:
        locking += " SKIP LOCKED"

    columns = list(shape.columns)
    if shape.window:
        template = WINDOWS_THAT_LOOK_BACK[shape.window]
        columns.append(template.format(order=shape.order, distance=shape.distance))
    sql = select(shape, columns, rows.clauses())
    if is_page_outside:
        sql = f"SELECT * FROM ({sql}) ordered"
        if shape.distance in shape.columns and not shape.tie_breaks and choices.chance(0.5):
            sql += f" ORDER BY c{shape.columns.index(shape.distance)} {shape.direction}"
    sql = choices.weighted(WRAPPERS).format(f"{sql} {page.sql} {locking}".rstrip())

    unlocked = [f"NOT i.{LOCKED_ROWS}"] if skips_locked else []
    candidates = candidates_sql(shape, rows.clauses(*unlocked))
    has_limit = page.limit is not None and not page.is_exact and not is_page_outside
    return OrderedQuery(
        sql=LATERAL.format(sql) if is_lateral else sql,
        candidates_sql=LATERAL.format(candidates) if is_lateral else candidates,
        page=page,
        window=shape.window,
        is_top_k=shape.allows_top_k and has_limit and not rows.has_joined_center,
        has_threshold=rows.has_threshold,
        is_lateral=is_lateral,
        locks_rows=bool(locking),
        table_to_lock=rows.source.relation if skips_locked else None,
    )


def select(shape, columns, clauses):
    named = ", ".join(f"{column} AS c{number}" for number, column in enumerate(columns))
    parts = ("SELECT", shape.modifier, named, clauses, shape.group_by, "ORDER BY", shape.order)
    return " ".join(part for part in parts if part)


def candidates_sql(shape, clauses):
    sort_keys = [
        (shape.distance, "", shape.direction),
        *(key.partition(" ") for key in shape.tie_breaks),
    ]
    inner = select(shape, [*shape.columns, *(key for key, _, _ in sort_keys)], clauses)
    shown = len(shape.columns)
    order = [f"c{number} {direction}" for number, (_, _, direction) in enumerate(sort_keys, shown)]
    return (
        f"SELECT {', '.join(f'c{number}' for number in range(shown))}, "
        f"rank() OVER (ORDER BY {order[0]}), rank() OVER (ORDER BY {', '.join(order)}) "
        f"FROM ({inner}) candidates"
    )


def projection(choices, rows):
    """The columns always identify a row. Where a row is one of the table's, its id comes first."""
    distance = rows.distance
    columns = [*rows.keys, distance] if choices.chance(0.6) else rows.keys
    tie_breaks = choices.sample(TIE_BREAKS, choices.weighted({0: 6, 1: 3, 2: 1}))
    match choices.weighted(PROJECTIONS):
        case "exact order":
            key, direction = exact_order(choices, rows.spellings)
            columns = [*rows.keys, key] if choices.chance(0.6) else rows.keys
            return Projection(
                columns, key, tie_breaks, direction, allows_top_k=False, allows_locking=True
            )
        case "plain":
            return Projection(columns, distance, tie_breaks, allows_locking=True)
        case "look back":
            window = choices.choice(list(WINDOWS_THAT_LOOK_BACK))
            return Projection(columns, distance, tie_breaks, window=window)
        case "look ahead":
            template = choices.choice(WINDOWS_THAT_LOOK_AHEAD)
            window = template.format(distance=distance, keys=", ".join(rows.keys))
            return Projection([*columns, window], distance, tie_breaks, allows_top_k=False)
        case "function":
            series = f"generate_series(1, i.id % {choices.choice((2, 4))})"
            return Projection([*columns, series], distance, tie_breaks)
    return merging_projection(choices, distance)


def exact_order(choices, distance):
    """A sort key and its direction."""
    if distance.inner_product and choices.chance(0.5):
        return distance.inner_product, choices.choice(("DESC", "DESC NULLS LAST", ""))
    template, direction = choices.choice(EXACT_ORDERS)
    has_factor = "{factor}" in template
    factor = choices.value(choices.choice((2, -1, 0)), "float8") if has_factor else None
    spellings = {"distance": distance.by_operator, "function": distance.by_function}
    return template.format(factor=factor, **spellings), direction


def merging_projection(choices, distance):
    """DISTINCT or GROUP BY, under which a LIMIT does not make a top-k."""
    nearest = f"min({distance})"
    shape = choices.choice(
        (
            Projection([distance], distance, [], modifier="DISTINCT"),
            Projection(["i.id", distance], distance, [], modifier="DISTINCT"),
            Projection(
                ["i.id", distance], distance, ["i.id"], modifier=f"DISTINCT ON ({distance})"
            ),
            Projection([distance, "count(*)"], distance, [], group_by=f"GROUP BY {distance}"),
            Projection(["i.tenant", nearest], nearest, [], group_by="GROUP BY i.tenant"),
        )
    )
    shape.allows_top_k = False
    return shape


def any_page(choices, is_lateral=False):
    offset = choices.weighted({0: 24, 1: 1, 7: 3, 35: 2, 400: 1, 1900: 1})
    offset_sql = f"OFFSET {choices.value(offset, 'bigint')}" if offset else ""
    limit = choices.weighted({0: 1, 1: 4, 3: 3, 10: 12, 40: 6, 150: 3, 1000: 1, 10**6: 2})
    forms = {"value": 24, "ties": 3, "none": 5, "null": 2, "volatile": 1, "probe": 9 * is_lateral}
    match choices.weighted(forms):
        case "value":
            return Page(f"LIMIT {choices.value(limit, 'bigint')} {offset_sql}", limit, offset)
        case "ties":
            sql = f"{offset_sql} FETCH FIRST ({choices.value(limit, 'bigint')}) ROWS WITH TIES"
            return Page(sql, limit, offset, with_ties=True)
        case "none":
            return Page(offset_sql, None, offset)
        case "null":
            return Page(f"LIMIT {choices.value('NULL', 'bigint')} {offset_sql}", None, offset)
        case "volatile":
            sql = f"LIMIT {limit} + floor(random())::bigint {offset_sql}"
            return Page(sql, limit, offset, is_exact=bool(offset_sql))
    return Page(f"LIMIT {limit} + p.id {offset_sql}", limit, offset, adds_probe_id=True)
