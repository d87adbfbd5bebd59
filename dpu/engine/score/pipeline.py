"""Scores every page with a run's models, and sorts the scores into ranked Parquet parts.

One pass over the corpus serves as many seed sets as a worker can hold models for. In a pass:

1. Score a sample of each segment, to find the pivots that cut each ranking into even parts.
2. Score each segment and send its rows to their parts, in one task, so no score waits in memory.
3. Sort each part and write it.

Each task notes its result in the run's folder, so another attempt does not repeat it.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.progress import Step, report_pages
from dpu.engine.runtime.shuffle import Shuffle
from dpu.engine.score.scorer import Scorer, group_by_memory, load_scorers, score_views
from dpu.engine.score.sort import Pivots, assign_parts, choose_pivots, rank_rows
from dpu.errors import DpuError
from dpu.io.place import Place
from dpu.method.core.rows import Array
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import Segment, segments_of
from dpu.store.ranking import runs
from dpu.store.ranking.parts import part_name, write_part
from dpu.store.scratch import ResumableScratch

PART_ROWS = 250_000
_SAMPLED_ROWS_PER_PART = 256
_SCORING = Step("Scoring", "ingest into a new corpus with a lower --segment-rows")

_loading = threading.Lock()


@dataclass(frozen=True)
class SortedRanking:
    """What was written for one seed set."""

    parts: list[int]  # the number of rows in each
    checksums: list[str]
    seeds: int
    without_views: int  # pages that have none of the model's views


@dataclass(frozen=True)
class _ScorePass:
    """What every task of one pass over the corpus needs to know."""

    run: Place
    seed_sets: tuple[str, ...]
    corpus_identity: str
    scratch: ResumableScratch
    segments: int
    pages: int
    parts: int

    def scorers(self) -> list[Scorer]:
        models = tuple(runs.model_folder(self.run, name) for name in self.seed_sets)
        with _loading:  # Tasks that share a worker must not each load a copy.
            return load_scorers(models, self.corpus_identity)

    def shuffle(self, seed_set: str) -> Shuffle:
        return Shuffle(self.scratch, f"scores-{seed_set}", self.segments, self.parts)

    def run_once(self, name: str, task: Callable[["_ScorePass"], Any]) -> Any:
        """Run a task, unless an earlier attempt has left its result and its files."""
        name = f"{self.seed_sets[0]}.{name}"
        return self.scratch.run_once(name, lambda scratch: task(replace(self, scratch=scratch)))


def score_and_sort(
    cluster: Cluster, corpus: Corpus, run: Place, seed_sets: Sequence[str]
) -> dict[str, SortedRanking]:
    """Write each seed set's ranking into the folder of a run, which already holds the models."""
    segments, pages, identity = segments_of(corpus), corpus.manifest.pages, corpus.manifest.identity
    parts, rankings = math.ceil(pages / PART_ROWS), {}
    with cluster.open_scratch(run / runs.WORK) as attempt:
        scratch = ResumableScratch(run / runs.WORK, attempt)
        for group in group_by_memory(run, seed_sets):
            score_pass = _ScorePass(run, group, identity, scratch, len(segments), pages, parts)
            # Every attempt must cut at the same pivots, and other machines may round otherwise.
            pivots = score_pass.run_once("pivots", partial(_find_pivots, cluster, segments))
            counts = _score_segments(cluster, segments, score_pass, pivots)
            for name, (*sent, seeds, without_views) in zip(group, counts, strict=True):
                rows, checksums = _sort_parts(cluster, score_pass, name, sent)
                rankings[name] = SortedRanking(rows, checksums, seeds, without_views)
    return rankings


def _find_pivots(
    cluster: Cluster, segments: Sequence[Segment], score_pass: _ScorePass
) -> list[Pivots] | None:
    if score_pass.parts == 1:
        return None
    fraction = _SAMPLED_ROWS_PER_PART * score_pass.parts / score_pass.pages
    sample = light(_score_sample, segments[0].corpus)
    samples = cluster.submit_each(sample, segments, score_pass=score_pass, fraction=fraction)
    chosen = cluster.submit(choose_pivots, samples, score_pass.parts)
    pivots: list[Pivots] = cluster.gather("Sampling scores", [chosen])[0]
    return pivots


def _score_sample(segment: Segment, score_pass: _ScorePass, fraction: float) -> list[pa.Table]:
    rows, scorers = (
        segment.live()[: math.ceil(fraction * segment.entry.pages)],
        score_pass.scorers(),
    )
    ids = segment.strings("id", rows)
    return [
        pa.table({"score": scorer.score(by_view), "id": ids})
        for scorer, by_view in zip(scorers, score_views(scorers, segment, rows), strict=True)
    ]


def _score_segments(
    cluster: Cluster,
    segments: Sequence[Segment],
    score_pass: _ScorePass,
    pivots: list[Pivots] | None,
) -> list[list[int]]:
    """Return the sum over all segments of what `_score_and_send` counts."""
    shared = {"score_pass": score_pass, "pivots": cluster.share(pivots)}
    tasks = cluster.submit_each(_score_segment, list(enumerate(segments)), **shared)
    totals = np.zeros((1, 1), np.int64)
    for task, counts in cluster.as_completed(_SCORING, tasks):
        task.release()  # Its rows are stored, so a worker's death need not run it again.
        totals = totals + counts
    return list(totals.tolist())


def _score_segment(
    numbered: tuple[int, Segment], score_pass: _ScorePass, pivots: list[Pivots] | None
) -> Array:
    number, segment = numbered
    counts = score_pass.run_once(
        f"segment-{number}", partial(_score_and_send, number, segment, pivots)
    )
    report_pages(segment.entry.pages)
    return np.array(counts, np.int64)


def _score_and_send(
    number: int, segment: Segment, pivots: list[Pivots] | None, score_pass: _ScorePass
) -> list[list[int]]:
    """For each seed set, return the shuffle's counts, the seeds, and the pages without a view."""
    rows, scorers, counts = segment.live(), score_pass.scorers(), []
    names = ("id", "url", "title")
    scores, flags, *columns = segment.corpus.together(
        partial(score_views, scorers, segment, rows),
        lambda: [scorer.flags(segment, rows) for scorer in scorers],
        *(partial(segment.strings, name, rows) for name in names),
    )
    strings = dict(zip(names, columns, strict=True))
    for at, by_view in enumerate(scores):
        table = pa.table({**strings, **scorers[at].columns(by_view, flags[at])})
        parts = np.zeros(len(rows), np.int32) if pivots is None else assign_parts(table, pivots[at])
        sent = score_pass.shuffle(score_pass.seed_sets[at]).write(number, table, parts).tolist()
        without_views = int(np.isnan(list(by_view.values())).all(axis=0).sum())
        counts.append([*sent, pc.sum(table["is_seed"]).as_py(), without_views])
    return counts


def _sort_parts(
    cluster: Cluster, score_pass: _ScorePass, seed_set: str, sent: Sequence[int]
) -> tuple[list[int], list[str]]:
    """Return the number of rows and the checksum of each part."""
    sizes = score_pass.shuffle(seed_set).exchange(cluster, sent)
    starts = list(enumerate((np.cumsum(sizes) - sizes).tolist()))
    written = cluster.map("Sorting", _sort_part, starts, score_pass=score_pass, seed_set=seed_set)
    rows, checksums = map(list, zip(*written, strict=True))
    if rows != sizes or sum(rows) != score_pass.pages:
        raise DpuError(
            f"The sort wrote {sum(rows):,} of {score_pass.pages:,} pages, so nothing was published."
        )
    return rows, checksums


def _sort_part(part: tuple[int, int], score_pass: _ScorePass, seed_set: str) -> Any:
    return score_pass.run_once(
        f"part-{seed_set}-{part[0]}", partial(_sort_and_write, *part, seed_set)
    )


def _sort_and_write(
    number: int, rows_before: int, seed_set: str, score_pass: _ScorePass
) -> tuple[int, str]:
    table = rank_rows(score_pass.shuffle(seed_set).read(number), rows_before)
    score_pass.scratch.check_open()
    folder = runs.parts_folder(score_pass.run, seed_set)
    checksum = write_part(folder, number, table)
    score_pass.scratch.track(folder / part_name(number), checksum)
    return len(table), checksum
