"""Many texts in UTF-8 as one Arrow array, which compiled loops read without a copy."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from dpu.method.compiled import frozen
from dpu.method.rows import Array

Texts: TypeAlias = pa.LargeBinaryArray


def texts_of(each: Sequence[bytes]) -> Texts:
    return pa.array(each, pa.large_binary())


def from_parts(content: Array, offsets: Array) -> Texts:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def parts_of(texts: Texts) -> tuple[Array, Array]:
    """The texts end to end, and where each starts and the last ends."""
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    joined = np.frombuffer(content, np.uint8)[ends[0] : ends[-1]]
    return frozen(joined, np.uint8), frozen(ends - ends[0], np.int64)


def views_of(texts: Texts) -> Iterator[memoryview]:
    content, offsets = parts_of(texts)
    ends = offsets.tolist()
    return map(content.data.__getitem__, map(slice, ends, ends[1:]))
