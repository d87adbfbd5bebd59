"""A cluster of worker processes on this machine, reachable from nowhere else."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.nanny import WorkerProcess
from distributed.system import MEMORY_LIMIT

from dpu.engine.runtime.fork_server import WORKER_VARIABLES, environment, start_method

# A worker is meant to need at most this. By default, no more start than fit at this size.
_WORKER_BYTES = 2 * 10**9
_CONFIG = {
    **{f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in WORKER_VARIABLES.items()},
    # A worker that is paused for memory which Dask cannot spill never resumes, and the job hangs.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}
# Nobody visits these web pages, and each process would import their code as it starts.
_NO_ROUTES: dict[str, list[str]] = {
    f"distributed.{it}.http.routes": [] for it in ("scheduler", "worker")
}


@contextmanager
def local_cluster(workers: int | None, memory_limit: str | None) -> Iterator[LocalCluster]:
    method = {"distributed.worker.multiprocessing-method": start_method()}
    WorkerProcess._init_msg_interval = 0.005  # A nanny looks for its worker every 50 ms.
    with (
        dask.config.set(_CONFIG | _NO_ROUTES | method),
        _restore_environment(),
        _hide_main_script(),
        LocalCluster(
            n_workers=workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_BYTES)),
            threads_per_worker=1,
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            # This HTTP port opens even without a dashboard, and on every interface if not named.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            preload=[__name__],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def dask_setup(worker: object) -> None:
    """Runs in each worker. Ctrl-C reaches them all, but only the client should act on it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _restore_environment() -> AbstractContextManager[None]:
    """Dask gives workers their variables, such as one BLAS thread, by setting the caller's."""
    names = dask.config.get("distributed.nanny.pre-spawn-environ")
    return environment({name: os.environ.get(name) for name in (*names, "PYTHONHASHSEED")})


@contextmanager
def _hide_main_script() -> Iterator[None]:
    """A new worker would run the caller's script again, unless it has a `__main__` guard.

    Our tasks need nothing from it.
    """
    main = vars(sys.modules["__main__"])
    before: dict[str, object] = {key: main[key] for key in main.keys() & {"__file__", "__spec__"}}
    main.update(dict.fromkeys(before))
    try:
        yield
    finally:
        main.update(before)
