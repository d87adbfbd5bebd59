"""Looks up lists of seeds on the cluster, by the rules of `dpu.seeds.matching`.

The same pass over the id hashes also measures a fit's samples. A sample is the pages whose id hash
is below a limit, so it is a prefix of every segment, and the same however they were ingested.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.scan.chunks import AnySegment, Chunk, DocumentSegment, SegmentRows, into_chunks
from dpu.method.core.rows import Array, present
from dpu.pages.page import hashes_as_uint64
from dpu.seeds.entries import Entry, Seed, SeedDocument, SeedList
from dpu.seeds.matching import (
    Excerpt,
    NameKeys,
    PageIndex,
    PageRef,
    SegmentSearch,
    WantedKeys,
    if_unambiguous,
)
from dpu.store.corpus.manifest import View
from dpu.store.corpus.segments import Segment


@dataclass(frozen=True)
class ListMatches:
    """The pages of the corpus that each entry of one list means."""

    pages: dict[Entry, list[PageRef]]
    misnamed: list[SeedDocument]  # The corpus lacks these, but has other pages under their ids.

    def unmatched(self) -> list[Entry]:
        return [entry for entry, pages in self.pages.items() if not pages]

    def with_fallbacks(self, fallbacks: Mapping[Entry, list[PageRef]]) -> Self:
        pages = {entry: found or fallbacks.get(entry, []) for entry, found in self.pages.items()}
        return type(self)(pages, [document for document in self.misnamed if not pages[document]])


@dataclass(frozen=True)
class SeedScan:
    matches: list[ListMatches]  # one for each list that was given
    samples: list[list[Chunk]]  # one for each size that was asked for


class _SegmentHits(NamedTuple):
    pages: list[PageRef]
    excerpts: dict[bytes, Excerpt]  # by id hash, of the pages that have a document's id
    sample_rows: list[int]  # how many of its pages each sample has


def scan_for_seeds(
    cluster: Cluster,
    segments: Sequence[Segment],
    lists: Sequence[SeedList],
    sample_sizes: Sequence[int],
    views: Mapping[str, View],
) -> SeedScan:
    """Match the lists by id, URL and content, and find samples of about these sizes."""
    keys = {entry: NameKeys.of(entry) for each in lists for entry in each.entries}
    batches = [batch for each in lists for batch in each.batches]
    wanted = WantedKeys.of((it.id for it in keys.values()), (it.url_key for it in keys.values()))
    if batches:
        contents = np.concatenate([batch.columns["content_hash"][:, 0] for batch in batches])
        wanted = wanted._replace(contents=contents)
    document_ids = [it.id for entry, it in keys.items() if isinstance(entry, SeedDocument)]
    given = {name for batch in batches for name in batch.views}
    dense = {name: view for name, view in views.items() if view.kind == "dense" and name in given}
    pages = sum(segment.entry.pages for segment in segments)
    limits = np.array([min(2**64 * size // pages, 2**64 - 1) for size in sample_sizes], np.uint64)

    hits = cluster.map(
        "Finding seeds",
        light(_scan_segment, segments[0].corpus),
        list(enumerate(segments)),
        wanted=cluster.share(wanted),
        document_ids=cluster.share(hashes_as_uint64(document_ids)[:, 0]),
        dense=dense,
        sample_limits=limits,
    )

    index = PageIndex(page for each in hits for page in each.pages)
    excerpts = {id: excerpt for each in hits for id, excerpt in each.excerpts.items()}
    samples = [
        into_chunks(map(SegmentRows, segments, (range(each.sample_rows[at]) for each in hits)))
        for at in range(len(sample_sizes))
    ]
    return SeedScan([_match_list(each, keys, index, excerpts, dense) for each in lists], samples)


def follow_redirects(
    cluster: Cluster, segments: Sequence[Segment], lists: Sequence[ListMatches]
) -> list[ListMatches]:
    """Give each unmatched entry the pages that its URL redirects to."""
    unmatched = (entry for each in lists for entry in each.unmatched())
    keys = {entry: key for entry in unmatched if (key := NameKeys.of(entry).url_key)}
    if not keys:
        return list(lists)
    wanted = cluster.share(np.array(list(keys.values()), np.uint64))
    numbered = [(n, segment) for n, segment in enumerate(segments) if segment.entry.aliases]
    targets: dict[int, set[PageRef]] = defaultdict(set)
    for pairs in cluster.map("Following redirects", _find_redirects, numbered, url_keys=wanted):
        for key, page in pairs:
            targets[key].add(page)
    found = {entry: if_unambiguous(targets[key]) for entry, key in keys.items()}
    return [each.with_fallbacks(found) for each in lists]


def _scan_segment(
    numbered: tuple[int, Segment],
    wanted: WantedKeys,
    document_ids: Array,
    dense: Mapping[str, View],
    sample_limits: Array,
) -> _SegmentHits:
    search = SegmentSearch(*numbered)
    has_document_id = np.isin(search.id_hashes[:, 0], document_ids)
    ids = (id.tobytes() for id in search.id_hashes[has_document_id].astype(">u8"))
    excerpts = _read_excerpts(numbered[1], search.rows[has_document_id], dense)
    sample_rows = np.searchsorted(search.id_hashes[:, 0], sample_limits, side="right").tolist()
    return _SegmentHits(search.find(wanted), dict(zip(ids, excerpts, strict=True)), sample_rows)


def _find_redirects(numbered: tuple[int, Segment], url_keys: Array) -> list[tuple[int, PageRef]]:
    return SegmentSearch(*numbered).find_redirects(url_keys)


def _match_list(
    seeds: SeedList,
    keys: Mapping[Entry, NameKeys],
    index: PageIndex,
    stored: Mapping[bytes, Excerpt],
    dense: Mapping[str, View],
) -> ListMatches:
    contents = [batch.columns["content_hash"].astype(">u8") for batch in seeds.batches]
    excerpts = [_read_excerpts(it, it.live(), dense) for it in map(DocumentSegment, seeds.batches)]
    pages: dict[Entry, list[PageRef]] = {}
    unmatched: dict[SeedDocument, bytes] = {}  # with its content hash
    for entry in seeds.entries:
        if isinstance(entry, Seed):
            pages[entry] = index.match_seed(entry, keys[entry])
            continue
        batch, row = seeds.rows[entry]
        content = contents[batch][row].tobytes()
        pages[entry] = index.match_document(keys[entry], content, excerpts[batch][row], stored)
        if not pages[entry]:
            unmatched[entry] = content
    # The other documents go by content. Of several copies, take one that the list names anyway.
    named = sorted({page for each in pages.values() for page in each}, reverse=True)
    by_content = index.by_content | {page.content_hash: page for page in named}
    pages |= {entry: [by_content[it]] for entry, it in unmatched.items() if it in by_content}
    misnamed = [each for each in unmatched if not pages[each] and keys[each].id in index.by_id]
    return ListMatches(pages, misnamed)


def _read_excerpts(segment: AnySegment, rows: Array, dense: Mapping[str, View]) -> list[Excerpt]:
    if not len(rows):
        return []
    views = {name: segment.view(name, view, rows) for name, view in dense.items()}
    has_view = {name: present(vectors) for name, vectors in views.items()}
    return [
        Excerpt(snippet, {name: views[name][at] for name in views if has_view[name][at]})
        for at, snippet in enumerate(segment.strings("snippet", rows).to_pylist())
    ]
