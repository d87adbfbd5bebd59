"""What readers yield: a page, or the reason why a record is not one. Also the hashes of a page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import xxhash

from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.html import document as html
from dpu.pages.html.links import Links

MAX_CHARACTERS = 4_000_000  # of one page's text or HTML; the rest is cut
MAX_RECORD_BYTES = 64 * 2**20  # of one line or archive record; a larger one is rejected unread
MAX_VALUES = 5_000_000  # of one line or row, as each takes some 70 bytes once it is parsed
_TITLE_CHARACTERS = 200
_OPENING_CHARACTERS = 80
SNIPPET_CHARACTERS = 200
UNREADABLE_TIME = -(2**62)  # in a field that the user did not name, which rejects no record
_NOT_NUMBERS = frozenset({str, bytes, list, tuple, np.ndarray})


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a record lies, so that it can be reported and read again."""

    source: str
    fingerprint: str
    position: int  # a byte offset in the uncompressed file, a Parquet row, or a table's line


@dataclass(frozen=True, slots=True)
class Skipped:
    """A valid record that is not a page, such as an image or a redirect."""

    reason: str


@dataclass(frozen=True, slots=True)
class Vacated(Skipped):
    """A capture which says that an address has no page any more."""

    origin: Origin
    normal_url: str
    moved_to: str | None  # normalised too
    captured: int | None
    id_hash: bytes


@dataclass(frozen=True, slots=True)
class Revisit(Skipped):
    """A capture with the payload of an earlier one, named by URL and time, record id or digest."""

    origin: Origin
    url: str
    captured: int
    first_url: str
    first_captured: int | None
    first_record: str
    digest: str


@dataclass(frozen=True, slots=True)
class Rejected:
    """A record that should have been a page."""

    origin: Origin
    reason: str
    detail: str
    is_torn: bool = False  # the file ends in the middle of it


@dataclass(slots=True)
class Page:
    """A page that has been read, and is not yet hashed into features."""

    origin: Origin
    id: str
    url: str
    normal_url: str | None  # the normalised URL, or the path of a file in its folder as a URL
    id_hash: bytes
    title: str
    snippet: str
    text: bytes  # in UTF-8
    links: Links | None  # None without HTML
    captured: int | None  # seconds since 1970
    is_cut: bool
    record_hash: int
    vectors: dict[str, Array] = field(default_factory=dict)
    dataset: str = ""  # the record's `source` field, within which Dolma's ids are unique
    is_extracted: bool = False  # Its text is that of its HTML.
    canonical: str | None = None  # another address that it has
    moved_to: str | None = None  # where its <meta> refresh leads; an ingest sees a redirect
    payload: tuple[int, int] = (0, 0)  # a revisit's original capture: (file name's hash, offset)
    language: str = ""  # as a web archive labels it
    # What the page was made from, for writing it out. Whoever keeps many pages drops these.
    markup: str = field(default="", compare=False, repr=False)
    record: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    def drop_original(self) -> None:
        self.markup, self.record = "", None

    @property
    def size(self) -> int:
        """Roughly the memory that the page holds without its original, in bytes."""
        strings = len(self.id) + len(self.url) + len(self.text)
        links = 0 if self.links is None else self.links.size
        return 1000 + strings + links + sum(it.nbytes for it in self.vectors.values())


Outcome: TypeAlias = Page | Skipped | Rejected


def make_page(
    origin: Origin,
    *,
    id: str = "",
    url: str = "",
    normal_url: str | None = None,
    title: str = "",
    text: str = "",
    markup: str = "",
    encoded: bytes = b"",
    captured: int | None = None,
    is_cut: bool = False,
) -> Page:
    """Build a page, which needs an `id` or a `url`. A given `text` wins over that of `markup`.

    `encoded` is the markup's UTF-8, if the caller has that anyway.
    """
    normal_url = normal_url or (urls.address_of(url) if url else None)
    is_cut |= max(len(text), len(markup)) > MAX_CHARACTERS
    text, markup = text[:MAX_CHARACTERS], markup[:MAX_CHARACTERS]
    links, opening, canonical, moved_to = None, "", None, None
    try:
        encoded = valid_utf8 = encoded if encoded and not is_cut else markup.encode()
    except UnicodeEncodeError:  # Escapes of surrogates belong in the hash, and not in the document.
        encoded, valid_utf8 = utf8(markup), b""
    is_extracted, content = bool(markup) and not text, utf8(text)
    if markup:
        document = html.parse(markup, normal_url, valid_utf8)
        if is_extracted:
            content, opening, moved_to = document.encoded_text, document.opening, document.moved_to
        title, links, canonical = title or document.title, document.links, document.canonical
        is_cut |= document.is_cut
    snippet, title = _collapse_spaces(opening), choose_title(title, "")
    if not (snippet and title):
        start = _collapse_spaces(text or content.decode())
        snippet, title = snippet or start, title or choose_title("", start)
    name, id_hash = identify(id, url, normal_url)
    content, record_hash = content if snippet else b"", hash_record(id, url, title, encoded)
    return Page(
        origin,
        name,
        url,
        normal_url,
        id_hash,
        title,
        snippet,
        content,
        links,
        captured,
        is_cut,
        record_hash,
        is_extracted=is_extracted,
        canonical=canonical,
        moved_to=moved_to,
        markup=markup,
    )


def identify(id: str, url: str, normal_url: str | None) -> tuple[str, bytes]:
    """Return a page's id as written, so that it joins to the user's tables, and the id's hash."""
    return (
        (id, hash128(bare)) if (bare := id.strip()) else (url, hash128(normal_url or url.strip()))
    )


def choose_title(given: str, snippet: str) -> str:
    return (given and _collapse_spaces(given, _TITLE_CHARACTERS)) or snippet[:_OPENING_CHARACTERS]


def utf8(text: str) -> bytes:
    """Encode text, and escape the lone surrogates of JSON and file names so that they differ."""
    return text.encode("utf-8", "backslashreplace")


def utf8_each(texts: Sequence[str]) -> list[bytes]:
    try:
        return list(map(str.encode, texts))
    except UnicodeEncodeError:
        return list(map(utf8, texts))


def hash128(text: str) -> bytes:
    """Compute the 128-bit hash by which ids and normalised URLs are matched."""
    return xxhash.xxh3_128_digest(utf8(text))


def hash128_each(texts: Sequence[str]) -> list[bytes]:
    return list(map(xxhash.xxh3_128_digest, utf8_each(texts)))


def hashes_as_uint64(hashes: Iterable[bytes]) -> Array:
    """Convert 128-bit hashes to (n, 2) unsigned integers, which sort in the order of the bytes."""
    return np.frombuffer(b"".join(hashes), ">u8").astype(np.uint64).reshape(-1, 2)


def hash64(loose_url: str) -> int:
    """Compute the 64-bit hash by which links find their targets. 0 is kept for no URL."""
    return xxhash.xxh3_64_intdigest(utf8(loose_url)) or 1


def hash64_each(loose_urls: Iterable[bytes]) -> Array:
    """Compute `hash64` of each URL in UTF-8, without a Python call."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, loose_urls), np.uint64).clip(1)


def hash_record(id: str, url: str, title: str, markup: bytes = b"") -> int:
    """Hash what a record holds beside its text, to notice when that changes."""
    return xxhash.xxh3_64_intdigest(utf8(f"{id}\0{url}\0{title}\0") + markup)


def hash_record_each(ids: Sequence[str], urls: Sequence[str], titles: Sequence[str]) -> list[int]:
    """Compute `hash_record` of records that have no markup."""
    records = list(map("\0".join, zip(ids, urls, titles, repeat(""))))
    return list(map(xxhash.xxh3_64_intdigest, utf8_each(records)))


def hash_content(id_hash: bytes, text: bytes | memoryview, vectors: Mapping[str, Array]) -> bytes:
    """Hash a page's text and vectors, to find copies. Empty pages are not copies of each other."""
    if not vectors:
        return xxhash.xxh3_128_digest(text) if text else id_hash
    values = (vectors[name].tobytes() for name in sorted(vectors))
    return xxhash.xxh3_128_digest(b"\0".join([text, *values]))


def to_vector(value: Any) -> Array:
    """Convert a list of finite numbers to float32, or raise a ValueError that says what it was."""
    # NumPy would make every item as large as the largest string.
    is_flat = not isinstance(value, list | tuple) or _NOT_NUMBERS.isdisjoint(map(type, value))
    numbers = np.asarray(value if is_flat else None)
    if numbers.ndim != 1 or numbers.dtype.kind not in "fiub":
        raise ValueError("is not a list of numbers")
    with np.errstate(over="ignore"):
        vector = numbers.astype(np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("holds NaN, infinity or a number too large for float32")
    return vector


def _collapse_spaces(text: str, length: int = SNIPPET_CHARACTERS) -> str:
    if len(start := " ".join(text[: 2 * length].split())) >= length or len(text) <= 2 * length:
        return start[:length]
    words = length // 2 + 1
    return " ".join(text.split(None, words)[:words])[:length]
