"""Turns an index with no leaves into one of format 1, which differs only in its metapage."""

import struct

from scripts.cluster import scalar

from . import schema
from .server import recompute_checksums

# Offsets in the first page of an index, from src/storage/format.h.
META = 24
VERSION, STRIPES, ADDED_IN_2, CHECKSUM, ROOTS = (META + at for at in (4, 52, 96, 124, 128))


def crc32c(contents):
    crc = 0xFFFFFFFF
    for byte in contents:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def rewrite_metapage(path):
    pages = bytearray(path.read_bytes())
    (stripes,) = struct.unpack_from("=I", pages, STRIPES)
    struct.pack_into("=I", pages, VERSION, 1)
    pages[ADDED_IN_2:CHECKSUM] = bytes(CHECKSUM - ADDED_IN_2)
    checksum = crc32c(pages[META:CHECKSUM]) ^ crc32c(pages[ROOTS : ROOTS + 4 * stripes])
    struct.pack_into("=I", pages, CHECKSUM, checksum)
    path.write_bytes(pages)


def rewrite_indexes(cluster):
    """Restarts the server. On a standby, the primary's last checkpoint must have been replayed."""
    with cluster.connect() as connection:
        connection.execute("CHECKPOINT")
        paths = [
            scalar(connection, "SELECT pg_relation_filepath(%s)", index.name)
            for index in schema.INDEXES
        ]
    cluster.stop()
    for path in paths:
        rewrite_metapage(cluster.data_directory / path)
    recompute_checksums(cluster)
    cluster.start()
