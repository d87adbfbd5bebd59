"""From bytes to text: a web page as a browser reads it, and a user's own file by its bytes."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from frostwork.encoding import autodetect_encoding, bom_encoding, codec_name
from w3lib.encoding import html_encoding, html_to_unicode

from dpu.errors import InputError
from dpu.io.stream import FunctionStream

_CONTROLS = bytes([*range(9), *range(14, 27)])
_BLOCK_BYTES = 2**20
_LONGEST_LINE = 2**26 + 1  # Of a longer one there is only enough to tell.


def decode_web_page(body: bytes, content_type: str | None = None, url: str | None = None) -> str:
    return decode_web_page_keeping_utf8(body, content_type, url)[0]


def decode_web_page_keeping_utf8(
    body: bytes, content_type: str | None, url: str | None
) -> tuple[str, bytes]:
    """Return the text, and the body too if that is its UTF-8, which spares the parser a copy."""
    if not bom_encoding(body) and html_encoding(content_type, body, url=url) == "utf-8":
        with suppress(UnicodeDecodeError):
            return body.decode(), body
    return html_to_unicode(content_type, body, url=url)[1], b""


def decode_file(content: bytes) -> str:
    return content.decode(_detect_encoding(content), "replace")


def is_utf16(content: bytes) -> bool:
    return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def is_binary(body: bytes) -> bool:
    """Whether a body is no text. Unlike text, compressed data is a tenth control characters."""
    head = body[:1024]
    if head.lstrip().startswith((b"%PDF-", b"%!PS", b"{\\rtf")):  # These start as text.
        return True
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls > len(head) / 50 and bom_encoding(head) is None


def decode_lines(stream: BinaryIO) -> Iterator[str]:
    """Yield a file's lines with their ends. Bytes that its encoding lacks become surrogates."""
    # ASCII is the same in any encoding, so the choice waits for the first block that has more.
    while (block := stream.read(_BLOCK_BYTES) + stream.readline(_LONGEST_LINE)).isascii():
        if not block.endswith(b"\n"):
            break
        yield from io.StringIO(block.decode(), newline="")
    put_back = io.BytesIO(block)
    rest = io.BufferedReader(FunctionStream(lambda n: put_back.read(n) or stream.read(n)))
    errors = "replace" if is_utf16(block) else "surrogateescape"
    text = io.TextIOWrapper(rest, _detect_encoding(block), errors, newline="")
    while line := text.readline(_LONGEST_LINE):
        yield line
        while len(line) == _LONGEST_LINE and not line.endswith(("\r", "\n")):
            line = text.readline(_LONGEST_LINE)


def encoding_fault(line: str) -> str:
    """Say why a line from `decode_lines` is not valid text, or return an empty string."""
    try:
        line.encode()
    except UnicodeEncodeError:
        return "it is not in the encoding of the file's other lines; save the file as UTF-8"
    return ""


def numbered_entries(lines: Iterable[str], name: str) -> Iterator[tuple[int, str]]:
    """Yield the lines of a plain list with their numbers, without blank ones and comments."""
    for number, line in enumerate(map(str.strip, lines), 1):
        if "\0" in line:
            raise InputError(f"{name} is not a text file; give one id or URL a line.")
        if line and not line.startswith("# ") and line != "#":
            if fault := encoding_fault(line):
                raise InputError(f"{name}, line {number}: {fault}.")
            yield number, line


def _detect_encoding(sample: bytes) -> str:
    if bom_encoding(sample):
        return "utf-16" if is_utf16(sample) else "utf-8-sig"
    # One text that was cut within a character must not turn all the others into mojibake.
    non_ascii = [line for line in sample.split(b"\n") if not line.isascii()]
    valid = [line for line in non_ascii if line.decode(errors="ignore").encode() == line]
    if 4 * len(valid) >= len(non_ascii):
        return "utf-8"
    return codec_name(autodetect_encoding(sample)) or "utf-8"
