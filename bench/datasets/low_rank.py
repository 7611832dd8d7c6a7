"""Synthetic vectors with no clusters, cheap enough to make by the hundred million.

Each is a Gaussian point in a random subspace, plus noise in every dimension. The rank of the
subspace sets how large a share of an IVF index a search must probe, and the noise how many rows
it must rerank.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bench.datasets.dataset import Vectors

_RANK = 24
_NOISE = 0.075  # Its standard deviation in each dimension. Along the subspace, the points have 1.

# Drawing fresh noise would cost more than the rest of a load. Instead, each chunk copies its noise
# from a pool, starting at one of this many offsets.
_NOISE_OFFSETS = 2**20

_BASIS_SEED, _QUERY_SEED, _POOL_SEED, _ROW_SEED = range(4)


@dataclass(frozen=True)
class LowRankDataset:
    """A `StreamedDataset`. Each chunk has its own seed, so any process can make any chunk."""

    rows: int
    dimensions: int

    @property
    def name(self) -> str:
        return f"synthetic, of rank {self._rank}"

    def queries(self, count: int) -> Vectors:
        shape = count, self._rank + self.dimensions
        values = np.random.default_rng(_QUERY_SEED).standard_normal(shape, np.float32)
        points, noise = np.hsplit(values, [self._rank])
        return np.asarray(points @ self._basis() + _NOISE * noise, np.float32)

    def chunks(self, starts: range) -> Iterator[Vectors]:
        basis = self._basis()
        pool_size = _NOISE_OFFSETS + starts.step * self.dimensions
        pool = np.random.default_rng(_POOL_SEED).standard_normal(pool_size, np.float32)
        pool *= _NOISE
        for start in starts:
            random = np.random.default_rng([_ROW_SEED, start])
            count = min(starts.step, self.rows - start)
            vectors = random.standard_normal((count, self._rank), np.float32) @ basis
            offset = random.integers(_NOISE_OFFSETS)
            vectors += pool[offset : offset + vectors.size].reshape(vectors.shape)
            yield vectors

    @property
    def _rank(self) -> int:
        return min(_RANK, self.dimensions)

    def _basis(self) -> Vectors:
        """Returns orthonormal vectors that span the subspace."""
        random = np.random.default_rng(_BASIS_SEED)
        columns, _ = np.linalg.qr(random.standard_normal((self.dimensions, self._rank)))
        return np.ascontiguousarray(columns.T, np.float32)
