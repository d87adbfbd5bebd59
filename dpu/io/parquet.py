"""A Parquet file whose columns can be fetched from a bucket all at once."""

from collections.abc import Collection, Iterable
from typing import Any

import pyarrow.parquet as pq

from dpu.io.object_file import ObjectFile


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    """Arrow reads a Python file one span after another, and a bucket makes it wait for each."""

    def __init__(self, source: Any, **options: Any) -> None:
        super().__init__(source, **options)
        self._source = source

    def prefetch(self, groups: Iterable[int], columns: Collection[str]) -> None:
        """Say which flat columns of which row groups will be read next."""
        if not isinstance(self._source, ObjectFile):
            return
        spans = []
        for group in map(self.metadata.row_group, groups):
            for column in map(group.column, range(group.num_columns)):
                if column.path_in_schema in columns:
                    start = column.dictionary_page_offset or column.data_page_offset
                    spans.append(range(start, start + column.total_compressed_size))
        self._source.prefetch(spans)
