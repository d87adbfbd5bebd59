"""Opens a file at any remote address."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, cast

from dpu.addresses import is_web
from dpu.remote import buckets, web
from dpu.remote.stream import RemoteFile, Status


def status(address: str) -> Status:
    return web.status(address) if is_web(address) else buckets.status(address)


@contextmanager
def opened(address: str, buffer: int) -> Iterator[BinaryIO]:
    """A request fetches `buffer` bytes. With 0, it fetches just what is asked for."""
    known = status(address)
    if not known.has_ranges:
        with tempfile.TemporaryFile() as copy:
            web.download(address, copy)
            yield copy
        return
    fetch = partial((web if is_web(address) else buckets).fetch, address, known)
    raw = RemoteFile(fetch, known.size)
    try:
        yield cast(BinaryIO, io.BufferedReader(raw, buffer) if buffer else raw)
    except Exception:
        if not raw.failure:
            raise
    if raw.failure:
        raise raw.failure
