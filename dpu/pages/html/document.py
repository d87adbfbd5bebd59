"""Reads the text, title and links of an HTML document.

`nesting` first cuts off what would be too costly to parse, lexbor parses the rest, and `outline`
walks the tree. `links` then resolves its links.
"""

import re
import threading
from typing import NamedTuple

from selectolax.lexbor import LexborCSSSelector, LexborDocumentOptions, LexborHTMLParser, LexborNode

from dpu.pages import urls
from dpu.pages.html.links import Links, resolve
from dpu.pages.html.nesting import parsable_length
from dpu.pages.html.outline import MAX_LINKS, extract_outline

MAX_LINK_CHARACTERS = 8_000_000  # of all targets, each of which repeats the base

# XHTML may close these in their opening tag, and as HTML they would then swallow the page.
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe)\b[^<>]*/>")
_REFRESH = re.compile(
    r"""\s*(\d{1,9})[\d.]*\s*[;,\s]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.IGNORECASE
)
_LONGEST_DELAY = 10  # seconds. A longer one ends a session, and is no redirect.
_ASKS_FOR_SCRIPTS = re.compile(r"java\s?script|\bjs\b|scripting", re.IGNORECASE)
_FEW_WORDS = 100  # A page with more is no stub, and has no text that hides elsewhere.


class ParsedHtml(NamedTuple):
    title: str
    encoded_text: bytes  # in UTF-8
    opening: str  # some of the text, from where its main part starts
    links: Links
    is_cut: bool  # it passed a limit on its links or its markup
    moved_to: str | None = None  # where it sends a browser at once, if it has little else
    canonical: str | None = None

    @property
    def text(self) -> str:
        return self.encoded_text.decode()


class _Selectors(threading.local):
    """One selector engine for each thread. Making one for each page costs more than its search."""

    def __init__(self) -> None:
        self.find = LexborCSSSelector().find  # type: ignore[no-untyped-call]


_selectors = _Selectors()


def parse(html: str, address: str | None, encoded: bytes = b"") -> ParsedHtml:
    """Read a document whose normalised URL is `address`. Its links include its navigation's.

    `encoded` is its UTF-8, if the caller has that anyway.
    """
    tree, content, length = parse_tree(html, encoded)
    if (root := tree.root) is None:  # It is the root that is walked, since a frameset has no body.
        return ParsedHtml("", b"", "", Links(), length < len(content))
    outline, refresh = extract_outline(root), None
    if _has_few_words(outline.opening) and _has_few_words(text := outline.text.decode()):
        refresh = _refresh_url(root)
        if _reveal_text(root, len(text.split()) - len(outline.title.split())):
            outline = extract_outline(root)
    base = (None if outline.base is None else urls.normalise(outline.base, address)) or address
    most = min(MAX_LINKS, MAX_LINK_CHARACTERS // len(base or "/"))
    hrefs, words = outline.hrefs, outline.words
    if most < min(outline.links, MAX_LINKS):
        hrefs, words = _first_entries(hrefs, most), _first_entries(words, most)
    canonical = _canonical_url(tree)
    return ParsedHtml(
        outline.title,
        outline.text,
        outline.opening,
        Links(resolve(hrefs, base, address), words),
        outline.links > most or length < len(content),
        _redirect_target(refresh, base, address),
        canonical and urls.normalise(canonical, base),
    )


def parse_tree(html: str, encoded: bytes = b"") -> tuple[LexborHTMLParser, bytes, int]:
    """Return a document's tree, its UTF-8, and how much of that could be parsed."""
    if "xmlns" in html[:2000] and _SELF_CLOSED.search(html):
        html, encoded = _SELF_CLOSED.sub(r"<\1></\1>", html), b""
    content = encoded or html.encode(errors="ignore")
    length = parsable_length(content)
    # With events, each <option> makes the parser look at all those before it.
    tree = LexborHTMLParser(content[:length], options=LexborDocumentOptions.WO_EVENTS)
    return tree, content, length


def _has_few_words(text: str) -> bool:
    return len(text.split(None, _FEW_WORDS)) <= _FEW_WORDS


def _reveal_text(root: LexborNode, words: int) -> bool:
    """Unwrap each <noscript> and <nav> that has more words outside its links than the page has.

    Forums serve their posts in <noscript>, and a <nav> that is not closed holds the whole page.
    Returns whether there was any.
    """
    revealed = False
    for node in _selectors.find("noscript, nav", root)[:_FEW_WORDS]:
        text = node.text(separator=" ")
        if (own := len(text.split())) <= words:
            continue
        others = _selectors.find("a, script, style, svg, select", node)
        own -= sum(len(it.text(separator=" ").split()) for it in others)
        is_notice = own < _FEW_WORDS // 2 and _ASKS_FOR_SCRIPTS.search(text)
        if own > words and own > len(others) and not is_notice:
            node.unwrap()
            revealed = True
    return revealed


def _refresh_url(root: LexborNode) -> str | None:
    metas = _selectors.find(':not(noscript) > meta[http-equiv="refresh" i][content]', root)
    found = _REFRESH.match(metas[0].attrs.sget("content")) if metas else None
    return found[2].strip() if found and int(found[1]) <= _LONGEST_DELAY else None


def _canonical_url(tree: LexborHTMLParser) -> str | None:
    links = _selectors.find('link[rel~="canonical" i][href]', head) if (head := tree.head) else []
    return links[0].attrs.sget("href") if links else None


def _redirect_target(written: str | None, base: str | None, address: str | None) -> str | None:
    """Resolve a refresh's URL. A page that only changes its query, as a bot wall does, stays."""
    if not (written and address and (target := urls.normalise(written, base))):
        return None
    here, there = (urls.loosen(url).partition("?") for url in (address, target))
    return target if here[0] != there[0] else None


def _first_entries(entries: bytes, count: int) -> bytes:
    return entries[: len(entries) - len(entries.split(b"\0", count)[-1])]
