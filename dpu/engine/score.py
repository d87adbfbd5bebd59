"""Maps a stored model over every page, and sorts the scores into ranked Parquet parts.

A sample of each segment is scored first, to find pivots that cut the ranking into even parts. Each
segment is then scored and sent to its parts in one task, so no score waits in a worker's memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.engine.cluster import Cluster, report_pages
from dpu.engine.shuffle import Shuffle
from dpu.errors import DpuError
from dpu.method.model import combine
from dpu.method.rows import Array
from dpu.store import ranking
from dpu.store.corpus import Corpus
from dpu.store.model import Model, read_model
from dpu.store.model_manifest import Manifest, open_model
from dpu.store.place import Place
from dpu.store.segments import Segment, segments_of

PART_ROWS = 250_000
_SAMPLED_FOR_A_PART = 256
_ORDER = [("score", "descending"), ("id", "ascending")]


@dataclass(frozen=True)
class Sorted:
    parts: list[int]  # the rows in each
    seeds: int
    without_views: int


def score_and_sort(cluster: Cluster, corpus: Corpus, run: Place) -> Sorted:
    """Write the parts of a run whose model is in place."""
    segments, pages = segments_of(corpus), corpus.manifest.pages
    scorer = _Scorer(ranking.model_folder(run), corpus.manifest.identity)
    parts = math.ceil(pages / PART_ROWS)
    with cluster.writing(run) as scratch:
        shuffle = Shuffle(scratch, "scores", len(segments), parts)
        pivots = None
        if parts > 1:
            share = _SAMPLED_FOR_A_PART * parts / pages
            samples = cluster.start(_score_sample, segments, scorer=scorer, share=share)
            pivots = cluster.submit(_choose_pivots, samples, parts)
        sizes, seeds, without_views = np.zeros(parts, np.int64), 0, 0
        tasks = cluster.start(
            _score_segment, list(enumerate(segments)), scorer=scorer, pivots=pivots, shuffle=shuffle
        )
        for task, sent in cluster.finished("Scoring", tasks):
            task.release()  # Its rows are stored, so a worker's death need not run it again.
            sizes += sent.parts
            seeds += sent.seeds
            without_views += sent.without_views
        shuffle.exchange(cluster)
        starts = list(enumerate((np.cumsum(sizes) - sizes).tolist()))
        written = cluster.map("Sorting", _write_part, starts, shuffle=shuffle, run=run)
    if written != sizes.tolist() or sum(written) != pages:
        raise DpuError(
            f"The sort wrote {sum(written):,} of {pages:,} pages, so nothing was published."
        )
    return Sorted(written, seeds, without_views)


@lru_cache(maxsize=2)
def _load(place: Place) -> tuple[Manifest, Model]:
    """A run's model is written once, so a worker can keep it from one task to the next."""
    _, manifest = open_model(place)
    return manifest, read_model(place, manifest)


@dataclass(frozen=True)
class _Scorer:
    model: Place
    corpus_identity: str

    def view_scores(self, segment: Segment, rows: Array) -> dict[str, Array]:
        manifest, model = _load(self.model)
        return {
            name: ratio.evaluate(segment.view(name, manifest.views[name], rows))
            for name, ratio in model.ratios.items()
        }

    def score(self, by_view: dict[str, Array]) -> Array:
        model = _load(self.model)[1]
        worth = [model.ratios[name].worth for name in by_view]
        return combine(list(by_view.values()), worth, model.damping)

    def probability(self, score: Array) -> pa.Array:
        calibration = _load(self.model)[1].calibration
        if calibration is None:
            return pa.nulls(len(score), pa.float64())
        return pa.array(calibration.probability(score))

    def is_among(self, name: str, segment: Segment, rows: Array) -> Array:
        """Another corpus may give a listed id to a stranger, so URL or content must agree too."""
        model = _load(self.model)[1]
        known = model.listed[name]
        if not len(known["id_hash"]):
            return np.zeros(len(rows), bool)
        ids = segment.column("id_hash", rows)
        nearest = np.searchsorted(known["id_hash"][:-1, 0], ids[:, 0])
        is_listed: Array = (known["id_hash"][nearest] == ids).all(axis=1)
        if self.corpus_identity != model.corpus_identity and is_listed.any():
            agrees = np.zeros(is_listed.sum(), bool)
            for column in ("url_hash", "content_hash"):
                theirs, ours = (
                    known[column][nearest[is_listed]],
                    segment.column(column, rows[is_listed]),
                )
                agrees |= (theirs == ours).all(axis=1) & ours.any(axis=1)
            is_listed[is_listed.copy()] = agrees
        return is_listed


def _score_sample(segment: Segment, scorer: _Scorer, share: float) -> pa.Table:
    rows = segment.live()[: math.ceil(share * segment.entry.pages)]
    score = scorer.score(scorer.view_scores(segment, rows))
    return pa.table({"score": score, "id": segment.strings("id", rows)})


def _choose_pivots(samples: Sequence[pa.Table], parts: int) -> pa.Table:
    """Pivots carry ids, so that even a million equal scores are cut into even parts."""
    ordered = pa.concat_tables(samples).sort_by(_ORDER)
    return ordered.take(np.arange(1, parts) * len(ordered) // parts)


def _score_segment(
    numbered: tuple[int, Segment], scorer: _Scorer, pivots: pa.Table | None, shuffle: Shuffle
) -> Sorted:
    number, segment = numbered
    shuffle.scratch.check_open()
    rows = segment.live()
    by_view, is_seed = scorer.view_scores(segment, rows), scorer.is_among("seeds", segment, rows)
    score = scorer.score(by_view)
    table = pa.table(
        {
            **{name: segment.strings(name, rows) for name in ("id", "url", "title")},
            "score": score,
            "probability": scorer.probability(score),
            "is_seed": is_seed,
            "is_excluded": scorer.is_among("excluded", segment, rows),
            **{f"score_{name}": pa.array(r, mask=np.isnan(r)) for name, r in by_view.items()},
        }
    )
    parts = np.zeros(len(rows), np.int32) if pivots is None else _part_of(table, pivots)
    shuffle.write(number, table, parts)
    report_pages(len(rows))
    without_views = int(np.isnan(list(by_view.values())).all(axis=0).sum())
    return Sorted(
        np.bincount(parts, minlength=shuffle.buckets).tolist(), int(is_seed.sum()), without_views
    )


def _part_of(table: pa.Table, pivots: pa.Table) -> Array:
    """How many pivots come before each row."""
    order = pc.sort_indices(
        pa.concat_tables([pivots, table.select(["score", "id"])]), _ORDER
    ).to_numpy()
    before = np.empty(len(order), np.int32)
    before[order] = np.cumsum(order < len(pivots))
    return before[len(pivots) :]


def _write_part(part: tuple[int, int], shuffle: Shuffle, run: Place) -> int:
    number, rows_before = part
    table = shuffle.read(number).sort_by(_ORDER)
    id, url, title = (table[name].cast(pa.string()) for name in ("id", "url", "title"))
    ranked = {
        "rank": np.arange(len(table)) + rows_before + 1,
        "id": id,
        "url": pc.if_else(pc.equal(url, ""), None, url),
        "title": pc.if_else(pc.equal(title, ""), None, title),
        "score": table["score"],
        "ratio": pc.max_element_wise(table["score"], 0.0),
        "probability": table["probability"],
        **{name: table[name] for name in table.column_names if name.startswith(("is_", "score_"))},
    }
    shuffle.scratch.check_open()
    ranking.write_part(run, number, pa.table(ranked))
    return len(table)
