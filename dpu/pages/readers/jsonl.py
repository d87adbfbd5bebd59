"""JSON Lines, plain or compressed, and Browsertrix's list of pages, which is written in it.

`_split_lines` cuts a file into blocks of lines. The plain path gives each line to `parse_record`
and then to `record_to_page`. The fast path, `_read_block_in_bulk`, takes a whole block if nothing
in it is unusual, and otherwise leaves it to the plain path.
"""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, cast

import numpy as np
import orjson

from dpu.errors import InputError
from dpu.io.object_file import ObjectFile, prefetched
from dpu.io.stream import FunctionStream
from dpu.method.core.rows import Array
from dpu.pages.columns import PlainRecords
from dpu.pages.encodings import is_utf16
from dpu.pages.page import MAX_RECORD_BYTES, MAX_VALUES, Origin, Outcome, Page, Rejected, Skipped
from dpu.pages.readers import bulk
from dpu.pages.readers.fields import Fields, record_to_page
from dpu.pages.readers.files import FilePiece, RecordSieve, SourceFile, open_decompressed, open_raw
from dpu.pages.simd import positions_of

_BLOCK_BYTES, _BLOCK_LINES = 2**22, 2048
_USUAL_LINE_BYTES = 2**18
_BREAK = ord("\n")
_FAR_APART = 2**20  # bytes between records, beyond which each is worth a request of its own
# A page list has the time at which a visit began, and its text must count as newer than the HTML
# that the same visit captured.
_RENDERING_SECONDS = 90


@dataclass(frozen=True, eq=False)
class _LineBlock:
    """Some lines of a file with their line breaks, kept without an object for each.

    Of a line that is too long, there is only enough to tell that it is.
    """

    content: memoryview
    offset: int  # of the content in the file
    starts: Array  # of the lines in the content
    stops: Array

    @property
    def positions(self) -> list[int]:
        return list((self.starts + self.offset).tolist())

    def lines_at(self, positions: Array) -> list[bytes]:
        rows = np.searchsorted(self.starts, positions - self.offset)
        return list(replace(self, starts=self.starts[rows], stops=self.stops[rows]))

    def sifted(self, sieve: RecordSieve) -> "_LineBlock":
        """Return the lines that the sieve does not know."""
        spans = map(slice, self.starts.tolist(), self.stops.tolist())
        is_unknown = sieve.unknown(self.positions, map(self.content.__getitem__, spans))
        return replace(self, starts=self.starts[is_unknown], stops=self.stops[is_unknown])

    def __iter__(self) -> Iterator[bytes]:
        spans = map(slice, self.starts.tolist(), self.stops.tolist())
        return map(memoryview.tobytes, map(self.content.__getitem__, spans))


def read(piece: FilePiece, fields: Fields, seen: set[str]) -> Iterator[bulk.RecordBlock]:
    with open_decompressed(piece.file.address) as stream:
        for lines in _split_lines(stream, piece, 0):
            if not len((block := lines.sifted(piece.sieve) if piece.sieve else lines).starts):
                continue
            given = block, piece.file, fields, seen
            in_bulk = partial(_read_block_in_bulk, *given)
            yield bulk.RecordBlock(in_bulk, _read_block(*given), block.lines_at)


def read_at(file: SourceFile, positions: Sequence[int], fields: Fields) -> Iterator[Outcome]:
    """Read the lines that start at these offsets of an uncompressed file."""
    is_sparse = positions[-1] - positions[0] >= _FAR_APART * (len(positions) - 1)
    with open_raw(file.address, buffered=False) as raw:
        buffer = 2**17 if is_sparse else 2**19 if isinstance(raw, ObjectFile) else 2**23
        stream = io.BufferedReader(cast(Any, raw), buffer)
        for position in prefetched(raw, positions, buffer):
            stream.seek(position)
            origin = file.at(position)
            record = _parse_line(stream.readline(MAX_RECORD_BYTES + 1), origin)
            if isinstance(record, dict):
                yield record_to_page(record, fields, origin, set())
            elif record:
                yield record


def read_page_list(stream: BinaryIO, piece: FilePiece, start: int) -> Iterator[Outcome]:
    """Read Browsertrix's pages with their rendered text. The stream's first byte is at `start`."""
    for block in _split_lines(stream, piece, start):
        for origin, record in _parse_block(block, piece.file):
            if isinstance(record, Rejected):
                yield replace(record, is_torn=False)  # Only a user's own file counts as truncated.
            elif not record.get("text") or record.get("status", 200) not in (200, 203, 304):
                yield Skipped("page_list_entry")
            else:
                # The list's ids are those of visits, so a page goes by its URL.
                page = record_to_page(record, Fields(id=""), origin, set())
                if isinstance(page, Page) and page.captured:
                    page.captured += _RENDERING_SECONDS
                yield page


def parse_record(line: bytes | str) -> dict[str, Any]:
    """Parse a line that holds one JSON object, or raise a ValueError that says what is wrong."""
    try:
        try:
            record = orjson.loads(line)
            if isinstance(record, dict) and _may_be_rounded(record):
                record = json.loads(line)  # orjson rounds integers of more than 64 bits.
        except orjson.JSONDecodeError:
            # Python's own JSON writes NaN and lone surrogates, which only its own reader takes.
            record = json.loads(line.decode() if isinstance(line, bytes) else line)
    except RecursionError as error:
        raise ValueError(str(error)) from None
    if not isinstance(record, dict):
        raise ValueError("the line is not a JSON object")
    return record


def _may_be_rounded(record: dict[str, Any]) -> bool:
    inner = (each for value in record.values() if type(value) is dict for each in value.values())
    return any(type(value) is float and abs(value) >= 2**63 for value in (*record.values(), *inner))


def _read_block(
    block: _LineBlock, file: SourceFile, fields: Fields, seen: set[str]
) -> Iterator[Outcome]:
    for origin, record in _parse_block(block, file):
        yield record_to_page(record, fields, origin, seen) if isinstance(record, dict) else record


def _read_block_in_bulk(
    block: _LineBlock, file: SourceFile, fields: Fields, seen: set[str]
) -> PlainRecords | None:
    if (block.stops - block.starts).max() > MAX_VALUES:
        return None
    try:
        first = orjson.loads(next(iter(block)))
        if not isinstance(first, dict) or bulk.has_markup(first, fields, file):
            return None  # Or every line would be parsed twice.
        cut = bulk.cut_out_texts(block.content, block.starts, block.stops, fields.text)
        lines, texts = cut or (block, None)
        records = list(map(orjson.loads, lines))
    except orjson.JSONDecodeError:
        return None
    if set(map(type, records)) != {dict}:
        return None
    return bulk.read_plain_records(records, block.positions, file, fields, seen, texts)


def _parse_block(
    block: _LineBlock, file: SourceFile
) -> Iterator[tuple[Origin, dict[str, Any] | Rejected]]:
    for position, line in zip(block.positions, block, strict=True):
        origin = file.at(position)
        if (record := _parse_line(line, origin)) is not None:
            yield origin, record


def _parse_line(line: bytes, origin: Origin) -> dict[str, Any] | Rejected | None:
    """Parse a line of a source, within the limits on a record. A blank line gives None."""
    line = line.removeprefix(codecs.BOM_UTF8)  # Files that were joined have several.
    if origin.position == 0:
        _check_first_line(line, origin.source)
    if len(line) > MAX_RECORD_BYTES:
        return Rejected(origin, "too_large", "the line is over 64 MiB")
    if len(line) > MAX_VALUES and sum(map(line.count, b",:[{")) > MAX_VALUES:
        detail = f"the line has over {MAX_VALUES:,} commas, colons and brackets"
        return Rejected(origin, "too_large", detail)
    if not line or line.isspace():
        return None
    try:
        return parse_record(line)
    except ValueError as error:
        return Rejected(origin, "bad_json", str(error), is_torn=not line.endswith(b"\n"))


def _check_first_line(line: bytes, path: str) -> None:
    if line.lstrip().startswith(b"[") or line.strip() == b"{":
        raise InputError(
            f"{path} is one JSON document, not JSON Lines with an object on each line."
        )
    if b"}\r{" in line:
        raise InputError(f"{path} ends its lines with CR alone; save it with LF or CRLF.")


def _split_lines(stream: BinaryIO, piece: FilePiece, start: int) -> Iterator[_LineBlock]:
    """Cut a piece's own unread lines out of a stream whose first byte has the position `start`."""
    if is_utf16(cast(io.BufferedReader, stream).peek(2)):
        text = io.TextIOWrapper(stream, "utf-16", "replace", newline="")  # as PowerShell writes
        stream = io.BufferedReader(FunctionStream(lambda n: text.read(n // 4).encode()), 2**20)
    offset, stop = start, piece.span.stop if piece.file.is_seekable else 2**63
    if piece.file.is_seekable and (first := max(piece.span.start, piece.after + 1)):
        offset = stream.seek(first - 1) + _skip_line(stream)
    while offset < stop and (content := _read_lines(stream, min(_BLOCK_BYTES, stop - offset))):
        breaks = positions_of(_BREAK, np.frombuffer(content, np.uint8)[:-1]) + 1
        starts, stops = np.append(0, breaks), np.append(breaks, len(content))
        if not piece.file.is_seekable:
            is_own = list(map(piece.takes, (starts + offset).tolist()))
            starts, stops = starts[is_own], stops[is_own]
        for at in range(0, len(starts), _BLOCK_LINES):
            some = slice(at, at + _BLOCK_LINES)
            yield _LineBlock(content, offset, starts[some], stops[some])
        offset += len(content) if content[-1] == _BREAK else len(content) + _skip_line(stream)


def _read_lines(stream: BinaryIO, size: int) -> memoryview:
    """Read `size` bytes and the rest of their last line. Spare room saves copying them for it."""
    room = np.empty(size + _USUAL_LINE_BYTES, np.uint8).data
    filled = cast(io.BufferedReader, stream).readinto(room[:size])
    rest = stream.readline(MAX_RECORD_BYTES + 1) if filled and room[filled - 1] != _BREAK else b""
    if len(rest) > _USUAL_LINE_BYTES:
        return memoryview(b"".join([room[:filled], rest]))
    room[filled : filled + len(rest)] = rest
    return room[: filled + len(rest)].toreadonly()


def _skip_line(stream: BinaryIO) -> int:
    skipped = 0
    while part := stream.readline(2**20):
        skipped += len(part)
        if part.endswith(b"\n"):
            break
    return skipped
