"""Scalings map stored features to the space in which kernels work. A model stores its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import scipy
from scipy import sparse

from dpu.errors import InputError
from dpu.method.core.compiled import Matrix, Vector, compiled, frozen, in_place
from dpu.method.core.rows import Array, Rows, csr, present

# Standardised values are clipped, so one wild row cannot dominate the covariance or the ranking.
_MAX_STANDARDISED = 20.0
# For features as given: the fourth power of a row's length must fit a float32, many times over.
_USABLE_SIZES = (1e-7, 1e7)
_MAX_AS_GIVEN = 1e15
# That a page has a term says far more than how often, and repeats are the mark of boilerplate.
_SUBLINEAR_TF = (1 + np.log(np.arange(2**16).clip(1)) / 5).astype(np.float32)
# A term in this many sampled rows or fewer is rare, and in a small sample one in 200 rows or fewer.
_MAX_RARE, _ROWS_PER_RARE = 5, 200
_PIVOT = 64.0  # the length of a typical page, which keeps tilted rows near unit length
# With more features, local whitening found no more good rows, and it costs d x d a row.
_MAX_DIM_TO_WHITEN = 64
_WHITENING_ROWS, _WHITENING_NEIGHBOURS, _WHITENING_RIDGE = 2048, 5, 0.3


class PickledWithoutCaches:
    """Keeps a dataclass's cached tables out of its pickle, as they are large and cheap to make."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(type(self))["__dataclass_fields__"]}


@dataclass(frozen=True, eq=False)
class TfIdf(PickledWithoutCaches):
    """Scales counts to (1 + log(count) / 5) x IDF, and divides a row by its length.

    That length includes `padding` further rare terms, and is raised to the power of 1 + `tilt`.
    The counts of chunks add with `+`.
    """

    dim: int
    rows: int
    terms: Array  # (t,) the features that are in more than `rare` rows, ascending
    rows_with_term: Array  # (t,)
    rare: int = 0  # Every other feature is taken to be in this many rows.
    padding: float = 0.0
    tilt: float = 0.0

    @classmethod
    def of(cls, counts: sparse.csr_array) -> Self:
        dim = counts.shape[1]
        return cls(dim, int(present(counts).sum()), *_tally(counts.indices, None, dim))

    def __add__(self, other: Self) -> Self:
        terms = np.concatenate([self.terms, other.terms])
        frequency = np.concatenate([self.rows_with_term, other.rows_with_term])
        return type(self)(self.dim, self.rows + other.rows, *_tally(terms, frequency, self.dim))

    def without_rare_terms(self) -> Self:
        """Give all rare terms one IDF, so that a row scales alike whether or not it was sampled."""
        rare = int(np.clip(self.rows // _ROWS_PER_RARE, 1, _MAX_RARE))
        common = self.rows_with_term > rare
        terms, rows_with_term = self.terms[common], self.rows_with_term[common]
        return replace(self, terms=terms, rows_with_term=rows_with_term, rare=rare)

    def common_part(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Drop the rare terms of scaled rows. Weights on those would single out sampled rows."""
        is_common = np.zeros(self.dim, bool)
        is_common[self.terms] = True
        kept = is_common[rows.indices]
        indptr = np.concatenate([[0], np.cumsum(kept)])[rows.indptr]
        return csr(rows.data[kept], rows.indices[kept], indptr, self.dim)

    @cached_property
    def _rare_idf(self) -> float:
        return float(1 + np.log((1 + self.rows) / (1 + self.rare)))

    @cached_property
    def _idf(self) -> Array:
        return self._compute_idf()

    def _compute_idf(self) -> Array:
        idf = np.full(self.dim, self._rare_idf, np.float32)
        idf[self.terms] = 1 + np.log((1 + self.rows) / (1 + self.rows_with_term))
        return idf

    def apply(self, counts: sparse.csr_array) -> sparse.csr_array:
        values = _tfidf(*self._loop_arguments(counts), self._idf)
        return csr(values, counts.indices, counts.indptr, self.dim)

    def pack_with_idf(self, weights: Array) -> Array:
        """Pack each feature's IDF and weight in one word, for `dot` to fetch together."""
        pairs = np.column_stack([self._compute_idf(), weights.astype(np.float32)])
        return pairs.view(np.uint64).ravel()

    def dot(self, counts: sparse.csr_array, table: Array) -> Array:
        """Compute `apply(counts) @ weights` in one pass, from `pack_with_idf(weights)`."""
        return _tfidf_dot(*self._loop_arguments(counts), table)

    def _loop_arguments(
        self, counts: sparse.csr_array
    ) -> tuple[Array, Array, Array, Array, float, float]:
        if counts.dtype.kind == "f":
            raise InputError(
                "The model was fitted to a view of sparse counts, and here that view has real "
                "values; store integers, or fit again."
            )
        return (
            np.ascontiguousarray(counts.data, np.uint16),
            np.ascontiguousarray(counts.indices, np.int32),
            np.ascontiguousarray(counts.indptr, np.int32),
            _SUBLINEAR_TF,
            float(self.padding * self._rare_idf**2),
            float(self.tilt),
        )


def _tally(terms: Array, weights: Array | None, dim: int) -> tuple[Array, Array]:
    """Return the distinct terms in order, and the sums of their weights, which are counts."""
    if 16 * len(terms) < dim:
        distinct, where = np.unique(terms, return_inverse=True)
        return distinct, np.bincount(where, weights).astype(np.int64)
    sums = np.bincount(terms, weights)  # Ten times as fast as sorting, on a chunk of text.
    distinct = np.flatnonzero(sums > 0)
    return distinct.astype(terms.dtype), sums[distinct].astype(np.int64)


@in_place
def _divisor(squares: float, tilt: float) -> float:
    length = np.sqrt(squares)
    return float(length * (length / _PIVOT) ** tilt)


@compiled
def _tfidf(
    counts: Vector[np.uint16],
    indices: Vector[np.int32],
    indptr: Vector[np.int32],
    sublinear: Vector[np.float32],
    padding: float,
    tilt: float,
    idf: Vector[np.float32],
) -> Array:
    values = np.empty(len(counts), np.float32)
    for row in range(len(indptr) - 1):
        start, stop = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        squares = 0.0
        for at in range(start, stop):
            value = sublinear[counts[at]] * idf[np.uint32(indices[at])]
            values[at] = value
            squares += value * value
        shrink = np.float32(1 / _divisor(squares + padding, tilt))
        for at in range(start, stop):
            values[at] *= shrink
    return values


@compiled
def _tfidf_dot(
    counts: Vector[np.uint16],
    indices: Vector[np.int32],
    indptr: Vector[np.int32],
    sublinear: Vector[np.float32],
    padding: float,
    tilt: float,
    table: Vector[np.uint64],
) -> Array:
    sums, zero, one = np.empty(len(indptr) - 1), np.uint64(0), np.uint64(1)
    longest = 0
    for row in range(len(sums)):
        longest = max(longest, indptr[row + 1] - indptr[row])
    fetched = np.empty(longest, np.uint64)
    pairs = fetched.view(np.float32)
    for row in range(len(sums)):
        start, size = np.uint64(indptr[row]), np.uint64(indptr[row + 1] - indptr[row])
        for at in range(zero, size):  # With nothing else in the loop, more cache misses overlap.
            fetched[at] = table[np.uint32(indices[start + at])]
        total = squares = 0.0
        for at in range(zero, size):
            value = np.float64(sublinear[counts[start + at]] * pairs[at + at])
            total += value * pairs[at + at + one]
            squares += value * value
        sums[row] = total / _divisor(squares + padding, tilt) if squares else 0
    return sums


@dataclass(frozen=True, eq=False)
class Standardise:
    """Centres each feature and divides it by its spread. A row that lacks the view becomes zeros.

    A view of few features is then whitened locally, so that near neighbours differ equally in all
    directions. What varies within a kind of row then counts for less than what tells kinds apart.
    """

    mean: Array  # (d,)
    spread: Array  # (d,)
    mixing: Array  # (d, d) the whitening matrix, or empty

    @classmethod
    def of(cls, vectors: Array) -> Self:
        """Fit to a bounded sample, in which some row has the view."""
        values = vectors[present(vectors)].astype(np.float64)
        # One sentinel such as -9999 would otherwise set a feature's spread, and flatten the rest.
        low = np.quantile(values, 0.01, axis=0, method="higher")
        high = np.quantile(values, 0.99, axis=0, method="lower")
        reach = np.where(high > low, 2 * (high - low), np.inf)
        np.clip(values, low - reach, high + reach, out=values)
        mean, deviation = values.mean(axis=0), values.std(axis=0)
        # The floor stops a nearly constant feature from being blown up into noise.
        varies = deviation > 1e-7 * np.abs(mean)
        spread = deviation + (np.median(deviation[varies]) / 4 if varies.any() else 1)
        return cls(mean, spread, _local_whitening((values[:_WHITENING_ROWS] - mean) / spread))

    @property
    def dim(self) -> int:
        return len(self.mean)

    def apply(self, vectors: Array) -> Array:
        scaled = _standardise(
            frozen(vectors, np.float32),
            frozen(self.mean, np.float64),
            frozen(1 / self.spread, np.float64),
            _MAX_STANDARDISED,
        )
        return scaled @ self.mixing if len(self.mixing) else scaled


def _local_whitening(rows: Array) -> Array:
    count, dim = rows.shape
    if not 1 < dim <= _MAX_DIM_TO_WHITEN or count < 10 * _WHITENING_NEIGHBOURS:
        return np.empty(0, np.float32)
    # The slope settles exact ties ahead of rounding.
    slope = np.linspace(1, 1.001, count)
    distances = scipy.spatial.distance.cdist(rows, rows, "sqeuclidean") * slope
    near = np.argpartition(distances, _WHITENING_NEIGHBOURS, axis=1)[:, : _WHITENING_NEIGHBOURS + 1]
    steps = (rows[near] - rows[:, None]).reshape(-1, dim)
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    if not lengths.any():
        return np.empty(0, np.float32)
    longest = np.quantile(lengths[lengths > 0], 0.9)  # or an outlier's steps would outweigh all
    steps *= longest / np.maximum(lengths, longest)
    variances, directions = np.linalg.eigh(steps.T @ steps)
    scales = (variances / variances.mean() + _WHITENING_RIDGE) ** -0.5
    return np.asarray(directions * scales @ directions.T, np.float32)


@compiled
def _standardise(
    vectors: Matrix[np.float32], mean: Vector[np.float64], shrink: Vector[np.float64], limit: float
) -> Array:
    scaled = np.empty(vectors.shape, np.float32)
    for row in range(len(vectors)):
        if np.isnan(vectors[row, 0]):
            scaled[row] = 0
            continue
        for column in range(len(mean)):
            value = (vectors[row, column] - mean[column]) * shrink[column]
            scaled[row, column] = min(max(value, -limit), limit)
    return scaled


@dataclass(frozen=True, eq=False)
class UnitLength:
    """Scales sparse rows whose values are already weighted to unit length."""

    dim: int

    def apply(self, rows: sparse.csr_array) -> sparse.csr_array:
        row = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        lengths = np.sqrt(np.bincount(row, np.square(rows.data, dtype=np.float64)))
        values = (rows.data / lengths[row]).astype(np.float32)
        return csr(values, rows.indices, rows.indptr, self.dim)


@dataclass(frozen=True, eq=False)
class AsGiven:
    """Leaves the features as they are, which is how the paper takes them.

    Dense rows are moved to `origin` for a Gaussian kernel. That changes no distance, and spares the
    digits of float32 products.
    """

    dim: int
    origin: Array  # (d,), or empty for sparse rows

    @classmethod
    def of(cls, rows: Rows, *, is_gaussian: bool) -> Self:
        """Fit to a bounded sample, in which some row has the view."""
        if isinstance(rows, np.ndarray):
            values = rows[present(rows)].astype(np.float64)
            origin = np.median(values, axis=0) if is_gaussian else np.zeros(rows.shape[1])
            values -= origin
        else:
            values, origin = rows.data, np.empty(0)
        size = np.median(np.abs(values[values != 0])) if values.any() else 1
        if not _USABLE_SIZES[0] <= size <= _USABLE_SIZES[1]:
            raise InputError(
                f"The paper's models take features as given, and values of about {size:.0e} are "
                "out of range for float32 kernels; rescale them."
            )
        return cls(rows.shape[1], origin)

    def apply(self, rows: Rows) -> Rows:
        if not isinstance(rows, np.ndarray):
            return rows
        return _standardise(
            frozen(rows, np.float32),
            frozen(self.origin, np.float64),
            frozen(np.ones(self.dim), np.float64),
            _MAX_AS_GIVEN,
        )


Scaling: TypeAlias = TfIdf | Standardise | UnitLength | AsGiven
