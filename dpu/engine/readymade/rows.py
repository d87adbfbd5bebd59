"""The task that turns some rows of ids and matrices into a segment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from dpu.engine.account import Account
from dpu.engine.cluster import report_pages
from dpu.engine.readymade.columns import Part, rows_of
from dpu.method.rows import Array, Rows, present
from dpu.pages import urls
from dpu.pages.features import NO_TIME
from dpu.pages.page import as_words, hash_of, key_of, utf8
from dpu.store.corpus import View
from dpu.store.place import Place
from dpu.store.scratch import Scratch
from dpu.store.segments import write_segment


@dataclass(frozen=True)
class Run:
    """Consecutive rows. Without `ids`, each one's id is its number."""

    start: int
    stop: int
    ids: Part | None
    views: Mapping[str, Part]


@dataclass(frozen=True)
class Target:
    corpus: Place
    stage: Place
    scratch: Scratch
    version: int
    views: Mapping[str, View]
    source: str
    fingerprint: str


def write_run(run: Run, to: Target) -> Account:
    to.scratch.check_open()
    columns = _names(run)
    order = np.lexsort(columns["id_hash"].T[::-1])
    columns = {
        name: each.take(order) if isinstance(each, pa.Array) else each[order]
        for name, each in columns.items()
    }
    views = {
        name: rows_of(part.read().take(order), to.views[name])
        for name, part in sorted(run.views.items())
    }
    count, has_any = len(order), np.any([present(rows) for rows in views.values()], axis=0)
    columns |= {
        **dict.fromkeys(("title", "snippet"), pa.repeat("", count)),
        # Pages with no content are not copies of each other.
        "content_hash": np.where(
            has_any[:, None], _contents([*views.values()]), columns["id_hash"]
        ),
        "tokens": np.zeros(count, np.uint32),
        "captured": np.full(count, NO_TIME),
        "source": np.zeros(count, np.uint32),
        "position": run.start + order,
        "source_address": pa.array([utf8(to.source)], pa.large_string()),
        "source_fingerprint": pa.array([to.fingerprint]),
    }
    kept = {name: rows for name, rows in views.items() if present(rows).any()}
    to.scratch.check_open()
    entry = write_segment(to.corpus, to.stage, columns, kept, {}, to.version)
    report_pages(count)
    return Account(segments=[entry], empty=count - int(has_any.sum()))


def _names(run: Run) -> dict[str, Any]:
    """As a record with these fields would have them. An id that is a web address is the URL too."""
    if run.ids is None:
        ids, written = list(map(str, range(run.start, run.stop))), [""] * (run.stop - run.start)
    else:
        ids, written = run.ids.read().to_pydict().values()
        written = [url or _as_url(id) for id, url in zip(ids, written, strict=True)]
    addresses = [urls.address_of(url) if url else None for url in written]
    rows = list(zip(ids, written, addresses, strict=True))
    records = (xxhash.xxh3_64_intdigest(utf8(f"{id}\0{url}\0\0")) for id, url, _ in rows)
    return {
        "id": pa.array([id or url for id, url, _ in rows], pa.large_string()),
        "url": pa.array(written, pa.large_string()),
        "id_hash": as_words([hash_of(id.strip() or address or url) for id, url, address in rows]),
        "url_hash": as_words([hash_of(each) if each else bytes(16) for each in addresses]),
        "url_key": np.array([key_of(urls.loosen(a)) if a else 0 for a in addresses], np.uint64),
        "record_hash": np.fromiter(records, np.uint64, len(rows)),
    }


def _as_url(id: str) -> str:
    return id if id.lstrip()[:8].lower().startswith(("http://", "https://")) else ""


def _contents(views: Sequence[Rows]) -> Array:
    """For dense views, the hash of a page with these vectors, so that a seed's vector finds it."""
    parts = [_row_bytes(rows) for rows in views]
    rows = zip(*parts, strict=True)
    return as_words([xxhash.xxh3_128_digest(b"".join(row)) for row in rows])


def _row_bytes(rows: Rows) -> Iterator[bytes]:
    if isinstance(rows, np.ndarray):
        pairs = zip(rows, present(rows).tolist(), strict=True)
        return (b"\0" + row.tobytes() if has else b"" for row, has in pairs)
    ends = rows.indptr.tolist()
    spans = map(slice, ends, ends[1:])
    return (b"\0" + rows.indices[at].tobytes() + rows.data[at].tobytes() for at in spans)
