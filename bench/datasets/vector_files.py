"""Opens users' files of vectors: NumPy's .npy and .npz, .fvecs and .bvecs, HDF5 and Parquet."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets.vector_source import (
    Contents,
    Source,
    allocate,
    choose_column,
    row_number,
    store,
)
from scripts.command_line import UserError

# These are the names of the rows and the queries in the files of ann-benchmarks.
_ROWS, _QUERIES = "train", "test"

_BLOCK_ROWS = 8192


def _is_matrix(array: Any) -> bool:
    return getattr(array, "ndim", 0) == 2 and array.dtype.kind in "fiu"


def _matrix(array: Any, name: str) -> Source:
    """`array` is NumPy's or h5py's. Only the rows that are asked for are read from the disk."""

    def read(limit: int | None) -> Contents:
        vectors = allocate(name, min(len(array), limit or len(array)), array.shape[1])
        for start in range(0, len(vectors), _BLOCK_ROWS):
            block = vectors[start : start + _BLOCK_ROWS]
            store(block, array[start : start + len(block)])
        return Contents(vectors)

    return Source(name, read)


def _among_arrays(path: Path, arrays: Mapping[str, Any], column: str | None, option: str) -> Source:
    matrices = {
        name: _matrix(array, f"array {name!r} of {path}")
        for name, array in arrays.items()
        if _is_matrix(array)
    }
    if not matrices:
        raise UserError(f"{path} has no two-dimensional array of numbers among {sorted(arrays)}")
    # In a file of queries, only an array `test` shows which array is meant.
    has_default = option == "--column" or _QUERIES in arrays
    if column in (None, _ROWS) and _ROWS in matrices and has_default:
        if _QUERIES in arrays and _QUERIES not in matrices:
            raise UserError(f"{_QUERIES!r} in {path} is not a two-dimensional array of numbers")
        return replace(matrices[_ROWS], queries=matrices.get(_QUERIES))
    return matrices[choose_column(str(path), column, list(matrices), option)]


def _refuse_column(path: Path, column: str | None, option: str) -> None:
    if column is not None:
        raise UserError(f"{path} has no named columns; leave out {option}")


@contextmanager
def _npy(path: Path, column: str | None, option: str) -> Iterator[Source]:
    _refuse_column(path, column, option)
    array = np.lib.format.open_memmap(path, "r")
    if not _is_matrix(array):
        raise UserError(
            f"{path} must be a two-dimensional array of numbers, "
            f"not {array.dtype} of shape {array.shape}"
        )
    # NumPy would read only the first of several arrays that were saved to one open file.
    if extra := path.stat().st_size - array.offset - array.nbytes:
        raise UserError(f"{path} has {extra:,} more bytes than its array; save one array to it")
    yield _matrix(array, str(path))


@contextmanager
def _npz(path: Path, column: str | None, option: str) -> Iterator[Source]:
    arrays: dict[str, Any] = {}
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        for name in file.files:
            try:
                arrays[name] = file[name]
            except ValueError as error:
                # Ids and texts are often arrays of Python objects, which are never unpickled.
                if "allow_pickle" not in str(error):
                    raise
                arrays[name] = None
    yield _among_arrays(path, arrays, column, option)


@contextmanager
def _vecs(element: str, path: Path, column: str | None, option: str) -> Iterator[Source]:
    """Each vector is its length as a little-endian 32-bit integer, then that many elements."""
    _refuse_column(path, column, option)
    size = path.stat().st_size
    dimensions = int(np.fromfile(path, "<i4", 1)[0]) if size >= 4 else 0
    record = 4 + dimensions * np.dtype(element).itemsize
    if not 4 < record <= size:
        raise UserError(
            f"{path} is not a little-endian {path.suffix} file: it has {size:,} bytes, "
            f"and gives its first vector {dimensions:,} dimensions"
        )
    layout = np.dtype([("dimensions", "<i4"), ("vector", element, (dimensions,))])
    records = np.memmap(path, layout, "r", shape=(size // record,))

    def read(limit: int | None) -> Contents:
        contents = _matrix(records["vector"], str(path)).read(limit)
        claimed = records["dimensions"][:limit]
        if len(odd := np.flatnonzero(claimed != dimensions)):
            raise UserError(
                f"{path} is not a {path.suffix} file of one dimension: {row_number(int(odd[0]))} "
                f"claims {claimed[odd[0]]:,} dimensions, and the first has {dimensions:,}"
            )
        if size % record:
            raise UserError(f"{path} is cut short: it ends within {row_number(len(records))}")
        # An .ivecs file has the same layout, and its integers would read as subnormal floats.
        if 0 < np.abs(contents.vectors[:1000]).max() < np.finfo(np.float32).tiny:
            raise UserError(f"{path} holds integers, as an .ivecs file does, and not floats")
        return contents

    yield Source(str(path), read)


@contextmanager
def _hdf5(path: Path, column: str | None, option: str) -> Iterator[Source]:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit_links(names.append)
        source = _among_arrays(path, {name: file.get(name) for name in names}, column, option)
        # Programs store this attribute as text or as bytes, alone or in an array of one.
        stated = np.ravel(file.attrs.get("distance", [])).tolist()
        words = [word.decode() if isinstance(word, bytes) else str(word) for word in stated]
        distances = [word.strip().lower() for word in words if word.strip()]
        yield replace(source, distances=distances, stated_by="the file's attribute 'distance'")


@contextmanager
def _parquet(
    path: Path, column: str | None, option: str, leave_out: Path | None = None
) -> Iterator[Source]:
    from bench.datasets import parquet

    yield parquet.open_column(path, column, option, leave_out)


READERS: dict[str, Callable[[Path, str | None, str], AbstractContextManager[Source]]] = {
    ".npy": _npy,
    ".npz": _npz,
    ".fvecs": partial(_vecs, "<f4"),
    ".bvecs": partial(_vecs, "u1"),
    ".hdf5": _hdf5,
    ".h5": _hdf5,
    ".parquet": _parquet,
}


def is_known(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in READERS


@contextmanager
def _explained_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(f"{error}; run: scripts/setup.sh formats") from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"cannot read {path}: {error}") from error


@contextmanager
def open_file(
    path: Path, column: str | None, option: str, leave_out: Path | None = None
) -> Iterator[Source]:
    """Opens a file, or a folder's Parquet files other than `leave_out`.

    `option` is the one that names the column.
    """
    if not path.exists():
        raise UserError(f"there is no file {path}")
    reader = (
        partial(_parquet, leave_out=leave_out) if path.is_dir() else READERS[path.suffix.lower()]
    )
    with _explained_errors(path), reader(path, column, option) as source:
        yield source
