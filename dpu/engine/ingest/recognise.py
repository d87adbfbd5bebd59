"""Lets the unchanged records of a changed file keep their stored rows, without being parsed.

Each row has a *raw hash* of its record as the file had it. `send_known_rows` gives each reading
task those of its files, and the task's `Sieve` notes where it finds each again. `locate_rows` takes
those positions back to the segments.

A recognised record then goes through `dedupe` as if it had been parsed, so this changes no result.
"""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.engine.ingest.diff import SourceDiff
from dpu.engine.ingest.draft import Draft, OldSegments
from dpu.engine.ingest.plan import ReadItem
from dpu.engine.ingest.sieve import KnownRows, Sieve
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.sources.discover import source_key
from dpu.method.core.rows import Array
from dpu.pages.page import hash64
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import FilePiece
from dpu.store.corpus.checkpoints import Checkpoints
from dpu.store.corpus.manifest import SegmentEntry, View
from dpu.store.corpus.merge import write_merged
from dpu.store.corpus.segments import RAW_HASH, SOURCE_STRINGS, Segment
from dpu.store.scratch import Scratch
from dpu.version import code_version

# A task holds the keys of all rows of its files, at about 60 bytes each while it sorts them.
MAX_KNOWN_ROWS = 8_000_000
_MAX_SEGMENTS_PER_TASK = 16  # Fewer tasks mean fewer scratch files, and so fewer requests.
_STEP = "Recognising records"

_Numbered = Sequence[tuple[int, Segment]]


@dataclass(frozen=True)
class RowIndex:
    """Tells a reading task where to find the stored rows of its files."""

    code: str  # the version of dpu's code
    shuffle: Shuffle | None = None
    buckets: Mapping[int, int] = field(default_factory=dict)  # by the key of each file


class Sieves:
    """Makes the sieves of one task, whose files mostly share a bucket of the index."""

    def __init__(self, index: RowIndex, scratch: Scratch) -> None:
        self._index, self._scratch = index, scratch
        self._loaded: dict[int, KnownRows] = {}

    def of(self, source: str, fields: Fields) -> Sieve:
        bucket, known = self._index.buckets.get(hash64(source)), None
        if bucket is not None and self._index.shuffle:
            if bucket not in self._loaded:
                self._loaded.clear()
                self._loaded[bucket] = KnownRows(self._index.shuffle.read(bucket))
            known = self._loaded[bucket]
        # Other fields or other code may make another page of the same bytes.
        seed = hash64(repr((self._index.code, fields)))
        return Sieve(source, seed, known, self._scratch.poll_open)


@dataclass(frozen=True)
class RecognisedRows:
    """Tells a task which of an old segment's records were found again, and where."""

    scratch: Scratch | None = None
    tables: Mapping[str, str] = field(default_factory=dict)  # by the path of each old segment

    def of(self, segment: Segment) -> pa.Table:
        """Return each `row`, in order, with the source strings and `position` that it has now."""
        if self.scratch and (name := self.tables.get(segment.entry.path)):
            return pa.Table.from_batches([self.scratch.read(name, 0)])
        strings = dict.fromkeys(SOURCE_STRINGS, pa.large_string())
        return pa.schema({**strings, "position": pa.int64(), "row": pa.int32()}).empty_table()


def send_known_rows(
    cluster: Cluster,
    old: OldSegments,
    diff: SourceDiff,
    tasks: Sequence[Sequence[ReadItem]],
    scratch: Scratch,
) -> RowIndex:
    """Send each changed file's rows to a bucket, one for all that a task is the first to read."""
    buckets: dict[int, int] = {}
    count = 0
    for task in tasks:
        sources = (source_key(it.file.path) for it in task if isinstance(it, FilePiece))
        keys = (hash64(source) for source in sources if source in diff.changed)
        if unsent := [key for key in keys if key not in buckets]:
            buckets |= dict.fromkeys(unsent, count)
            count += 1
    if not (buckets and (batches := _batch(old, cluster.threads))):
        return RowIndex(code_version())
    files = {name: (key, buckets[key]) for name, key in _file_keys(diff).items() if key in buckets}
    shuffle = Shuffle(scratch, "known-rows", len(batches), count)
    shared = {"files": cluster.share(files), "has_losers": diff.has_losers, "to": shuffle}
    sent = cluster.map(_STEP, _send_rows, list(enumerate(batches)), **shared)
    sizes = shuffle.exchange(cluster, np.sum(sent, axis=0).tolist())
    usable = {key: it for key, it in buckets.items() if 0 < sizes[it] <= MAX_KNOWN_ROWS}
    return RowIndex(code_version(), shuffle, usable)


def locate_rows(
    cluster: Cluster,
    stats: ReadStats,
    old: OldSegments,
    diff: SourceDiff,
    views: Mapping[str, View],
    draft: Draft,
    checkpoints: Checkpoints,
) -> RecognisedRows:
    """Take the recognised records to their segments. Add to `stats` any that needed a new row."""
    if not (parts := stats.recognised_parts):
        return RecognisedRows()
    batches = _batch(old, cluster.threads)
    bucket_of = np.zeros(len(old), np.int32)
    for bucket, batch in enumerate(batches):
        bucket_of[[number for number, _ in batch]] = bucket
    found = Shuffle(draft.scratch, "found-rows", len(parts), len(batches))
    given = {"checkpoints": checkpoints, "bucket_of": cluster.share(bucket_of), "to": found}
    cluster.map(_STEP, _send_found, list(enumerate(parts)), **given)
    found.exchange(cluster)
    sources = {source_key(file.path): file.fingerprint for file in diff.files} | stats.fingerprints
    files = _Files(_file_keys(diff), {hash64(key): (key, it) for key, it in sources.items()})
    shared = {"found": found, "files": cluster.share(files), "views": views, "draft": draft}
    tables: dict[str, str] = {}
    for written, copies in cluster.map(_STEP, _locate, list(enumerate(batches)), **shared):
        tables |= written
        stats.segments += copies
        stats.recognised -= sum(entry.rows for entry in copies)
    return RecognisedRows(draft.scratch, tables)


@dataclass(frozen=True)
class _Files:
    keys: Mapping[str, int]  # as `_file_keys` gives them
    strings: Mapping[int, tuple[str, str]]  # the address and fingerprint of each key


def _file_keys(diff: SourceDiff) -> dict[str, int]:
    """Map each name that stored rows may have for a changed file to the key of that file now."""
    names = {name: diff.renamed.get(name, name) for name in (*diff.changed, *diff.renamed)}
    return {name: hash64(now) for name, now in names.items() if now in diff.changed}


def _batch(old: OldSegments, threads: int) -> list[_Numbered]:
    """Group the segments that have raw hashes and content, each with its number among the old."""
    numbered = [
        (number, segment)
        for number, segment in enumerate(old)
        if RAW_HASH in segment.entry.columns and not segment.is_vacated
    ]
    size = min(math.ceil(len(numbered) / threads), _MAX_SEGMENTS_PER_TASK) or 1
    return [numbered[start : start + size] for start in range(0, len(numbered), size)]


def _send_rows(
    task: tuple[int, _Numbered], files: Mapping[str, tuple[int, int]], has_losers: bool, to: Shuffle
) -> Array:
    writer, segments = task
    read = partial(_known_rows, files=files, has_losers=has_losers)
    table = pa.concat_tables(to.scratch.place.for_each(read, segments))
    return to.write(writer, table.drop_columns("bucket"), table["bucket"].to_numpy())


def _known_rows(
    numbered: tuple[int, Segment], files: Mapping[str, tuple[int, int]], has_losers: bool
) -> pa.Table:
    number, segment = numbered
    rows = segment.live_or_reserved() if has_losers else segment.live()
    index, addresses, _ = segment.sources(rows)
    pairs = [files.get(address, (0, 0)) for address in addresses.to_pylist()]
    keys, buckets = np.array(pairs, np.uint64).reshape(-1, 2)[index].T
    rows, keys, buckets = rows[keys != 0], keys[keys != 0], buckets[keys != 0]
    hashes = segment.column(RAW_HASH, rows)
    columns = {"key": hashes ^ keys, "segment": np.full(len(rows), number, np.int32)}
    columns |= {"row": rows.astype(np.int32), "bucket": buckets.astype(np.int32)}
    return pa.table(columns).filter(hashes != 0)


def _send_found(
    numbered: tuple[int, str], checkpoints: Checkpoints, bucket_of: Array, to: Shuffle
) -> None:
    writer, name = numbered
    content = io.BytesIO(checkpoints.recognised.read(name))
    table = pq.ParquetFile(content, page_checksum_verification=True).read()
    to.write(writer, table, bucket_of[table["segment"].to_numpy()])


def _locate(
    task: tuple[int, _Numbered],
    found: Shuffle,
    files: _Files,
    views: Mapping[str, View],
    draft: Draft,
) -> tuple[dict[str, str], list[SegmentEntry]]:
    """Write the tables of `RecognisedRows`. Return their names, and the segments of any copies."""
    bucket, numbered = task
    table, segments = found.read(bucket), dict(numbered)
    numbers = table["segment"].to_numpy()
    names = {number: f"recognised/{number}" for number in np.unique(numbers).tolist()}

    def write(number: int) -> pa.Table:
        own, others = _split_origins(segments[number], table.filter(numbers == number), files)
        draft.scratch.write(names[number], [own])
        return pa.Table.from_batches([others])

    copies = []
    for number, others in zip(names, draft.corpus.for_each(write, names), strict=True):
        while len(others):
            is_first = _is_first(others["row"].to_numpy())
            copies.append(_copy_rows(segments[number], others.filter(is_first), views, draft))
            others = others.filter(~is_first)
    return {segments[number].entry.path: name for number, name in names.items()}, copies


def _split_origins(
    segment: Segment, found: pa.Table, files: _Files
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Return the origins that the segment's rows take, and those that need a copy of a row.

    A row can stand for one record of its own file. But two tasks may each have found its record,
    or an earlier attempt may have taken the file for a renamed one.
    """
    found = found.sort_by("row")
    rows, keys = found["row"].to_numpy(), found["file"].to_numpy()
    distinct, index = np.unique(keys, return_inverse=True)
    strings = zip(*map(files.strings.__getitem__, distinct.tolist()), strict=True)
    columns = [pa.array(each, pa.large_string()).take(index) for each in strings]
    columns += [found["position"].combine_chunks(), pa.array(rows)]
    origins = pa.record_batch(columns, [*SOURCE_STRINGS, "position", "row"])
    index, addresses, _ = segment.sources(rows[is_first := _is_first(rows)])
    stored = np.array([files.keys.get(it, 0) for it in addresses.to_pylist()], np.uint64)
    is_own = is_first & (stored[index][np.cumsum(is_first) - 1] == keys)
    return origins.filter(is_own), origins.filter(~is_own)


def _is_first(rows: Array) -> Array:
    return np.asarray(np.diff(rows, prepend=-1) > 0)


def _copy_rows(
    segment: Segment, origins: pa.Table, views: Mapping[str, View], draft: Draft
) -> SegmentEntry:
    copy = write_merged([(segment, origins["row"].to_numpy())], views, draft.staging_dir)
    moved = origins.drop_columns("row").append_column("row", pa.array(np.arange(len(origins))))
    return copy.write_origins(draft.staging_dir, moved).entry
