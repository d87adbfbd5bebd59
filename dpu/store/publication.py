"""The one record that says which run is current, and which were before it."""

from dataclasses import dataclass, field
from typing import Self

from dpu.addresses import PathLike
from dpu.errors import InputError, LockedError
from dpu.store import commits
from dpu.store.commits import CURRENT
from dpu.store.place import Place
from dpu.store.records import Record
from dpu.store.runs import RECORD, Run, run_folder, run_names

KIND = "ranking"


class Current(Record):
    kind = KIND
    format = 2

    run: str
    rankings: dict[str, str]  # each seed set's folder of Parquet parts, relative to this record
    # The runs that were current before, latest first. None: every finished run before this one.
    history: list[str] | None = None
    withdrawn: dict[str, str | None] = {}  # noqa: RUF012  (rolled back, each with its inputs)


@dataclass(frozen=True)
class Publication:
    """A folder of rankings as it was when read. A change fails if another was made since."""

    out: Place
    content: bytes | None = None
    current: str | None = None
    history: list[str] = field(default_factory=list)  # of runs that are still there
    withdrawn: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Place) -> Self:
        if (content := out.read_if_there(CURRENT)) is None:
            return cls(out)
        record, names = Current.decoded(content, out / CURRENT), run_names(out)
        if record.history is None:
            earlier = (name for name in reversed(names) if name < record.run)
            history = [name for name in earlier if run_folder(out, name).has(RECORD)]
        else:
            history = [name for name in record.history if name in names]
        return cls(out, content, record.run, history, record.withdrawn)

    @classmethod
    def open(cls, address: PathLike) -> Self:
        """One that has a current run."""
        out = Place.at(address)
        if not out.has(CURRENT) and ((out / "runs").exists() or out.has(commits.STATUS)):
            raise InputError(f"{out} has no ranking yet: no run has been published there.")
        commits.require(out, KIND)
        return cls.read(out)

    def run(self) -> Run:
        if self.current is None:
            raise InputError(f"{self.out} has no ranking yet: no run has been published there.")
        return Run.open(self.out, self.current)

    def unpublished(self) -> list[str]:
        """The runs that were held back or never finished, oldest first."""
        known = {self.current, *self.history, *self.withdrawn}
        return [name for name in run_names(self.out) if name not in known]

    def publish(self, run: Run) -> None:
        self._make_current(run, [self.current, *self.history] if self.current else [], {})

    def roll_back(self, run: Run, withdrawn: dict[str, str | None]) -> None:
        history = [name for name in self.history if name != run.name and name not in withdrawn]
        withdrawn = {k: v for k, v in (self.withdrawn | withdrawn).items() if k != run.name}
        self._make_current(run, history, withdrawn)

    def _make_current(self, run: Run, history: list[str], withdrawn: dict[str, str | None]) -> None:
        run.check_present()
        rankings = {name: self.out.path_to(each.folder) for name, each in run.rankings.items()}
        record = Current(run=run.name, rankings=rankings, history=history, withdrawn=withdrawn)
        try:
            self.out.swap(CURRENT, record.encoded(), self.content)
        except FileExistsError:
            raise LockedError(
                f"Another run published to {self.out} in the meantime, so this one did not."
            ) from None
