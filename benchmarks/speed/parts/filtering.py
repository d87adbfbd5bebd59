"""Text pages through `dpu.load_model`, and very many of them through `dpu filter`."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks.speed.bench import Bench, dpu, files_in, is_installed, peer
from benchmarks.speed.parts import large, text, text_peers
from benchmarks.speed.report import Report, ratio

_KEPT_SHARE = 0.01
_COPIES = (5, 50)  # of the text pages


def in_process(bench: Bench, report: Report) -> None:
    pages, has_peer = bench.sizes.text, is_installed("fasttext")
    seconds = peer(
        "in_process",
        None,
        sources=bench.sources("text", pages),
        model=text.whole_job(bench).summary["model"],
        fasttext_model=text_peers.fasttext_model(bench, "words", pages) if has_peer else None,
    ).summary
    for size, least in ((1000, 5), (1, 1)):
        ours, theirs = seconds[f"dpu {size}"], seconds.get(f"fasttext {size}")
        label = f"load_model, {size:,} at a time"
        report.figure(f"{label}: pages a second", 1 / ours)
        report.figure(f"{label}: share of the rate of encoding", seconds[f"encoding {size}"] / ours)
        report.target(f"{label}: times as fast as fastText", ratio(theirs, ours), at_least=least)


def many_pages(bench: Bench, report: Report) -> None:
    """The sources are hard links to the same files. Each size has a new cluster, as in `large`."""
    made, runs = text.whole_job(bench).summary, []
    sources = bench.sources("text", bench.sizes.text)
    threshold, best = text.best_pages(made["ranking"], _KEPT_SHARE)
    for copies in _COPIES:
        folder, pages = bench.fresh("many"), copies * bench.sizes.text
        _link(sources, folder / "sources", copies)
        flags = ("--model", made["model"], "--to", folder / "kept", "--min-score", threshold)
        with bench.cluster() as on:
            runs.append(run := dpu("filter", folder / "sources", *flags, reading=sources, on=on))
        report.run(f"dpu filter of {copies} copies", run, pages)
        report.check(f"every page of {copies} copies is read", run.summary["read"] == pages)
        is_right = np.array_equal(text.kept_in(folder / "kept"), np.repeat(best, copies))
        report.check(f"each of {copies} copies keeps the ranking's pages", is_right)
        shutil.rmtree(folder)
    few, many = runs
    label = "times the CPU, for 10 times the pages"
    report.target(label, many.cpu_seconds / few.cpu_seconds, at_most=11)
    large.check_workers(report, runs)
    large.compare_memory(report, [many], [few], "that for a tenth of the pages")


def _link(sources: Path, folder: Path, copies: int) -> None:
    folder.mkdir()
    for path in files_in(sources):
        for copy in range(copies):
            (folder / f"{copy:03d}-{path.name}").hardlink_to(path)
