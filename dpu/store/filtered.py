"""A filter's output: a folder of shards, and a hidden folder from which a later attempt resumes.

The hidden folder has the settings, and a receipt for each piece of the sources. A marker lies among
the shards until all are written, and readers fail on it.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import xxhash

from dpu.errors import InputError, suppress_damage
from dpu.io.addresses import PathLike
from dpu.io.place import DRAFT, Place, place_at
from dpu.store.exports import MARKER, is_named_as_file
from dpu.store.records import FrozenModel, JsonRecord

KIND = "filter"
_SETTINGS, _THRESHOLD = "settings.json", "threshold.json"


class FilterCounts(FrozenModel):
    """What became of some records. Each is in one of the first five."""

    kept: int = 0
    below_cut: int = 0
    without_text: int = 0
    skipped: Counter[str] = Counter()  # noqa: RUF012
    rejected: Counter[str] = Counter()  # noqa: RUF012
    view_pages: Counter[str] = Counter()  # noqa: RUF012  (the scored pages that have each view)
    first_reject: str = ""
    fields: list[str] = []  # noqa: RUF012  (some of the names that the records have)

    @property
    def scored(self) -> int:
        return self.kept + self.below_cut + self.without_text

    @property
    def read(self) -> int:
        return self.scored + self.skipped.total() + self.rejected.total()

    def __add__(self, other: Self) -> Self:
        sums = {name: value + getattr(other, name) for name, value in self}
        sums["first_reject"] = self.first_reject or other.first_reject
        sums["fields"] = sorted(set(sums["fields"]))[:100]
        return self.model_copy(update=sums)


class Receipt(JsonRecord):
    """Says how far a piece has been filtered, and into which shards."""

    kind = "receipt"
    format = 1

    source: str
    state: str  # a digest of all that the shards depend on, beside the settings
    shards: list[str] = []  # noqa: RUF012
    rejects: int = 0  # the number of its lists of rejected records
    until: int | None = -1  # the position of the last record read, or None after the very last
    counts: FilterCounts = FilterCounts()


class Threshold(JsonRecord):
    kind = "threshold"
    format = 1

    sample: str  # a digest of the pieces that it comes from
    score: float | None
    error: float


class _Settings(JsonRecord):
    kind = KIND
    format = 1

    settings: dict[str, Any]


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


@dataclass(frozen=True)
class FilterOutput:
    place: Place

    @classmethod
    def plan(cls, address: PathLike) -> Self:
        """Refuse a destination that is not a new folder, an empty one, or a filter's output."""
        output = cls(place := place_at(address))
        if is_named_as_file(address) or place.parent.has(place.name):
            raise InputError(f"A filter writes a folder of shards, and {place} names a file.")
        if obstacle := place.write_obstacle():
            raise InputError(f"Cannot write to {place}: {obstacle}.")
        if set(place.names()) - {output.hidden.name} and not output.hidden.has(_SETTINGS):
            raise InputError(f"{place} holds other files; choose a new or empty folder.")
        return output

    @property
    def hidden(self) -> Place:
        return self.place / ".dpu-filter"

    @property
    def scores(self) -> Place:
        return self.hidden / "scores"

    @property
    def rejects(self) -> Place:
        return self.hidden / "rejects"

    def claim(self, settings: dict[str, Any]) -> None:
        """Store the settings, or check that they are those of the shards that are here."""
        if self.receipt_names():
            stored = _Settings.read(self.hidden, _SETTINGS).settings
            if changed := [name for name in settings if settings[name] != stored.get(name)]:
                raise InputError(
                    f"{self.place} was filtered with another {changed[0]!r}, and a filter replaces "
                    "nothing; remove it, or choose a new folder."
                )
        elif (
            self.hidden.read_if_there(_SETTINGS) != (new := _Settings(settings=settings)).encoded()
        ):
            self.scores.remove()
            self.hidden.delete(_THRESHOLD)
            new.write(self.hidden, _SETTINGS)

    def mark_unfinished(self, suffix: str) -> None:
        self.place.commit(MARKER + suffix, b"dpu has not finished this filter.\n")

    def finish(self, shards: Iterable[str]) -> None:
        """Remove the drafts that killed workers have left beside these shards, and the marker."""
        folders = {(self.place / name).parent for name in shards} - {self.place}
        self.place.for_each(lambda it: _remove(it, filter(DRAFT.fullmatch, it.names())), folders)
        names = self.place.names()
        _remove(self.place, (it for it in names if DRAFT.fullmatch(it) or _is_marker(it)))

    def discard(self) -> None:
        """Remove every piece, since the settings were wrong."""
        for name in self.receipt_names():
            if receipt := self.read_receipt(name):
                self.remove_piece(name, receipt)

    def remove_if_unused(self) -> None:
        """Leave nothing behind if there is no shard, so that a mistake does not take the folder."""
        if all(it == self.hidden.name or _is_marker(it) for it in self.place.names()):
            self.finish([])
            self.hidden.remove()

    def read_threshold(self, sample: str) -> Threshold | None:
        with suppress_damage():
            if (stored := Threshold.read(self.hidden, _THRESHOLD)).sample == sample:
                return stored
        return None

    def write_threshold(self, threshold: Threshold) -> None:
        threshold.write(self.hidden, _THRESHOLD)
        self.scores.remove()

    def receipt_names(self) -> list[str]:
        return [name for name in (self.hidden / "receipts").names() if not DRAFT.fullmatch(name)]

    def read_receipt(self, name: str) -> Receipt | None:
        with suppress_damage():
            return Receipt.read(self.hidden / "receipts", name)
        return None

    def write_receipt(self, name: str, receipt: Receipt) -> None:
        receipt.write(self.hidden / "receipts", name)

    def write_rejects(self, name: str, number: int, lines: Iterable[bytes]) -> None:
        self.rejects.commit(f"{name}-{number}.log", b"".join(lines))

    def remove_piece(self, name: str, receipt: Receipt) -> None:
        """Remove what a receipt lists, and then the receipt."""
        _remove(self.place, receipt.shards)
        _remove(self.rejects, (f"{name}-{number}.log" for number in range(receipt.rejects)))
        _remove(self.hidden / "receipts", [name])


def _is_marker(name: str) -> bool:
    return name.partition(".")[0] == MARKER


def _remove(folder: Place, names: Iterable[str]) -> None:
    folder.for_each(folder.delete, names)
