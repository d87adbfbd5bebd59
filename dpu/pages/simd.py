"""Lets compiled loops look at 64 bytes of text at once.

A loop loads a block, asks which of its bytes are of some kind, and gets a mask with a bit for each
byte. LLVM picks the vector instructions, so this works on any little-endian processor.
A block's bytes beyond the end of an array read as zeros, and are not written.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from dpu.method.core.compiled import OutVector, Vector, in_place
from dpu.method.core.rows import Array

BLOCK_BYTES = 64
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_VECTOR = ir.VectorType(_BYTE, BLOCK_BYTES)


class _BlockType(types.Type):
    pass


_BLOCK = _BlockType("Block")
register_model(_BlockType)(partial(models.PrimitiveModel, be_type=_VECTOR))
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


@_intrinsic
def load_block(_: Any, text: Any, at: Any) -> Any:
    """Load the 64 bytes from `at`, which is at most the length of the text."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, room = _locate(context, builder, signature, arguments)
        source = cgutils.alloca_once_value(builder, builder.bitcast(address, _VECTOR.as_pointer()))
        with builder.if_then(builder.not_(_has_block(builder, room)), likely=False):
            padded = cgutils.alloca_once_value(builder, _VECTOR(None))
            cgutils.raw_memcpy(builder, padded, address, room, 1)
            builder.store(padded, source)
        return builder.load(builder.load(source), align=1)

    return _BLOCK(_contiguous(text), types.uint64), generate


@_intrinsic
def store_block(_: Any, out: Any, at: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, room = _locate(context, builder, signature, arguments)
        with builder.if_else(_has_block(builder, room), likely=True) as (whole, part):
            with whole:
                builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=1)
            with part:
                copy = cgutils.alloca_once_value(builder, arguments[2])
                cgutils.raw_memcpy(builder, address, copy, room, 1)

    return types.void(_contiguous(out), types.uint64, _BLOCK), generate


@_intrinsic
def between(_: Any, block: Any, low: Any, high: Any) -> Any:
    """Mark the bytes of a block that are at least `low` and at most `high`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, first, last = arguments
        distances = builder.sub(values, _repeated(builder, first))
        inside = builder.icmp_unsigned(
            "<=", distances, _repeated(builder, builder.sub(last, first))
        )
        return builder.bitcast(inside, _WORD)

    return types.uint64(_BLOCK, types.uint8, types.uint8), generate


@_intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the first marked byte, or 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.uint64(types.uint64), generate


@_intrinsic
def load_word(_: Any, text: Any, at: Any) -> Any:
    """Load 8 bytes as an integer, the first as its lowest. Nothing checks that they exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, _ = _locate(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _WORD.as_pointer()), align=1)

    return types.uint64(_contiguous(text), types.uint64), generate


def positions_of(byte: int, text: Array) -> Array:
    """Find a byte other than NUL, in a quarter of the time of `np.flatnonzero(text == byte)`."""
    found = np.empty(len(text) // BLOCK_BYTES, np.int64)
    if (count := _find_each(byte, text, found)) > len(found):
        _find_each(byte, text, found := np.empty(count, np.int64))
    return found[:count]


@in_place
def _find_each(byte: int, text: Vector[np.uint8], found: OutVector[np.int64]) -> int:
    """Count the byte, and write as many of its positions as there is room for."""
    count = 0
    for at in range(0, len(text), BLOCK_BYTES):
        mask = between(load_block(text, at), byte, byte)
        while mask:
            if count < len(found):
                found[count] = at + np.int64(lowest_bit(mask))
            count, mask = count + 1, mask & (mask - np.uint64(1))
    return count


@in_place
def append(text: Array, start: int, stop: int, out: Array, to: int) -> int:
    """Copy a stretch of text, and return where the copy ends. What follows it is overwritten."""
    for done in range(0, stop - start, BLOCK_BYTES):
        store_block(out, to + done, load_block(text, start + done))
    return to + stop - start


def _contiguous(array: Any) -> Any:
    if (array.dtype, array.ndim, array.layout) != (types.uint8, 1, "C"):
        raise TypeError(f"Blocks need contiguous bytes, and not {array}.")
    return array


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """Return the address of a position in an array, and the number of bytes from there on."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]]), builder.sub(array.nitems, arguments[1])


def _has_block(builder: Any, room: Any) -> Any:
    return builder.icmp_unsigned(">=", room, _WORD(BLOCK_BYTES))


def _repeated(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), byte, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), BLOCK_BYTES)(None))
