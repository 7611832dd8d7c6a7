"""Judges the pages that a query touches by those that it touches with no vector index."""

import re

from page_bound import ALLOWANCE, describe_pages, most_pages

from .verdicts import require

# A parallel worker is a new backend, and the pages that it reads of the catalogs would count.
NO_WORKERS = {"max_parallel_workers_per_gather": 0}


def is_bounded(query):
    """A UNION ALL has no row ids, so a join can filter it only by keys. The manual says so."""
    joins = re.search(r"\bJOIN\b|\b(EXISTS|IN) \(SELECT", query.sql)
    return not (joins and "UNION ALL TABLE" in query.sql)


def check_pages(searcher, reference, choices, query, settings):
    """Runs the query as a prepared statement, since a cursor's plan favours its first rows."""
    prepare, execute = choices.prepare_and_execute(query.sql)

    def count_afresh(session):
        session.reset()
        session.configure({**settings, **NO_WORKERS})
        session.run(prepare)
        return session.count_pages(execute)

    pages = count_afresh(searcher)
    if pages <= ALLOWANCE:
        return
    baseline = count_afresh(reference)
    if pages > most_pages(baseline):
        pages = count_afresh(searcher)  # The first run may have loaded an index into the GPU.
    require(pages <= most_pages(baseline), "too many pages", describe_pages(pages, baseline))
