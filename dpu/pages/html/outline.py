"""Takes the title, text and links from a parsed document, in one compiled walk over its tree.

That is five times as fast as walking it through selectolax, which tests/pages/html/reference.py
does to check it.
"""

from ctypes import string_at
from typing import NamedTuple

import numpy as np
from selectolax.lexbor import LexborHTMLParser, LexborNode

from dpu.method.core.compiled import OutMatrix, OutVector, Vector, frozen, in_place
from dpu.method.core.rows import Array
from dpu.pages.html import lexbor

MAX_LINKS = 5_000
MAX_ANCHOR_CHARACTERS = 200

NOT_PROSE = "script style template noscript noframes noembed iframe svg nav select"
# Elements that end a word. Others, such as <b> and <a>, can stand inside one.
BLOCKS = (
    "address article aside blockquote br button caption center dd details dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr img input label legend li main menu "
    "ol p pre rt section summary table td textarea th title ul"
)
LINKS = "a area frame"
LANDMARKS = "main article"
PARAGRAPH_BYTES = 50  # outside links and without spaces, which menus and captions seldom have
OPENING_BYTES = 2048
BEST_OPENING_SCORE = 7  # that of a whole paragraph after a landmark

_TEXT, _BLOCK, _HIDDEN, _LINK, _FRAME, _BASE, _IMAGE, _TITLE, _HEADING = (1 << n for n in range(9))
_LANDMARK, _ASIDE = 1 << 9, 1 << 10
_HREF, _SRC, _ALT = map(int.from_bytes, (b"href", b"src", b"alt"))  # each packed into an integer
_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3001)])  # No later one is a space.
_FIRST_ROOM = 2**18  # bytes of text; a page with more is walked again
# The columns of a link: its element, the link around it, where its text lies, the address and the
# length of its target, and its first image that has an alt text.
_NODE, _OUTER, _START, _STOP, _TARGET, _TARGET_LENGTH, _IMAGE_NODE = range(7)


class Outline(NamedTuple):
    title: str
    text: bytes  # in UTF-8, with spaces around blocks, and without what is not prose
    opening: str  # some of that, from where its main part starts
    base: str | None  # as written
    links: int  # how many there are in all
    # These have an entry for each of the first MAX_LINKS, in UTF-8 and ended by NUL, of which the
    # parser leaves none in a document.
    hrefs: bytes  # the targets as written
    words: bytes


def tag_ids(names: str) -> list[int]:
    parser = LexborHTMLParser("")
    return [parser.create_node(name).tag_id for name in names.split()]


def _role_table() -> Array:
    """Tabulate the role of each tag by its id. Unknown tags have far higher ids."""
    roles = np.zeros(1024, np.int64)
    for role, names in (
        *((_BLOCK, BLOCKS), (_HIDDEN, NOT_PROSE), (_LINK, LINKS), (_FRAME, "frame")),
        *((_BASE, "base"), (_IMAGE, "img"), (_TITLE, "title"), (_HEADING, "h1")),
        *((_LANDMARK, LANDMARKS), (_ASIDE, "a title")),
    ):
        roles[tag_ids(names)] |= role
    (paragraph,) = LexborHTMLParser("<p>text").css("p")
    roles[[text.tag_id for text in paragraph.iter(include_text=True)]] = _TEXT
    return frozen(roles, np.int64)


_ROLES = _role_table()


def extract_outline(root: LexborNode) -> Outline:
    lexbor.check_functions()
    table, length = np.empty((MAX_LINKS, 7), np.intp), np.zeros(1, np.intp)
    room, size = _FIRST_ROOM, -1
    while size < 0:
        prose, linked, room = np.empty(room, np.uint8), np.empty(room, np.uint8), 8 * room
        found = _walk(root.mem_id, _ROLES, prose, linked, table, length)
        size, title, title_end, opening, base, base_length, links, href_bytes = found
    text, table = prose.data[:size], table[:links]
    hrefs = np.empty(href_bytes, np.uint8)
    words = np.empty(len(table) * (4 * MAX_ANCHOR_CHARACTERS + 1), np.uint8)
    word_bytes = _write_links(table, linked, length, hrefs, words)
    return Outline(
        str(text[title:title_end], errors="replace"),
        bytes(text),
        str(text[opening : opening + OPENING_BYTES], errors="ignore"),
        string_at(base, base_length).decode(errors="replace") if base_length >= 0 else None,
        links,
        hrefs.tobytes(),
        words[:word_bytes].tobytes(),
    )


@in_place
def _walk(
    root: int,
    roles: Vector[np.int64],
    prose: OutVector[np.uint8],
    linked: OutVector[np.uint8],
    table: OutMatrix[np.intp],
    length: OutVector[np.intp],
) -> tuple[int, int, int, int, int, int, int, int]:
    """Write the prose, the text of links, and a row of `table` for each link.

    Returns the size of the prose, or -1 if there is too little room. Then come the title's span,
    the opening's start, the address and length of the base, the number of links, and the bytes
    that their targets take. `length` is where lexbor puts the length of what it returns.
    """
    size = linked_size = 0
    hidden = aside = 0  # how many such elements are open
    title = title_start = title_end = heading = heading_start = heading_end = 0
    # The opening is the first paragraph, if possible one after a landmark or a heading.
    paragraph = own = context = best = opening = 0
    base, base_length, links, href_bytes, innermost = 0, -1, 0, 0, -1
    node, is_start = root, True
    while node:
        tag = lexbor.tag_of(node)
        role = roles[tag] if 0 <= tag < len(roles) else 0
        if role == _TEXT and (not hidden or innermost >= 0):
            text = lexbor.text_of(node, lexbor.address_of(length))
            count = length[0] if text else 0
            if max(size, linked_size) + count >= len(prose):
                return -1, 0, 0, 0, 0, 0, 0, 0
            if innermost >= 0:
                lexbor.copy(lexbor.address_of(linked) + linked_size, text, count)
                linked_size += count
            if not hidden:
                lexbor.copy(lexbor.address_of(prose) + size, text, count)
                at, size = size, size + count
                while (
                    best < BEST_OPENING_SCORE and not aside and at < size and own < PARAGRAPH_BYTES
                ):
                    own, at = own + (prose[at] > 32), at + 1
        elif role > _TEXT:
            step = 1 if is_start else -1
            hidden, aside = hidden + step * (role & _HIDDEN > 0), aside + step * (role & _ASIDE > 0)
            title_end = size if node == title else title_end
            heading_end = size if node == heading else heading_end
            if role & _BLOCK:
                if max(size, linked_size) + 1 >= len(prose):
                    return -1, 0, 0, 0, 0, 0, 0, 0
                prose[size] = linked[linked_size] = 32
                linked_size += innermost >= 0
            if role & _BLOCK and not hidden:
                size += 1
                if _score(own, context) > best:
                    best, opening = _score(own, context), paragraph
                paragraph, own = size, 0
                context |= (role & _HEADING > 0) + 2 * (role & _LANDMARK > 0)
                if role & _TITLE and not title:
                    title, title_start = node, size
                if role & _HEADING and not heading:
                    heading, heading_start = node, size
            if not is_start:
                if innermost >= 0 and table[innermost, _NODE] == node:
                    table[innermost, _STOP], innermost = linked_size, table[innermost, _OUTER]
            elif role & _LINK:
                target, count = _target_of(node, role, length)
                if count >= 0 and links < len(table):
                    table[links, _NODE], table[links, _OUTER] = node, innermost
                    table[links, _TARGET], table[links, _TARGET_LENGTH] = target, count
                    table[links, _START], table[links, _IMAGE_NODE] = linked_size, 0
                    innermost, href_bytes = links, href_bytes + count + 1
                links += count >= 0
            elif role & _IMAGE and innermost >= 0 and _attribute(node, _ALT, length)[1] >= 0:
                link = innermost
                while link >= 0 and not table[link, _IMAGE_NODE]:
                    table[link, _IMAGE_NODE], link = node, table[link, _OUTER]
            elif role & _BASE and base_length < 0:
                base, base_length = _attribute(node, _HREF, length)
        node, is_start = _next_event(node, is_start and role != _TEXT, role, root)
    opening = paragraph if _score(own, context) > best else opening
    if not title:
        title_start, title_end = heading_start, heading_end
    return size, title_start, title_end, opening, base, base_length, links, href_bytes


@in_place
def _next_event(node: int, is_start: bool, role: int, root: int) -> tuple[int, bool]:
    """Step to the next start or end of a node, or to 0. Ends that have no role may be left out."""
    if is_start:
        child = lexbor.first_child(node)
        if child or role:
            return child or node, child != 0
    if node == root:
        return 0, False
    sibling = lexbor.next_sibling(node)
    return sibling or lexbor.parent_of(node), sibling != 0


@in_place
def _score(own: int, context: int) -> int:
    """Score a paragraph as an opening, by its bytes outside links and by what came before it."""
    return 1 + context + 4 * (own >= PARAGRAPH_BYTES) if own else 0


@in_place
def _target_of(node: int, role: int, length: Array) -> tuple[int, int]:
    href = _attribute(node, _HREF, length)
    if href[1] > 0 and not role & _FRAME:
        return href
    src = _attribute(node, _SRC, length)
    if (src if role & _FRAME else href)[1] < 0:
        return 0, -1
    return href if href[1] > 0 else (src[0], max(src[1], 0))


@in_place
def _attribute(node: int, wanted: int, length: Array) -> tuple[int, int]:
    """Find the address and the length of an attribute's value. The length is -1 without one.

    lexbor's own look-up would take `xlink:href` for `href`.
    """
    attribute = lexbor.first_attribute(node)
    while attribute:
        length[0] = packed = 0
        name = lexbor.name_of(attribute, lexbor.address_of(length))
        for at in range(length[0] if length[0] <= 4 else 0):
            packed = packed << 8 | name[at]
        if packed == wanted:
            value = lexbor.value_of(attribute, lexbor.address_of(length))
            return value, length[0] if value else 0
        attribute = lexbor.next_attribute(attribute)
    return 0, -1


@in_place
def _write_links(
    table: OutMatrix[np.intp],
    linked: OutVector[np.uint8],
    length: OutVector[np.intp],
    hrefs: OutVector[np.uint8],
    words: OutVector[np.uint8],
) -> int:
    """Write each link's target, and its text or else an alt text. Return the size of the latter."""
    href_bytes = size = 0
    for link in range(len(table)):
        count = table[link, _TARGET_LENGTH]
        lexbor.copy(lexbor.address_of(hrefs) + href_bytes, table[link, _TARGET], count)
        hrefs[href_bytes + count], href_bytes = 0, href_bytes + count + 1

        start, stop = _strip(linked, table[link, _START], table[link, _STOP])
        text, count = lexbor.address_of(linked) + start, stop - start
        if not count:
            text, count = _attribute(table[link, _IMAGE_NODE] or table[link, _NODE], _ALT, length)
        count = min(max(count, 0), 4 * MAX_ANCHOR_CHARACTERS)
        lexbor.copy(lexbor.address_of(words) + size, text, count)
        if count > MAX_ANCHOR_CHARACTERS:
            characters = 0
            for at in range(size, size + count):
                characters += words[at] >> 6 != 2
                count -= characters > MAX_ANCHOR_CHARACTERS
        words[size + count], size = 0, size + count + 1
    return size


@in_place
def _strip(text: Array, start: int, stop: int) -> tuple[int, int]:
    """Narrow a span of UTF-8 as `str.strip` would."""
    while start < stop:
        after = start + 1
        while after < stop and text[after] >> 6 == 2:
            after += 1
        if not _is_space(text, start, after):
            break
        start = after
    while start < stop:
        last = stop - 1
        while last > start and text[last] >> 6 == 2:
            last -= 1
        if not _is_space(text, last, stop):
            break
        stop = last
    return start, stop


@in_place
def _is_space(text: Array, start: int, stop: int) -> bool:
    point = text[start] & (0xFF >> (stop - start))
    for at in range(start + 1, stop):
        point = point << 6 | text[at] & 0x3F
    return bool(0 <= point < len(_IS_SPACE) and _IS_SPACE[point])
