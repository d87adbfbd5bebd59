"""Compiles every loop now, so that no later command waits for one: python -m dpu.precompile."""

import argparse
import os
import platform
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from dask.system import CPU_COUNT

from dpu.method.core import compiled
from dpu.method.core.machine_code import PORTABLE_PROCESSORS

_MAX_PROCESSES = 4  # With more, the longest loop sets the time.


def import_loops() -> list[compiled.Loop]:
    """Import every module that has a loop, and return the loops that Python calls."""
    package = Path(__file__).parent
    for path in sorted(package.rglob("*.py")):
        if b"\nfrom dpu.method.core.compiled import" in path.read_bytes():
            import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return [loop for loop in compiled.loops if loop.declared]


def _take_share() -> None:
    for loop in [loop for loop in import_loops() if not loop.try_prepare()]:
        loop.prepare()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    purpose = "for every processor of this architecture, as a container image needs"
    parser.add_argument("--portable", action="store_true", help=purpose)
    if parser.parse_args().portable:
        for name, features in PORTABLE_PROCESSORS.items():
            if platform.machine() == "x86_64" or not features:
                variables = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
                subprocess.run([sys.executable, "-m", "dpu.precompile"], env=variables, check=True)
        return
    processes = min(CPU_COUNT, _MAX_PROCESSES)
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        for share in [pool.submit(_take_share) for _ in range(processes)]:
            share.result()


if __name__ == "__main__":
    main()
