"""fastText's prediction alone, with a model that was trained beforehand. Nothing is sorted."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from fasttext import load_model

from benchmarks.speed.peers.common import files_of, on_both_cores, write_scores

_BATCH_BYTES = 2**20
_models: dict[str, Any] = {}  # Loaded before the fork, so that both processes share one copy.


def run(sources: str, model: str, out: str) -> dict[str, float]:
    """`seconds` leaves out loading the model."""
    _models[model] = load_model(model)
    started = time.perf_counter()
    on_both_cores(partial(_predict, model, out), files_of(sources))
    return {"seconds": time.perf_counter() - started}


def _predict(model: str, out: str, path: Path) -> None:
    ids: list[str] = []
    scores: list[float] = []
    with path.open("rb", buffering=_BATCH_BYTES) as file:
        while pages := list(map(orjson.loads, file.readlines(_BATCH_BYTES))):
            # No tokeniser or lower-casing, which in Python would cost as much as the prediction.
            lines = [page["text"].replace("\n", " ") for page in pages]
            labels, chances = _models[model].predict(lines)
            ids += [page["id"] for page in pages]
            scores += [
                float(chance[0]) if label[0] == "__label__1" else 1 - float(chance[0])
                for label, chance in zip(labels, chances, strict=True)
            ]
    write_scores(out, path.stem, ids, scores)
