"""Makes a data set from the user's table or file: checks it, and settles its queries and metric."""

import argparse
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from bench.datasets.dataset import Dataset, Vectors
from bench.datasets.user_table import open_table
from bench.datasets.vector_files import open_file
from bench.datasets.vector_source import Contents, Source
from scripts.command_line import UserError

_METRICS = {
    **dict.fromkeys(("l2", "euclidean", "<->"), "l2"),
    **dict.fromkeys(("cosine", "angular", "<=>"), "cosine"),
    **dict.fromkeys(("ip", "dot", "<#>"), "ip"),
}

_VECTORS_PER_QUERY = 20  # By default, at most one vector in so many is held out.
_NAMED_ROWS = 5
_HALFVEC_OVERFLOW = 65_520  # The smallest value that half precision rounds to infinity.


def is_named(options: argparse.Namespace) -> bool:
    """Says whether the options name the user's own data, and no built-in set."""
    return options.table is not None or isinstance(options.dataset, Path)


def _metric(source: Source, given: str | None) -> tuple[str, str]:
    """Returns the metric, and a note on where it comes from."""
    stated = {_METRICS.get(word) for word in source.distances}
    statement = f"{' and '.join(dict.fromkeys(source.distances))}, according to {source.stated_by}"
    if given:
        differs = stated and given not in stated
        return given, f"{source.name} is meant for {statement}" if differs else ""
    if len(stated) == 1 and (metric := stated.pop()):
        return metric, f"the metric comes from {source.stated_by}"
    problem = f"is meant for {statement}" if source.distances else "does not state its metric"
    raise UserError(
        f"{source.name} {problem}; give --metric l2 (Euclidean, <->), "
        "--metric cosine (angular, <=>) or --metric ip (inner product, <#>)"
    )


def _listed(contents: Contents, positions: list[int]) -> str:
    more = len(positions) - _NAMED_ROWS
    names = ", ".join(map(contents.row_name, positions[:_NAMED_ROWS]))
    return names + (f" and {more:,} more" if more > 0 else "")


def _usable(
    source: Source, contents: Contents, metric: str, halfvec: bool, skip: bool
) -> tuple[Vectors, list[str]]:
    """Returns the vectors that can be measured, and notes on the others."""
    vectors = contents.vectors
    notes = [source.remark]
    if contents.nulls:
        notes.append(f"left out of {source.name}: {contents.nulls:,} NULL")
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.einsum("ij,ij->i", vectors, vectors)
    invalid = {"NaN, NULL, infinity or too large a value in a vector": ~np.isfinite(squares)}
    if halfvec:
        largest = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
        invalid["a value too large for halfvec, though not for --type vector"] = np.isfinite(
            squares
        ) & (largest >= _HALFVEC_OVERFLOW)
    if metric == "cosine":
        invalid["a vector of length zero, which has no cosine distance"] = squares == 0
    elif zeros := np.flatnonzero(squares == 0).tolist():
        notes.append(f"{source.name} has a vector of zeros, kept: {_listed(contents, zeros)}")
    for what, marks in invalid.items():
        if positions := np.flatnonzero(marks).tolist():
            found = f"{source.name} has {what}"
            if not skip:
                raise UserError(
                    f"{found}: {_listed(contents, positions)}; --skip-invalid leaves such rows out"
                )
            notes.append(f"{found}, left out: {_listed(contents, positions)}")
    if (dropped := np.any(list(invalid.values()), axis=0)).any():
        vectors = vectors[~dropped]
    if len(vectors) == 0:
        raise UserError(f"{source.name} has no vector to measure")
    return vectors, notes


def _held_out(options: argparse.Namespace, vectors: int) -> int:
    share = max(1, vectors // _VECTORS_PER_QUERY)
    return int(options.queries or min(options.default_queries, share))


def _open_rows(options: argparse.Namespace) -> AbstractContextManager[Source]:
    if options.table is not None:
        return open_table(options.database or "", options.table, options.column)
    # A folder's file of queries gives no rows, unless the options name two different columns.
    columns = {options.column, options.query_column} - {None}
    queries = options.query_file if len(columns) < 2 else None
    return open_file(options.dataset, options.column, "--column", leave_out=queries)


def _note_on_copies(rows: Vectors, queries: Vectors) -> str:
    asked = [query.tobytes() for query in queries]
    copied = set(asked).intersection(row.tobytes() for row in rows)
    count = sum(query in copied for query in asked)
    note = f"{count:,} of the queries are also among the rows, which makes their search easier"
    return note if count else ""


def load(options: argparse.Namespace) -> Dataset:
    """The rows are the first of the source. The queries are drawn at random."""
    wanted = options.rows or options.default_rows
    given: tuple[Source, Contents] | None = None
    # The file of queries comes first, so that a mistake in it shows before a long read.
    if options.query_file:
        with open_file(options.query_file, options.query_column, "--query-column") as source:
            source = source if options.query_column else source.queries or source
            given = source, source.read(None)
    with _open_rows(options) as source:
        metric, metric_note = _metric(source, options.metric)
        if not given and source.queries:
            given = source.queries, source.queries.read(None)
        held_out = 0 if given or not wanted else _held_out(options, wanted)
        contents = source.read(wanted and wanted + held_out)
    found = len(contents.vectors)
    if options.rows and found < options.rows + held_out:
        queries_too = f" and {held_out:,} held-out queries" if held_out else ""
        raise UserError(
            f"{source.name} has {found:,} vectors, too few for {options.rows:,} rows{queries_too}; "
            "lower --rows, or leave it out"
        )
    halfvec = options.type == "halfvec" if options.type else source.half_precision
    rows, notes = _usable(source, contents, metric, halfvec, options.skip_invalid)
    is_whole = not wanted or found < wanted + held_out
    origin = f"the rows are {'those' if is_whole else 'the first'} of {source.name}"

    random = np.random.default_rng(0)
    if given:
        queries, query_notes = _usable(*given, metric, halfvec, options.skip_invalid)
        if queries.shape[1] != rows.shape[1]:
            raise UserError(
                f"{source.name} has {rows.shape[1]:,} dimensions, "
                f"and the queries in {given[0].name} have {queries.shape[1]:,}"
            )
        drawn = random.permutation(len(queries))[: options.queries or options.default_queries]
        notes += [f"the queries are from {given[0].name}, which has {len(queries):,}", *query_notes]
        queries = queries[drawn]
    else:
        held_out = _held_out(options, len(rows)) if is_whole else held_out
        if 2 * held_out > len(rows) and not (options.rows and held_out < len(rows)):
            raise UserError(
                f"{source.name} has {len(rows):,} vectors, too few to hold out {held_out:,} as "
                "queries; at most half are, so lower --queries or give --query-file"
            )
        drawn = random.choice(len(rows), held_out, replace=False)
        rows, queries = np.delete(rows, drawn, axis=0), rows[drawn]
        notes.append("the queries are held out from them at random; --query-file gives real ones")
    name = options.table if options.table is not None else options.dataset.stem
    kept_notes = tuple(filter(None, [origin, *notes, _note_on_copies(rows, queries), metric_note]))
    return Dataset(name, rows, queries, metric, source.half_precision, kept_notes)
