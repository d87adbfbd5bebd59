import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dpu import InputError
from dpu.pages.page import Rejected
from dpu.pages.readers import jsonl
from tests.pages.reading import read
from tests.samples import warc_response

URL = "http://a.example/"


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


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.warc.gz"])
def test_reading_goes_on_after_any_position(tmp_path, name):
    whole = read(tmp_path / name, many_pages(name))
    for last in (0, 22, 23, 170, 299):  # A row group has 23 rows.
        rest = read(tmp_path / name, pieces=2, after=whole[last].origin.position)
        assert sorted(rest, key=lambda page: page.origin.position) == whole[last + 1 :]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_block_may_end_in_a_line_of_any_length(tmp_path, monkeypatch, name):
    whole = read(tmp_path / name, many_pages(name))
    monkeypatch.setattr(jsonl, "_BLOCK_BYTES", 5000)
    monkeypatch.setattr(jsonl, "_USUAL_LINE_BYTES", 1000)
    assert read(tmp_path / name) == whole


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
        (b'{"id": 1}\r{"id": 2}\r', "CR alone"),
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


def test_a_damaged_parquet_footer_is_named(tmp_path):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ["a", "b"]}), sink, store_schema=False)
    sound, column = sink.getvalue().to_pybytes(), b"\x25\x02\x18\x02id"
    # The first makes the column required, which its statistics then contradict.
    for damage in (b"\x25\x00\x18\x02id", b"\x25\x02\x18\x02\xffd"):
        with pytest.raises(InputError, match=r"a\.parquet"):
            read(tmp_path / "a.parquet", sound.replace(column, damage))


def test_nan_is_how_pandas_writes_any_missing_value(tmp_path):
    (page,) = read(
        tmp_path / "a.jsonl", b'{"id": NaN, "url": "a", "text": NaN, "v": NaN}', vectors=("v",)
    )
    assert (page.id, page.text, page.vectors) == ("a", b"", {})
