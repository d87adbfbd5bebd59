"""Removes old runs, and the versions and data of a corpus that no remaining run uses."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext

from dpu.errors import Notice, suppress_damage
from dpu.io.place import DATED_NAME, DRAFT, Place, place_at
from dpu.store import commits, lock
from dpu.store.corpus import checkpoints
from dpu.store.corpus.embeddings import unused_embeddings
from dpu.store.corpus.manifest import Corpus
from dpu.store.ranking import pins, runs
from dpu.store.ranking.publication import KIND, Publication
from dpu.store.ranking.runs import Run
from dpu.summaries import GcResult

_GROUP = re.compile(r"[a-z]+-[0-9a-f]{16}")


def collect_garbage(
    out: Place | None, corpus: Place | None, keep: int, dry_run: bool = False
) -> GcResult:
    """Keep the last `keep` published runs and what they use. The caller holds the lock on `out`."""
    old_runs, folders, needed = (
        _run_garbage(Publication.read(out), keep) if out else ([], [], set())
    )
    freed, versions, orphans = 0, list[int](), list[Place]()

    def remove(place: Place) -> int:
        size = sum(place.sizes())
        if not dry_run:
            place.remove()
        return size

    for folder in folders:
        freed += sum(folder.sizes())
        if not dry_run:
            runs.remove(folder)
    if corpus and corpus.exists():
        commits.require_kind(corpus, "corpus")
        with lock_unless_dry(corpus, "corpus", dry_run):
            removed = [runs.run_folder(out, name) for name in old_runs] if out else []
            versions, steps, orphans = _corpus_garbage(corpus, needed, removed)
            freed += sum(sum(corpus.for_each(remove, places)) for places in steps)
    message = "A version is kept for a run that cannot be found; to let it go, delete"
    return {
        "dry_run": dry_run,
        "removed_runs": old_runs,
        "removed_versions": versions,
        "freed_bytes": freed,
        "warnings": [Notice(code="pin_orphaned", message=f"{message} {pin}.") for pin in orphans],
    }


def lock_unless_dry(
    place: Place | None, kind: str, dry_run: bool
) -> AbstractContextManager[object]:
    """A lock must be held from finding a folder's garbage to removing it."""
    return lock.locked(place, kind) if place and place.exists() and not dry_run else nullcontext()


def _run_garbage(publication: Publication, keep: int) -> tuple[list[str], list[Place], set[int]]:
    """Return the runs to remove, all the folders to remove, and the corpus versions in use."""
    out = publication.out
    # An operator may yet want a withdrawn run, or the latest one that was held back.
    kept = {publication.current, *publication.history[: keep - 1], *publication.withdrawn}
    kept |= {name for name in publication.unpublished()[-1:] if name > (publication.current or "")}
    old_runs = [name for name in runs.run_names(out) if name not in kept]
    editions, versions = [], set()
    for name in set(runs.runs_with(out, runs.RECORD)).difference(old_runs):
        with suppress_damage():
            run = Run.open(out, name)
            editions += run.earlier_editions()
            versions.add(run.summary["corpus_version"])  # A run of format 1 has no pin to say so.
    editions = [each for each in editions if out.path_to(each) not in publication.rankings.values()]
    return old_runs, [*(runs.run_folder(out, name) for name in old_runs), *editions], versions


def _corpus_garbage(
    corpus: Place, needed: Collection[int], removed_runs: Collection[Place]
) -> tuple[list[int], list[list[Place]], list[Place]]:
    """Return the versions to remove, the files and folders in steps, and the orphaned pins.

    The newest version stays, with the `needed` ones and those that other runs have pinned.
    The order of the steps never leaves a manifest without its data.
    """
    versions = commits.versions(corpus)
    kept, stale_pins, orphans = {*versions[-1:], *needed}, [], []
    removed_names = {run.name for run in removed_runs}
    for run, pin in pins.read_pins(corpus).items():
        folder = runs.run_folder(out := place_at(pin.out), run)
        exists = folder.exists()
        # A run is matched by name alone only if its folder has moved, as a copy has the same names.
        is_gone = not exists and (run in removed_names or commits.kind_of(out) == KIND)
        if is_gone or folder in removed_runs:
            stale_pins.append(pins.pin_file(corpus, run))
            continue
        if not exists and pin.version not in needed:
            orphans.append(pins.pin_file(corpus, run))
        kept.add(pin.version)
    old = [version for version in versions if version not in kept]
    manifests = [corpus / commits.manifest_path(version) for version in old]
    unused = _unused_data(corpus, kept.intersection(versions))
    folder = corpus / "manifests"
    drafts = [folder / name for name in folder.names() if DRAFT.fullmatch(name)]
    return (
        old,
        [stale_pins, manifests, [*unused, *unused_embeddings(corpus, kept), *drafts]],
        orphans,
    )


def _unused_data(corpus: Place, versions: Collection[int]) -> Iterator[Place]:
    groups, stages = set(), set()
    for version in versions:
        manifest = Corpus.open(corpus, version).manifest
        stages.add(manifest.commit)
        groups |= manifest.groups()
    used = stages | {path.rpartition("/")[0] for path in groups}
    unfinished = checkpoints.unfinished_stages(corpus) - used
    for name in filter(DATED_NAME.fullmatch, (corpus / "data").names()):
        if (staging_dir := f"data/{name}") in used:
            for member in (corpus / staging_dir).names():
                is_spare = bool(_GROUP.fullmatch(member)) or staging_dir not in stages
                if is_spare and f"{staging_dir}/{member}" not in groups:
                    yield corpus / staging_dir / member
        elif staging_dir not in unfinished:
            yield corpus / staging_dir
