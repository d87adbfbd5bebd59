"""Commits a corpus, a model or a ranking atomically, and tells dpu's folders from others."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from dpu.errors import DpuError, InputError
from dpu.io.place import DATED_NAME, DRAFT, Place
from dpu.store.records import JsonRecord

CURRENT, LOCK, STATUS, METRICS = "current.json", "lock.json", "status.json", "metrics.prom"
BESIDE_RUNS = (CURRENT, LOCK, STATUS, METRICS)
_MARKER = "zarr.json"
_TOP_FILE_START = re.compile(rb'{\n "kind": "(ranking|lock|status)",\n "format"|# HELP dpu_')
_MANIFEST = re.compile(r"(\d{8})\.json")

Schema = TypeVar("Schema", bound=JsonRecord)


def kind_of(place: Place) -> str | None:
    """Return "corpus", "model" or "ranking" for one of dpu's folders, and otherwise None."""
    marked, has_current = place.together(partial(_marked_kind, place), partial(place.has, CURRENT))
    return marked or ("ranking" if has_current and (place / "runs").exists() else None)


def wrong_kind_error(place: Place, kind: str = "corpus, model or ranking") -> InputError:
    problem = f"is not a dpu {kind}" if place.exists() else "does not exist"
    return InputError(f"{place} {problem}.")


def require_kind(place: Place, kind: str) -> None:
    if _marked_kind(place) != kind:
        _require(place, kind_of(place), kind)


def check_writable(place: Place, kind: str) -> bool:
    """Refuse, before any work, a destination that cannot be written or is someone else's.

    Return whether it is new.
    """

    def check_obstacle() -> None:
        if obstacle := place.write_obstacle():
            raise InputError(f"Cannot write a {kind} to {place}: {obstacle}.")

    # A ranking adds only `runs` and a few files, so it may share a folder.
    has_others = _has_name_clash if kind == "ranking" else _has_foreign_files
    _, found, is_in_use = place.together(
        check_obstacle, partial(kind_of, place), partial(has_others, place)
    )
    if found is not None:
        _require(place, found, kind)
    elif is_in_use:
        raise InputError(f"{place} holds other files and is not a dpu {kind}; choose a new folder.")
    return found is None


@contextmanager
def claim(place: Place, kind: str) -> Iterator[None]:
    """Create `place` as a folder of this kind, and undo that if the block fails with it empty."""
    needs_marker = check_writable(place, kind) and kind != "ranking"
    with place.make_folder():
        try:
            if needs_marker:
                group = {"zarr_format": 3, "node_type": "group", "attributes": {"dpu": kind}}
                place.commit(_MARKER, json.dumps(group).encode())
            yield
        except BaseException:
            with suppress(DpuError, OSError):
                if needs_marker and place.names() == [_MARKER]:
                    place.delete(_MARKER)
            raise


@contextmanager
def staging(
    place: Place,
    kind: str,
    folder: str,
    keep_after: Callable[[BaseException], bool] = lambda _: False,
) -> Iterator[Place]:
    """Provide a folder inside `place`, to be committed by the block's last step.

    If the block fails, all that was made for it is removed, unless `keep_after(error)`.
    """
    staging_dir = place / folder
    with claim(place, kind), staging_dir.make_folder():
        try:
            yield staging_dir
        except BaseException as error:
            with suppress(DpuError, OSError):  # What stays is left to `gc`.
                # An interrupt can land just after the commit, and then the folder is in use.
                if not keep_after(error) and not _is_committed(place, staging_dir):
                    staging_dir.remove()
            raise


def versions(place: Place) -> list[int]:
    matches = map(_MANIFEST.fullmatch, (place / "manifests").names())
    return [int(match[1]) for match in matches if match]


def latest_version(place: Place) -> int:
    """Return the number of the newest manifest, or 0."""
    return max(versions(place), default=0)


def manifest_path(version: int) -> str:
    return f"manifests/{version:08d}.json"


def read_manifest(
    place: Place, schema: type[Schema], version: int | None = None
) -> tuple[int, Schema]:
    def read() -> tuple[int, Schema]:
        if number := version or latest_version(place):
            return number, schema.read(place, manifest_path(number))
        raise InputError(f"{place} is an empty {schema.kind}: nothing was ever committed to it.")

    found: tuple[int, Schema] = place.together(partial(require_kind, place, schema.kind), read)[1]
    return found


def commit(place: Place, version: int, manifest: JsonRecord) -> None:
    """Create manifest number `version`. Of two writers that started from one version, one loses."""
    with suppress(FileExistsError):
        if latest_version(place) < version:  # `gc` frees the numbers of old versions.
            folder, _, name = manifest_path(version).partition("/")
            (place / folder).compare_and_swap(name, manifest.encoded(), expected=None)
            return
    raise DpuError(
        f"Another run committed to {place} in the meantime, so this one did not; run it again."
    )


def _marked_kind(place: Place) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(place.read(_MARKER))["attributes"]["dpu"])
    return None


def _require(place: Place, found: str | None, kind: str) -> None:
    if found is None:
        raise wrong_kind_error(place, kind)
    if found != kind:
        raise InputError(f"{place} is a {found}, not a {kind}.")


def _has_name_clash(place: Place) -> bool:
    """Whether a ranking's files would replace someone else's."""
    contents = [] if (place / "runs").exists() else place.for_each(place.read_if_there, BESIDE_RUNS)
    return any(content is not None and not _TOP_FILE_START.match(content) for content in contents)


def _has_foreign_files(place: Place) -> bool:
    """Stages do not count: an unreachable worker can write on after a failed ingest is removed."""
    names = [name for name in place.names() if not DRAFT.fullmatch(name)]
    if names == ["data"] and not place.has("data"):
        return not all(map(DATED_NAME.fullmatch, (place / "data").names()))
    return bool(names)


def _is_committed(place: Place, staging_dir: Place) -> bool:
    newest = manifest_path(latest_version(place))
    return any(
        staging_dir.name.encode() in (place.read_if_there(n) or b"") for n in (CURRENT, newest)
    )
