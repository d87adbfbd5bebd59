"""What is fuzzed. Each target makes one case from its generator, and asserts what must hold."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import cast

from selectolax.lexbor import LexborHTMLParser

from benchmarks.fuzz_inputs import COMPRESSORS, PAGE, SEEDS, SOURCES, damaged
from dpu.errors import InputError
from dpu.pages import encodings, urls
from dpu.pages.features import extract
from dpu.pages.features.tokens import count_terms
from dpu.pages.html import nesting
from dpu.pages.html.links import NO_TARGET, resolve
from dpu.pages.page import Origin, Page, Skipped, make_page
from dpu.pages.readers import formats
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import FilePiece, Format, describe_file
from dpu.seeds.pipeline import read_list

_FIELDS = Fields(vectors=("v",), time="time")
_URLS = [
    "HTTP://u:p@Bücher.example:80/a/../%7e%2f/é x?utm_source=1&q=%41#f",
    "https://www.a.example/d/index.html",
    "a.example:8080/x",
    "//[::1]/%25%34%31",
]
_ELEMENTS = (
    "a b font nobr span x div p li dd h1 h2 pre button form noscript object select option optgroup "
    "table tbody tr td caption colgroup col template svg math desc mi foreignObject g ruby rt "
    "script style title textarea body frameset br input"
)
_MARKUP = [
    *(form.format(name) for name in _ELEMENTS.split() for form in ("<{}>", "<{}>", "</{}>")),
    *("<x/>", "<div>", "<b id=#>", "<!--", "-->", "<![CDATA[", "]]>", "<p a='", "'>", "text") * 2,
]
_DEPTH = 32


def source(rng: Random, folder: Path) -> None:
    """A file gives outcomes or a message that names it, and can be resumed at any record."""
    path = _written(rng, folder, SOURCES)
    try:
        file = describe_file(str(path), cast(Format, path.suffix[1:]))
        outcomes = list(formats.read(FilePiece(file), _FIELDS, set()))
    except InputError as error:
        message = str(error)
    else:
        origins = [each.origin for each in outcomes if not isinstance(each, Skipped)]
        after = rng.choice(origins).position if origins else -1
        pieces = (FilePiece(file, index, 2, after) for index in range(2))
        rest = (each for piece in pieces for each in formats.read(piece, _FIELDS, set()))
        found = sorted(each.origin.position for each in rest if not isinstance(each, Skipped))
        assert found == [origin.position for origin in origins if origin.position > after]
        with suppress(InputError):  # vectors of two lengths
            extract.extract_sorted([each for each in outcomes if isinstance(each, Page)][:100])
        return
    assert path.name in message


def seeds(rng: Random, folder: Path) -> None:
    path = _written(rng, folder, SEEDS)
    with suppress(InputError):
        read_list([str(path)], [_FIELDS], {"v": 2}, half_life=rng.choice([None, 30]))


def page(rng: Random, _: Path) -> None:
    sound = PAGE.decode().encode(rng.choice(["utf-8", "utf-16", "cp932", "gbk"]), "replace")
    label = rng.choice(["", "utf-16", "iso-2022-jp"])
    markup = encodings.decode_web_page(damaged(rng, sound), f"text/html; charset={label}")
    extract.extract_sorted([make_page(Origin("", "", 0), url="http://a.example/", markup=markup)])


def markup(rng: Random, _: Path) -> None:
    """What the limit on nesting lets through is shallow for the parser too."""
    start, unit = ("".join(rng.choices(_MARKUP, k=rng.randint(n, n + 3))) for n in (0, 1))
    content = (start + "".join(unit.replace("#", str(n)) for n in range(12 * _DEPTH))).encode()
    root = LexborHTMLParser(content[: nesting.parsable_length(content, _DEPTH)]).root
    level, depth = [root] if root else [], 0
    while level := [child for node in level for child in node.iter()]:
        depth += 1
    # The parser adds elements of its own, such as <tbody>.
    assert depth < 6 * _DEPTH, f"{start} and then {unit} again and again"


def url(rng: Random, _: Path) -> None:
    written = damaged(rng, rng.choice(_URLS).encode()).decode(errors="surrogateescape")
    urls.host_of(written)
    normal = urls.address_of(written)
    if normal and len(normal) <= urls.MAX_URL_CHARACTERS:
        assert urls.normalise(normal) == normal, ascii(written[:200])
        assert urls.terms_of(normal)
        urls.loosen(normal)


def links(rng: Random, _: Path) -> None:
    """The compiled loop resolves a link as the URL parser does."""
    written = (damaged(rng, rng.choice(_URLS).encode()).decode(errors="ignore") for _ in range(2))
    href, address = next(written).replace("\0", ""), urls.address_of(next(written))
    href = href[rng.choice([0, rng.randint(0, len(href))]) :]  # Its end alone is a relative link.
    target = urls.link_target(href, address)
    expected = NO_TARGET if target is None else target.encode()
    assert resolve(href.encode() + b"\0", address, None) == expected + b"\0", ascii((href, address))


def tokens(rng: Random, _: Path) -> None:
    texts = [damaged(rng, PAGE), rng.randbytes(rng.randrange(9)), damaged(rng, "東a ".encode())]
    together = count_terms(texts, 2**10)
    together.check_format(full_check=True)
    for row, text in enumerate(texts):
        assert (together[[row]].toarray() == count_terms([text], 2**10).toarray()).all()


def _written(rng: Random, folder: Path, makers: dict[str, Callable[[Random], bytes]]) -> Path:
    suffix = rng.choice(list(makers))
    content = damaged(rng, makers[suffix](rng))
    if suffix not in ("parquet", "zip") and rng.random() < 0.2:
        content = damaged(rng, rng.choice(COMPRESSORS)(content))
    path = folder / f"case.{suffix}"
    path.write_bytes(content)
    return path


TARGETS = {target.__name__: target for target in (source, seeds, page, markup, url, links, tokens)}
