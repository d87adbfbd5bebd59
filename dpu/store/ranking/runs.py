"""A run's folder: for each seed set a model and a ranking, and the record that finishes it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress, product
from typing import Annotated, Any, Self

from pydantic import field_validator

from dpu.errors import DamagedError, InputError, listed
from dpu.io.place import DATED_NAME, Place
from dpu.store.ranking.parts import Ranking, RankingPart
from dpu.store.records import AS_STORED, REDACTED, JsonRecord, without_estimated_prior
from dpu.summaries import RunSummary, SeedSetSummary, StoredRun

DEFAULT_SET = "default"
# These lie beside the seed sets' folders, whose names cannot have a dot.
RECORD, SUMMARY, WORK = "run.json", "summary.json", "work.tmp"
PUBLISHED = "published.flag"  # lets the history be found again if current.json is lost
_RESUME_KEY = "basis"


class RunRecord(JsonRecord):
    kind = "run"
    format = 3

    parts: dict[str, list[int]]  # for each seed set, the rows in each part
    checksums: dict[str, list[str]] = {}  # noqa: RUF012
    inputs: str | None = None  # a hash that is equal for runs that give the same ranking
    settings: dict[str, Any] = {}  # noqa: RUF012
    packages: dict[str, str] = {}  # noqa: RUF012
    summary: Annotated[StoredRun, AS_STORED, REDACTED]
    deletions: str | None = None  # the digest of the deletions that have been applied to the parts
    edition: int = 0  # how many times the parts were written again, without deleted pages
    withheld: int = 0  # pages that were ranked, and then deleted

    @field_validator("summary")
    @classmethod
    def _add_seed_sets(cls, summary: dict[str, object]) -> dict[str, object]:
        """Format 1 has one seed set, whose keys are at the top level."""
        if "seed_sets" in summary:
            return summary
        seed_set = {key: summary[key] for key in ("seeds", "fit", "warnings")}
        return summary | {"seed_sets": {DEFAULT_SET: seed_set}}

    @field_validator("summary")
    @classmethod
    def _drop_estimated_priors(cls, summary: dict[str, Any]) -> dict[str, Any]:
        seed_sets = {
            name: each | {"fit": without_estimated_prior(each["fit"])}
            for name, each in summary["seed_sets"].items()
        }
        return summary | {"seed_sets": seed_sets}


def run_names(out: Place) -> list[str]:
    """List all the runs, finished or not, oldest first."""
    return [name for name in (out / "runs").names() if DATED_NAME.fullmatch(name)]


def runs_with(out: Place, name: str) -> list[str]:
    """List the runs that have a file of this name, latest first."""
    latest_first = run_names(out)[::-1]
    has_file = out.for_each(lambda run: run_folder(out, run).has(name), latest_first)
    return list(compress(latest_first, has_file))


def run_folder(out: Place, name: str) -> Place:
    return out / "runs" / name


def model_folder(run: Place, seed_set: str) -> Place:
    return run / seed_set / "model"


def parts_folder(run: Place, seed_set: str, edition: int = 0) -> Place:
    return run / seed_set / (f"ranking-{edition}" if edition else "ranking")


def begin(run: Place, resume_key: str) -> None:
    """Start a run, which a later command with the same `resume_key` may take over."""
    (run / WORK).commit(_RESUME_KEY, resume_key.encode())


def can_resume(run: Place, resume_key: str) -> bool:
    return (run / WORK).read_if_there(_RESUME_KEY) == resume_key.encode()


def write_unmatched(run: Place, seed_set: str, kind: str, names: Sequence[str]) -> None:
    if names:
        lines = "".join(" ".join(name.splitlines()) + "\n" for name in names)
        (run / seed_set).commit(f"unmatched-{kind}.txt", lines.encode(errors="replace"))


def remove(run: Place) -> None:
    """Remove a run, in an order that leaves nothing to publish or resume if it is interrupted."""
    for name in (f"{WORK}/{_RESUME_KEY}", PUBLISHED, RECORD):
        run.delete(name)
    run.remove()


@dataclass(frozen=True)
class Run:
    """A finished run, published or not."""

    folder: Place
    record: RunRecord

    @classmethod
    def open(cls, out: Place, name: str) -> Self:
        folder = run_folder(out, name)
        return cls(folder, RunRecord.read(folder, RECORD))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def rankings(self) -> dict[str, Ranking]:
        return {
            name: Ranking(
                self._parts_folder(name),
                rows,
                self.record.checksums.get(name, ()),
                has_prior=bool(self.record.summary["seed_sets"][name]["fit"]["prior"]),
            )
            for name, rows in self.record.parts.items()
        }

    def parts(self) -> list[RankingPart]:
        return [part for ranking in self.rankings.values() for part in ranking.parts()]

    def ranking(self, seed_set: str | None) -> Ranking:
        return self.rankings[self.seed_set(seed_set)]

    def seed_set(self, seed_set: str | None) -> str:
        """Return the name of the seed set that a user means, who may have named none."""
        rankings = self.record.parts
        if seed_set is None:
            seed_set = next(iter(rankings)) if len(rankings) == 1 else DEFAULT_SET
            if seed_set not in rankings:
                sets = listed(list(rankings), 20)
                raise InputError(f"The ranking has the seed sets {sets}; choose with --seed-set.")
        if seed_set not in rankings:
            sets = listed(list(rankings), 20)
            raise InputError(f"The ranking has no seed set {seed_set!r}, only {sets}.")
        return seed_set

    @property
    def summary(self) -> RunSummary:
        """The stored summary, with the paths that the run has now, as its folder may have moved."""
        stored = self.record.summary
        seed_sets: dict[str, SeedSetSummary] = {
            name: {
                "ranking": str(self._parts_folder(name)),
                "model": str(model_folder(self.folder, name)),
                **each,
            }
            for name, each in stored["seed_sets"].items()
        }
        first = next(iter(seed_sets.values()))
        return {
            **stored,
            "out": str(self.folder.parent.parent),
            "run": self.name,
            **first,
            "seed_sets": seed_sets,
            "warnings": stored["warnings"],
        }

    def write_summary(self, summary: RunSummary) -> None:
        """Store what the command that made the run returns, for people and other programs."""
        self.folder.commit(SUMMARY, json.dumps(summary, indent=1).encode() + b"\n")

    def check_present(self) -> None:
        for ranking in self.rankings.values():
            if missing := ranking.missing():
                raise DamagedError(f"{missing[0]} is missing, or this machine cannot see it.")

    def finish(self) -> None:
        """Write the record that marks the run as finished, and remove its working files."""
        finders = (ranking.strays for ranking in self.rankings.values())
        _, *strays = self.folder.together(self.check_present, *finders)
        for stray in chain(*strays):  # from a worker that died while writing
            stray.remove()
        self.record.write(self.folder, RECORD)
        (self.folder / WORK).remove()

    def earlier_editions(self) -> list[Place]:
        """List the folders of parts that were replaced when deleted pages were taken out."""
        editions = product(self.record.parts, range(self.record.edition))
        return [it for each in editions if (it := parts_folder(self.folder, *each)).exists()]

    def _parts_folder(self, seed_set: str) -> Place:
        return parts_folder(self.folder, seed_set, self.record.edition)
