"""The kinds of query that recall is measured for. Only the first is drawn like the rows."""

import argparse
from collections.abc import Sequence

import numpy as np

from bench.datasets import query_texts, sources
from bench.datasets.dataset import Dataset, Vectors

HELD_OUT = "held-out"
AVERAGES = "averages"
MIXED = "mixed"  # Takes a query from each of the data set's other kinds in turn.

NAMES = (HELD_OUT, *query_texts.KINDS, AVERAGES, MIXED)

_MIN_AVERAGED_ROWS = 3
_MAX_AVERAGED_ROWS = 20


def available(dataset_name: str) -> list[str]:
    """Returns the kinds that a data set has, without the mixed one."""
    return [HELD_OUT, *(query_texts.KINDS if dataset_name == "text" else ()), AVERAGES]


def averages(rows: Vectors, count: int) -> Vectors:
    """Makes queries as a recommender does: each is the mean of some rows, drawn at random."""
    random = np.random.default_rng(8)
    sizes = random.integers(_MIN_AVERAGED_ROWS, _MAX_AVERAGED_ROWS + 1, count)
    drawn = (rows[random.integers(len(rows), size=size)] for size in sizes)
    return np.array([part.mean(axis=0, dtype=np.float32) for part in drawn])


def interleave(kinds: Sequence[Vectors]) -> Vectors:
    """Returns as many queries as the smallest kind has, so that any first few are an even mix."""
    count = min(map(len, kinds))
    turns = np.stack([queries[:count] for queries in kinds], axis=1)
    return turns.reshape(-1, turns.shape[2])[:count].copy()


def load(kind: str, dataset: Dataset, options: argparse.Namespace) -> Vectors:
    """Returns up to as many queries as the data set holds out."""
    count = len(dataset.queries)
    if kind == HELD_OUT:
        return dataset.queries
    if kind == AVERAGES:
        return averages(dataset.rows, count)
    if kind == MIXED:
        return interleave([load(each, dataset, options) for each in available(options.dataset)])
    return sources.text_queries(kind, options.share_dir, options.cache_dir, options.model, count)
