"""The whole job on S3, with and without a delay added to each request.

The server and the proxy share the job's two cores, in both runs alike.
"""

import os
import shutil
from collections import Counter
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.commands import Measured
from benchmarks.seaweedfs import BUCKET, s3_store, seaweedfs
from benchmarks.speed.bench import Bench, dpu, files_in
from benchmarks.speed.checks import check_ranking
from benchmarks.speed.data import planted
from benchmarks.speed.proxy import DelayingProxy, delaying_proxy, kind_of
from benchmarks.speed.report import Report
from dpu.io.place import place_at

_DELAYS = {"no delay": 0.0, "30 ms a request": 0.03}
_KINDS = ("GET", "PUT", "HEAD", "LIST", "DELETE", "POST")
_LABEL = "30 ms a request against no delay"
_TARGET = 1.5
# SeaweedFS would gzip text. Inflating it takes longer than the job, which would flatter the ratio.
_UNCOMPRESSED = {"Content-Type": "image/png"}


def with_latency(bench: Bench, report: Report) -> None:
    if (weed := shutil.which("weed")) is None:
        report.run("SeaweedFS", None, 0)
        report.target(_LABEL, None, at_most=_TARGET)
        return
    pages, folder = bench.sizes.text // 2, bench.fresh("s3")
    own = {name: it for name, it in os.environ.items() if not name.startswith("AWS_")}
    with (
        seaweedfs(weed, folder, volume_mb=1024) as server,
        delaying_proxy(server.port) as proxy,
        patch.dict(os.environ, own | server.environment | {"AWS_ENDPOINT_URL": proxy.url}, True),
    ):
        store = s3_store(f"s3://{BUCKET}", server.environment, timeout="10m")
        for path in files_in(bench.sources("text", pages)):
            store.put(f"pages/{path.name}", path, attributes=_UNCOMPRESSED, use_multipart=False)
        store.put("seeds.txt", bench.seeds(pages))
        job = partial(_job, bench, report, proxy, psutil.Process(server.pid), pages, count())
        runs = bench.alternate({label: partial(job, label) for label in _DELAYS})
    shutil.rmtree(folder)
    for label, run in runs.items():
        report.run(label, run, pages)
    prompt, delayed = runs.values()
    requests = Counter(delayed.summary["requests"])
    for kind in _KINDS:
        report.figure(f"{kind} requests", requests[kind])
    report.figure("requests in all", requests.total())
    report.figure("the server's CPU seconds, without delay", prompt.summary["server_seconds"])
    waits = (delayed.seconds - prompt.seconds) / max(_DELAYS.values())
    report.figure("the time added, in round trips", waits)
    report.target(_LABEL, delayed.seconds / prompt.seconds, at_most=_TARGET)


def _job(
    bench: Bench,
    report: Report,
    proxy: DelayingProxy,
    server: psutil.Process,
    pages: int,
    turns: "count[int]",
    label: str,
) -> Measured:
    """Run a first job in a prefix of its own, and add the server's load to its summary."""
    top, folder = f"s3://{BUCKET}", bench.fresh("s3-job")
    place = place_at(f"{top}/job-{next(turns)}")
    (job := folder / "job.toml").write_text(
        f"sources = '{top}/pages'\nseeds = '{top}/seeds.txt'\n"
        f"corpus = '{place}/corpus'\nout = '{place}/ranked'\n"
    )
    proxy.delay, proxy.requests = _DELAYS[label], []
    before = sum(server.cpu_times()[:2])
    run = dpu("run", job)
    run.summary["server_seconds"] = sum(server.cpu_times()[:2]) - before
    run.summary["requests"], proxy.delay = dict(Counter(map(kind_of, proxy.requests))), 0
    ranking = _download(run.summary["ranking"], folder / "ranking")
    check_ranking(report, place.name, str(ranking), pages, planted.seeds_among(pages))
    report.check(f"{place.name} has a report", place.has("ranked/report.html"))
    place.remove()
    return run


def _download(address: str, folder: Path) -> Path:
    folder.mkdir()
    for name in (place := place_at(address)).names():
        (folder / name).write_bytes(place.read(name))
    return folder
