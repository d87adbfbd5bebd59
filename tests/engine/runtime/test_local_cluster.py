import json
import os
import subprocess
import sys

import psutil

from dpu.engine.runtime.connection import ClusterSpec
from dpu.engine.runtime.executor import Cluster


def listening(process):
    sockets = (s for p in (process, *process.children(recursive=True)) for s in p.net_connections())
    return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}


def test_a_local_cluster_listens_on_loopback_only_and_leaves_nothing_behind():
    me, environment = psutil.Process(), dict(os.environ)
    before, cluster = listening(me), Cluster(ClusterSpec(workers=2, memory_limit="2GB"))
    try:
        workers = cluster.client.run(
            lambda dask_worker: (os.getpid(), dask_worker.memory_manager.memory_limit)
        )
        opened = listening(me) - before
    finally:
        cluster.close()
    assert [limit for _, limit in workers.values()] == [2 * 10**9] * 2
    assert len(opened) >= 4
    assert {address.ip for address in opened} == {"127.0.0.1"}
    assert not any(psutil.pid_exists(pid) for pid, _ in workers.values())
    assert {name for name, _ in os.environ.items() ^ environment.items()} <= {"__DASK_PARENT_PID"}


def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1, "text": "x"}')
    (tmp_path / "script.py").write_text(
        "import dpu\nprint(dpu.ingest('a.jsonl', 'corpus')['pages'])"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


def test_a_commands_workers_are_forked_with_their_settings_and_end_with_it(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/numpy.py").write_text("raise SystemExit('imported from the current folder')")
    (tmp_path / "script.py").write_text(
        """
import json, os, sys, psutil, threadpoolctl
from dpu.engine.runtime.fork_server import forked_workers

def look():
    threads = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
    return os.getppid(), "dpu.engine.preload" in sys.modules, list(threads)

with forked_workers():
    from dpu.engine.runtime.connection import ClusterSpec
    from dpu.engine.runtime.executor import Cluster
cluster = Cluster(ClusterSpec(workers=1))
print(json.dumps(list(cluster.client.run(look).values())))
cluster.close()
"""
    )
    done = subprocess.run(
        [sys.executable, "../script.py"], cwd=tmp_path / "work", capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")
    [(server, is_preloaded, threads)] = json.loads(done.stdout)
    assert (is_preloaded, threads, psutil.pid_exists(server)) == (True, [1], False)
