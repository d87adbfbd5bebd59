import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from dpu.method.core.kernels import _dense_dot

LOOPS = """
import numpy as np
from dpu.method.core.compiled import Vector, compiled
from kit.between import FACTOR

@compiled
def scaled(values: Vector[np.int64]):
    return values[0] * FACTOR

@compiled
def neighbour(values: Vector[np.int64]):
    return values[0]
"""
CALL = """
import numpy as np
from kit.loops import scaled
print(scaled(np.ones(1, np.int64)))
"""
HOLD_THE_LOCK = """
import sys
from dpu.method.core.machine_code import MachineCode
from kit.loops import scaled
with MachineCode("kit.loops", "scaled", scaled.declared).try_lock():
    print("locked", flush=True)
    sys.stdin.read()
"""


class Kit:
    """A package with two loops, which fresh processes call."""

    def __init__(self, folder):
        self.folder, self.package = folder, folder / "kit"
        self.package.mkdir()
        (self.package / "loops.py").write_text(LOOPS)
        (self.package / "between.py").write_text("from kit import base\nFACTOR = base.FACTOR")
        (self.package / "base.py").write_text("FACTOR = 2")

    def start(self, code=CALL, **variables):
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "XDG_CACHE_HOME": str(self.folder / "home")}
        variables = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", code]
        return subprocess.Popen(command, cwd=self.folder, env=variables, text=True, **pipes)

    def call(self, **variables):
        return outcome(self.start(**variables))

    def files(self, name):
        return list(self.folder.rglob(f"kit.loops.{name}-*.nbc"))


def outcome(process):
    """The loop's result, and whether the process said that it had to compile."""
    printed, logged = process.communicate(timeout=120)
    assert process.returncode == 0, logged
    return int(printed), "Compiling" in logged


@pytest.fixture
def kit(tmp_path):
    return Kit(tmp_path)


def test_kept_code_is_used_only_if_it_is_whole_and_has_the_same_constants(kit):
    assert kit.call() == (2, True)
    (file,) = kit.files("scaled")
    file.write_bytes(file.read_bytes()[:1000])
    assert [kit.call(), kit.call()] == [(2, True), (2, False)]
    (kit.package / "base.py").write_text("FACTOR = 3")
    assert kit.call() == (3, True)


def test_waiting_processes_help_and_one_takes_over_from_a_killed_compiler(kit):
    with kit.start(HOLD_THE_LOCK) as holder:
        assert holder.stdout.readline() == "locked\n"
        waiting = [kit.start(), kit.start()]
        while not kit.files("neighbour"):
            with pytest.raises(subprocess.TimeoutExpired):
                waiting[0].wait(0.05)
        assert not kit.files("scaled")
        holder.kill()
    assert sorted(map(outcome, waiting)) == [(2, False), (2, True)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names processors of x86-64")
def test_code_for_another_processor_is_used_only_if_it_is_portable(kit):
    older = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    shared = str(kit.folder / "shared")
    assert kit.call(NUMBA_CACHE_DIR=shared) == (2, True)
    assert kit.call(NUMBA_CACHE_DIR=shared, **older) == (2, True)
    (kit.package / "__pycache__").touch()  # Not even root can write there now.
    assert kit.call(NUMBA_CPU_NAME="generic") == (2, True)
    assert kit.call(**older) == (2, False)


def test_a_loop_refuses_arrays_of_other_types_than_it_declares():
    rows = np.ones((2, 3), np.float32)
    assert _dense_dot(rows, np.ones(3)).tolist() == [3, 3]
    for wrong in (rows.astype(np.float64), np.ones((2, 6), np.float32)[:, ::2]):
        with pytest.raises(TypeError, match="No matching definition"):
            _dense_dot(wrong, np.ones(3))
