"""Reads a column of vectors from a Parquet file, or from a folder of them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.datasets.vector_source import (
    Contents,
    Source,
    allocate,
    choose_column,
    row_number,
    store,
)
from scripts.command_line import UserError

_BATCH_ROWS = 4096
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)

# Exporters that do not know pgvector's types write them as text: [1,2,3], or {1,2,3} for an array.
_NUMBER = r" *-?(\d+\.?\d*(e[-+]?\d+)?|nan|inf|infinity) *"
_VECTOR_TEXT = rf"(?i)^[\[{{]{_NUMBER}(,{_NUMBER})*[\]}}]$"


def _is_text(column_type: Any) -> bool:
    if pa.types.is_dictionary(column_type):
        column_type = column_type.value_type
    return str(column_type) in ("string", "large_string", "string_view")


def _holds_vectors(path: Path, field: Any) -> bool:
    """A column of text is judged by its first value that is not blank."""
    column_type = field.type
    if _is_text(column_type):
        for texts in _batches([path], field.name):
            if len(first := texts.filter(pc.not_equal(texts, ""))[:1]):
                return bool(pc.match_substring_regex(first, _VECTOR_TEXT)[0].as_py())
    if isinstance(column_type, pa.BaseExtensionType):
        column_type = column_type.storage_type
    return isinstance(column_type, _LISTS) and (
        pa.types.is_floating(column_type.value_type) or pa.types.is_integer(column_type.value_type)
    )


def _batches(files: list[Path], column: str) -> Iterator[Any]:
    for path in files:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=[column]):
                lists = batch.column(column)
                if _is_text(lists.type):
                    lists = pc.ascii_trim_whitespace(lists.cast(pa.large_string()))
                yield lists.storage if isinstance(lists, pa.ExtensionArray) else lists


def _read(files: list[Path], column: str, name: str, limit: int | None) -> Contents:
    firsts = np.cumsum([0, *(pq.read_metadata(path).num_rows for path in files)])
    # A row's place counts through all files, NULLs included.
    places = np.empty(min(firsts[-1], limit or firsts[-1]), np.int64)

    def place_name(place: int) -> str:
        file = int(np.searchsorted(firsts, place, "right")) - 1
        return row_number(place - firsts[file]) + (f" of {files[file]}" if len(files) > 1 else "")

    vectors = np.empty((0, 0), np.float32)
    filled = passed = 0
    for lists in _batches(files, column):
        present = np.flatnonzero(lists.is_valid())[: len(places) - filled]
        if len(present):
            taken = lists.take(present)
            if _is_text(taken.type):
                is_vector = np.asarray(pc.match_substring_regex(taken, _VECTOR_TEXT))
                if not is_vector.all():
                    place = place_name(passed + present[is_vector.argmin()])
                    raise UserError(f"{name}: {place} is not a list of numbers, such as [1,2.5,3]")
                numbers = pc.replace_substring(pc.ascii_trim(taken, "[]{}"), " ", "")
                taken = pc.split_pattern(numbers, ",").cast(pa.list_(pa.float64()))
            lengths = taken.value_lengths().to_numpy()
            if filled == 0:
                if lengths[0] == 0:
                    raise UserError(f"{name}: {place_name(passed + present[0])} has an empty list")
                vectors = allocate(name, len(places), int(lengths[0]))
            if len(odd := np.flatnonzero(lengths != vectors.shape[1])):
                raise UserError(
                    f"{name}: {place_name(passed + present[odd[0]])} has {lengths[odd[0]]:,} "
                    f"dimensions, and the first vector has {vectors.shape[1]:,}"
                )
            part = slice(filled, filled + len(present))
            values = taken.flatten().to_numpy(zero_copy_only=False)  # A NULL becomes NaN.
            store(vectors[part], values.reshape(len(present), -1))
            places[part], filled = passed + present, part.stop
            if filled == len(places):
                passed += int(present[-1]) + 1
                break
        passed += len(lists)
    return Contents(vectors[:filled], lambda row: place_name(places[row]), passed - filled)


def _is_hidden(name: str) -> bool:
    """Writers hide unfinished output under such names. A partition, as _day=1, is not hidden."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yields the Parquet files below a folder. Follows links, but enters no folder twice."""
    real = folder.resolve()
    if real in seen:
        return
    seen.add(real)
    for table in (real, *real.parents):
        if (table / "_delta_log").exists():
            raise UserError(
                f"{table} is a Delta table, whose files also hold deleted rows; "
                "export it to plain Parquet"
            )
    for entry in sorted(folder.iterdir()):
        if _is_hidden(entry.name):
            continue
        if not entry.exists():
            raise UserError(f"{entry} is a broken link")
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif entry.suffix.lower() == ".parquet":
            yield entry


def _files_in(folder: Path, leave_out: Path | None) -> list[Path]:
    files = list(_walk(folder, set()))
    if not files:
        raise UserError(f"{folder} is a folder with no .parquet file")
    if leave_out is None:
        return files
    others = [file for file in files if not file.resolve().is_relative_to(leave_out.resolve())]
    return others or files


def open_column(path: Path, column: str | None, option: str, leave_out: Path | None) -> Source:
    """`leave_out` is a file or subfolder to skip, unless the folder has nothing else."""
    files = _files_in(path, leave_out) if path.is_dir() else [path]
    schemas = {file: pq.read_schema(file) for file in files}
    found = {
        file: {field.name for field in schema if _holds_vectors(file, field)}
        for file, schema in schemas.items()
    }
    found_anywhere = set().union(*found.values())
    for file, schema in schemas.items():
        # A column of text or NULLs may have no value to judge by, so the other files decide.
        untyped = {f.name for f in schema if _is_text(f.type) or pa.types.is_null(f.type)}
        holding = found[file] | (untyped & found_anywhere)
        candidates = [name for name in schema.names if name in holding]
        if not candidates:
            columns = ", ".join(f"{field.name!r} ({field.type})" for field in [*schema][:10])
            raise UserError(f"{file} has no column of lists of numbers; it starts with {columns}")
        column = choose_column(str(file), column, candidates, option)
    assert column is not None
    name = f"column {column!r} of {path}"
    remark = f"{len(files):,} files are read, from {files[0].name} to {files[-1].name}"
    return Source(name, partial(_read, files, column, name), remark=remark if files[1:] else "")
