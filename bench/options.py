"""The benchmark's command line."""

import argparse
import math
import re
from collections.abc import Sequence
from pathlib import Path

from bench import host, peers
from bench.table import OPERATORS
from bench.vector_files import READERS
from scripts import command_line
from scripts.cluster import REPOSITORY
from scripts.command_line import UserError, positive

DATASETS = ("fashion-mnist", "text", "sift", "synthetic")
SCENARIOS = ("connect", "crowd", "terminate", "writes", "standby")
CONDITIONS = ("filters", "tenants", "threshold", "range", "inner-product")

_DATASET_CHOICES = f"{', '.join(DATASETS)}, or a file ending in {', '.join(READERS)}"

_TINY = {
    "dataset": "synthetic",
    "rows": 20_000,
    "queries": 200,
    "dimensions": 64,
    "clients": [1, 4],
    "seconds": 0.5,
    "warm_up": 0.1,
    "sweep_seconds": 0.2,
    "load_clients": 2,
    "crowd": 8,
    "write_rate": 100,
    "writers": 2,
    "terminations": 2,
}


def _assignments(text: str) -> dict[str, str]:
    return dict(map(command_line.assignment, text.split(","))) if text else {}


def _counts(text: str) -> list[int]:
    return [positive(word) for word in text.split(",")]


def _number(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number that is not negative, not {text!r}")


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9][0-9]*) *([MG])B", text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 512MB or 1GB, not {text!r}")
    return int(match[1]) << (20 if match[2] == "M" else 30)


def _dataset(text: str) -> str:
    if text not in DATASETS and Path(text).suffix.lower() not in READERS:
        raise argparse.ArgumentTypeError(f"expected {_DATASET_CHOICES}")
    return text


def _names(text: str, known: Sequence[str]) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := set(names) - set(known):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
    return names


def _scenarios(text: str) -> list[str]:
    return _names(text, SCENARIOS)


def _peers(text: str) -> list[str]:
    return [] if text in ("", "none") else _names(text, peers.NAMES)


def recalls(text: str) -> list[float]:
    levels = sorted({_number(word) for word in text.split(",")})
    if not 0 < levels[0] <= levels[-1] < 1:
        raise argparse.ArgumentTypeError(f"expected recalls above 0 and below 1, not {text!r}")
    return levels


def add_share_directory(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--share-dir", type=Path, default="/usr/share", help="where packages keep their data"
    )


def add_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    add = group.add_argument
    add("--dataset", type=_dataset, default=DATASETS[0], help=_DATASET_CHOICES)
    add("--rows", type=positive, help="by default 1,000,000 of text, sift or synthetic, else all")
    add("--queries", type=positive, default=10_000, help="held out; default %(default)s")
    add("--dimensions", type=positive, default=768, help="of synthetic; default %(default)s")
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or folder")
    add("--photographs", type=Path, metavar="DIR", help="for sift; by default a package's")
    add("--metric", choices=OPERATORS, help="by default an HDF5 file's, cosine for text, else l2")
    add("--cache-dir", type=Path, default=REPOSITORY / "build/data", help="for text and sift")
    add_share_directory(group)


def _add_timing_options(group: argparse._ActionsContainer, clients: str) -> None:
    add = group.add_argument
    add("--type", choices=("vector", "real"), help="by default vector, where pgvector is there")
    add("--plain-storage", action="store_true", help="keep vectors in the row, never in TOAST")
    add("-k", type=positive, default=10, help="rows per answer; default %(default)s")
    add("--clients", type=_counts, help=clients)
    add("--seconds", type=_number, default=4, help="per timed figure; default %(default)s")
    add("--warm-up", type=_number, default=1, help="seconds before each; default %(default)s")


def _add_search_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("search")
    _add_timing_options(group, clients="default 1,4,16,64; in a sweep also the number of cores")
    add = group.add_argument
    add("--batch", action="store_true", help="also send all queries in one gpuivfpq_search")
    add("--min-recall", type=_number, default=0, help="fail if a variant's recall is lower")
    for name, meaning in (
        ("--index", "index options, such as lists=1000; each use is one build"),
        ("--variant", "settings, such as gpuivfpq.target_recall=0.99; each use is one measurement"),
    ):
        add(
            name,
            type=_assignments,
            action="append",
            metavar="NAME=VALUE[,...]",
            help=f"{meaning}; '' means the defaults",
        )


def _add_comparison_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparison")
    add = group.add_argument
    add(
        "--peers",
        type=_peers,
        help=f"none, or some of {','.join(peers.NAMES)}; by default all for {DATASETS[0]} and "
        "--tiny, else none",
    )
    add("--peers-only", action="store_true", help="leave gpuivfpq to another run")
    add("--sweep", action="store_true", help="sweep recall and time writes even without peers")
    add("--recalls", type=recalls, default=[0.95, 0.99], help="to compare at; default 0.95,0.99")
    add("--also-k", type=positive, metavar="K", help="compare at the lowest recall with this k too")
    add("--cache-limit", type=_size, metavar="SIZE", help="and with only this much cache, as 1GB")
    add("--no-plot", action="store_true", help="skip the points that only the plot needs")
    add(
        "--sweep-seconds",
        type=_number,
        default=2,
        help="per point and write rate; default %(default)s",
    )
    _add_peer_index_options(group)


def _add_peer_index_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    for name, example in (("hnsw", "m=32,ef_construction=128"), ("ivfflat", "lists=2000")):
        meaning = f"its index options, such as {example}"
        add(f"--{name}", type=_assignments, default={}, metavar="NAME=VALUE[,...]", help=meaning)


def _settle_comparison(options: argparse.Namespace, concurrency_only: bool) -> None:
    options.peers_named = options.peers is not None or options.peers_only
    if options.peers is None:
        usual = options.dataset == DATASETS[0] or options.tiny
        options.peers = (
            peers.NAMES if options.peers_only or (usual and not concurrency_only) else []
        )
    options.sweep = any((options.sweep, options.peers, options.also_k, options.cache_limit))
    if options.sweep and concurrency_only:
        raise UserError("the comparison is part of make bench, which takes --concurrency too")
    if options.peers_only and (options.concurrency or not options.peers):
        raise UserError("--peers-only goes with neither --concurrency nor --peers none")
    if options.also_k == options.k:
        raise UserError("--also-k must differ from -k")
    if options.clients is None:
        # A peer is usually at its best with a client for each core.
        options.clients = sorted(
            {1, 4, 16, 64, *([min(host.cores(), 64)] if options.sweep else [])}
        )


def _add_concurrency_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("concurrency (last --index, first --variant)").add_argument
    add("--concurrency", action="store_true", help="go on to these scenarios after the searches")
    add("--scenarios", type=_scenarios, default=SCENARIOS, help=f"of {','.join(SCENARIOS)}")
    add("--load-clients", type=positive, default=16, help="searching clients; default %(default)s")
    add("--crowd", type=positive, default=200, help="clients of the crowd; default %(default)s")
    add("--write-rate", type=positive, default=2000, help="rows a second; default %(default)s")
    add("--writers", type=positive, default=16, help="their connections; default %(default)s")
    add("--terminations", type=positive, default=10, help="of the worker; default %(default)s")


def _parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description, allow_abbrev=False)
    parser.add_argument("--tiny", action="store_true", help="small defaults, for a smoke test")
    parser.add_argument("--output", type=Path, help="the JSON file; by default in build/results")
    add_data_options(parser)
    return parser


def _read(parser: argparse.ArgumentParser) -> argparse.Namespace:
    command_line.add_server_options(parser)
    if parser.parse_args().tiny:
        parser.set_defaults(**_TINY)
    options = parser.parse_args()
    if 0 in (options.seconds, options.sweep_seconds):
        parser.error("--seconds and --sweep-seconds must be more than 0")
    if options.photographs and options.dataset != "sift":
        parser.error("--photographs needs --dataset sift")
    return options


def _check_peer_index_options(options: argparse.Namespace) -> None:
    for name in peers.NAMES:
        if getattr(options, name) and name not in options.peers:
            raise UserError(f"--{name} needs {name} among --peers")


def parse(program: str, description: str | None, concurrency: bool = False) -> argparse.Namespace:
    parser = _parser(program, description)
    _add_search_options(parser)
    _add_comparison_options(parser)
    _add_concurrency_options(parser)
    parser.set_defaults(concurrency=concurrency)
    options = _read(parser)
    options.index = options.index or [{}]
    options.variant = options.variant or [{}]
    _settle_comparison(options, concurrency_only=concurrency)
    _check_peer_index_options(options)
    check_scenarios(options)
    return options


def _add_condition_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("search")
    _add_timing_options(group, clients="for tenants; default the number of cores, and 64")
    add = group.add_argument
    add(
        "--scenarios",
        type=lambda text: _names(text, CONDITIONS),
        help=f"of {','.join(CONDITIONS)}; by default all",
    )
    add("--min-recall", type=_number, default=0, help="fail if this index's recall is lower")
    add("--index", type=_assignments, default={}, metavar="NAME=VALUE[,...]", help="its options")

    group = parser.add_argument_group("comparison (filters: hnsw; inner-product: both)")
    add = group.add_argument
    add("--peers", type=_peers, default=[], help=f"some of {','.join(peers.NAMES)}; default none")
    add("--ef-search", type=positive, help="under filters; by default as for 0.95 without one")
    add("--sweep-seconds", type=_number, default=1, help="per step to that; default %(default)s")
    add("--peer-timeout", type=positive, default=10, help="seconds a query; default %(default)s")
    _add_peer_index_options(group)


def parse_conditions(program: str, description: str | None) -> argparse.Namespace:
    parser = _parser(program, description)
    _add_condition_options(parser)
    parser.set_defaults(queries=2000, clients=sorted({min(host.cores(), 64), 64}), peers_named=True)
    # What a workbench reads, and only the other benchmarks offer.
    parser.set_defaults(variant=[], sweep=False, also_k=None, cache_limit=None, concurrency=False)
    parser.set_defaults(crowd=0, load_clients=0, writers=0)
    options = _read(parser)
    _check_peer_index_options(options)
    scenarios = set(options.scenarios or CONDITIONS)
    for name, served in (("hnsw", ["filters", "inner-product"]), ("ivfflat", ["inner-product"])):
        if name in options.peers and not scenarios.intersection(served):
            parser.error(f"--peers {name} needs {' or '.join(served)} among --scenarios")
    if options.ef_search and not ("hnsw" in options.peers and "filters" in scenarios):
        parser.error("--ef-search needs hnsw among --peers, and filters among --scenarios")
    if (options.ef_search or 0) > peers.MAX_EF_SEARCH:
        parser.error(f"--ef-search is at most {peers.MAX_EF_SEARCH}")
    if scenarios == {"inner-product"}:
        if options.metric not in (None, "ip"):
            parser.error(f"--metric {options.metric} needs a scenario other than inner-product")
        options.metric = "ip"
    check_scenarios(options)
    return options


def check_scenarios(options: argparse.Namespace) -> None:
    """Checked again once the data set has had its say on the metric."""
    if options.metric == "ip" and "range" in (options.scenarios or ()):
        raise UserError("by inner product a near-duplicate is not near; leave out range")
    writing = options.concurrency and {"writes", "standby"} & {*options.scenarios}
    if writing and options.metric == "ip":
        raise UserError(
            "by inner product a row is not its own neighbour; leave out writes and standby"
        )
