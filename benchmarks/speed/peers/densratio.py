"""densratio's uLSIF on dense rows: its fit, with a kernel on each seed, and then its ratios."""

import time
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.peers.ratio import SAMPLE_ROWS, fit_ulsif
from benchmarks.speed.peers.common import on_both_cores, write_scores

_BLOCK = 1000  # It makes a temporary of this size for each centre, which should stay in cache.
_fitted: list[Any] = []  # It cannot be pickled, so the processes inherit it.


def run(array: str, seeds: list[int], last: int, out: str) -> dict[str, float]:
    """`seconds` is that of the ratios alone, for the last rows."""
    rows, started = np.load(array, mmap_mode="r"), time.perf_counter()
    sample = np.random.default_rng(0).choice(len(rows), SAMPLE_ROWS, replace=False)
    _fitted.append(fit_ulsif(rows[seeds], rows[sample]))
    fitted, first = time.perf_counter(), len(rows) - last
    ratios = on_both_cores(partial(_ratios, array), range(first, len(rows), _BLOCK))
    seconds = time.perf_counter() - fitted
    write_scores(out, "scores", np.arange(first, len(rows)), np.concatenate(ratios))
    return {"fit_seconds": fitted - started, "seconds": seconds, "centres": len(seeds)}


def _ratios(array: str, start: int) -> Any:
    block = np.array(np.load(array, mmap_mode="r")[start : start + _BLOCK])
    with threadpool_limits(1):
        return _fitted[0].compute_density_ratio(block)
