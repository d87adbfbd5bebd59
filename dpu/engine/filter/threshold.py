"""Finds the score above which a given fraction of the pages lies, in a first pass over the sources.

Small sources are scored whole, and the threshold is exact. Of large ones, a random sample of the
pieces is. Each piece's scores wait in a file, and no task holds more than a few of those.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np
import scipy

from dpu.engine.filter.plan import Piece
from dpu.engine.filter.stream import ScoredStream
from dpu.engine.runtime.executor import Cluster
from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.pages.page import hash64
from dpu.store.filtered import FilterOutput, Threshold, digest

# A sample has at least this many pieces, and this many bytes as they are stored.
SAMPLE_PIECES, SAMPLE_BYTES = 100, 8 * 2**30
_DIGIT_BITS = 16
_REQUESTS_AT_ONCE = 16
_SIGN = np.uint64(1 << 63)


def find_threshold(
    cluster: Cluster,
    pieces: Sequence[Piece],
    stream: ScoredStream,
    output: FilterOutput,
    fraction: float,
) -> Threshold:
    """Return the threshold, from an earlier attempt if that had the same sample."""
    sample = draw_sample(pieces)
    names = [digest(it.name, it.source, it.fingerprint, stream.deletions.digest) for it in sample]
    if known := output.read_threshold(key := digest(*names)):
        return known
    shared = {"stream": cluster.share(stream), "to": output.scores}
    cluster.map("Scoring for the cut", _store_scores, [*zip(sample, names, strict=True)], **shared)
    task = cluster.submit(_cut, output.scores, names, fraction, len(sample) / len(pieces))
    score, error = cluster.gather("Finding the cut", [task])[0]
    output.write_threshold(threshold := Threshold(sample=key, score=score, error=error))
    return threshold


def draw_sample(pieces: Sequence[Piece]) -> list[Piece]:
    """Draw by the hashes of names, so that adding or removing a file seldom changes the sample."""
    order = sorted(pieces, key=lambda piece: hash64(piece.name))
    enough = int(np.searchsorted(np.cumsum([piece.size for piece in order]), SAMPLE_BYTES)) + 1
    return order[: max(enough, SAMPLE_PIECES)]


def _store_scores(item: tuple[Piece, str], stream: ScoredStream, to: Place) -> None:
    piece, name = item
    if not to.has(name):
        scores = [batch.scores for batch in stream.batches(piece, set())]
        to.commit(name, np.concatenate(scores).astype("<f8").tobytes())


def _cut(
    folder: Place, names: Sequence[str], fraction: float, sampled_share: float
) -> tuple[float | None, float]:
    """Return the threshold, or None to keep all, and the error in the share that it keeps."""

    def each_piece() -> Iterator[Array]:
        step = _REQUESTS_AT_ONCE if folder.has_latency else 1
        for start in range(0, len(names), step):
            for content in folder.for_each(folder.read, names[start : start + step]):
                yield np.frombuffer(content, "<f8")

    sizes = np.array(list(map(len, each_piece())))
    if not sizes.any():
        return None, float(sampled_share < 1)
    last = _nth_highest(each_piece, math.ceil(Fraction(str(fraction)) * int(sizes.sum())))
    sides = [((it >= last).sum(), it[it < last].max(initial=-np.inf)) for it in each_piece()]
    kept, below = map(np.array, zip(*sides, strict=True))
    # Halfway to the next score, so that a machine which rounds otherwise keeps the same pages.
    middle = max((last + below.max()) / 2, np.nextafter(below.max(), np.inf))
    threshold = float(middle) if np.isfinite(below.max()) else None
    return threshold, _sampling_error(kept, sizes, sampled_share)


def _nth_highest(each_piece: Callable[[], Iterator[Array]], count: int) -> float:
    """Select by radix: each pass over the scores settles 16 more bits of the answer."""
    found = np.uint64(0)
    for shift in map(np.uint64, range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS)):
        counts = np.zeros(2**_DIGIT_BITS, np.int64)
        for scores in each_piece():
            keys = _sort_keys(scores.view(np.uint64))
            digits = (keys[keys >= found] - found) >> shift
            np.add.at(counts, digits[digits < len(counts)].astype(np.intp), 1)
        digit = int(np.searchsorted(np.cumsum(counts), count))
        count -= int(counts[:digit].sum())
        found += np.uint64(digit) << shift
    return float(_sort_keys(np.array([found])).view(np.float64)[0])


def _sort_keys(bits: Array) -> Array:
    """Map the bits of floats to integers that rise as the floats fall. It is its own inverse."""
    return np.where(bits & _SIGN, bits, ~bits ^ _SIGN)


def _sampling_error(kept: Array, sizes: Array, sampled_share: float) -> float:
    """Return half the 95% interval of a share that is estimated from a sample of whole pieces.

    A file's pages are alike, so the variance is that among pieces (Cochran's ratio estimator).
    """
    if sampled_share == 1:
        return 0.0
    residuals, count = kept - sizes * kept.sum() / sizes.sum(), len(sizes)
    variance = (1 - sampled_share) * count * residuals.var(ddof=1) / sizes.sum() ** 2
    return float(scipy.special.stdtrit(count - 1, 0.975) * np.sqrt(variance))
