"""WARC archives, and the WET files made from them."""

from collections.abc import Iterator
from datetime import UTC, datetime

from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType

from dpu.pages.page import MAX_RECORD_BYTES, Origin, Outcome, Rejected, Skipped
from dpu.pages.readers.captures import Capture, outcome_of
from dpu.pages.readers.files import Piece, open_plain

_WITH_CONTENT = (WarcRecordType.response, WarcRecordType.resource, WarcRecordType.conversion)


def read(piece: Piece) -> Iterator[Outcome]:
    with open_plain(piece.file.address) as stream:
        for record in ArchiveIterator(stream, parse_http=False, stream_detect=False):
            if not piece.takes(record.stream_pos):
                continue
            origin, length = piece.file.at(record.stream_pos), record.content_length
            wanted = record.record_type in _WITH_CONTENT
            block = record.reader.read(min(length, MAX_RECORD_BYTES)) if wanted else b""
            # fastwarc returns a record that is cut off as if it were whole.
            if (
                len(block) + record.reader.consume() < length
                or "Content-Length" not in record.headers
            ):
                raise EOFError
            if not wanted:
                yield Skipped(f"{record.record_type}_record")
            else:
                yield _outcome(record, block, origin, is_whole=len(block) == length)


def _outcome(record: WarcRecord, block: bytes, origin: Origin, *, is_whole: bool) -> Outcome:
    url = (record.headers.get("WARC-Target-URI") or "").strip().removeprefix("<").removesuffix(">")
    if not url:
        return Rejected(origin, "no_id", "it has no WARC-Target-URI")
    content_type = record.headers.get("Content-Type") or ""
    return outcome_of(Capture(url, content_type, block, is_whole, _capture_time(record)), origin)


def _capture_time(record: WarcRecord) -> int | None:
    try:
        time = datetime.fromisoformat(record.headers.get("WARC-Date") or "")
    except ValueError:
        return None
    return int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
