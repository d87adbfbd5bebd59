"""Compares a new run with the current one, to hold back a list that is likely to be broken."""

from collections.abc import Iterator
from dataclasses import dataclass

from dpu.errors import Notice, Summary, past_damage
from dpu.job.jobfile import Guards
from dpu.job.producing import about
from dpu.store.publication import Publication
from dpu.store.runs import Run

_TOP_SHARE, _FEWEST, _MOST = 0.1, 20, 1000

_Tops = dict[str, list[str]]  # the best ids of each seed set


@dataclass(frozen=True)
class Verdict:
    objections: list[Notice]
    churn: dict[str, float]  # for each seed set that both runs have


def judge(new: Run, publication: Publication, limits: Guards) -> Verdict:
    if publication.current is None:
        return Verdict([], {})
    size = min(max(int(_TOP_SHARE * new.summary["pages"]), _FEWEST), _MOST)
    tops, faults = _tops(new, size), list[str]()
    objections = list(_of_withdrawn(tops, publication, size))
    with past_damage(faults.append):
        old = publication.run()
        if old.record.inputs == new.record.inputs:  # It is being made again, perhaps for damage.
            return Verdict([], dict.fromkeys(tops, 0.0))
        churn = {
            name: len(set(tops[name]) - set(top)) / max(len(tops[name]), 1)
            for name, top in _tops(old, size).items()
            if name in tops
        }
        return Verdict([*objections, *_compare(old.summary, new.summary, churn, limits)], churn)
    message = f"The current ranking cannot be compared with: {faults[0]}"
    return Verdict([*objections, Notice(code="current_unreadable", message=message)], {})


def _of_withdrawn(tops: _Tops, publication: Publication, size: int) -> Iterator[Notice]:
    for name in publication.withdrawn:
        with past_damage():
            if _tops(Run.open(publication.out, name), size) == tops:
                message = f"Its top is that of run {name}, which was rolled back."
                yield Notice(code="withdrawn", message=message)


def _compare(
    before: Summary, now: Summary, churn: dict[str, float], limits: Guards
) -> Iterator[Notice]:
    yield from _drop("page", before["pages"], now["pages"], limits.page_drop)
    for name, old in before["seed_sets"].items():
        if name not in now["seed_sets"]:
            if limits.seed_drop < 1:
                message = f"The seed set {name!r} is gone, and programs may be reading its ranking."
                yield Notice(code="seed_drop", message=message)
            continue
        found = list(_of_seed_set(old, now["seed_sets"][name], limits))
        if churn[name] > limits.churn:
            message = f"{churn[name]:.0%} of the top of the list is new there"
            found.append(_objection("churn", message, f"{limits.churn:.0%}"))
        yield from (about(name, objection) for objection in found)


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


def _tops(run: Run, size: int) -> _Tops:
    return {
        name: [id for batch in each.top(size, with_seeds=False) for id in batch["id"].to_pylist()]
        for name, each in run.rankings.items()
    }
