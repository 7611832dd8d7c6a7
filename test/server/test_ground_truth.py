"""The benchmark's recall is right where single precision cannot tell the rows apart."""

import numpy as np
import pytest

from bench.database.client import blank_calls
from bench.datasets.dataset import Dataset
from bench.harness import ground_truth
from bench.harness.ground_truth import GroundTruth, GroupFilter, nearest_first
from scripts.command_line import UserError

pytestmark = pytest.mark.usefixtures("worker_pass")

K = 10


def make(shape):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(2020, 32))
    copied = vectors[random.integers(10, size=len(vectors))]
    match shape:
        case "far from the origin":
            vectors[:, 0] += 20_000
        case "far apart":
            vectors[:, 0] += random.choice([-20_000, 20_000], len(vectors))
        case "near copies":
            vectors = copied + 1e-4 * vectors
        case "copies but for rounding":
            vectors = copied + 1e-8 * vectors
        case "copies":
            vectors = copied
    vectors = vectors.astype(np.float32)
    return Dataset(shape, vectors[20:], vectors[:20])


def distances(dataset, metric):
    rows, queries = dataset.rows.astype(float), dataset.queries.astype(float)
    if metric == "l2":
        return np.linalg.norm(rows - queries[:, None], axis=2)
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    return -(queries @ rows.T) / (lengths if metric == "cosine" else 1)


def recall(truth, ids):
    calls = blank_calls(*ids.shape)
    calls["ids"] = ids
    return truth.evaluate(calls).summary().recall


@pytest.mark.parametrize("shape", ["far from the origin", "far apart", "near copies"])
@pytest.mark.parametrize("filtered", [False, True])
def test_only_the_true_euclidean_neighbours_count(shape, filtered):
    dataset = make(shape)
    groups = GroupFilter(np.arange(2000) % 2, np.arange(20) % 2)
    failing = filtered & (groups.of_rows != groups.of_queries[:, None])
    order = np.where(failing, np.inf, distances(dataset, "l2")).argsort()
    truth = GroundTruth(dataset, "l2", K, groups if filtered else None)
    assert recall(truth, order[:, :K]) == 1
    assert recall(truth, order[:, 5 : 5 + K]) == 0.5


def test_rows_far_from_the_origin_are_put_in_order():
    dataset = make("far from the origin")
    found = nearest_first(dataset.rows, dataset.queries[0], "l2")
    assert np.array_equal(found[:100], distances(dataset, "l2")[0].argsort()[:100])


def test_an_answer_that_beats_the_ground_truth_stops_the_run(monkeypatch):
    dataset = make("plain")
    order = distances(dataset, "l2").argsort()
    monkeypatch.setattr(ground_truth, "_candidates", lambda *_: order[:, 1:27])
    with pytest.raises(UserError, match="the ground truth is wrong"):
        recall(GroundTruth(dataset, "l2", K), order[:, :K])


@pytest.mark.parametrize("shape", ["near copies", "copies but for rounding", "copies"])
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_ties_and_repeated_rows_do_not_beat_the_ground_truth(shape, metric):
    dataset = make(shape)
    order, truth = distances(dataset, metric).argsort(), GroundTruth(dataset, metric, K)
    assert recall(truth, order[:, :K]) == 1
    assert recall(truth, order[:, [0] * K]) == pytest.approx(1 / K)


@pytest.mark.parametrize("metric", ["cosine", "ip"])
def test_rows_that_single_precision_cannot_tell_apart_are_ties(metric):
    random = np.random.default_rng(0)
    centre = random.normal(size=384)
    for noise, are_ties in ((1e-4, True), (2e-2, False)):
        vectors = centre + noise * random.normal(size=(120, 384))
        vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
        dataset = Dataset("near copies", vectors[20:], vectors[:20])
        farthest = distances(dataset, metric).argsort()[:, -K:]
        assert recall(GroundTruth(dataset, metric, K), farthest) == are_ties
