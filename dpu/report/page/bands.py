"""The ranking cut into bands, each with a few of its pages, to choose a cut by."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dpu.report.page.pages import Page, pages_at
from dpu.report.page.scores import Scores
from dpu.report.page.seeds import HeldOut
from dpu.store.excerpts import rows_at
from dpu.store.ranking import Ranking

_SHARES = (0.00001, 0.0001, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_FEWEST_PAGES = 10
_SHOWN, _DRAWN = 4, 1000  # Seeds can fill most of a band.


@dataclass(frozen=True)
class Band:
    share: float  # of the pages that are not listed, in this band and those above it
    last: int  # rank
    lowest: float  # score
    probability: float | None  # its pages' mean
    recall: float | None  # of held-out seeds, in this band and those above it
    pages: list[Page]


def bands_of(ranking: Ranking, scores: Scores, held_out: HeldOut | None) -> list[Band]:
    ends = {0: 0.0}
    for share, position in zip(_SHARES, scores.position_of(np.array(_SHARES)), strict=True):
        if (share - ends[max(ends)]) * scores.pages >= _FEWEST_PAGES:
            ends[round(position) + 1] = share
    ends[scores.pages] = 1.0
    random, bands = np.random.default_rng(0), []
    for start, stop in pairwise(ends):
        drawn = start + random.choice(stop - start, min(stop - start, _DRAWN), replace=False)
        drawn = drawn[~np.isin(drawn, scores.positions[scores.is_listed])][: 2 * _SHOWN]
        unlisted = {p.rank: p for p in pages_at(ranking, np.sort(drawn)) if not p.is_listed}
        ranks = sorted([at + 1 for at in drawn if at + 1 in unlisted][:_SHOWN])
        bands.append(
            Band(
                share=ends[stop],
                last=stop,
                lowest=rows_at(ranking, np.array([stop - 1]), ["score"])["score"][0].as_py(),
                probability=scores.mean_probability(start, stop),
                recall=_recall(held_out, ends[stop]),
                pages=[unlisted[rank] for rank in ranks],
            )
        )
    return bands


def _recall(held_out: HeldOut | None, share: float) -> float | None:
    """None for a top that is too small for any of the pages that seeds were compared with."""
    if held_out is None or share * held_out.among < 1:
        return None
    return float(np.average(held_out.places >= 1 - share, weights=held_out.weights))
