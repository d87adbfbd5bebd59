"""`dpu.fit` and `dpu.rank`, and the lazy arrays `dpu.expansion` and `dpu.page_ids`."""

import time
from typing import Unpack

import dask.array as da
from dask.delayed import delayed

from dpu.api.score import check_compatible
from dpu.api.seeds import Seeds, load_lists
from dpu.engine.fit.embed import check_teacher
from dpu.engine.fit.fitted import FittedModel
from dpu.engine.fit.pipeline import fit as fit_corpus
from dpu.engine.runtime.executor import ClientLike, Cluster, open_cluster
from dpu.engine.runtime.memory import check_memory_to_fit
from dpu.engine.scan.chunks import chunks_of_corpus
from dpu.engine.scan.dask_arrays import expand, id_array, view_array
from dpu.errors import InputError
from dpu.io.addresses import PathLike
from dpu.io.place import place_at
from dpu.job.options import FitKeywords, FitOptions
from dpu.job.publish.make_run import ModelSource, RunSpec
from dpu.job.publish.unguarded import publish_unguarded
from dpu.options import parse_options, suggestion
from dpu.pages.encoder import EncoderFiles
from dpu.seeds.entries import SeedLists
from dpu.store import commits
from dpu.store.corpus.manifest import Corpus
from dpu.store.model import read_basis, write_model
from dpu.store.model_manifest import open_model
from dpu.store.ranking.publication import KIND
from dpu.store.ranking.runs import DEFAULT_SET
from dpu.summaries import FitResult, RunSummary


def fit(
    corpus: PathLike,
    seeds: Seeds | None,
    model: PathLike,
    *,
    labels: PathLike | None = None,
    exclude: Seeds | None = None,
    client: ClientLike = None,
    **options: Unpack[FitKeywords],
) -> FitResult:
    """Fit a model to known-good pages, store it at `model`, and return a summary.

    `seeds` is a file's path, or a list of ids, URLs and `Path`s of files. `exclude` names unwanted
    pages in the same way, and pages like those fall. Files may be click logs, weighed by
    `half_life` and `max_share`, or hold whole documents. Pages get probabilities only if you give
    `prior`, the share of them that are good.
    `labels` is a table of pages that were judged good or bad. With it, `seeds` may be None.
    `teacher` lets a sentence encoder guide the fit: True, a model's name on the hub, or a folder.

    By default every view is used, sparse ones with a linear kernel and dense ones with a Gaussian.
    `sample` is about how many pages the moments are taken over. `method` chooses one of the paper's
    models, whose settings are those of `dpu.CoLapDRPU`. Without a Dask `client`, the call starts
    its own local cluster.
    """
    started, place = time.monotonic(), place_at(model)
    commits.check_writable(place, "model")
    parsed, opened = parse_options(FitOptions, options), Corpus.open(corpus)
    with open_cluster(client) as cluster:
        lists = load_lists(seeds, exclude, parsed, opened, labels=labels)
        source = prepare_fit(cluster, opened, lists, parsed)
        check_teacher(cluster, parsed.teacher)
        cluster.check_visible([str(opened.place)])
        fitted = source.get().model
        write_model(place, fitted)
    seconds, timings = time.monotonic() - started, dict(cluster.progress.seconds)
    return {"model": str(place), **fitted.fit, "seconds": seconds, "timings": timings}


def rank(
    corpus: PathLike,
    seeds: Seeds | None,
    out: PathLike,
    *,
    labels: PathLike | None = None,
    exclude: Seeds | None = None,
    client: ClientLike = None,
    **options: Unpack[FitKeywords],
) -> RunSummary:
    """`fit`, then `score`. The model is kept beside the ranking, and the summary says where."""
    started, place = time.monotonic(), place_at(out)
    commits.check_writable(place, KIND)
    parsed, opened = parse_options(FitOptions, options), Corpus.open(corpus)
    with open_cluster(client) as cluster:
        lists = load_lists(seeds, exclude, parsed, opened, labels=labels)
        source = prepare_fit(cluster, opened, lists, parsed)
        check_teacher(cluster, parsed.teacher)
        settings = {"fit": parsed.model_dump(mode="json")}
        spec = RunSpec(opened, {DEFAULT_SET: source}, settings, started)
        return publish_unguarded(cluster, spec, place)


def choose_views(corpus: Corpus, options: FitOptions) -> list[str]:
    """Return the views to fit, or refuse options that do not suit the corpus."""
    stored = corpus.manifest.views
    for name in options.views or ():
        if name not in stored:
            raise InputError(f"{corpus.place} has no view {name!r}{suggestion(name, list(stored))}")
    views = list(dict.fromkeys(options.views or sorted(stored)))
    options.check_views({name: stored[name].kind == "sparse" for name in views})
    if options.teacher and "text" not in views:
        raise InputError(f"'teacher' needs the view 'text', and {corpus.place} has no text.")
    return views


def prepare_fit(
    cluster: Cluster, corpus: Corpus, lists: SeedLists, options: FitOptions
) -> ModelSource:
    """Check the options against the corpus now, and leave the fit until its model is needed."""
    views = choose_views(corpus, options)

    def fitted() -> FittedModel:
        check_memory_to_fit(cluster, corpus, views, options)
        return fit_corpus(cluster, corpus, lists, views, options, options.teacher)

    given = options.model_dump(mode="json", exclude_defaults=True)
    if options.teacher:
        given["teacher"] = [options.teacher, EncoderFiles.find(options.teacher).digest]
    return ModelSource(fitted, [lists.digest, given])


def expansion(corpus: PathLike, model: PathLike, view: str) -> da.Array:
    """The kernel of every page with the model's centres in one view: a lazy n x b float32 array.

    Rows are in the order of `page_ids`, and are zeros for a page that lacks the view.
    """
    opened = Corpus.open(corpus)
    place, manifest = open_model(model)
    check_compatible(opened, manifest)
    if view not in manifest.views:
        raise InputError(f"{place} has no view {view!r}{suggestion(view, list(manifest.views))}")
    basis = delayed(read_basis, pure=False)(place, manifest, view)
    rows = view_array(chunks_of_corpus(opened), view, manifest.views[view])
    return expand(rows, basis, manifest.views[view].centres)


def page_ids(corpus: PathLike) -> da.Array:
    """Every page's id, as a lazy array with the rows and chunks of `expansion`."""
    return id_array(chunks_of_corpus(Corpus.open(corpus)))
