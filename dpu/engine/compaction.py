"""Rewrites small and mostly masked segments, so that a year of nights reads like one ingest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dpu.engine.cluster import Cluster
from dpu.store.corpus import View
from dpu.store.merging import merge
from dpu.store.place import Place
from dpu.store.segments import Segment

_MERGED_BYTES = 64 * 2**20
_SMALL = 1 / 4  # of a merged segment
_MOST_SMALL = 8  # of a kind
_LEAST_USED = 0.8  # of a segment's rows
_GUESSED_ROW_BYTES = 4096
_MOST_MERGED = 256


@dataclass(frozen=True)
class Part:
    """A segment's live rows, or else its reserved ones."""

    segment: Segment
    is_live: bool

    @property
    def rows(self) -> int:
        return self.segment.entry.pages if self.is_live else self.segment.entry.reserved

    def fill(self, segment_rows: int) -> float:
        """The share of a merged segment that it would take."""
        entry = self.segment.entry
        size = self.rows * (entry.bytes / entry.rows or _GUESSED_ROW_BYTES)
        return max(size / _MERGED_BYTES, self.rows / segment_rows)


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
    kept, groups = plan(segments, segment_rows)
    return kept + cluster.map("Compacting", _merge, groups, views=views, stage=stage, mirror=mirror)


def plan(segments: Sequence[Segment], segment_rows: int) -> tuple[list[Segment], list[list[Part]]]:
    """The segments that stay as they are, and the parts of each new one."""
    mains = [Part(each, is_live=bool(each.entry.pages)) for each in segments]
    small = [main for main in mains if main.rows and main.fill(segment_rows) < _SMALL]
    counts = Counter(map(_kind, small))
    crowded = {main.segment.entry.path for main in small if counts[_kind(main)] > _MOST_SMALL}
    kept: list[Segment] = []
    parts: dict[tuple[bool, bool], list[Part]] = defaultdict(list)
    for main in mains:
        entry = main.segment.entry
        if main.rows >= _LEAST_USED * entry.rows and entry.path not in crowded:
            kept.append(main.segment)
            continue
        for part in (Part(main.segment, is_live=True), Part(main.segment, is_live=False)):
            if part.rows:
                parts[_kind(part)].append(part)
    return kept, [group for each in parts.values() for group in _packed(each, segment_rows)]


def _kind(part: Part) -> tuple[bool, bool]:
    return part.segment.is_vacated, part.is_live


def _packed(parts: Sequence[Part], segment_rows: int) -> Iterator[list[Part]]:
    group: list[Part] = []
    room = 1.0
    for part in sorted(parts, key=lambda part: part.rows):
        fill = part.fill(segment_rows)
        if group and (fill > room or len(group) == _MOST_MERGED):
            yield group
            group, room = [], 1.0
        group.append(part)
        room -= fill
    yield group


def _merge(group: Sequence[Part], views: Mapping[str, View], stage: Place, mirror: bool) -> Segment:
    if group[0].is_live:
        return merge([(part.segment, part.segment.live()) for part in group], views, stage)
    # Outside a mirror no reserved row returns, so a deleted page leaves only its id's hash.
    rows = [(part.segment, part.segment.reserved()) for part in group]
    merged = merge(rows, views, stage, only_origins=not mirror)
    return merged.keeping(stage, merged.reserved(), merged.live(), views)
