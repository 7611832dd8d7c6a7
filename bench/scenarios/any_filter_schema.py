"""The columns, indexes, permissions and policies of the scenario any-filter.

Each kind of filter ranks the rows, at random or by region, and cuts that order into equal groups.
A filter passes one group. A row is a chunk of a document, and a member of the table `permissions`
may read the documents of one group.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bench.database.table import Table
from bench.datasets.dataset import Dataset
from bench.datasets.regions import rank_by_region

KINDS = ("random", "clustered")

# These are the shares of the rows that a filter passes.
UNINDEXED_SHARE = 0.01
INDEXED_SHARES = (0.1, 0.01, 0.001, 0.0001)
PERMITTED_SHARES = (0.3, 0.02, 0.002)

MEMBER_SETTING = "application.member"  # The policies read the session's member from it.

_CHUNKS_PER_DOCUMENT = 10
_MIN_DOCUMENTS_PER_GROUP = 2


@dataclass(frozen=True, eq=False)
class Grouping:
    """Groups of whole documents, each with `share` of the rows. The last one may have fewer."""

    kind: str
    share: float
    documents: NDArray[np.intp]  # Each row's document.
    first_member: int  # This member may read group 0, the next one group 1, and so on.

    @property
    def documents_per_group(self) -> int:
        wanted = round(self.share * len(self.documents) / _CHUNKS_PER_DOCUMENT)
        return max(_MIN_DOCUMENTS_PER_GROUP, wanted)

    @property
    def rows_per_group(self) -> int:
        return min(len(self.documents), _CHUNKS_PER_DOCUMENT * self.documents_per_group)

    @property
    def full_groups(self) -> int:
        return len(self.documents) // self.rows_per_group

    @property
    def of_rows(self) -> NDArray[np.intp]:
        return self.documents // self.documents_per_group

    @property
    def column(self) -> str:
        """The name of the column that has each row's group, and of its key in `metadata`."""
        return f"{self.kind[0]}{round(1 / self.share)}"


Groupings = dict[tuple[str, float], Grouping]  # The key is the kind and the share.


def unindexed_column(kind: str) -> str:
    return f"{kind}_unindexed"


def document_column(kind: str) -> str:
    return f"{kind}_document"


def role(kind: str) -> str:
    return f"{kind}_reader"


def group_rows(dataset: Dataset, metric: str) -> Groupings:
    ranks = (
        np.random.default_rng(2).permutation(len(dataset.rows)),
        rank_by_region(dataset.rows, metric),
    )
    groupings, first_member = {}, 0
    for kind, rank in zip(KINDS, ranks, strict=True):
        documents = rank // _CHUNKS_PER_DOCUMENT
        for share in (*INDEXED_SHARES, *PERMITTED_SHARES):
            groupings[kind, share] = grouping = Grouping(kind, share, documents, first_member)
            if share in PERMITTED_SHARES:
                first_member += grouping.full_groups
    return groupings


def _indexed(groupings: Groupings) -> list[Grouping]:
    return [groupings[kind, share] for kind in KINDS for share in INDEXED_SHARES]


def with_columns(table: Table, groupings: Groupings) -> Table:
    """Returns the table with this scenario's further columns in place of its own."""
    columns = {grouping.column: grouping.of_rows for grouping in _indexed(groupings)}
    pairs = ", ".join(f""""{name}": "' || {name}::text || '\"""" for name in columns)
    for kind in KINDS:
        columns[unindexed_column(kind)] = groupings[kind, UNINDEXED_SHARE].of_rows
        columns[document_column(kind)] = groupings[kind, UNINDEXED_SHARE].documents
    metadata = f"metadata jsonb GENERATED ALWAYS AS (('{{{pairs}}}')::jsonb) STORED"
    return replace(table, columns=columns, generated_columns=[metadata])


def index_statements(groupings: Groupings) -> list[str]:
    """Returns the statements that make the other indexes of `items`. They may run at once."""
    columns = [grouping.column for grouping in _indexed(groupings)]
    return [
        "CREATE INDEX ON items USING gin (metadata jsonb_path_ops)",
        *(f"CREATE INDEX ON items ({name})" for name in [*columns, *map(document_column, KINDS)]),
    ]


def permission_statements(groupings: Groupings) -> list[str]:
    """Returns the statements that make the table of permissions, and a policy for each kind.

    The policies bind only their own roles, because a superuser bypasses row security.
    """
    statements = ["CREATE UNLOGGED TABLE permissions (member integer, document integer)"]
    for grouping in (groupings[kind, share] for kind in KINDS for share in PERMITTED_SHARES):
        size = grouping.documents_per_group
        statements.append(
            f"INSERT INTO permissions SELECT {grouping.first_member} + document / {size}, document"
            f" FROM generate_series(0, {grouping.full_groups * size - 1}) AS document"
        )
    statements += [
        "ALTER TABLE permissions ADD PRIMARY KEY (member, document)",
        "VACUUM (ANALYZE) permissions",
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY",
    ]
    member = f"current_setting('{MEMBER_SETTING}')::integer"
    for kind in KINDS:
        condition = (
            f"{document_column(kind)} IN (SELECT document FROM permissions WHERE member = {member})"
        )
        statements += [
            f"CREATE ROLE {role(kind)}",
            f"GRANT SELECT ON items, permissions TO {role(kind)}",
            f"CREATE POLICY {role(kind)} ON items TO {role(kind)} USING ({condition})",
        ]
    return statements
