"""The integer columns that searches filter by."""

import numpy as np
from numpy.typing import NDArray

from bench.database.table import Columns
from bench.datasets.dataset import Dataset
from bench.harness.ground_truth import nearest_first

TENANT = "tenant_id"

# Each of these columns numbers the rows from 0, so that `column < n` passes exactly n of them.
RANKS = {"random": "shuffled", "correlated": "nearness"}

_MAX_TENANTS = 10_000
_MIN_MEAN_TENANT_ROWS = 100


def _tenants(rows: int) -> NDArray[np.intp]:
    """Returns each row's tenant. The n-th tenant has 1/n as many rows as the first."""
    shares = np.cumsum(
        1 / np.arange(1, 1 + min(_MAX_TENANTS, max(2, rows // _MIN_MEAN_TENANT_ROWS)))
    )
    return np.searchsorted(shares / shares[-1], (np.arange(rows) + 0.5) / rows)


def generate(dataset: Dataset, metric: str) -> Columns:
    random, rows = np.random.default_rng(2), dataset.rows
    centre = rows[random.integers(len(rows))]
    outwards = nearest_first(rows, centre, "cosine" if metric == "cosine" else "l2")
    return {
        TENANT: random.permutation(_tenants(len(rows))),
        RANKS["random"]: random.permutation(len(rows)),
        RANKS["correlated"]: np.argsort(outwards),
    }
