"""Which columns of a table name a page, hold its content, and weigh it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dpu.errors import InputError, listed
from dpu.pages.readers.fields import Fields, loose_name, picked

COUNTS = ("count", "clicks", "weight")
TIMES = ("timestamp", "date", "time")  # Beside a date, `time` is the time of day.
_ROLES = ("id", "url", "html", "text")
_NO_FIELDS = Fields("", "", "", "")


@dataclass(frozen=True)
class Vocabulary:
    """The names that fields may have: those that a corpus was ingested with, then the defaults."""

    ingested: Sequence[Fields] = ()

    @cached_property
    def vectors(self) -> list[str]:
        return sorted({name for fields in self.ingested for name in fields.vectors})

    @cached_property
    def _keys(self) -> set[str]:
        names = [*self.vectors, *(name for role in _ROLES for name in self._names(role))]
        return {loose_name(part) for name in names for part in (name, name.partition(".")[0])}

    def is_key(self, column: str) -> bool:
        return loose_name(column) in self._keys

    def is_wanted(self, column: str) -> bool:
        return self.is_key(column) or loose_name(column) in (*COUNTS, *TIMES, "metadata", "title")

    def fields_in(self, records: Sequence[Mapping[str, Any]], source: str) -> Fields:
        """The name that these records have for each role, or an empty one."""

        def has(name: str) -> bool:
            wanted = replace(_NO_FIELDS, id=name)
            return any(name in picked(record, wanted, source) for record in records)

        id, url, html, text = (next(filter(has, self._names(role)), "") for role in _ROLES)
        if html == text:  # An ingest was told that its `text` is HTML, or the other way round.
            html, text = ("", text) if text == "html" else (html, "")
        return Fields(id, url, text, html, tuple(filter(has, self.vectors)))

    def _names(self, role: str) -> list[str]:
        return [*sorted({getattr(fields, role) for fields in self.ingested} - {"", role}), role]


def count_column(columns: Iterable[str], source: str) -> str | None:
    found = [column for column in columns if loose_name(column) in COUNTS]
    if len(found) > 1:
        raise InputError(f"{source} has {listed(found)}, and either could be the weight; keep one.")
    return found[0] if found else None


def time_column(columns: Iterable[str]) -> str | None:
    found = {loose_name(column): column for column in columns}
    return next((found[name] for name in TIMES if name in found), None)
