"""Files at HTTP(S) URLs. Unlike obstore, this takes signed URLs and servers without ranges."""

import errno
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import IO, TypeVar
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, ProtocolError

from dpu.addresses import shown
from dpu.errors import StorageError
from dpu.remote.stream import UNVERSIONED, Status, changed
from dpu.version import __version__

Result = TypeVar("Result")

RETRIES = 8
_REDIRECTS = 10
_MOST_WAIT = 20
_PASSING = (408, 429, 500, 502, 503, 504)
_HEADERS = {"User-Agent": f"dpu/{__version__}", "Accept-Encoding": "identity"}
_PROBE = "bytes=0-0"

# urllib3 logs each URL, signature and all. Other code in this process keeps its log.
_is_ours = ContextVar("is_ours", default=False)
for _name in ("connection", "connectionpool", "poolmanager", "response"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda _: not _is_ours.get())


def status(url: str) -> Status:
    """By GET, since a URL is signed for one method."""

    def head(response: BaseHTTPResponse) -> Status:
        if response.status == 206:
            response.drain_conn()  # One byte, and the connection can be used again.
        return _status(response)

    return _get(url, _PROBE, head)


def fetch(url: str, expected: Status, start: int, stop: int) -> bytes:
    def body(response: BaseHTTPResponse) -> bytes:
        if response.status == 416 or _status(response).fingerprint != expected.fingerprint:
            raise changed(url)
        # A cache may send the whole file for a range, although it did not for the last.
        for left in range(start if response.status == 200 else 0, 0, -(2**20)):
            response.read(min(left, 2**20))
        if len(content := response.read(stop - start)) != stop - start:
            raise ProtocolError
        return content

    return _get(url, f"bytes={start}-{stop - 1}", body)


def download(url: str, file: IO[bytes]) -> None:
    def body(response: BaseHTTPResponse) -> None:
        file.seek(0)
        file.truncate()
        while part := response.read(2**20):
            file.write(part)

    _get(url, None, body)
    file.seek(0)


def _status(response: BaseHTTPResponse) -> Status:
    headers, has_ranges = response.headers, response.status == 206
    size = headers.get("Content-Range", "").rpartition("/")[2]
    size = headers.get("Content-Length", "") if response.status == 200 else size
    version = headers.get("ETag", "").strip('"') or headers.get("Last-Modified") or UNVERSIONED
    if not size.isdecimal():
        size, has_ranges = "0", False
    return Status(int(size), f"{size}-{version}", has_ranges)


def _get(url: str, span: str | None, use: Callable[[BaseHTTPResponse], Result]) -> Result:
    """Tries again whether the request fails or its body does.

    Only a file that is gone is an OSError, which a reader may count as one bad record.
    """
    for attempt in range(RETRIES + 1):
        wait = min(0.1 * 3**attempt, _MOST_WAIT) * random.uniform(0.5, 1)
        try:
            with _response(url, {**_HEADERS, "Range": span} if span else _HEADERS) as response:
                if response.status in (200, 206) or (span and response.status == 416):
                    return use(response)
        except HTTPError as error:  # Its message quotes the URL.
            reason, is_lasting = f"the connection failed ({type(error).__name__})", False
            if error.args and isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
                reason = f"its certificate is not trusted ({cause.verify_message.rstrip('.')})"
                is_lasting = True
        else:
            reason = f"the server answered {response.status}"
            if response.status in (404, 410):
                raise FileNotFoundError(errno.ENOENT, reason, shown(url))
            if response.status in (401, 403) and "?" in url:
                reason += "; a signature may have expired"
            if (asked := response.headers.get("Retry-After", "")).isdecimal():
                wait = min(max(wait, int(asked)), _MOST_WAIT)
            is_lasting = response.status not in _PASSING
        if is_lasting or attempt == RETRIES:
            break
        time.sleep(wait)
    raise StorageError(f"Cannot reach {shown(url)}: {reason}.")


def _response(url: str, headers: dict[str, str]) -> BaseHTTPResponse:
    """Redirects are followed here, since each host may need another proxy."""
    target, ours = url, _is_ours.set(True)
    try:
        for _ in range(_REDIRECTS + 1):
            response = _pool(_proxy_for(target)).request(
                "GET",
                target,
                headers=headers,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            if not (location := response.get_redirect_location()):
                return response
            response.close()
            target = urljoin(target, location)
        reason = "it redirects in a loop"
    except ValueError:
        reason = "it is no valid URL, or redirects to none"
    finally:
        _is_ours.reset(ours)
    raise StorageError(f"Cannot reach {shown(url)}: {reason}.")


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return None if proxy is None or proxy_bypass(parts.netloc) else proxy


@cache
def _pool(proxy: str | None) -> urllib3.PoolManager:
    timeout = urllib3.Timeout(connect=10, read=60)
    if proxy is None:
        return urllib3.PoolManager(maxsize=16, retries=False, timeout=timeout)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    user = urllib3.util.parse_url(proxy).auth
    login = urllib3.make_headers(proxy_basic_auth=user and unquote(user))
    return urllib3.ProxyManager(
        proxy, proxy_headers=login, maxsize=16, retries=False, timeout=timeout
    )
