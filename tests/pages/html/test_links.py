"""The compiled resolver of links, against the URL parser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpu.pages import urls
from dpu.pages.html import links

BASES = [
    *("http://www.a.example/d/e?f/g", "https://a.example/d//%C3%A9/", "https://a.example:81/"),
    *("http://a.example/index.html#/r/s", "file:///d/e", "file:///c:", "file:///d/../e", None),
]
STARTS = [
    *("", "", "/", "//", "http://", "http://b.example", "https://www.a.example", "//www.example"),
    *("http://xn--a.example", "http://b.1", "http://B.example", "mailto:", "?", "x?"),
]
PARTS = [
    *"///..aé?&=#!%:@'|\\ \t",
    *("..", "d", "e", "c:", "index.html", "index.htm", "%2E", "%2F", "%c3", "%C3", "%41"),
    *("utm_x", "_ga", "GCLID", "igshid", "wbraid", "mc_cid", "id"),
]
HREF = st.tuples(st.sampled_from(STARTS), st.lists(st.sampled_from(PARTS), max_size=6).map("".join))


def entries(each):
    return "".join(f"{entry}\0" for entry in each).encode()


@given(st.sampled_from(BASES), st.lists(HREF.map("".join), min_size=10, max_size=20))
@settings(max_examples=300, deadline=None)
def test_the_short_way_to_a_target_is_the_long_one(base, hrefs):
    written = [*hrefs, *(f"https://a.example/{it}" for it in hrefs), "http://a.example/\0", ""]
    assert links.addresses_of(written) == [urls.address_of(it) if it else None for it in written]
    own = base and urls.loosen(base)
    targets = (urls.link_target(href, base) for href in hrefs)
    expected = entries(" " if it in (None, own) else it for it in targets)
    assert links.resolve(entries(hrefs), base, base) == expected


@pytest.mark.parametrize(
    ("href", "target"),
    [
        ("https://www.b.example/x/index.html#top", "b.example/x"),
        ("//b.example?q=1&page=2", "b.example?q=1&page=2"),
        ("/wiki/Talk:Caf%C3%A9", "a.example/wiki/Talk:Caf%C3%A9"),
        ("../../x/./y.html", "a.example/x/y.html"),
        ("#top", " "),
        ("e", " "),
    ],
)
def test_the_usual_kinds_of_link_need_no_url_parser(href, target):
    found = links._resolve_plain(entries([href]), "http://a.example/d/e", b"a.example/d/e")
    assert found == (entries([target]), [])
