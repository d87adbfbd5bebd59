"""Reads the titles and openings of a few pages, such as a model's seeds, for a report."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias, TypeVar

import numpy as np

from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import STRINGS, Segment, segments_of
from dpu.store.model_manifest import open_model
from dpu.store.zarr import Group

# Any segment can hold any page, so each costs a read of its id hashes: 16 bytes a row.
MAX_SEGMENTS = 4096
_THREADS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")
FoundRows: TypeAlias = list[tuple[Segment, Array]]


def find_rows(corpus: Corpus, id_hashes: Collection[bytes]) -> FoundRows:
    """Find the rows of these pages, if they are in the largest MAX_SEGMENTS."""
    wanted = np.frombuffer(b"".join(id_hashes), ">u8").astype(np.uint64).reshape(-1, 2)
    segments = sorted(segments_of(corpus), key=lambda segment: -segment.entry.pages)
    found = _map(corpus.place, lambda segment: segment.rows_with(wanted), segments[:MAX_SEGMENTS])
    return [(it, rows) for it, rows in zip(segments, found, strict=False) if len(rows)]


def id_hashes_of(segment: Segment, rows: Array) -> list[bytes]:
    return [words.tobytes() for words in segment.column("id_hash", rows).astype(">u8")]


def read_captions(found: FoundRows) -> dict[bytes, dict[str, str]]:
    """Return each page's id, URL, title and snippet, by its id hash."""

    def in_segment(segment: Segment, rows: Array) -> dict[bytes, dict[str, str]]:
        columns = segment.corpus.for_each(lambda it: segment.strings(it, rows).to_pylist(), STRINGS)
        return {
            key: dict(zip(STRINGS, values, strict=True))
            for key, *values in zip(id_hashes_of(segment, rows), *columns, strict=True)
        }

    captions = _map(found[0][0].corpus, lambda each: in_segment(*each), found) if found else []
    return {key: caption for each in captions for key, caption in each.items()}


def _map(corpus: Place, read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Even on a disk, a few threads gain."""
    if corpus.has_latency:
        return corpus.for_each(read, items)
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(read, items))


def distinct_seeds(model: Place, most: int) -> list[bytes]:
    """Return the first id hashes of a model's seeds in the fit's order, without later copies."""
    group = Group(model / open_model(model)[1].commit)
    ids, contents = model.for_each(group.array, ("seeds/id_hash", "seeds/content_hash"))
    firsts = np.sort(np.unique(contents, axis=0, return_index=True)[1])
    return [words.tobytes() for words in ids[firsts[:most]].astype(">u8")]
