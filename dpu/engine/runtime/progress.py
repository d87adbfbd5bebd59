"""Tracks the steps of a command: which one is running, how far it is, and how long each took."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from distributed import Client, get_worker

log = logging.getLogger("dpu")
_PAGES_TOPIC = "dpu-pages"
_WORKERS_TOPIC = "all"  # The scheduler announces here that a worker has come or gone.


class Step(NamedTuple):
    """A batch of tasks that the user sees as one. A plain label will do if there is no remedy."""

    label: str  # Public: it is shown, and is a key of a summary's timings.
    memory_remedy: str = ""  # What makes the tasks smaller, should workers die of them.

    @classmethod
    def of(cls, step: "Step | str") -> "Step":
        return cls(step) if isinstance(step, str) else step


class Progress:
    """The progress and timings of the tasks that have `token` in their keys."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._done = self._tasks = self._pages = 0
        self.step = Step("")  # The one that is running, or that ran last.
        self.seconds: dict[str, float] = defaultdict(float)  # by label

    def describe(self) -> str:
        return self.step.label and f"{self.step.label}: {self._done} of {self._tasks} tasks"

    @contextmanager
    def track(self, client: Client, step: Step, tasks: int) -> Iterator[Callable[[], None]]:
        """Time a step and follow its workers' events. Yields a function that counts a task done."""
        self.step, self._tasks, self._done, self._pages = step, tasks, 0, 0
        started = time.monotonic()
        handlers: dict[str, Callable[[Any], None]] = {
            _PAGES_TOPIC: self._count_pages,
            _WORKERS_TOPIC: self._warn_of_dead_worker,
        }
        for topic, handler in handlers.items():
            client.subscribe_topic(topic, handler)
        try:
            self._log()
            yield self._count_task
        finally:
            self.seconds[step.label] += time.monotonic() - started
            for topic in handlers:
                with suppress(Exception):
                    client.unsubscribe_topic(topic)

    def _count_task(self) -> None:
        self._done += 1
        self._log()

    def _count_pages(self, event: tuple[float, tuple[str, int]]) -> None:
        key, count = event[1]
        if self._token in key:
            self._pages += count
            self._log()

    def _warn_of_dead_worker(self, event: tuple[float, Any]) -> None:
        message = event[1] if isinstance(event[1], dict) else {}
        if message.get("processing-tasks") and not message.get("expected"):
            log.warning("A worker died during %r, so its tasks start again", self.step.label)

    def _log(self) -> None:
        """The command line draws its progress bars from these records."""
        state = (self.step.label, self._done, self._tasks)
        log.debug("%s: %d/%d", *state, extra={"progress": (*state, self._pages)})


def report_pages(count: int) -> None:
    """Add pages to the progress display, from inside a long task."""
    with suppress(ValueError):  # The task is not running on a worker.
        worker = get_worker()
        worker.log_event(_PAGES_TOPIC, (worker.get_current_task(), count))
