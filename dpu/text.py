"""Keeps users' text from acting on a terminal or a spreadsheet."""

import re

# Control characters, line separators, halves of surrogate pairs, and direction overrides.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: " " if match[0].isspace() else "", text)


def escaped_json(text: str) -> str:
    """The same JSON value, with the controls that JSON leaves alone written as escapes."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def inert_cell(text: str) -> str:
    """A CSV cell that no spreadsheet will run as a formula. A negative number is none."""
    text = printable(text)
    return f"'{text}" if _FORMULA.match(text) and not re.fullmatch(r"-\d+", text) else text
