"""Reads all that a report shows. Only the ranking is required: other gaps become warnings."""

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

from dpu.engine.audit.pipeline import read_audit
from dpu.engine.ranking_deletions import are_deleted, deletions_of
from dpu.errors import DpuError, Notice, suppress_damage
from dpu.io.addresses import PathLike
from dpu.report.html import sections
from dpu.report.html.audit import AuditSection
from dpu.report.html.charts import RecallChart, ScoreChart
from dpu.report.html.makeup import Makeup, read_texts
from dpu.report.html.render import snippet_without_title
from dpu.report.html.sample import RankedPage, ScoreCurve, best_pages
from dpu.store.corpus.captions import MAX_SEGMENTS, distinct_seeds, find_rows, read_captions
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.manifest import Corpus
from dpu.store.ranking import runs
from dpu.store.ranking.pins import ranked_corpus
from dpu.store.ranking.runs import Run
from dpu.store.records import without_secrets
from dpu.summaries import FitStats, JobResult, RunSummary

_TOP_PAGES = 200
_MAX_SEED_SETS = 8  # in full; the others get their verdicts alone


@dataclass(frozen=True)
class SeedSetContent:
    """What the report shows about one seed set."""

    name: str
    fit: FitStats
    seeds_ranked: int
    is_foreign: bool  # whether the model was fitted to other pages than it has ranked
    is_whole: bool  # whether every score was read
    recall: RecallChart | None
    scores: ScoreChart
    top: list[RankedPage]
    bands: list[sections.Band]
    hosts: sections.HostTable
    ranked_seeds: sections.RankedSeeds
    held_out: sections.SeedPercentiles | None
    seed_hashes: list[bytes]  # of the held-out seeds, if it is known which those are
    outliers: sections.SeedOutliers | None
    makeup: Makeup | None = None
    changes: sections.TopChanges | None = None
    fit_before: FitStats | None = None

    def id_hashes(self) -> Iterator[bytes]:
        banded = (page for band in self.bands for page in band.pages)
        for page in (*self.top, *banded, *self.ranked_seeds.lowest):
            yield from page.id_hashes()
        if self.held_out and self.seed_hashes:
            yield from (self.seed_hashes[at] for at in sections.weakest_seeds(self.held_out))


@dataclass(frozen=True)
class ReportContent:
    """The variables of the report's templates."""

    summary: RunSummary
    job: JobResult | None  # with only the warnings that the run's own summary lacks
    previous: str | None
    verdicts: dict[str, sections.Verdict]
    sections: list[SeedSetContent]
    snippets: dict[str, str]  # by id
    corpus: Corpus | None
    audit: AuditSection | None  # With one, there is just one seed set.
    warnings: list[Notice]  # about what the report lacks


def gather(
    run: Run,
    previous: str | None,
    seed_set: str | None,
    first: Container[str | None],
    audit: PathLike | None = None,
) -> ReportContent:
    """Gather one seed set, or all of them with those in `first` at the front."""
    summary, job, warnings = run.summary, _read_job_summary(run), list[Notice]()
    measured = None
    if audit is not None:
        audited = read_audit(run, seed_set := run.seed_set(seed_set), audit)
        measured, warnings = AuditSection.of(audited), list(audited.warnings)
    names = list(summary["seed_sets"]) if seed_set is None else [run.seed_set(seed_set)]
    names.sort(key=lambda name: name not in first)
    shown, deletions = run.folder.together(
        lambda: [_read_seed_set(run, name) for name in names[:_MAX_SEED_SETS]],
        partial(deletions_of, run),
    )

    corpus, captions = None, {}
    try:
        corpus = ranked_corpus(run)
        rows = find_rows(corpus, {key for each in shown for key in each.id_hashes()})
        captions, texts = corpus.place.together(
            partial(read_captions, rows), partial(read_texts, corpus, rows)
        )
        shown = [replace(each, makeup=Makeup.of(each.top, texts)) for each in shown]
        if len(corpus.manifest.segments) > MAX_SEGMENTS:
            message = f"Snippets were sought in only {MAX_SEGMENTS:,} of the corpus's segments."
            warnings.append(Notice(code="snippets_missing", message=message))
    except (DpuError, OSError) as error:
        message = f"The pages have no snippets, since the corpus cannot be read: {error}"
        warnings.append(Notice(code="snippets_missing", message=message))
    ids, urls = ([each[name] for each in captions.values()] for name in ("id", "url"))
    captions = dict(compress(captions.items(), ~are_deleted(deletions, ids, urls)))
    shown = [_with_named_seeds(each, captions) for each in shown]

    def note(fault: str) -> None:
        message = f"Run {previous} cannot be compared with: {fault}"
        warnings.append(Notice(code="previous_unreadable", message=message))

    if previous:
        with suppress_damage(note):
            before = Run.open(run.folder.parent.parent, previous)
            shown = [_with_changes(each, before, run, deletions) for each in shown]
    verdicts = {
        name: sections.judge_fit(summary["seed_sets"][name], is_foreign=_is_foreign(summary, name))
        for name in names
    }
    snippets = {
        it["id"]: snippet_without_title(it["snippet"], it["title"]) for it in captions.values()
    }
    return ReportContent(
        summary, job, previous, verdicts, shown, snippets, corpus, measured, warnings
    )


def _read_job_summary(run: Run) -> JobResult | None:
    """`summary.json` has no checksum, and lacks these keys unless a job made the run."""
    with suppress(ValueError, LookupError, TypeError):
        job: JobResult = without_secrets(json.loads(run.folder.read_if_there(runs.SUMMARY) or "{}"))
        own = [it for it in job["warnings"] if it not in run.summary["warnings"]]
        if job.keys() >= {"ingest", "guards", "timings", "seconds"}:
            return {**job, "warnings": [it for it in own if it["code"] != "guard_overridden"]}
    return None


def _is_foreign(summary: RunSummary, name: str) -> bool:
    fit = summary["seed_sets"][name]["fit"]
    return (fit["corpus"], fit["corpus_version"]) != (summary["corpus"], summary["corpus_version"])


def _read_seed_set(run: Run, name: str) -> SeedSetContent:
    ranking, seed_set = run.ranking(name), run.summary["seed_sets"][name]
    fit, is_foreign = seed_set["fit"], _is_foreign(run.summary, name)
    held_out, quality = sections.SeedPercentiles.of(fit), sections.checked_quality(fit)
    # The held-out seeds and the prior say nothing about the pages of another corpus.
    local, prior = (None, None) if is_foreign else (held_out, fit["prior"])

    def seed_hashes() -> list[bytes]:
        # Outside documents are mixed in with the held-out seeds, and the model does not list them.
        if not local or fit.get("seeds_outside"):
            return []
        return distinct_seeds(runs.model_folder(run.folder, name), len(local.percentiles))

    scores, ranked, top, hosts, hashes = run.folder.together(
        partial(ScoreCurve.of, ranking),
        partial(sections.RankedSeeds.of, ranking),
        partial(best_pages, ranking, _TOP_PAGES),
        partial(sections.count_hosts, ranking, seed_set["seeds"], prior),
        seed_hashes,
    )
    held_out_scores = scores.at(scores.position_of(local.shares_above())).tolist() if local else []
    return SeedSetContent(
        name=name,
        fit=fit,
        seeds_ranked=seed_set["seeds"],
        is_foreign=is_foreign,
        is_whole=scores.is_whole,
        recall=RecallChart.of(quality, held_out) if quality else None,
        scores=ScoreChart.of(scores, held_out_scores, [seed.score or 0 for seed in ranked.sample]),
        top=top,
        bands=sections.cut_into_bands(ranking, scores, local),
        hosts=hosts,
        ranked_seeds=ranked,
        held_out=local,
        seed_hashes=hashes,
        outliers=sections.ranked_outliers(ranked, scores.pages),
    )


def _with_named_seeds(
    section: SeedSetContent, captions: Mapping[bytes, Mapping[str, str]]
) -> SeedSetContent:
    if not (section.held_out and section.seed_hashes):
        return section
    pages = {
        key: RankedPage(it["id"], it["url"] or None, it["title"]) for key, it in captions.items()
    }
    pages |= {key: seed for seed in section.ranked_seeds.sample for key in seed.id_hashes()}
    outliers = sections.held_out_outliers(section.held_out, section.seed_hashes, pages)
    return replace(section, outliers=outliers)


def _with_changes(
    section: SeedSetContent, before: Run, now: Run, deletions: Deletions
) -> SeedSetContent:
    if (name := section.name) not in before.rankings:
        return section
    changes = sections.compare_tops(before.ranking(name), now.ranking(name), deletions)
    fit = before.summary["seed_sets"][name]["fit"]
    return replace(section, changes=changes, fit_before=fit)
