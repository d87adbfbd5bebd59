import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpu.pages import urls
from dpu.pages.features.tokens import count_terms, count_url_terms
from dpu.pages.page import utf8
from tests import references
from tests.samples import as_dict, terms

ALPHABET = "abZ09 .-_\n'éÉßẞİıΣσςЖжﬁＡ\u0301\xad中文字𠀀がカｶー\u3099ไท\u0e48한글क\u093fا😀。\u3000"


def bucket(token):
    """The hash as docs/storage.md defines it, in Python's own integers."""
    value = 0
    for character in token:
        value = (value * 0x9E3779B97F4A7C15 + ord(character)) % 2**64
    for _ in range(2):
        value = (value ^ value >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return (value >> 32) % 2**20


@given(st.lists(st.text(ALPHABET, max_size=40), max_size=5))
def test_counts_match_the_reference(texts):
    counts = count_terms([text.encode() for text in texts], 2**20)
    assert counts.shape == (len(texts), 2**20)
    for row, text in enumerate(texts):
        assert as_dict(counts[[row]]) == Counter(map(bucket, references.tokens(text)))


def test_words_of_any_length_and_place_in_a_block_keep_their_hash_and_order():
    rng = np.random.default_rng(0)
    pieces = [*"aZ09" * 6, *" @[`{/:", "é", "中", "—", "a" * 7, "Q" * 14, "b" * 60]
    texts = ["".join(rng.choice(pieces, size)) for size in rng.integers(0, 120, 300)]
    counts = count_terms([text.encode() for text in texts], 2**20)
    for text, (start, stop) in zip(texts, pairwise(counts.indptr), strict=True):
        expected = Counter(map(bucket, references.tokens(text)))
        assert counts.indices[start:stop].tolist() == list(expected)
        assert counts.data[start:stop].tolist() == list(expected.values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The cat, THE hat", ["the", "cat", "the", "hat"]),
        ("Straße STRASSE", ["strasse", "strasse"]),
        ("ΟΔΟΣ οδος МИР", ["οδοσ", "οδοσ", "мир"]),
        ("İstanbul ﬁn ＡＢＣ", ["istanbul", "fin", "abc"]),
        ("co\xadoperate", ["cooperate"]),
        ("東京大学。中", ["東京", "京大", "大学", "中"]),
        ("GPU計算 ok", ["gpu", "計算", "ok"]),
        ("ไทย", ["ไท", "ทย"]),
        ("", []),
    ],
)
def test_known_terms(text, expected):
    assert terms(text) == Counter(map(bucket, expected))


def test_composed_and_decomposed_text_are_alike():
    text = "café Ångström がぎぐ 한국어 Việt"
    assert terms(unicodedata.normalize("NFD", text)) == terms(unicodedata.normalize("NFC", text))


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=4))
def test_any_bytes_stay_in_their_own_row(texts):
    together = count_terms(texts, 2**20)
    together.check_format(full_check=True)
    for row, text in enumerate(texts):
        assert as_dict(together[[row]]) == as_dict(count_terms([text], 2**20))


def test_a_count_stops_at_its_limit_and_does_not_wrap():
    assert list(terms("a " * 70_000).values()) == [65_535]


def test_similar_words_spread_over_the_buckets():
    used = len(terms(" ".join(f"w{number}" for number in range(100_000))))
    assert used == pytest.approx(2**20 * -np.expm1(-100_000 / 2**20), rel=0.005)


@settings(deadline=None)
@given(st.lists(st.text("a1/?~%2F._é:", max_size=24).map("http://".__add__) | st.none()))
def test_url_terms_are_those_of_the_plain_function(addresses):
    expected = count_terms([utf8(urls.terms_of(it)) if it else b"" for it in addresses], 2**20)
    found = count_url_terms(addresses, 2**20)
    assert found.shape == expected.shape
    for part in ("data", "indices", "indptr"):
        assert getattr(found, part).tolist() == getattr(expected, part).tolist()
