"""Updates the `anchors` view, which sums for each page the terms of the links that point to it.

A fresh page, one that is new or has other aliases, gets the sum over all live links to it. Any
other page keeps its sums, plus the links of the pages that came, less those of the ones that went.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dpu.engine.ingest.draft import Draft, OldSegments
from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.pages.features.extract import WEB_VIEWS
from dpu.pages.features.tokens import MAX_COUNT
from dpu.store.corpus.segments import ANCHORS, Segment

# A page keeps its commonest anchor terms, so that the web's hubs cannot swell their chunk.
MAX_TERMS = 1_000
_BUCKET_LINKS = 1_000_000
_MAX_FRESH_PAGES = 4_000_000  # Every task holds their keys. With more, all sums are redone.
_DIM = WEB_VIEWS[ANCHORS]


@dataclass(frozen=True)
class _SegmentChange:
    """A segment as it is now and as it was before this ingest."""

    now: Segment
    before: Segment | None  # None if all its pages are fresh

    def fresh(self) -> Array:
        live = self.now.live()
        if self.before is None:
            return live
        fresh = live[~np.isin(live, self.before.live())]
        if self.before.entry.aliases == self.now.entry.aliases:
            return fresh
        old, new = (set(zip(*each.aliases(live), strict=True)) for each in (self.before, self.now))
        return np.union1d(fresh, np.array([row for row, _ in old ^ new], np.int64))

    def addresses(self, rows: Array) -> tuple[Array, Array]:
        """Return the rows and the URL keys, in pairs, by which links find any of these rows."""
        keys, (at, aliases) = self.now.column("url_key", rows), self.now.aliases(rows)
        return np.append(rows[keys != 0], at), np.append(keys[keys != 0], aliases)


def join_anchors(
    cluster: Cluster, segments: list[Segment], old: OldSegments, draft: Draft
) -> list[Segment]:
    """Return the segments with the anchors that the pages which are live now give them."""
    if not any(each.entry.links or each.entry.anchors for each in segments):
        return segments
    arrived = sum(each.entry.pages for each in segments if each not in old)
    stayed = sum(each.entry.pages for each in segments if each in old and not each.is_vacated)
    can_add = all(each.entry.excess is not None or not each.entry.anchors for each in old)
    is_partial = can_add and arrived < min(stayed, _MAX_FRESH_PAGES)
    changes = [
        _SegmentChange(each, old.original(each) if is_partial else None)
        for each in segments
        if not each.is_vacated
    ]
    keys = cluster.submit_each(light(_fresh_keys, draft.corpus), changes) if is_partial else []
    fresh = cluster.submit(_union, keys) if is_partial else None

    buckets = math.ceil(sum(s.entry.links + s.entry.pages for s in segments) / _BUCKET_LINKS)
    links = Shuffle(draft.scratch, "links", len(changes), buckets)
    pages = Shuffle(draft.scratch, "pages", len(changes), buckets)
    matched = Shuffle(draft.scratch, "matched", buckets, len(changes))
    numbered = list(enumerate(changes))
    cluster.map("Sending links", _send_links, numbered, fresh_keys=fresh, links=links, pages=pages)
    links.exchange(cluster)
    pages.exchange(cluster)
    cluster.map("Joining links", _join, range(buckets), links=links, pages=pages, matched=matched)
    matched.exchange(cluster)
    stored = cluster.map(
        "Storing anchors", _store_anchors, numbered, matched=matched, staging_dir=draft.staging_dir
    )
    by_path = {each.entry.path: each for each in stored}
    return [by_path.get(each.entry.path, each) for each in segments]


def _fresh_keys(change: _SegmentChange) -> Array:
    return change.addresses(change.fresh())[1]


def _union(keys: Sequence[Array]) -> pa.Array:
    return pa.array(np.unique(np.concatenate(keys)))


def _send_links(
    numbered: tuple[int, _SegmentChange],
    fresh_keys: pa.Array | None,
    links: Shuffle,
    pages: Shuffle,
) -> None:
    """Send totals under `key` and count deltas under `~key`, so that one join serves both."""
    writer, change = numbered
    segment, live = change.now, change.now.live()
    before = change.before.live() if change.before else live[:0]
    rows, keys = change.addresses(live)
    keys = np.where(np.isin(rows, change.fresh()), keys, ~keys)
    table = pa.table({"key": keys, "segment": np.full(len(rows), writer), "row": rows})
    pages.write(writer, table, keys % pages.buckets)

    rows, targets, terms = segment.links(np.setxor1d(live, before, True), _DIM, to=fresh_keys)
    is_live, terms = np.isin(rows, live), terms.astype(np.int64)
    parts = [(targets[is_live], terms[is_live])]
    if fresh_keys is not None:
        terms.data *= np.repeat(is_live.astype(int) - np.isin(rows, before), np.diff(terms.indptr))
        parts.append((~targets, terms))
    # Adding up first sends a site's menu once for the segment, not once for each page.
    distinct, target = np.unique(np.concatenate([keys for keys, _ in parts]), return_inverse=True)
    entries = sparse.vstack([terms for _, terms in parts], format="csr").tocoo()
    sums = _add_up(target[entries.row], entries.col, entries.data, len(distinct)).tocoo()
    keys = distinct[sums.row]
    table = pa.table({"key": keys, "term": sums.col.astype(np.int32), "count": sums.data})
    links.write(writer, table, keys % links.buckets)


def _join(bucket: int, links: Shuffle, pages: Shuffle, matched: Shuffle) -> None:
    here, incoming = pages.read(bucket), links.read(bucket)
    keys, key_of_page = np.unique(here["key"].to_numpy(), return_inverse=True)
    incoming = incoming.filter(pc.is_in(incoming["key"], pa.array(keys)))
    key, term, count = (incoming[name].to_numpy() for name in ("key", "term", "count"))
    entries = _add_up(np.searchsorted(keys, key), term, count, len(keys))[key_of_page].tocoo()
    rows = here["row"].to_numpy()[entries.row].astype(np.int32)
    table = pa.table({"row": rows, "term": entries.col.astype(np.int32), "count": entries.data})
    matched.write(bucket, table, here["segment"].to_numpy()[entries.row])


def _store_anchors(
    numbered: tuple[int, _SegmentChange], matched: Shuffle, staging_dir: Place
) -> Segment:
    bucket, change = numbered
    segment, table, fresh = change.now, matched.read(bucket), change.fresh()
    parts = [tuple(table[name].to_numpy() for name in ("row", "term", "count"))]
    if change.before is not None:
        if not len(table) and not len(fresh):
            return segment
        kept = np.setdiff1d(segment.live(), fresh, assume_unique=True)
        old = (part.tocoo() for part in segment.anchor_sums(_DIM, kept))
        parts += [(kept[part.row], part.col, part.data) for part in old]
    rows, terms, counts = map(np.concatenate, zip(*parts, strict=True))
    return segment.write_anchors(
        staging_dir, *_apply_limits(_add_up(rows, terms, counts, segment.entry.rows))
    )


def _add_up(rows: Array, terms: Array, counts: Array, size: int) -> sparse.csr_array:
    sums = sparse.csr_array((counts.astype(np.int64), (rows, terms)), shape=(size, _DIM))
    sums.eliminate_zeros()
    return sums


def _apply_limits(sums: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Split the sums into the view and its excess, which is kept so links can be subtracted."""
    view, excess = sums.copy(), sums.copy()
    view.data = np.minimum(view.data, MAX_COUNT).astype(np.uint16)
    for row in np.flatnonzero(np.diff(view.indptr) > MAX_TERMS):
        values = view.data[view.indptr[row] : view.indptr[row + 1]]
        values[np.argsort(values, kind="stable")[:-MAX_TERMS]] = 0
    excess.data -= view.data
    view.eliminate_zeros()
    excess.eliminate_zeros()
    return view, excess
