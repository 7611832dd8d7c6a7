"""Loads or generates the data set that the options name.

No held-out query is among the rows of its data set, and the same options give the same vectors.
"""

import argparse
import gzip
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.datasets import query_texts, sift, user_data
from bench.datasets.dataset import MAX_DIMENSIONS, Dataset, Vectors, with_spread_lengths
from bench.datasets.embedding import embed, prefix
from bench.datasets.passages import passage_sources, read_passages
from bench.reports.formatting import progress
from bench.system.child_process import in_child_process
from scripts.command_line import UserError


def _digest(parameters: str, sources: Sequence[Path]) -> str:
    digest = hashlib.sha256(parameters.encode())
    for path in sources:
        try:
            digest.update(path.read_bytes())
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()[:16]


def _cached(path: Path, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        in_child_process(lambda: np.save(partial, compute()))
        partial.rename(path)
    return np.asarray(np.load(path))


def _require(wanted: int, available: int, what: str) -> None:
    if wanted > available:
        raise UserError(f"there are {available:,} {what}, and {wanted:,} are needed")


def fashion_mnist(share_directory: Path, rows: int | None, queries: int) -> Dataset:
    """Loads Zalando Research's images (MIT licence): training set as rows, test set as queries."""

    def images(part: str, count: int | None) -> Vectors:
        path = share_directory / f"datasets/fashion-mnist/{part}-images-idx3-ubyte.gz"
        if not path.exists():
            raise UserError(f"{path} is missing; install the package dataset-fashion-mnist")
        pixels = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)
        pixels = pixels.reshape(-1, 28 * 28)
        _require(count or 0, len(pixels), f"images in {path.name}")
        return pixels[:count].astype(np.float32)

    return Dataset("fashion-mnist", images("train", rows), images("t10k", queries))


def text(share_directory: Path, cache: Path, model: str, rows: int, queries: int) -> Dataset:
    """Embeds passages that are drawn at random from dictionaries."""
    start = prefix(model, "passage")

    def compute() -> Vectors:
        passages = read_passages(share_directory, rows + queries)
        _require(rows + queries, len(passages), "distinct passages")
        order = np.random.default_rng(0).permutation(len(passages))[: rows + queries]
        return embed([start + passages[i] for i in order.tolist()], model)

    digest = _digest(f"{start}{model} {rows + queries}", passage_sources(share_directory))
    vectors = _cached(cache / f"text-{digest}.npy", compute)
    return Dataset("text", vectors[queries:], vectors[:queries], "cosine")


def text_queries(kind: str, share_directory: Path, cache: Path, model: str, count: int) -> Vectors:
    """Embeds `count` texts of one of `query_texts.KINDS`, drawn at random, or all if fewer."""
    texts = query_texts.read(kind, share_directory)
    order = np.random.default_rng(0).permutation(len(texts))[:count]
    drawn = [prefix(model, "query") + texts[i] for i in order.tolist()]
    digest = _digest("\n".join([model, *drawn]), [])
    return _cached(cache / f"{kind}-{digest}.npy", lambda: embed(drawn, model))


def sift_descriptors(photographs: Sequence[Path], cache: Path, rows: int, queries: int) -> Dataset:
    """Draws distinct descriptors at random. Every fifth photograph gives only queries."""

    def compute() -> NDArray[np.uint8]:
        """Returns [descriptor][dimension], and a last column that is 1 for the held-out ones."""
        parts = sift.describe(photographs)
        held_out = np.repeat(np.arange(len(parts)) % 5 == 0, [len(part) for part in parts])
        found = np.concatenate(parts)
        _, first = np.unique(found.view(f"V{sift.DIMENSIONS}").ravel(), return_index=True)
        order = np.random.default_rng(0).permutation(first)
        return np.column_stack([found[order], held_out[order]])

    digest = _digest(str(sift.CONTRAST_THRESHOLD), photographs)
    marked = _cached(cache / f"sift-{digest}.npy", compute)
    row_vectors, query_vectors = (marked[marked[:, -1] == mark, :-1] for mark in (0, 1))
    _require(rows, len(row_vectors), "distinct descriptors in the photographs that give --rows")
    _require(
        queries, len(query_vectors), "distinct descriptors in the photographs that give --queries"
    )
    return Dataset(
        "sift", row_vectors[:rows].astype(np.float32), query_vectors[:queries].astype(np.float32)
    )


def synthetic(rows: int, queries: int, dimensions: int) -> Dataset:
    """Makes unit vectors from clusters in 48 dimensions, mapped through a random network.

    The network is not linear, so the vectors lie near a curved surface.
    """
    _require(dimensions, MAX_DIMENSIONS, "dimensions at most")
    rank, hidden, clusters, chunk = 48, 256, 1000, 4096
    shape = np.random.default_rng(0)
    centres = shape.standard_normal((clusters, rank), np.float32)
    bend = shape.standard_normal((rank, hidden), np.float32) / np.float32(rank**0.5)
    lift = shape.standard_normal((hidden, dimensions), np.float32) / np.float32(hidden**0.5)
    vectors = np.empty((queries + rows, dimensions), np.float32)

    def fill(start: int) -> None:
        random = np.random.default_rng([1, start])
        out = vectors[start : start + chunk]
        points = centres[random.integers(clusters, size=len(out))]
        points += random.standard_normal(points.shape, np.float32)
        out[:] = np.tanh(points @ bend) @ lift
        out += 0.05 * random.standard_normal(out.shape, np.float32)
        out /= np.linalg.norm(out, axis=1, keepdims=True)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, range(0, len(vectors), chunk)))
    return Dataset("synthetic", vectors[queries:], vectors[:queries])


def _built_in(options: argparse.Namespace) -> Dataset:
    rows, queries = options.rows or options.default_rows, options.queries or options.default_queries
    if options.dataset == "fashion-mnist":
        return fashion_mnist(options.share_dir, rows, queries)
    if options.dataset == "text":
        share, cache = options.share_dir, options.cache_dir
        return text(share, cache, options.model, rows or 1_000_000, queries)
    if options.dataset == "sift":
        folder, share = options.photographs, options.share_dir
        paths = sift.photographs_in(folder) if folder else sift.packaged_photographs(share)
        return sift_descriptors(paths, options.cache_dir, rows or 1_000_000, queries)
    return synthetic(rows or 1_000_000, queries, options.dimensions)


def load_dataset(options: argparse.Namespace) -> Dataset:
    """Loads the data set, settles `options.metric`, and prints what will be measured."""
    if user_data.is_named(options):
        dataset = user_data.load(options)
    else:
        progress(f"preparing the data set {options.dataset}")
        dataset = _built_in(options)
    options.metric = options.metric or dataset.metric
    metrics = ", ".join(options.metrics or [options.metric])
    progress(
        f"{dataset.name}: {len(dataset.rows):,} rows of {dataset.dimensions:,} dimensions, "
        f"{len(dataset.queries):,} queries, metric {metrics}"
    )
    for note in dataset.notes:
        progress(f"  {note}")
    return with_spread_lengths(dataset) if options.spread_lengths else dataset
