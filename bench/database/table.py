"""The table `items(id, embedding, ...)` that is searched, and its index."""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from bench import Figures
from bench.database.sessions import select_dictionaries
from bench.datasets.dataset import Dataset, Vectors
from bench.system import host
from scripts.cluster import Cluster, Connection, scalar
from scripts.command_line import UserError

INDEX = "items_embedding"
OPERATORS = {"l2": "<->", "ip": "<#>", "cosine": "<=>"}
PAGE_BYTES = 8192
MIN_TRAINING_ROWS = 1024  # The extension does not train an index with fewer rows.

Columns = Mapping[str, NDArray[np.integer]]  # Maps a further column to its value for each id.

_PREWARM_PAGES = 2**15  # One connection reads this many pages.
_FLOAT4_OID = 700
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_TRAILER = b"\xff\xff"


def rounded(vectors: Vectors, element_type: str) -> Vectors:
    """Returns the values that a column of this type would hold, for the ground truth."""
    if element_type != "halfvec":
        return vectors
    with np.errstate(over="ignore"):
        halves = vectors.astype(np.float16)
    if np.isinf(halves).any():
        raise UserError("a value is too large for halfvec; give --type vector")
    return halves.astype(np.float32)


def as_stored(dataset: Dataset, element_type: str) -> Dataset:
    rows, queries = (rounded(part, element_type) for part in (dataset.rows, dataset.queries))
    return replace(dataset, rows=rows, queries=queries)


def index_statistics(cluster: Cluster) -> Figures:
    query = f"SELECT * FROM gpuivfpq_stats WHERE indexrelid = '{INDEX}'::regclass"
    rows = select_dictionaries(cluster, query)
    return rows[0] if rows else {"gpu_scans": 0, "cpu_scans": 0, "rows_reranked": 0}


def index_info(connection: Connection) -> Figures:
    return dict(scalar(connection, "SELECT to_json(i) FROM gpuivfpq_info(%s) i", INDEX))


def prewarm_gpu(connection: Connection) -> None:
    connection.execute("SELECT gpuivfpq_prewarm(%s)", [INDEX])


def warm_buffers(cluster: Cluster) -> None:
    """Reads the table, its TOAST data and all their indexes into shared buffers."""
    with cluster.connect() as connection:
        if not scalar(connection, "SELECT count(*) FROM pg_extension WHERE extname = 'pg_prewarm'"):
            return
        ranges = connection.execute(
            """
            WITH heaps AS (SELECT unnest(ARRAY[oid, nullif(reltoastrelid, 0)]) AS oid
                           FROM pg_class WHERE oid = 'items'::regclass),
                 relations AS (SELECT oid FROM heaps UNION ALL
                               SELECT indexrelid FROM pg_index JOIN heaps ON indrelid = heaps.oid)
            SELECT oid::regclass::text, first, least(first + %(step)s, pages) - 1
            FROM relations,
                 CAST(pg_relation_size(oid) / current_setting('block_size')::int AS int) AS pages,
                 generate_series(0, pages - 1, %(step)s) AS first
            """,
            {"step": _PREWARM_PAGES},
        ).fetchall()

    def read(pages: tuple[Any, ...]) -> None:
        with cluster.connect() as connection:
            connection.execute("SELECT pg_prewarm(%s, 'buffer', 'main', %s, %s)", pages)

    with ThreadPoolExecutor(host.cores()) as pool:
        list(pool.map(read, ranges))


def copy_in(connection: Connection, parts: Iterable[bytes], table: str = "items") -> None:
    """Runs one COPY of the parts that `Table.copy_rows` made."""
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        copy.write(_COPY_HEADER)
        # Unless it blocks, libpq buffers without limit whatever the server has yet to read.
        connection.pgconn.nonblocking = 0
        try:
            for part in parts:
                connection.pgconn.put_copy_data(part)
        finally:
            connection.pgconn.nonblocking = 1
        copy.write(_COPY_TRAILER)


@dataclass(frozen=True)
class IndexSpec:
    """An index to build. Without `memory_bytes`, the server's maintenance_work_mem applies."""

    method: str = "gpuivfpq"
    options: Mapping[str, str] = field(default_factory=dict)
    memory_bytes: int | None = None
    filter_columns: Sequence[str] = ()
    auto_train: bool = False  # Training in the background would change what is being measured.


@dataclass(frozen=True)
class Table:
    cluster: Cluster
    element_type: str  # "vector" or "halfvec" for pgvector's types, or "real" for real[].
    dimensions: int
    metric: str
    columns: Columns = field(default_factory=dict)
    unlogged: bool = False
    generated_columns: Sequence[str] = ()  # Each is a column's whole definition.

    @property
    def column_type(self) -> str:
        return (
            "real[]" if self.element_type == "real" else f"{self.element_type}({self.dimensions})"
        )

    @property
    def distance(self) -> str:
        return f"embedding {OPERATORS[self.metric]} $1"

    def search_statement(self, k: int, condition: str = "", join: str = "") -> str:
        where = f" WHERE {condition}" if condition else ""
        tables = f"items JOIN {join}" if join else "items"
        return f"SELECT id FROM {tables}{where} ORDER BY {self.distance} LIMIT {k}"

    def encode(self, vectors: Vectors) -> NDArray[np.void]:
        """Returns an element for each vector, which holds it in the column type's binary format."""
        count, dimensions = vectors.shape
        if self.element_type == "vector":
            words = np.empty((count, 1 + dimensions), ">u4")
            words[:, 0] = dimensions << 16  # Two 16-bit fields, of which the second is unused.
            words[:, 1:] = vectors.view(np.uint32)
        elif self.element_type == "halfvec":
            words = np.empty((count, 2 + dimensions), ">u2")
            words[:, :2] = [dimensions, 0]
            words[:, 2:] = vectors.astype(np.float16).view(np.uint16)
        else:
            words = np.empty((count, 5 + 2 * dimensions), ">u4")
            # The header has the axes, a flag for NULLs, the element type, length and lower bound.
            words[:, :5] = [1, 0, _FLOAT4_OID, dimensions, 1]
            words[:, 5::2] = 4  # Each element has its size before it.
            words[:, 6::2] = vectors.view(np.uint32)
        return words.view(f"V{words.itemsize * words.shape[1]}").ravel()

    def create(self, plain_storage: bool = False) -> None:
        """Creates the extension and the table. Any earlier table is dropped."""
        with self.cluster.connect() as connection:
            extension = "gpuivfpq" if self.element_type == "real" else "gpuivfpq_vector"
            connection.execute(f"CREATE EXTENSION IF NOT EXISTS {extension} CASCADE")
            available = "SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_prewarm'"
            if scalar(connection, available):
                connection.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
            kind = "UNLOGGED TABLE" if self.unlogged else "TABLE"
            further = "".join(f", {name} integer" for name in self.columns)
            further += "".join(f", {definition}" for definition in self.generated_columns)
            connection.execute("DROP TABLE IF EXISTS items")
            connection.execute(
                f"CREATE {kind} items (id integer, embedding {self.column_type}{further})"
            )
            if plain_storage:
                connection.execute("ALTER TABLE items ALTER embedding SET STORAGE PLAIN")

    def load(self, vectors: Vectors, plain_storage: bool = False) -> None:
        """Creates the table, ready to be indexed. Row i gets id i."""
        self.create(plain_storage)
        self.append(vectors)
        with self.cluster.connect() as connection:
            connection.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
            warm_buffers(self.cluster)
            connection.execute("VACUUM (ANALYZE) items")
            connection.execute("CHECKPOINT")

    def append(self, vectors: Vectors, first_id: int = 0) -> None:
        """Adds rows with consecutive ids, by one COPY from each of several connections."""
        step = max(1, 2**19 // self.dimensions)
        starts = range(0, len(vectors), step)
        streams = min(host.cores(), 8)

        def copy(stream: int) -> None:
            stream_starts = starts[stream::streams]
            parts = (self.copy_rows(vectors[i : i + step], first_id + i) for i in stream_starts)
            with self.cluster.connect() as connection:
                copy_in(connection, parts)

        with ThreadPoolExecutor(streams) as pool:
            list(pool.map(copy, range(streams)))

    def copy_rows(self, vectors: Vectors, first_id: int) -> bytes:
        """Encodes rows with consecutive ids in COPY's binary format."""
        ids = np.arange(first_id, first_id + len(vectors))
        fields: dict[str, NDArray[Any]] = {
            "id": ids.astype(">i4"),
            "embedding": self.encode(vectors),
        }
        for name, column in self.columns.items():
            # Rows that are written after the load repeat the loaded rows' values.
            fields[name] = column[ids % len(column)].astype(">i4")
        layout = [(name, [("size", ">i4"), ("value", v.dtype)]) for name, v in fields.items()]
        rows = np.empty(len(ids), np.dtype([("columns", ">i2"), *layout]))
        rows["columns"] = len(fields)
        for name, values in fields.items():
            rows[name]["size"], rows[name]["value"] = values.itemsize, values
        return rows.tobytes()

    def restore(self, loaded_rows: int) -> int:
        """Drops the index, and removes the rows added since loading. Returns how many are left."""
        with self.cluster.connect() as connection:
            connection.execute(f"DROP INDEX IF EXISTS {INDEX}")
            connection.execute("DELETE FROM items WHERE id >= %s", [loaded_rows])
            connection.execute("VACUUM (ANALYZE, INDEX_CLEANUP ON) items")
            connection.execute("CHECKPOINT")
            return int(scalar(connection, "SELECT count(*) FROM items"))

    def prewarm(self) -> None:
        """Fills shared buffers, and the GPU if there is one."""
        warm_buffers(self.cluster)
        with self.cluster.connect() as connection:
            prewarm_gpu(connection)

    def create_index_statement(self, index: IndexSpec) -> sql.Composed:
        names = INDEX, index.method, f"{self.element_type}_{self.metric}_ops"
        further = [sql.SQL(", {}").format(sql.Identifier(name)) for name in index.filter_columns]
        statement = sql.SQL("CREATE INDEX {} ON items USING {} (embedding {}{})").format(
            *map(sql.Identifier, names), sql.Composed(further)
        )
        training_off = index.method == "gpuivfpq" and not index.auto_train
        if options := {**({"auto_train": "off"} if training_off else {}), **index.options}:
            pair = sql.SQL("{} = {}")
            pairs = [pair.format(sql.Identifier(n), v) for n, v in options.items()]
            statement += sql.SQL(" WITH ({})").format(sql.SQL(", ").join(pairs))
        return statement

    def build_index(self, index: IndexSpec, workers: int | None = None) -> Figures:
        """Builds the index in a new backend, in place of any earlier one. Returns the figures.

        Without `workers`, the server's own settings say how many parallel workers it may have.
        """
        statement = self.create_index_statement(index)
        messages: list[str | None] = []
        with self.cluster.connect() as connection:
            connection.execute(f"DROP INDEX IF EXISTS {INDEX}")
            if index.memory_bytes is not None:
                connection.execute(f"SET maintenance_work_mem = '{index.memory_bytes >> 20}MB'")
            if workers is not None:
                # PostgreSQL would go by the heap's size, which leaves out vectors kept in TOAST.
                connection.execute(f"ALTER TABLE items SET (parallel_workers = {workers})")
                connection.execute(f"SET max_parallel_maintenance_workers = {workers}")
                connection.execute("SET client_min_messages = debug1")  # This logs how many start.
            connection.add_notice_handler(lambda notice: messages.append(notice.message_primary))
            start = time.perf_counter()
            peak = host.peak_private_bytes(
                connection.info.backend_pid, lambda: connection.execute(statement)
            )
            seconds = time.perf_counter() - start
            connection.execute("ALTER TABLE items RESET (parallel_workers)")
            setting = "SELECT pg_size_bytes(current_setting(%s))"
            total = scalar(connection, "SELECT pg_total_relation_size('items')")
            # This setting came with PostgreSQL 17.
            huge_pages = "SELECT current_setting('huge_pages_status', true)"
            figures = {
                "method": index.method,
                "options": dict(index.options),
                "seconds": seconds,
                "index_bytes": scalar(connection, "SELECT pg_relation_size(%s)", INDEX),
                "peak_private_bytes": peak,
                "maintenance_work_mem_bytes": scalar(connection, setting, "maintenance_work_mem"),
                "workers_allowed": int(scalar(connection, "SHOW max_parallel_maintenance_workers")),
                "messages": messages,
                "total_bytes": total,
                "fits_shared_buffers": total <= scalar(connection, setting, "shared_buffers"),
                "huge_pages_status": scalar(connection, huge_pages),
            }
            if index.method == "gpuivfpq":
                figures["info"] = index_info(connection)
        warm_buffers(self.cluster)
        return figures
