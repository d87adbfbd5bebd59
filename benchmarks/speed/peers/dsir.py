"""DSIR's fit and importance weights, with its defaults. Nothing is resampled or sorted."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from data_selection import HashedNgramDSIR

from benchmarks.speed.peers.common import CORES, files_of, write_scores


def run(sources: str, seed_pages: str, ngrams: int, out: str) -> dict[str, float]:
    """`seconds` is that of the weights alone, since the fit does not grow with the corpus."""
    paths = [str(path) for path in files_of(sources)]
    readers = {"raw_load_dataset_fn": _read, "target_load_dataset_fn": _read}
    with tempfile.TemporaryDirectory() as folder:
        model = HashedNgramDSIR(paths, [seed_pages], folder, num_proc=CORES, **readers)
        model.fit_importance_estimator(ngrams)
        started = time.perf_counter()
        model.compute_importance_weights()
        seconds = time.perf_counter() - started
        for number, path in enumerate(paths):
            weights = np.load(model.log_importance_weights_dir / f"{number}.npy")
            lengths = np.load(model.perexample_metadata_dir / f"{number}.npy")
            write_scores(out, str(number), [page["id"] for page in _read(path)], weights / lengths)
    return {"seconds": seconds}


def _read(path: str) -> Iterator[Any]:
    with Path(path).open("rb") as lines:
        yield from map(orjson.loads, lines)
