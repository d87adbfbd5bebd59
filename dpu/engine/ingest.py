"""An ingest: find the files, read them into segments, settle duplicates, join anchors, commit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from dpu.engine import sources
from dpu.engine.account import Account, check_account, tally_of, warnings_of
from dpu.engine.anchors import join_anchors
from dpu.engine.cluster import Cluster
from dpu.engine.duplicates import mask_duplicates
from dpu.engine.reading import Destination, read_sources
from dpu.engine.roots import Root
from dpu.engine.shares import share_out
from dpu.engine.sources import Found, Listing
from dpu.errors import InputError, Notice
from dpu.pages import FEATURE_VERSION
from dpu.pages.features import WEB_VIEWS
from dpu.pages.page import utf8
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import SourceFile
from dpu.store import corpus as corpora
from dpu.store.corpus import Corpus, Manifest, SegmentEntry, SourceEntry, View
from dpu.store.place import Place, unique_name
from dpu.store.segments import Segment


@dataclass
class _Changes:
    files: list[SourceFile] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    entries: dict[str, SourceEntry] = field(default_factory=dict)  # for the manifest
    skipped: int = 0

    def record(self, known: dict[str, SourceEntry], source: str | Root, entry: SourceEntry) -> bool:
        """Note a source as it is now, and say whether it must be read."""
        if known.get(_key(source)) == entry:
            self.skipped += 1
            return False
        self.entries[_key(source)] = entry
        return True


def ingest(
    cluster: Cluster,
    roots: Sequence[Root],
    place: Place,
    fields: Fields,
    segment_rows: int,
    error_budget: float,
) -> tuple[Corpus, dict[str, Any]]:
    """Commit a new version, unless every source is unchanged. Return the corpus and a summary."""
    before = Corpus.open_to_extend(place)
    if before and before.manifest.feature_version != FEATURE_VERSION:
        raise InputError(
            f"{place} has features of version {before.manifest.feature_version}, and this dpu "
            f"makes version {FEATURE_VERSION}; the two cannot be mixed."
        )
    old = before.manifest.segments if before else []
    known = before.manifest.sources if before else {}
    with corpora.staging(place) as stage:
        with cluster.writing(stage) as scratch:
            found = cluster.map("Finding files", sources.find, roots, scratch=scratch)
            changes = _changed(found, known, fields)
            if before and not changes.entries:
                stage.remove()
                return before, {"changed": False, **tally_of(Account(), 0, 0), "warnings": []}
            tasks = list(enumerate(share_out(changes.files, changes.listings, cluster.threads)))
            to = Destination(place, stage, scratch, segment_rows)
            account = Account()
            for share in cluster.map("Reading pages", read_sources, tasks, fields=fields, to=to):
                account.add(share)
            check_account(account, fields, error_budget, is_whole=not changes.skipped)
            views = _views(account, before)

            segments = [Segment(place, entry) for entry in (*old, *account.segments)]
            entries = mask_duplicates(cluster, segments, len(old), views, stage, scratch)
            stored = _pages(entries[len(old) :])
            tally = tally_of(account, stored, _pages(old) - _pages(entries[: len(old)]))
            segments = [Segment(place, entry) for entry in entries if entry.pages]
            entries = join_anchors(cluster, segments, stage, scratch)
        if account.rejected["unreadable_file"]:  # Mending a permission changes no fingerprint.
            for each in found:
                if each.listings:
                    changes.entries.pop(_key(each.root), None)
        manifest = Manifest(
            feature_version=FEATURE_VERSION,
            identity=before.manifest.identity if before else unique_name(),
            commit=place.path_to(stage),
            views={n: v for n, v in views.items() if any(e.view_pages.get(n) for e in entries)},
            segments=entries,
            sources=known | changes.entries,
            account=tally,
        )
        corpus = corpora.commit(place, before, manifest)
    warnings = warnings_of(account, stored, sum(each.other_files for each in found), stage)
    warnings += _html_collisions(found, known, tally)
    return corpus, {"changed": True, **tally, "warnings": warnings}


def _html_collisions(
    found: Sequence[Found], known: dict[str, SourceEntry], tally: dict[str, Any]
) -> list[Notice]:
    folders = {_key(each.root) for each in found if each.listings}
    within = tally["replaced"] and len(folders) > 1
    across = tally["updated"] and folders - known.keys()
    message = (
        "An HTML file's id is its path within the folder given, so files of different folders "
        "may have replaced each other; give the folder that holds them all."
    )
    return [Notice(code="html_ids_collide", message=message)] if within or across else []


def _changed(found: Sequence[Found], known: dict[str, SourceEntry], fields: Fields) -> _Changes:
    """What is new, has changed, or was read with other fields."""
    default = asdict(Fields())
    settings = {role: name for role, name in asdict(fields).items() if name != default[role]}
    changes = _Changes()
    files = {file.path: file for each in found for file in each.files}
    for file in files.values():
        entry = SourceEntry(fingerprint=file.fingerprint, fields=settings)
        if changes.record(known, file.path, entry):
            changes.files.append(file)
    for each in found:
        entry = SourceEntry(fingerprint=f"{each.documents_fingerprint:016x}", fields={})
        if each.listings and changes.record(known, each.root, entry):
            changes.listings += each.listings
    return changes


def _key(source: str | Root) -> str:
    return utf8(str(source)).decode()


def _views(account: Account, before: Corpus | None) -> dict[str, View]:
    views = {name: View(kind="sparse", dim=dim) for name, dim in WEB_VIEWS.items()}
    views |= before.manifest.views if before else {}
    for name, dim in sorted(account.vector_dims):
        if views.setdefault(name, View(kind="dense", dim=dim)).dim != dim:
            raise InputError(
                f"Vector {name!r} has {views[name].dim} values for some pages and {dim} for others."
            )
    return views


def _pages(entries: Sequence[SegmentEntry]) -> int:
    return sum(entry.pages for entry in entries)
