import ada_url
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpu.pages.urls import address_of, loosen, normalise, terms_of


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://Example.COM:80", "http://example.com/"),
        (" https://a.example:443/x/../Y#part ", "https://a.example/Y"),
        ("http://a.example/%7euser/%2f%c3%a9", "http://a.example/~user/%2F%C3%A9"),
        ("http://a.example/é x", "http://a.example/%C3%A9%20x"),
        ("http://bücher.example/", "http://xn--bcher-kva.example/"),
        ("http://a.example/?utm_source=x&q=1&fbclid=2", "http://a.example/?q=1"),
        ("http://a.example/p?gclid=1", "http://a.example/p"),
        ("http://a.example/#/guide/3#install", "http://a.example/#/guide/3"),
        ("http://a.example/?gclid=1#!guide?utm_id=2&p=3", "http://a.example/#!guide?p=3"),
        ("http://a.example/#/", "http://a.example/"),
        ("http://a.example/#!/?utm_id=2", "http://a.example/"),
        ("mailto:a@a.example", None),
        ("javascript:void(0)", None),
        ("not a url", None),
        ("http://", None),
    ],
)
def test_normal_form(url, expected):
    assert normalise(url) == expected


@given(
    st.from_regex(
        r"https?://([a-z0-9-]{1,3}\.|xn--a\.){1,2}[a-z0-9]{1,2}(/[aB0._~-]{0,3}){1,3}",
        fullmatch=True,
    )
)
def test_the_shortcut_for_plain_urls_agrees_with_the_parser(url):
    assert normalise(url) == (ada_url.normalize_url(url) if ada_url.check_url(url) else None)


def test_variants_of_one_address_share_a_loose_form():
    variants = ["http://a.example/d", "https://www.a.example/d/", "http://a.example/d/index.html"]
    assert {loosen(url) for url in variants} == {"a.example/d"}
    assert loosen("http://a.example/d/?p=2") == "a.example/d?p=2"
    assert loosen("http://me:pw@www.a.example/@me") == "a.example/@me"
    routes = ["http://a.example/#/d", "https://a.example/index.html#!/d/", "http://a.example/#!d"]
    assert {loosen(url) for url in routes} == {"a.example#/d"}


def test_url_terms_split_letters_from_digits_and_tell_the_shape():
    expected = "cs example ann cs 101 0depth3 0folder 0tilde"
    assert terms_of("http://cs.example/~ann/cs101/") == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("A.example/x", "http://a.example/x"),
        ("a.example:8080", "http://a.example:8080/"),
        ("//a.example/x", "http://a.example/x"),
        ("/docs/x", "file:///docs/x"),
        ("urn:isbn:1", None),
    ],
)
def test_a_url_may_be_written_without_its_start(written, expected):
    assert address_of(written) == expected


pieces = st.sampled_from([*"%/.?&=# aF2é\\", "%2e", "%25", "%7E", "%41", "..", "utm_a=1", "www."])
tails = st.lists(pieces, max_size=12).map("".join)


@given(tails)
def test_a_normal_url_stays_as_it_is(tail):
    normal = normalise(f"http://a.example/{tail}")
    assert normalise(normal) == address_of(normal) == normal


@given(st.text("abZ09-_~", max_size=8), st.data())
def test_spellings_of_one_address_have_one_normal_form(name, data):
    spelled = "".join(data.draw(st.sampled_from([c, f"%{ord(c):x}", f"%{ord(c):X}"])) for c in name)
    start = data.draw(st.sampled_from(["HTTP://A.Example", " http://a.example:80", "", "/x/.."]))
    end = data.draw(st.sampled_from(["", "?", "#part", "?utm_source=x&gclid=1"]))
    assert normalise(f"{start}/{spelled}{end}", "http://a.example/") == f"http://a.example/{name}"


def test_a_stray_percent_sign_makes_no_new_escape():
    assert normalise("http://a.example/%%34%31") == "http://a.example/%%341"
