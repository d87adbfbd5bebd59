"""WARC archives, and the WET files made from them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType

from dpu.errors import InputError
from dpu.pages.page import MAX_RECORD_BYTES, Origin, Outcome, Rejected, Skipped
from dpu.pages.readers.captures import MAX_HEADER_BYTES, Capture, outcome_of
from dpu.pages.readers.files import Piece, open_plain

_WITH_CONTENT = (WarcRecordType.response, WarcRecordType.resource, WarcRecordType.conversion)
_WAT_OPENINGS = (b'{"Container"', b'{"Envelope"')


def read(piece: Piece) -> Iterator[Outcome]:
    file, has_content = piece.file, False
    # Only the next header shows that a record's length was right, so each outcome waits for it.
    held: list[Outcome] = []
    with open_plain(file.address) as stream:
        for record in _records(stream, file.path):
            yield from held
            held = []
            origin, length = file.at(record.stream_pos), record.content_length
            wanted, is_own = record.record_type in _WITH_CONTENT, piece.takes(origin.position)
            block = record.reader.read(min(length, MAX_RECORD_BYTES if wanted and is_own else 16))
            # fastwarc returns a record that is cut off as if it were whole.
            if len(block) + record.reader.consume() < length:
                raise EOFError
            has_content |= wanted
            if not has_content and block.startswith(_WAT_OPENINGS):
                raise InputError(
                    f"{file.path} is a WAT file, which has no page's text; "
                    "give the WARC or WET file of the same name."
                )
            if is_own and wanted:
                held = [_outcome(record, block, origin, is_whole=len(block) == length)]
            elif is_own:
                held = [Skipped(f"{record.record_type}_record")]
    yield from held


def _records(stream: BinaryIO, path: str) -> Iterator[WarcRecord]:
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
            yield record
    except OSError as error:
        if "Invalid WARC header" not in str(error):
            raise
        if last is None:
            raise InputError(f"{path} does not start with a WARC record.") from None
        raise InputError(
            f"{path} is truncated or damaged: the record at byte {last:,} has a wrong "
            "Content-Length, or what follows it is no WARC record."
        ) from None


def _outcome(record: WarcRecord, block: bytes, origin: Origin, *, is_whole: bool) -> Outcome:
    url = (record.headers.get("WARC-Target-URI") or "").strip().removeprefix("<").removesuffix(">")
    if not url:
        return Rejected(origin, "no_id", "it has no WARC-Target-URI")
    content_type = record.headers.get("Content-Type") or ""
    # The rest of a segmented record may lie in another file.
    is_cut = "WARC-Truncated" in record.headers or "WARC-Segment-Number" in record.headers
    capture = Capture(url, content_type, block, is_whole, _capture_time(record), is_cut)
    return outcome_of(capture, origin)


def _capture_time(record: WarcRecord) -> int | None:
    try:
        time = datetime.fromisoformat(record.headers.get("WARC-Date") or "")
    except ValueError:
        return None
    return int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
