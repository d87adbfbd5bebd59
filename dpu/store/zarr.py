"""Zarr groups of arrays, sparse matrices and strings, written once and checked on every read.

dpu writes one layout of zarr v3: plain chunks of rows, each with a CRC32C. The zarr library can
open it, and tests hold it to that. dpu handles the chunks itself because the library is slow for
each call, copies each chunk several times, and takes a missing chunk to be zeros. The row `chunks`
of benchmarks/fast_paths.py measures the gain.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self, TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa
from scipy import sparse

from dpu.errors import DamagedError
from dpu.io.place import Place
from dpu.method.core.rows import Array, csr

Result = TypeVar("Result")

METADATA = "zarr.json"
# Small enough that reading a sample's prefix is cheap, large enough to hide a request's cost.
_CHUNK_BYTES = 2**21


def write_group(place: Place, members: Mapping[str, Any]) -> int:
    """Write NumPy arrays, CSR arrays and Arrow string arrays, and return their bytes.

    A name may have one slash, which puts the member in a subgroup.
    """
    groups: dict[str, dict[str, Any]] = {name.rpartition("/")[0]: {} for name in ("", *members)}
    arrays = {}
    for name, member in members.items():
        if isinstance(member, np.ndarray):
            arrays[name] = member
            continue
        groups[name], parts = (
            _string_parts(member) if isinstance(member, pa.Array) else _csr_parts(member)
        )
        arrays |= {f"{name}/{part}": array for part, array in parts.items()}
    objects = {
        f"{name}/{key}": it
        for name, array in arrays.items()
        for key, it in encode_array(array, _dimensions(name, arrays))
    }
    for name, attributes in groups.items():
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        objects[f"{name}/{METADATA}".lstrip("/")] = [json.dumps(metadata).encode()]
    place.for_each(lambda name: place.create(name, objects[name]), objects)
    place.sync()
    return sum(array.nbytes for array in arrays.values())


def _dimensions(name: str, arrays: Mapping[str, Array]) -> list[str]:
    """Name an array's axes. xarray needs names, and within a group one length for each."""
    group, _, own = name.rpartition("/")
    lengths = {len(it) for other, it in arrays.items() if other.rpartition("/")[0] == group}
    others = (f"{own}_axis_{axis}" for axis in range(1, arrays[name].ndim))
    return ["row" if len(lengths) == 1 else f"{own}_axis_0", *others]


def _csr_parts(matrix: sparse.csr_array) -> tuple[dict[str, Any], dict[str, Array]]:
    shape = [int(size) for size in matrix.shape]
    attributes = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}
    indices, indptr = matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)
    return attributes, {"data": matrix.data, "indices": indices, "indptr": indptr}


def _string_parts(strings: pa.Array) -> tuple[dict[str, Any], dict[str, Array]]:
    # Concatenating gives buffers that start at the first string, whatever was sliced before.
    _, offsets, data = pa.concat_arrays([strings.cast(pa.large_string())]).buffers()
    ends = np.frombuffer(offsets, np.int64, len(strings) + 1)
    content = np.frombuffer(data, np.uint8, ends[-1])
    return {"encoding-type": "utf8"}, {"data": content, "offsets": ends}


@dataclass(frozen=True)
class ChunkedArray:
    """Reads rows of one stored array."""

    place: Place
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int

    @classmethod
    def open(cls, place: Place) -> Self:
        try:
            stored = json.loads(place.read(METADATA))
            shape, dtype = tuple(map(int, stored["shape"])), np.dtype(stored["data_type"])
            rows = int(stored["chunk_grid"]["configuration"]["chunk_shape"][0])
            is_ours = all(stored[key] == it for key, it in _layout(rows, shape, dtype).items())
        except (FileNotFoundError, NotADirectoryError):
            raise _damage(place / METADATA, "is missing") from None
        except (OSError, ValueError, LookupError, TypeError):
            is_ours = False
        if not is_ours or rows < 1 or dtype.kind not in "biuf":
            raise _damage(place / METADATA, "is damaged")
        return cls(place, shape, dtype.newbyteorder("<"), rows)

    def read_range(self, start: int, stop: int) -> Array:
        self._check_length(stop)
        first, last = start // self.chunk_rows, math.ceil(stop / self.chunk_rows)
        skipped = first * self.chunk_rows
        values = self._read_chunks(range(first, last if stop > start else first))
        values = values[start - skipped : stop - skipped]
        # A few rows must not keep their whole chunk in memory.
        return values.copy() if len(values) < self.chunk_rows else values

    def read_rows(self, rows: Array) -> Array:
        """Read these ascending rows, and keep no more of the chunks that hold them."""
        none = np.empty((0, *self.shape[1:]), self.dtype)
        return np.concatenate([none, *self.map_chunks(lambda values: values, rows)])

    def map_chunks(self, function: Callable[[Array], Result], rows: Array) -> list[Result]:
        """Call a function with each chunk's share of these ascending rows, fresh in the cache."""
        self._check_length(int(rows.max(initial=-1)) + 1)
        indices, starts = np.unique(rows // self.chunk_rows, return_index=True)
        edges = [*starts, len(rows)]

        def call(at: int) -> Result:
            own, chunk = rows[slice(*edges[at : at + 2])], self._read_chunks([indices[at]])
            is_whole = np.array_equal(own - own[0], np.arange(self.chunk_rows))
            return function(chunk if is_whole else chunk[own % self.chunk_rows])

        return self.place.for_each(call, range(len(indices)))

    def _check_length(self, rows: int) -> None:
        if rows > self.shape[0]:
            raise _damage(self.place / METADATA, "is damaged")

    def _read_chunks(self, indices: Sequence[int]) -> Array:
        values = np.empty((len(indices), self.chunk_rows, *self.shape[1:]), self.dtype)

        def fill(at: int) -> None:
            name, content = _chunk_name(indices[at], len(self.shape)), _bytes_of(values[at])
            checksum = bytearray(4)
            try:
                size = self.place.read_into(name, [content, checksum])
            except FileNotFoundError:
                raise _damage(self.place / name, "is missing") from None
            except OSError as error:
                raise _damage(self.place / name, f"cannot be read ({error.strerror})") from None
            if size != len(content) + len(checksum) or checksum != _checksum(content):
                raise _damage(self.place / name, "is damaged")

        self.place.for_each(fill, range(len(indices)))
        return values.reshape(len(indices) * self.chunk_rows, *self.shape[1:])


class Group:
    """Reads what `write_group` wrote. `rows`, where given, are ascending row numbers."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def array(self, name: str, rows: Array | None = None) -> Array:
        return _read(self._open(name), rows)

    def map_chunks(
        self, function: Callable[[Array], Result], name: str, rows: Array
    ) -> list[Result]:
        return self._open(name).map_chunks(function, rows)

    def matrix(self, name: str, dim: int, rows: Array | None = None) -> sparse.csr_array:
        indptr, (data, indices) = self._read_ragged(name, "indptr", ("data", "indices"), rows)
        # The compiled loops check no bounds. A negative index is a huge unsigned one.
        if len(indices) and indices.view(np.uint32).max() >= dim:
            raise DamagedError(f"{self.place / name} is damaged: a column is out of range.")
        return csr(data, indices, indptr, dim)

    def entries_in(self, name: str, columns: Array) -> tuple[Array, Array, Array]:
        """Return the row, column and value of a matrix's entries in a few columns, by row."""
        indices = self._open(f"{name}/indices")

        def search(start: int) -> tuple[Array, Array]:
            chunk = indices.read_range(start, min(start + indices.chunk_rows, indices.shape[0]))
            at = np.flatnonzero(np.isin(chunk, columns.astype(chunk.dtype), kind="sort"))
            return start + at, chunk[at]

        # A chunk at a time stays in the processor's cache.
        starts = range(0, max(indices.shape[0], 1), indices.chunk_rows)
        at, found = map(np.concatenate, zip(*self.place.for_each(search, starts), strict=True))
        rows = np.searchsorted(self.array(f"{name}/indptr"), at, side="right") - 1
        return rows, found, self._open(f"{name}/data").read_rows(at)

    def is_filled(self, name: str, rows: Array) -> Array:
        """Tell which rows of a matrix have any value, from its row pointers alone."""
        return np.asarray(np.diff(self.array(f"{name}/indptr"))[rows] > 0)

    def strings(self, name: str, rows: Array | None = None) -> pa.Array:
        offsets, (data,) = self._read_ragged(name, "offsets", ("data",), rows)
        buffers = pa.py_buffer(offsets), pa.py_buffer(data)
        return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)

    def _read_ragged(
        self, name: str, pointer: str, parts: tuple[str, ...], rows: Array | None
    ) -> tuple[Array, list[Array]]:
        """Read rows of varying length. Return their new offsets, and their values in each part."""
        offsets, *stored = self.place.together(
            partial(self.array, f"{name}/{pointer}"),
            *(partial(self._open, f"{name}/{part}") for part in parts),
        )
        rows = np.arange(len(offsets) - 1) if rows is None else rows
        lengths = offsets[rows + 1] - offsets[rows]
        new_offsets = np.concatenate([[0], np.cumsum(lengths)])
        if len(rows) == 0 or _is_scattered(rows):
            shifts = np.repeat(offsets[rows] - new_offsets[:-1], lengths)
            positions = shifts + np.arange(new_offsets[-1])
            return new_offsets, self.place.for_each(partial(_read, rows=positions), stored)
        offsets = offsets[rows[0] : rows[-1] + 2]
        span = int(offsets[0]), int(offsets[-1])
        values = self.place.for_each(lambda part: part.read_range(*span), stored)
        if len(offsets) == len(new_offsets):
            return new_offsets, values
        wanted = np.repeat(np.isin(np.arange(rows[0], rows[-1] + 1), rows), np.diff(offsets))
        return new_offsets, [part[wanted] for part in values]

    def _open(self, name: str) -> ChunkedArray:
        try:
            place = self.place / name
            return _open_once(place) if place.has_latency else ChunkedArray.open(place)
        except DamagedError:
            if self.place.exists():
                raise
        raise DamagedError(f"{self.place} is missing, or this machine cannot see it.")


# A group never changes and its name is never used again, so its arrays' shapes can be remembered.
_open_once = lru_cache(maxsize=2**14)(ChunkedArray.open)


def forget_metadata() -> None:
    """Make this process read each array's metadata again, so that it would see damage there."""
    _open_once.cache_clear()


def _read(stored: ChunkedArray, rows: Array | None) -> Array:
    if rows is None:
        return stored.read_range(0, stored.shape[0])
    if len(rows) == 0 or _is_scattered(rows):
        return stored.read_rows(rows)
    block = stored.read_range(int(rows[0]), int(rows[-1]) + 1)
    return block if len(block) == len(rows) else block[rows - rows[0]]


def _is_scattered(rows: Array) -> bool:
    """Tell whether picking these rows costs less than reading all from the first to the last."""
    return bool(rows[-1] - rows[0] > 16 * len(rows))


def encode_array(values: Array, dimensions: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """Yield the name of each stored object of an array, and the buffers that make it up."""
    # The last chunk is padded, so the rows are spread evenly over the chunks.
    rows = max(math.ceil(len(values) / max(math.ceil(values.nbytes / _CHUNK_BYTES), 1)), 1)
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": values.shape,
        "dimension_names": dimensions[: values.ndim],
        "data_type": values.dtype.name,
        "fill_value": values.dtype.type(0).item(),
        **_layout(rows, values.shape, values.dtype),
    }
    yield METADATA, [json.dumps(metadata).encode()]
    for index, start in enumerate(range(0, len(values), rows)):
        chunk = values[start : start + rows]
        if len(chunk) < rows:
            chunk = np.pad(chunk, [(0, rows - len(chunk))] + [(0, 0)] * (values.ndim - 1))
        content = _bytes_of(np.ascontiguousarray(chunk, values.dtype.newbyteorder("<")))
        yield _chunk_name(index, values.ndim), [content, _checksum(content)]


def _layout(rows: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    order = {"configuration": {"endian": "little"}} if dtype.itemsize > 1 else {}
    return {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [rows, *shape[1:]]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [{"name": "bytes", **order}, {"name": "crc32c"}],
    }


def _chunk_name(index: int, axes: int) -> str:
    return f"c.{index}" + ".0" * (axes - 1)


def _bytes_of(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


def _checksum(content: Array) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(4, "little")


def _damage(place: Place, problem: str) -> DamagedError:
    return DamagedError(f"{place} {problem}; restore it, or make it again.")
