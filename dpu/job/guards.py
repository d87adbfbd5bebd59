"""Compares a new run with the current one, to hold back a list that is likely to be broken."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dpu.errors import DpuError, Notice, StorageError
from dpu.job.jobfile import Guards
from dpu.job.producing import about
from dpu.store.publication import Publication
from dpu.store.ranking import Ranking
from dpu.store.runs import Run

_TOP_SHARE, _FEWEST, _MOST = 0.1, 20, 1000

Summary = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    objections: list[Notice]
    churn: dict[str, float]  # for each seed set that both runs have


def judge(new: Run, publication: Publication, limits: Guards) -> Verdict:
    if publication.current is None:
        return Verdict([], {})
    now = new.summary
    size = min(max(int(_TOP_SHARE * now["pages"]), _FEWEST), _MOST)
    try:
        old = publication.run()
        shared = [name for name in new.rankings if name in old.rankings]
        tops = {name: _top(old.ranking(name), size) for name in shared}
    except StorageError:
        raise
    except DpuError as error:
        message = f"The current ranking cannot be compared with: {error}"
        return Verdict([Notice(code="current_unreadable", message=message)], {})
    before, churn = old.summary, {}
    objections = list(_drop("page", before["pages"], now["pages"], limits.page_drop))
    for name, old_top in tops.items():
        top = _top(new.ranking(name), size)
        churn[name] = len(top - old_top) / max(len(top), 1)
        found = list(_of_seed_set(before["seed_sets"][name], now["seed_sets"][name], limits))
        if churn[name] > limits.churn:
            message = f"{churn[name]:.0%} of the top {len(top):,} pages are new there"
            found.append(_objection("churn", message, f"{limits.churn:.0%}"))
        objections += [about(name, objection) for objection in found]
    return Verdict(objections, churn)


def _of_seed_set(before: Summary, now: Summary, limits: Guards) -> Iterator[Notice]:
    yield from _drop("seed", before["fit"]["seeds"], now["fit"]["seeds"], limits.seed_drop)
    if before["fit"]["quality"] and (old := _puauc(before)) - _puauc(now) > limits.quality_drop:
        message = f"Held-out quality (PUAUC) fell from {old:.2f} to {_puauc(now):.2f}"
        yield _objection("quality_drop", message, f"{limits.quality_drop:g}")
    elif _lacks_signal(now) and not _lacks_signal(before) and limits.quality_drop < 1:
        message = "Held-out seeds no longer rank better than chance."
        yield Notice(code="quality_drop", message=message)


def _puauc(seed_set: Summary) -> float:
    """What cannot be validated counts as chance."""
    quality = seed_set["fit"]["quality"]
    return float(quality["puauc"]["value"]) if quality else 0.5


def _lacks_signal(seed_set: Summary) -> bool:
    return any(warning["code"] == "no_signal" for warning in seed_set["warnings"])


def _drop(noun: str, before: int, now: int, limit: float) -> Iterator[Notice]:
    if (share := (before - now) / max(before, 1)) > limit:
        message = f"The {noun}s fell by {share:.0%}, from {before:,} to {now:,}"
        yield _objection(f"{noun}_drop", message, f"{limit:.0%}")


def _objection(guard: str, message: str, limit: str) -> Notice:
    return Notice(code=guard, message=f"{message}, and '{guard}' allows {limit}.")


def _top(ranking: Ranking, size: int) -> set[str]:
    return {id for batch in ranking.top(size, with_seeds=False) for id in batch["id"].to_pylist()}
