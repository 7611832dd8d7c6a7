"""Which rows are committed, as of any state of the ledger.

Each writer changes only its own rows, so its commits form one sequence.
"""

from collections import namedtuple

from .report import ROWS_LOST, FaultError

State = namedtuple("State", "truncations rows")


class History:
    """One writer's rows, by id, after each of its commits."""

    def __init__(self, writer):
        self.writer = writer
        self.acknowledged = 0
        self._states = {0: State(0, {})}

    def rows(self, ledger):
        state = self._states[ledger[str(self.writer)]]
        return state.rows if state.truncations == ledger["truncations"] else {}

    def propose(self, ledger, rows):
        """Comes before COMMIT, of which readers may learn first, and the writer never."""
        self._states[self.acknowledged + 1] = State(ledger["truncations"], rows)

    def acknowledge(self):
        self.acknowledged += 1

    def settle(self, ledger):
        """Learns the fate of a commit in doubt, if there is one, and forgets the past."""
        serial = ledger[str(self.writer)]
        if serial < self.acknowledged:
            message = f"commits {serial + 1} to {self.acknowledged} of writer {self.writer}"
            raise FaultError(ROWS_LOST, message)
        in_doubt = self.acknowledged + 1 in self._states
        self.acknowledged = serial
        self._states = {serial: self._states[serial]}
        return in_doubt


class Model:
    def __init__(self, writers):
        self.histories = [History(writer) for writer in range(writers)]

    def rows(self, ledger):
        return [row for history in self.histories for row in history.rows(ledger).values()]
