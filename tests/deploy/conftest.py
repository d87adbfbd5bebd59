from types import SimpleNamespace

import pytest

import dpu
from tests import samples
from tests.deploy.files import JOBS


@pytest.fixture
def job(tmp_path):
    """A folder with the quick start as job.toml, and a few pages and seeds for it."""
    folder = tmp_path / "data"
    (folder / "pages").mkdir(parents=True)
    records = samples.site(180)
    good = samples.good_urls(records)
    samples.write_jsonl(folder / "pages" / "site.jsonl", records)
    (folder / "seeds.txt").write_text("\n".join(good[:12]))
    (folder / "job.toml").write_text((JOBS / "quick-start.toml").read_text())

    def assert_ranked():
        urls = dpu.top(folder / "ranked", None)["url"].to_pylist()
        assert len(urls) == len(records) - 12
        assert len(set(urls[:10]) & set(good)) >= 8  # Chance would give one.

    return SimpleNamespace(folder=folder, file=folder / "job.toml", assert_ranked=assert_ranked)
