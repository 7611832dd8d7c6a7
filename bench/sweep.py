"""Follows a method's recall against its speed, and finds its setting for each level of recall.

Both functions fill in a build's "sweep", which is the curve, and its "operating_points", which has
one element for each of --recalls.
"""

import math
from collections.abc import Callable, Mapping

from bench import measurements
from bench.measurements import Figures
from bench.peers import Peer
from bench.report import label, progress
from bench.table import connect
from bench.workbench import Workbench
from scripts.cluster import scalar

_TARGET_RECALL = "gpuivfpq.target_recall"
_TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)

# Refinement ends when a setting is at most this share above one that falls short.
_TOLERANCE = 0.02


def cheapest(short: int, enough: int, level: float, recall: Callable[[int], float]) -> int:
    """Bisects between a value that falls short and one that is enough."""
    while enough - short > max(1, _TOLERANCE * enough):
        middle = (short + enough) // 2
        if recall(middle) >= level:
            enough = middle
        else:
            short = middle
    return enough


def _announce(point: Figures) -> None:
    (load,) = point["throughput"]
    alone = f", {point['p50_ms']:.3f} ms alone" if "p50_ms" in point else ""
    progress(
        f"  {label(point['settings'])}: recall {point['recall']:.4f} over "
        f"{point['recall_queries']:,} queries, {load['per_second']:,.0f}/s{alone}"
    )


def _point(
    bench: Workbench, settings: Mapping[str, str], peer: Peer | None, with_latency: bool
) -> Figures:
    client = bench.client(peer.session(settings) if peer else settings)
    point = {"settings": dict(settings), **measurements.briefly(bench, client, strict=not peer)}
    if with_latency:
        point |= measurements.latency(bench, client, point, bench.options.sweep_seconds / 2)
    _announce(point)
    return point


def sweep_peer(bench: Workbench, peer: Peer, build: Figures) -> None:
    """Doubles the setting until it reaches the highest level, then refines it for each level."""
    levels = bench.options.recalls
    points: dict[int, Figures] = {}

    def recall(value: int, with_latency: bool = False) -> float:
        points[value] = _point(bench, peer.settings(value), peer, with_latency)
        build["sweep"] = [points[tried] for tried in sorted(points)]
        return float(points[value]["recall"])

    value = peer.lowest
    while recall(value, with_latency=True) < max(levels) and value < peer.highest:
        value = min(2 * value, peer.highest)
    bench.save()

    build["operating_points"] = []
    for level in levels:
        # A peer that cannot reach the level is shown at its best, and gets no ratio.
        value = max(points, key=lambda tried: points[tried]["recall"])
        if points[value]["recall"] >= level:
            enough = min(tried for tried in points if points[tried]["recall"] >= level)
            short = max((tried for tried in points if tried < enough), default=enough)
            value = cheapest(short, enough, level, recall)
        progress(f"searching at recall {level} ({label(peer.settings(value))})")
        client = bench.client(peer.session(peer.settings(value)))
        point = points[value]
        point |= measurements.latency(bench, client, point, 2 * bench.options.seconds)
        loads = measurements.throughput(bench, client)
        build["operating_points"].append({"level": level, **point, "throughput": loads})
        bench.save()


def sweep_gpuivfpq(bench: Workbench, build: Figures) -> None:
    """Asks for each level as a user would, and for more only if the answers fall short of it."""
    with connect(bench.table.cluster, {}) as connection:
        default = float(scalar(connection, "SELECT current_setting(%s)", _TARGET_RECALL))

    def settings(target: float) -> dict[str, str]:
        return {} if math.isclose(target, default) else {_TARGET_RECALL: str(target)}

    build["sweep"] = [_point(bench, settings(t), None, with_latency=True) for t in _TARGETS]
    bench.save()

    build["operating_points"] = []
    for level in bench.options.recalls:
        for target in (level, *(target for target in _TARGETS if target > level)):
            done = (
                search for search in build["searches"] if search["settings"] == settings(target)
            )
            point = next(done, None) or measurements.in_full(bench, settings(target))
            if point["recall"] >= level:
                break
        build["operating_points"].append({"level": level, **point})
        bench.save()
