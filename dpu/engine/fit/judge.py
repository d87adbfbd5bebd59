"""Has a model that was fitted to seeds learn from the pages that were judged."""

from collections.abc import Mapping
from dataclasses import replace
from operator import getitem

import numpy as np
from dask.delayed import Delayed, delayed

from dpu.engine.fit.pool import draw_random, extend_pool
from dpu.engine.fit.result import TrainedModel
from dpu.engine.fit.sample import CorpusSamples
from dpu.engine.fit.solve import ClusterRunner
from dpu.engine.runtime.progress import Step
from dpu.method.auto import constants
from dpu.method.auto.judgements import Learner
from dpu.method.auto.teacher import TEXT
from dpu.method.auto.topics import Topics
from dpu.method.core.model import ViewRatio, score_rows
from dpu.method.core.rows import Array
from dpu.method.core.sample import SampledRows
from dpu.method.core.scaling import TfIdf
from dpu.pages.page import hashes_as_uint64
from dpu.seeds.matching import PageRef

LEARNING = Step("Learning from the labels", "leave wide views out with --views")
_POOL_ROWS = 2000  # at random, and as many of the best, if there is no teacher's pool


def prepare_learner(
    runner: ClusterRunner, samples: CorpusSamples, trained: TrainedModel
) -> Delayed:
    """Return a `Learner`, which stays on the cluster."""
    ratios, lesson, topics = runner.persist(trained.lazy.ratios), trained.lesson, None
    text = trained.ratios.get(TEXT)
    if text and isinstance(text.basis.scaling, TfIdf) and text.basis.kernel.width is None:
        if lesson is None:
            random = runner.persist(delayed(draw_random)(samples.tuning_population, _POOL_ROWS))
            pool = extend_pool(runner, samples, random, ratios, _POOL_ROWS)
            given = (pool, random.keys.size)
        else:
            given = (lesson.pool, lesson.random)
        topics = delayed(Topics.of)(delayed(getitem)(ratios, TEXT).basis.scaling, *given, lesson)
    held_out = trained.tuned.validation.seed_scores
    rows = (samples.tuning_seeds, held_out, samples.tuning_population)
    return runner.persist(delayed(Learner.of)(ratios, topics, *rows))


def learn_from_labels(
    runner: ClusterRunner,
    trained: TrainedModel,
    learner: Delayed,
    rows: Delayed,
    judged: Mapping[PageRef, bool],
) -> TrainedModel:
    """Correct the model. Its held-out figures stay those of the model before."""
    good = hashes_as_uint64([page.id_hash for page, label in judged.items() if label])[:, 0]
    validation = trained.tuned.validation
    learnt = delayed(_learn)(learner, rows, good, validation.labels.is_unlabeled)
    ratios, scores, used = runner.compute(LEARNING, learnt)
    rescored = replace(trained.tuned, validation=replace(validation, scores=scores))
    return replace(trained, ratios=ratios, tuned=rescored, labels_used=used)


def _learn(
    learner: Learner, rows: SampledRows, good: Array, is_unlabeled: Array
) -> tuple[dict[str, ViewRatio], Array, int]:
    ratios = learner.learn(rows, np.isin(rows.keys, good)).as_model().ratios
    scores = score_rows(ratios, constants.DAMPING, learner.population.views)
    return ratios, scores[is_unlabeled], len(rows.keys)
