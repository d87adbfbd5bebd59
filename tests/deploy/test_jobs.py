"""Each file in jobs/, on small data."""

import gzip
import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

import dpu
from benchmarks.seaweedfs import s3_store
from tests import samples
from tests.deploy.files import JOBS, replaced


def test_the_quick_start_ranks_pages(job, client):
    dpu.run(job.file, client=client)
    job.assert_ranked()


def published(out, seed_set):
    folder = json.loads((out / "current.json").read_text())["rankings"][seed_set]
    return pq.read_table(out / folder).sort_by("rank").to_pylist()


def test_the_nightly_site_ranks_for_two_audiences_and_outlasts_a_broken_crawl(client, tmp_path):
    job = shutil.copy(JOBS / "nightly-site.toml", tmp_path)
    now, out = datetime.now(UTC), tmp_path / "ranked"
    records = [record | {"date": now.isoformat()} for record in samples.site(300)]
    topics, audiences = {r["url"]: r["topic"] for r in records}, {"news": 0, "support": 1}
    for folder in ("crawl", "clicks"):
        (tmp_path / folder).mkdir()
    samples.write_jsonl(tmp_path / "crawl" / "first.jsonl", records[:170])
    samples.write_jsonl(tmp_path / "crawl" / "second.jsonl", records[170:])
    for name, topic in audiences.items():
        clicked = [url for url in topics if topics[url] == topic][:25]
        rows = [f"{url},{1 + n % 3},{now - timedelta(n):%F}\n" for n, url in enumerate(clicked)]
        (tmp_path / "clicks" / f"{name}.csv").write_text("url,count,time\n" + "".join(rows))
    taken_down = records[2]["url"]
    (tmp_path / "takedowns.txt").write_text(taken_down)

    dpu.run(job, client=client)
    for name, topic in audiences.items():
        ranking = published(out, name)
        assert {row["url"] for row in ranking} == topics.keys() - {taken_down}
        best = [row["url"] for row in ranking if not row["is_seed"]][:10]
        assert sum(topics[url] == topic for url in best) >= 8

    before = published(out, "news")
    (tmp_path / "crawl" / "second.jsonl").unlink()
    with pytest.raises(dpu.GuardError):
        dpu.run(job, client=client)
    assert published(out, "news") == before


def test_the_common_crawl_job_selects_from_the_listed_files(client, bucket, s3_server, tmp_path):
    job = tmp_path / "common-crawl.toml"
    job.write_text(replaced((JOBS / job.name).read_text(), {"s3://commoncrawl": bucket}))
    pages = [
        {"url": r["url"], "topic": r["topic"], "text": re.sub("<.*?>", " ", r["html"])}
        for r in samples.site(300)
        if "html" in r
    ]
    seeds = [page for page in pages if page["topic"] == 0][:12]
    crawled = [page for page in pages if page not in seeds]
    samples.write_jsonl(tmp_path / "good-pages.jsonl", seeds)

    def wet_record(page):
        text = page["text"].encode()
        record = samples.warc_record("conversion", page["url"], text, content_type="text/plain")
        return gzip.compress(record)

    store = s3_store(bucket, s3_server.environment)
    shares = [crawled[:100], crawled[100:200], crawled[200:]]
    names = [f"crawl-data/CC-MAIN-2024-33/segments/1/wet/{n}.warc.wet.gz" for n in range(3)]
    for name, share in zip(names, shares, strict=True):
        store.put(name, b"".join(map(wet_record, share)))
    (tmp_path / "wet.paths.gz").write_bytes(gzip.compress(f"{names[0]}\n{names[1]}\n".encode()))

    dpu.run(job, client=client)
    urls = dpu.top(tmp_path / "selected", None)["url"].to_pylist()
    assert sorted(urls) == sorted(page["url"] for page in crawled[:200])
    assert len(set(urls[:10]) & set(samples.good_urls(crawled))) >= 8
