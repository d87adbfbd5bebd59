"""Groups rows of a corpus into chunks, each small enough for one task to read and expand."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from dpu.method.core.rows import Array, Rows, absent, stack
from dpu.pages.features.extract import FeatureBatch
from dpu.seeds.matching import PageRef
from dpu.store.corpus.manifest import Corpus, View
from dpu.store.corpus.segments import Segment, segments_of

Item = TypeVar("Item")
Result = TypeVar("Result")

# At 4,096 centres in all, a chunk's expansions take 134 MB.
CHUNK_ROWS = 8192
CHUNK_BYTES = 64 * 2**20
_CHUNK_SEGMENTS = 64


@dataclass(frozen=True, eq=False)
class DocumentSegment:
    """Seed documents in memory, read like a segment. No page links to them, so none has anchors."""

    batch: FeatureBatch

    @property
    def row_bytes(self) -> float:
        return self.batch.size / len(self.batch) + sum(self.batch.widths.values())

    def live(self) -> Array:
        return np.arange(len(self.batch.columns["id"]))

    def column(self, name: str, rows: Array) -> Array:
        return np.asarray(self.batch.columns[name][rows])

    def strings(self, name: str, rows: Array) -> pa.Array:
        return self.batch.columns[name].take(rows)

    def view(self, name: str, view: View, rows: Array) -> Rows:
        if name not in self.batch.views:
            return absent(len(rows), view.dim, is_sparse=view.kind == "sparse")
        return self.batch.views[name][rows]


AnySegment: TypeAlias = Segment | DocumentSegment


@dataclass(frozen=True, eq=False)
class SegmentRows:
    """Some of a segment's live rows, by their ascending positions among those."""

    segment: AnySegment
    positions: range | Array

    def rows(self) -> Array:
        return np.take(self.segment.live(), np.asarray(self.positions))


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows of one or more segments, which are read only when a task asks for them."""

    slices: tuple[SegmentRows, ...]

    def __len__(self) -> int:
        return sum(len(rows.positions) for rows in self.slices)

    def for_each(self, read: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make a read of this chunk for each item, all at once if it is in a bucket."""
        stored = (each.segment for each in self.slices if isinstance(each.segment, Segment))
        first = next(stored, None)
        return first.corpus.for_each(read, items) if first else list(map(read, items))

    def view(self, name: str, view: View) -> Rows:
        return stack(self.for_each(lambda it: it.segment.view(name, view, it.rows()), self.slices))

    def column(self, name: str) -> Array:
        parts = self.for_each(lambda it: it.segment.column(name, it.rows()), self.slices)
        return np.concatenate(parts)

    def strings(self, name: str) -> Array:
        parts = self.for_each(lambda it: it.segment.strings(name, it.rows()), self.slices)
        return np.concatenate([part.to_numpy(zero_copy_only=False) for part in parts])


def into_chunks(slices: Iterable[SegmentRows]) -> list[Chunk]:
    """Cut or bundle rows into chunks of bounded rows and bytes, keeping their order."""
    chunks: list[list[SegmentRows]] = []
    room = 0.0
    for rows in slices:
        max_rows = int(np.clip(CHUNK_BYTES // rows.segment.row_bytes, 1, CHUNK_ROWS))
        for start in range(0, len(rows.positions), max_rows):
            positions = rows.positions[start : start + max_rows]
            fill = len(positions) * CHUNK_ROWS / max_rows
            if fill > room or len(chunks[-1]) == _CHUNK_SEGMENTS:
                chunks.append([])
                room = CHUNK_ROWS
            chunks[-1].append(SegmentRows(rows.segment, positions))
            room -= fill
    return [Chunk(tuple(parts)) for parts in chunks]


def chunks_of_corpus(corpus: Corpus) -> list[Chunk]:
    return into_chunks(SegmentRows(each, range(each.entry.pages)) for each in segments_of(corpus))


def chunks_of_pages(segments: Sequence[AnySegment], pages: Sequence[PageRef]) -> list[Chunk]:
    """Put pages into chunks, in order of segment and position."""
    positions = defaultdict(list)
    for page in pages:
        positions[page.segment].append(page.position)
    return into_chunks(SegmentRows(segments[n], np.sort(positions[n])) for n in sorted(positions))
