"""`dpu.status` and `dpu.cancel`. They go through storage, so they need no cluster."""

import time
from typing import Any

from dpu.addresses import PathLike
from dpu.errors import Notice
from dpu.job.targets import out_at
from dpu.store import lock
from dpu.store.lock import timestamp
from dpu.store.place import Place
from dpu.store.publication import Publication, require
from dpu.store.status import read_status

_STOP_SECONDS = 90  # A run waits up to a minute for its tasks.
_UNDER_WAY = ("starting", "running")


def status(path: PathLike) -> dict[str, Any]:
    """How the last job went, or is going. `path` is a job file, or its folder of rankings.

    `state` is running, published, unchanged, held, failed, cancelled, died, or idle if none ran.
    """
    return status_of(out_at(path))


def cancel(path: PathLike) -> dict[str, Any]:
    """Stop the run that is under way, wait for it to end, and return the `status`."""
    out = out_at(path)
    if (asked := lock.cancel(out)) is None or not asked.is_alive:
        idle = Notice(code="not_running", message=f"No run was under way in {out}.")
        return status_of(out) | {"warnings": [idle]}
    deadline = time.monotonic() + _STOP_SECONDS
    while (holder := lock.holder_of(out)) and holder.job == asked.job and holder.is_alive:
        if time.monotonic() > deadline:
            slow = Notice(code="still_stopping", message="The run has not stopped yet.")
            return status_of(out) | {"warnings": [slow]}
        time.sleep(0.2)
    return status_of(out)


def status_of(out: Place) -> dict[str, Any]:
    last, holder = read_status(out), lock.holder_of(out)
    is_alive = holder is not None and holder.is_alive
    if last and last.state in _UNDER_WAY and not is_alive:
        last = read_status(out)  # It may have ended between the two looks.
    if not holder:
        require(out)
    result: dict[str, Any] = dict.fromkeys(("job", "host", "run", "message", "step"))
    times: dict[str, float | None] = dict.fromkeys(("started", "finished", "succeeded"))
    result["state"] = "idle"
    if last:
        result |= last.model_dump(exclude=set(times))
        times = last.model_dump(include=set(times))
    if holder and is_alive and (not last or last.job != holder.job or last.state in _UNDER_WAY):
        result |= {"job": holder.job, "host": holder.host, "run": None, "message": None}
        result |= {"state": "running", "step": holder.step or None}
        times |= {"started": holder.since, "finished": None}
    elif result["state"] in _UNDER_WAY:
        message = "It was killed, or its cluster was lost; the same command goes on from there."
        result |= {"state": "died", "message": message, "step": (holder and holder.step) or None}
    publication = Publication.read(out)
    return {
        "out": str(out),
        **result,
        **{key: None if value is None else timestamp(value) for key, value in times.items()},
        "current": publication.current,
        "history": publication.history,
        "warnings": [],
    }
