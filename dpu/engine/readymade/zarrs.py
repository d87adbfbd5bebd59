"""A user's own zarr arrays, of either zarr format. Tasks read their rows in place."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
import zarr
from obstore.exceptions import BaseError
from zarr.storage import ObjectStore

from dpu.engine.matrices import as_rows
from dpu.engine.readymade.columns import Matrix, table_of
from dpu.errors import DpuError, InputError, StorageError, listed
from dpu.pages.arrays.npy import check_matrix
from dpu.remote import buckets
from dpu.store import commits
from dpu.store.corpus import View
from dpu.store.place import Place


def is_there(address: str) -> bool:
    """Whether there is an array. A group is refused, unless it is dpu's own."""
    try:
        place = Place.at(address)
        if not any(map(place.has, ("zarr.json", ".zarray", ".zgroup"))) or commits.kind_of(place):
            return False
    except (InputError, OSError):  # It may still be a folder of pages, whose reader will say more.
        return False
    _opened(address)
    return True


def fingerprint(address: str) -> str:
    """Of every chunk, since writing one leaves the metadata as it was."""
    total = 0
    with buckets.reaching(address):
        for batch in Place.at(address).objects().list(chunk_size=1000):
            for each in batch:
                mark = f"{each['path']} {each['size']} {each['e_tag'] or each['last_modified']}"
                total ^= xxhash.xxh3_64_intdigest(mark.encode())
    return f"{total:016x}"


def matrix_at(where: "str | zarr.Array[Any]", source: str) -> Matrix:
    array = _opened(where)
    check_matrix(array.shape, array.dtype, source)
    piece = _Zarr(where, source, array.shape[0], 4 * math.prod(array.shape))
    return Matrix(source, [piece], View(kind="dense", dim=array.shape[1]))


@dataclass(frozen=True)
class _Zarr:
    where: "str | zarr.Array[Any]"
    source: str
    rows: int
    size: int

    def read(self, start: int, stop: int) -> pa.Table:
        with _reading(self.source):
            block = np.asarray(_opened(self.where)[start:stop])
        return table_of(as_rows(block, "dense", self.source, start))


def _opened(where: "str | zarr.Array[Any]") -> "zarr.Array[Any]":
    if not isinstance(where, str):
        return where
    with _reading(where):
        node = zarr.open(ObjectStore(Place.at(where).objects(), read_only=True), mode="r")
        if isinstance(node, zarr.Array):
            return node
        names = sorted(islice(node.keys(), 100))
    raise InputError(f"{where} is a zarr group with {listed(names)}; give the path of an array.")


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except DpuError:
        raise
    except BaseError as error:
        raise StorageError(f"Cannot read {source}: {buckets.reason_of(error)}.") from None
    except (OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot read {source} as zarr: {str(error).rstrip('.')}.") from None
