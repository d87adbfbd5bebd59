"""Lists the words and links that moved a page's score most, and the words that it lacks.

A corpus stores terms only as hash buckets, so they are named by hashing the page's text again.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from dpu.engine.scan.reread import MissingPage, Relocation, reread_pages
from dpu.errors import Notice, StorageError, WarningCode, suppress_damage
from dpu.method.core.model import ViewRatio
from dpu.method.core.rows import Array, stack
from dpu.method.evaluation.attribution import feature_effects
from dpu.pages import urls
from dpu.pages.features.extract import WEB_VIEWS
from dpu.pages.features.tokens import words_in_buckets
from dpu.pages.html.links import Links
from dpu.pages.page import Page, hash64
from dpu.report.explain.locate import SegmentRow
from dpu.report.explain.neighbours import Neighbours
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import ANCHORS, Segment, segments_of
from dpu.summaries import LackingWord, TermEffect, TermEffects
from dpu.text import clipped

_MAX_SEGMENTS, MAX_LINKING_PAGES = 64, 12
# A guessed word falls in a given bucket by chance once in a million, so few guesses are safe.
_MAX_GUESSES = 1000
_SHAPES = {"0folder": "ends in a slash", "0tilde": "has a ~", "0query": "has a query"}

_TERMS_SHOWN = 10  # in each direction
_LACKING_TRIED = 100


class _TermName(NamedTuple):
    kind: str
    term: str | None


_TermNames: TypeAlias = dict[int, _TermName]


@dataclass
class TermNamer:
    """Names one page's buckets. It reads a source only if needed, and warns if that fails."""

    corpus: Corpus
    relocation: Relocation
    location: SegmentRow
    likely_anchors: str  # words that links to the page are likely to use, besides its own
    warnings: list[Notice]

    def names(self, view: str, buckets: Collection[int]) -> _TermNames:
        """Return a name for each bucket. Its `term` is None if it could not be found."""
        if view not in WEB_VIEWS:
            return {bucket: _TermName("column", str(bucket)) for bucket in buckets}
        namers = {"text": self._text, "url": self._url, "links": self._links}
        found = namers.get(view, self._anchors)(set(buckets)) if buckets else {}
        unknown = _TermName("link" if view == "links" else "word", None)
        return {bucket: found.get(bucket, unknown) for bucket in buckets}

    def _text(self, buckets: set[int]) -> _TermNames:
        return _name_words(buckets, self._own_words, "text")

    def _url(self, buckets: set[int]) -> _TermNames:
        words = _name_words(buckets, urls.terms_of(self._address), "url")
        return {bucket: _as_shape(name) for bucket, name in words.items()}

    def _links(self, buckets: set[int]) -> _TermNames:
        dim, segment = WEB_VIEWS["links"], self.location.segment
        targets = self._stored_targets(buckets) if self._page is None else self._page.links or ()
        names = {hash64(target) % dim: _TermName("link", _clip_term(target)) for target in targets}
        for key in segment.aliases(self.location.rows)[1].tolist():
            names.setdefault(key % dim, _TermName("old_address", None))
        if key := int(segment.column("url_key", self.location.rows)[0]):
            names[key % dim] = _TermName("own_address", _clip_term(urls.loosen(self._address)))
        return names

    def _anchors(self, buckets: set[int]) -> _TermNames:
        guesses = "\n".join([urls.terms_of(self._address), self._own_words, self.likely_anchors])
        names = _name_words(buckets, guesses, ANCHORS, _MAX_GUESSES)
        keys = set(self._url_keys().tolist())
        for segment, rows in self._linking_pages(buckets - names.keys()):
            for page in self._read(segment, rows):
                links = (page.links or Links()) if isinstance(page, Page) else Links()
                words = "\n".join(text for to, text in links.items() if hash64(to) in keys)
                names |= _name_words(buckets, words, ANCHORS)
        return names

    @cached_property
    def _page(self) -> Page | None:
        (page,) = self._read(self.location.segment, self.location.rows)
        if isinstance(page, Page):
            return page
        message = (
            f"{page.message.rstrip('.')}. Only words and links that the corpus holds are named."
        )
        code: WarningCode = "source_changed" if page.reason == "changed" else "source_unreadable"
        self.warnings.append(Notice(code=code, message=message))
        return None

    @cached_property
    def _own_words(self) -> str:
        if self._page is not None:
            return self._page.text.decode()
        return f"{self.location.string('title')}\n{self.location.string('snippet')}"

    @cached_property
    def _address(self) -> str:
        return _address_of(self.location.string("id"), self.location.string("url"))

    def _url_keys(self) -> Array:
        """Return the keys by which links point to the page: its own, and those of its aliases."""
        segment, rows = self.location.segment, self.location.rows
        return np.append(segment.column("url_key", rows), segment.aliases(rows)[1])

    def _read(self, segment: Segment, rows: Array) -> Sequence[Page | MissingPage]:
        try:
            return reread_pages(self.corpus, segment, rows, self.relocation)
        except (StorageError, OSError) as error:
            return [MissingPage("", "unreadable", str(error))] * len(rows)

    def _segments_to_search(self) -> list[Segment]:
        """The page's own segment is first, since pages that were crawled together link together."""
        own = self.location.segment
        return sorted(segments_of(self.corpus), key=lambda each: each != own)[:_MAX_SEGMENTS]

    def _linking_pages(self, unnamed: set[int]) -> Iterator[tuple[Segment, Array]]:
        """Choose a few pages whose links to the page have these terms between them."""
        left, keys = MAX_LINKING_PAGES, pa.array(self._url_keys())
        for segment in self._segments_to_search():
            if not unnamed or not left:
                return
            chosen: list[int] = []
            with suppress_damage():
                rows, _, terms = segment.links(np.arange(0), WEB_VIEWS[ANCHORS], to=keys)
                wanted, is_live = np.array(sorted(unnamed)), np.isin(rows, segment.live())
                has = terms[:, wanted].astype(bool).toarray() & is_live[:, None]
                while has.any() and len(chosen) < left:
                    best = has.sum(axis=1).argmax()
                    chosen.append(rows[best])
                    unnamed = unnamed - set(wanted[has[best]].tolist())
                    has &= ~has[best]
            if chosen:
                left -= len(chosen)
                yield segment, np.unique(chosen).astype(np.int64)

    def _stored_targets(self, buckets: set[int]) -> Iterator[str]:
        """Without the source, a link's target can be named if it is a page of the corpus."""
        keys = self.location.segment.links(self.location.rows, WEB_VIEWS[ANCHORS])[1]
        keys = keys[np.isin(keys % WEB_VIEWS["links"], list(buckets))]
        for segment in self._segments_to_search():
            if not len(keys):
                return
            stored = segment.column("url_key", np.arange(segment.entry.rows))
            found, firsts, _ = np.intersect1d(stored, keys, return_indices=True)
            keys, rows = np.setdiff1d(keys, found), np.sort(firsts)
            ids, written = (segment.strings(name, rows).to_pylist() for name in ("id", "url"))
            yield from map(urls.loosen, map(_address_of, ids, written))


def _name_words(
    buckets: Collection[int], text: str, view: str, most: int | None = None
) -> _TermNames:
    """Words that share a bucket are one feature, and are named together."""
    found = words_in_buckets(buckets, text, WEB_VIEWS[view], most)
    return {
        bucket: _TermName("word", _clip_term(" / ".join(words))) for bucket, words in found.items()
    }


def _address_of(id: str, url: str) -> str:
    """Only a file in a folder has an address and no URL."""
    return (urls.address_of(url) or "") if url else urls.address_of_path(id)


def _as_shape(name: _TermName) -> _TermName:
    if depth := re.fullmatch(r"0depth(\d)", name.term or ""):
        more = " or more" if depth[1] == "8" else ""
        return _TermName("shape", f"depth {depth[1]}{more}")
    return _TermName("shape", _SHAPES[name.term]) if name.term in _SHAPES else name


def _clip_term(term: str) -> str:
    """The front page of a folder of files has an empty loose URL."""
    return clipped(term) or "/"


def largest_effects(
    view: str, row: sparse.csr_array, effects: Array, share: float, namer: TermNamer
) -> TermEffects:
    """Name the terms that raised and lowered one view's `share` of the score most."""
    order = np.argsort(-np.abs(effects), kind="stable")
    raised, lowered = (order[sign * effects[order] > 0][:_TERMS_SHOWN] for sign in (1, -1))
    shown = np.concatenate([raised, lowered])
    names = namer.names(view, row.indices[shown].tolist())

    def entry(at: int) -> TermEffect:
        kind, term = names[int(row.indices[at])]
        return TermEffect(
            kind=kind, term=term, value=row.data[at].item(), effect=float(effects[at])
        )

    return {
        "raised": list(map(entry, raised)),
        "lowered": list(map(entry, lowered)),
        "others": float(np.delete(effects, shown).sum()),
        "count": len(effects),
        "base": share - float(effects.sum()),
    }


def lacking_words(ratio: ViewRatio, text: sparse.csr_array, seeds: Neighbours) -> list[LackingWord]:
    """List the words that raise the nearest seeds most, if two have them and the page does not.

    Their names come from the seeds' stored titles and snippets, so that no further source is read.
    """
    rows = [seed.text for seed in seeds.pages if seed.text is not None and seed.text.size]
    if not rows:
        return []
    buckets, where, counts = np.unique(
        sparse.csr_array(stack(rows)).indices, return_inverse=True, return_counts=True
    )
    sums = np.bincount(where, np.concatenate([feature_effects(ratio, row) for row in rows]))
    sums[(counts < 2) | np.isin(buckets, text.indices)] = 0
    best = [at for at in np.argsort(-sums, kind="stable")[:_LACKING_TRIED] if sums[at] > 0]
    names = _name_words(set(buckets[best].tolist()), seeds.words, "text")
    named = [at for at in best if buckets[at] in names][:_TERMS_SHOWN]
    return [{"term": names[buckets[at]].term, "seeds": int(counts[at])} for at in named]
