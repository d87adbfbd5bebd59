"""Hashes records as their file has them, and holds back from parsing those that the corpus has.

This is the reading task's part of `recognise`.
"""

import pickle
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from dpu.method.core.rows import Array
from dpu.pages.page import hash64

_RECORDS_PER_CANCEL_CHECK = 2**14


class KnownRows:
    """Stored rows, which a task looks up by `key`: their raw hash XOR the key of their file."""

    def __init__(self, table: pa.Table) -> None:
        order = np.argsort(keys := table["key"].to_numpy())
        self._keys, self.rows = keys[order], table.select(["segment", "row"]).take(order)
        self._is_taken = np.zeros(len(keys), bool)

    def take(self, keys: Array) -> tuple[Array, Array]:
        """Return the indices of the keys that have a row, and of those rows.

        A row is given only once, so a second copy of its record is parsed.
        """
        at = np.searchsorted(self._keys[:-1], keys)
        found = np.flatnonzero((self._keys[at] == keys) & ~self._is_taken[at])
        if len(found) > 1:
            found = found[np.sort(np.unique(at[found], return_index=True)[1])]
        self._is_taken[at[found]] = True
        return found, at[found]


class Sieve:
    """The `RecordSieve` of one piece of a file. `known` is None if no record can be recognised."""

    def __init__(
        self, source: str, seed: int, known: KnownRows | None, check_open: Callable[[], None]
    ) -> None:
        self.source, self._file_key = source, np.uint64(hash64(source))
        self._seed, self._known = seed, known
        self._check_open, self._unchecked = check_open, 0
        self._hashes: dict[int, int] = {}  # of the records that were sifted last, by position
        self._positions, self._rows = array("q"), array("q")  # of those that were recognised

    def unknown(self, positions: Sequence[int], records: Iterable[bytes | memoryview]) -> Array:
        hashes = list(map(xxh3_64_intdigest, records, repeat(self._seed)))
        self._hashes = dict(zip(positions, hashes, strict=True))
        is_unknown = np.ones(len(hashes), bool)
        if self._known is None:
            return is_unknown
        found, rows = self._known.take(np.array(hashes, np.uint64) ^ self._file_key)
        is_unknown[found] = False
        self._positions.extend(map(positions.__getitem__, found.tolist()))
        self._rows.extend(rows.tolist())
        # A task notices that it was cancelled as outcomes come, and these records give none.
        self._unchecked += len(found)
        if self._unchecked >= _RECORDS_PER_CANCEL_CHECK:
            self._check_open()
            self._unchecked = 0
        return is_unknown

    def knows_each(self, positions: Sequence[int], records: Iterable[object]) -> list[bool]:
        # Pickling is the quickest way to bytes that differ for any two values. They are not kept.
        return list((~self.unknown(positions, map(pickle.dumps, records, repeat(5)))).tolist())

    def hashes_at(self, positions: Iterable[int]) -> Iterator[int]:
        """Give the raw hashes of records that were just parsed, or 0 if they were not sifted."""
        return map(self._hashes.get, positions, repeat(0))

    def pop_recognised(self, until: int | None) -> pa.Table | None:
        """Tabulate and forget the records that were recognised, up to a position or else all."""
        count = len(self._positions) if until is None else bisect_right(self._positions, until)
        if not (count and self._known):
            return None
        table = self._known.rows.take(np.array(self._rows[:count]))
        table = table.append_column("file", pa.array(np.full(count, self._file_key)))
        table = table.append_column("position", pa.array(np.array(self._positions[:count])))
        del self._positions[:count], self._rows[:count]
        return table
