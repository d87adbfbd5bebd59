"""Draws the pool of pages that a teacher or a user's labels teach: some at random, and the best.

The pages come from the fit's samples, so the cost does not grow with the corpus.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from dask.delayed import Delayed, delayed

from dpu.engine.fit.sample import CorpusSamples
from dpu.engine.fit.solve import ClusterRunner
from dpu.engine.scan.dask_arrays import merge_in_tree
from dpu.method.auto import constants
from dpu.method.auto.teacher import TEXT
from dpu.method.core.model import ViewRatio, score_rows
from dpu.method.core.rows import Array, present
from dpu.method.core.sample import SampledRows
from dpu.method.options import TUNING_BYTES


def _can_be_taught(rows: SampledRows) -> Array:
    return np.asarray(present(rows.views[TEXT]) & ~rows.is_labelled)


def draw_random(population: SampledRows, size: int) -> SampledRows:
    return population.take(np.flatnonzero(_can_be_taught(population))[:size])


def extend_pool(
    runner: ClusterRunner,
    samples: CorpusSamples,
    pool: Delayed,
    ratios: Delayed,
    size: int,
) -> Delayed:
    """Add to a pool the best rows of the full sample that it lacks."""
    shared = (ratios, size, runner.persist(pool.content_hashes))
    parts = [delayed(_keep_best)([part], *shared) for part in samples.parts()]
    best = merge_in_tree(_keep_best, parts, *shared)
    return runner.persist(delayed(SampledRows.concatenate)([pool, best]))


def _keep_best(
    parts: Sequence[SampledRows],
    ratios: Mapping[str, ViewRatio],
    size: int,
    seen: Array,
) -> SampledRows:
    """Keep the best rows whose content is new. Ties go by key, and not by how rows are stored."""
    rows = SampledRows.concatenate(parts)
    order = np.lexsort((rows.keys, -score_rows(ratios, constants.DAMPING, rows.views)))
    order = order[(_can_be_taught(rows) & ~np.isin(rows.content_hashes, seen))[order]]
    firsts = np.sort(np.unique(rows.content_hashes[order], return_index=True)[1])
    return rows.take(order[firsts[:size]]).first(TUNING_BYTES)
