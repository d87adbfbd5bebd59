"""`dpu.ingest`."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dpu.addresses import PathLike
from dpu.engine import ingest as engine
from dpu.engine.account import Account, tally_of
from dpu.engine.cluster import ClientLike, Cluster, using
from dpu.engine.preview import preview as preview_pages
from dpu.engine.readymade import adding, writing
from dpu.engine.roots import resolve
from dpu.errors import InputError
from dpu.job import readymade
from dpu.job.looking import describe_corpus
from dpu.job.options import ERROR_BUDGET, SEGMENT_ROWS, IngestOptions
from dpu.job.seeds import Seeds, load_names
from dpu.options import checked
from dpu.pages.readers.fields import Fields
from dpu.store import commits
from dpu.store.corpus import Corpus
from dpu.store.place import Place


@dataclass(frozen=True, kw_only=True)
class Request(engine.Request):
    """If the sources are arrays there are no `roots`, and only a list to delete is left of it."""

    ready: readymade.ReadyMade


def ingest(
    sources: PathLike | Iterable[PathLike],
    corpus: PathLike,
    *,
    id_field: str | None = None,
    url_field: str | None = None,
    text_field: str | None = None,
    html_field: str | None = None,
    time_field: str | None = None,
    vectors: str | Iterable[str] = (),
    ids: PathLike | None = None,
    add_views: Mapping[str, PathLike] | None = None,
    list_base: PathLike | None = None,
    mirror: bool = False,
    delete: Seeds | None = None,
    segment_rows: int = SEGMENT_ROWS,
    error_budget: float = ERROR_BUDGET,
    client: ClientLike = None,
) -> dict[str, Any]:
    """Read files, folders or patterns into a corpus, new or not, and return a summary.

    Fields named `id`, `url`, `text` and `html` are found unless others are named. Each of `vectors`
    is a field with a list of numbers, and becomes a dense view. `list_base` is what the lines of a
    `paths.gz` source are relative to.

    Sources may instead be `.npy`, `.npz`, LIBSVM or zarr arrays with the same rows. Each is a view
    named after its file, and the file `ids` names the rows. `add_views` gives the corpus's pages
    more views, each from a table of ids and vectors, or from an array file whose rows are `ids`.

    Only new and changed files are read, and a page replaces any with its id. With `mirror`, pages
    that have left the sources leave the corpus. `delete` names pages to remove, as seeds are named.
    If more than the share `error_budget` of the records cannot be read, nothing is stored.
    Without a Dask `client`, the call starts its own local cluster.
    """
    named = {
        "id_field": id_field,
        "url_field": url_field,
        "text_field": text_field,
        "html_field": html_field,
        "time_field": time_field,
    }
    limits = {"segment_rows": segment_rows, "error_budget": error_budget}
    files = {"ids": _as_text(ids), "add_views": _as_text(add_views or {})}
    values = {**named, **files, **limits, "vectors": vectors, "mirror": mirror}
    options = checked(IngestOptions, values)
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    place = Place.at(corpus)
    request = request_of(given, place, options, list_base, delete)
    with using(client) as cluster:
        return carry_out(cluster, request, place) | {"timings": dict(cluster.seconds)}


def request_of(
    sources: list[PathLike],
    corpus: Place,
    options: IngestOptions,
    list_base: PathLike | None,
    delete: Seeds | None,
) -> Request:
    """Refuses what can be found wrong without a cluster."""
    if not sources and (options.mirror or (delete is None and not options.add_views)):
        raise InputError("No source was given.")
    roles = ("id", "url", "text", "html", "time")
    named = {role: name for role in roles if (name := getattr(options, f"{role}_field"))}
    # HTML in a field called `text` must not be read as text too, nor the other way round.
    for role in {"text", "html"} & set(named.values()):
        named.setdefault(role, "")
    views, before = readymade.views_in(sources, options), engine.open_to_extend(corpus)
    roots = [] if views else resolve(sources, list_base)
    return Request(
        roots,
        Fields(**named, vectors=tuple(sorted(options.vectors))),
        options.segment_rows,
        options.error_budget,
        options.mirror and not views,
        *load_names(() if delete is None else delete, before, options),
        ready=readymade.plan(views, roots, options, before),
    )


def carry_out(cluster: Cluster, request: Request, corpus: Place) -> dict[str, Any]:
    """Arrays, then pages and deletions, then added views. Each step that changes any commits."""
    started, ready = time.monotonic(), request.ready
    if not (request.roots or ready.views):
        commits.require(corpus, "corpus")
    summary: dict[str, Any] = {"changed": False, **tally_of(Account()), "warnings": []}
    version: Corpus | None = None
    try:
        if ready.views:
            arrays = ready.arrays(request.deleted)
            version, summary = writing.write(cluster, arrays, ready.settings, corpus)
            summary["warnings"] += ready.warnings() if summary["changed"] else []
        if request.roots or request.delete:
            version, step = engine.ingest(cluster, request, corpus)
            summary = _then(summary, step, "removed") if ready.views else step
        if ready.added:
            version, step = adding.add_views(cluster, ready.vectors(), corpus)
            summary = _then(summary, step) | {"added_views": step["added_views"]}
    except InputError as error:
        if version is None or not summary["changed"]:
            raise
        raise InputError(
            f"{error} The pages had been stored by then, as version {version.version}."
        ) from None
    described = describe_corpus(version or Corpus.open(corpus))
    return {**described, **summary, "seconds": time.monotonic() - started}


def preview(request: Request, corpus: Place) -> dict[str, Any]:
    """What `carry_out` would read. This writes nothing, and needs no cluster."""
    ready, before = request.ready, engine.open_to_extend(corpus)
    if not (request.roots or ready.views):
        commits.require(corpus, "corpus")
    summary = preview_pages(request, corpus)
    if ready.views:
        arrays = ready.arrays(request.deleted)
        if writing.is_stored(arrays, before, mirror=ready.settings.mirror):
            summary["files_unchanged"] = len(arrays.states)
        else:
            size = sum(status.size for status in arrays.statuses.values())
            summary |= {"changed": True, "files_to_read": len(arrays.states), "bytes_to_read": size}
    if ready.added:
        is_same = not summary["changed"]
        names = adding.pending(ready.vectors(), before) if before and is_same else [*ready.added]
        summary |= {"changed": summary["changed"] or bool(names), "views_to_add": names}
    return summary


def _then(first: dict[str, Any], second: dict[str, Any], *counts: str) -> dict[str, Any]:
    both = {key: first[key] + second[key] for key in ("warnings", *counts)}
    return first | both | {"changed": first["changed"] or second["changed"]}


def _as_text(paths: Any) -> Any:
    if isinstance(paths, Mapping):
        return {name: _as_text(path) for name, path in paths.items()}
    return os.fspath(paths) if isinstance(paths, os.PathLike) else paths
