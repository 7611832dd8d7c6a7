"""Sets up a benchmark: a throwaway server, a loaded table, the ground truth and a results file."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bench import Figures
from bench.database import peers
from bench.database.client import Client
from bench.database.peers import Peer
from bench.database.plans import USES_INDEX
from bench.database.sessions import connect, select_dictionaries
from bench.database.table import (
    MIN_TRAINING_ROWS,
    PAGE_BYTES,
    Columns,
    IndexSpec,
    Table,
    as_stored,
    rounded,
)
from bench.datasets import user_data
from bench.datasets.dataset import Dataset, Vectors
from bench.datasets.sources import load_dataset
from bench.harness import cache_limit, results_file
from bench.harness.ground_truth import GroundTruth, GroupFilter
from bench.reports.formatting import label, megabytes, progress
from bench.system import host
from scripts import command_line
from scripts.cluster import Cluster, check_extension_settings
from scripts.command_line import UserError
from scripts.installation import Installation


@dataclass
class Benchmark:
    """What a scenario works with.

    `results` is written to `output` by `save`, and at the end even after a failure. `faults` lists
    wrong behaviour, which fails the command. Slowness is never a fault.
    """

    options: argparse.Namespace
    dataset: Dataset
    truth: GroundTruth
    table: Table
    peers: list[Peer]
    output: Path
    results: Figures
    faults: list[str] = field(default_factory=list)

    @property
    def workers(self) -> int:
        """The parallel workers that every method's build may have."""
        given = self.results["settings"].get("max_parallel_maintenance_workers", "")
        return int(given) if given.isdecimal() else host.cores() - 1

    def at(self, k: int) -> "Benchmark":
        """Returns this benchmark with searches for k rows. It shares the results and faults."""
        options = argparse.Namespace(**vars(self.options) | {"k": k})
        return replace(self, options=options, truth=self.truth.at(k))

    def with_metric(self, metric: str) -> "Benchmark":
        """Returns this benchmark with searches by another metric, and finds their ground truth."""
        truth = GroundTruth(self.dataset, metric, self.options.k)
        return replace(self, table=replace(self.table, metric=metric), truth=truth)

    def with_queries(self, queries: Vectors, groups: GroupFilter | None = None) -> "Benchmark":
        """Returns this benchmark with other queries, and finds their ground truth."""
        dataset = replace(self.dataset, queries=rounded(queries, self.table.element_type))
        truth = GroundTruth(dataset, self.table.metric, self.options.k, groups)
        return replace(self, dataset=dataset, truth=truth)

    def first_queries(self, count: int) -> "Benchmark":
        """Returns this benchmark with fewer queries, for which its ground truth still holds."""
        return replace(self, dataset=replace(self.dataset, queries=self.dataset.queries[:count]))

    def with_filter(self, groups: GroupFilter) -> "Benchmark":
        """Returns this benchmark with the ground truth among the rows that pass a filter."""
        return replace(
            self, truth=GroundTruth(self.dataset, self.table.metric, self.options.k, groups)
        )

    def client(self, settings: Mapping[str, str]) -> Client:
        """Makes a client for the held-out queries, and checks that its plan uses the index."""
        client = self.unchecked_client(settings)
        client.require_plan(USES_INDEX)
        return client

    def unchecked_client(self, settings: Mapping[str, str]) -> Client:
        k, warm_up = self.options.k, self.options.warm_up
        parameters = self.table.encode(self.dataset.queries)
        program = self.options.build_dir / "bench_client"
        statement = self.table.search_statement(k)
        return Client(program, self.table.cluster, statement, parameters, k, warm_up, settings)

    def build_index(self, index: IndexSpec) -> Figures:
        remarks = [label(index.options)] if index.options else []
        if index.method == "gpuivfpq" and self.results["settings"]["gpuivfpq.device"] == "cpu":
            remarks.append("CPU")
        name = index.method + (f" ({', '.join(remarks)})" if remarks else "")
        progress(f"building {name}")
        build = {"name": name, **self.table.build_index(index, self.workers)}
        build["share_of_vectors"] = build["index_bytes"] / self.dataset.rows.nbytes
        self.results["builds"].append(build)
        self.save()
        return build

    def restore_table(self) -> None:
        """Drops the index, and removes the rows that were written since the load."""
        progress("restoring the table")
        loaded = len(self.dataset.rows)
        if (left := self.table.restore(loaded)) != loaded:
            self.faults.append(
                f"{loaded:,} rows were loaded, and restoring the table left {left:,}"
            )

    def save(self) -> None:
        results_file.save(self.results, self.output)

    def expect_none(self, count: int, what: str) -> None:
        """Records a fault unless `count` is zero. `what` completes the sentence after it."""
        if count:
            self.faults.append(f"{count:,} {what}")


def _largest_k(options: argparse.Namespace) -> int:
    return int(max(options.k, options.also_k or 0))


def check_metric_suits_scenarios(options: argparse.Namespace) -> None:
    """Call this again once the data set is loaded, because that may supply the metric."""
    if options.metric == "ip" and "range" in (options.scenarios or ()):
        raise UserError("by inner product a near-duplicate is not near; leave out range")
    writing = options.concurrency and {"writes", "standby"} & {*options.scenarios}
    if writing and options.metric == "ip":
        raise UserError(
            "by inner product a row is not its own neighbour; leave out writes and standby"
        )


def _check_cache_limit(limit: int, dataset: Dataset) -> None:
    if limit >= dataset.rows.nbytes:
        raise UserError(f"--cache-limit would hold all {megabytes(dataset.rows.nbytes)} of vectors")
    if len(dataset.queries) < cache_limit.MIN_QUERIES:
        raise UserError(f"--cache-limit needs at least {cache_limit.MIN_QUERIES} queries")


def _load(options: argparse.Namespace, growing: bool) -> Dataset:
    """A `growing` table may be small, because one of its scenarios is about an untrained index."""
    dataset = load_dataset(options)
    if len(dataset.rows) < MIN_TRAINING_ROWS and not growing:
        raise UserError(
            f"{len(dataset.rows):,} rows are too few to measure: below {MIN_TRAINING_ROWS:,} "
            "an index stays untrained, and reads every row"
        )
    return dataset


def _default_type(dataset: Dataset, installation: Installation) -> str:
    if installation.has_pgvector:
        return "halfvec" if dataset.half_precision else "vector"
    if dataset.half_precision:
        raise UserError("halfvec needs pgvector, which this PostgreSQL lacks; or give --type real")
    return "real"


def _choose_peers(
    options: argparse.Namespace, dataset: Dataset, element_type: str
) -> tuple[list[Peer], dict[str, str]]:
    """Returns the peers that take part, and the reason why each of the others does not.

    It is an error if a peer that was asked for by name cannot run.
    """
    taking_part, skipped = [], {}
    for name in peers.NAMES:
        reason = peers.skip_reason(name, dataset, element_type, _largest_k(options))
        if name not in options.peers:
            skipped[name] = "it is not among --peers"
        elif reason and options.peers_named:
            raise UserError(f"cannot run {name}: {reason}")
        elif reason:
            skipped[name] = reason
        elif name == "hnsw":
            taking_part.append(peers.hnsw(dataset, options.hnsw))
        else:
            taking_part.append(peers.ivfflat(dataset, options.ivfflat))
    return taking_part, skipped


def _try_peer_options(options: argparse.Namespace, check_server: Cluster) -> None:
    given = {name: getattr(options, name) for name in peers.NAMES if getattr(options, name)}
    if given and check_server.installation.has_pgvector:
        table = Table(check_server, "vector", 1, "l2")
        table.load(np.empty((0, 1), np.float32))
        for name, index_options in given.items():
            table.build_index(IndexSpec(name, index_options, memory_bytes=host.memory_bytes() // 2))


def _cache_bytes(options: argparse.Namespace, dataset: Dataset, growing: bool) -> int:
    copies = (4 if growing else 2) * dataset.rows.nbytes
    if options.sweep or options.peers:
        # The table and a peer's index each hold every vector, and their pages may be partly empty.
        row = 4 * dataset.dimensions + 400
        row_in_pages = PAGE_BYTES / (PAGE_BYTES // row) if row <= PAGE_BYTES else row
        copies = int(2.2 * row_in_pages * len(dataset.rows))
    return min(copies + 2**28, host.memory_bytes() // 4)


def _settings(
    options: argparse.Namespace, dataset: Dataset, peers_to_run: list[Peer], growing: bool
) -> dict[str, str]:
    clients = max(*options.clients, options.crowd, options.load_clients + options.writers)
    return {
        "shared_buffers": f"{_cache_bytes(options, dataset, growing) >> 20}MB",
        "max_connections": str(clients + 50),
        "max_wal_size": "16GB",
        "hot_standby_feedback": "on",
        "checkpoint_timeout": "1h",
        **peers.server_settings(peers_to_run),
        **command_line.server_settings(options),
    }


@contextmanager
def start_benchmark(
    options: argparse.Namespace,
    columns: Callable[[Dataset], Columns] = lambda _: {},
    unlogged: bool = False,
    growing: bool = False,
) -> Iterator[Benchmark]:
    """Sets up a benchmark, and afterwards writes its results and raises any faults.

    A `growing` table starts empty, and has cache for two versions of every row.
    """
    output = results_file.choose_path(options.output, Path(options.dataset).stem)
    # The user's database may need the PG* variables, which an Installation drops.
    dataset = _load(options, growing) if user_data.is_named(options) else None
    with Installation(options.pg_config, options.build_dir) as installation:
        if options.type in ("vector", "halfvec") and not installation.has_pgvector:
            raise UserError(f"--type {options.type} needs pgvector, which this PostgreSQL lacks")
        # A disposable server checks the settings, so that a mistake shows before a set is made.
        check_server = installation.cluster(command_line.server_settings(options))
        check_extension_settings(check_server, command_line.server_settings(options))
        for variant in options.variant:
            connect(check_server, variant).close()
        _try_peer_options(options, check_server)
        if options.cache_limit:
            cache_limit.check(check_server, options.cache_limit)
        check_server.remove()

        dataset = dataset or _load(options, growing)
        element_type = options.type or _default_type(dataset, installation)
        dataset = as_stored(dataset, element_type)
        check_metric_suits_scenarios(options)
        if options.cache_limit:
            _check_cache_limit(options.cache_limit, dataset)
        peers_to_run, skipped = _choose_peers(options, dataset, element_type)
        progress(f"finding the true neighbours of {len(dataset.queries):,} queries")
        truth = GroundTruth(dataset, options.metric, _largest_k(options))
        settings = _settings(options, dataset, peers_to_run, growing)
        cluster = installation.cluster(settings)
        table = Table(
            cluster, element_type, dataset.dimensions, options.metric, columns(dataset), unlogged
        )
        if growing:
            table.create(options.plain_storage)
        else:
            progress(f"loading {len(dataset.rows):,} rows of {table.column_type}")
            table.load(dataset.rows, options.plain_storage)

        query = "SELECT max(extversion) AS version FROM pg_extension WHERE extname = 'vector'"
        results: Figures = {
            "arguments": results_file.recorded_arguments(options.database),
            "host": host.describe(),
            "postgresql": installation.version,
            "pgvector": select_dictionaries(cluster, query)[0]["version"],
            "settings": settings,
            "dataset": {
                "name": dataset.name,
                "rows": len(dataset.rows),
                "dimensions": dataset.dimensions,
                "queries": len(dataset.queries),
                "type": table.column_type,
                "metric": options.metric,
                "k": options.k,
                "storage": "plain" if options.plain_storage else "default",
                "fingerprint": dataset.fingerprint(),
            },
            "skipped": skipped,
            "builds": [],
        }
        bench = Benchmark(
            options, dataset, truth.at(options.k), table, peers_to_run, output, results
        )
        results["faults"] = bench.faults
        try:
            yield bench
            results["devices"] = select_dictionaries(cluster, "SELECT * FROM gpuivfpq_devices")
        except Exception:
            print("The server's log ends:", *cluster.log().splitlines()[-20:], sep="\n")
            raise
        finally:
            bench.save()
            progress(f"wrote {output}")
        if bench.faults:
            raise UserError("; ".join(bench.faults))
