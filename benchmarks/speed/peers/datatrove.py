"""datatrove's WARC reader, default extractor and fastText filter, with a task for each core."""

# mypy: disable-error-code="import-not-found, import-untyped"
import tempfile
from collections.abc import Iterable
from functools import partial
from typing import Any

# Imported here, the forked tasks have it at once, and its cost is not multiplied with the subset.
import trafilatura  # noqa: F401
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.readers import WarcReader
from huggingface_hub import constants

from benchmarks.speed.peers.common import CORES, write_scores

# It names one build of fastText. Ours is another, the same that the other peers use.
FastTextClassifierFilter._requires_dependencies = [("fasttext", "fasttext-numpy2"), "fasteners"]


def run(sources: str, model: str, out: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        constants.HF_ASSETS_CACHE = folder  # It keeps a copy of the model, by its name alone.
        # Every page passes the filter, so that the scores can be checked. None is written out.
        keep = FastTextClassifierFilter(model, keep_labels=("1", 0.0), newline_replacement=" ")
        steps: list[Any] = [WarcReader(sources), Trafilatura(), keep, partial(_note, out)]
        LocalPipelineExecutor(steps, tasks=CORES, logging_dir=folder, start_method="fork").run()


def _note(out: str, documents: Iterable[Any], rank: int, world_size: int) -> None:
    notes = [(each.metadata["url"], each.metadata["__label__1"]) for each in documents]
    write_scores(out, str(rank), *zip(*notes, strict=True))
