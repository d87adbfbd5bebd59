"""Computes the sections of the report: the verdict, the seeds, bands, changes and hosts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from typing import Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.engine.ranking_deletions import are_deleted
from dpu.errors import WarningCode, counted
from dpu.method.core.rows import Array
from dpu.method.options import MIN_SEEDS_TO_TUNE
from dpu.pages.urls import address_of, host_of
from dpu.report.html.render import percent
from dpu.report.html.sample import RankedPage, ScoreCurve, best_pages, pages_at
from dpu.store.corpus.deletions import Deletions
from dpu.store.ranking.parts import (
    Ranking,
    evenly_spaced,
    rows_at,
    sample_positions,
    seed_positions,
)
from dpu.summaries import FitStats, Quality, StoredSeedSet

# The verdict

TrustLevel: TypeAlias = Literal["sound", "doubtful", "unchecked", "unsound"]

_HEADLINES: dict[TrustLevel, str] = {
    "sound": "You can trust this ranking to find pages like your seeds.",
    "doubtful": "Use this ranking with care.",
    "unchecked": "This ranking could not be checked.",
    "unsound": "Do not trust this ranking.",
}
_SERIOUS: tuple[WarningCode, ...] = ("too_few_seeds", "seeds_share_only_sites", "view_missing")
_FATAL: tuple[WarningCode, ...] = ("no_signal", "nothing_like_seeds")
_MIN_PUAUC = 0.7  # at the low end of its interval


@dataclass(frozen=True)
class Verdict:
    """Whether to trust a ranking, in plain words."""

    level: TrustLevel
    evidence: str
    reasons: list[str]  # to use it with care
    notes: list[str]  # the other warnings

    @property
    def headline(self) -> str:
        return _HEADLINES[self.level]


def checked_quality(fit: FitStats) -> Quality | None:
    """Return the fit's held-out quality, if it had enough distinct seeds to go by."""
    quality = fit["quality"]
    return quality if quality and quality["seeds"] >= MIN_SEEDS_TO_TUNE else None


def judge_fit(seed_set: StoredSeedSet, *, is_foreign: bool) -> Verdict:
    """Give the verdict on a seed set, which `is_foreign` if it was fitted to other pages."""
    fit, warnings = seed_set["fit"], seed_set["warnings"]
    # One host is a reason for care unless the seeds were compared with its other pages.
    serious = _SERIOUS if fit.get("quality_within_hosts") else (*_SERIOUS, "seeds_from_one_host")
    reasons = [each["message"] for each in warnings if each["code"] in serious]
    notes = [each["message"] for each in warnings if each["code"] not in (*serious, *_FATAL)]
    quality = checked_quality(fit)
    if labels := fit.get("labels"):
        evidence = (
            f"It learnt from {counted(labels['used'], 'judged page')}, which are no random draw "
            "and cannot check it. An audit from 'dpu sample' can."
        )
        if quality:
            evidence += (
                f" The held-out figures are those of the seeds alone: a hidden one outranked "
                f"{percent(quality['puauc']['value'])} of the pages on average."
            )
        fatal = [each["message"] for each in warnings if each["code"] in _FATAL]
        return Verdict("unchecked", evidence, fatal + reasons, notes)
    if not quality:
        evidence = (
            f"It was made from {counted(fit['seeds'], 'seed')}, and a check takes at least "
            f"{MIN_SEEDS_TO_TUNE} distinct ones. Judge it by reading the pages below."
        )
        return Verdict("unchecked", evidence, reasons, notes)
    puauc, recall = quality["puauc"], quality["recall"]["0.1"]
    evidence = (
        f"A seed that is hidden from the model outranks {percent(puauc['value'])} of the pages on "
        "average, where chance gives 50%."
    )
    if any(each["code"] == "no_signal" for each in warnings):
        evidence += " That could be luck. Give more seeds, or ones with more in common."
        return Verdict("unsound", evidence, reasons, notes)
    for message in (each["message"] for each in warnings if each["code"] == "nothing_like_seeds"):
        return Verdict("unsound", message, reasons, notes)
    evidence += f" The top tenth of the ranking holds {percent(recall['value'])} of such seeds."
    if within := fit.get("quality_within_hosts"):
        evidence += f" On its own site, it outranks {percent(within['puauc']['value'])}."
    reasons += _reasons_for_care(fit, quality, is_foreign)
    return Verdict("doubtful" if reasons else "sound", evidence, reasons, notes)


def _reasons_for_care(fit: FitStats, quality: Quality, is_foreign: bool) -> Iterator[str]:
    if (low := quality["puauc"]["low"]) < _MIN_PUAUC:
        yield f"The evidence is weak: the true share outranked may be as low as {percent(low)}."
    if fit["seeds_unmatched"] > fit["seeds"]:
        yield "Most of the listed seeds matched no page, so the rest may not be typical."
    if is_foreign:
        yield (
            f"The model was fitted and checked on version {fit['corpus_version']} of "
            f"{fit['corpus']}. Nothing has checked it on the pages ranked here."
        )


# The seeds

_SEEDS_PLOTTED, _MAX_OUTLIERS, _WEAKEST_SHOWN = 256, 10, 3
# A seed is an outlier if it is outranked by this many times the median seed's share, within bounds.
_OUTLIER_FACTOR, _OUTLIER_BOUNDS = 4, (0.1, 0.5)


@dataclass(frozen=True, eq=False)
class SeedPercentiles:
    """For each held-out seed, the share of `among` unlabeled pages that it outranks."""

    percentiles: Array
    weights: Array
    among: int

    @classmethod
    def of(cls, fit: FitStats) -> Self | None:
        if not (stored := fit.get("held_out")) or not checked_quality(fit):
            return None
        return cls(np.array(stored["places"]), np.array(stored["weights"]), stored["among"])

    def shares_above(self) -> Array:
        """Return the share above each seed. It is never 0, as the pages were only a sample."""
        return np.asarray((1 - self.percentiles).clip(0.5 / self.among, 1 - 0.5 / self.among))


@dataclass(frozen=True)
class RankedSeeds:
    """Some of the seeds, as the ranking has them."""

    sample: list[RankedPage]  # spaced evenly by rank
    lowest: list[RankedPage]

    @classmethod
    def of(cls, ranking: Ranking) -> Self:
        positions = seed_positions(ranking)
        sample = positions[evenly_spaced(len(positions), _SEEDS_PLOTTED)]
        lowest = positions[-_MAX_OUTLIERS:]
        wanted = np.union1d(sample, lowest)
        pages = dict(zip(wanted, pages_at(ranking, wanted), strict=True))
        return cls([pages[at] for at in sample], [pages[at] for at in lowest])


@dataclass(frozen=True)
class SeedOutliers:
    """The seeds that rank far below the rest. Each share is of the pages that outrank a seed."""

    is_held_out: bool
    judged: int
    median: float
    limit: float
    count: int  # of those beyond the limit
    seeds: list[tuple[RankedPage | None, float]]  # the worst of those, or else the weakest few


def weakest_seeds(held_out: SeedPercentiles) -> list[int]:
    return list(np.argsort(held_out.percentiles, kind="stable")[:_MAX_OUTLIERS])


def held_out_outliers(
    held_out: SeedPercentiles, id_hashes: Sequence[bytes], pages: Mapping[bytes, RankedPage]
) -> SeedOutliers:
    shares = 1 - held_out.percentiles
    worst = [(pages.get(id_hashes[at]), float(shares[at])) for at in weakest_seeds(held_out)]
    return _outliers(shares, worst, is_held_out=True)


def ranked_outliers(ranked: RankedSeeds, pages: int) -> SeedOutliers | None:
    def share(seed: RankedPage) -> float:
        return ((seed.rank or 1) - 1) / pages

    if len(ranked.sample) < 2:
        return None
    worst = [(seed, share(seed)) for seed in reversed(ranked.lowest)]
    return _outliers(np.array(list(map(share, ranked.sample))), worst, is_held_out=False)


def _outliers(
    shares: Array, worst: Sequence[tuple[RankedPage | None, float]], *, is_held_out: bool
) -> SeedOutliers:
    median = float(np.median(shares))
    limit = float(np.clip(_OUTLIER_FACTOR * median, *_OUTLIER_BOUNDS))
    outlying = [each for each in worst if each[1] > limit]
    count = max(int((shares > limit).sum()), len(outlying))
    shown = outlying or list(worst[:_WEAKEST_SHOWN])
    return SeedOutliers(is_held_out, len(shares), median, limit, count, shown)


# Bands

_BAND_SHARES = (0.00001, 0.0001, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_MIN_BAND_PAGES = 10
_PAGES_PER_BAND, _DRAWN_PER_BAND = 4, 1000  # Many are drawn, as seeds can fill most of a band.


@dataclass(frozen=True)
class Band:
    """A range of ranks with a few of its pages, by which a reader can choose a cut."""

    share: float  # of the pages that are not listed, in this band and those above it
    last: int  # rank
    lowest: float  # score
    probability: float | None  # its pages' mean
    recall: float | None  # of held-out seeds, in this band and those above it
    pages: list[RankedPage]


def cut_into_bands(
    ranking: Ranking, scores: ScoreCurve, held_out: SeedPercentiles | None
) -> list[Band]:
    ends = {0: 0.0}  # from each band's last rank to its share
    positions = scores.position_of(np.array(_BAND_SHARES))
    for share, position in zip(_BAND_SHARES, positions, strict=True):
        if (share - ends[max(ends)]) * scores.pages >= _MIN_BAND_PAGES:
            ends[round(position) + 1] = share
    ends[scores.pages] = 1.0
    random = np.random.default_rng(0)

    def draw(start: int, stop: int) -> Array:
        size = stop - start
        drawn = start + random.choice(size, min(size, _DRAWN_PER_BAND), replace=False)
        return drawn[~np.isin(drawn, scores.positions[scores.is_listed])][: 2 * _PAGES_PER_BAND]

    drawn = {span: draw(*span) for span in pairwise(ends)}
    wanted = np.unique(np.concatenate(list(drawn.values())))
    pages, lowest = ranking.folder.together(
        partial(pages_at, ranking, wanted),
        partial(rows_at, ranking, np.array([stop - 1 for _, stop in drawn]), ["score"]),
    )
    unlisted, bands = {page.rank: page for page in pages if not page.is_listed}, []
    for (start, stop), score in zip(drawn, lowest["score"].to_pylist(), strict=True):
        ranks = [at + 1 for at in drawn[start, stop] if at + 1 in unlisted]
        bands.append(
            Band(
                share=ends[stop],
                last=stop,
                lowest=score,
                probability=scores.mean_probability(start, stop),
                recall=_recall(held_out, ends[stop]),
                pages=[unlisted[rank] for rank in sorted(ranks[:_PAGES_PER_BAND])],
            )
        )
    return bands


def _recall(held_out: SeedPercentiles | None, share: float) -> float | None:
    """Return None for a top too small to hold any of the pages that seeds were compared with."""
    if held_out is None or share * held_out.among < 1:
        return None
    return float(np.average(held_out.percentiles >= 1 - share, weights=held_out.weights))


# Changes since another run

CHANGES_DEPTH = 100_000  # ranks that are searched for a page of the other run's top
_TOP_SHARE, _MIN_TOP, _MAX_TOP = 0.1, 20, 100
_MOVES_SHOWN = 10


@dataclass(frozen=True)
class RankMove:
    """A page as each run has it, or None if it is not among that run's first CHANGES_DEPTH."""

    before: RankedPage | None
    now: RankedPage | None

    @property
    def rise(self) -> int:
        return (self.before.rank or 0) - (self.now.rank or 0) if self.before and self.now else 0


@dataclass(frozen=True)
class TopChanges:
    """The pages that entered the top, left it, or moved within it."""

    top: int
    pages_before: int
    entered: int
    left: int
    entries: list[RankMove]
    exits: list[RankMove]
    movers: list[RankMove]


def compare_tops(before: Ranking, now: Ranking, deletions: Deletions) -> TopChanges:
    top = min(max(int(_TOP_SHARE * sum(now.rows)), _MIN_TOP), _MAX_TOP)
    old, new = ({page.id: page for page in best_pages(each, top)} for each in (before, now))
    is_deleted = are_deleted(deletions, list(old), [page.url for page in old.values()])
    old = dict(compress(old.items(), ~is_deleted))
    entered, left = [id for id in new if id not in old], [id for id in old if id not in new]
    were, are = _find_pages(before, entered[:_MOVES_SHOWN]), _find_pages(now, left[:_MOVES_SHOWN])
    stayed = (RankMove(old[id], page) for id, page in new.items() if id in old)
    movers = sorted((move for move in stayed if move.rise), key=lambda move: -abs(move.rise))
    return TopChanges(
        top=len(new),
        pages_before=sum(before.rows),
        entered=len(entered),
        left=len(left),
        entries=[RankMove(were.get(id), new[id]) for id in entered[:_MOVES_SHOWN]],
        exits=[RankMove(old[id], are.get(id)) for id in left[:_MOVES_SHOWN]],
        movers=movers[:_MOVES_SHOWN],
    )


def _find_pages(ranking: Ranking, ids: list[str]) -> dict[str, RankedPage]:
    if not ids:
        return {}
    head = rows_at(ranking, np.arange(min(sum(ranking.rows), CHANGES_DEPTH)), ["id"])["id"]
    positions = np.flatnonzero(pc.is_in(head, pa.array(ids)).to_numpy())
    return {page.id: page for page in pages_at(ranking, positions)}


# Hosts

HOST_SAMPLE, _WINDOWS = 32_768, 32  # above the cut, and again below it
_HOSTS_SHOWN = 12
_MIN_GOOD, _SHARE_WITHOUT_PRIOR = 20, 0.1


@dataclass(frozen=True)
class HostCount:
    name: str
    good: float
    pages: float


@dataclass(frozen=True)
class HostTable:
    """The hosts with the most pages near the top, or for one site its first-level folders."""

    cut: int  # the last rank that counts as good
    is_by_prior: bool
    is_by_folder: bool
    is_sampled: bool
    with_good: int  # hosts that were seen above the cut
    richest: list[HostCount]


def count_hosts(ranking: Ranking, seeds: int, prior: float | None) -> HostTable:
    pages = sum(ranking.rows)
    good = round((prior or _SHARE_WITHOUT_PRIOR) * (pages - seeds))
    cut = seeds + max(good, min(_MIN_GOOD, (pages - seeds) // 2))
    (top, top_weight), (rest, rest_weight) = ranking.folder.together(
        partial(_sample_urls, ranking, 0, cut), partial(_sample_urls, ranking, cut, pages)
    )
    above, below = (Counter(map(host_of, urls)) for urls in (top, rest))
    if is_by_folder := bool(top) and len((above.keys() | below.keys()) - {""}) <= 1:
        above, below = (Counter(map(_folder_of, urls)) for urls in (top, rest))
    del above[""]
    hosts = [
        HostCount(name, count * top_weight, count * top_weight + below[name] * rest_weight)
        for name, count in above.items()
    ]
    hosts.sort(key=lambda host: (-host.good, host.pages, host.name))
    is_by_prior, is_sampled = bool(prior) and cut == seeds + good, max(top_weight, rest_weight) > 1
    return HostTable(cut, is_by_prior, is_by_folder, is_sampled, len(hosts), hosts[:_HOSTS_SHOWN])


def _sample_urls(ranking: Ranking, start: int, stop: int) -> tuple[list[str], float]:
    """Return the URLs of a sample of the unlisted pages, and how many pages each stands for."""
    positions = sample_positions(start, stop, HOST_SAMPLE, _WINDOWS)
    rows = rows_at(ranking, positions, ["url", "is_seed", "is_excluded"])
    urls = rows["url"].filter(pc.invert(pc.or_(rows["is_seed"], rows["is_excluded"])))
    return urls.drop_null().to_pylist(), (stop - start) / max(len(positions), 1)


def _folder_of(url: str) -> str:
    if not (address := address_of(url)):
        return ""
    folders = address.partition("?")[0].split("/")[3:-1]
    return "/".join([host_of(url), *folders[:1], ""])
