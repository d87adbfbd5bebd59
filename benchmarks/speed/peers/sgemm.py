"""The most float32 operations a second that BLAS keeps up on both cores at once."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed.peers.common import CORES, on_both_cores

_SHAPES = ((512, 384, 1024), (2048, 384, 1024), (2048, 2048, 2048))


def run(seconds: float) -> dict[str, float]:
    """The best of a few shapes, each for `seconds`."""
    rates = (sum(on_both_cores(_rate, [(shape, seconds)] * CORES)) for shape in _SHAPES)
    return {"flops": max(rates)}


def _rate(task: tuple[tuple[int, int, int], float]) -> float:
    (rows, inner, columns), seconds = task
    rng, out = np.random.default_rng(0), np.empty((rows, columns), np.float32)
    left, right = rng.random((rows, inner), np.float32), rng.random((inner, columns), np.float32)
    with threadpool_limits(1):
        np.matmul(left, right, out=out)
        products, started = 0, time.perf_counter()
        while (spent := time.perf_counter() - started) < seconds:
            np.matmul(left, right, out=out)
            products += 1
    return 2 * rows * inner * columns * products / spent
