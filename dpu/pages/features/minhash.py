"""MinHash signatures of texts, by which near duplicates are found without comparing all pairs.

A text is the set of its runs of five terms, its shingles. Two texts agree in each of 128 minimum
hashes with a chance of their Jaccard similarity. A signature has two parts:

- 16 *bands*, each a hash of 8 minima. Texts that share a band are candidates, as 99.4% of pairs
  with a similarity of 0.85 do.
- A *sketch* of two bits from each minimum, which confirms a candidate. Without it, a page among
  thousands from one template would match one of them by chance.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpu.method.core.compiled import OutMatrix, Vector, compiled
from dpu.method.core.rows import Array
from dpu.pages.columns import pack_texts, text_buffers
from dpu.pages.features.tokens import character_tables, hash_terms

SHINGLE_TERMS = 5
BANDS, _BAND_HASHES = 16, 8
SKETCH_WORDS = 4
MIN_SIMILARITY = 0.75  # The sketch's estimate has a standard deviation of about 0.045 here.
_HASHES = BANDS * _BAND_HASHES
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_LOW_BITS = np.uint64(0x5555555555555555)


def signatures(texts: Sequence[bytes]) -> Array:
    """Return each text's bands and then its sketch, in uint64. One without terms gets zeros."""
    out = np.zeros((len(texts), BANDS + SKETCH_WORDS), np.uint64)
    terms = np.empty((3, max(map(len, texts), default=0) // 2 + 2), np.uint64)
    _signatures(*text_buffers(pack_texts(texts)), *character_tables(), terms, out)
    return out


def are_near(sketches: Array, others: Array) -> Array:
    """Tell for pairs of sketches whether their texts seem to have MIN_SIMILARITY or more."""
    changed = sketches ^ others
    unequal = np.bitwise_count((changed | changed >> np.uint64(1)) & _LOW_BITS).sum(axis=-1)
    # Two bits of unequal minima are equal one time in four.
    return np.asarray(unequal <= 0.75 * (1 - MIN_SIMILARITY) * _HASHES)


@compiled
def _signatures(
    text: Vector[np.uint8],
    offsets: Vector[np.int64],
    kinds: Vector[np.uint8],
    multipliers: Vector[np.uint64],
    addends: Vector[np.uint64],
    terms: OutMatrix[np.uint64],
    out: OutMatrix[np.uint64],
) -> None:
    # Each hash function is a * x + b in 32 bits, which vectorises.
    slopes, intercepts = np.empty(_HASHES, np.uint32), np.empty(_HASHES, np.uint32)
    minima = np.empty(_HASHES, np.uint32)
    for at in range(_HASHES):
        drawn = _mix(np.uint64(at + 1))
        slopes[at], intercepts[at] = drawn | np.uint64(1), drawn >> np.uint64(32)
    for row in range(len(out)):
        first, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        count: Any = np.int64(hash_terms(text, first, end, kinds, multipliers, addends, terms))
        if not count:
            continue
        minima[:] = 2**32 - 1
        for start in range(max(count - SHINGLE_TERMS + 1, 1)):
            shingle = np.uint64(0)
            for term in range(start, min(start + SHINGLE_TERMS, count)):
                shingle = _mix(shingle + terms[0, term])
            short = np.uint32(shingle)
            for at in range(_HASHES):
                minima[at] = min(minima[at], np.uint32(slopes[at] * short + intercepts[at]))
        for at in range(_HASHES):
            band, word = at // _BAND_HASHES, BANDS + at // 32
            mixed = _mix(np.uint64(minima[at]) + np.uint64(at << 32))
            out[row, band] += mixed
            out[row, word] |= (mixed >> np.uint64(62)) << np.uint64(2 * (at % 32))


@compiled
def _mix(value: np.uint64) -> np.uint64:
    value = (value ^ (value >> np.uint64(32))) * _MULTIPLIER
    value = (value ^ (value >> np.uint64(32))) * _MULTIPLIER
    return value ^ (value >> np.uint64(32))
