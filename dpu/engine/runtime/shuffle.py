"""Sends rows from many writing tasks to numbered buckets, through scratch storage.

Every join and the global sort are built on this. No row passes the client or the scheduler, a
worker's death loses nothing that was written, and a task holds about one writer's rows.

Reading each bucket from each writer would take writers x buckets reads, so this is a radix sort.
A bucket's number is taken as digits in base `fan`. A file has a batch for each value of the next
digit, and each round merges `fan` files' batches for one value. Up to MAX_FAN buckets need no
round. The row `shuffle` of benchmarks/fast_paths.py measures the gain.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from dpu.engine.runtime.executor import Executor
from dpu.method.core.rows import Array
from dpu.store.scratch import Scratch

MAX_FAN = 64
_BUCKET = "_bucket"


@dataclass(frozen=True)
class Shuffle:
    scratch: Scratch
    name: str
    writers: int
    buckets: int
    max_fan: int = MAX_FAN

    def write(self, writer: int, table: pa.Table, buckets: Array) -> Array:
        """Send each row to its bucket. Every writing task must call this, even with no rows.

        Returns at most `max_fan` counts. Their sum over all writers is what `exchange` takes.
        """
        table = table.append_column(_BUCKET, pa.array(buckets, pa.int32()))
        return self._write(0, 0, writer, table)

    def exchange(self, executor: Executor, sent: Sequence[int] = ()) -> list[int]:
        """Run the rounds of merging. The client calls this between the writes and the reads.

        Given the sum of the counts that were `sent`, it returns the buckets' sizes.
        """
        sizes = np.array(sent)
        for level in range(1, self._levels):
            lanes = range(math.ceil(self.buckets / self._width(level)))
            files = [(level, lane, file) for lane in lanes for file in range(self._files(level))]
            counts = executor.map("Exchanging rows", self._merge, files, to_count=bool(len(sent)))
            if len(sent):
                sizes = np.array(counts).reshape(len(lanes), -1, self._fan).sum(axis=1).ravel()
        return list(sizes[: self.buckets].tolist())

    def read(self, bucket: int) -> pa.Table:
        """Read the rows of one bucket, in a task."""
        last = self._levels - 1
        return self._read(last, bucket, range(self._files(last))).drop_columns(_BUCKET)

    @property
    def _levels(self) -> int:
        return next(count for count in range(1, 64) if self.max_fan**count >= self.buckets)

    @property
    def _fan(self) -> int:
        return next(fan for fan in range(1, self.max_fan + 1) if fan**self._levels >= self.buckets)

    def _width(self, level: int) -> int:
        """Count the buckets that share a lane at this level. A lane is one set of files."""
        return int(self._fan ** (self._levels - level))

    def _files(self, level: int) -> int:
        return math.ceil(self.writers / int(self._fan**level))

    def _merge(self, target: tuple[int, int, int], to_count: bool) -> list[int] | None:
        level, lane, file = target
        inputs = range(self._files(level - 1))[file * self._fan : (file + 1) * self._fan]
        sizes = self._write(level, lane, file, self._read(level - 1, lane, inputs))
        return sizes.tolist() if to_count else None

    def _write(self, level: int, lane: int, file: int, table: pa.Table) -> Array:
        digits = (table[_BUCKET].to_numpy() // self._width(level + 1) % self._fan).astype(np.uint8)
        ordered = table.take(np.argsort(digits, kind="stable"))
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in ordered.columns]
        whole = pa.record_batch(columns, schema=table.schema)
        sizes = np.bincount(digits, minlength=self._fan)
        batches = list(map(whole.slice, np.cumsum(sizes) - sizes, sizes))
        self.scratch.write(f"{self.name}/{level}-{lane}-{file}", batches)
        return sizes

    def _read(self, level: int, next_lane: int, files: Iterable[int]) -> pa.Table:
        lane, digit = divmod(next_lane, self._fan)
        names = (f"{self.name}/{level}-{lane}-{file}" for file in files)
        read = partial(self.scratch.read, batch=digit)
        return pa.Table.from_batches(self.scratch.place.for_each(read, names))
