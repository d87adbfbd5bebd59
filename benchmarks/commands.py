"""Runs a command as a user would, and watches the time and memory of all its processes (Linux)."""

import json
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

CLUSTER = ("--workers", 2, "--memory-limit", "2GB")
_SMALLEST_WORKER = 25 * 10**6  # Less is a helper, such as Python's resource tracker.
_LEAST_CPU_SECONDS = 0.1
_LONGEST_PAUSE = 0.25


class CommandError(Exception):
    """A command failed."""


@dataclass(frozen=True)
class Running:
    """A cluster that was started beforehand, whose processes count towards a command."""

    address: str
    scheduler: int
    nannies: Sequence[int]


@dataclass(frozen=True)
class Measured:
    summary: dict[str, Any]  # what the command printed, if that is JSON
    seconds: float
    cpu_seconds: float
    client_bytes: int  # peak; a local cluster's scheduler lives in this process too
    worker_bytes: list[int]  # the peak of each worker process, restarted ones included
    scheduler_bytes: int | None = None  # if it is a process of its own

    def __str__(self) -> str:
        workers = ", ".join(f"{size / 1e9:.2f}" for size in self.worker_bytes) or "none"
        peaks = f"workers {workers}; client {self.client_bytes / 1e9:.2f}"
        if self.scheduler_bytes:
            peaks += f"; scheduler {self.scheduler_bytes / 1e9:.2f}"
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU; peak GB: {peaks}"


def dpu(*arguments: object) -> Measured:
    return python("-m", "dpu", *arguments, "--json")


def python(*arguments: object, on: Running | None = None) -> Measured:
    command, cluster = [sys.executable, *map(str, arguments)], _Watch()
    roots = [on.scheduler, *on.nannies] if on else []
    cluster.look(roots)
    cluster.forget_peaks()
    own, cpu_before = _Watch(), cluster.cpu_seconds
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=errors) as process:
            with os.fdopen(os.pidfd_open(process.pid)) as ended:
                pause = 0.01
                while not select.select([ended], [], [], pause)[0]:
                    own.look([process.pid])
                    cluster.look(roots)
                    pause = min(1.5 * pause, _LONGEST_PAUSE)
            seconds = time.perf_counter() - started
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        cluster.look(roots)
        output.seek(0)
        errors.seek(0)
        printed, logged = output.read(), errors.read()[-3000:].decode(errors="replace")
    if process.returncode:
        raise CommandError(f"{' '.join(command)} ended with {process.returncode}:\n{logged}")
    # The kernel's sum is exact, but leaves out any process that its parent did not wait for.
    cpu = max(usage.ru_utime + usage.ru_stime, own.cpu_seconds) + cluster.cpu_seconds - cpu_before
    return Measured(
        json.loads(printed) if printed.startswith(b"{") else {},
        seconds,
        cpu,
        own.peaks.get(process.pid, 0),
        [*own.workers([process.pid]), *cluster.workers(roots)],
        cluster.peaks[on.scheduler] if on else None,
    )


class _Watch:
    """The latest readings of some processes and their descendants, kept after they end."""

    def __init__(self) -> None:
        self.peaks: dict[int, int] = {}
        self._cpu: dict[int, float] = {}
        self._parents: set[int] = set()

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu.values())

    def look(self, roots: Iterable[int]) -> None:
        for pid in roots:
            with suppress(psutil.Error, OSError):
                self._cpu[pid] = sum(psutil.Process(pid).cpu_times()[:2])
                # The kernel keeps the peak, so none is missed between two looks.
                if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                    self.peaks[pid] = 1024 * int(peak[1])
                children = _children(pid)
                if any(map(self._is_at_work, children)):
                    self._parents.add(pid)
                self.look(children)

    def forget_peaks(self) -> None:
        for pid in self.peaks:
            with suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")

    def workers(self, roots: Sequence[int]) -> list[int]:
        """Nannies and fork servers start workers, and are none themselves."""
        others = {*roots, *self._parents}
        return [n for pid, n in self.peaks.items() if pid not in others and self._is_at_work(pid)]

    def _is_at_work(self, pid: int) -> bool:
        """A brief fork, on its way to run another program, has its parent's size."""
        return self.peaks.get(pid, 0) > _SMALLEST_WORKER and self._cpu[pid] >= _LEAST_CPU_SECONDS


def _children(pid: int) -> list[int]:
    """Asking psutil means reading every process of the machine, at a cost to the one measured."""
    found: list[int] = []
    if not Path("/proc/thread-self/children").exists():
        return [child.pid for child in psutil.Process(pid).children()]
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found
