"""A Dask cluster of separate processes on loopback, started as an operator would start one."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil
from distributed import Client, Security

LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


@contextmanager
def background(folder, command, **options):
    """A process that logs to `folder`/dask.log, and ends with the block, as do its children."""
    with (folder / "dask.log").open("a") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        family = [*process.children(recursive=True), process] if process.poll() is None else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def dask_process(folder, *arguments):
    return background(folder, [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK])


def certificates(folder):
    """The paths `ca`, `cert` and `key` of a new authority and of a certificate that it signed."""
    import trustme  # Slow to import, and few tests need it.

    authority = trustme.CA()
    signed = authority.issue_cert("127.0.0.1")
    paths = SimpleNamespace(**{name: folder / f"{name}.pem" for name in ("ca", "cert", "key")})
    authority.cert_pem.write_to_path(paths.ca)
    signed.cert_chain_pems[0].write_to_path(paths.cert)
    signed.private_key_pem.write_to_path(paths.key)
    return paths


@contextmanager
def dask_cluster(folder, workers, tls=False):
    """A scheduler and workers. With `tls` they admit only a client that has a certificate.

    Gives `client`, `address`, the scheduler's `pid`, `nanny_pids`, `worker_pids()` (a nanny
    replaces a worker that is killed), and with `tls` the paths `ca`, `cert` and `key`.
    """
    file = folder / "scheduler.json"
    options, security, paths = ["--scheduler-file", file], None, {}
    if tls:
        paths = vars(certificates(folder))
        ca, cert, key = (str(paths[name]) for name in ("ca", "cert", "key"))
        options += ["--protocol", "tls", "--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key]
        security = Security(
            require_encryption=True, tls_ca_file=ca, tls_client_cert=cert, tls_client_key=key
        )
    with ExitStack() as stack:
        scheduler = stack.enter_context(dask_process(folder, "scheduler", "--port", 0, *options))
        nannies = [
            stack.enter_context(dask_process(folder, "worker", "--nthreads", 1, *options))
            for _ in range(workers)
        ]
        deadline = time.monotonic() + 60
        while not file.exists():
            assert time.monotonic() < deadline, (folder / "dask.log").read_text()
            time.sleep(0.1)
        client = stack.enter_context(
            Client(scheduler_file=str(file), security=security, set_as_default=False)
        )
        client.wait_for_workers(workers, timeout=60)
        yield SimpleNamespace(
            client=client,
            address=client.scheduler.address,
            pid=scheduler.pid,
            nanny_pids=[nanny.pid for nanny in nannies],
            worker_pids=lambda: sorted(client.run(os.getpid).values()),
            **paths,
        )
