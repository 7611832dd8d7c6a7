"""Reads a column of vectors from the user's own database, in one read-only transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import psycopg
from psycopg import sql

from bench.datasets.vector_source import Contents, Source, allocate, choose_column, store
from scripts.cluster import Connection, scalar
from scripts.command_line import UserError

_FETCHED_ROWS = 2000

# Lists the columns whose type, or whose domain's base type, holds vectors.
_VECTOR_COLUMNS = """
    SELECT attrelid::regclass::text AS relation, attname::text, base.typname::text,
           base.typsend::regproc::text
    FROM pg_attribute
      JOIN pg_class ON pg_class.oid = attrelid
      JOIN pg_type declared ON declared.oid = atttypid
      JOIN pg_type base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
    WHERE base.typname IN ('vector', 'halfvec', '_float4', '_float8')
      AND relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT attisdropped
      AND relnamespace <> 'pg_catalog'::regnamespace
"""

# Lists the operators by which indexes order a column, in the table or its partitions, each with
# one such index. An expression other than a cast may change the metric, so it is named too.
_ORDERING_OPERATORS = """
    WITH RECURSIVE tables (oid) AS (
      SELECT %s::regclass::oid
      UNION SELECT inhrelid FROM pg_inherits JOIN tables ON inhparent = tables.oid)
    SELECT min(indexrelid::regclass::text),
           oprname || CASE WHEN indkey[0] <> 0 OR expression = plain_cast THEN ''
                           ELSE ' on ' || expression END
    FROM tables
      JOIN pg_index ON indrelid = tables.oid AND indisvalid
      JOIN pg_attribute vectors ON vectors.attrelid = indrelid AND vectors.attname = %s
      JOIN pg_attribute key ON key.attrelid = indexrelid AND key.attnum = 1
      JOIN pg_opclass ON pg_opclass.oid = indclass[0]
      JOIN pg_amop ON amopfamily = opcfamily AND amoppurpose = 'o'
      JOIN pg_operator ON pg_operator.oid = amopopr,
      pg_get_indexdef(indexrelid, 1, true) expression,
      format('(%%I::%%s)', vectors.attname, format_type(key.atttypid, key.atttypmod)) plain_cast
    WHERE indkey[0] = vectors.attnum OR indkey[0] = 0 AND EXISTS (
      SELECT FROM pg_depend
      WHERE (classid, objid) = ('pg_class'::regclass, indexrelid)
        AND (refclassid, refobjid, refobjsubid) = (classid, indrelid, vectors.attnum))
    GROUP BY 2 ORDER BY 1
"""

_PRIMARY_KEY = """
    SELECT attname::text, has_column_privilege(attrelid, attnum, 'SELECT')
    FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE conrelid = %s::regclass AND contype = 'p' ORDER BY array_position(conkey, attnum)
"""

_HAS_CTID = """
    SELECT relkind IN ('r', 'p', 'm') AND has_table_privilege(oid, 'SELECT')
    FROM pg_class WHERE oid = %s::regclass
"""

# For each type, the bytes before the elements in its binary format, and the layout of an element.
# An array has each element's size before it.
_FORMATS = {
    "vector": (4, np.dtype([("value", ">f4")])),
    "halfvec": (4, np.dtype([("value", ">f2")])),
    "_float4": (20, np.dtype([("size", ">i4"), ("value", ">f4")])),
    "_float8": (20, np.dtype([("size", ">i4"), ("value", ">f8")])),
}


@dataclass(frozen=True)
class _Column:
    relation: str  # The server has quoted this name, and that of `send_function`.
    name: str
    type_name: str
    send_function: str

    def __str__(self) -> str:
        return f"column {self.name!r} of {self.relation}"

    @property
    def is_array(self) -> bool:
        return self.type_name.startswith("_")

    def in_binary(self) -> sql.Composed:
        value: sql.Composable = sql.Identifier(self.name)
        if self.is_array:
            value = sql.SQL("array_replace({}, NULL, 'NaN')").format(value)
        return sql.SQL("{}({})").format(sql.SQL(self.send_function), value)


def _find_column(connection: Connection, table: str, wanted: str | None) -> _Column:
    relation = scalar(connection, "SELECT to_regclass(%s)::text", table)
    if relation is None:
        query = f"SELECT DISTINCT relation FROM ({_VECTOR_COLUMNS}) found ORDER BY 1 LIMIT 20"
        names = ", ".join(name for (name,) in connection.execute(query)) or "none"
        raise UserError(
            f"database {connection.info.dbname!r} has no table {table}; "
            f"those with vectors, spelled as --table takes them: {names}"
        )
    query = f"{_VECTOR_COLUMNS} AND attrelid = %s::regclass ORDER BY attnum"
    columns = {row[1]: _Column(*row) for row in connection.execute(query, [relation])}
    if not columns:
        raise UserError(
            f"{relation} has no column of type vector, halfvec, real[] or double precision[]"
        )
    return columns[choose_column(relation, wanted, list(columns), "--column")]


def _row_name(connection: Connection, relation: str) -> sql.Composable:
    """Returns an expression that tells the user which row this is."""
    key: dict[str, bool] = dict(connection.execute(_PRIMARY_KEY, [relation]).fetchall())
    if key and all(key.values()):
        parts = (
            sql.SQL("{} || quote_literal({})").format(f"{name} = ", sql.Identifier(name))
            for name in key
        )
        return sql.SQL("'the row with ' || ") + sql.SQL(" || ' and ' || ").join(parts)
    if scalar(connection, _HAS_CTID, relation):
        return sql.SQL("format('the row with ctid = %L in %s', ctid, tableoid::regclass)")
    return sql.SQL("format('row %s (counting from 0)', row_number() OVER () - 1)")


def _read(connection: Connection, column: _Column, limit: int | None) -> Contents:
    relation = sql.SQL(column.relation)
    count = sql.SQL("SELECT count(*) FROM (SELECT FROM {} WHERE {} IS NOT NULL LIMIT {}) found")
    counted = count.format(relation, sql.Identifier(column.name), limit)
    ((rows,),) = connection.execute(counted)
    header, element = _FORMATS[column.type_name]
    vectors = np.empty((0, 0), np.float32)
    names: list[str] = []
    nulls = 0
    with connection.cursor("vectors", binary=True) as cursor:
        cursor.itersize = _FETCHED_ROWS
        selected = _row_name(connection, column.relation), column.in_binary(), relation
        for name, data in cursor.execute(sql.SQL("SELECT {}, {} FROM {}").format(*selected)):
            if data is None:
                nulls += 1
                continue
            if len(names) == rows:
                break
            # An array starts with the number of its axes, which is 0 if it is empty.
            if column.is_array and int.from_bytes(data[:4], "big") != 1:
                raise UserError(f"{column}: {name} has an empty or a nested array")
            values = np.frombuffer(data, element, offset=header)["value"]
            if not names:
                vectors = allocate(str(column), rows, len(values))
            if len(values) != vectors.shape[1]:
                raise UserError(
                    f"{column}: {name} has {len(values):,} dimensions, and {names[0]} has "
                    f"{vectors.shape[1]:,}; give --table a view of the rows of one dimension"
                )
            store(vectors[len(names)], values)
            names.append(name)
    return Contents(vectors[: len(names)], names.__getitem__, nulls)


@contextmanager
def open_table(database: str, table: str, column_name: str | None) -> Iterator[Source]:
    """`database` is what psql takes: a name, a URI or a connection string, or "" for PG*."""
    is_name = database and "=" not in database and "://" not in database
    conninfo = psycopg.conninfo.make_conninfo(dbname=database) if is_name else database
    with psycopg.connect(
        conninfo,
        prepare_threshold=None,
        client_encoding="UTF8",
        fallback_application_name="gpuivfpq benchmark",
    ) as connection:
        connection.read_only = True
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        # Otherwise a scan of a large table starts where the last one stopped, and runs differ.
        connection.execute("SET LOCAL synchronize_seqscans = off")
        column = _find_column(connection, table, column_name)
        indexes = connection.execute(_ORDERING_OPERATORS, [column.relation, column.name]).fetchall()
        filtered = scalar(connection, "SELECT row_security_active(%s::text)", column.relation)
        yield Source(
            str(column),
            partial(_read, connection, column),
            distances=[operator for _, operator in indexes],
            stated_by=" and ".join(f"the index {index}" for index, _ in indexes),
            half_precision=column.type_name == "halfvec",
            remark="row security applies, so this role may not see every row" if filtered else "",
        )
