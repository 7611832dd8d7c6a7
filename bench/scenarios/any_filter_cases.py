"""The searches of the scenario any-filter, on the tables of any_filter_schema."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.harness.ground_truth import GroupFilter
from bench.scenarios import any_filter_schema as schema
from bench.scenarios.any_filter_schema import KINDS, Grouping, Groupings

_SUBQUERY_SHARE = 0.02  # Permissions of this share are also read by EXISTS and by a policy.
_EMPTY_SHARE = 0.01  # Where nothing passes, the other values of the column have this share each.
_JSONB_VERSION = b"\x01"


@dataclass(frozen=True)
class Case:
    """A top-k search. Cases that pass the same rows have the same object as `groups`."""

    name: str
    passing_rows: int
    groups: GroupFilter | None = None  # It is None if every row passes, or none does.
    condition: str = ""
    values: NDArray[Any] | None = None  # $2 for each query, in the server's binary format.
    join: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Choice:
    """The group that each query asks for, and the ways to write that in SQL."""

    grouping: Grouping
    asked: NDArray[np.integer]
    label: str
    groups: GroupFilter | None

    def _case(self, way: str, *arguments: Any, **named: Any) -> Case:
        passing = self.grouping.rows_per_group if self.groups else 0
        return Case(f"{way}, {self.label}", passing, self.groups, *arguments, **named)

    def _members(self) -> NDArray[np.integer]:
        return (self.grouping.first_member + self.asked).astype(">i4")

    def _same_document(self) -> str:
        return f"document = {schema.document_column(self.grouping.kind)}"

    def unindexed(self) -> Case:
        column = schema.unindexed_column(self.grouping.kind)
        return self._case("unindexed", f"{column} = $2", self.asked.astype(">i4"))

    def b_tree(self) -> Case:
        return self._case("B-tree", f"{self.grouping.column} = $2", self.asked.astype(">i4"))

    def gin(self) -> Case:
        texts = [json.dumps({self.grouping.column: str(group)}).encode() for group in self.asked]
        width = max(map(len, texts))  # bench_client sends values of one size.
        values = np.array([_JSONB_VERSION + text.ljust(width) for text in texts])
        return self._case("GIN", "metadata @> $2", values)

    def join(self) -> Case:
        join = f"permissions ON {self._same_document()}"
        return self._case("join", "member = $2", self._members(), join)

    def exists(self) -> Case:
        condition = (
            f"EXISTS (SELECT FROM permissions WHERE member = $2 AND {self._same_document()})"
        )
        return self._case("EXISTS", condition, self._members())

    def policy(self) -> Case:
        """A session has one member, so every query must ask for the same group."""
        (member,) = np.unique(self._members())
        settings = {"role": schema.role(self.grouping.kind), schema.MEMBER_SETTING: str(member)}
        return self._case("policy", settings=settings)


def _choose(grouping: Grouping, queries: int, varying: bool = True) -> _Choice:
    """Draws the groups without regard to the queries, so most queries lie outside their region."""
    drawn = np.random.default_rng(7).integers(grouping.full_groups, size=queries if varying else 1)
    asked = np.resize(drawn, queries)
    label = f"{100 * grouping.share:g}% {grouping.kind}"
    return _Choice(grouping, asked, label, GroupFilter(grouping.of_rows, asked))


def cases(groupings: Groupings, rows: int, queries: int) -> Iterator[Case]:
    yield Case("none", rows)
    yield Case("none, planned each time", rows, settings={"plan_cache_mode": "force_custom_plan"})

    choices = {key: _choose(grouping, queries) for key, grouping in groupings.items()}
    for way, shares in (
        (_Choice.unindexed, [schema.UNINDEXED_SHARE]),
        (_Choice.b_tree, schema.INDEXED_SHARES),
        (_Choice.gin, schema.INDEXED_SHARES),
        (_Choice.join, schema.PERMITTED_SHARES),
        (_Choice.exists, [_SUBQUERY_SHARE]),
    ):
        yield from (way(choices[kind, share]) for share in shares for kind in KINDS)
    for kind in KINDS:
        yield _choose(groupings[kind, _SUBQUERY_SHARE], queries, varying=False).policy()

    # No group and no member has a number as high as these.
    absent = rows + len(groupings) + np.arange(queries)
    nothing = _Choice(groupings[KINDS[0], _EMPTY_SHARE], absent, "nothing passes", None)
    yield from (nothing.b_tree(), nothing.gin(), nothing.join())
