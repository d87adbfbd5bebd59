"""Sums up the languages, lengths and near duplicates of the top pages, so that a user knows to ask.

A report reads no sources, so these are estimates from what the corpus stores. An export goes by the
whole main text.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from dpu.method.core.rows import Array, csr
from dpu.pages.features.extract import WEB_VIEWS
from dpu.pages.language import UNKNOWN, detect_language, language_name
from dpu.report.html.sample import RankedPage
from dpu.store.corpus.captions import FoundRows, id_hashes_of
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import Segment

_MIN_SHARED_WORDS = 0.85  # as a Jaccard similarity
_LANGUAGES, _GROUPS = 5, 3


class StoredText(NamedTuple):
    snippet: str
    tokens: int
    terms: Array


@dataclass(frozen=True)
class Makeup:
    pages: int  # those of the top pages that have text
    languages: list[tuple[str, str, int]]  # the commonest: code, name and pages
    in_other_languages: int
    median_tokens: float
    short: int
    longest: list[tuple[RankedPage, int]]
    tokens: int
    copies: int  # the pages that have a near duplicate above them
    groups: list[tuple[RankedPage, int]]  # the largest, each as its best page and its size
    short_tokens: int = 50

    @classmethod
    def of(cls, top: Sequence[RankedPage], stored: Mapping[bytes, StoredText]) -> Self | None:
        """Return None if no top page has text."""
        found = [(page, stored[key]) for page in top for key in page.id_hashes() & stored.keys()]
        if not found:
            return None
        pages, texts = zip(*found, strict=True)
        tokens = np.array([text.tokens for text in texts])
        found_codes = (detect_language(text.snippet) for text in texts)
        codes = Counter(code for code in found_codes if code != UNKNOWN).most_common()
        sizes = Counter(_group_leaders([text.terms for text in texts]))
        return cls(
            pages=len(pages),
            languages=[(it, language_name(it), n) for it, n in codes[:_LANGUAGES]],
            in_other_languages=sum(count for _, count in codes[_LANGUAGES:]),
            median_tokens=float(np.median(tokens)),
            short=int((tokens < cls.short_tokens).sum()),
            longest=[(pages[at], int(tokens[at])) for at in np.argsort(-tokens, kind="stable")[:2]],
            tokens=int(tokens.sum()),
            copies=len(pages) - len(sizes),
            groups=[(pages[at], size) for at, size in sizes.most_common(_GROUPS) if size > 1],
        )


def read_texts(corpus: Corpus, found: FoundRows) -> dict[bytes, StoredText]:
    """Return by id hash what the corpus stores of the text of those pages that have any."""
    if (view := corpus.manifest.views.get("text")) is None:
        return {}

    def in_segment(segment: Segment, rows: Array) -> dict[bytes, StoredText]:
        counts, snippets, tokens, keys = corpus.place.together(
            partial(segment.view, "text", view, rows),
            partial(segment.strings, "snippet", rows),
            partial(segment.column, "tokens", rows),
            partial(id_hashes_of, segment, rows),
        )
        terms = np.split(counts.indices, counts.indptr[1:-1])
        texts = map(StoredText, snippets.to_pylist(), tokens.tolist(), terms)
        return {key: it for key, it in zip(keys, texts, strict=True) if it.tokens}

    stored = corpus.place.for_each(lambda each: in_segment(*each), found)
    return {key: text for each in stored for key, text in each.items()}


def _group_leaders(terms: Sequence[Array]) -> list[int]:
    """Find for each page the best page of its group, which may be itself."""
    sizes, joined = np.array(list(map(len, terms))), np.concatenate(terms)
    marks = csr(np.ones(len(joined), np.int32), joined, np.cumsum([0, *sizes]), WEB_VIEWS["text"])
    shared = (marks @ marks.T).toarray()
    is_near = shared >= _MIN_SHARED_WORDS * (np.add.outer(sizes, sizes) - shared)
    leaders: list[int] = []
    for page, first in enumerate(is_near.argmax(axis=1).tolist()):
        leaders.append(page if first == page else leaders[first])
    return leaders
