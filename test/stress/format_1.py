"""Turns an index with no leaves into one of format 1, by editing its metapage and its profile."""

import struct

from scripts.cluster import scalar

from . import schema
from .server import recompute_checksums

# Offsets in the first page of an index, from src/storage/format.h.
META = 24
VERSION, STRIPES, ADDED_IN_2, CHECKSUM, ROOTS = (META + at for at in (4, 52, 96, 124, 128))
PROFILE = META + 56
# Offsets in a page of a blob. A short profile has only one.
BLOB_SIZE, BLOB_CHECKSUM, BLOB_BYTES = (META + at for at in (12, 16, 20))
PAGE = 8192
REACH_BYTES = 96  # the probing rule's figures, which end a profile of format 2


def crc32c(contents):
    crc = 0xFFFFFFFF
    for byte in contents:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def change_profile(pages, change):
    """Replaces the profile in an index's bytes by what `change` makes of it, which is no longer."""
    blob = PAGE * struct.unpack_from("=I", pages, PROFILE)[0]
    (size,) = struct.unpack_from("=I", pages, blob + BLOB_SIZE)
    start = blob + BLOB_BYTES
    profile = change(pages[start : start + size])
    pages[start : start + len(profile)] = profile
    struct.pack_into("=I", pages, blob + BLOB_SIZE, len(profile))
    struct.pack_into("=I", pages, blob + BLOB_CHECKSUM, crc32c(profile))


def rewrite(path):
    pages = bytearray(path.read_bytes())
    change_profile(pages, lambda profile: profile[:-REACH_BYTES])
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
        rewrite(cluster.data_directory / path)
    recompute_checksums(cluster)
    cluster.start()
