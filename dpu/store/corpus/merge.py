"""Writes some rows of several segments, and their layers, as one new segment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dpu.io.place import Place
from dpu.method.core.rows import Array, Rows, present, stack
from dpu.store.corpus.manifest import View
from dpu.store.corpus.segments import (
    ANCHORS,
    COLUMNS,
    ORIGIN_COLUMNS,
    RAW_HASH,
    SHARED_COLUMNS,
    STRINGS,
    VACATED_COLUMNS,
    Segment,
    origin_columns,
    write_segment,
)

Parts = Sequence[tuple[Segment, Array]]


def write_merged(parts: Parts, views: Mapping[str, View], staging_dir: Place) -> Segment:
    """Write these rows as one segment, all live. They are all pages or all vacated addresses."""
    corpus, is_vacated = parts[0][0].corpus, parts[0][0].is_vacated
    columns, order = _columns(parts, VACATED_COLUMNS if is_vacated else COLUMNS)
    if is_vacated:
        return Segment(corpus, write_segment(corpus, staging_dir, columns, {}, {}, None))
    for name in STRINGS:
        columns[name] = pa.concat_arrays([s.strings(name, rows) for s, rows in parts]).take(order)
    new_rows = np.split(np.argsort(order), np.cumsum([len(rows) for _, rows in parts])[:-1])
    dim = views[ANCHORS].dim
    stored, links = _views(parts, views, order), _links(parts, new_rows, dim)
    layers = {name for segment, _ in parts for name in segment.entry.layers} & stored.keys()
    own = {name: rows for name, rows in stored.items() if name not in layers}
    merged = Segment(corpus, write_segment(corpus, staging_dir, columns, own, links, None))
    for name in sorted(layers):
        merged = merged.write_view(staging_dir, name, stored[name])

    at, keys = _renumber(parts, new_rows, [segment.aliases(rows) for segment, rows in parts])
    by_row = np.lexsort((keys, at))
    merged = merged.write_aliases(staging_dir, at[by_row], keys[by_row])
    anchors, excess = zip(*(s.anchor_sums(dim, rows) for s, rows in parts), strict=True)
    return merged.write_anchors(
        staging_dir, stack(anchors)[order], stack(excess)[order].astype(np.int64)
    )


def write_receipts(parts: Parts, staging_dir: Place) -> Segment:
    """Write these rows as receipts, which keep only their hashes and where they were read."""
    corpus, (columns, order) = parts[0][0].corpus, _columns(parts, SHARED_COLUMNS)
    columns["digest"] = np.concatenate([segment.digests(rows) for segment, rows in parts])[order]
    del columns[RAW_HASH]  # A receipt has no content to keep, so its record is always parsed.
    columns["moved_to"] = np.zeros(len(order), np.uint64)
    written = Segment(corpus, write_segment(corpus, staging_dir, columns, {}, {}, None))
    return written.write_mask(staging_dir, live=np.arange(0), reserved=written.live(), views={})


def rewrite_rows(
    segment: Segment, rows: Array, views: Mapping[str, View], staging_dir: Place
) -> Segment:
    """Write just these rows of a segment as a new one, each still live or reserved."""
    is_live = np.isin(rows, segment.live())
    merged = write_merged([(segment, rows)], views, staging_dir)
    return merged.write_mask(staging_dir, np.flatnonzero(is_live), np.flatnonzero(~is_live), views)


def _columns(parts: Parts, names: Sequence[str]) -> tuple[dict[str, Any], Array]:
    """Return these columns and the origins, sorted by id hash, and the order that sorts them."""
    columns = {
        name: np.concatenate([segment.column(name, rows) for segment, rows in parts])
        for name in names
        if name not in (*ORIGIN_COLUMNS, "source")
    }
    order = np.lexsort(columns["id_hash"].T[::-1])
    origins = pa.concat_tables(segment.origins(rows) for segment, rows in parts).take(order)
    return {name: each[order] for name, each in columns.items()} | origin_columns(origins), order


def _views(parts: Parts, views: Mapping[str, View], order: Array) -> dict[str, Rows]:
    names = {name for segment, _ in parts for name in segment.entry.view_pages} & views.keys()
    merged = {
        name: stack([s.stored_view(name, views[name], rows) for s, rows in parts])[order]
        for name in sorted(names - {ANCHORS})
    }
    return {name: rows for name, rows in merged.items() if present(rows).any()}


def _links(parts: Parts, new_rows: Sequence[Array], dim: int) -> dict[str, Any]:
    links = [segment.links(rows, dim) for segment, rows in parts]
    pages, targets = _renumber(parts, new_rows, [each[:2] for each in links])
    if not len(pages):
        return {}
    order = np.argsort(pages, kind="stable")
    terms = stack([terms for _, _, terms in links])[order]
    return {"page": pages[order].astype(np.uint32), "target": targets[order], "terms": terms}


def _renumber(
    parts: Parts, new_rows: Sequence[Array], keyed: Sequence[tuple[Array, Array]]
) -> tuple[Array, Array]:
    """Join the parts' pairs of a row and a key, with the rows numbered as after the merge."""
    moved = [
        new[np.searchsorted(rows, at)]
        for (_, rows), new, (at, _) in zip(parts, new_rows, keyed, strict=True)
    ]
    return np.concatenate(moved), np.concatenate([keys for _, keys in keyed])
