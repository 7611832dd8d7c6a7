"""Orders rows so that any run of consecutive ones is a region of the space, or a few regions."""

import numpy as np
from numpy.typing import NDArray

from bench.datasets.dataset import Vectors

_DIMENSIONS = 48  # Rows are clustered in at most this many of their principal dimensions.
_BRANCHES = 10
_LEAF_ROWS = 200
_SAMPLE_ROWS = 2000
_ITERATIONS = 4


def _sample(points: Vectors, count: int, random: np.random.Generator) -> Vectors:
    return points[random.choice(len(points), min(count, len(points)), replace=False)]


def _principal_axes(rows: Vectors, random: np.random.Generator) -> Vectors:
    """Approximates them by subspace iteration. Returns [dimension][axis]."""
    sample = _sample(rows, _SAMPLE_ROWS, random)
    sample -= sample.mean(axis=0)
    axes = random.standard_normal((rows.shape[1], _DIMENSIONS), np.float32)
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes


def _nearest_centre(points: Vectors, centres: Vectors) -> NDArray[np.intp]:
    scores = points @ centres.T - np.square(centres).sum(axis=1) / 2
    return np.asarray(scores.argmax(axis=1))


def _k_means(points: Vectors, random: np.random.Generator) -> NDArray[np.intp]:
    """Returns each point's cluster."""
    sample = _sample(points, _SAMPLE_ROWS, random)
    centres = sample[:_BRANCHES]
    for _ in range(_ITERATIONS):
        clusters = _nearest_centre(sample, centres)
        members = (clusters == np.unique(clusters)[:, None]).astype(np.float32)
        centres = members @ sample / members.sum(axis=1, keepdims=True)
    return _nearest_centre(points, centres)


def rank_by_region(rows: Vectors, metric: str) -> NDArray[np.intp]:
    """Numbers the rows from 0, in the depth-first order of a tree of k-means clusters."""
    random = np.random.default_rng(6)
    points = rows @ _principal_axes(rows, random)
    if metric == "cosine":
        points /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]

    def in_order(ids: NDArray[np.intp]) -> NDArray[np.intp]:
        if len(ids) <= _LEAF_ROWS:
            return ids
        clusters = _k_means(points[ids], random)
        parts = [ids[clusters == cluster] for cluster in np.unique(clusters)]
        return np.concatenate([in_order(part) for part in parts]) if len(parts) > 1 else ids

    return np.argsort(in_order(np.arange(len(rows))))
