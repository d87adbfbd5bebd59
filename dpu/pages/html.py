"""The text, title and links of an HTML document."""

import re
from dataclasses import dataclass

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from dpu.pages import urls
from dpu.pages.nesting import affordable

MAX_LINKS = 5_000
MAX_LINK_CHARACTERS = 8_000_000  # of all targets, each of which repeats the base
_MAX_ANCHOR_CHARACTERS = 200

_NOT_PROSE = [
    *("script", "style", "template", "noscript", "noframes", "noembed"),
    *("iframe", "svg", "nav", "select"),
]
# XHTML may close these in their opening tag, and as HTML they would then swallow the page.
_SELF_CLOSED = re.compile(r"<(script|style|title|textarea|iframe)\b[^<>]*/>")
# Elements that end a word. Others, such as <b> and <a>, can stand inside one.
_BLOCKS = (
    "address,article,aside,blockquote,br,button,caption,center,dd,details,dir,div,dl,dt,fieldset,"
    "figcaption,figure,footer,form,h1,h2,h3,h4,h5,h6,header,hr,img,input,label,legend,li,main,menu,"
    "ol,p,pre,rt,section,summary,table,td,textarea,th,title,ul"
)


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
    for node in tree.css(_BLOCKS):
        node.insert_before(" ")
        node.insert_after(" ")
    anchors = tree.css("a[href],area[href],frame[src]")
    base = _base(tree, address)
    most = min(MAX_LINKS, MAX_LINK_CHARACTERS // len(base or "/"))
    links = _links(anchors[:most], base, address)
    tree.strip_tags(_NOT_PROSE, recursive=True)
    title = tree.css_first("title") or tree.css_first("h1")
    # A frameset has no body, so the text is the root's.
    text = tree.root.text() if tree.root else ""
    is_cut = len(anchors) > most or length < len(content)
    return Document(title.text() if title else "", text, links, is_cut)


def _base(tree: LexborHTMLParser, address: str | None) -> str | None:
    node = tree.css_first("base[href]")
    return (node and urls.normalise(node.attrs.sget("href"), address)) or address


def _links(anchors: list[LexborNode], base: str | None, address: str | None) -> dict[str, str]:
    own = urls.loosen(address) if address else None
    targets: dict[str, str | None] = {}
    words: dict[str, list[str]] = {}
    for anchor in anchors:
        href = (anchor.attrs.sget("href") or anchor.attrs.sget("src")).partition("#")[0]
        if not href:
            continue
        if href not in targets:
            url = urls.normalise(href, base)
            targets[href] = None if url is None else urls.loosen(url)
        target = targets[href]
        if target is not None and target != own:
            words.setdefault(target, []).append(_anchor_text(anchor))
    return {target: " ".join(parts) for target, parts in words.items()}


def _anchor_text(anchor: LexborNode) -> str:
    text = anchor.text().strip()
    if not text:
        text = (anchor.css_first("img[alt]") or anchor).attrs.sget("alt")
    return text[:_MAX_ANCHOR_CHARACTERS]
