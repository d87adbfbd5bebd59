import os
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import dpu
from benchmarks.seaweedfs import BUCKET, NO_S3, seaweedfs
from dpu.pages.encoder import DEFAULT_ENCODER
from tests import samples
from tests.processes import dask_cluster
from tests.servers import tool

_USERS_ENVIRONMENT = dict(os.environ)
# Before anything starts, so that no test and no process of one can reach a real account.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(NO_S3)
# For the clusters' processes, which would otherwise spend much of their time watching themselves.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "1s"
os.environ["DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL"] = "5s"
os.environ["DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL"] = "500ms"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

threadpool_limits(1)  # Test processes and their workers already outnumber the cores.

DATA = Path(os.environ.get("DPU_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the public data sets are absent; set DPU_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def teacher():
    """The name of the default encoder, once it is downloaded. No other test reaches the hub."""
    code = f"from dpu.pages.encoder import EncoderFiles; EncoderFiles.find({DEFAULT_ENCODER!r})"
    done = subprocess.run(
        [sys.executable, "-c", code], env=_USERS_ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode:
        reason = f"the default encoder cannot be had: {done.stderr.splitlines()[-1]}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return DEFAULT_ENCODER


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A `dask scheduler` process and two `dask worker` processes."""
    with dask_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as started:
        yield started


@pytest.fixture(scope="session")
def client(cluster):
    return cluster.client


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A SeaweedFS server, with its `port` and the `environment` that its clients need."""
    with seaweedfs(tool("weed"), tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, client):
    """An empty s3:// prefix, which this process and those of `cluster` can reach."""

    def set_here(variables):  # Local, so that it travels by value: workers cannot import tests.
        os.environ.update(variables)

    def set_everywhere(variables):
        set_here(variables)
        client.run(set_here, variables)
        client.run_on_scheduler(set_here, variables)

    set_everywhere(s3_server.environment)
    yield f"s3://{BUCKET}/{uuid.uuid4().hex}"
    set_everywhere(NO_S3)


@pytest.fixture
def ingest(client, tmp_path):
    """Ingest records into this test's corpus, from a new file each time."""

    def ingest_records(records, corpus="corpus", **options):
        source = tmp_path / f"pages-{len(list(tmp_path.glob('pages-*')))}.jsonl"
        samples.write_jsonl(source, records)
        return dpu.ingest(source, tmp_path / corpus, client=client, **options)

    return ingest_records


@pytest.fixture(scope="session")
def site(client, tmp_path_factory):
    """A small linked site with a vector view, ingested and ranked. Tests must not change it."""
    folder = tmp_path_factory.mktemp("site")
    records = samples.site(600)
    source, corpus, out = (folder / name for name in ("pages.jsonl", "corpus", "out"))
    samples.write_jsonl(source, records)
    seeds = samples.good_urls(records)[:15]
    (folder / "seeds.txt").write_text("\n".join(seeds))
    dpu.ingest(source, corpus, vectors=["vec"], segment_rows=170, client=client)
    summary = dpu.rank(corpus, seeds, out, client=client)
    return SimpleNamespace(
        records=records,
        source=source,
        corpus=corpus,
        seeds=seeds,
        seeds_file=folder / "seeds.txt",
        out=out,
        model=summary["model"],
        summary=summary,
    )
