"""`dpu.submit`."""

from functools import partial
from typing import Any

from dpu.addresses import PathLike
from dpu.engine.cluster import ClientLike, using
from dpu.engine.driver import hand_over
from dpu.errors import DpuError, InputError
from dpu.job.inputs import check_destinations, cluster_of
from dpu.job.jobfile import read_job
from dpu.job.reporting import reporting
from dpu.job.running import carry_out
from dpu.job.watching import status_of
from dpu.store import lock
from dpu.store.place import Place, dated_name
from dpu.store.publication import KIND
from dpu.store.status import sound_status


def submit(job: PathLike, *, force: bool = False, client: ClientLike = None) -> dict[str, Any]:
    """Hand a job to a running cluster, and return its `status` once it has started.

    The job goes on after the client has left. A Dask `client` overrides the job's `[cluster]`.
    """
    plan, name = read_job(job), dated_name()
    out = Place.at(plan.out)
    check_destinations(plan)
    with cluster_of(plan, client) as cluster, using(cluster):
        if cluster.is_own:
            raise InputError("A submitted job needs a running cluster; give --scheduler ADDRESS.")
        with cluster.holding(out, KIND) as holder:
            try:
                cluster.connect()  # This checks that the workers see the lock.
            except DpuError:
                with reporting(out, holder, plan.metrics, is_attended=True):
                    raise
        driven = partial(carry_out, job=plan, force=force, is_attended=False)
        try:
            hand_over(cluster, name, driven, partial(_has_started, out, name))
        except BaseException:
            if (driver := lock.holder_of(out)) and driver.job == name:
                lock.cancel(out)
            raise
    return status_of(out)


def _has_started(out: Place, job: str) -> bool:
    """A failure is left to the future, which knows its kind."""
    status = sound_status(out)
    return bool(status and status.job == job and status.state not in ("starting", "failed"))
