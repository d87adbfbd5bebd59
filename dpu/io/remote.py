"""Files and folders at any remote address, each passed on to `http`, `hub` or `object_store`."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO, cast

from dpu.io import http, hub, object_store
from dpu.io.addresses import is_hub, is_web
from dpu.io.object_file import ObjectFile, ObjectStream
from dpu.io.stream import FileStatus, RemoteFile

_OPENING, _BUFFERED_OPENING = 2**10, 2**20  # the bytes that opening an object fetches

_begun: ContextVar[dict[str, http.WebFile] | None] = ContextVar("begun", default=None)


def status(address: str) -> FileStatus:
    if is_web(address):
        return http.status(address)
    return hub.status(address) if is_hub(address) else object_store.status(address)


def children(address: str) -> tuple[set[str], dict[str, FileStatus]]:
    """List the folders and the files directly below a folder."""
    if is_hub(address):
        return hub.list_folder(address, recursive=False)
    return object_store.children(address)


def walk(address: str) -> Iterator[tuple[str, FileStatus]]:
    """Yield every file below a folder, by its path from there."""
    if is_hub(address):
        return iter(hub.list_folder(address, recursive=True)[1].items())
    return object_store.walk(address)


@contextmanager
def begin_download(url: str) -> Iterator[FileStatus]:
    """Begin the request that `open_remote` will read, so that the status costs no other."""
    with http.WebFile(url, reads_ahead=True) as file:
        token = _begun.set({url: file})
        try:
            yield file.status
        finally:
            _begun.reset(token)


@contextmanager
def open_remote(address: str, buffer: int, *, is_streamed: bool = False) -> Iterator[BinaryIO]:
    """Open a file so that a request fetches `buffer` bytes, or with 0 just what is asked for.

    A file `is_streamed` if it is read mostly in order. One request then fetches all of it from the
    web, and a bucket is read ahead.
    """
    raw: RemoteFile
    if is_web(address):
        begun = (_begun.get() or {}).pop(address, None) if is_streamed else None
        raw = begun or http.WebFile(address, reads_ahead=is_streamed)
    elif is_hub(address):
        raw = hub.open_file(address, reads_ahead=is_streamed)
    elif is_streamed:
        raw = ObjectStream(address)
    else:
        raw = ObjectFile(address, slice(0, _BUFFERED_OPENING if buffer else _OPENING))
    with as_file(raw, buffer, is_streamed=is_streamed) as file:
        yield file


@contextmanager
def as_file(raw: RemoteFile, buffer: int = 0, *, is_streamed: bool = False) -> Iterator[BinaryIO]:
    """Provide the file to a parser. If a request fails, that is the block's error."""
    with raw:
        try:
            if not (is_streamed or raw.status.has_ranges):
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(raw, copy)
                    copy.seek(0)
                    yield copy
            else:
                yield cast(BinaryIO, io.BufferedReader(raw, buffer) if buffer else raw)
        except Exception:
            if not raw.failure:
                raise
    if raw.failure:
        raise raw.failure
