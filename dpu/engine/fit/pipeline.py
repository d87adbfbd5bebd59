"""Fits a model: resolve the seeds, sample, tune, reduce, solve, teach, judge, summarise.

`fit` takes a corpus through all of these steps. The estimators draw their own samples from a
caller's arrays, and share the middle steps, which are `drop_copies` and `train`.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import TypeVar, cast

import numpy as np
from dask.delayed import delayed
from scipy import sparse

from dpu.engine.fit.fitted import FittedModel
from dpu.engine.fit.judge import LEARNING, learn_from_labels, prepare_learner
from dpu.engine.fit.reduce import reduce_to_problem
from dpu.engine.fit.resolve_seeds import resolve_seeds
from dpu.engine.fit.result import TrainedModel, assemble_model, summarise_fit
from dpu.engine.fit.sample import Samples, sample_corpus
from dpu.engine.fit.solve import ClusterRunner, Runner
from dpu.engine.fit.teach import learn_from_teacher
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.progress import Step
from dpu.engine.scan.dask_arrays import sum_over_chunks
from dpu.engine.scan.lookup import scan_for_seeds
from dpu.method import tuning
from dpu.method.auto.copies import SeedCopies
from dpu.method.core.rows import Array
from dpu.method.core.scaling import TfIdf
from dpu.method.core.validation import TunedModel
from dpu.method.options import ModelOptions
from dpu.seeds.entries import SeedLists
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import segments_of
from dpu.store.model import Model

AnySamples = TypeVar("AnySamples", bound=Samples)

_SAMPLING = Step("Sampling", "leave wide views out with --views")
_TUNING = Step("Tuning", "lower --sample, or leave wide views out with --views")
_SUMMING = Step("Summing moments", "use fewer views with --views")


def fit(
    cluster: Cluster,
    corpus: Corpus,
    lists: SeedLists,
    view_order: Sequence[str],
    options: ModelOptions,
    teacher: str | None = None,
    *,
    with_learner: bool = False,
) -> FittedModel:
    """Fit a model to a corpus. `view_order` names the views to use, as the user gave them."""
    segments, manifest = segments_of(corpus), corpus.manifest
    # One scan of the id hashes both finds the listed pages and marks out the two samples.
    sizes = options.sample_sizes(manifest.pages)
    named = (lists.seeds, lists.excluded, lists.good, lists.bad)
    scan = scan_for_seeds(cluster, segments, named, sizes, manifest.views)
    resolved = resolve_seeds(cluster, corpus, segments, lists, scan.matches)

    # Views go in name order, so that neither a flag's order nor past ingests change the model.
    views = {name: manifest.views[name] for name in sorted(view_order)}
    full, for_tuning = scan.samples
    samples = sample_corpus(cluster, views, resolved, full, for_tuning, options)
    samples = drop_copies(runner := ClusterRunner(cluster), samples, options)
    trained = train(runner, samples, options, view_order)
    if teacher:
        trained = learn_from_teacher(cluster, corpus, samples, trained, teacher)
    learner = None
    if resolved.judged or with_learner:
        lazy = prepare_learner(runner, samples, trained)
        learner = runner.compute(LEARNING, lazy) if with_learner else None
        if samples.judged is not None:
            trained = learn_from_labels(runner, trained, lazy, samples.judged, resolved.judged)
    if not resolved.has_seeds:
        trained = trained.without_held_out()

    summary = summarise_fit(corpus, resolved, sum(map(len, full)), trained, options, view_order)
    seeds, excluded = resolved.seeds, resolved.excluded
    model = Model(
        manifest.feature_version,
        manifest.identity,
        trained.ratios,
        trained.tuned.damping,
        trained.calibrate(options.prior),
        {"seeds": resolved.hashes(good=True), "excluded": resolved.hashes(good=False)},
        summary,
    )
    return FittedModel(model, seeds.unmatched, excluded.unmatched, learner, resolved.judged)


def drop_copies(runner: Runner, samples: AnySamples, options: ModelOptions) -> AnySamples:
    """Draw the samples again if they have many copies of seeds. The paper's models keep those."""
    found = delayed(SeedCopies.find)(samples.tuning_population, samples.tuning_seeds)
    copies = runner.compute(_SAMPLING, found) if options.method == "auto" else None
    return cast(AnySamples, samples.redraw(copies)) if copies else samples


def train(
    runner: Runner, samples: Samples, options: ModelOptions, view_order: Sequence[str]
) -> TrainedModel:
    """Scale the views, tune on the small sample, reduce the full sample to a system, and solve."""
    population = samples.population()
    idfs = {
        name: sum_over_chunks(_count_terms, [view, population.weights])
        for name, view in population.views.items()
        if view.dtype == np.uint16
    }
    rows = (samples.tuning_population, samples.tuning_seeds, samples.tuning_excluded)
    by_view = runner.persist(delayed(tuning.split_by_view)(*rows, idfs, options))
    names: list[str] = runner.compute(_SAMPLING, delayed(list)(by_view))

    views = [delayed(getitem)(by_view, name) for name in names]
    lazy_tuned = runner.persist(tuning.tune(delayed, views, options, view_order))
    del by_view, views  # This frees their memory for the pass over the full sample.
    tuned: TunedModel = runner.compute(_TUNING, lazy_tuned)

    problem = runner.persist(reduce_to_problem(names, samples, tuned, lazy_tuned))
    runner.compute(_SUMMING, delayed(bool)(problem))  # This waits without fetching the sums.
    solution = runner.solve(problem, sum(basis.kernel.size for basis in tuned.bases))
    lazy = delayed(assemble_model)(names, lazy_tuned, delayed(solution, traverse=False))
    return replace(assemble_model(names, tuned, solution), lazy=lazy)


def _count_terms(counts: sparse.csr_array, weights: Array) -> TfIdf:
    return TfIdf.of(counts if weights.all() else counts[weights > 0])
