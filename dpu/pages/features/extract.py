"""Hashes pages into the columns, views and out-links of a segment.

An ingest calls `extract_features` on a few megabytes of pages at a time, and `merge_batches` once
it has enough of them for a segment.

To add a view, give its dimension in `WEB_VIEWS` and build it in `extract_views`. Only `anchors`
is built elsewhere, in `engine.ingest.anchors`, because it comes from other pages' out-links.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from dpu.errors import InputError, quoted
from dpu.method.core.rows import Array, Rows, absent, csr, present, stack
from dpu.pages import urls
from dpu.pages.columns import (
    PageColumns,
    PageContents,
    text_buffers,
    texts_from_buffers,
)
from dpu.pages.features.tokens import count_joined_terms, count_terms, count_url_terms
from dpu.pages.html.links import NO_TARGET
from dpu.pages.page import (
    UNREADABLE_TIME,
    Page,
    Vacated,
    hash64,
    hash64_each,
    hash128,
    hash128_each,
    hashes_as_uint64,
    utf8,
    utf8_each,
)

# The buckets of each view. Addresses outnumber words, and two that collide look like a link.
WEB_VIEWS = {"text": 2**20, "links": 2**22, "anchors": 2**20, "url": 2**20}
NO_TIME = np.iinfo(np.int64).min  # the stored capture time of a page that has none
_SOURCE_STRINGS = ("source_address", "source_fingerprint")
_Linking: TypeAlias = tuple[Array, dict[str, Any]]  # the keys of pages' URLs, and their out-links


@dataclass(frozen=True)
class FeatureBatch:
    """What a segment stores of some pages. `links` has a row for each of their out-links."""

    columns: dict[str, Any]
    views: dict[str, Rows]  # only those that some page has
    links: dict[str, Any]

    def __len__(self) -> int:
        return len(self.columns["id_hash"])

    @property
    def widths(self) -> dict[str, int]:
        """The bytes of a row in each dense view. Pages that lack the view take as many."""
        return {name: it[0].nbytes for name, it in self.views.items() if isinstance(it, np.ndarray)}

    @property
    def size(self) -> int:
        """The bytes of all but the dense views."""
        others = (rows for rows in self.views.values() if not isinstance(rows, np.ndarray))
        members = (*self.columns.values(), *others, *self.links.values())
        return sum(getattr(it, "nbytes", None) or 6 * getattr(it, "nnz", 0) for it in members)


def extract_features(pages: PageColumns) -> FeatureBatch:
    """Extract the features of pages, in their order."""
    keys, links = linking = _keys_and_links(pages)
    views = extract_views(pages, WEB_VIEWS, linking)
    columns = {
        **{name: _strings(getattr(pages, name)) for name in ("id", "url", "title", "snippet")},
        "id_hash": hashes_as_uint64(pages.id_hash),
        "url_hash": _url_hashes(pages.normal_url, keys),
        "url_key": keys,
        "content_hash": hashes_as_uint64(pages.content_hash),
        "record_hash": np.array(pages.record_hash, np.uint64),
        "tokens": _row_sums(views["text"]),
        "captured": _times(pages.captured),
        "dataset": _datasets(pages.dataset),
        "canonical": _canonical_keys(pages.canonical, keys),
        **_payload_columns(pages.payload),
        **_origin_columns(pages.file, pages.position),
    }
    views = {name: rows for name, rows in views.items() if present(rows).any()}
    return FeatureBatch(columns, views, links)


def extract_views(
    pages: PageContents, names: Container[str], linking: _Linking | None = None
) -> dict[str, Rows]:
    """Build the named web views that some page can have, and a view of each vector.

    `linking` is the result of `_keys_and_links`, if the caller has that anyway.
    """
    views: dict[str, Rows] = {}
    if "text" in names:
        views["text"] = count_joined_terms(*text_buffers(pages.text), WEB_VIEWS["text"])
    if "links" in names and pages.links.count(None) < len(pages):
        views["links"] = _link_view(pages, *(linking or _keys_and_links(pages)))
    if "url" in names and any(pages.normal_url):
        views["url"] = count_url_terms(pages.normal_url, WEB_VIEWS["url"])
    return views | _dense_views(pages)


def extract_sorted(pages: Sequence[Page]) -> FeatureBatch:
    """Extract the features of pages, in order of id hash."""
    return merge_batches([extract_features(PageColumns.from_pages(pages))])


def count_tokens(texts: Sequence[bytes]) -> Array:
    """Count each text's tokens as the column `tokens` does."""
    return _row_sums(count_terms(texts, WEB_VIEWS["text"]))


def merge_batches(batches: Sequence[FeatureBatch]) -> FeatureBatch:
    """Merge batches in order of id hash. Rows with equal ids stay in the order given."""
    hashes = np.concatenate([batch.columns["id_hash"] for batch in batches])
    order = _sort_order(hashes)
    columns = _merge_sources(batches)
    columns["source"] = columns["source"][order]
    for name in [name for name in batches[0].columns if name not in columns]:
        parts = [batch.columns[name] for batch in batches]
        if isinstance(parts[0], pa.Array):
            columns[name] = pa.concat_arrays(parts).take(order)
        else:
            columns[name] = np.concatenate(parts).take(order, axis=0)
    names = dict.fromkeys(name for batch in batches for name in batch.views)
    views = {name: _merge_view(batches, name, order) for name in names}
    return FeatureBatch(columns, views, _merge_links(batches, order))


def vacated_columns(captures: Sequence[Vacated]) -> dict[str, Any]:
    """Build the columns of a segment of addresses that have no page, in order of id hash."""
    rows = sorted(captures, key=lambda capture: capture.id_hash)
    files = [(row.origin.source, row.origin.fingerprint) for row in rows]
    return {
        "id_hash": hashes_as_uint64([row.id_hash for row in rows]),
        "url_hash": hashes_as_uint64([hash128(row.normal_url) for row in rows]),
        "url_key": url_keys(row.normal_url for row in rows),
        "moved_to": url_keys(row.moved_to for row in rows),
        "captured": _times(row.captured for row in rows),
        **_origin_columns(files, [row.origin.position for row in rows]),
    }


def _keys_and_links(pages: PageContents) -> _Linking:
    return url_keys(pages.normal_url), _out_links(pages)


def url_keys(addresses: Iterable[str | None]) -> Array:
    given = list(addresses)
    keys = np.zeros(len(given), np.uint64)
    loose = utf8_each(list(map(urls.loosen, filter(None, given))))
    keys[np.fromiter(map(bool, given), np.bool_, len(given))] = hash64_each(loose)
    return keys


def _url_hashes(addresses: Sequence[str | None], keys: Array) -> Array:
    hashes = np.zeros((len(addresses), 2), np.uint64)
    hashes[keys != 0] = hashes_as_uint64(hash128_each(list(filter(None, addresses))))
    return hashes


def _canonical_keys(addresses: Sequence[str | None], own: Array) -> Array:
    """Hash each page's canonical URL, or give 0 if it names no address but its own."""
    if not any(addresses):
        return np.zeros_like(own)
    keys = url_keys(addresses)
    return np.asarray(keys * ((keys != own) & (own != 0)))


def _payload_columns(payloads: Sequence[tuple[int, int]]) -> dict[str, Array]:
    count = len(payloads)
    has_any = payloads.count((0, 0)) < count  # Converting tuples is slow, and few pages have one.
    columns = np.array(payloads, np.uint64).T if has_any else np.zeros((2, count), np.uint64)
    return dict(zip(("payload_file", "payload_position"), columns, strict=True))


def _row_sums(counts: sparse.csr_array) -> Array:
    sums, rows = np.zeros(counts.shape[0], np.uint32), present(counts)
    sums[rows] = np.add.reduceat(counts.data, counts.indptr[:-1][rows], dtype=np.uint32)
    return sums


def _strings(values: Sequence[str]) -> pa.Array:
    try:
        return pa.array(values, pa.large_string())
    except UnicodeEncodeError:
        return pa.array(map(utf8, values), pa.large_string())


def _times(captured: Iterable[int | None]) -> Array:
    times = pa.array(captured, pa.int64()).fill_null(NO_TIME).to_numpy()
    return np.where(times == UNREADABLE_TIME, NO_TIME, times)


def _datasets(names: Sequence[str]) -> Array:
    keys = {name: hash64(name) if name else 0 for name in set(names)}
    return np.fromiter(map(keys.get, names), np.uint64, len(names))


def _origin_columns(files: Sequence[tuple[str, str]], positions: Sequence[int]) -> dict[str, Any]:
    numbers = {file: number for number, file in enumerate(dict.fromkeys(files))}
    return {
        "source": np.fromiter(map(numbers.get, files), np.uint32),
        "position": np.array(positions, np.int64),
        "source_address": _strings([address for address, _ in numbers]),
        "source_fingerprint": _strings([fingerprint for _, fingerprint in numbers]),
    }


def _link_view(pages: PageContents, keys: Array, links: dict[str, Any]) -> sparse.csr_array:
    """Mark each page's link targets and its own address, so that linked pages share a feature."""
    dim = WEB_VIEWS["links"]
    own = np.flatnonzero(np.array([it is not None for it in pages.links], bool) & (keys != 0))
    rows = np.append(own, links.get("page", own[:0]))
    buckets = np.append(keys[own], links.get("target", keys[:0])) % dim
    cells = np.sort(rows * dim + buckets.astype(np.int64))
    rows, buckets = np.divmod(cells[np.diff(cells, prepend=-1) > 0], dim)
    indptr = np.searchsorted(rows, np.arange(len(pages) + 1))
    return csr(np.ones(len(rows), np.uint16), buckets, indptr, dim)


def _out_links(pages: PageContents) -> dict[str, Any]:
    """Give a row to each target of each page, with the terms of all the page's links to it."""
    if pages.links.count(None) == len(pages):
        return {}
    linking = {row: links for row, links in enumerate(pages.links) if links is not None}
    entries = [links.targets.split(b"\0")[:-1] for links in linking.values()]
    targets = hash64_each(chain(*entries))
    rows = np.repeat(np.array(list(linking), np.uint32), list(map(len, entries)))
    kept = np.flatnonzero(targets != hash64_each([NO_TARGET]))
    if not len(kept):
        return {}
    # Arrow numbers the distinct pairs in the order in which they first occur.
    pairs = pa.py_buffer(np.column_stack([rows[kept], targets[kept]]))
    pairs = pa.Array.from_buffers(pa.binary(16), len(kept), [None, pairs])
    groups = pairs.dictionary_encode().indices.to_numpy()
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
    # The NUL that ends each link's words also parts them from those of the next.
    content = np.frombuffer(b"".join(links.words for links in linking.values()), np.uint8)
    words = texts_from_buffers(content, np.append(0, np.flatnonzero(content == 0) + 1))
    text, offsets = text_buffers(words.take(kept[order]))
    firsts = kept[order[starts[:-1]]]
    return {
        "page": rows[firsts],
        "target": targets[firsts],
        "terms": count_joined_terms(text, offsets[starts], WEB_VIEWS["anchors"]),
    }


def _dense_views(pages: PageContents) -> dict[str, Array]:
    views: dict[str, Array] = {}
    for name in dict.fromkeys(chain(*filter(None, pages.vectors))):
        rows = [row for row, vectors in enumerate(pages.vectors) if name in vectors]
        values = [pages.vectors[row][name] for row in rows]
        for row, vector in zip(rows, values, strict=True):
            if len(vector) != len(values[0]):
                first, other = (pages.id[rows[0]], len(values[0])), (pages.id[row], len(vector))
                raise _unequal_vectors_error(name, first, other, pages.file[row][0])
        views[name] = absent(len(pages), len(values[0]), is_sparse=False)
        views[name][rows] = values
    return views


def _sort_order(hashes: Array) -> Array:
    order = np.argsort(hashes[:, 0])  # Many times as fast as a stable sort, and ties are rare.
    has_ties = not np.diff(hashes[order, 0]).all()
    return np.lexsort(hashes.T[::-1]) if has_ties else order


def _merge_sources(batches: Sequence[FeatureBatch]) -> dict[str, Any]:
    files: dict[tuple[str, ...], int] = {}
    numbers = []
    for batch in batches:
        own = zip(*(batch.columns[name].to_pylist() for name in _SOURCE_STRINGS), strict=True)
        renamed = [files.setdefault(file, len(files)) for file in own]
        numbers.append(np.array(renamed, np.uint32)[batch.columns["source"]])
    strings = {name: pa.array([it[n] for it in files]) for n, name in enumerate(_SOURCE_STRINGS)}
    return {"source": np.concatenate(numbers), **strings}


def _merge_view(batches: Sequence[FeatureBatch], name: str, order: Array) -> Rows:
    def example(batch: FeatureBatch) -> tuple[str, int]:
        rows = batch.views[name]
        return batch.columns["id"][present(rows).argmax()].as_py(), rows.shape[1]

    first, *others = (batch for batch in batches if name in batch.views)
    dim, is_sparse = first.views[name].shape[1], not isinstance(first.views[name], np.ndarray)
    for batch in others:
        if batch.views[name].shape[1] != dim:
            source = batch.columns["source"][present(batch.views[name]).argmax()]
            address = batch.columns["source_address"][source].as_py()
            raise _unequal_vectors_error(name, example(first), example(batch), address)
    if is_sparse:
        lacking = (absent(len(batch), dim, is_sparse=True) for batch in batches)
        parts = [it.views.get(name, none) for it, none in zip(batches, lacking, strict=True)]
        return stack(parts)[order]
    values = absent(len(order), dim, is_sparse=False)
    destinations = np.split(np.argsort(order), np.cumsum(list(map(len, batches)))[:-1])
    for batch, at in zip(batches, destinations, strict=True):
        if name in batch.views:
            values[at] = batch.views[name]
    return values


def _merge_links(batches: Sequence[FeatureBatch], order: Array) -> dict[str, Any]:
    starts = np.cumsum([0, *map(len, batches)])
    linking = [(batch.links, at) for batch, at in zip(batches, starts, strict=False) if batch.links]
    if not linking:
        return {}
    pages = np.argsort(order)[np.concatenate([links["page"] + at for links, at in linking])]
    by_page = np.argsort(pages, kind="stable")
    return {
        "page": pages[by_page].astype(np.uint32),
        "target": np.concatenate([links["target"] for links, _ in linking])[by_page],
        "terms": stack([links["terms"] for links, _ in linking])[by_page],
    }


def _unequal_vectors_error(
    name: str, first: tuple[str, int], other: tuple[str, int], source: str
) -> InputError:
    """Describe two pages, each given as its id and the length of its vector."""
    return InputError(
        f"Vector {name!r} has {first[1]} values for page {quoted(first[0])} "
        f"and {other[1]} for page {quoted(other[0])} in {source}."
    )
