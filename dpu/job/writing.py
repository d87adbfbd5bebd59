"""`dpu.write_corpus`."""

import os
import time
from collections.abc import Mapping
from typing import Any

from dpu.addresses import PathLike, absolute
from dpu.engine.cluster import ClientLike, using
from dpu.engine.ingest import open_to_extend
from dpu.engine.readymade import objects, writing
from dpu.engine.readymade.files import File
from dpu.engine.readymade.sources import Objects
from dpu.errors import InputError
from dpu.job.looking import describe_corpus
from dpu.job.options import SEGMENT_ROWS, fault_in_names
from dpu.store.place import Place


def write_corpus(
    corpus: PathLike, views: Mapping[str, Any], *, ids: Any = None, client: ClientLike = None
) -> dict[str, Any]:
    """Store arrays as the views of a corpus, a page for each row, and return a summary.

    Each view is a 2-D NumPy, SciPy sparse, Dask or zarr array. A row that lacks a view is NaN
    throughout, or empty if the view is sparse. Sparse integers are counts, and get TF-IDF.

    `ids` is a sequence, a Dask array or a file's path, and a row replaces any page with its id.
    Without `ids`, a page's id is its row number, and the rows replace all that the corpus had.
    Without a Dask `client`, the call starts its own local cluster.
    """
    started, place = time.monotonic(), Place.at(corpus)
    if not isinstance(views, Mapping) or not views:
        raise InputError("'views' must map a name to each array, as in {'embedding': X}.")
    if fault := fault_in_names(views, "choose another"):
        raise InputError(f"{fault}.")
    arrays = {name: objects.checked_matrix(each, f"view {name!r}") for name, each in views.items()}
    if isinstance(ids, str | os.PathLike):
        (ids := File(absolute(ids))).status()
    elif ids is not None:
        ids = objects.checked_ids(ids)
    settings = writing.Settings(SEGMENT_ROWS)
    writing.check_views(arrays, open_to_extend(place), settings)
    with using(client or objects.client_of([*arrays.values(), ids])) as cluster:
        version, summary = writing.write(cluster, Objects(arrays, ids), settings, place)
    return {**describe_corpus(version), **summary, "seconds": time.monotonic() - started}
