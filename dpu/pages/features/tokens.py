"""The compiled tokeniser and hasher: UTF-8 in, a CSR array of term counts out.

A term is a run of letters, digits and marks, with case, width and composition folded. In a script
written without spaces, it is each pair of neighbouring characters, or one that stands alone.

A term's hash is a polynomial in its folded characters. A character that folds to several (ß to ss,
é to e and an accent) is then still one step, `hash * multiplier + addend`.

`words_in_buckets` goes back from buckets to words, for explanations.
"""

import copy
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate, compress, islice, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dpu.method.core.compiled import OutMatrix, OutVector, Vector, frozen, in_place
from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.columns import pack_texts, text_buffers
from dpu.pages.page import utf8
from dpu.pages.simd import BLOCK_BYTES, between, load_block, load_word, lowest_bit

_SEPARATOR, _LETTER, _MARK, _UNSPACED = range(4)
_BASE = 0x9E3779B97F4A7C15
# Planes 2 and 3 hold only ideographs, and no later plane holds letters.
_TABLE_SIZE = 0x20000
_IDEOGRAPHS_END = 0x40000

# Scripts written without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x2E80, 0x2FDF),
    (0x3005, 0x3007),
    (0x3040, 0x30FF),
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
)
# Soft hyphen, joiners and variation selectors: unseen, so they neither split nor change a word.
_INVISIBLE = (0x00AD, 0x200C, 0x200D, 0x2060, *range(0xFE00, 0xFE10))

MAX_COUNT = 2**16 - 1
_USUAL_ROOM = 2**22  # terms in one call
_POWERS = np.array([_BASE**power % 2**64 for power in reversed(range(8))], np.uint64)
_BASE_TO_THE_EIGHTH = np.uint64(_BASE**8 % 2**64)
# By a word's length: which of the 16 bytes that end with it are its own, as two integers.
_OWN_BYTES = np.array([[0] * (16 - length) + [255] * length for length in range(16)], np.uint8)
_HEAD_MASKS, _TAIL_MASKS = _OWN_BYTES.view(np.uint64).T.copy()

_TERMS_PER_BATCH = 2**16  # A long page in Chinese has millions of distinct terms.
# These match the kinds of a text's characters, written as one byte each.
_UNIT = re.compile(b"%c%c*" % (_UNSPACED, _MARK))
_RUN = re.compile(b"%c[%c%c]*|%c[%c%c]*" % (_LETTER, _LETTER, _MARK, _UNSPACED, _UNSPACED, _MARK))

_DEPTH, _FOLDER, _TILDE, _QUERY = (
    np.frombuffer(term, np.uint8) for term in (b" 0depth", b" 0folder", b" 0tilde", b" 0query")
)
_SPACE, _SLASH, _COLON, _QUESTION, _TILDE_BYTE, _ZERO, _NINE = b" /:?~09"
_SHAPE_BYTES = 32  # for the terms of an address's shape


def count_terms(texts: Sequence[bytes], dim: int) -> sparse.csr_array:
    """Count each text's terms in `dim` buckets, a power of two. Rows are in order of first use."""
    offsets = np.array([0, *accumulate(map(len, texts))], np.int64)
    return count_joined_terms(np.frombuffer(b"".join(texts), np.uint8), offsets, dim)


def count_joined_terms(text: Array, offsets: Array, dim: int) -> sparse.csr_array:
    """Like `count_terms`, for texts that are laid end to end."""
    room = len(text) // 2 + len(offsets) + 1  # A term takes two bytes, counting what ends it.
    is_usual = room <= _USUAL_ROOM and dim <= _USUAL_ROOM
    seen, terms, counts, indices = _THREAD.workspace if is_usual else _workspace(max(room, dim))
    text, offsets = np.ascontiguousarray(text), np.ascontiguousarray(offsets, np.int64)
    indptr, tables = np.zeros(len(offsets), np.int32), character_tables()
    filled = _count_terms(text, offsets, *tables, seen[:dim], terms, counts, indices, indptr)
    # SciPy's constructor takes ten times as long as hashing a page.
    rows = copy.copy(_no_terms(len(offsets) - 1, dim))
    rows.data, rows.indices, rows.indptr = counts[:filled].copy(), indices[:filled].copy(), indptr
    return rows


def _workspace(room: int) -> tuple[Array, Array, Array, Array]:
    """Make the arrays that `_count_terms` works in. Only the pages that it touches cost memory."""
    counts, indices = np.empty(room, np.uint16), np.empty(room, np.int32)
    return np.zeros(room, np.uint16), np.empty((3, room), np.uint64), counts, indices


class _ThreadState(threading.local):
    """A thread keeps its workspace, since clearing one takes as long as hashing ten pages."""

    @cached_property
    def workspace(self) -> tuple[Array, Array, Array, Array]:
        return _workspace(_USUAL_ROOM)


_THREAD = _ThreadState()


@lru_cache(maxsize=2)
def _no_terms(rows: int, dim: int) -> sparse.csr_array:
    return sparse.csr_array((rows, dim), dtype=np.uint16)


@in_place
def _count_terms(
    text: Vector[np.uint8],
    offsets: Vector[np.int64],
    kinds: Vector[np.uint8],
    multipliers: Vector[np.uint64],
    addends: Vector[np.uint64],
    seen: OutVector[np.uint16],
    terms: OutMatrix[np.uint64],
    counts: OutVector[np.uint16],
    indices: OutVector[np.int32],
    indptr: OutVector[np.int32],
) -> int:
    """Fill the last three arrays, and return the number of entries. `seen` has a row's counts."""
    mask, filled, hashes = np.uint64(len(seen) - 1), np.uint64(0), terms[0]
    for row in range(len(offsets) - 1):
        start, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        found = hash_terms(text, start, end, kinds, multipliers, addends, terms)
        for term in range(found):  # A loop of its own, so that it vectorises.
            value = hashes[term]
            value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
            hashes[term] = (value >> np.uint64(32)) & mask
        first = filled
        for term in range(found):
            # Written without a branch: whether a word is new to a page cannot be predicted.
            bucket = hashes[term]
            count = seen[bucket]
            indices[filled] = bucket
            filled += np.uint64(count == 0)
            seen[bucket] = count + (count < MAX_COUNT)
        for at in range(first, filled):
            bucket = np.uint64(indices[at])
            counts[at], seen[bucket] = seen[bucket], 0
        indptr[row + 1] = filled
    return int(filled)


@in_place
def hash_terms(
    text: Array,
    at: np.uint64,
    end: np.uint64,
    kinds: Array,
    multipliers: Array,
    addends: Array,
    out: Array,
) -> np.uint64:
    """Write the hash of each term in a stretch of text to `out[0]`, and return their number.

    The other two rows of `out` are scratch space. Masks show where the words of a block lie, and
    their letters are gathered, to be hashed many words at a time. What lies between two ASCII
    separators is hard, and is decoded, if it is not ASCII or has 16 bytes or more.
    """
    zero, one, eight, size = np.uint64(0), np.uint64(1), np.uint64(8), np.uint64(BLOCK_BYTES)
    hashes, heads, owners = out[0], out[1], out[2]
    found = hashed = long_words = zero
    while at < end:
        block = load_block(text, at)
        hard = between(block, 128, 255)
        inside = between(block, _ZERO, _NINE) | between(block, 65, 90) | between(block, 97, 122)
        inside |= hard
        if end - at < size:
            inside &= (one << (end - at)) - one
        long = inside
        for shift in (1, 2, 4, 8):
            long &= long >> np.uint64(shift)
        hard = hard | long if at >= eight + eight else inside  # Loads reach 16 bytes back.
        starts, stops = inside & ~(inside << one), ~inside & (inside << one)
        stops &= hard ^ (hard - one)  # those up to the first hard byte
        while stops:
            stop = lowest_bit(stops)
            length, tail = stop - lowest_bit(starts), at + stop - eight
            hashes[found] = load_word(text, tail) & _TAIL_MASKS[length]
            heads[long_words] = load_word(text, tail - eight) & _HEAD_MASKS[length]
            owners[long_words] = found
            long_words += np.uint64(length > eight)
            found, starts, stops = found + one, starts & (starts - one), stops & (stops - one)
        at += lowest_bit(starts)  # The next block starts with the word that this one cuts.
        if starts and hard:
            _hash_eights(hashes[hashed:found])
            at, found = _hash_characters(text, at, end, kinds, multipliers, addends, hashes, found)
            hashed = found
    _hash_eights(hashes[hashed:found])
    _hash_eights(heads[:long_words])
    for word in range(long_words):
        hashes[owners[word]] += heads[word] * _BASE_TO_THE_EIGHTH
    return found


@in_place
def _hash_eights(words: Array) -> None:
    """Turn up to eight letters or digits each, after zeros, into their hash. This vectorises."""
    for at in range(len(words)):
        letters, value = words[at], np.uint64(0)
        letters |= (letters & np.uint64(0x4040404040404040)) >> np.uint64(1)  # lower case
        for place in range(8):
            value += (letters >> np.uint64(8 * place) & np.uint64(0xFF)) * _POWERS[place]
        words[at] = value


@in_place
def _hash_characters(
    text: Array,
    at: np.uint64,
    end: np.uint64,
    kinds: Array,
    multipliers: Array,
    addends: Array,
    out: Array,
    found: np.uint64,
) -> tuple[np.uint64, np.uint64]:
    """Hash terms a character at a time, up to a separator that has ASCII after it."""
    zero = word = np.uint64(0)
    while at < end:
        kind, multiplier, addend, after = _decode(text, at, end, kinds, multipliers, addends)
        if kind == _LETTER or (kind == _MARK and word != zero):
            word = word * multiplier + addend
        else:
            out[found] = word
            found += np.uint64(word != zero)
            word = zero
            if kind == _UNSPACED:
                after, found = _hash_pairs(text, at, end, kinds, multipliers, addends, out, found)
            elif after < end and text[after] < 128:
                return after, found
        at = after
    out[found] = word
    return at, found + np.uint64(word != zero)


@in_place
def _hash_pairs(
    text: Array,
    at: np.uint64,
    end: np.uint64,
    kinds: Array,
    multipliers: Array,
    addends: Array,
    out: Array,
    found: np.uint64,
) -> tuple[np.uint64, np.uint64]:
    """Hash a run of unspaced characters, each with its marks. Return its end and the new count."""
    zero, one = np.uint64(0), np.uint64(1)
    single, pair, length = zero, zero, 0
    while at < end:
        kind, multiplier, addend, after = _decode(text, at, end, kinds, multipliers, addends)
        if kind == _UNSPACED:
            out[found] = pair
            found += np.uint64(length > 1)
            single, pair, length = addend, single * multiplier + addend, length + 1
        elif kind == _MARK:
            single, pair = single * multiplier + addend, pair * multiplier + addend
        else:
            break
        at = after
    out[found] = pair
    return at, found + one


@in_place
def _decode(
    text: Array, at: np.uint64, end: np.uint64, kinds: Array, multipliers: Array, addends: Array
) -> tuple[int, np.uint64, np.uint64, np.uint64]:
    """Decode one character: its kind, multiplier and addend, and where the next one starts."""
    lead: Any = np.int64(text[at])
    one, two, left = np.uint64(1), np.uint64(2), np.int64(end - at)
    if lead < 0x80:
        point, size = lead, 1
    elif 0xC0 <= lead < 0xE0 and left >= 2:
        point, size = (lead & 0x1F) << 6 | text[at + one] & 0x3F, 2
    elif lead >= 0xE0 and left >= 3 + (lead >= 0xF0):
        point, size = (lead & 0x0F) << 12 | (text[at + one] & 0x3F) << 6 | text[at + two] & 0x3F, 3
        if lead >= 0xF0:
            point, size = point << 6 | text[at + two + one] & 0x3F, 4
    else:
        point, size = 0, 1  # A stray byte separates, as NUL does.
    index, after = np.uint64(point), at + np.uint64(size)
    if point < _TABLE_SIZE:
        return kinds[index], multipliers[index], addends[index], after
    return _UNSPACED if point < _IDEOGRAPHS_END else _SEPARATOR, np.uint64(_BASE), index, after


def count_url_terms(addresses: Sequence[str | None], dim: int) -> sparse.csr_array:
    """Count the terms that `urls.terms_of` gives, in a compiled loop for plain ASCII addresses."""
    texts = [it or "" for it in addresses]
    text, offsets = text_buffers(pack_texts(texts))
    is_plain, odd = np.diff(offsets) > 0, np.flatnonzero((text == ord("%")) | (text > 127))
    if len(odd):
        for row in np.unique(np.searchsorted(offsets, odd, side="right") - 1).tolist():
            texts[row], is_plain[row] = urls.terms_of(texts[row]), False
        text, offsets = text_buffers(pack_texts(texts))
    out, ends = np.empty(2 * len(text) + _SHAPE_BYTES * len(texts), np.uint8), offsets.copy()
    _write_url_terms(text, offsets, is_plain, out, ends)
    return count_joined_terms(out[: ends[-1]], ends, dim)


def split_terms(text: str) -> Iterator[str]:
    """Yield each term of a text as it is written, by the tokeniser's own table of characters."""
    text = utf8(text).decode()
    points = np.frombuffer(text.encode("utf-32-le"), "<u4")
    beyond = np.where(points < _IDEOGRAPHS_END, np.uint8(_UNSPACED), np.uint8(_SEPARATOR))
    in_table = character_tables()[0].take(points, mode="clip")
    kinds = np.where(points < _TABLE_SIZE, in_table, beyond).tobytes()
    for run in _RUN.finditer(kinds):
        start, end = run.span()
        if kinds[start] == _LETTER or kinds.count(_UNSPACED, start, end) == 1:
            yield text[start:end]
        else:
            for first, second in pairwise(_UNIT.finditer(kinds, start, end)):
                yield text[first.start() : second.end()]


def words_in_buckets(
    buckets: Container[int], text: str, dim: int, most: int | None = None
) -> dict[int, list[str]]:
    """Find a text's words in these buckets: the commonest first, each in its commonest spelling.

    The compiled loop keeps no positions, so each term is cut out and then given to it to hash. A
    word is thus never named for a bucket that it is not in. With `most`, only that many are tried,
    the commonest of the text's start.
    """
    terms, counts, bucket_of = split_terms(text), Counter[str](), {}
    while batch := Counter(islice(terms, _TERMS_PER_BATCH)).most_common(most):
        hashed = count_terms([word.encode() for word, _ in batch], dim).tocoo()
        for row, bucket in zip(hashed.row.tolist(), hashed.col.tolist(), strict=True):
            if bucket in buckets:
                word, count = batch[row]
                counts[word] += count
                bucket_of[word] = bucket
        if most:
            break
    found: dict[int, dict[str, str]] = {}
    for word, _ in counts.most_common():
        folded = "".join(_fold(each) for each in word if _is_hashed(each))
        found.setdefault(bucket_of[word], {}).setdefault(folded, word)
    return {bucket: list(spellings.values()) for bucket, spellings in found.items()}


def _is_hashed(character: str) -> bool:
    """Whether a character counts. A soft hyphen or a joiner is only part of a spelling."""
    return ord(character) >= _TABLE_SIZE or bool(character_tables()[2][ord(character)])


def _fold(text: str) -> str:
    """Give one form for every case, width and composition of a character."""
    text = text.replace("İ", "i")  # It would get a combining dot, which no lower-case text has.
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


@cache
def character_tables() -> tuple[Array, Array, Array]:
    """Tabulate each code point's kind, multiplier and addend."""
    characters = np.arange(_TABLE_SIZE, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    initials = np.frombuffer("".join(map(unicodedata.category, characters)).encode(), "S1")[::2]
    is_kept = np.isin(initials, [b"L", b"N", b"M"])
    # Every process waits for this, so all characters are folded in one call, with NULs between.
    folded = _fold("\0".join(compress(characters, is_kept.tolist())))
    parts = np.frombuffer(folded.encode("utf-32-le"), "<u4")
    owners = np.flatnonzero(is_kept)[np.cumsum(parts == 0)]
    is_part = is_kept.take(parts, mode="clip") | (parts >= _TABLE_SIZE)
    parts, owners = parts[is_part], owners[is_part]
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)

    kinds = np.full(_TABLE_SIZE, _SEPARATOR, np.uint8)
    is_mark = initials.take(parts[places == 0], mode="clip") == b"M"
    kinds[owners[places == 0]] = np.where(is_mark, _MARK, _LETTER)
    multipliers, addends = np.ones(_TABLE_SIZE, np.uint64), np.zeros(_TABLE_SIZE, np.uint64)
    for place in range(places.max() + 1):
        points = owners[places == place]
        multipliers[points] *= np.uint64(_BASE)
        addends[points] = addends[points] * np.uint64(_BASE) + parts[places == place]
    for point in _INVISIBLE:
        kinds[point], multipliers[point], addends[point] = _MARK, 1, 0
    for first, last in _UNSPACED_RANGES:
        block = kinds[first : last + 1]
        block[block == _LETTER] = _UNSPACED
    return frozen(kinds, np.uint8), frozen(multipliers, np.uint64), frozen(addends, np.uint64)


@in_place
def _write_url_terms(
    text: Vector[np.uint8],
    offsets: Vector[np.int64],
    is_plain: Vector[np.bool_],
    out: OutVector[np.uint8],
    ends: OutVector[np.int64],
) -> None:
    for row in range(len(is_plain)):
        address, at = text[offsets[row] : offsets[row + 1]], ends[row]
        at = _write_terms_of_url(address, out, at) if is_plain[row] else _append(address, out, at)
        ends[row + 1] = at


@in_place
def _write_terms_of_url(address: Array, out: Array, at: int) -> int:
    start = 0
    while start < len(address) and address[start] != _COLON:
        start += 1
    depth = query = 0  # The query's length includes its question mark.
    was_digit = is_folder = has_tilde = False
    for byte in address[start + 3 :]:
        is_digit = _ZERO <= byte <= _NINE
        out[at] = _SPACE
        at += is_digit != was_digit
        out[at], was_digit = byte, is_digit
        at += 1
        if query or byte == _QUESTION:
            query += 1
        else:
            is_folder, has_tilde = byte == _SLASH, has_tilde | (byte == _TILDE_BYTE)
            depth += is_folder
    at = _append(_DEPTH, out, at)
    out[at] = _ZERO + min(depth, 8)
    at = _append(_FOLDER, out, at + 1) if is_folder else at + 1
    at = _append(_TILDE, out, at) if has_tilde else at
    return _append(_QUERY, out, at) if query > 1 else at


@in_place
def _append(text: Array, out: Array, at: int) -> int:
    for index in range(len(text)):
        out[at + index] = text[index]
    return at + len(text)
