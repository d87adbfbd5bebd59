"""The manifest of one version of a corpus, which names its segments, views and sources."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from dpu.io.addresses import PathLike
from dpu.io.place import Place, place_at
from dpu.store import commits
from dpu.store.records import AS_STORED, FrozenModel, JsonRecord
from dpu.summaries import RecordCounts


class View(FrozenModel):
    """The shape of one kind of features, such as the terms of the text or an embedding."""

    kind: Literal["sparse", "dense"]
    dim: int
    is_real: bool = False  # sparse, but of float32 values and not of counts

    def __str__(self) -> str:
        values = "sparse values" if self.is_real else "sparse counts"
        return f"{self.dim:,} {'dense values' if self.kind == 'dense' else values}"


class SegmentEntry(FrozenModel):
    """Describes a segment and its layers. Paths are relative to the corpus."""

    path: str
    rows: int
    pages: int  # rows that are not masked
    view_pages: dict[str, int]  # how many of those have each view that is stored
    links: int  # stored out-links
    bytes: int = 0  # 0 if unknown
    version: int | None = 0  # of the corpus that first had its rows; None if a column tells
    reserved: int = 0  # masked rows that a later ingest must know of
    mask: str | None = None
    anchors: str | None = None
    excess: int | None = None  # values that the limits of `anchors` cut off; None if not kept
    aliases: str | None = None
    layers: dict[str, str] = {}  # noqa: RUF012  (views that were added by id)
    origins: str | None = None  # where its records are now, if they were read again elsewhere
    columns: list[str] = []  # noqa: RUF012  (the optional ones that it has)

    def groups(self) -> list[str]:
        layers = (self.mask, self.anchors, self.aliases, self.origins, *self.layers.values())
        return [path for path in (self.path, *layers) if path]


class VacatedEntry(SegmentEntry):
    """Describes a segment without content: addresses that are gone or have moved, or receipts."""


class SourceEntry(FrozenModel):
    """A file, or a folder of documents, as it was when it was last read."""

    fingerprint: str
    fields: dict[str, str | list[str]]  # only those that were not the default
    is_folder: bool = False
    has_text: bool = False  # a folder whose text files were read
    is_blank: bool = False  # a file that held no page
    is_open_ended: bool = False  # a file of a mirror whose last line had no end
    has_receipts: bool = False  # the corpus has a row for each of its records, even those that lost


class DeletionsEntry(FrozenModel):
    path: str | None = None  # None if nothing is deleted


class AddedEntry(FrozenModel):
    """The last join of a view to the pages. An ingest that changes any page drops it."""

    fingerprint: str  # of the files that were joined
    read: int
    unmatched: int


class CorpusManifest(JsonRecord):
    kind = "corpus"
    format = 3

    feature_version: int
    identity: str  # the same in every version of one corpus
    commit: str  # the folder that this version added
    views: dict[str, View]
    idle_views: dict[str, View] = {}  # noqa: RUF012  (that only reserved rows have)
    segments: list[SegmentEntry]
    vacated: list[VacatedEntry] = []  # noqa: RUF012
    sources: dict[str, SourceEntry]
    is_mirror: bool = False  # it holds every record of `sources`, and no other
    deletions: DeletionsEntry | None = None  # None in formats 1 and 2, which kept no list
    address: str | None = None  # of the corpus when this was committed, to notice a move
    added: dict[str, AddedEntry] = {}  # noqa: RUF012
    account: Annotated[RecordCounts, AS_STORED]  # of the records that this version read

    @property
    def all_views(self) -> dict[str, View]:
        return self.views | self.idle_views

    @property
    def pages(self) -> int:
        return sum(segment.pages for segment in self.segments)

    def groups(self) -> set[str]:
        paths = {path for entry in (*self.segments, *self.vacated) for path in entry.groups()}
        return paths | ({self.deletions.path} if self.deletions and self.deletions.path else set())

    def view_pages(self, view: str) -> int:
        return sum(segment.view_pages.get(view, 0) for segment in self.segments)


@dataclass(frozen=True)
class Corpus:
    """One version of a corpus. It stays as it is, whatever is committed later."""

    place: Place
    version: int
    manifest: CorpusManifest

    @classmethod
    def open(cls, address: PathLike | Place, version: int | None = None) -> Self:
        """Open a version, by default the newest."""
        place = place_at(address)
        return cls(place, *commits.read_manifest(place, CorpusManifest, version))

    @classmethod
    def if_any(cls, place: Place) -> Self | None:
        """Open the newest version, or return None if nothing has been committed there."""
        return cls.open(place, version) if (version := commits.latest_version(place)) else None
