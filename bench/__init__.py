"""The benchmarks and the demo. docs/benchmarking.md describes the method.

Each module of this folder is a command, and so is the package `demo`. They import the packages
below, each of which imports only those that are listed after it:

    cli        the commands' options
    scenarios  what is measured, one module for each workload
    harness    a benchmark's server and results, the ground truth, and how figures are taken
    database   the table, its indexes, the check of plans, and the client that sends searches
    datasets   the vectors
    reports    tables and plots
    system     the host and its processes

`native` holds the C++ programs that send the timed searches.
"""

from typing import Any

Figures = dict[str, Any]  # Named values, as the JSON file of results holds them.
