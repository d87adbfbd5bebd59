"""ARC, the Internet Archive's format before WARC."""

import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO, cast

from dpu.errors import InputError
from dpu.pages.page import MAX_RECORD_BYTES, Outcome, Skipped
from dpu.pages.readers.captures import Capture, outcome_of
from dpu.pages.readers.files import Piece, open_plain

# URL, address, time, type, and in version 2 more, and then the length. Old URLs may hold spaces.
_HEADER = re.compile(rb"(?>(.+?) \S+ (\d{12,17}) )(\S+)(?: .*)? (\d{1,18})\s*")
_LONGEST_HEADER = 2**14


def read(piece: Piece) -> Iterator[Outcome]:
    file, position = piece.file, 0
    with open_plain(file.address) as stream:
        while line := stream.readline(_LONGEST_HEADER):
            start, position = position, position + len(line)
            if line.isspace():
                continue
            if not line.endswith(b"\n") and len(line) < _LONGEST_HEADER:
                raise EOFError
            if not (header := _HEADER.fullmatch(line)):
                raise InputError(f"{file.path} has no ARC record's header at byte {start:,}.")
            url, time, content_type, size = (
                part.decode(errors="replace") for part in header.groups()
            )
            block = stream.read(min(length := int(size), MAX_RECORD_BYTES))
            position, end = position + len(block), position + length
            while position < end:
                if not (rest := stream.read(min(end - position, 2**20))):
                    raise EOFError
                position += len(rest)
            # A wrong length would give part of this page, or of the next.
            if not _at_record_end(stream, block):
                raise InputError(f"{file.path} has a record of the wrong length at byte {start:,}.")
            if not piece.takes(start):
                continue
            if url.startswith("filedesc:"):
                yield Skipped("filedesc_record")
                continue
            content_type = "application/http" if block.startswith(b"HTTP/") else content_type
            capture = Capture(url, content_type, block, len(block) == length, _seconds(time))
            yield outcome_of(capture, file.at(start))


def _at_record_end(stream: BinaryIO, block: bytes) -> bool:
    """Some writers count the line end that follows a record in its length."""
    return cast(io.BufferedReader, stream).peek(1)[:1] in b"\r\n" or block[-1:] in b"\n"


def _seconds(time: str) -> int | None:
    try:
        naive = datetime.strptime(time[:14].ljust(14, "0"), "%Y%m%d%H%M%S")
    except ValueError:
        return None
    return int(naive.replace(tzinfo=UTC).timestamp())
