"""Many pages as one column for each field, which costs far less than an object a page.

Their texts are one Arrow array of UTF-8, which compiled loops read without a copy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain, groupby
from operator import attrgetter, iadd
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.method.core.compiled import compiled, frozen
from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.html.links import Links
from dpu.pages.page import (
    SNIPPET_CHARACTERS,
    Page,
    choose_title,
    hash_record,
    identify,
)

Texts: TypeAlias = pa.LargeBinaryArray

_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3001)])  # No later one is a space.


@dataclass(frozen=True)
class PlainRecords:
    """The fields of valid records that have no HTML and need no cutting.

    That is enough to score them. `PageColumns.from_plain` adds what only a corpus needs.
    """

    file: Sequence[tuple[str, str]]
    position: Sequence[int]
    id: Sequence[str]
    url: Sequence[str]
    title: Sequence[str]
    text: Texts
    captured: Sequence[int | None]
    vectors: Sequence[Mapping[str, Array]]
    dataset: Sequence[str]

    def __len__(self) -> int:
        return len(self.id)

    @cached_property
    def normal_url(self) -> Sequence[str | None]:
        return [urls.address_of(url) if url else None for url in self.url]

    @property
    def links(self) -> Sequence[Links | None]:
        return [None] * len(self)


@dataclass(frozen=True)
class PageColumns:
    """The fields of many a `Page`, with each origin as `file` and `position`."""

    file: Sequence[tuple[str, str]]  # the source and its fingerprint
    position: Sequence[int]
    id: Sequence[str]
    url: Sequence[str]
    normal_url: Sequence[str | None]
    id_hash: Sequence[bytes]
    title: Sequence[str]
    snippet: Sequence[str]
    text: Texts
    links: Sequence[Links | None]
    captured: Sequence[int | None]
    is_cut: Sequence[bool]
    record_hash: Sequence[int]
    vectors: Sequence[Mapping[str, Array]]
    dataset: Sequence[str]
    canonical: Sequence[str | None]
    payload: Sequence[tuple[int, int]]

    @classmethod
    def from_pages(cls, pages: Sequence[Page]) -> Self:
        files = [(page.origin.source, page.origin.fingerprint) for page in pages]
        names = list(cls.__dataclass_fields__)[2:]
        others: dict[str, Any] = {name: list(map(attrgetter(name), pages)) for name in names}
        others["text"] = pack_texts(others["text"])
        return cls(files, [page.origin.position for page in pages], **others)

    @classmethod
    def from_plain(cls, records: PlainRecords) -> Self:
        """Build what `make_page` would from each record."""
        count, texts = len(records), records.text
        names, hashes = zip(
            *map(identify, records.id, records.url, records.normal_url), strict=True
        )
        snippets = make_snippets(texts)
        titles = list(map(choose_title, records.title, snippets))
        return cls(
            file=records.file,
            position=records.position,
            id=names,
            url=records.url,
            normal_url=records.normal_url,
            id_hash=hashes,
            title=titles,
            snippet=snippets,
            text=texts if all(snippets) else pc.if_else(list(map(bool, snippets)), texts, b""),
            links=records.links,
            captured=records.captured,
            is_cut=[False] * count,
            record_hash=list(map(hash_record, records.id, records.url, titles)),
            vectors=records.vectors,
            dataset=records.dataset,
            canonical=[None] * count,
            payload=[(0, 0)] * count,
        )

    @classmethod
    def joined(cls, given: Sequence[Page | Self]) -> Self:
        """Concatenate single pages and runs of pages, in order."""
        parts: list[Any] = []
        for kind, alike in groupby(given, type):
            run: list[Any] = list(alike)
            parts += [cls.from_pages(run)] if kind is Page else run
        if len(parts) == 1:
            return cast(Self, parts[0])
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(_concatenate, columns))

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @property
    def size(self) -> int:
        """Roughly the memory that the pages hold, in bytes."""
        links = sum(each.size for each in self.links if each is not None)
        strings = chain(self.id, self.url)
        vectors = sum(it.nbytes for each in self.vectors if each for it in each.values())
        characters = sum(map(len, strings)) + len(text_buffers(self.text)[0])
        return 1000 * len(self) + links + characters + vectors


PageContents: TypeAlias = PageColumns | PlainRecords  # Views can be made of either.


def _concatenate(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], pa.Array):
        return pa.concat_arrays(columns)
    return reduce(iadd, columns, [])


def pack_texts(each: Sequence[bytes | str]) -> Texts:
    return pa.array(each, pa.large_binary())


def texts_from_buffers(content: Array, offsets: Array) -> Texts:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def text_buffers(texts: Texts) -> tuple[Array, Array]:
    """Return the texts end to end, and the offsets at which each starts and the last ends."""
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    joined = np.frombuffer(content, np.uint8)[ends[0] : ends[-1]]
    return frozen(joined, np.uint8), frozen(ends - ends[0], np.int64)


def text_views(texts: Texts) -> Iterator[memoryview]:
    content, offsets = text_buffers(texts)
    ends = offsets.tolist()
    return map(content.data.__getitem__, map(slice, ends, ends[1:]))


def make_snippets(texts: Texts) -> list[str]:
    """Make the snippets that `make_page` would, from many texts of valid UTF-8 at once."""
    snippets = texts_from_buffers(*_make_snippets(*text_buffers(texts), SNIPPET_CHARACTERS))
    return list(snippets.view(pa.large_string()).to_pylist())


@compiled
def _make_snippets(text: Array, starts: Array, most: int) -> tuple[Array, Array]:
    rows, one = len(starts) - 1, np.uint64(1)
    out, ends = np.empty(4 * most * rows + 4, np.uint8), np.zeros(rows + 1, np.int64)
    written = np.uint64(0)
    for row in range(rows):
        at, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        kept = 0
        was_space = True
        # One character more than is kept shows whether a last space has a word after it.
        while at < end and (kept < most or was_space):
            point, size = np.int64(text[at]), one
            if point >= 0x80:
                size = np.uint64(2 + (point >= 0xE0) + (point >= 0xF0))
                point &= 0x7F >> np.int64(size)
                for index in range(one, size):
                    point = point << 6 | text[at + index] & 0x3F
                    out[written + index] = text[at + index]
            is_space = bool(point < len(_IS_SPACE) and _IS_SPACE[point])
            # This has no branch on where words end, which cannot be predicted.
            is_kept = (kept < most) & (not (is_space & was_space))
            out[written] = 32 if is_space else text[at]
            written += np.uint64(is_kept) * (one if is_space else size)
            kept += is_kept
            at, was_space = at + size, is_space
        written -= np.uint64(was_space and kept > 0)
        ends[row + 1] = written
    return out, ends
