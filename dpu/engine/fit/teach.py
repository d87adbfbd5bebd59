"""Has a pool of pages embedded by the teacher, and distils the teacher into the model."""

from dataclasses import replace
from operator import getitem

import numpy as np
from dask.delayed import delayed

from dpu.engine.fit.embed import embed
from dpu.engine.fit.pool import draw_random, extend_pool
from dpu.engine.fit.result import TrainedModel
from dpu.engine.fit.sample import CorpusSamples
from dpu.engine.fit.solve import ClusterRunner
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.progress import Step
from dpu.errors import InputError
from dpu.method.auto import constants
from dpu.method.auto.teacher import TEXT, Lesson, distil
from dpu.method.core.sample import HELD_OUT, SampledRows
from dpu.store.corpus.manifest import Corpus
from dpu.summaries import TeacherStats

_TEACHING = Step("Learning from the teacher", "leave wide views out with --views")
_BYTES_SENT_AT_ONCE = 2**23  # Dask warns of a larger graph.


def learn_from_teacher(
    cluster: Cluster, corpus: Corpus, samples: CorpusSamples, trained: TrainedModel, teacher: str
) -> TrainedModel:
    """Teach in rounds. Each adds the best pages of the last student, which finds new kinds."""
    if TEXT not in trained.ratios:
        raise InputError("'teacher' needs text, and the seeds or the other pages have none.")
    runner = ClusterRunner(cluster)
    base, tuned = runner.persist(trained.lazy.ratios), runner.persist(trained.lazy.tuned)
    pool = random = runner.persist(
        delayed(draw_random)(samples.tuning_population, constants.RANDOM_ROWS_TAUGHT)
    )
    student, new = base, 0
    for lessons, size in enumerate(constants.BEST_ROWS_TAUGHT, 1):
        pool = extend_pool(runner, samples, pool, student, size)
        texts = delayed(_openings)(samples.tuning_seeds, pool)
        of_seeds, of_pool = runner.compute(_TEACHING, texts)
        embedded = embed(cluster, corpus, [*of_seeds, *of_pool], teacher)
        seeds, rows = np.split(embedded.vectors, [len(of_seeds)])
        seeds *= np.array(list(map(bool, of_seeds)))[:, None]
        slices = np.array_split(rows, 1 + rows.nbytes // _BYTES_SENT_AT_ONCE)
        sent = delayed(np.concatenate)(list(map(cluster.share, slices)))
        lesson = runner.persist(delayed(Lesson)(pool, random.keys.size, sent, cluster.share(seeds)))
        given = (base, tuned, samples.tuning_population, samples.tuning_seeds, lesson)
        is_last = lessons == len(constants.BEST_ROWS_TAUGHT)
        distilled = runner.persist(delayed(distil)(*given, validate=is_last))
        student, new = runner.persist(delayed(getitem)(distilled, 0)), new + embedded.new
    ratios, validation = runner.compute(_TEACHING, distilled)
    stats = TeacherStats(model=teacher, pages=len(embedded.vectors), newly_embedded=new)
    revalidated = replace(trained.tuned, validation=validation)
    # These go by position, as Dask lets go of a future that is given by keyword.
    lazy = delayed(TrainedModel)(student, tuned, trained.solved_at)
    return replace(
        trained, ratios=ratios, tuned=revalidated, teacher=stats, lazy=lazy, lesson=lesson
    )


def _openings(seeds: SampledRows, pool: SampledRows) -> tuple[list[str], list[str]]:
    return seeds.openings[HELD_OUT].tolist(), pool.openings.tolist()
