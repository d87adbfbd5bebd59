"""`dpu.expansion` and `dpu.page_ids`."""

import dask.array as da

from dpu.addresses import PathLike
from dpu.engine import expansion as engine
from dpu.errors import InputError
from dpu.job.ranking import check_compatible
from dpu.options import suggestion
from dpu.store.corpus import Corpus
from dpu.store.model_manifest import open_model


def expansion(corpus: PathLike, model: PathLike, view: str) -> da.Array:
    """The kernel of every page with the model's centres in one view: a lazy n x b float32 array.

    Rows are in the order of `page_ids`, and are zeros for a page that lacks the view.
    """
    opened = Corpus.open(corpus)
    place, manifest = open_model(model)
    check_compatible(opened, manifest)
    if view not in manifest.views:
        raise InputError(f"{place} has no view {view!r}{suggestion(view, list(manifest.views))}")
    return engine.expansion(opened, place, manifest, view)


def page_ids(corpus: PathLike) -> da.Array:
    """Every page's id, as a lazy array with the rows and chunks of `expansion`."""
    return engine.page_ids(Corpus.open(corpus))
