"""A place in a bucket. Its folders are only prefixes, and what is written is durable."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import islice
from typing import Any

from obstore.store import ObjectStore

from dpu.errors import InputError
from dpu.remote import buckets, files
from dpu.store.place import Place


class Bucket(Place):
    def exists(self) -> bool:
        return next(self.sizes(), None) is not None

    def has(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(buckets.status(str(self / name)))
        return False

    def names(self) -> list[str]:
        store, key = buckets.opened(self.address)
        with suppress(FileNotFoundError), buckets.reaching(self.address):
            found = store.list_with_delimiter(key or None)
            paths = {*found["common_prefixes"], *(meta["path"] for meta in found["objects"])}
            return sorted(path.rpartition("/")[2] for path in paths - {key})
        return []

    def sizes(self) -> Iterator[int]:
        return (size for _, size in self._below())

    def objects(self, *, create: bool = False) -> ObjectStore:
        return buckets.store_at(self.address)

    def read(self, name: str) -> bytes:
        store, key = buckets.opened(str(self / name))
        with buckets.reaching(str(self / name)):
            return bytes(store.get(key).bytes())

    def open(self, name: str) -> AbstractContextManager[Any]:
        return files.opened(str(self / name), buffer=0)

    def write(self, name: str, content: bytes) -> None:
        with self._writing(name) as (store, key):
            store.put(key, content, use_multipart=len(content) > 2**30)

    commit = write

    def sync(self, name: str | None = None) -> None:
        pass

    def swap(self, name: str, content: bytes, expected: bytes | None) -> None:
        try:
            with self._writing(name) as (store, key):
                mode: Any = "create"
                if expected is not None:
                    try:
                        found = store.get(key)
                    except FileNotFoundError:
                        raise FileExistsError(name) from None
                    mode = {k: v for k, v in found.meta.items() if k in ("e_tag", "version") and v}
                    if bytes(found.bytes()) != expected:
                        raise FileExistsError(name)
                store.put(key, content, mode=mode, use_multipart=False)
        except FileExistsError:
            # If the answer to a write was lost, its retry has lost to that very write.
            if self.read_if_there(name) != content:
                raise

    def remove(self) -> None:
        store, keys = buckets.opened(self.address)[0], (key for key, _ in self._below())
        while batch := list(islice(keys, 1000)):
            with suppress(FileNotFoundError), buckets.reaching(self.address):
                store.delete(batch)

    def obstacle(self) -> None:
        return None

    def making(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _below(self) -> Iterator[tuple[str, int]]:
        key = buckets.opened(self.address)[1]
        with suppress(FileNotFoundError):
            if key:
                yield key, buckets.status(self.address).size
        with suppress(FileNotFoundError):
            for relative, status in buckets.walk(self.address):
                yield f"{key}/{relative}".lstrip("/"), status.size

    @contextmanager
    def _writing(self, name: str) -> Iterator[tuple[ObjectStore, str]]:
        try:
            with buckets.reaching(str(self / name)):
                yield buckets.opened(str(self / name))
        except FileNotFoundError:
            raise InputError(f"Cannot write {self / name}: there is no such bucket.") from None
