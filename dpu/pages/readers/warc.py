"""Web archives: WARC, the WET files made from it, WACZ packages, and the older ARC.

This module finds the records and how they relate. `captures` turns each one into a page.
"""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar, cast

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType

from dpu.errors import InputError
from dpu.pages import encodings
from dpu.pages.page import (
    MAX_RECORD_BYTES,
    Origin,
    Outcome,
    Page,
    Rejected,
    Revisit,
    Skipped,
    Vacated,
)
from dpu.pages.readers import jsonl
from dpu.pages.readers.captures import (
    MAX_HEADER_BYTES,
    Capture,
    DecodedCapture,
    decode_capture,
    read_capture,
)
from dpu.pages.readers.files import (
    FilePiece,
    SourceFile,
    decompress,
    format_of,
    open_decompressed,
    open_zip,
)
from dpu.pages.values import parse_iso

_WITH_CONTENT = tuple(
    getattr(WarcRecordType, name) for name in ("response", "resource", "conversion", "revisit")
)
_WAT_OPENINGS = (b'{"Container"', b'{"Envelope"')
_RENDERED = ("urn:text:", "urn:textFinal:")  # Browsertrix's records of what a page showed
_RECENT_PAGES, _LARGEST_RECENT = 8, 2**22
_GROUP_BYTES, _RECORD_BYTES = 2**20, 2**12  # A record counts for so much, beside its content.
_MEMBER_BITS = 44  # A position in a WACZ is its member's number, and then so many bits of offset.

# The URL, IP address, time, type, more in version 2, and the length. Old URLs may hold spaces.
_ARC_HEADER = re.compile(rb"(?>(.+?) \S+ (\d{12,17}) )(\S+)(?: .*)? (\d{1,18})\s*")
_LONGEST_ARC_HEADER = 2**14

Result = TypeVar("Result")
_Headers: TypeAlias = dict[str, str]  # the first value of each name, which is in lower case


@dataclass(frozen=True, slots=True)
class ArchiveRecord:
    """A copy of a WARC record that may be a page. fastwarc's own is gone once the next is read."""

    origin: Origin
    capture: Capture
    id: str
    digest: str
    request: str  # the id of its request, if it says
    revisit: Revisit | None


class _Unread(NamedTuple):
    """The arguments of `decode_capture`."""

    capture: Capture
    origin: Origin
    rendered: str


def read_warc(piece: FilePiece) -> Iterator[Outcome]:
    """Read a WARC or WET file, a page list, or a WACZ package of both."""

    def outcomes(stream: BinaryIO, start: int, is_warc: bool) -> Iterator[Outcome]:
        return (_read_stream if is_warc else jsonl.read_page_list)(stream, piece, start)

    return _read_members(piece.file, outcomes)


def records_at(file: SourceFile, positions: Collection[int]) -> Iterator[ArchiveRecord]:
    """Yield the WARC records at these positions, such as those that revisits refer to."""

    def records(stream: BinaryIO, start: int, is_warc: bool) -> Iterator[ArchiveRecord]:
        for record, block in _iterate_records(stream, file.path) if is_warc else ():
            if (position := start + record.stream_pos) in positions:
                yield _copy_record(record, block, file.at(position))

    return islice(_read_members(file, records), len(positions))


def _read_members(
    file: SourceFile, read_one: Callable[[BinaryIO, int, bool], Iterator[Result]]
) -> Iterator[Result]:
    """Call `read_one` on a file, or on each member if it is a WACZ package.

    It is given a stream, the position of its start, and whether it is WARC and not a page list.
    """
    if file.format != "wacz":
        with open_decompressed(file.address) as stream:
            yield from read_one(stream, 0, file.format != "page_list")
        return
    with open_zip(file.address) as package:
        names = sorted(package.namelist())
        members = [name for name in names if format_of(name) == "warc"]
        if not members:
            raise InputError(f"{file.path} holds no WARC file; if it holds packages, unpack it.")
        lists = [name for name in names if name.startswith("pages/") and format_of(name) == "jsonl"]
        for number, name in enumerate(members + lists):
            with package.open(name) as member:
                yield from read_one(decompress(member), number << _MEMBER_BITS, name in members)


def _read_stream(stream: BinaryIO, piece: FilePiece, start: int) -> Iterator[Outcome]:
    """Find, decode and parse the records, and take each of these steps for a group at a time.

    Parsing a page drives the other steps' code out of the processor's caches, which would double
    their cost.
    """
    for found in _in_groups(_find_captures(stream, piece, start)):
        # Decompressed bodies can be far larger, so they are grouped again.
        for decoded in _in_groups(_decode_unknown(found, piece)):
            yield from (it.parse() if isinstance(it, DecodedCapture) else it for it in decoded)


def _in_groups(items: Iterable[Result]) -> Iterator[list[Result]]:
    """Gather items up to `_GROUP_BYTES`. Those that came before an error are still given first."""
    group, size = [], 0
    try:
        for item in items:
            group.append(item)
            if (size := size + _RECORD_BYTES + _content_size(item)) >= _GROUP_BYTES:
                yield group
                group, size = [], 0
    except Exception:
        yield group
        raise
    yield group


def _content_size(item: object) -> int:
    if isinstance(item, _Unread):
        return len(item.capture.block) + len(item.rendered)
    return len(item.text) + len(item.markup) if isinstance(item, DecodedCapture | Page) else 0


def _decode_unknown(
    found: list[_Unread | Outcome | None], piece: FilePiece
) -> Iterator[DecodedCapture | Outcome]:
    """Decode the captures that the piece does not know, and pass on the other outcomes."""
    unread = {
        it.origin.position: (it.capture, it.rendered) for it in found if isinstance(it, _Unread)
    }
    known = set(compress(unread, piece.knows_each(list(unread), unread.values())))
    for each in filter(None, found):
        if not isinstance(each, _Unread):
            yield each
        elif each.origin.position not in known:
            yield decode_capture(*each)


def _find_captures(
    stream: BinaryIO, piece: FilePiece, start: int
) -> Iterator[_Unread | Outcome | None]:
    """Give None for a record that the piece does not take, so that no group waits for long."""
    # A capture waits for the next record, which may be its request, and shows that it was whole.
    pending: ArchiveRecord | None = None
    non_get: tuple[str, str] | None = None  # the id and URL of a request that is no GET
    requests_lead: bool | None = None
    has_content, renderings = False, _RenderedTexts()
    for record, block in _iterate_records(stream, piece.file.path):
        kind, origin = record.record_type, piece.file.at(start + record.stream_pos)
        if requests_lead is None and kind in (WarcRecordType.request, WarcRecordType.response):
            requests_lead = kind == WarcRecordType.request
        is_answered = False
        if kind == WarcRecordType.request:
            non_get = None
            if block[:1].isalpha() and not block.startswith(b"GET"):
                if pending:
                    is_answered = _is_request_for(pending, _headers_of(record), requests_lead)
                if not is_answered:
                    non_get = record.record_id or "", _read_url(_headers_of(record))
        if pending and piece.takes(pending.origin.position):
            yield Skipped("not_a_get") if is_answered else renderings.read(pending)
        if pending and not is_answered:
            renderings.remember(pending.capture)
        pending = None

        has_content |= kind in _WITH_CONTENT
        if not has_content and block.startswith(_WAT_OPENINGS):
            raise InputError(
                f"{piece.file.path} is a WAT file, which has no page's text; "
                "give the WARC or WET file of the same name."
            )
        reason = f"{kind}_record"
        if kind in _WITH_CONTENT:
            pending = _copy_record(record, block, origin)
            if non_get and _is_response_to(pending, *non_get):
                pending, non_get, reason = None, None, "not_a_get"
        if not piece.takes(origin.position):
            yield None
        elif pending is None:
            yield Skipped(reason)
    if pending and piece.takes(pending.origin.position):
        yield renderings.read(pending)


def _is_request_for(response: ArchiveRecord, request: _Headers, requests_lead: bool | None) -> bool:
    """Whether a request belongs to the response just before it.

    Writers link the two records one way or the other, or only put them side by side.
    """
    if linked := request.get("warc-concurrent-to"):
        return linked == response.id
    if response.request:
        return response.request == request.get("warc-record-id")
    capture = response.capture
    is_alike = _read_url(request) == capture.url and _read_time(request) == capture.time
    return is_alike and not requests_lead


def _is_response_to(response: ArchiveRecord, id: str, url: str) -> bool:
    return response.request == id if response.request else response.capture.url == url


class _RenderedTexts:
    """Joins a page's rendered text to its HTML, which has the links, if the two lie close."""

    def __init__(self) -> None:
        self._recent: dict[str, Capture] = {}

    def remember(self, capture: Capture) -> None:
        is_page = capture.url.startswith(_RENDERED) or capture.block.find(b"html", 0, 2048) > 0
        if is_page and len(capture.block) <= _LARGEST_RECENT:
            self._recent.pop(capture.url, None)
            self._recent[capture.url] = capture
            if len(self._recent) > _RECENT_PAGES:
                del self._recent[next(iter(self._recent))]

    def read(self, record: ArchiveRecord) -> _Unread | Outcome:
        """Convert a record, unless it is an ordinary capture, which is left to the caller."""
        capture, origin = record.capture, record.origin
        if not capture.url:
            return Rejected(origin, "no_id", "it has no WARC-Target-URI")
        if record.revisit:
            # Its own headers may say that the page is gone, or that it is an image.
            own = read_capture(capture, origin) if capture.block.strip() else None
            if isinstance(own, Skipped) and own.reason != "http_304":
                return own if isinstance(own, Vacated) else Skipped(record.revisit.reason)
            return record.revisit
        if not capture.url.startswith(_RENDERED):
            text = self._recent.get(_RENDERED[0] + capture.url)
            is_own = text and (text.time or 0) >= (capture.time or 0)
            rendered = encodings.decode_file(text.block) if text and is_own else ""
            return _Unread(capture, origin, rendered)
        url = capture.url.split(":", 2)[2]
        if response := self._recent.get(url):
            later = replace(response, time=capture.time)
            page = read_capture(later, origin, encodings.decode_file(capture.block))
            # The text of an error page is no page either.
            return page if isinstance(page, Page) else Skipped("rendered_error")
        return read_capture(replace(capture, url=url), origin)


def _iterate_records(stream: BinaryIO, path: str) -> Iterator[tuple[WarcRecord, bytes]]:
    """Yield each record with its block, or only the start of a block that cannot be a page."""
    last = None
    try:
        for record in ArchiveIterator(
            stream, parse_http=False, stream_detect=False, max_header_len=MAX_HEADER_BYTES
        ):
            last = record.stream_pos
            if not (record.headers.get("Content-Length") or "").isdigit():
                raise InputError(
                    f"{path} is truncated or damaged: the record at byte {last:,} has no length."
                )
            length = record.content_length
            most = MAX_RECORD_BYTES if record.record_type in _WITH_CONTENT else 16
            block = record.reader.read(min(length, most))
            # fastwarc returns a record that is cut off as if it were whole.
            if len(block) + record.reader.consume() < length:
                raise EOFError
            yield record, block
    except OSError as error:
        # fastwarc raises a bare OSError, so only its message tells this from a failed read.
        if "Invalid WARC header" not in str(error):
            raise
        if last is None:
            raise InputError(f"{path} does not start with a WARC record.") from None
        raise InputError(
            f"{path} is truncated or damaged: the record at byte {last:,} has a wrong "
            "Content-Length, or what follows it is no WARC record."
        ) from None


def _copy_record(record: WarcRecord, block: bytes, origin: Origin) -> ArchiveRecord:
    headers = _headers_of(record)
    url, time = _read_url(headers), _read_time(headers)
    is_whole = len(block) == record.content_length
    # The rest of a segmented record may lie in another file.
    is_cut = "warc-truncated" in headers or "warc-segment-number" in headers
    content_type = headers.get("content-type") or ""
    language = headers.get("warc-identified-content-language") or ""
    capture = Capture(url, content_type, block, is_whole, time, is_cut, language)
    digest, revisit = headers.get("warc-payload-digest") or "", None
    if record.record_type == WarcRecordType.revisit:
        first = _read_url(headers, "warc-refers-to-target-uri") or url
        when, id = _read_time(headers, "warc-refers-to-date"), headers.get("warc-refers-to") or ""
        revisit = Revisit("revisit_record", origin, url, time or 0, first, when, id, digest)
    request = headers.get("warc-concurrent-to") or ""
    return ArchiveRecord(origin, capture, record.record_id or "", digest, request, revisit)


def _headers_of(record: WarcRecord) -> _Headers:
    """Copy all the headers, which costs less than three of fastwarc's look-ups."""
    return {name.lower(): value for name, value in reversed(record.headers.astuples())}


def _read_url(headers: _Headers, name: str = "warc-target-uri") -> str:
    return (headers.get(name) or "").strip().removeprefix("<").removesuffix(">")


def _read_time(headers: _Headers, name: str = "warc-date") -> int | None:
    return _whole_seconds(headers.get(name) or "")


def _whole_seconds(iso_time: str) -> int | None:
    seconds = parse_iso(iso_time)
    return None if seconds is None else int(seconds)


def read_arc(piece: FilePiece) -> Iterator[Outcome]:
    """Read an ARC file, the Internet Archive's format before WARC."""
    file, position = piece.file, 0
    with open_decompressed(file.address) as stream:
        while line := stream.readline(_LONGEST_ARC_HEADER):
            start, position = position, position + len(line)
            if line.isspace():
                continue
            if not line.endswith(b"\n") and len(line) < _LONGEST_ARC_HEADER:
                raise EOFError
            if not (header := _ARC_HEADER.fullmatch(line)):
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
            seconds = _whole_seconds(f"{time[:8]}T{time[8:14]:0<6}")
            capture = Capture(url, content_type, block, len(block) == length, seconds)
            yield read_capture(capture, file.at(start))


def _at_record_end(stream: BinaryIO, block: bytes) -> bool:
    """Whether a line end follows a record, or ends it, as some writers count it in the length."""
    return cast(io.BufferedReader, stream).peek(1)[:1] in b"\r\n" or block[-1:] in b"\n"
