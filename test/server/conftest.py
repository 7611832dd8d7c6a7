"""Fixtures for tests that need whole servers.

The tests of a module share one cluster, `cluster`; those that would harm it make their own. Unless
the run is on a real GPU, the CPU engine stands in for one behind the real worker, queue and cache.
"""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from scripts import REPOSITORY
from scripts.cluster import check_extension_settings, scalar
from scripts.command_line import assignment
from scripts.installation import Installation

sys.path.append(str(REPOSITORY / "test/formats"))
pytest.register_assert_rewrite("support")

from support import DEADLINE, prepare_database, reconfigure  # noqa: E402

SHARED_WORKER = "gpuivfpq.shared_worker"
WITH_FAULTS = "with-faults"  # Where a test build puts the libraries that have fault injection.


def pytest_addoption(parser):
    parser.addoption("--pg-config", default="pg_config", help="the installation to copy")
    parser.addoption("--build-dir", type=Path, help="where gpuivfpq.so is")
    parser.addoption("--old-pg-config", help="the installation that pg_upgrade starts from")
    parser.addoption("--old-build-dir", type=Path, help="where gpuivfpq.so is for that one")
    parser.addoption(
        "--set", type=assignment, action="append", default=[], help="NAME=VALUE for every cluster"
    )


def pytest_configure():
    # Being terminated must run the teardowns, as Ctrl-C does, or servers would be left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def hosts_of(config):
    """Where this run keeps GPU copies: in the "worker", in each "backend", or each in turn."""
    choice = dict(config.getoption("--set")).get(SHARED_WORKER)
    if choice is None:
        return ["worker", "backend"]
    return ["backend" if choice.lower() in ("off", "false", "no", "0") else "worker"]


def pytest_generate_tests(metafunc):
    """A test that needs `host` runs once for each of this run's hosts."""
    if "host" in metafunc.fixturenames:
        metafunc.parametrize("host", hosts_of(metafunc.config), scope="module")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each server's log with a failure."""
    report = (yield).get_result()
    installation = getattr(item, "funcargs", {}).get("installation")
    if report.failed and installation:
        for log in installation.root.glob("*/server.log"):
            lines = log.read_text(errors="replace").splitlines()[-40:]
            report.sections.append((str(log), "\n".join(line[:400] for line in lines)))


@pytest.fixture(scope="session")
def settings(pytestconfig):
    """The settings of this run, which every cluster starts with."""
    return dict(pytestconfig.getoption("--set"))


@pytest.fixture(scope="session")
def device(settings):
    """gpuivfpq.device in this run: "auto", "cpu" or "gpu"."""
    return settings.get("gpuivfpq.device", "auto")


@pytest.fixture(scope="session")
def installation(pytestconfig, settings):
    """The private copy of PostgreSQL. `installation.program("pg_dump")` is a program's path."""
    build_directory = pytestconfig.getoption("--build-dir")
    if build_directory is None:
        pytest.exit("give --build-dir=DIRECTORY, or use: make test TEST_ARGS=server", returncode=2)
    if (build_directory / WITH_FAULTS).is_dir():
        build_directory /= WITH_FAULTS
    with Installation(pytestconfig.getoption("--pg-config"), build_directory) as installation:
        check_extension_settings(installation.cluster(settings), settings)
        installation.remove_clusters()
        yield installation


@pytest.fixture
def old_installation(pytestconfig):
    """A private copy of an earlier PostgreSQL. Skips the test unless the run names one."""
    pg_config, build_directory = map(pytestconfig.getoption, ("--old-pg-config", "--old-build-dir"))
    if pg_config is None or build_directory is None:
        pytest.skip("needs --old-pg-config and --old-build-dir")
    with Installation(pg_config, build_directory) as installation:
        yield installation


@pytest.fixture
def pgvector(installation):
    """Skips the test where pgvector is missing."""
    if not installation.has_pgvector:
        pytest.skip("pgvector is not installed")


@pytest.fixture(scope="session")
def fault_injection(pytestconfig):
    """Skips the test where the libraries lack gpuivfpq.debug_fault."""
    if not (pytestconfig.getoption("--build-dir") / WITH_FAULTS).is_dir():
        pytest.skip("needs fault injection, which only a build with GPUIVFPQ_TESTS=ON has")


@pytest.fixture(scope="session")
def worker_pass(pytestconfig):
    """Skips, in the pass without the worker, a test that would only be repeated there."""
    if "worker" not in hosts_of(pytestconfig):
        pytest.skip(f"runs in the pass with {SHARED_WORKER} on")


@pytest.fixture(scope="session")
def start_cluster(installation, settings, device):
    """Starts a cluster that the caller removes. Its scans insist on the GPU."""

    def start(overrides=None, installation=installation):
        cluster = installation.cluster(
            {
                "fsync": "off",
                "autovacuum": "off",
                "jit": "off",
                "statement_timeout": f"{DEADLINE}s",
                "enable_seqscan": "off",
                # The watcher's snapshots and its worker slot would come and go at random.
                "gpuivfpq.watch_recall": "off",
                **settings,
                "gpuivfpq.device": "gpu",
                "gpuivfpq.debug_simulate_gpu": "off" if device == "gpu" else "on",
                "gpuivfpq.target_recall": 1,
                **(overrides or {}),
            }
        )
        with cluster.connect() as connection:
            prepare_database(connection)
        return cluster

    return start


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_cluster(start_cluster, cleanup):
    """`make_cluster({"name": value})` starts a cluster for this test alone."""

    def make(overrides=None):
        cluster = start_cluster(overrides)
        cleanup.callback(cluster.remove)
        return cluster

    return make


@pytest.fixture
def make_standby(cleanup):
    """`make_standby(primary)` starts a hot standby for this test alone."""

    def make(primary, overrides=None):
        standby = primary.standby(overrides)
        cleanup.callback(standby.remove)
        return standby

    return make


@pytest.fixture(scope="module")
def cluster(request, start_cluster):
    """The module's cluster, with the module's SETTINGS if it has any."""
    cluster = start_cluster(getattr(request.module, "SETTINGS", None))
    yield cluster
    log = cluster.log()
    cluster.remove()
    assert "terminating any other active server processes" not in log


@pytest.fixture
def connection(cluster):
    """A superuser's connection to `cluster`. The test's tables are dropped after it."""
    with cluster.connect() as connection:
        yield connection
    with cluster.connect() as connection:
        for (table,) in connection.execute(
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        ):
            connection.execute(f"DROP TABLE {table}")


@pytest.fixture
def configure(cluster):
    """`configure({"name": value})` changes the configuration of `cluster` for this test."""
    original = {}

    def change(overrides):
        with cluster.connect() as connection:
            connection.execute("LOAD 'gpuivfpq'")
            for name in overrides.keys() - original.keys():
                original[name] = scalar(connection, "SELECT current_setting(%s)", name)
        reconfigure(cluster, overrides)

    yield change
    if original:
        reconfigure(cluster, original)
