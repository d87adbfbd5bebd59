"""The unchanged records of a changed file keep their rows, and are not parsed."""

import gzip
import json

import pytest

import dpu
from dpu.engine.ingest import plan, recognise
from dpu.store.corpus.checkpoints import Checkpoints
from dpu.store.corpus.manifest import Corpus
from tests.engine.ingest.nights import assert_adds_up, contents, origins
from tests.engine.ingest.test_resuming import RECORDS, write
from tests.samples import stored_terms, terms, warc_record, warc_response, write_jsonl


def edited(records):
    """Of the first 30 or more, insert one, edit one and remove one. Nearly all others move."""
    new = {"url": "http://new.example/", "html": f"<a href='{records[9]['url']}'>recent</a>"}
    changed = records[20] | {"html": "<p>rewritten</p>"}
    return [records[0], new, *records[1:20], changed, *records[21:29], *records[30:]]


def rows_written(corpus):
    manifest = Corpus.open(corpus).manifest
    return sum(it.rows for it in manifest.segments if it.path.startswith(manifest.commit))


@pytest.fixture
def ingest(client, tmp_path):
    def run(source, corpus="corpus", **options):
        return dpu.ingest(source, tmp_path / corpus, mirror=True, client=client, **options)

    return run


@pytest.fixture
def assert_fresh(ingest, tmp_path):
    def check(source, **options):
        ingest(source, "fresh", **options)
        assert contents(tmp_path / "corpus") == contents(tmp_path / "fresh")
        assert origins(tmp_path / "corpus") == origins(tmp_path / "fresh")

    return check


def test_every_format_parses_only_what_changed(ingest, assert_fresh, tmp_path):
    kinds = ["parquet", "jsonl", "jsonl.gz", "warc", "csv"]
    source = [tmp_path / f"{number}.{kind}" for number, kind in enumerate(kinds)]
    for change in (list, edited):
        for kind, path in zip(kinds, source, strict=True):
            text = json.dumps(change(RECORDS[:40])).replace(".example", f".{kind}.example")
            write(path, json.loads(text))
        summary = ingest(source)
    # The table has no HTML, so its edit changes nothing.
    assert rows_written(tmp_path / "corpus") == 9
    counts = [summary[key] for key in ("read", "stored", "updated", "removed", "skipped")]
    assert counts == [200, 9, 4, 5, {"unchanged": 191}]
    assert_fresh(source)
    dpu.verify(tmp_path / "corpus")


def test_a_compressed_file_is_known_but_other_fields_are_read_anew(ingest, tmp_path):
    (source := tmp_path / "in").mkdir()
    records = [{"id": "a", "body": "one", "lead": "two"}, {"id": "b", "body": "x", "lead": "y"}]
    plain = write_jsonl(source / "a.jsonl", records)
    ingest(source, text_field="body")
    (source / "a.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes() + b"{\n"))
    plain.unlink()
    summary = ingest(source, text_field="body")
    assert (summary["read"], summary["rejected"]) == (3, {"bad_json": 1})
    assert rows_written(tmp_path / "corpus") == 0
    assert origins(tmp_path / "corpus")["b"]["source_address"].endswith(".gz")
    assert ingest(source, text_field="lead")["updated"] == 2
    assert stored_terms(tmp_path / "corpus", "text") == {"a": terms("two"), "b": terms("y")}


def test_two_tasks_find_one_record(ingest, assert_fresh, tmp_path, monkeypatch):
    ingest(source := write(tmp_path / "a.jsonl", RECORDS[:30]))
    write(source, [*RECORDS[:30], RECORDS[0], RECORDS[0]])
    monkeypatch.setattr(plan, "_MIN_TASK_BYTES", 1)
    summary = ingest(source)
    assert [summary[key] for key in ("read", "stored", "replaced", "updated")] == [32, 1, 2, 1]
    assert_adds_up(summary, 30)
    assert_fresh(source)


def test_other_code_parses_all_once_and_so_do_too_many_rows(ingest, tmp_path, monkeypatch):
    def parsed(count):
        ingest(write(tmp_path / "a.jsonl", RECORDS[:count]))
        return rows_written(tmp_path / "corpus")

    parsed(20)
    monkeypatch.setattr(recognise, "code_version", lambda: "other")
    assert parsed(21) == 21
    assert parsed(22) == 2  # Compaction rewrote the one page of the last night's segment.
    monkeypatch.setattr(recognise, "MAX_KNOWN_ROWS", 21)
    assert parsed(23) == 23


def test_a_failed_night_goes_on_from_amid_a_block(ingest, assert_fresh, tmp_path, monkeypatch):
    class Failing(Checkpoints):
        def write(self, task, checkpoint):
            if self.read(task):
                raise dpu.DpuError("The disk is full.")
            super().write(task, checkpoint)

    ingest(source := write(tmp_path / "a.jsonl", RECORDS[:40]))
    write(source, edited(RECORDS[:40]))
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "of", Failing.of)
        with pytest.raises(dpu.DpuError, match="disk is full"):
            ingest(source, segment_rows=1)
    summary = ingest(source)
    assert (summary["resumed"], summary["read"], summary["stored"]) == (2, 40, 2)
    assert rows_written(tmp_path / "corpus") == 2
    assert_fresh(source)


@pytest.mark.parametrize("is_recognised", [True, False])
def test_a_revisit_finds_a_capture_that_has_moved(ingest, tmp_path, monkeypatch, is_recognised):
    if not is_recognised:
        monkeypatch.setattr(recognise, "MAX_KNOWN_ROWS", 0)
    a, b, c = (f"http://{name}.example/" for name in "abc")
    ingest(source := write(tmp_path / "a.warc", [{"url": a, "html": "first"}]))
    refers = {"Refers_To_Target_URI": a, "Refers_To_Date": "2026-01-01T00:00:00Z"}
    revisit = warc_record("revisit", b, b"", "2026-02-01T00:00:00Z", **refers)
    source.write_bytes(warc_response(c, b"other") + source.read_bytes() + revisit)
    ingest(source)
    texts = {a: terms("first"), b: terms("first"), c: terms("other")}
    assert stored_terms(tmp_path / "corpus", "text") == texts
