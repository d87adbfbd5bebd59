"""From what a crawler captured, in a WARC or an ARC record, to a page."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fastwarc.warc import WarcRecord, WarcRecordType

from dpu.pages import encodings, urls
from dpu.pages.page import MAX_CHARACTERS, Origin, Outcome, Rejected, Skipped, Vacated, make_page

_Decoding = Literal["all", "content", "transfer", "none"]
_HTML_TYPES = ("text/html", "application/xhtml+xml")
# Crawlers often store a decoded body under its original headers, so each step may be a lie.
_DECODINGS: tuple[_Decoding, ...] = ("all", "content", "transfer", "none")


@dataclass(frozen=True, slots=True)
class Capture:
    url: str
    content_type: str  # of the block, which is application/http for a whole response
    block: bytes
    is_whole: bool  # or it was too large to read
    time: int | None  # seconds since 1970


def outcome_of(capture: Capture, origin: Origin) -> Outcome:
    url, content_type, block = capture.url, capture.content_type, capture.block
    if not url.lower().startswith(("http:", "https:", "file:", "ftp:")):
        return Skipped("not_a_web_address")
    is_http = content_type.lower().startswith("application/http")
    if is_http:
        try:
            headers = _response(block, "none").http_headers
        except OSError as error:
            return Rejected(origin, "bad_http", str(error))
        if headers.status_code is None:
            return Rejected(origin, "bad_http", "it has no HTTP status")
        if headers.status_code not in (200, 203):
            return _no_page(capture, headers.status_code, headers.get("Location") or "", origin)
        content_type = headers.get("Content-Type") or ""
    media_type, _, parameters = content_type.lower().partition(";")
    if media_type.strip() not in (*_HTML_TYPES, "text/plain", ""):
        return Skipped("not_html_or_text")
    if not capture.is_whole:
        return Rejected(origin, "too_large", "the record is over 64 MiB")
    body = _body(block) if is_http else block
    if encodings.is_binary(body):
        if not media_type:
            return Skipped("not_html_or_text")
        return Rejected(origin, "bad_body", "its body is binary, or cannot be decompressed")
    content = encodings.decode(
        body, parameters.partition("charset=")[2].partition(";")[0].strip("\"' ")
    )
    if media_type.strip() == "text/plain":
        return make_page(origin, url=url, text=content, captured=capture.time)
    return make_page(origin, url=url, markup=content, captured=capture.time)


def _no_page(capture: Capture, status: int, location: str, origin: Origin) -> Skipped:
    reason, address = f"http_{status}", urls.address_of(capture.url)
    target = urls.normalise(location, address) if location and status in (301, 308) else None
    # A redirect that only drops a tracking parameter leads to the very page.
    if address and (status in (404, 410) or target not in (None, address)):
        return Vacated(reason, origin, address, target, capture.time)
    return Skipped(reason)


def _response(block: bytes, decoding: _Decoding) -> WarcRecord:
    response = WarcRecord()
    response.init_headers(WarcRecordType.response)
    response.is_http = True
    response.set_bytes_content(block)
    response.parse_http(auto_decode=decoding, quirks_mode=True)
    return response


def _body(block: bytes) -> bytes:
    for decoding in _DECODINGS:
        with suppress(OSError):
            # Bounded, as a small record can inflate without limit. A character is 4 bytes at most.
            return _response(block, decoding).reader.read(4 * MAX_CHARACTERS + 4)
    return b""
