"""Publishes for `dpu.rank` and `dpu.score`, which have none of a job's checks and records."""

from dpu.engine.runtime.executor import Cluster
from dpu.io.place import Place
from dpu.job.publish.make_run import RunSpec, make_run
from dpu.store.ranking.publication import KIND, Publication
from dpu.summaries import RunSummary


def publish_unguarded(cluster: Cluster, spec: RunSpec, out: Place) -> RunSummary:
    """Make a run and publish it at once."""
    with cluster.hold_lock(out, KIND):
        publication = Publication.read(out)
        run = make_run(cluster, spec, publication)
        run.write_summary(run.summary)
        cluster.raise_if_stopped()
        publication.publish(run)
    return run.summary
