"""The tables that both databases have, and the vector indexes that only one of them has."""

from collections import namedtuple

from support import DIMENSIONS, ROWS, build

# What a query can search: a FROM item, the indexed vector, the index's predicate and the type.
Source = namedtuple(
    "Source", "relation vector predicate type", defaults=("i.embedding", "true", "real[]")
)

TENANTS = 50
METRICS = ("l2", "ip", "cosine")

SOURCES = {  # With the weight of each.
    Source("plain"): 3,
    Source("filtered"): 3,
    Source("indexed"): 3,
    Source("toasted"): 1,
    Source("partitioned"): 3,
    Source("parent"): 1,
    Source("(TABLE ONLY parent UNION ALL TABLE plain)"): 1,
    Source("(SELECT * FROM parent WHERE id < 0 UNION ALL TABLE plain)"): 0.5,
    Source("special", vector="(i.embedding[9:] || i.embedding[:8])"): 1,
    Source("special", predicate="i.tenant < 40"): 1,
}
SOURCES_WITH_PGVECTOR = {**SOURCES, Source("typed", type="vector"): 3}

# The arguments of embedding_for that give each kind of vector.
SPECIAL_VECTORS = range(4)
NULL_VECTOR, ZERO_VECTOR, DUPLICATE_VECTOR, LATTICE_VECTOR = SPECIAL_VECTORS

# The rows of the table `probes`, from which a query can take the vector that it searches for.
PROBES = {1: 100_005, 2: DUPLICATE_VECTOR, 3: LATTICE_VECTOR, 4: NULL_VECTOR}

# Of each 1,000 ids, how many a member has in the table `permissions`. Two more members follow.
PERMISSIONS_PER_MILLE = {1: 950, 2: 300, 3: 20, 4: 2}
MEMBER_WITH_ONE_ROW, MEMBER_WITH_NO_ROW = 5, 6
MEMBERS = (*PERMISSIONS_PER_MILLE, MEMBER_WITH_ONE_ROW, MEMBER_WITH_NO_ROW)

# Each of these roles has its policy on every searched table.
MEMBER_SETTING = "application.member"
MEMBER = f"current_setting('{MEMBER_SETTING}')::integer"
PERMITTED = f"SELECT item FROM permissions WHERE member = {MEMBER}"
POLICIES = {
    "by_tenant": f"tenant = {MEMBER} * 9",
    "by_in": f"id IN ({PERMITTED})",
    "by_exists": f"EXISTS ({PERMITTED} AND item = id)",
    "by_array": f"id = ANY (ARRAY({PERMITTED}))",
    "by_tenant_or_in": f"tenant = {MEMBER} * 9 OR id IN ({PERMITTED})",
}

# A lattice vector has whole components, so many different ones lie at equal distances.
FUNCTIONS = f"""
CREATE FUNCTION embedding_for(n integer) RETURNS real[] IMMUTABLE PARALLEL SAFE RETURN CASE
    WHEN n % 97 = {NULL_VECTOR} THEN NULL
    WHEN n % 97 = {ZERO_VECTOR} THEN array_fill(0::real, '{{{DIMENSIONS}}}')
    WHEN n % 11 = {DUPLICATE_VECTOR} THEN vector_for(n % 13)
    WHEN n % 11 = {LATTICE_VECTOR} THEN vector_for(n)::integer[]::real[]
    ELSE vector_for(n) END;
"""

# The padding cannot leave its row, so it pushes the vector out into the TOAST table.
# No index has the column `revision`, so that an update of it is HOT where the page has room.
TABLES = f"""
CREATE TABLE plain (
    id integer, tenant integer, score integer, embedding real[], teams integer[], meta jsonb,
    revision integer);
CREATE TABLE filtered (LIKE plain);
CREATE TABLE indexed (LIKE plain) WITH (fillfactor = 70);
CREATE TABLE special (LIKE plain);
CREATE TABLE toasted (LIKE plain, padding text DEFAULT repeat('x', 2000));
ALTER TABLE toasted ALTER padding SET STORAGE PLAIN, ALTER teams SET STORAGE PLAIN,
    ALTER meta SET STORAGE PLAIN, ALTER embedding SET STORAGE EXTERNAL;
CREATE TABLE parent (LIKE plain);
CREATE TABLE child () INHERITS (parent);
CREATE TABLE partitioned (LIKE plain) PARTITION BY RANGE (tenant);
CREATE TABLE low_partition PARTITION OF partitioned FOR VALUES FROM (0) TO (24)
    WITH (fillfactor = 70);
CREATE TABLE high_partition PARTITION OF partitioned FOR VALUES FROM (24) TO (48);
CREATE TABLE empty_partition PARTITION OF partitioned FOR VALUES FROM ({TENANTS}) TO (MAXVALUE);
CREATE TABLE untrained_partition PARTITION OF partitioned DEFAULT;

CREATE TABLE probes (id integer PRIMARY KEY, embedding real[]);
INSERT INTO probes VALUES {", ".join(f"({id}, embedding_for({n}))" for id, n in PROBES.items())};
CREATE TABLE labels AS SELECT tenant, label
    FROM generate_series(0, {TENANTS - 1}) tenant, generate_series(1, tenant % 4) label;
CREATE INDEX ON labels (tenant);
CREATE TABLE tags AS SELECT item, tag
    FROM generate_series(1, {ROWS}) item, generate_series(1, item % 5 - 1) tag;
CREATE INDEX ON tags (item);

CREATE TABLE permissions (member integer, item integer, PRIMARY KEY (member, item));
INSERT INTO permissions SELECT member, item
    FROM (VALUES {", ".join(map(str, PERMISSIONS_PER_MILLE.items()))}) shares (member, per_mille),
        generate_series(1, {3 * ROWS // 2}) item
    WHERE abs(hashint4(item * 10 + member) % 1000) < per_mille;
INSERT INTO permissions VALUES ({MEMBER_WITH_ONE_ROW}, 777);
-- A person acts as the member of the same number, and as the next.
CREATE TABLE memberships AS SELECT person, member
    FROM generate_series(1, {len(MEMBERS)}) person, generate_series(person, person + 1) member;
"""

PGVECTOR_TABLE = f"""
CREATE EXTENSION gpuivfpq_vector CASCADE;
CREATE TABLE typed (LIKE plain) WITH (fillfactor = 70);
ALTER TABLE typed ALTER embedding TYPE vector({DIMENSIONS});
"""

IDS = {  # The first and last id of each table's own rows.
    "plain": (1, ROWS),
    "filtered": (1, ROWS),
    "indexed": (1, ROWS),
    "special": (1, ROWS),
    "toasted": (1, ROWS),
    "parent": (-ROWS, -1),
    "child": (1, ROWS),
    "partitioned": (1, 3 * ROWS // 2),
}

# Indexes that serve filters. Both databases have them.
FILTER_INDEXES = ("(tenant)", "(score)", "USING gin (teams)", "USING gin (meta jsonb_path_ops)")
TABLES_WITH_FILTER_INDEXES = ("indexed", "toasted", "partitioned", "child", "typed")

# Few subvectors make coarse codes, so that a scan often finds a near row after a farther one.
COARSE = "WITH (lists = 32, subvectors = 4, auto_train = off)"
INDEXES = (
    f"plain USING gpuivfpq (embedding {{}}) {COARSE}",
    f"filtered USING gpuivfpq (embedding {{}}, tenant, score) {COARSE}",
    f"indexed USING gpuivfpq (embedding {{}}) {COARSE}",
    "toasted USING gpuivfpq (embedding {}) WITH (auto_train = off)",
    f"parent USING gpuivfpq (embedding {{}}) {COARSE}",
    "child USING gpuivfpq (embedding {}, tenant) WITH (bits = 4, refine = on, auto_train = off)",
    f"partitioned USING gpuivfpq (embedding {{}}, score) {COARSE}",
    f"special USING gpuivfpq ((embedding[9:] || embedding[:8]) {{}}) {COARSE}",
    f"special USING gpuivfpq (embedding {{}}, score) {COARSE} WHERE tenant < 40",
)
PGVECTOR_INDEX = f"typed USING gpuivfpq (embedding {{}}, tenant) {COARSE}"


def create_roles(connection):
    """Roles belong to the cluster, so this runs once for both databases."""
    for role in POLICIES:
        connection.execute(f"CREATE ROLE {role}")


def create(connection, with_vector_indexes, has_pgvector):
    """Some rows are revised before the indexes are built, and some revised, deleted or moved after.

    No table is vacuumed.
    """
    connection.execute(FUNCTIONS + TABLES)
    tables = dict(IDS)
    indexes = [index.format(f"real_{metric}_ops") for index in INDEXES for metric in METRICS]
    if has_pgvector:
        connection.execute(PGVECTOR_TABLE)
        tables["typed"] = (1, ROWS)
        indexes += [PGVECTOR_INDEX.format(f"vector_{metric}_ops") for metric in METRICS]

    for table, (first, last) in tables.items():
        fill(connection, table, first, last)
        connection.execute(f"UPDATE {table} SET revision = 1 WHERE id % 14 = 0")
    if with_vector_indexes:
        for index in indexes:
            build(connection, f"CREATE INDEX ON {index}")
    for table in tables:
        connection.execute(f"UPDATE {table} SET revision = revision + 1 WHERE id % 7 = 0")
        connection.execute(f"DELETE FROM {table} WHERE id % 23 = 0")
        connection.execute(f"UPDATE {table} SET embedding = vector_for(-id) WHERE id % 29 = 0")
        connection.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        for role, condition in POLICIES.items():
            connection.execute(f"CREATE POLICY {role} ON {table} TO {role} USING ({condition})")
    connection.execute("GRANT SELECT, UPDATE ON ALL TABLES IN SCHEMA public TO PUBLIC")
    connection.execute("GRANT CREATE ON SCHEMA public TO PUBLIC")
    connection.execute("ANALYZE")


def fill(connection, table, first, last):
    connection.execute(
        f"INSERT INTO {table} SELECT id, n % {TENANTS}, nullif(n % 101, 100), embedding_for(n), "
        "ARRAY[n % 7, 10 + n % 190], jsonb_build_object('kind', n % 3, 'lot', n / 4), 0 "
        f"FROM generate_series({first}, {last}) id, abs(id) n"
    )
    connection.execute(f"CREATE INDEX ON {table} (id)")
    if table in TABLES_WITH_FILTER_INDEXES:
        for index in FILTER_INDEXES:
            connection.execute(f"CREATE INDEX ON {table} {index}")
