"""Prepares, times and checks the peers that read text."""

from pathlib import Path

import numpy as np
import orjson

from benchmarks.commands import Measured
from benchmarks.quality.peers.text import DSIR_NGRAMS, train_fasttext
from benchmarks.speed.bench import Bench, is_installed, peer, projected
from benchmarks.speed.checks import LEAST_PEER_AUC, Scored, check_quality, check_whole
from benchmarks.speed.data import planted
from benchmarks.speed.data.real import stream
from benchmarks.speed.data.text import texts
from benchmarks.speed.report import Report

# Targets are held against the first: the quality benchmark's small model, and the fastest by far.
# The second is fastText's default size with word pairs, which costs several times as much.
_FASTTEXT = {"words": {}, "bigrams": {"dim": 100, "wordNgrams": 2}}
_NEGATIVES = 5000


def fasttext_seconds(bench: Bench, report: Report) -> float | None:
    run = run_fasttext(bench, "words", bench.sizes.text) if is_installed("fasttext") else None
    return noted_fasttext_seconds(bench, report, run)


def noted_fasttext_seconds(bench: Bench, report: Report, run: Measured | None) -> float | None:
    _note(bench, report, "fastText", "words", run)
    return run.seconds if run else None


def bigram_seconds(bench: Bench, report: Report) -> float | None:
    last = bench.sizes.bigram_subset
    run = run_fasttext(bench, "bigrams", last) if is_installed("fasttext") else None
    _note(bench, report, "fastText with bigrams, 100 wide", "bigrams", run, last)
    return projected(run, last / bench.sizes.text)


def hashing_seconds(bench: Bench, report: Report) -> float:
    pages, out = bench.sizes.text, bench.fresh("scores/hashing")
    sources = bench.sources("text", pages)
    run = peer("hashing", sources, sources=sources, seeds=bench.seeds(pages), pages=pages, out=out)
    _note(bench, report, "HashingVectorizer", "hashing", run)
    return run.seconds


def dsir_seconds(bench: Bench, report: Report) -> float | None:
    run, pages, last = None, bench.sizes.text, bench.sizes.dsir_subset
    if is_installed("dsir"):
        seeds, out = bench.folder / "seed-pages.jsonl", bench.fresh("scores/dsir")
        good = texts(stream(bench.real), planted.seeds_among(pages))
        seeds.write_bytes(b"".join(orjson.dumps({"text": text}) + b"\n" for text in good))
        sources = bench.sources("text", pages, last)
        run = peer("dsir", sources, sources=sources, seed_pages=seeds, ngrams=DSIR_NGRAMS, out=out)
    _note(bench, report, "DSIR", "dsir", run, last)
    return projected(run, last / pages)


def fasttext_model(bench: Bench, name: str, pages: int) -> Path:
    """The seeds against random pages, of which some are good. Training is untimed, and kept."""
    if not (path := bench.folder / f"fasttext-{name}-{pages}.bin").exists():
        sample = np.random.default_rng(0).choice(pages, min(_NEGATIVES, pages // 20), replace=False)
        seeds, others = (
            [text.replace("\n", " ") for text in texts(stream(bench.real), numbers)]
            for numbers in (planted.seeds_among(pages), sample)
        )
        model = train_fasttext(seeds, others, random_state=0, **_FASTTEXT[name])
        model.save_model(str(partial := path.with_suffix(".partial")))
        partial.rename(path)
    return path


def run_fasttext(bench: Bench, name: str, last: int) -> Measured:
    pages, out = bench.sizes.text, bench.fresh(f"scores/{name}")
    sources = bench.sources("text", pages, last if last < pages else None)
    model = fasttext_model(bench, name, pages)
    return peer("fasttext", sources, sources=sources, model=model, out=out)


def _note(
    bench: Bench, report: Report, label: str, name: str, run: Measured | None, last: int = 0
) -> None:
    pages = bench.sizes.text
    report.run(label, run, last or pages)
    if run:
        scored = Scored.read(bench.folder / "scores" / name)
        check_whole(report, label, scored, range(pages - (last or pages), pages))
        check_quality(report, label, scored, planted.seeds_among(pages), LEAST_PEER_AUC)
