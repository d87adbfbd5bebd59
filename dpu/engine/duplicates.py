"""Leaves one row for each id: a join of all segments by id hash, and a mask for the losers.

Within one ingest the newest capture wins, then a page with content over one without, and then the
higher content hash. That winner replaces the one of earlier ingests, unless both have capture times
and the earlier one's is newer. The order of files never decides. A row that says its address is
vacated competes like a page.

Reserved rows compete too. A mirror keeps its losers in reserve, and they return if a winner's file
goes. Elsewhere none returns: a deleted page only keeps older captures out, and a document that lost
is kept so that it is not read again as a new one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dpu.engine.cluster import Cluster
from dpu.engine.origins import Stale, documents_among
from dpu.engine.shuffle import Shuffle
from dpu.method.rows import Array
from dpu.pages.features import NO_TIME
from dpu.store.corpus import View
from dpu.store.place import Place
from dpu.store.scratch import Scratch
from dpu.store.segments import Segment

_BUCKET_ROWS = 2_000_000
_PRECEDENCE = (
    *("id0", "id1", "is_current", "version", "captured"),
    *("is_page", "has_content", "content0", "content1", "record", "segment", "row"),
)


@dataclass(frozen=True)
class Contest:
    version: int  # of this ingest
    mirror: bool
    stale: Stale | None
    views: Mapping[str, View]
    stage: Place

    def is_current(self, number: int, segment: Segment, rows: Array) -> Array:
        """Which rows have a file that is still as it was."""
        return ~self.stale.among(number, segment, rows) if self.stale else np.ones(len(rows), bool)


def mask_duplicates(
    cluster: Cluster, segments: Sequence[Segment], contest: Contest, scratch: Scratch
) -> tuple[list[Segment], int]:
    """The segments as masked, and how many stored pages gave way to one of this ingest."""
    rows = sum(segment.entry.pages + segment.entry.reserved for segment in segments)
    buckets = math.ceil(max(rows, 1) / _BUCKET_ROWS)
    by_id = Shuffle(scratch, "by-id", len(segments), buckets)
    losers = Shuffle(scratch, "losers", buckets, len(segments))
    numbered = list(enumerate(segments))
    cluster.map("Matching ids", _send_ids, numbered, contest=contest, by_id=by_id)
    by_id.exchange(cluster)
    shared = {"by_id": by_id, "losers": losers, "version": contest.version}
    counts = cluster.map("Finding duplicates", _send_losers, range(buckets), **shared)
    lost, updated = np.sum(counts, axis=0).tolist()
    may_return = contest.mirror and any(segment.entry.reserved for segment in segments)
    if not (lost or contest.stale or may_return):
        return list(segments), 0
    losers.exchange(cluster)
    return cluster.map("Masking", _mask, numbered, contest=contest, losers=losers), updated


def count_restored(cluster: Cluster, old: Sequence[Segment], segments: Sequence[Segment]) -> int:
    """How many reserved rows are pages now. The first of the segments were the `old` ones."""
    pairs = [
        (before, now)
        for before, now in zip(old, segments, strict=False)
        if before.entry.reserved and before.entry.mask != now.entry.mask and not now.is_vacated
    ]
    return sum(cluster.map("Masking", _restored, pairs))


def _restored(pair: tuple[Segment, Segment]) -> int:
    return len(np.intersect1d(pair[0].reserved(), pair[1].live()))


def _send_ids(numbered: tuple[int, Segment], contest: Contest, by_id: Shuffle) -> None:
    number, segment = numbered
    rows = segment.live_or_reserved()
    is_current = contest.is_current(number, segment, rows) | (not contest.mirror)
    ids, is_page = segment.column("id_hash", rows), not segment.is_vacated
    content = segment.column("content_hash", rows) if is_page else ids
    values = (
        *ids.T,
        is_current,
        segment.column("version", rows),
        segment.column("captured", rows),
        np.full(len(rows), is_page),
        (content != ids).any(axis=1),
        *content.T,
        segment.column("record_hash" if is_page else "moved_to", rows),
        np.full(len(rows), number, np.int32),
        rows.astype(np.int32),
        ~np.isin(rows, segment.reserved()),
    )
    table = pa.table(list(values), names=(*_PRECEDENCE, "is_live"))
    by_id.write(number, table, ids[:, 1] % by_id.buckets)


def _send_losers(bucket: int, by_id: Shuffle, losers: Shuffle, version: int) -> tuple[int, int]:
    table = by_id.read(bucket)
    hashes = table["id0"].to_numpy()
    ordered = np.sort(hashes)
    table = table.filter(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    table = table.sort_by([(name, "ascending") for name in _PRECEDENCE])
    winner = _winners(table) if len(table) else np.arange(0)
    loses = winner != np.arange(len(table))
    is_page, is_live = (table[name].to_numpy() for name in ("is_page", "is_live"))
    is_new = table["version"].to_numpy() == version
    lost = table.filter(loses)
    losers.write(bucket, lost.select(["row"]), lost["segment"].to_numpy())
    return len(lost), int((loses & is_page & is_live & ~is_new & (is_page & is_new)[winner]).sum())


def _winners(table: pa.Table) -> Array:
    """For rows in order of precedence, where the winner of each one's id is."""
    id0, id1, is_current, version, captured = (table[name].to_numpy() for name in _PRECEDENCE[:5])
    id = np.cumsum(np.append(0, (id0[1:] != id0[:-1]) | (id1[1:] != id1[:-1])))
    differs = (np.diff(id) != 0) | (version[1:] != version[:-1]) | np.diff(is_current)
    best = np.flatnonzero(np.append(differs, True))  # of each id in each ingest
    # A capture without a time replaces all before it. After that the newest one wins.
    era = np.cumsum(captured[best] == NO_TIME)
    best = best[np.lexsort((captured[best], era, is_current[best], id[best]))]
    winners: Array = best[np.append(np.diff(id[best]) != 0, True)][id]
    return winners


def _mask(numbered: tuple[int, Segment], contest: Contest, losers: Shuffle) -> Segment:
    number, segment = numbered
    live, reserved = segment.live(), segment.reserved()
    lost = np.sort(losers.read(number)["row"].to_numpy())
    if contest.mirror:
        rows = segment.live_or_reserved()
        live = rows[contest.is_current(number, segment, rows)]
        reserved = np.intersect1d(live, lost)
    else:
        reserved = np.union1d(reserved[~np.isin(reserved, lost)], documents_among(segment, lost))
        stale = reserved[~contest.is_current(number, segment, reserved)]
        reserved = np.setdiff1d(reserved, documents_among(segment, stale))
    return segment.keeping(contest.stage, live[~np.isin(live, lost)], reserved, contest.views)
