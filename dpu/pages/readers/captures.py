"""Turns what a crawler captured, in a WARC or an ARC record, into a page.

That means parsing the stored HTTP response and decoding its body. Crawlers often store a decoded
body under its original headers, so the bytes decide where they can.
"""

import io
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from fastwarc.warc import HeaderMap, WarcRecord, WarcRecordType

from dpu.pages import encodings, urls
from dpu.pages.page import Origin, Outcome, Page, Rejected, Skipped, Vacated, hash128, make_page
from dpu.pages.readers.files import PAGE_BYTES, TOO_COMPRESSED, page_is_bomb

MAX_HEADER_BYTES = 2**20
_NOT_A_PAGE = Skipped("not_html_or_text")
_PAGE_TYPES = ("text/html", "application/xhtml+xml", "text/plain", "")
# Such as 100 Continue and 103 Early Hints, which come before the response itself.
_INTERIM = re.compile(rb"(?:HTTP/[\d.]+ 1\d\d\b.*\n(?:[^\r\n].*\n){0,99}\r?\n(?=HTTP/)){0,9}")
_CODING_HEADERS = ("content-encoding", "transfer-encoding")
_LENGTH = re.compile("[0-9]{1,18}")
_RANGE = re.compile(r"bytes 0-(\d{1,18})/(\d{1,18})")

_CHUNK = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r\n]{0,1000})?\r?\n")
_CHUNK_END = re.compile(rb"\r?\n|\r?\Z")
_MOST_LAYERS = 2
_GZIP, _ZLIB, _BARE_DEFLATE = 31, 15, -15


@dataclass(frozen=True, slots=True)
class Capture:
    """The block of a WARC or an ARC record, with what the record's header says of it."""

    url: str
    content_type: str  # of the block, which is application/http for a whole response
    block: bytes
    is_whole: bool  # False if the block was too large to read
    time: int | None  # seconds since 1970
    is_cut: bool = False  # The crawler says that it cut the block short.
    language: str = ""  # as Common Crawl's WET files give it


class DecodedCapture(NamedTuple):
    """A capture that is a page, of which only the HTML is still to be parsed."""

    capture: Capture
    origin: Origin
    is_cut: bool
    text: str
    markup: str = ""
    encoded: bytes = b""  # the markup's UTF-8, if that is what was sent

    def parse(self) -> Page:
        page = make_page(
            self.origin,
            url=self.capture.url,
            text=self.text,
            markup=self.markup,
            encoded=self.encoded,
            captured=self.capture.time,
            is_cut=self.is_cut,
        )
        page.language = self.capture.language
        return page


def read_capture(capture: Capture, origin: Origin, rendered: str = "") -> Outcome:
    """Convert a capture. `rendered` is the text that a browser showed, if the crawler kept that."""
    decoded = decode_capture(capture, origin, rendered)
    return decoded.parse() if isinstance(decoded, DecodedCapture) else decoded


def decode_capture(capture: Capture, origin: Origin, rendered: str) -> DecodedCapture | Outcome:
    url, content_type, block = capture.url, capture.content_type, capture.block
    if not url.lower().startswith(("http:", "https:", "file:", "ftp:")):
        return Skipped("not_a_web_address")
    codings, length = "", ""
    if is_http := content_type.lower().startswith("application/http"):
        try:
            response = _parse_response(block)
        except OSError as error:
            return Rejected(origin, "bad_http", str(error))
        headers = response.http_headers
        if headers.status_code is None:
            return Rejected(origin, "bad_http", "it has no HTTP status")
        if headers.status_code not in (200, 203) and not _is_whole_range(headers):
            return _skip_status(capture, headers.status_code, headers.get("Location") or "", origin)
        fields = [(name.lower(), value) for name, value in headers.astuples()]
        first = dict(reversed(fields))
        content_type, length = first.get("content-type", ""), first.get("content-length", "")
        codings = " ".join([value for name, value in fields if name in _CODING_HEADERS]).lower()
    if (media_type := content_type.lower().partition(";")[0].strip()) not in _PAGE_TYPES:
        return _NOT_A_PAGE
    if not capture.is_whole:
        return Rejected(origin, "too_large", "the record is over 64 MiB")

    sent = block[len(block) - response.content_length :] if is_http else block
    body, is_whole = decode_body(sent, codings)
    if page_is_bomb(len(sent), len(body)):
        return Rejected(origin, "too_compressed", TOO_COMPRESSED)
    if encodings.is_binary(body):
        # Servers call anything HTML. But a body that still looks compressed was a page.
        if media_type and codings.replace("chunked", "").strip() and body == sent:
            return Rejected(origin, "bad_body", "its body is binary, or cannot be decompressed")
        return _NOT_A_PAGE
    is_short = not codings and _LENGTH.fullmatch(length) and len(sent) < int(length)
    is_cut = capture.is_cut or not is_whole or bool(is_short)
    text, encoded = encodings.decode_web_page_keeping_utf8(body, content_type, url)
    if media_type == "text/plain":
        return DecodedCapture(capture, origin, is_cut, rendered or text)
    return DecodedCapture(capture, origin, is_cut, rendered, text, encoded)


def _is_whole_range(headers: HeaderMap) -> bool:
    """Whether a 206 has the whole page, as when a crawler asks for the first so many bytes."""
    found = headers.status_code == 206 and _RANGE.match(headers.get("Content-Range") or "")
    return bool(found and int(found[1]) + 1 == int(found[2]))


def _skip_status(capture: Capture, status: int, location: str, origin: Origin) -> Skipped:
    reason, address = f"http_{status}", urls.address_of(capture.url)
    target = urls.normalise(location, address) if location and status in (301, 308) else None
    # A redirect that only drops a tracking parameter leads to the very page.
    if address and (status in (404, 410) or target not in (None, address)):
        return Vacated(reason, origin, address, target, capture.time, hash128(address))
    return Skipped(reason)


def _parse_response(block: bytes) -> WarcRecord:
    response = WarcRecord()
    response.init_headers(WarcRecordType.response)
    response.is_http = True
    interim = _INTERIM.match(block, 0, MAX_HEADER_BYTES)
    response.set_bytes_content(block[interim.end() if interim else 0 :])
    response.parse_http("none", MAX_HEADER_BYTES, quirks_mode=True)
    return response


class HttpBody(NamedTuple):
    content: bytes
    is_whole: bool


def decode_body(sent: bytes, codings: str) -> HttpBody:
    """Undo the chunking and compression that `codings` name, as far as they can be undone."""
    body = _join_chunks(sent) if "chunked" in codings else HttpBody(sent, True)
    for _ in range(_MOST_LAYERS):
        if (inner := _decompress_layer(body.content, codings)) is None:
            break
        body = HttpBody(inner.content, inner.is_whole and body.is_whole)
    return body


def _join_chunks(sent: bytes) -> HttpBody:
    content, at = bytearray(), 0
    while chunk := _CHUNK.match(sent, at):
        if not (size := int(chunk[1], 16)):
            is_text = not at and sent[chunk.end() :].strip()
            return HttpBody(sent if is_text else bytes(content), True)
        end = min(chunk.end() + size, len(sent))
        if not (after := _CHUNK_END.match(sent, end)):
            break
        content += sent[chunk.end() : end]
        at = after.end()
    # Without one valid chunk, the header was wrong.
    return HttpBody(bytes(content), False) if content else HttpBody(sent, True)


def _decompress_layer(content: bytes, codings: str) -> HttpBody | None:
    if content.startswith(b"\x1f\x8b"):
        return _inflate(content, _GZIP)
    if content.startswith(b"\x28\xb5\x2f\xfd"):
        return _decompress_with_arrow(content, "zstd")
    # These two have no magic number, and plain text can pass for their start.
    if "deflate" in codings:
        body = _inflate(content, _ZLIB) or _inflate(content, _BARE_DEFLATE)
    else:
        body = _decompress_with_arrow(content, "brotli") if "br" in codings else None
    return body if body and (body.is_whole or encodings.is_binary(content)) else None


def _inflate(content: bytes, framing: int) -> HttpBody | None:
    inflater = zlib.decompressobj(framing)
    try:
        plain = inflater.decompress(content, PAGE_BYTES)
    except zlib.error:
        return None
    rest = inflater.unused_data
    if framing == _GZIP and rest.startswith(b"\x1f\x8b"):
        return _decompress_with_arrow(content, "gzip")
    if framing == _BARE_DEFLATE and rest.strip():
        return None
    return HttpBody(plain, inflater.eof) if plain or inflater.eof else None


def _decompress_with_arrow(content: bytes, codec: str) -> HttpBody | None:
    plain, is_whole = io.BytesIO(), False
    with suppress(OSError), pa.CompressedInputStream(pa.BufferReader(content), codec) as stream:
        while plain.tell() < PAGE_BYTES and plain.write(stream.read(2**14)):
            pass
        is_whole = True
    return HttpBody(plain.getvalue(), is_whole) if plain.tell() or is_whole else None
