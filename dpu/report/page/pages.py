"""A page as the report shows it."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dpu.method.rows import Array
from dpu.pages.page import hash_of
from dpu.pages.urls import address_of
from dpu.store.excerpts import rows_at
from dpu.store.ranking import Ranking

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
