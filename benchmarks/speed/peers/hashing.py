"""HashingVectorizer, TF-IDF and logistic regression on Dask, from JSON Lines to a sorted ranking.

The first pass only parses, to find the seeds and a sample. Each page is vectorised once.
"""

import random
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from dask.bytes.core import read_bytes
from dask.delayed import delayed
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.speed.peers.common import CORES, files_of

_SAMPLE = 10_000
_VECTORIZER = HashingVectorizer(n_features=2**20, alternate_sign=False, norm=None, dtype=np.float32)


def run(sources: str, seeds: str, pages: int, out: str) -> None:
    paths = [str(path) for path in files_of(sources)]
    by_file = read_bytes(paths, delimiter=b"\n", blocksize="32 MiB", sample=False)[1]
    blocks = [block for file in by_file for block in file]
    wanted = frozenset(Path(seeds).read_text().split())
    local: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=CORES, threads_per_worker=1, **local) as it, Client(it) as client:
        drawn = [delayed(_draw)(block, wanted, min(_SAMPLE / pages, 0.5)) for block in blocks]
        model = client.compute(delayed(_fit)(drawn))
        model.result()  # Otherwise Dask would hold each block for the second pass.
        tables = client.gather(client.compute([delayed(_score)(block, model) for block in blocks]))
    ranked = pa.concat_tables(tables).sort_by([("score", "descending")])
    pq.write_table(ranked, Path(out, "ranked.parquet"))


def _pages(block: bytes) -> list[dict[str, str]]:
    return [orjson.loads(line) for line in block.split(b"\n") if line]


def _draw(block: bytes, seeds: frozenset[str], share: float) -> tuple[Any, list[bool]]:
    rng = random.Random(len(block))
    kept = [page for page in _pages(block) if page["url"] in seeds or rng.random() < share]
    # It refuses an empty list, which the last block of a file may give.
    counts = _VECTORIZER.transform(["", *(page["text"] for page in kept)])[1:]
    return counts, [page["url"] in seeds for page in kept]


def _fit(drawn: list[tuple[Any, list[bool]]]) -> Any:
    counts, is_seed = zip(*drawn, strict=True)
    regression = LogisticRegression(class_weight="balanced", solver="liblinear", dual=True)
    model = make_pipeline(TfidfTransformer(sublinear_tf=True), regression)
    return model.fit(sparse.vstack(counts), [each for block in is_seed for each in block])


def _score(block: bytes, model: Any) -> pa.Table:
    pages = _pages(block)
    scores = model.decision_function(_VECTORIZER.transform(["", *(p["text"] for p in pages)]))[1:]
    strings = {key: pa.array([page[key] for page in pages], pa.string()) for key in ("id", "url")}
    return pa.table({**strings, "score": scores})
