"""Tells from a plan in JSON how it uses vector indexes."""

import re

TOP_K_NODE = "top-k node"
EXACT_SCAN = "exact index scan"
RANGE_SEARCH = "range search"
BATCHED_JOIN = "batched join"


def vector_scans(plan):
    """The set of the kinds of scan above that the plan has."""
    kinds = set().union(*map(vector_scans, plan.get("Plans", [])))
    if plan.get("Search") == "approximate":
        kinds.add(TOP_K_NODE)
    elif "Order By" in plan:
        kinds.add(EXACT_SCAN)
    elif re.search(r"<<[-#=]>>", plan.get("Index Cond", "")):
        kinds.add(RANGE_SEARCH)
    elif plan.get("Custom Plan Provider") == "gpuivfpq batch" and "Not Batched" not in plan:
        kinds.add(BATCHED_JOIN)
    return kinds
