"""Zarr groups of arrays, sparse matrices and strings, written once and checked on every read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from obstore.exceptions import BaseError
from scipy import sparse
from zarr.abc.store import ByteRequest
from zarr.codecs import Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore, WrapperStore

from dpu.errors import DpuError, StorageError
from dpu.method.rows import Array, csr
from dpu.remote.buckets import reason_of
from dpu.store.place import Place

# Small enough that reading a sample's prefix is cheap, large enough to hide zarr's cost a chunk.
_CHUNK_BYTES = 2**21


class _NoMissingChunks(WrapperStore[ObjectStore[Any]]):
    """Zarr takes a missing chunk to be zeros, which would give a ranking without an error."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await super().get(key, prototype, byte_range)
        if content is None:
            raise FileNotFoundError(key)
        return content


class _WrittenOnce(WrapperStore[ObjectStore[Any]]):
    """A group is new, so zarr need not ask what is there. That halves the requests to a bucket."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> None:
        return None

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        """Only for parents, which `write_group` has made."""


def write_group(place: Place, members: Mapping[str, Any]) -> int:
    """Write NumPy arrays, CSR arrays and Arrow string arrays, and return their bytes.

    A name may hold one slash.
    """
    size = 0
    try:
        store = _WrittenOnce(ObjectStore(place.objects(create=True)))
        zarr.create_group(store)
        for parent in sorted({name.rpartition("/")[0] for name in members} - {""}):
            zarr.create_group(store, path=parent)
        for name, member in members.items():
            if isinstance(member, np.ndarray):
                size += _write_array(store, name, member)
                continue
            attributes, parts = (
                _string_parts(member) if isinstance(member, pa.Array) else _csr_parts(member)
            )
            zarr.create_group(store, path=name, attributes=attributes)
            for part, array in parts.items():
                size += _write_array(store, f"{name}/{part}", array)
    except BaseError as error:
        raise StorageError(f"Cannot write {place}: {reason_of(error)}.") from None
    place.sync()
    return size


def _csr_parts(matrix: sparse.csr_array) -> tuple[dict[str, Any], dict[str, Array]]:
    shape = [int(size) for size in matrix.shape]
    attributes = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
    indices, indptr = matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)
    return attributes, {"data": matrix.data, "indices": indices, "indptr": indptr}


def _string_parts(strings: pa.Array) -> tuple[dict[str, Any], dict[str, Array]]:
    # Concatenating gives buffers that start at the first string, whatever was sliced before.
    _, offsets, data = pa.concat_arrays([strings.cast(pa.large_string())]).buffers()
    ends = np.frombuffer(offsets, np.int64, len(strings) + 1)
    return {"encoding-type": "utf8"}, {
        "data": np.frombuffer(data, np.uint8, ends[-1]),
        "offsets": ends,
    }


def _write_array(store: _WrittenOnce, name: str, values: Array) -> int:
    # Chunks of equal size, because zarr pads the last one.
    chunk_rows = math.ceil(len(values) / max(math.ceil(values.nbytes / _CHUNK_BYTES), 1))
    array = zarr.create_array(
        store,
        name=name,
        shape=values.shape,
        dtype=values.dtype,
        chunks=(max(chunk_rows, 1), *values.shape[1:]),
        compressors=[Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    if len(values):
        array[...] = values
    return values.nbytes


class Group:
    """Reads what `write_group` wrote. `rows`, where given, are ascending row numbers."""

    def __init__(self, place: Place) -> None:
        self._place = place
        try:
            self._store = _NoMissingChunks(ObjectStore(place.objects(), read_only=True))
        except FileNotFoundError:
            raise DpuError(f"{place} is missing, or this machine cannot see it.") from None

    def array(self, name: str, rows: Array | None = None) -> Array:
        if rows is None:
            return self._read(name, slice(None))
        if len(rows) == 0:
            return self._read(name, slice(0, 0))
        if _is_scattered(rows):
            return self._read(name, rows)
        block = self._read(name, slice(int(rows[0]), int(rows[-1]) + 1))
        return block if len(block) == len(rows) else block[rows - rows[0]]

    def matrix(self, name: str, dim: int, rows: Array | None = None) -> sparse.csr_array:
        indptr, (data, indices) = self._ragged(name, "indptr", ("data", "indices"), rows)
        # The compiled loops check no bounds. A negative index is a huge unsigned one.
        if len(indices) and indices.view(np.uint32).max() >= dim:
            raise DpuError(f"{self._place / name} is damaged: a column is out of range.")
        return csr(data, indices, indptr, dim)

    def is_filled(self, name: str, rows: Array) -> Array:
        """Which rows of a matrix have any value. That takes only its row pointers."""
        return np.asarray(np.diff(self.array(f"{name}/indptr"))[rows] > 0)

    def strings(self, name: str, rows: Array | None = None) -> pa.Array:
        offsets, (data,) = self._ragged(name, "offsets", ("data",), rows)
        buffers = pa.py_buffer(offsets), pa.py_buffer(data)
        return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)

    def _ragged(
        self, name: str, pointer: str, parts: tuple[str, ...], rows: Array | None
    ) -> tuple[Array, list[Array]]:
        """Rows of varying length: their new offsets, and their values in each part."""
        offsets = self.array(f"{name}/{pointer}")
        rows = np.arange(len(offsets) - 1) if rows is None else rows
        lengths = offsets[rows + 1] - offsets[rows]
        kept = np.concatenate([[0], np.cumsum(lengths)])
        if len(rows) == 0 or _is_scattered(rows):
            positions = np.repeat(offsets[rows] - kept[:-1], lengths) + np.arange(kept[-1])
            return kept, [self.array(f"{name}/{part}", positions) for part in parts]
        offsets = offsets[rows[0] : rows[-1] + 2]
        run = slice(int(offsets[0]), int(offsets[-1]))
        values = [self._read(f"{name}/{part}", run) for part in parts]
        if len(offsets) == len(kept):
            return kept, values
        wanted = np.repeat(np.isin(np.arange(rows[0], rows[-1] + 1), rows), np.diff(offsets))
        return kept, [part[wanted] for part in values]

    def _read(self, name: str, selection: slice | Array) -> Array:
        array = None
        try:
            array = zarr.open_array(self._store, path=name, mode="r", zarr_format=3)
            if isinstance(selection, slice) and (selection.stop or 0) > array.shape[0]:
                raise IndexError("it is shorter than the rows that refer to it")
            return np.asarray(array.oindex[selection])
        except BaseError as error:
            raise StorageError(f"Cannot read {self._place / name}: {reason_of(error)}.") from None
        except (OSError, ValueError, LookupError, TypeError) as error:
            culprit = "zarr.json" if array is None else _first_bad_chunk(array)
            problem = "is missing" if isinstance(error, FileNotFoundError) else "is damaged"
            raise DpuError(
                f"{self._place / name / culprit} {problem}; restore it, or make it again."
            ) from error


def _is_scattered(rows: Array) -> bool:
    """Whether picking these rows costs less than reading all from the first to the last."""
    return bool(rows[-1] - rows[0] > 16 * len(rows))


def _first_bad_chunk(array: "zarr.Array[Any]") -> str:
    for index in range(array.cdata_shape[0]):
        try:
            array.blocks[index]
        except (OSError, ValueError, BaseError):
            return array.metadata.encode_chunk_key((index,) + (0,) * (array.ndim - 1))
    return "zarr.json"
