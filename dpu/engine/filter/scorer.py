"""Scores pages that are in no corpus. `dpu.load_model` uses this too, so it imports no Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dpu.errors import InputError, listed
from dpu.io.addresses import PathLike
from dpu.io.place import Place, place_at
from dpu.method.core.model import ViewRatio, combine
from dpu.method.core.rows import Array, Rows
from dpu.pages import FEATURE_VERSION
from dpu.pages.columns import PageContents
from dpu.pages.features.extract import WEB_VIEWS, extract_views
from dpu.pages.features.tokens import count_terms
from dpu.pages.page import MAX_CHARACTERS, utf8
from dpu.store import commits
from dpu.store.corpus.segments import ANCHORS
from dpu.store.model import read_model
from dpu.store.model_manifest import ModelManifest, open_model
from dpu.store.ranking.publication import Publication, has_runs_or_status
from dpu.store.ranking.runs import Run, model_folder


class FoundModel(NamedTuple):
    """One version of a stored model, and the run that it belongs to if a ranking was named."""

    place: Place
    manifest: ModelManifest
    run: Run | None

    @property
    def vectors(self) -> tuple[str, ...]:
        """The dense views, which are read from the fields of the same names."""
        return tuple(sorted(n for n, view in self.manifest.views.items() if view.kind == "dense"))

    @property
    def computable(self) -> list[str]:
        """The views that a page has by itself. Anchors and sparse arrays need a corpus."""
        own = {*WEB_VIEWS, *self.vectors} - {ANCHORS}
        return sorted(own.intersection(self.manifest.views))


def find_model(address: PathLike, seed_set: str | None) -> FoundModel:
    """Find a model, or that of the current run in a folder of rankings, and check that it suits."""
    place, run = place_at(address), None
    if commits.kind_of(place) != "model" and has_runs_or_status(place):
        run = Publication.open(place).run()
        place = model_folder(run.folder, run.seed_set(seed_set))
    found = FoundModel(*open_model(place), run)
    if seed_set is not None and run is None:
        raise InputError(f"{place} is one model; only a folder of rankings has seed sets.")
    if found.manifest.feature_version != FEATURE_VERSION:
        raise InputError(
            f"The model has features of version {found.manifest.feature_version}, and this dpu "
            f"makes version {FEATURE_VERSION}; the two cannot be mixed."
        )
    if not found.computable:
        raise InputError(
            f"The model uses only {listed(list(found.manifest.views))}, which cannot be computed "
            "without a corpus; rank one with 'dpu score', or fit to other views."
        )
    return found


@dataclass(frozen=True, eq=False)
class PageScorer:
    """A model in memory. It gives a page the score of a corpus's page that has the same views."""

    ratios: dict[str, ViewRatio]
    damping: float

    @classmethod
    def load(cls, place: Place, manifest: ModelManifest) -> Self:
        model = read_model(place, manifest)
        return cls(dict(sorted(model.ratios.items())), model.damping)

    def score(self, pages: PageContents) -> Array:
        return self.combine(self.score_views(pages))

    def score_texts(self, texts: Sequence[str]) -> Array:
        """Score pages that have only a text, in so few steps that one at a time is cheap too."""
        counts = count_terms([utf8(it[:MAX_CHARACTERS]) for it in texts], WEB_VIEWS["text"])
        ratios, (intercept, slope) = self._evaluate("text", counts, "the input"), self._text_line
        return np.where(np.isnan(ratios), 0.0, intercept + slope * ratios)

    def score_views(self, pages: PageContents) -> dict[str, Array]:
        """Return each view's ratios, with NaN for the pages that lack it."""
        scores = dict.fromkeys(self.ratios, np.full(len(pages), np.nan))
        for name, rows in extract_views(pages, self.ratios).items():
            scores[name] = self._evaluate(name, rows, pages.file[0][0])
        return scores

    def combine(self, by_view: dict[str, Array]) -> Array:
        weights = [self.ratios[name].weight for name in by_view]
        return combine(list(by_view.values()), weights, self.damping)

    @cached_property
    def _text_line(self) -> tuple[float, float]:
        """The intercept and slope of the score in the text's ratio, if that is the only view."""
        lacking = dict.fromkeys(self.ratios, np.full(2, np.nan))
        at_zero, at_one = self.combine(lacking | {"text": np.array([0.0, 1.0])}).tolist()
        return at_zero, at_one - at_zero

    def _evaluate(self, name: str, rows: Rows, source: str) -> Array:
        if rows.shape[1] != (dim := self.ratios[name].basis.scaling.dim):
            raise InputError(
                f"Vector {name!r} has {rows.shape[1]} values in {source}, and {dim} in the model."
            )
        return self.ratios[name].evaluate(rows)
