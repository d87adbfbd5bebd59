"""One segment of a corpus: its pages, and the mask and anchors that are laid over them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse

from dpu.method.rows import Array, Rows, absent, present
from dpu.store.arrays import Group, write_group
from dpu.store.corpus import Corpus, SegmentEntry, View
from dpu.store.place import Place, unique_name

ANCHORS = "anchors"
_REJECTS = pa.schema(
    [
        ("source", pa.string()),
        ("position", pa.int64()),
        ("reason", pa.string()),
        ("detail", pa.string()),
    ]
)


@dataclass(frozen=True)
class Segment:
    """Small enough to send to a task. Rows are in order of id hash."""

    corpus: Place
    entry: SegmentEntry

    def live(self) -> Array:
        """The numbers of the rows that have not been replaced."""
        if self.entry.mask is None:
            return np.arange(self.entry.rows)
        return np.flatnonzero(~Group(self.corpus / self.entry.mask).array("masked"))

    def column(self, name: str, rows: Array) -> Array:
        return self._group.array(f"pages/{name}", rows)

    def strings(self, name: str, rows: Array) -> pa.Array:
        return self._group.strings(f"pages/{name}", rows)

    def view(self, name: str, view: View, rows: Array) -> Rows:
        if not self.entry.view_pages.get(name):
            return absent(len(rows), view.dim, is_sparse=view.kind == "sparse")
        if name == ANCHORS and self.entry.anchors:
            return Group(self.corpus / self.entry.anchors).matrix(ANCHORS, view.dim, rows)
        if view.kind == "sparse":
            return self._group.matrix(f"views/{name}", view.dim, rows)
        return self._group.array(f"views/{name}", rows)

    def links(self, rows: Array, dim: int) -> tuple[Array, sparse.csr_array]:
        """The key of each out-link's target, and its anchor terms, for these rows."""
        if not self.entry.links:
            return np.empty(0, np.uint64), absent(0, dim, is_sparse=True)
        kept = np.flatnonzero(np.isin(self._group.array("links/page"), rows))
        return self._group.array("links/target", kept), self._group.matrix("links/terms", dim, kept)

    def masking(self, stage: Place, rows: Array, views: Mapping[str, View]) -> SegmentEntry:
        """Write a mask that hides these rows too, and return the entry that uses it."""
        live = np.setdiff1d(self.live(), rows)
        masked = np.ones(self.entry.rows, bool)
        masked[live] = False
        view_pages = {
            name: count - int(present(self.view(name, views[name], rows)).sum())
            for name, count in self.entry.view_pages.items()
            if count
        }
        path = _write(self.corpus, stage, "mask", {"masked": masked})
        changes = {"mask": path, "pages": len(live), "view_pages": view_pages}
        return self.entry.model_copy(update=changes)

    def with_anchors(self, stage: Place, anchors: sparse.csr_array) -> SegmentEntry:
        """Write an anchors layer, a row for each stored row, and return the entry that uses it."""
        count = int(present(anchors).sum())
        path = _write(self.corpus, stage, ANCHORS, {ANCHORS: anchors}) if count else None
        view_pages = {**self.entry.view_pages, ANCHORS: count}
        return self.entry.model_copy(update={"anchors": path, "view_pages": view_pages})

    @property
    def _group(self) -> Group:
        return Group(self.corpus / self.entry.path)


def segments_of(corpus: Corpus) -> list[Segment]:
    return [Segment(corpus.place, entry) for entry in corpus.manifest.segments]


def write_segment(
    corpus: Place,
    stage: Place,
    columns: Mapping[str, Any],
    views: Mapping[str, Rows],
    links: Mapping[str, Any],
) -> SegmentEntry:
    groups = {"pages": columns, "views": views, "links": links}
    members = {
        f"{group}/{name}": it for group, parts in groups.items() for name, it in parts.items()
    }
    return SegmentEntry(
        path=_write(corpus, stage, "segment", members),
        rows=len(columns["id"]),
        pages=len(columns["id"]),
        view_pages={name: int(present(rows).sum()) for name, rows in views.items()},
        links=len(links.get("target", ())),
    )


def rejects_folder(stage: Place) -> Place:
    return stage / "rejects"


def write_rejects(stage: Place, name: str, rejects: list[tuple[bytes, int, str, bytes]]) -> None:
    """List records that could not be read. A task that runs again replaces its own list."""
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(list(zip(*rejects, strict=True)), schema=_REJECTS), sink)
    rejects_folder(stage).write(f"{name}.parquet", sink.getvalue().to_pybytes())


def _write(corpus: Place, stage: Place, kind: str, members: Mapping[str, Any]) -> str:
    # A new name each time: a task that is run twice must not share a group with itself.
    place = stage / f"{kind}-{unique_name()}"
    write_group(place, members)
    return corpus.path_to(place)
