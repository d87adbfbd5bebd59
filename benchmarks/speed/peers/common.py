"""Two processes, and one form of output. Nothing here imports dpu, whose cost is not a peer's."""

from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

Result = TypeVar("Result")

CORES = 2


def on_both_cores(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    with ProcessPoolExecutor(CORES, get_context("fork")) as pool:
        return list(pool.map(function, items))


def files_of(folder: str) -> list[Path]:
    return sorted(Path(folder).glob("[!.]*"))


def write_scores(out: str, name: str, ids: Any, scores: Any) -> None:
    pq.write_table(pa.table({"id": ids, "score": scores}), Path(out, f"{name}.parquet"))
