"""Throwaway PostgreSQL clusters, run from a private copy of an installation.

Nothing here writes to the real installation or can reach another cluster: the extension goes into
the copy, and each server listens only on a Unix socket in a directory of its own. PostgreSQL
refuses to run as root, so root's servers run as `nobody`, who need not be able to read the
checkout.
"""

from __future__ import annotations

import os
import pwd
import re
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo

REPOSITORY = Path(__file__).resolve().parent.parent

Connection = psycopg.Connection[tuple[Any, ...]]
Settings = Mapping[str, object]

_SUPERUSER = "postgres"
_PORT = 5432  # Only names the socket file.
_SETTING_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", re.ASCII)

# These find the rest of the installation from their own real path, so a link will not do.
_PROGRAMS = (
    "initdb",
    "pg_basebackup",
    "pg_checksums",
    "pg_config",
    "pg_controldata",
    "pg_ctl",
    "pg_dump",
    "pg_dumpall",
    "pg_resetwal",
    "pg_restore",
    "pg_upgrade",
    "postgres",
    "psql",
    "vacuumdb",
)


class ClusterError(Exception):
    """A failure whose message is meant for the user."""


def forget_libpq_environment() -> None:
    """Drops the PG* variables: PGHOSTADDR, for one, overrides the socket a connection names."""
    for name in [name for name in os.environ if re.match("PG[A-Z]", name)]:
        del os.environ[name]


def _account() -> pwd.struct_passwd | None:
    """The account that servers run under, unless that is the current one."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _server_can_enter(directory: Path) -> bool:
    path = directory.resolve()
    return _account() is None or all(p.stat().st_mode & stat.S_IXOTH for p in (path, *path.parents))


def _copy(source: Path, target: Path) -> None:
    """Copies a file or a tree so that everyone can read it, whatever the umask."""
    if source.is_dir():
        target.mkdir()
        for entry in source.iterdir():
            _copy(entry, target / entry.name)
    elif source.exists():
        shutil.copyfile(source, target)
    else:
        return  # A dangling link.
    target.chmod(0o755)


def _run(
    program: Path | str, *arguments: object, server_home: Path | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Runs a program: as the servers' account, in `server_home`, if that is given."""
    account = _account() if server_home else None
    try:
        result = subprocess.run(
            [str(program), *map(str, arguments)],
            cwd=server_home,
            env={**os.environ, "HOME": str(server_home)} if account else None,
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ClusterError(f"cannot run {program}: {error.strerror}") from error
    if check and result.returncode != 0:
        raise ClusterError(f"{program} failed:\n{result.stdout}{result.stderr}")
    return result


class Installation:
    """A relocated copy of the installation that `pg_config` describes, and its clusters.

    The copy keeps the original's absolute paths below `root`, so `root` serves as a DESTDIR. It
    never has the original's gpuivfpq. As a context manager, it stops and removes everything.
    Making one calls `forget_libpq_environment`.
    """

    def __init__(self, pg_config: str, build_directory: Path | None = None) -> None:
        """Copies the installation, and adds the extension from `build_directory` if given."""
        forget_libpq_environment()
        *directories, self.version = _run(
            pg_config, "--bindir", "--pkglibdir", "--sharedir", "--version"
        ).stdout.splitlines()
        programs, libraries, shared = map(Path, directories)
        if not (programs / "postgres").exists():
            raise ClusterError(f"{programs} has no PostgreSQL server; install it or set PG_CONFIG")
        if not _server_can_enter(Path(tempfile.gettempdir())):
            raise ClusterError(f"user nobody cannot enter {tempfile.gettempdir()}; change TMPDIR")

        self.root = Path(tempfile.mkdtemp(prefix="gpuivfpq-"))
        self._clusters: list[Cluster] = []
        self._template: Path | None = None
        try:
            self.root.chmod(0o755)
            self._programs = self._relocate(programs)
            self._libraries = self._relocate(libraries)
            self._extensions = self._relocate(shared / "extension")
            for name in _PROGRAMS:
                _copy(programs / name, self._programs / name)
            for directory in (libraries, shared / "extension", shared):
                self._mirror(directory)
            if not self._is_relocated():
                self._rewrite_prefix(os.path.commonpath(directories))
            if not self._is_relocated():
                raise ClusterError(f"a copy of {programs} would still use the original's files")
            if build_directory is not None:
                self._install_extension(build_directory)
        except BaseException:
            self.remove()
            raise

    def __enter__(self) -> Installation:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    @property
    def has_pgvector(self) -> bool:
        return (self._extensions / "vector.control").exists()

    def program(self, name: str) -> Path:
        return self._programs / name

    def cluster(self, settings: Settings | None = None) -> Cluster:
        """Creates and starts a cluster, with `settings` in its configuration file."""
        if self._template is None:
            home = self._new_home()
            options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            _run(self.program("initdb"), *options, "-U", _SUPERUSER, "data", server_home=home)
            self._template = home / "data"
        cluster = self._new_cluster()
        _run("cp", "-a", self._template, cluster.data_directory, server_home=cluster.directory)
        cluster.configure(settings or {})
        cluster.start()
        return cluster

    def remove_clusters(self) -> None:
        while self._clusters:
            self._clusters.pop().remove()

    def remove(self) -> None:
        self.remove_clusters()
        shutil.rmtree(self.root)

    def _relocate(self, directory: Path) -> Path:
        """Creates and returns the copy's counterpart of one of the original's directories."""
        target = self.root
        for part in directory.parts[1:]:
            target /= part
            if not target.exists():
                target.mkdir()
                target.chmod(0o755)
        return target

    def _mirror(self, directory: Path) -> None:
        target = self._relocate(directory)
        link = _server_can_enter(directory)
        for entry in directory.iterdir():
            if entry.name.startswith("gpuivfpq") or (target / entry.name).exists():
                continue
            if link:
                (target / entry.name).symlink_to(entry)
            else:
                _copy(entry, target / entry.name)

    def _is_relocated(self) -> bool:
        libraries = _run(self.program("pg_config"), "--pkglibdir").stdout.strip()
        return Path(libraries).resolve() == self._libraries.resolve()

    def _rewrite_prefix(self, prefix: str) -> None:
        """Moves the paths compiled into the copied programs below `root`.

        conda's programs do not derive their paths from where they are. conda writes the prefix into
        them, over a long placeholder, and the padding that this leaves has room for a longer one.
        """
        root = os.fsencode(self.root)
        padded_path = re.escape(os.fsencode(prefix)) + rb"/[^\0]*\0{%d}(?=\0)" % len(root)
        for program in filter(Path.exists, map(self.program, _PROGRAMS)):
            program.write_bytes(
                re.sub(padded_path, lambda path: root + path[0][: -len(root)], program.read_bytes())
            )

    def _install_extension(self, build_directory: Path) -> None:
        if not (build_directory / "gpuivfpq.so").exists():
            raise ClusterError(f"{build_directory} has no gpuivfpq.so; run make first")
        for library in build_directory.glob("gpuivfpq*.so"):
            _copy(library, self._libraries / library.name)
        for script in (REPOSITORY / "control").glob("gpuivfpq*"):
            _copy(script, self._extensions / script.name)

    def _new_home(self) -> Path:
        """A directory closed to other accounts, which is what makes trust authentication safe."""
        home = Path(tempfile.mkdtemp(prefix="", dir=self.root))
        if account := _account():
            os.chown(home, account.pw_uid, account.pw_gid)
        return home

    def _new_cluster(self) -> Cluster:
        self._clusters.append(Cluster(self, self._new_home()))
        return self._clusters[-1]


class Cluster:
    """One server. Get it from `Installation.cluster`, `Cluster.standby` or `Cluster.copy`."""

    def __init__(self, installation: Installation, directory: Path) -> None:
        self.installation = installation
        self.directory = directory
        self.data_directory = directory / "data"
        self.log_file = directory / "server.log"
        self._settings: dict[str, object] = {}

    @property
    def running(self) -> bool:
        return self._control("status", check=False).returncode == 0

    def conninfo(self, database: str = "postgres", user: str = _SUPERUSER) -> str:
        return make_conninfo(host=str(self.directory), port=_PORT, user=user, dbname=database)

    def connect(self, database: str = "postgres", user: str = _SUPERUSER) -> Connection:
        """A new connection in autocommit mode, which prepares no statement unasked."""
        conninfo = self.conninfo(database, user)
        return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)

    def environment(self) -> dict[str, str]:
        """This process's environment, with libpq pointed at the cluster."""
        target = {"PGHOST": str(self.directory), "PGPORT": str(_PORT), "PGUSER": _SUPERUSER}
        return {**os.environ, **target, "PGDATABASE": "postgres"}

    def log(self) -> str:
        """All that the server has logged, across restarts."""
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def configure(self, settings: Settings) -> None:
        """Overrides settings (None drops an override), as of the next start or `reload`."""
        for name in settings:
            if not _SETTING_NAME.fullmatch(name):
                raise ClusterError(f"{name!r} is not the name of a setting")
        self._settings.update(settings)
        isolation = {
            "listen_addresses": "",
            "port": _PORT,
            "unix_socket_directories": f'"{self.directory}"',
        }
        lines = []
        for name, value in {**self._settings, **isolation}.items():
            if value is not None:
                text = str(value).replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n")
                lines.append(f"{name} = '{text}'\n")
        (self.data_directory / "postgresql.conf").write_text("".join(lines))

    def reload(self) -> None:
        """Rereads the configuration, and returns once new connections see it."""

        def load_time() -> object:
            with self.connect() as connection:
                return scalar(connection, "SELECT pg_conf_load_time()")

        before = load_time()
        self._control("reload")
        deadline = time.monotonic() + 60
        while load_time() == before:
            if time.monotonic() > deadline:
                raise ClusterError("the server did not reload its configuration")
            time.sleep(0.01)

    def start(self) -> None:
        logged = len(self.log())
        if self._control("start", "--log", self.log_file, check=False).returncode != 0:
            raise ClusterError(f"the server did not start:\n{self.log()[logged:]}")

    def stop(self) -> None:
        self._control("stop", "--mode=fast")

    def crash(self) -> None:
        """Stops with no checkpoint, so that the next start replays WAL."""
        self._control("stop", "--mode=immediate")

    def restart(self) -> None:
        self.stop()
        self.start()

    def run(self, program: str, *arguments: object) -> str:
        """Runs a program, PostgreSQL's or the system's, as the server's account in `directory`."""
        path = self.installation.program(program) if program in _PROGRAMS else program
        return _run(path, *arguments, server_home=self.directory).stdout

    def run_script(self, script: Path) -> None:
        """Runs a file of SQL, up to its first error."""
        options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--file={script}"]
        _run(self.installation.program("psql"), *options, self.conninfo())

    def copy(self) -> Cluster:
        """A copy of this stopped cluster, with its settings, that has yet to be started."""
        copy = self.installation._new_cluster()
        copy.run("cp", "-a", self.data_directory, copy.data_directory)
        copy.configure(self._settings)
        return copy

    def standby(self, settings: Settings | None = None) -> Cluster:
        """Starts a streaming hot standby, which has this cluster's settings and `settings`."""
        standby = self.installation._new_cluster()
        _run(
            self.installation.program("pg_basebackup"),
            f"--dbname={self.conninfo()}",
            f"--pgdata={standby.data_directory}",
            f"--slot=standby_{standby.directory.name}",
            *("--create-slot", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"),
            "--no-manifest",
            server_home=standby.directory,
        )
        standby.configure({**self._settings, **(settings or {})})
        standby.start()
        return standby

    def catch_up(self, primary: Cluster, timeout: float = 120) -> None:
        """Waits until this standby has replayed all that `primary` has done so far."""
        with primary.connect() as connection:
            # Unlike most records, a switch is flushed at once, and so is all that precedes it.
            connection.execute("SELECT pg_switch_wal()")
            position = scalar(connection, "SELECT pg_current_wal_flush_lsn()")
        deadline = time.monotonic() + timeout
        with self.connect() as connection:
            while not scalar(connection, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position):
                if time.monotonic() > deadline:
                    raise ClusterError(f"the standby did not reach {position} in {timeout} s")
                time.sleep(0.02)

    def promote(self) -> None:
        self._control("promote")

    def remove(self) -> None:
        if self.directory.exists():
            if self.running:
                self.crash()
            shutil.rmtree(self.directory)

    def _control(
        self, action: str, *options: object, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return _run(
            self.installation.program("pg_ctl"),
            *(action, "--wait", "--timeout=300", "--pgdata", self.data_directory, *options),
            server_home=self.directory,
            check=check,
        )


def scalar(connection: Connection, query: Any, *parameters: object) -> Any:
    """The first column of a query's first row."""
    row = connection.execute(query, parameters or None).fetchone()
    if row is None:
        raise ClusterError(f"no row came from: {query}")
    return row[0]


def check_extension_settings(cluster: Cluster, settings: Settings) -> None:
    """Rejects a bad gpuivfpq.* name or value, which a configuration file only warns about."""
    with cluster.connect() as connection:
        connection.execute("LOAD 'gpuivfpq'")
        for name, value in settings.items():
            if name.startswith("gpuivfpq."):
                source = "SELECT max(source) FROM pg_settings WHERE name = lower(%s)"
                found = scalar(connection, source, name)
                if found is None:
                    raise ClusterError(f"the extension has no setting {name}")
                if found != "configuration file":
                    raise ClusterError(f"{value!r} is not a valid value for {name}")
