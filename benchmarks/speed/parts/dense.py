"""Gaussian scoring and moments of dense rows in zarr, against what sgemm's rate allows.

Both are stages of real commands on a running cluster, so they include reading and decoding the
rows, and for scoring also reading the ids and storing the scores. Only the multiplications and
additions of the matrix products count as work, and of the symmetric one only half.
"""

import shutil
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.speed.bench import Bench, bytes_in, dpu, is_installed, peer, projected
from benchmarks.speed.checks import (
    LEAST_PEER_AUC,
    Scored,
    check_quality,
    check_ranking,
)
from benchmarks.speed.data import planted
from benchmarks.speed.data.files import DENSE_DIM, VECTOR, write_dense
from benchmarks.speed.report import Report, ratio

_CENTRES = 1024
# The default method chooses its own number of centres. This one takes that many of the seeds.
_MODEL = ("--method", "drpu", "--kernel", "gaussian", "--width", 12, "--ridge", 0.1)


def gaussian(bench: Bench, report: Report) -> None:
    rows, folder = bench.sizes.dense, bench.fresh("dense")
    array = write_dense(bench.real.work / f"dense-{rows}" / f"{VECTOR}.npy", rows)
    corpus, model, listed = folder / "corpus", folder / "model", folder / "seeds.txt"
    listed.write_text("\n".join(map(str, seeds := planted.seeds_among(rows, _CENTRES))))
    with bench.cluster() as on:
        dpu("ingest", array, "--corpus", corpus, on=on)
        settings = (*_MODEL, "--centres", len(seeds), "--sample", "all")
        fit = dpu(
            "fit", corpus, "--seeds", listed, "--model", model, *settings, reading=corpus, on=on
        )
        rates, scores = [], []
        for _ in range(bench.repeats):  # These alternate, and only a part of each run is timed.
            rates.append(
                peer("sgemm", None, seconds=0.2 if report.is_quick else 2).summary["flops"]
            )
            ranked = bench.fresh("scored") / "ranked"
            score = dpu("score", corpus, "--model", model, "--out", ranked, reading=corpus, on=on)
            scores.append(score.summary["timings"]["Scoring"])
        sgemm, scoring = median(rates), median(scores)
        out = bench.fresh("scores/rbf")
        given = {"corpus": corpus, "model": model, "view": VECTOR, "scheduler": on.address}
        rbf = peer("rbf", corpus, on, out=out, **given)
    for label, run in {"dpu fit": fit, "dpu score": score, "rbf_kernel": rbf}.items():
        report.run(label, run, rows)
    centres = fit.summary["views"][VECTOR]["centres"]
    report.check("every seed is a centre", centres == len(seeds))
    report.check("the moments are over every row", fit.summary["sample"] == rows)
    ours = check_ranking(report, "dpu score", score.summary["ranking"], rows, seeds).by_number()
    error = np.abs(Scored.read(out).by_number() - ours).max() / np.abs(ours).max()
    report.check("rbf_kernel gives the same scores", error < 1e-3)

    report.figure("centres", centres)
    report.figure("stored bytes a row", bytes_in(corpus) / rows)
    read = peer("reading", corpus, folder=corpus).summary
    report.figure("reading the stored bytes: MB a second", read["bytes"] / read["seconds"] / 1e6)
    report.figure("sgemm: GFLOP a second", sgemm / 1e9)
    kernel, gram = 2 * rows * DENSE_DIM * centres, rows * centres * (centres + 1)
    moments = fit.summary["timings"]["Summing moments"]
    report.figure("scoring: seconds", scoring)
    report.figure("scoring: share of the rate of reading", read["seconds"] / scoring)
    report.target("scoring: share of the sgemm bound", kernel / sgemm / scoring, at_least=0.85)
    report.target(
        "moments: share of the sgemm bound", (kernel + gram) / sgemm / moments, at_least=0.6
    )
    report.figure("scoring: times as fast as rbf_kernel", rbf.summary["seconds"] / scoring)
    label = "scoring: times as fast as densratio, projected from its subset and fewer centres"
    report.figure(label, ratio(_densratio(bench, report, array, centres), scoring))
    shutil.rmtree(folder)


def _densratio(bench: Bench, report: Report, array: Path, centres: int) -> float | None:
    """Its seconds for every row and that many centres. Its fit to more seeds takes minutes."""
    run, rows, last = None, bench.sizes.dense, bench.sizes.densratio_subset
    seeds, out = planted.seeds_among(rows), bench.fresh("scores/densratio")
    if is_installed("densratio"):
        run = peer("densratio", array.parent, array=array, seeds=seeds.tolist(), last=last, out=out)
    report.run("densratio", run, last)
    if run:
        check_quality(report, "densratio", Scored.read(out), seeds, LEAST_PEER_AUC)
    return projected(run, last / rows * len(seeds) / centres)
