"""The plain way to outline a document, through selectolax, which the compiled walk must match."""

import re
from collections import defaultdict
from collections.abc import Iterable

from selectolax.lexbor import LexborNode

from dpu.pages.html.outline import (
    BEST_OPENING_SCORE,
    BLOCKS,
    LANDMARKS,
    LINKS,
    MAX_ANCHOR_CHARACTERS,
    MAX_LINKS,
    NOT_PROSE,
    OPENING_BYTES,
    PARAGRAPH_BYTES,
    Outline,
    tag_ids,
)

# Noncharacters, which stand in the text while it is taken apart.
_BREAK, _SKIP, _RESUME, _LANDMARK, _HEADING = map(chr, range(0xFDD0, 0xFDD5))
_MARKS = re.compile(f"([{_BREAK}-{_HEADING}])")


_ROLES = {"block": BLOCKS, "not prose": NOT_PROSE, "link": LINKS, "base": "base"}
_ROLE_OF_TAG = {tag: role for role, names in _ROLES.items() for tag in tag_ids(names)}
(_FRAME,) = tag_ids("frame")


def extract_outline(root: LexborNode) -> Outline:
    """This changes the document."""
    found: dict[str | None, list[LexborNode]] = defaultdict(list)
    for node in root.traverse():  # Several times as fast as a selector for each role.
        found[_ROLE_OF_TAG.get(node.tag_id)].append(node)
    for node in found["block"]:
        node.insert_before(_BREAK)
        node.insert_after(_BREAK)
    links = [it for it in found["link"] if ("src" if it.tag_id == _FRAME else "href") in it.attrs]
    hrefs = _entries(it.attrs.sget("href") or it.attrs.sget("src") for it in links[:MAX_LINKS])
    words = _entries(_text_of(it)[:MAX_ANCHOR_CHARACTERS] for it in links[:MAX_LINKS])
    base = next((node.attrs.sget("href") for node in found["base"] if "href" in node.attrs), None)
    for node in found["not prose"]:
        node.decompose(recursive=False)
    title = root.css_first("title") or root.css_first("h1")
    title_text = title.text().replace(_BREAK, " ") if title else ""
    for node in root.css("a, title"):
        node.insert_before(_SKIP)
        node.insert_after(_RESUME)
    for node in root.css(f"h1, {LANDMARKS.replace(' ', ', ')}"):
        node.insert_before(_HEADING if node.tag == "h1" else _LANDMARK)
    text, opening = _unmarked(root.text())
    return Outline(title_text, text, opening, base, len(links), hrefs, words)


def _entries(each: Iterable[str]) -> bytes:
    return "".join(f"{entry}\0" for entry in each).encode()


def _unmarked(marked: str) -> tuple[bytes, str]:
    """The text, and the start of its first paragraph, if possible after a landmark or heading."""
    parts: list[bytes] = []
    size = start = own = skipping = context = best = opening = 0
    for part in _MARKS.split(marked + _BREAK):
        if part == _BREAK:
            score = 1 + context + 4 * (own >= PARAGRAPH_BYTES)
            if own and score > best < BEST_OPENING_SCORE:
                best, opening = score, start
            parts.append(b" ")
            start, size, own = size + 1, size + 1, 0
        elif _MARKS.fullmatch(part):
            skipping += (part == _SKIP) - (part == _RESUME)
            context |= (part == _HEADING) + 2 * (part == _LANDMARK)
        else:
            parts.append(content := part.encode())
            size += len(content)
            own += 0 if skipping else sum(byte > 32 for byte in content)
    text = b"".join(parts)[:-1]
    return text, text[opening : opening + OPENING_BYTES].decode(errors="ignore")


def _text_of(link: LexborNode) -> str:
    text = link.text().replace(_BREAK, " ").strip()
    return text or (link.css_first("img[alt]") or link).attrs.sget("alt")
