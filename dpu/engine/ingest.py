"""An ingest: find what changed, read it into segments, settle those with the old ones, commit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import xxhash

from dpu.engine import inventory, sources
from dpu.engine.account import Account, check_account, tally_of, warnings_of
from dpu.engine.anchors import join_anchors
from dpu.engine.changes import Changes, compare
from dpu.engine.cluster import Cluster
from dpu.engine.compaction import compact
from dpu.engine.deleting import delete
from dpu.engine.duplicates import Contest, count_restored, mask_duplicates
from dpu.engine.origins import Stale, match_origins
from dpu.engine.readiness import check_reading
from dpu.engine.reading import Destination, read_sources
from dpu.engine.redirects import follow_redirects
from dpu.engine.resuming import resume
from dpu.engine.roots import Root, address_of
from dpu.engine.shares import share_out
from dpu.errors import InputError, LockedError, Notice, counted, listed
from dpu.pages import FEATURE_VERSION
from dpu.pages.page import utf8
from dpu.pages.readers.fields import Fields
from dpu.pages.seeds import Seed
from dpu.store import commits, progress
from dpu.store import corpus as corpora
from dpu.store.corpus import Corpus, Manifest, SourceEntry, VacatedEntry
from dpu.store.place import Place, dated_name, unique_name
from dpu.store.rejects import keep_rejects
from dpu.store.scratch import Scratch
from dpu.store.segments import Segment
from dpu.version import code_version

# After bad input a smaller ingest leaves nothing. A larger one keeps its work for the next try.
_WORTH_KEEPING = 10**9
_ROOTS_CHECKED = 20
_FINDING_TASKS = 16  # a thread


@dataclass(frozen=True)
class Request:
    roots: Sequence[Root]
    fields: Fields
    segment_rows: int
    error_budget: float
    mirror: bool = False
    delete: Sequence[Seed] = ()
    warnings: Sequence[Notice] = ()  # from reading that list

    @cached_property
    def deleted(self) -> str | None:
        names = sorted({f"{page.name}\0{page.url}" for page in self.delete})
        return xxhash.xxh3_128_hexdigest(utf8("\n".join(names))) if names else None

    def is_met(self, before: Corpus, changes: Changes) -> bool:
        has_new_list = self.deleted != before.manifest.deleted and (self.deleted or self.mirror)
        return changes.is_empty and not has_new_list


def open_to_extend(place: Place) -> Corpus | None:
    """The version that an ingest starts from, or None if it will be the first."""
    commits.check_writable(place, Manifest.kind)
    before = Corpus.if_any(place)
    if before and before.manifest.feature_version != FEATURE_VERSION:
        raise InputError(
            f"{place} has features of version {before.manifest.feature_version}, and this dpu "
            f"makes version {FEATURE_VERSION}; the two cannot be mixed."
        )
    return before


def ingest(cluster: Cluster, request: Request, place: Place) -> tuple[Corpus, dict[str, Any]]:
    """Commit a new version, unless nothing has changed. Return the corpus and a summary."""
    with cluster.holding(place, Manifest.kind):
        cluster.check_visible([address_of(root) for root in request.roots[:_ROOTS_CHECKED]])
        before = open_to_extend(place)
        version = before.version + 1 if before else 1
        basis = repr((code_version(), version, request.fields, request.mirror))
        begun = progress.Progress.of(place, xxhash.xxh3_64_hexdigest(utf8(basis)))
        size = _WORTH_KEEPING if begun.tasks() else 0

        def keeps(error: BaseException) -> bool:
            is_worth_it = size >= _WORTH_KEEPING or not isinstance(error, InputError)
            # The lock's new holder may be using the stage.
            if isinstance(error, LockedError) or (is_worth_it and begun.tasks()):
                return True
            progress.forget(place)
            return False

        with commits.staging(place, Manifest.kind, place.path_to(begun.stage), keeps) as stage:
            with cluster.writing(stage) as scratch:
                found = _find(cluster, request.roots, scratch)
                stored = before.manifest if before else None
                changes = compare(found, stored, request.fields, mirror=request.mirror)
                size = max(size, changes.size)
                if before and request.is_met(before, changes):
                    progress.forget(place)
                    stage.remove()
                    return before, {"changed": False, **tally_of(Account()), "warnings": []}
                to = Destination(place, begun, scratch, version, request.segment_rows)
                manifest, warnings = _extend(cluster, request, before, changes, to)
            cluster.check_wanted()
            corpus = corpora.commit(place, before, manifest)
        progress.forget(place)
    if others := sum(each.other_files for each in found):
        message = f"{counted(others, 'file')} went unread: of no known format, or not asked for."
        warnings.append(Notice(code="files_ignored", message=message))
    return corpus, {"changed": True, **manifest.account, "warnings": warnings}


def _find(cluster: Cluster, roots: Sequence[Root], scratch: Scratch) -> list[sources.Found]:
    """A shell can expand a pattern to thousands of roots, each less work than a task."""
    size = math.ceil(len(roots) / (_FINDING_TASKS * cluster.threads)) or 1
    batches = [roots[start : start + size] for start in range(0, len(roots), size)]
    return list(chain(*cluster.map("Finding files", _find_each, batches, scratch=scratch)))


def _find_each(roots: Sequence[Root], scratch: Scratch) -> list[sources.Found]:
    return [sources.find(root, scratch) for root in roots]


def _extend(
    cluster: Cluster, request: Request, before: Corpus | None, changes: Changes, to: Destination
) -> tuple[Manifest, list[Notice]]:
    entries = [*before.manifest.segments, *before.manifest.vacated] if before else []
    old = [Segment(to.corpus, entry) for entry in entries]
    # Deleting alone leaves a mirror what it is, and spares it a full read.
    mirror = request.mirror or bool(before and before.manifest.is_mirror and changes.is_empty)
    account, stale, resumed = _read(cluster, request, old, changes, to)
    views = inventory.views_of(before, account)

    segments = old + [Segment(to.corpus, each) for each in (*account.segments, *account.vacated)]
    contest, updated = Contest(to.version, request.mirror, stale, views, to.stage), 0
    if request.mirror or not changes.is_empty:
        segments, updated = mask_duplicates(cluster, segments, contest, to.scratch)
    stored = _pages(segments[len(old) :])
    warnings = [*request.warnings, *warnings_of(account, stored, to.stage)]
    if request.delete:
        segments, unmatched = delete(
            cluster, segments, request.delete, views, to.stage, mirror=request.mirror
        )
        if unmatched and not (before and before.manifest.deleted == request.deleted):
            message = f"{counted(len(unmatched), 'page')} to delete matched none: "
            warnings.append(
                Notice(code="delete_unmatched", message=f"{message}{listed(unmatched)}.")
            )
    if not _pages(segments):
        raise InputError(f"That would leave no page in {to.corpus}, so nothing was changed.")
    segments = inventory.without_unused_views(segments, mirror=mirror)
    inventory.check_lengths(before, segments[: len(old)], views)
    restored = count_restored(cluster, old, segments) if request.mirror else 0
    removed = _pages(old) + stored + restored - updated - _pages(segments)
    tally = tally_of(account, stored, updated, removed, restored, resumed)

    segments = follow_redirects(cluster, segments, to.stage, to.scratch)
    segments = join_anchors(cluster, old, segments, to.stage, to.scratch)
    # New segments wait for the next ingest, so that a first one writes its pages only once.
    segments = [
        *compact(cluster, segments[: len(old)], views, to.stage, to.segment_rows, mirror=mirror),
        *(each for each in segments[len(old) :] if each.entry.pages or each.entry.reserved),
    ]
    used, idle = inventory.in_use(segments, views)
    known = before.manifest.sources if before and not request.mirror else {}
    manifest = Manifest(
        feature_version=FEATURE_VERSION,
        identity=before.manifest.identity if before else unique_name(),
        commit=to.corpus.path_to(to.stage),
        views=used,
        idle_views=idle,
        segments=[each.entry for each in segments if not each.is_vacated],
        vacated=[each.entry for each in segments if isinstance(each.entry, VacatedEntry)],
        sources=known | changes.entries | _to_try_again(changes, account),
        is_mirror=mirror,
        deleted=request.deleted,
        account=tally,
    )
    return manifest, [*warnings, *_html_collisions(changes, before, tally)]


def _read(
    cluster: Cluster, request: Request, old: Sequence[Segment], changes: Changes, to: Destination
) -> tuple[Account, Stale | None, int]:
    """The account, the stale rows, and how many pages an earlier try had read."""
    origins = match_origins(cluster, old, changes, to.scratch, mirror=request.mirror)
    account, files, begun = resume(cluster, to.progress, changes.files, origins.listings)
    resumed, attempt = account.pages, dated_name()
    shares = share_out(files, begun, cluster.threads)
    check_reading(cluster, shares)
    tasks = [(f"{attempt}-{number:06d}.json", share) for number, share in enumerate(shares)]
    for share in cluster.map("Reading pages", read_sources, tasks, fields=request.fields, to=to):
        account.add(share)
    is_whole = changes.is_whole and bool(request.roots) and not (old and account.vacated)
    check_account(
        account, request.fields, request.error_budget, origins.unchanged, is_whole=is_whole
    )
    keep_rejects(to.stage, account.reject_parts)
    return account, origins.stale, resumed


def _to_try_again(changes: Changes, account: Account) -> dict[str, SourceEntry]:
    """Mending a permission changes no fingerprint."""
    folders = [each.source for each in changes.listings if account.rejected["unreadable_file"]]
    return dict.fromkeys(folders, SourceEntry(fingerprint="incomplete", fields={}, is_folder=True))


def _html_collisions(
    changes: Changes, before: Corpus | None, tally: dict[str, Any]
) -> list[Notice]:
    folders = {each.source for each in (*changes.listings, *changes.unchanged_listings)}
    within = tally["replaced"] and len(folders) > 1
    across = tally["updated"] and before and folders - before.manifest.sources.keys()
    message = (
        "An HTML file's id is its path within the folder given, so files of different folders "
        "may have replaced each other; give the folder that holds them all."
    )
    collide = within or (across and not changes.gone)
    return [Notice(code="html_ids_collide", message=message)] if collide else []


def _pages(segments: Sequence[Segment]) -> int:
    return sum(segment.entry.pages for segment in segments if not segment.is_vacated)
