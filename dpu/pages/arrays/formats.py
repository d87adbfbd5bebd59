"""Which files hold arrays, and opening them whatever their compression."""

import bz2
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Literal, TypeAlias, cast

from dpu.addresses import name_of, shown
from dpu.errors import InputError
from dpu.pages.readers.files import open_plain, status_of

Format: TypeAlias = Literal["npy", "npz", "libsvm", "zarr"]

_SUFFIXES: dict[str, Format] = {
    "npy": "npy",
    "npz": "npz",
    "zarr": "zarr",
    **dict.fromkeys(("svm", "libsvm", "svmlight"), "libsvm"),
}
_COMPRESSION = re.compile(r"(?i)\.(gz|zstd?|bz2|xz)$")
_LIBSVM_LINE = re.compile(
    rb"(\xef\xbb\xbf)?(#.*\n|\r?\n)*[-+\d.,eE]*[ \t]+(qid:\d+[ \t]+)?\d+:[-+.\d]"
)


def format_by_name(address: str) -> Format | None:
    stem, _, suffix = _COMPRESSION.sub("", name_of(address)).rpartition(".")
    return _SUFFIXES.get(suffix.lower()) if stem else None


def stem_of(address: str) -> str:
    name = _COMPRESSION.sub("", name_of(address))
    return name.rpartition(".")[0] if format_by_name(address) else name


def starts_like_libsvm(address: str) -> bool:
    """The format has no suffix of its own, and its best-known files have none at all."""
    with suppress(InputError):
        status_of(address)  # Opening a pipe would wait for ever.
        with open_inflated(address) as stream:
            return bool(_LIBSVM_LINE.match(stream.read(4096)))
    return False


def is_plain(start: bytes) -> bool:
    return not start.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zX"))


@contextmanager
def open_inflated(address: str) -> Iterator[BinaryIO]:
    """`open_plain`, and also bzip2 and xz, in which LIBSVM data sets are published."""
    with open_plain(address) as stream:
        start = stream.peek(4)  # type: ignore[attr-defined]
        opener = {b"BZh": bz2.open, b"\xfd7z": lzma.open}.get(start[:3])
        try:
            yield cast(BinaryIO, opener(stream)) if opener else stream  # type: ignore[operator]
        except lzma.LZMAError as error:
            raise InputError(f"Cannot read {shown(address)}: {error}.") from None
