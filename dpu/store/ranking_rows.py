"""Finds one page's row in a ranking, by the statistics of its Parquet row groups."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from dpu.store.ranking import Ranking, open_part


def row_of(ranking: Ranking, id: str, low: float, high: float) -> dict[str, Any] | None:
    """The row with this id, if its score is in this range. Other scores' rows are not read."""
    parts = [index for index, rows in enumerate(ranking.rows) if rows]

    def reaches(index: int) -> bool:
        with open_part(ranking.folder, index, ranking.rows[index]) as file:
            scores = _range_of(file, file.num_row_groups - 1, "score")
            return bool(scores[0] <= high)

    for index in parts[bisect_left(parts, True, key=reaches) :]:
        with open_part(ranking.folder, index, ranking.rows[index]) as file:
            for group in range(file.num_row_groups):
                lowest, highest = _range_of(file, group, "score")
                if highest < low:
                    return None
                # Equal scores go by id, which finds a page among millions of copies.
                ids = _range_of(file, group, "id")
                if lowest > high or (ids and not ids[0] <= id <= ids[1]):
                    continue
                table = file.read_row_group(group)
                for row in table.filter(pc.equal(table["id"], id)).to_pylist():
                    return row if low <= row["score"] <= high else None
    return None


def _range_of(file: pq.ParquetFile, group: int, name: str) -> Sequence[Any]:
    """Empty where a very long string has kept Parquet from noting it."""
    column = file.metadata.row_group(group).column(file.schema_arrow.get_field_index(name))
    noted = column.statistics
    return (noted.min, noted.max) if noted and noted.has_min_max else ()
