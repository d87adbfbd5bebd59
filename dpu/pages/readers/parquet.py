"""Parquet, with text, HTML or vector columns. Only the columns that are asked for are read."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.errors import InputError
from dpu.io.addresses import is_remote, shown
from dpu.method.core.rows import Array
from dpu.pages.columns import PlainRecords
from dpu.pages.page import Outcome
from dpu.pages.readers import bulk
from dpu.pages.readers.fields import Fields, field_paths, record_to_page
from dpu.pages.readers.files import (
    TOO_COMPRESSED,
    DecompressionError,
    FilePiece,
    SourceFile,
    file_is_bomb,
    open_raw,
)

_BATCH_ROWS = 512
_BATCH_BYTES = 16 * 2**20

_Records: TypeAlias = list[dict[str, Any]]


def read(piece: FilePiece, fields: Fields, seen: set[str]) -> Iterator[bulk.RecordBlock]:
    with open_parquet(piece.file.address) as file:
        names = file.schema_arrow.names
        seen.update(names)
        named = _named_columns(names, fields, piece.file)
        for group, stop in _row_groups(file.metadata, piece):
            for batch in _read_batches(file, group, names if fields.whole_records else named):
                start, stop = max(stop, piece.after + 1), stop + len(batch)
                if start < stop:
                    rows, unread = range(start, stop), batch.slice(len(batch) - (stop - start))
                    given = rows, piece, fields, seen
                    in_bulk = partial(_read_block_in_bulk, unread.select(named), *given)
                    originals = partial(_take_rows, unread, start)
                    yield bulk.RecordBlock(in_bulk, _read_block(unread, *given), originals)


def read_at(file: SourceFile, positions: Sequence[int], fields: Fields) -> Iterator[Outcome]:
    """Read the rows with these numbers, and of each row group no more than is needed."""
    with open_parquet(file.address) as opened:
        names, stop = opened.schema_arrow.names, 0
        columns = names if fields.whole_records else _named_columns(names, fields, file)
        for group in range(opened.num_row_groups):
            start, stop = stop, stop + opened.metadata.row_group(group).num_rows
            rows = set(positions[bisect_left(positions, start) : bisect_left(positions, stop)])
            records = read_row_group(opened, group, columns)
            for row, record in zip(range(start, max(rows, default=-1) + 1), records, strict=False):
                if row in rows:
                    yield record_to_page(record, fields, file.at(row), set())


@contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    buffer = 2**23 if is_remote(path) else 2**20  # A request fetches this much of one column.
    options = {"buffer_size": buffer, "pre_buffer": False, "page_checksum_verification": True}
    try:
        with open_raw(path, buffered=False) as source, pq.ParquetFile(source, **options) as file:
            if repeated := [name for name, n in Counter(file.schema_arrow.names).items() if n > 1]:
                raise InputError(f"{shown(path)} has two columns named {repeated[0]!r}.")
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            if file_is_bomb(source.seek(0, io.SEEK_END), sum(g.total_byte_size for g in groups)):
                raise DecompressionError(TOO_COMPRESSED)
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{shown(path)} is damaged: it has text that is not UTF-8.") from None


def read_row_group(
    file: pq.ParquetFile, group: int, wanted: Container[str]
) -> Iterator[dict[str, Any]]:
    """Yield the wanted columns of each row of one row group, reading a bounded batch at a time."""
    return chain.from_iterable(map(_to_records, _read_batches(file, group, wanted)))


def _named_columns(names: Sequence[str], fields: Fields, file: SourceFile) -> list[str]:
    return sorted({path[0] for _, path in field_paths(tuple(names), fields, file.path)})


def _read_block(
    batch: pa.RecordBatch, rows: range, piece: FilePiece, fields: Fields, seen: set[str]
) -> Iterator[Outcome]:
    for row, record in zip(rows, _to_records(batch), strict=True):
        if not piece.knows(row, record):
            yield record_to_page(record, fields, piece.file.at(row), seen)


def _read_block_in_bulk(
    batch: pa.RecordBatch, rows: range, piece: FilePiece, fields: Fields, seen: set[str]
) -> PlainRecords | None:
    """These rows are not sifted, since hashing them would slow a first ingest of text."""
    return bulk.read_plain_records(_to_records(batch), rows, piece.file, fields, seen)


def _take_rows(batch: pa.RecordBatch, first_row: int, rows: Array) -> pa.Table:
    return pa.Table.from_batches([batch.take(rows - first_row)])


def _read_batches(
    file: pq.ParquetFile, group: int, wanted: Container[str]
) -> Iterator[pa.RecordBatch]:
    names = [name for name in file.schema_arrow.names if name in wanted]
    stored = file.metadata.row_group(group)
    most = min(_BATCH_BYTES * stored.num_rows // max(stored.total_byte_size, 1), _BATCH_ROWS)
    for batch in file.iter_batches(1, [group], names, use_threads=False):
        # A repeated value is stored once, so only the rows themselves show how large they are.
        size = sum(_without_dictionary(column).nbytes for column in batch.columns)
        fitting = _BATCH_BYTES * batch.num_rows // (1 + size)
        file.reader.set_batch_size(max(min(fitting, 8 * batch.num_rows, most), 1))
        yield batch


def _to_records(batch: pa.RecordBatch) -> _Records:
    records: _Records = [{} for _ in range(batch.num_rows)]
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        for record, value in zip(records, _to_python(_without_dictionary(column)), strict=True):
            record[name] = value
    return records


def _row_groups(metadata: pq.FileMetaData, piece: FilePiece) -> Iterator[tuple[int, int]]:
    """Yield the row groups of a piece, each with the number of its first row.

    They are shared out by rows and not by bytes, because Arrow aborts the process when it is asked
    for the offset of a damaged column.
    """
    counts = [max(metadata.row_group(n).num_rows, 0) for n in range(metadata.num_row_groups)]
    first_row, total = 0, sum(counts)
    for index, count in enumerate(counts):
        is_unread = count and first_row + count - 1 > piece.after
        if is_unread and first_row * piece.count // total == piece.index:
            yield index, first_row
        first_row += count


def _without_dictionary(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _to_python(column: pa.Array) -> list[Any]:
    """Convert a column to Python values, but a list of floats to a far cheaper NumPy row."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = column.storage
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    if pa.types.is_floating(getattr(column.type, "value_type", pa.null())):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        values, ends = column.flatten().to_numpy(zero_copy_only=False), np.cumsum(lengths).tolist()
        return [values[start:stop] for start, stop in pairwise([0, *ends])]
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:  # Some writers put any bytes in a string column.
        return list(column.cast(pa.large_binary()).to_pylist())
    except OverflowError:  # A time within a struct that Python cannot hold; only its field is lost.
        if not pa.types.is_struct(column.type):
            return [None] * len(column)
        rows = zip(*map(_to_python, column.flatten()), strict=True)
        return [dict(zip(column.type.names, row, strict=True)) for row in rows]
