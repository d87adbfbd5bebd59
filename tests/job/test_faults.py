"""Nights of changes, with kills at random moments and a full disk, beside an undisturbed twin.

DPU_KILLS sets the number of kills, and DPU_KILL_SEED their moments.
"""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import pytest

import dpu
from tests import samples
from tests.processes import dask_cluster

KILLS = int(os.environ.get("DPU_KILLS", 3))
VICTIMS = ("client", "worker", "scheduler", "client of a local cluster")


class Twins:
    """Two jobs on one crawl. Only `calm` is left in peace."""

    def __init__(self, folder, home, client, pages):
        self.folder, self.client, self.night = folder, client, 0
        self.records = samples.site(pages)
        (folder / "crawl").mkdir()
        (folder / "seeds.txt").write_text("\n".join(samples.good_urls(self.records)[:20]))
        self.calm, self.rough = folder / "calm", home
        for job in (self.calm, self.rough):
            job.mkdir(exist_ok=True)
            (job / "job.toml").write_text(
                f"sources = '{folder}/crawl'\nseeds = '{folder}/seeds.txt'\ncorpus = 'corpus'\n"
                f"out = 'out'\nkeep_runs = 2\n[ingest]\nmirror = true\nsegment_rows = {pages // 4}"
            )
        self.tonight = None, None

    def next_night(self):
        """Edits half of the pages, of which some come and some go. Returns the calm run's time."""
        self.night += 1
        for half in (0, 1) if self.night == 1 else (self.night % 2,):
            kept = [
                r for n, r in enumerate(self.records[half::2]) if n < 60 or (n + self.night) % 11
            ]
            edited = [r | {"html": f"{r.get('html')} w{self.night}"} for r in kept]
            samples.write_jsonl(self.folder / "crawl" / f"{half}.jsonl", edited)
        seconds = dpu.run(self.calm / "job.toml", client=self.client)["seconds"]
        self.last_night, self.tonight = self.tonight, state_of(self.calm)
        assert self.tonight[0] != self.last_night[0]
        return seconds

    def assert_whole(self, *, is_done):
        """Corpus and ranking are each last night's or tonight's, and never a part or a mix."""
        pages, ranking = state_of(self.rough)
        allowed = [self.tonight] if is_done else [self.last_night, self.tonight]
        assert pages in [each[0] for each in allowed]
        assert any(is_same(ranking, each[1]) for each in allowed)


def state_of(job):
    pages = ranking = None
    if list(job.glob("corpus/manifests/*.json")):
        pages = [samples.stored_terms(job / "corpus", view) for view in ("text", "anchors")]
    if (job / "out" / "current.json").exists():
        ranking = samples.scores(job / "out")
    return pages, ranking


def is_same(ours, theirs):
    if not ours or not theirs or ours.keys() != theirs.keys():
        return ours == theirs
    return np.allclose([ours[id] for id in theirs], list(theirs.values()), rtol=0, atol=2e-4)


def run_and_kill(job, cluster, victim, delay, rng):
    """The command's status, and the step in which the kill fell, if it fell before the end."""
    where = ["--workers", "2"] if "local" in victim else ["--scheduler", cluster.address]
    workers, log, step = cluster.worker_pids(), job / "log", None
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [sys.executable, "-m", "dpu", "run", job / "job.toml", *where],
            stdout=subprocess.DEVNULL,
            stderr=stderr,
        ) as process,
    ):
        try:
            while process.poll() is None and "Finding files" not in log.read_text():
                time.sleep(0.02)
            time.sleep(delay)
            if process.poll() is None:
                step = log.read_text().splitlines()[-1][9:].partition(":")[0]
                pids = {"worker": rng.choice(workers), "scheduler": cluster.pid}
                os.kill(pids.get(victim, process.pid), signal.SIGKILL)
            process.wait(300)
        finally:
            process.kill()
    assert "Traceback" not in log.read_text(), log.read_text()
    expected = {"worker": {0}, "scheduler": {0, 1}}.get(victim, {0, -signal.SIGKILL})
    assert process.returncode in expected, log.read_text()
    return process.returncode, step


def test_no_kill_loses_a_page_or_shows_part_of_a_ranking(client, tmp_path):
    rng, kills = random.Random(os.environ.get("DPU_KILL_SEED", "0")), Counter()
    twins = Twins(tmp_path, tmp_path / "rough", client, pages=240 if KILLS < 10 else 2000)
    victims, cluster, is_done = cycle(VICTIMS), None, True
    with ExitStack() as stack:
        victim = next(victims)
        while kills.total() < KILLS:
            if is_done:
                seconds = twins.next_night()
            if cluster is None:
                (home := tmp_path / f"cluster-{kills.total()}").mkdir()
                cluster = stack.enter_context(dask_cluster(home, workers=2))
            cluster.client.wait_for_workers(2, timeout=120)
            status, step = run_and_kill(twins.rough, cluster, victim, rng.uniform(0, seconds), rng)
            twins.assert_whole(is_done=(is_done := status == 0))
            if step is not None:
                kills[victim, step] += 1
                if victim == "scheduler":
                    cluster.client.close()
                    cluster = stack.close()
                victim = next(victims)
        dpu.run(twins.rough / "job.toml", client=client)
    twins.assert_whole(is_done=True)
    for name in ("corpus", "out"):
        assert dpu.verify(twins.rough / name, client=client)["faults"] == []
    for axis in (0, 1):
        print(f"\n{twins.night} nights:", Counter(key[axis] for key in kills.elements()))


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk takes the right to mount a small one")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_named_and_loses_nothing(client, tmp_path, small_disk):
    twins, ballast = Twins(tmp_path, small_disk, client, pages=240), small_disk / "ballast"
    job, failures = small_disk / "job.toml", []
    twins.next_night()
    dpu.run(job, client=client)
    twins.next_night()
    step = 400_000 if KILLS < 10 else 50_000
    for room in range(0, 16_000_000, step):
        ballast.unlink(missing_ok=True)
        ballast.write_bytes(bytes(max(shutil.disk_usage(small_disk).free - room, 0)))
        try:
            dpu.run(job, client=client)
            break
        except dpu.DpuError as error:
            failures.append(str(error))
        twins.assert_whole(is_done=False)
    twins.assert_whole(is_done=True)
    assert len(failures) > 2
    assert [said for said in failures if os.strerror(errno.ENOSPC) not in said] == []
    print(f"\n{len(failures)} failures for lack of space")
