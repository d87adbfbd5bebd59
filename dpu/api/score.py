"""`dpu.score`. It imports none of the code that fits, which would slow its start."""

import os
import time

from dpu.engine.fit.fitted import FittedModel
from dpu.engine.runtime.executor import ClientLike, open_cluster
from dpu.errors import InputError, Notice, listed
from dpu.io.addresses import PathLike, absolute, is_web
from dpu.io.place import place_at
from dpu.job.publish.make_run import ModelSource, RunSpec
from dpu.job.publish.unguarded import publish_unguarded
from dpu.store.corpus.manifest import Corpus
from dpu.store.model import read_model
from dpu.store.model_manifest import ModelManifest, open_model
from dpu.store.ranking.runs import DEFAULT_SET
from dpu.summaries import RunSummary


def score(
    corpus: PathLike, model: PathLike, out: PathLike, *, client: ClientLike = None
) -> RunSummary:
    """Rank every page with a stored model, from this corpus or another, and publish at `out`."""
    started, opened = time.monotonic(), _open_to_score(corpus)
    place, manifest = open_model(model)
    warnings = check_compatible(opened, manifest)
    stored = ModelSource(lambda: FittedModel(read_model(place, manifest), [], []), manifest.commit)
    spec = RunSpec(opened, {DEFAULT_SET: stored}, {"model": str(place)}, started, warnings)
    with open_cluster(client) as cluster:
        return publish_unguarded(cluster, spec, place_at(out))


def _open_to_score(corpus: object) -> Corpus:
    """Open a corpus, or say how else to score what was given in its place."""
    if not isinstance(corpus, str | os.PathLike):
        raise InputError(
            f"dpu.score takes the path of a corpus, and not a {type(corpus).__name__}; to score "
            "texts or records, use dpu.load_model(model).score(pages)."
        )
    try:
        return Corpus.open(corpus)
    except InputError as error:
        if is_web(absolute(corpus)) or place_at(corpus).exists():
            raise InputError(f"{error} To score files of pages, use 'dpu filter'.") from None
        raise


def check_compatible(corpus: Corpus, model: ModelManifest) -> list[Notice]:
    """Refuse a model that cannot score this corpus, and warn of views that it will miss."""
    manifest = corpus.manifest
    if model.feature_version != manifest.feature_version:
        raise InputError(
            f"The model has features of version {model.feature_version} and {corpus.place} of "
            f"version {manifest.feature_version}; the two cannot be mixed."
        )
    for name, view in model.views.items():
        here = manifest.views.get(name, view)
        needs_counts = here.is_real and view.scaling == "tfidf"
        if needs_counts or (here.kind, here.dim) != (view.kind, view.dim):
            raise InputError(f"View {name!r} has {view} in the model and {here} in {corpus.place}.")
    missing = [name for name in model.views if name not in manifest.views]
    if len(missing) == len(model.views):
        raise InputError(
            f"The model uses {listed(missing)}, "
            f"and {corpus.place} has only {listed(list(manifest.views))}."
        )
    message = f"The model also uses {listed(missing)}, which no page of this corpus has."
    return [Notice(code="view_missing", message=message)] if missing else []
