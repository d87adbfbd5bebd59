"""Applies a run's stored models to the rows of a segment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from dpu.io.place import Place
from dpu.method.core.model import combine
from dpu.method.core.rows import Array, Rows
from dpu.store.corpus.manifest import View
from dpu.store.corpus.segments import Segment
from dpu.store.model import Model, read_model
from dpu.store.model_manifest import ModelManifest, open_model
from dpu.store.ranking.runs import model_folder

MODEL_BYTES = 320 * 2**20  # A worker holds at most this much of models at once.
_BYTES_PER_BUCKET = 8  # A sparse view's look-up table has an entry for each hash bucket.


def group_by_memory(run: Place, seed_sets: Sequence[str]) -> list[tuple[str, ...]]:
    """Group the seed sets so that each group's models fit in a worker's memory together."""
    groups: list[tuple[str, ...]] = []
    room = 0
    for name in seed_sets:
        place, manifest = open_model(model_folder(run, name))
        buckets = sum(view.dim for view in manifest.views.values() if view.kind == "sparse")
        if (size := sum(place.sizes()) + _BYTES_PER_BUCKET * buckets) > room:
            groups.append(())
            room = MODEL_BYTES
        groups[-1], room = (*groups[-1], name), room - size
    return groups


@lru_cache(maxsize=1)
def load_scorers(models: tuple[Place, ...], corpus_identity: str) -> list["Scorer"]:
    """Read models, and keep them for the worker's next task: a run's models never change."""
    return [
        Scorer(manifest, read_model(place, manifest), corpus_identity)
        for place, manifest in map(open_model, models)
    ]


def score_views(
    scorers: Sequence["Scorer"], segment: Segment, rows: Array
) -> list[dict[str, Array]]:
    """Return each model's scores by view. A view is read once, however many models use it."""
    views: dict[str, View] = {n: v for each in scorers for n, v in each.manifest.views.items()}

    def score(name: str) -> dict[Scorer, Array]:
        ratios = {it: it.model.ratios[name] for it in scorers if name in it.model.ratios}

        def evaluate(values: Rows) -> Array:
            return np.column_stack([ratio.evaluate(values) for ratio in ratios.values()])

        scores = segment.map_view(evaluate, name, views[name], rows)
        return dict(zip(ratios, np.ascontiguousarray(scores.T), strict=True))

    by_view = dict(zip(sorted(views), segment.corpus.for_each(score, sorted(views)), strict=True))
    return [{name: of[it] for name, of in by_view.items() if it in of} for it in scorers]


@dataclass(frozen=True, eq=False)
class Scorer:
    """One model, applied to the corpus that has `corpus_identity`."""

    manifest: ModelManifest
    model: Model
    corpus_identity: str

    def score(self, by_view: Mapping[str, Array]) -> Array:
        weights = [self.model.ratios[name].weight for name in by_view]
        return combine(list(by_view.values()), weights, self.model.damping)

    def flags(self, segment: Segment, rows: Array) -> dict[str, Array]:
        lists = {"is_seed": "seeds", "is_excluded": "excluded"}
        return {flag: self._is_listed(name, segment, rows) for flag, name in lists.items()}

    def columns(self, by_view: Mapping[str, Array], flags: Mapping[str, Array]) -> dict[str, Any]:
        """Return the columns of the ranking that depend on the model."""
        score, calibration = self.score(by_view), self.model.calibration
        unknown = pa.nulls(len(score), pa.float64())
        return {
            "score": score,
            "probability": unknown if calibration is None else calibration.probability(score),
            **flags,
            **{f"score_{name}": pa.array(r, mask=np.isnan(r)) for name, r in by_view.items()},
        }

    def _is_listed(self, name: str, segment: Segment, rows: Array) -> Array:
        """In another corpus an id may mean another page, so URL or content must agree too."""
        listed = self.model.listed[name]
        if not len(listed["id_hash"]):
            return np.zeros(len(rows), bool)
        ids = segment.column("id_hash", rows)
        nearest = np.searchsorted(listed["id_hash"][:-1, 0], ids[:, 0])
        is_listed: Array = (listed["id_hash"][nearest] == ids).all(axis=1)
        if self.corpus_identity != self.model.corpus_identity and is_listed.any():
            agrees = np.zeros(is_listed.sum(), bool)
            for column in ("url_hash", "content_hash"):
                theirs = listed[column][nearest[is_listed]]
                ours = segment.column(column, rows[is_listed])
                agrees |= (theirs == ours).all(axis=1) & ours.any(axis=1)
            is_listed[is_listed.copy()] = agrees
        return is_listed
