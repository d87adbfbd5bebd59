"""Builds the manifest of a corpus's next version, and decides which views that version has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dpu.engine.ingest.diff import SourceDiff
from dpu.engine.ingest.draft import Draft, OldSegments
from dpu.engine.ingest.recognise import RecognisedRows
from dpu.engine.ingest.stale_rows import StaleRows
from dpu.engine.ingest.stats import DedupeCounts, ReadStats, count_records
from dpu.errors import InputError
from dpu.io.place import unique_name
from dpu.pages import FEATURE_VERSION
from dpu.pages.features.extract import WEB_VIEWS
from dpu.seeds.entries import Seed
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.manifest import Corpus, CorpusManifest, SourceEntry, VacatedEntry, View
from dpu.store.corpus.segments import Segment


@dataclass(frozen=True)
class Update:
    """What an ingest of pages or of arrays has written, and what that is to be merged with."""

    before: Corpus | None
    old: OldSegments  # those of `before`, or none if the new rows replace them all
    diff: SourceDiff
    stale: StaleRows
    stats: ReadStats  # with the new segments
    views: Mapping[str, View]  # all that any row may have
    checks_ids: bool = False  # whether to refuse unrelated pages with the same ids
    delete: Sequence[Seed] = ()
    resumed: int = 0  # pages that an earlier attempt read
    recognised: RecognisedRows = field(default_factory=RecognisedRows)
    known_counts: DedupeCounts | None = None  # given if no two rows can have the same id


def build_manifest(
    segments: Sequence[Segment],
    sources: dict[str, SourceEntry],
    update: Update,
    counts: DedupeCounts,
    deletions: Deletions,
    draft: Draft,
) -> CorpusManifest:
    """Describe the next version. Segments with neither live nor reserved rows are left out."""
    before, stats = update.before.manifest if update.before else None, update.stats
    entries = [each.entry for each in segments if each.entry.pages or each.entry.reserved]
    with_pages = [entry for entry in entries if not isinstance(entry, VacatedEntry)]
    gained = stats.pages - counts.replaced - counts.unchanged + counts.restored - counts.updated
    removed = (before.pages if before else 0) + gained - sum(entry.pages for entry in with_pages)
    used = {name for entry in entries for name, pages in entry.view_pages.items() if pages}
    idle = {name for entry in entries for name in entry.view_pages} - used - WEB_VIEWS.keys()
    return CorpusManifest(
        feature_version=FEATURE_VERSION,
        identity=before.identity if before else unique_name(),
        address=str(draft.corpus),
        commit=draft.corpus.path_to(draft.staging_dir),
        views={name: view for name, view in update.views.items() if name in used},
        idle_views={name: view for name, view in update.views.items() if name in idle},
        segments=with_pages,
        vacated=[entry for entry in entries if isinstance(entry, VacatedEntry)],
        sources=sources,
        is_mirror=update.diff.is_mirror,
        deletions=deletions.write(draft.corpus, draft.staging_dir),
        account=count_records(stats, counts, removed, update.resumed),
    )


def next_views(
    before: Corpus | None, vector_dims: Collection[tuple[str, int]] = ()
) -> dict[str, View]:
    """Return all views that a row may have. A vector has the length with which it was just read."""
    views = {name: View(kind="sparse", dim=dim) for name, dim in WEB_VIEWS.items()}
    views |= before.manifest.all_views if before else {}
    read: dict[str, View] = {}
    for name, dim in sorted(vector_dims):
        if read.setdefault(name, View(kind="dense", dim=dim)).dim != dim:
            raise _mixed_lengths(name, read[name].dim, dim)
        if name in views and views[name].kind != "dense":
            raise InputError(f"Vector {name!r} has the name of a sparse view of the corpus.")
    return views | read


def release_views(segments: Sequence[Segment], update: Update) -> list[Segment]:
    """Drop from each segment the views that none of its pages has, so that their names are free.

    Refuse a vector whose length has changed, if an old segment still has it after that.
    """
    released = []
    for segment in segments:
        unused = {name for name, pages in segment.entry.view_pages.items() if not pages}
        may_return = update.diff.retention.keeps_losers and segment.entry.reserved
        released.append(segment if may_return else segment.without_views(unused - WEB_VIEWS.keys()))
    in_old = {name for each in released if each in update.old for name in each.entry.view_pages}
    for name, view in update.before.manifest.all_views.items() if update.before else ():
        if name in in_old and view != update.views[name]:
            raise _mixed_lengths(name, view.dim, update.views[name].dim)
    return released


def _mixed_lengths(name: str, one: int, other: int) -> InputError:
    return InputError(f"Vector {name!r} has {one} values for some pages and {other} for others.")
