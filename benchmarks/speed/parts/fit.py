"""The default fit with its tuning, on four views, at two sizes of corpus."""

from pathlib import Path

from benchmarks.commands import Measured, Running
from benchmarks.speed.bench import Bench, dpu
from benchmarks.speed.checks import check_ranking
from benchmarks.speed.data import planted
from benchmarks.speed.parts.text_peers import fasttext_seconds
from benchmarks.speed.report import Report, ratio

VIEWS = {"text", "links", "anchors", "url"}
_FLAT = 1.25  # times the time, for ten times the pages


def four_views(bench: Bench, report: Report) -> None:
    small, large = bench.sizes.linked
    corpora = {pages: _corpus(bench, pages) for pages in (small, large)}

    def fit(pages: int, on: Running | None) -> Measured:
        label = f"dpu fit of {pages:,}" + (" on a running cluster" if on else "")
        corpus, model = corpora[pages], bench.fresh(f"models/{label}") / "model"
        seeds = bench.seeds(small)
        run = dpu("fit", corpus, "--seeds", seeds, "--model", model, reading=corpus, on=on)
        report.run(label, run, pages)
        report.check(f"{label} has four views", set(run.summary["views"]) == VIEWS)
        fits.append((label, model))
        return run

    fits: list[tuple[str, Path]] = []
    commands = [fit(pages, None).seconds for pages in corpora]
    with bench.cluster() as cluster:
        running = [fit(pages, cluster).seconds for pages in corpora]
        for label, model in fits:  # The smaller corpus is enough to judge any of the models.
            out = bench.fresh("scored") / "ranked"
            run = dpu("score", corpora[small], "--model", model, "--out", out, on=cluster)
            check_ranking(report, label, run.summary["ranking"], small, planted.seeds_among(small))
    fasttext, share = fasttext_seconds(bench, report), "share of fastText's time"
    report.target(f"{share}, as a command", ratio(max(commands), fasttext), at_most=0.1)
    report.figure(f"{share}, on a running cluster", ratio(max(running), fasttext))
    growth = f"times the time, for {large // small} times the pages"
    report.target(f"{growth}, as a command", commands[1] / commands[0], at_most=_FLAT)
    report.figure(f"{growth}, on a running cluster", running[1] / running[0])


def _corpus(bench: Bench, pages: int) -> Path:
    """It is kept, and ingesting the same sources again does nothing."""
    corpus = bench.folder / f"linked-{pages}"
    dpu("ingest", bench.sources("linked", pages), "--corpus", corpus)
    return corpus
