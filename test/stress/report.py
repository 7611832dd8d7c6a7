"""What a run did, and what it found."""

import threading
from collections import Counter


class FaultError(Exception):
    """`count` faults of one `kind`."""

    def __init__(self, kind, message, count=1):
        super().__init__(message)
        self.kind = kind
        self.count = count


ROWS_LOST = "rows lost"
WRONG_ANSWERS = "wrong answers"
ERRORS = "unexpected errors"
GROWTH = "growths of memory"


class Report:
    def __init__(self, seed):
        self.seed = seed
        self.counts = Counter(dict.fromkeys((ROWS_LOST, WRONG_ANSWERS, ERRORS, GROWTH), 0))
        self.faults = []
        self._lock = threading.Lock()

    def count(self, name, amount=1):
        with self._lock:
            self.counts[name] += amount

    def fault(self, source, fault):
        self.count(fault.kind, fault.count)
        self.faults.append(f"{source}: {fault.kind}: {fault}")

    def __str__(self):
        figures = [f"{count:8} {name}" for name, count in sorted(self.counts.items())]
        return "\n".join([f"seed {self.seed}", *figures, *self.faults])
