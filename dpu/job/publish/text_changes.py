"""Compares the texts of two versions of a corpus, on a sample of the pages, for the guards.

It finds pages that have lost most of their text, and pages that have collapsed into one text, as
they do behind a bot wall or an error page. Such pages are seldom identical, since they have a
request's id, a time or their own address. So a group of near copies is defined by a core of terms:
its members have nearly all of the core, and little else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.method.core.rows import Array, csr, stack
from dpu.pages.features.extract import WEB_VIEWS
from dpu.pages.urls import host_of
from dpu.store.corpus.manifest import Corpus, View
from dpu.store.corpus.segments import Segment, segments_of

_SAMPLE_PAGES = 32_768
_TEXT = View(kind="sparse", dim=WEB_VIEWS["text"])
_MIN_TOKENS = 10  # A shorter page is not counted as having lost its text.
# So many pages must be affected to count: in general, on one host, and as new copies in a top.
_MIN_AFFECTED, _MIN_AFFECTED_ON_HOST, _MIN_COPIES_IN_TOP = 5, 10, 3
# In a crawl of thousands of hosts, some small one is broken every night.
_MIN_HOST_SHARE = 0.002

_SKETCH_TERMS = 256
_MIN_GROUP = 3
_MAX_GROUPS_PER_BAND = 32
# Odd multipliers, which make two bands of three MinHashes each.
_MINHASH_BANDS = np.random.default_rng(0).integers(2**62, size=(2, 3), dtype=np.uint64) * 2 + 1
_CORE_TERM_SHARE = 0.6  # A term is in a group's core if this share of its pages have it.
_MIN_CORE_COVERAGE = 0.9
_MIN_CORE_TERMS = 3  # With fewer, a member must have no other term.
_MAX_OTHER_TERMS, _MAX_OTHER_TERMS_SHARE = 8, 0.25  # A member may have the larger of the two.


class PageSubset(NamedTuple):
    """Some pages to look at by themselves, such as the top of a ranking."""

    label: str
    keys: Array  # the high words of their id hashes
    seed_set: str | None = None


class AffectedShare(NamedTuple):
    """The share of pages with one kind of damage, in the part of the corpus that is worst hit."""

    share: float = 0
    among: str = ""  # such as "the pages of a.example"
    example: str = ""  # an id
    seed_set: str | None = None  # if that part is the top of a ranking


class TextChanges(NamedTuple):
    shrunk: AffectedShare = AffectedShare()  # pages that have lost most of their text
    collapsed: AffectedShare = AffectedShare()  # pages that have become one text
    copies: AffectedShare = AffectedShare()  # new pages that are all one text


@dataclass(frozen=True, eq=False)
class _Sketches:
    """Which terms each page has, among the buckets below its cutoff."""

    terms: sparse.csr_array
    cutoffs: Array

    @classmethod
    def of(cls, counts: sparse.csr_array) -> Self:
        """Keep about 256 terms of a long page. Buckets are hashes, so the lowest are a sample."""
        sizes, dim = np.diff(counts.indptr), counts.shape[1]
        sizes = np.maximum(sizes, _SKETCH_TERMS).astype(np.int64)
        cutoffs = (dim * _SKETCH_TERMS // sizes).astype(np.int32)
        return cls(_terms_below(counts, cutoffs), cutoffs)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.terms[rows], self.cutoffs[rows])


@dataclass(frozen=True, eq=False)
class _TextSample:
    key: Array  # the high word of the id hash
    content: Array
    tokens: Array
    id: Array
    host: Array
    texts: _Sketches

    @classmethod
    def concatenate(cls, parts: Sequence["_TextSample"]) -> "_TextSample":
        terms = stack([part.texts.terms for part in parts])
        texts = _Sketches(terms, np.concatenate([part.texts.cutoffs for part in parts]))
        columns = zip(
            *((it.key, it.content, it.tokens, it.id, it.host) for it in parts), strict=True
        )
        key, content, tokens, id, host = map(np.concatenate, columns)
        return cls(key, content, tokens, id, host, texts)


def compare_texts(
    cluster: Cluster, before: Corpus | None, now: Corpus, tops: Sequence[PageSubset]
) -> TextChanges:
    """Measure the damage in the sample, in each of `tops` and on each host; keep the worst."""
    versions = [now] if before is None else [now, before]
    if not any("text" in each.manifest.views for each in versions):
        return TextChanges()
    if before and before.manifest.segments == now.manifest.segments:
        return TextChanges()
    limit = min(2**64 * _SAMPLE_PAGES // max(each.manifest.pages for each in versions), 2**64 - 1)
    wanted = cluster.share(np.concatenate([np.empty(0, np.uint64), *(top.keys for top in tops)]))
    sample = light(_sample, now.place)
    samples = [
        cluster.submit_each(sample, segments_of(each), limit=np.uint64(limit), wanted=wanted)
        for each in versions
    ]
    compared = cluster.submit(_compare, samples, np.uint64(limit), cluster.share(tops))
    changes: TextChanges = cluster.gather("Comparing texts", [compared])[0]
    return changes


def _sample(segment: Segment, limit: np.uint64, wanted: Array) -> _TextSample:
    keys = segment.column("id_hash", live := segment.live())[:, 0]
    rows = live[is_taken := (keys <= limit) | np.isin(keys, wanted)]
    ids, urls = (segment.strings(name, rows).to_pylist() for name in ("id", "url"))
    # Read together, the sample's prefix and the few rows after it could span the whole view.
    parts = np.split(rows, [np.searchsorted(keys, limit, side="right")])
    counts = segment.corpus.for_each(partial(segment.view, "text", _TEXT), parts)
    return _TextSample(
        keys[is_taken],
        segment.column("content_hash", rows)[:, 0],
        segment.column("tokens", rows),
        np.array([id[:2000] for id in ids], object),
        np.array(list(map(host_of, urls)), object),
        _Sketches.of(stack(counts)),
    )


def _compare(
    samples: Sequence[Sequence[_TextSample]], limit: np.uint64, tops: Sequence[PageSubset]
) -> TextChanges:
    now, *earlier = map(_TextSample.concatenate, samples)
    is_sampled = now.key <= limit
    was = np.full(len(now.key), -1)  # each page's row in the earlier sample, or -1 if it is new
    shrunk, collapsed, copies = np.zeros((3, len(was)), bool)
    is_changed = np.ones(len(was), bool)
    for before in earlier:
        _, here, there = np.intersect1d(now.key, before.key, return_indices=True)
        was[here], is_changed[here] = there, now.content[here] != before.content[there]
        tokens = before.tokens[there]
        shrunk[here] = (tokens >= _MIN_TOKENS) & (2 * now.tokens[here].astype(int) < tokens)
    changed = np.flatnonzero(is_changed)
    for group in _near_copy_groups(now.texts[changed]):
        rows = changed[group]
        old, new = rows[was[rows] >= 0], rows[was[rows] < 0]
        if len(old):
            collapsed[old] = _have_collapsed(earlier[0].texts[was[old]], now.texts[old])
        if len(new) > copies.sum():
            copies = np.isin(np.arange(len(was)), new)

    def worst(is_hit: Array, *, by_host: bool) -> AffectedShare:
        shares = (
            AffectedShare(is_hit[part].mean().item(), among, now.id[part & is_hit][0], seed_set)
            for among, seed_set, part, fewest in _parts(now, is_sampled, tops, is_hit & by_host)
            if is_hit[part].sum() >= fewest
        )
        return max(shares, key=lambda each: each.share, default=AffectedShare())

    # A site may be mostly stubs. That matters only if they reach the top.
    in_top = any(np.isin(now.key[copies], top.keys).sum() >= _MIN_COPIES_IN_TOP for top in tops)
    return TextChanges(
        worst(shrunk, by_host=True), worst(collapsed, by_host=True), worst(copies, by_host=in_top)
    )


def _parts(
    pages: _TextSample, is_sampled: Array, tops: Sequence[PageSubset], on_hosts: Array
) -> Iterator[tuple[str, str | None, Array, int]]:
    """Yield each part's label, seed set and mask, and how many of its pages must be affected."""
    yield "the pages", None, is_sampled, _MIN_AFFECTED
    for top in tops:
        yield top.label, top.seed_set, np.isin(pages.key, top.keys), _MIN_AFFECTED
    hosts, counts = np.unique(pages.host[on_hosts & is_sampled], return_counts=True)
    for host, hit in zip(hosts, counts, strict=True):
        if host and hit >= _MIN_AFFECTED_ON_HOST:
            part = is_sampled & (pages.host == host)
            if part.sum() >= _MIN_HOST_SHARE * is_sampled.sum():
                yield f"the pages of {host}", None, part, _MIN_AFFECTED_ON_HOST


def _near_copy_groups(pages: _Sketches) -> list[Array]:
    """Return the rows of each of the largest groups of near copies. No row is in two."""
    terms, groups = pages.terms, []
    sizes, is_free = np.diff(terms.indptr), np.ones(terms.shape[0], bool)
    by_term = terms.tocsc()  # A core has few terms, so this spares a pass over all for each.
    for candidates in _minhash_candidates(terms):
        if is_free[candidates].sum() < _MIN_GROUP:
            continue
        core = _core(terms[candidates[is_free[candidates]]])
        shared = np.bincount(by_term[:, core].indices, minlength=len(sizes))
        allowed = np.maximum(np.minimum(_MAX_OTHER_TERMS, shared), _MAX_OTHER_TERMS_SHARE * sizes)
        allowed *= shared >= _MIN_CORE_TERMS
        has_core = shared >= max(_MIN_CORE_COVERAGE * len(core), 1)
        is_member = has_core & (sizes - shared <= allowed)
        if len(members := np.flatnonzero(is_member & is_free)) >= _MIN_GROUP:
            groups.append(members)
            is_free[members] = False
    return groups


def _have_collapsed(before: _Sketches, now: _Sketches) -> Array:
    """Mark the pages of one group of near copies that had a text of their own before.

    A page that has only gained a template keeps its own words. Pages that were one text already
    have nothing to lose.
    """
    cutoffs = np.minimum(before.cutoffs, now.cutoffs)
    old, outside = _terms_below(before.terms, cutoffs), np.ones(now.terms.shape[1], np.int32)
    outside[_core(now.terms)] = 0
    has_lost = 2 * (old.multiply(now.terms) @ outside) < old @ outside
    has_lost[max(_near_copy_groups(before), key=len, default=np.arange(0))] = False
    return np.asarray(has_lost)


def _terms_below(rows: sparse.csr_array, cutoffs: Array) -> sparse.csr_array:
    is_kept = rows.indices < np.repeat(cutoffs, np.diff(rows.indptr))
    indptr = np.searchsorted(np.flatnonzero(is_kept), rows.indptr)
    return csr(np.ones(indptr[-1], np.int8), rows.indices[is_kept], indptr, rows.shape[1])


def _core(rows: sparse.csr_array) -> Array:
    """Return the terms that most of the rows have."""
    terms, pages = np.unique(rows.indices, return_counts=True)
    return np.asarray(terms[pages >= _CORE_TERM_SHARE * rows.shape[0]])


def _minhash_candidates(terms: sparse.csr_array) -> list[Array]:
    """Group the rows that agree in a band of MinHashes, over the terms that several pages have."""
    is_common = np.bincount(terms.indices)[terms.indices] >= _MIN_GROUP
    common = terms.indices[is_common].astype(np.uint64)
    starts = np.searchsorted(np.flatnonzero(is_common), terms.indptr)
    rows, found = np.flatnonzero(np.diff(starts)), []
    for band in _MINHASH_BANDS if len(rows) else ():
        keys = np.sum([np.minimum.reduceat(common * mixer, starts[rows]) for mixer in band], axis=0)
        distinct, counts = np.unique(keys, return_counts=True)
        found += [rows[keys == key] for key in distinct[np.argsort(-counts)[:_MAX_GROUPS_PER_BAND]]]
    return sorted(found, key=len, reverse=True)
