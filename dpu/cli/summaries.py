"""A summary in a few lines of prose."""

import shlex
from collections.abc import Iterator

from dpu.errors import Summary, counted


def describe(summary: Summary) -> Iterator[str]:
    if "ingest" in summary:
        yield from _corpus(summary["ingest"])
    if summary.get("changed") is False and "ranking" in summary and not summary["guards"]:
        yield f"Nothing has changed, so nothing was done; run {summary['run']} stays current."
    elif "ranking" in summary:
        for name, each in summary["seed_sets"].items():
            if name != "default":
                yield f"Seed set {name}:"
            yield from _fit(each["fit"])
            yield f"Ranked {counted(summary['pages'], 'page')} into {each['ranking']}"
        if summary.get("report"):
            yield f"Report: {summary['report']}"
    elif "model" in summary:
        yield from _fit(summary)
        yield f"Model: {summary['model']}"
    else:
        yield from _corpus(summary)


def describe_demo(summary: Summary) -> Iterator[str]:
    demo = summary["demo"]
    good, pages = demo["pages_on_subject"], demo["pages"]
    share = good / pages
    yield f"Of {pages:,} pages that are not seeds, {good} ({share:.1%}) are on {demo['subject']}."
    for k in (20, 100):
        found = demo[f"on_subject_in_top_{k}"]
        yield f"The top {k} hold {found} of them; chance would give {k * share:.0f}."
    yield f"Average precision is {demo['average_precision']:.2f}, and AUC {demo['auc']:.2f}."
    yield f"A page counts if it is from {', '.join(demo['subject_modules'])}."
    yield "The ranker saw no module names. Pages on the subject from other modules count as misses."
    yield ""
    yield f"Edit the job or its seeds.txt, then: dpu run {shlex.quote(demo['job'])}"


def _corpus(summary: Summary) -> Iterator[str]:
    if summary.get("changed") is False:
        yield "No source has changed, so nothing was read."
    else:
        counts = [f"{summary[key]:,} {key}" for key in ("stored", "replaced")]
        for key in ("skipped", "rejected"):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary[key].items())
            total = f"{sum(summary[key].values()):,} {key}"
            counts.append(f"{total} ({reasons})" if reasons else total)
        lead = "Read" if "changed" in summary else "The last ingest read"
        yield f"{lead} {counted(summary['read'], 'record')}: {', '.join(counts)}."
        if summary["updated"]:
            yield f"{counted(summary['updated'], 'page')} from earlier ingests gave way to these."
        if removed := summary.get("removed"):
            yield f"Removed {counted(removed, 'page')}."
        if restored := summary.get("restored"):
            yield f"Restored {counted(restored, 'page')} from older records."
        if resumed := summary.get("resumed"):
            yield f"An earlier try had read {counted(resumed, 'page')}, which were kept."
    for name, view in summary.get("added_views", {}).items():
        if view["changed"]:
            rows = counted(view["read"], "row")
            yield f"Joined {rows} of view {name}, of which {view['unmatched']:,} matched no page."
    pages = counted(summary["pages"], "page")
    yield f"Corpus {summary['corpus']}, version {summary['corpus_version']}, has {pages}:"
    for name, view in summary["views"].items():
        size = f", {view['dim']} values each" if view["kind"] == "dense" else ""
        yield f"  {name}: {counted(view['pages'], 'page')}{size}"


def _fit(fit: Summary) -> Iterator[str]:
    excluded = f" and {counted(fit['excluded'], 'excluded page')}" if fit["excluded"] else ""
    seeds, sample = counted(fit["seeds"], "seed"), counted(fit["sample"], "page")
    yield f"Fitted to {seeds}{excluded} against {sample}:"
    for name, view in fit["views"].items():
        parts = [f"{view['worth']:.0%} of the score", view["kernel"]]
        parts += [f"{key} {view[key]:.3g}" for key in ("width", "ridge", "alpha") if view.get(key)]
        if view["quality"]:
            parts.append(f"PUAUC {view['quality']['puauc']['value']:.2f} alone")
        yield f"  {name}: {', '.join(parts)}"
    if couplings := [f"{key} {fit[key]:.3g}" for key in ("agreement", "manifold") if key in fit]:
        yield f"  {', '.join(couplings)}"
    if quality := fit["quality"]:
        yield "Held-out seeds, with 95% intervals:"
        yield f"  One outranks {_percent(quality['puauc'])} of pages on average; chance gives 50%."
        for top, recall in quality["recall"].items():
            yield f"  The top {100 * float(top):g}% of pages holds {_percent(recall)} of them."
    if prior := fit["estimated_prior"]:
        yield f"If the seeds are typical, about {_percent(prior)} of the other pages are good."


def _percent(estimate: Summary) -> str:
    value, low, high = (100 * estimate[key] for key in ("value", "low", "high"))
    value, low, high = (f"{x:.0f}" if x >= 10 else f"{x:.2g}" for x in (value, low, high))
    return f"{value}% ({low} to {high})"
