"""Nights of additions, edits and deletions leave what one ingest of the last night's files would.

For the long run: DPU_NIGHTS=30 DPU_MONTHS=3 pytest tests/engine/ingest/test_month.py
"""

import os

import pytest

import dpu
from tests.engine.ingest.nights import Web, assert_adds_up, contents, origins
from tests.samples import scores, terms

NIGHTS, MONTHS = int(os.environ.get("DPU_NIGHTS", 2)), int(os.environ.get("DPU_MONTHS", 1))


@pytest.mark.parametrize("mirror", [False, True], ids=["delete", "mirror"])
@pytest.mark.parametrize("seed", range(MONTHS))
def test_a_month_equals_a_fresh_build(client, tmp_path, seed, mirror):
    size = 46 + NIGHTS  # Each night deletes pages for good, and some must be left to rank.
    web = Web(tmp_path / "web", size, seed, mirror=mirror)
    nightly, fresh = tmp_path / "nightly", tmp_path / "fresh"
    options = {"time_field": "at", "client": client}
    pages = 0
    for night in range(NIGHTS + 1):
        before = web.pages() if night else {}
        delete = web.night(4) if night else []
        summary = dpu.ingest(web.folder, nightly, mirror=mirror, delete=delete, **options)
        assert summary["read"] == web.records_written
        assert_adds_up(summary, pages)
        assert summary["removed"] >= len(before.keys() - web.pages().keys())
        pages, views = summary["pages"], contents(nightly)
        assert views["text"] == {name: terms(page.text) for name, page in web.pages().items()}
        assert views["anchors"] == web.anchors()
    assert not dpu.ingest(web.folder, nightly, mirror=mirror, delete=delete, **options)["changed"]

    dpu.ingest(web.folder, fresh, delete=sorted(web.deleted), **options)
    assert views == contents(fresh)
    assert origins(nightly) == origins(fresh)
    if mirror or NIGHTS > 2:
        for corpus in (nightly, fresh):
            dpu.rank(corpus, web.seeds, f"{corpus}-out", client=client)
        actual, expected = scores(f"{nightly}-out"), scores(f"{fresh}-out")
        assert actual == pytest.approx(expected, abs=2e-5 * max(expected.values()))
