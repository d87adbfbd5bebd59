import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import commands
from benchmarks.speed.checks import check_ranking
from benchmarks.speed.data import planted
from benchmarks.speed.report import Report

PAGES = 2000
SEEDS = planted.seeds_among(PAGES)

# The child spends CPU and memory, and its parent ends without waiting for it.
FAMILY = """
import os, time
ready, tell = os.pipe()
if os.fork() == 0:
    held = b"x" * 100_000_000
    del held
    while time.process_time() < 0.3:
        pass
    time.sleep(0.6)
    os.write(tell, b".")
    time.sleep(0.1)
    os._exit(0)
os.read(ready, 1)
print('{"pages": 3}')
"""


def test_a_command_is_measured_with_all_its_processes():
    run = commands.python("-c", FAMILY)
    assert run.summary == {"pages": 3}
    assert run.cpu_seconds >= 0.25
    assert run.client_bytes < 50e6
    assert run.worker_bytes == [pytest.approx(110e6, rel=0.15)]


def test_a_failed_command_shows_its_error():
    with pytest.raises(commands.CommandError, match="ended with 1:\nno room"):
        commands.python("-c", "raise SystemExit('no room')")


@pytest.mark.parametrize(
    ("value", "verdict", "is_passed"),
    [(2.0, "met", True), (1.9, "missed", False), (3.1, "missed", False), (None, "not run", False)],
)
def test_only_a_measured_figure_within_its_bounds_passes(value, verdict, is_passed, tmp_path):
    report = Report("part", is_quick=False)
    report.target("speed", value, at_least=2, at_most=3)
    report.save(tmp_path)
    saved = json.loads((tmp_path / "part.json").read_text())
    assert (saved["targets"]["speed"]["verdict"], report.is_passed) == (verdict, is_passed)


def test_quick_mode_judges_only_rightness_and_names_a_missing_peer():
    report = Report("part", is_quick=True)
    report.target("speed", 0.1, at_least=2)
    report.run("fastText", None, PAGES)
    assert report.is_passed
    assert "not run: fastText" in report.outcome
    report.check("it is right", False)
    assert not report.is_passed


@pytest.mark.parametrize(
    ("fault", "wrong"),
    [
        (None, []),
        ("unsorted", ["it is in order"]),
        ("page twice", ["it has every page once"]),
        ("only seeds found", ["it has an AUC above 0.85"]),
    ],
)
def test_a_wrong_ranking_is_caught(fault, wrong, tmp_path):
    numbers = np.arange(PAGES)
    is_found = np.isin(numbers, SEEDS) if fault == "only seeds found" else planted.is_good(numbers)
    scores = is_found + np.random.default_rng(0).random(PAGES)
    order = np.argsort(-scores)
    if fault == "unsorted":
        order[[-1, -2]] = order[[-2, -1]]
    if fault == "page twice":
        order[-1] = order[-2]
    table = pa.table({"rank": numbers + 1, "id": planted.urls(order), "score": scores[order]})
    pq.write_table(table, tmp_path / "part.parquet")
    check_ranking(report := Report("part", is_quick=True), "it", str(tmp_path), PAGES, SEEDS)
    assert [label for label, is_right in report.checks.items() if not is_right] == wrong
