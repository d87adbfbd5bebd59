"""A large corpus with text and a dense view, on a scheduler of its own and two workers of 2 GB.

Its sources are generated, ingested and deleted a batch at a time. The small corpus that it is
compared with is its first batch, ranked before the second arrives. Each command gets a new cluster:
in an old one, reading the corpus pushes idle libraries out of memory, which would hide growth.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.commands import Measured
from benchmarks.speed.bench import Bench, bytes_in, dpu
from benchmarks.speed.checks import Scored, check_ranking
from benchmarks.speed.data import files, planted
from benchmarks.speed.report import Report
from dpu.version import code_version

_WORKER_BYTES = 2 * 10**9
_MOST_MEMORY = 1.5


@dataclass(frozen=True)
class Built:
    ingests: list[Measured]
    small: Measured  # the ranking of the first batch
    large: Measured
    dpu: str  # the version that made them


def growth(bench: Bench, report: Report) -> None:
    made, batch, times = _build(bench, report), bench.sizes.batch, bench.sizes.batches
    _check(bench, report, "dpu rank, small", made.small, batch)
    _check(bench, report, "dpu rank, large", made.large, batch * times)
    report.figure("stored bytes a page", bytes_in(_corpus(bench)) / (batch * times))
    small, large = [made.ingests[0], made.small], [*made.ingests, made.large]
    check_workers(report, large)
    cpu = sum(run.cpu_seconds for run in large) / sum(run.cpu_seconds for run in small)
    report.target(f"times the CPU, for {times} times the pages", cpu, at_most=1.1 * times)
    compare_memory(report, large, small, "that at the small size")


def all_rows(bench: Bench, report: Report) -> None:
    made, pages = built(bench, report), bench.sizes.batch * bench.sizes.batches
    # Times and memory are compared only between runs of the same code.
    usual = made.large if made.dpu == code_version() else _rank(bench, "default")
    whole = _rank(bench, "all-rows", "--sample", "all")
    runs, scored = {"the default sample": usual, "all rows": whole}, []
    for label, run in runs.items():
        report.run(label, run, pages)
        scored.append(_check(bench, report, label, run, pages))
    report.check("the moments are over every row", whole.summary["fit"]["sample"] == pages)
    check_workers(report, [whole])
    compare_memory(report, [whole], [usual], "that with the default sample")
    for name in ("AUC", "average precision"):
        sampled, full = (report.figures[f"{label}: {name}"] or 0 for label in runs)
        report.figure(f"{name} lost by the default sample", full - sampled)
    for top in (100, pages // 1000, pages // 100):
        shared = len(np.intersect1d(scored[0].numbers[:top], scored[1].numbers[:top])) / top
        report.figure(f"share of the top {top:,} that both have", shared)
    correlation = np.corrcoef([each.by_number() for each in scored])[0, 1]
    report.figure("correlation of the scores", float(correlation))


def built(bench: Bench, report: Report) -> Built:
    """What the last `growth` left, even in an earlier run of the benchmark, or else a new one."""
    if not (path := bench.folder / "large" / "built.json").exists():
        return _build(bench, report)
    saved = json.loads(path.read_text())
    ingests = [Measured(**run) for run in saved["ingests"]]
    return Built(ingests, Measured(**saved["small"]), Measured(**saved["large"]), saved["dpu"])


def _build(bench: Bench, report: Report) -> Built:
    folder, batch, ingests = bench.fresh("large"), bench.sizes.batch, []
    for number in range(bench.sizes.batches):
        sources, start = folder / f"batch-{number}", number * batch
        files.write("parquet", sources, bench.real, range(start, start + batch))
        flags = ("--corpus", _corpus(bench), "--vector", files.VECTOR)
        with bench.cluster() as on:
            ingests.append(dpu("ingest", sources, *flags, reading=sources, on=on))
        report.run(f"dpu ingest, batch {number + 1}", ingests[-1], batch)
        shutil.rmtree(sources)
        if number == 0:
            report.run("dpu rank, small", small := _rank(bench, "small"), batch)
    report.run("dpu rank, large", large := _rank(bench, "large"), start + batch)
    made = Built(ingests, small, large, code_version())
    (folder / "built.json").write_text(json.dumps(asdict(made)))
    return made


def _corpus(bench: Bench) -> Path:
    return bench.folder / "large" / "corpus"


def _rank(bench: Bench, name: str, *flags: str) -> Measured:
    corpus, seeds = _corpus(bench), bench.seeds(bench.sizes.batch)
    out = bench.fresh(f"large/{name}") / "ranked"
    with bench.cluster() as on:
        return dpu("rank", corpus, "--seeds", seeds, "--out", out, *flags, reading=corpus, on=on)


def _check(bench: Bench, report: Report, label: str, run: Measured, pages: int) -> Scored:
    seeds = planted.seeds_among(bench.sizes.batch)
    return check_ranking(report, label, run.summary["ranking"], pages, seeds)


def check_workers(report: Report, runs: Sequence[Measured]) -> None:
    """A third process would be a worker that was killed for its memory and replaced."""
    report.check("no worker was replaced", all(len(run.worker_bytes) == 2 for run in runs))
    largest = max(size for run in runs for size in run.worker_bytes)
    report.target("GB of the largest worker", largest / 1e9, at_most=_WORKER_BYTES / 1e9)


def compare_memory(
    report: Report, runs: Sequence[Measured], usual: Sequence[Measured], against: str
) -> None:
    for role in ("client", "scheduler"):
        peak, base = (max(getattr(r, f"{role}_bytes") for r in each) for each in (runs, usual))
        report.target(f"the {role}'s memory over {against}", peak / base, at_most=_MOST_MEMORY)
