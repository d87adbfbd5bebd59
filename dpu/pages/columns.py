"""Many pages as one column for each field, which costs far less than an object a page.

Their texts are one Arrow array of UTF-8, which compiled loops read without a copy.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from operator import attrgetter, iadd
from typing import Any, Self, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.method.core.compiled import OutVector, Vector, frozen, in_place
from dpu.method.core.rows import Array
from dpu.pages.html.links import Links, addresses_of
from dpu.pages.page import (
    SNIPPET_CHARACTERS,
    Page,
    choose_title,
    hash128_each,
    hash_content,
    hash_record_each,
    identify,
)

Texts: TypeAlias = pa.LargeBinaryArray

_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3001)])  # No later one is a space.
_ASCII_WITH_ONE_SPACE = np.where(_IS_SPACE[:128], 32, np.arange(128)).astype(np.uint8)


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
        return addresses_of(self.url)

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
        names, hashes = records.id, hash128_each(bare := list(map(str.strip, records.id)))
        if not all(bare):
            identities = list(map(identify, records.id, records.url, records.normal_url))
            names, hashes = [name for name, _ in identities], [each for _, each in identities]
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
            record_hash=hash_record_each(records.id, records.url, titles),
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
    def content_hash(self) -> list[bytes]:
        return list(map(hash_content, self.id_hash, text_views(self.text), self.vectors))

    @property
    def size(self) -> int:
        """Roughly the memory that the pages hold, in bytes."""
        links = sum(each.size for each in self.links if each is not None)
        vectors = sum(it.nbytes for each in filter(None, self.vectors) for it in each.values())
        characters = len("".join(self.id)) + len("".join(self.url)) + int(self.text.nbytes)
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
    out = np.empty(4 * SNIPPET_CHARACTERS * len(texts) + 4, np.uint8)
    _write_snippets(*text_buffers(texts), out, ends := np.zeros(len(texts) + 1, np.int64))
    return list(texts_from_buffers(out, ends).view(pa.large_string()).to_pylist())


@in_place
def _write_snippets(
    text: Vector[np.uint8],
    starts: Vector[np.int64],
    out: OutVector[np.uint8],
    ends: OutVector[np.int64],
) -> None:
    one, written = np.uint64(1), np.uint64(0)
    for row in range(len(starts) - 1):
        at, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        room = np.uint64(SNIPPET_CHARACTERS)
        was_space = True
        # One character more than is kept shows whether a last space has a word after it.
        while at < end and (room or was_space):
            point = np.uint64(text[at])
            if point < 0x80 and room:
                # This has no branch on where words end, which cannot be predicted.
                is_space = _IS_SPACE[point]
                is_kept = np.uint64(not (is_space & was_space))
                out[written] = _ASCII_WITH_ONE_SPACE[point]
                at, written, room, was_space = at + one, written + is_kept, room - is_kept, is_space
                continue
            size = np.uint64((point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0)) + one
            point &= np.uint64(0xFF) >> size
            for index in range(one, size):
                point = point << np.uint64(6) | np.uint64(text[at + index] & 0x3F)
                out[written + index] = text[at + index]
            is_space = bool(point < len(_IS_SPACE) and _IS_SPACE[point])
            if room and not (is_space and was_space):
                out[written] = 32 if is_space else text[at]
                written, room = written + (one if is_space else size), room - one
            at, was_space = at + size, is_space
        written -= np.uint64(was_space and room < SNIPPET_CHARACTERS)
        ends[row + 1] = written
