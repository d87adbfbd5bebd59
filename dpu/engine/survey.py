"""One pass over the id and URL hashes, which finds the listed pages and measures the samples.

A sample is the pages whose id hash is below a limit. That is a prefix of every segment, and the
same pages however they were chunked or ingested.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from dpu.engine.chunks import Chunk, Selection, into_chunks
from dpu.engine.cluster import Cluster
from dpu.errors import InputError
from dpu.method.rows import Array
from dpu.pages import urls
from dpu.pages.page import as_words, hash_of, key_of
from dpu.pages.seeds import Seed
from dpu.store.model import SEED_COLUMNS
from dpu.store.segments import Segment


class SeedPage(NamedTuple):
    id_hash: bytes
    url_hash: bytes
    content_hash: bytes
    url_key: int
    segment: int
    position: int


@dataclass(frozen=True)
class Found:
    pages: list[SeedPage]  # in order of id hash
    unmatched: list[str]

    def hashes(self) -> dict[str, Array]:
        return {
            name: as_words([getattr(page, name) for page in self.pages]) for name in SEED_COLUMNS
        }


@dataclass(frozen=True)
class Survey:
    found: list[Found]  # one for each list that was given
    samples: list[list[Chunk]]  # one for each size that was asked for


def find_pages(cluster: Cluster, segments: Sequence[Segment], seeds: Sequence[Seed]) -> Found:
    """The live pages that these ids and URLs name. Redirects are not followed."""
    return survey(cluster, segments, [seeds], []).found[0]


def survey(
    cluster: Cluster,
    segments: Sequence[Segment],
    lists: Sequence[Sequence[Seed]],
    sizes: Sequence[int],
) -> Survey:
    seeds = list(chain(*lists))
    addresses = [urls.address_of(seed.url or seed.name) for seed in seeds]
    ids = as_words([hash_of(seed.name) for seed in seeds])[:, 0]
    keys = np.array([key_of(urls.loosen(url)) for url in addresses if url], np.uint64)
    pages = sum(segment.entry.pages for segment in segments)
    limits = np.array([min(2**64 * size // pages, 2**64 - 1) for size in sizes], np.uint64)
    wanted = cluster.share((ids, keys))
    results = cluster.map(
        "Finding seeds", _scan, list(enumerate(segments)), wanted=wanted, limits=limits
    )

    by_id: dict[bytes, SeedPage] = {}
    by_key: dict[int, list[SeedPage]] = defaultdict(list)
    for candidates, _ in results:
        for page in candidates:
            by_id[page.id_hash] = page
            by_key[page.url_key].append(page)
    matches = {
        seed: _match(seed, by_id.get(hash_of(seed.name)), _at(address, by_key) if address else [])
        for seed, address in zip(seeds, addresses, strict=True)
    }
    found = [
        Found(
            sorted({page for seed in each for page in matches[seed]}),
            [seed.url or seed.name for seed in each if not matches[seed]],
        )
        for each in lists
    ]
    samples = [
        into_chunks(Selection(s, range(r[1][size])) for s, r in zip(segments, results, strict=True))
        for size in range(len(sizes))
    ]
    return Survey(found, samples)


def seed_chunks(segments: Sequence[Segment], seeds: Sequence[SeedPage]) -> list[Chunk]:
    positions = defaultdict(list)
    for seed in seeds:
        positions[seed.segment].append(seed.position)
    return into_chunks(Selection(segments[n], np.sort(positions[n])) for n in sorted(positions))


def _match(seed: Seed, with_id: SeedPage | None, at_url: list[SeedPage]) -> list[SeedPage]:
    if with_id is None:
        return at_url
    if not seed.url or with_id in at_url:
        return [with_id]
    # A table's `id` is often its own row number, which names some page of the corpus by chance.
    if at_url:
        raise InputError(
            f"The seed with id {seed.name!r} and URL {seed.url!r} names two different pages; "
            "give only one of the two columns."
        )
    return [] if with_id.url_key else [with_id]


def _at(address: str, by_key: dict[int, list[SeedPage]]) -> list[SeedPage]:
    """The pages at an address, or else at a variant of it, if only one variant has any."""
    near = by_key.get(key_of(urls.loosen(address)), [])
    exact = [page for page in near if page.url_hash == hash_of(address)]
    return exact or (near if len({page.url_hash for page in near}) == 1 else [])


def _scan(
    numbered: tuple[int, Segment], wanted: tuple[Array, Array], limits: Array
) -> tuple[list[SeedPage], list[int]]:
    number, segment = numbered
    rows = segment.live()
    ids, keys = segment.column("id_hash", rows)[:, 0], segment.column("url_key", rows)
    positions = np.flatnonzero(np.isin(ids, wanted[0]) | np.isin(keys, wanted[1]))
    hashes = [segment.column(name, rows[positions]).astype(">u8") for name in SEED_COLUMNS]
    candidates = [
        SeedPage(id.tobytes(), url.tobytes(), content.tobytes(), int(keys[at]), number, int(at))
        for at, id, url, content in zip(positions, *hashes, strict=True)
    ]
    return candidates, np.searchsorted(ids, limits, side="right").tolist()
