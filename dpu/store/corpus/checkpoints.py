"""What an unfinished ingest has read, so that the same ingest can go on from there."""

from dataclasses import dataclass
from typing import Any, Self

from dpu.errors import DamagedError
from dpu.io.place import Place, dated_name
from dpu.store.records import FrozenModel, JsonRecord

FOLDER = "progress"


class Span(FrozenModel):
    """The records between two positions in a source's piece number `index`, of `count` pieces."""

    source: str
    fingerprint: str
    index: int
    count: int
    after: int
    until: int | None  # None for the end


class Checkpoint(JsonRecord):
    """What one task has read so far."""

    kind = "checkpoint"
    format = 1

    spans: list[Span]
    account: dict[str, Any]  # the `ReadStats` of those spans, with their segments


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints, one a task, of the ingests that write to one staging folder."""

    place: Place
    staging_dir: Place

    @classmethod
    def of(cls, corpus: Place, basis: str) -> Self:
        """Go on from the last ingest with this `basis`, a hash of the settings, or start anew."""
        folder = corpus / FOLDER / basis
        begun = [name for name in folder.names() if (corpus / "data" / name).exists()]
        name = begun[-1] if begun else dated_name()
        return cls(folder / name, corpus / "data" / name)

    @property
    def revisits(self) -> Place:
        """The folder for the WARC revisit records that have been read but not yet followed."""
        return self.place / ".revisits"

    @property
    def recognised(self) -> Place:
        """The folder for the positions at which stored records have been found again."""
        return self.place / ".recognised"

    def tasks(self) -> list[str]:
        """Name the tasks that have a checkpoint, oldest first."""
        return [name for name in self.place.names() if not name.startswith(".")]

    def read(self, task: str) -> Checkpoint | None:
        """Return None if the checkpoint is missing or damaged. Its work is then done again."""
        content = self.place.read_if_there(task)
        try:
            return None if content is None else Checkpoint.decoded(content, self.place / task)
        except DamagedError:
            return None

    def write(self, task: str, checkpoint: Checkpoint) -> None:
        checkpoint.write(self.place, task)


def unfinished_stages(corpus: Place) -> set[str]:
    folder = corpus / FOLDER
    return {f"data/{name}" for basis in folder.names() for name in (folder / basis).names()}


def remove_checkpoints(corpus: Place) -> None:
    (corpus / FOLDER).remove()
