"""Compiles loops with Numba. Every loop of dpu goes through `compiled` or `in_place`.

A loop is compiled when it is first needed, by one process of the machine. Any other process that
needs it meanwhile compiles its neighbours, which are likely to be needed next.
"""

import gc
import inspect
import logging
import time
from collections.abc import Callable
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
import numpy.typing as npt
from numba.core import codegen, compiler, registry, types
from numba.core.compiler_lock import global_compiler_lock

from dpu.method.core.machine_code import MachineCode, hash_sources

Function = TypeVar("Function", bound=Callable[..., Any])
Element = TypeVar("Element", bound=np.generic)

# The contiguous arrays that Python hands to a loop. It can write only to an "Out".
Vector: TypeAlias = Annotated[npt.NDArray[Element], 1, "read"]
Matrix: TypeAlias = Annotated[npt.NDArray[Element], 2, "read"]
OutVector: TypeAlias = Annotated[npt.NDArray[Element], 1, "write"]
OutMatrix: TypeAlias = Annotated[npt.NDArray[Element], 2, "write"]

_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
}
_Dispatcher: Any = registry.CPUDispatcher  # Its stubs omit the methods that we extend.
_PATIENCE_SECONDS = 60  # with a process that holds a lock, since it may have been suspended

loops: list["Loop"] = []  # all that have been imported
# Each is told of a needed loop that is not compiled yet, and returns whether the user will hear.
listeners: list[Callable[["Loop"], bool]] = []


def compiled(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL.

    Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.

    A loop that Python calls states its arguments' types, so that an idle process can compile it:
    `text: Vector[np.uint8], out: OutMatrix[np.float32], most: int, gamma: np.float32`. A loop that
    only loops call takes a plain `Array`, and is inlined. A constant reaches it as a plain number.

    Every user waits for the compiler once. A line costs about 20 ms, and these cost far more:

    - NumPy's functions and methods, which are compiled too. `np.diff(x).max()` takes 3 s. Write
      the loop out, or leave the step to the Python caller.
    - Allocation, at about 50 ms for each kind of array, and twice that with `np.zeros`.
    - An inner loop that gets two mixes of types, such as a read-only and a writable array, or
      signed and unsigned numbers, since it is compiled for each.
    - A long inner loop that is called in several places, since it is optimised in each.

    The container image is compiled for other processors than its builder's. So an intrinsic emits
    portable IR, or looks for a feature in `context.codegen().magic_tuple()`, and never in the host.
    """
    return cast(Function, Loop(function, allocates=True))


def in_place(function: Function) -> Function:
    """Compile a loop that neither makes nor returns an array, and so need not count references.

    Counting is atomic, and can cost more than the work of an inner function that takes arrays.
    Such a loop also compiles sooner.
    """
    return cast(Function, Loop(function, allocates=False))


def frozen(array: npt.ArrayLike, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Return a contiguous, read-only view, as the input of a compiled loop."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@cache
def warn_of_compiling() -> None:
    logging.getLogger("dpu").warning(
        "Compiling loops for this machine. That takes some seconds, and later runs reuse them."
    )


class Loop(_Dispatcher):  # type: ignore[misc]
    """A loop as Python calls it. Other loops call its `_Inlined` form."""

    def __init__(self, function: Callable[..., Any], *, allocates: bool) -> None:
        super().__init__(function, targetoptions=_OPTIONS | {"_nrt": allocates})
        hash_sources(function.__module__)  # Later, an upgrade may have replaced the files.
        self.package = function.__module__.rpartition(".")[0]
        loops.append(self)

    @cached_property
    def declared(self) -> tuple[Any, ...] | None:
        """The types of the arguments, if the annotations state them."""
        hints = [it.annotation for it in inspect.signature(self.py_func).parameters.values()]
        return tuple(map(_numba_type, hints)) if any(map(_is_array, hints)) else None

    def prepare(self) -> None:
        """Load or compile a loop whose types are declared."""
        self.compile(self.declared)

    def try_prepare(self) -> bool:
        """Do the same in silence, unless another process is compiling it. Return if it is ready."""
        return self._try_compile(self.declared, lambda: None)

    def compile(self, sig: Any) -> Any:
        arguments, deadline = tuple(sig), time.monotonic() + _PATIENCE_SECONDS
        while not self._try_compile(arguments, self._announce, time.monotonic() > deadline):
            if not any(loop.try_prepare() for loop in self._unprepared_neighbours()):
                time.sleep(0.02)
        return self.overloads[arguments].entry_point

    def _try_compile(
        self, arguments: Any, announce: Callable[[], None], ignores_lock: bool = False
    ) -> bool:
        with global_compiler_lock:
            if arguments in self.overloads:
                return True
            code = MachineCode(self.__module__, self.py_func.__qualname__, arguments)
            if not (result := code.load()):
                with code.try_lock() as is_free:
                    if not (is_free or ignores_lock):
                        return False
                    if not (result := code.load()):
                        announce()
                        code.save(result := self._run_compiler(arguments))
            self.add_overload(result)
            if self.declared:  # Numba then converts what it can, and refuses other arguments.
                self.disable_compile()
            return True

    def _run_compiler(self, arguments: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()  # Numba makes millions of objects, and keeps most of them to the end.
        try:
            return self._compiler.compile(arguments, None)
        finally:
            if was_collecting:
                gc.enable()

    def _announce(self) -> None:
        if not any(listener(self) for listener in listeners):
            warn_of_compiling()

    def _unprepared_neighbours(self) -> list["Loop"]:
        """List the loops of this one's package that are not loaded, the rest of its file first."""
        after = [it for it in loops[loops.index(self) + 1 :] if it.__module__ == self.__module__]
        near = after + [it for it in loops if it.package == self.package and it is not self]
        return [it for it in near if it.declared and not it.overloads]

    def _compile_for_args(self, *args: Any, **kws: Any) -> Any:
        """Numba calls this if no code fits the arguments, and then calls what it returns."""
        if not self.declared:
            return super()._compile_for_args(*args, **kws)
        self.prepare()
        return self

    @cached_property
    def _inlined(self) -> "_Inlined":
        # A call would count references to each array that it passes.
        options = self.targetoptions | {"forceinline": True, "no_cpython_wrapper": True}
        return _Inlined(self.py_func, targetoptions=options, pipeline_class=_InlineCompiler)

    @property
    def _numba_type_(self) -> Any:
        return self._inlined._numba_type_


class _Inlined(_Dispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would compile the loop again for each constant that it is given."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _InlineCompiler(compiler.Compiler):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)  # type: ignore[no-untyped-call]
        target = self.state.targetctx.codegen()
        self.state.library = _InlineLibrary(target, "inlined")  # type: ignore[no-untyped-call]


class _InlineLibrary(codegen.JITCodeLibrary):
    """Code that is only linked into its callers. Assembling it would add a tenth to the wait."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _is_array(hint: Any) -> bool:
    return get_origin(hint) is Annotated


def _numba_type(hint: Any) -> Any:
    if not _is_array(hint):
        return numba.from_dtype(np.dtype(hint))
    array, dimensions, access = get_args(hint)
    element = get_args(array)[-1]
    (element,) = get_args(element) or (element,)  # NumPy's alias may wrap it in a dtype.
    return types.Array(_numba_type(element), dimensions, "C", readonly=access == "read")
