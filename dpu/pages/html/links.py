"""Resolves the links of a page to the loose forms of their targets.

Most links need none of a URL parser's repairs, so a compiled loop resolves those. It leaves each
other one to `urls.link_target`, which it must match. No link gets a Python object of its own.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_letters, digits

import numpy as np

from dpu.method.core.compiled import OutVector, Vector, in_place
from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.html import lexbor

NO_TARGET = b" "  # of a link that leads to its own page, or to none

_LONGEST_PLAIN = 2048
_UNRESERVED = ascii_letters + digits + "_.~-"
_PLAIN_NAME = r"(?!\.)(?:[A-Za-z0-9_.~-]++|%20|%[89A-F][0-9A-F])*+"
_PLAIN_FOLDER = re.compile(
    rf"(https?://{urls.PLAIN_HOST}|file://)((?:/{_PLAIN_NAME}(?=/))*+/)(?!\.)[^/?#:|]*+(?![^?#])"
)
_FRONT_PAGES = np.frombuffer("".join(f"/{name}\0" for name in urls.FRONT_PAGES).encode(), np.uint8)
_HTTP, _HTTPS, _SLASHES, _WWW, _PUNYCODE = (
    np.frombuffer(it, np.uint8) for it in (b"http://", b"https://", b"//", b"www.", b"xn--")
)
_SLASH, _DOT, _COLON, _QUESTION, _HASH, _BANG, _PERCENT, _AND, _EQUALS, _LOW_LINE = b"/.:?#!%&=_"
_SPACE, _LOWER_D = b" d"

# The kinds of byte, as bit flags. Those of a path and a query are the ones that stay as they are.
_LETTER, _IN_HOST, _NEVER_ESCAPED, _IN_PATH, _IN_QUERY, _HEX, _ENDS = (1 << n for n in range(7))


def _kind_table() -> Array:
    kinds = np.zeros(256, np.uint8)
    for kind, characters in {
        _LETTER: ascii_letters[:26],
        _IN_HOST: ascii_letters[:26] + digits + "-",
        _NEVER_ESCAPED: _UNRESERVED,
        _IN_PATH: _UNRESERVED + "!$&'()*+,;=@",
        _IN_QUERY: _UNRESERVED + "!$()*+,;=@:/",
        _HEX: digits + "ABCDEF",
        _ENDS: "\0#",
    }.items():
        kinds[list(characters.encode())] |= kind
    return kinds


_KINDS = _kind_table()


@dataclass(frozen=True, eq=False)
class Links(Mapping[str, str]):
    """A page's links, which read as a mapping from each target to all the words that link to it."""

    # These have an entry for each link, in UTF-8 and ended by NUL. The mapping is made on demand.
    targets: bytes = b""
    words: bytes = b""

    @property
    def size(self) -> int:
        """Roughly the memory that the links take while they become features, in bytes."""
        return 4 * (len(self.targets) + len(self.words))

    def __getitem__(self, target: str) -> str:
        return " ".join(self._words_by_target[target])

    def __iter__(self) -> Iterator[str]:
        return iter(self._words_by_target)

    def __len__(self) -> int:
        return len(self._words_by_target)

    @cached_property
    def _words_by_target(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        targets, texts = (it.decode().split("\0")[:-1] for it in (self.targets, self.words))
        for target, words in zip(targets, texts, strict=True):
            found.setdefault(target, []).append(words)
        found.pop(NO_TARGET.decode(), None)
        return found


def resolve(hrefs: bytes, base: str | None, address: str | None) -> bytes:
    """Give the target of each link as it was written. Each of either is ended by NUL.

    The base and the page's own address are normalised.
    """
    own = urls.loosen(address) if address else None
    targets, others = _resolve_plain(hrefs, base, NO_TARGET if own is None else own.encode())
    if not others:
        return targets
    each, resolved = targets.split(b"\0"), {}
    for number in others:
        if (href := each[number]) not in resolved:
            target = urls.link_target(href.decode(), base)
            resolved[href] = NO_TARGET if target is None or target == own else target.encode()
        each[number] = resolved[href]
    return b"\0".join(each)


def addresses_of(written: Sequence[str]) -> list[str | None]:
    """Give `urls.address_of` for the URLs of many pages. Most are plain, and stay as they are."""
    joined = "\0".join([*written, ""]).encode("ascii", "replace")  # a byte for each character
    stops = np.cumsum(np.fromiter(map(len, written), np.int64, len(written)) + 1) - 1
    others = np.empty(len(written), np.int64)
    count = _find_unusual(np.frombuffer(joined, np.uint8), stops, others)
    addresses: list[str | None] = list(written)
    for row in others[:count].tolist():
        addresses[row] = urls.address_of(url) if (url := written[row]) else None
    return addresses


def _resolve_plain(hrefs: bytes, base: str | None, own: bytes) -> tuple[bytes, list[int]]:
    """Return the targets, and the numbers of the links that stand there as they were written."""
    site = folder = b""
    if plain := _PLAIN_FOLDER.match(base or ""):
        site = plain[1].partition("://")[2].removeprefix("www.").encode()
        folder = site + plain[2].encode()
    written, start = np.frombuffer(hrefs, np.uint8), np.frombuffer(folder, np.uint8)
    count, itself = len(written) - int(np.count_nonzero(written)), np.frombuffer(own, np.uint8)
    out = np.empty(len(hrefs) + count * (len(folder) + 1), np.uint8)
    others = np.empty(count, np.int64)
    size, count = _write_targets(written, start, len(site), itself, out, others)
    return out[:size].tobytes(), others[:count].tolist()


@in_place
def _find_unusual(
    written: Vector[np.uint8], stops: Vector[np.int64], others: OutVector[np.int64]
) -> int:
    """List the URLs that have more than a scheme, a plain host and a plain path, and count them."""
    start = count = 0
    for row in range(len(stops)):
        scheme = 8 if _starts(written, start, _HTTPS) else 7 * _starts(written, start, _HTTP)
        at = _end_of_host(written, start + scheme) if scheme else -1
        if at >= 0 and written[at] == _SLASH:
            while _KINDS[written[np.uint64(at)]] & _IN_PATH or (
                written[at] == _SLASH and written[at + 1] != _DOT
            ):
                at += 1
        else:
            at = -1
        if at != stops[row] or at - start > _LONGEST_PLAIN:
            others[count], count = row, count + 1
        start = stops[row] + 1
    return count


@in_place
def _write_targets(
    hrefs: Vector[np.uint8],
    folder: Vector[np.uint8],
    site: int,
    own: Vector[np.uint8],
    out: OutVector[np.uint8],
    others: OutVector[np.int64],
) -> tuple[int, int]:
    """`folder` is the base's, without its scheme, and its first `site` bytes are the host."""
    at = size = link = count = 0
    while at < len(hrefs):
        stop = at
        while not _KINDS[hrefs[np.uint64(stop)]] & _ENDS:
            stop += 1
        last = stop
        while hrefs[np.uint64(last)]:
            last += 1
        is_route = stop < last and (hrefs[stop + 1] == _SLASH or hrefs[stop + 1] == _BANG)
        if is_route or stop - at > _LONGEST_PLAIN:
            end = -1
        else:
            end = _write_target(hrefs, at, folder, site, out, size) if at < stop else size
        if end < 0:
            end = _copy(hrefs, at, last, out, size)
            others[count], count = link, count + 1
        elif at == stop or (end - size == len(own) and _starts(out, size, own)):
            out[size], end = _SPACE, size + 1
        out[end] = 0
        at, size, link = last + 1, end + 1, link + 1
    return size, count


@in_place
def _write_target(hrefs: Array, at: int, folder: Array, site: int, out: Array, size: int) -> int:
    """Write a plain link's target from `size` on. Return its end, or -1 if it is not plain."""
    scheme = 8 if _starts(hrefs, at, _HTTPS) else 7 if _starts(hrefs, at, _HTTP) else 0
    if scheme or (site and _starts(hrefs, at, _SLASHES)):
        host = at + (scheme or 2)
        at = _end_of_host(hrefs, host)
        if at < 0:
            return -1
        root = _copy(hrefs, host + 4 * _starts(hrefs, host, _WWW), at, out, size)
        end, may_have_colon = root, True
    elif not len(folder) or hrefs[at] == _QUESTION or _starts(hrefs, at, _SLASHES):
        return -1
    else:
        # A colon may end a scheme, or name a drive in the path of a file.
        root, may_have_colon = size + site, site > 0 and hrefs[at] == _SLASH
        end = _copy(folder, 0, site if hrefs[at] == _SLASH else len(folder) - 1, out, size)
    at, end = _write_path(hrefs, at + (hrefs[at] == _SLASH), may_have_colon, out, root, end)
    if _KINDS[hrefs[at]] & _ENDS:
        return end
    stop = _end_of_query(hrefs, at) if hrefs[at] == _QUESTION else -1
    return _copy(hrefs, at, stop, out, end) if stop >= 0 else -1


@in_place
def _end_of_host(hrefs: Array, at: int) -> int:
    """Find the end of a host that `urls.PLAIN_HOST` matches, or return -1."""
    labels = 0
    while True:
        start, shared = at, _LETTER
        while _KINDS[hrefs[np.uint64(at)]] & _IN_HOST:
            shared, at = shared & _KINDS[hrefs[np.uint64(at)]], at + 1
        if at == start or _starts(hrefs, start, _PUNYCODE):
            return -1
        if hrefs[at] != _DOT:
            is_whole = (
                hrefs[at] == _SLASH or hrefs[at] == _QUESTION or _KINDS[hrefs[at]] & _ENDS > 0
            )
            return at if is_whole and labels and shared else -1
        labels, at = labels + 1, at + 1


@in_place
def _write_path(
    hrefs: Array, at: int, may_have_colon: bool, out: Array, root: int, end: int
) -> tuple[int, int]:
    """Add a path to the one from `root` to `end`. Return where reading stops, and the new end."""
    while True:
        name, start = end, at
        out[end], end = _SLASH, end + 1
        while True:
            byte = hrefs[np.uint64(at)]
            if not (
                _KINDS[byte] & _IN_PATH
                or (byte == _COLON and may_have_colon)
                or (byte == _PERCENT and _is_normal_escape(hrefs, at))
            ):
                break
            out[np.uint64(end)], end, at = byte, end + 1, at + 1
        if 0 < at - start <= 2 and hrefs[start] == _DOT and hrefs[at - 1] == _DOT:
            end = name
            while at - start == 2 and end > root and (end == name or out[end] != _SLASH):
                end -= 1
        elif hrefs[at] != _SLASH and _is_front_page(out, name, end):
            end = name
        if hrefs[at] != _SLASH:
            return at, end
        at += 1


@in_place
def _is_front_page(out: Array, name: int, end: int) -> bool:
    matched = 0
    for byte in _FRONT_PAGES:
        if byte:
            is_same = matched >= 0 and name + matched < end and out[name + matched] == byte
            matched = matched + 1 if is_same else -1
        elif matched == end - name:
            return True
        else:
            matched = 0
    return False


@in_place
def _end_of_query(hrefs: Array, at: int) -> int:
    """Find the end of a query that `urls.normalise` surely leaves as it is, or return -1."""
    while True:
        start = at = at + 1
        while hrefs[at] != _EQUALS and hrefs[at] != _LOW_LINE and _KINDS[hrefs[at]] & _IN_QUERY:
            at += 1
        # The name of each tracking parameter has a low line, or else is like `gclid`.
        may_track = hrefs[at] == _LOW_LINE or (at - start >= 5 and hrefs[at - 1] | 32 == _LOWER_D)
        while _KINDS[hrefs[at]] & _IN_QUERY or (
            hrefs[at] == _PERCENT and _is_normal_escape(hrefs, at)
        ):
            at += 1
        if may_track or at == start:
            return -1
        if hrefs[at] != _AND:
            return at if _KINDS[hrefs[at]] & _ENDS else -1


@in_place
def _is_normal_escape(hrefs: Array, at: int) -> bool:
    value = 0
    for index in range(at + 1, at + 3):
        if not _KINDS[hrefs[index]] & _HEX:
            return False
        value = 16 * value + (hrefs[index] & 15) + 9 * (hrefs[index] >> 6)
    return not _KINDS[value] & _NEVER_ESCAPED


@in_place
def _starts(hrefs: Array, at: int, prefix: Array) -> bool:
    """Compare as far as the first difference, which the NUL after each link is."""
    same = 0
    while same < len(prefix) and hrefs[at + same] == prefix[same]:
        same += 1
    return same == len(prefix)


@in_place
def _copy(source: Array, start: int, stop: int, out: Array, at: int) -> int:
    lexbor.copy(lexbor.address_of(out) + at, lexbor.address_of(source) + start, stop - start)
    return at + stop - start
