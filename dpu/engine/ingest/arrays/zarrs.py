"""Opens a user's own zarr arrays, of either zarr format. Tasks read their rows in place."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from obstore.exceptions import BaseError

from dpu.engine.ingest.arrays.columns import Block, Matrix, table_of
from dpu.errors import InputError, StorageError, listed
from dpu.io import object_store
from dpu.io.addresses import is_remote
from dpu.io.place import place_at
from dpu.io.stream import FileStatus
from dpu.pages.arrays.blocks import as_rows
from dpu.pages.arrays.numpy_files import check_matrix
from dpu.pages.page import utf8
from dpu.pages.readers.files import file_status
from dpu.store import commits
from dpu.store.corpus.manifest import View

if TYPE_CHECKING:
    import zarr

Result = TypeVar("Result")


def is_array(address: str) -> bool:
    """Whether there is a zarr array at an address. A group is refused, unless it is dpu's own."""
    try:
        place = place_at(address)
        is_marked = any(place.for_each(place.has, ("zarr.json", ".zarray", ".zgroup")))
        if not is_marked or commits.kind_of(place):
            return False
    except (InputError, OSError):  # It may still be a folder of pages, whose reader will say more.
        return False
    _open(address)
    return True


def status_of_all(address: str) -> FileStatus:
    """Return one status for all of an array's files, since writing a chunk leaves the metadata."""
    if is_remote(address):
        found = object_store.walk(address)
    else:
        paths = (path for path in Path(address).rglob("*") if not path.is_dir())
        found = ((str(path.relative_to(address)), file_status(str(path))) for path in paths)
    size = marks = 0
    for name, status in found:
        size += status.size
        marks ^= xxhash.xxh3_64_intdigest(utf8(f"{name} {status.fingerprint}"))
    return FileStatus(size, f"{marks:016x}")


def matrix_at(where: "str | zarr.Array[Any]", source: str) -> Matrix:
    array = _open(where)
    check_matrix(array.shape, array.dtype, source)
    block = _ZarrBlock(array.shape[0], 4 * math.prod(array.shape), where, source)
    return Matrix(source, [block], View(kind="dense", dim=array.shape[1]), has_fill=True)


@dataclass(frozen=True)
class _ZarrBlock(Block):
    where: "str | zarr.Array[Any]"
    source: str

    def read(self, start: int, stop: int) -> pa.Table:
        array = _open(self.where)
        block = _read(self.source, lambda: np.asarray(array[start:stop]))
        for fill in _fill_values(array):
            if (is_unwritten := (block == fill).all(axis=1)).any():
                block = np.where(is_unwritten[:, None], np.float32("nan"), block)
        return table_of(as_rows(block, "dense", self.source, start))


def _fill_values(array: "zarr.Array[Any]") -> list[Any]:
    """Return the values that mark an unwritten row. A lone zero is more likely a measurement."""
    marked: Any = array.attrs.get("_FillValue")
    if isinstance(marked, str):  # xarray writes a float as its bytes.
        marked = _read("_FillValue", lambda: np.frombuffer(base64.b64decode(marked), "<f8")[0])
    fills = [array.fill_value] if array.fill_value or array.shape[1] > 1 else []
    return [np.asarray(it).astype(array.dtype) for it in (*fills, marked) if it is not None]


def _open(where: "str | zarr.Array[Any]") -> "zarr.Array[Any]":
    if not isinstance(where, str):
        return where
    # Every ingest asks whether its sources are zarr arrays, and few should pay for this import.
    import zarr.storage

    store = zarr.storage.ObjectStore(place_at(where).objects(), read_only=True)
    node = _read(where, lambda: zarr.open(store, mode="r"))
    if isinstance(node, zarr.Array):
        return node
    names = _read(where, lambda: sorted(islice(node.keys(), 100)))
    raise InputError(f"{where} is a zarr group with {listed(names)}; give the path of an array.")


def _read(source: str, action: Callable[[], Result]) -> Result:
    try:
        return action()
    except BaseError as error:
        reason = object_store.diagnose(error).reason
    except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot read {source} as zarr: {str(error).rstrip('.')}.") from None
    # Outside the handler, or Dask would send obstore's error along, and the server's answer in it.
    raise StorageError(f"Cannot read {source}: {reason}.")
