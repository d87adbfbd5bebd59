"""The rows of one view, in memory.

A sparse view is a CSR array of uint16 counts or float32 values, and a page that lacks it is an
empty row. A dense view is a 2-D float32 array, and a page that lacks it is a row of NaN.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import xxhash
from scipy import sparse

Array: TypeAlias = npt.NDArray[Any]
Rows: TypeAlias = Array | sparse.csr_array


def csr(data: Array, indices: Array, indptr: Array, dim: int) -> sparse.csr_array:
    """Wrap CSR parts without copying the large ones, which SciPy does if index types differ."""
    parts = (data, indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False))
    return sparse.csr_array(parts, shape=(len(indptr) - 1, dim))


def present(rows: Rows) -> Array:
    """Tell which rows have the view."""
    if isinstance(rows, np.ndarray):
        return np.asarray(~np.isnan(rows[:, 0]))
    return np.asarray(rows.indptr[1:] > rows.indptr[:-1])


def row_bytes(rows: Rows) -> Array:
    if isinstance(rows, np.ndarray):
        return np.full(len(rows), 4 * rows.shape[1])
    return np.asarray(8 * np.diff(rows.indptr).astype(np.int64))  # an index and a scaled value


def absent(count: int, dim: int, *, is_sparse: bool) -> Rows:
    """Make rows for pages that all lack the view."""
    if is_sparse:
        return sparse.csr_array((count, dim), dtype=np.uint16)
    return np.full((count, dim), np.nan, np.float32)


def stack(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return sparse.vstack(parts, format="csr")


def row_hashes(views: Sequence[Rows]) -> Array:
    """Hash each row over all views. This loops in Python, so it is for samples only."""
    hashes = [0] * views[0].shape[0]
    for view in views:
        for row, before in enumerate(hashes):
            if isinstance(view, np.ndarray):
                content = b"" if np.isnan(view[row, 0]) else (view[row] + 0).tobytes()  # -0 is 0
            else:
                span = slice(view.indptr[row], view.indptr[row + 1])
                content = view.indices[span].astype(np.int32).tobytes() + view.data[span].tobytes()
            hashes[row] = xxhash.xxh3_64_intdigest(content, before)
    return np.array(hashes, np.uint64)
