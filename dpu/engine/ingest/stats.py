"""Counts what became of each record that an ingest read, and refuses too many bad ones."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from dpu.engine.sources.read import allowed_errors
from dpu.errors import InputError, Notice, WarningCode, counted, listed
from dpu.io.place import Place
from dpu.pages.page import utf8
from dpu.pages.readers.fields import Fields
from dpu.store.corpus.manifest import SegmentEntry, VacatedEntry
from dpu.store.corpus.rejects import rejects_folder
from dpu.store.corpus.segments import Segment
from dpu.summaries import RecordCounts


class DedupeCounts(NamedTuple):
    """What became of the records that shared their id with another."""

    replaced: int = 0  # just read, and lost
    unchanged: int = 0  # just read, and stored already
    updated: int = 0  # pages that gave way to a record just read
    restored: int = 0  # stored records that are pages again


@dataclass
class ReadStats:
    """The segments written from some records, and counts of the rest. It holds nothing per record.

    Checkpoints store this under the names of its fields.
    """

    segments: list[SegmentEntry] = field(default_factory=list)
    vacated: list[SegmentEntry] = field(default_factory=list)
    reject_parts: list[str] = field(default_factory=list)
    revisit_parts: list[str] = field(default_factory=list)
    recognised_parts: list[str] = field(default_factory=list)
    recognised: int = 0  # pages that were not parsed, and are in no new segment
    vector_dims: set[tuple[str, int]] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    first_reject: str = ""
    fields: set[str] = field(default_factory=set)  # seen in JSON objects and tables
    cut: int = 0  # truncated pages
    empty: int = 0  # pages with no text, HTML or vector
    unreadable_times: int = 0  # in a field that the user did not name
    filled: set[str] = field(default_factory=set)  # the files of many pages that held any
    torn: set[str] = field(default_factory=set)  # those that end in the middle of a record
    fingerprints: dict[str, str] = field(default_factory=dict)  # that only reading has shown

    @property
    def pages(self) -> int:
        return self.recognised + sum(segment.rows for segment in self.segments)

    def open_segments(self, corpus: Place) -> list[Segment]:
        return [Segment(corpus, entry) for entry in (*self.segments, *self.vacated)]

    def add(self, other: "ReadStats") -> None:
        """Unite the sets and dicts, add up the lists and counts, and keep the first reject."""
        for name, value in vars(other).items():
            if isinstance(value, set | dict):  # A Counter's `update` adds.
                getattr(self, name).update(value)
            elif not isinstance(value, str):
                vars(self)[name] += value
        self.first_reject = self.first_reject or other.first_reject

    def as_json(self) -> dict[str, Any]:
        names = {utf8(name).decode() for name in self.fields}
        return dict(_ADAPTER.dump_python(replace(self, fields=names), mode="json"))

    @staticmethod
    def from_json(values: dict[str, Any]) -> "ReadStats":
        stats = _ADAPTER.validate_python(values)
        return replace(stats, vacated=[VacatedEntry(**dict(each)) for each in stats.vacated])

    def warnings(self, counts: DedupeCounts, staging_dir: Place) -> list[Notice]:
        rejected, replaced = self.rejected.total(), counts.replaced
        cases: dict[WarningCode, tuple[int, str]] = {
            "records_rejected": (
                rejected,
                f"{counted(rejected, 'record')} could not be read, such as {self.first_reject}; "
                f"all are listed in {rejects_folder(staging_dir)}.",
            ),
            "duplicate_ids": (
                replaced,
                f"{counted(replaced, 'record')} gave way to another with the same id or URL.",
            ),
            "times_unreadable": (
                self.unreadable_times and (replaced or counts.updated),
                f"{counted(self.unreadable_times, 'record')} had a time that is ambiguous or no "
                "time at all, so the order of arrival chose between a page's records; write ISO "
                "8601, or name another field in 'time_field'.",
            ),
            "pages_without_content": (
                self.empty,
                f"{counted(self.empty, 'page')} had no text, HTML or vector, and so little to "
                "be ranked by; if the text is in another field, name it in 'text_field'.",
            ),
            "pages_cut": (
                self.cut,
                f"{counted(self.cut, 'page')} had been cut, by a limit or by the crawler.",
            ),
        }
        return [Notice(code=code, message=text) for code, (count, text) in cases.items() if count]


_ADAPTER = TypeAdapter(ReadStats)


def check_stats(
    stats: ReadStats, fields: Fields, budget: float | None, unchanged: int, *, is_whole: bool
) -> None:
    """Refuse an ingest with too many bad records, a missing field, or nothing to rank.

    Unless it `is_whole`, the sources that were not read may hold the fields and pages it lacks.
    A folder's bad documents are read whenever it changes, so its `unchanged` ones count as read.
    """
    found = f"the fields found are {listed(sorted(stats.fields), 20)}"
    named = fields.names - {"", *Fields().names}
    missing = sorted((named | set(fields.vectors)) - stats.fields)
    if is_whole and missing and (stats.pages or stats.fields):
        raise InputError(f"No record has a field {missing[0]!r}; {found}.")
    rejected, has_no_pages = stats.rejected.total(), is_whole and not stats.pages
    records = stats.pages + rejected + unchanged
    if rejected > (0 if has_no_pages else allowed_errors(records, budget)):
        hint = f"; {found}" if stats.rejected["no_id"] and stats.fields else ""
        raise InputError(
            f"{rejected:,} of {counted(records, 'record')} cannot be read, "
            f"such as {stats.first_reject}{hint}."
        )
    if has_no_pages:
        others = f", only records skipped as {listed(sorted(stats.skipped))}"
        raise InputError(f"The sources hold no pages{others if stats.skipped else ''}.")
    content = {fields.text, fields.html, *fields.vectors}
    lacks_field = stats.fields and stats.fields.isdisjoint(content)
    if stats.pages and stats.empty == stats.pages and (is_whole or lacks_field):
        wanted = " or ".join(repr(name) for name in (fields.text, fields.html) if name)
        raise InputError(f"No page has any {wanted}, nor a vector, to rank it by; {found}.")


def count_records(
    stats: ReadStats, counts: DedupeCounts, removed: int = 0, resumed: int = 0
) -> RecordCounts:
    return RecordCounts(
        read=stats.pages + stats.skipped.total() + stats.rejected.total(),
        stored=stats.pages - counts.replaced - counts.unchanged,
        replaced=counts.replaced,
        skipped=dict(sorted((stats.skipped + Counter(unchanged=counts.unchanged)).items())),
        rejected=dict(sorted(stats.rejected.items())),
        updated=counts.updated,
        removed=removed,
        restored=counts.restored,
        resumed=resumed,
    )
