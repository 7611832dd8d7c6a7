"""Tells from a plan in JSON how it uses vector indexes."""

import re

TOP_K_NODE = "top-k node"
EXACT_SCAN = "exact index scan"
RANGE_SEARCH = "range search"


def vector_scans(plan):
    """The set of the kinds of scan above that the plan has."""
    kinds = set().union(*map(vector_scans, plan.get("Plans", [])))
    if plan.get("Search") == "approximate":
        kinds.add(TOP_K_NODE)
    elif "Order By" in plan:
        kinds.add(EXACT_SCAN)
    elif re.search(r"<<[-#=]>>", plan.get("Index Cond", "")):
        kinds.add(RANGE_SEARCH)
    return kinds
