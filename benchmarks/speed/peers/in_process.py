"""`load_model().score` and fastText's `predict` on the same strings, in turn, on one core."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import islice, product

import orjson

import dpu
from benchmarks.speed.peers.common import files_of

_TEXTS, _REPEATS = 5000, 7


def run(sources: str, model: str, fasttext_model: str | None) -> dict[str, float]:
    """Return the median seconds a text, by scorer and size of batch."""
    with files_of(sources)[0].open("rb") as lines:
        texts = [orjson.loads(line)["text"].replace("\n", " ") for line in islice(lines, _TEXTS)]
    scorers: dict[str, Callable[[list[str]], object]] = {
        "dpu": dpu.load_model(model).score,
        "encoding": lambda batch: list(map(str.encode, batch)),  # to UTF-8, which both must do
    }
    if fasttext_model:
        from fasttext import load_model

        scorers["fasttext"] = load_model(fasttext_model).predict
    seconds = defaultdict(list)
    for _, size, name in product(range(_REPEATS), (1000, 1), scorers):
        started = time.perf_counter()
        for start in range(0, len(texts), size):
            scorers[name](texts[start : start + size])
        seconds[f"{name} {size}"].append((time.perf_counter() - started) / len(texts))
    return {name: statistics.median(each) for name, each in seconds.items()}
