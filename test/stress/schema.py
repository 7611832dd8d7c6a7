"""The table under stress, its indexes, and the ledger that tells a snapshot which commits it has.

Every committing writer advances its own entry of the ledger, and TRUNCATE advances "truncations".
"""

from collections import namedtuple

from support import DIMENSIONS

from scripts.cluster import scalar

Index = namedtuple("Index", "name operator operator_class options")
Row = namedtuple("Row", "id writer seed tag note")

INDEXES = (
    Index("items_l2", "<->", "real_l2_ops", "lists = 16"),
    Index("items_ip", "<#>", "real_ip_ops", "lists = 8, bits = 4, refine = on"),
)
WRITERS = 3
TAGS = 8
MOST_LISTS_WITHOUT_LEAVES = 3245


def create(connection):
    connection.execute(
        "CREATE FUNCTION embedding_for(seed integer) RETURNS real[] IMMUTABLE RETURN CASE seed % 64"
        f" WHEN 0 THEN NULL WHEN 1 THEN array_fill(0::real, '{{{DIMENSIONS}}}')"
        " WHEN 2 THEN vector_for(2) ELSE vector_for(seed) END"
    )
    # The function is declared STABLE, so that a join with it is planned like any other.
    connection.execute(
        "CREATE FUNCTION row_after_sleep(seconds float8) RETURNS SETOF integer STABLE ROWS 1 "
        "LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(seconds); RETURN NEXT 1; END'"
    )
    columns = ", ".join(f"{name} integer" for name in Row._fields)
    connection.execute(f"CREATE TABLE items ({columns}, embedding real[]) WITH (fillfactor = 90)")
    for index in INDEXES:
        connection.execute(
            f"CREATE INDEX {index.name} ON items USING gpuivfpq "
            f"(embedding {index.operator_class}, writer, tag) WITH ({index.options})"
        )
    connection.execute("CREATE TABLE ledger (name text, serial integer DEFAULT 0)")
    names = ["truncations", "audits", *map(str, range(WRITERS))]
    connection.execute("INSERT INTO ledger SELECT unnest(%s::text[])", [names])


def read_ledger(connection):
    return dict(connection.execute("SELECT name, serial FROM ledger"))


def advance_ledger(connection, name):
    update = "UPDATE ledger SET serial = serial + 1 WHERE name = %s RETURNING serial"
    return scalar(connection, update, str(name))


def index_oids(connection):
    names = [index.name for index in INDEXES]
    return set(connection.execute("SELECT oid FROM pg_class WHERE relname = ANY(%s)", [names]))


def drop_unfinished_indexes(connection):
    """Those that a crash in REINDEX CONCURRENTLY leaves."""
    for (name,) in connection.execute(
        "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid"
    ):
        connection.execute(f"DROP INDEX {name}")


def layout_of(connection, index):
    facts = "SELECT format_version, lists FROM gpuivfpq_info(%s)"
    version, lists = connection.execute(facts, [index.name]).fetchone()
    return f"format {version}" + (" with leaves" if lists > MOST_LISTS_WITHOUT_LEAVES else "")
