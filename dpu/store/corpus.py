"""A corpus: the manifest of one committed version, which names its segments."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Self

from dpu.addresses import PathLike
from dpu.store import commits
from dpu.store.place import Place, dated_name
from dpu.store.records import Part, Record


class View(Part):
    kind: Literal["sparse", "dense"]
    dim: int


class SegmentEntry(Part):
    """Paths are relative to the corpus."""

    path: str
    rows: int
    pages: int  # rows that are not masked
    view_pages: dict[str, int]  # how many of those have each view
    links: int  # stored out-links
    mask: str | None = None
    anchors: str | None = None


class SourceEntry(Part):
    """A file, or a folder of HTML, as it was when it was last read."""

    fingerprint: str
    fields: dict[str, str | list[str]]  # only those that were not the default


class Manifest(Record):
    kind = "corpus"
    format = 1

    feature_version: int
    identity: str  # the same in every version of one corpus
    commit: str  # the folder that this version added
    views: dict[str, View]
    segments: list[SegmentEntry]
    sources: dict[str, SourceEntry]
    account: dict[str, int | dict[str, int]]  # what became of the records that this version read

    @property
    def pages(self) -> int:
        return sum(segment.pages for segment in self.segments)

    def view_pages(self, view: str) -> int:
        return sum(segment.view_pages.get(view, 0) for segment in self.segments)


@dataclass(frozen=True)
class Corpus:
    place: Place
    version: int
    manifest: Manifest

    @classmethod
    def open(cls, address: PathLike | Place) -> Self:
        """The newest version. It stays as it is, whatever is committed later."""
        place = Place.at(address)
        return cls(place, *commits.read_manifest(place, Manifest))

    @classmethod
    def open_to_extend(cls, place: Place) -> Self | None:
        """The version that an ingest starts from, or None if it will be the first."""
        commits.check_writable(place, Manifest.kind)
        return cls.open(place) if commits.latest_version(place) else None


def staging(place: Place) -> AbstractContextManager[Place]:
    """The folder for all that one ingest writes."""
    return commits.staging(place, Manifest.kind, f"data/{dated_name()}")


def commit(place: Place, before: Corpus | None, manifest: Manifest) -> Corpus:
    version = before.version + 1 if before else 1
    commits.commit(place, version, manifest)
    return Corpus(place, version, manifest)
