"""The hosts with the most pages near the top. For a single site, its first-level folders."""

from collections import Counter
from dataclasses import dataclass

import pyarrow.compute as pc

from dpu.pages.urls import address_of, host_of
from dpu.store.excerpts import rows_at, spread
from dpu.store.ranking import Ranking

SAMPLED, _WINDOWS = 32_768, 32  # above the cut, and again below it
_SHOWN = 12
_FEWEST_GOOD, _SHARE_WITHOUT_PRIOR = 20, 0.1


@dataclass(frozen=True)
class Host:
    name: str
    good: float
    pages: float


@dataclass(frozen=True)
class Hosts:
    cut: int  # the last rank that counts as good
    is_by_prior: bool
    is_by_folder: bool
    is_sampled: bool
    with_good: int  # hosts that were seen above the cut
    richest: list[Host]


def hosts_of(ranking: Ranking, seeds: int, prior: float | None) -> Hosts:
    pages = sum(ranking.rows)
    good = round((prior or _SHARE_WITHOUT_PRIOR) * (pages - seeds))
    cut = seeds + max(good, min(_FEWEST_GOOD, (pages - seeds) // 2))
    (top, top_weight), (rest, rest_weight) = _urls(ranking, 0, cut), _urls(ranking, cut, pages)
    above, below = (Counter(map(host_of, urls)) for urls in (top, rest))
    if is_by_folder := bool(top) and len((above.keys() | below.keys()) - {""}) <= 1:
        above, below = (Counter(map(_folder_of, urls)) for urls in (top, rest))
    del above[""]
    hosts = [
        Host(name, count * top_weight, count * top_weight + below[name] * rest_weight)
        for name, count in above.items()
    ]
    hosts.sort(key=lambda host: (-host.good, host.pages, host.name))
    is_by_prior, is_sampled = bool(prior) and cut == seeds + good, max(top_weight, rest_weight) > 1
    return Hosts(cut, is_by_prior, is_by_folder, is_sampled, len(hosts), hosts[:_SHOWN])


def _urls(ranking: Ranking, start: int, stop: int) -> tuple[list[str], float]:
    """Of pages that are not listed, and how many pages each stands for."""
    positions = spread(start, stop, SAMPLED, _WINDOWS)
    rows = rows_at(ranking, positions, ["url", "is_seed", "is_excluded"])
    urls = rows["url"].filter(pc.invert(pc.or_(rows["is_seed"], rows["is_excluded"])))
    return urls.drop_null().to_pylist(), (stop - start) / max(len(positions), 1)


def _folder_of(url: str) -> str:
    if not (address := address_of(url)):
        return ""
    folders = address.partition("?")[0].split("/")[3:-1]
    return "/".join([host_of(url), *folders[:1], ""])
