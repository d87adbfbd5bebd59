"""Imports a command quickly, by changes to the whole process that only a program may make."""

import atexit
import gc
import sys
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from dpu.cli.commands import Command


def load_as_program(command: Command, is_local: bool) -> None:
    """`is_local` is False if the flags name a scheduler."""
    # Garbage collection over the imported modules would cost a tenth of start-up and exit.
    gc.disable()
    if command.cluster == "always":
        from dpu.engine.runtime.fork_server import forked_workers

        with forked_workers() if is_local else nullcontext():
            _defer_numpy_tools()
            command.load()
            _skip_pandas()
    else:
        command.load()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    atexit.register(gc.freeze)


def _defer_numpy_tools() -> None:
    """SciPy copies every name of NumPy's, which imports these in a tenth of a second."""
    import numpy

    def look_up(module: str, name: str) -> Any:
        return getattr(import_module(module), name)

    for tool in {"f2py", "testing"}.difference(vars(numpy)):
        stand_in = vars(numpy)[tool] = ModuleType(tool)
        vars(stand_in)["__getattr__"] = partial(look_up, f"numpy.{tool}")


def _skip_pandas() -> None:
    """Arrow and Dask each try once to import pandas, which takes a fifth of a second."""
    import dask.config
    import pyarrow
    from distributed.utils import get_mp_context

    def refuse(name: str, *others: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := SimpleNamespace(find_spec=refuse))
    pyarrow.array([0])
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context()
    sys.meta_path.remove(finder)
