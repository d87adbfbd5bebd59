"""Joins the files that are there now with those that the stored rows came from.

That finds the documents of a folder which need no reading, and the rows that a mirror must drop.
A folder's documents are as many as its rows, so the join runs on the cluster.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dpu.engine.changes import Changes
from dpu.engine.cluster import Cluster
from dpu.engine.roots import DOCUMENTS
from dpu.engine.shuffle import Shuffle
from dpu.engine.sources import FILE_COST, Listing, origin_key, source_key
from dpu.method.rows import Array
from dpu.pages.readers.documents import address_in
from dpu.pages.readers.files import format_of
from dpu.store.place import unique_name
from dpu.store.scratch import Scratch
from dpu.store.segments import SOURCE_STRINGS, Segment

_BUCKET_FILES = 2_000_000
_LISTINGS_IN_A_TASK = 64


@dataclass(frozen=True)
class Stale:
    """Tells a task which of an old segment's files are gone or have changed."""

    shuffle: Shuffle

    def among(self, number: int, segment: Segment, rows: Array) -> Array:
        if number >= self.shuffle.buckets or not len(rows):
            return np.zeros(len(rows), bool)
        files = self.shuffle.read(number)["item"].to_numpy()
        return np.isin(segment.column("source", rows) if len(files) else rows, files)


class Origins(NamedTuple):
    listings: list[Listing]  # less the documents that are stored
    unchanged: int  # the number of those
    stale: Stale | None  # outside a mirror, it knows only of the folders that have changed


def match_origins(
    cluster: Cluster, old: Sequence[Segment], changes: Changes, scratch: Scratch, *, mirror: bool
) -> Origins:
    sifted = [each for each in changes.listings if each.source in changes.trusted]
    if not old or not (sifted or (mirror and (changes.changed or changes.gone))):
        return Origins(changes.listings, 0, None)
    groups, others = _grouped(sifted), _grouped(changes.unchanged_listings)
    below = ("",) if mirror else tuple({source_key(address_in(e.folder, "")) for e in sifted})
    files = [origin_key(file.path, file.fingerprint) for file in changes.unchanged_files]
    documents = sum(each.size for group in (*groups, *others) for each in group) // FILE_COST
    buckets = math.ceil((documents + len(files) + 1) / _BUCKET_FILES)
    stored = Shuffle(scratch, "stored-files", len(old), buckets)
    there = Shuffle(scratch, "found-files", len(groups) + len(others) + 1, buckets)
    unread = Shuffle(scratch, "unread-files", buckets, len(groups) + len(others) + 1)
    stale = Shuffle(scratch, "stale-files", buckets, len(old))

    cluster.map("Listing stored files", _send_stored, list(enumerate(old)), below=below, to=stored)
    cluster.map("Listing documents", _send_listed, list(enumerate(groups + others)), to=there)
    _send(there.writers - 1, np.array(files, np.uint64), np.arange(len(files)), there)
    stored.exchange(cluster)
    there.exchange(cluster)
    shuffles = {"stored": stored, "there": there, "unread": unread, "stale": stale}
    cluster.map("Comparing files", _compare, range(buckets), **shuffles)
    unread.exchange(cluster)
    stale.exchange(cluster)
    left = cluster.map("Sifting documents", _sift, list(enumerate(groups)), unread=unread)
    listings = [each for each in changes.listings if each.source not in changes.trusted]
    listings += [each for group, _ in left for each in group]
    return Origins(listings, sum(unchanged for _, unchanged in left), Stale(stale))


def documents_among(segment: Segment, rows: Array) -> Array:
    """The rows that are a file each."""
    if not len(rows):
        return rows
    used, source = np.unique(segment.column("source", rows), return_inverse=True)
    addresses = segment.strings("source_address", used.astype(np.int64)).to_pylist()
    documents: Array = rows[np.array([format_of(each) in DOCUMENTS for each in addresses])[source]]
    return documents


def _grouped(listings: Sequence[Listing]) -> list[Sequence[Listing]]:
    starts = range(0, len(listings), _LISTINGS_IN_A_TASK)
    return [listings[start : start + _LISTINGS_IN_A_TASK] for start in starts]


def _send(writer: int, keys: Array, items: Array, to: Shuffle) -> None:
    columns = {"key": keys, "writer": np.full(len(keys), writer), "item": items.astype(np.int64)}
    to.write(writer, pa.table(columns), keys % to.buckets)


def _send_stored(numbered: tuple[int, Segment], below: tuple[str, ...], to: Shuffle) -> None:
    number, segment = numbered
    used = np.unique(segment.column("source", segment.live_or_reserved()))
    parts = (segment.strings(name, used.astype(np.int64)).to_pylist() for name in SOURCE_STRINGS)
    files = zip(*parts, strict=True)
    keys = np.array([origin_key(*f) if f[0].startswith(below) else 0 for f in files], np.uint64)
    _send(number, keys[keys != 0], used[keys != 0], to)


def _send_listed(numbered: tuple[int, Sequence[Listing]], to: Shuffle) -> None:
    number, listings = numbered
    keys = np.concatenate([to.scratch.read(each.name, 0)["origin"].to_numpy() for each in listings])
    _send(number, keys, np.arange(len(keys)), to)


def _compare(bucket: int, stored: Shuffle, there: Shuffle, unread: Shuffle, stale: Shuffle) -> None:
    had, have = stored.read(bucket), there.read(bucket)
    for table, other, to in ((have, had, unread), (had, have, stale)):
        alone = table.filter(~np.isin(table["key"].to_numpy(), other["key"].to_numpy()))
        to.write(bucket, alone.select(["item"]), alone["writer"].to_numpy())


def _sift(numbered: tuple[int, Sequence[Listing]], unread: Shuffle) -> tuple[list[Listing], int]:
    number, listings = numbered
    wanted, first, left = np.sort(unread.read(number)["item"].to_numpy()), 0, []
    for listing in listings:
        whole = unread.scratch.read(listing.name, 0)
        start, stop = np.searchsorted(wanted, [first, first + len(whole)])
        rows, first = whole.take(wanted[start:stop] - first), first + len(whole)
        if len(rows):
            unread.scratch.write(name := f"listing-{unique_name()}", [rows])
            left.append(replace(listing, name=name, size=int(rows["cost"].to_numpy().sum())))
    return left, first - len(wanted)
