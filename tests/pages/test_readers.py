import gzip
import json

import brotli
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpu import InputError
from dpu.pages.page import Page, Rejected, Skipped, Vacated
from dpu.pages.readers import formats
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import Piece, describe, format_of
from tests.samples import warc_record, warc_response

URL, BODY = "http://a.example/", b"<p>the very same words</p>" * 20


def read(path, content=None, pieces=1, **fields):
    if content is not None:
        path.write_bytes(content)
    file, outcomes = describe(str(path), format_of(path.name)), []
    for piece in (Piece(file, index, pieces) for index in range(pieces)):
        outcomes += formats.read(piece, Fields(**fields), set())
    return outcomes


def chunked(body):
    return b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)


def many_pages(name):
    texts = [np.random.default_rng(n).bytes(n * 37 % 3000).hex() for n in range(300)]
    if "warc" in name:
        content = b"".join(warc_response(f"{URL}{n}", t.encode()) for n, t in enumerate(texts))
    elif "parquet" in name:
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table({"url": [f"{URL}{n}" for n in range(300)], "text": texts}),
            sink,
            row_group_size=23,
        )
        content = sink.getvalue().to_pybytes()
    else:
        lines = (json.dumps({"url": f"{URL}{n}", "text": t}) for n, t in enumerate(texts))
        content = "\n".join(lines).encode()
    if name.endswith(".zst"):
        return pa.compress(content, "zstd", asbytes=True)
    return gzip.compress(content, 1) if name.endswith(".gz") else content


@pytest.mark.parametrize(
    "name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.warc", "a.warc.gz"]
)
@pytest.mark.parametrize("pieces", [2, 7])
def test_the_pieces_of_a_file_hold_each_record_once(tmp_path, name, pieces):
    whole = read(tmp_path / name, many_pages(name))
    shared = read(tmp_path / name, pieces=pieces)
    assert [page.id for page in whole] == [f"{URL}{n}" for n in range(300)]
    assert sorted(shared, key=lambda page: page.origin.position) == whole


def test_every_possible_cut_of_json_lines(tmp_path):
    content = b'{"id":1}\n\n{"id":22}\r\n{"id":333}'
    for pieces in range(1, len(content) + 3):
        assert [page.id for page in read(tmp_path / "a.jsonl", content, pieces)] == [
            "1",
            "22",
            "333",
        ]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.warc", "a.warc.gz"])
def test_a_cut_off_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=rf"{name}.*([Tt]runcated|corrupted)"):
        read(tmp_path / name, many_pages(name)[:-200])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"id": "b", "text": "cut', "bad_json"),
        (b'{"id": "b", "text": "\xff"}', "bad_json"),
        (b"[1]", "bad_json"),
        (b"[" * 100_000, "bad_json"),
        (b'{"text": "x"}', "no_id"),
        (b'{"id": " ", "text": "x"}', "no_id"),
        (b'{"id": "b", "text": ["x"]}', "bad_field"),
        (b'{"id": "b", "v": [1, NaN]}', "bad_vector"),
        (b'{"id": "b", "v": [1, 1e39]}', "bad_vector"),
        (b'{"id": "b", "v": [1, null]}', "bad_vector"),
        (b'{"id": "b", "v": [1, [2]]}', "bad_vector"),
        (b'{"id": "b", "v": "one"}', "bad_vector"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_line_is_rejected_and_its_neighbours_are_kept(tmp_path, line, reason):
    first, bad, last = read(
        tmp_path / "a.jsonl", b'{"id":"a"}\n%s\n{"id":"c"}\n' % line, vectors=("v",)
    )
    assert (first.id, last.id) == ("a", "c")
    assert (type(bad), bad.reason, bad.origin.position) == (Rejected, reason, 11)


def test_ids_keep_their_spelling(tmp_path):
    lines = [
        '\ufeff{"id": "007"}',
        '{"id": 0}',
        '{"id": 5.0}',
        f'{{"id": {2**70 + 1}}}',
        '{"url": "HTTP://A.example "}',
    ]
    pages = read(tmp_path / "a.jsonl", "\n".join(lines).encode())
    assert [page.id for page in pages] == ["007", "0", "5", str(2**70 + 1), "HTTP://A.example "]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"id": 1}]', "one JSON document"),
        (b'{\n"id": 1\n}', "one JSON document"),
    ],
)
def test_other_kinds_of_json_file_are_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.json", content)


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
        pa.list_(pa.float32(), 2),
        pa.list_(pa.int8()),
    ],
    ids=str,
)
def test_parquet_vectors_of_any_list_type(tmp_path, kind):
    pq.write_table(
        pa.table({"id": [1, 2, 3], "v": pa.array([[1, 2], None, [3, 4]], kind)}),
        tmp_path / "a.parquet",
    )
    pages = read(tmp_path / "a.parquet", vectors=("v",))
    assert [page.vectors["v"].tolist() if page.vectors else None for page in pages] == [
        [1, 2],
        None,
        [3, 4],
    ]


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (["Content-Encoding: gzip"], gzip.compress(BODY)),
        (["Content-Encoding: br"], brotli.compress(BODY)),
        (["Transfer-Encoding: chunked"], chunked(BODY)),
        (["Transfer-Encoding: chunked", "Content-Encoding: gzip"], chunked(gzip.compress(BODY))),
        (["Transfer-Encoding: chunked", "Content-Encoding: gzip"], gzip.compress(BODY)),
        (["Transfer-Encoding: chunked"], BODY),
        (["Content-Encoding: gzip"], BODY),
    ],
    ids=range(7),
)
def test_a_body_gives_the_same_text_however_it_was_sent(tmp_path, headers, body):
    content = warc_response(URL, BODY) + warc_response(
        URL, body, ["Content-Type: text/html", *headers]
    )
    plain, encoded = read(tmp_path / "a.warc", content)
    assert encoded.text == plain.text
    assert plain.text.split()[:4] == [b"the", b"very", b"same", b"words"]


def test_warc_records_that_are_not_pages_are_counted_by_reason(tmp_path):
    records = [
        warc_record("request", URL, b"GET / HTTP/1.1\r\n\r\n"),
        warc_response(URL, BODY, status=404),
        warc_response(URL, b"GIF89a", ["Content-Type: image/gif"]),
        warc_response(URL, gzip.compress(np.random.default_rng(0).bytes(999))),
        warc_response(f"<{URL}>", BODY),
        warc_record("conversion", URL, b"plain <b>", content_type="text/plain"),
    ]
    *others, page, wet = read(tmp_path / "a.warc", b"".join(records))
    assert [(type(other), other.reason) for other in others] == [
        (Skipped, "request_record"),
        (Vacated, "http_404"),
        (Skipped, "not_html_or_text"),
        (Rejected, "bad_body"),
    ]
    assert (page.id, page.captured, wet.text) == (URL, 1_767_225_600, b"plain <b>")


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("commoncrawl/whirlwind.warc.gz", "Escopete"),
        ("commoncrawl/whirlwind.warc.wet.gz", "Escopete"),
        ("warcio/example.warc.gz", "Example Domain"),
        ("warcio/example-resource.warc.gz", "Example Domain"),
        ("warcio/example-iana.org-chunked.warc", "Internet Assigned Numbers Authority"),
    ],
)
def test_public_archives(data, name, title):
    (page,) = (outcome for outcome in read(data / "warc" / name) if isinstance(outcome, Page))
    assert page.title.startswith(title)


def test_unusual_parquet_columns(tmp_path):
    path = tmp_path / "caf\udce9.parquet"
    columns = {
        "id": pa.array([b"\xe9", b"ok"]),
        "title": pa.array([1, 2], pa.timestamp("ns")),
        "text": pa.array([b"caf\xe9 au lait", b"x"]).view(pa.string()),
        "v": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)),
    }
    with path.open("wb") as file:
        pq.write_table(pa.table(columns), file)
    first, second = read(path, vectors=("v",))
    assert (first.id, second.id, second.vectors["v"].tolist()) == ("0xe9", "ok", [0, 1])
    assert first.text.endswith(b" au lait")

    pq.write_table(pa.table([["a"], ["b"]], names=["id", "id"]), tmp_path / "twice.parquet")
    with pytest.raises(InputError, match="two columns named 'id'"):
        read(tmp_path / "twice.parquet")


def test_nan_is_how_pandas_writes_any_missing_value(tmp_path):
    (page,) = read(
        tmp_path / "a.jsonl", b'{"id": NaN, "url": "a", "text": NaN, "v": NaN}', vectors=("v",)
    )
    assert (page.id, page.text, page.vectors) == ("a", b"", {})
