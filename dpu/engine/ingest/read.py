"""The task that reads some sources into segments, and counts what became of every record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.engine.ingest.draft import Draft
from dpu.engine.ingest.plan import ReadItem, span_of
from dpu.engine.ingest.recognise import RowIndex, Sieves
from dpu.engine.ingest.sieve import Sieve
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.runtime.progress import report_pages
from dpu.engine.sources.discover import Listing, source_key
from dpu.engine.sources.read import describe_reject, read_listing, refuse_changes
from dpu.io.place import unique_name
from dpu.pages.columns import PageColumns
from dpu.pages.features import extract
from dpu.pages.features.extract import FeatureBatch, merge_batches
from dpu.pages.page import UNREADABLE_TIME, Outcome, Page, Rejected, Revisit, Skipped, Vacated, utf8
from dpu.pages.readers import formats
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import (
    UNKNOWN_FINGERPRINT,
    FilePiece,
)
from dpu.store.corpus.checkpoints import Checkpoint, Checkpoints, Span
from dpu.store.corpus.rejects import write_rejects
from dpu.store.corpus.segments import RAW_HASH, write_segment

SEGMENT_BYTES = 128 * 2**20
_NON_PAGE_BYTES = 1000  # about what a rejected record or a vacated address takes
_RECOGNISED_BYTES = 100  # about what a recognised record takes while it is written and sent on
_RECORDS_PER_CANCEL_CHECK = 256
# Pages become features while they are still in the CPU's cache, and then take half the room.
_PENDING_BYTES = 8 * 2**20


def read_sources(
    task: tuple[str, Sequence[ReadItem]],
    fields: Fields,
    draft: Draft,
    checkpoints: Checkpoints,
    index: RowIndex,
) -> ReadStats:
    """Read a task's items into segments, with only one segment's features in memory at a time.

    A checkpoint follows each segment, so a task that is run again goes on from there.
    """
    name, items = task
    saved = checkpoints.read(name)
    spans = saved.spans if saved else []
    stats = ReadStats.from_json(saved.account) if saved else ReadStats()
    writer, sieves = SegmentWriter(draft, checkpoints, stats), Sieves(index, draft.scratch)
    done: list[Span] = []
    for number, item in enumerate(items):
        if writer.is_full():  # with records that were recognised
            writer.checkpoint(name, done)
        after = spans[number].until if number < len(spans) else item.after
        if after is not None:
            for position, outcome in _read_item(replace(item, after=after), fields, writer, sieves):
                writer.add(outcome)
                if position is not None and writer.is_full():
                    writer.add_recognised(until=position)
                    writer.checkpoint(name, [*done, span_of(item, position)])
        done.append(span_of(item, None))
    writer.checkpoint(name, done)
    return stats


@dataclass
class SegmentWriter:
    """Gathers records until they fill a segment, writes them, and counts them in `stats`."""

    draft: Draft
    checkpoints: Checkpoints
    stats: ReadStats
    sieve: Sieve | None = None  # of the piece that is being read
    # The rest holds what has been added since the last write.
    rows: int = 0
    size: int = 0
    widths: dict[str, int] = field(default_factory=dict)  # the bytes a row of each dense view
    pending: list[Page | PageColumns] = field(default_factory=list)  # not yet turned into features
    pending_size: int = 0
    raw_hashes: list[int] = field(default_factory=list)  # of the pending pages
    batches: list[FeatureBatch] = field(default_factory=list)
    vacated: list[Vacated] = field(default_factory=list)
    revisits: list[Revisit] = field(default_factory=list)
    rejects: list[Rejected] = field(default_factory=list)
    recognised: list[pa.Table] = field(default_factory=list)

    def is_full(self) -> bool:
        size = self.size + self.rows * sum(self.widths.values())
        return self.rows >= self.draft.segment_rows or size >= SEGMENT_BYTES

    def add(self, outcome: Outcome | PageColumns) -> None:
        if isinstance(page := outcome, Page) and page.moved_to and page.normal_url:
            where = page.origin, page.normal_url, page.moved_to
            outcome = Vacated("meta_refresh", *where, page.captured, page.id_hash)
        if isinstance(outcome, Page):
            outcome.drop_original()
        if isinstance(outcome, Page | PageColumns):
            self.pending.append(outcome)
            at = outcome.position if isinstance(outcome, PageColumns) else [outcome.origin.position]
            self.raw_hashes += self.sieve.hashes_at(at) if self.sieve else repeat(0, len(at))
            self.rows += len(at)
            self.pending_size += outcome.size
            if self.pending_size >= min(_PENDING_BYTES, SEGMENT_BYTES):
                self._extract_features()
        elif isinstance(outcome, Skipped):
            self.stats.skipped[outcome.reason] += 1
            if isinstance(outcome, Vacated):
                self.vacated.append(outcome)
            elif isinstance(outcome, Revisit):
                self.revisits.append(outcome)
            self.size += _NON_PAGE_BYTES * isinstance(outcome, Vacated | Revisit)
        else:
            self.rejects.append(replace(outcome, detail=outcome.detail[:500]))
            self.size += _NON_PAGE_BYTES
            self.stats.rejected[outcome.reason] += 1
            self.stats.first_reject = self.stats.first_reject or describe_reject(outcome)

    def add_recognised(self, until: int | None = None) -> None:
        """Add what the sieve has held back. It runs ahead of the parser, hence the position."""
        if self.sieve and (table := self.sieve.pop_recognised(until)):
            self.recognised.append(table)
            self.stats.recognised += len(table)
            self.stats.filled.add(self.sieve.source)
            self.size += _RECOGNISED_BYTES * len(table)

    def checkpoint(self, task: str, spans: list[Span]) -> None:
        """Write what has been added, and then record that these spans of the task are done."""
        rows = self.rows + sum(map(len, self.recognised))
        self.write()
        self.checkpoints.write(task, Checkpoint(spans=spans, account=self.stats.as_json()))
        report_pages(rows)

    def write(self) -> None:
        stats, draft = self.stats, self.draft
        where = draft.corpus, draft.staging_dir
        draft.scratch.poll_open()
        self._extract_features()
        if self.batches:
            batch, self.batches = merge_batches(self.batches), []
            entry = write_segment(*where, batch.columns, batch.views, batch.links, draft.version)
            stats.segments.append(entry)
            stats.vector_dims |= {(name, batch.views[name].shape[1]) for name in batch.widths}
        if self.vacated:
            columns = extract.vacated_columns(self.vacated)
            stats.vacated.append(write_segment(*where, columns, {}, {}, draft.version))
        if self.revisits:
            stats.revisit_parts.append(name := unique_name())
            self.checkpoints.revisits.write(name, _as_parquet(_revisits_table(self.revisits)))
        if self.recognised:
            stats.recognised_parts.append(name := unique_name())
            self.checkpoints.recognised.write(name, _as_parquet(pa.concat_tables(self.recognised)))
        if self.rejects:
            rows = [
                (utf8(r.origin.source), r.origin.position, r.reason, utf8(r.detail))
                for r in self.rejects
            ]
            stats.reject_parts.append(write_rejects(draft.staging_dir, rows))
        draft.scratch.check_open()
        self.rows, self.size, self.widths = 0, 0, {}
        self.vacated, self.revisits, self.rejects, self.recognised = [], [], [], []

    def _extract_features(self) -> None:
        if not self.pending:
            return
        pages = PageColumns.joined(self.pending)
        self.batches.append(batch := extract.extract_features(pages))
        batch.columns[RAW_HASH] = np.array(self.raw_hashes, np.uint64)
        self.size += batch.size
        self.widths |= batch.widths
        self.stats.cut += sum(pages.is_cut)
        self.stats.unreadable_times += pages.captured.count(UNREADABLE_TIME)
        if not all(pages.snippet):
            parts = zip(pages.snippet, pages.links, pages.vectors, strict=True)
            self.stats.empty += sum(not (t or v) and links is None for t, links, v in parts)
        self.pending, self.pending_size, self.raw_hashes = [], 0, []


def _read_item(
    item: ReadItem, fields: Fields, writer: SegmentWriter, sieves: Sieves
) -> Iterator[tuple[int | None, Outcome | PageColumns]]:
    """Yield each record's outcome, after the position from which reading can resume, if any."""
    if isinstance(item, Listing):
        writer.draft.scratch.check_open()
        yield from enumerate(read_listing(item, fields, writer.draft.scratch), item.after + 1)
        return
    with refuse_changes(item.file) as file:
        if item.file.fingerprint == UNKNOWN_FINGERPRINT:
            writer.stats.fingerprints[source_key(file.path)] = file.fingerprint
        fields = replace(fields, id_prefix=file.id_prefix)
        writer.sieve = sieves.of(source_key(file.path), fields)
        yield from _read_piece(replace(item, file=file, sieve=writer.sieve), fields, writer)
        writer.add_recognised()
        writer.sieve = None


def _read_piece(
    piece: FilePiece, fields: Fields, writer: SegmentWriter
) -> Iterator[tuple[int | None, Outcome | PageColumns]]:
    source = source_key(piece.file.path)
    for count, outcome in enumerate(formats.read_in_bulk(piece, fields, writer.stats.fields)):
        if isinstance(outcome, PageColumns | Page | Vacated | Revisit):
            writer.stats.filled.add(source)
        elif isinstance(outcome, Rejected) and outcome.is_torn:
            writer.stats.torn.add(source)
        if count % _RECORDS_PER_CANCEL_CHECK == 0:
            writer.draft.scratch.poll_open()
        if isinstance(outcome, PageColumns):
            while outcome:
                room = writer.draft.segment_rows - writer.rows
                fitting, outcome = outcome[:room], outcome[room:]
                yield fitting.position[-1], fitting
        elif isinstance(outcome, Page | Rejected | Vacated | Revisit):
            yield outcome.origin.position, outcome
        else:
            yield None, outcome


def _revisits_table(revisits: Sequence[Revisit]) -> pa.Table:
    copied = ("url", "captured", "first_url", "first_record", "digest")
    rows = [
        {
            "source": source_key(it.origin.source),
            "fingerprint": it.origin.fingerprint,
            "position": it.origin.position,
            "first_captured": extract.NO_TIME if it.first_captured is None else it.first_captured,
            **{name: getattr(it, name) for name in copied},
        }
        for it in revisits
    ]
    return pa.Table.from_pylist(rows)


def _as_parquet(table: pa.Table) -> bytes:
    pq.write_table(table, content := pa.BufferOutputStream(), write_page_checksum=True)
    return bytes(content.getvalue())
