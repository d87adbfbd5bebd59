"""S3, GCS and Azure, through obstore.

Each process takes its credentials from its own environment. Only addresses travel between them.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import ObjectStore, from_url

from dpu.errors import InputError, StorageError
from dpu.remote.stream import Status, changed

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ClientConfig

RETRIES = 10
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET = re.compile("KEY|SECRET|TOKEN|PASSWORD|SAS")


def opened(address: str) -> tuple[ObjectStore, str]:
    """The bucket, and the key within it."""
    scheme, _, rest = address.partition("://")
    bucket, _, key = rest.partition("/")
    return store_at(f"{scheme}://{bucket}"), key


def store_at(address: str) -> ObjectStore:
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(_SETTINGS)))
    try:
        return _store(address, settings, RETRIES)
    except (BaseError, ValueError) as error:
        raise InputError(f"Cannot use {address}: {reason_of(error)}.") from None


@lru_cache(maxsize=64)
def _store(address: str, settings: tuple[tuple[str, str], ...], retries: int) -> ObjectStore:
    # Whoever names a plain-HTTP endpoint means it.
    is_plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    options: ClientConfig = {"timeout": "10m", "read_timeout": "60s"}
    if is_plain:
        options["allow_http"] = True
    backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=10)}
    retry: Any = {"max_retries": retries, "retry_timeout": timedelta(minutes=3)}
    retry["backoff"] = {**backoff, "base": 3}
    return from_url(address, client_options=options, retry_config=retry)


@contextmanager
def reaching(address: str) -> Iterator[None]:
    """Turn obstore's errors into plain ones. A failed condition becomes FileExistsError."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address) from None
    except (AlreadyExistsError, PreconditionError):
        raise FileExistsError(address) from None
    except BaseError as error:
        raise StorageError(f"Cannot reach {address}: {reason_of(error)}.") from None


def reason_of(error: Exception) -> str:
    """Never a server's whole answer, which can quote the request's key and token."""
    text = str(error)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        reason = f"the server answered {code[1]}"
    elif status := re.search(r"status code: (\d{3}[A-Za-z ]*)", text):
        reason = f"the server answered {status[1].strip()}"
    else:
        reason = re.sub(r"\?\S+", "", text.splitlines()[0]).rstrip(".")
    for name, value in os.environ.items():
        if name.startswith(_SETTINGS) and _SECRET.search(name) and len(value) > 5:
            reason = reason.replace(value, "...")
    if re.search(r"40[13]|Denied|Signature|AccessKey|/token|credentials", reason):
        return f"{reason}; check the credentials in the environment of the client and the workers"
    return reason


def status(address: str) -> Status:
    store, key = opened(address)
    with reaching(address):
        return _status(store.head(key))


def fetch(address: str, expected: Status, start: int, stop: int) -> bytes:
    store, key = opened(address)
    with reaching(address):
        result = store.get(key, options={"range": (start, stop)})
        if _status(result.meta) != expected:
            raise changed(address)
        return bytes(result.bytes())


def walk(address: str) -> Iterator[tuple[str, Status]]:
    """Every object below a prefix, by its path from there."""
    store, key = opened(address)
    with reaching(address):
        for batch in store.list(key or None, chunk_size=1000):
            for meta in batch:
                if relative := meta["path"][len(key) :].lstrip("/"):
                    yield relative, _status(meta)


def _status(meta: "ObjectMeta") -> Status:
    version = (meta["e_tag"] or "").strip('"') or str(int(meta["last_modified"].timestamp()))
    return Status(meta["size"], f"{meta['size']}-{version}")
