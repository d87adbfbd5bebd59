"""Source files: the format that a name implies, their status, and opening them.

Any file may be compressed. Decompression stops where data grows as only a bomb's does.
"""

import bz2
import io
import lzma
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, Protocol, TypeAlias, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from dpu.errors import InputError
from dpu.io import remote
from dpu.io.addresses import is_remote, is_web, name_of, shown
from dpu.io.stream import FileStatus, ReadOnlyStream
from dpu.method.core.rows import Array
from dpu.pages.encodings import is_utf16
from dpu.pages.page import MAX_CHARACTERS, Origin, hash64

Format: TypeAlias = Literal[
    "jsonl",
    "page_list",
    "parquet",
    "csv",
    "warc",
    "wacz",
    "wat",
    "arc",
    "tar",
    "zip",
    "html",
    "text",
]

DOCUMENT_FORMATS = ("html", "text")  # the formats of files that are one page each
ARCHIVE_FORMATS = ("warc", "wacz", "arc", "tar", "zip")  # These hold whole documents.
STREAMED_FORMATS = ("jsonl", "csv", "warc", "arc", "tar")  # These are read in order.
# Inside a tar or zip archive, these are rejected with the advice to unpack them.
UNNESTABLE_FORMATS = ("jsonl", "parquet", "warc", "wacz", "arc")
_SUFFIXES: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".warc", ".wet"), "warc"),
    **dict.fromkeys((".html", ".htm", ".xhtml", ".shtml"), "html"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".tar", ".tgz"), "tar"),
    **dict.fromkeys((".txt", ".md"), "text"),
    ".arc": "arc",
    ".wacz": "wacz",
    ".wat": "wat",
    ".zip": "zip",
}
_ARCHIVE_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    UnicodeError,
    NotImplementedError,
)
_InflateError = cast(type[Exception], isal_zlib.error)
_STRIPE_BYTES = 2**18
_PAGE_LISTS = ("pages.jsonl", "extraPages.jsonl")
_PAGE_LIST = re.compile(rb'\s*\{[^\n]*"json-pages-')  # the first line of Browsertrix's list
_OPENING_BYTES = 128

# Stands for the fingerprint of a web file about which no request has been made yet.
UNKNOWN_FINGERPRINT = "unasked"

_MAX_RATIO = 500  # Pages shrink 3 to 50 times, and gzip can reach 1,030.
PAGE_BYTES = 4 * MAX_CHARACTERS + 4  # enough to see that a page is too long, in any encoding
MAGIC_BYTES = 10
TOO_COMPRESSED = (
    f"it inflates to over {_MAX_RATIO} times its size, as a decompression bomb does; "
    "if it is sound, give it uncompressed"
)
_FREE_BYTES = 32 * 2**20  # to which any file may grow
_STEP_BYTES = 2**16

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": igzip.open,
    # pzstd starts with a frame that is to be skipped.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_WARC_DICTIONARY = b"\x5d\x2a\x4d\x18"


@dataclass(frozen=True)
class SourceFile:
    """A file to be read, with what is needed to share it out and to notice that it has changed."""

    path: str  # the address without its query, as it may be shown and stored
    format: Format
    size: int
    fingerprint: str
    is_compressed: bool
    has_ranges: bool = True  # False if its server gives it only whole
    query: str = field(default="", repr=False)  # of a URL, where it may be a signature
    id_prefix: str = ""

    @property
    def address(self) -> str:
        return self.path + self.query

    @property
    def is_seekable(self) -> bool:
        """Whether a reader can find the first record after any byte."""
        return self.format == "parquet" or (self.format == "jsonl" and not self.is_compressed)

    def at(self, position: int) -> Origin:
        return Origin(self.path, self.fingerprint, position)


class RecordSieve(Protocol):
    """Tells a reader which records the caller has already, so that it yields nothing for them.

    A reader asks just before it parses, and gives all that the page would be made of.
    """

    def unknown(self, positions: Sequence[int], records: Iterable[bytes | memoryview]) -> Array:
        """Mark those of a block's records that must be parsed."""

    def knows_each(self, positions: Sequence[int], records: Iterable[object]) -> list[bool]:
        """Mark those records, of any plain Python values, that need no parsing."""


@dataclass(frozen=True)
class FilePiece:
    """One of `count` shares of a file's records, which together hold each record once."""

    file: SourceFile
    index: int = 0
    count: int = 1
    after: int = -1  # records up to this position have been read before
    sieve: RecordSieve | None = field(default=None, repr=False, compare=False)

    def knows(self, position: int, record: object) -> bool:
        return self.knows_each([position], [record])[0]

    def knows_each(self, positions: Sequence[int], records: Iterable[object]) -> list[bool]:
        return self.sieve.knows_each(positions, records) if self.sieve else [False] * len(positions)

    @property
    def span(self) -> range:
        """The bytes in which the piece's records start, in a file that is seekable."""
        start, stop = (self.file.size * edge // self.count for edge in (self.index, self.index + 1))
        return range(start, stop)

    def takes(self, position: int) -> bool:
        """Whether a record is its own and unread, in a file that is read from the start."""
        return position > self.after and self.owns(position)

    def owns(self, offset: int) -> bool:
        """Whether this offset of a file that is read from the start lies in one of its stripes.

        Every piece decompresses the whole file, and parses only its own stripes. Decompressing is
        tens of times faster than parsing, so a few workers can share one compressed file.
        """
        return offset // _STRIPE_BYTES % self.count == self.index


def format_of(name: str) -> Format | None:
    """Tell the format from a file's name, or return None."""
    # wget names a file after its URL, query and all. Told to, it adds .html to those of pages.
    format = _SUFFIXES.get(suffix_of(name))
    if "?" not in name or format == "html" or is_web(name):
        return format
    folder, _, own = name.rpartition("/")
    return _SUFFIXES.get(suffix_of(f"{folder}/{own.partition('?')[0]}"))


def hash_file_name(address: str) -> int:
    """Hash the part of an address that stays when the file is moved or compressed."""
    return hash64(without_compression(name_of(address)))


@lru_cache(maxsize=8)
def suffix_of(name: str) -> str:
    """Return the suffix in lower case, and without that of any compression."""
    bare = re.sub(r"(?<=\.tar)\.(bz2|xz)$", "", without_compression(shown(name)).lower())
    return "".join(bare.rpartition(".")[1:])


def without_compression(name: str) -> str:
    return re.sub(r"(?i)\.(gz|zstd?)$", "", name)


def file_status(address: str) -> FileStatus:
    with explain_read_errors(address):
        if is_remote(address):
            return remote.status(address)
        status = os.stat(address)  # noqa: PTH116  (a Path for each document is slow)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{address} is not a regular file, and workers cannot share a stream.")
    fingerprint = f"{status.st_size}-{status.st_mtime_ns}"
    # A time in whole seconds was set by an archive, a download or a build, which can give two
    # versions the same one. No program can set the time at which the inode changed.
    if status.st_mtime_ns % 10**9 == 0:
        fingerprint += f"@{status.st_ctime_ns}"
    return FileStatus(status.st_size, fingerprint)


def status_if_readable(address: str) -> FileStatus:
    """Like `file_status`, but a broken link in a folder is left to become a rejected record."""
    if is_remote(address):
        return file_status(address)
    with suppress(InputError):
        return file_status(address)
    return FileStatus(0, "unreadable")


def size_and_time(fingerprint: str) -> str:
    """Return the part of a fingerprint that stays when a file is moved or mounted elsewhere."""
    return fingerprint.partition("@")[0]


def describe_file(address: str, format: Format, status: FileStatus | None = None) -> SourceFile:
    """Find a file's status, and whether it is compressed or a page list."""
    path, status = shown(address), status or file_status(address)
    is_compressed = without_compression(path) != path or not status.has_ranges
    # A look at a remote file costs requests, and only for JSON Lines does it change the plan.
    has_list_name = format == "jsonl" and name_of(path) in _PAGE_LISTS
    may_be_list = has_list_name and status.fingerprint != UNKNOWN_FINGERPRINT
    if not is_remote(address) or (format == "jsonl" and not is_compressed) or may_be_list:
        with open_raw(address, buffered=False) as stream:
            magic = stream.read(_OPENING_BYTES)
        format = "page_list" if format == "jsonl" and _PAGE_LIST.match(magic) else format
        # UTF-16 is recoded as it is read, and so can no more be entered in the middle than gzip.
        is_compressed = starts_compressed(magic) or is_utf16(magic)
        is_compressed |= not status.has_ranges
    size, fingerprint, query = status.size, status.fingerprint, address[len(path) :]
    return SourceFile(path, format, size, fingerprint, is_compressed, status.has_ranges, query)


@contextmanager
def open_raw(
    address: str, *, buffered: bool = True, is_streamed: bool = False
) -> Iterator[BinaryIO]:
    """Open a file at any address for its bytes as they are."""
    with explain_read_errors(address):
        if is_remote(address):
            with remote.open_remote(address, 2**23 * buffered, is_streamed=is_streamed) as stream:
                yield stream
        else:
            with Path(address).open("rb", buffering=2**20 if buffered else 0) as stream:
                yield stream


@contextmanager
def open_decompressed(address: str) -> Iterator[BinaryIO]:
    """Open a file for its uncompressed bytes."""
    with open_raw(address, is_streamed=True) as stream:
        yield decompress(stream)


@contextmanager
def open_zip(address: str) -> Iterator[zipfile.ZipFile]:
    with explain_archive_errors(address), open_raw(address) as raw, zipfile.ZipFile(raw) as archive:
        yield archive


@contextmanager
def explain_read_errors(path: str) -> Iterator[None]:
    """Turn any error from reading a file into an InputError that names the file."""
    try:
        yield
    except EOFError:
        raise InputError(
            f"{shown(path)} is truncated: it ends in the middle of its data."
        ) from None
    except (OSError, _InflateError, lzma.LZMAError, pa.ArrowException, DecompressionError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {shown(path)}: {reason.rstrip('.')}.") from None


@contextmanager
def explain_archive_errors(path: str) -> Iterator[None]:
    """Like `explain_read_errors`, and also for the damage that `tarfile` and `zipfile` find."""
    try:
        with explain_read_errors(path):
            yield
    except _ARCHIVE_DAMAGE as error:
        raise InputError(f"{shown(path)} is truncated or damaged: {error}.") from None


class DecompressionError(Exception):
    """Why a file will not be decompressed. It is no OSError, which parsers take for damage."""


def starts_compressed(head: bytes) -> bool:
    return _decompressor(head) is not None


def file_is_bomb(stored: int, size: int) -> bool:
    return size > max(_FREE_BYTES, _MAX_RATIO * stored)


def page_is_bomb(stored: int, size: int) -> bool:
    return size > max(MAX_CHARACTERS, _MAX_RATIO * stored)


def decompress(stream: IO[bytes]) -> BinaryIO:
    """Decompress a stream that has `peek`. Its first bytes decide, since names can be wrong."""
    head = cast(io.BufferedReader, stream).peek(MAGIC_BYTES)
    if head.startswith(_WARC_DICTIONARY):
        raise DecompressionError(
            "it is zstd with a dictionary; convert it to .warc.gz, or to plain zstd"
        )
    if (opener := _decompressor(head)) is None:
        return cast(BinaryIO, stream)
    return io.BufferedReader(_Decompressed(MeteredStream(stream, _STEP_BYTES), opener), 2**20)


class MeteredStream(ReadOnlyStream):
    """Counts what is read of a stream, and lets no reader run more than `step` bytes ahead."""

    def __init__(self, stream: IO[bytes], step: int) -> None:
        self._stream, self._step, self.count = stream, step, 0

    def read(self, size: int = -1) -> bytes:
        content = self._stream.read(self._step if size < 0 else min(size, self._step))
        self.count += len(content)
        return content

    def _next(self, count: int) -> bytes:
        return self.read(count)


class _Decompressed(ReadOnlyStream):
    def __init__(self, source: MeteredStream, opener: Callable[[Any], Any]) -> None:
        self._source, self._stream, self._size = source, opener(source), 0

    def tell(self) -> int:
        return self._size

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._size += size
        if file_is_bomb(self._source.count, self._size):
            raise DecompressionError(TOO_COMPRESSED)
        return size


def _decompressor(head: bytes) -> Callable[[Any], Any] | None:
    return next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None)
