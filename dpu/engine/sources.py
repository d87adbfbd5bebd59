"""From what a user names to the files that it holds now."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import starmap

import pyarrow as pa
import xxhash

from dpu.addresses import is_remote, joined, parent_of, shown
from dpu.engine import walking
from dpu.engine.roots import DOCUMENTS, FORMATS, WAT, OneFile, PathList, Root, Tree, check_format
from dpu.errors import InputError
from dpu.pages import encodings
from dpu.pages.page import key_of, utf8
from dpu.pages.readers.documents import address_in
from dpu.pages.readers.files import SourceFile, describe, format_of, open_plain, open_raw, status_of
from dpu.remote.stream import UNVERSIONED, Status
from dpu.store.place import unique_name
from dpu.store.scratch import Scratch

LISTING_BYTES = 4 * 2**20
FILE_COST = 4096  # opening a file, in bytes parsed
_REQUESTS = 16
_MAIN = ("jsonl", "parquet", "warc", "arc", "html")
# Beside pages these are mostly downloads, lists and notes. So a folder gives the first of these
# kinds that it has, and only if it has none of the main ones.
_LESSER = (("tar", "zip"), ("csv",), ("text",))


@dataclass(frozen=True)
class Listing:
    """Some documents of a folder. Their names wait in scratch space, since each one is a row."""

    folder: str
    name: str  # of a table of `path`, `origin` and `cost`
    size: int
    source: str = ""  # the manifest's key and fingerprint for the whole folder
    fingerprint: str = ""
    index: int = 0
    after: int = -1  # documents up to this one have been read before

    def paths(self, scratch: Scratch) -> list[str]:
        return list(map(os.fsdecode, scratch.read(self.name, 0)["path"].to_pylist()))


@dataclass
class Found:
    root: Root
    files: list[SourceFile] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    documents_fingerprint: int = 0  # of all the listed files, in any order
    other_files: int = 0


def source_key(source: str | Root) -> str:
    """As a manifest and a segment store it."""
    return utf8(str(source)).decode()


def origin_key(address: str, fingerprint: str) -> int:
    """Stands for one state of one file."""
    return key_of(f"{source_key(address)}\0{fingerprint}")


def find(root: Root, scratch: Scratch | None) -> Found:
    """The files of one root. Without scratch space, the documents' names are not kept."""
    if scratch:
        scratch.check_open()
    if isinstance(root, OneFile):
        return Found(root, [_described(root.address)])
    if isinstance(root, PathList):
        return Found(root, _all_described(dict.fromkeys(_listed(root))))
    for formats in (_MAIN, *_LESSER):
        found = _find(root, formats, scratch)
        if found.files or found.listings:
            return found
    if any(format_of(relative) == "wat" for relative, _ in _files(root)):
        raise InputError(f"{root} has only {WAT}.")
    hint = "; to read .json files, name them, as in '*.json'" if found.other_files else ""
    raise InputError(f"{root} has no {FORMATS} file{hint}.")


def may_hold(root: Root, address: str) -> bool:
    """Whether this file would be read as one of the root's."""
    if not isinstance(root, Tree):
        return root.address == address
    relative = address.removeprefix(address_in(root.folder, ""))
    if root.only or relative == address or not walking.fits(relative, root.pattern):
        return False
    for formats in (_MAIN, *_LESSER):
        if root.wants(relative, formats):
            return True
        if any(root.wants(other, formats) for other, _ in _files(root)):
            break
    return False


def _all_described(statuses: Mapping[str, Status | None]) -> list[SourceFile]:
    if not any(map(is_remote, statuses)):
        return list(starmap(_described, statuses.items()))
    with ThreadPoolExecutor(_REQUESTS) as threads:
        return list(threads.map(_described, statuses, statuses.values()))


def _described(address: str, status: Status | None = None) -> SourceFile:
    check_format(address)
    format = format_of(address)
    if format is None or format in DOCUMENTS:
        raise InputError(f"{shown(address)} is one page; a list of paths names files of many.")
    status = status or status_of(address)
    if format == "parquet" and not status.size:
        # A server need not say the size, and row groups are shared out by it.
        with open_raw(address) as stream:
            status = replace(status, size=stream.seek(0, os.SEEK_END))
    if is_remote(address) and status.size < LISTING_BYTES:
        # It is not worth splitting, so no request need find out whether it can be.
        status = replace(status, has_ranges=False)
    return describe(address, format, status)


def _listed(paths: PathList) -> list[str]:
    with open_plain(paths.address) as stream:
        lines = [line.strip() for line in encodings.decode(stream.read()).splitlines()]
    if not (lines := [line for line in lines if line and not line.startswith("#")]):
        raise InputError(f"{paths} names no file.")
    base = _base_of(paths, lines[0])
    addresses = [joined(base, line) for line in lines]
    if is_remote(base) and not all(map(is_remote, addresses)):
        raise InputError(f"{paths} lists remote files, and so may not name files of this machine.")
    return addresses


def _base_of(paths: PathList, line: str) -> str:
    """Common Crawl keeps a list below the folder that its lines start with."""
    folder = parent_of(paths.address)
    above = f"{folder}/".rpartition(f"/{line.partition('/')[0]}/")[0]
    guesses = [above, folder] if above and is_remote(above) == is_remote(folder) else [folder]
    errors = []
    for base in [paths.base] if paths.base else guesses:
        try:
            status_of(joined(base, line))
        except InputError as error:
            errors.append(error)
        else:
            return base
    raise InputError(
        f"{errors[0]} It is listed in {paths}; --list-base says what its lines are relative to, "
        "such as s3://commoncrawl."
    )


def _files(tree: Tree) -> Iterator[tuple[str, Status | None]]:
    if tree.only:
        return ((relative, None) for relative in tree.only)
    return walking.files(tree.folder, tree.pattern)


def _find(tree: Tree, formats: Sequence[str], scratch: Scratch | None) -> Found:
    found = Found(tree)
    waiting: list[tuple[bytes, int, int]] = []
    files: dict[str, Status | None] = {}
    size = 0
    for relative, status in _files(tree):
        address = address_in(tree.folder, relative)
        if not tree.wants(relative, formats):
            found.other_files += 1
        elif format_of(relative) not in DOCUMENTS:
            files[address] = status
        else:
            status, path = status or _status_if_readable(address), os.fsencode(relative)
            mark = path + b"\0" + (fingerprint := lasting(status.fingerprint)).encode()
            found.documents_fingerprint ^= xxhash.xxh3_64_intdigest(mark)
            waiting.append((path, origin_key(address, fingerprint), status.size + FILE_COST))
            if (size := size + status.size + FILE_COST) >= LISTING_BYTES:
                found.listings.append(_listing(tree, waiting, size, scratch))
                waiting, size = [], 0
    if waiting:
        found.listings.append(_listing(tree, waiting, size, scratch))
    found.files = _all_described(files)
    return found


def lasting(fingerprint: str) -> str:
    """The fingerprint, or a new one each time for a file that could have changed unseen."""
    return unique_name() if fingerprint.endswith(UNVERSIONED) else fingerprint


def _status_if_readable(address: str) -> Status:
    """One broken link in a folder is a rejected record, not a failed ingest."""
    if is_remote(address):
        return status_of(address)
    with suppress(InputError):
        return status_of(address)
    return Status(0, "unreadable")


def _listing(
    tree: Tree, rows: list[tuple[bytes, int, int]], size: int, scratch: Scratch | None
) -> Listing:
    name = f"listing-{unique_name()}"
    if scratch:
        paths, origins, costs = zip(*rows, strict=True)
        columns = {"path": paths, "origin": pa.array(origins, pa.uint64()), "cost": costs}
        scratch.write(name, [pa.record_batch(columns)])
    return Listing(tree.folder, name, size)
