"""JSON Lines, plain or compressed."""

import codecs
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, cast

import orjson

from dpu.errors import InputError
from dpu.pages.columns import Pages
from dpu.pages.encodings import marked_encoding
from dpu.pages.page import MAX_RECORD_BYTES, MAX_VALUES, Outcome, Rejected
from dpu.pages.readers import bulk, lifting
from dpu.pages.readers.fields import Fields, page_of
from dpu.pages.readers.files import Piece, SourceFile, open_plain

_BLOCK_BYTES, _BLOCK_LINES = 2**20, 2048


def read(piece: Piece, fields: Fields, seen: set[str]) -> Iterator[Outcome]:
    """`seen` gains the names of the fields that the records have."""
    for block in _blocks(piece):
        yield from _one_by_one(block, piece.file, fields, seen)


def read_in_bulk(piece: Piece, fields: Fields, seen: set[str]) -> Iterator[Outcome | Pages]:
    for block in _blocks(piece):
        if pages := _all_at_once(block, piece.file, fields, seen):
            yield pages
        else:
            yield from _one_by_one(block, piece.file, fields, seen)


def _blocks(piece: Piece) -> Iterator[dict[int, bytes]]:
    """Lines by their positions."""
    block, size = {}, 0
    with open_plain(piece.file.address) as stream:
        for position, line in _lines(_as_utf8(stream), piece):
            block[position] = line
            if (size := size + len(line)) >= _BLOCK_BYTES or len(block) == _BLOCK_LINES:
                yield block
                block, size = {}, 0
    if block:
        yield block


def _all_at_once(
    block: Mapping[int, bytes], file: SourceFile, fields: Fields, seen: set[str]
) -> Pages | None:
    def pages_of(lines: list[bytes], texts: list[bytes] | None = None) -> Pages | None:
        with suppress(orjson.JSONDecodeError):
            if set(map(type, records := list(map(orjson.loads, lines)))) == {dict}:
                return bulk.pages_of(records, list(block), file, fields, seen, texts)
        return None

    lines = list(block.values())
    if max(map(len, lines)) > MAX_VALUES:
        return None
    lifted = lifting.lift(lines, fields.text)
    return (lifted and pages_of(*lifted)) or pages_of(lines)


def _one_by_one(
    block: Mapping[int, bytes], file: SourceFile, fields: Fields, seen: set[str]
) -> Iterator[Outcome]:
    for position, line in block.items():
        line = line.removeprefix(codecs.BOM_UTF8)  # Files that were joined have several.
        if position == 0:
            _check_first_line(line, file.path)
        if len(line) > MAX_RECORD_BYTES:
            yield Rejected(file.at(position), "too_large", "the line is over 64 MiB")
        elif len(line) > MAX_VALUES and sum(map(line.count, b",:[{")) > MAX_VALUES:
            detail = f"the line has over {MAX_VALUES:,} commas, colons and brackets"
            yield Rejected(file.at(position), "too_large", detail)
        elif line and not line.isspace():
            try:
                record = _parse(line)
            except (ValueError, RecursionError) as error:
                yield Rejected(file.at(position), "bad_json", str(error))
                continue
            yield page_of(record, fields, file.at(position), seen)


class _Recoded(io.RawIOBase):
    """UTF-16, as PowerShell writes it, read as UTF-8."""

    def __init__(self, stream: BinaryIO) -> None:
        self._text = io.TextIOWrapper(stream, "utf-16", "replace", newline="")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._text.read(len(buffer) // 4).encode()
        buffer[: len(content)] = content
        return len(content)


def _as_utf8(stream: BinaryIO) -> BinaryIO:
    is_wide = marked_encoding(cast(io.BufferedReader, stream).peek(2)) == "utf-16"
    return io.BufferedReader(_Recoded(stream), 2**20) if is_wide else stream


def _lines(stream: BinaryIO, piece: Piece) -> Iterator[tuple[int, bytes]]:
    """Each line of the piece. Of one that is too long, only enough to tell."""
    position, span = 0, piece.span if piece.file.is_seekable else None
    if span is not None and (start := max(span.start, piece.after + 1)):
        position = stream.seek(start - 1) + _skip_line(stream)
    while (span is None or position < span.stop) and (
        line := stream.readline(MAX_RECORD_BYTES + 1)
    ):
        if span is not None or piece.takes(position):
            yield position, line
        position += len(line) if line.endswith(b"\n") else len(line) + _skip_line(stream)


def _skip_line(stream: BinaryIO) -> int:
    skipped = 0
    while part := stream.readline(2**20):
        skipped += len(part)
        if part.endswith(b"\n"):
            break
    return skipped


def _check_first_line(line: bytes, path: str) -> None:
    if line.lstrip().startswith(b"[") or line.strip() == b"{":
        raise InputError(
            f"{path} is one JSON document, not JSON Lines with an object on each line."
        )
    if b"}\r{" in line:
        raise InputError(f"{path} ends its lines with CR alone; save it with LF or CRLF.")


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = orjson.loads(line)
        if isinstance(record, dict) and _may_be_rounded(record):
            record = json.loads(line)  # orjson rounds integers of more than 64 bits
    except orjson.JSONDecodeError:
        # Python's own JSON writes NaN and lone surrogates, which only its own reader takes.
        record = json.loads(line.decode())
    if not isinstance(record, dict):
        raise ValueError("the line is not a JSON object")
    return record


def _may_be_rounded(record: dict[str, Any]) -> bool:
    inner = (each for value in record.values() if type(value) is dict for each in value.values())
    return any(type(value) is float and abs(value) >= 2**63 for value in (*record.values(), *inner))
