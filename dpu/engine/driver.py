"""Runs a whole job as one task, so that it goes on after the client has left."""

from collections.abc import Callable
from typing import Any

from distributed import fire_and_forget, worker_client

from dpu.engine.cluster import Cluster

Driven = Callable[[Cluster], Any]


def hand_over(cluster: Cluster, job: str, driven: Driven) -> Any:
    """A future. If the driver's worker dies, Dask starts it again, and it takes over its locks."""
    future = cluster.client.submit(_drive, job, driven, key=f"dpu_job-{job}")
    fire_and_forget(future)
    return future


def _drive(job: str, driven: Driven) -> None:
    with worker_client() as client:  # This frees the thread, so one worker with one is enough.
        driven(Cluster(client, job))
