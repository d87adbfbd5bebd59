"""The compiled walk over a document, against the plain one."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from dpu import DpuError
from dpu.pages.html import document, lexbor, outline
from tests.pages.html import reference

TAGS = "a area b base br div frame frameset h1 img main math nav p script svg table td template "
TAGS += "title x-y"
VALUES = st.sampled_from(["", "=''", "=/x", "=' é&amp;#y'", "=\0"])
ATTRIBUTE = st.tuples(st.sampled_from([" href", " SRC", " alt", " xlink:href", " hre"]), VALUES)
START = st.tuples(st.sampled_from(TAGS.split()), st.lists(ATTRIBUTE.map("".join), max_size=3))
PART = st.one_of(
    START.map(lambda tag: f"<{tag[0]}{''.join(tag[1])}>"),
    st.sampled_from(TAGS.split()).map("</{}>".format),
    st.sampled_from(
        ["word", " ", "\xa0é😀", "\0", "&#xD800;", "<!--c-->", "<![CDATA[d]]>", "z" * 190]
    ),
    st.sampled_from(["\u2003\x1f\x85", "\u3000", "\u200b", "😀" * 199]),
)


def outlines_of(markup):
    return [each.extract_outline(LexborHTMLParser(markup).root) for each in (outline, reference)]


@settings(max_examples=1500, deadline=None)
@given(st.lists(PART, max_size=25).map("".join))
@example("<svg><title>no</title></svg><h1>a<br>b<nav>no</nav></h1><h1>c")
@example("<a href=x alt=own><img><img alt=first><img alt=second></a><a href=y alt=own>")
@example("<base><base href=a><base href=b><frameset><frame src=c><frame href=d>")
@example("<a href=x><svg><a href=y>" + "many words <p>" * 30_000)
@example("<a href=x>x</a>" * (outline.MAX_LINKS + 1))
def test_the_loop_finds_what_the_plain_walk_does(markup):
    fast, plain = outlines_of(markup)
    assert fast == plain


def test_the_installed_selectolax_lets_the_loop_run():
    assert lexbor.missing == []


def test_a_hidden_function_is_an_error_once_html_is_read(monkeypatch):
    monkeypatch.setattr(lexbor, "missing", [])
    lexbor._bind("lxb_no_such_function", 1)
    assert lexbor.missing == ["lxb_no_such_function"]
    with pytest.raises(DpuError, match="selectolax hides lexbor's lxb_no_such_function"):
        document.parse("<p>text", None)
