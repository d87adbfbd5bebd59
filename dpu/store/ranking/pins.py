"""The link from a run to the version of the corpus that it ranked.

A run leaves a pin in the corpus, which keeps that version from `gc`, and tells a later deletion
where the corpus's rankings are.
"""

from contextlib import suppress
from functools import partial

from dpu.errors import DpuError, InputError, StorageError
from dpu.io.place import DATED_NAME, Place, place_at
from dpu.store import commits
from dpu.store.corpus.manifest import Corpus
from dpu.store.model_manifest import open_model
from dpu.store.ranking.runs import Run
from dpu.store.records import JsonRecord


class Pin(JsonRecord):
    kind = "pin"
    format = 1

    out: str
    version: int


def pin(corpus: Corpus, out: Place, run: str) -> None:
    with suppress(DpuError, OSError):  # A user may rank a corpus that is read-only.
        Pin(out=str(out), version=corpus.version).write(corpus.place / "pins", f"{run}.json")


def unpin(corpus: Place, run: str) -> None:
    with suppress(DpuError, OSError):
        pin_file(corpus, run).remove()


def pin_file(corpus: Place, run: str) -> Place:
    return corpus / "pins" / f"{run}.json"


def read_pins(corpus: Place) -> dict[str, Pin]:
    runs = (name.removesuffix(".json") for name in (corpus / "pins").names())
    names = list(filter(DATED_NAME.fullmatch, runs))
    found = corpus.for_each(lambda run: Pin.read(corpus / "pins", f"{run}.json"), names)
    return dict(zip(names, found, strict=True))


def ranked_corpus(run: Run) -> Corpus:
    """Open the version that the run ranked, or raise an InputError that says why it is gone."""
    faults = []
    for place in corpus_locations(run, run.summary["corpus"]):
        try:
            return _open_ranked_version(run, place)
        except StorageError:
            raise
        except (DpuError, OSError) as error:
            faults.append(str(error))
    raise InputError(faults[0])


def latest_corpus(run: Run) -> Corpus | None:
    """Open the newest version of the run's corpus, if it can be found.

    If both locations pin the run, the job's folder was copied, and the one beside it is its own.
    """
    locations = corpus_locations(run, run.summary["corpus"])
    places = [place for place in locations if commits.kind_of(place) == "corpus"]
    pinning = [it for it in places if len(places) == 1 or pin_file(it, run.name).exists()]
    return Corpus.if_any(pinning[-1] if pinning else places[0]) if places else None


def corpus_locations(run: Run, address: str) -> list[Place]:
    """List where to look for a corpus: at its recorded address, and then beside the rankings."""
    recorded = place_at(address)
    return list(dict.fromkeys([recorded, place_at(run.summary["out"]).parent / recorded.name]))


def _open_ranked_version(run: Run, place: Place) -> Corpus:
    summary = run.summary
    _, versions, is_pinned = place.together(
        partial(commits.require_kind, place, "corpus"),
        partial(commits.versions, place),
        pin_file(place, run.name).exists,
    )
    if (version := summary["corpus_version"]) not in versions:
        raise InputError(f"{place} no longer has version {version}, which was ranked.")
    corpus = Corpus.open(place, version)
    # Without a pin, as in a read-only corpus, the model's record identifies the corpus. That does
    # not hold for a model given to `score`, which may have been fitted to any corpus.
    is_fitted_here = "model" not in run.record.settings and (
        summary["fit"]["corpus"] == summary["corpus"]
    )
    is_another = (
        is_fitted_here
        and not is_pinned
        and open_model(summary["model"])[1].corpus_identity != corpus.manifest.identity
    )
    if is_another or corpus.manifest.pages != summary["pages"] + run.record.withheld:
        raise corpus_replaced_error(corpus)
    return corpus


def corpus_replaced_error(corpus: Corpus) -> InputError:
    return InputError(f"{corpus.place} is no longer the corpus that was ranked.")
