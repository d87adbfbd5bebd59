"""CSV and TSV, as people save them: any usual delimiter and encoding, titles above the header."""

import csv
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, BinaryIO, TypeAlias, cast

from dpu.errors import InputError, listed
from dpu.pages import encodings
from dpu.pages.page import MAX_RECORD_BYTES, Outcome, Rejected
from dpu.pages.readers.fields import Fields, loose_name, page_of
from dpu.pages.readers.files import Piece, open_plain

_DELIMITERS = ",\t;|"
_HEAD_LINES = 200  # in which the header must be, and by which the quoting is judged

Dialect: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Row:
    line: int  # from 1
    offset: int  # in characters
    cells: list[str]
    fault: str = ""


def read(piece: Piece, fields: Fields, seen: set[str]) -> Iterator[Outcome]:
    file, keys = piece.file, {loose_name(fields.id), loose_name(fields.url)}
    with open_plain(file.address) as stream:
        header, rows = table(lines_of(stream), lambda name: loose_name(name) in keys, file.path)
        if header is None and (first := next(rows, None)):
            raise InputError(
                f"{file.path} needs a column named {fields.id!r} or {fields.url!r}; "
                f"its first row has {listed(first.cells, 20)}."
            )
        for row in rows:
            if row.line <= piece.after or not piece.owns(row.offset):
                continue
            if row.fault:
                yield Rejected(file.at(row.line), "bad_row", row.fault)
            else:
                record = dict(zip(header or (), row.cells, strict=False))
                yield page_of(record, fields, file.at(row.line), seen)


def lines_of(stream: BinaryIO) -> Iterator[str]:
    """Bytes that are no UTF-8 stay escaped, until a whole row can tell what they are."""
    encoding = encodings.marked_encoding(cast(io.BufferedReader, stream).peek(4)) or "utf-8"
    errors = "replace" if encoding == "utf-16" else "surrogateescape"
    text = io.TextIOWrapper(stream, encoding, errors, newline="")
    while line := text.readline(MAX_RECORD_BYTES + 1):
        yield line
        while len(line) > MAX_RECORD_BYTES and not line.endswith(("\r", "\n")):
            line = text.readline(MAX_RECORD_BYTES + 1)


def table(
    lines: Iterable[str], is_key: Callable[[str], bool], name: str
) -> tuple[list[str] | None, Iterator[Row]]:
    """The first row with a key column, and the rows after it. Without one, None and all rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    lines = iter(lines)
    head = _head(lines)
    options = [
        (number, -len(cells), delimiter)
        for delimiter in _DELIMITERS
        for number, line in enumerate(head)
        if len(line) < 2**16 and any(map(is_key, cells := _cells(line, delimiter)))
    ]
    if not options:
        delimiter = max(_DELIMITERS, key="".join(head[:1]).count)
        return None, _rows(chain(head, lines), 0, {"delimiter": delimiter}, None)
    start, width, delimiter = min(options, key=lambda option: option[:2])
    if width == -1 and ".tsv" in name.lower():  # One column shows no delimiter.
        delimiter = "\t"
    header = _decoded([cell.strip() for cell in _cells(head[start], delimiter)])
    if repeated := [cell for cell in header if cell and header.count(cell) > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}.")
    body, dialect = head[start + 1 :], {"delimiter": delimiter}

    def faults(dialect: Dialect) -> int:
        rows = _rows(iter(body), 0, dialect, len(header))
        return sum(bool(row.fault) or len(row.cells) < len(header) for row in rows)

    # Many programs write tabs with no quoting at all, and then a quotation mark is only text.
    bare: Dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}
    is_bare = delimiter == "\t" and not faults(bare) and faults(dialect)
    return header, _rows(chain(body, lines), start + 1, bare if is_bare else dialect, len(header))


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        if (size := size + len(line)) > MAX_RECORD_BYTES:
            break
    return head


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _rows(lines: Iterator[str], before: int, dialect: Dialect, width: int | None) -> Iterator[Row]:
    """Of a row that cannot be read only the first line is given up, since a stray quotation mark
    takes in the sound lines after it."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> str | None:
        line = again.popleft() if again else next(lines, None)
        if line is not None:
            taken.append(line)
        return line

    number, offset = before + 1, 0
    while True:
        taken.clear()
        cells, fault = [], ""
        try:
            cells = next(
                csv.reader(iter(feed, None), strict=True, skipinitialspace=True, **dialect)
            )
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"its quoting is broken: {error}"
        if len(taken[0]) > MAX_RECORD_BYTES:
            fault = "the line is over 64 MiB"
        elif width is not None and "".join(cells[width:]).strip():
            fault = f"it has {len(cells)} cells, and the header {width}"
        if fault:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
        if fault or any(cell.strip() for cell in cells):
            yield Row(number, offset, _decoded(cells), fault)
        number, offset = number + len(taken), offset + sum(map(len, taken))


def _decoded(cells: list[str]) -> list[str]:
    joined = "\x1f".join(cells)
    try:
        joined.encode()
    except UnicodeEncodeError:
        parts = encodings.decode(joined.encode(errors="surrogateescape")).split("\x1f")
        if len(parts) == len(cells):
            return parts
        return [encodings.decode(cell.encode(errors="surrogateescape")) for cell in cells]
    return cells
