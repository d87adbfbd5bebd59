"""The weights of seeds that come from click logs."""

import numpy as np

from dpu.method.rows import Array

_MAX_SHARE, _EQUAL_SHARES = 0.05, 3
# Of the mean. Holding out the heavy seeds must leave a sum that float32 can work with.
_LEAST = 1e-9


def default_share(pages: int) -> float:
    return min(1.0, max(_MAX_SHARE, _EQUAL_SHARES / pages))


def capped(weights: Array, max_share: float) -> Array:
    """Shares of 1, by water-filling: the heaviest get `max_share`, and the rest keep their ratios.

    Where even equal shares are above `max_share`, they are equal.
    """
    if max_share * len(weights) <= 1:
        return np.full(len(weights), 1 / len(weights))
    falling = np.sort(weights)[::-1]
    rest = np.cumsum(falling[::-1])[::-1]
    room = 1 - max_share * np.arange(len(weights))  # what is left once those before are capped
    first = np.argmax(falling / rest * room <= max_share * (1 + 1e-12))
    shares = np.minimum(weights, falling[first]) / rest[first] * room[first]
    return np.where(weights > falling[first], max_share, shares)


def seed_weights(clicks: Array, is_listed: Array, max_share: float | None) -> Array:
    """With a mean of 1. A page on a plain list weighs at least as much as the mean logged page.

    That mean is taken under the cap, or one front page would lift every listed page with it.
    """
    logged = clicks[clicks > 0]
    if not len(logged):
        return np.ones(len(clicks))
    shares = capped(logged, max_share or default_share(len(logged)))
    heaviest_uncapped = np.argmax(logged * ((shares < shares.max()) | (logged == logged.min())))
    mean = logged[heaviest_uncapped] / shares[heaviest_uncapped] / len(logged)  # in clicks
    weights = np.maximum(clicks, is_listed * mean)
    shares = capped(weights, max_share or default_share(len(weights)))
    return np.asarray(np.maximum(shares * len(weights), _LEAST))
