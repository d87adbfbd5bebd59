"""Parquet, with text, HTML or vector columns."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.addresses import shown
from dpu.errors import InputError
from dpu.pages.page import Outcome
from dpu.pages.readers.fields import Fields, page_of, paths_of
from dpu.pages.readers.files import Piece, open_raw

_BATCH_ROWS = 512
_BATCH_BYTES = 16 * 2**20


def read(piece: Piece, fields: Fields, seen: set[str]) -> Iterator[Outcome]:
    """`seen` gains the names of the file's columns. Only those that are asked for are read."""
    with open_parquet(piece.file.address) as file:
        names = file.schema_arrow.names
        seen.update(names)
        wanted = {path[0] for _, path in paths_of(tuple(names), fields, piece.file.path)}
        for group, first_row in _row_groups(file.metadata, piece):
            for row, record in enumerate(records(file, group, wanted), first_row):
                if row > piece.after:
                    yield page_of(record, fields, piece.file.at(row), seen)


@contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    options = {"buffer_size": 2**20, "pre_buffer": False, "page_checksum_verification": True}
    with open_raw(path, buffered=False) as source, pq.ParquetFile(source, **options) as file:
        names = file.schema_arrow.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{shown(path)} has two columns named {repeated[0]!r}.")
        yield file


def records(file: pq.ParquetFile, group: int, wanted: Container[str]) -> Iterator[dict[str, Any]]:
    """The wanted columns of one row group, a bounded batch at a time."""
    names, stored = (
        [n for n in file.schema_arrow.names if n in wanted],
        file.metadata.row_group(group),
    )
    fitting = _BATCH_BYTES * stored.num_rows // max(stored.total_byte_size, 1)
    size = min(max(fitting, 1), _BATCH_ROWS)
    for batch in file.iter_batches(size, [group], names, use_threads=False):
        columns = {name: _values(batch[name]) for name in names}
        for index in range(batch.num_rows):
            yield {name: values[index] for name, values in columns.items()}


def _row_groups(metadata: pq.FileMetaData, piece: Piece) -> Iterator[tuple[int, int]]:
    """The row groups that start in the piece, and the number of each one's first row."""
    first_row = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        is_unread = group.num_rows and first_row + group.num_rows - 1 > piece.after
        if is_unread and group.column(0).data_page_offset in piece.span:
            yield index, first_row
        first_row += group.num_rows


def _values(column: pa.Array) -> list[Any]:
    """Python values, but a NumPy row for each list of floats, which is many times faster."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    if pa.types.is_floating(getattr(column.type, "value_type", pa.null())):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        return np.split(column.flatten().to_numpy(zero_copy_only=False), np.cumsum(lengths)[:-1])
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:  # Some writers put any bytes in a string column.
        return list(column.cast(pa.large_binary()).to_pylist())
