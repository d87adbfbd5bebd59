"""A fitted density ratio, and the score that it gives to rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from dpu.method.core.kernels import TILE_ROWS, Kernel, dense_dot, sparse_dot
from dpu.method.core.rows import Array, Rows, present
from dpu.method.core.scaling import PickledWithoutCaches, Scaling, TfIdf


@dataclass(frozen=True, eq=False)
class Basis:
    """One view's basis functions: the kernel of a scaled row with each centre."""

    scaling: Scaling
    kernel: Kernel

    def expand(self, rows: Rows) -> Array:
        """Evaluate them at stored rows, (n, b), in float32. A row that lacks the view gets 0."""
        expansion = self.kernel.matrix(self.scaling.apply(rows))
        expansion[~present(rows)] = 0
        return expansion


@dataclass(frozen=True, eq=False)
class ViewRatio(PickledWithoutCaches):
    """One view's density ratio, r(x) = intercept + expansion(x) . theta."""

    basis: Basis
    theta: Array  # (b,)
    intercept: float
    weight: float  # of this view in the score

    @cached_property
    def _feature_weights(self) -> Array:
        weights, scaling = self.basis.kernel.collapse(self.theta), self.basis.scaling
        return scaling.pack_with_idf(weights) if isinstance(scaling, TfIdf) else weights

    def evaluate(self, rows: Rows) -> Array:
        """Return r for stored rows, (n,), and NaN where a row lacks the view."""
        return np.where(present(rows), self.intercept + self._sums(rows), np.nan)

    def _sums(self, rows: Rows) -> Array:
        scaling, kernel = self.basis.scaling, self.basis.kernel
        if kernel.width is None and isinstance(scaling, TfIdf):
            return scaling.dot(rows, self._feature_weights)
        # A slice at a time, so that the scaled rows are still in the cache when they are used.
        if isinstance(rows, np.ndarray) and len(rows) > TILE_ROWS:
            starts = range(0, len(rows), TILE_ROWS)
            return np.concatenate([self._sums(rows[at : at + TILE_ROWS]) for at in starts])
        scaled = scaling.apply(rows)
        if kernel.width is not None:
            return kernel.weighted_sum(scaled, self.theta)
        dot = dense_dot if isinstance(scaled, np.ndarray) else sparse_dot
        return dot(scaled, self._feature_weights)


@dataclass(frozen=True)
class Calibration:
    """A logistic curve from a row's score to the probability that it is good."""

    slope: float
    offset: float

    def probability(self, scores: Array) -> Array:
        return np.asarray(scipy.special.expit(self.slope * scores + self.offset))


def score_rows(ratios: Mapping[str, ViewRatio], damping: float, views: Mapping[str, Rows]) -> Array:
    by_view = [ratio.evaluate(views[name]) for name, ratio in ratios.items()]
    return combine(by_view, [ratio.weight for ratio in ratios.values()], damping)


def combine(
    view_ratios: Sequence[Array] | Array, view_weights: Sequence[Any] | Array, damping: float
) -> Array:
    """Return the score: the weighted mean ratio over the views that a row has, or 0 with none.

    A mean of fewer views scatters more, so such rows would crowd the top. Its distance from 1 is
    multiplied by the share of the weight that the row has, to the power of `damping`.
    """
    pairs = list(zip(view_ratios, view_weights, strict=True))
    total = sum(np.where(np.isnan(ratio), 0, weight * ratio) for ratio, weight in pairs)
    present_weight = sum(weight * ~np.isnan(ratio) for ratio, weight in pairs)
    mean = total / np.where(present_weight > 0, present_weight, 1)
    if damping and len(pairs) > 1:
        mean = 1 + (mean - 1) * (present_weight / sum(view_weights)) ** damping
    return np.where(present_weight > 0, mean, 0)
