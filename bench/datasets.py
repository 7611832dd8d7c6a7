"""The data sets. No query is among its set's rows, and the same options give the same vectors."""

import gzip
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.child import in_child_process
from bench.embedding import embed
from bench.passages import read_passages
from scripts.command_line import UserError

Vectors = NDArray[np.float32]  # [row][dimension]

_MAX_DIMENSIONS = 16_000


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: Vectors
    queries: Vectors

    @property
    def dimensions(self) -> int:
        return int(self.rows.shape[1])


def _require(wanted: int, available: int, what: str) -> None:
    if wanted > available:
        raise UserError(f"there are {available:,} {what}, and {wanted:,} are needed")


def fashion_mnist(share_directory: Path, rows: int | None, queries: int) -> Dataset:
    """Zalando Research's images (MIT licence): training set as rows, test set as queries."""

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
    """Embeddings of dictionary passages, drawn at random."""
    passages = read_passages(share_directory)
    _require(rows + queries, len(passages), "distinct passages")
    order = np.random.default_rng(0).permutation(len(passages))[: rows + queries]
    chosen = [passages[i] for i in order.tolist()]
    digest = hashlib.sha256("\n".join([model, *chosen]).encode()).hexdigest()
    path = cache / f"text-{digest[:16]}.npy"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        in_child_process(lambda: np.save(partial, embed(chosen, model)))
        partial.rename(path)
    vectors = np.load(path)
    return Dataset("text", vectors[queries:], vectors[:queries])


def synthetic(rows: int, queries: int, dimensions: int) -> Dataset:
    """Unit vectors near a curved surface: clusters in 48 dimensions, bent by a random network."""
    _require(dimensions, _MAX_DIMENSIONS, "dimensions at most")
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


def from_file(path: Path, rows: int | None, queries: int) -> Dataset:
    """The rows of a .npy matrix, of which some, drawn at random, are held out as queries."""
    try:
        matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"cannot read {path} as a NumPy array: {error}") from error
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise UserError(f"{path} must hold one two-dimensional array of numbers")
    if not 1 <= matrix.shape[1] <= _MAX_DIMENSIONS:
        raise UserError(f"{path} has {matrix.shape[1]} dimensions, not 1 to {_MAX_DIMENSIONS}")
    _require((rows or 1) + queries, len(matrix), f"vectors in {path}")
    held_out = np.zeros(len(matrix), bool)
    held_out[np.random.default_rng(0).choice(len(matrix), queries, replace=False)] = True
    kept, asked = (
        np.asarray(matrix[chosen], np.float32)
        for chosen in (np.flatnonzero(~held_out)[:rows], held_out)
    )
    if not (np.isfinite(kept).all() and np.isfinite(asked).all()):
        raise UserError(f"{path} has NaN, infinity, or a value too large for single precision")
    return Dataset(path.stem, kept, asked)
