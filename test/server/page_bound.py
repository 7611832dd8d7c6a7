"""The bound on what a vector index may cost a query, in pages that the query touches."""

FACTOR = 3
ALLOWANCE = 1000


def most_pages(pages_without_index):
    return FACTOR * pages_without_index + ALLOWANCE


def pages_touched(connection, statement):
    """Runs a statement, and returns how many shared buffers its plan hit or read."""
    explain = f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {statement}"
    plan = connection.execute(explain).fetchone()[0][0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def describe_pages(pages, pages_without_index):
    return (
        f"{pages} pages with the vector index and {pages_without_index} without, "
        f"which allows {most_pages(pages_without_index)}"
    )
