"""A real S3 server on loopback, for the benchmarks and the tests."""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
from obstore.exceptions import BaseError
from obstore.store import S3Store

BUCKET = "dpu-test"
_OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "HF_ENDPOINT": "http://127.0.0.1:1",
    "HF_TOKEN": "dummy",
}
# With credentials given, no client asks a metadata service for some. Nothing listens on port 1.
NO_S3 = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    **_OFFLINE,
}
_KEY, _SECRET = "dummy-access-key", "dummy-secret-that-no-output-may-show"
_SERVICES = ("master", "volume", "filer", "s3")


@dataclass(frozen=True)
class S3Server:
    environment: dict[str, str]  # what its clients need
    port: int
    pid: int


def free_ports(count: int) -> list[int]:
    """Ports below those that the system hands out, which stay free until a server binds them."""
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(12_000, 32_000)))
            ports.add(probe.getsockname()[1])
    return list(ports)


@contextmanager
def seaweedfs(weed: str, folder: Path, volume_mb: int = 64) -> Iterator[S3Server]:
    """A server that has the bucket `BUCKET` and refuses requests without its credentials.

    It has room for 100 volumes.
    """
    names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}],
        "actions": ["Admin", "List", "Read", "Write"],
    }
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": volume_mb,
        "volume.max": 100,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.ip.bind": "127.0.0.1",
        "s3.port.iceberg": 0,
        "s3.config": folder / "identities.json",
    }
    environment = NO_S3 | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
    }
    with (folder / "weed.log").open("w") as log:
        process = subprocess.Popen(
            [weed, "server", *(f"-{name}={value}" for name, value in options.items())],
            cwd=folder,
            # It would take AWS_* variables for another identity, and start with seven volumes.
            env={"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + 90
        while not _made_bucket(ports["filer.port"], environment):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError((folder / "weed.log").read_text())
            time.sleep(0.2)
        yield S3Server(environment, ports["s3.port"], process.pid)
    finally:
        process.kill()
        process.wait()
        for port in ports.values():  # No option moves these.
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink(missing_ok=True)


def s3_store(address: str, environment: Mapping[str, str], timeout: str = "30s") -> S3Store:
    """An obstore store at an s3:// address, to look at or lay out objects without dpu."""
    config: Any = {name.lower(): it for name, it in environment.items() if name not in _OFFLINE}
    return S3Store.from_url(
        address,
        config=config,
        client_options={"allow_http": True, "timeout": timeout},
        retry_config={"max_retries": 0},
    )


def _made_bucket(filer_port: int, environment: Mapping[str, str]) -> bool:
    try:
        # A bucket is a folder of the filer, and obstore cannot make one.
        urllib3.request("POST", f"http://127.0.0.1:{filer_port}/buckets/{BUCKET}/", retries=False)
        store = s3_store(f"s3://{BUCKET}", environment, timeout="1s")
        # SeaweedFS 4.18 takes one write, and stalls the rest until it has run for 15 seconds.
        for _ in range(2):
            store.put("ready", b"x" * 4096)
        store.delete("ready")
    except (urllib3.exceptions.HTTPError, BaseError, OSError):
        return False
    return True
