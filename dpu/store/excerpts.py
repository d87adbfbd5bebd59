"""Chosen rows of a ranking, from just the row groups that hold them. A position is rank - 1."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.method.rows import Array
from dpu.store.ranking import Ranking, open_part

_WINDOW = 16_384  # neighbouring rows, which lie in one row group or two
_THREADS = 4  # A bucket is slow to answer, and each thread holds a row group.
_MOST_PARTS, _MOST_GROUPS = 256, 128  # that are searched for seeds


def rows_at(ranking: Ranking, positions: Array, columns: Sequence[str]) -> pa.Table:
    """`positions` ascend."""
    starts = np.cumsum([0, *ranking.rows])

    def of_part(part: tuple[int, Array]) -> list[pa.Table]:
        with open_part(ranking.folder, part[0], ranking.rows[part[0]]) as file:
            return [
                file.read_row_group(group, columns, use_threads=False).take(at)
                for group, at in _split(part[1], _group_starts(file))
            ]

    with ThreadPoolExecutor(_THREADS) as pool:
        tables = [each for part in pool.map(of_part, _split(positions, starts)) for each in part]
    return pa.concat_tables(tables) if tables else rows_at(ranking, starts[:1], columns)[:0]


def spread(start: int, stop: int, rows: int, windows: int) -> Array:
    """Up to so many positions, evenly over a range, or else over so many windows in it."""
    if stop - start <= windows * _WINDOW:
        return start + evenly(stop - start, rows)
    first, last = -(-start // _WINDOW), stop // _WINDOW
    starts = (first + evenly(last - first, windows)) * _WINDOW
    return np.ravel(np.add.outer(starts, evenly(_WINDOW, rows // windows)))


def evenly(size: int, most: int) -> Array:
    """The middles of `most` equal slices of range(size), or all of it."""
    count = min(size, most)
    return np.asarray((2 * np.arange(count) + 1) * size // max(2 * count, 1))


def seed_positions(ranking: Ranking) -> Array:
    """Of all the seeds, or in a very large ranking of those in evenly spaced row groups."""
    starts, groups = np.cumsum([0, *ranking.rows]), list[tuple[int, int]]()
    for part in evenly(len(ranking.rows), _MOST_PARTS).tolist():
        with open_part(ranking.folder, part, ranking.rows[part]) as file:
            column = file.schema_arrow.get_field_index("is_seed")
            for group in range(file.num_row_groups):
                noted = file.metadata.row_group(group).column(column).statistics
                if noted is None or noted.max:
                    groups.append((part, group))
    found = [np.arange(0)]
    for part, group in (groups[at] for at in evenly(len(groups), _MOST_GROUPS)):
        with open_part(ranking.folder, part, ranking.rows[part]) as file:
            is_seed = file.read_row_group(group, ["is_seed"])["is_seed"].to_numpy()
            found.append(starts[part] + _group_starts(file)[group] + np.flatnonzero(is_seed))
    return np.concatenate(found)


def _group_starts(file: pq.ParquetFile) -> Array:
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    return np.cumsum([0, *sizes])


def _split(positions: Array, starts: Array) -> list[tuple[int, Array]]:
    """Each piece that holds any of the positions, with those counted from its start."""
    pieces = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [(index, at - starts[index]) for index, at in enumerate(pieces) if len(at)]
