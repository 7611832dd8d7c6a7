"""A server under stress: its settings, the ways to crash it, and what its log must not say."""

import os
import re
import signal
from contextlib import contextmanager, suppress

import psycopg
from support import process_status, wait_until

from scripts.cluster import scalar

SETTINGS = {
    "wal_consistency_checking": "generic",
    # Pages are evicted, so a crash leaves some new and some old, and checksums are read.
    "shared_buffers": "2MB",
    "max_connections": 20,
    # Recovery is short.
    "max_wal_size": "96MB",
    "checkpoint_completion_target": 0,
    "wal_init_zero": "off",
    "wal_retrieve_retry_interval": "50ms",
    "max_standby_streaming_delay": -1,
    "deadlock_timeout": "200ms",
    "log_line_prefix": "%m [%p] <%b> ",
    "log_checkpoints": "off",
    "checkpoint_warning": 0,
    "gpuivfpq.shared_worker": "on",
    "gpuivfpq.watch_recall": "on",
}

# Clients report their own errors, and replication's are due to the other server's crashes.
ALARMING = re.compile(
    r"PANIC:|TRAP:|WARNING:|terminated by signal (?!9)|not using the GPU"
    r"|<(startup|checkpointer|background writer|gpuivfpq \w+)> (ERROR|FATAL):"
)
EXPECTED = re.compile(r"since another process waits for it")

VICTIMS = {
    "backend": "backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()",
    "worker": "backend_type = 'gpuivfpq worker'",
    "trainer": "backend_type = 'gpuivfpq trainer' AND query LIKE 'gpuivfpq_train%'",
}


def enable_checksums(cluster):
    with cluster.connect() as connection:
        if scalar(connection, "SHOW data_checksums") == "on":
            return
    cluster.stop()
    cluster.run("pg_checksums", "--enable", "--no-sync", cluster.data_directory)
    cluster.start()


def recompute_checksums(cluster):
    """For a stopped cluster whose files have been edited."""
    for action in ("--disable", "--enable"):
        cluster.run("pg_checksums", action, "--no-sync", cluster.data_directory)


class Server:
    def __init__(self, name, cluster):
        self.name = name
        self.cluster = cluster
        self.is_standby = name == "standby"
        self.crashing = False
        self.outages = 0

    def stop_immediately(self):
        with self._outage():
            self.cluster.crash()
            self.cluster.start()

    def restart_by(self, restart):
        """Calls `restart(cluster)` while the actors rest, and has them connect again."""
        restart(self.cluster)
        self.outages += 1

    def kill(self, victim, random):
        """Sends SIGKILL to one of the `VICTIMS`, once there is one. The postmaster recovers."""
        query = f"SELECT pid FROM pg_stat_activity WHERE {VICTIMS[victim]}"
        with self.cluster.connect() as witness:

            def freeze_one():
                pids = [pid for (pid,) in witness.execute(query)]
                return self._freeze(random.choice(pids)) if pids else None

            pid = wait_until(freeze_one, f"there is a {victim} to kill")
            with self._outage():
                os.kill(pid, signal.SIGKILL)
                wait_until(lambda: not self._answers(witness), "the server has crashed")

    def alarming_lines(self):
        lines = self.cluster.log().splitlines()
        return [line for line in lines if ALARMING.search(line) and not EXPECTED.search(line)]

    @contextmanager
    def _outage(self):
        self.crashing = True
        yield
        wait_until(self._accepts_connections, f"the {self.name} has recovered")
        self.outages += 1

    def _freeze(self, pid):
        """Returns `pid` if that is now a stopped child of the postmaster, and so cannot leave."""
        postmaster = (self.cluster.data_directory / "postmaster.pid").read_text().split()[0]
        with suppress(FileNotFoundError, ProcessLookupError):
            if process_status(pid, "PPid") == postmaster:
                os.kill(pid, signal.SIGSTOP)
                wait_until(lambda: process_status(pid, "State") in "TZ", "the process has stopped")
                if process_status(pid, "State") == "T":
                    return pid
        return None

    @staticmethod
    def _answers(connection):
        with suppress(psycopg.OperationalError):
            return scalar(connection, "SELECT true")
        return False

    def _accepts_connections(self):
        with suppress(psycopg.OperationalError), self.cluster.connect() as connection:
            return self._answers(connection)
        return False
