"""Lists the stored objects of a corpus, model or ranking, and checks each by reading it."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from dpu.errors import DamagedError, suppress_damage
from dpu.io.place import Place
from dpu.store import commits
from dpu.store.corpus import segments
from dpu.store.corpus.deletions import read_tombstones
from dpu.store.corpus.manifest import Corpus, View
from dpu.store.corpus.rejects import rejects_folder
from dpu.store.corpus.segments import ANCHORS, Segment
from dpu.store.model import read_model
from dpu.store.model_manifest import ModelManifest
from dpu.store.ranking import runs
from dpu.store.ranking.parts import open_parquet
from dpu.store.ranking.pins import read_pins
from dpu.store.ranking.publication import Publication, read_status
from dpu.store.zarr import METADATA, forget_metadata

# A check raises a DamagedError that names the first bad object that it reads.
Check: TypeAlias = Callable[[], object]


def list_checks(place: Place, kind: str, anchor_dim: int) -> tuple[list[Check], list[str]]:
    """Return a check for each object, and the faults in the records that name the objects."""
    checks: dict[str, Check] = {}  # by their repr, since versions share most of their objects
    faults: list[str] = []
    if kind == "ranking":
        groups = [_run_checks(place, name) for name in _finished_runs(place, faults)]
    elif kind == "corpus":
        groups = [_corpus_checks(place, version, anchor_dim) for version in commits.versions(place)]
    else:
        groups = [iter([partial(_check_model, place, each)]) for each in commits.versions(place)]
    for group in groups:
        with suppress_damage(faults.append):  # A damaged record hides only what it names.
            checks |= {repr(check): check for check in group}
    if kind != "ranking":
        _check_versions(place, faults)
    return list(checks.values()), faults


def _finished_runs(out: Place, faults: list[str]) -> list[str]:
    names = set(runs.runs_with(out, runs.RECORD))
    with suppress_damage(faults.append):
        publication = Publication.read(out)
        names |= {*filter(None, [publication.current]), *publication.history}
    with suppress_damage(faults.append):
        read_status(out)
    return sorted(names)


def _check_versions(place: Place, faults: list[str]) -> None:
    if not (versions := commits.versions(place)):
        faults.append(f"{place} has no manifest.")
    with suppress_damage(faults.append):
        for run, pin in read_pins(place).items():
            if pin.version not in versions:
                manifest = place / commits.manifest_path(pin.version)
                faults.append(f"{manifest}, which run {run} ranked, is missing.")


def _run_checks(out: Place, name: str) -> Iterator[Check]:
    run = runs.Run.open(out, name)
    try:
        json.loads(run.folder.read_if_there(runs.SUMMARY) or "{}")
    except ValueError:
        raise DamagedError(f"{run.folder / runs.SUMMARY} is damaged: it is not JSON.") from None
    for seed_set, ranking in run.rankings.items():
        if strays := ranking.strays():
            raise DamagedError(f"{strays[0]} is no part of the ranking.")
        yield partial(_check_model, runs.model_folder(run.folder, seed_set))
        yield from (part.check for part in ranking.parts())


def _corpus_checks(place: Place, version: int, anchor_dim: int) -> Iterator[Check]:
    manifest = Corpus.open(place, version).manifest
    views = {ANCHORS: View(kind="sparse", dim=anchor_dim)} | manifest.views | manifest.idle_views
    for entry in (*manifest.segments, *manifest.vacated):
        yield from _segment_checks(Segment(place, entry), views)
    if manifest.deletions and manifest.deletions.path:
        yield partial(_check_deletions, place / manifest.deletions.path)
    rejects = rejects_folder(place / manifest.commit)
    yield from (partial(_check_parquet, rejects / it) for it in rejects.names() if it[0] != ".")


def _segment_checks(segment: Segment, views: Mapping[str, View]) -> Iterator[Check]:
    """Check a segment's rows apart from its layers, since the rows are alike in every version."""
    entry = segment.entry
    # A view that only masked rows have is not in the manifest, and is never read.
    names = sorted(entry.view_pages.keys() & views.keys() - {ANCHORS})
    own = {name: views[name] for name in names if name not in entry.layers}
    added = {name: views[name] for name in names if name in entry.layers}
    bare = type(entry)(
        **entry.model_dump(include={"path", "rows", "links", "version"}),
        # Its raw hashes may have come only with its origins, which are read with the layers.
        columns=[it for it in entry.columns if not (it == segments.RAW_HASH and entry.origins)],
        pages=entry.rows,
        view_pages=dict.fromkeys(own, 0),
    )
    dim = views[ANCHORS].dim
    yield partial(_check_rows, Segment(segment.corpus, bare), own, dim)
    yield partial(_check_layers, segment, added, dim)


def _check_rows(segment: Segment, views: Mapping[str, View], anchor_dim: int) -> None:
    entry, group = segment.entry, segment.corpus / segment.entry.path
    _check_metadata(group)
    every = np.arange(entry.rows)
    columns = segments.VACATED_COLUMNS if segment.is_vacated else segments.COLUMNS
    for name in (*columns, *entry.columns, "version"):
        segment.column(name, every)
    for name in () if segment.is_vacated else segments.STRINGS:
        segment.strings(name, every)
    for name in segments.SOURCE_STRINGS:
        segment.strings(name, None)
    for name, view in views.items():
        segment.stored_view(name, view, every)
    if len(segment.links(every, anchor_dim)[0]) != entry.links:
        raise DamagedError(f"{group} does not have the links that it should.")


def _check_layers(segment: Segment, views: Mapping[str, View], anchor_dim: int) -> None:
    entry = segment.entry
    for path in entry.groups()[1:]:
        _check_metadata(segment.corpus / path)
    every = np.arange(entry.rows)
    for name, view in views.items():
        segment.stored_view(name, view, every)
    segment.anchor_sums(anchor_dim, every)
    segment.aliases(every)
    if entry.origins:
        segment.origins(every)
    if (len(segment.live()), len(segment.reserved())) != (entry.pages, entry.reserved):
        raise DamagedError(f"{segment.corpus / str(entry.mask)} does not mask the rows it should.")


def _check_deletions(group: Place) -> None:
    _check_metadata(group)
    read_tombstones(group)


def _check_model(place: Place, version: int | None = None) -> None:
    if commits.kind_of(place) is None:
        raise DamagedError(f"{place / METADATA} is missing or damaged.")
    manifest = commits.read_manifest(place, ModelManifest, version)[1]
    _check_metadata(place / manifest.commit)
    read_model(place, manifest)


def _check_parquet(place: Place) -> None:
    with open_parquet(place) as file:
        for _ in file.iter_batches():
            pass


def _check_metadata(folder: Place) -> None:
    """dpu opens arrays directly, but other readers of zarr go through the groups."""
    forget_metadata()
    try:
        kind = json.loads(folder.read(METADATA))["node_type"]
    except (OSError, ValueError, LookupError, TypeError):
        kind = None
    if kind not in ("group", "array"):
        raise DamagedError(f"{folder / METADATA} is missing or damaged.")
    for name in folder.names() if kind == "group" else ():
        if name != METADATA and not folder.has(name):
            _check_metadata(folder / name)
