"""Joins the files that are there now with those that the stored rows came from.

That finds the stale rows, whose files have changed or gone, and the documents of a folder that
need no reading. A folder has a document for each of its rows, so the join runs on the cluster.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpu.engine.ingest.diff import SourceDiff
from dpu.engine.ingest.draft import OldSegments
from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.sources.discover import FILE_COST, Listing, origin_key, source_key
from dpu.io.place import unique_name
from dpu.method.core.rows import Array
from dpu.pages.readers.documents import address_in
from dpu.store.corpus.segments import SOURCE_STRINGS, Segment
from dpu.store.scratch import Scratch

_BUCKET_FILES = 2_000_000
_LISTINGS_PER_TASK = 64


@dataclass(frozen=True)
class StaleRows:
    """Tells a task which of an old segment's rows come from files that have changed or gone."""

    shuffle: Shuffle | None = None  # None if no row is stale
    buckets: Mapping[str, int] = field(default_factory=dict)  # by the path of each old segment

    def mark(self, segment: Segment, rows: Array) -> tuple[Array, Array]:
        """Mark the rows that are stale, and those of them that were read again under other ids."""
        bucket = self.buckets.get(segment.entry.path) if len(rows) else None
        if bucket is None or not (self.shuffle and len(files := self.shuffle.read(bucket))):
            return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        source, stale = segment.column("source", rows), files["item"].to_numpy()
        return np.isin(source, stale), np.isin(source, stale[files["is_renumbered"].to_numpy()])


class FileComparison(NamedTuple):
    listings: list[Listing]  # the documents to read: those found, less those that are stored
    unchanged: int  # the number of documents that are stored
    stale: StaleRows


@dataclass(frozen=True)
class _Scope:
    """The stored files that the join judges. The rows of any other file are never stale."""

    folders: tuple[str, ...]
    files: frozenset[str] = frozenset()
    spared: frozenset[str] = frozenset()  # files of many pages, even if they are in those folders

    def __contains__(self, address: str) -> bool:
        return address in self.files or (
            address.startswith(self.folders) and address not in self.spared
        )


def compare_files(
    cluster: Cluster, old: OldSegments, diff: SourceDiff, scratch: Scratch
) -> FileComparison:
    """Find the stale rows and the unread documents, by a key for each state of each file."""
    judges_all = diff.retention.drops_departed
    if not old or diff.is_empty or not (judges_all or diff.changed or diff.listings):
        return FileComparison(diff.listings, 0, StaleRows())
    folders = tuple({source_key(address_in(each.folder, "")) for each in diff.listings})
    changed = frozenset({*diff.changed, *diff.renamed})
    scope = _Scope(("",)) if judges_all else _Scope(folders, changed, frozenset(diff.stored))
    renumbered = diff.renumbered
    trusted = _batch([each for each in diff.listings if each.source in diff.trusted])
    batches = trusted + _batch(diff.unchanged_listings)
    batches += _batch([each for each in diff.listings if each.source in renumbered])
    files = diff.unchanged_files + [it for it in diff.files if source_key(it.path) in renumbered]
    documents = sum(each.size for batch in batches for each in batch) // FILE_COST
    buckets = math.ceil((documents + len(files) + 1) / _BUCKET_FILES)
    stored = Shuffle(scratch, "stored-files", len(old), buckets)
    found = Shuffle(scratch, "found-files", len(batches) + 1, buckets)
    unread = Shuffle(scratch, "unread-files", buckets, len(batches) + 1)
    stale = Shuffle(scratch, "stale-files", buckets, len(old))

    shared = {"scope": cluster.share(scope), "to": stored}
    send_stored = light(_send_stored, scratch.place)
    cluster.map("Listing stored files", send_stored, list(enumerate(old)), **shared)
    tasks = [(n, each, each[0].source in renumbered) for n, each in enumerate(batches)]
    cluster.map("Listing documents", _send_documents, tasks, to=found)
    # The files of many pages are few, so this process sends them, as the last writer.
    keys = np.array([origin_key(file.path, file.fingerprint) for file in files], np.uint64)
    items = np.arange(len(files))
    _send(len(batches), keys, items, found, items >= len(diff.unchanged_files))
    stored.exchange(cluster)
    found.exchange(cluster)
    shuffles = {"stored": stored, "found": found, "unread": unread, "stale": stale}
    cluster.map("Comparing files", _compare, range(buckets), **shuffles)
    unread.exchange(cluster)
    stale.exchange(cluster)
    left = cluster.map("Sifting documents", _keep_unread, list(enumerate(trusted)), unread=unread)
    listings = [each for each in diff.listings if each.source not in diff.trusted]
    listings += [each for batch, _ in left for each in batch]
    stale_rows = StaleRows(stale, {each.entry.path: number for number, each in enumerate(old)})
    return FileComparison(listings, sum(unchanged for _, unchanged in left), stale_rows)


def _batch(listings: Sequence[Listing]) -> list[Sequence[Listing]]:
    starts = range(0, len(listings), _LISTINGS_PER_TASK)
    return [listings[start : start + _LISTINGS_PER_TASK] for start in starts]


def _send(
    writer: int, keys: Array, items: Array, to: Shuffle, is_renumbered: Array | bool = False
) -> None:
    columns = {"key": keys, "writer": np.full(len(keys), writer), "item": items.astype(np.int64)}
    columns["is_renumbered"] = np.broadcast_to(is_renumbered, len(keys)).copy()
    to.write(writer, pa.table(columns), keys % to.buckets)


def _send_stored(numbered: tuple[int, Segment], scope: _Scope, to: Shuffle) -> None:
    number, segment = numbered
    used = np.unique(segment.column("source", segment.live_or_reserved()))
    parts = (segment.strings(name, used.astype(np.int64)).to_pylist() for name in SOURCE_STRINGS)
    files = zip(*parts, strict=True)
    keys = np.array([origin_key(*f) if f[0] in scope else 0 for f in files], np.uint64)
    _send(number, keys[keys != 0], used[keys != 0], to)


def _send_documents(task: tuple[int, Sequence[Listing], bool], to: Shuffle) -> None:
    number, listings, is_renumbered = task
    keys = np.concatenate([to.scratch.read(each.name, 0)["origin"].to_numpy() for each in listings])
    _send(number, keys, np.arange(len(keys)), to, is_renumbered)


def _compare(bucket: int, stored: Shuffle, found: Shuffle, unread: Shuffle, stale: Shuffle) -> None:
    had, have = stored.read(bucket), found.read(bucket)
    old, new = had["key"].to_numpy(), have["key"].to_numpy()
    is_renumbered = have["is_renumbered"].to_numpy()
    lacking = have.filter(~np.isin(new, old))
    unread.write(bucket, lacking.select(["item"]), lacking["writer"].to_numpy())
    is_stale = ~np.isin(old, new[~is_renumbered])
    files = pa.table({"item": had["item"], "is_renumbered": np.isin(old, new[is_renumbered])})
    stale.write(bucket, files.filter(is_stale), had["writer"].to_numpy()[is_stale])


def _keep_unread(task: tuple[int, Sequence[Listing]], unread: Shuffle) -> tuple[list[Listing], int]:
    """Return the listings without their stored documents, and the number of those."""
    number, listings = task
    wanted, first, left = np.sort(unread.read(number)["item"].to_numpy()), 0, []
    for listing in listings:
        whole = unread.scratch.read(listing.name, 0)
        start, stop = np.searchsorted(wanted, [first, first + len(whole)])
        rows, first = whole.take(wanted[start:stop] - first), first + len(whole)
        if len(rows):
            unread.scratch.write(name := f"listing-{unique_name()}", [rows])
            left.append(replace(listing, name=name, size=int(rows["cost"].to_numpy().sum())))
    return left, first - len(wanted)
