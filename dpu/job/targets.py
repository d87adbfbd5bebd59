"""For the commands that take either a job file or the folder that it names."""

from pathlib import Path
from typing import TYPE_CHECKING

from dpu.addresses import PathLike, absolute, is_remote
from dpu.store.place import Place

if TYPE_CHECKING:
    from dpu.job.jobfile import Job


def job_at(path: PathLike) -> "Job | None":
    address = absolute(path)
    if is_remote(address) or not Path(address).is_file():
        return None
    from dpu.job.jobfile import read_job  # Slow to import, and a folder does not need it.

    return read_job(address)


def out_at(path: PathLike) -> Place:
    job = job_at(path)
    return Place.at(job.out if job else path)
