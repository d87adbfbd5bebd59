"""Removes the pages that a user lists.

Their rows go into reserve. Otherwise their documents would look new to the next ingest, and a name
that stays on the list would next match another page, at a variant of its URL.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from dpu.engine.cluster import Cluster
from dpu.engine.matching import Index, Keys, SeedPage, name_of
from dpu.method.rows import Array
from dpu.pages.page import as_words
from dpu.pages.seeds import Seed
from dpu.store.corpus import View
from dpu.store.place import Place
from dpu.store.segments import Segment

_RESERVED = -1  # in place of a segment's number


def delete(
    cluster: Cluster,
    segments: Sequence[Segment],
    names: Sequence[Seed],
    views: Mapping[str, View],
    stage: Place,
    *,
    mirror: bool,
) -> tuple[list[Segment], list[str]]:
    """The segments without those pages, and the names that matched none.

    In a mirror, the pages that were deleted before are live again by now.
    """
    keys = {name: Keys.of(name) for name in names}
    ids = as_words([each.id for each in keys.values()])[:, 0]
    urls = np.array([each.url_key for each in keys.values() if each.url_key], np.uint64)
    shared = {"wanted": cluster.share((ids, urls)), "with_reserved": not mirror}
    results = cluster.map("Finding pages to delete", _scan, list(enumerate(segments)), **shared)
    pages = sorted((page for each in results for page in each), key=lambda page: page.segment)
    index = Index({page.id_hash: page for page in pages}.values(), {})  # A live row comes last.
    named = {name: index.named(name, keys[name]) for name in keys}
    rows = defaultdict(list)
    for page in (page for each in named.values() for page in each if page.segment != _RESERVED):
        rows[page.segment].append(page.position)
    tasks = [(segments[number], np.array(at)) for number, at in rows.items()]
    masked = cluster.map("Deleting pages", _mask, tasks, views=views, stage=stage)
    changed = dict(zip(rows, masked, strict=True))
    unmatched = [name_of(name) for name, each in named.items() if not each]
    return [changed.get(number, each) for number, each in enumerate(segments)], unmatched


def _scan(
    numbered: tuple[int, Segment], wanted: tuple[Array, Array], with_reserved: bool
) -> list[SeedPage]:
    """A page's `position` is its row here."""
    number, segment = numbered
    live = np.arange(0) if segment.is_vacated else segment.live()
    rows = np.union1d(live, segment.reserved()) if with_reserved else live
    if not len(rows):
        return []
    ids, keys = segment.column("id_hash", rows), segment.column("url_key", rows)
    kept = np.isin(ids[:, 0], wanted[0]) | np.isin(keys, wanted[1])
    rows, ids, keys = rows[kept], ids[kept].astype(">u8"), keys[kept]
    urls = segment.column("url_hash", rows).astype(">u8")
    numbers = np.where(np.isin(rows, live), number, _RESERVED)
    return [
        SeedPage(id.tobytes(), url.tobytes(), b"", int(key), int(owner), int(row))
        for id, url, key, owner, row in zip(ids, urls, keys, numbers, rows, strict=True)
    ]


def _mask(task: tuple[Segment, Array], views: Mapping[str, View], stage: Place) -> Segment:
    segment, rows = task
    live, reserved = np.setdiff1d(segment.live(), rows), np.union1d(segment.reserved(), rows)
    return segment.keeping(stage, live, reserved, views)
