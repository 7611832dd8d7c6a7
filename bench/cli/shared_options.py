"""The options that the benchmarks share."""

import argparse
from pathlib import Path

from bench.cli.option_types import assignments, number
from bench.database import peers
from bench.database.table import OPERATORS
from bench.datasets.vector_files import READERS
from bench.system import host
from scripts import REPOSITORY, command_line
from scripts.command_line import UserError, positive

DATASETS = ("fashion-mnist", "text", "sift", "synthetic")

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


def _dataset(text: str) -> str:
    if text not in DATASETS and Path(text).suffix.lower() not in READERS:
        raise argparse.ArgumentTypeError(f"expected {_DATASET_CHOICES}")
    return text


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
    add("--spread-lengths", action="store_true", help="scale the rows over a thousandfold range")
    add("--cache-dir", type=Path, default=REPOSITORY / "build/data", help="for text and sift")
    add_share_directory(group)


def add_timing_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--type", choices=("vector", "real"), help="by default vector, where pgvector is there")
    add("--plain-storage", action="store_true", help="keep vectors in the row, never in TOAST")
    add("--seconds", type=number, default=4, help="per timed figure; default %(default)s")
    add("--warm-up", type=number, default=1, help="seconds before each; default %(default)s")
    add("--min-recall", type=number, default=0, help="fail if this index's recall is lower")


def add_k(group: argparse._ActionsContainer) -> None:
    group.add_argument("-k", type=positive, default=10, help="rows per answer; default %(default)s")


def add_peer_index_options(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    for name, example in (("hnsw", "m=32,ef_construction=128"), ("ivfflat", "lists=2000")):
        meaning = f"its index options, such as {example}"
        add(f"--{name}", type=assignments, default={}, metavar="NAME=VALUE[,...]", help=meaning)


def new_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description=description, allow_abbrev=False)
    parser.add_argument("--tiny", action="store_true", help="small defaults, for a smoke test")
    parser.add_argument("--output", type=Path, help="the JSON file; by default in build/results")
    add_data_options(parser)
    return parser


def one_index_parser(
    program: str, description: str | None
) -> tuple[argparse.ArgumentParser, argparse._ArgumentGroup]:
    """Makes the parser for a benchmark with one choice of index options.

    Also returns the group to which the benchmark should add its own options.
    """
    parser = new_parser(program, description)
    # `start_benchmark` reads these options, which only some commands offer.
    parser.set_defaults(variant=[], sweep=False, also_k=None, cache_limit=None, concurrency=False)
    parser.set_defaults(crowd=0, load_clients=0, writers=0, clients=[host.cores()], scenarios=None)
    parser.set_defaults(peers=[], peers_named=True, hnsw={}, ivfflat={}, sweep_seconds=1)
    parser.set_defaults(queries=2000)
    group = parser.add_argument_group("search")
    add_timing_options(group)
    add = group.add_argument
    add("--index", type=assignments, default={}, metavar="NAME=VALUE[,...]", help="its options")
    return parser, group


def read(parser: argparse.ArgumentParser, **tiny: object) -> argparse.Namespace:
    """Parses the command line. `tiny` has the benchmark's own defaults for --tiny."""
    command_line.add_server_options(parser)
    if parser.parse_args().tiny:
        parser.set_defaults(**_TINY | tiny)
    options = parser.parse_args()
    if 0 in (options.seconds, options.sweep_seconds):
        parser.error("--seconds and --sweep-seconds must be more than 0")
    if options.photographs and options.dataset != "sift":
        parser.error("--photographs needs --dataset sift")
    return options


def check_peer_index_options(options: argparse.Namespace) -> None:
    for name in peers.NAMES:
        if getattr(options, name) and name not in options.peers:
            raise UserError(f"--{name} needs {name} among --peers")
