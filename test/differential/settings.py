"""Generates the settings under which a query runs."""

from . import schema

RECALL = "gpuivfpq.target_recall"

# A low target with few probes makes a scan find many rows after farther ones.
SEARCH_EFFORTS = (
    *[{RECALL: 0.1, "gpuivfpq.probes": 1}] * 3,
    {RECALL: 0.5, "gpuivfpq.probes": 1},
    {RECALL: 0.5},
    *[{RECALL: 0.95}] * 2,
    *[{RECALL: 1}] * 2,
)

PARALLEL = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0, "min_parallel_table_scan_size": 0}

# Settings that go together, and the chance that a query has them.
VARIATIONS = (
    ({"enable_seqscan": "on"}, 0.3),
    ({"enable_sort": "off"}, 0.25),
    ({"enable_incremental_sort": "off"}, 0.1),
    ({"enable_hashjoin": "off"}, 0.3),
    ({"enable_mergejoin": "off"}, 0.3),
    ({"enable_nestloop": "off"}, 0.05),
    ({"enable_hashagg": "off"}, 0.2),
    ({"enable_material": "off"}, 0.1),
    ({"enable_memoize": "off"}, 0.2),
    ({"enable_bitmapscan": "off"}, 0.2),
    ({"work_mem": "64kB"}, 0.2),
    ({"cursor_tuple_fraction": 0.001}, 0.2),
    ({"plan_cache_mode": "force_generic_plan"}, 0.7),
    ({"default_transaction_isolation": "serializable"}, 0.1),
    ({"gpuivfpq.device": "cpu"}, 0.4),
    (PARALLEL, 0.03),
    ({"enable_indexscan": "off"}, 0.02),
    ({"gpuivfpq.enable_scan": "off"}, 0.02),
)

# The chance that a query has none of the settings above that force a plan.
FREE_PLANNER_CHANCE = 0.3


def any_settings(choices):
    settings = {"enable_seqscan": "off", **choices.choice(SEARCH_EFFORTS)}
    for variation, probability in VARIATIONS:
        if choices.chance(probability):
            settings.update(variation)
    if choices.chance(FREE_PLANNER_CHANCE):
        settings = {name: value for name, value in settings.items() if "enable_" not in name}
        settings["enable_seqscan"] = "on"
    return settings


def any_identity(choices):
    """The settings that decide which rows a query may see. With none, it sees them all."""
    if not choices.chance(0.12):
        return {}
    return {
        "role": choices.choice(list(schema.POLICIES)),
        schema.MEMBER_SETTING: choices.choice(schema.MEMBERS),
    }


def leave_plan_to_planner(settings):
    return all(value == "on" for name, value in settings.items() if "enable_" in name)


def allow_approximation(settings):
    switches = (settings.get("enable_indexscan"), settings.get("gpuivfpq.enable_scan"))
    return settings[RECALL] < 1 and "off" not in switches
