"""A page as the report shows it, and where its snippet comes from."""

import posixpath
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dpu.addresses import is_remote
from dpu.errors import DpuError, StorageError
from dpu.method.rows import Array
from dpu.pages.page import hash_of
from dpu.pages.urls import address_of
from dpu.store.corpus import Corpus
from dpu.store.excerpts import rows_at
from dpu.store.place import Place
from dpu.store.ranking import Ranking
from dpu.store.runs import Run

_COLUMNS = ("rank", "id", "url", "title", "score", "probability", "is_seed", "is_excluded")


@dataclass(frozen=True)
class Page:
    id: str
    url: str | None
    title: str | None
    rank: int | None = None  # None for a seed that was found in the corpus alone
    score: float | None = None
    probability: float | None = None
    is_seed: bool = False
    is_excluded: bool = False
    views: dict[str, float | None] = field(default_factory=dict)

    @property
    def is_listed(self) -> bool:
        return self.is_seed or self.is_excluded

    def id_hashes(self) -> set[bytes]:
        """A ranking does not say whether an id was given, or is the URL standing in for one."""
        address = address_of(self.id) if self.id == self.url else None
        return {hash_of(name) for name in (self.id.strip(), address) if name}


def pages_at(ranking: Ranking, positions: Array) -> list[Page]:
    return pages_in(rows_at(ranking, positions, _COLUMNS))


def best_pages(ranking: Ranking, count: int) -> list[Page]:
    """Without seeds and excluded pages."""
    return [page for batch in ranking.top(count, with_seeds=False) for page in pages_in(batch)]


def pages_in(table: pa.Table) -> list[Page]:
    def page(row: dict[str, Any]) -> Page:
        views = {k.removeprefix("score_"): v for k, v in row.items() if k.startswith("score_")}
        return Page(**{name: row[name] for name in _COLUMNS}, views=views)

    return list(map(page, table.to_pylist()))


def ranked_corpus(run: Run, identities: Collection[str]) -> Corpus:
    """The version that a run ranked, and no other that has taken its place.

    It must have one of the `identities`, if any is known.
    """
    summary = run.summary
    for address in _addresses(run):
        try:
            corpus = Corpus.open(address, summary["corpus_version"])
        except StorageError:
            raise
        except DpuError:
            continue
        is_same = not identities or corpus.manifest.identity in identities
        if is_same and corpus.manifest.pages == summary["pages"]:
            return corpus
    raise DpuError(f"Version {summary['corpus_version']} of {summary['corpus']} is gone.")


def _addresses(run: Run) -> Iterator[Place]:
    """Where it was, and where it is if it has moved along with the rankings."""
    corpus, now = run.summary["corpus"], run.summary["out"]
    yield Place.at(corpus)
    then = run.record.settings.get("out") or run.record.summary.get("out")
    if then and then != now and not any(map(is_remote, (corpus, then, now))):
        yield Place.at(posixpath.normpath(f"{now}/{posixpath.relpath(corpus, then)}"))
