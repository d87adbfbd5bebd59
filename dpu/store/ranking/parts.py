"""One seed set's ranking, stored as Parquet parts in rank order, and the ways to read some of it.

A row's position is its rank minus 1. This module imports neither Dask, Numba, SciPy nor zarr,
so that `dpu top` starts at once.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from dpu.errors import DamagedError
from dpu.io.parquet import ParquetFile, seal_footer
from dpu.io.place import Place

if TYPE_CHECKING:
    from dpu.method.core.rows import Array  # That module imports SciPy.

RankCurve: TypeAlias = tuple[tuple[float, float], ...]  # ascending ranks, each with a value

_ROW_GROUP = 16_384
_WINDOW = 16_384  # neighbouring rows, which lie in one row group or two
_THREADS = 4  # A bucket is slow to answer, and each thread holds a row group.
_MAX_SEARCHED_PARTS, _MAX_SEARCHED_GROUPS = 256, 128  # in a search for the seeds


def part_name(index: int) -> str:
    return f"part-{index:06d}.parquet"


def checksum_of(*parts: bytes | memoryview) -> str:
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return checksum.hexdigest()


def write_part(folder: Place, index: int, table: pa.Table) -> str:
    """Write a part and return its checksum."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=_ROW_GROUP,
        use_dictionary=False,
        write_page_checksum=True,
        # Titles and scores shrink little, and trying would double the time.
        compression={
            name: "snappy" if name in ("id", "url") else "none" for name in table.column_names
        },
    )
    content = seal_footer(memoryview(sink.getvalue()).cast("B"))
    folder.commit(part_name(index), *content)
    return checksum_of(*content)


@dataclass(frozen=True)
class Ranking:
    folder: Place
    rows: Sequence[int]  # in each part
    checksums: Sequence[str] = ()  # of each part; a run of format 1 has none
    has_prior: bool = True  # Without one, `probability` reads as null, whatever is stored.
    probabilities: RankCurve = ()  # an audit's, which take the place of the stored ones

    def top(self, k: int | None, *, with_seeds: bool) -> Iterator[pa.Table]:
        """Yield the best `k` rows in batches, reading no further than is needed."""
        for part in self.parts():
            for batch in part.row_groups():
                is_listed = pc.or_(batch["is_seed"], batch["is_excluded"])
                shown = batch if with_seeds else batch.filter(pc.invert(is_listed))
                yield shown if k is None or k >= len(shown) else shown.slice(0, k)
                if k is not None and (k := k - len(shown)) <= 0:
                    return

    def part(self, index: int) -> RankingPart:
        checksum = self.checksums[index] if self.checksums else None
        place = self.folder / part_name(index)
        return RankingPart(place, self.rows[index], checksum, self.has_prior, self.probabilities)

    def parts(self) -> Iterator[RankingPart]:
        return map(self.part, range(len(self.rows)))

    def missing(self) -> list[Place]:
        return [self.folder / name for name in sorted(self._names() - set(self.folder.names()))]

    def strays(self) -> list[Place]:
        """List files that do not belong here, which another program would read as parts."""
        return [self.folder / name for name in sorted(set(self.folder.names()) - self._names())]

    def _names(self) -> set[str]:
        return set(map(part_name, range(len(self.rows))))


@dataclass(frozen=True)
class RankingPart:
    place: Place
    rows: int
    checksum: str | None
    has_prior: bool
    probabilities: RankCurve = ()

    @contextmanager
    def open(self) -> Iterator[ParquetFile]:
        with open_parquet(self.place) as file:
            if file.metadata.num_rows != self.rows:
                raise DamagedError(f"{self.place} is damaged: it should have {self.rows:,} rows.")
            yield file

    def row_groups(self) -> Iterator[pa.Table]:
        with self.open() as file:
            yield from map(self.masked, map(file.read_row_group, range(file.num_row_groups)))

    def masked(self, table: pa.Table) -> pa.Table:
        """Give an audit's probabilities, or null those that were stored without a user's prior."""
        if (at := table.schema.get_field_index("probability")) < 0:
            return table
        if self.probabilities:
            audited = np.interp(table["rank"].to_numpy(), *np.transpose(self.probabilities))
            return table.set_column(at, "probability", pa.array(audited))
        if self.has_prior:
            return table
        return table.set_column(at, "probability", pa.nulls(len(table), pa.float64()))

    def check(self) -> None:
        content = self.place.parent.read_if_there(self.place.name) if self.checksum else None
        if content is None:
            for _ in self.row_groups():
                pass
        elif checksum_of(content) != self.checksum:
            raise DamagedError(f"{self.place} is damaged: it does not match its checksum.")


@contextmanager
def open_parquet(place: Place) -> Iterator[ParquetFile]:
    """Open a file. Damage that is met later in the block also becomes a `DamagedError`."""
    try:
        with place.parent.open(place.name) as source:
            yield ParquetFile(source)
    except FileNotFoundError:
        raise DamagedError(f"{place} is missing.") from None
    except (OSError, pa.ArrowException) as error:
        raise DamagedError(f"{place} is damaged: {str(error).splitlines()[0]}") from None


def find_row(ranking: Ranking, id: str, low: float, high: float) -> dict[str, Any] | None:
    """Find the row with this id and a score in this range, by the row groups' statistics."""
    parts = [part for part in ranking.parts() if part.rows]

    def reaches(part: RankingPart) -> bool:
        with part.open() as file:
            return bool(_column_range(file, file.num_row_groups - 1, "score")[0] <= high)

    for part in parts[bisect_left(parts, True, key=reaches) :]:
        with part.open() as file:
            for group in range(file.num_row_groups):
                lowest, highest = _column_range(file, group, "score")
                if highest < low:
                    return None
                # Equal scores are sorted by id, so a page is found among millions of copies.
                ids = _column_range(file, group, "id")
                if lowest > high or (ids and not ids[0] <= id <= ids[1]):
                    continue
                table = part.masked(file.read_row_group(group))
                for row in table.filter(pc.equal(table["id"], id)).to_pylist():
                    return row if low <= row["score"] <= high else None
    return None


def _column_range(file: pq.ParquetFile, group: int, name: str) -> Sequence[Any]:
    """Return the least and greatest value, or nothing if Parquet left out a very long string."""
    column = file.metadata.row_group(group).column(file.schema_arrow.get_field_index(name))
    statistics = column.statistics
    return (statistics.min, statistics.max) if statistics and statistics.has_min_max else ()


def rows_at(ranking: Ranking, positions: Array, columns: Sequence[str]) -> pa.Table:
    """Read the rows at these ascending positions, from just the row groups that hold them."""
    starts = np.cumsum([0, *ranking.rows])

    def read_from_group(file: pq.ParquetFile, piece: tuple[int, Array]) -> pa.Table:
        return file.read_row_group(piece[0], columns, use_threads=False).take(piece[1])

    def read_from_part(piece: tuple[int, Array]) -> list[pa.Table]:
        part = ranking.part(piece[0])
        with part.open() as file:
            groups = _split_positions(piece[1], _group_starts(file))
            return list(map(part.masked, file.for_each(read_from_group, groups)))

    with ThreadPoolExecutor(_THREADS) as pool:
        tables = list(chain(*pool.map(read_from_part, _split_positions(positions, starts))))
    return pa.concat_tables(tables) if tables else rows_at(ranking, starts[:1], columns)[:0]


def sample_positions(start: int, stop: int, rows: int, windows: int) -> Array:
    """Spread up to `rows` positions over a range. In a long one they lie in a few `windows`."""
    if stop - start <= windows * _WINDOW:
        return start + evenly_spaced(stop - start, rows)
    first, last = -(-start // _WINDOW), stop // _WINDOW
    starts = (first + evenly_spaced(last - first, windows)) * _WINDOW
    return np.ravel(np.add.outer(starts, evenly_spaced(_WINDOW, rows // windows)))


def evenly_spaced(size: int, most: int) -> Array:
    """Return the middles of `most` equal slices of range(size), or all of it."""
    count = min(size, most)
    return np.asarray((2 * np.arange(count) + 1) * size // max(2 * count, 1))


def seed_positions(ranking: Ranking) -> Array:
    """Find all the seeds, or in a very large ranking those of evenly spaced row groups."""
    parts = evenly_spaced(len(ranking.rows), _MAX_SEARCHED_PARTS).tolist()
    groups = _flagged_groups(ranking, parts, ["is_seed"])
    chosen = [groups[at] for at in evenly_spaced(len(groups), _MAX_SEARCHED_GROUPS)]
    return _flagged_positions(ranking, chosen, ["is_seed"])


def listed_positions(ranking: Ranking) -> Array:
    """Find every seed and excluded page, reading only the row groups that have any."""
    flags = ["is_seed", "is_excluded"]
    groups = _flagged_groups(ranking, range(len(ranking.rows)), flags)
    return _flagged_positions(ranking, groups, flags)


def _flagged_groups(
    ranking: Ranking, parts: Sequence[int], flags: Sequence[str]
) -> list[tuple[int, int]]:
    """List, as part and number, the row groups in which some row has one of the flags."""

    def in_part(index: int) -> list[tuple[int, int]]:
        with ranking.part(index).open() as file:
            return [
                (index, group)
                for group in range(file.num_row_groups)
                if any(_column_range(file, group, name) != (False, False) for name in flags)
            ]

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(chain(*pool.map(in_part, parts)))


def _flagged_positions(
    ranking: Ranking, groups: Sequence[tuple[int, int]], flags: Sequence[str]
) -> Array:
    starts, by_part = np.cumsum([0, *ranking.rows]), defaultdict[int, list[int]](list)
    for index, group in groups:
        by_part[index].append(group)

    def in_group(file: pq.ParquetFile, group: int) -> Array:
        is_flagged = reduce(pc.or_, file.read_row_group(group, flags).columns)
        return np.asarray(_group_starts(file)[group] + np.flatnonzero(is_flagged.to_numpy()))

    def in_part(index: int) -> list[Array]:
        with ranking.part(index).open() as file:
            return [starts[index] + rows for rows in file.for_each(in_group, by_part[index])]

    with ThreadPoolExecutor(_THREADS) as pool:
        return np.concatenate([np.arange(0), *chain(*pool.map(in_part, by_part))])


def _group_starts(file: pq.ParquetFile) -> Array:
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    return np.cumsum([0, *sizes])


def _split_positions(positions: Array, starts: Array) -> list[tuple[int, Array]]:
    """Group positions by the piece that holds them, and count them from that piece's start."""
    pieces = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [(index, at - starts[index]) for index, at in enumerate(pieces) if len(at)]


@dataclass(frozen=True)
class PartPrefix:
    """The first `rows` of one part."""

    part: RankingPart
    rows: int

    def read(self) -> pa.Table:
        tables = []
        for table in self.part.row_groups():
            tables.append(table)
            if sum(map(len, tables)) >= self.rows:
                break
        return pa.concat_tables(tables).slice(0, self.rows)


def part_prefixes(ranking: Ranking, rows: int) -> list[PartPrefix]:
    """Divide the first `rows` of a ranking by part, so that each piece can be a task."""
    prefixes = []
    for index, size in enumerate(ranking.rows):
        if taken := min(size, rows):
            prefixes.append(PartPrefix(ranking.part(index), taken))
            rows -= taken
    return prefixes
