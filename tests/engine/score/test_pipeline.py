import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import dpu
from dpu.engine.score import pipeline as score
from dpu.io.place import place_at
from dpu.store.ranking.parts import Ranking, listed_positions, write_part
from tests import samples
from tests.samples import assert_same_ranking, codes, files


def test_a_ranking_is_parquet_in_rank_order(site):
    current = json.loads((site.out / "current.json").read_text())
    folder = site.out / current["rankings"]["default"]
    assert folder == site.out / "runs" / current["run"] / "default" / "ranking"
    table = pq.read_table(folder)
    views = [f"score_{view}" for view in ("anchors", "links", "text", "url", "vec")]
    scores, flags = ["score", "ratio", "probability"], ["is_seed", "is_excluded"]
    assert table.column_names == ["rank", "id", "url", "title", *scores, *flags, *views]
    assert table["rank"].to_pylist() == list(range(1, 601))
    rows = table.to_pylist()
    assert rows == sorted(rows, key=lambda row: (-row["score"], row["id"]))
    assert {row["id"] for row in rows if row["is_seed"]} == set(site.seeds)
    assert {row["id"] for row in rows if row["score_vec"] is None} == {
        r["url"] for r in site.records if "vec" not in r
    }
    assert not list(site.out.rglob("scratch*"))


def test_the_ratio_is_the_score_clipped_at_zero(site, client, tmp_path):
    dpu.rank(site.corpus, site.seeds, tmp_path, views="vec", kernel="linear", client=client)
    rows = dpu.top(tmp_path, None).to_pylist()
    assert rows[-1]["score"] < 0 < rows[0]["score"]
    assert all(row["ratio"] == max(row["score"], 0) for row in rows)


def test_the_sort_is_global_over_many_parts_and_ties(ingest, client, tmp_path, monkeypatch):
    monkeypatch.setattr(score, "PART_ROWS", 14)  # 72 parts, which takes a round of merging
    texts = ["good word", "other word", "other word", "other word", "third thing"]
    ids = [f"{'éZa中'[n % 4]}{n}" for n in range(1000)]
    corpus = ingest(
        [{"id": id, "text": texts[n % 5]} for n, id in enumerate(ids)], segment_rows=330
    )["corpus"]
    summary = dpu.rank(corpus, ids[:1], tmp_path / "out", client=client)
    parts = [pq.read_table(path) for path in sorted(Path(summary["ranking"]).iterdir())]
    rows = [row for part in parts for row in part.to_pylist()]
    assert (len(parts), max(map(len, parts))) == (72, 14)
    assert len({row["score"] for row in rows}) == 3
    assert rows == sorted(rows, key=lambda row: (-row["score"], row["id"].encode()))
    assert [row["rank"] for row in rows] == list(range(1, 1001))
    assert sorted(row["id"] for row in rows) == sorted(ids)
    assert dpu.top(tmp_path / "out", 40).to_pylist() == [r for r in rows if not r["is_seed"]][:40]


def test_fit_then_score_is_rank(site, client, tmp_path):
    dpu.fit(site.corpus, site.seeds[:2], tmp_path / "model", client=client)
    dpu.fit(site.corpus, site.seeds, tmp_path / "model", client=client)
    dpu.score(site.corpus, tmp_path / "model", tmp_path / "out", client=client)
    assert_same_ranking(tmp_path / "out", site.out)


def test_a_model_scores_another_corpus(site, ingest, client, tmp_path):
    fresh, shared = samples.site(300, seed=1), site.records[:60]
    corpus = ingest(fresh + shared, vectors="vec")["corpus"]
    dpu.score(corpus, site.model, tmp_path / "out", client=client)
    ours, theirs = (
        {row["id"]: row for row in dpu.top(out, None, with_seeds=True).to_pylist()}
        for out in (tmp_path / "out", site.out)
    )
    assert (
        roc_auc_score([r["topic"] == 0 for r in fresh], [ours[r["url"]]["score"] for r in fresh])
        > 0.95
    )
    for url in (record["url"] for record in shared):  # All but anchors depend on the page alone.
        for column in ("score_text", "score_links", "score_url", "score_vec", "is_seed"):
            assert ours[url][column] == pytest.approx(theirs[url][column], abs=1e-5)


def test_a_stranger_with_a_seeds_id_is_no_seed(ingest, client, tmp_path):
    ingest([{"id": n, "text": f"first {n}"} for n in range(6)], "first")
    ingest([{"id": n, "text": f"second {n}" if n else "first 0"} for n in range(6)], "second")
    dpu.fit(tmp_path / "first", [0, 1], tmp_path / "model", client=client)
    ingest([{"id": 1, "text": "edited since"}], "first")
    assert (
        dpu.score(tmp_path / "first", tmp_path / "model", tmp_path / "out", client=client)["seeds"]
        == 2
    )
    assert (
        dpu.score(tmp_path / "second", tmp_path / "model", tmp_path / "out", client=client)["seeds"]
        == 1
    )


def test_a_model_that_does_not_suit_the_corpus(site, ingest, client, tmp_path):
    def scored(name, record, **options):
        corpus = ingest([{"id": 1, **record}], name, **options)["corpus"]
        return dpu.score(corpus, site.model, tmp_path / "out", client=client)

    assert codes(scored("partial", {"text": "t0w1"})) == ["view_missing"]
    with pytest.raises(dpu.InputError, match="'vec' has 6 dense values in the model and 2 dense"):
        scored("short", {"vec": [1, 2]}, vectors="vec")
    dpu.write_corpus(tmp_path / "sparse", {"vec": sparse.eye_array(6)}, client=client)
    with pytest.raises(dpu.InputError, match="6 dense values in the model and 6 sparse"):
        dpu.score(tmp_path / "sparse", site.model, tmp_path / "out", client=client)
    with pytest.raises(dpu.InputError, match="has only 'other'"):
        scored("unlike", {"other": [1, 2]}, vectors="other")


@pytest.mark.parametrize("fault", ["flip", "delete"])
def test_a_bad_chunk_is_named_and_the_last_ranking_stays(site, client, tmp_path, fault):
    corpus, out = (
        Path(shutil.copytree(path, tmp_path / path.name)) for path in (site.corpus, site.out)
    )
    chunk = next(corpus.rglob("views/text/data/c.0"))
    content = bytearray(chunk.read_bytes())
    content[40] ^= 1
    chunk.write_bytes(content) if fault == "flip" else chunk.unlink()
    with pytest.raises(dpu.DpuError, match=f"{chunk} is"):
        dpu.score(corpus, site.model, out, client=client)
    assert files(out) == files(site.out)


@pytest.mark.parametrize("fault", ["flip", "delete"])
def test_a_bad_part_of_a_ranking_is_named(site, tmp_path, fault):
    part = next(Path(shutil.copytree(site.out, tmp_path / "out")).rglob("part-*"))
    content = bytearray(part.read_bytes())
    content[500] ^= 1
    part.write_bytes(content) if fault == "flip" else part.unlink()
    with pytest.raises(dpu.DpuError, match=f"{part} is"):
        dpu.top(tmp_path / "out")


def test_a_flipped_bit_in_a_footer_is_named_and_hides_no_seed(site, tmp_path):
    table = pq.read_table(next(Path(site.out).rglob("part-*")))[:20]
    write_part(place_at(tmp_path), 0, table)
    part = tmp_path / "part-000000.parquet"
    assert pq.read_table(part) == table
    content, ranking = part.read_bytes(), Ranking(place_at(tmp_path), [20])
    assert listed_positions(ranking).tolist() == np.flatnonzero(table["is_seed"]).tolist() != []
    for at in range(len(content) - pq.read_metadata(part).serialized_size - 8, len(content)):
        part.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        with pytest.raises(dpu.DpuError, match=f"{part} is damaged"):
            listed_positions(ranking)


def test_a_worker_that_dies_while_scoring_changes_nothing(site, client, tmp_path, monkeypatch):
    score_segment, died = score._score_segment, tmp_path / "died"

    def dying(numbered, **shared):
        result = score_segment(numbered, **shared)
        if numbered[0] == 2 and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    monkeypatch.setattr(score, "_score_segment", dying)
    dpu.score(site.corpus, site.model, tmp_path / "out", client=client)
    client.wait_for_workers(2, timeout=60)
    assert died.exists()
    assert_same_ranking(tmp_path / "out", site.out)
