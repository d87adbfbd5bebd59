"""`dpu.top` and `dpu.info`. They need no cluster, and take no longer for a larger corpus."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dpu.addresses import PathLike
from dpu.errors import InputError
from dpu.store import commits
from dpu.store.corpus import Corpus
from dpu.store.model_manifest import open_model
from dpu.store.place import Place
from dpu.store.ranking import Ranking


def top(out: PathLike, k: int | None = 20, *, with_seeds: bool = False) -> pa.Table:
    """The current ranking's best `k` pages, or all for None.

    Seeds and excluded pages are hidden unless `with_seeds`, and leave gaps in `rank`.
    """
    return pa.concat_tables(top_batches(out, k, with_seeds=with_seeds))


def top_batches(out: PathLike, k: int | None, *, with_seeds: bool) -> Iterator[pa.Table]:
    """`top`, a bounded number of rows at a time."""
    if k is not None and k < 0:
        raise InputError(f"The number of pages to show cannot be {k}.")
    for batch in Ranking.open(out).batches():
        is_known = pc.or_(batch["is_seed"], batch["is_excluded"])
        shown = batch if with_seeds else batch.filter(pc.invert(is_known))
        yield shown if k is None or k >= len(shown) else shown.slice(0, k)
        if k is not None and (k := k - len(shown)) <= 0:
            return


def info(path: PathLike) -> dict[str, Any]:
    """Describe a corpus, a model or a ranking. `kind` says which it is."""
    place = Place.at(path)
    kind = commits.kind_of(place)
    if kind == "corpus":
        corpus = Corpus.open(path)
        return {"kind": kind, **describe_corpus(corpus), **corpus.manifest.account, "warnings": []}
    if kind == "model":
        return {"kind": kind, "model": str(place), **open_model(path)[1].fit}
    if kind is None and not (place / "runs").exists():
        problem = "is not a dpu corpus, model or ranking" if place.exists() else "does not exist"
        raise InputError(f"{place} {problem}.")
    ranking = Ranking.open(path)
    # The stored summary has the paths of the day, and the folder may have moved since.
    here = {"out": str(place), "ranking": str(ranking.folder), "model": str(ranking.model)}
    return {"kind": "ranking", **ranking.run.summary, **here}


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    manifest = corpus.manifest
    return {
        "corpus": str(corpus.place),
        "corpus_version": corpus.version,
        "pages": manifest.pages,
        "segments": sum(bool(entry.pages) for entry in manifest.segments),
        "views": {
            name: {"kind": view.kind, "dim": view.dim, "pages": manifest.view_pages(name)}
            for name, view in manifest.views.items()
        },
    }
