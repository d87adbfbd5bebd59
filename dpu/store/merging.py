"""Writes some rows of several segments, and their layers, as one new segment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dpu.method.rows import Array, Rows, present, stack
from dpu.store.corpus import View
from dpu.store.place import Place
from dpu.store.segments import (
    ANCHORS,
    COLUMNS,
    SHARED_COLUMNS,
    SOURCE_STRINGS,
    STRINGS,
    VACATED_COLUMNS,
    Segment,
    write_segment,
)

Parts = Sequence[tuple[Segment, Array]]


def merge(
    parts: Parts, views: Mapping[str, View], stage: Place, *, only_origins: bool = False
) -> Segment:
    """With `only_origins` the rows keep nothing but their origin and hashes of id and URL."""
    corpus, is_slim = parts[0][0].corpus, only_origins or parts[0][0].is_vacated
    names = SHARED_COLUMNS if only_origins else VACATED_COLUMNS if is_slim else COLUMNS
    columns: dict[str, Any] = {
        name: np.concatenate([segment.column(name, rows) for segment, rows in parts])
        for name in (*names, "version")
    }
    columns |= _sources(parts)
    order = np.lexsort(columns["id_hash"].T[::-1])
    columns |= {name: columns[name][order] for name in (*names, "version")}
    if is_slim:
        columns.setdefault("moved_to", np.zeros(len(order), np.uint64))
        return Segment(corpus, write_segment(corpus, stage, columns, {}, {}, None))

    for name in STRINGS:
        columns[name] = pa.concat_arrays([s.strings(name, rows) for s, rows in parts]).take(order)
    # Where each part's rows land.
    places = np.split(np.argsort(order), np.cumsum([len(rows) for _, rows in parts])[:-1])
    dim = views[ANCHORS].dim
    stored, links = _views(parts, views, order), _links(parts, places, dim)
    layers = {name for segment, _ in parts for name in segment.entry.layers} & stored.keys()
    own = {name: rows for name, rows in stored.items() if name not in layers}
    merged = Segment(corpus, write_segment(corpus, stage, columns, own, links, None))
    for name in sorted(layers):
        merged = merged.with_view(stage, name, stored[name])

    at, keys = _gathered(parts, places, [segment.aliases(rows) for segment, rows in parts])
    by_row = np.lexsort((keys, at))
    merged = merged.with_aliases(stage, at[by_row], keys[by_row])
    anchors, excess = zip(*(s.anchor_sums(dim, rows) for s, rows in parts), strict=True)
    return merged.with_anchors(stage, stack(anchors)[order], stack(excess)[order].astype(np.int64))


def _sources(parts: Parts) -> dict[str, Any]:
    files: dict[tuple[str, ...], int] = {}
    numbers = []
    for segment, rows in parts:
        used, source = np.unique(segment.column("source", rows), return_inverse=True)
        strings = (segment.strings(n, used.astype(np.int64)).to_pylist() for n in SOURCE_STRINGS)
        renamed = [files.setdefault(file, len(files)) for file in zip(*strings, strict=True)]
        numbers.append(np.array(renamed, np.uint32)[source])
    columns = dict(zip(SOURCE_STRINGS, map(pa.array, zip(*files, strict=True)), strict=True))
    return {"source": np.concatenate(numbers), **columns}


def _views(parts: Parts, views: Mapping[str, View], order: Array) -> dict[str, Rows]:
    names = {name for segment, _ in parts for name in segment.entry.view_pages} & views.keys()
    merged = {
        name: stack([s.stored_view(name, views[name], rows) for s, rows in parts])[order]
        for name in sorted(names - {ANCHORS})
    }
    return {name: rows for name, rows in merged.items() if present(rows).any()}


def _links(parts: Parts, places: Sequence[Array], dim: int) -> dict[str, Any]:
    links = [segment.links(rows, dim) for segment, rows in parts]
    pages, targets = _gathered(parts, places, [each[:2] for each in links])
    if not len(pages):
        return {}
    order = np.argsort(pages, kind="stable")
    terms = stack([terms for _, _, terms in links])[order]
    return {"page": pages[order].astype(np.uint32), "target": targets[order], "terms": terms}


def _gathered(
    parts: Parts, places: Sequence[Array], keyed: Sequence[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Each part's pairs of a row and a key, with the rows as they are numbered after the merge."""
    moved = [
        place[np.searchsorted(rows, at)]
        for (_, rows), place, (at, _) in zip(parts, places, keyed, strict=True)
    ]
    return np.concatenate(moved), np.concatenate([keys for _, keys in keyed])
