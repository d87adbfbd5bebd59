"""A lease that keeps two runs from writing to one corpus or ranking, on disk or in a bucket.

It saves wasted work and makes `gc` safe. Commits and publications do not depend on it, as those
writes are conditional by themselves.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import psutil

from dpu.errors import Cancelled, DpuError, LockedError, suppress_damage
from dpu.io.place import Place, unique_name
from dpu.store import commits
from dpu.store.commits import LOCK
from dpu.store.records import JsonRecord

LEASE_SECONDS = 120
_RENEW_SECONDS = 10
_POLL_SECONDS = 1
_ATTEMPTS = 5

_own_tokens: set[str] = set()


class LockHolder(JsonRecord):
    """The content of a lock file."""

    kind = "lock"
    format = 1

    token: str
    job: str  # A restarted driver has a new token and the same job.
    host: str
    machine: str  # Process ids can be compared only where this is equal.
    pid: int
    born: float  # The process's start time tells it from a later one with its id.
    since: float
    heartbeat: float
    step: str = ""
    is_cancelled: bool = False

    @property
    def is_alive(self) -> bool:
        if self.machine != _machine_id():
            return time.time() - self.heartbeat < LEASE_SECONDS
        if self.pid == os.getpid():
            return self.token in _own_tokens
        try:
            process = psutil.Process(self.pid)
            is_same = abs(_start_time(process) - self.born) < 1.5
            is_running = is_same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:  # Where /proc hides other users' processes, a signal still tells.
            is_running = psutil.pid_exists(self.pid)
        return is_running and time.time() - self.heartbeat < LEASE_SECONDS


def read_holder(place: Place) -> LockHolder | None:
    return _parse(place.read_if_there(LOCK), place)


@contextmanager
def locked(
    place: Place,
    kind: str,
    stop: Callable[[DpuError], None] = lambda _: None,
    step: Callable[[], str] = str,
    job: str | None = None,
) -> Iterator[LockHolder]:
    """Hold the lock on a corpus or ranking, which is made if it is new.

    Another thread renews it, noting the `step`, and calls `stop` if it is cancelled or lost.
    """
    token, done = unique_name(), threading.Event()
    with commits.claim(place, kind):
        _own_tokens.add(token)
        renewer = threading.Thread(
            target=_renew, args=(place, token, stop, step, done), daemon=True
        )
        try:
            holder = _acquire(place, token, job or token)
            renewer.start()
            yield holder
        finally:
            done.set()
            if renewer.is_alive():
                renewer.join()
            _own_tokens.discard(token)
            with suppress(DpuError, OSError):  # If it cannot be removed, it expires.
                if (last := read_holder(place)) and last.token == token:
                    place.delete(LOCK)


def cancel(place: Place) -> LockHolder | None:
    """Ask the holder to stop, and return it. A dead one is asked too, as it may be restarted."""
    for _ in range(_ATTEMPTS):
        if (holder := _parse(content := place.read_if_there(LOCK), place)) is None:
            return None
        cancelled = holder.model_copy(update={"is_cancelled": True})
        with suppress(FileExistsError):
            place.compare_and_swap(LOCK, cancelled.encoded(), content)
            return holder
    raise DpuError(f"{place / LOCK} keeps changing; try again.")


def timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _acquire(place: Place, token: str, job: str) -> LockHolder:
    for _ in range(_ATTEMPTS):
        other = _parse(content := place.read_if_there(LOCK), place)
        if other and other.job != job and other.is_alive:
            raise LockedError(
                f"Another run has held {place} since {timestamp(other.since)}: process "
                f"{other.pid} on {other.host}. If it has died, its lock clears within "
                f"{LEASE_SECONDS} seconds."
            )
        holder = LockHolder(
            token=token,
            job=job,
            host=socket.gethostname(),
            machine=_machine_id(),
            pid=os.getpid(),
            born=_start_time(psutil.Process()),
            since=time.time(),
            heartbeat=time.time(),
            is_cancelled=bool(other and other.job == job and other.is_cancelled),
        )
        with suppress(FileExistsError):
            place.compare_and_swap(LOCK, holder.encoded(), content)
            return holder
    raise LockedError(f"Other runs keep taking {place}.")


def _renew(
    place: Place,
    token: str,
    stop: Callable[[DpuError], None],
    step: Callable[[], str],
    done: threading.Event,
) -> None:
    while not done.wait(_POLL_SECONDS):
        with suppress(DpuError, OSError):  # The next poll may succeed, or see who wrote first.
            holder = _parse(content := place.read_if_there(LOCK), place)
            if holder is None or holder.token != token:
                stop(LockedError(f"This run has lost its lock on {place}, so it stopped."))
                return
            if holder.is_cancelled:
                stop(Cancelled("The run was cancelled."))
            if time.time() - holder.heartbeat >= _RENEW_SECONDS:
                renewed = holder.model_copy(update={"heartbeat": time.time(), "step": step()})
                place.compare_and_swap(LOCK, renewed.encoded(), content)


def _parse(content: bytes | None, place: Place) -> LockHolder | None:
    """A damaged lock is nobody's: it is written whole, so no live run can have left it so."""
    with suppress_damage():
        return None if content is None else LockHolder.decoded(content, place / LOCK)
    return None


def _start_time(process: psutil.Process) -> float:
    """Count from boot, so that setting the clock has no effect."""
    return float(process.create_time() - psutil.boot_time())


@cache
def _machine_id() -> str:
    """Identify the namespace of process ids. Each container on a machine has its own."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()
