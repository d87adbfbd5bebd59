"""Turns scores into probabilities, given the prior: the share of unlabeled rows that are good.

The prior must come from the user. Seeds are picked, not drawn at random, so they cannot tell a few
good rows that all resemble them from many good rows of which they are the clearest.
"""

import numpy as np
import scipy
from scipy.special import expit, log_expit

from dpu.method.core.model import Calibration
from dpu.method.core.rows import Array

# In log-odds per standard deviation of the scores. The upper bound is near the slope that true
# labels give on text.
_MIN_SLOPE, _MAX_SLOPE = 0.1, 2.0


def calibrate(
    scores: Array, weights: Array, held_out: tuple[Array, Array] | None, prior: float
) -> Calibration:
    """Fit a logistic curve whose mean over the unlabeled rows is the prior.

    Random seeds are drawn in proportion to the curve, so the likeliest slope is the one under which
    it is highest at the held-out seeds, whose percentiles and counts are in `held_out`. Picked
    seeds rank above other good rows, and would make it a step. So seeds may flatten the curve, as
    they do when there is no signal, but never steepen it.
    """
    centre = np.average(scores, weights=weights)
    spread = np.sqrt(np.average((scores - centre) ** 2, weights=weights)) or 1.0
    z_scores, prior = (scores - centre) / spread, np.clip(prior, 1e-9, 1 - 1e-9)

    def offset(slope: float) -> float:
        def excess(guess: float) -> float:
            return float(np.average(expit(slope * z_scores + guess), weights=weights) - prior)

        reach = slope * np.abs(z_scores).max() + 25
        return float(scipy.optimize.brentq(excess, -reach, reach))

    slope = _MAX_SLOPE
    if held_out is not None:
        percentiles, counts = held_out
        seeds = np.quantile(
            z_scores, percentiles.clip(0, 1), weights=weights, method="inverted_cdf"
        )
        slope = scipy.optimize.minimize_scalar(
            lambda slope: -counts @ log_expit(slope * seeds + offset(slope)),
            bounds=(_MIN_SLOPE, _MAX_SLOPE),
        ).x
    return Calibration(float(slope / spread), float(offset(slope) - slope * centre / spread))
