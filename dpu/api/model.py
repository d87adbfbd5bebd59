"""`dpu.load_model`: scores texts, records and tables in the caller's own process."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from dpu.engine.filter.scorer import PageScorer, find_model
from dpu.errors import InputError, listed
from dpu.io.addresses import PathLike
from dpu.method.core.rows import Array
from dpu.pages.columns import PageColumns, PageContents
from dpu.pages.page import Rejected
from dpu.pages.readers.bulk import read_plain_records
from dpu.pages.readers.fields import NO_FIELD, Fields, field_paths, record_to_page
from dpu.pages.readers.files import SourceFile
from dpu.pages.values import is_null

_BATCH_ROWS = 1024
_NOT_COLUMNS = (str, bytes, Number, Mapping, type(None))
_INPUT = SourceFile("the input", "jsonl", 0, "", is_compressed=False)


def load_model(
    model: PathLike,
    seed_set: str | None = None,
    *,
    url_field: str | None = None,
    text_field: str | None = None,
    html_field: str | None = None,
) -> "Model":
    """Read a stored model, or that of the current ranking in a folder, to score pages with it.

    `seed_set` chooses among the rankings of a job that has several. Records' fields named `url`,
    `text` and `html` are found unless others are named.
    """
    found = find_model(model, seed_set)
    named = {"url": url_field, "text": text_field, "html": html_field}
    fields = Fields.of(**named, vectors=found.vectors, time=NO_FIELD, whole_records=True)
    scorer = PageScorer.load(found.place, found.manifest)
    return Model(str(found.place), scorer, replace(fields, id=""))


@dataclass(frozen=True, eq=False)
class Model:
    """A model in memory. It needs no cluster and no file, pickles, and may be shared by threads."""

    path: str
    _scorer: PageScorer = field(repr=False)
    _fields: Fields = field(repr=False)

    def score(self, pages: Any) -> Array:
        """Return a float64 array with the score of each page, as a ranking would give it.

        `pages` are strings, dicts, a pandas or Arrow table or column, or a dict of
        columns. One string or record gives an array of one score. A page is scored by the views
        that it has, which never include `anchors`. With none, as for a null, it scores 0.
        """
        items = iter(self._as_items(pages))
        scores: list[Array] = []
        seen: set[str] = set()
        reads_text = self._fields.text and "text" in self._scorer.ratios
        while batch := list(islice(items, _BATCH_ROWS)):
            start = _BATCH_ROWS * len(scores)
            if reads_text and set(map(type, batch)) == {str}:
                scores.append(self._scorer.score_texts(batch))
            else:
                scores.append(self._scorer.score(self._read(batch, start, seen)))
        if seen:
            self._check_fields(seen)
        return scores[0] if len(scores) == 1 else np.concatenate([np.empty(0), *scores])

    def _as_items(self, pages: Any) -> Iterable[Any]:
        """Turn any accepted input into strings and records."""
        if isinstance(pages, str):
            return [pages]
        if isinstance(pages, list):
            return pages
        if isinstance(pages, Mapping):
            columns = self._wanted_columns(pages, list(pages))
            is_record = any(isinstance(it, _NOT_COLUMNS) for it in columns.values())
            return [pages] if is_record else _rows(columns)
        for attribute in ("column_names", "columns"):  # of Arrow and `datasets`, and of pandas
            if hasattr(type(pages), attribute):
                return _rows(self._wanted_columns(pages, list(getattr(pages, attribute))))
        if isinstance(pages, bytes) or not isinstance(pages, Iterable):
            kind = type(pages).__name__
            raise InputError(f"Give strings, dicts or a table to score, and not {kind}.")
        return _cells(pages)

    def _wanted_columns(self, table: Any, names: Sequence[Any]) -> dict[str, Any]:
        keys = tuple(map(str, names))
        paths = field_paths(keys, self._fields, "The input")
        self._check_fields({*keys, *(name for name, _ in paths)})
        return {key: table[key] for _, (key, *_) in paths}

    def _check_fields(self, seen: set[str]) -> None:
        """Refuse records that lack what the model is to read, or all would silently score 0."""
        needed = self._fields.content_names(self._scorer.ratios)
        if seen.isdisjoint(needed):
            raise InputError(
                f"The input has no field {' or '.join(map(repr, needed))}, only "
                f"{listed(sorted(seen), 20)}; name yours in load_model, as in text_field='body'."
            )

    def _read(self, batch: list[Any], start: int, seen: set[str]) -> PageContents:
        records = list(map(self._as_record, batch))
        rows = range(start, start + len(batch))
        if plain := read_plain_records(records, rows, _INPUT, self._fields, seen):
            return plain
        pages = []
        for row, record in zip(rows, records, strict=True):
            page = record_to_page(record, self._fields, _INPUT.at(row), seen)
            if isinstance(page, Rejected):
                raise InputError(f"The record at index {row} cannot be scored: {page.detail}.")
            pages.append(page)
        return PageColumns.from_pages(pages)

    def _as_record(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        if not (isinstance(item, str) or is_null(item)):
            raise InputError(f"A page must be a string or a dict, and not {type(item).__name__}.")
        if item and not is_null(item) and "text" not in self._scorer.ratios:
            views = listed(list(self._scorer.ratios))
            raise InputError(f"The model uses {views} and no text, so give records, not strings.")
        return {self._fields.text or self._fields.html: item}


def _rows(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if len(set(map(len, columns.values()))) > 1:
        raise InputError(f"The columns {listed(list(columns))} differ in length.")
    rows = zip(*map(_cells, columns.values()), strict=True)
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _cells(column: Any) -> Iterator[Any]:
    """Yield a column's values as Python objects, with None for any kind of missing one."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        for start in range(0, len(column), _BATCH_ROWS):
            yield from column.slice(start, _BATCH_ROWS).to_pylist()
    elif hasattr(column, "iloc"):
        for start in range(0, len(column), _BATCH_ROWS):
            yield from column.iloc[start : start + _BATCH_ROWS].to_numpy(object, na_value=None)
    else:
        yield from column
