"""Joins a selection to the corpus, which alone knows a page's content hash, tokens and row.

A ranking has no id hashes, so pages are matched by what both have: the id, URL and title.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.select.keys import bucket_of, count_earlier, hash_keys, keys_from_words
from dpu.engine.select.shards import Selection, Shard, buckets_for, is_small
from dpu.method.core.rows import Array
from dpu.pages.page import hash128, hashes_as_uint64
from dpu.pages.urls import address_of
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import Segment, segments_of
from dpu.store.ranking.pins import corpus_replaced_error

FEW_SEGMENTS = 100  # Their id hashes can be read in the time that a cluster takes to start.
_JOIN_COLUMNS = ("id", "url", "title")


def join_corpus(selection: Selection, corpus: Corpus) -> Selection:
    """Add the columns `content`, `tokens`, `segment` and `segment_row`."""
    if not selection.shards:
        return selection
    segments, numbered = list(enumerate(segments_of(corpus))), list(enumerate(selection.shards))
    executor = selection.executor(is_heavy=len(segments) > FEW_SEGMENTS)
    executor.check_visible([str(corpus.place)])
    # For few pages, only the corpus rows with their id hashes are read. That misses a page whose
    # URL is not valid Unicode, so the full join follows if any is missing.
    for is_filtered in (True, False) if is_small(selection.pages) else (False,):
        buckets = buckets_for(selection.pages if is_filtered else corpus.manifest.pages)
        selected, stored = (selection.shuffle(len(each), buckets) for each in (numbered, segments))
        found = selection.shuffle(buckets, len(numbered))
        hashes = executor.map(
            "Listing pages", _send_selected, numbered, to=selected, is_filtered=is_filtered
        )
        id_filter = executor.share(np.concatenate(hashes)) if is_filtered else None
        send_stored = light(_send_stored, corpus.place, mb=128)
        executor.map("Reading the corpus", send_stored, segments, id_filter=id_filter, to=stored)
        selected.exchange(executor)
        stored.exchange(executor)
        shuffles = {"selected": selected, "stored": stored, "to": found}
        if sum(executor.map("Joining", _match, range(buckets), **shuffles)) == selection.pages:
            found.exchange(executor)
            joined = executor.map("Noting tokens", _add_columns, numbered, found=found)
            return selection.with_shards(joined)
    raise corpus_replaced_error(corpus)


def _join_keys(names: Sequence[pa.Array]) -> pa.Array:
    texts = (each.cast(pa.large_string()).fill_null("") for each in names)
    joined = pc.binary_join_element_wise(*texts, pa.scalar("\0", pa.large_string()))
    return hash_keys(joined.to_pylist())


def _send_selected(numbered: tuple[int, Shard], to: Shuffle, is_filtered: bool) -> Array:
    """If `is_filtered`, return the high words of the id hashes that these pages may have."""
    number, shard = numbered
    ranked = shard.read_ranked()
    key = _join_keys([ranked[name] for name in _JOIN_COLUMNS])
    columns = {"key": key, "shard": np.full(len(key), number), "rank": ranked["rank"]}
    to.write(number, pa.table(columns), bucket_of(key, to.buckets))
    if not is_filtered:
        return np.empty(0, np.uint64)
    urls = ranked["url"].filter(pc.equal(ranked["id"], ranked["url"])).to_pylist()
    ids = {*map(str.strip, ranked["id"].to_pylist()), *map(address_of, urls)}
    return hashes_as_uint64([hash128(id) for id in ids if id is not None])[:, 0]


def _send_stored(numbered: tuple[int, Segment], id_filter: Array | None, to: Shuffle) -> None:
    number, segment = numbered
    rows = segment.live()
    if id_filter is not None:
        high = pa.array(segment.column("id_hash", rows)[:, 0])
        rows = rows[pc.is_in(high, pa.array(id_filter)).to_numpy(zero_copy_only=False)]
    if len(rows):
        content, tokens, *names = segment.corpus.together(
            *(partial(segment.column, name, rows) for name in ("content_hash", "tokens")),
            *(partial(segment.strings, name, rows) for name in _JOIN_COLUMNS),
        )
        key = _join_keys(names)
    else:  # This is so for most segments of a large corpus, which then cost no more reads.
        key, content, tokens = _join_keys([pa.nulls(0)]), np.empty(0), np.empty(0, np.uint32)
    columns = {
        "key": key,
        "content": keys_from_words(content),
        "tokens": tokens,
        "segment": np.full(len(rows), number),
        "segment_row": rows,
    }
    to.write(number, pa.table(columns), bucket_of(key, to.buckets))


def _match(bucket: int, selected: Shuffle, stored: Shuffle, to: Shuffle) -> int:
    wanted, rows = selected.read(bucket), stored.read(bucket).sort_by("key")
    first = pc.index_in(wanted["key"], rows["key"]).fill_null(len(rows)).to_numpy()
    # Two pages can look the same: one has an id that the other has only as its URL.
    at = first + count_earlier(wanted["key"].combine_chunks())
    wanted, rows = wanted.filter(at < len(rows)), rows.take(at[at < len(rows)])
    found = rows.drop_columns("key").append_column("rank", wanted["rank"])
    to.write(bucket, found, wanted["shard"].to_numpy())
    return int(pc.sum(pc.equal(wanted["key"], rows["key"]), min_count=0).as_py())


def _add_columns(numbered: tuple[int, Shard], found: Shuffle) -> Shard:
    number, shard = numbered
    added = found.read(number).sort_by("rank").drop_columns("rank")
    table = shard.read()
    columns = [*table.columns, *added.columns]
    return shard.write(pa.table(columns, [*table.column_names, *added.column_names]))
