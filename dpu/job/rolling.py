"""`dpu.rollback`."""

from contextlib import suppress
from typing import Any

from dpu.addresses import PathLike
from dpu.errors import DpuError, InputError, listed
from dpu.job.targets import out_at
from dpu.store import lock, runs
from dpu.store.publication import KIND, Publication
from dpu.store.runs import Run


def rollback(path: PathLike, *, to: str | None = None) -> dict[str, Any]:
    """Make the run before the current one, or the run named `to`, current again.

    `path` is a job file, or its folder of rankings. The run is first checked to be whole.
    """
    out = Publication.open(str(out_at(path))).out
    with lock.locked(out, KIND):
        publication = Publication.read(out)
        if to is None and not publication.history:
            raise InputError(f"{out} has no earlier run to go back to.")
        name = to or publication.history[0]
        finished = [n for n in runs.run_names(out) if runs.run_folder(out, n).has(runs.RECORD)]
        if to is not None and to not in finished:
            raise InputError(f"{out} has no run {to!r}; the latest are {listed(finished[::-1])}.")
        run = Run.open(out, name)
        for ranking in run.rankings.values():
            for part in ranking.parts():
                part.check()
        later = [publication.current, *publication.history]
        passed = later[: later.index(name)] if name in later else later[:1]
        withdrawn = {each: _inputs_of(publication, each) for each in passed if each}
        publication.roll_back(run, withdrawn)
    return {"out": str(out), "current": name, "withdrawn": list(withdrawn), "warnings": []}


def _inputs_of(publication: Publication, name: str) -> str | None:
    with suppress(DpuError):  # Its damage may be the reason to go back.
        return Run.open(publication.out, name).record.inputs
    return None
