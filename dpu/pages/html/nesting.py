"""Cuts HTML where parsing it would take too much time or memory.

The parser searches its open elements at most tags, compares each attribute with those before it,
copies every unclosed <b>, <font> or <a> into each later paragraph, and copies a text whole to add
to it. So a few kilobytes can cost minutes or gigabytes, and it cannot be stopped once it has
started. One compiled pass counts that work beforehand. It errs high: an element counts as open
until the parser has surely closed it.
"""

import numpy as np

from dpu.method.core.compiled import Matrix, OutMatrix, OutVector, Vector, frozen, in_place
from dpu.method.core.rows import Array
from dpu.pages.html import lexbor

MAX_DEPTH = 4096
MAX_ELEMENTS = 500_000
MAX_COPIES = 2_000_000  # of unclosed formatting elements and their attributes
MAX_STEPS = 100_000_000
_BYTES_A_STEP = 8  # of copied text, which the parser does not free

# The kinds of element, as bit flags. The table below shows which elements have each.
_VOID, _RAW, _BLOCK, _SCOPE, _TABLE, _PART, _CELL, _STYLE, _ANCHOR = (1 << n for n in range(9))
_ITEM, _TERM, _LOOSE, _OPTIONAL, _SIBLING, _ALONE, _ROOT, _HTML = (1 << n for n in range(9, 17))
_FOREIGN, _DRAWN, _WALL, _ROW, _SCRIPT, _STRICT, _FRAMES, _IGNORED = (1 << n for n in range(17, 25))
_OUTSIDE = 1 << 25  # of a style that is open in a table, but not in its open cell
_ELEMENTS = {
    _VOID: "area base basefont bgsound image input keygen link param source track wbr",
    _HTML | _VOID: "br embed hr img meta",
    _VOID | _IGNORED: "frame",  # which make no element where they are out of place
    _VOID | _IGNORED | _ROOT: "html",
    _HTML | _VOID | _IGNORED | _ROOT: "body head",
    _RAW | _BLOCK | _SCOPE: "iframe noembed noframes style textarea title xmp",
    _RAW | _BLOCK | _SCOPE | _SCRIPT: "script",
    _HTML | _BLOCK: "article aside blockquote center details dir dl fieldset figcaption figure "
    "footer h1 h2 h3 h4 h5 h6 header hgroup listing main menu nav ol pre section summary ul",
    _HTML | _BLOCK | _ALONE | _FRAMES: "frameset",  # in which a script may be no script
    _HTML | _BLOCK | _STRICT: "noscript",  # whose end tag leaves no other block
    _HTML | _BLOCK | _IGNORED | _ALONE: "form",  # whose end tag may close nothing inside it
    _HTML | _BLOCK | _LOOSE: "address div",  # which the next list item leaves
    _HTML | _BLOCK | _LOOSE | _OPTIONAL | _SIBLING | _ALONE: "p",
    _HTML | _BLOCK | _OPTIONAL | _SIBLING | _ITEM: "li",
    _HTML | _BLOCK | _OPTIONAL | _SIBLING | _TERM: "dd dt",
    _HTML | _BLOCK | _SCOPE: "applet button marquee object select",  # which end tags do not leave
    _BLOCK | _SCOPE | _STRICT: "annotation-xml desc foreignobject mi mn mo ms mtext",
    _HTML | _BLOCK | _SCOPE | _WALL: "template",  # which hides the table around it
    _HTML | _BLOCK | _SCOPE | _TABLE: "table",
    _HTML | _PART: "caption col colgroup tbody tfoot thead",
    _HTML | _PART | _ROW: "tr",
    _HTML | _PART | _CELL: "td th",
    _HTML | _STYLE | _ALONE: "b big code em font i nobr s small strike strong tt u",
    _STYLE | _ALONE | _ANCHOR: "a",
    _HTML | _OPTIONAL: "optgroup rb rp rt rtc",
    _HTML | _OPTIONAL | _SIBLING | _ALONE: "option",
    _HTML: "ruby span sub sup var",  # which end an SVG image, like all others marked so
    _FOREIGN | _WALL: "math svg",
}
_NAMES = 2**16
_BASE, _HASH_MASK = np.uint64(131), np.uint64(2**48 - 1)
_LESS, _GREATER, _SLASH, _EQUALS, _BANG, _QUESTION, _DASH, _QUOTE, _APOSTROPHE = b"<>/=!?-\"'"
_SPACE, _ENDS_NAME = 1, 2
_BYTE_KINDS = np.zeros(256, np.uint8)
_BYTE_KINDS[list(b" \t\n\f\r")], _BYTE_KINDS[list(b"/>")] = _SPACE, _ENDS_NAME
# The columns of the open elements. The mark of a style is its tag's hash, of a table its open cell.
_NAME, _KIND, _MARK, _WEIGHT = range(4)


def parsable_length(html: bytes, max_depth: int = MAX_DEPTH) -> int:
    """Return the length of the document up to the tag at which it passes a limit."""
    opened, totals = np.empty((max_depth + 1, 4), np.int64), np.empty((max_depth + 2, 3), np.int64)
    content, seen = np.frombuffer(html, np.uint8), np.zeros(_NAMES, np.bool_)
    return _parsable_length(content, _ELEMENT_TABLE, opened, totals, seen)


def _element_table() -> Array:
    """Tabulate the name's hash and the kind of each element that has rules of its own."""
    element_table = np.zeros((_NAMES, 2), np.int64)
    for kind, names in _ELEMENTS.items():
        for name in names.split():
            value = 0
            for byte in name.encode():
                value = (value * int(_BASE) + byte) & int(_HASH_MASK)
            element_table[value % _NAMES] = value, kind
    return frozen(element_table, np.int64)


_ELEMENT_TABLE = _element_table()


@in_place
def _parsable_length(
    html: Vector[np.uint8],
    element_table: Matrix[np.int64],
    opened: OutMatrix[np.int64],
    totals: OutMatrix[np.int64],
    seen: OutVector[np.bool_],
) -> int:
    # Row n of `totals` has the kinds, the links and the weight of the first n open elements. It is
    # up to date as far as row `summed`.
    totals[0, 0] = totals[0, 1] = totals[0, 2] = summed = 0
    at = depth = elements = copies = steps = names = on_root = 0
    fence = 0  # where what may be raw text ends: no comment or tag in it is trusted to pass that
    # The text since the last element, and that between a table's cells, each become one node.
    run, stray, is_split = 0, 0, False
    while True:
        text = at
        start, at = _next_markup(html, at)
        run += start - text
        top = depth - 1
        is_between_cells = depth > 0 and opened[top, _KIND] & _TABLE != 0 and not opened[top, _MARK]
        if is_between_cells and _has_words(html, text, start):
            stray += start - text
            steps += stray // _BYTES_A_STEP
        if start > text and is_split:
            steps, is_split = steps + run // _BYTES_A_STEP, False
        if start == len(html) or steps > MAX_STEPS:
            return start
        if at > start:
            at, is_split = fence if start < fence < at else at, True
            continue
        is_end = html[start + 1] == _SLASH
        name, at = _name(html, start + 1 + is_end, len(html), _GREATER)
        slot = name & (_NAMES - 1)
        kind = element_table[slot, 1] if element_table[slot, 0] == name else 0
        attributes, new, at = _attributes(html, at, seen)
        at = fence if start < fence < at else at
        names += new + (not seen[slot])
        seen[slot] = True

        while summed < depth:
            totals[summed + 1, 0] = totals[summed, 0] | opened[summed, _KIND]
            totals[summed + 1, 1] = totals[summed, 1] + (opened[summed, _KIND] & _ANCHOR != 0)
            totals[summed + 1, 2] = totals[summed, 2] + opened[summed, _WEIGHT]
            summed += 1
        kinds, anchors = totals[depth, 0], totals[depth, 1]
        copies += totals[depth, 2]
        elements += not is_end or kind & _VOID != 0
        # Attributes of a repeated <body> join the first's. Names lie in a small hash table.
        on_root += attributes if kind & _ROOT else 0
        steps += attributes * (on_root if kind & _ROOT else attributes)
        steps += (attributes + 1) * (names // 16) + depth * (4 if kind & _STYLE else 1)
        # The text of a link within links is gathered once for each.
        steps += max(anchors - 1, 0) * (at - text + 16)

        is_drawn = _stays_in_drawing(opened, depth, name, kind, is_end) or kind & _FOREIGN != 0
        in_table = False
        if kind & (_PART | _TABLE):
            depth, in_table = _close_cell(opened, depth, name, kind, is_end)
            kind |= _VOID if kind & _PART and (in_table or not kinds & _WALL) else 0
            summed = 0
        if is_end or kind & _IGNORED or (kind & _PART and not in_table) or kinds & _FRAMES:
            is_split |= attributes > 0
        else:
            run, stray, is_split = 0, stray if kinds & _TABLE else 0, False
        if not kind & _VOID and (is_end or (kind & (_SIBLING | _ANCHOR) and not kinds & _FOREIGN)):
            depth, unmoved = _close(opened, depth, name, kind, is_end)
            summed = min(summed, unmoved)
        if kinds & _FOREIGN and not kind & _HTML and html[at - 2] != _SLASH:
            kind &= ~_VOID  # In an image, only a slash makes an element empty.
        if not (is_end or kind & _VOID or (is_drawn and html[at - 2] == _SLASH)):
            kind |= _DRAWN if is_drawn and not kind & _BLOCK else 0
            _open(opened, depth, name, kind, html, start, at, attributes)
            depth += 1
            if kind & _RAW and not kinds & (_FOREIGN | _FRAMES):
                at = _end_of_raw(html, at, name, kind)
            elif kind & _RAW and fence < at:
                fence = _end_of_raw(html, at, name, kind)
        if depth == len(opened) or elements > MAX_ELEMENTS:
            return start
        if copies > MAX_COPIES or steps > MAX_STEPS:
            return start


@in_place
def _open(
    opened: Array,
    depth: int,
    name: int,
    kind: int,
    html: Array,
    start: int,
    end: int,
    attributes: int,
) -> None:
    mark = weight = alike = 0
    if kind & _STYLE:
        mark = _hash(html, start, end)
        for index in range(depth):
            alike += opened[index, _MARK] == mark
        # The parser copies no more than three that are alike.
        weight = 1 + attributes + (end - start) // 256 if alike < 3 else 0
    opened[depth, _NAME], opened[depth, _KIND] = name, kind
    opened[depth, _MARK], opened[depth, _WEIGHT] = mark, weight


@in_place
def _hash(html: Array, start: int, end: int) -> int:
    value, at = np.uint64(0), start
    while at + 4 <= end:  # Each multiplication of the value waits for the last, so they are few.
        part = np.uint64(0)
        for index in range(4):
            part = part * _BASE + html[np.uint64(at + index)]
        value, at = value * (_BASE * _BASE * _BASE * _BASE) + part, at + 4
    while at < end:
        value, at = value * _BASE + html[np.uint64(at)], at + 1
    return int(np.int64(value & _HASH_MASK))


@in_place
def _stays_in_drawing(opened: Array, depth: int, name: int, kind: int, is_end: bool) -> bool:
    """Whether a tag is surely part of an SVG image or a formula, where <path/> closes itself."""
    if not depth:
        return False
    is_drawn = bool(opened[depth - 1, _KIND] & _DRAWN)
    if opened[depth - 1, _NAME] != name if is_end else is_drawn and kind & (_HTML | _VOID) != 0:
        for index in range(depth):
            opened[index, _KIND] &= ~_DRAWN
        return False
    return is_drawn


@in_place
def _close_cell(opened: Array, depth: int, name: int, kind: int, is_end: bool) -> tuple[int, bool]:
    """Apply a table's tag, and return the new depth and whether the tag is in a table.

    A table's parts are not kept as open elements, and the end of a cell closes all that is in it.
    """
    at = depth - 1
    while at >= 0 and not opened[at, _KIND] & (_TABLE | _WALL):
        at -= 1
    if at < 0 or opened[at, _KIND] & _WALL:
        for index in range(at):  # The parser may still have left a cell.
            opened[index, _MARK] *= not opened[index, _KIND] & _TABLE
        return depth, False
    cell = opened[at, _MARK]
    if kind & _TABLE and not is_end:
        opened[at, _KIND] |= 0 if cell else _WALL  # Outside a cell, it may end the table before.
        return depth, True
    opened[at, _MARK] = name if kind & _CELL and not is_end else 0
    is_left = cell and (not is_end or name == cell or kind & (_ROW | _TABLE))
    if cell and not is_left:
        return depth, True
    # A style from between the cells outlasts them, and is copied after each.
    kept, in_cell = at + 1, opened[at, _MARK] != 0
    for index in range(at + 1, depth):
        if is_left and not opened[index, _KIND] & _OUTSIDE:
            continue
        for column in range(4):
            opened[kept, column] = opened[index, column]
        is_outside = in_cell and opened[kept, _KIND] & _STYLE
        opened[kept, _KIND] = opened[kept, _KIND] & ~_OUTSIDE | (_OUTSIDE if is_outside else 0)
        kept += 1
    return kept, True


@in_place
def _close(opened: Array, depth: int, name: int, kind: int, is_end: bool) -> tuple[int, int]:
    """Take out the element that a tag closes, and those in it that need no end tag.

    Returns the new depth, and how many elements have stayed in their places.
    """
    family = kind & (_ITEM | _TERM)
    stop = _SCOPE if kind & (_BLOCK | _STYLE) and not kind & _STRICT else _BLOCK
    at = depth - 1
    while at >= 0 and opened[at, _NAME] != name:
        other = opened[at, _KIND]
        if other & family and not is_end:
            break
        if other & stop or (family and other & (_BLOCK | _LOOSE) == _BLOCK):
            return depth, depth
        if not (is_end or kind & (_BLOCK | _STYLE)):  # An option closes only the one just before.
            return depth, depth
        at -= 1
    if at < 0 or opened[at, _KIND] & _OUTSIDE:
        return depth, depth
    unmoved = at
    for index in range(at + 1, depth):
        if kind & (_ALONE | _HTML) != _HTML or not opened[index, _KIND] & _OPTIONAL:
            for column in range(4):
                opened[at, column] = opened[index, column]
            at += 1
    return at, unmoved


@in_place
def _next_markup(html: Array, at: int) -> tuple[int, int]:
    """Find the next tag or comment. Return its start, and that again or the comment's end."""
    end = len(html)
    while True:
        start = _find(html, at, _LESS)
        if start >= end - 2:
            return end, end
        mark = html[start + 1]
        if 97 <= html[start + 1 + (mark == _SLASH)] | 32 <= 122:
            return start, start
        if mark == _BANG or mark == _QUESTION or mark == _SLASH:  # noqa: SIM109
            is_long, at = (
                mark == _BANG and _are_dashes(html, start + 2),
                _find(html, start, _GREATER),
            )
            while is_long and at < end and not _are_dashes(html, at - 2 - (html[at - 1] == _BANG)):
                at = _find(html, at + 1, _GREATER)
            return start, min(at + 1, end)
        at = start + 1


@in_place
def _find(html: Array, at: int, byte: int) -> int:
    """Find a byte from `at` on, or else the end."""
    first = lexbor.address_of(html)
    found = lexbor.find_byte(first + at, byte, len(html) - at) if at < len(html) else 0
    return int(found - first) if found else len(html)


@in_place
def _has_words(html: Array, at: int, end: int) -> bool:
    end = min(end, len(html) - 2)
    while at < end and html[at] <= 32:
        at += 1
    return at < end


@in_place
def _are_dashes(html: Array, at: int) -> bool:
    return bool(at + 1 < len(html) and html[at] == _DASH and html[at + 1] == _DASH)


@in_place
def _is_space(byte: int) -> bool:
    return bool(_BYTE_KINDS[byte] & _SPACE)


@in_place
def _name(html: Array, at: int, end: int, stop: int) -> tuple[int, int]:
    """Return the hash of a name in lower case, and where the name ends."""
    value, start, end = np.uint64(0), at, min(end, len(html))
    while at < end:
        byte = html[np.uint64(at)]
        if _BYTE_KINDS[byte] or (byte == stop and at > start):
            break
        value, at = value * _BASE + np.uint64(byte | 32), at + 1
    return int(np.int64(value & _HASH_MASK)), at


@in_place
def _attributes(html: Array, at: int, seen: Array) -> tuple[int, int, int]:
    """Return how many attributes a tag has, how many of their names are new, and where it ends."""
    count, new, end = 0, 0, len(html)
    while at < end and html[at] != _GREATER:
        if _is_space(html[at]) or html[at] == _SLASH:
            at += 1
            continue
        name, at = _name(html, at, end, _EQUALS)
        count, new = count + 1, new + (not seen[name & (_NAMES - 1)])
        seen[name & (_NAMES - 1)] = True
        while at < end and _is_space(html[at]):
            at += 1
        if at < end and html[at] == _EQUALS:
            at = _end_of_value(html, at + 1)
    return count, new, min(at + 1, end)


@in_place
def _end_of_value(html: Array, at: int) -> int:
    end = len(html)
    while at < end and _is_space(html[at]):
        at += 1
    if at < end and (html[at] == _QUOTE or html[at] == _APOSTROPHE):
        return _find(html, at + 1, html[at] + 0) + 1
    while at < end and not _is_space(html[at]) and html[at] != _GREATER:
        at += 1
    return at


@in_place
def _end_of_raw(html: Array, start: int, name: int, kind: int) -> int:
    """Find the end tag of an element that holds only text.

    Within a comment, a script may write another script, whose end tag is not its own.
    """
    in_comment = in_another = False
    at = _find(html, start, _LESS)
    while at < len(html) - 2:
        if html[at] == _GREATER and _are_dashes(html, at - 2):
            in_comment = in_another = False
        elif html[at] == _LESS:
            is_end = html[at + 1] == _SLASH
            if html[at + 1] == _BANG and _are_dashes(html, at + 2):
                in_comment = kind & _SCRIPT != 0
            elif _name(html, at + 1 + is_end, at + 12, _GREATER)[0] == name:
                if is_end and not in_another:
                    return at
                in_another = in_comment and not is_end
        at = at + 1 if in_comment else _find(html, at + 1, _LESS)
    return len(html)
