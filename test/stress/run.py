"""A run is a series of episodes: the actors work, a server may crash, and all is audited."""

import itertools
import random
import threading
import time
from contextlib import contextmanager

from support import in_background, wait_until

from scripts.cluster import scalar

from . import format_1, oracle, schema
from .actors import Keeper, Reader, Writer, as_fault
from .memory import ALLOWANCE, Memory, await_only_current_copies
from .model import Model
from .report import ERRORS, GROWTH, FaultError, Report
from .server import Server

# Dealt in a random order, so that every run of this many crashes has each.
CRASHES = (
    *[("primary", "postmaster")] * 2,
    *[("primary", "backend")] * 2,
    ("primary", "worker"),
    ("primary", "trainer"),
    ("standby", "postmaster"),
    ("standby", "worker"),
)


class Run:
    """As a context manager, it completes `report`, and adds to it whatever is raised."""

    def __init__(self, primary, standby, seed):
        self.report = Report(seed)
        self._random = random.Random(seed)
        self._start = time.monotonic()
        self._primary, self._standby = Server("primary", primary), Server("standby", standby)
        self._servers = {"primary": self._primary, "standby": self._standby}
        self._model = Model(schema.WRITERS)
        shared = (self._model, self.report)
        self._keeper = Keeper("keeper", self._primary, *shared)
        self.writers = [Writer(number, self._primary, *shared) for number in range(schema.WRITERS)]
        self._actors = [
            self._keeper,
            *self.writers,
            *(
                Reader(f"{name} reader {number}", server, *shared)
                for (name, server), number in itertools.product(self._servers.items(), range(2))
            ),
        ]

    def __enter__(self):
        with self._primary.cluster.connect() as connection:
            schema.create(connection)
        self.audit()
        return self

    def __exit__(self, _type, error, _traceback):
        for actor in self._actors:
            actor.close()
        if isinstance(error, Exception):
            self.report.fault("run", as_fault(error))
        for server in self._servers.values():
            for line in server.alarming_lines():
                self.report.fault(f"{server.name}'s log", FaultError(ERRORS, line))
        trainings = self._primary.cluster.log().count("gpuivfpq trained index")
        self.report.count("trainings in the background", trainings)
        self.report.count("seconds", round(time.monotonic() - self._start))
        return isinstance(error, Exception)

    def crash(self, times):
        deck = []
        while times and not self.report.faults:
            deck = deck or self._random.sample(CRASHES, len(CRASHES))
            name, victim = deck.pop()
            if victim == "trainer" and not self._keeper.may_rebuild:
                continue
            with self._actors_at_work():
                self._await_steps(self._random.randrange(20, 150))
                self._crash(self._servers[name], victim)
            self.report.count("crashes")
            self.report.count(f"crashes of the {name}'s {victim}")
            self.audit()
            times -= 1

    @contextmanager
    def in_format_1(self):
        """Puts trained indexes of format 1 on both servers, and meanwhile keeps them so."""
        primary = self._primary.cluster
        with primary.connect() as connection:
            self._set_auto_train(connection, False)
            self._fill_and_train(connection)
            connection.execute("CHECKPOINT")
        self._standby.cluster.catch_up(primary)
        for server in (self._standby, self._primary):
            server.restart_by(format_1.rewrite_indexes)
        self._keeper.may_rebuild = False
        yield
        self._keeper.may_rebuild = True
        with primary.connect() as connection:
            self._set_auto_train(connection, True)

    def grow_leaves(self):
        """Gives one index so many lists that a training on a full table writes leaves."""
        lists = schema.MOST_LISTS_WITHOUT_LEAVES + 55
        for writer in self.writers:
            writer.share = 6 * lists // schema.WRITERS
        with self._primary.cluster.connect() as connection:
            connection.execute(f"ALTER INDEX {schema.INDEXES[0].name} SET (lists = {lists})")
            self._fill_and_train(connection)

    def _fill_and_train(self, connection):
        rows = "SELECT count(id) FROM items WHERE writer = %s"
        for number, writer in enumerate(self.writers):
            writer.connect()
            while scalar(connection, rows, number) < 0.8 * writer.share:
                writer.step()
        for index in schema.INDEXES:
            connection.execute("SELECT gpuivfpq_train(%s)", [index.name])

    @staticmethod
    def _set_auto_train(connection, value):
        for index in schema.INDEXES:
            connection.execute(f"ALTER INDEX {index.name} SET (auto_train = {value})")

    def watch_memory(self, seconds):
        memory = Memory()
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self.report.faults:
            with self._actors_at_work():
                self._await_steps(200)
            self.audit()
            for actor in self._actors:
                if not actor.connection.closed:
                    memory.sample_process(actor.name, actor.connection.info.backend_pid)
            for server in self._servers.values():
                memory.sample_server(server)
        for name, kilobytes in memory.growth().items():
            self.report.count(f"kB gained by {name}", kilobytes)
            if kilobytes > ALLOWANCE:
                self.report.fault(name, FaultError(GROWTH, f"{kilobytes} kB"))
        for server in self._servers.values():
            await_only_current_copies(server)

    def audit(self):
        """Checks everything while the actors rest, before a rebuild can mend what a crash did."""
        with self._primary.cluster.connect() as connection:
            ledger = schema.read_ledger(connection)
            for history in self._model.histories:
                self.report.count("commits in doubt", history.settle(ledger))
            schema.drop_unfinished_indexes(connection)
            audits = schema.advance_ledger(connection, "audits")
            self._examine(connection)
            connection.execute("VACUUM ledger")
        with self._standby.cluster.connect() as connection:
            wait_until(
                lambda: (
                    scalar(connection, "SELECT to_regclass('ledger')")
                    and schema.read_ledger(connection).get("audits") == audits
                ),
                "the standby has caught up",
            )
            self._examine(connection)

    def _examine(self, connection):
        with oracle.snapshot(connection):
            oracle.check_table(connection, self._model)
            for index in schema.INDEXES:
                search = oracle.Search(connection, index, 0)
                search.top_k(oracle.EVERY_ROW)
                search.every_row()
                oracle.check_index(connection, index)
                self.report.count("searches")
                self.report.count("index checks")
                self.report.count(f"audits of {schema.layout_of(connection, index)}")
            resident = scalar(connection, "SELECT count(*) FROM gpuivfpq_stats WHERE gpu_bytes > 0")
            self.report.count("resident copies audited", resident)

    @contextmanager
    def _actors_at_work(self):
        for actor in self._actors:
            actor.connect()
        stop = threading.Event()
        futures = [in_background(actor.work, stop) for actor in self._actors]
        try:
            yield
        finally:
            stop.set()
            for future in futures:
                future.result()
            for server in self._servers.values():
                server.crashing = False

    def _await_steps(self, steps):
        goal = self.report.counts["steps"] + steps
        wait_until(
            lambda: self.report.faults or self.report.counts["steps"] >= goal,
            "the actors have advanced",
        )

    def _crash(self, server, victim):
        if victim == "postmaster":
            server.stop_immediately()
            return
        self._keeper.wants_trainer = victim == "trainer"
        server.kill(victim, random.Random(self._random.random()))
        self._keeper.wants_trainer = False
