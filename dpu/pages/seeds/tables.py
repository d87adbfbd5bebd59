"""The rows of a list or a table, one at a time, whatever its format."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from dpu.addresses import shown
from dpu.errors import InputError, listed
from dpu.pages import encodings
from dpu.pages.readers import delimited, parquet
from dpu.pages.readers.files import format_of, open_plain, suffix_of

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_WHOLE_BYTES = 4 * 2**20

Test: TypeAlias = Callable[[str], bool]


class Row(NamedTuple):
    where: str  # such as "line 3"
    cells: dict[str, Any]
    fault: str = ""


def rows_of(address: str, is_key: Test, is_wanted: Test) -> Iterator[Row]:
    """A header has a key. Columns that are not wanted may hold None. A list's column is `id`."""
    format, name = format_of(address), shown(address)
    if format == "parquet":
        yield from _parquet_rows(address, is_wanted)
    elif suffix_of(address) in _WORKBOOKS:
        yield from _workbook_rows(address, is_key)
    else:
        with _lines(address) as lines:
            if format == "jsonl":
                yield from _json_rows(lines)
            elif format == "csv":
                header, rows = delimited.table(lines, is_key, name)
                yield from _named(header, ((f"line {r.line}", r.cells, r.fault) for r in rows))
            else:
                for number, line in enumerate(map(str.strip, lines), 1):
                    if line and not line.startswith("# "):
                        yield Row(f"line {number}", {"id": line})


@contextmanager
def _lines(address: str) -> Iterator[Iterable[str]]:
    """A small file is decoded whole, since one row says little of its encoding."""
    with open_plain(address) as stream:
        head = stream.read(_WHOLE_BYTES)
        is_whole = len(head) < _WHOLE_BYTES
        if not is_whole and format_of(address) not in ("csv", "jsonl"):
            head, is_whole = head + stream.read(), True
    text = encodings.decode(head if is_whole else head[:1024])
    if "\0" in text:
        raise InputError(f"{shown(address)} is not a text file; give one id or URL a line.")
    if is_whole:
        yield io.StringIO(text, newline="")
    else:
        with open_plain(address) as stream:
            yield delimited.lines_of(stream)


def _parquet_rows(address: str, is_wanted: Test) -> Iterator[Row]:
    with parquet.open_parquet(address) as file:
        unread = dict.fromkeys(file.schema_arrow.names)
        wanted = list(filter(is_wanted, unread)) or list(unread)
        # These come as text, in which 1.234 would have two readings.
        decimals = [f.name for f in file.schema_arrow if pa.types.is_decimal(f.type)]
        groups = (parquet.records(file, group, wanted) for group in range(file.num_row_groups))
        for number, cells in enumerate(chain.from_iterable(groups), 1):
            for name in decimals:
                if "." in (cells.get(name) or ""):
                    cells[name] = float(cells[name])
            yield Row(f"row {number}", unread | cells)


def _json_rows(lines: Iterable[str]) -> Iterator[Row]:
    lines = iter(lines)
    for number, line in enumerate(lines, 1):
        if number == 1 and line.lstrip().startswith("["):
            yield from _json_array(line + "".join(lines))
        elif line := line.lstrip("\ufeff").strip():  # Files that were joined have several marks.
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError):
                cells = None
            if isinstance(cells, dict):
                yield Row(f"line {number}", cells)
            else:
                yield Row(f"line {number}", {}, "it is not JSON Lines with an object on each line")


def _json_array(text: str) -> Iterator[Row]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        yield Row("line 1", {}, "it is not JSON Lines, nor one whole JSON array")
        return
    for number, item in enumerate(items, 1):
        yield Row(f"item {number}", item if isinstance(item, dict) else {"id": item})


def _workbook_rows(address: str, is_key: Test) -> Iterator[Row]:
    with open_plain(address) as stream:
        content = io.BytesIO(stream.read())
    try:
        book = CalamineWorkbook.from_filelike(content)
        cells = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read {shown(address)} as a workbook: {error}.") from None
    sheets = {
        name: [(f"row {n}", row, "") for n, row in enumerate(rows, 1) if any(map(str, row))]
        for name, rows in cells.items()
    }
    headers = {
        name: next((at for at, r in enumerate(rows) if any(map(is_key, map(str, r[1])))), None)
        for name, rows in sheets.items()
        if rows
    }
    names = [name for name, at in headers.items() if at is not None] or list(headers)
    if len(names) > 1:
        raise InputError(
            f"{shown(address)} has several sheets that may be meant, {listed(names)}; keep one."
        )
    rows, at = (sheets[names[0]], headers[names[0]]) if names else ([], None)
    if at is not None:
        return _named([str(cell).strip() for cell in rows[at][1]], iter(rows[at + 1 :]))
    margin = min((next(n for n, c in enumerate(r[1]) if str(c)) for r in rows), default=0)
    return _named(None, ((where, row[margin:], "") for where, row, _ in rows))


def _named(header: list[str] | None, rows: Iterator[tuple[str, list[Any], str]]) -> Iterator[Row]:
    if header is None:  # One column needs no name. Of several, the first row names the wrong ones.
        head = list(islice(rows, 1000))
        is_list = not any(str(cell).strip() for _, cells, _ in head for cell in cells[1:])
        header, rows = ["id"] if is_list else list(map(str, head[0][1])), chain(head, rows)
    for where, cells, fault in rows:
        if not fault and any(str(cell).strip() for cell in cells[len(header) :]):
            fault = f"it has {len(cells)} cells, and the first row {len(header)}"
        yield Row(where, dict(zip(header, chain(cells, [""] * len(header)), strict=False)), fault)
