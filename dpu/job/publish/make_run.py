"""Makes a run, which is a model and a ranking for each seed set, or resumes an unfinished one."""

import json
import logging
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import xxhash

from dpu.engine.fit.fitted import FittedModel
from dpu.engine.ranking_deletions import remove_deleted
from dpu.engine.runtime.executor import CLUSTER_FAILURES, Cluster
from dpu.engine.scan.verify import find_faults
from dpu.engine.score.pipeline import SortedRanking, score_and_sort
from dpu.errors import Cancelled, LockedError, Notice, StorageError, counted, suppress_damage
from dpu.io.place import Place, dated_name
from dpu.method.options import MIN_SEEDS_TO_TUNE
from dpu.store import commits
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.manifest import Corpus
from dpu.store.model import write_model
from dpu.store.model_manifest import open_model
from dpu.store.ranking import pins, runs
from dpu.store.ranking.parts import Ranking
from dpu.store.ranking.publication import KIND, Publication
from dpu.store.ranking.runs import Run, RunRecord
from dpu.summaries import FitSummary, StoredRun, StoredSeedSet, without_warnings
from dpu.version import __version__, code_version

log = logging.getLogger("dpu")

_PACKAGES = ("dask", "distributed", "numba", "numpy", "obstore", "pyarrow", "scipy", "zarr")
# The tenth page, or an earlier one in a small corpus, must be at least this share of the way from
# the average page to a held-out seed. The share comes from the controls of `benchmarks.real_use`.
_MAX_LIKE_PAGES, _PAGES_PER_LIKE_PAGE, _MIN_RESEMBLANCE = 10, 500, 0.55
# After one of these, the work so far is kept. After another failure it is removed, since it may be
# the cause, or be filling a disk.
_INTERRUPTIONS = (KeyboardInterrupt, Cancelled, LockedError, StorageError, *CLUSTER_FAILURES)


@dataclass(frozen=True)
class ModelSource:
    """How to get one seed set's model. `get` is called only if no earlier work can be reused."""

    get: Callable[[], FittedModel]
    inputs: object  # JSON values that identify all that the model is made from, except the corpus


@dataclass(frozen=True)
class RunSpec:
    """What a run is to be made from."""

    corpus: Corpus
    models: Mapping[str, ModelSource]  # by seed set
    settings: Mapping[str, object]  # only recorded, and no part of the hash
    started: float  # by `time.monotonic`
    warnings: Sequence[Notice] = ()

    @cached_property
    def inputs_hash(self) -> str:
        """A hash that is equal for runs that would give the same rankings.

        It covers the corpus's contents and not its version, since two versions can be alike.
        """
        manifest = self.corpus.manifest
        rows = [
            manifest.model_dump(include={"identity", "views"}),
            [it.model_dump(exclude={"origins"}) for it in manifest.segments if it.pages],
            sorted(manifest.sources),
            # A page that is deleted after it left the corpus may still be in the last report.
            *([manifest.deletions.path] if manifest.deletions and manifest.deletions.path else []),
        ]
        models = {name: each.inputs for name, each in self.models.items()}
        text = json.dumps([__version__, rows, models], sort_keys=True, default=repr)
        return xxhash.xxh3_128_hexdigest(text.encode())


def make_run(cluster: Cluster, spec: RunSpec, publication: Publication) -> Run:
    """Return a finished run that is not yet published. The caller holds the lock.

    An unpublished run with the same inputs is reused if it is finished, and resumed if it is not.
    """
    out, resume_key, name = publication.out, f"{spec.inputs_hash} {code_version()}", dated_name()
    for earlier in publication.unpublished():
        folder = runs.run_folder(out, earlier)
        if folder.has(runs.RECORD):
            if run := reusable_run(cluster, out, earlier, spec.inputs_hash, code_version()):
                log.info("Taking run %s, which has the same inputs", earlier)
                run.finish()
                return remove_deleted(cluster, run)
        elif runs.can_resume(folder, resume_key):
            log.info("Going on with run %s", name := earlier)
        else:
            runs.remove(folder)
            pins.unpin(spec.corpus.place, earlier)
    folder = runs.run_folder(out, name)

    def keep_after(error: BaseException) -> bool:
        models = (runs.model_folder(folder, seed_set) for seed_set in spec.models)
        if isinstance(error, _INTERRUPTIONS) and any(map(commits.latest_version, models)):
            return True
        pins.unpin(spec.corpus.place, name)
        return False

    cluster.check_visible([str(spec.corpus.place)])
    with commits.staging(out, KIND, out.path_to(folder), keep_after):
        runs.begin(folder, resume_key)
        pins.pin(spec.corpus, out, name)
        for seed_set, source in spec.models.items():
            _store_model(folder, seed_set, source)
        rankings = score_and_sort(cluster, spec.corpus, folder, list(spec.models))
        record = RunRecord(
            parts={seed_set: each.parts for seed_set, each in rankings.items()},
            checksums={seed_set: each.checksums for seed_set, each in rankings.items()},
            inputs=spec.inputs_hash,
            settings=dict(spec.settings),
            packages={"dpu": code_version(), "python": platform.python_version()}
            | {package: version(package) for package in _PACKAGES},
            deletions=Deletions.of(spec.corpus).digest,
            summary=_summarise(spec, folder, rankings, dict(cluster.progress.seconds)),
        )
        (run := Run(folder, record)).finish()
    return remove_deleted(cluster, run)  # Pages may have been deleted in the meantime.


def reusable_run(
    cluster: Cluster | None, out: Place, name: str, inputs_hash: str, code: str | None = None
) -> Run | None:
    """Open a finished run, if it is undamaged and has these inputs and this version of the `code`.

    Without a cluster, its rankings are checked to be present, but are not read.
    """
    with suppress_damage():
        run = Run.open(out, name)
        if run.record.inputs == inputs_hash and code in (None, run.record.packages["dpu"]):
            run.check_present()
            checks = [part.check for part in run.parts()]
            return None if cluster and find_faults(cluster, checks) else run
    return None


def _store_model(run: Place, seed_set: str, source: ModelSource) -> None:
    place = runs.model_folder(run, seed_set)
    if not commits.latest_version(place):  # A resumed run may have it already.
        (run / seed_set).remove()
        fitted = source.get()
        runs.write_unmatched(run, seed_set, "seeds", fitted.unmatched_seeds)
        runs.write_unmatched(run, seed_set, "excluded", fitted.unmatched_excluded)
        write_model(place, fitted.model)


def _summarise(
    spec: RunSpec, run: Place, rankings: Mapping[str, SortedRanking], timings: dict[str, float]
) -> StoredRun:
    seed_sets: dict[str, StoredSeedSet] = {}
    for name, ranking in rankings.items():
        fit = open_model(runs.model_folder(run, name))[1].fit
        warnings = [*fit["warnings"], *spec.warnings]
        if ranking.without_views:
            pages = counted(ranking.without_views, "page")
            message = f"{pages} had none of the model's views, and scored 0."
            warnings.append(Notice(code="pages_without_views", message=message))
        # Without one of the model's views, no page could score as the seeds did.
        if not any(each["code"] == "view_missing" for each in warnings):
            warnings += _check_resemblance(
                fit, Ranking(runs.parts_folder(run, name), ranking.parts)
            )
        seed_sets[name] = StoredSeedSet(
            seeds=ranking.seeds, fit=without_warnings(fit), warnings=warnings
        )
    return {
        "corpus": str(spec.corpus.place),
        "corpus_version": spec.corpus.version,
        "pages": spec.corpus.manifest.pages,
        "seed_sets": seed_sets,
        "dpu_version": __version__,
        "warnings": [
            Notice(code=warning["code"], message=name_seed_set(name, warning["message"]))
            for name, each in seed_sets.items()
            for warning in each["warnings"]
        ],
        "seconds": time.monotonic() - spec.started,
        "timings": timings,
    }


def _check_resemblance(fit: FitSummary, ranking: Ranking) -> list[Notice]:
    """Compare the best pages with held-out seeds. Seeds from elsewhere may only find each other."""
    held_out, quality = fit.get("held_out"), fit["quality"]
    if not (fit["method"] == "auto" and held_out and quality and "median_score" in held_out):
        return []
    depth = min(1 + sum(ranking.rows) // _PAGES_PER_LIKE_PAGE, _MAX_LIKE_PAGES)
    best = [it for top in ranking.top(depth, with_seeds=False) for it in top["score"].to_pylist()]
    typical = held_out["median_score"]
    if quality["seeds"] < MIN_SEEDS_TO_TUNE or not best or typical <= 1:
        return []
    if best[-1] - 1 >= _MIN_RESEMBLANCE * (typical - 1):
        return []
    message = (
        f"Next to nothing in the corpus is like the seeds: a held-out seed scores {typical:.0f}, "
        f"and the page at rank {len(best)} only {best[-1]:.0f}. If it does have good pages, "
        "find some with `dpu search` and add them to the seeds."
    )
    return [Notice(code="nothing_like_seeds", message=message)]


def name_seed_set(seed_set: str, message: str) -> str:
    """Start a message with the seed set that it is about, unless that is the default one."""
    return message if seed_set == runs.DEFAULT_SET else f"Seed set {seed_set!r}: {message}"
