"""CSV and TSV as people save them, with titles above the header and a broken row here and there.

`read_table` finds the header, detects the dialect (the delimiter, quoting and escapes), and then
parses the rows.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from dpu.errors import InputError, listed, quoted
from dpu.pages import encodings
from dpu.pages.page import MAX_RECORD_BYTES, MAX_VALUES, Outcome, Rejected
from dpu.pages.readers.fields import Fields, fold_name, record_to_page
from dpu.pages.readers.files import FilePiece, open_decompressed

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 2**17
_JUDGED_CHARACTERS = 2**18
_REREADS = 8  # the characters that may be read again, for each that is read once
DELIMITERS = ",\t;|"
_COMMENT = re.compile(f"#(?![{DELIMITERS}])")  # A column of row numbers may be named #.
_CARRIAGE_RETURN = "\ud800"  # stands for one within a line, where `csv` would end the row

# CleverCSV would take some of these for quotes or escapes, and a long word costs it minutes.
_WORDS = re.compile(rf"""[^{DELIMITERS}"'\\\r\n]+""")
# Given the first rows of a table, the index of its header.
HeaderFinder: TypeAlias = Callable[[Sequence[Sequence[str]]], int | None]
Dialect: TypeAlias = dict[str, Any]  # arguments of `csv.reader`


@dataclass(frozen=True)
class CsvRow:
    line: int  # from 1
    offset: int  # in characters
    cells: list[str]
    fault: str = ""


def read(piece: FilePiece, fields: Fields, seen: set[str]) -> Iterator[Outcome]:
    file = piece.file
    with open_decompressed(file.address) as stream:
        header, rows = read_table(encodings.decode_lines(stream), _header_finder(fields), file.path)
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
            elif len(row.cells) == 1 < len(header or ()) and "://" not in row.cells[0]:
                yield Rejected(file.at(row.line), "bad_row", "it has one cell only, as a note has")
            else:
                record = dict(zip(header or (), row.cells, strict=False))
                if not piece.knows(row.line, record):
                    yield record_to_page(record, fields, file.at(row.line), seen)


def has_pages(address: str, fields: Fields) -> bool:
    """Whether a table has a column that names pages, and one with their content."""
    content = {fold_name(name) for name in (fields.text, fields.html, *fields.vectors) if name}
    with suppress(InputError), open_decompressed(address) as stream:
        header, _ = read_table(encodings.decode_lines(stream), _header_finder(fields), address)
        return not content.isdisjoint(map(fold_name, header or ()))
    return False


def read_table(
    lines: Iterable[str], find_header: HeaderFinder, name: str
) -> tuple[list[str] | None, Iterator[CsvRow]]:
    """Return the header and the rows after it, or None and all rows if there is no header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    lines = iter(lines)
    head = _take_sample(lines, MAX_RECORD_BYTES)
    rough = list(map(split_roughly, head))
    found = find_header(rough)
    start = (
        next((at for at, cells in enumerate(rough) if any(cells)), 0) if found is None else found
    )
    if start == len(head):
        return None, iter(())

    top = head[start]
    delimiters = "".join(each for each in DELIMITERS if each in top)
    delimiters = delimiters or ("\t" if ".tsv" in name.lower() else ",")  # One column shows none.
    dialect = _detect_dialect(_take_sample(iter(head[start:])), delimiters)
    if found is None:
        return None, _read_rows(chain(head[start:], lines), start, top, dialect, None)
    lenient: Dialect = {**dialect, "strict": False}
    header = [cell.strip() for cell in next(csv.reader([top], **lenient), [])]
    if repeated := [cell for cell, count in Counter(header).items() if cell and count > 1]:
        raise InputError(f"{name} has two columns named {quoted(repeated[0])}.")
    return header, _read_rows(chain(head[start + 1 :], lines), start + 1, top, dialect, len(header))


def _header_finder(fields: Fields) -> HeaderFinder:
    choices = [{fold_name(fields.id), fold_name(fields.url)}]
    if fields.whole_records:  # They need no id.
        choices.append({fold_name(name) for name in (fields.text, fields.html) if name})
    return lambda rows: next(
        (
            at
            for keys in choices
            for at, cells in enumerate(rows)
            if not keys.isdisjoint(map(fold_name, cells))
        ),
        None,
    )


def split_roughly(line: str) -> list[str]:
    """Split a line at any delimiter, which is enough to recognise a header. A comment is empty."""
    if _COMMENT.match(line.lstrip('"')):
        return []
    return [cell.strip().strip("\"'") for cell in re.split(f"[{DELIMITERS}]", line[: 2**16])]


def _take_sample(lines: Iterator[str], most: int = _SAMPLE_CHARACTERS) -> list[str]:
    sample, size = [], 0
    for line in lines:
        sample.append(line)
        if (size := size + len(line)) > most or len(sample) == _SAMPLE_LINES:
            break
    return sample


def _join_at_inner_returns(lines: Iterator[str]) -> Iterator[str]:
    """Join lines that end in a lone carriage return, which some writers do not quote."""
    parts, size = [], 0
    for line in lines:
        if line.endswith("\r") and (size := size + len(line)) <= MAX_RECORD_BYTES:
            parts.append(line[:-1])
        else:
            yield _CARRIAGE_RETURN.join([*parts, line])
            parts, size = [], 0
    if parts:
        yield _CARRIAGE_RETURN.join(parts)


class _RewindableLines:
    """The lines of a table, of which those of a broken row can be read again."""

    def __init__(self, lines: Iterator[str], delimiter: str) -> None:
        self._lines, self._delimiter = lines, delimiter
        self._again: deque[str] = deque()
        self._credit = 0  # how many characters may still be read again
        self.start_row()

    def start_row(self) -> None:
        self.taken: list[str] = []
        self.is_repeat, self.size, self._values = bool(self._again), 0, 0

    @property
    def is_too_large(self) -> bool:
        return self.size > MAX_RECORD_BYTES or self._values > MAX_VALUES

    def take(self) -> str | None:
        if self._again:
            # Or else a stray mark on every line would have each read the whole rest.
            if self.taken and self._credit < 0:
                return None
            line = self._again.popleft()
            self._credit -= len(line)
        elif line := next(self._lines, ""):
            self._credit += _REREADS * len(line)
        else:
            return None
        self.taken.append(line)
        self.size += len(line)
        self._values += 1 + line.count(self._delimiter)
        return None if self.is_too_large else line

    def keep_first(self) -> None:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        self.size = len(self.taken[0])


def _read_rows(
    lines: Iterator[str], before: int, top: str, dialect: Dialect, width: int | None
) -> Iterator[CsvRow]:
    """Parse the rows of a table whose first line is `top`, and that has `before` lines above them.

    Quoting is judged where the first quotation mark stands, which may be far down. The lines above
    that read the same under any quoting.
    """
    lines = _join_at_inner_returns(lines) if top.endswith("\n") else lines
    first_quoted: list[str] = []

    def unquoted() -> Iterator[str]:
        for line in lines:
            if '"' in line and dialect["quotechar"] != "'" and not dialect["escapechar"]:
                first_quoted.append(line)
                return
            yield line

    number, offset = yield from _parse_rows(unquoted(), before + 1, 0, dialect, width)
    if first_quoted:
        sample = _take_sample(chain(first_quoted, lines))
        dialect = _detect_dialect([top, *sample], dialect["delimiter"])
        yield from _parse_rows(chain(sample, lines), number, offset, dialect, width)


def _parse_rows(
    lines: Iterator[str], number: int, offset: int, dialect: Dialect, width: int | None
) -> Generator[CsvRow, None, tuple[int, int]]:
    """Yield the rows in one dialect, and return the line and the offset at which they end.

    Of a row that cannot be read only the first line is given up, since a stray quotation mark takes
    in the valid lines after it.
    """
    source = _RewindableLines(lines, dialect["delimiter"])
    while True:
        source.start_row()
        cells, fault = [], ""
        try:
            cells = next(csv.reader(iter(source.take, None), **dialect), [])
        except csv.Error as error:
            fault = f"its quoting is broken: {error}"
        if not source.taken:
            return number, offset
        is_blank = not any(map(str.strip, cells))
        if source.is_too_large:
            fault = f"it has over 64 MiB, or over {MAX_VALUES:,} lines and delimiters"
        elif width is not None and not is_blank:
            # A short line within a broken row is more likely a part of its text than a row.
            is_short = source.is_repeat and len(cells) < width
            if is_short or "".join(cells[width:]).strip():
                fault = f"it has {len(cells)} cells, and the header {width}"
        if fault:
            source.keep_first()
        # An id may start with #, but then its row is whole.
        is_comment = _COMMENT.match(source.taken[0]) and not len(cells) == width != 1
        if (fault or not is_blank) and not (is_comment and not source.is_repeat):
            cells = [cell.replace(_CARRIAGE_RETURN, "\r") for cell in cells]
            yield CsvRow(number, offset, cells, fault or encodings.encoding_fault("".join(cells)))
        number += sum(1 + line.count(_CARRIAGE_RETURN) for line in source.taken)
        offset += source.size


def _detect_dialect(lines: Sequence[str], delimiters: str) -> Dialect:
    """Choose, of the dialects that CleverCSV finds possible, the best for the header `lines[0]`.

    CleverCSV's own choice favours cells that look like numbers and dates, and so splits long texts
    at their commas. Here, the rows must first be as wide as the header.
    """
    # Importing takes a quarter of a second, and most jobs read no table.
    from clevercsv.detect_pattern import pattern_score
    from clevercsv.dialect import SimpleDialect
    from clevercsv.potential_dialects import get_dialects

    sample = _WORDS.sub("x", "".join(lines)[:_JUDGED_CHARACTERS])
    unused = ["", "'"] if '"' in sample and not sample.startswith("'") else [""]
    found = get_dialects(sample, delimiters=list(delimiters))
    possible = {each for each in found if each.delimiter and each.escapechar in ("", "\\")}
    # Prose is full of commas, so whoever writes those as delimiters must quote or escape.
    possible -= {SimpleDialect(delimiter, quote, "") for delimiter in ",;" for quote in unused}
    possible |= {SimpleDialect(delimiter, '"', "") for delimiter in delimiters}

    def score(dialect: SimpleDialect) -> tuple[float, ...]:
        width, *widths = _row_widths(lines, _reader_arguments(dialect))
        misfits = sum(each != width for each in widths)
        # Where the sample cannot tell, the table's first cell does, and then RFC 4180.
        usual = (dialect.quotechar == "'" == sample[:1], dialect.quotechar == '"')
        rank = (*usual, not dialect.escapechar, -DELIMITERS.index(dialect.delimiter or ","))
        return width > 1, -misfits, pattern_score(sample, dialect), *rank

    return _reader_arguments(max(sorted(possible), key=score))


def _reader_arguments(dialect: Any) -> Dialect:
    return {
        "delimiter": dialect.delimiter,
        "quotechar": dialect.quotechar or None,
        "quoting": csv.QUOTE_MINIMAL if dialect.quotechar else csv.QUOTE_NONE,
        "escapechar": dialect.escapechar or None,
        "skipinitialspace": True,
        "strict": True,
    }


def _row_widths(lines: Sequence[str], dialect: Dialect) -> Iterator[int]:
    """Yield how many cells each row has, or 0 if it is broken."""
    reader = csv.reader(lines, **dialect)
    while reader.line_num < len(lines):
        try:
            cells = next(reader)
        except csv.Error:
            yield 0
        else:
            if reader.line_num == 1 or any(map(str.strip, cells)):
                yield len(cells)
