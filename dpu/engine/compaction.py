"""Rewrites small and mostly masked segments, so that a year of nights reads like one ingest."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from dpu.engine.cluster import Cluster
from dpu.store.corpus import SegmentEntry, View
from dpu.store.merging import merge
from dpu.store.place import Place
from dpu.store.segments import Segment

_MERGED_BYTES = 64 * 2**20
_SMALL = 1 / 8  # of a merged segment
_MOST_SMALL = 8  # of a kind
_LEAST_USED = 0.8  # of a segment's rows
_GUESSED_ROW_BYTES = 4096
_MOST_MERGED = 256

Role = Literal["live", "reserved"]


@dataclass(frozen=True)
class _Part:
    segment: Segment
    role: Role

    @property
    def rows(self) -> int:
        return self.segment.entry.pages if self.role == "live" else self.segment.entry.reserved


def compact(
    cluster: Cluster,
    segments: Sequence[Segment],
    views: Mapping[str, View],
    stage: Place,
    segment_rows: int,
    *,
    mirror: bool,
) -> list[Segment]:
    """The same rows. Reserved ones go into segments of their own, which no fit or scoring reads."""
    kinds: dict[tuple[bool, bool], list[Segment]] = defaultdict(list)
    for segment in segments:
        if segment.entry.pages or segment.entry.reserved:
            kinds[segment.is_vacated, bool(segment.entry.pages)].append(segment)
    kept: list[Segment] = []
    parts: dict[tuple[bool, Role], list[_Part]] = defaultdict(list)
    for each in kinds.values():
        is_small = [_fill(s.entry, _used(s.entry), segment_rows) < _SMALL for s in each]
        is_wasteful = [_used(s.entry) < _LEAST_USED * s.entry.rows for s in each]
        takes_small = sum(is_small) > _MOST_SMALL
        for segment, small, wasteful in zip(each, is_small, is_wasteful, strict=True):
            if not (wasteful or (small and takes_small)):
                kept.append(segment)
                continue
            for part in (_Part(segment, "live"), _Part(segment, "reserved")):
                if part.rows:
                    parts[segment.is_vacated, part.role].append(part)
    groups = [group for each in parts.values() for group in _packed(each, segment_rows)]
    return kept + cluster.map("Compacting", _merge, groups, views=views, stage=stage, mirror=mirror)


def _used(entry: SegmentEntry) -> int:
    return entry.pages or entry.reserved


def _fill(entry: SegmentEntry, rows: int, segment_rows: int) -> float:
    """The share of a merged segment that these rows of the entry would take."""
    size = rows * (entry.bytes / entry.rows or _GUESSED_ROW_BYTES)
    return max(size / _MERGED_BYTES, rows / segment_rows)


def _packed(parts: Sequence[_Part], segment_rows: int) -> Iterator[list[_Part]]:
    group: list[_Part] = []
    room = 1.0
    for part in sorted(parts, key=lambda part: part.rows):
        fill = _fill(part.segment.entry, part.rows, segment_rows)
        if group and (fill > room or len(group) == _MOST_MERGED):
            yield group
            group, room = [], 1.0
        group.append(part)
        room -= fill
    yield group


def _merge(
    group: Sequence[_Part], views: Mapping[str, View], stage: Place, mirror: bool
) -> Segment:
    if group[0].role == "live":
        return merge([(part.segment, part.segment.live()) for part in group], views, stage)
    # Outside a mirror no reserved row returns, so a deleted page leaves only its id's hash.
    rows = [(part.segment, part.segment.reserved()) for part in group]
    merged = merge(rows, views, stage, only_origins=not mirror)
    return merged.keeping(stage, merged.reserved(), merged.live(), views)
