"""What the watcher's tests share: lossy searches, their true recall, and a wrong calibration."""

import struct
from collections import Counter

from stress.format_1 import REACH_BYTES, change_profile
from support import build, wait_until

from scripts.cluster import scalar

# The watcher never rests, and searches are approximate.
SETTINGS = {
    "gpuivfpq.watch_recall": "on",
    "gpuivfpq.watch_share": 1,
    "gpuivfpq.target_recall": 0.5,
    "gpuivfpq.shared_worker": "on",
    "gpuivfpq.device": "cpu",
    "ignore_checksum_failure": "on",
}
WATCHERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'gpuivfpq watcher'"
SHORTFALL = "is short of its target recall"
TOP_TEN = "SELECT {distance} FROM items ORDER BY 1 LIMIT 10"
DISTANCE = "embedding <-> vector_for({near})"

# The floats of the profile that say how many lists and how wide a margin a search needs.
WIDTH_FLOATS = [*range(18), *range(20, 38)]


def create_lossy(
    connection,
    table="items",
    columns="(embedding)",
    vector="vector_for(id)",
    kind="",
    options="",
    subvectors=4,
):
    """Makes a table whose index has short lists and coarse codes, so narrow searches miss rows."""
    connection.execute(
        f"CREATE {kind} TABLE {table} AS "
        f"SELECT id, {vector} embedding, id % 5 shelf FROM generate_series(1, 3000) id"
    )
    columns, where, predicate = columns.partition(" WHERE ")
    build(
        connection,
        f"CREATE INDEX {table}_index ON {table} USING gpuivfpq {columns} "
        f"WITH (lists = 300, subvectors = {subvectors}, auto_train = off {options}) "
        f"{where} {predicate}",
    )


def top_ten(connection, near, table="items"):
    connection.execute(f"SELECT id FROM {table} ORDER BY {DISTANCE.format(near=near)} LIMIT 10")


def share_found(found, truth):
    """Both are lists of distances, so a row stands for any other at its distance."""
    return (Counter(found) & Counter(truth)).total() / len(truth)


def true_recalls(connection, count, query=TOP_TEN, distance=DISTANCE):
    """Runs searches, and returns the recall of each that has neighbours, by a table scan."""
    recalls = []
    for near in range(-count, 0):
        written = distance.format(near=near)
        found, truth = (
            [row[0] for row in connection.execute(query.format(distance=form, near=near))]
            for form in (written, f"({written}) + 0")
        )
        if truth:
            recalls.append(share_found(found, truth))
    return recalls


def observed(connection, table="items"):
    return connection.execute(
        "SELECT observed_recall, recall_samples FROM gpuivfpq_stats WHERE index_name = %s",
        [f"{table}_index"],
    ).fetchone()


def await_samples(connection, count, table="items"):
    wait_until(lambda: observed(connection, table)[1] >= count, f"{count} samples are checked")
    return observed(connection, table)


def await_rest(connection):
    """Returns once the watcher has checked all of its samples, if it had begun."""
    wait_until(lambda: not scalar(connection, WATCHERS), "the watcher has left")


def start_sampling(cluster, table="warm_up"):
    """Searches until samples are kept, which the first watcher of a server must prepare for."""
    with cluster.connect() as connection:
        if scalar(connection, "SELECT to_regclass(%s)", table) is None:
            create_lossy(connection, table)
        wait_until(
            lambda: top_ten(connection, 0, table) or observed(connection, table)[1],
            "searches are sampled",
        )


def narrowest(profile):
    for number in WIDTH_FLOATS:
        struct.pack_into("=f", profile, 4 * number, 0)
    # No gap, for neighbours however far out.
    curve = struct.pack("=11f", *[0] * 10, 1e6)
    return profile[:-REACH_BYTES] + (2 * curve).ljust(REACH_BYTES, b"\0")


def create_miscalibrated(cluster):
    """Makes an index that claims that the narrowest search meets every target. Restarts the server.

    A search has floors that follow from the dimension, so `vector_for` is padded with zeros.
    """
    with cluster.connect() as connection:
        connection.execute("ALTER FUNCTION vector_for RENAME TO unpadded")
        connection.execute(
            "CREATE FUNCTION vector_for(id bigint) RETURNS real[] IMMUTABLE "
            "RETURN unpadded(id) || array_fill(0::real, '{48}')"
        )
        create_lossy(connection, subvectors=16)
        relative = scalar(connection, "SELECT pg_relation_filepath('items_index')")
    cluster.stop()
    path = cluster.data_directory / relative
    contents = bytearray(path.read_bytes())
    change_profile(contents, narrowest)
    path.write_bytes(contents)
    cluster.start()
