"""Finds the page that an id or a URL names, as a seed's is found, but without a cluster."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.engine.matching import Index, Keys, SeedPage
from dpu.method.rows import Array
from dpu.pages.page import as_words, utf8
from dpu.pages.seeds import Seed
from dpu.store.ranking import Ranking
from dpu.store.segments import Segment

_KEPT_AT_A_URL = 3  # Two are already too many to explain, and these are for a message.


class Spot(NamedTuple):
    """Where a page is stored."""

    segment: Segment
    row: int

    @property
    def rows(self) -> Array:
        return np.array([self.row])

    def string(self, name: str) -> str:
        return str(self.segment.strings(name, self.rows)[0].as_py())


def in_corpus(segments: Sequence[Segment], name: str) -> list[Spot]:
    """By id, which ends the search, or else all those at the URL."""
    seed = Seed(name)
    keys = Keys.of(seed)
    # A page without an id of its own is under its normal URL, and shows the URL as it was written.
    for segment in segments:
        for key in filter(None, (keys.id, keys.url if keys.url != keys.id else b"")):
            for row in segment.rows_with(as_words([key])):
                spot = Spot(segment, int(row))
                if key == keys.id or spot.string("id").strip() == name:
                    return [spot]
    if not keys.url_key:
        return []
    pages = Index(_at_key(segments, keys.url_key, redirected=False), {}).named(seed, keys)
    if not pages:
        pages = list(_at_key(segments, keys.url_key, redirected=True))
        pages = pages if len({page.url_hash for page in pages}) == 1 else []
    return [Spot(segments[page.segment], page.position) for page in pages]


def in_ranking(ranking: Ranking, name: str) -> list[dict[str, Any]]:
    """For when the corpus cannot tell. This may read every row, and knows no redirects."""
    seed, written = Seed(name), pa.scalar(utf8(name).decode())
    for table in ranking.top(None, with_seeds=True):
        if len(found := table.filter(pc.equal(pc.utf8_trim_whitespace(table["id"]), written))):
            return list(found.slice(0, 1).to_pylist())
    keys, pages, rows, kept = Keys.of(seed), [], list[dict[str, Any]](), Counter[bytes]()
    for table in ranking.top(None, with_seeds=True) if keys.url_key else ():
        for at, url in enumerate(table["url"].to_pylist()):
            own = Keys.of(Seed(url or ""))
            if own.url_key == keys.url_key and kept[own.url] < _KEPT_AT_A_URL:
                kept[own.url] += 1
                pages.append(SeedPage(b"%d" % len(rows), own.url, b"", own.url_key, 0, len(rows)))
                rows += table.slice(at, 1).to_pylist()
    return [rows[page.position] for page in Index(pages, {}).named(seed, keys)]


def _at_key(segments: Sequence[Segment], key: int, *, redirected: bool) -> Iterator[SeedPage]:
    """Some pages of each URL that has this loose form, or to which it redirects."""
    for number, segment in enumerate(segments):
        live = segment.live()
        rows, keys = (
            segment.aliases(live) if redirected else (live, segment.column("url_key", live))
        )
        if not len(rows := np.unique(rows[keys == np.uint64(key)])):
            continue
        ids, urls = (segment.column(name, rows).astype(">u8") for name in ("id_hash", "url_hash"))
        for url in np.unique(urls, axis=0).astype(">u8"):
            for at in np.flatnonzero((urls == url).all(axis=1))[:_KEPT_AT_A_URL]:
                yield SeedPage(ids[at].tobytes(), url.tobytes(), b"", key, number, int(rows[at]))
