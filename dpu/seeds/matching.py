"""Finds the pages of a corpus that an id or a URL names. Seeds, deletion and `explain` all use it.

1. `NameKeys` hashes a name. A URL gets the hash of its normal form, and the key of its loose form,
   which its other spellings share (http or https, `www.`, a final slash).
2. `SegmentSearch` scans one segment for the pages that have any of those keys.
3. `PageIndex` chooses among the hits. An id comes first. Of a URL's spellings, a seed takes the
   `best_spelling`, whereas a deletion takes every one, and `extra_spellings` too.
4. For a seed that is still unmatched, a fit follows redirects (`engine.scan.lookup`), and then
   tries its path without the host or the query (`engine.scan.path_lookup`).
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import permutations
from typing import NamedTuple, Self, TypeVar

import numpy as np

from dpu.errors import InputError, quoted
from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.page import hash64, hash128, hashes_as_uint64
from dpu.seeds.entries import Entry, Seed, SeedDocument
from dpu.store.corpus.segments import SEED_COLUMNS, Segment
from dpu.text import redact

Hit = TypeVar("Hit")

# Relative to a vector's length. A table rounds its values, and another page's is far further off.
_VECTOR_TOLERANCE = 1e-3
_MAX_PERMUTED_PARAMETERS = 4
_NO_KEYS = np.empty(0, np.uint64)


class NameKeys(NamedTuple):
    """The hashes by which a name is looked up. Those that it lacks are empty, or 0."""

    id: bytes
    url: bytes
    url_key: int

    @classmethod
    def of(cls, entry: Entry) -> Self:
        id = entry.name if isinstance(entry, Seed) else entry.id
        # A document's id may be a file's name, which any folder can have.
        may_be_url = isinstance(entry, Seed) or id.lower().startswith(("http://", "https://"))
        return cls.of_page(id, entry.url or (id if may_be_url else ""))

    @classmethod
    def of_page(cls, id: str, url: str | None) -> Self:
        address = urls.address_of(url) if url else None
        url_hash, url_key = (
            (hash128(address), hash64(urls.loosen(address))) if address else (b"", 0)
        )
        return cls(hash128(id) if id else b"", url_hash, url_key)

    def present(self) -> list[bytes | int]:
        keys: list[bytes | int] = [self.id, self.url, self.url_key]
        return [key for key in keys if key]


class WantedKeys(NamedTuple):
    """What a scan looks for. An id or a content is given by the high word of its hash."""

    ids: Array = _NO_KEYS
    url_keys: Array = _NO_KEYS
    contents: Array = _NO_KEYS

    @classmethod
    def of(cls, ids: Iterable[bytes] = (), url_keys: Iterable[int] = ()) -> Self:
        return cls(hashes_as_uint64(ids)[:, 0], np.fromiter(filter(None, url_keys), np.uint64))


class PageRef(NamedTuple):
    """A page's hashes, and where it is stored. Pages sort by their id hash."""

    id_hash: bytes
    url_hash: bytes
    content_hash: bytes
    url_key: int
    segment: int  # its number
    position: int  # among the segment's live rows


class SegmentSearch:
    """Scans one segment's live pages. Each column is read only if it is needed."""

    def __init__(self, number: int, segment: Segment) -> None:
        self._number, self._segment = number, segment
        self.rows = segment.live()
        self._id_hashes: Array | None = None

    @property
    def id_hashes(self) -> Array:
        if self._id_hashes is None:  # `cached_property` would make other segments wait.
            self._id_hashes = self._segment.column("id_hash", self.rows)
        return self._id_hashes

    def find(self, wanted: WantedKeys) -> list[PageRef]:
        """Return the pages with a wanted id or URL key, and one page of each wanted content."""
        is_hit = np.zeros(len(self.rows), bool)
        if len(wanted.ids):
            is_hit |= np.isin(self.id_hashes[:, 0], wanted.ids)
        if len(wanted.url_keys):
            is_hit |= np.isin(self._segment.column("url_key", self.rows), wanted.url_keys)
        if len(wanted.contents):  # An error page can have millions of copies.
            stored = self._segment.column("content_hash", self.rows)[:, 0]
            contents, firsts = np.unique(stored, return_index=True)
            is_hit[firsts[np.isin(contents, wanted.contents)]] = True
        return self.pages_at(np.flatnonzero(is_hit))

    def find_redirects(self, url_keys: Array) -> list[tuple[int, PageRef]]:
        """Pair each of these URL keys with every page that it redirects to."""
        rows, keys = self._segment.aliases(self.rows)
        is_hit = np.isin(keys, url_keys)
        positions, index = np.unique(np.searchsorted(self.rows, rows[is_hit]), return_inverse=True)
        pages = self.pages_at(positions)
        return [(int(key), pages[at]) for key, at in zip(keys[is_hit], index, strict=True)]

    def pages_at(self, positions: Array) -> list[PageRef]:
        return page_refs(self._segment.column, self._number, self.rows, positions)


def page_refs(
    column: Callable[[str, Array], Array], number: int, live: Array, positions: Array
) -> list[PageRef]:
    """Read the hashes of a segment's pages at these ascending positions among its `live` rows."""
    if not len(positions):
        return []
    hashes = [column(name, live[positions]).astype(">u8") for name in SEED_COLUMNS]
    keys = column("url_key", live[positions])
    return [
        PageRef(id.tobytes(), url.tobytes(), content.tobytes(), int(key), number, int(at))
        for at, key, id, url, content in zip(positions, keys, *hashes, strict=True)
    ]


class Excerpt(NamedTuple):
    """Enough of a document to tell whether it is the page that has its id."""

    snippet: str
    vectors: dict[str, Array]

    def agrees_with(self, other: "Excerpt") -> bool:
        if self.snippet and other.snippet:
            return self.snippet == other.snippet
        pairs = [(own, other.vectors[n]) for n, own in self.vectors.items() if n in other.vectors]
        return bool(pairs) and all(
            np.linalg.norm(a - b) <= _VECTOR_TOLERANCE * np.linalg.norm(b) for a, b in pairs
        )


class PageIndex:
    """The hits of a scan, and the rules that say which of them a name or a document means."""

    def __init__(self, pages: Iterable[PageRef]) -> None:
        self.by_id = {page.id_hash: page for page in sorted(pages)}
        self.by_content: dict[bytes, PageRef] = {}  # the first of each set of copies
        self._by_url_key: dict[int, dict[bytes, list[PageRef]]] = defaultdict(dict)
        for page in self.by_id.values():
            self.by_content.setdefault(page.content_hash, page)
            if page.url_key:
                self._by_url_key[page.url_key].setdefault(page.url_hash, []).append(page)

    def match_seed(self, seed: Seed, keys: NameKeys) -> list[PageRef]:
        page = self.match_id(seed, keys)
        return [page] if page else self.match_url(keys)

    def match_id(self, seed: Seed, keys: NameKeys) -> PageRef | None:
        """Return the page with this id, unless the URL that is given beside it contradicts that."""
        page, at_url = self.by_id.get(keys.id), self.match_url(keys)
        if page is None or not seed.url or (at_url and page.url_hash == at_url[0].url_hash):
            return page
        # A table's `id` is often its own row number, which names some page of the corpus by chance.
        if at_url:
            raise InputError(
                f"The row with id {quoted(seed.name)} and URL {quoted(seed.url)} names two "
                "different pages; give only one of the two columns."
            )
        return None if page.url_key else page

    def match_url(self, keys: NameKeys) -> list[PageRef]:
        return best_spelling(self._by_url_key.get(keys.url_key, {}), keys.url)

    def match_document(
        self, keys: NameKeys, content: bytes, excerpt: Excerpt, stored: Mapping[bytes, Excerpt]
    ) -> list[PageRef]:
        """Match a document by its URL, or by its id if that page's `stored` excerpt agrees."""
        with_id, at_url = self.by_id.get(keys.id), self.match_url(keys)
        if with_id and at_url and with_id.url_hash == at_url[0].url_hash:
            return [with_id]
        if len(at_url) > 1 and (copy := self.by_content.get(content)):
            return [copy] if copy.url_hash == at_url[0].url_hash else at_url
        if at_url or with_id is None:
            return at_url
        return [with_id] if excerpt.agrees_with(stored[keys.id]) else []


def best_spelling(by_url_hash: Mapping[bytes, list[Hit]], url_hash: bytes) -> list[Hit]:
    """Of the hits with one URL key, take those at this very URL, or else at the only other."""
    only = next(iter(by_url_hash.values())) if len(by_url_hash) == 1 else []
    return by_url_hash.get(url_hash) or only


def extra_spellings(seed: Seed) -> set[int]:
    """Return a URL's keys with its parameters in any order, and a dot after its host or none."""
    if "://" not in (written := seed.url or seed.name) or not (normal := urls.address_of(written)):
        return set()
    page, hash_mark, route = urls.loosen(normal).partition("#")
    location, question_mark, query = page.partition("?")
    host, slash, path = location.partition("/")
    parameters = query.split("&")
    is_short = len(parameters) <= _MAX_PERMUTED_PARAMETERS
    queries = map("&".join, permutations(parameters) if is_short else [sorted(parameters)])
    return {
        hash64(f"{host.rstrip('.')}{dot}{slash}{path}{question_mark}{each}{hash_mark}{route}")
        for each in queries
        for dot in ("", ".")
    }


def if_unambiguous(pages: Collection[PageRef]) -> list[PageRef]:
    """Accept the pages that a redirect or a bare path leads to, only if they share one URL."""
    return sorted(pages) if len({page.url_hash for page in pages}) == 1 else []


def display_name(entry: Entry) -> str:
    """Return an entry's URL or id without secrets, so that it can be stored and shown."""
    return redact(entry.url or (entry.id if isinstance(entry, SeedDocument) else entry.name))
