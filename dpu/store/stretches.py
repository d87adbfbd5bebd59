"""The first rows of a ranking, as stretches that a task can each read."""

from dataclasses import dataclass

import pyarrow as pa

from dpu.store.place import Place
from dpu.store.ranking import Ranking, read_part


@dataclass(frozen=True)
class Stretch:
    """The first `rows` of one part."""

    folder: Place
    index: int
    part_rows: int
    rows: int

    def read(self) -> pa.Table:
        tables = []
        for table in read_part(self.folder, self.index, self.part_rows):
            tables.append(table)
            if sum(map(len, tables)) >= self.rows:
                break
        return pa.concat_tables(tables).slice(0, self.rows)


def stretches_of(ranking: Ranking, rows: int) -> list[Stretch]:
    stretches = []
    for index, size in enumerate(ranking.rows):
        if taken := min(size, rows):
            stretches.append(Stretch(ranking.folder, index, size, taken))
            rows -= taken
    return stretches
