"""Gives each page its aliases: the addresses that lead to it by permanent redirects.

A page's canonical link counts as a redirect to the address that it names if that has a page, and
otherwise as a redirect from that address.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dpu.engine.ingest.draft import Draft
from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.segments import Segment

MAX_HOPS = 5
# To one address. Some sites name their front page as every page's canonical address.
_MAX_CANONICAL_LINKS = 5
_BUCKET_ROWS = 2_000_000


def follow_redirects(
    cluster: Cluster, segments: list[Segment], deletions: Deletions, draft: Draft
) -> list[Segment]:
    """Walk back from the pages, one hop a round, so that a loop of redirects leads nowhere."""
    scratch, numbered = draft.scratch, list(enumerate(segments))
    vacated = [each for each in segments if each.is_vacated and each.entry.pages]
    with_canonical = [each for each in segments if "canonical" in each.entry.columns]
    if not vacated and not with_canonical and not any(each.entry.aliases for each in segments):
        return segments
    buckets = math.ceil(max(sum(each.entry.pages for each in segments), 1) / _BUCKET_ROWS)
    found: list[Shuffle] = []
    moves = Shuffle(scratch, "moves", len(vacated) + buckets * bool(with_canonical), buckets)
    given = {"deletions": cluster.share(deletions), "to": moves}
    send_moves = light(_send_moves, draft.corpus)
    moved = cluster.map("Listing redirects", send_moves, list(enumerate(vacated)), **given)
    if any(moved) or with_canonical:
        ends = Shuffle(scratch, "ends", len(segments), buckets)
        cluster.map("Listing addresses", light(_send_pages, draft.corpus), numbered, to=ends)
        ends.exchange(cluster)
        if with_canonical:
            canonicals = Shuffle(scratch, "canonicals", len(with_canonical), buckets)
            tasks = list(enumerate(with_canonical))
            send_canonicals = light(_send_canonicals, draft.corpus)
            cluster.map("Listing redirects", send_canonicals, tasks, to=canonicals)
            canonicals.exchange(cluster)
            shared = {"canonicals": canonicals, "pages": ends, "to": moves}
            cluster.map("Listing redirects", _canonicals_to_moves, range(buckets), **shared)
        moves.exchange(cluster)
        for hop in range(MAX_HOPS):
            starts = Shuffle(scratch, f"starts-{hop}", buckets, buckets)
            aliases = Shuffle(scratch, f"aliases-{hop}", buckets, len(segments))
            shuffles = {"moves": moves, "ends": ends, "starts": starts, "aliases": aliases}
            if not any(cluster.map("Following redirects", _follow_hop, range(buckets), **shuffles)):
                break
            aliases.exchange(cluster)
            found.append(aliases)
            ends = starts
            ends.exchange(cluster)
    store = light(_store_aliases, draft.corpus)
    return cluster.map(
        "Storing aliases", store, numbered, found=found, staging_dir=draft.staging_dir
    )


def _send_moves(numbered: tuple[int, Segment], deletions: Deletions, to: Shuffle) -> int:
    number, segment = numbered
    # A deleted URL leads nowhere. Its page is erased, so an outdated redirect could win there.
    live = segment.live()
    rows = np.setdiff1d(live, deletions.rows_in(segment, live))
    start, end = (segment.column(name, rows) for name in ("url_key", "moved_to"))
    moves = (end != 0) & (end != start)  # A move to `https` or to a final slash keeps the key.
    to.write(number, pa.table({"start": start, "end": end}).filter(moves), end[moves] % to.buckets)
    return int(moves.sum())


def _send_canonicals(numbered: tuple[int, Segment], to: Shuffle) -> None:
    number, segment = numbered
    own, named = (segment.column(name, segment.live()) for name in ("url_key", "canonical"))
    own, named = own[named != 0], named[named != 0]
    to.write(number, pa.table({"own": own, "named": named}), named % to.buckets)


def _canonicals_to_moves(bucket: int, canonicals: Shuffle, pages: Shuffle, to: Shuffle) -> None:
    own, named = (column.to_numpy() for column in canonicals.read(bucket).select(["own", "named"]))
    _, which, counts = np.unique(named, return_inverse=True, return_counts=True)
    own, named = (each[counts[which] <= _MAX_CANONICAL_LINKS] for each in (own, named))
    has_page = np.isin(named, pages.read(bucket)["key"].to_numpy())
    start, end = np.where(has_page, own, named), np.where(has_page, named, own)
    writer = to.writers - canonicals.buckets + bucket
    to.write(writer, pa.table({"start": start, "end": end}), end % to.buckets)


def _send_pages(numbered: tuple[int, Segment], to: Shuffle) -> None:
    number, segment = numbered
    rows = np.arange(0) if segment.is_vacated else segment.live()
    keys = segment.column("url_key", rows)
    table = pa.table({"key": keys, "segment": np.full(len(rows), number), "row": rows})
    to.write(number, table.filter(keys != 0), keys[keys != 0] % to.buckets)


def _follow_hop(
    bucket: int, moves: Shuffle, ends: Shuffle, starts: Shuffle, aliases: Shuffle
) -> int:
    """Find the addresses that move to those reached so far. They are the next round's ends."""
    edges, reached = moves.read(bucket), ends.read(bucket)
    pairs = np.unique(np.column_stack([edges[n].to_numpy() for n in ("end", "start")]), axis=0)
    keys = reached["key"].to_numpy()
    first, last = (np.searchsorted(pairs[:, 0], keys, side) for side in ("left", "right"))
    which = np.repeat(np.arange(len(keys)), last - first)
    within = np.arange(len(which)) - np.searchsorted(which, which)
    origins: Array = pairs[first[which] + within, 1]
    table = reached.take(which).set_column(0, "key", pa.array(origins))
    starts.write(bucket, table, origins % starts.buckets)
    aliases.write(bucket, table, table["segment"].to_numpy())
    return len(table)


def _store_aliases(
    numbered: tuple[int, Segment], found: Sequence[Shuffle], staging_dir: Place
) -> Segment:
    number, segment = numbered
    pairs = np.empty((0, 2), np.uint64)
    for table in (hop.read(number) for hop in found):
        columns = [table[name].to_numpy().astype(np.uint64) for name in ("row", "key")]
        pairs = np.unique(np.vstack([pairs, np.column_stack(columns)]), axis=0)
    every = np.arange(segment.entry.rows)
    rows, keys = pairs[:, 0].astype(np.int64), pairs[:, 1]
    if len(rows):
        is_other = keys != segment.column("url_key", every)[rows]
        rows, keys = rows[is_other], keys[is_other]
    is_same = all(map(np.array_equal, (rows, keys), segment.aliases(every)))
    return segment if is_same else segment.write_aliases(staging_dir, rows, keys)
