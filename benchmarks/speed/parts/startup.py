"""Commands that need no cluster: what they import, and whether a large ranking slows them."""

import json
import re
import subprocess
import sys

from benchmarks import commands
from benchmarks.speed.bench import Bench
from benchmarks.speed.checks import Scored
from benchmarks.speed.parts.large import built
from benchmarks.speed.report import Report

_HEAVY = {"dask", "distributed", "numba", "sklearn"}
_TURNS = 7
_FLAT = 1.2  # times the time, for ten times the pages


def commands_alone(bench: Bench, report: Report) -> None:
    made = built(bench, report)
    summaries = {"small": made.small.summary, "large": made.large.summary}
    lines = {f"dpu top, {size}": ["top", it["out"], "-k", "100"] for size, it in summaries.items()}
    lines["dpu --help"] = ["--help"]
    # In turns, so that a slow spell of the machine hits all alike.
    turns = [
        [commands.python("-m", "dpu", *line) for line in lines.values()] for _ in range(_TURNS)
    ]
    best = [min(runs, key=lambda run: run.seconds) for runs in zip(*turns, strict=True)]
    sizes = [*(summary["pages"] for summary in summaries.values()), 0]
    for (label, line), run, pages in zip(lines.items(), best, sizes, strict=True):
        report.run(label, run, pages)
        modules = imported(line)
        report.figure(f"{label}: modules imported", len(modules))
        is_light = "dpu" in modules and not modules & _HEAVY
        report.check(f"{label} imports no Dask, Numba or scikit-learn", is_light)
    listed = _dpu(*lines["dpu top, large"], "--with-seeds", "--format", "jsonl").stdout
    ids = [int(json.loads(line)["id"]) for line in listed.splitlines()]
    first = Scored.read(made.large.summary["ranking"]).numbers[:100].tolist()
    report.check("dpu top lists the first pages of the ranking", ids == first)
    label = f"dpu top: times the time, for {bench.sizes.batches} times the pages"
    report.target(label, best[1].seconds / best[0].seconds, at_most=_FLAT)


def imported(arguments: list[str]) -> set[str]:
    return set(re.findall(r"^import time: +\d+ .*\| +(\S+)$", _dpu(*arguments).stderr, re.M))


def _dpu(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-X", "importtime", "-m", "dpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)
