"""Keeps the machine code of compiled loops on disk, in one file for each loop and processor.

Numba's own cache has no lock, sees a change only in the loop's own file, cannot read from a folder
that it cannot write to, and knows only the exact processor that it runs on.
"""

import fcntl
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys
from numba.misc.appdirs import AppDirs

_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2,+ssse3,+xsave"
# Code for one of these runs on every processor that has its features. The fastest comes first.
PORTABLE_PROCESSORS = {
    "x86-64-v4": f"{_AVX2},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl",
    "x86-64-v3": _AVX2,
    "generic": "",
}
_IMPORT = re.compile(rb"\n(?:from ([\w.]+) )?import (\([^)]*|.*)")


class MachineCode:
    """The files of one loop of `module`, for one list of argument types.

    They lie in NUMBA_CACHE_DIR, or else beside the module. If that is read-only, new ones go to
    the user's cache folder, and if that is too, nothing is kept.
    """

    def __init__(self, module: str, name: str, arguments: object) -> None:
        triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
        usable = [(processor, features)]
        if processor not in PORTABLE_PROCESSORS:
            present = {"", *features.split(",")}
            usable += [it for it in PORTABLE_PROCESSORS.items() if present >= {*it[1].split(",")}]
        keys = (_hash(hash_sources(module), str(arguments), triple, *it) for it in usable)
        self._names = [f"{module}.{name}-{key}.nbc" for key in keys]
        beside = Path(sys.modules[module].__file__ or "").parent / "__pycache__"
        first = getattr(config, "CACHE_DIR", None) or beside
        self._folders = [Path(first), Path(AppDirs("numba", appauthor=False).user_cache_dir)]

    def load(self) -> Any:
        """Return Numba's result of compiling, or None if no whole file suits this processor."""
        for path in (folder / name for name in self._names for folder in self._folders):
            try:
                parts = pickle.loads(path.read_bytes())
            except (OSError, EOFError, pickle.UnpicklingError):
                continue
            # Numba would also load all that it needs to compile, in a quarter of a second.
            rtsys.initialize(cpu_target.target_context)
            return CompileResult._rebuild(cpu_target.target_context, *parts)
        return None

    def save(self, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        *parts, environments = result._reduce()
        # An environment imports its module, and Numba's own take a tenth of a second.
        content = serialize.dumps((*parts, [each for each in environments if each.consts]))
        for folder in self._folders:
            partial = folder / f"{uuid.uuid4().hex}.tmp"
            with suppress(OSError):
                try:
                    partial.write_bytes(content)
                    partial.replace(folder / self._names[0])
                    return
                finally:
                    partial.unlink(missing_ok=True)

    @contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Yield False if another process is compiling this. A lock ends with its process."""
        with ExitStack() as held:
            is_free = True
            for folder in self._folders:
                try:
                    folder.mkdir(parents=True, exist_ok=True)
                    file = held.enter_context((folder / f"{self._names[0]}.lock").open("a"))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    is_free = False
                except OSError:  # The folder is read-only, or its file system has no locks.
                    continue
                break
            yield is_free


@cache
def hash_sources(module: str) -> str:
    """Hash all that a loop in this module can take a constant from.

    That is the source of each module of its package that it imports, directly or not, and the
    version of each library that those import.
    """
    package = module.partition(".")[0]
    parts, names = [sys.version], [module]
    for name in names:  # The list grows as imports are found.
        library = name.partition(".")[0]
        if library != package:
            parts.append(str(getattr(sys.modules.get(library), "__version__", "")))
        elif file := getattr(sys.modules.get(name), "__file__", None):
            digest, imported = _read_source(file)
            parts.append(digest)
            names += sorted(imported.difference(names))
    return _hash(*parts)


@cache
def _read_source(file: str) -> tuple[str, set[str]]:
    """Return a file's hash, and every name that may be a module which it imports."""
    source, names = Path(file).read_bytes(), set()
    for parent, members in _IMPORT.findall(b"\n" + source):
        names |= {parent, *(b"%s.%s" % (parent, it) for it in re.findall(rb"[\w.]+", members))}
    return hashlib.sha256(source).hexdigest(), {it.decode().lstrip(".") for it in names if it}


def _hash(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]
