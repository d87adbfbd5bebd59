"""Counts and times as people write them. Where a cell has two readings, its column decides."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

# A cell's value under each of two conventions, or None where one cannot have written it.
Readings: TypeAlias = tuple[float | None, float | None]

_MISSING = {"", "-", "nan", "nat", "na", "n/a", "#n/a", "null", "none", "\\n"}
_NUMBERS = [
    re.compile(
        rf"([+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}\s'’]\d{{2,3}})*[{group}\s'’]\d{{3}}))"
        rf"(?:[{mark}](\d*))?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
]
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CRAWL_TIME = re.compile(r"(19|20)\d{6}(\d{4}|\d{6}|\d{9})?")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d+|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d+|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d+)\.?"
    r"(?:[t:, ]+(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)?)?"
    r" ?(?:z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?"
)


class Kind(NamedTuple):
    readings: Callable[[Any], Readings]
    unreadable: str
    ambiguous: str


class Column:
    """`every` gives all of its cells anew, and is called only if one has two readings."""

    def __init__(self, kind: Kind, every: Callable[[], Iterable[Any]]) -> None:
        self._kind, self._every = kind, every

    def read(self, cell: Any) -> float | None:
        """None for a missing value. The ValueError says what is wrong, and how to mend it."""
        if _is_missing(cell):
            return None
        values = self._kind.readings(cell)
        distinct = set(values) - {None}
        if not distinct:
            raise ValueError(self._kind.unreadable)
        if len(distinct) == 1:
            return distinct.pop()
        if len(self._conventions) != 1:
            raise ValueError(self._kind.ambiguous)
        return values[min(self._conventions)]

    @cached_property
    def _conventions(self) -> set[int]:
        """Those that some cell cannot be read without."""
        readings = (self._kind.readings(cell) for cell in self._every() if not _is_missing(cell))
        return {1 - each.index(None) for each in readings if each.count(None) == 1}


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _count(cell: Any) -> Readings:
    point, comma = (n if n is not None and 0 <= n < 1e100 else None for n in _number(cell))
    return point, comma


def _number(cell: Any) -> Readings:
    """With a decimal point, and with a decimal comma."""
    if isinstance(cell, str):
        return _written_number(cell.strip().lower().replace("−", "-"))
    value = float(cell) if isinstance(cell, int | float) and abs(cell) < 1e300 else None
    return value, value


@lru_cache(maxsize=4096)
def _written_number(text: str) -> Readings:
    def value(found: re.Match[str] | None) -> float | None:
        if not found or not (found[1].strip("+-") or found[2]):
            return None
        whole = re.sub(r"[^\d-]", "", found[1])
        return float(f"{whole}.{found[2] or 0}{found[3] or ''}")

    point, comma = (value(pattern.fullmatch(text)) for pattern in _NUMBERS)
    return point, comma


def _time(cell: Any) -> Readings:
    """With the day first, and with the month first."""
    if isinstance(cell, date):
        cell = cell.isoformat()
    if isinstance(cell, str) and (readings := _written_time(cell.strip())) != (None, None):
        return readings
    seconds = next(filter(None, map(_epoch, _number(cell))), None)
    return seconds, seconds


def _epoch(number: float | None) -> float | None:
    """Smaller numbers are durations, years or a spreadsheet's days as often as times."""
    if number is None:
        return None
    if number.is_integer() and _CRAWL_TIME.fullmatch(digits := f"{number:.0f}"):
        return _iso(f"{digits[:8]}T{digits[8:14] or '00'}")
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 <= number / unit < 1e11), None)


@lru_cache(maxsize=4096)
def _written_time(text: str) -> Readings:
    if not text.replace(".", "").isdigit() and (seconds := _iso(text)) is not None:
        return seconds, seconds
    found = _DATE.fullmatch(" ".join(text.lower().split()))
    if not found:
        return None, None
    first, second, third, hour, minutes, half, zone = found.groups()
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)

    def at(year: str, month: str, day: str) -> float | None:
        month = str(_MONTHS.index(month[:3]) + 1) if month[:3] in _MONTHS else month
        year = f"20{year}" if len(year) == 2 else year
        return _iso(f"{year}-{month:0>2}-{day:0>2}T{hours:02}{minutes or ':00'}{zone or ''}")

    if len(first) == 4 and first.isdigit():
        return at(first, second, third), at(first, second, third)
    return at(third, second, first), at(third, first, second)


def _iso(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None


COUNT = Kind(
    _count,
    "is not a finite number of 0 or more; mend or remove that row",
    "may have a decimal mark or a thousands separator; leave separators out (1234), "
    "or write decimals with other than three digits (1.2340)",
)
TIME = Kind(
    _time,
    "is not a time; write ISO 8601 (2024-01-31T12:00:00Z) or seconds since 1970, "
    "format a spreadsheet's day numbers as dates, or rename the column if it holds something else",
    "may have the day or the month first; write the year first, as in 2024-01-31",
)
