"""Reads the selected pages again from their sources, since the corpus does not keep their text.

Rows go first to their segments, which know where each page came from, and then to a task for their
source. So a task reads few files, and each of them once.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Executor
from dpu.engine.runtime.progress import report_pages
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.scan.reread import (
    MissingPage,
    Relocation,
    locate_records,
    reread_records,
    source_fields,
)
from dpu.engine.select.join import FEW_SEGMENTS
from dpu.engine.select.keys import bucket_of, hash_keys
from dpu.engine.select.shards import Selection, Shard
from dpu.errors import InputError, counted
from dpu.pages.page import Page
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import format_of, without_compression
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import Segment, segments_of

# Given a shard and its number, the columns that travel with its pages.
Columns: TypeAlias = Callable[[int, Shard], pa.Table]

_NAMED_SOURCES = 20
_PAGES_PER_CHECK = 256
_HTML_COST = 10  # Finding a page's main text takes as long as reading so many texts, or longer.
# So many pages, or bytes of files that must be read from the start, take as long to read in this
# process as a cluster takes to start.
FEW_PAGES, _FEW_BYTES = 5_000, 256 * 2**20
_TASK_PAGES = 25_000
_MIN_TASKS_PER_THREAD = 4
# The span of positions in a file that one task reads. A file that cannot be entered in the middle
# is split only if one task could not hold its rows, as each piece is read from the file's start.
_PARQUET_ROWS, _PLAIN_BYTES, _TABLE_LINES, _STREAM_BYTES = 2**17, 2**28, 2**21, 2**33


@dataclass
class Missing:
    """Counts the pages that could not be read again."""

    pages: int = 0
    faults: Counter[MissingPage] = field(default_factory=Counter)  # the first few

    def add(self, other: "Missing") -> None:
        self.pages += other.pages
        for fault, pages in other.faults.items():
            if fault in self.faults or len(self.faults) < _NAMED_SOURCES:
                self.faults[fault] += pages

    def describe(self) -> str:
        more = " There are more." if len(self.faults) > 3 else ""
        return " ".join(fault.message for fault in list(self.faults)[:3]) + more


@dataclass(frozen=True)
class PageReader:
    """Gives each of some tasks its share of the selected pages."""

    by_source: Shuffle
    fields: Mapping[str, Fields]  # by source
    skip_missing: bool

    @property
    def tasks(self) -> int:
        return self.by_source.buckets

    def rows(self, task: int) -> pa.Table:
        return self.by_source.read(task)

    def pages(self, rows: pa.Table, missing: Missing) -> Iterator[tuple[int, Page]]:
        """Yield each row's number and page. Count those that are `missing`, and fail if need be."""
        for count, (number, page) in enumerate(reread_records(rows, self.fields), 1):
            if count % _PAGES_PER_CHECK == 0:
                self.by_source.scratch.poll_open()
                report_pages(_PAGES_PER_CHECK)
            if isinstance(page, MissingPage):
                missing.add(Missing(1, Counter([page])))
            elif self.skip_missing or not missing.pages:
                yield number, page
        if missing.pages and not self.skip_missing:
            raise InputError(
                f"At least {counted(missing.pages, 'page')} cannot be read again, so nothing was "
                f"exported; --skip-missing exports the rest. {missing.describe()}"
            )


@dataclass(frozen=True)
class Sources:
    """The ranked corpus, and where its sources are now."""

    corpus: Corpus
    relocation: Relocation
    skip_missing: bool

    @property
    def has_html(self) -> bool:
        return "links" in self.corpus.manifest.views

    def plan(self, selection: Selection, columns: Columns) -> tuple[Executor, PageReader]:
        """Share out the pages of a selection that has been joined to the corpus."""
        corpus, pages = self.corpus, selection.pages
        segments, shards = list(enumerate(segments_of(corpus))), list(enumerate(selection.shards))
        is_large = pages * (_HTML_COST if self.has_html else 1) > FEW_PAGES
        is_heavy = is_large or len(segments) > FEW_SEGMENTS or _is_slow(corpus, pages)
        executor = selection.executor(is_heavy=is_heavy)
        executor.check_visible([str(corpus.place)])
        min_tasks = _MIN_TASKS_PER_THREAD * executor.threads if executor is selection.cluster else 1
        tasks = max(math.ceil(pages / _TASK_PAGES), min(min_tasks, pages))

        by_segment = selection.shuffle(len(shards), len(segments))
        by_source = selection.shuffle(len(segments), tasks)
        executor.map("Listing documents", _send_to_segment, shards, columns=columns, to=by_segment)
        by_segment.exchange(executor)
        shared = {"by_segment": by_segment, "relocation": self.relocation, "to": by_source}
        send_to_source = light(_send_to_source, corpus.place, mb=128)
        executor.map("Finding sources", send_to_source, segments, **shared)
        by_source.exchange(executor)
        ingested = source_fields(corpus, self.relocation)
        fields = {source: replace(it, whole_records=True) for source, it in ingested.items()}
        return executor, PageReader(by_source, fields, self.skip_missing)


def _is_slow(corpus: Corpus, pages: int) -> bool:
    """Tell whether so many pages could lie in a great deal of compressed data."""
    sizes = [
        int(size)
        for address, each in corpus.manifest.sources.items()
        if (size := each.fingerprint.partition("-")[0]).isdecimal()
        and not each.is_folder
        and _task_span(address) in (_STREAM_BYTES, _TABLE_LINES)
    ]
    return sum(sorted(sizes)[-pages:]) > _FEW_BYTES


def _task_span(address: str) -> int:
    format = format_of(address)
    if format == "jsonl" and without_compression(address) == address:
        return _PLAIN_BYTES
    return {"parquet": _PARQUET_ROWS, "csv": _TABLE_LINES}.get(format or "", _STREAM_BYTES)


def _send_to_segment(numbered: tuple[int, Shard], columns: Columns, to: Shuffle) -> None:
    number, shard = numbered
    own = shard.read()
    table = columns(number, shard).append_column("segment_row", own["segment_row"])
    to.write(number, table, own["segment"].to_numpy())


def _send_to_source(
    numbered: tuple[int, Segment], by_segment: Shuffle, relocation: Relocation, to: Shuffle
) -> None:
    number, segment = numbered
    table = by_segment.read(number).sort_by("segment_row")
    located = locate_records(segment, table["segment_row"].to_numpy(), relocation)
    files = located["source_address"].combine_chunks().dictionary_encode()
    addresses, file = files.dictionary.to_pylist(), files.indices.to_numpy()
    # A file's spans go to consecutive buckets, from one that its address picks.
    first = bucket_of(hash_keys(addresses), to.buckets).astype(np.int64)
    span = np.array(list(map(_task_span, addresses)), np.int64)
    buckets = (first[file] + located["position"].to_numpy() // span[file]) % to.buckets
    columns = {name: each[name] for each in (located, table) for name in each.column_names}
    to.write(number, pa.table(columns), buckets)
