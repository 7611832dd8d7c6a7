"""Runs the test suites on binaries that are already built. Needs no compiler and no network.

suites (by default the first five), each with an optional selection:
  engine[:FILTER]     GoogleTest; FILTER as for --gtest_filter
  regress[:A,B]       pg_regress on sql/A.sql and sql/B.sql
  isolation[:A,B]     pg_isolation_regress on A.spec and B.spec in test/isolation/specs
  server[:EXPR]       pytest on test/server; EXPR as for -k
  watcher[:EXPR]      its tests that are marked watcher
  long[:EXPR]         its tests that are marked long
  memcheck[:FILTER]   the GPU's engine tests under compute-sanitizer
  racecheck[:FILTER]  likewise
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from scripts import REPOSITORY, command_line
from scripts.cluster import check_extension_settings
from scripts.command_line import UserError
from scripts.installation import Installation

DEFAULT_SUITES = ("engine", "regress", "isolation", "server", "watcher")
SANITIZERS = ("memcheck", "racecheck")
SUITES = (*DEFAULT_SUITES, "long", *SANITIZERS)
SHARED_WORKER = "gpuivfpq.shared_worker"


@dataclass
class Outcome:
    status: int
    passed: int = 0
    failed: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)  # Test names by reason.

    @property
    def ok(self) -> bool:
        """A selection that matches no test is a mistake, not a success."""
        return self.status == 0 and not self.failed and bool(self.passed or self.skipped)

    def skip(self, name: str, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(name)


def execute(command: Sequence[object], environment: Mapping[str, str]) -> tuple[int, str]:
    """Runs a command, showing its output as it comes; returns its status and that output."""
    try:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=REPOSITORY,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}")
        return 127, ""
    lines = []
    with process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
        except BaseException:
            process.terminate()
            raise
    return process.returncode, "".join(lines)


def execute_with_report(
    command: Sequence[object], environment: Mapping[str, str], report: Path
) -> Outcome:
    """Runs a command that writes a JUnit report, as GoogleTest and pytest both do."""
    report.unlink(missing_ok=True)
    outcome = Outcome(execute(command, environment)[0])
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        name = f"{case.get('classname', '').rpartition('.')[2]}.{case.get('name')}"
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            outcome.failed.append(name)
        elif skipped is not None:
            # GoogleTest puts the source line before the reason.
            reason = re.sub(r"^\S+:\d+\n", "", skipped.get("message", "")).strip()
            outcome.skip(name, reason or "no reason given")
        elif case.get("status") == "notrun":
            outcome.skip(name, "disabled")
        else:
            outcome.passed += 1
    return outcome


def run_engine(options: argparse.Namespace, suite: str, selection: str, output: Path) -> Outcome:
    command: list[object] = [options.build_dir / "engine_test"]
    device = options.device
    if suite in SANITIZERS:
        command = ["compute-sanitizer", "--tool", suite, "--error-exitcode", 1, *command]
        selection = selection or "*Gpu*"
        device = "gpu"
    report = output / "report.xml"
    command += [f"--gtest_filter={selection or '*'}", f"--gtest_output=xml:{report}"]
    return execute_with_report(command, {**os.environ, "GPUIVFPQ_TEST_DEVICE": device}, report)


def run_regress(
    options: argparse.Namespace,
    settings: Mapping[str, str],
    selection: str,
    output: Path,
    suite: str = "regress",
) -> Outcome:
    if suite == "isolation" and settings["gpuivfpq.device"] == "auto":
        settings = {**settings, "gpuivfpq.device": "gpu", "gpuivfpq.debug_simulate_gpu": "on"}
    with Installation(options.pg_config, options.build_dir) as installation:
        cluster = installation.cluster({"fsync": "off", **settings})
        check_extension_settings(cluster, settings)
        status, text = execute(
            [
                REPOSITORY / "scripts/regress.sh",
                *(["--isolation"] if suite == "isolation" else []),
                installation.program("pg_config"),
                output,
                *filter(None, selection.split(",")),
            ],
            cluster.environment(),
        )
        log = cluster.log()
    (output / "server.log").write_text(log)
    if "was terminated by signal" in log:
        print(*log.splitlines()[-40:], sep="\n")
        status = status or 1

    outcome = Outcome(status)
    for name, reason in re.findall(r"^skipped (\S+): (.*)", text, re.MULTILINE):
        outcome.skip(name, reason)
    # PostgreSQL 15 prints "test NAME ... ok", and later versions "ok 1 - NAME".
    old = re.findall(r"^test (\S+) +\.\.\. (\w+)", text, re.MULTILINE)
    new = re.findall(r"^(ok|not ok) \d+ +- (\S+)", text, re.MULTILINE)
    for name, verdict in old + [(name, verdict) for verdict, name in new]:
        if verdict == "ok":
            outcome.passed += 1
        else:
            outcome.failed.append(name)
    return outcome


def run_server(
    options: argparse.Namespace,
    settings: Mapping[str, str],
    selection: str,
    output: Path,
    marks: str = "not long and not watcher",
) -> Outcome:
    report = output / "report.xml"
    command = [
        *(sys.executable, "-m", "pytest", "test/server", "-v", "-k", selection, "-m", marks),
        f"--junitxml={report}",
        f"--pg-config={options.pg_config}",
        f"--build-dir={options.build_dir}",
        *(f"--set={name}={value}" for name, value in settings.items()),
    ]
    if options.old_pg_config:
        command += [f"--old-pg-config={options.old_pg_config}"]
        command += [f"--old-build-dir={options.old_build_dir.resolve()}"]
    return execute_with_report(command, os.environ, report)


def suite_and_selection(text: str) -> tuple[str, str]:
    suite, _, selection = text.partition(":")
    if suite not in SUITES:
        known = ", ".join(SUITES)
        raise argparse.ArgumentTypeError(f"{suite!r} is not one of {known}")
    return suite, selection


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.run_tests",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", type=suite_and_selection, metavar="SUITE")
    parser.add_argument(
        "--one-pass",
        action="store_true",
        help=f"with --device gpu, do not repeat the SQL suites with {SHARED_WORKER} off",
    )
    parser.add_argument("--output", type=Path, help="for logs and results (BUILD_DIR/test-output)")
    command_line.add_server_options(parser)
    upgrade = parser.add_argument_group("the server suite's test of pg_upgrade")
    upgrade.add_argument("--old-pg-config", help="the installation to upgrade from")
    upgrade.add_argument("--old-build-dir", type=Path, help="where the binaries for that one are")
    options = parser.parse_intermixed_args()
    if (options.old_pg_config is None) != (options.old_build_dir is None):
        parser.error("--old-pg-config and --old-build-dir go together")
    return options


def print_summary(results: Sequence[tuple[str, Outcome, float]]) -> None:
    print("\n== summary")
    for title, outcome, seconds in results:
        skipped = sum(map(len, outcome.skipped.values()))
        print(
            f"{'ok' if outcome.ok else 'FAILED':6}  {title}: {outcome.passed} passed, "
            f"{len(outcome.failed)} failed, {skipped} skipped ({seconds:.0f} s)"
        )
        for name in outcome.failed:
            print(f"          failed: {name}")
        if not outcome.ok and not outcome.failed:
            ran = "" if outcome.passed else "no test finished; "
            print(f"          {ran}exit status {outcome.status}")
        for reason, names in outcome.skipped.items():
            more = f" and {len(names) - 6} more" if len(names) > 6 else ""
            print(f"          skipped, {reason}: {', '.join(names[:6])}{more}")


def main() -> int:
    options = parse_options()
    if not options.build_dir.is_dir():
        raise UserError(f"{options.build_dir} is not a directory")
    settings = command_line.server_settings(options)
    passes = {"": settings}
    if options.device == "gpu" and not options.one_pass and SHARED_WORKER not in settings:
        passes = {f"-worker-{value}": {**settings, SHARED_WORKER: value} for value in ("on", "off")}

    outputs = (options.output or options.build_dir / "test-output").resolve()
    sql_suites: dict[str, Callable[..., Outcome]] = {
        "regress": run_regress,
        "isolation": partial(run_regress, suite="isolation"),
        "server": run_server,
        "watcher": partial(run_server, marks="watcher"),
        "long": partial(run_server, marks="long"),
    }

    def run(suite: str, selection: str) -> list[tuple[str, Outcome, float]]:
        run_sql = sql_suites.get(suite)
        results = []
        for suffix in passes if run_sql else [""]:
            title = suite + suffix
            print(f"\n== {title}", flush=True)
            output = outputs / title
            output.mkdir(parents=True, exist_ok=True)
            start = time.monotonic()
            if run_sql:
                outcome = run_sql(options, passes[suffix], selection, output)
            else:
                outcome = run_engine(options, suite, selection, output)
            results.append((title, outcome, time.monotonic() - start))
        return results

    suites = options.suites or [(suite, "") for suite in DEFAULT_SUITES]
    # The server suite takes longest, so it runs beside the others, unless they would share a GPU.
    beside = [each for each in suites if each[0] == "server" and options.device != "gpu"]
    with ThreadPoolExecutor(1) as background:
        pending = [background.submit(run, *each) for each in beside]
        results = [result for each in suites if each not in beside for result in run(*each)]
        results += [result for future in pending for result in future.result()]
    print_summary(results)
    print(f"Logs and results are in {outputs}")
    return 0 if all(outcome.ok for _, outcome, _ in results) else 1


if __name__ == "__main__":
    command_line.run(main)
