"""The fast path from many records to pages, which applies if all are valid and none has HTML.

That is most of any large collection of text. Anything else goes to `record_to_page`, which alone
decides what is a fault, and the tests hold the two to the same result.

For JSON, `cut_out_texts` first takes each line's text out as UTF-8. The text is nearly all of a
line, and making a Python string of it, and bytes of that again, costs as much as hashing it.

`bulk` and `json-text` in benchmarks/fast_paths.py measure what the whole and that step gain.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dpu.errors import InputError
from dpu.method.core.compiled import OutVector, Vector, frozen, in_place
from dpu.method.core.rows import Array
from dpu.pages.columns import PlainRecords, Texts, pack_texts, text_buffers, texts_from_buffers
from dpu.pages.page import MAX_CHARACTERS, Outcome, to_vector, utf8
from dpu.pages.readers.fields import (
    DATASET,
    USUAL_TIME,
    Fields,
    dataset_name,
    field_paths,
    note_fields,
    parse_time,
    pick_fields,
)
from dpu.pages.readers.files import SourceFile
from dpu.pages.simd import append, between, load_block, lowest_bit, store_block

# Stands in for the text. A parsed line has it in that field only if the right string was cut.
PLACEHOLDER = f"text {secrets.token_hex(8)}"

_QUOTE, _BACKSLASH, _COLON, _SPACE, _U = b'"\\: u'
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_DIGITS = np.full(256, -(2**20))
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class RecordBlock(NamedTuple):
    """Some records of a file, which are converted only when one of these two ways is taken."""

    in_bulk: Callable[[], PlainRecords | None]  # gives None if any record is unusual
    one_by_one: Iterator[Outcome]
    # Gives the records at some positions as the file has them: lines, or an Arrow table.
    originals: Callable[[Array], Any]


def read_plain_records(
    records: Sequence[Mapping[str, Any]],
    positions: Sequence[int],
    file: SourceFile,
    fields: Fields,
    seen: set[str],
    cut_texts: Texts | None = None,
) -> PlainRecords | None:
    """Convert all the records at once, or return None if they must be read one by one.

    `seen` gains the names of their fields. `cut_texts` are the texts, if the records have only
    PLACEHOLDER in their place.
    """
    count, shapes = len(records), list(dict.fromkeys(map(tuple, records)))
    blank = [""] * count
    try:
        columns = _columns(records, shapes, fields, file.path)
        ids = _as_strings(columns.get(fields.id, blank), is_id=True)
        urls, titles, texts, markups = (
            _as_strings(columns.get(name, blank), is_id=False)
            for name in (fields.url, "title", fields.text, fields.html)
        )
        is_named = (
            fields.whole_records or all(map(str.strip, ids)) or all(map(_has_name, ids, urls))
        )
        if any(markups) or not is_named:
            return None
        if cut_texts and (
            texts.count(PLACEHOLDER) < count or PLACEHOLDER in chain(ids, urls, titles)
        ):
            return None  # Some other string was cut out, such as that of a nested object.
        contents = cut_texts or pack_texts(list(map(str.encode, texts)))
        if np.diff(text_buffers(contents)[1]).max() > MAX_CHARACTERS:
            return None
        if fields.id_scope or fields.id_prefix:
            scopes = _as_strings(columns.get(fields.id_scope, blank), is_id=True)
            if PLACEHOLDER in scopes:
                return None
            ids = list(map(fields.scoped, ids, scopes))
        times = columns.get(fields.time or USUAL_TIME)
        captured = [parse_time(it, fields.time) for it in times] if times else [None] * count
        matrices = {name: _as_matrix(columns[name]) for name in fields.vectors if name in columns}
    except (TypeError, ValueError, InputError):
        return None
    for keys in shapes:
        note_fields(seen, columns, keys)
    vectors: list[Mapping[str, Array]] = [{}] * count
    if matrices:
        vectors = [
            dict(zip(matrices, rows, strict=True)) for rows in zip(*matrices.values(), strict=True)
        ]
    datasets = list(map(dataset_name, columns[DATASET])) if DATASET in columns else blank
    files = [(file.path, file.fingerprint)] * count
    return PlainRecords(files, positions, ids, urls, titles, contents, captured, vectors, datasets)


def has_markup(record: Mapping[str, Any], fields: Fields, file: SourceFile) -> bool:
    return bool(pick_fields(record, fields, file.path).get(fields.html))


def _columns(
    records: Sequence[Mapping[str, Any]], shapes: list[tuple[str, ...]], fields: Fields, source: str
) -> dict[str, list[Any]]:
    """Gather the values of each wanted field. `shapes` are the records' distinct tuples of keys."""
    first, *others = (field_paths(keys, fields, source) for keys in shapes)
    if all(len(path) == 1 for _, path in first) and all(each == first for each in others):
        best = {name: list(map(itemgetter(key), records)) for name, (key,) in reversed(first)}
        names = [name for name, _ in first]
        if not any(None in best[name] for name in best if names.count(name) > 1):
            return best
    found = [pick_fields(record, fields, source) for record in records]
    return {name: [each.get(name) for each in found] for name in set(chain(*found))}


def _as_strings(values: list[Any], *, is_id: bool) -> list[str]:
    kinds = set(map(type, values))
    if kinds == {str}:
        return values
    if not kinds <= ({str, type(None), int} if is_id else {str, type(None)}):
        raise TypeError
    return ["" if value is None else str(value) for value in values]


def _has_name(id: str, url: str) -> bool:
    return bool(id.strip() or url.strip())


def _as_matrix(rows: list[Any]) -> Array:
    kinds, (length,) = set(map(type, rows)), set(map(len, rows))
    if kinds not in ({list}, {np.ndarray}) or not length:
        raise TypeError
    values = to_vector(list(chain(*rows)) if kinds == {list} else np.concatenate(rows))
    if np.abs(values).max() >= 2**53:  # Such an integer rounds differently among floats.
        raise ValueError
    return values.reshape(len(rows), length)


def cut_out_texts(
    content: memoryview, starts: Array, stops: Array, key: str
) -> tuple[list[bytes], Texts] | None:
    """Return the lines with PLACEHOLDER as their first value for the key, and those values.

    The result is None unless every line has the key, with a valid string as its value.
    """
    rows, size = len(starts), int(stops[-1] - starts[0])
    text, rest = np.empty(size, np.uint8), np.empty(size + rows * len(PLACEHOLDER), np.uint8)
    offsets, ends = np.zeros(rows + 1, np.int64), np.zeros(rows + 1, np.int64)
    given = (content, utf8(f'"{key}"'), PLACEHOLDER.encode())
    lines, name, placeholder = (np.frombuffer(each, np.uint8) for each in given)
    bounds = frozen(starts, np.int64), frozen(stops, np.int64)
    if not _cut_out_texts(lines, name, placeholder, *bounds, text, offsets, rest, ends):
        return None
    texts = texts_from_buffers(text, offsets)
    try:
        texts.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return None
    return texts_from_buffers(rest, ends).to_pylist(), texts


@in_place
def _cut_out_texts(
    lines: Vector[np.uint8],
    key: Vector[np.uint8],
    placeholder: Vector[np.uint8],
    starts: Vector[np.int64],
    stops: Vector[np.int64],
    text: OutVector[np.uint8],
    offsets: OutVector[np.int64],
    rest: OutVector[np.uint8],
    ends: OutVector[np.int64],
) -> bool:
    """Write the texts and the remaining lines end to end, and tell whether each had a text."""
    for row in range(len(starts)):
        start, stop = starts[row], stops[row]
        opening = start + _start_of_value(lines[start:stop], key)
        closing, offsets[row + 1] = _unescape(lines, opening, stop, text, offsets[row])
        if closing < 0:
            return False
        at = append(lines, start, opening, rest, ends[row])
        at = append(placeholder, 0, len(placeholder), rest, at)
        ends[row + 1] = append(lines, closing, stop, rest, at)
    return True


@in_place
def _start_of_value(line: Array, key: Array) -> int:
    """Find the byte after the quote that opens the key's value, or else the end of the line."""
    for start in range(len(line) - len(key) - 3):
        at = 0
        while at < len(key) and line[start + at] == key[at]:
            at += 1
        if at == len(key) and line[start + at] == _COLON:
            at += start + 1 + (line[start + at + 1] == _SPACE)
            return at + 1 if line[at] == _QUOTE else len(line)
    return len(line)


@in_place
def _unescape(lines: Array, start: int, stop: int, out: Array, to: int) -> tuple[Any, Any]:
    """Copy a JSON string. Return where it ends, or -1 if it is invalid, and where its copy ends."""
    one, end = np.uint64(1), np.uint64(stop)
    at, written = np.uint64(start), np.uint64(to)  # Never more is written than read.
    while at < end:
        block = load_block(lines, at)
        store_block(out, written, block)
        special = between(block, _QUOTE, _QUOTE) | between(block, _BACKSLASH, _BACKSLASH)
        special |= between(block, 0, _SPACE - 1)  # So the line break stops it too.
        at, written = at + lowest_bit(special), written + lowest_bit(special)
        if not special or at >= end:
            continue
        if lines[at] != _BACKSLASH or at + one == end:
            return np.int64(at) if lines[at] == _QUOTE else np.int64(-1), np.int64(written)
        if _ESCAPED[lines[at + one]]:
            out[written] = _ESCAPED[lines[at + one]]
            at, written = at + one + one, written + one
        else:
            string = lines[:stop]
            point, size = _code_unit(string, np.int64(at)), 6
            if 0xD800 <= point < 0xDC00:
                low = _code_unit(string, np.int64(at) + 6) - 0xDC00
                point = 0x10000 + ((point - 0xD800) << 10) + low if 0 <= low < 0x400 else -1
                size = 12
            if point < 0:
                break
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            out[written] = point >> (6 * more) | (0xFF80 >> more if more else 0) & 0xFF
            for index in range(1, more + 1):
                out[np.int64(written) + index] = 0x80 | point >> (6 * (more - index)) & 0x3F
            at, written = at + np.uint64(size), written + np.uint64(more + 1)
    return np.int64(-1), np.int64(0)


@in_place
def _code_unit(string: Array, at: np.int64) -> int:
    """Read the UTF-16 code unit of an escape with four digits. It is negative if there is none."""
    if at + 6 > len(string) or string[at] != _BACKSLASH or string[at + 1] != _U:
        return -1
    point = 0
    for index in range(at + 2, at + 6):
        point = 16 * point + _DIGITS[string[index]]
    return point
