"""Starts a command's local workers sooner, by forking them from a copy of the client.

Each worker would have to import all that the client has. So once the client has imported its
command, and before it starts any thread, it forks the server from which `multiprocessing` then
forks the workers. A call from Python does without it, since the caller's process may have threads.
The row `fork-server` of benchmarks/fast_paths.py measures the gain.
"""

import atexit
import ctypes
import gc
import os
import signal
import socket
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing import connection, forkserver, resource_tracker
from pathlib import Path
from typing import Any, NoReturn

# Libraries read these as they load.
WORKER_VARIABLES = {
    # Dask's own threshold hands every temporary array back to the system, and faults it in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow's buffers are reused likewise
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
}

_MALLOC_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}  # by glibc's numbers

_start_method = "spawn"


def start_method() -> str:
    return _start_method


@contextmanager
def forked_workers() -> Iterator[None]:
    """Give the workers what this block imports. If no server can start, they are spawned.

    The client takes their variables too, so that no library has started threads by the fork.
    """
    global _start_method
    os.environ.update(WORKER_VARIABLES)
    resource_tracker.ensure_running()
    yield
    import_module("distributed.versions").get_versions()  # Each worker would look them up again.
    with suppress(OSError):  # The temporary folder's path may be too long for a socket.
        _start_server()
        _start_method = "forkserver"


def _start_server() -> None:
    """Do as `forkserver.ensure_running` does, except that it starts a new interpreter."""
    server: Any = forkserver._forkserver
    address = connection.arbitrary_address("AF_UNIX")  # type: ignore[attr-defined]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        Path(address).chmod(0o600)
        listener.listen()
        watched, alive = os.pipe()  # The server ends when all others have closed `alive`.
        # The server inherits the block, or an early Ctrl-C would give its traceback.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            if not (pid := os.fork()):
                os.close(alive)
                _serve(listener.detach(), watched)
            atexit.register(_stop, pid)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
    os.close(watched)
    server._forkserver_address, server._forkserver_alive_fd = address, alive
    server._forkserver_pid = pid


def _serve(listener: int, watched: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            for name, option in _MALLOC_OPTIONS.items():  # glibc read these before they were set.
                set_option(option, int(WORKER_VARIABLES[name]))
        import_module("dpu.engine.preload")
        gc.freeze()  # Collections then skip all this, and leave its memory shared.
        gc.enable()
        forkserver.main(listener, watched, [])
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # The client's code must not go on in this process.


@contextmanager
def environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for a block. Afterwards they are as before, whoever has changed them."""
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(before)


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _stop(server: int) -> None:
    """Left alone, the server would outlive the command, and keep its pipes open."""
    with suppress(OSError):
        if not os.waitpid(server, os.WNOHANG)[0]:
            os.kill(server, signal.SIGKILL)
            os.waitpid(server, 0)
