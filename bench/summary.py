"""Makes the table and the plot from the JSON files of runs on one data set and one host."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench import comparison, plot
from bench.report import progress
from scripts import command_line
from scripts.command_line import UserError

Results = dict[str, Any]


def _conditions(results: Results) -> dict[str, object]:
    """What must be equal for two runs to be compared."""
    return {
        **{f"the data set's {name}": value for name, value in results["dataset"].items()},
        **{f"the host's {name}": results["host"][name] for name in ("cpu", "cores", "gpus")},
        "PostgreSQL": results["postgresql"],
        "shared_buffers": results["settings"]["shared_buffers"],
    }


def _read(path: Path) -> Results:
    try:
        results: Results = json.loads(path.read_text())
        _conditions(results)
        swept = [build for build in results["builds"] if "sweep" in build]
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a results file of this benchmark") from error
    if not swept:
        raise UserError(f"{path} has no sweep; run the benchmark with --sweep or --peers")
    return results | {"builds": swept}


def _completeness(build: Mapping[str, Any]) -> int:
    return len(build.get("operating_points", [])) + ("writes" in build)


def merge(paths: Sequence[Path]) -> Results:
    """Where a method is in several files the last counts, unless its run got less far."""
    runs = [_read(path) for path in paths]
    expected = _conditions(runs[0])
    builds: dict[str, Any] = {}
    for path, run in zip(paths, runs, strict=True):
        for name, value in _conditions(run).items():
            if value != expected.get(name):
                raise UserError(
                    f"{paths[0]} and {path} differ in {name}: {expected.get(name)} and {value}"
                )
        for build in run["builds"]:
            if _completeness(build) >= _completeness(builds.get(build["name"], {})):
                builds[build["name"]] = build
    methods = {build["method"] for build in builds.values()}
    return runs[-1] | {
        "builds": sorted(builds.values(), key=lambda build: build["method"]),
        "pgvector": next((run["pgvector"] for run in runs if run["pgvector"]), None),
        "unindexed_writes": next(
            filter(None, (run.get("unindexed_writes") for run in reversed(runs))), None
        ),
        "skipped": {
            n: why for run in runs for n, why in run["skipped"].items() if n not in methods
        },
        "faults": [fault for run in runs for fault in run["faults"]],
    }


def write(results: Results, table: Path, picture: Path) -> None:
    try:
        table.parent.mkdir(parents=True, exist_ok=True)
        table.write_text(comparison.markdown(results))
        progress(f"wrote {table}")
        if any(build.get("sweep") for build in results["builds"]):
            plot.draw(results, picture)
            progress(f"wrote {picture}")
    except ImportError as error:
        progress(f"skipped the plot: {error}; run: scripts/setup.sh plot")
    except OSError as error:
        raise UserError(f"cannot write {error.filename}: {error.strerror}") from error


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.summary", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE.json", help="oldest first")
    parser.add_argument(
        "--output", metavar="STEM", help="writes STEM.md and STEM.svg; by default the last file's"
    )
    options = parser.parse_args()
    results = merge(options.files)
    stem = options.output or options.files[-1].with_suffix("")
    print(comparison.markdown(results))
    write(results, Path(f"{stem}.md"), Path(f"{stem}.svg"))
    return 0


if __name__ == "__main__":
    command_line.run(main)
