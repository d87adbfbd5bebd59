"""Draws an audit sample down a ranking, and infers precision and recall at every depth from it.

A *position* counts from 0 among the ranking's unlabeled pages, and a *depth* is a number of those
pages from the top. The log-odds that a page is good are a Gaussian process in its log position,
around a falling line. Judged pages count as what they are, and the others are drawn from the
posterior, so an audit of every page is exact. Which pages were sampled depends on their positions
alone, so the likelihood needs no sampling weights.

The constants were chosen on the development sets of `benchmarks.audit`.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy.special import expit

from dpu.method.core.rows import Array
from dpu.summaries import Estimate

MIN_CUT = 10  # In fewer pages, each moves the precision by over 0.1.
_MIN_JUDGED_IN_CUT = 5  # With fewer, the prior alone would promise a precision.

_BITS = 48
_LOG_OFFSET = 5  # added to a position, so that the first few are not far apart
_BAND_GROWTH = 1.2  # The pages of one band share a probability.
# The prior of the log-odds: their line against the log position, and how they stray from it.
_LEVEL_SD, _SLOPE, _SLOPE_SD = 3.0, -1.6, 0.7
_BEND_SD, _BEND_LENGTH, _BAND_SD = 2.2, 2.0, 0.25
_CHAINS, _STEPS, _STEP_SIZE = 1000, 12, 0.7


def audit_positions(pages: int, count: int, salt: int = 0) -> Array:
    """Return the first `count` positions of a ranking's audit sample, in the order of drawing.

    The density is 1 / (position + flat), so each tenfold of depth gets about as many. The draws are
    a scrambled van der Corput sequence (Owen), so every prefix is a stratified random sample, and
    a larger audit extends a smaller. Stored audits depend on all of this, so it must not change.
    """
    count = draws = min(count, pages)
    flat = max(10, math.sqrt(pages) / 10)  # Few would cut a million pages within the first 100.
    while True:
        shares = _scrambled_sequence(draws, salt)
        positions = (flat * np.expm1(shares * math.log1p(pages / flat))).astype(np.int64)
        firsts = np.sort(np.unique(positions, return_index=True)[1])
        if len(firsts) >= count:
            return positions[firsts[:count]]
        draws *= 2


def _scrambled_sequence(count: int, salt: int) -> Array:
    """Hashes stand in for a generator, whose stream a later NumPy may change."""
    numbers, shares = np.arange(count, dtype=np.uint64), np.zeros(count)
    key = _mix(np.array([salt + 1], np.uint64))
    for bit in map(np.uint64, range(_BITS)):
        node = numbers % (np.uint64(1) << bit) + (np.uint64(1) << bit)
        shares += ((numbers >> bit ^ _mix(node ^ key)) & np.uint64(1)) * 0.5 ** (int(bit) + 1)
    return shares


def _mix(values: Array) -> Array:
    """Hash each value by the finaliser of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ values >> np.uint64(31))


@dataclass(frozen=True, eq=False)
class AuditCurve:
    """What an audit says of a ranking. Estimates are posterior medians, with 95% intervals."""

    edges: Array  # (b + 1,) the depths at which the bands meet, from 0 to all pages
    judged: Array  # ascending positions
    judged_good: Array  # likewise
    unseen: Array  # (draws, b + 1) the number of good pages above each edge that were not judged
    probabilities: Array  # (b,) that a page of each band is good, which never rises

    @classmethod
    def fit(cls, pages: int, positions: Array, is_good: Array) -> Self:
        """Infer the curve from the judged pages, which are at distinct positions."""
        edges, rng = band_edges(pages), np.random.default_rng(0)
        bands, sizes = np.searchsorted(edges, positions, side="right") - 1, np.diff(edges)
        judged, good = (np.bincount(it, minlength=len(sizes)) for it in (bands, bands[is_good]))
        rates = expit(_draw_log_odds(*log_odds_prior(edges), judged, good, rng))
        counts = np.cumsum(rng.binomial(sizes - judged, rates), axis=1)
        falling = scipy.optimize.isotonic_regression(
            rates.mean(axis=0), weights=sizes, increasing=False
        ).x
        unseen = np.pad(counts, [(0, 0), (1, 0)])
        return cls(edges, np.sort(positions), np.sort(positions[is_good]), unseen, falling)

    @property
    def pages(self) -> int:
        return int(self.edges[-1])

    @property
    def middles(self) -> Array:
        """The position at the middle of each band, where its probability applies."""
        return np.asarray((self.edges[:-1] + self.edges[1:] - 1) / 2)

    def good_pages(self) -> Estimate:
        return _estimate(self._good_above(self.pages))

    def precision(self, depth: int) -> Estimate:
        return _estimate(self._good_above(depth) / depth)

    def recall(self, depth: int) -> Estimate:
        return _estimate(self._recalls(depth))

    def probability(self, positions: Array) -> Array:
        return np.asarray(np.interp(positions, self.middles, self.probabilities))

    def best_precision_depth(self) -> int:
        """Return the depth of the highest precision, among those that are worth a cut."""
        depths = self._cut_depths()
        return max(reversed(depths), key=self._median_precision)

    def depth_for_precision(self, precision: float) -> int | None:
        """Return the greatest depth with this precision, or None if there is none."""
        depths = self._cut_depths()
        if not (enough := [it for it in depths if self._median_precision(it) >= precision]):
            return None
        within = range(enough[-1], next((it for it in depths if it > enough[-1]), self.pages + 1))
        fails = bisect_left(within, True, key=lambda it: self._median_precision(it) < precision)
        return within[fails - 1]

    def depth_for_recall(self, recall: float) -> int:
        """Return the least depth with this recall."""
        depths = range(1, self.pages + 1)
        return depths[bisect_left(depths, recall, key=lambda it: np.median(self._recalls(it)))]

    def _cut_depths(self) -> list[int]:
        least = max(min(MIN_CUT, self.pages), self.judged[:_MIN_JUDGED_IN_CUT][-1] + 1)
        return sorted(set(np.maximum(self.edges, least).tolist()))

    def _median_precision(self, depth: int) -> float:
        return float(np.median(self._good_above(depth))) / depth

    def _recalls(self, depth: int) -> Array:
        """Where a draw has no good page, none is missed."""
        total = self._good_above(self.pages)
        return np.asarray(1 - (total - self._good_above(depth)) / np.maximum(total, 1))

    def _good_above(self, depth: int) -> Array:
        at = max(int(np.searchsorted(self.edges, depth)), 1)
        depths = np.array([self.edges[at - 1], depth, self.edges[at]])
        start, here, end = depths - np.searchsorted(self.judged, depths)  # in unjudged pages
        above, through = self.unseen[:, at - 1], self.unseen[:, at]
        unseen = above + (through - above) * (here - start) / max(end - start, 1)
        return np.asarray(np.searchsorted(self.judged_good, depth) + unseen)


def band_edges(pages: int) -> Array:
    steps = math.ceil(math.log(pages, _BAND_GROWTH))
    return np.unique([0, *np.geomspace(1, pages, steps + 1).round().astype(np.int64)])


def log_odds_prior(edges: Array) -> tuple[Array, Array]:
    """Return the prior mean of each band's log-odds, and the Cholesky factor of the covariance."""
    x = np.log((edges[:-1] + edges[1:]) / 2 + _LOG_OFFSET)
    x -= (x[0] + x[-1]) / 2
    apart = math.sqrt(3) * np.abs(x[:, None] - x) / _BEND_LENGTH
    line, matern = _LEVEL_SD**2 + _SLOPE_SD**2 * np.outer(x, x), (1 + apart) * np.exp(-apart)
    covariance = line + _BEND_SD**2 * matern + _BAND_SD**2 * np.eye(len(x))
    return _SLOPE * x, np.linalg.cholesky(covariance)


def _draw_log_odds(
    mean: Array, factor: Array, judged: Array, good: Array, rng: np.random.Generator
) -> Array:
    """Draw from the posterior, by many short Crank-Nicolson chains around Laplace's approximation.

    That approximation alone is symmetric, and would put too many good pages where none was seen.
    """

    def log_posterior(whitened: Array) -> Array:
        log_odds = mean + whitened @ factor.T
        likelihood = log_odds @ good - np.logaddexp(0, log_odds) @ judged
        return np.asarray(likelihood - (whitened**2).sum(axis=-1) / 2)

    def gradient(whitened: Array) -> Array:
        return np.asarray(whitened - (good - judged * expit(mean + factor @ whitened)) @ factor)

    def hessian(whitened: Array) -> Array:
        rates = expit(mean + factor @ whitened)
        return np.asarray(np.eye(len(mean)) + factor.T * (judged * rates * (1 - rates)) @ factor)

    start = np.zeros(len(mean))
    mode = scipy.optimize.minimize(
        lambda it: -log_posterior(it), start, (), "trust-exact", gradient, hessian
    ).x
    spread = np.linalg.inv(np.linalg.cholesky(hessian(mode)))

    def log_excess(normal: Array) -> Array:
        return np.asarray(log_posterior(mode + normal @ spread) + (normal**2).sum(axis=1) / 2)

    states = rng.standard_normal((_CHAINS, len(mean)))
    excess = log_excess(states)
    for _ in range(_STEPS):
        moved = math.sqrt(1 - _STEP_SIZE**2) * states + _STEP_SIZE * rng.standard_normal(
            states.shape
        )
        is_taken = (proposed := log_excess(moved)) - excess > -rng.standard_exponential(_CHAINS)
        states[is_taken], excess[is_taken] = moved[is_taken], proposed[is_taken]
    return np.asarray(mean + (mode + states @ spread) @ factor.T)


def _estimate(draws: Array) -> Estimate:
    low, value, high = np.quantile(draws, [0.025, 0.5, 0.975]).tolist()
    return {"value": value, "low": low, "high": high}
