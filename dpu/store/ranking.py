"""Rankings: a folder for each run, and one record that names the current run.

This module imports neither Dask, Numba nor zarr, so that looking at a ranking starts at once.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from dpu.addresses import PathLike
from dpu.errors import DpuError, InputError
from dpu.store import commits
from dpu.store.place import Place, dated_name
from dpu.store.records import Record

_SEED_SET = "default"
_ROW_GROUP = 16_384


class Current(Record):
    kind = "ranking"
    format = 1

    run: str
    rankings: dict[str, str]  # each seed set's folder of Parquet parts, relative to this record


class Run(Record):
    kind = "run"
    format = 1

    parts: dict[str, list[int]]  # for each seed set, the rows in each part
    summary: dict[str, Any]


def staging(out: Place) -> AbstractContextManager[Place]:
    """The folder of a new run."""
    return commits.staging(out, Current.kind, f"runs/{dated_name()}")


def model_folder(run: Place) -> Place:
    return run / _SEED_SET / "model"


def parts_folder(run: Place) -> Place:
    return run / _SEED_SET / "ranking"


def write_part(run: Place, index: int, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, row_group_size=_ROW_GROUP, use_dictionary=False, write_page_checksum=True
    )
    parts_folder(run).write(_part_name(index), sink.getvalue().to_pybytes())
    parts_folder(run).sync(_part_name(index))


def publish(out: Place, run: Place, parts: list[int], summary: dict[str, Any]) -> None:
    """Make a finished run the current one, in one atomic step."""
    folder = parts_folder(run)
    expected = {_part_name(index) for index in range(len(parts))}
    if missing := sorted(expected - set(folder.names())):
        raise DpuError(f"{folder / missing[0]} was written by a worker but cannot be seen here.")
    for leftover in set(folder.names()) - expected:  # from a worker that died while writing
        (folder / leftover).remove()
    Run(parts={_SEED_SET: parts}, summary=summary).write(run, "run.json")
    rankings = {_SEED_SET: out.path_to(folder)}
    Current(run=run.name, rankings=rankings).write(out, commits.CURRENT)


@dataclass(frozen=True)
class Ranking:
    folder: Place
    model: Place
    run: Run

    @classmethod
    def open(cls, address: PathLike) -> Self:
        """The current run's ranking."""
        out = Place.at(address)
        if (out / "runs").exists() and not out.has(commits.CURRENT):
            raise InputError(f"{out} has no ranking yet: no run has finished there.")
        commits.require(out, Current.kind)
        current = Current.read(out, commits.CURRENT)
        run = out / "runs" / current.run
        return cls(out / current.rankings[_SEED_SET], model_folder(run), Run.read(run, "run.json"))

    def batches(self) -> Iterator[pa.Table]:
        """The rows in rank order, read only as far as they are asked for."""
        for index, rows in enumerate(self.run.parts[_SEED_SET]):
            part = self.folder / _part_name(index)
            try:
                with self.folder.open(part.name) as source:
                    file = pq.ParquetFile(source, page_checksum_verification=True)
                    if file.metadata.num_rows != rows:
                        raise DpuError(f"{part} is damaged: it should have {rows:,} rows.")
                    for group in range(file.num_row_groups):
                        yield file.read_row_group(group)
            except FileNotFoundError:
                raise DpuError(f"{part} is missing.") from None
            except (OSError, pa.ArrowException) as error:
                raise DpuError(f"{part} is damaged: {str(error).splitlines()[0]}") from None


def _part_name(index: int) -> str:
    return f"part-{index:06d}.parquet"
