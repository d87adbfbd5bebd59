"""Parquet files with a checked footer, whose row groups can be fetched from a bucket at once."""

import os
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, TypeVar

import pyarrow.parquet as pq
import xxhash

from dpu.io.object_file import ObjectFile
from dpu.io.overlap import overlap
from dpu.io.remote import as_file

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUFFER_BYTES = 2**19  # Small columns that lie side by side share a request.
_SEAL, _SEAL_BYTES = b"footer xxh3:", 20
_TRAILER_BYTES = 8  # the footer's length, and "PAR1"


def seal_footer(content: memoryview) -> list[bytes | memoryview]:
    """Return a file in parts, with its footer's hash before the footer, where no reader looks.

    Parquet's checksums leave out the footer, whose statistics decide which rows are read.
    """
    start = len(content) - _footer_bytes(content[-_TRAILER_BYTES:])
    return [content[:start], _SEAL + xxhash.xxh3_64_digest(content[start:]), content[start:]]


def _check_footer(source: Any) -> None:
    """A file without a seal passes."""
    size = source.seek(0, os.SEEK_END)
    source.seek(max(size - _TRAILER_BYTES, 0))
    source.seek(max(size - _footer_bytes(source.read()) - _SEAL_BYTES, 0))
    tail = source.read()
    seal, footer = tail[:_SEAL_BYTES], tail[_SEAL_BYTES:]
    if seal.startswith(_SEAL) and seal != _SEAL + xxhash.xxh3_64_digest(footer):
        raise OSError("its footer does not match its checksum.")


def _footer_bytes(trailer: bytes | memoryview) -> int:
    return int.from_bytes(trailer[:4], "little") + _TRAILER_BYTES


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    """Arrow reads a Python file one span after another, and a bucket makes it wait for each.

    The spans cannot be fetched for it, since it aborts the process when it is asked for the offset
    of a damaged column.
    """

    def __init__(self, source: Any) -> None:
        _check_footer(source)
        super().__init__(source, page_checksum_verification=True)
        self._source = source

    def for_each(
        self, read: Callable[[pq.ParquetFile, Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Return `read(file, item)` for each item. In a bucket, each has a reader of its own."""
        if not isinstance(self._source, ObjectFile):
            return [read(self, item) for item in items]

        def read_apart(item: Item) -> Result:
            options = {"pre_buffer": False, "page_checksum_verification": True}
            with as_file(copy(self._source), _BUFFER_BYTES) as source:
                return read(pq.ParquetFile(source, metadata=self.metadata, **options), item)

        return overlap(read_apart, items)
