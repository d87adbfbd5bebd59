"""Feed damaged input to dpu's own parsing, under a cap on memory and on each case's CPU time."""

import argparse
import multiprocessing
import resource
import signal
import sys
import tempfile
import time
import traceback
from ctypes import c_longlong
from pathlib import Path
from random import Random

from benchmarks.fuzz_targets import TARGETS

_MEMORY_BYTES = 2 * 2**30
_HANG_SECONDS = 20  # of CPU, and enough for the case that compiles the loops


def run_case(target: str, number: int, folder: Path) -> None:
    TARGETS[target](Random(f"{target} {number}"), folder)


def _work(target: str, seconds: float, case: c_longlong, faults: c_longlong, folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    end = time.process_time() + seconds
    while time.process_time() < end:
        # The signal has no handler and so ends the process, even within compiled code.
        signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
        try:
            run_case(target, case.value, folder)
        except Exception as error:
            faults.value += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            print(f"{target} {case.value}: {where} {error!r:.200}", flush=True)
        case.value += 1


def _spent() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(target: str, first: int, seconds: float, folder: Path) -> tuple[int, int]:
    """How many cases ran, and how many failed. A process that dies gives way to another."""
    context, end = multiprocessing.get_context("spawn"), _spent() + seconds
    case, faults = context.RawValue(c_longlong, first), context.RawValue(c_longlong, 0)
    while (left := end - _spent()) > 0:
        worker = context.Process(target=_work, args=(target, left, case, faults, folder))
        worker.start()
        worker.join()
        if code := worker.exitcode:
            cause = "hung" if code == -signal.SIGPROF else f"ended with code {code}"
            print(f"{target} {case.value}: {cause}", flush=True)
            case.value, faults.value = case.value + 1, faults.value + 1
    return case.value - first, faults.value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=100, help="of CPU for each target")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--replay", type=Path, help="run only that case, and keep its file here")
    arguments, failed = parser.parse_args(), 0
    for target in arguments.targets:
        if arguments.replay:
            arguments.replay.mkdir(parents=True, exist_ok=True)
            run_case(target, arguments.first, arguments.replay)
            continue
        with tempfile.TemporaryDirectory() as folder:
            cases, faults = fuzz(target, arguments.first, arguments.seconds, Path(folder))
        print(f"{target}: {cases:,} cases, {faults:,} failed", flush=True)
        failed += faults
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
