"""Centres that stand for the corpus: the means of small clusters of its rows.

A page that was itself a centre would have its own basis function, which pulls its score down. A
mean is nobody's own, and a few hundred span the corpus's main directions better than as many pages.
"""

import numpy as np
from scipy import sparse

from dpu.method.kernels import Kernel, squared_norms
from dpu.method.rows import Array, Rows, csr
from dpu.method.scaling import UnitLength

_ROUNDS = 2
_ROWS_IN_A_CLUSTER = 4  # on average, at least
_MOST_TERMS = 2048  # of a sparse mean, so that long pages do not make a large model


def cluster_means(rows: Rows, most: int) -> Rows:
    """A few rounds of k-means on scaled rows in random order, from the first of them."""
    means = rows[: max(1, min(most, rows.shape[0] // _ROWS_IN_A_CLUSTER))]
    for _ in range(_ROUNDS):
        nearest = _nearest(rows, means)
        sizes = np.bincount(nearest)
        shares = (1 / sizes[nearest]).astype(np.float32)
        members = sparse.csr_array((shares, (nearest, np.arange(len(nearest)))))
        members = members[sizes >= min(2, sizes.max())]
        means = members @ rows if isinstance(rows, np.ndarray) else _sparse_means(members, rows)
    return means


def _nearest(rows: Rows, means: Rows) -> Array:
    # The slope settles exact ties, which whole-number features are full of, ahead of rounding.
    halves = squared_norms(means) / 2 * np.linspace(1, 1.0001, means.shape[0])
    tiles = Kernel(means, None).tiles(rows)
    return np.concatenate([(tile - halves.astype(np.float32)).argmax(axis=1) for _, tile in tiles])


def _sparse_means(members: sparse.csr_array, rows: sparse.csr_array) -> sparse.csr_array:
    """Of unit length, as the rows are."""
    means = members @ rows
    for start, stop in zip(means.indptr, means.indptr[1:], strict=False):
        values = means.data[start:stop]
        if len(values) > _MOST_TERMS:
            values[np.argsort(-np.abs(values), kind="stable")[_MOST_TERMS:]] = 0
    means.eliminate_zeros()
    means.sort_indices()
    dim = rows.shape[1]
    return UnitLength(dim).apply(csr(means.data, means.indices, means.indptr, dim))
