"""Overlaps calls that mostly wait for a server, within one limit for the whole process.

Calls nest, as in segments, their columns and those columns' chunks. A pool for each level would
multiply the threads and their memory, and one pool for all would deadlock. So a caller works
through its own items, and is joined by other threads only while the limit allows.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 64  # Each may hold a chunk of 2 MiB twice.

_spare_threads = threading.Semaphore(MAX_THREADS)


def overlap(call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return the results in order, or raise the error that calling in order would have raised.

    No call is begun after one has failed, and none is still running when this ends.
    """
    return _Calls(call, items).run()


class _Calls(Generic[Item, Result]):
    def __init__(self, call: Callable[[Item], Result], items: Iterable[Item]) -> None:
        self._call, self._waiting = call, deque(enumerate(items))
        self._results: dict[int, Result] = {}
        self._errors: dict[int, BaseException] = {}
        self._threads: list[threading.Thread] = []

    def run(self) -> list[Result]:
        try:
            self._work()
            for thread in self._threads:  # The list grows only while a thread in it is running.
                thread.join()
        finally:
            self._waiting.clear()
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[number] for number in range(len(self._results))]

    def _work(self) -> None:
        while not self._errors:
            try:
                number, item = self._waiting.popleft()
            except IndexError:
                return
            try:
                if self._waiting and _spare_threads.acquire(blocking=False):
                    (thread := threading.Thread(target=self._assist)).start()
                    self._threads.append(thread)
                self._results[number] = self._call(item)
            except BaseException as error:  # Ctrl-C goes before any other.
                self._errors[number if isinstance(error, Exception) else -1] = error

    def _assist(self) -> None:
        try:
            self._work()
        finally:
            _spare_threads.release()
