"""`dpu.ingest`."""

import os
import time
from collections.abc import Iterable
from typing import Any

from dpu.addresses import PathLike
from dpu.engine import ingest as engine
from dpu.engine.cluster import ClientLike, Cluster, using
from dpu.engine.roots import resolve
from dpu.errors import InputError
from dpu.job.looking import describe_corpus
from dpu.job.options import ERROR_BUDGET, SEGMENT_ROWS, IngestOptions
from dpu.job.seeds import Seeds, load_names
from dpu.options import checked
from dpu.pages.readers.fields import Fields
from dpu.store import commits
from dpu.store.place import Place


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
    options = checked(IngestOptions, {**named, "vectors": vectors, "mirror": mirror, **limits})
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    place = Place.at(corpus)
    request = request_of(given, place, options, list_base, delete)
    with using(client) as cluster:
        return carry_out(cluster, request, place)


def request_of(
    sources: list[PathLike],
    corpus: Place,
    options: IngestOptions,
    list_base: PathLike | None,
    delete: Seeds | None,
) -> engine.Request:
    """Refuses what can be found wrong without a cluster."""
    if not sources and (delete is None or options.mirror):
        raise InputError("No source was given.")
    roles = ("id", "url", "text", "html", "time")
    named = {role: name for role in roles if (name := getattr(options, f"{role}_field"))}
    # HTML in a field called `text` must not be read as text too, nor the other way round.
    for role in {"text", "html"} & set(named.values()):
        named.setdefault(role, "")
    return engine.Request(
        resolve(sources, list_base),
        Fields(**named, vectors=tuple(sorted(options.vectors))),
        options.segment_rows,
        options.error_budget,
        options.mirror,
        *load_names(() if delete is None else delete, engine.open_to_extend(corpus), options),
    )


def carry_out(cluster: Cluster, request: engine.Request, corpus: Place) -> dict[str, Any]:
    started = time.monotonic()
    if not request.roots:
        commits.require(corpus, "corpus")
    version, summary = engine.ingest(cluster, request, corpus)
    return {**describe_corpus(version), **summary, "seconds": time.monotonic() - started}
