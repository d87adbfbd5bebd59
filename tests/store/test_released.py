"""What a released dpu stored must open, and mean the same, in every later one.

Each archive in `released/` is a job folder as that release left it: two sources of generated pages,
of which the second replaces part of the first, and their corpus, and a ranking for each job file.
Never remake one.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dpu
from dpu.job.jobfile import read_job
from tests.samples import assert_same_ranking, scores, stored, stored_chunks, stored_terms


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda p: p.name)
def job(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return read_job(tmp_path / "job.toml")


def test_each_stored_model_gives_its_stored_ranking(job, client, tmp_path):
    outs = [read_job(path).out for path in tmp_path.glob("*.toml")]
    assert len(outs) > 1
    for out in outs:
        dpu.score(job.corpus, dpu.info(out)["model"], tmp_path / "again", client=client)
        assert_same_ranking(tmp_path / "again", out)
        new, old = (dpu.top(each, None).sort_by("id") for each in (tmp_path / "again", out))
        assert set(old.schema) <= set(new.schema)
        np.testing.assert_allclose(new["probability"], old["probability"], atol=1e-3)


def test_the_same_sources_still_give_the_same_hashes_and_features(job, client, tmp_path):
    """If this fails, the features have changed, and that takes a new FEATURE_VERSION."""
    for source in job.sources:
        dpu.ingest(source, tmp_path / "again", vectors="vec", client=client)
    for view in ("text", "links", "anchors", "url"):
        assert stored_terms(tmp_path / "again", view) == stored_terms(job.corpus, view)

    def by_id(corpus, name):
        values = np.concatenate([chunk.column(name) for chunk in stored_chunks(corpus)])
        return dict(zip(stored(corpus, "url")[0], values.tolist(), strict=True))

    for name in ("id_hash", "url_hash", "url_key", "content_hash", "record_hash"):
        assert by_id(tmp_path / "again", name) == by_id(job.corpus, name)


def test_the_stored_job_runs_again_and_can_be_rolled_back(job, client, tmp_path):
    before = dpu.info(job.out)["run"], scores(job.out)
    summary = dpu.run(tmp_path / "job.toml", client=client)
    assert (summary["pages"], summary["seeds"]) == (60, 6)
    assert (dpu.rollback(job.out)["current"], scores(job.out)) == before
    dpu.gc(tmp_path / "job.toml", keep=1)
    for path in (job.corpus, job.out):
        assert dpu.verify(path, client=client)["faults"] == []


@pytest.mark.parametrize(
    "record",
    ["*.zarr/manifests/*", "*/runs/*/*/model/manifests/*", "*/current.json", "*/runs/*/run.json"],
)
def test_a_newer_format_is_refused(job, tmp_path, record):
    for path in tmp_path.glob(record):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99, "new": 1}))
    with pytest.raises(
        dpu.InputError, match=r"format 99, and this dpu reads up to \d; upgrade dpu"
    ):
        dpu.score(job.corpus, dpu.info(job.out)["model"], tmp_path / "again")
