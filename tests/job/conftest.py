import json
import shutil

import pytest

import dpu
from tests import samples


class Nightly:
    """A job folder whose crawl, seeds and settings a test changes."""

    records = samples.site(240)
    seeds = samples.good_urls(records)[:20]

    def __init__(self, folder, client):
        self.folder, self.client = folder, client
        self.file, self.out, self.corpus = (folder / n for n in ("job.toml", "out", "corpus"))

    def create(self, top="", tables=""):
        (self.folder / "crawl").mkdir()
        self.crawl("a", self.records[:160])
        self.crawl("b", self.records[160:])
        self.list(self.seeds)
        self.settings(top, tables)
        return self

    def settings(self, top="", tables=""):
        seeds = "" if "[seeds]" in tables else "seeds = 'seeds.txt'"
        self.file.write_text(
            f"sources = 'crawl'\ncorpus = 'corpus'\nout = 'out'\n{seeds}\n{top}\n"
            f"[ingest]\nmirror = true\n{tables}"
        )

    def crawl(self, name, records):
        samples.write_jsonl(self.folder / "crawl" / f"{name}.jsonl", records)

    def list(self, seeds, name="seeds.txt"):
        (self.folder / name).write_text("\n".join(seeds))

    def run(self, **options):
        return dpu.run(self.file, client=self.client, **options)

    @property
    def current(self):
        return json.loads((self.out / "current.json").read_text())["run"]

    @property
    def runs(self):
        return sorted(path.name for path in (self.out / "runs").iterdir())


@pytest.fixture
def new_job(client, tmp_path):
    return Nightly(tmp_path, client).create()


@pytest.fixture(scope="session")
def first_night(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nightly") / "job"
    folder.mkdir()
    job = Nightly(folder, client).create()
    job.first = job.run()
    shutil.copytree(folder, folder.with_name("saved"))
    return job


@pytest.fixture
def nightly(first_night):
    """A job after its first run. It is put back in one place, since a corpus knows its sources."""
    shutil.rmtree(first_night.folder)
    shutil.copytree(first_night.folder.with_name("saved"), first_night.folder)
    return first_night
