"""What a benchmark runs on: a throwaway server, a loaded table, the truth, and a results file."""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench import datasets, host, sift
from bench.client import Client
from bench.datasets import Dataset
from bench.options import check_scenarios
from bench.oracle import Oracle
from bench.report import label, progress
from bench.table import Table, connect, select_dictionaries
from scripts import command_line
from scripts.cluster import REPOSITORY, Installation, check_extension_settings
from scripts.command_line import UserError


@dataclass
class Workbench:
    options: argparse.Namespace
    dataset: Dataset
    oracle: Oracle
    table: Table
    results: dict[str, Any]  # Written as JSON at the end, also after a failure.
    faults: list[str] = field(default_factory=list)  # Wrong behaviour. Slowness is never a fault.

    def client(self, settings: Mapping[str, str]) -> Client:
        """A client for the held-out queries, whose plan is known to use the index."""
        k = self.options.k
        parameters = self.table.encode(self.dataset.queries)
        self.table.require_index_scan(k, parameters[0].tobytes(), settings)
        program = self.options.build_dir / "bench_client"
        statement = self.table.search_statement(k)
        warm_up = self.options.warm_up
        return Client(program, self.table.cluster, statement, parameters, k, warm_up, settings)

    def build_index(self, index_options: Mapping[str, str]) -> dict[str, Any]:
        progress(f"building the index ({label(index_options)})")
        build = self.table.build_index(index_options)
        build["share_of_vectors"] = build["index_bytes"] / self.dataset.rows.nbytes
        self.results["builds"].append(build)
        return build

    def expect_none(self, count: int, what: str) -> None:
        if count:
            self.faults.append(f"{count:,} {what}")


def _load_dataset(options: argparse.Namespace) -> Dataset:
    rows, queries = options.rows, options.queries
    if options.dataset == "fashion-mnist":
        return datasets.fashion_mnist(options.share_dir, rows, queries)
    if options.dataset == "text":
        share, cache = options.share_dir, options.cache_dir
        return datasets.text(share, cache, options.model, rows or 1_000_000, queries)
    if options.dataset == "sift":
        folder, share = options.photographs, options.share_dir
        paths = sift.photographs_in(folder) if folder else sift.packaged_photographs(share)
        return datasets.sift_descriptors(paths, options.cache_dir, rows or 1_000_000, queries)
    if options.dataset == "synthetic":
        return datasets.synthetic(rows or 1_000_000, queries, options.dimensions)
    return datasets.from_file(Path(options.dataset), rows, queries, options.metric)


def _settings(options: argparse.Namespace, dataset: Dataset) -> dict[str, str]:
    cache_bytes = min(2 * dataset.rows.nbytes + 2**28, host.memory_bytes() // 4)
    clients = max(*options.clients, options.crowd, options.load_clients + options.writers)
    return {
        "shared_buffers": f"{cache_bytes >> 20}MB",
        "max_connections": str(clients + 50),
        "max_wal_size": "16GB",
        "hot_standby_feedback": "on",
        **command_line.server_settings(options),
    }


@contextmanager
def workbench(options: argparse.Namespace) -> Iterator[Workbench]:
    name = f"{Path(options.dataset).stem}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    output: Path = options.output or REPOSITORY / "build/results" / name
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}") from error

    with Installation(options.pg_config, options.build_dir) as installation:
        element_type = options.type or ("vector" if installation.has_pgvector else "real")
        if element_type == "vector" and not installation.has_pgvector:
            raise UserError("--type vector needs pgvector, which this PostgreSQL lacks")
        # A mistyped setting should not have to wait for the data.
        trial = installation.cluster(command_line.server_settings(options))
        check_extension_settings(trial, command_line.server_settings(options))
        for variant in options.variant:
            connect(trial, variant).close()
        trial.remove()

        progress(f"preparing the data set {options.dataset}")
        dataset = _load_dataset(options)
        options.metric = options.metric or dataset.metric
        check_scenarios(options)
        progress(f"finding the true neighbours of {len(dataset.queries):,} queries")
        oracle = Oracle(dataset, options.metric, options.k)
        settings = _settings(options, dataset)
        cluster = installation.cluster(settings)
        table = Table(cluster, element_type, dataset.dimensions, options.metric)
        progress(f"loading {len(dataset.rows):,} rows of {table.column_type}")
        table.load(dataset.rows, options.plain_storage)

        results: dict[str, Any] = {
            "arguments": sys.argv[1:],
            "host": host.describe(),
            "postgresql": installation.version,
            "settings": settings,
            "dataset": {
                "name": dataset.name,
                "rows": len(dataset.rows),
                "dimensions": dataset.dimensions,
                "queries": len(dataset.queries),
                "type": table.column_type,
                "metric": options.metric,
                "k": options.k,
            },
            "builds": [],
        }
        bench = Workbench(options, dataset, oracle, table, results)
        try:
            yield bench
            results["devices"] = select_dictionaries(cluster, "SELECT * FROM gpuivfpq_devices")
        except Exception:
            print("The server's log ends:", *cluster.log().splitlines()[-20:], sep="\n")
            raise
        finally:
            results["faults"] = bench.faults
            output.write_text(json.dumps(results, indent=2, default=str) + "\n")
            progress(f"wrote {output}")
        if bench.faults:
            raise UserError("; ".join(bench.faults))
