"""The way to find servers and other programs that pip does not install."""

import os
import shutil

import pytest


def tool(name):
    """The path of a program. Without it the test is skipped, or under CI fails."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not on PATH, and CI skips no test for a missing program")
    pytest.skip(f"{name} is not on PATH; .ci/run shows how to install it")
