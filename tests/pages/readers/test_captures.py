"""What a crawler stored, however it was sent, gives the page or the reason why there is none."""

import gzip
import zlib

import brotli
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpu import InputError
from dpu.pages.features import extract
from dpu.pages.page import Rejected, Skipped, Vacated, hash128
from dpu.pages.readers import captures, formats
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import FilePiece, describe_file
from tests.pages.reading import chunked, read, reasons
from tests.samples import as_dict, terms, warc_record, warc_response

URL, HTML, NEW_YEAR = "http://a.example/", "Content-Type: text/html", 1_767_225_600
WORDS = " ".join(f"word{number}" for number in range(400))
BODY = f"<p>{WORDS}</p>".encode()
GZIP, BROTLI, DEFLATE = (f"Content-Encoding: {name}" for name in ("gzip", "br", "deflate"))
CHUNKED = "Transfer-Encoding: chunked"


def text_view(page):
    return as_dict(extract.extract_sorted([page]).views["text"])


SENT = {
    "plain": ([], BODY),
    "gzip": ([GZIP], gzip.compress(BODY)),
    "gzip twice": ([GZIP], gzip.compress(gzip.compress(BODY))),
    "gzip in two members": ([GZIP], gzip.compress(BODY[:99]) + gzip.compress(BODY[99:])),
    "gzip unannounced": ([], gzip.compress(BODY)),
    "brotli": ([BROTLI], brotli.compress(BODY)),
    "zlib": ([DEFLATE], zlib.compress(BODY)),
    "bare deflate": ([DEFLATE], zlib.compress(BODY, wbits=-15)),
    "zstd": (["Content-Encoding: zstd"], pa.compress(BODY, "zstd", asbytes=True)),
    "chunked": ([CHUNKED], chunked(BODY)),
    "chunked gzip": ([CHUNKED, GZIP], chunked(gzip.compress(BODY))),
    "gzip said to be chunked": ([CHUNKED, GZIP], gzip.compress(BODY)),
    **{f"plain under {header}": ([header], BODY) for header in (CHUNKED, GZIP, BROTLI, DEFLATE)},
}


@pytest.mark.parametrize("how", SENT)
def test_a_body_gives_the_same_features_however_it_was_sent(tmp_path, how):
    headers, body = SENT[how]
    (page,) = read(tmp_path / "a.warc", warc_response(URL, body, [HTML, *headers]))
    assert (text_view(page), page.is_cut) == (terms(WORDS), False)


@given(st.text(min_size=1), st.integers(1, 50), st.sampled_from([gzip.compress, brotli.compress]))
def test_any_text_survives_compression_and_chunks(text, size, compress):
    coding = "br" if compress is brotli.compress else "gzip"
    sent = chunked(compress(text.encode()), size)
    assert captures.decode_body(sent, f"chunked {coding}") == (text.encode(), True)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ([GZIP], gzip.compress(BODY)[:-200]),
        ([CHUNKED], chunked(BODY)[:-200]),
        ([f"Content-Length: {len(BODY)}"], BODY[:-200]),
    ],
    ids=["gzip", "chunked", "plain"],
)
def test_a_body_that_the_crawler_cut_gives_its_start_and_is_marked(tmp_path, headers, body):
    (page,) = read(tmp_path / "a.warc", warc_response(URL, body, [HTML, *headers]))
    assert page.is_cut
    assert len(page.text) > 1000
    assert WORDS.startswith(page.text.decode().strip())


@pytest.mark.parametrize(
    ("text", "encoding", "label"),
    [
        ("L’été dernier, nous sommes allés à la forêt près du château. ", "cp1252", "windows-1252"),
        ("これは日本語で書かれた文章です。文字コードを調べています。", "cp932", "Shift_JIS"),
    ],
    ids=["windows-1252", "shift-jis"],
)
@pytest.mark.parametrize("declared", ["header", "meta", "nowhere"])
def test_a_page_gives_the_same_features_in_any_encoding(tmp_path, text, encoding, label, declared):
    for used, right in ((encoding, label), ("utf-8", "utf-8")):
        charset = {"header": f'; charset="{right}"'}
        markup = f"<meta charset={right}>" * (declared == "meta") + f"<p>{text * 3}"
        record = warc_response(URL, markup.encode(used), [HTML + charset.get(declared, "")])
        assert text_view(*read(tmp_path / "a.warc", record)) == terms(text * 3)


def test_records_that_are_not_pages_are_counted_by_reason(tmp_path):
    records = [
        warc_record("request", URL, b"GET / HTTP/1.1\r\n\r\n"),
        warc_record("revisit", URL, b"HTTP/1.1 200 OK\r\n\r\n"),
        warc_record("response", "dns:a.example", b"a.example. A 1", content_type="text/dns"),
        warc_response(URL, BODY, status=500),
        warc_response(URL, BODY, [HTML, "Content-Range: bytes 0-9/99"], status=206),
        warc_response(URL, b"GIF89a", ["Content-Type: image/gif"]),
        warc_response(URL, b"%PDF-1.7", ["Content-Type: application/pdf"]),
        warc_response(URL, np.random.default_rng(0).bytes(999), [HTML, "Content-Encoding: br"]),
        warc_response(f"<{URL}>", BODY),
        warc_record("conversion", URL, b"plain <b>", content_type="text/plain"),
    ]
    *others, page, wet = read(tmp_path / "a.warc", b"".join(records))
    skipped = "request_record revisit_record not_a_web_address http_500 http_206"
    assert all(isinstance(each, Skipped) for each in others[:-1])
    assert reasons(others[:-1]) == [*skipped.split(), *["not_html_or_text"] * 2]
    assert (type(others[-1]), others[-1].reason) == (Rejected, "bad_body")
    assert (page.id, page.normal_url, page.captured, wet.text) == (URL, URL, NEW_YEAR, b"plain <b>")


def test_a_page_after_early_hints_or_within_one_range_is_read(tmp_path):
    hints = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"
    content = warc_record("response", URL, hints + b"hinted")
    content += warc_response(URL, b"whole", [HTML, "Content-Range: bytes 0-4/5"], status=206)
    assert [page.text for page in read(tmp_path / "a.warc", content)] == [b"hinted", b"whole"]


@pytest.mark.parametrize(
    ("status", "location", "is_vacated", "target"),
    [
        (404, "", True, None),
        (410, "/ignored", True, None),
        (301, "../New#part", True, "http://a.example/New"),
        (308, "https://b.example", True, "https://b.example/"),
        (301, "old?utm_source=x", False, None),
        (301, "", False, None),
        (302, "/login", False, None),
        (503, "", False, None),
    ],
)
def test_only_a_lasting_move_or_loss_vacates_an_address(
    tmp_path, status, location, is_vacated, target
):
    record = warc_response("HTTP://A.example/d/old", b"", [f"Location: {location}"], status)
    (outcome,), reason = read(tmp_path / "a.warc", record), f"http_{status}"
    if is_vacated:
        old = f"{URL}d/old"
        assert outcome == Vacated(reason, outcome.origin, old, target, NEW_YEAR, hash128(old))
    else:
        assert outcome == Skipped(reason)


@pytest.mark.parametrize("length", [b"6", b"40", b"9999"])
def test_a_record_of_the_wrong_length_never_becomes_a_page(tmp_path, length):
    record = warc_record("resource", URL, b"twelve bytes", content_type="text/plain")
    path, found = tmp_path / "a.warc", []
    path.write_bytes(record + record.replace(b"Length: 12", b"Length: " + length) + record)
    with pytest.raises(InputError, match=r"a\.warc is truncated"):
        found.extend(formats.read(FilePiece(describe_file(str(path), "warc")), Fields(), set()))
    # A page waits for the whole of the next record, which may be its request.
    assert [page.text for page in found] == [b"twelve bytes"] * (length != b"9999")


def test_pages_come_in_order_across_groups_and_before_the_error_that_follows_them(tmp_path):
    addresses = [f"{URL}{number}" for number in range(40)]
    content = b"".join(warc_response(url, BODY * 20) for url in addresses)
    (path := tmp_path / "a.warc").write_bytes(content[:-100])
    found = []
    with pytest.raises(InputError, match="truncated"):
        found += formats.read(FilePiece(describe_file(str(path), "warc")), Fields(), set())
    assert [page.url for page in found] == addresses[:-2]  # A page waits for the record after it.
