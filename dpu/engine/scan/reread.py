"""Reads stored pages again from their sources, which hold the full text. It needs no cluster.

Each page is checked against its stored hashes, so what comes back is what was ranked.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from dpu.errors import InputError
from dpu.io.addresses import is_remote
from dpu.io.place import place_at
from dpu.method.core.rows import Array
from dpu.pages.arrays.formats import format_by_name
from dpu.pages.page import Outcome, Page, Rejected, hash_content
from dpu.pages.readers import documents, formats, warc
from dpu.pages.readers.captures import read_capture
from dpu.pages.readers.detect import detect_format
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import (
    DOCUMENT_FORMATS,
    FilePiece,
    describe_file,
    format_of,
    hash_file_name,
    size_and_time,
)
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import Segment
from dpu.store.ranking.runs import Run

Reason: TypeAlias = Literal["unreadable", "changed", "not_a_document"]

_DOCUMENTS_AT_ONCE = 64
_NUMBERS = ("record_hash", "payload_file", "payload_position")


class MissingPage(NamedTuple):
    """A page that cannot be read again, and why. `message` is a sentence that names the source."""

    source: str
    reason: Reason
    message: str


_NumberedPages: TypeAlias = Iterator[tuple[int, Page | MissingPage]]


class Relocation(NamedTuple):
    """Where the corpus's parent folder was and now is. Sources may have moved along with it."""

    before: str
    now: str

    @classmethod
    def of(cls, run: Run, corpus: Corpus) -> "Relocation":
        return cls(str(place_at(run.summary["corpus"]).parent), str(corpus.place.parent))

    def guess(self, address: str) -> str:
        is_inside = address.startswith(f"{self.before}/")
        return self.now + address.removeprefix(self.before) if is_inside else address

    def find(self, address: str) -> str:
        guess = self.guess(address)
        is_there = guess == address or is_remote(address) or Path(address).exists()
        return address if is_there else guess


class _Record(NamedTuple):
    """A row of the table from `locate_records`, after its number."""

    number: int
    id: str
    source_address: str
    source_fingerprint: str
    position: int
    hashes: bytes  # of the id and the content
    record_hash: int
    own_url: str
    payload_file: int
    payload_position: int


def reread_pages(
    corpus: Corpus, segment: Segment, rows: Array, relocation: Relocation
) -> list[Page | MissingPage]:
    """Read the pages at these ascending rows. Only an outage of remote storage raises."""
    located = locate_records(segment, rows, relocation)
    found = dict(reread_records(located, source_fields(corpus, relocation)))
    return [found[number] for number in range(len(rows))]


def locate_records(segment: Segment, rows: Array, relocation: Relocation) -> pa.Table:
    """Tabulate where these rows came from, and their hashes, for `reread_records`."""
    names = ("id_hash", "content_hash", "position", *_NUMBERS)
    (source, addresses, fingerprints), ids, urls, *values = segment.corpus.together(
        partial(segment.sources, rows),
        *(partial(segment.strings, name, rows) for name in ("id", "url")),
        *(partial(segment.column, name, rows) for name in names),
    )
    columns = dict(zip(names, values, strict=True))
    words = np.hstack([columns["id_hash"], columns["content_hash"]])
    hashes = pa.py_buffer(words.astype(">u8").tobytes())
    addresses = pa.array(map(relocation.find, addresses.to_pylist()), addresses.type)
    return pa.table(
        {
            "id": ids,
            "source_address": addresses.take(source),
            "source_fingerprint": fingerprints.take(source),
            "position": columns["position"],
            "hashes": pa.Array.from_buffers(pa.binary(32), len(rows), [None, hashes]),
            "own_url": urls,
            **{name: columns[name] for name in _NUMBERS},
        }
    )


def source_fields(corpus: Corpus, relocation: Relocation) -> dict[str, Fields]:
    """Return the field names with which each file of many pages was ingested."""

    def restored(stored: Mapping[str, Any]) -> Fields:
        return Fields(**{**stored, "vectors": tuple(stored.get("vectors", ()))})

    sources = corpus.manifest.sources
    fields = {
        address: restored(each.fields) for address, each in sources.items() if not each.is_folder
    }
    return {relocation.guess(address): each for address, each in fields.items()} | fields


def reread_records(located: pa.Table, fields: Mapping[str, Fields]) -> _NumberedPages:
    """Yield the number of each row of `located` with its page, reading each source once."""
    files: dict[str, list[_Record]] = defaultdict(list)
    single: list[_Record] = []
    revisits: dict[int, list[_Record]] = defaultdict(list)
    columns = (located[name].to_pylist() for name in _Record._fields[1:])
    for each in map(_Record, range(len(located)), *columns):
        address, format = each.source_address, format_of(each.source_address)
        # A file's fingerprint starts with its size. That of a set of arrays is a hash.
        is_array = format is None and format_by_name(address) is not None
        if is_array or not re.match(r"\d+-", each.source_fingerprint):
            message = f"{address} gave rows of numbers, not documents."
            yield each.number, MissingPage(address, "not_a_document", message)
        elif each.payload_file:
            revisits[each.payload_file].append(each)
        elif format in DOCUMENT_FORMATS or (format is None and address not in fields):
            single.append(each)
        else:
            files[address].append(each)
    for start in range(0, len(single), _DOCUMENTS_AT_ONCE):
        yield from _read_documents(single[start : start + _DOCUMENTS_AT_ONCE])
    for address, wanted in files.items():
        yield from _read_records(address, wanted, fields.get(address, Fields()))
    for key, wanted in revisits.items():
        archives = [address for address in fields if hash_file_name(address) == key]
        yield from _read_revisits(archives, wanted)


def _read_revisits(archives: Sequence[str], wanted: Sequence[_Record]) -> _NumberedPages:
    """Read revisit records, whose text is in an earlier capture in one of these archives."""
    pending: dict[int, list[_Record]] = defaultdict(list)
    for each in wanted:
        pending[each.payload_position].append(each)
    for address in archives:
        with suppress(InputError):
            file = describe_file(address, detect_format(address, Fields()) or "warc")
            for record in warc.records_at(file, set(pending)) if pending else ():
                for each in (here := pending[record.origin.position]).copy():
                    page = read_capture(replace(record.capture, url=each.own_url), record.origin)
                    if isinstance(page, Page) and _is_same(page, each):
                        here.remove(each)
                        yield each.number, page
    for each in chain(*pending.values()):
        message = f"{each.source_address} revisits a capture that is no longer in its archive."
        yield each.number, MissingPage(each.source_address, "unreadable", message)


def _read_documents(wanted: Sequence[_Record]) -> _NumberedPages:
    files = [(_unescape(each.source_address), each.id, each.own_url) for each in wanted]
    for each, outcome in zip(wanted, documents.read_files(files), strict=True):
        if isinstance(outcome, Page) and _is_same(outcome, each):
            yield each.number, outcome
        elif isinstance(outcome, Rejected) and outcome.reason == "unreadable_file":
            yield each.number, MissingPage(each.source_address, "unreadable", outcome.detail)
        else:
            yield each.number, _changed(each.source_address)


def _read_records(address: str, wanted: Sequence[_Record], fields: Fields) -> _NumberedPages:
    pending, missing = {each.hashes[:16]: each for each in wanted}, _changed(address)
    try:
        for outcome in _parse_file(address, wanted, fields):
            each = pending.get(outcome.id_hash) if isinstance(outcome, Page) else None
            if each and isinstance(outcome, Page) and _is_same(outcome, each):
                del pending[outcome.id_hash]
                yield each.number, outcome
                if not pending:
                    break
    except InputError as error:
        missing = MissingPage(address, "unreadable", str(error))
    yield from ((each.number, missing) for each in pending.values())


def _parse_file(address: str, wanted: Sequence[_Record], fields: Fields) -> Iterable[Outcome]:
    if (format := detect_format(_unescape(address), fields)) is None:
        return ()
    file = describe_file(_unescape(address), format)
    if all(each.source_fingerprint == file.fingerprint for each in wanted):
        return formats.read_at(file, sorted(each.position for each in wanted), fields)
    # Copying or appending changes a fingerprint and no page, and editing moves the pages.
    return formats.read(FilePiece(file), fields, set())


def _is_same(page: Page, stored: _Record) -> bool:
    """An earlier release may have taken other text from the same HTML, or decoded it otherwise."""
    if page.id_hash != stored.hashes[:16]:
        return False
    now, before = map(size_and_time, (page.origin.fingerprint, stored.source_fingerprint))
    return (
        hash_content(page.id_hash, page.text, page.vectors) == stored.hashes[16:]
        or (page.is_extracted and page.record_hash == stored.record_hash)
        or (page.is_extracted and now == before and not page.text.isascii())
    )


def _changed(address: str) -> MissingPage:
    return MissingPage(address, "changed", f"{address} has changed since it was ingested.")


def _unescape(name: str) -> str:
    """The bytes of a file's name that are not UTF-8 are stored as escapes."""
    if "\\udc" not in name or is_remote(name) or Path(name).exists():
        return name
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), name)
