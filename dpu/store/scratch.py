"""Scratch space: the tables that one task leaves for another, in storage that all workers see."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from dpu.errors import DpuError, StorageError, suppress_damage
from dpu.io.place import Place, unique_name
from dpu.store.ranking.parts import checksum_of
from dpu.store.records import JsonRecord

_OPEN_MARKER = "open"
_TRUSTED_SECONDS = 2  # less than the grace that a run gives to workers that it cannot reach

_seen_open: dict[Place, float] = {}  # the last space that this process saw open, and when


@dataclass(frozen=True)
class Scratch:
    """A folder that lasts for one attempt. Closing it also tells the attempt's tasks to stop."""

    place: Place

    @classmethod
    def create(cls, staging_dir: Place) -> "Scratch":
        for name in staging_dir.names():  # Closing a dead run's space stops its tasks.
            if name.startswith("scratch-"):
                cls(staging_dir / name).close()
        scratch = cls(staging_dir / f"scratch-{unique_name()}")
        scratch.place.write(_OPEN_MARKER, b"")
        return scratch

    def check_open(self) -> None:
        """Stop a task whose run has been given up, or whose machine has other storage."""
        asked, place = time.monotonic(), self._marked
        is_open = place.has(_OPEN_MARKER)
        _seen_open.clear()
        if not is_open:
            raise DpuError(f"A worker cannot see {place}; all workers must share that path.")
        _seen_open[place] = asked

    def poll_open(self) -> None:
        """Like `check_open`, but a bucket's answer lasts a moment. No record may rest on this."""
        age = time.monotonic() - _seen_open.get(self._marked, -math.inf)
        if age > _TRUSTED_SECONDS or not self.place.has_latency:
            self.check_open()

    @property
    def _marked(self) -> Place:
        return self.place

    def close(self) -> None:
        with suppress(StorageError):
            self.place.delete(_OPEN_MARKER)
            self.place.remove()

    def write(self, name: str, batches: Sequence[pa.RecordBatch]) -> None:
        self.poll_open()
        self.place.write(name, _encode(batches))

    def read(self, name: str, batch: int) -> pa.RecordBatch:
        with self.place.open(name) as source:
            return pa.ipc.open_file(source).get_batch(batch)


def _encode(batches: Sequence[pa.RecordBatch]) -> memoryview:
    """A dry run gives the size, which costs less than a buffer that is copied as it grows."""

    def write(sink: pa.NativeFile) -> int:
        with pa.ipc.new_file(sink, batches[0].schema) as file:
            for batch in batches:
                file.write_batch(batch)
        return int(sink.tell())

    content = pa.allocate_buffer(write(pa.MockOutputStream()))
    write(pa.FixedSizeBufferWriter(content))
    return memoryview(content).cast("B")


class _TaskRecord(JsonRecord):
    kind = "step"
    format = 1

    result: Any
    files: dict[str, str]  # the checksum of each, by its path in the run's folder


@dataclass(frozen=True)
class ResumableScratch(Scratch):
    """Scratch space that outlasts an attempt, so that the next can go on from what was done."""

    attempt: Scratch  # Tasks stop when this closes.
    written: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def _marked(self) -> Place:
        return self.attempt.place

    def write(self, name: str, batches: Sequence[pa.RecordBatch]) -> None:
        self.poll_open()
        self.place.write(name, content := _encode(batches))
        self.track(self.place / name, checksum_of(content))

    def track(self, file: Place, checksum: str) -> None:
        """Note a file that must still be intact if the running task is to be skipped later."""
        self.written[self.place.parent.path_to(file)] = checksum

    def run_once(self, name: str, task: Callable[["ResumableScratch"], Any]) -> Any:
        """Return a task's result, in JSON values. It runs again only if its files are damaged."""
        folder = self.place / "steps.done"
        with suppress_damage():
            _, done = folder.together(self.poll_open, partial(_TaskRecord.read, folder, name))
            if all(self._is_intact(*file) for file in done.files.items()):
                return done.result
        result = task(tracking := replace(self, written={}))
        self.check_open()
        _TaskRecord(result=result, files=tracking.written).write(folder, name)
        return result

    def _is_intact(self, path: str, checksum: str) -> bool:
        content = self.place.parent.read_if_there(path)
        return content is not None and checksum_of(content) == checksum
