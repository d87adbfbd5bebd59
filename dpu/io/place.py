"""Where dpu stores things: a folder of objects, on disk or in a bucket."""

import errno
import fcntl
import operator
import os
import random
import re
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import pyarrow as pa
from obstore.exceptions import AlreadyExistsError, PreconditionError
from obstore.store import LocalStore, ObjectStore

from dpu.errors import DpuError, InputError, StorageError
from dpu.io import object_store, remote
from dpu.io.addresses import (
    PathLike,
    absolute,
    bucket_and_key,
    is_hub,
    is_remote,
    is_web,
    name_of,
    parent_of,
    shown,
)
from dpu.io.object_file import ObjectFile
from dpu.io.object_store import request, store_at
from dpu.io.overlap import overlap

Item = TypeVar("Item")
Result = TypeVar("Result")

DATED_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")
DRAFT = re.compile(r"\.dpu-[0-9a-f]{16}")  # the name of a file that is still being written
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_WRITER = "dpuwrite"  # an object's metadata, by which a `compare_and_swap` knows its own write
_SWAPS, SWAP_WAIT = 14, 0.05  # about half a minute in all
_KEYS_PER_DELETE = 1000
_FOOTER_BYTES = 2**16  # Parquet and Arrow files are read from their ends.


def unique_name() -> str:
    return uuid.uuid4().hex[:16]


def dated_name() -> str:
    """Make a unique name that sorts by time."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%dT%H%M%SZ}-{now.microsecond // 4000:02x}{unique_name()[:6]}"


@dataclass(frozen=True)
class Place(ABC):
    """A folder of objects. Each of them appears whole or not at all.

    It is only an address, so that it can go to a task. Reading a missing object raises
    FileNotFoundError. The defaults suit a store without folders whose writes are durable.
    """

    address: str
    has_latency: ClassVar[bool] = False  # whether each request waits for a server

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.address.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return name_of(self.address)

    @property
    def parent(self) -> Self:
        return type(self)(parent_of(self.address))

    def contains(self, other: "Place") -> bool:
        return f"{other}/".startswith(f"{self.address.rstrip('/')}/")

    def path_to(self, inner: "Place") -> str:
        return inner.address.removeprefix(self.address).lstrip("/")

    def read_if_there(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def exists(self) -> bool:
        """Whether an object or a folder is here."""
        return next(self.sizes(), None) is not None

    def for_each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Make a request for each item. They overlap where each has to wait for a server."""
        return overlap(request, items) if self.has_latency else list(map(request, items))

    def together(self, *requests: Callable[[], Any]) -> list[Any]:
        """Make requests that do not depend on each other, and return their results."""
        return self.for_each(operator.call, requests)

    def create(self, name: str, buffers: Sequence[Any]) -> None:
        """Write a new object that may be seen in part, so only where nobody looks yet."""
        self.write(name, b"".join(buffers))

    def commit(self, name: str, *parts: bytes | memoryview) -> None:
        """Write the parts end to end, so that not even a power cut leaves only some of them."""
        self.write(name, b"".join(parts))

    def make_folder(self) -> AbstractContextManager[None]:
        """Make the folder for a block. If that fails, remove the new folders that are empty."""
        return nullcontext()

    @abstractmethod
    def has(self, name: str) -> bool:
        """Whether there is an object of this name."""

    @abstractmethod
    def names(self) -> list[str]:
        """List the objects and folders directly inside, sorted."""

    @abstractmethod
    def sizes(self) -> Iterator[int]:
        """Yield the size of the object that is here, or of each below."""

    @abstractmethod
    def objects(self) -> ObjectStore:
        """Return the same place as an obstore client, for zarr."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def read_into(self, name: str, buffers: Sequence[Any]) -> int:
        """Fill the buffers in turn, and return the object's size, whatever theirs is."""

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[Any]:
        """Open an object so that Arrow can read a part of it."""

    @abstractmethod
    def write(self, name: str, content: bytes | memoryview) -> None: ...

    @abstractmethod
    def sync(self, name: str | None = None) -> None:
        """Make one object, or all below this place, outlast a power cut."""

    @abstractmethod
    def compare_and_swap(self, name: str, content: bytes, expected: bytes | None) -> None:
        """Commit only if the object holds what is `expected`, or for None does not exist.

        Otherwise raise FileExistsError. Of writers that expect the same, only one succeeds.
        """

    def delete(self, name: str) -> None:
        """Remove one object, if it is there."""
        (self / name).remove()

    @abstractmethod
    def remove(self) -> None:
        """Remove the object that is here, or all below."""

    @abstractmethod
    def write_obstacle(self) -> str | None:
        """Say why nothing can be written here, if that shows without trying."""


class Folder(Place):
    """A place on a file system."""

    @property
    def path(self) -> Path:
        return Path(self.address)

    def exists(self) -> bool:
        return self.path.exists()

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def names(self) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path.iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def sizes(self) -> Iterator[int]:
        files = (path for path in (self.path, *self.path.rglob("*")) if path.is_file())
        return (path.stat().st_size for path in files)

    def objects(self) -> LocalStore:
        if not self.path.is_dir():
            raise FileNotFoundError(f"{self} is missing")
        return LocalStore(self.path)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def read_into(self, name: str, buffers: Sequence[Any]) -> int:
        with (self.path / name).open("rb") as file:
            return sum(map(file.readinto, buffers)) + len(file.read())

    def create(self, name: str, buffers: Sequence[Any]) -> None:
        try:
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(buffers)
        except OSError as error:
            raise StorageError(f"Cannot write {self / name}: {error.strerror}.") from None

    def open(self, name: str) -> AbstractContextManager[Any]:
        file: AbstractContextManager[Any] = pa.OSFile(str(self / name))
        return file

    def write(self, name: str, content: bytes | memoryview) -> None:
        with self._draft(name, content) as draft:
            draft.replace(self.path / name)

    def commit(self, name: str, *parts: bytes | memoryview) -> None:
        with self._draft(name, *parts) as draft:
            _flush(draft)
            draft.replace(self.path / name)
        self.sync(name)

    def compare_and_swap(self, name: str, content: bytes, expected: bytes | None) -> None:
        path = self.path / name
        with self._draft(name, content) as draft:
            _flush(draft)
            if expected is None:
                path.hardlink_to(draft)
            else:
                with _lock_exclusively(path):
                    # Read by name, since the file that was locked may have been replaced meanwhile.
                    if self.read_if_there(name) != expected:
                        raise FileExistsError(path)
                    draft.replace(path)
        self.sync(name)

    def sync(self, name: str | None = None) -> None:
        """Flush the folders that lead here too, or a commit could outlast the data it names."""
        inside = [self.path / name] if name else list(self.path.rglob("*"))
        for path in (*inside, self.path, *list(self.path.parents)[:3]):
            with suppress(PermissionError):  # A folder that we cannot read is not one that we made.
                _flush(path)

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                self.path.unlink()

    def write_obstacle(self) -> str | None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            return f"{nearest} is a file"
        can_write = os.access(nearest, os.W_OK | os.X_OK)
        return None if can_write else f"no permission to write in {nearest}"

    @contextmanager
    def make_folder(self) -> Iterator[None]:
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            yield
        except BaseException:
            for path in made:
                with suppress(OSError):  # It is not empty, or is gone.
                    path.rmdir()
            raise

    @contextmanager
    def _draft(self, name: str, *parts: bytes | memoryview) -> Iterator[Path]:
        draft = (self.path / name).with_name(f".dpu-{unique_name()}")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.writelines(parts)
            yield draft
        except OSError as error:
            if isinstance(error, FileExistsError) and draft.exists():  # Another writer won.
                raise
            raise DpuError(f"Cannot write {self / name}: {error.strerror}.") from None
        finally:
            with suppress(OSError):
                draft.unlink()


class Bucket(Place):
    """A place in a bucket. Its folders are only prefixes, and whatever is written is durable."""

    has_latency = True

    def has(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(object_store.status(str(self / name)))
        return False

    def names(self) -> list[str]:
        folders, objects = object_store.children(self.address)
        return sorted({*folders, *objects})

    def sizes(self) -> Iterator[int]:
        return (size for _, size in self._keys_and_sizes())

    def objects(self) -> ObjectStore:
        return store_at(self.address)

    def read(self, name: str) -> bytes:
        return bytes(self._get(name))

    def read_into(self, name: str, buffers: Sequence[Any]) -> int:
        rest = content = self._get(name)
        for buffer in buffers:
            memoryview(buffer)[: len(rest)] = rest[: len(buffer)]
            rest = rest[len(buffer) :]
        return len(content)

    def open(self, name: str) -> AbstractContextManager[Any]:
        return remote.as_file(ObjectFile(str(self / name), slice(-_FOOTER_BYTES, None)))

    def write(self, name: str, content: bytes | memoryview) -> None:
        is_large = len(content) > 2**30
        self._put(name, lambda store, key: store.put(key, content, use_multipart=is_large))

    def sync(self, name: str | None = None) -> None:
        pass

    def compare_and_swap(self, name: str, content: bytes, expected: bytes | None) -> None:
        """Look before each try: if an answer is lost, the retry loses to our own write."""
        mark = {_WRITER: unique_name()}

        def put(store: ObjectStore, key: str) -> None:
            for attempt in range(_SWAPS):
                # S3 answers 409 for as long as another write to the key is under way.
                time.sleep(attempt and SWAP_WAIT * 1.6**attempt * random.uniform(0.5, 1))
                current: bytes | None = None
                mode: Any = "create"
                with suppress(FileNotFoundError):
                    found = store.get(key)
                    if found.attributes.get(_WRITER) == mark[_WRITER]:
                        return
                    # S3 and Azure go by the first, and GCS by the second.
                    mode = {k: v for k, v in found.meta.items() if k in ("e_tag", "version") and v}
                    current = bytes(found.bytes())
                if current != expected:
                    raise FileExistsError
                with suppress(AlreadyExistsError, PreconditionError):
                    store.put(key, content, mode=mode, attributes=mark, use_multipart=False)
                    return
            raise StorageError(f"Cannot write {self / name}: the server refuses a true condition.")

        self._put(name, put)

    def delete(self, name: str) -> None:
        self._delete([bucket_and_key(str(self / name))[1]])

    def remove(self) -> None:
        top, folders = len(bucket_and_key(self.address)[1]), set[str]()

        def keys_and_then_folders() -> Iterator[str]:
            for key, _ in self._keys_and_sizes():
                if self.address.startswith("s3"):  # SeaweedFS would go on listing them.
                    folders.update(key[:at] for at in range(top, len(key)) if key[at] == "/")
                yield key
            yield from sorted(folders, reverse=True)

        keys = keys_and_then_folders()
        while batch := list(islice(keys, _KEYS_PER_DELETE)):
            self._delete(batch)
        if folders and object_store.children(self.address)[0]:
            self._prune()

    def write_obstacle(self) -> None:
        """Raise for a missing bucket, which some servers would create, however mistyped."""
        (self / unique_name()).names()

    def _get(self, name: str) -> memoryview:
        content = request(str(self / name), lambda store, key: memoryview(store.get(key).bytes()))
        if not content:
            object_store.status(str(self / name))  # SeaweedFS reads a folder as an empty object.
        return content

    def _keys_and_sizes(self) -> Iterator[tuple[str, int]]:
        key, below = bucket_and_key(self.address)[1], object_store.walk(self.address)

        def own() -> list[tuple[str, int]]:
            with suppress(FileNotFoundError):
                return [(key, object_store.status(self.address).size)] if key else []
            return []

        def begin_listing() -> list[Any] | StorageError:
            try:
                return list(islice(below, 1))
            except StorageError as error:  # An object exists even for those who may not list.
                return error

        here, first = self.together(own, begin_listing)
        yield from here
        if isinstance(first, StorageError):
            raise first
        for relative, status in chain(first, below):
            if object_store.is_readable(relative):
                yield f"{key}/{relative}".lstrip("/"), status.size

    def _prune(self) -> None:
        """Delete empty folders, which are in no key and would keep their parents listed."""
        for name in object_store.children(self.address)[0]:
            (self / name)._prune()
        self._delete([bucket_and_key(self.address)[1]])

    def _delete(self, keys: list[str]) -> None:
        try:
            request(self.address, lambda store, _: store.delete(keys))
        except FileNotFoundError:  # GCS and Azure stop at a key that is gone already.
            for key in keys if len(keys) > 1 else ():
                self._delete([key])

    def _put(self, name: str, action: Callable[[ObjectStore, str], object]) -> None:
        with suppress(FileNotFoundError):
            request(str(self / name), action)
            return
        raise StorageError(f"Cannot write {self / name}: there is no such bucket.")


def place_at(address: PathLike | Place) -> Place:
    """Return the folder or the bucket that an address names."""
    if isinstance(address, Place):
        return address
    text = absolute(address)
    if re.search("[\ud800-\udfff]", text):
        raise InputError(f"{os.fsencode(text)!r} is not valid text in this locale; rename it.")
    if is_web(text) or is_hub(text):
        raise InputError(f"dpu stores nothing at {shown(text)}; give a path or a bucket.")
    return Bucket(text) if is_remote(text) else Folder(text)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems, such as CIFS, cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


@contextmanager
def _lock_exclusively(path: Path) -> Iterator[None]:
    try:
        # NFS locks only what is open for writing. Another user's file may be only readable.
        file = path.open("r+b" if os.access(path, os.W_OK) else "rb")
    except FileNotFoundError:
        raise FileExistsError(path) from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_FLOCK:  # Some cluster file systems are mounted without.
                raise
        yield
