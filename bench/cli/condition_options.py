"""The command line of bench.conditions."""

import argparse

from bench.cli import shared_options
from bench.cli.option_types import counts, names_among, number, peer_names
from bench.database import peers
from bench.harness.benchmark import check_metric_suits_scenarios
from bench.system import host
from scripts.command_line import positive

SCENARIOS = (
    "filters",
    "tenants",
    "threshold",
    "range",
    "distances",
    "exact",
    "inner-product",
    "any-filter",
)


def _parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser, group = shared_options.one_index_parser(program, description)
    shared_options.add_k(group)
    add = group.add_argument
    add("--clients", type=counts, help="for throughput; default the number of cores, and 64")
    add(
        "--scenarios", type=names_among(SCENARIOS), help=f"of {','.join(SCENARIOS)}; by default all"
    )
    parser.set_defaults(clients=sorted({min(host.cores(), 64), 64}))

    group = parser.add_argument_group("any-filter")
    add = group.add_argument
    add("--case-seconds", type=number, default=1, help="for each case; default %(default)s")
    add("--case-timeout", type=positive, default=10, help="seconds a query; default %(default)s")

    group = parser.add_argument_group("comparison (filters: hnsw; inner-product: both)")
    add = group.add_argument
    add("--peers", type=peer_names, help=f"some of {','.join(peers.NAMES)}; default none")
    add("--ef-search", type=positive, help="under filters; by default as for 0.95 without one")
    add("--sweep-seconds", type=number, help="per step to that; default %(default)s")
    add("--peer-timeout", type=positive, default=10, help="seconds a query; default %(default)s")
    shared_options.add_peer_index_options(group)
    return parser


def parse(program: str, description: str | None) -> argparse.Namespace:
    parser = _parser(program, description)
    options = shared_options.read(parser, case_seconds=0.03)
    if options.case_seconds == 0:
        parser.error("--case-seconds must be more than 0")
    shared_options.check_peer_index_options(options)
    scenarios = set(options.scenarios or SCENARIOS)
    for name, served in (("hnsw", ["filters", "inner-product"]), ("ivfflat", ["inner-product"])):
        if name in options.peers and not scenarios.intersection(served):
            parser.error(f"--peers {name} needs {' or '.join(served)} among --scenarios")
    if options.ef_search and not ("hnsw" in options.peers and "filters" in scenarios):
        parser.error("--ef-search needs hnsw among --peers, and filters among --scenarios")
    if (options.ef_search or 0) > peers.MAX_EF_SEARCH:
        parser.error(f"--ef-search is at most {peers.MAX_EF_SEARCH}")
    if scenarios == {"inner-product"}:
        if options.metric not in (None, "ip"):
            parser.error(f"--metric {options.metric} needs a scenario other than inner-product")
        options.metric = "ip"
    check_metric_suits_scenarios(options)
    return options
