"""Text pages: from JSON Lines to a ranking, from a stored corpus, and through a filter."""

import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow.json

from benchmarks.commands import Measured
from benchmarks.speed.bench import Bench, bytes_in, dpu, files_in, is_installed, peer
from benchmarks.speed.checks import Scored, check_ranking
from benchmarks.speed.data import planted
from benchmarks.speed.parts import text_peers
from benchmarks.speed.report import Report, ratio
from dpu.method.core.rows import Array

_KEPT_SHARE = 0.1
_RUN, _SCORE, _FILTER, _FASTTEXT = "dpu run", "dpu score", "dpu filter --min-score", "fastText"
_READ_SOURCES, _PARSE, _READ_CORPUS = "reading the sources", "parsing them", "reading the corpus"
# How many times as fast as fastText each command must be, and what limits its rate.
_TARGETS = {
    _RUN: (2.5, [_READ_SOURCES, _PARSE]),
    _SCORE: (18, [_READ_CORPUS]),
    _FILTER: (5, [_READ_SOURCES, _PARSE]),
}


def against_fasttext(bench: Bench, report: Report) -> None:
    pages, made = bench.sizes.text, whole_job(bench).summary
    sources, corpus = bench.sources("text", pages), Path(made["corpus"])
    threshold, best = best_pages(made["ranking"], _KEPT_SHARE)

    def score() -> Measured:
        out = bench.fresh("scored") / "ranked"
        run = dpu("score", corpus, "--model", made["model"], "--out", out, reading=corpus)
        return _checked(bench, report, _SCORE, run)

    def filter_(label: str, expected: Array, *cut: object) -> Measured:
        to = bench.fresh("filtered")
        run = dpu("filter", sources, "--model", made["model"], "--to", to, *cut, reading=sources)
        report.check(f"{label} keeps the ranking's pages", np.array_equal(kept_in(to), expected))
        shutil.rmtree(to)
        return run

    timed: dict[str, Callable[[], Measured]] = {
        _RUN: partial(_job_again, bench, report, _RUN),
        _SCORE: score,
        _FILTER: partial(filter_, _FILTER, best, "--min-score", threshold),
        _READ_SOURCES: partial(peer, "reading", sources, folder=sources),
        _PARSE: partial(peer, "parsing", sources, sources=sources),
        _READ_CORPUS: partial(peer, "reading", corpus, folder=corpus),
    }
    if is_installed("fasttext"):
        timed[_FASTTEXT] = partial(text_peers.run_fasttext, bench, "words", pages)
    runs = bench.alternate(timed)
    fasttext = text_peers.noted_fasttext_seconds(bench, report, runs.get(_FASTTEXT))
    report.figure("source bytes a page", bytes_in(sources) / pages)
    report.figure("stored bytes a page", bytes_in(corpus) / pages)
    for limit in (_READ_SOURCES, _PARSE, _READ_CORPUS):
        report.figure(f"{limit}: seconds", runs[limit].summary["seconds"])
    for label, (least, limits) in _TARGETS.items():
        report.run(label, run := runs[label], pages)
        times = ratio(fasttext, run.seconds)
        report.target(f"{label}: times as fast as fastText", times, at_least=least)
        for limit in limits:
            share = runs[limit].summary["seconds"] / run.seconds
            report.figure(f"{label}: share of the rate of {limit}", share)
    for label, expected, cut in (
        ("dpu filter --fraction", best, ("--fraction", _KEPT_SHARE)),
        ("dpu filter, writing every page", np.arange(pages), ()),
    ):
        report.run(label, run := filter_(label, expected, *cut), pages)
        report.figure(f"{label}: times as fast as fastText", ratio(fasttext, run.seconds))


def against_slower_peers(bench: Bench, report: Report) -> None:
    """These take minutes each, and are run once."""
    report.run(_RUN, ours := _job_again(bench, report, _RUN), bench.sizes.text)
    times = text_peers.hashing_seconds(bench, report) / ours.seconds
    report.target("times as fast as HashingVectorizer", times, at_least=5)
    for name, timed in (
        ("fastText with bigrams", text_peers.bigram_seconds),
        ("DSIR", text_peers.dsir_seconds),
    ):
        label = f"times as fast as {name}, projected from its subset"
        report.figure(label, ratio(timed(bench, report), ours.seconds))


def workers(bench: Bench, report: Report) -> None:
    """The lone worker is not confined: its threads and its client may use the other core."""
    flags = {"two workers": (), "one worker": ("--workers", 1, "--memory-limit", "2GB")}
    runs = bench.alternate(
        {label: partial(_job_again, bench, report, label, *each) for label, each in flags.items()}
    )
    for label, run in runs.items():
        report.run(label, run, bench.sizes.text)
    two, one = runs.values()
    report.target("two workers against one, as commands", one.seconds / two.seconds, at_least=1.7)
    stages = [sum(run.summary["timings"].values()) for run in (one, two)]
    report.figure("the same, in the stages on the cluster", stages[0] / stages[1])


@cache
def whole_job(bench: Bench) -> Measured:
    """A job whose corpus, model and ranking are kept for other parts."""
    return _job(bench, "text")


def best_pages(ranking: str, share: float) -> tuple[float, Array]:
    """The threshold that keeps this share of a ranking, and the numbers of those pages."""
    ranked = Scored.read(ranking)
    count = int(share * len(ranked.scores))
    threshold = float(ranked.scores[count - 1 : count + 1].mean())
    return threshold, np.sort(ranked.numbers[ranked.scores >= threshold])


def kept_in(folder: Path) -> Array:
    """The numbers of the pages that a filter wrote, in order."""
    shards = (path for path in files_in(folder) if path.suffix == ".jsonl")
    ids = (pyarrow.json.read_json(shard)["id"].to_pylist() for shard in shards)
    return np.sort(np.concatenate(list(map(planted.numbers_of, ids))))


def _job(bench: Bench, name: str, *flags: object) -> Measured:
    sources = bench.sources("text", bench.sizes.text)
    job = bench.job(name, [sources], bench.seeds(bench.sizes.text))
    return dpu("run", job, *flags, reading=sources)


def _job_again(bench: Bench, report: Report, label: str, *flags: object) -> Measured:
    run = _checked(bench, report, label, _job(bench, "text-again", *flags))
    shutil.rmtree(bench.folder / "text-again")
    return run


def _checked(bench: Bench, report: Report, label: str, run: Measured) -> Measured:
    pages = bench.sizes.text
    check_ranking(report, label, run.summary["ranking"], pages, planted.seeds_among(pages))
    return run
