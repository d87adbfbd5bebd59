"""The real graphs and manifest for a billion pages of HTML with four views. No task is run.

dpu's own code plans an ingest, a fit and a sort against a real scheduler. Each step's results are
stand-ins: those of a small real run, with sizes and counts to match.
"""

import math
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

import dpu
from benchmarks.speed.bench import Bench, bytes_in
from benchmarks.speed.rehearsal import Answer, Ended, Recording, Rehearsal, Task
from benchmarks.speed.report import Report
from dpu.engine.ingest.pipeline import ingest
from dpu.engine.ingest.read import SEGMENT_BYTES
from dpu.engine.ingest.request import IngestRequest
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.runtime.shuffle import MAX_FAN
from dpu.engine.score.pipeline import PART_ROWS, score_and_sort
from dpu.engine.sources.roots import resolve_sources
from dpu.io.place import place_at, unique_name
from dpu.job.options import SEGMENT_ROWS
from dpu.method.options import SAMPLE, TUNING_ROWS
from dpu.store.corpus.manifest import Corpus
from dpu.store.ranking.runs import model_folder

_REAL_PAGES = 4000
_FILE_BYTES = 10**9  # as Common Crawl's
_THREADS = 1000


def rehearse(bench: Bench, report: Report) -> None:
    pages = 10**7 if report.is_quick else 10**9
    sources, seeds = bench.sources("warc", _REAL_PAGES), bench.seeds(_REAL_PAGES)
    folder = bench.fresh("billion")
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the parts before.
    with bench.cluster() as on, Client(on.address, set_as_default=False) as client:
        real = Recording(client)
        dpu.ingest(sources, folder / "real", client=real)
        ranked = dpu.rank(folder / "real", seeds, folder / "ranked", client=real)
        run = place_at(folder / "run")
        shutil.copytree(ranked["model"], str(model_folder(run, "default")))
        client.retire_workers(list(client.nthreads()))
        small = Corpus.open(folder / "real")
        stand_ins = _StandIns(real.results, small, pages, bytes_in(sources) / _REAL_PAGES)
        cluster = Rehearsal(client, _THREADS, stand_ins.answers())
        request = IngestRequest(roots=resolve_sources([sources]), segment_rows=SEGMENT_ROWS)
        corpus = ingest(cluster, request, place_at(folder / "corpus"))[0]
        with suppress(Ended):
            cluster.last = "Summing moments"
            dpu.fit(folder / "corpus", seeds, folder / "model", client=cluster)
        with suppress(Ended):
            cluster.last = "Sorting"
            score_and_sort(cluster, corpus, run, ["default"])
        peaks = {"client": _peak(os.getpid()), "scheduler": _peak(on.scheduler)}

    report.check("the manifest has every page", corpus.manifest.pages >= pages)
    parts = math.ceil(corpus.manifest.pages / PART_ROWS)
    report.check("the plan reached the last part", cluster.steps["Sorting"].tasks == parts)
    report.figure("segments", len(corpus.manifest.segments))
    report.figure("MB of the manifest", bytes_in(folder / "corpus" / "manifests") / 1e6)
    report.figure("seconds to open it", _seconds_to_open(folder / "corpus"))
    for label, step in cluster.steps.items():
        for name, value in vars(step).items():
            report.figure(f"{label}: {name.replace('_', ' ')}", value)
    for role, size in peaks.items():
        report.figure(f"peak GB of the {role}", size / 1e9)


@dataclass(frozen=True)
class _StandIns:
    real: dict[str, list[Any]]  # the results of each step
    small: Corpus
    pages: int
    source_bytes: float  # of a page

    def answers(self) -> dict[str, Answer]:
        same: dict[str, Answer] = {
            label: lambda _, it=results[0]: it  # type: ignore[misc]
            for label, results in self.real.items()
        }
        sampled = iter(self.real["Sampling"])  # This step asks several different things in turn.
        return same | {
            "Finding files": self._found,
            "Reading pages": self._account,
            "Exchanging rows": _exchanged,
            "Storing aliases": lambda task: task.item[1],
            "Storing anchors": self._with_anchors,
            "Finding seeds": self._scanned,
            "Sampling": lambda _: next(sampled),
            "Sampling scores": self._pivots,
            "Scoring": lambda _: np.full((1, MAX_FAN + 2), 1000),
        }

    @property
    def _files(self) -> int:
        return math.ceil(self.pages * self.source_bytes / _FILE_BYTES)

    def _found(self, task: Task) -> Any:
        [[found]] = self.real["Finding files"]
        file = replace(found.files[0], size=_FILE_BYTES)
        files = [replace(file, path=f"{file.path}/{n:06d}.warc.gz") for n in range(self._files)]
        return [replace(found, files=files)]

    def _account(self, task: Task) -> ReadStats:
        entry = self.small.manifest.segments[0]
        left = math.ceil(sum(self.pages / self._files / piece.count for piece in task.item[1]))
        most, segments = min(SEGMENT_ROWS, SEGMENT_BYTES * entry.rows // entry.bytes), []
        for rows in np.diff([*range(0, left, most), left]).tolist():
            sizes = {name: getattr(entry, name) * rows // entry.rows for name in ("links", "bytes")}
            own = {"path": entry.path[:-16] + unique_name(), "rows": rows, "pages": rows}
            views = {"view_pages": dict.fromkeys(entry.view_pages, rows), "anchors": None}
            segments.append(entry.model_copy(update=sizes | own | views))
        return ReadStats(segments)

    def _with_anchors(self, task: Task) -> Any:
        segment = task.item[1].now
        path = segment.entry.path.replace("segment", "anchors")
        return replace(segment, entry=segment.entry.model_copy(update={"anchors": path}))

    def _scanned(self, task: Task) -> Any:
        """Each seed is in a segment of its own."""
        scans, number = self.real["Finding seeds"], task.number
        seeds = [page for scanned in scans for page in scanned.pages]
        found = [page._replace(segment=number) for page in seeds[number : number + 1]]
        share = task.item[1].entry.pages / self.pages
        rows = np.random.default_rng(number).poisson(share * np.array([SAMPLE, TUNING_ROWS]))
        return scans[0]._replace(pages=found, sample_rows=rows.tolist())

    def _pivots(self, task: Task) -> Any:
        cuts = self.pages // PART_ROWS
        ids = [f"https://www.site.example/pages/{number}" for number in range(cuts)]
        return [{"score": np.linspace(9, 0, cuts).tolist(), "id": ids}]


def _exchanged(task: Task) -> list[int] | None:
    return [1000] * task.function.__self__._fan if task.shared["to_count"] else None


def _peak(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _seconds_to_open(corpus: Path) -> float:
    started = time.perf_counter()
    Corpus.open(corpus)
    return time.perf_counter() - started
