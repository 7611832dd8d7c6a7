"""The options that choose the rows, the queries and the metric."""

import argparse
from pathlib import Path

from bench.database.table import OPERATORS
from bench.datasets import user_data, vector_files
from scripts import REPOSITORY
from scripts.command_line import positive

DATASETS = ("fashion-mnist", "text", "sift", "synthetic")

_FILES = f"a file ending in {', '.join(vector_files.READERS)}, or a folder of Parquet files"


def _file(text: str, expected: str = _FILES) -> Path:
    if not text or not vector_files.is_known(Path(text).expanduser()):
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return Path(text).expanduser()


def _dataset(text: str) -> str | Path:
    return text if text in DATASETS else _file(text, f"{', '.join(DATASETS)}, {_FILES}")


def add_share_directory(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--share-dir", type=Path, default="/usr/share", help="where packages keep their data"
    )


def add(parser: argparse.ArgumentParser) -> None:
    # A command may change the first two. Unlike --rows and --queries, they yield to a small file.
    parser.set_defaults(default_rows=None, default_queries=10_000, metrics=None, type=None)
    group = parser.add_argument_group("data")
    choose = group.add_mutually_exclusive_group().add_argument
    choose("--dataset", type=_dataset, help=f"{', '.join(DATASETS)}, {_FILES}")
    choose("--table", help="a table or view of your database, spelled as in SQL; it is only read")
    add = group.add_argument
    add("--database", help="of --table: a name, URI or connection string; by default as for psql")
    add("--column", help="the column or array with the vectors, if there are several")
    add("--query-file", type=_file, metavar="FILE", help="real queries, in place of held-out rows")
    add("--query-column", metavar="COLUMN", help="as --column, for that file")
    add("--skip-invalid", action="store_true", help="leave out NaN, infinite and zero vectors")
    add("--rows", type=positive, help="by default 1,000,000 of text, sift or synthetic, else all")
    add("--queries", type=positive, help="by default 10,000 or 2,000, and at most 5%% of your rows")
    add("--metric", choices=OPERATORS, help="needed for your data, unless that states it")
    add("--dimensions", type=positive, default=768, help="of synthetic; default %(default)s")
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="hub name or folder")
    add("--photographs", type=Path, metavar="DIR", help="for sift; by default a package's")
    add("--spread-lengths", action="store_true", help="scale the rows over a thousandfold range")
    add("--cache-dir", type=Path, default=REPOSITORY / "build/data", help="for text and sift")
    add_share_directory(group)
    parser.set_defaults(default_dataset=DATASETS[0])


def check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Fills in --dataset, and refuses an option that would have no effect."""
    is_own, own = user_data.is_named(options), "--table, or a file as --dataset"
    options.dataset = options.dataset or ("table" if is_own else options.default_dataset)
    for name, applies, needed in (
        ("photographs", options.dataset == "sift", "--dataset sift"),
        ("database", options.table is not None, "--table"),
        ("column", is_own, own),
        ("query_file", is_own, own),
        ("skip_invalid", is_own, own),
        ("query_column", options.query_file, "--query-file"),
    ):
        if getattr(options, name) and not applies:
            parser.error(f"--{name.replace('_', '-')} needs {needed}")
