"""HTML pages: the markup of Python's manual, around generated prose and links between pages."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.speed.data import planted
from benchmarks.speed.data.real import Real, stream
from benchmarks.speed.data.text import texts
from dpu.method.rows import Array

_MOST_BYTES = 64_000  # Longer pages of the manual have far more text than most of the web's.
_SAME_TOPIC = 0.3  # of the links
_RELATED = 4  # links whose text describes their target
_LABEL_BYTES = 20
# A link to another page, or a run of prose. Shorter texts stay, as menus and labels do.
_SLOT = re.compile(r'(<a [^>]*?href=")[^"#][^"]*|(?<=>)(?=\s{0,2}[^\s<])[^<>{}]{30,}(?=<)')


@dataclass(frozen=True)
class _Template:
    markup: list[str]  # what comes before each slot
    slots: list[int]  # the characters of prose in each, or 0 for an address
    end: str

    def filled(self, prose: str, addresses: list[str], related: str) -> str:
        parts, at, links = [], 0, iter(addresses)
        for markup, size in zip(self.markup, self.slots, strict=True):
            parts += [markup, html.escape(prose[at : at + size], False) if size else next(links)]
            at += size
        return "".join(parts) + self.end.replace("</body>", f"<ul>{related}</ul></body>")


def documents(real: Real, numbers: Array, pages: int) -> Iterator[str]:
    """A host's pages share a few templates. Links lead to any of the first `pages` pages."""
    templates, rng = _templates(real), np.random.default_rng([2, int(numbers[0])])
    choices = (planted.hosts(numbers) * 16 + rng.integers(0, 16, len(numbers))) % len(templates)
    chosen = [templates[choice] for choice in choices]
    proses = texts(stream(real), numbers, np.array([sum(each.slots) for each in chosen]))
    for number, template, prose in zip(numbers, chosen, proses, strict=True):
        targets = rng.integers(0, pages, template.slots.count(0) + _RELATED)
        alike = targets - targets % planted.TOPICS + number % planted.TOPICS
        targets = np.where(rng.random(len(targets)) < _SAME_TOPIC, alike, targets)
        addresses = planted.urls(targets)
        # Other pages of the targets' topics lend the words, so that labels differ.
        lenders = targets[:_RELATED] + planted.TOPICS * rng.integers(0, pages, _RELATED)
        labels = texts(stream(real), lenders, np.full(_RELATED, _LABEL_BYTES))
        related = "".join(
            f'<li><a href="{address}">{html.escape(label)}</a></li>'
            for address, label in zip(addresses, labels, strict=False)
        )
        yield template.filled(prose, addresses[_RELATED:], related)


@cache
def _templates(real: Real) -> list[_Template]:
    small = (path for path in real.manual() if path.stat().st_size < _MOST_BYTES)
    return [_template(path.read_text("utf-8")) for path in small]


def _template(page: str) -> _Template:
    markup, slots, at = [], [], 0
    for found in _SLOT.finditer(page):
        markup.append(page[at : found.start()] + (found[1] or ""))
        slots.append(0 if found[1] else len(found[0]))
        at = found.end()
    return _Template(markup, slots, page[at:])
