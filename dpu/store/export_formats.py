"""Rows as Parquet, JSON Lines or CSV, and parts of those joined into one file."""

import csv
import gzip
import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from dpu.text import escaped_json, inert_cell

FormatName: TypeAlias = Literal["parquet", "jsonl", "csv"]

_BATCH_BYTES = 32 * 2**20
_BATCH_ROWS = 65_536
_PARQUET = {"compression": "zstd", "write_page_checksum": True}


def as_text(table: pa.Table, format: str, *, with_header: bool) -> str:
    """JSON Lines or CSV that acts on neither a terminal nor a spreadsheet."""
    rows = table.to_pylist()
    if format == "jsonl":
        return "".join(escaped_json(json.dumps(row, ensure_ascii=False)) + "\n" for row in rows)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    if with_header:
        writer.writerow(table.column_names)
    for row in rows:
        writer.writerow(inert_cell(v) if isinstance(v, str) else v for v in row.values())
    return text.getvalue()


@dataclass(frozen=True)
class Format:
    name: FormatName
    is_gzipped: bool = False

    @property
    def suffix(self) -> str:
        return f".{self.name}.gz" if self.is_gzipped else f".{self.name}"

    def encoded(self, table: pa.Table, *, with_header: bool = True) -> bytes:
        step = max(1, min(_BATCH_ROWS, _BATCH_BYTES * len(table) // (table.nbytes + 1)))
        if self.name == "parquet":
            pq.write_table(table, sink := io.BytesIO(), row_group_size=step, **_PARQUET)
            return sink.getvalue()
        content = b"".join(
            as_text(table.slice(at, step), self.name, with_header=with_header and not at).encode()
            for at in range(0, max(len(table), 1), step)
        )
        return gzip.compress(content, 4, mtime=0) if self.is_gzipped else content

    def joined(self, parts: Iterable[bytes], schema: pa.Schema) -> Iterator[bytes]:
        """One file, a piece at a time, from parts that were encoded without a header."""
        if self.name != "parquet":
            yield self.encoded(schema.empty_table())
            yield from parts
            return
        sink = _Pieces()
        with pq.ParquetWriter(sink, schema, **_PARQUET) as writer:
            for part in parts:
                file = pq.ParquetFile(pa.BufferReader(part), page_checksum_verification=True)
                for group in range(file.num_row_groups):
                    writer.write_table(file.read_row_group(group))
                    yield sink.taken()
        yield sink.taken()


class _Pieces(io.RawIOBase):
    """A file that holds only what was written since it was last asked."""

    def __init__(self) -> None:
        self._held: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._held.append(bytes(content))
        return len(content)

    def taken(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(held)
