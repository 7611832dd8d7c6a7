"""The stored indexes of one format version, in a folder that is named after it.

tables.sql      makes the tables, always with the same TIDs, and their indexes
indexes.tar.xz  the files that those indexes had under a build of that version
contents.json   for each table, a digest of its rows and what gpuivfpq_info said of its index
"""

import io
import json
import tarfile
from pathlib import Path

from scripts.cluster import scalar

FOLDER = Path(__file__).resolve().parent
PAGE_BYTES = 8192
FORKS = ("", "_fsm")
FACTS = (
    *("format_version", "trained", "rows", "trained_rows", "dimensions", "lists", "subvectors"),
    *("bits", "refine", "rotated"),
)


def describe(connection, table):
    digest = f"md5(string_agg(format('%s %s', ctid, {table}), ',' ORDER BY ctid))"
    facts = f"SELECT {', '.join(FACTS)} FROM gpuivfpq_info('{table}_index')"
    return {
        "digest": scalar(connection, f"SELECT {digest} FROM {table}"),
        **dict(zip(FACTS, connection.execute(facts).fetchone(), strict=True)),
    }


def index_files(cluster):
    """The path of each fork of each index, by its name in an archive. Not all of them exist."""
    with cluster.connect() as connection:
        indexes = connection.execute(
            "SELECT relname, pg_relation_filepath(oid) FROM pg_class "
            "WHERE relam = (SELECT oid FROM pg_am WHERE amname = 'gpuivfpq') ORDER BY 1"
        ).fetchall()
    return {
        name + fork: cluster.data_directory / (path + fork)
        for name, path in indexes
        for fork in FORKS
    }


def without_lsns_and_checksums(contents):
    """Another cluster would refuse to write a page whose LSN lay beyond its own WAL."""
    pages = bytearray(contents)
    for start in range(0, len(pages), PAGE_BYTES):
        pages[start : start + 10] = bytes(10)
    return pages


class StoredFormat:
    def __init__(self, version):
        self.version = version
        self.script = FOLDER / str(version) / "tables.sql"
        self.archive = self.script.with_name("indexes.tar.xz")
        self._contents = self.script.with_name("contents.json")

    @classmethod
    def all(cls):
        return [cls(int(path.parent.name)) for path in sorted(FOLDER.glob("*/indexes.tar.xz"))]

    def contents(self):
        return json.loads(self._contents.read_text())

    def save(self, cluster):
        """Stores the indexes of a cluster that has run the script, and stops it."""
        files = index_files(cluster)
        tables = [name.removesuffix("_index") for name in files if name.endswith("_index")]
        with cluster.connect() as connection:
            contents = {table: describe(connection, table) for table in tables}
        cluster.stop()
        self._contents.write_text(json.dumps(contents, indent=2) + "\n")
        with tarfile.open(self.archive, "w:xz") as archive:
            for name, path in files.items():
                if path.exists():
                    member = tarfile.TarInfo(name)
                    member.size = path.stat().st_size
                    pages = without_lsns_and_checksums(path.read_bytes())
                    archive.addfile(member, io.BytesIO(pages))

    def restore(self, cluster):
        """Replaces the indexes of a cluster that has run the script, and turns checksums on."""
        files = index_files(cluster)
        with cluster.connect() as connection:
            checksums = scalar(connection, "SHOW data_checksums") == "on"
        cluster.stop()
        if checksums:
            cluster.run("pg_checksums", "--disable", "--no-sync", cluster.data_directory)
        for path in files.values():
            path.unlink(missing_ok=True)
        with tarfile.open(self.archive) as archive:
            for member in archive:
                cluster.run("touch", files[member.name])
                files[member.name].write_bytes(archive.extractfile(member).read())
        cluster.run("pg_checksums", "--enable", "--no-sync", cluster.data_directory)
        cluster.start()
