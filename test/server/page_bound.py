"""The bound on what a vector index may cost a query, in pages that the query touches."""

FACTOR = 3
ALLOWANCE = 1000


def most_pages(pages_without_index):
    return FACTOR * pages_without_index + ALLOWANCE


def pages_of(plan):
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def inputs_of(plan, relationship):
    return [each for each in plan.get("Plans", []) if each["Parent Relationship"] == relationship]


def streams_from_vector_index(plan):
    return "Order By" in plan or any(
        map(streams_from_vector_index, inputs_of(plan, "Outer") + inputs_of(plan, "Member"))
    )


def pages_of_lookups(plan):
    """The pages that nested loops read for the rows that an ordered vector scan hands them.

    As with an ordered B-tree scan, they grow with the LIMIT, where a hash join's would not.
    """
    if plan["Node Type"] == "Nested Loop" and streams_from_vector_index(plan):
        (outer,), (inner,) = inputs_of(plan, "Outer"), inputs_of(plan, "Inner")
        return pages_of(inner) + pages_of_lookups(outer)
    return sum(map(pages_of_lookups, plan.get("Plans", [])))


def pages_touched(connection, statement, ignore_lookups=False):
    """Runs a statement, and returns how many shared buffers its plan hit or read."""
    explain = f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {statement}"
    plan = connection.execute(explain).fetchone()[0][0]["Plan"]
    return pages_of(plan) - (pages_of_lookups(plan) if ignore_lookups else 0)


def describe_pages(pages, pages_without_index):
    return (
        f"{pages} pages with the vector index and {pages_without_index} without, "
        f"which allows {most_pages(pages_without_index)}"
    )
