"""What the parts share: sizes, folders, generated sources, and the one way to time a run."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import commands
from benchmarks.commands import Measured, Running
from benchmarks.speed import cluster
from benchmarks.speed.data import files, planted
from benchmarks.speed.data.real import Real
from benchmarks.speed.peers import NEEDS

_WARM_UP_PAGES = 2000


@dataclass(frozen=True)
class Sizes:
    """In pages. A slow peer's subset is the corpus's last pages, which hold no seed."""

    text: int
    bigram_subset: int
    dsir_subset: int
    linked: tuple[int, int]  # Both are above the default sample, in a full run.
    warc: int
    datatrove_subset: int
    dense: int
    densratio_subset: int
    batch: int
    batches: int


FULL = Sizes(
    text=2_000_000,
    bigram_subset=200_000,
    dsir_subset=20_000,
    linked=(60_000, 600_000),
    warc=100_000,
    datatrove_subset=10_000,  # with 100 good pages: fewer leave its AUC too noisy to check
    dense=2**20,
    densratio_subset=50_000,
    batch=1_000_000,
    batches=10,
)
QUICK = Sizes(
    text=20_000,
    bigram_subset=5000,
    dsir_subset=3000,
    linked=(10_000, 20_000),
    warc=4000,
    datatrove_subset=1000,
    dense=20_000,
    densratio_subset=4000,
    batch=10_000,
    batches=2,
)


@dataclass(frozen=True)
class Bench:
    real: Real
    folder: Path
    sizes: Sizes
    repeats: int

    def alternate(self, runs: Mapping[str, Callable[[], Measured]]) -> dict[str, Measured]:
        """Run each in turn, `repeats` times over, and return each one's run of median time.

        The host's speed drifts, and this gives all of them the same share of its slow minutes.
        """
        turns = [{name: run() for name, run in runs.items()} for _ in range(self.repeats)]
        medians = {}
        for name in runs:
            ordered = sorted((turn[name] for turn in turns), key=lambda run: run.seconds)
            print(f"    {name}: {', '.join(f'{it.seconds:.2f}' for it in ordered)} s", flush=True)
            medians[name] = ordered[len(ordered) // 2]
        return medians

    def fresh(self, name: str) -> Path:
        """An empty folder."""
        shutil.rmtree(path := self.folder / name, ignore_errors=True)
        path.mkdir(parents=True)
        return path

    def sources(self, kind: str, pages: int, last: int | None = None) -> Path:
        """A folder of generated files, which is kept. With `last`, of only the last pages."""
        folder = self.real.work / (f"{kind}-{pages}" + (f"-last-{last}" if last else ""))
        files.write(kind, folder, self.real, range(pages - (last or pages), pages))
        return folder

    def seeds(self, pages: int) -> Path:
        return planted.write_seeds(self.real.work / f"seeds-{pages}.txt", pages)

    def job(self, name: str, sources: list[Path], seeds: Path, more: str = "") -> Path:
        """A job file in a fresh folder, which will also hold its `corpus` and `ranked`."""
        keys = {"sources": sources, "seeds": seeds, "corpus": "corpus", "out": "ranked"}
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
        (path := self.fresh(name) / "job.toml").write_text("".join(lines) + more)
        return path

    def warm_up(self, on: Running | None = None) -> None:
        """Fill Numba's cache, and on a running cluster load it, with a job of every view."""
        pages = _WARM_UP_PAGES
        sources = [self.sources("parquet", pages), self.sources("warc", pages + 200, last=200)]
        vectors = f'[ingest]\nvectors = ["{files.VECTOR}"]'
        dpu("run", self.job("warm-up", sources, self.seeds(pages), vectors), on=on)

    @contextmanager
    def cluster(self) -> Iterator[Running]:
        with cluster.running(self.fresh("cluster")) as running:
            self.warm_up(running)
            yield running


def dpu(*arguments: object, reading: Path | None = None, on: Running | None = None) -> Measured:
    """Without a running cluster, the command starts two workers of 2 GB."""
    settle(reading)
    local = () if on or "--workers" in arguments else commands.CLUSTER
    scheduler = ("--scheduler", on.address) if on else ()
    return commands.python("-m", "dpu", *arguments, *local, *scheduler, "--json", on=on)


def peer(name: str, reading: Path | None, on: Running | None = None, **given: Any) -> Measured:
    """Time the `run` of a module in `peers`. Its summary has `seconds`, which omits imports."""
    settle(reading)
    return commands.python(
        "-m", "benchmarks.speed.peers", name, json.dumps(given, default=str), on=on
    )


def is_installed(name: str) -> bool:
    return all(map(find_spec, NEEDS[name]))


def projected(subset: Measured | None, share: float) -> float | None:
    """A peer's seconds for all the pages. Its start-up is left out, not multiplied."""
    return subset.summary["seconds"] / share if subset else None


def settle(reading: Path | None) -> None:
    """Every run starts with no writes pending, and its input in the page cache if that fits."""
    os.sync()
    buffer = bytearray(2**22)
    for path in files_in(reading) if reading else ():
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_in(folder))
