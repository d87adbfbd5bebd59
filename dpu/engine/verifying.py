"""Checks stored things on the cluster."""

from collections.abc import Sequence

from dpu.engine.cluster import Cluster
from dpu.errors import DpuError, StorageError
from dpu.store.checks import Checkable


def faults_in(cluster: Cluster, things: Sequence[Checkable]) -> list[str]:
    """A sentence for each thing that is missing or damaged."""
    return [fault for fault in cluster.map("Verifying", fault_in, things) if fault]


def fault_in(thing: Checkable) -> str | None:
    try:
        thing.check()
    except StorageError:  # An outage says nothing of the data.
        raise
    except DpuError as error:
        return str(error)
    return None
