"""What compiling adds to a new user's first ingest and ranking, of a few pages of HTML."""

from dataclasses import replace

import numpy as np

from benchmarks.commands import Measured
from benchmarks.speed.bench import Bench, dpu
from benchmarks.speed.checks import Scored
from benchmarks.speed.data import planted
from benchmarks.speed.report import Report
from dpu.engine.runtime.fork_server import environment

_PAGES = 500
_SEEDS = 20  # enough for the fit to tune, which takes more loops


def against_the_second(bench: Bench, report: Report) -> None:
    sources, cache = bench.sources("warc", _PAGES), bench.folder / "first-run-cache"
    seeds = bench.folder / "first-run-seeds.txt"
    seeds.write_text("\n".join(planted.urls(np.arange(_SEEDS))))
    rankings, added = [], []

    def ingest_and_rank() -> Measured:
        folder, before = bench.fresh("first-run"), set(cache.rglob("*.nbc"))
        ingest = dpu("ingest", sources, "--corpus", folder / "corpus", reading=sources)
        rank = dpu("rank", folder / "corpus", "--seeds", seeds, "--out", folder / "ranked")
        rankings.append(Scored.read(rank.summary["ranking"]).numbers.tolist())
        added.append(len(set(cache.rglob("*.nbc")) - before))
        return replace(
            ingest,
            summary={"timings": ingest.summary["timings"] | rank.summary["timings"]},
            seconds=ingest.seconds + rank.seconds,
            cpu_seconds=ingest.cpu_seconds + rank.cpu_seconds,
        )

    def with_empty_cache() -> Measured:
        bench.fresh(cache.name)
        return ingest_and_rank()

    # Compiled loops are looked for in these two folders, and nowhere else.
    with environment({"NUMBA_CACHE_DIR": str(cache), "XDG_CACHE_HOME": str(cache)}):
        runs = bench.alternate({"first run": with_empty_cache, "second run": ingest_and_rank})
    for label, run in runs.items():
        report.run(label, run, _PAGES)
    report.figure("loops that a first run compiles", max(added))
    report.check("only the first runs compiled", all(added[::2]) and not any(added[1::2]))
    report.check("every page is ranked", sorted(rankings[0]) == list(range(_PAGES)))
    report.check("all runs rank alike", all(each == rankings[0] for each in rankings))
    times = runs["first run"].seconds / runs["second run"].seconds
    report.target("the first run, in times the second", times, at_most=2.5)
