"""The Slurm driver, with an sbatch that runs each job script here and now."""

import json
import re
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
from distributed import Client, Security
from distributed.comm.addressing import get_address_host_port

from tests.deploy import files
from tests.deploy.files import BIN, DEPLOY, ROOT, eventually

RUN_AT_ONCE = 'bash "$folder/worker.sh" >"$folder/worker.log" 2>&1 &'
STAY_QUEUED = "sleep 300 >/dev/null 2>&1 &"
REFUSE = "echo 'invalid partition specified' >&2; exit 1"


@contextmanager
def driver(folder, job, behaviour):
    """Runs the batch script, with a worker's script left in worker.sh and its id in `submitted`."""
    scripts = {
        "sbatch": f'cp "$1" "$folder/worker.sh"\n{behaviour}\necho $! | tee "$folder/submitted"',
        "scancel": 'echo "$1" >"$folder/cancelled"; kill "$1"',
    }
    for name, body in scripts.items():
        (folder / name).write_text(f'#!/bin/sh\nfolder="{folder}"\n{body}\n')
        (folder / name).chmod(0o755)
    variables = files.environment(AWS_SECRET_ACCESS_KEY="dummy-secret")
    variables["PATH"] = f"{folder}:{BIN}:{variables['PATH']}"
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    flags = ["--workers", "1", "--interface", loopback, "--json"]
    command = [DEPLOY / "slurm" / "dpu.sbatch", job.file, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(["sh", *command], cwd=ROOT, env=variables, **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()  # It cancels its worker.
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=30)
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def assert_cleaned_up(folder, job):
    assert (folder / "cancelled").read_text() == (folder / "submitted").read_text()
    assert not list(job.folder.glob(".*"))  # the key and certificates


def assert_refused_without_certificate(address, ca):
    context = ssl.create_default_context(cafile=ca)
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with socket.create_connection(get_address_host_port(address), timeout=30) as plain:
        secured = context.wrap_socket(plain)
    with secured, suppress(ssl.SSLError, ConnectionError):
        assert secured.recv(1) == b""  # A client that is admitted gets Dask's greeting.


def test_workers_from_slurm_rank_pages_behind_tls(job, tmp_path):
    with driver(tmp_path, job, RUN_AT_ONCE) as process:
        eventually((tmp_path / "submitted").exists)
        script = (tmp_path / "worker.sh").read_text()
        assert "dummy-secret" not in script
        address = re.search(r"tls://127\.0\.0\.1:\d+", script)[0]
        ca, cert, key = (
            re.search(rf"--tls-{name} (\S+)", script)[1] for name in ("ca-file", "cert", "key")
        )
        assert_refused_without_certificate(address, ca)
        security = Security(tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key)
        with Client(address, security=security, set_as_default=False) as client:
            files.assert_workers_are_set_up(client)
            assert files.hosts(process) == {"127.0.0.1"}
        summary, log = process.communicate(timeout=300)
    assert process.returncode == 0, log
    assert "Traceback" not in log
    json.loads(summary)
    job.assert_ranked()
    assert_cleaned_up(tmp_path, job)


def test_sigterm_cancels_workers_that_are_still_queued(job, tmp_path):
    with driver(tmp_path, job, STAY_QUEUED) as process:
        eventually((tmp_path / "submitted").exists)
        eventually(lambda: not process.children())
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGTERM
    assert_cleaned_up(tmp_path, job)


def test_a_refusal_by_slurm_ends_the_run(job, tmp_path):
    with driver(tmp_path, job, REFUSE) as process:
        _, log = process.communicate(timeout=60)
    assert process.returncode == 1
    assert re.search("Slurm did not take the workers.*invalid partition", log, re.DOTALL)
    assert "AssertionError" not in log
    assert not list(job.folder.glob(".*"))
