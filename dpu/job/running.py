"""`dpu.run`: a job file, from its sources to a published ranking."""

import time
from contextlib import closing
from itertools import product
from typing import Any

from dpu.addresses import PathLike, local_path
from dpu.engine.cluster import ClientLike, Cluster, using
from dpu.engine.roots import resolve
from dpu.engine.sources import may_hold
from dpu.errors import InputError
from dpu.job.ingesting import ingest
from dpu.job.jobfile import read_job
from dpu.job.ranking import rank
from dpu.job.seeds import load_lists
from dpu.store import commits
from dpu.store.place import Place


def run(job: PathLike, *, client: ClientLike = None) -> dict[str, Any]:
    """Ingest, rank and publish as a job file says. A Dask `client` overrides its `[cluster]`.

    The summary is that of `rank`, with that of `ingest` under "ingest".
    """
    started, plan = time.monotonic(), read_job(local_path(job))
    # What can be found wrong now must not wait for the end of a long ingest.
    seeds, exclude = (list(map(local_path, paths)) for paths in (plan.seeds, plan.exclude))
    load_lists(seeds, exclude or None, plan.fit)
    for root, path in product(resolve(plan.sources), [*seeds, *exclude]):
        if may_hold(root, str(path)):
            raise InputError(f"{path} lies among the sources and would be read as pages; move it.")
    commits.check_writable(Place.at(plan.out), "ranking")
    if Place.at(plan.corpus).holds(Place.at(plan.out)):
        raise InputError(f"{job}: 'out' must lie outside 'corpus'.")
    with closing(Cluster(**plan.cluster.model_dump())) as own, using(client or own) as cluster:
        ingested = ingest(plan.sources, plan.corpus, **plan.ingest.model_dump(), client=cluster)
        ranked = rank(
            plan.corpus,
            seeds,
            plan.out,
            exclude=exclude or None,
            **plan.fit.model_dump(),
            client=cluster,
        )
    warnings = [*ingested.pop("warnings"), *ranked["warnings"]]
    return {
        **ranked,
        "ingest": ingested,
        "warnings": warnings,
        "seconds": time.monotonic() - started,
    }
