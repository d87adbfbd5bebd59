"""Reads one piece of the sources in batches, and scores them. Both passes of a filter use this."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from dpu.engine.filter.plan import Piece
from dpu.engine.filter.scorer import PageScorer
from dpu.engine.runtime.progress import report_pages
from dpu.engine.sources.discover import Listing
from dpu.engine.sources.read import read_listing, refuse_changes
from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.pages.columns import PageColumns, PageContents
from dpu.pages.features.extract import url_keys
from dpu.pages.page import Outcome, Page, Rejected, Skipped, hashes_as_uint64
from dpu.pages.readers import formats
from dpu.pages.readers.bulk import RecordBlock
from dpu.pages.readers.fields import Fields
from dpu.store.corpus.deletions import Deletions
from dpu.store.model_manifest import ModelManifest
from dpu.store.scratch import Scratch

BATCH_BYTES = 4 * 2**20  # of pages that do not come in blocks
_NON_PAGE_BYTES = 1000
_REPORTED_PAGES = 10_000


@dataclass
class Batch:
    """Some consecutive records, with the scores of those that are pages."""

    until: int = -1  # the position after which reading can resume, or -1 for none
    pages: list[Page] = field(default_factory=list)  # empty if they were read in bulk
    originals: Callable[[Array], Any] | None = None  # as a `RecordBlock` has it
    skipped: Counter[str] = field(default_factory=Counter)
    rejects: list[Rejected] = field(default_factory=list)
    # The rest has an entry for each page that is not deleted.
    rows: Array = field(default_factory=lambda: np.arange(0))  # in `pages`
    positions: Array = field(default_factory=lambda: np.arange(0))
    scores: Array = field(default_factory=lambda: np.empty(0))
    view_pages: Counter[str] = field(default_factory=Counter)  # how many have each view

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Page) and outcome.moved_to and outcome.normal_url:
            self.skipped["meta_refresh"] += 1
        elif isinstance(outcome, Page):
            self.pages.append(outcome)
        elif isinstance(outcome, Skipped):
            self.skipped[outcome.reason] += 1
        else:
            self.rejects.append(outcome)


@dataclass(frozen=True, eq=False)
class ScoredStream:
    """All that a task needs to score a piece."""

    model: Place
    manifest: ModelManifest
    fields: Fields
    deletions: Deletions  # of the corpus that the model comes from
    id_fields: Mapping[str, Mapping[str, Any]]  # by source: how that corpus made its pages' ids
    scratch: Scratch

    def batches(self, piece: Piece, seen: set[str], after: int = -1) -> Iterator[Batch]:
        """Yield the records after a position, and add the names of their fields to `seen`."""
        scorer, unreported = (
            _load_scorer(_Version(self.model, self.manifest.commit, self.manifest)),
            0,
        )
        for batch, pages in self._read(piece, seen, after):
            self.scratch.poll_open()
            if pages:
                by_view, rows = scorer.score_views(pages), self._undeleted(pages)
                batch.rows, batch.positions = rows, np.array(pages.position)[rows]
                batch.scores = scorer.combine(by_view)[rows]
                batch.skipped += Counter(deleted=len(pages) - len(rows))
                for name, ratios in by_view.items():
                    batch.view_pages[name] = int((~np.isnan(ratios[rows])).sum())
                if (unreported := unreported + len(pages)) >= _REPORTED_PAGES:
                    report_pages(unreported)
                    unreported = 0
            yield batch
        report_pages(unreported)

    def _read(
        self, piece: Piece, seen: set[str], after: int
    ) -> Iterator[tuple[Batch, PageContents]]:
        fields = replace(self.fields, **self.id_fields.get(piece.source, {}))
        if isinstance(item := replace(piece.item, after=after), Listing):
            item = replace(item, fields=replace(item.fields, id_prefix=fields.id_prefix))
            yield from _in_batches(enumerate(read_listing(item, fields, self.scratch), after + 1))
            return
        with refuse_changes(item.file) as file:
            records = formats.read_blocks(replace(item, file=file), fields, seen)
            yield from _in_batches((_position_of(each), each) for each in records)

    def _undeleted(self, pages: PageContents) -> Array:
        if not len(self.deletions):
            return np.arange(len(pages))
        pages = pages if isinstance(pages, PageColumns) else PageColumns.from_plain(pages)
        ids, hashes = (hashes_as_uint64(each)[:, 0] for each in (pages.id_hash, pages.content_hash))
        return np.flatnonzero(~self.deletions.covers(ids, url_keys(pages.normal_url), hashes))


@dataclass(frozen=True)
class _Version:
    place: Place
    commit: str
    manifest: ModelManifest = field(compare=False)


@lru_cache(maxsize=1)
def _load_scorer(version: _Version) -> PageScorer:
    """Read a model, and keep it for the worker's next task."""
    return PageScorer.load(version.place, version.manifest)


def _position_of(outcome: Outcome | RecordBlock) -> int | None:
    return outcome.origin.position if isinstance(outcome, Page | Rejected) else None


def _in_batches(
    records: Iterable[tuple[int | None, Outcome | RecordBlock]],
) -> Iterator[tuple[Batch, PageContents]]:
    """Make a batch of each block, or of some megabytes of records that come one by one."""
    batch, size = Batch(), 0
    for position, record in records:
        if isinstance(record, RecordBlock):
            yield _read_block(record)
            continue
        batch.add(record)
        size += record.size + len(record.markup) if isinstance(record, Page) else _NON_PAGE_BYTES
        if position is not None and size >= BATCH_BYTES:
            batch.until = position
            yield batch, PageColumns.from_pages(batch.pages)
            batch, size = Batch(), 0
    yield batch, PageColumns.from_pages(batch.pages)


def _read_block(block: RecordBlock) -> tuple[Batch, PageContents]:
    batch = Batch(originals=block.originals)
    if records := block.in_bulk():
        batch.until = records.position[-1]
        return batch, records
    for outcome in block.one_by_one:
        batch.add(outcome)
        batch.until = max(batch.until, _position_of(outcome) or 0)
    return batch, PageColumns.from_pages(batch.pages)
