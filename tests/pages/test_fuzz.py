"""The first cases of each fuzz target. `python -m benchmarks.fuzz` runs many more."""

import pytest

from benchmarks.fuzz import TARGETS, run_case


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_input_gives_a_result_or_a_message(tmp_path, target):
    for number in range(200):
        run_case(target, number, tmp_path)
