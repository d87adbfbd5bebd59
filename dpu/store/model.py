"""A stored model: each view's ratio, and which pages were its seeds or excluded."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dpu.io.place import Place, dated_name
from dpu.method.core.kernels import Kernel
from dpu.method.core.model import Basis, Calibration, ViewRatio
from dpu.method.core.rows import Array
from dpu.method.core.scaling import AsGiven, Scaling, Standardise, TfIdf, UnitLength
from dpu.store import commits
from dpu.store.corpus.segments import SEED_COLUMNS
from dpu.store.model_manifest import Logistic, ModelManifest, ModelView, ScalingName
from dpu.store.zarr import Group, write_group
from dpu.summaries import FitSummary

LISTS = ("seeds", "excluded")
_TFIDF_KEYS = ("rare", "padding", "tilt")
_SCALING_ARRAYS = {
    "tfidf": ("rows", "terms", "rows_with_term"),
    "standardise": ("mean", "spread", "mixing"),
    "as_given": ("origin",),
    "unit_length": (),
}


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted model in memory, with all that is stored of it."""

    feature_version: int
    corpus_identity: str
    ratios: dict[str, ViewRatio]
    damping: float
    calibration: Calibration | None
    listed: dict[str, dict[str, Array]]  # for each of LISTS, its pages' SEED_COLUMNS
    fit: FitSummary


def write_model(place: Place, model: Model) -> ModelManifest:
    """Commit a new version at `place`."""
    members: dict[str, Any] = {
        f"{each}/{name}": model.listed[each][name] for each in LISTS for name in SEED_COLUMNS
    }
    views = {}
    for name, ratio in model.ratios.items():
        scaling, kernel = ratio.basis.scaling, ratio.basis.kernel
        members |= {f"centres/{name}": kernel.centres, f"theta/{name}": ratio.theta}
        scaling_name, parts = _scaling_arrays(scaling)
        members |= {f"{part}/{name}": values for part, values in parts.items()}
        is_dense = isinstance(kernel.centres, np.ndarray)
        views[name] = ModelView(
            kind="dense" if is_dense else "sparse",
            dim=scaling.dim,
            is_real=not is_dense and scaling_name != "tfidf",
            scaling=scaling_name,
            centres=kernel.size,
            width=kernel.width,
            intercept=ratio.intercept,
            worth=ratio.weight,
            **{key: getattr(scaling, key) for key in _TFIDF_KEYS if scaling_name == "tfidf"},
        )
    manifest = ModelManifest(
        feature_version=model.feature_version,
        corpus_identity=model.corpus_identity,
        commit=f"data/{dated_name()}",
        views=views,
        damping=model.damping,
        probability=None if model.calibration is None else Logistic(**vars(model.calibration)),
        fit=model.fit,
    )
    with commits.staging(place, ModelManifest.kind, manifest.commit) as staging_dir:
        write_group(staging_dir, members)
        commits.commit(place, commits.latest_version(place) + 1, manifest)
    return manifest


def read_model(place: Place, manifest: ModelManifest) -> Model:
    group, views = Group(place / manifest.commit), manifest.views

    def read_list(name: str) -> dict[str, Array]:
        columns = place.for_each(group.array, (f"{name}/{column}" for column in SEED_COLUMNS))
        return dict(zip(SEED_COLUMNS, columns, strict=True))

    ratios, lists = place.together(
        partial(place.for_each, lambda name: _read_ratio(group, name, views[name]), views),
        partial(place.for_each, read_list, LISTS),
    )
    return Model(
        manifest.feature_version,
        manifest.corpus_identity,
        dict(zip(views, ratios, strict=True)),
        manifest.damping,
        None if manifest.probability is None else Calibration(**manifest.probability.model_dump()),
        dict(zip(LISTS, lists, strict=True)),
        manifest.fit,
    )


def read_basis(place: Place, manifest: ModelManifest, view: str) -> Basis:
    return _read_ratio(Group(place / manifest.commit), view, manifest.views[view]).basis


def _scaling_arrays(scaling: Scaling) -> tuple[ScalingName, dict[str, Array]]:
    match scaling:
        case TfIdf(rows=rows, terms=terms, rows_with_term=with_term):
            return "tfidf", {"rows": np.array([rows]), "terms": terms, "rows_with_term": with_term}
        case Standardise(mean=mean, spread=spread, mixing=mixing):
            return "standardise", {"mean": mean, "spread": spread, "mixing": mixing}
        case AsGiven(origin=origin):
            return "as_given", {"origin": origin}
        case UnitLength():
            return "unit_length", {}


def _read_ratio(group: Group, name: str, view: ModelView) -> ViewRatio:
    def read(kind: str) -> Any:
        is_sparse = kind == "centres" and view.kind == "sparse"
        path = f"{kind}/{name}"
        return group.matrix(path, view.dim) if is_sparse else group.array(path)

    kinds = ("centres", "theta", *_SCALING_ARRAYS[view.scaling])
    centres, theta, *parts = group.place.for_each(read, kinds)
    scaling: Scaling
    if view.scaling == "tfidf":
        rows, terms, with_term = parts
        scaling = TfIdf(
            view.dim, int(rows[0]), terms, with_term, view.rare, view.padding, view.tilt
        )
    elif view.scaling == "standardise":
        scaling = Standardise(*parts)
    elif view.scaling == "unit_length":
        scaling = UnitLength(view.dim)
    else:
        scaling = AsGiven(view.dim, *parts)
    basis = Basis(scaling, Kernel(centres, view.width))
    return ViewRatio(basis, theta, view.intercept, view.worth)
