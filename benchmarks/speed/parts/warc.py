"""From gzipped WARC files of modern HTML to a corpus with all four views."""

from functools import partial

from benchmarks.commands import Measured
from benchmarks.speed.bench import Bench, bytes_in, dpu, is_installed, peer, projected
from benchmarks.speed.checks import LEAST_PEER_AUC, Scored, check_quality, check_ranking
from benchmarks.speed.data import planted
from benchmarks.speed.parts.fit import VIEWS
from benchmarks.speed.parts.text_peers import fasttext_model
from benchmarks.speed.report import Report, ratio

_JOIN = ("Sending links", "Joining links", "Storing anchors")
_INGEST, _EXTRACT, _INFLATE = "dpu ingest", "fastwarc and selectolax", "reading and inflating"


def to_corpus(bench: Bench, report: Report) -> None:
    pages = bench.sizes.warc
    sources, seeds = bench.sources("warc", pages), planted.seeds_among(pages)
    corpus, out = (bench.folder / "warc" / name for name in ("corpus", "ranked"))

    def ingest() -> Measured:
        bench.fresh("warc")
        return dpu("ingest", sources, "--corpus", corpus, reading=sources)

    runs = bench.alternate(
        {
            _INGEST: ingest,
            _EXTRACT: partial(peer, "extraction", sources, sources=sources),
            _INFLATE: partial(peer, "inflating", sources, sources=sources),
        }
    )
    report.run(_INGEST, run := runs[_INGEST], pages)
    report.check("the corpus has four views", set(run.summary["views"]) == VIEWS)
    report.figure("stored bytes a page", bytes_in(corpus) / pages)
    ranked = dpu("rank", corpus, "--seeds", bench.seeds(pages), "--out", out, reading=corpus)
    report.run("dpu rank", ranked, pages)
    check_ranking(report, "dpu rank", ranked.summary["ranking"], pages, seeds)

    report.run(_EXTRACT, extraction := runs[_EXTRACT], pages)
    found = extraction.summary
    report.check("selectolax read every page", found["pages"] == pages < found["links"])
    for name in ("html_bytes", "characters", "links"):
        report.figure(f"{name.replace('_', ' ')} a page", found[name] / pages)

    whole, join = run.seconds, sum(run.summary["timings"][step] for step in _JOIN)
    report.figure("seconds of the anchors join", join)
    label = f"share of the rate of {_EXTRACT}"
    report.target(f"{label}, the join apart", extraction.seconds / (whole - join), at_least=0.7)
    report.figure(f"{label}, with the join", extraction.seconds / whole)
    inflated = runs[_INFLATE].summary
    report.check("every byte was inflated", inflated["bytes"] > found["html_bytes"])
    report.figure(f"{_INFLATE}: seconds", inflated["seconds"])
    report.figure(f"share of the rate of {_INFLATE}, with the join", inflated["seconds"] / whole)
    datatrove = projected(_datatrove(bench, report), bench.sizes.datatrove_subset / pages)
    label = "times as fast as datatrove, projected from its subset, with the join"
    report.target(label, ratio(datatrove, whole), at_least=10)


def _datatrove(bench: Bench, report: Report) -> Measured | None:
    """fastText learns nothing from the few seeds of a tiny corpus, so that is extended."""
    run, last = None, bench.sizes.datatrove_subset
    pages = max(bench.sizes.warc, 2 * planted.SEEDS * planted.TOPICS)
    if is_installed("datatrove"):
        sources, out = bench.sources("warc", pages, last), bench.fresh("scores/datatrove")
        model = fasttext_model(bench, "words", pages)
        run = peer("datatrove", sources, sources=sources, model=model, out=out)
    report.run("datatrove", run, last)
    if run:
        scored = Scored.read(out)
        # Its extractor gives up on a few pages.
        report.check("datatrove scored nine pages in ten", len(scored.numbers) > 0.9 * last)
        check_quality(report, "datatrove", scored, planted.seeds_among(pages), LEAST_PEER_AUC)
    return run
