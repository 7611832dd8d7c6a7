"""Fixtures for tests that need whole servers. Each test gets new clusters, removed after it."""

import signal
from pathlib import Path

import pytest

from scripts.cluster import Installation, check_extension_settings
from scripts.command_line import assignment


def pytest_addoption(parser):
    parser.addoption("--pg-config", default="pg_config", help="the installation to copy")
    parser.addoption("--build-dir", type=Path, help="where gpuivfpq.so is")
    parser.addoption(
        "--set", type=assignment, action="append", default=[], help="NAME=VALUE for every cluster"
    )


def pytest_configure():
    # Being terminated must run the teardowns, as Ctrl-C does, or servers would be left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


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
    with Installation(pytestconfig.getoption("--pg-config"), build_directory) as installation:
        check_extension_settings(installation.cluster(settings), settings)
        installation.remove_clusters()
        yield installation


@pytest.fixture
def pgvector(installation):
    """Skips the test where pgvector is missing."""
    if not installation.has_pgvector:
        pytest.skip("pgvector is not installed")


@pytest.fixture
def make_cluster(installation, settings):
    """`make_cluster({"name": value})` starts a cluster whose database has the extension."""

    def make(overrides=None):
        cluster = installation.cluster({"fsync": "off", **settings, **(overrides or {})})
        with cluster.connect() as connection:
            connection.execute("CREATE EXTENSION gpuivfpq")
        return cluster

    yield make
    installation.remove_clusters()


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def connection(cluster):
    """A superuser's connection to `cluster`, in autocommit mode."""
    connection = cluster.connect()
    yield connection
    connection.close()
