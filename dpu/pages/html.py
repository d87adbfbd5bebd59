"""The text, title and links of an HTML document."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from dpu.pages import urls
from dpu.pages.nesting import affordable

MAX_LINKS = 5_000
MAX_LINK_CHARACTERS = 8_000_000  # of all targets, each of which repeats the base
_MAX_ANCHOR_CHARACTERS = 200

_NOT_PROSE = "script style template noscript noframes noembed iframe svg nav select"
# XHTML may close these in their opening tag, and as HTML they would then swallow the page.
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe)\b[^<>]*/>")
# Elements that end a word. Others, such as <b> and <a>, can stand inside one.
_BLOCKS = (
    "address article aside blockquote br button caption center dd details dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr img input label legend li main menu "
    "ol p pre rt section summary table td textarea th title ul"
)
_ROLES = {"block": _BLOCKS, "not prose": _NOT_PROSE, "link": "a area frame", "base": "base"}
_make = LexborHTMLParser("").create_node
_ROLE_OF_TAG = {_make(tag).tag_id: role for role, tags in _ROLES.items() for tag in tags.split()}
_FRAME = _make("frame").tag_id

_Anchor: TypeAlias = tuple[LexborNode, str]  # and its target as written


@dataclass(frozen=True)
class Document:
    title: str
    text: str
    links: dict[str, str]  # the loose form of each target, and the words that link to it
    is_cut: bool  # it passed a limit on its links or its markup


def parse(html: str, address: str | None) -> Document:
    """Read a document whose normalised URL is `address`. Its links include its navigation's."""
    if "xmlns" in html[:2000]:
        html = _SELF_CLOSED.sub(r"<\1></\1>", html)
    content = html.encode(errors="ignore")
    length = affordable(content)
    # With events, each <option> makes the parser look at all those before it.
    tree = LexborHTMLParser(content[:length], options=LexborDocumentOptions.WO_EVENTS)
    anchors, not_prose, base_href = _walk(tree)
    base = (None if base_href is None else urls.normalise(base_href, address)) or address
    most = min(MAX_LINKS, MAX_LINK_CHARACTERS // len(base or "/"))
    links = _links(anchors[:most], base, address)
    for node in not_prose:
        node.decompose(recursive=False)
    title = tree.css_first("title") or tree.css_first("h1")
    # A frameset has no body, so the text is the root's.
    text = tree.root.text() if tree.root else ""
    is_cut = len(anchors) > most or length < len(content)
    return Document(title.text() if title else "", text, links, is_cut)


def _walk(tree: LexborHTMLParser) -> tuple[list[_Anchor], list[LexborNode], str | None]:
    """Puts spaces around blocks. Returns the links, what is not prose, and any base.

    One walk is several times as fast as a selector for each of these.
    """
    found: dict[str | None, list[LexborNode]] = defaultdict(list)
    for node in tree.root.traverse() if tree.root else ():
        found[_ROLE_OF_TAG.get(node.tag_id)].append(node)
    for node in found["block"]:
        node.insert_before(b" ")
        node.insert_after(b" ")
    anchors = []
    for node in found["link"]:
        attributes = node.attrs
        href = attributes.sget("href")
        if ("src" if node.tag_id == _FRAME else "href") in attributes:
            anchors.append((node, href or attributes.sget("src")))
    bases = (node.attrs.sget("href") for node in found["base"] if "href" in node.attrs)
    return anchors, found["not prose"], next(bases, None)


def _links(anchors: list[_Anchor], base: str | None, address: str | None) -> dict[str, str]:
    own, target_of = urls.loosen(address) if address else None, urls.resolver(base)
    targets: dict[str, str | None] = {"": None}
    words: dict[str, list[str]] = {}
    for anchor, written in anchors:
        href = written.partition("#")[0]
        if href not in targets:
            targets[href] = target_of(href)
        target = targets[href]
        if target is not None and target != own:
            words.setdefault(target, []).append(_anchor_text(anchor))
    return {target: " ".join(parts) for target, parts in words.items()}


def _anchor_text(anchor: LexborNode) -> str:
    text = anchor.text().strip()
    if not text:
        text = (anchor.css_first("img[alt]") or anchor).attrs.sget("alt")
    return text[:_MAX_ANCHOR_CHARACTERS]
