"""The fast ways of reading, against the obvious ones."""

import json

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpu.pages.columns import PageColumns, make_snippets, pack_texts
from dpu.pages.page import Origin, Page, make_page
from dpu.pages.readers import files, formats
from dpu.pages.readers.bulk import PLACEHOLDER, cut_out_texts
from dpu.pages.readers.fields import Fields

FIELDS = Fields(vectors=("v",), time="when")
WORDS = st.text(' \n\t\xa0\u2003\x1c\u200baé1😀\u3000"\\', max_size=8)
ODD = st.sampled_from([None, 7, 2**70, 1.5, True, [], {}, "", " ", "<b>x</b>", "\ud800"])
SOUND = {
    "id": WORDS,
    "url": st.sampled_from(["http://a.example/x1", "a.example/?q", ""]),
    "title": WORDS,
    "text": WORDS,
    "v": st.sampled_from([[1, 2], [0.5, 2**60 + 1], [True, 0.25]]),
    "when": st.sampled_from([1_700_000_000, "2024-01-02"]),
}
OTHERS = {"html": ODD, "Text": WORDS, "metadata": st.just({"url": "b.example/", "text": "in"})}
RECORDS = st.fixed_dictionaries(SOUND) | st.fixed_dictionaries(
    {}, optional={**{name: value | ODD for name, value in SOUND.items()}, **OTHERS}
)


def read_with(reader, path, after=-1):
    seen = set()
    piece = files.FilePiece(files.describe_file(str(path), files.format_of(path.name)), after=after)
    outcomes = list(reader(piece, FIELDS, seen))
    pages = [each for each in outcomes if isinstance(each, Page | PageColumns)]
    joined = vars(PageColumns.joined(pages)) if pages else {"vectors": []}
    columns = {name: it.tolist() if name == "text" else list(it) for name, it in joined.items()}
    vectors = [{name: it.tobytes() for name, it in each.items()} for each in columns["vectors"]]
    others = [each for each in outcomes if not isinstance(each, Page | PageColumns)]
    return {**columns, "vectors": vectors}, others, seen


@settings(max_examples=300, deadline=None)
@given(st.lists(RECORDS, min_size=1, max_size=3), st.booleans())
def test_json_lines_in_bulk_are_those_read_one_by_one(tmp_path_factory, records, is_sorted):
    path = tmp_path_factory.getbasetemp() / "bulk.jsonl"
    path.write_text("".join(json.dumps(record, sort_keys=is_sorted) + "\n" for record in records))
    assert read_with(formats.read_in_bulk, path) == read_with(formats.read, path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_sound_records_do_come_in_bulk(tmp_path, name):
    records = [
        {"id": n, "Text": f"é {n}", "metadata": {"url": f"http://a.example/{n}"}, "v": [n, 0.5]}
        for n in range(3000)
    ]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet", row_group_size=1100)
    path = tmp_path / name
    piece = files.FilePiece(files.describe_file(str(path), files.format_of(name)))
    assert set(map(type, formats.read_in_bulk(piece, FIELDS, set()))) == {PageColumns}
    everything = read_with(formats.read_in_bulk, path)
    assert everything == read_with(formats.read, path)
    rest = read_with(formats.read_in_bulk, path, after=everything[0]["position"][1233])
    assert rest[0]["id"] == [str(n) for n in range(1234, 3000)]


LONG = st.sampled_from(["word " * 39, "é" * 195, " " * 200])


@settings(max_examples=500, deadline=None)
@given(st.lists(st.lists(WORDS | LONG, max_size=6).map("".join), min_size=1, max_size=3))
def test_snippets_are_those_of_single_pages(texts):
    expected = [make_page(Origin("", "", 0), id="a", text=text).snippet for text in texts]
    assert make_snippets(pack_texts([b"left out", *map(str.encode, texts)])[1:]) == expected


ESCAPES = rb"\n \\ \" \/ \x \u \u0041 \u00e9 \u20AC \ud83d \uDE00 \u00g0 \u0000 \ a".split()
PIECES = st.sampled_from([*ESCAPES, b"\t", b"\x7f", "é😀".encode(), b"\xc3", b"\xed\xa0\x80"])


PLAIN = st.integers(0, 70).map(b"a".__mul__)  # Long runs are copied many bytes at a time.


@settings(max_examples=1000, deadline=None)
@given(st.lists(PIECES | PLAIN, max_size=6).map(b"".join), PLAIN)
def test_a_string_is_cut_out_just_when_the_parser_takes_it(string, after):
    line, rest = (
        b'{"id":1,"text": "%s","x":"%s"}' % (it, after) for it in (string, PLACEHOLDER.encode())
    )
    cut = cut_out_texts(memoryview(line), np.array([0]), np.array([len(line)]), "text")
    try:
        text = orjson.loads(line)["text"].encode()
    except orjson.JSONDecodeError:
        assert cut is None or cut[0] != [rest]
    else:
        assert (cut[0], cut[1].to_pylist()) == ([rest], [text])


def test_only_the_text_that_the_parser_would_give_is_cut_out(tmp_path):
    lines = ['{"id":1,"text":"first","text":"last"}', '{"x":{"text":"in"},"id":2,"text":"out"}']
    for line, expected in zip(lines, (b"last", b"out"), strict=True):
        (tmp_path / "a.jsonl").write_text(line)
        assert read_with(formats.read_in_bulk, tmp_path / "a.jsonl")[0]["text"] == [expected]
