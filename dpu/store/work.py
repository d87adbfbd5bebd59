"""Scratch space that outlasts an attempt, so that the next can go on from what was done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dpu.store.records import Record
from dpu.store.scratch import Scratch


class _Done(Record):
    kind = "step"
    format = 1

    result: Any


@dataclass(frozen=True)
class Work(Scratch):
    attempt: Scratch  # Tasks stop when this closes.

    def check_open(self) -> None:
        self.attempt.check_open()

    def write(self, name: str, batches: Sequence[pa.RecordBatch]) -> None:
        super().write(name, batches)
        file = self.place / name
        file.parent.sync(file.name)  # Or a power cut could tear a file that is noted as done.

    def once(self, step: str, do: Callable[[], Any]) -> Any:
        """The result, in JSON values, of a step that is done only if no attempt has done it."""
        self.check_open()
        folder = self.place / "steps.done"
        if (content := folder.read_if_there(step)) is not None:
            return _Done.decoded(content, folder / step).result
        result = do()
        self.check_open()
        _Done(result=result).write(folder, step)
        return result
