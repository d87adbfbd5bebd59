"""Linear and Gaussian kernels against fixed centres, in float32 tiles that stay in cache.

There are n rows and b centres, of d features each. The compiled loops come last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from dpu.method.core.compiled import (
    Matrix,
    OutMatrix,
    OutVector,
    Vector,
    compiled,
    frozen,
    in_place,
)
from dpu.method.core.rows import Array, Rows, present
from dpu.method.core.scaling import PickledWithoutCaches, Scaling

TILE_ROWS = 1024
_ROWS_FOR_DISTANCES = 1024
# Smaller values are zero for every purpose, and their products would be subnormal, which is slow.
_LOWEST_EXPONENT = -58.0
# A polynomial for (2^x - 1) / x between 0 and 1, from its highest power down, true to 1e-8.
_SLOPES = tuple(
    np.polynomial.Chebyshev.interpolate(lambda x: (2**x - 1) / x, 5, (0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)

# Adding a dense row costs about as much as scattering this share of its entries one by one.
_DENSE_SHARE = 1 / 12


@dataclass(frozen=True, eq=False)
class CentreIndex:
    """An inverted index of sparse centres: frequent terms have dense rows, others posting lists."""

    slots: Array  # (dim,) 0: in no centre; k > 0: posting list k - 1; k < 0: dense row -k - 1
    dense: Array  # (frequent terms, b)
    starts: Array  # (other terms + 1,)
    centres: Array
    values: Array

    @classmethod
    def of(cls, centres: sparse.csr_array) -> Self:
        terms, columns = np.unique(centres.indices, return_inverse=True)
        shape = (centres.shape[0], len(terms))
        by_term = sparse.csr_array((centres.data, columns, centres.indptr), shape=shape).T.tocsr()
        frequent = np.diff(by_term.indptr) > _DENSE_SHARE * centres.shape[0]
        slots = np.zeros(centres.shape[1], np.int32)
        slots[terms[frequent]] = -1 - np.arange(frequent.sum())
        slots[terms[~frequent]] = 1 + np.arange((~frequent).sum())
        lists = by_term[~frequent]
        starts, columns = lists.indptr.astype(np.uint32), lists.indices.astype(np.uint32)
        return cls(slots, by_term[frequent].toarray(), starts, columns, lists.data)

    def products(self, rows: sparse.csr_array, start: int, out: Array) -> None:
        """Fill `out` (m, b) with the products of m rows, from `start`, with every centre."""
        indptr = frozen(rows.indptr[start : start + len(out) + 1], np.int32)
        room = int(indptr[-1] - indptr[0]) + 1
        weights, terms = np.empty((2, room), np.float32), np.empty((2, room), np.uint32)
        ends = np.zeros((2, len(indptr)), np.int64)
        # Three passes over the tile, so that each has the cache to its own table.
        _split_terms(
            frozen(rows.data, np.float32),
            frozen(rows.indices, np.int32),
            indptr,
            frozen(self.slots, np.int32),
            weights,
            terms,
            ends,
        )
        _sum_dense_rows(weights[0], terms[0], ends[0], frozen(self.dense, np.float32), out)
        _add_postings(
            weights[1],
            terms[1],
            ends[1],
            frozen(self.starts, np.uint32),
            frozen(self.centres, np.uint32),
            frozen(self.values, np.float32),
            out,
        )


@dataclass(frozen=True, eq=False)
class Kernel(PickledWithoutCaches):
    """The kernel k(x, c): x . c if `width` is None, and else exp(-|x - c|^2 / (2 width^2))."""

    centres: Rows  # (b, d), scaled
    width: float | None

    @property
    def size(self) -> int:
        return int(self.centres.shape[0])

    @cached_property
    def gram(self) -> Array:
        """The kernel of the centres with themselves, (b, b), in float64."""
        if self.width is None:
            return _products(self.centres)
        return np.asarray(np.exp(squared_distances(self.centres) / (-2 * self.width**2)))

    def matrix(self, rows: Rows) -> Array:
        """Compute the kernel of scaled rows with the centres, (n, b), in float32."""
        out = np.empty((rows.shape[0], self.size), np.float32)
        for start, tile in self.tiles(rows, out):
            if self.width is not None:
                self._to_gaussians(tile, rows, start, np.zeros(self.size))
        return out

    def weighted_sum(self, rows: Rows, theta: Array) -> Array:
        """Compute `matrix(rows) @ theta`, summed in float64, holding one tile at a time."""
        sums = np.empty(rows.shape[0])
        for start, tile in self.tiles(rows):
            sums[start : start + len(tile)] = (
                dense_dot(tile, theta)
                if self.width is None
                else self._to_gaussians(tile, rows, start, theta)
            )
        return sums

    def collapse(self, theta: Array) -> Array:
        """Return the weights w, (d,), for which a linear kernel's weighted sum is `rows @ w`."""
        return np.asarray(self.centres.T.astype(np.float64) @ theta, np.float32)

    @cached_property
    def _index(self) -> CentreIndex:
        return CentreIndex.of(self.centres)

    @cached_property
    def _centre_norms(self) -> Array:
        return squared_norms(self.centres)

    def tiles(self, rows: Rows, out: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Multiply rows with the centres tile by tile, in `out` or else in one reused buffer."""
        count = rows.shape[0]
        buffer = np.empty((min(count, TILE_ROWS), self.size), np.float32)
        for start in range(0, count, TILE_ROWS):
            stop = min(start + TILE_ROWS, count)
            tile = buffer[: stop - start] if out is None else out[start:stop]
            if isinstance(rows, np.ndarray):
                np.matmul(rows[start:stop], self.centres.T, out=tile)
            else:
                self._index.products(rows, start, tile)
            yield start, tile

    def _to_gaussians(self, tile: Array, rows: Rows, start: int, theta: Array) -> Array:
        """Turn a tile of products into the kernel's values, and return their weighted sums."""
        assert self.width is not None
        own = rows if len(tile) == rows.shape[0] else rows[start : start + len(tile)]
        sums, rate = np.empty(len(tile)), np.float32(np.log2(np.e) / (2 * self.width**2))
        norms = frozen(squared_norms(own), np.float32), frozen(self._centre_norms, np.float32)
        _to_gaussians(tile, *norms, rate, frozen(theta, np.float64), sums)
        return sums


def squared_distances(rows: Rows) -> Array:
    """Compute the squared distance between every two of a few rows, in float64."""
    products = _products(rows)
    norms = np.add.outer(np.diag(products), np.diag(products))
    squares = norms - 2 * products
    return np.where(squares > 1e-13 * norms, squares, 0)  # Less is the rounding of equal rows.


def distance_quantile(scaling: Scaling, rows: Rows, quantile: float) -> float:
    """Return a quantile of the nonzero distances among the first stored rows, or else 1."""
    first = np.flatnonzero(present(rows))[:_ROWS_FOR_DISTANCES]
    squares = squared_distances(scaling.apply(rows[first]))
    return float(np.sqrt(np.quantile(squares[squares > 0], quantile))) if squares.any() else 1.0


def dense_dot(rows: Array, weights: Array) -> Array:
    """Compute `rows @ weights`, summed in float64 without a float64 copy of the rows."""
    return _dense_dot(frozen(rows, np.float32), frozen(weights, np.float64))


def sparse_dot(rows: sparse.csr_array, weights: Array) -> Array:
    """Compute `rows @ weights`, summed in float64 without a float64 copy of the rows."""
    return _sparse_dot(
        frozen(rows.data, np.float32),
        frozen(rows.indices, np.int32),
        frozen(rows.indptr, np.int32),
        frozen(weights, np.float32),
    )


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


@in_place
def _to_gaussians(
    tile: OutMatrix[np.float32],
    row_norms: Vector[np.float32],
    centre_norms: Vector[np.float32],
    rate: np.float32,
    theta: Vector[np.float64],
    sums: OutVector[np.float64],
) -> None:
    """Write 2 ^ (-rate x squared distance). With NumPy's `exp`, that would take three passes."""
    lowest, zero, one = np.float32(_LOWEST_EXPONENT), np.float32(0), np.float32(1)
    for row in range(len(tile)):
        values, norm, total = tile[row], row_norms[row], 0.0
        for j in range(len(values)):
            square = norm + centre_norms[j] - values[j] - values[j]
            exponent = -rate * (square if square > zero else zero)
            values[j] = exponent if exponent > lowest else lowest
        for j in range(len(values)):  # The processor overlaps more turns of a short loop.
            whole = np.floor(values[j])
            part, slope = values[j] - whole, _SLOPES[0]
            for coefficient in _SLOPES[1:]:
                slope = slope * part + coefficient
            power = np.int32(np.int32(whole) + 127 << 23).view(np.float32)  # 2 ^ whole
            values[j] = (one + slope * part) * power
        for j in range(len(values)):
            total += values[j] * theta[j]
        sums[row] = total


@compiled
def _dense_dot(rows: Matrix[np.float32], weights: Vector[np.float64]) -> Array:
    sums = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for j in range(len(weights)):
            total += rows[row, j] * weights[j]
        sums[row] = total
    return sums


# Inner indices are unsigned: Numba tests a signed one for wrap-around at each use.
@in_place
def _split_terms(
    data: Vector[np.float32],
    indices: Vector[np.int32],
    indptr: Vector[np.int32],
    slots: Vector[np.int32],
    weights: OutMatrix[np.float32],
    terms: OutMatrix[np.uint32],
    ends: OutMatrix[np.int64],
) -> None:
    """Write frequent terms to row 0, and others to row 1. With no branch, cache misses overlap."""
    frequent = others = np.uint64(0)
    for row in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            slot = slots[np.uint32(indices[at])]
            weights[0, frequent], terms[0, frequent] = data[at], -slot - 1
            weights[1, others], terms[1, others] = data[at], slot - 1
            frequent += np.uint64(slot < 0)
            others += np.uint64(slot > 0)
        ends[0, row + 1], ends[1, row + 1] = frequent, others


@in_place
def _sum_dense_rows(
    weights: Vector[np.float32],
    terms: Vector[np.uint32],
    ends: Vector[np.int64],
    dense: Matrix[np.float32],
    out: OutMatrix[np.float32],
) -> None:
    for row in range(len(out)):
        total, start, stop = out[row], ends[row], ends[row + 1]
        total[:] = 0
        # Four rows at a time, so that the total is loaded and stored a quarter as often.
        whole = stop - (stop - start) % 4
        for at in range(start, whole, 4):
            a, b, c, d = terms[at], terms[at + 1], terms[at + 2], terms[at + 3]
            wa, wb, wc, wd = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
            for j in range(len(total)):
                total[j] += (
                    wa * dense[a, j] + wb * dense[b, j] + wc * dense[c, j] + wd * dense[d, j]
                )
        for at in range(whole, stop):
            a, wa = terms[at], weights[at]
            for j in range(len(total)):
                total[j] += wa * dense[a, j]


@in_place
def _add_postings(
    weights: Vector[np.float32],
    terms: Vector[np.uint32],
    ends: Vector[np.int64],
    starts: Vector[np.uint32],
    centres: Vector[np.uint32],
    values: Vector[np.float32],
    out: OutMatrix[np.float32],
) -> None:
    for row in range(len(out)):
        total = out[row]
        for at in range(np.uint64(ends[row]), np.uint64(ends[row + 1])):
            term, weight = terms[at], weights[at]
            for entry in range(starts[term], starts[term + np.uint32(1)]):
                total[centres[entry]] += weight * values[entry]


@compiled
def _sparse_dot(
    data: Vector[np.float32],
    indices: Vector[np.int32],
    indptr: Vector[np.int32],
    weights: Vector[np.float32],
) -> Array:
    sums = np.empty(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += np.float64(data[at]) * weights[np.uint32(indices[at])]
        sums[row] = total
    return sums
