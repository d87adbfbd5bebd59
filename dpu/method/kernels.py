"""Linear and Gaussian kernels against fixed centres, in float32 tiles that stay in cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dpu.method import sparse_products
from dpu.method.compiled import compiled, frozen
from dpu.method.rows import Array, Rows
from dpu.method.scaling import Scaling, SendsFieldsOnly

TILE_ROWS = 1024
_ROWS_FOR_DISTANCES = 1024
# Smaller values are zero for every purpose, and their products would be subnormal, which is slow.
_LOWEST_EXPONENT = -40.0


@dataclass(frozen=True, eq=False)
class Kernel(SendsFieldsOnly):
    """k(x, c) = x . c when `width` is None, else exp(-|x - c|^2 / (2 width^2))."""

    centres: Rows  # (b, d), scaled
    width: float | None

    @property
    def size(self) -> int:
        return int(self.centres.shape[0])

    @cached_property
    def gram(self) -> Array:
        """The centres against themselves, (b, b), in float64."""
        if self.width is None:
            return _products(self.centres)
        return np.asarray(np.exp(squared_distances(self.centres) / (-2 * self.width**2)))

    def matrix(self, rows: Rows) -> Array:
        """The kernel of scaled rows with the centres, (n, b), in float32."""
        out = np.empty((rows.shape[0], self.size), np.float32)
        for _ in self.tiles(rows, out):
            pass
        return out

    def weighted_sum(self, rows: Rows, theta: Array) -> Array:
        """`matrix(rows) @ theta`, summed in float64, holding one tile at a time."""
        sums = np.empty(rows.shape[0])
        for start, tile in self.tiles(rows):
            sums[start : start + len(tile)] = dense_dot(tile, theta)
        return sums

    def collapse(self, theta: Array) -> Array:
        """The weight vector w, (d,), for which a linear kernel's weighted sum is `rows @ w`."""
        return np.asarray(self.centres.T.astype(np.float64) @ theta, np.float32)

    @cached_property
    def _index(self) -> sparse_products.CentreIndex:
        return sparse_products.CentreIndex.of(self.centres)

    @cached_property
    def _centre_norms(self) -> Array:
        return squared_norms(self.centres)

    def tiles(self, rows: Rows, out: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Compute the matrix tile by tile, in `out` or else in one reused buffer."""
        count = rows.shape[0]
        buffer = np.empty((min(count, TILE_ROWS), self.size), np.float32)
        norms = squared_norms(rows) if self.width is not None else np.empty(0)
        for start in range(0, count, TILE_ROWS):
            stop = min(start + TILE_ROWS, count)
            tile = buffer[: stop - start] if out is None else out[start:stop]
            if isinstance(rows, np.ndarray):
                np.matmul(rows[start:stop], self.centres.T, out=tile)
            else:
                self._index.products(rows, start, tile)
            if self.width is not None:
                _to_exponents(
                    tile,
                    frozen(norms[start:stop], np.float32),
                    frozen(self._centre_norms, np.float32),
                    np.float32(1 / (2 * self.width**2)),
                )
                np.exp(tile, out=tile)
            yield start, tile


def squared_distances(rows: Rows) -> Array:
    """Between every two of a few rows, in float64."""
    products = _products(rows)
    norms = np.add.outer(np.diag(products), np.diag(products))
    squares = norms - 2 * products
    return np.where(squares > 1e-13 * norms, squares, 0)  # Less is the rounding of equal rows.


def typical_distance(scaling: Scaling, rows: Rows, quantile: float) -> float:
    """Between those of the first stored rows that differ, or 1 if none do."""
    squares = squared_distances(scaling.apply(rows[:_ROWS_FOR_DISTANCES]))
    return float(np.sqrt(np.quantile(squares[squares > 0], quantile))) if squares.any() else 1.0


def dense_dot(rows: Array, weights: Array) -> Array:
    """`rows @ weights`, summed in float64 without a float64 copy of the rows."""
    return _dense_dot(frozen(rows, np.float32), frozen(weights, np.float64))


def _products(rows: Rows) -> Array:
    if isinstance(rows, np.ndarray):
        exact = rows.astype(np.float64)
        return np.asarray(exact @ exact.T)
    # Without its unused columns, the transpose does not cost a pass over millions of buckets.
    terms, columns = np.unique(rows.indices, return_inverse=True)
    parts = (rows.data.astype(np.float64), columns, rows.indptr.copy())
    narrow = sparse.csr_array(parts, shape=(rows.shape[0], len(terms)))
    return np.asarray((narrow @ narrow.T).toarray())


def squared_norms(rows: Rows) -> Array:
    if isinstance(rows, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", rows, rows))
    running = np.concatenate([[0], np.cumsum(np.square(rows.data), dtype=np.float64)])
    return np.asarray(np.diff(running[rows.indptr]))


@compiled
def _to_exponents(tile: Array, row_norms: Array, centre_norms: Array, gamma: np.float32) -> None:
    lowest, zero, two = np.float32(_LOWEST_EXPONENT), np.float32(0), np.float32(2)
    for row in range(tile.shape[0]):
        norm = row_norms[row]
        for j in range(tile.shape[1]):
            exponent = gamma * (two * tile[row, j] - norm - centre_norms[j])
            tile[row, j] = min(max(exponent, lowest), zero)


@compiled
def _dense_dot(rows: Array, weights: Array) -> Array:
    sums = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for j in range(len(weights)):
            total += rows[row, j] * weights[j]
        sums[row] = total
    return sums
