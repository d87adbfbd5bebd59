"""`dpu.submit`."""

import time
from functools import partial
from typing import Any

from dpu.addresses import PathLike
from dpu.engine.cluster import ClientLike, using
from dpu.engine.driver import hand_over
from dpu.errors import InputError
from dpu.job.inputs import check_destinations, cluster_of
from dpu.job.jobfile import read_job
from dpu.job.running import carry_out
from dpu.job.watching import status_of
from dpu.store.place import Place, dated_name
from dpu.store.publication import KIND
from dpu.store.status import read_status


def submit(job: PathLike, *, force: bool = False, client: ClientLike = None) -> dict[str, Any]:
    """Hand a job to a running cluster, and return its `status` once it has passed its checks.

    The job goes on after the client has left. A Dask `client` overrides the job's `[cluster]`.
    """
    plan, name = read_job(job), dated_name()
    out = Place.at(plan.out)
    check_destinations(plan)
    with cluster_of(plan, client) as cluster, using(cluster):
        if cluster.is_own:
            raise InputError("A submitted job needs a running cluster; give --scheduler ADDRESS.")
        with cluster.holding(out, KIND):  # Connecting checks that the workers see this lock.
            cluster.connect()
        future = hand_over(
            cluster, name, partial(carry_out, job=plan, force=force, is_attended=False)
        )
        while not _has_started(out, name):
            if future.done() and not _has_started(out, name):
                future.result()
                break
            time.sleep(0.1)
    return status_of(out)


def _has_started(out: Place, job: str) -> bool:
    """A failure is left to the future, which knows its kind."""
    status = read_status(out)
    return bool(status and status.job == job and status.state not in ("starting", "failed"))
