"""One part's runs, figures, targets and checks, printed as they come and saved as JSON."""

import json
import os
import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.commands import Measured
from dpu.version import code_version


@dataclass
class Report:
    part: str
    is_quick: bool
    runs: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    figures: dict[str, float | None] = field(default_factory=dict)
    targets: dict[str, dict[str, Any]] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)
    started: float = field(default_factory=time.time)

    def run(self, label: str, measured: Measured | None, pages: int) -> None:
        """None stands for a peer that is not installed."""
        if measured is None:
            self.runs[label] = None
            _say(f"{label}: NOT RUN, since it is not installed")
            return
        self.runs[label] = {"pages": pages, **asdict(measured)}
        _say(f"{label}, {pages:,} pages: {measured}")
        if stages := measured.summary.get("timings"):
            spent = {**stages, "the rest": measured.seconds - sum(stages.values())}
            _say("    " + "; ".join(f"{name} {seconds:.2f}" for name, seconds in spent.items()))

    def figure(self, label: str, value: float | None) -> None:
        self.figures[label] = value
        _say(f"{label}: {_shown(value)}")

    def target(
        self,
        label: str,
        value: float | None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        if value is None:
            verdict = "not run"
        elif self.is_quick:
            verdict = "not judged"
        else:
            is_met = (at_least or 0) <= value <= (at_most or float("inf"))
            verdict = "met" if is_met else "missed"
        bounds = {"at_least": at_least, "at_most": at_most}
        self.targets[label] = {"value": value, **bounds, "verdict": verdict}
        bound = f"at least {at_least:g}" if at_least else f"at most {at_most:g}"
        _say(f"TARGET {label}: {_shown(value)} ({bound}): {verdict.upper()}")

    def check(self, label: str, is_right: bool) -> None:
        self.checks[label] = bool(is_right) and self.checks.get(label, True)  # in every repeat
        if not is_right:
            _say(f"WRONG: it is not true that {label}")

    @property
    def is_passed(self) -> bool:
        verdicts = {target["verdict"] for target in self.targets.values()}
        return all(self.checks.values()) and (self.is_quick or verdicts <= {"met"})

    @property
    def outcome(self) -> str:
        right = f"{sum(self.checks.values())} of {len(self.checks)} checks right"
        met = sum(target["verdict"] == "met" for target in self.targets.values())
        judged = [] if self.is_quick else [f"{met} of {len(self.targets)} targets met"]
        absent = [f"not run: {label}" for label, run in self.runs.items() if run is None]
        return "; ".join([right, *judged, *absent])

    def save(self, folder: Path) -> None:
        seconds = time.time() - self.started
        saved = {**asdict(self), "seconds": seconds, "dpu": code_version(), "machine": _machine()}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.part}.json").write_text(json.dumps(saved, indent=1))
        _say(f"{self.outcome}; the part took {seconds:.0f} s")


def ratio(above: float | None, below: float | None) -> float | None:
    return None if above is None or below is None else above / below


def _machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total
    return {"processor": model and model[1], "cores": cores, "memory_bytes": memory}


def _shown(value: float | None) -> str:
    if value is None:
        return "not run"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _say(line: str) -> None:
    print(f"  {line}", flush=True)
