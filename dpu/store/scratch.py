"""Tables that one task leaves for another. They last no longer than the run that wrote them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from dpu.errors import DpuError, StorageError
from dpu.store.place import Place, unique_name

_TOKEN = "open"


@dataclass(frozen=True)
class Scratch:
    place: Place

    @classmethod
    def create(cls, stage: Place) -> "Scratch":
        for name in stage.names():  # Closing a dead run's space stops its tasks.
            if name.startswith("scratch-"):
                cls(stage / name).close()
        scratch = cls(stage / f"scratch-{unique_name()}")
        scratch.place.write(_TOKEN, b"")
        return scratch

    def check_open(self) -> None:
        """Stops a task whose run has been given up, or whose machine has other storage."""
        if not self.place.has(_TOKEN):
            raise DpuError(f"A worker cannot see {self.place}; all workers must share that path.")

    def close(self) -> None:
        with suppress(StorageError):
            (self.place / _TOKEN).remove()
            self.place.remove()

    def write(self, name: str, batches: Sequence[pa.RecordBatch]) -> None:
        self.check_open()
        self.place.write(name, encoded(batches))

    def read(self, name: str, batch: int) -> pa.RecordBatch:
        with self.place.open(name) as source:
            return pa.ipc.open_file(source).get_batch(batch)


def encoded(batches: Sequence[pa.RecordBatch]) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batches[0].schema) as file:
        for batch in batches:
            file.write_batch(batch)
    return memoryview(sink.getvalue()).cast("B")
