"""A connection that records its statements, so that a failure can be replayed in psql."""

from page_bound import pages_touched

from scripts.cluster import scalar


class Session:
    def __init__(self, connection):
        self._connection = connection
        self.statements = []

    @property
    def is_lost(self):
        return self._connection.closed

    def run(self, sql):
        """Returns the rows, if any. Floats become text, so that a NaN equals another."""
        self.statements.append(sql)
        result = self._connection.execute(sql)
        return [
            tuple(repr(value) if isinstance(value, float) else value for value in row)
            for row in (result.fetchall() if result.description else [])
        ]

    def explain(self, sql):
        """The statement stays on record only if it fails."""
        self.statements.append(f"EXPLAIN {sql}")
        plan = scalar(self._connection, f"EXPLAIN (FORMAT JSON) {sql}")[0]["Plan"]
        self.statements.pop()
        return plan

    def configure(self, settings):
        if settings:
            self.run("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))

    def count_pages(self, sql):
        """Runs a statement in a transaction that is rolled back."""
        self.statements.append(f"EXPLAIN (ANALYZE, BUFFERS) {sql}")
        with self._connection.transaction(force_rollback=True):
            return pages_touched(self._connection, sql, ignore_lookups=True)

    def reset(self):
        """Undoes all that the recorded statements did, and forgets them."""
        self._connection.rollback()
        self._connection.execute("CLOSE ALL; DEALLOCATE ALL; RESET ROLE; RESET ALL")
        self.statements = []
