"""The publish stage, from top to bottom.

A job reuses the current run or makes a new one, and has the guards check it. It then holds the run
back or publishes it, writes the report, collects garbage, and records its status and metrics.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn

from dpu.engine.runtime.executor import Cluster
from dpu.errors import DpuError, GuardError, Notice
from dpu.io.place import place_at
from dpu.job.config import GuardLimits, Job
from dpu.job.publish import guards
from dpu.job.publish.make_run import RunSpec, make_run, reusable_run
from dpu.job.status import StatusWriter
from dpu.report.html.pipeline import refresh_report, write_held_report
from dpu.store.garbage import collect_garbage
from dpu.store.ranking.publication import REPORT, Publication
from dpu.store.ranking.runs import Run
from dpu.summaries import IngestResult, JobResult, without_warnings


@dataclass(frozen=True)
class JobDecision:
    """What a job does, and with which run. For "withdrawn", that is the current run."""

    action: Literal["keep", "withdrawn", "hold", "publish"]
    run: Run
    objections: Sequence[guards.Objection] = ()
    churn: dict[str, float] = field(default_factory=dict)


def publish_job(
    cluster: Cluster,
    job: Job,
    spec: RunSpec,
    publication: Publication,
    ingest: IngestResult,
    status: StatusWriter,
    force: bool,
) -> JobResult:
    """Finish a job whose ingest is done, or raise `GuardError`. The caller holds the lock."""
    decision = _decide(cluster, spec, publication, job.guards, force)
    summary = _summarise(decision, ingest, dict(cluster.progress.seconds), spec.started)

    if decision.action == "withdrawn":
        _refuse(status, summary, decision.objections[0].message)
    if decision.action == "hold":
        _hold(decision, summary, publication, status)
    if decision.action == "publish":
        # First, so that no published run lacks its summary and metrics.
        summary["report"] = str(publication.out / REPORT)
        status.write_to_run(decision.run, "published", summary)
        publication.publish(decision.run)

    # The report comes first, since the run that it compares with may be garbage.
    summary["report"], warnings = refresh_report(publication.out, decision.run.name)
    summary["warnings"] += warnings + _collect_garbage(job)
    summary["warnings"] += status.finish(
        "published" if summary["changed"] else "unchanged", summary
    )
    return summary


def _decide(
    cluster: Cluster, spec: RunSpec, publication: Publication, limits: GuardLimits, force: bool
) -> JobDecision:
    if not force and (decision := decide_without_ranking(cluster, spec, publication)):
        return decision
    run = make_run(cluster, spec, publication)
    objections, churn = guards.check_run(cluster, run, spec.corpus, publication, limits)
    cluster.raise_if_stopped()
    return JobDecision("hold" if objections and not force else "publish", run, objections, churn)


def decide_without_ranking(
    cluster: Cluster | None, spec: RunSpec, publication: Publication
) -> JobDecision | None:
    """No new run is made from the inputs of the current run, or of one that was rolled back.

    A dry run gives no `cluster`, and then no ranking is read.
    """
    current = publication.current
    if current and (run := reusable_run(cluster, publication.out, current, spec.inputs_hash)):
        return JobDecision("keep", run)
    for name, inputs_hash in publication.withdrawn.items():
        if inputs_hash == spec.inputs_hash:
            message = (
                f"Run {name} was rolled back, and nothing has changed since, so run "
                f"{current} stays. To rank again even so, give --force."
            )
            objection = guards.Objection("withdrawn", message)
            return JobDecision("withdrawn", publication.run(), [objection])
    return None


def _summarise(
    decision: JobDecision, ingest: IngestResult, timings: dict[str, float], started: float
) -> JobResult:
    run, is_published = decision.run.summary, decision.action == "publish"
    objections = [Notice(code=it.code, message=it.message) for it in decision.objections]
    overridden = [Notice(code="guard_overridden", message=it["message"]) for it in objections]
    return {
        **run,
        "ingest": without_warnings(ingest),
        "changed": is_published,
        "guards": objections,
        "churn": decision.churn,
        "report": None,
        "warnings": ingest["warnings"] + run["warnings"] + (overridden if is_published else []),
        "timings": timings,
        "seconds": time.monotonic() - started,
    }


def _hold(
    decision: JobDecision, summary: JobResult, publication: Publication, status: StatusWriter
) -> NoReturn:
    """Leave the run unpublished, with a report of its own to decide on `--force` by."""
    run, objections = decision.run, decision.objections
    status.write_to_run(run, "held", {**summary, "report": str(run.folder / REPORT)})
    messages, at_fault = [it.message for it in objections], {it.seed_set for it in objections}
    report, warnings = write_held_report(run, publication.current, messages, at_fault)
    stays = f"run {publication.current} stays" if publication.current else "none is published"
    pointer = f"{report} describes it. " if report else ""
    message = (
        f"Run {run.name} was held back, and {stays}. {' '.join(messages)} {pointer}"
        "To publish it even so, give --force."
    )
    _refuse(
        status, {**summary, "report": report, "warnings": summary["warnings"] + warnings}, message
    )


def _refuse(status: StatusWriter, summary: JobResult, message: str) -> NoReturn:
    status.finish_unless_replaced("held", summary, message)
    raise GuardError(message, summary)


def _collect_garbage(job: Job) -> list[Notice]:
    """The ranking is published by now, so a failure here is only a warning."""
    if job.keep_runs is None:
        return []
    try:
        return collect_garbage(place_at(job.out), place_at(job.corpus), job.keep_runs)["warnings"]
    except (DpuError, OSError) as error:
        message = f"Old runs and data stay on disk until 'dpu gc' can remove them: {error}"
        return [Notice(code="gc_failed", message=message)]
