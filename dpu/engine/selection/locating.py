"""Finds where each page of a selection came from, and gathers the pages of one source."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dpu.engine.cluster import Cluster
from dpu.engine.rereading import Moved, fields_of, locate
from dpu.engine.selection import keys
from dpu.engine.selection.joining import FEW_SEGMENTS
from dpu.engine.selection.sheets import Sheet, new_shuffle, pages_in, runner_for
from dpu.engine.shuffle import Shuffle
from dpu.method.rows import Array
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import format_of, uncompressed
from dpu.store.corpus import Corpus
from dpu.store.segments import Segment, segments_of

FEW_PAGES = 5_000  # can be read here in the time that a cluster takes to start
_FEW_BYTES = 256 * 2**20  # likewise, of files that must be read from the start
_TASK_PAGES = 25_000
_TASKS = 4  # a thread, at least
# How far the positions of one task reach. A file that cannot be entered in the middle is split
# only if one task could not hold its rows, since each piece is then read from the file's start.
_PARQUET_ROWS, _PLAIN_BYTES, _TABLE_LINES, _STREAM_BYTES = 2**17, 2**28, 2**21, 2**33


def gather_by_source(
    cluster: Cluster, sheets: Sequence[Sheet], corpus: Corpus, moved: Moved, names: Sequence[str]
) -> tuple[Cluster, Shuffle, dict[str, Fields]]:
    """Where to run the reading, its buckets of rows for `reread`, and the sources' fields.

    The rows also have `tokens`, and these `names` of the ranking's columns.
    """
    segments, pages = list(enumerate(segments_of(corpus))), pages_in(sheets)
    is_heavy = pages > FEW_PAGES or len(segments) > FEW_SEGMENTS or _is_slow(corpus, pages)
    runner = runner_for(cluster, sheets, is_heavy=is_heavy)
    runner.check_visible([str(corpus.place)])
    least = min(_TASKS * runner.threads, pages) if runner is cluster else 1
    homes = new_shuffle(sheets, len(sheets), len(segments))
    sources = new_shuffle(sheets, len(segments), max(math.ceil(pages / _TASK_PAGES), least))
    runner.map("Listing documents", _send_home, list(enumerate(sheets)), names=names, to=homes)
    homes.exchange(runner)
    runner.map("Finding sources", _send_to_source, segments, homes=homes, moved=moved, to=sources)
    sources.exchange(runner)
    return runner, sources, fields_of(corpus, moved)


def _is_slow(corpus: Corpus, pages: int) -> bool:
    """Whether so many pages could lie in a great deal of compressed data."""
    sizes = [
        int(size)
        for address, each in corpus.manifest.sources.items()
        if (size := each.fingerprint.partition("-")[0]).isdecimal()
        and not each.is_folder
        and _reach(address) in (_STREAM_BYTES, _TABLE_LINES)
    ]
    return sum(sorted(sizes)[-pages:]) > _FEW_BYTES


def _reach(address: str) -> int:
    format = format_of(address)
    if format == "jsonl" and uncompressed(address) == address:
        return _PLAIN_BYTES
    return {"parquet": _PARQUET_ROWS, "csv": _TABLE_LINES}.get(format or "", _STREAM_BYTES)


def _send_home(numbered: tuple[int, Sheet], names: Sequence[str], to: Shuffle) -> None:
    number, sheet = numbered
    own, table = sheet.read(), sheet.ranked().select(names)
    for name in ("tokens", "segment_row"):
        table = table.append_column(name, own[name])
    to.write(number, table, own["segment"].to_numpy())


def _send_to_source(
    numbered: tuple[int, Segment], homes: Shuffle, moved: Moved, to: Shuffle
) -> None:
    number, segment = numbered
    table = homes.read(number).sort_by("segment_row")
    located = locate(segment, table["segment_row"].to_numpy(), moved)
    files = located["source_address"].combine_chunks().dictionary_encode()
    addresses = files.dictionary.to_pylist()
    columns = {
        **dict(zip(located.column_names, located.columns, strict=True)),
        **dict(zip(table.column_names, table.columns, strict=True)),
    }
    buckets = _buckets(addresses, files.indices.to_numpy(), located["position"].to_numpy(), to)
    to.write(number, pa.table(columns), buckets)


def _buckets(addresses: list[str], file: Array, positions: Array, to: Shuffle) -> Array:
    first = keys.bucket_of(keys.keys_of(addresses), to.buckets).astype(np.int64)
    reach = np.array(list(map(_reach, addresses)), np.int64)
    return np.asarray((first[file] + positions // reach[file]) % to.buckets)
