import pytest

from dpu.pages import encodings
from dpu.pages.html import document as html
from dpu.pages.page import MAX_CHARACTERS, Origin, make_page

HERE = "http://a.example/dir/page.html"
JAPANESE = (
    "これは日本語で書かれた文章です。文字コードを正しく判定できるかどうかを調べています。" * 3
)
FRENCH = "L’été dernier, nous sommes allés à la forêt près du château pour déjeuner. " * 3


def test_blocks_end_words_and_inline_tags_do_not():
    document = html.parse(
        "<title>T</title><p>un<b>break</b>able<p>a<br>b<table><td>c<td>d</table>e", HERE
    )
    assert document.title == "T"
    assert document.text.split() == ["T", "unbreakable", "a", "b", "c", "d", "e"]


def test_code_and_navigation_stay_out_of_the_text_but_navigation_links_count():
    markup = "<style>s{}</style><script>x()</script><nav><a href=/>home</a></nav><!-- no -->yes"
    document = html.parse(markup, HERE)
    assert document.text.split() == ["yes"]
    assert document.links == {"a.example": "home"}


def test_links_resolve_against_the_base_and_merge_by_target():
    document = html.parse(
        '<base href="/other/"><a href="x#1">one</a> <a href="x#2">two</a> <a href="#top">top</a>'
        '<a href="mailto:a@a.example">mail</a> <a href="/dir/page.html">self</a> <a href>none</a>'
        '<a href="//b.example/"><img alt="logo"></a>',
        HERE,
    )
    assert document.links == {"a.example/other/x": "one two", "b.example": "logo"}


def test_a_frameset_has_a_title_and_links():
    document = html.parse("<title>F</title><frameset><frame src=left.html></frameset>", HERE)
    assert (document.text.split(), list(document.links)) == (["F"], ["a.example/dir/left.html"])


def test_without_an_address_only_absolute_links_are_kept():
    assert list(html.parse("<a href=x>x</a><a href=http://b.example/y>y</a>", None).links) == [
        "b.example/y"
    ]


def test_pages_past_a_limit_are_cut_and_marked():
    origin = Origin("file", "", 0)
    hub = make_page(origin, url=HERE, markup="".join(f"<a href={n}>x</a>" for n in range(6000)))
    long = make_page(origin, id="long", text="x" * (MAX_CHARACTERS + 1))
    assert (len(hub.links), hub.is_cut) == (html.MAX_LINKS, True)
    assert (len(long.text), long.is_cut) == (MAX_CHARACTERS, True)


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        (JAPANESE, "cp932", "Shift_JIS"),
        (FRENCH, "cp1252", "iso-8859-1"),
        (JAPANESE, "utf-8", "utf-8"),
        (FRENCH, "utf-16", "utf-16"),
    ],
    ids=["shift-jis", "windows-1252", "utf-8", "utf-16"],
)
@pytest.mark.parametrize("declared", ["header", "meta", "nonsense", "nowhere"])
def test_any_encoding_gives_the_same_text(text, encoding, label, declared):
    markup = (f'<meta charset="{label}">' if declared == "meta" else "") + f"<p>{text}</p>"
    header = f"text/html; charset={ {'header': label, 'nonsense': 'hex'}.get(declared, '') }"
    assert encodings.decode_web_page(markup.encode(encoding), header) == markup


@pytest.mark.parametrize(
    ("head", "body", "shown"),
    [
        ("<meta charset=euc-jp>", b"\xad\xa1\xc6\xfc\xcb\xdc", "①日本"),
        ("<!-- <meta charset=koi8-r> --><meta charset=windows-1251>", b"\xe4\xe0", "да"),
        ("<meta charset=x-sjis>", b"\x93\xfa\x96\x7b", "日本"),
        ("<meta charset=iso-8859-8-i>", b"\xf9\xec\xe5\xed", "שלום"),
        ("<meta charset=utf-8>", b"caf\xc3\xa9\xff", "café\ufffd"),
    ],
)
def test_a_page_has_the_text_that_a_browser_shows(head, body, shown):
    assert encodings.decode_web_page(head.encode() + body) == head + shown


@pytest.mark.parametrize(
    ("text", "encoding", "declaration"),
    [
        (JAPANESE, "cp932", "<meta charset=shift_jis>"),
        (
            "北京今天的天气很好，我们一起去公园。" * 5,
            "gbk",
            '<?xml version="1.0" encoding="gb2312"?>',
        ),
    ],
    ids=["shift-jis", "gb2312"],
)
def test_a_page_cut_in_a_character_keeps_its_declared_encoding(text, encoding, declaration):
    markup = declaration + text
    assert encodings.decode_web_page(markup.encode(encoding)[:-1]) == markup[:-1] + "\ufffd"


def test_a_self_closed_script_in_xhtml_does_not_swallow_the_page():
    markup = '<html xmlns="http://www.w3.org/1999/xhtml"><script src="a.js"/><title>T</title>words'
    assert html.parse(markup, HERE).text.split() == ["T", "words"]


POST = "Spread the mulch two fingers deep, and keep it away from the stems of young plants."
MENU = "".join(f"<li><a href=/{n}>Menu item {n}</a>" for n in range(30))


def page_of(markup):
    return make_page(Origin("", "", 0), url=HERE, markup=markup)


@pytest.mark.parametrize(
    "body",
    [
        f"<div id=app></div><noscript data-path=/t/1><div class=post><p>{POST}</div></noscript>",
        f"<header>Forum</header><nav><a href=/>Home</a><div>{POST}</div>",
    ],
    ids=["noscript", "unclosed-nav"],
)
def test_text_that_lies_only_in_what_is_no_prose_is_the_pages_text(body):
    assert POST in page_of(f"<title>A topic</title><body>{body}").text.decode()


def test_a_plea_for_scripts_and_a_menu_are_still_no_text():
    plea = "<noscript>You need to enable JavaScript to run this app.</noscript>"
    assert page_of(f"<body>{plea}<nav>Go to: <ul>{MENU}</ul></nav>").text == b""


@pytest.mark.parametrize(
    "start",
    [
        "<title>Guide</title>" + "\n" * 2000,
        f"<div class=related><h3>Navigation</h3><ul>{MENU}</ul></div><h1>Mulch</h1>",
        "<div>This site uses cookies to give you the best possible experience of it.</div><main>",
    ],
    ids=["white-space", "navigation", "banner"],
)
def test_a_snippet_is_the_opening_of_the_main_text(start):
    assert page_of(f"{start}<p>{POST[:6]}{' ' * 500}{POST[6:]}</p>").snippet == POST


@pytest.mark.parametrize(("rel", "padding"), [("CANONICAL", 0), ("canonical", 70_000)])
def test_a_canonical_link_is_found_in_any_case_and_after_a_long_style(rel, padding):
    markup = f"<style>{' ' * padding}</style><link rel={rel} href=/one><p>text"
    assert html.parse(markup, HERE).canonical == "http://a.example/one"
