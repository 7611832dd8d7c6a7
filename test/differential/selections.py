"""Generates the FROM and WHERE clauses of a query, and the distance that it searches by.

The searched table is always called `i`.
"""

from dataclasses import dataclass

from support import ROWS

from . import schema
from .filters import row_filter, semi_or_anti_join, with_member

# Bounds within which lie from none or a few of the rows to about half of them.
RADII = {"<->": (0, 1.9, 2.3, 2.7, 3.2), "<#>": (-9, -3.5, -2.5, 0), "<=>": (0, 0.35, 0.5, 1)}

# Ways to join each table, by the column that tells apart the rows that it makes of one row of `i`.
JOINS = {
    "labels.label": (
        "JOIN labels ON labels.tenant = i.tenant",
        "LEFT JOIN labels ON labels.tenant = i.tenant",
    ),
    "tags.tag": (
        "JOIN tags ON tags.item = i.id",
        "JOIN tags ON tags.item = i.id AND tags.tag = 3",
        "LEFT JOIN tags ON tags.item = i.id AND tags.tag > 1",
    ),
    "permissions.member": (
        "JOIN permissions ON permissions.item = i.id AND permissions.member = {member}",
        "JOIN permissions ON permissions.item = i.id AND permissions.member >= {member}",
        "JOIN permissions ON permissions.item = i.id JOIN memberships "
        "ON memberships.member = permissions.member AND memberships.person = {member}",
    ),
    "extra.number": (
        "CROSS JOIN (VALUES (1), (2)) extra (number)",
        "CROSS JOIN LATERAL generate_series(1, i.id % 3) extra (number)",
    ),
}

# Ways to join `seed`, a table of which one row or several give the vector to search for.
SEED_JOINS = (
    "JOIN probes seed ON seed.id = {}",
    "JOIN probes seed ON seed.id IN (1, {})",
    "JOIN plain seed ON seed.id = {}",
)

# The value of each operator, spelled with a function, by the type of the vectors.
FUNCTIONS = {
    "real[]": {
        "<->": "gpuivfpq_l2_distance",
        "<#>": "gpuivfpq_ip_distance",
        "<=>": "gpuivfpq_cosine_distance",
    },
    "vector": {"<->": "l2_distance", "<#>": "- inner_product", "<=>": "cosine_distance"},
}


@dataclass
class Distance:
    """The distance of the searched vector from a center."""

    type: str
    operator: str
    operands: tuple

    @property
    def by_operator(self):
        return f"({self.operands[0]} {self.operator} {self.operands[1]})"

    @property
    def by_function(self):
        return f"({FUNCTIONS[self.type][self.operator]}({', '.join(self.operands)}))"

    @property
    def inner_product(self):
        """pgvector's function whose value falls as the distance grows, if there is one."""
        is_product = (self.type, self.operator) == ("vector", "<#>")
        return f"inner_product({', '.join(self.operands)})" if is_product else None


@dataclass
class Selection:
    source: schema.Source
    spellings: Distance
    tables: str
    conditions: list
    keys: list  # Columns that together identify a row.
    has_threshold: bool  # Whether a condition bounds `distance` from above.
    has_joined_center: bool  # An order by such a distance is never a top-k.

    @property
    def distance(self):
        return self.spellings.by_operator

    def clauses(self, *more_conditions):
        return f"FROM {self.tables} WHERE {' AND '.join([*self.conditions, *more_conditions])}"


def selection(choices, center=None, threshold_chance=0.2):
    """`center` is the real[] to search for. By default one is chosen."""
    source = choices.weighted(
        schema.SOURCES_WITH_PGVECTOR if choices.has_pgvector else schema.SOURCES
    )
    join_keys = choices.sample(list(JOINS), choices.weighted({0: 12, 1: 6, 2: 1}))
    joins = [with_member(choices, choices.choice(JOINS[key])) for key in join_keys]
    if has_joined_center := center is None and choices.chance(0.07):
        seed = choices.value(choices.choice(list(schema.PROBES)), "integer")
        joins.append(choices.choice(SEED_JOINS).format(seed))
        join_keys.append("seed.id")
        center = "seed.embedding"
    center = f"{center}::{source.type}" if center else any_center(choices, source)
    operands = (center, source.vector) if choices.chance(0.1) else (source.vector, center)
    distance = Distance(source.type, choices.choice(list(RADII)), operands)

    conditions = [source.predicate]
    conditions += [row_filter(choices) for _ in range(choices.weighted({0: 5, 1: 5, 2: 1}))]
    if choices.chance(0.15):
        conditions.append(semi_or_anti_join(choices))
    if choices.chance(0.05):
        conditions.append(f"{distance.by_operator} > {choices.choice(RADII[distance.operator])}")
    if choices.chance(0.1):
        conditions.append(threshold_on_another_distance(choices, source, distance.operator, center))
    if has_threshold := choices.chance(threshold_chance):
        conditions.append(threshold(choices, distance))
    tables = " ".join([f"{source.relation} i", *joins])
    keys = ["i.id", *join_keys]
    return Selection(source, distance, tables, conditions, keys, has_threshold, has_joined_center)


def any_center(choices, source):
    number = choices.choice(schema.SPECIAL_VECTORS if choices.chance(0.2) else range(2 * ROWS))
    return choices.value(f"embedding_for({number})", source.type)


def threshold(choices, distance):
    radius = choices.choice(RADII[distance.operator])
    digits = choices.choice((0, 1, 2, 8))
    forms = [
        ("{distance} < {bound}", radius, "float8"),
        ("{distance} <= {bound}", radius, "float8"),
        ("{bound} > {distance}", radius, "float8"),
        ("1 - {distance} > {bound}", 1 - radius, "float8"),
        ("{distance} * -1 >= {bound}", -radius, "float8"),
        ("round({distance}::numeric, {digits}) <= {bound}", radius, "numeric"),
        ("round({distance}::numeric, {digits}) < {bound}", radius, "numeric"),
        ("round((1 - {distance})::numeric, {digits}) >= {bound}", round(1 - radius, 2), "numeric"),
    ]
    if distance.inner_product:
        forms += [(f"{distance.inner_product} > {{bound}}", -radius, "float8")] * 3
    template, bound, type_name = choices.choice(forms)
    spelling = distance.by_function if choices.chance(0.25) else distance.by_operator
    return template.format(distance=spelling, digits=digits, bound=choices.value(bound, type_name))


def threshold_on_another_distance(choices, source, operator, center):
    """It has another operator or another center, so it is a filter like any other."""
    other_operator = choices.choice(list(RADII))
    if other_operator == operator:
        center = choices.value(f"vector_for({choices.randrange(10**6, 10**7)})", source.type)
    return threshold(choices, Distance(source.type, other_operator, (source.vector, center)))
