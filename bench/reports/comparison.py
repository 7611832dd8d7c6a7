"""Writes Markdown tables that compare the index methods at equal recall."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from bench import Figures
from bench.reports.formatting import label, markdown_table, megabytes

_MAX_CLIENTS = 64


@dataclass(frozen=True)
class _Cell:
    text: str
    score: float | None = None  # A higher score is better. A cell without one gets no ratio.


_MISSING = _Cell("not measured")


def _cost(value: float, text: str) -> _Cell:
    return _Cell(text, 1 / value)


def _rate(per_second: float, remark: str = "") -> _Cell:
    return _Cell(f"{per_second:,.0f}/s{remark}", per_second)


def _best(loads: Sequence[Figures]) -> _Cell:
    rates = {
        load["per_second"]: load["clients"] for load in loads if load["clients"] <= _MAX_CLIENTS
    }
    return _rate(max(rates), f", {rates[max(rates)]} at once") if rates else _MISSING


def _write_cells(writes: Figures | None) -> dict[str, _Cell]:
    cells = {}
    if writes:
        for load in writes["insert"]:
            how = f", {label(load['settings'])}" if load["settings"] else ""
            cells[f"INSERT, {load['clients']} at once{how}"] = _rate(load["per_second"])
        # The results files of version 0.1.0 have only the COPY from one client.
        if "insert_select_per_second" in writes:
            cells["INSERT ... SELECT"] = _rate(writes["insert_select_per_second"])
        cells["COPY"] = _rate(writes["copy_per_second"])
        if parallel := writes.get("parallel_copy"):
            cells[f"COPY, {parallel['clients']} at once"] = _rate(parallel["per_second"])
    return cells


def _build_cells(build: Figures) -> dict[str, _Cell]:
    return {
        "CREATE INDEX": _cost(build["seconds"], f"{build['seconds']:,.2f} s"),
        "index size": _cost(build["index_bytes"], megabytes(build["index_bytes"])),
        **_write_cells(build.get("writes")),
        "huge pages": _Cell(build["huge_pages_status"] or "unknown"),
        "fits shared buffers": _Cell("yes" if build["fits_shared_buffers"] else "no"),
    }


class _TableKey(NamedTuple):
    """What the points in one table share. A zero means the benchmark's usual cache or k."""

    cache_bytes: int
    k: int
    level: float

    @classmethod
    def of(cls, point: Figures) -> "_TableKey":
        return cls(point.get("cache_bytes", 0), point.get("k", 0), point["level"])

    def heading(self) -> str:
        k = f", with k = {self.k}" if self.k else ""
        cache = f", with {megabytes(self.cache_bytes)} of cache" if self.cache_bytes else ""
        return f"At a recall of {self.level} or more{k}{cache}:"


def _search_cells(build: Figures, key: _TableKey) -> dict[str, _Cell]:
    points = build.get("operating_points", [])
    point = next((point for point in points if _TableKey.of(point) == key), None)
    if point is None:
        return {}
    reached = point["recall"] >= key.level
    cells = {
        "setting": _Cell(label(point["settings"])),
        "recall": _Cell(f"{point['recall']:.4f}" + ("" if reached else ", falls short")),
        "one client, p50": _cost(point["p50_ms"], f"{point['p50_ms']:,.3f} ms"),
        "one client, p99": _cost(point["p99_ms"], f"{point['p99_ms']:,.3f} ms"),
        "best throughput": _best(point["throughput"]),
        "queries judged; timed": _Cell(f"{point['recall_queries']:,}; {point['timed_queries']:,}"),
    }
    if key.cache_bytes:
        cells["pages read for a query"] = _Cell(f"{point['pages_read_per_query']:,.1f}")
        cells["cache filled beforehand"] = _Cell(f"{point['share_filled']:.0%}")
    return cells if reached else {name: _Cell(cell.text) for name, cell in cells.items()}


def _ratio(ours: _Cell, theirs: _Cell) -> str:
    if not ours.score or not theirs.score:
        return ""
    ratio = ours.score / theirs.score
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.{1 if ratio >= 2 else 2}f}x"


def _table(
    builds: Sequence[Figures],
    cells_of: Callable[[Figures], dict[str, _Cell]],
    unindexed: Mapping[str, _Cell] | None = None,
) -> str:
    cells = {build["name"]: cells_of(build) for build in builds}
    own = [build["name"] for build in builds if build["method"] == "gpuivfpq"]
    peers = [name for name in cells if name not in own]
    rows = []
    for figure in max(cells.values(), key=len):
        cell = {name: cells[name].get(figure, _MISSING) for name in (*own, *peers)}
        row = {"": figure} | {name: cell[name].text for name in cell}
        for ours in own:
            for peer in peers:
                heading = f"{ours} against {peer}" if len(own) > 1 else f"against {peer}"
                row[heading] = _ratio(cell[ours], cell[peer])
        if unindexed:
            row["no vector index"] = unindexed.get(figure, _Cell("")).text
        rows.append(row)
    return markdown_table(rows)


def title(results: Figures) -> str:
    data = results["dataset"]
    return (
        f"{data['name']}: {data['rows']:,} rows of {data['dimensions']:,} dimensions, "
        f"{data['metric']}, k = {data['k']}, {data['storage']} storage"
    )


def markdown(results: Figures) -> str:
    host, builds = results["host"], results["builds"]
    machine = [f"{host['cores']} cores of {host['cpu']}", *(host["gpus"] or ["no GPU"])]
    software = [results["postgresql"], f"pgvector {results['pgvector'] or 'not in use'}"]
    parts = [
        f"### {title(results)}",
        f"{'; '.join(machine + software)}.\n"
        "A ratio above 1 favours gpuivfpq, and one below 1 the peer.",
        _table(builds, _build_cells, _write_cells(results.get("unindexed_writes"))),
    ]
    points = (point for build in builds for point in build.get("operating_points", []))
    for key in sorted(set(map(_TableKey.of, points))):
        parts.append(key.heading())
        parts.append(_table(builds, partial(_search_cells, key=key)))
    parts += [f"Skipped {name}: {why}." for name, why in results["skipped"].items()]
    parts += [f"Fault: {fault}." for fault in results["faults"]]
    return "\n\n".join(parts) + "\n"
