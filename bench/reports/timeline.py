"""Draws how an index fares while its table's rows are replaced."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from bench import Figures
from bench.reports.plot import save_svg

_LABELS = {
    "recall": "recall",
    "rows_reranked_per_query": "rows reranked",
    "p99_ms": "p99, ms",
    "index_mb": "index size, MB",
}


def draw(steps: Sequence[Figures], fresh_builds: Sequence[Figures], path: Path) -> None:
    """Writes the plot as SVG. A grey line marks each step in which a training ended."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 8), layout="constrained")
    panels = figure.subplots(len(_LABELS), sharex=True)
    turnovers = [step["turnovers"] for step in steps]
    first_with_count = {step["trainings"]: step["turnovers"] for step in reversed(steps)}
    for axes, (name, label) in zip(panels, _LABELS.items(), strict=True):
        axes.plot(turnovers, [step[name] for step in steps], label="left to itself")
        fresh = mean(build[name] for build in fresh_builds)
        axes.axhline(fresh, color="C1", linestyle="--", label="fresh build")
        for trainings, when in first_with_count.items():
            if trainings:
                axes.axvline(when, color="grey", linewidth=0.4)
        axes.set(ylabel=label, ylim=None if name == "recall" else (0, None))
    panels[0].legend()
    panels[-1].set_xlabel("times that every row has been replaced")
    save_svg(figure, path)
