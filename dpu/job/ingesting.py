"""`dpu.ingest`."""

import os
import time
from collections.abc import Iterable
from typing import Any

from dpu.addresses import PathLike
from dpu.engine import ingest as engine
from dpu.engine.cluster import ClientLike, using
from dpu.engine.roots import resolve
from dpu.job.looking import describe_corpus
from dpu.job.options import ERROR_BUDGET, SEGMENT_ROWS, IngestOptions
from dpu.options import checked
from dpu.pages.readers.fields import Fields
from dpu.store.place import Place


def ingest(
    sources: PathLike | Iterable[PathLike],
    corpus: PathLike,
    *,
    id_field: str | None = None,
    url_field: str | None = None,
    text_field: str | None = None,
    html_field: str | None = None,
    vectors: str | Iterable[str] = (),
    segment_rows: int = SEGMENT_ROWS,
    error_budget: float = ERROR_BUDGET,
    client: ClientLike = None,
) -> dict[str, Any]:
    """Read files, folders or patterns into a corpus, new or not, and return a summary.

    Fields named `id`, `url`, `text` and `html` are found unless others are named. Each of `vectors`
    is a field with a list of numbers, and becomes a dense view. A page replaces any with its id.
    If more than the share `error_budget` of the records cannot be read, nothing is stored.
    Without a Dask `client`, the call starts its own local cluster.
    """
    started = time.monotonic()
    named = {"id": id_field, "url": url_field, "text": text_field, "html": html_field}
    given = {f"{role}_field": name for role, name in named.items()}
    limits = {"segment_rows": segment_rows, "error_budget": error_budget}
    options = checked(IngestOptions, {**given, "vectors": vectors, **limits})
    required = {role: name for role, name in named.items() if name is not None}
    # HTML in a field called `text` must not be read as text too, nor the other way round.
    for role in {"text", "html"} & set(required.values()):
        required.setdefault(role, "")
    fields = Fields(**required, vectors=tuple(sorted(options.vectors)))
    roots = resolve([sources] if isinstance(sources, str | os.PathLike) else list(sources))
    with using(client) as cluster:
        version, summary = engine.ingest(
            cluster, roots, Place.at(corpus), fields, segment_rows, error_budget
        )
    return {**describe_corpus(version), **summary, "seconds": time.monotonic() - started}
