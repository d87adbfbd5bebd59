"""The one way in which dpu compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
import numpy.typing as npt
from numba.core.registry import cpu_target

Loop = TypeVar("Loop", bound=Callable[..., Any])


def compiled(loop: Loop) -> Loop:
    """Compile on first use, keep the machine code on disk, and run without the GIL.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
    """
    jit = numba.njit(
        nogil=True,
        error_model="numpy",
        fastmath={"reassoc", "contract"},
        forceinline=True,  # A call would count references to each array that it passes.
    )
    dispatcher = jit(loop)
    with suppress(RuntimeError):  # No folder is writable, as in some containers: compile each time.
        dispatcher.enable_caching()
    return cast(Loop, dispatcher)


def start_up() -> None:
    """What Numba does before it runs the first loop, which takes a good part of a second."""
    cpu_target.target_context.refresh()


def frozen(array: npt.ArrayLike, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """A contiguous, read-only view, for the inputs of a compiled loop.

    Numba compiles once for each mix of dtype, layout and writability, and Dask and Arrow hand out
    both kinds of array. One signature a loop means one compilation.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
