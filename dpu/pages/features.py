"""From a batch of pages to the columns, views and out-links of a segment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from scipy import sparse

from dpu.errors import InputError
from dpu.method.rows import Array, Rows, absent, csr, present
from dpu.pages import urls
from dpu.pages.page import Origin, Page, Vacated, as_words, hash_of, key_of, utf8
from dpu.pages.tokens import count_terms

# Addresses outnumber words, and two that collide make strangers look linked.
WEB_VIEWS = {"text": 2**20, "links": 2**22, "anchors": 2**20, "url": 2**20}
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Batch:
    """Rows are in order of id hash."""

    columns: dict[str, Any]
    views: dict[str, Rows]
    links: dict[str, Any]


def extract(pages: Sequence[Page]) -> Batch:
    pages = sorted(pages, key=lambda page: page.id_hash)
    own_keys = [key_of(urls.loosen(page.address)) if page.address else 0 for page in pages]
    targets = [list(map(key_of, page.links or ())) for page in pages]
    text = count_terms([page.text for page in pages], WEB_VIEWS["text"])
    url_terms = [utf8(urls.terms_of(page.address)) if page.address else b"" for page in pages]
    views = {
        "text": text,
        "links": _link_view(pages, own_keys, targets),
        "url": count_terms(url_terms, WEB_VIEWS["url"]),
        **_dense_views(pages),
    }
    columns = {
        **{
            name: _strings([getattr(page, name) for page in pages])
            for name in ("id", "url", "title", "snippet")
        },
        "id_hash": as_words([page.id_hash for page in pages]),
        "url_hash": as_words([hash_of(p.address) if p.address else bytes(16) for p in pages]),
        "url_key": np.array(own_keys, np.uint64),
        "content_hash": as_words([_content_hash(page) for page in pages]),
        "record_hash": np.array([page.record_hash for page in pages], np.uint64),
        "tokens": text.sum(axis=1).astype(np.uint32),
        "captured": np.array([NO_TIME if p.captured is None else p.captured for p in pages]),
        **_origins([page.origin for page in pages]),
    }
    kept = {name: rows for name, rows in views.items() if present(rows).any()}
    return Batch(columns, kept, _out_links(pages, targets))


def vacancies(captures: Sequence[Vacated]) -> dict[str, Any]:
    """The columns of a segment of addresses that have no page, in order of id hash."""
    rows = sorted(captures, key=lambda capture: hash_of(capture.address))
    targets = [key_of(urls.loosen(row.moved_to)) if row.moved_to else 0 for row in rows]
    return {
        "id_hash": as_words([hash_of(row.address) for row in rows]),
        "url_key": np.array([key_of(urls.loosen(row.address)) for row in rows], np.uint64),
        "moved_to": np.array(targets, np.uint64),
        "captured": np.array([NO_TIME if row.captured is None else row.captured for row in rows]),
        **_origins([row.origin for row in rows]),
    }


def _strings(values: list[str]) -> pa.Array:
    try:
        return pa.array(values, pa.large_string())
    except UnicodeEncodeError:
        return pa.array(map(utf8, values), pa.large_string())


def _origins(origins: Sequence[Origin]) -> dict[str, Any]:
    files: dict[tuple[str, str], int] = {}
    numbers = [files.setdefault((o.source, o.fingerprint), len(files)) for o in origins]
    return {
        "source": np.array(numbers, np.uint32),
        "position": np.array([origin.position for origin in origins], np.int64),
        "source_address": _strings([address for address, _ in files]),
        "source_fingerprint": _strings([fingerprint for _, fingerprint in files]),
    }


def _content_hash(page: Page) -> bytes:
    """Equal for copies. Pages with no content are not copies of each other."""
    if not page.vectors:
        return xxhash.xxh3_128_digest(page.text) if page.text else page.id_hash
    vectors = (page.vectors[name].tobytes() for name in sorted(page.vectors))
    return xxhash.xxh3_128_digest(b"\0".join([page.text, *vectors]))


def _link_view(
    pages: Sequence[Page], own_keys: list[int], targets: list[list[int]]
) -> sparse.csr_array:
    """Where a page links to, and its own address, so that two linked pages share a feature."""
    dim = WEB_VIEWS["links"]
    rows = [
        [] if page.links is None else sorted({key % dim for key in (own, *keys) if key})
        for page, own, keys in zip(pages, own_keys, targets, strict=True)
    ]
    indices = np.array([bucket for row in rows for bucket in row], np.int32)
    return csr(np.ones(len(indices), np.uint16), indices, np.cumsum([0, *map(len, rows)]), dim)


def _out_links(pages: Sequence[Page], targets: list[list[int]]) -> dict[str, Any]:
    words = [utf8(text) for page in pages if page.links for text in page.links.values()]
    if not words:
        return {}
    return {
        "page": np.repeat(np.arange(len(pages), dtype=np.uint32), list(map(len, targets))),
        "target": np.array([key for keys in targets for key in keys], np.uint64),
        "terms": count_terms(words, WEB_VIEWS["anchors"]),
    }


def _dense_views(pages: Sequence[Page]) -> dict[str, Array]:
    views: dict[str, Array] = {}
    first: dict[str, str] = {}
    for row, page in enumerate(pages):
        for name, vector in page.vectors.items():
            if name not in views:
                views[name], first[name] = absent(len(pages), len(vector), is_sparse=False), page.id
            if len(vector) != views[name].shape[1]:
                raise InputError(
                    f"Vector {name!r} has {views[name].shape[1]} values for page {first[name]!r} "
                    f"and {len(vector)} for page {page.id!r} in {page.origin.source}."
                )
            views[name][row] = vector
    return views
