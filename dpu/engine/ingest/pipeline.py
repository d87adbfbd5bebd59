"""The ingest stage, from the sources as they are now to the next version of a corpus.

`_ingest_pages` finds the files, compares them with what the corpus has, and reads the changed
ones into new segments. `ingest_arrays` makes its new segments from ready-made features instead.
Both go on to `_merge`, which reconciles the new segments with the old ones, and then commit.

`dpu.store.corpus.segments` defines the terms for rows: live, reserved, vacated and receipt.
"""

from dataclasses import replace

from dpu.engine.ingest.anchors import join_anchors
from dpu.engine.ingest.arrays.add_views import add_views, pending_views
from dpu.engine.ingest.arrays.write import ArraySource, check_views, write_arrays
from dpu.engine.ingest.compaction import compact
from dpu.engine.ingest.dedupe import mask_duplicates
from dpu.engine.ingest.delete import delete_pages, erase_pages, hash_new_names
from dpu.engine.ingest.diff import CORPUS_SCOPE, SourceDiff, diff_arrays, diff_sources, has_arrays
from dpu.engine.ingest.draft import Draft, OldSegments, commit_draft, open_draft, open_to_extend
from dpu.engine.ingest.next_manifest import Update, build_manifest, next_views, release_views
from dpu.engine.ingest.plan import Attempt, cost_of, plan_tasks, resume
from dpu.engine.ingest.read import SEGMENT_BYTES, read_sources
from dpu.engine.ingest.recognise import locate_rows, send_known_rows
from dpu.engine.ingest.redirects import follow_redirects
from dpu.engine.ingest.request import IngestRequest
from dpu.engine.ingest.restore import restore_pages, restore_warnings
from dpu.engine.ingest.revisits import follow_revisits
from dpu.engine.ingest.stale_rows import compare_files
from dpu.engine.ingest.stats import DedupeCounts, ReadStats, check_stats, count_records
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.memory import check_memory_to_read
from dpu.engine.runtime.progress import Step
from dpu.engine.sources.discover import discover, find_files, ignored_files_warnings
from dpu.engine.sources.roots import address_of
from dpu.errors import InputError, Notice, listed
from dpu.io.place import Place, dated_name
from dpu.store import commits
from dpu.store.corpus.checkpoints import Checkpoints, remove_checkpoints
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.manifest import Corpus, CorpusManifest
from dpu.store.corpus.rejects import prune_rejects
from dpu.summaries import AddedViewStats, IngestPreview, IngestSummary

_READING = Step("Reading pages", "lower --segment-rows")
_ROOTS_CHECKED = 20  # for whether the workers can see them


def ingest(
    cluster: Cluster, request: IngestRequest, place: Place
) -> tuple[Corpus, IngestSummary, dict[str, AddedViewStats]]:
    """Restore pages, store arrays, read and delete pages, and add views, in that order.

    Each step commits a version if it changes anything. Return the last version, a summary, and
    how each added view was joined.
    """
    arrays, corpus, summary = request.arrays, None, _unchanged()
    added: dict[str, AddedViewStats] = {}
    if not (request.roots or arrays.views):
        commits.require_kind(place, CorpusManifest.kind)
    has_restored = restore_pages(cluster, request.restore, place, request.segment_rows)
    try:
        if arrays.views:
            corpus, summary = ingest_arrays(cluster, arrays.open_views(), request, place)
        if request.roots or request.delete:
            corpus, step = _ingest_pages(cluster, request, place)
            if arrays.views:  # Then this step only deleted, and the other counts are the arrays'.
                summary["changed"] |= step["changed"]
                summary["removed"] += step["removed"]
                summary["warnings"] += step["warnings"]
            else:
                summary = step
        if arrays.added:
            sources = arrays.open_added()
            corpus, added, warnings = add_views(cluster, sources, place, request.segment_rows)
            summary["changed"] |= any(view["changed"] for view in added.values())
            summary["warnings"] += warnings
    except InputError as error:
        if corpus is None or not summary["changed"]:
            raise
        raise InputError(
            f"{error} The pages had been stored by then, as version {corpus.version}."
        ) from None
    corpus = corpus or Corpus.open(place)
    if request.restore:
        summary["changed"] |= has_restored
        summary["warnings"] += restore_warnings(corpus, has_restored=has_restored)
    return corpus, summary, added


def _ingest_pages(
    cluster: Cluster, request: IngestRequest, place: Place
) -> tuple[Corpus, IngestSummary]:
    with cluster.hold_lock(place, CorpusManifest.kind):
        cluster.check_visible([address_of(root) for root in request.roots[:_ROOTS_CHECKED]])
        before = open_to_extend(place)
        attempt = Attempt(place, before, request.fields, request.mirror, request.id_scope)
        staging_dir, keep_after = attempt.checkpoints.staging_dir, attempt.keep_or_forget
        with open_draft(
            cluster, place, before, request.segment_rows, staging_dir, keep_after
        ) as draft:
            found = discover(cluster, request.roots, request.fields, before, draft.scratch)
            diff = diff_sources(found, before, place, request)
            attempt.bytes_to_read = diff.size
            if before and _is_up_to_date(before, diff, request):
                remove_checkpoints(place)
                staging_dir.remove()
                return before, _unchanged()
            update = _read(cluster, request, before, diff, draft, attempt.checkpoints)
            manifest, warnings = _merge(cluster, update, draft)
            corpus = commit_draft(cluster, draft, manifest)
        remove_checkpoints(place)
    warnings = [*request.warnings, *warnings, *ignored_files_warnings(found)]
    return corpus, {"changed": True, **manifest.account, "warnings": warnings}


def _read(
    cluster: Cluster,
    request: IngestRequest,
    before: Corpus | None,
    diff: SourceDiff,
    draft: Draft,
    checkpoints: Checkpoints,
) -> Update:
    """Read the changed files into new segments, less what earlier attempts have read."""
    old = OldSegments(before)
    files = compare_files(cluster, old, diff, draft.scratch)
    stats, unread, begun = resume(cluster, checkpoints, diff.files, files.listings)
    resumed, prefix = stats.pages, dated_name()
    tasks = plan_tasks(unread, begun, cluster.threads)
    largest = max((sum(map(cost_of, task)) for task in tasks), default=0)
    check_memory_to_read(cluster, min(largest, SEGMENT_BYTES), len(tasks))
    named = [(f"{prefix}-{number:06d}.json", task) for number, task in enumerate(tasks)]
    index = cluster.share(send_known_rows(cluster, old, diff, tasks, draft.scratch))
    shared = {"fields": request.fields, "draft": draft, "checkpoints": checkpoints}
    for each in cluster.map(_READING, read_sources, named, index=index, **shared):
        stats.add(each)
    # Redirects and revisits may be about stored pages, so sources with only those are not empty.
    updates_old = bool(old and (stats.vacated or stats.revisit_parts))
    is_whole = diff.is_whole and bool(request.roots) and not (updates_old or stats.recognised)
    check_stats(stats, request.fields, request.error_budget, files.unchanged, is_whole=is_whole)
    recognised = locate_rows(cluster, stats, old, diff, next_views(before), draft, checkpoints)
    follow_revisits(cluster, stats, old, recognised, diff.addresses(), draft, checkpoints)
    prune_rejects(draft.staging_dir, stats.reject_parts)
    views, checks_ids = next_views(before, stats.vector_dims), request.id_scope != CORPUS_SCOPE
    return Update(
        before,
        old,
        diff,
        files.stale,
        stats,
        views,
        checks_ids,
        request.delete,
        resumed,
        recognised,
    )


def ingest_arrays(
    cluster: Cluster, arrays: ArraySource, request: IngestRequest, place: Place
) -> tuple[Corpus, IngestSummary]:
    """Commit the rows of ready-made matrices as pages, unless the corpus has them already."""
    with cluster.hold_lock(place, CorpusManifest.kind):
        before = open_to_extend(place)
        if before and has_arrays(before, arrays.entries, mirror=request.mirror):
            return before, _unchanged()
        updated = None if request.mirror else before  # the corpus whose pages the rows update
        # Row numbers mean nothing from one array to the next, so rows without ids replace all.
        extended = None if arrays.ids is None else updated
        check_views([*arrays.views, *request.arrays.added], updated)
        with open_draft(cluster, place, before, request.segment_rows) as draft:
            stats, views, view_warnings = write_arrays(cluster, arrays, updated, draft)
            old, diff = OldSegments(extended), diff_arrays(arrays.entries, extended)
            stale = compare_files(cluster, old, diff, draft.scratch).stale
            update = Update(before, old, diff, stale, stats, views)
            if arrays.ids is None:  # No two rows clash, and each updates the page with its number.
                had = updated.manifest.pages if updated else 0
                update = replace(update, known_counts=DedupeCounts(updated=min(had, stats.pages)))
            manifest, warnings = _merge(cluster, update, draft)
            arrays.check_unchanged()
            corpus = commit_draft(cluster, draft, manifest)
    warnings += view_warnings
    if empty := [name for name in arrays.views if name not in manifest.views]:
        message = f"No page has {listed(empty)}, so no model can use it; check its source."
        warnings.append(Notice(code="view_empty", message=message))
    warnings += arrays.warnings()
    return corpus, {"changed": True, **manifest.account, "warnings": warnings}


def _merge(cluster: Cluster, update: Update, draft: Draft) -> tuple[CorpusManifest, list[Notice]]:
    """Reconcile the new segments with the old ones, and return the next version's manifest."""
    sources = update.diff.entries_after(update.stats)  # First, since it refuses truncated files.
    deletions = Deletions.of(update.before)
    segments = [*update.old, *update.stats.open_segments(draft.corpus)]
    if (counts := update.known_counts) is None:  # Leave one live row for each id.
        segments, counts = mask_duplicates(cluster, segments, update, deletions, draft)
    # Mask the pages that are listed for deletion, now or in an earlier ingest.
    deleted = delete_pages(cluster, segments, update, deletions, draft.staging_dir)
    if not any(each.entry.pages for each in deleted.segments if not each.is_vacated):
        raise InputError(f"That would leave no page in {draft.corpus}, so nothing was changed.")
    segments = release_views(deleted.segments, update)
    # Give each page the URLs that redirect to it, and then the words that link to any of them.
    segments = follow_redirects(cluster, segments, deleted.deletions, draft)
    segments = join_anchors(cluster, segments, update.old, draft)
    # Remove the deleted text from storage. The anchors needed its links, to subtract them.
    segments = erase_pages(cluster, segments, update, deleted, draft.staging_dir)
    segments = compact(cluster, segments, update, draft)
    manifest = build_manifest(segments, sources, update, counts, deleted.deletions, draft)
    return manifest, update.stats.warnings(counts, draft.staging_dir) + deleted.warnings


def preview_ingest(request: IngestRequest, place: Place) -> IngestPreview:
    """Tell what `ingest` would read. This lists the sources in this process, and writes nothing."""
    before = open_to_extend(place)
    if not (request.roots or request.arrays.views):
        commits.require_kind(place, CorpusManifest.kind)
    stored = before.manifest.sources if before else {}
    found = [find_files(root, None, request.fields, stored) for root in request.roots]
    diff = diff_sources(found, before, place, request)
    preview = IngestPreview(
        changed=not (before and _is_up_to_date(before, diff, request)),
        files_to_read=len(diff.files),
        bytes_to_read=sum(file.size for file in diff.files),
        files_unchanged=len(diff.unchanged_files),
        folders_changed=len({each.source for each in diff.listings}),
        sources_gone=len(diff.gone),
        listed_to_delete=len(request.delete),
    )
    if request.arrays.views:
        arrays = request.arrays.open_views()
        sizes = [status.size for status in arrays.statuses.values()]
        if before and has_arrays(before, arrays.entries, mirror=request.mirror):
            preview["files_unchanged"] = len(sizes)
        else:
            preview |= {"changed": True, "files_to_read": len(sizes), "bytes_to_read": sum(sizes)}
    if names := list(request.arrays.added):
        if before and not preview["changed"]:
            names = pending_views(request.arrays.open_added(), before)
        preview |= {"changed": preview["changed"] or bool(names), "views_to_add": names}
    return preview


def _is_up_to_date(corpus: Corpus, diff: SourceDiff, request: IngestRequest) -> bool:
    names = request.delete
    return diff.is_empty and not (names and hash_new_names(names, Deletions.of(corpus)))


def _unchanged() -> IngestSummary:
    return {"changed": False, **count_records(ReadStats(), DedupeCounts()), "warnings": []}
