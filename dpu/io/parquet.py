"""A Parquet file whose row groups can be fetched from a bucket all at once."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, TypeVar

import pyarrow.parquet as pq

from dpu.io.object_file import ObjectFile
from dpu.io.overlap import overlap
from dpu.io.remote import as_file

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUFFER_BYTES = 2**19  # Small columns that lie side by side share a request.


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    """Arrow reads a Python file one span after another, and a bucket makes it wait for each.

    The spans cannot be fetched for it, since it aborts the process when it is asked for the offset
    of a damaged column.
    """

    def __init__(self, source: Any) -> None:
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
