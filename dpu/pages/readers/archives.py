"""Tar and zip archives of HTML or text files. A page's id is its path in the archive."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Self

from dpu.errors import InputError
from dpu.pages.page import Origin, Outcome, Rejected, Skipped
from dpu.pages.readers.documents import page_in
from dpu.pages.readers.files import Piece, format_of, inflated, open_plain, open_raw, reading

# A member's path, its position, and how to open it. None if it is no regular file.
_Member = tuple[str, int, Callable[[], IO[bytes] | None]]


def read(piece: Piece) -> Iterator[Outcome]:
    file = piece.file
    with _damage_named(file.path):
        for path, position, open_member in (_zip if file.format == "zip" else _tar)(file.address):
            if piece.takes(position):
                yield _outcome(path.removeprefix("./"), open_member, file.at(position))


def _outcome(path: str, open_member: Callable[[], IO[bytes] | None], origin: Origin) -> Outcome:
    if any(part.startswith((".", "__MACOSX")) for part in path.split("/")):
        return Skipped("hidden_file")
    format = format_of(path)
    if format in ("jsonl", "parquet", "warc", "arc") and not path.endswith(".json"):
        return Rejected(origin, "nested_source", f"{path} must be unpacked to be read")
    if format not in ("html", "text"):
        return Skipped("not_html_or_text")
    try:
        member = open_member()
    except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
        return Rejected(origin, "unreadable_file", f"{path}: {error}")
    if member is None:
        return Skipped("link")
    with member:
        return page_in(inflated(member), path, origin)


def _zip(path: str) -> Iterator[_Member]:
    with open_raw(path) as stream, zipfile.ZipFile(stream) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.header_offset):
            if not entry.is_dir():
                name = entry.filename.replace("\\", "/")
                yield name, entry.header_offset, partial(archive.open, entry)


class _WholeHeader(tarfile.TarInfo):
    """`tarfile` takes a header that is cut off or damaged for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tarfile_: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


def _tar(path: str) -> Iterator[_Member]:
    with open_plain(path) as stream:
        with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_WholeHeader) as archive:
            while (entry := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                if not entry.isdir():
                    opener = partial(archive.extractfile, entry) if entry.isfile() else type(None)
                    yield entry.name, entry.offset, opener
        while stream.read(2**20):  # The checksum of a compressed file is at its very end.
            pass


@contextmanager
def _damage_named(path: str) -> Iterator[None]:
    try:
        with reading(path):
            yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is truncated or damaged: {error}.") from None
