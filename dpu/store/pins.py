"""A run's claim on the version of the corpus that it ranked, which keeps that from `gc`."""

from contextlib import suppress

from dpu.errors import DpuError
from dpu.store.corpus import Corpus
from dpu.store.place import DATED_NAME, Place
from dpu.store.records import Record


class Pin(Record):
    kind = "pin"
    format = 1

    out: str
    version: int


def pin(corpus: Corpus, out: Place, run: str) -> None:
    with suppress(DpuError, OSError):  # Reading a corpus takes no right to write to it.
        Pin(out=str(out), version=corpus.version).write(corpus.place / "pins", f"{run}.json")


def unpin(corpus: Place, run: str) -> None:
    with suppress(DpuError, OSError):
        place_of(corpus, run).remove()


def place_of(corpus: Place, run: str) -> Place:
    return corpus / "pins" / f"{run}.json"


def pins_of(corpus: Place) -> dict[str, Pin]:
    runs = (name.removesuffix(".json") for name in (corpus / "pins").names())
    return {r: Pin.read(corpus / "pins", f"{r}.json") for r in runs if DATED_NAME.fullmatch(r)}
