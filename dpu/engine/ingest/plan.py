"""Plans the reading: cuts the files into even tasks, less what an interrupted ingest has read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import xxhash

from dpu.engine.ingest.draft import next_version
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.sources.discover import (
    FILE_COST,
    LISTING_BYTES,
    Listing,
    source_key,
    storable_fingerprint,
)
from dpu.errors import InputError, LockedError
from dpu.io.addresses import is_hub, is_web
from dpu.io.place import Place
from dpu.pages.page import utf8
from dpu.pages.readers.files import UNKNOWN_FINGERPRINT, FilePiece, SourceFile
from dpu.store.corpus.checkpoints import Checkpoints, Span, remove_checkpoints
from dpu.store.corpus.manifest import Corpus
from dpu.version import code_version

_MIN_TASK_BYTES, _MAX_TASK_BYTES = LISTING_BYTES, 256 * 2**20
_INFLATION = 4  # a guess at how much compressed pages grow
_MAX_STRIPED_READERS = 8
# After bad input a smaller ingest leaves nothing. A larger one keeps its work for the next attempt.
_LARGE_INGEST_BYTES = 10**9

ReadItem: TypeAlias = FilePiece | Listing


def plan_tasks(
    files: Sequence[SourceFile], items: Sequence[ReadItem], threads: int
) -> list[list[ReadItem]]:
    """Split large files and bundle small ones, into a few tasks for each thread.

    `items` are bundled too, but are not split further.
    """
    total = sum(map(_file_cost, files)) + sum(map(cost_of, items))
    task_bytes = min(max(total // (4 * threads), _MIN_TASK_BYTES), _MAX_TASK_BYTES)
    costs: list[tuple[float, ReadItem]] = [(cost_of(item), item) for item in items]
    for file in files:
        count = math.ceil((size := _file_cost(file)) / task_bytes)
        if not file.is_seekable:  # Splitting it costs extra reads, so only fill idle threads.
            count = min(count, math.ceil(threads * size / total), _MAX_STRIPED_READERS)
        # Each reader of a compressed file downloads all of it, which is unkind to a web server.
        is_downloaded = is_web(file.path) or is_hub(file.path)
        count = count if file.has_ranges and (file.is_seekable or not is_downloaded) else 1
        costs += [(size / count, FilePiece(file, index, count)) for index in range(count)]
    tasks: list[list[ReadItem]] = []
    room = 0.0
    for cost, item in sorted(costs, key=lambda entry: -entry[0]):
        if cost > room:
            tasks.append([])
            room = task_bytes
        tasks[-1].append(item)
        room -= cost
    return tasks


def cost_of(item: ReadItem) -> int:
    """Estimate the work of reading an item, in bytes parsed."""
    return item.size if isinstance(item, Listing) else _file_cost(item.file) // item.count


def _file_cost(file: SourceFile) -> int:
    return file.size * (_INFLATION if file.is_compressed else 1) + FILE_COST


class Attempt:
    """One attempt at reading pages. Attempts with equal settings share a stage and checkpoints."""

    def __init__(self, corpus: Place, before: Corpus | None, *settings: object) -> None:
        basis = repr((code_version(), next_version(before), *settings))
        self.checkpoints = Checkpoints.of(corpus, xxhash.xxh3_64_hexdigest(utf8(basis)))
        self.bytes_to_read = 0  # once the sources are known
        self._corpus, self._is_resumed = corpus, bool(self.checkpoints.tasks())

    def keep_or_forget(self, error: BaseException) -> bool:
        """Return whether the stage must outlast this error. If not, remove the checkpoints."""
        if isinstance(error, LockedError):  # The lock's new holder may be using the stage.
            return True
        is_large = self._is_resumed or self.bytes_to_read >= _LARGE_INGEST_BYTES
        if (is_large or not isinstance(error, InputError)) and self.checkpoints.tasks():
            return True
        remove_checkpoints(self._corpus)
        return False


def span_of(item: ReadItem, until: int | None) -> Span:
    """Describe for a checkpoint that an item was read up to a position, or for None to its end."""
    if isinstance(item, Listing):  # The size tells a filtered listing from the whole one.
        source, fingerprint, count = item.source, f"{item.fingerprint}-{item.size}", 0
    else:
        source, fingerprint, count = source_key(item.file.path), item.file.fingerprint, item.count
    return Span(
        source=source,
        fingerprint=fingerprint,
        index=item.index,
        count=count,
        after=item.after,
        until=until,
    )


def resume(
    cluster: Cluster,
    checkpoints: Checkpoints,
    files: Sequence[SourceFile],
    listings: Sequence[Listing],
) -> tuple[ReadStats, list[SourceFile], list[ReadItem]]:
    """Return what earlier attempts read, the files that they did not begin, and all that is left.

    A file that was begun keeps the pieces that it was cut into, whatever the cluster's size is now.
    """
    stats = ReadStats()
    wholes: list[ReadItem] = [*map(FilePiece, files), *listings]
    spans = (span_of(item, None) for item in wholes)
    fingerprints = {(it.source, it.index): storable_fingerprint(it.fingerprint) for it in spans}
    counts: dict[str, int] = {}
    reached: dict[tuple[str, int], int | None] = {}

    def is_usable(span: Span) -> bool:
        """Whether its file is as it was, and no record before it is missing or was read twice."""
        return (
            fingerprints.get((span.source, 0 if span.count else span.index)) == span.fingerprint
            # Nothing shows whether a web file is still what was partly read of it.
            and (span.fingerprint != UNKNOWN_FINGERPRINT or span.until is None)
            and counts.get(span.source, span.count) == span.count
            and reached.get((span.source, span.index), -1) == span.after
        )

    tasks, read = checkpoints.tasks(), light(checkpoints.read, checkpoints.place)
    for checkpoint in cluster.map("Resuming", read, tasks) if tasks else ():
        if checkpoint and all(map(is_usable, checkpoint.spans)):
            stats.add(ReadStats.from_json(checkpoint.account))
            counts |= {span.source: span.count for span in checkpoint.spans}
            reached |= {(span.source, span.index): span.until for span in checkpoint.spans}

    begun: list[ReadItem] = [*listings]
    for file in files:
        count = counts.get(source_key(file.path), 0)
        begun += [FilePiece(file, index, count) for index in range(count)]
    rest = [
        replace(item, after=at)
        for item in begun
        if (at := reached.get((span_of(item, None).source, item.index), -1)) is not None
    ]
    return stats, [file for file in files if source_key(file.path) not in counts], rest
