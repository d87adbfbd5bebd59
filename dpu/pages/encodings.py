"""From the bytes of a web page to its text, whatever it says of its own encoding."""

import codecs
import re
from contextlib import suppress

import charset_normalizer

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_META = re.compile(
    rb"""<(?:meta[^<>]{0,200}?charset|\?xml[^<>]{0,40}?encoding)\s*=\s*["']?\s*([\w.:-]+)""",
    re.IGNORECASE,
)
# Pages that carry one of these labels use the larger set, as browsers assume.
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
}
# Python knows these names too, and punycode takes time with the square of the length.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape"}
_SAMPLE_BYTES = 2**20
_ENOUGH_BYTES = 2**16
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_TRAIL_BYTES = bytes(range(0x30, 0x100))


def marked_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark names."""
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)


def is_binary(body: bytes) -> bool:
    """Compressed data is a tenth control characters, and text has next to none."""
    head = body[:1024]
    controls = len(head) - len(head.translate(None, bytes([*range(9), *range(14, 27)])))
    return controls > len(head) / 50 and marked_encoding(body) is None


class Detector:
    """One encoding for the rows of a file. A row alone says little, and detection is slow."""

    def __init__(self) -> None:
        self._seen, self._judged, self._encoding = bytearray(), 0, ""

    def encoding_of(self, content: bytes) -> str:
        if self._judged < _ENOUGH_BYTES:
            self._seen += content + b"\n"
            if len(self._seen) >= 2 * self._judged:
                self._judged, self._encoding = len(self._seen), _detect(bytes(self._seen))
        return self._encoding


def decode(content: bytes, declared: str | None = None, detector: Detector | None = None) -> str:
    """Go by the byte-order mark, valid UTF-8, the header, the meta tag, and last by detection.

    UTF-8 comes before the labels since other text is almost never valid UTF-8 by chance, while
    labels are often stale.
    """
    if marked := marked_encoding(content):
        return content.decode(marked, errors="replace")
    meta = _META.search(content, 0, 4096)
    labels = [_codec(label) for label in (declared, meta and meta[1].decode()) if label]
    # ISO-2022 and UTF-16 can be all seven-bit bytes, and so valid UTF-8.
    seven_bit = [
        name
        for name in labels
        if name.startswith("iso2022") or ("16" in name and b"\0" in content[:200])
    ]
    others = [name for name in labels if not name.startswith("utf")]
    for name in (*seven_bit, "utf-8", *others):
        with suppress(UnicodeError, LookupError):
            return content.decode(name)
    # A stray byte, or a cut in the middle of a character. Legacy encodings take most byte pairs
    # for characters, so they must fit far better than UTF-8 to be believed.
    for name, odds in (("utf-8", 2), *((name, 20) for name in others)):
        with suppress(UnicodeError, LookupError):
            patched = content.decode(name, errors="replace")
            broken = patched.count("\ufffd")
            sound = len(patched) - len(patched.encode("ascii", errors="ignore")) - broken
            if sound > odds * broken:
                return patched
    name = detector.encoding_of(content) if detector else _detect(content)
    return content.decode(name, errors="replace")


def _codec(label: str) -> str:
    try:
        name = codecs.lookup(label.lower().removeprefix("x-").replace("windows-874", "cp874")).name
    except (LookupError, ValueError):
        return "utf-8"
    return "utf-8" if name in _NOT_CHARSETS else _SUPERSETS.get(name, name)


def _detect(content: bytes) -> str:
    matches = charset_normalizer.from_bytes(_sample(content), preemptive_behaviour=False)
    best = matches.best()
    # A few accents fit many code pages about as well, and then the web's commonest is the best bet.
    if best is None or any(
        "cp1252" in m.could_be_from_charset and m.chaos <= best.chaos for m in matches
    ):
        return "cp1252"
    return best.encoding


def _sample(content: bytes) -> bytes:
    """Detection keeps a decoded copy for each of dozens of encodings, so a long text gives a part.

    It ends at a byte that no encoding uses within a character.
    """
    if len(content) <= _SAMPLE_BYTES:
        return content
    start = found.start() if (found := _NOT_ASCII.search(content)) else 0
    part = content[start : start + _SAMPLE_BYTES]
    return part.rstrip(_TRAIL_BYTES) or part
