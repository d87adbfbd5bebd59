"""The files at the top of a folder of rankings, which say what is published there.

`current.json` names the current run and those before it, `status.json` says how the last job went,
and `report.html` describes the current run.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Self, TypeAlias

from dpu.errors import DamagedError, DpuError, InputError, LockedError, suppress_damage
from dpu.io.addresses import PathLike
from dpu.io.place import DATED_NAME, Place, place_at
from dpu.store import commits
from dpu.store.commits import CURRENT, STATUS
from dpu.store.ranking.runs import PUBLISHED, RECORD, Run, run_names, runs_with
from dpu.store.records import JsonRecord

KIND = "ranking"

REPORT = "report.html"
# A folder of rankings may be shared, so a report that lacks this header is left alone.
_REPORT_HEADER = "<!doctype html>\n<!-- dpu report of run {} -->\n"
_REPORT_PATTERN = re.compile(_REPORT_HEADER.format(f"({DATED_NAME.pattern})").encode())
_REPORT_HEADER_BYTES = 100

FinalState: TypeAlias = Literal["published", "unchanged", "held", "failed", "cancelled"]
JobState: TypeAlias = Literal["starting", "running", FinalState]


def has_runs_or_status(out: Place) -> bool:
    """Whether a run or a job has started in this folder, even if nothing was published."""
    return any(out.together((out / "runs").exists, partial(out.has, STATUS)))


def require_rankings(out: Place) -> None:
    """Raise unless `out` is a folder of rankings. It need not have a current run yet."""
    if not has_runs_or_status(out):
        commits.require_kind(out, KIND)


class _CurrentRecord(JsonRecord):
    kind = KIND
    format = 2

    run: str
    rankings: dict[str, str]  # each seed set's folder of Parquet parts, relative to this record
    # The runs that were current before, latest first. None means every earlier finished run.
    history: list[str] | None = None
    # The runs that were rolled back, each with the hash of its inputs.
    withdrawn: dict[str, str | None] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Publication:
    """What `current.json` said when it was read. A change fails if another was made since."""

    out: Place
    content: bytes | None = None
    current: str | None = None
    history: list[str] = field(default_factory=list)  # only the runs that still exist
    withdrawn: dict[str, str | None] = field(default_factory=dict)
    rankings: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Place, *, allow_damaged: bool = False) -> Self:
        """With `allow_damaged`, a lost record's history is recovered from the runs' flags."""
        content, names = out.together(partial(out.read_if_there, CURRENT), partial(run_names, out))
        record = None
        with suppress_damage():
            record = None if content is None else _CurrentRecord.decoded(content, out / CURRENT)
        if record is None:
            published = runs_with(out, PUBLISHED) if names else []
            if (content is not None or published) and not allow_damaged:
                latest = (published or runs_with(out, RECORD) or ["RUN"])[0]
                raise DamagedError(
                    f"{out / CURRENT} is missing or damaged; 'dpu rollback --to {latest}' "
                    "writes it anew."
                )
            return cls(out, content, None, published)
        if record.history is None:
            history = [name for name in runs_with(out, RECORD) if name < record.run]
        else:
            existing = set(names)
            history = [name for name in record.history if name in existing]
        return cls(out, content, record.run, history, record.withdrawn, record.rankings)

    @classmethod
    def open(cls, address: PathLike | Place) -> Self:
        """Read from a path that a user gave, which must be a folder of rankings."""
        require_rankings(out := place_at(address))
        return cls.read(out)

    def run(self) -> Run:
        """Open the current run."""
        if self.current is None:
            raise InputError(f"{self.out} has no ranking yet: no run has been published there.")
        return Run.open(self.out, self.current)

    def unpublished(self) -> list[str]:
        """List the runs that were held back or never finished, oldest first."""
        published = {self.current, *self.history, *self.withdrawn}
        return [name for name in run_names(self.out) if name not in published]

    def published_after(self, run: str) -> list[str]:
        """List the runs that a rollback to this one would withdraw, latest first."""
        published = [name for name in (self.current, *self.history) if name]
        if run in published:
            return published[: published.index(run)]
        return [name for name in published if name > run]

    def publish(self, run: Run) -> None:
        self._make_current(run, [self.current, *self.history] if self.current else [], {})

    def reissue(self, current: Run) -> None:
        """Point to the current run's latest edition, after deleted pages were taken out of it."""
        if self._folders_of(current) != self.rankings:
            remove_report(self.out)
            self._make_current(current, self.history, self.withdrawn)

    def roll_back(self, run: Run, withdrawn: dict[str, str | None]) -> None:
        """Make an earlier run current, and take the `withdrawn` runs out of the history."""
        dropped = {run.name, *withdrawn}
        history = [name for name in (self.current, *self.history) if name and name not in dropped]
        withdrawn = {k: v for k, v in (self.withdrawn | withdrawn).items() if k != run.name}
        self._make_current(run, history, withdrawn)

    def _folders_of(self, run: Run) -> dict[str, str]:
        return {name: self.out.path_to(each.folder) for name, each in run.rankings.items()}

    def _make_current(self, run: Run, history: list[str], withdrawn: dict[str, str | None]) -> None:
        _, content = self.out.together(run.check_present, partial(self.out.read_if_there, CURRENT))
        record = _CurrentRecord(
            run=run.name, rankings=self._folders_of(run), history=history, withdrawn=withdrawn
        )
        # The old report is removed before the swap, in case this process dies, and again after it,
        # in case another process was writing one.
        if content == self.content:
            remove_report(self.out, unless_of=run.name)
        try:
            self.out.compare_and_swap(CURRENT, record.encoded(), self.content)
        except FileExistsError:
            raise LockedError(
                f"Another run published to {self.out} in the meantime, so this one did not."
            ) from None

        def tidy(step: Callable[[], None]) -> None:
            with suppress(DpuError, OSError):
                step()

        steps: list[Callable[[], None]] = [
            partial(run.folder.write, PUBLISHED, b""),
            partial(remove_report, self.out, unless_of=run.name),
            partial(remove_report, run.folder),  # That one says that the run is held back.
        ]
        self.out.for_each(tidy, steps)


class JobStatus(JsonRecord):
    """How the last job is going, or went. Only its lock can show that a job has been killed."""

    kind = "status"
    format = 1

    job: str
    state: JobState
    host: str
    started: float
    finished: float | None = None
    succeeded: float | None = None  # when a job here last published, or found nothing to do
    run: str | None = None
    message: str | None = None


def read_status(out: Place) -> JobStatus | None:
    content = out.read_if_there(STATUS)
    return None if content is None else JobStatus.decoded(content, out / STATUS)


def status_if_intact(out: Place) -> JobStatus | None:
    """Read the status, or None if it is damaged, which must not stop the job that replaces it."""
    with suppress_damage():
        return read_status(out)
    return None


def reported_run(folder: Place) -> str | None:
    """Return the name of the run that the folder's report describes, if dpu wrote one there."""
    if not folder.has(REPORT):
        return None
    try:
        with folder.open(REPORT) as file:
            match = _REPORT_PATTERN.match(file.read(_REPORT_HEADER_BYTES))
    except (FileNotFoundError, PermissionError):
        return None
    return match[1].decode() if match else None


def check_report_writable(folder: Place) -> None:
    if obstacle := folder.write_obstacle():
        raise InputError(f"Cannot write a report to {folder}: {obstacle}.")
    if folder.has(REPORT) and reported_run(folder) is None:
        raise InputError(f"{folder / REPORT} is not a dpu report, so it stays; move it away.")


def store_report(folder: Place, run: str, html: str) -> None:
    folder.commit(REPORT, (_REPORT_HEADER.format(run) + html).encode())


def remove_report(folder: Place, unless_of: str | None = None) -> None:
    """Remove dpu's report from the folder, unless it describes the run `unless_of`."""
    if reported_run(folder) not in (None, unless_of):
        folder.delete(REPORT)
