"""Reads and writes one segment of a corpus: its rows, and the layers that amend them.

A segment never changes. Later versions add layers: a mask, anchors, aliases, origins and views.

- A *live* row is the current record of its id, such as the newest capture of a URL.
- A *reserved* row has lost to another or was deleted. It lets a later ingest recognise its record.
- A *receipt* is a reserved row after compaction, which keeps only its hashes and origin.
- A *vacated* row says that a URL has no page, as after a 404 or a 301.

Segments of the last two kinds have no content, and `is_vacated` is true of both.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dpu.io.place import Place, unique_name
from dpu.method.core.rows import Array, Rows, absent, present
from dpu.store.corpus.manifest import Corpus, SegmentEntry, VacatedEntry, View
from dpu.store.zarr import Group, write_group

ANCHORS = "anchors"
STRINGS = ("id", "url", "title", "snippet")
SOURCE_STRINGS = ("source_address", "source_fingerprint")
SHARED_COLUMNS = ("id_hash", "url_hash", "url_key", "captured", "source", "position")
COLUMNS = (*SHARED_COLUMNS, "content_hash", "record_hash", "tokens", "canonical")
VACATED_COLUMNS = (*SHARED_COLUMNS, "moved_to")
SEED_COLUMNS = ("id_hash", "url_hash", "content_hash")  # by which a model knows its listed pages
RAW_HASH = "raw_hash"  # of a record as its file had it, or 0
_PAYLOAD_COLUMNS = ("payload_file", "payload_position")
# These say where, when and from what bytes a record was read, and not what it holds.
ORIGIN_COLUMNS = ("position", "captured", "version", "dataset", *_PAYLOAD_COLUMNS, RAW_HASH)
_GUESSED_ROW_BYTES = 4096
_MAY_BE_ZERO = ("dataset", "canonical", *_PAYLOAD_COLUMNS, RAW_HASH)
_OPTIONAL_COLUMNS = (*_MAY_BE_ZERO, "digest")


@dataclass(frozen=True)
class Segment:
    """A small handle on a segment. Rows are sorted by id hash, and must be asked for in order."""

    corpus: Place
    entry: SegmentEntry

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the mask that a task has read, which must not reach the client."""
        return Segment, (self.corpus, self.entry)

    @property
    def is_vacated(self) -> bool:
        return isinstance(self.entry, VacatedEntry)

    @property
    def is_receipts(self) -> bool:
        """Whether its rows only show that records were read: they can never be pages again."""
        return "digest" in self.entry.columns

    @property
    def row_bytes(self) -> float:
        """The mean size of a row. It is guessed for format 1, which did not note sizes."""
        return self.entry.bytes / self.entry.rows or _GUESSED_ROW_BYTES

    def live(self) -> Array:
        """Return the numbers of the rows that have not been replaced or removed."""
        if self.entry.mask is None:
            return np.arange(self.entry.rows)
        return np.flatnonzero(~self._masked)

    def reserved(self) -> Array:
        if self.entry.mask is None or not self.entry.reserved:
            return np.arange(0)
        return np.flatnonzero(self._layer(self.entry.mask).array("reserved"))

    def live_or_reserved(self) -> Array:
        is_either = np.zeros(self.entry.rows, bool)  # `np.union1d` takes a hundred times as long.
        is_either[self.live()] = is_either[self.reserved()] = True
        return np.flatnonzero(is_either)

    def rows_with(self, id_hashes: Array) -> Array:
        """Return the live rows that have any of these id hashes, given in shape (n, 2)."""
        stored = self.column("id_hash", live := self.live())
        at = np.searchsorted(stored[:-1, 0], id_hashes[:, 0])
        return np.unique(live[at[(stored[at] == id_hashes).all(axis=1)]])

    def column(self, name: str, rows: Array) -> Array:
        is_lacking = name == RAW_HASH and name not in self.entry.columns  # even in the layer
        if self.entry.origins and name in (*ORIGIN_COLUMNS, "source") and not is_lacking:
            return self._layer(self.entry.origins).array(name, rows)
        if name == "version" and self.entry.version is not None:
            return np.full(len(rows), self.entry.version, np.uint32)
        if name in _OPTIONAL_COLUMNS and name not in self.entry.columns:
            return np.zeros(len(rows), np.uint64)
        return self._group.array(f"pages/{name}", rows)

    def strings(self, name: str, rows: Array | None) -> pa.Array:
        if self.entry.origins and name in SOURCE_STRINGS:
            return self._layer(self.entry.origins).strings(name, rows)
        return self._group.strings(f"pages/{name}", rows)

    def sources(self, rows: Array) -> tuple[Array, pa.Array, pa.Array]:
        """Return an index for each row, and the addresses and fingerprints that it points into."""
        used, index = np.unique(self.column("source", rows), return_inverse=True)
        read = partial(self.strings, rows=used.astype(np.int64))
        addresses, fingerprints = self.corpus.for_each(read, SOURCE_STRINGS)
        return index, addresses, fingerprints

    def origins(self, rows: Array) -> pa.Table:
        """Tabulate where and when each of these rows was read."""
        index, *files = self.sources(rows)
        strings = {name: each.take(index) for name, each in zip(SOURCE_STRINGS, files, strict=True)}
        columns = self.corpus.for_each(partial(self.column, rows=rows), ORIGIN_COLUMNS)
        return pa.table(strings | dict(zip(ORIGIN_COLUMNS, columns, strict=True)))

    def digests(self, rows: Array) -> Array:
        """Return hashes that are equal for records with one id and content, whatever their time."""
        if self.is_vacated:  # All that a 404 or a 301 holds is where it leads.
            return self.column("digest" if self.is_receipts else "moved_to", rows)
        content, url = (self.column(name, rows)[:, 0] for name in ("content_hash", "url_hash"))
        return np.asarray(content + url + self.column("record_hash", rows))

    def view(self, name: str, view: View, rows: Array) -> Rows:
        """Read a view as a model sees it: for `links`, with the aliases of the pages added."""
        stored = self.stored_view(name, view, rows)
        return self._add_alias_features(stored, rows) if name == "links" else stored

    def map_view(
        self, function: Callable[[Rows], Array], name: str, view: View, rows: Array
    ) -> Array:
        """Return `function(self.view(...))`. It gets a dense view a chunk at a time.

        A bucket's chunks arrive together, and so many calls at once would multiply their memory.
        """
        is_by_chunk = view.kind == "dense" and not self.corpus.has_latency
        if is_by_chunk and len(rows) and (location := self._locate(name)):
            return np.concatenate(location[0].map_chunks(function, location[1], rows))
        return function(self.view(name, view, rows))

    def stored_view(self, name: str, view: View, rows: Array) -> Rows:
        if (location := self._locate(name)) is None:
            return absent(len(rows), view.dim, is_sparse=view.kind == "sparse")
        if view.kind == "dense":
            return location[0].array(location[1], rows)
        return location[0].matrix(location[1], view.dim, rows)

    def postings(self, name: str, columns: Array) -> tuple[Array, Array, Array]:
        """Return the row, column and count of each live entry in a few columns of a sparse view."""
        if (location := self._locate(name)) is None:
            return np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.uint16)
        rows, found, counts = location[0].entries_in(location[1], columns)
        is_live = slice(None) if self.entry.mask is None else ~self._masked[rows]
        return rows[is_live], found[is_live], counts[is_live]

    def links(
        self, rows: Array, dim: int, to: pa.Array | None = None
    ) -> tuple[Array, Array, sparse.csr_array]:
        """Return the row, target and terms of the links from these rows, or `to` these keys."""
        if not self.entry.links or not (len(rows) or to):
            return np.empty(0, np.uint32), np.empty(0, np.uint64), absent(0, dim, is_sparse=True)
        pages, targets = self.corpus.for_each(self._group.array, ("links/page", "links/target"))
        is_kept = np.isin(pages, rows, kind="table")
        if to is not None:
            is_kept |= pc.is_in(targets, to).to_numpy(zero_copy_only=False)
        kept = np.flatnonzero(is_kept)
        return pages[kept], targets[kept], self._group.matrix("links/terms", dim, kept)

    def aliases(self, rows: Array) -> tuple[Array, Array]:
        """Return pairs of one of these rows and the key of an address that redirects to it."""
        if self.entry.aliases is None:
            return np.empty(0, np.int64), np.empty(0, np.uint64)
        layer = self._layer(self.entry.aliases)
        at, keys = layer.array("row"), layer.array("key")
        is_kept = np.isin(at, rows)
        return at[is_kept], keys[is_kept]

    def anchor_sums(self, dim: int, rows: Array) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the `anchors` view of these rows, and what its limits cut off."""
        nothing = absent(len(rows), dim, is_sparse=True)
        if self.entry.anchors is None:
            return nothing, nothing
        layer = self._layer(self.entry.anchors)
        excess = layer.matrix("excess", dim, rows) if self.entry.excess else nothing
        return layer.matrix(ANCHORS, dim, rows), excess

    def write_mask(
        self, staging_dir: Place, live: Array, reserved: Array, views: Mapping[str, View]
    ) -> "Segment":
        """Make just these rows live and these reserved. Nothing is written if they are already."""
        before = self.live()
        if np.array_equal(live, before) and np.array_equal(reserved, self.reserved()):
            return self
        lost, regained = before[~np.isin(before, live)], live[~np.isin(live, before)]
        view_pages = {
            name: count - self._count(name, views, lost) + self._count(name, views, regained)
            for name, count in self.entry.view_pages.items()
        }
        every = np.arange(self.entry.rows)
        mask = {"masked": ~np.isin(every, live)}
        if len(reserved):
            mask["reserved"] = np.isin(every, reserved)
        path = self._write(staging_dir, "mask", mask)
        return self._with(mask=path, pages=len(live), reserved=len(reserved), view_pages=view_pages)

    def _count(self, name: str, views: Mapping[str, View], rows: Array) -> int:
        """Count those of these rows that have a view."""
        if not len(rows) or name not in views or (location := self._locate(name)) is None:
            return 0
        if views[name].kind == "dense":
            return int(present(location[0].array(location[1], rows)).sum())
        return int(location[0].is_filled(location[1], rows).sum())

    def write_anchors(
        self, staging_dir: Place, anchors: sparse.csr_array, excess: sparse.csr_array
    ) -> "Segment":
        """Write an anchors layer, a row for each stored row."""
        members = {ANCHORS: anchors, "excess": excess} if excess.nnz else {ANCHORS: anchors}
        path = self._write(staging_dir, ANCHORS, members) if anchors.nnz else None
        view_pages = {**self.entry.view_pages, ANCHORS: int(present(anchors)[self.live()].sum())}
        return self._with(anchors=path, excess=int(excess.nnz), view_pages=view_pages)

    def write_aliases(self, staging_dir: Place, rows: Array, keys: Array) -> "Segment":
        members = {"row": rows.astype(np.int64), "key": keys}
        return self._with(
            aliases=self._write(staging_dir, "aliases", members) if len(rows) else None
        )

    def write_origins(self, staging_dir: Place, *changes: pa.Table) -> "Segment":
        """Write an origins layer, with the changes of `amend_origins` made in turn."""
        every = np.arange(self.entry.rows)
        table = self.origins(every)
        for each in changes:
            table = amend_origins(table, every, each)
        layer = origin_columns(table)
        columns = [name for name in self.entry.columns if name != RAW_HASH]
        if layer[RAW_HASH].any():
            columns.append(RAW_HASH)
        else:
            del layer[RAW_HASH]
        return self._with(origins=self._write(staging_dir, "origins", layer), columns=columns)

    def write_view(self, staging_dir: Place, name: str, values: Rows) -> "Segment":
        """Write a view, a row for each stored row, in place of any of that name."""
        path, size = _write(self.corpus, staging_dir, "view", {"values": values})
        layers = {**self.entry.layers, name: path}
        view_pages = {**self.entry.view_pages, name: int(present(values)[self.live()].sum())}
        # Compaction plans its memory by `bytes`. A view that is replaced was about as large.
        size = size if self.entry.bytes and name not in self.entry.layers else 0
        return self._with(layers=layers, view_pages=view_pages, bytes=self.entry.bytes + size)

    def without_views(self, names: Container[str]) -> "Segment":
        layers = {name: it for name, it in self.entry.layers.items() if name not in names}
        view_pages = {name: it for name, it in self.entry.view_pages.items() if name not in names}
        return self._with(layers=layers, view_pages=view_pages)

    def _add_alias_features(self, links: sparse.csr_array, rows: Array) -> sparse.csr_array:
        """Let a page share a feature with those that link to it by way of a redirect too."""
        at, keys = self.aliases(rows)
        if not len(at):
            return links
        at = np.searchsorted(rows, at)
        at, keys = at[present(links)[at]], keys[present(links)[at]]
        entries = links.tocoo()
        columns = np.append(entries.col, (keys % links.shape[1]).astype(np.int32))
        where = np.append(entries.row, at).astype(np.int32), columns
        both = sparse.csr_array((np.ones(len(columns), np.uint16), where), shape=links.shape)
        both.data[:] = 1
        return both

    def _locate(self, view: str) -> tuple[Group, str] | None:
        if view == ANCHORS:
            return (self._layer(self.entry.anchors), ANCHORS) if self.entry.anchors else None
        if view in self.entry.layers:
            return self._layer(self.entry.layers[view]), "values"
        return (self._group, f"views/{view}") if view in self.entry.view_pages else None

    def _with(self, **changes: Any) -> "Segment":
        return Segment(self.corpus, self.entry.model_copy(update=changes))

    def _write(self, staging_dir: Place, kind: str, members: Mapping[str, Any]) -> str:
        return _write(self.corpus, staging_dir, kind, members)[0]

    def _layer(self, path: str) -> Group:
        return Group(self.corpus / path)

    @property
    def _masked(self) -> Array:
        # Before Python 3.12, `cached_property` lets only one segment at a time wait for its mask.
        if "mask" not in vars(self):
            vars(self)["mask"] = self._layer(str(self.entry.mask)).array("masked")
        return np.asarray(vars(self)["mask"])

    @property
    def _group(self) -> Group:
        return self._layer(self.entry.path)


def segments_of(corpus: Corpus) -> list[Segment]:
    """Return the segments that have live pages, which are all that a ranking reads."""
    return [Segment(corpus.place, entry) for entry in corpus.manifest.segments if entry.pages]


def all_segments(corpus: Corpus) -> list[Segment]:
    """Return every segment, including the vacated ones and those with only reserved rows."""
    entries = (*corpus.manifest.segments, *corpus.manifest.vacated)
    return [Segment(corpus.place, entry) for entry in entries]


def amend_origins(table: pa.Table, rows: Array, changes: pa.Table) -> pa.Table:
    """Overwrite a table of these rows with `changes`, which has `row` and some of its columns."""
    at = np.arange(len(rows))
    at[np.searchsorted(rows, changes["row"].to_numpy())] = len(rows) + np.arange(len(changes))
    for name in changes.drop_columns("row").column_names:
        values = pa.chunked_array([*table[name].chunks, *changes[name].chunks], table[name].type)
        table = table.set_column(table.schema.get_field_index(name), name, values.take(at))
    return table


def origin_columns(origins: pa.Table) -> dict[str, Any]:
    """Encode origins as they are stored: each file once, and an index into those for each row."""
    strings = [origins[name].combine_chunks() for name in SOURCE_STRINGS]
    files = pc.binary_join_element_wise(*strings, pa.scalar("\0", pa.large_string()))
    index = files.dictionary_encode().indices.to_numpy().astype(np.uint32)
    firsts = np.unique(index, return_index=True)[1]
    return {
        "source": index,
        **{name: each.take(firsts) for name, each in zip(SOURCE_STRINGS, strings, strict=True)},
        **{name: origins[name].to_numpy() for name in ORIGIN_COLUMNS},
    }


def write_segment(
    corpus: Place,
    staging_dir: Place,
    columns: Mapping[str, Any],
    views: Mapping[str, Rows],
    links: Mapping[str, Any],
    version: int | None,
) -> SegmentEntry:
    """Write a new segment. `version` is None if it is a column. `moved_to` makes it vacated."""
    columns = {name: it for name, it in columns.items() if name not in _MAY_BE_ZERO or it.any()}
    groups = {"pages": columns, "views": views, "links": links}
    members = {
        f"{group}/{name}": it for group, parts in groups.items() for name, it in parts.items()
    }
    path, size = _write(corpus, staging_dir, "segment", members)
    return (VacatedEntry if "moved_to" in columns else SegmentEntry)(
        path=path,
        rows=len(columns["id_hash"]),
        pages=len(columns["id_hash"]),
        view_pages={name: int(present(rows).sum()) for name, rows in views.items()},
        links=len(links.get("target", ())),
        bytes=size,
        version=version,
        columns=[name for name in _OPTIONAL_COLUMNS if name in columns],
    )


def _write(
    corpus: Place, staging_dir: Place, kind: str, members: Mapping[str, Any]
) -> tuple[str, int]:
    # A new name each time: a task that is run twice must not share a group with itself.
    place = staging_dir / f"{kind}-{unique_name()}"
    return corpus.path_to(place), write_group(place, members)
