"""Nearest-neighbour graphs over the first rows of the sample, and the manifold term that they give.

An edge of weight 1 joins two rows if either is among the other's nearest. With L = degrees - edges,

    theta' K' L K theta = sum over edges of (r_i - r_j)^2.

That grows as neighbours get farther apart, so tuning and the final solve use the same graph.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dpu.method.core.compiled import Matrix, Vector, compiled, frozen
from dpu.method.core.kernels import Kernel, squared_norms
from dpu.method.core.rows import Array, present
from dpu.method.core.sample import ViewSample

NEIGHBOURS = 10
ROWS_PER_TASK = 4096


def find_neighbours(view: ViewSample, size: int, count: int, start: int) -> Array:
    """Return pairs (row, neighbour), (2, e), among the first `size` rows, for one task's rows.

    Distances are Euclidean, and exist for a tile of rows at a time. Of rows equally far, the first
    in the sample's random order wins. Sparse rows with no feature in common are never neighbours.
    """
    members = np.flatnonzero(present(view.population[:size]))
    if start >= len(members):
        return np.empty((2, 0), np.int64)
    rows = view.scaling.apply(view.population[members])
    is_dense = isinstance(rows, np.ndarray)
    if is_dense:  # Far from the origin, float32 products would lose the distances.
        rows = rows - rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    norms = frozen(squared_norms(rows), np.float32)
    found = np.concatenate(
        [
            _nearest(frozen(products, np.float32), norms, start + at, count, is_dense)
            for at, products in Kernel(rows, None).tiles(rows[start : start + ROWS_PER_TASK])
        ]
    )
    row, rank = np.nonzero(found >= 0)
    return np.array([members[start + row], members[found[row, rank]]])


def unique_edges(pairs: Sequence[Array]) -> Array:
    """Merge the pairs of all tasks into undirected edges, (2, e)."""
    return np.unique(np.sort(np.hstack(pairs), axis=0), axis=1)


def roughness(expansion: Array, is_node: Array, edges: Array) -> Array:
    """Return K' L K / n, (b, b), over the n rows that have both K's view and the graph's."""
    ends = edges[:, is_node[edges].all(axis=0)]
    joined = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(is_node),) * 2)
    joined = joined + joined.T
    exact = expansion.astype(np.float64)
    product = exact.T @ (joined.sum(axis=1)[:, None] * exact - joined @ exact)
    return np.asarray((product + product.T) / (2 * max(is_node.sum(), 1)))


@compiled
def _nearest(
    products: Matrix[np.float32], norms: Vector[np.float32], first: int, count: int, is_dense: bool
) -> Array:
    found = np.full((len(products), count), -1)
    distances = np.empty(count, np.float32)
    for row in range(len(products)):
        distances[:] = np.inf
        for other in range(len(norms)):
            # This omits the row's own squared norm, which does not change the order.
            distance = norms[other] - np.float32(2) * products[row, other]
            if distance >= distances[-1] or other == first + row:
                continue
            if not is_dense and products[row, other] == 0:
                continue
            at = count - 1
            while at > 0 and distances[at - 1] > distance:
                distances[at], found[row, at] = distances[at - 1], found[row, at - 1]
                at -= 1
            distances[at], found[row, at] = distance, other
    return found
