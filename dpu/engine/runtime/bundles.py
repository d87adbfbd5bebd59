"""Lets one worker's thread wait for a bucket on behalf of several light tasks at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from dpu.io.overlap import overlap
from dpu.io.place import Place

Result = TypeVar("Result")

_BUNDLE_MB = 512
_MAX_BUNDLE = 8


def light(task: Callable[..., Result], place: Place, mb: int = 64) -> Callable[..., Result]:
    """Mark a task that mostly waits for `place`, and holds at most about so many megabytes."""
    return LightTask(task, min(_BUNDLE_MB // mb, _MAX_BUNDLE)) if place.has_latency else task


@dataclass(frozen=True)
class LightTask(Generic[Result]):
    task: Callable[..., Result]
    at_once: int

    def __call__(self, item: Any, /, **shared: Any) -> Result:
        return self.task(item, **shared)


@dataclass(frozen=True)
class Bundle:
    """It is no list, in which Dask would look for keys and futures."""

    task: Callable[..., Any]
    items: Sequence[Any]


def into_bundles(task: LightTask[Any], items: Sequence[Any], threads: int) -> list[Bundle]:
    size = min(max(math.ceil(len(items) / threads), 1), task.at_once)
    return [Bundle(task.task, items[at : at + size]) for at in range(0, len(items), size)]


def run_bundle(bundle: Bundle, /, **shared: Any) -> list[Any]:
    return overlap(partial(bundle.task, **shared), bundle.items)
