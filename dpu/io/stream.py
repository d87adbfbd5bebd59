"""What all remote files share: a status, and a stream that reads like a local file."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dpu.errors import InputError
from dpu.io.addresses import shown

UNVERSIONED = "unversioned"  # ends the fingerprint of a file whose server gives it no version


@dataclass(frozen=True)
class FileStatus:
    size: int
    fingerprint: str  # changes when the content does
    has_ranges: bool = True  # False if it can only be fetched whole


def fingerprints_match(fingerprint: str, other: str) -> bool:
    """Whether two fingerprints may be of one version, as a server can omit a size or an ETag."""
    size, _, version = fingerprint.partition("-")
    other_size, _, other_version = other.partition("-")
    sizes_match = size == other_size or "0" in (size, other_size)
    return sizes_match and (version == other_version or UNVERSIONED in (version, other_version))


def changed_error(address: str) -> InputError:
    return InputError(f"{shown(address)} changed while it was being read.")


class ReadOnlyStream(io.RawIOBase):
    """A stream whose subclass only has to say how to get the next bytes."""

    # It returns up to so many bytes, and none only at the end.
    _next: Callable[[int], bytes | memoryview]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class FunctionStream(ReadOnlyStream):
    """A stream whose next bytes come from a function."""

    def __init__(self, next_bytes: Callable[[int], bytes]) -> None:
        self._next = next_bytes


class RemoteFile(ReadOnlyStream):
    """A seekable remote file. Parsers hide errors in their own, so `failure` keeps the cause."""

    status: FileStatus
    failure: Exception | None = None
    _position = 0

    def _fetch(self, count: int) -> bytes | memoryview:
        """Request up to `count` bytes from the current position."""
        raise NotImplementedError

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.status.size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of the file")
        self._position = position
        return position

    def _next(self, count: int) -> bytes | memoryview:
        if self.failure:  # A parser that reads on must not wait out an outage again.
            raise self.failure
        try:
            content = self._fetch(count)
        except Exception as error:
            self.failure = error
            raise
        self._position += len(content)
        return content
