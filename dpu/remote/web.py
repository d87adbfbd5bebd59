"""Files at HTTP(S) URLs. Unlike obstore, this takes signed URLs and servers without ranges."""

import errno
import random
import time
from collections.abc import Callable
from functools import cache
from typing import IO, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError

from dpu.addresses import shown
from dpu.errors import InputError, StorageError
from dpu.remote.stream import UNVERSIONED, Status, changed
from dpu.version import __version__

Result = TypeVar("Result")

RETRIES = 8
_PASSING = (408, 429, 500, 502, 503, 504)
_HEADERS = {"User-Agent": f"dpu/{__version__}", "Accept-Encoding": "identity"}


def status(url: str) -> Status:
    """By GET, since a URL is signed for one method."""
    return _get(url, "bytes=0-0", _status)


def fetch(url: str, expected: Status, start: int, stop: int) -> bytes:
    def body(response: urllib3.BaseHTTPResponse) -> bytes:
        if _status(response) != expected:
            raise changed(url)
        if len(content := response.read()) != stop - start:
            raise ProtocolError
        return content

    return _get(url, f"bytes={start}-{stop - 1}", body)


def download(url: str, file: IO[bytes]) -> None:
    def body(response: urllib3.BaseHTTPResponse) -> None:
        file.seek(0)
        file.truncate()
        while part := response.read(2**20):
            file.write(part)

    _get(url, None, body)
    file.seek(0)


def _status(response: urllib3.BaseHTTPResponse) -> Status:
    headers, has_ranges = response.headers, response.status == 206
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
    version = headers.get("ETag", "").strip('"') or headers.get("Last-Modified") or UNVERSIONED
    if not size.isdecimal():
        size, has_ranges = "0", False
    return Status(int(size), f"{size}-{version}", has_ranges)


def _get(url: str, span: str | None, use: Callable[[urllib3.BaseHTTPResponse], Result]) -> Result:
    """Tries again whether the request fails or its body does."""
    headers = {**_HEADERS, "Range": span} if span else _HEADERS
    for attempt in range(RETRIES + 1):
        time.sleep(attempt and min(0.1 * 3 ** (attempt - 1), 20) * random.uniform(0.5, 1))
        try:
            with _pool(_proxy_for(url)).request(
                "GET", url, headers=headers, preload_content=False, decode_content=False
            ) as response:
                if response.status in (200, 206) or (response.status, span) == (416, "bytes=0-0"):
                    return use(response)
                reason = f"the server answered {response.status}"
        except HTTPError as error:  # Its message quotes the URL, signature and all.
            reason = type(getattr(error, "reason", None) or error).__name__
            continue
        if response.status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, reason, shown(url))
        if response.status not in _PASSING:
            raise InputError(f"Cannot read {shown(url)}: {reason}.")
    raise StorageError(f"Cannot reach {shown(url)}, after {RETRIES + 1} tries: {reason}.")


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return None if proxy is None or proxy_bypass(parts.netloc) else proxy


@cache
def _pool(proxy: str | None) -> urllib3.PoolManager:
    only_redirects = urllib3.Retry(
        None, connect=0, read=0, redirect=10, other=0, respect_retry_after_header=False
    )
    timeout = urllib3.Timeout(connect=10, read=60)
    if proxy is None:
        return urllib3.PoolManager(maxsize=16, retries=only_redirects, timeout=timeout)
    return urllib3.ProxyManager(proxy, maxsize=16, retries=only_redirects, timeout=timeout)
