"""Damaged pages give errors that name the index, and gpuivfpq_check finds what scans cannot."""

import struct
from contextlib import suppress

import psycopg
import pytest
from support import (
    ROWS,
    assert_exact,
    build,
    create_items,
    create_many_lists,
    insert,
    search,
    using,
)

from scripts.cluster import scalar

pytestmark = pytest.mark.usefixtures("worker_pass")

PAGE, HEADER, NONE = 8192, 24, 2**32 - 1
CAPACITY = 8128 // 30  # Rows of 16 codes.
# Offsets in a page's contents, from format.h.
META = {"kind": 0, "version": 4, "lists": 28, "stripes": 52, "quantizer": 60, "directory": 128}
META |= {"leaves": 96}
DIRECTORY = {"stripe": 8, "clock": 16, "coded_rows": 24, "leaf_blocks": 160, "leaf_clocks": 2208}
ENTRY = {"version": 40, "rows": 56, "last": 64, "free": 68, "pages": 76}
DATA = {"generation": 4, "list": 8, "ordinal": 12, "version": 16, "previous": 24, "used": 32}
DATA |= {"live": 36, "terms": 40, "errors": 40 + 4 * CAPACITY, "ids": 40 + 8 * CAPACITY}
DATA |= {"codes": 40 + 14 * CAPACITY}


class Pages:
    def __init__(self, contents):
        self.bytes = bytearray(contents)

    def get(self, block, offset):
        return struct.unpack_from("=I", self.bytes, block * PAGE + HEADER + offset)[0]

    def put(self, block, offset, value):
        struct.pack_into("=I", self.bytes, block * PAGE + HEADER + offset, value)

    def add(self, block, offset, amount):
        self.put(block, offset, self.get(block, offset) + amount)

    def cut(self, blocks):
        del self.bytes[blocks * PAGE :]

    def fill(self, block, byte):
        self.bytes[block * PAGE : (block + 1) * PAGE] = bytes([byte]) * PAGE


class IndexFile(Pages):
    """The pages of an index of two lists. `last` and `full` are those of the first list."""

    def __init__(self, path):
        super().__init__(path.read_bytes())
        self.directory = self.get(0, META["directory"])
        self.blob = self.get(0, META["quantizer"])
        self.last = self.get(self.directory, ENTRY["last"])
        self.full = self.get(self.last, DATA["previous"])

    def lose_row(self):
        """As VACUUM would, so that only the table can tell."""
        self.put(self.last, DATA["ids"], 0)
        self.add(self.last, DATA["live"], -1)
        self.add(self.directory, ENTRY["rows"], -1)
        self.add(self.directory, DIRECTORY["coded_rows"], -1)

    def repeat_row(self):
        for name, size in (("terms", 4), ("errors", 4), ("ids", 6), ("codes", 16)):
            at = self.full * PAGE + HEADER + DATA[name]
            self.bytes[at + size : at + 2 * size] = self.bytes[at : at + size]


# What to do, and what gpuivfpq_check says. A scan of every row notices the first group too.
OBVIOUS = {
    "kind": (lambda f: f.put(0, META["kind"], 0), "not a gpuivfpq metapage"),
    "format": (lambda f: f.put(0, META["version"], 99), "format version 99, and this .* 1 to"),
    "no_format": (lambda f: f.put(0, META["version"], 0), "no format version"),
    "lists": (lambda f: f.put(0, META["lists"], 2**31), "block 0: .* out of range"),
    "stripes": (lambda f: f.put(0, META["stripes"], 0), "block 0: .* out of range"),
    "shape": (lambda f: f.add(0, META["lists"], 1), "block 0: its checksum"),
    "centroid": (lambda f: f.add(f.blob, 100, 1), "block {f.blob}: its checksum"),
    "stripe": (lambda f: f.add(f.directory, DIRECTORY["stripe"], 1), "block {f.directory}:"),
    "far_link": (lambda f: f.put(f.last, DATA["previous"], 10**6), "beyond the end"),
    "no_link": (lambda f: f.put(f.last, DATA["previous"], NONE), "a link is missing"),
    "cycle": (lambda f: f.put(f.full, DATA["previous"], f.last), "block {f.last}: .* order"),
    "list": (lambda f: f.add(f.full, DATA["list"], 1), "block {f.full}: .* another list"),
    "generation": (lambda f: f.add(f.full, DATA["generation"], 1), "block {f.full}:"),
    "used": (lambda f: f.put(f.full, DATA["used"], 10**6), "block {f.full}: .* out of range"),
    "far_row": (lambda f: f.put(f.full, DATA["ids"] + 2, NONE), "no place for row"),
    "zeroed": (lambda f: f.fill(f.full, 0), "block {f.full}:"),
    "garbled": (lambda f: f.fill(f.full, 255), "invalid page in block {f.full} "),
    "truncated": (lambda f: f.cut(3), "block"),
    "emptied": (lambda f: f.cut(0), "block"),
}
SUBTLE = {
    "clock": (lambda f: f.add(f.directory, ENTRY["version"], 1), "newer than the clock"),
    "page_version": (lambda f: f.add(f.full, DATA["version"], 1), "block {f.full}: .* newer"),
    "total": (lambda f: f.add(f.directory, DIRECTORY["coded_rows"], 1), "its totals"),
    "rows": (lambda f: f.add(f.directory, ENTRY["rows"], 1), "block {f.directory}: .* of rows"),
    "live": (lambda f: f.add(f.full, DATA["live"], -1), "block {f.full}: its count of rows"),
    "no_pages": (lambda f: f.put(f.directory, ENTRY["pages"], 0), "goes on before its first"),
    "free_full": (lambda f: f.put(f.directory, ENTRY["free"], f.full), "no page with room"),
    "free_lost": (lambda f: f.put(f.directory, ENTRY["free"], NONE), "leaves out a page"),
    "lost": (IndexFile.lose_row, r"row \(\d+,\d+\) is not in it"),
    "repeated": (IndexFile.repeat_row, "block {f.full}: row .* twice"),
    "code": (lambda f: f.put(f.full, DATA["codes"], 0x01020304), "block {f.full}: .* vector"),
    "term": (lambda f: f.put(f.full, DATA["terms"], NONE), "block {f.full}: .* vector"),
    "error": (lambda f: f.put(f.full, DATA["errors"], 0x3F800000), "block {f.full}: .* vector"),
}
DAMAGES = OBVIOUS | SUBTLE


@pytest.fixture(scope="module")
def damaged(start_cluster):
    """A cluster with a table for each damage, and each one's index file."""
    cluster = start_cluster({"ignore_checksum_failure": "on", "gpuivfpq.device": "auto"})
    paths, files = {}, {}
    with cluster.connect() as connection:
        for name in DAMAGES:
            create_items(connection, f"t_{name}", lists=2)
            path = scalar(connection, f"SELECT pg_relation_filepath('t_{name}_index')")
            paths[name] = cluster.data_directory / path
    cluster.stop()
    for name, (damage, _) in DAMAGES.items():
        files[name] = IndexFile(paths[name])
        damage(files[name])
        paths[name].write_bytes(files[name].bytes)
    cluster.start()
    yield cluster, files
    log = cluster.log()
    cluster.remove()
    assert "terminating any other active server processes" not in log


CORRUPTED = (psycopg.errors.IndexCorrupted, psycopg.errors.DataCorrupted)


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_reported_harms_nothing_and_is_mended_by_reindex(damaged, name):
    cluster, files = damaged
    table = f"t_{name}"
    named = f'(?s)"{table}_index".*REINDEX'
    with cluster.connect() as connection:
        with pytest.raises(CORRUPTED, match=named) as raised:
            connection.execute(f"SELECT gpuivfpq_check('{table}_index')")
        raised.match(DAMAGES[name][1].format(f=files[name]))

        for device in ("gpu", "cpu"):
            outcome = (
                pytest.raises(CORRUPTED, match=named) if name in OBVIOUS else suppress(*CORRUPTED)
            )
            with using(connection, device), outcome:
                search(connection, 1, "ALL", table)
        with suppress(*CORRUPTED):
            insert(connection, ROWS, 300, table)
        connection.execute(f"DELETE FROM {table} WHERE id % 2 = 0")
        with suppress(*CORRUPTED):
            connection.execute(f"VACUUM {table}")

        build(connection, f"REINDEX INDEX {table}_index")
        connection.execute(f"SELECT gpuivfpq_check('{table}_index')")
        with using(connection, "cpu"):
            assert_exact(connection, "cpu", table)


def test_check_finds_an_uncoded_row_of_another_dimension(connection):
    define = "CREATE OR REPLACE FUNCTION shape(id int) RETURNS real[] IMMUTABLE RETURN {}::real[]"
    connection.execute(define.format("ARRAY[id, 1]"))
    connection.execute("CREATE TABLE items AS SELECT generate_series(1, 10) AS id")
    build(connection, "CREATE INDEX items_index ON items USING gpuivfpq (shape(id))")
    connection.execute(define.format("ARRAY[id, 1, 2]"))
    connection.execute("ALTER INDEX items_index RENAME TO renamed")  # This reloads the expression.
    with pytest.raises(psycopg.errors.IndexCorrupted, match="has another dimension"):
        connection.execute("SELECT gpuivfpq_check('renamed')")


class FileWithLeaves(Pages):
    """The pages of an index whose stripes have leaves. `root` and `leaf` are the first of each."""

    def __init__(self, contents):
        super().__init__(contents)
        self.root = self.get(0, META["directory"])
        self.other_root = self.get(0, META["directory"] + 4)
        self.leaf = self.get(self.root, DIRECTORY["leaf_blocks"])
        self.other_leaf = self.get(self.root, DIRECTORY["leaf_blocks"] + 4)

    def link_leaf(self, block):
        self.put(self.root, DIRECTORY["leaf_blocks"], block)

    def link_free_pages(self, block):
        for slot in range(203):
            self.put(self.leaf, ENTRY["free"] + 40 * slot, block)


# What to do, what gpuivfpq_check says, and what else must fail.
LEAF_DAMAGES = {
    "count": (lambda f: f.put(0, META["leaves"], 1), "out of range", "scan insert"),
    "format": (lambda f: f.put(0, META["version"], 1), "out of range", "scan insert"),
    "own_root": (lambda f: f.link_leaf(f.root), "block {f.root}: .* the root", "scan insert"),
    "other_root": (lambda f: f.link_leaf(f.other_root), "block {f.other_root}:", "scan insert"),
    "other_leaf": (lambda f: f.link_leaf(f.other_leaf), "block {f.other_leaf}:", "scan insert"),
    "free_leaf": (lambda f: f.link_free_pages(f.leaf), "no page with room", "insert"),
    "clock": (lambda f: f.add(f.leaf, DIRECTORY["clock"], 1), "wrong clock for a leaf", ""),
    "link_clock": (lambda f: f.add(f.root, DIRECTORY["leaf_clocks"], 1), "leaf is newer", ""),
    "total": (lambda f: f.add(f.root, DIRECTORY["coded_rows"], 1), "its totals", ""),
}


@pytest.fixture(scope="module")
def with_leaves(start_cluster):
    """A stopped cluster with one index, the path of that, and its sound contents."""
    cluster = start_cluster({"ignore_checksum_failure": "on"})
    with cluster.connect() as connection:
        create_many_lists(connection)
        path = scalar(connection, "SELECT pg_relation_filepath('items_index')")
    cluster.stop()
    yield cluster, cluster.data_directory / path, (cluster.data_directory / path).read_bytes()
    cluster.remove()


@pytest.mark.parametrize("name", LEAF_DAMAGES)
def test_damage_to_a_directory_with_leaves_is_reported(with_leaves, cleanup, name):
    cluster, path, sound = with_leaves
    damage, message, failing = LEAF_DAMAGES[name]
    file = FileWithLeaves(sound)
    damage(file)
    path.write_bytes(file.bytes)
    cluster.start()
    cleanup.callback(cluster.stop)
    with cluster.connect() as connection:
        with pytest.raises(psycopg.errors.IndexCorrupted, match=message.format(f=file)):
            connection.execute("SELECT gpuivfpq_check('items_index')")
        for device in ("gpu", "cpu") if "scan" in failing else ():
            with using(connection, device), pytest.raises(psycopg.errors.IndexCorrupted):
                search(connection, 1, "ALL")
        if "insert" in failing:
            with pytest.raises(psycopg.errors.IndexCorrupted):
                insert(connection, 100_000, 1000)
