"""Reads a chunk of pages into memory, with all that the method needs to know of them."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from dpu.engine.scan.chunks import Chunk
from dpu.method.core.rows import Array
from dpu.method.core.sample import SampledRows
from dpu.pages.urls import host_of
from dpu.store.corpus.manifest import View


def read_rows(
    views: Mapping[str, View], chunk: Chunk, weights: Array | None, labelled_keys: Array
) -> SampledRows:
    reads: list[Callable[[], Any]] = [
        *(partial(chunk.column, name) for name in ("id_hash", "content_hash")),
        *(partial(chunk.strings, name) for name in ("url", "title", "snippet")),
        *(partial(chunk.view, name, view) for name, view in views.items()),
    ]
    ids, contents, urls, titles, snippets, *values = chunk.for_each(operator.call, reads)
    rows, keys, contents = dict(zip(views, values, strict=True)), ids[:, 0], contents[:, 0]
    hosts = np.array(list(map(host_of, urls)), object)
    weights = np.ones(len(keys)) if weights is None else weights
    openings = np.array(list(map(_opening, titles, snippets)), object)
    return SampledRows(rows, keys, contents, hosts, openings, weights, np.isin(keys, labelled_keys))


def _opening(title: str, snippet: str) -> str:
    return snippet if snippet.startswith(title) else f"{title}. {snippet}"
