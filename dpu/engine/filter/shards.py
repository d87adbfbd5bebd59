"""Adds the scores to the kept records, and gathers them into shards of their own format."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import igzip

from dpu.engine.filter.stream import Batch
from dpu.method.core.rows import Array
from dpu.pages.page import Page, utf8
from dpu.pages.readers.fields import Fields
from dpu.pages.records import document_text, keys_of, record_of, to_json
from dpu.store.export_formats import PARQUET_OPTIONS

_ROW_GROUP_BYTES = 32 * 2**20
_BOM_AND_SPACES = b"\xef\xbb\xbf \t\r\n"


@dataclass(frozen=True)
class Layout:
    """Which fields of a record a filter sets. It leaves all others as they are."""

    fields: Fields
    score: str
    keeps_html: bool

    def text_name(self, keys: Sequence[str]) -> str:
        own = keys_of({self.fields.text}, tuple(keys), self.fields)
        return min(own, default=self.fields.text or "text")

    def html_keys(self, keys: Sequence[str]) -> set[str]:
        return keys_of({self.fields.html}, tuple(keys), self.fields)

    def html_name(self, keys: Sequence[str]) -> str:
        """Name the field for a page's HTML, which moves if it was where the text goes."""
        return min(self.html_keys(keys) - {self.text_name(keys)}, default="html")


class Shard:
    """The kept records that are not yet written. JSON Lines are compressed as they come."""

    def __init__(self, suffix: str, layout: Layout) -> None:
        self._suffix, self._layout = suffix, layout
        self._parts, self._tables = list[bytes](), list[pa.Table]()
        self.records = self.size = 0

    def add(self, batch: Batch, chosen: Array) -> int:
        """Add these of a batch's pages. Return how many are left out for having no main text."""
        pages = [batch.pages[row] for row in batch.rows[chosen]] if batch.pages else []
        texts = [document_text(page) if page.is_extracted else None for page in pages]
        if "" in texts and not self._layout.keeps_html:
            filled = [at for at, text in enumerate(texts) if text != ""]
            pages, texts = [pages[at] for at in filled], [texts[at] for at in filled]
            left_out, chosen = len(chosen) - len(filled), chosen[filled]
        else:
            left_out = 0
        if len(chosen):
            originals = batch.originals and batch.originals(batch.positions[chosen])
            scores = batch.scores[chosen]
            if isinstance(originals, pa.Table):
                self._add_table(_scored_table(originals, scores, texts, self._layout))
            else:
                self._add_lines(_scored_lines(originals, scores, pages, texts, self._layout))
            self.records += len(chosen)
        return left_out

    def encoded(self) -> list[bytes]:
        """Return the file in parts, since joining them takes as long as writing them."""
        if not self._tables:
            return self._parts
        table, content = pa.concat_tables(self._tables), io.BytesIO()
        rows = max(1, _ROW_GROUP_BYTES * len(table) // (table.nbytes + 1))
        pq.write_table(table, content, row_group_size=rows, **PARQUET_OPTIONS)
        return [content.getvalue()]

    def _add_table(self, table: pa.Table) -> None:
        self._tables.append(table)
        self.size += table.nbytes

    def _add_lines(self, lines: bytes) -> None:
        """A file may be a series of gzip members, or of zstd frames."""
        if self._suffix.endswith(".gz"):
            lines = igzip.compress(lines, 2, mtime=0)
        elif self._suffix.endswith(".zst"):
            lines = pa.compress(lines, "zstd", asbytes=True)
        self._parts.append(lines)
        self.size += len(lines)


def _scored_lines(
    lines: Sequence[bytes] | None,
    scores: Array,
    pages: Sequence[Page],
    texts: Sequence[str | None],
    layout: Layout,
) -> bytes:
    """Encode records. One that only gains its score keeps its own bytes, which is also fastest."""
    key, parts = to_json(layout.score), list[bytes]()
    numbers = orjson.dumps(scores, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
    for at, number in enumerate(numbers):
        line, text = (
            lines[at].strip(_BOM_AND_SPACES) if lines else b"",
            texts[at] if pages else None,
        )
        if text is None and b'"' in line and key not in line:
            parts += line[:-1], b", ", key, b": ", number, b"}\n"
            continue
        record = json.loads(line) if lines else dict(record_of(pages[at]))
        if pages:
            record = _with_content(record, pages[at], text, layout)
        parts += to_json(record | {layout.score: float(number)}), b"\n"
    return b"".join(parts)


def _with_content(
    record: dict[str, Any], page: Page, text: str | None, layout: Layout
) -> dict[str, Any]:
    """Put the main text in place of the HTML. A file or a capture has no text in its record yet."""
    if text is None and page.record is not None:
        return record
    dropped, name = layout.html_keys(list(record)), layout.html_name(list(record))
    text_name = layout.text_name(list(record))
    html = next((record[key] for key in dropped), page.markup)
    record = {key: value for key, value in record.items() if key not in dropped}
    record[text_name] = page.text.decode() if text is None else text
    return record | ({name: html} if layout.keeps_html and html else {})


def _scored_table(
    table: pa.Table,
    scores: Array,
    texts: Sequence[str | None],
    layout: Layout,
) -> pa.Table:
    """Do to a table what `_scored_lines` does. Its new columns depend only on its schema."""
    names, columns = table.column_names, {layout.score: pa.array(scores)}
    if html_keys := layout.html_keys(names):
        html, texts = table[min(html_keys)], texts or [None] * len(table)
        mains = pa.array([it if it is None else utf8(it) for it in texts], pa.large_string())
        text_name = layout.text_name(names)
        has_text = text_name in names and text_name not in html_keys
        table = table.drop_columns(list(html_keys))
        own = table[text_name].cast(mains.type) if has_text else pa.nulls(len(table), mains.type)
        columns = {text_name: pc.coalesce(mains, own), **columns}
        if layout.keeps_html or has_text:
            is_kept = pc.or_(mains.is_null(), layout.keeps_html)
            columns[layout.html_name(names)] = pc.if_else(is_kept, html, None)
    for name, column in columns.items():
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, column)
        else:
            table = table.append_column(name, column)
    return table.replace_schema_metadata()  # It would describe the columns as they were.
