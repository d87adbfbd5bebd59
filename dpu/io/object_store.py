"""Reads and lists buckets in S3, GCS and Azure through obstore, and explains its failures.

Each process takes its credentials from its own environment, so only addresses travel between them.
For S3, botocore adds what obstore lacks: profiles, single sign-on, and keys that are no paths.
"""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import quote

from obstore.exceptions import AlreadyExistsError, BaseError, InvalidPathError, PreconditionError
from obstore.store import ObjectStore, from_url

from dpu.errors import InputError, StorageError
from dpu.io.addresses import bucket_and_key
from dpu.io.stream import FileStatus

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ClientConfig

Result = TypeVar("Result")
Settings: TypeAlias = tuple[tuple[str, str], ...]

RETRIES = 10
_TRIES = 3  # of a request that obstore does not retry by itself
# Cleaning up after an outage takes many requests, which should not each wait it out.
_IMPATIENT_SECONDS = 30
_SETTING_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SECRET = re.compile("KEY|SECRET|TOKEN|PASSWORD|SAS")
_NOT_VISIBLE_ASCII = re.compile("[^!-~]")
_KEYS_PER_PAGE = 1000
_UNREADABLE_KEY = re.compile(r"(^|/)\.{0,2}/|(^|/)\.\.?$|[\0-\x1f\x7f]")
# botocore renews credentials that have less than this left.
_CREDENTIALS_LIFETIME = timedelta(minutes=10)

_failed_at: dict[str, float] = {}


class Diagnosis(NamedTuple):
    reason: str  # never a server's whole answer, which can quote the request's key and token
    lacks_bucket: bool
    was_retried: bool
    is_network_error: bool
    is_range_refused: bool  # An empty object has no range, and Azure counts none from the end.


class _UnreadableKeyError(StorageError):
    """obstore met a key in S3 that it takes for no path, and gave up on the listing."""


def store_at(address: str) -> ObjectStore:
    """Return a client whose keys are relative to the address."""
    bucket, key = bucket_and_key(address)
    settings = tuple(sorted(it for it in os.environ.items() if it[0].startswith(_SETTING_PREFIXES)))
    try:
        return _store(f"{bucket}/{quote(key)}", settings, 1 if _is_down(bucket) else RETRIES)
    except (BaseError, ValueError) as error:
        reason = diagnose(error).reason
    raise InputError(f"Cannot use {address}: {reason}.")


def request(address: str, action: Callable[[ObjectStore, str], Result]) -> Result:
    """Call `action(bucket, key)`, perhaps repeatedly. A failed condition is a FileExistsError.

    No error is raised inside a handler: Dask would pickle obstore's with it, answer and all.
    """
    bucket, key = bucket_and_key(address)
    for _ in range(_TRIES):
        try:
            result = action(store_at(bucket), key)
        except (BaseError, FileNotFoundError, FileExistsError) as error:
            kind, failure = type(error), diagnose(error)
        else:
            _failed_at.pop(bucket, None)
            return result
        if issubclass(kind, AlreadyExistsError | PreconditionError | FileExistsError):
            raise FileExistsError(address)
        if failure.lacks_bucket:
            raise _no_bucket(address)
        if issubclass(kind, FileNotFoundError):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address)
        if failure.was_retried:
            _failed_at[bucket] = time.monotonic()
        # obstore does not retry a listing that breaks off, or a write whose answer never comes.
        if failure.was_retried or not failure.is_network_error:
            break
    is_odd_key = issubclass(kind, InvalidPathError) and address.startswith("s3")
    error_type = _UnreadableKeyError if is_odd_key else StorageError
    raise error_type(f"Cannot reach {address}: {failure.reason}.")


def diagnose(error: Exception) -> Diagnosis:
    """Work out why a request failed.

    obstore raises one GenericError for most failures, with no status or attribute but its message.
    So the message is searched, here and nowhere else.
    """
    text = (whole := str(error)).partition("\n\nDebug source")[0]
    if code := re.search(r"<Code>(\w+)</Code>", text):
        reason = f"the server answered {code[1]}"
    elif status := re.search(r"status code: (\d{3}[A-Za-z ]*)", text):
        reason = f"the server answered {status[1].strip()}"
    elif server := re.search(r"https?://(?:[^/\s]*@)?([^/?\s]+).*HTTP error", text):
        reason = f"no answer from {server[1]}"
    else:
        reason = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", text.partition("\n")[0]).rstrip(".")
    for name, value in os.environ.items():
        if name.startswith(_SETTING_PREFIXES) and _SECRET.search(name) and len(value) > 5:
            reason = reason.replace(value, "...")
    is_refusal = re.search(r"status code: 40[13]|Token</Code>|/token\b|token request", text)
    if is_refusal or "credentials" in reason:
        reason += "; check the credentials in the environment of the client and the workers"
    elif "without LOCATION" in text:
        reason = "the bucket is in another region; set AWS_REGION"
    lacks_bucket = bool(re.search("NoSuchBucket|ContainerNotFound", whole))
    was_retried = bool(re.search(r"after \d+ retries", whole))
    is_range_refused = bool(re.search("status code: 416|suffix range requests", text))
    return Diagnosis(reason, lacks_bucket, was_retried, "HTTP error" in whole, is_range_refused)


def is_readable(key: str) -> bool:
    """Whether obstore can read a key: not with `//`, a dot for a name, or a control character."""
    return not _UNREADABLE_KEY.search(key)


def status(address: str) -> FileStatus:
    return _status(request(address, lambda store, key: store.head(key)))


def read_part(address: str, part: slice) -> tuple[memoryview, FileStatus]:
    """Read `[start:stop]` or `[-count:]` of an object, and learn its status by the same request."""

    def get(store: ObjectStore, key: str) -> tuple[memoryview, FileStatus]:
        span: Any = (part.start, part.stop) if part.start >= 0 else {"suffix": -part.start}
        try:
            result = store.get(key, options={"range": span})
        except BaseError as error:
            if not diagnose(error).is_range_refused:
                raise
        else:
            found = _status(result.meta)
            return memoryview(result.bytes()), found
        found = _status(store.head(key))
        start, stop, _ = part.indices(found.size)
        content = store.get_range(key, start=start, end=stop) if start < stop else b""
        return memoryview(content), found

    return request(address, get)


def children(address: str) -> tuple[set[str], dict[str, FileStatus]]:
    """List the folders and the objects directly below a prefix."""
    try:
        found = request(address, lambda store, key: store.list_with_delimiter(key or None))
    except FileNotFoundError:
        raise _no_bucket(address) from None
    except _UnreadableKeyError:
        below = {name: it for name, it in walk(address) if is_readable(name)}
        files = {name: it for name, it in below.items() if "/" not in name}
        return {name.partition("/")[0] for name in below.keys() - files.keys()}, files
    own = bucket_and_key(address)[1]
    objects = (meta for meta in found["objects"] if meta["path"] != own)
    folders = {path.rpartition("/")[2] for path in found["common_prefixes"]}
    return folders, {meta["path"].rpartition("/")[2]: _status(meta) for meta in objects}


def walk(address: str) -> Iterator[tuple[str, FileStatus]]:
    """Yield every object below a prefix by its path from there, even if it is not `is_readable`."""
    own = bucket_and_key(address)[1]
    for each, following in pairwise(chain(_list_keys(address), [("", FileStatus(0, ""))])):
        key, status = each
        # Some tools mark a folder with an empty `name/`, which obstore lists as `name`.
        is_mark = not status.size and (key.endswith("/") or following[0].startswith(f"{key}/"))
        if not is_mark and (relative := key[len(own) + bool(own) :]):
            yield relative, status


def _list_keys(address: str) -> Iterator[tuple[str, FileStatus]]:
    """List the keys below a prefix. A listing that breaks off goes on from its last key."""
    pages: Iterator[Sequence[ObjectMeta]] | None = None
    last: str | None = None

    def next_page(store: ObjectStore, key: str) -> Sequence["ObjectMeta"]:
        nonlocal pages
        current = pages or iter(store.list(key or None, offset=last, chunk_size=_KEYS_PER_PAGE))
        pages = None  # If this page fails, the next try starts a new listing.
        page = next(current, [])
        pages = current
        return page

    try:
        while page := request(address, next_page):
            yield from ((meta["path"], _status(meta)) for meta in page)
            last = page[-1]["path"]
    except FileNotFoundError:
        raise _no_bucket(address) from None
    except _UnreadableKeyError:
        yield from _list_with_botocore(address, last)


def _no_bucket(address: str) -> StorageError:
    """Make the error for a missing bucket. A prefix without objects is empty, and never a 404."""
    return StorageError(f"Cannot reach {address}: there is no such bucket.")


def _status(meta: "ObjectMeta") -> FileStatus:
    version = (meta["e_tag"] or "").strip('"') or str(int(meta["last_modified"].timestamp()))
    return FileStatus(meta["size"], f"{meta['size']}-{version}")


def _is_down(bucket: str) -> bool:
    return bucket in _failed_at and time.monotonic() - _failed_at[bucket] < _IMPATIENT_SECONDS


def _check_aws_settings(settings: Settings) -> None:
    """Refuse the values at which obstore would panic."""
    for name, value in settings:
        if re.fullmatch("AWS_ENDPOINT(_URL(_S3)?)?", name) and not re.match("https?://", value):
            raise ValueError(f"{name} must start with http:// or https://")
        is_sent = re.fullmatch(r"AWS_\w*(ENDPOINT\w*|KEY(_ID)?|TOKEN|REGION)", name)
        if is_sent and _NOT_VISIBLE_ASCII.search(value):
            raise ValueError(f"{name} holds a space, a line break or a character outside ASCII")


@lru_cache(maxsize=64)
def _store(url: str, settings: Settings, retries: int) -> ObjectStore:
    more: dict[str, Any] = {}
    if url.startswith("s3"):
        _check_aws_settings(settings)
        more = _aws_settings()
    options: ClientConfig = {"timeout": "10m", "read_timeout": "60s"}
    # Whoever names a plain-HTTP endpoint means it.
    endpoints = (value for name, value in settings if re.search("ENDPOINT|BASE_URL", name))
    if any(value.startswith("http://") for value in (*endpoints, more.get("endpoint", ""))):
        options["allow_http"] = True
    backoff = {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=10)}
    retry: Any = {"max_retries": retries, "retry_timeout": timedelta(minutes=3)}
    retry["backoff"] = {**backoff, "base": 3}
    return from_url(url, client_options=options, retry_config=retry, **more)


def _aws_settings() -> dict[str, Any]:
    """Read the settings of the AWS profile that the environment does not override."""
    from botocore.exceptions import BotoCoreError

    try:
        session = _aws_session()
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
    except BotoCoreError as error:
        raise InputError(f"Cannot use the AWS configuration: {error}.") from None
    found: dict[str, Any] = {}
    if profile.get("region") and not _is_set("AWS_REGION", "AWS_DEFAULT_REGION"):
        found["region"] = profile["region"]
    endpoint = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    if endpoint and not _is_set("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        found["endpoint"] = endpoint
    if not (_is_set("AWS_ACCESS_KEY_ID") or _is_anonymous()):
        _aws_credentials()  # This fails now, as obstore would bury the reason.
        found["credential_provider"] = _aws_credentials
    return found


def _aws_credentials() -> dict[str, Any]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = (own := _aws_session().get_credentials()) and own.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise StorageError(f"Cannot get AWS credentials: {str(error).rstrip('.')}.") from None
    if not found:
        raise StorageError(
            "There are no AWS credentials in the environment, a profile or the machine's role; "
            "for a public bucket, set AWS_SKIP_SIGNATURE=true."
        )
    return {
        "access_key_id": found.access_key,
        "secret_access_key": found.secret_key,
        "token": found.token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LIFETIME,
    }


def _list_with_botocore(address: str, after: str | None) -> Iterator[tuple[str, FileStatus]]:
    """List the keys below a prefix, even those such as `a//b` at which obstore gives up."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, key = bucket_and_key(address)
    where = {"Bucket": bucket.partition("://")[2], "Prefix": key and f"{key}/"}
    config = Config(signature_version=UNSIGNED if _is_anonymous() else None)
    endpoint, region = (os.environ.get(name) for name in ("AWS_ENDPOINT", "AWS_REGION"))
    try:
        client = _aws_session().create_client("s3", region, endpoint_url=endpoint, config=config)
        pages = client.get_paginator("list_objects_v2")
        for page in pages.paginate(**where, **({"StartAfter": after} if after else {})):
            for it in page.get("Contents", ()):
                version = it["ETag"].strip('"')
                yield it["Key"], FileStatus(it["Size"], f"{it['Size']}-{version}")
    except (BotoCoreError, ClientError) as error:  # Its message may quote the request.
        raise StorageError(f"Cannot list {address}: {type(error).__name__}.") from None


def _aws_session() -> Any:
    """Start a new session each time, since a worker outlives a login."""
    import botocore.session

    return botocore.session.Session()


def _is_set(*names: str) -> bool:
    return any(map(os.environ.get, names))


def _is_anonymous() -> bool:
    return os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
