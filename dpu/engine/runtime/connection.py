"""Reaches or starts a Dask cluster, and checks that it runs this dpu and sees the storage."""

import asyncio
import logging
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dask.utils import parse_bytes
from distributed import Client, Security
from distributed.comm.addressing import get_address_host_port

from dpu.engine.runtime import compiling
from dpu.engine.runtime.local_cluster import local_cluster
from dpu.errors import DpuError, InputError
from dpu.io.addresses import is_hub, is_remote, is_web
from dpu.io.place import place_at
from dpu.options import Name, Options
from dpu.version import code_version

log = logging.getLogger("dpu")
_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 600


class ClusterSpec(Options):
    """Which cluster to use: the one at `scheduler`, or else local workers."""

    scheduler: Name | None = None
    workers: int | None = None
    memory_limit: Name | None = None
    tls_ca_file: Name | None = None
    tls_cert: Name | None = None
    tls_key: Name | None = None

    def check(self) -> None:
        """This waits until use, since a job file is also read by commands that need no cluster."""
        if self.scheduler is not None and (self.workers, self.memory_limit) != (None, None):
            raise InputError(
                "Workers and a memory limit are for a local cluster, not for a scheduler."
            )
        if self.workers is not None and self.workers < 1:
            raise InputError(f"The number of workers must be at least 1, not {self.workers}.")
        if self.memory_limit is not None:
            _check_memory_limit(self.memory_limit)
        if self.scheduler is not None:
            _check_address(self.scheduler)
        if files := [name for name in (self.tls_ca_file, self.tls_cert, self.tls_key) if name]:
            if not (self.scheduler or "").startswith("tls://"):
                raise InputError("TLS files need a scheduler whose address starts with tls://.")
            if missing := [name for name in files if not Path(name).is_file()]:
                raise InputError(f"The TLS file {missing[0]} does not exist.")

    def connect(self, owned: ExitStack) -> Client:
        """Return a client. Whatever this starts is stopped when `owned` closes."""
        if self.scheduler is None:
            log.info("Starting a local cluster")
            workers = owned.enter_context(local_cluster(self.workers, self.memory_limit))
            return owned.enter_context(Client(workers, set_as_default=False))  # type: ignore[no-any-return]
        is_tls = self.scheduler.startswith("tls://")
        try:
            security = self._security() if is_tls else None
            client = Client(
                self.scheduler, timeout=_CONNECT_SECONDS, security=security, set_as_default=False
            )
        except (ssl.SSLError, TypeError, RuntimeError) as error:
            raise InputError(f"Cannot connect to {self.scheduler}: {error}") from None
        except OSError:
            refused = ", or it refuses this client's certificate" if is_tls else ""
            raise DpuError(f"No Dask scheduler answers at {self.scheduler}{refused}.") from None
        owned.callback(client.close)
        return client

    def _security(self) -> Security:
        """Any file that is not given comes from Dask's configuration."""
        given = {
            "tls_ca_file": self.tls_ca_file,
            "tls_client_cert": self.tls_cert,
            "tls_client_key": self.tls_key,
        }
        security = Security(require_encryption=True, **{k: v for k, v in given.items() if v})
        if not (security.tls_ca_file and security.tls_client_cert):  # type: ignore[attr-defined]
            raise InputError(
                f"{self.scheduler} needs a client certificate; give --tls-ca-file, --tls-cert "
                "and --tls-key."
            )
        return security


class Connection:
    """The caller's client, or one that is made from a `ClusterSpec`.

    Nothing starts before it is needed, so that bad input is refused at once.
    """

    def __init__(self, source: Client | ClusterSpec | None) -> None:
        if not isinstance(source, Client | ClusterSpec | None):
            raise InputError(f"The client must be a dask.distributed.Client, not {source!r}.")
        if isinstance(source, Client) and source.asynchronous:
            raise InputError(
                "dpu needs a blocking Dask client; give Client(address), and call dpu in a thread."
            )
        if isinstance(source, ClusterSpec):
            source.check()
        self._source = source or ClusterSpec()
        self._stop_reason: DpuError | None = None
        self._client: Client | None = None
        self._owned = ExitStack()
        self._must_be_writable: list[str] = []

    @property
    def is_local(self) -> bool:
        """Whether the workers are started here, and end with this connection."""
        return isinstance(self._source, ClusterSpec) and self._source.scheduler is None

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    @property
    def client(self) -> Client:
        return self.connect()

    def connect(self) -> Client:
        """Return the client. The first call starts or reaches the cluster, and checks it."""
        if self._client is None:
            source = self._source
            client = source.connect(self._owned) if isinstance(source, ClusterSpec) else source
            if not client.nthreads():
                self._wait_for_workers(client)
            compiling.listen(client)
            _check_versions(client)
            if self._must_be_writable and not self.is_local:
                _check_storage(client, self._must_be_writable, to_write=True)
            self._client = client
        return self._client

    def close(self) -> None:
        """Stop what was started here, and leave a client that was given."""
        self._owned.close()

    def check_visible(self, addresses: Sequence[str], *, to_write: bool = False) -> None:
        """Raise `InputError` unless every worker sees these addresses."""
        if not self.is_local:
            _check_storage(self.client, addresses, to_write)

    @contextmanager
    def _require_writable(self, address: str) -> Iterator[None]:
        """Check that workers can write beside a file: now, or on connecting within the block."""
        if self.is_connected:
            self.check_visible([address], to_write=True)
        self._must_be_writable.append(address)
        try:
            yield
        finally:
            self._must_be_writable.pop()

    def raise_if_stopped(self) -> None:
        if self._stop_reason:
            raise self._stop_reason

    def _wait_for_workers(self, client: Client) -> None:
        log.info("The scheduler has no workers yet; waiting for some")
        deadline = time.monotonic() + _WORKERLESS_SECONDS
        # An adaptive cluster grows only for a waiting task, and keeps the worker with its result.
        placeholder = client.submit(bool, pure=False)
        while not client.nthreads():
            self.raise_if_stopped()
            if time.monotonic() > deadline:
                raise DpuError(f"No worker came within {_WORKERLESS_SECONDS} seconds.")
            time.sleep(0.2)
        self._owned.callback(placeholder.release)


def _check_versions(client: Client) -> None:
    """Dask's own check of versions knows nothing of dpu."""
    try:
        versions = {"the scheduler": client.run_on_scheduler(_version), **client.run(_version)}
    except (ImportError, AttributeError) as error:
        raise InputError(f"The scheduler and every worker need this dpu: {error}.") from None
    for where, version in versions.items():
        if version != code_version():
            raise InputError(
                f"This is dpu {code_version()}, and {where} runs dpu {version}; install the same "
                "on the whole cluster, and restart it."
            )


def _version() -> str:
    """A worker that loads this also imports `compiling`, and so tells us when it compiles."""
    return code_version()


def _check_storage(client: Client, addresses: Sequence[str], to_write: bool) -> None:
    # A worker that drops out meanwhile is no fault, as the others do its work.
    faults = client.run(_find_storage_fault, addresses, to_write, on_error="ignore")
    for worker, fault in faults.items():
        if fault:
            raise InputError(f"The worker at {worker} {fault}")


async def _find_storage_fault(addresses: Sequence[str], to_write: bool) -> str | None:
    def fault_of(address: str) -> str | None:
        try:
            if not (place_at(address) if is_remote(address) else Path(address)).exists():
                return f"cannot see {address}; all workers must share that storage."
            if to_write and (obstacle := place_at(address).parent.write_obstacle()):
                return f"has {obstacle}."
        except (DpuError, OSError) as error:
            return f"failed: {error}"
        return None

    stored = (address for address in addresses if not (is_web(address) or is_hub(address)))
    return await asyncio.to_thread(lambda: next(filter(None, map(fault_of, stored)), None))


def _check_address(address: str) -> None:
    try:
        get_address_host_port(address)
    except (ValueError, LookupError):
        raise InputError(
            f"{address!r} is not a scheduler's address, such as tcp://host:8786."
        ) from None


def _check_memory_limit(limit: str) -> None:
    with suppress(ValueError):
        if parse_bytes(limit) >= 5 * 10**8:
            return
    raise InputError(
        f"The memory limit must be a size of 500MB or more, such as 2GB, not {limit!r}."
    )
