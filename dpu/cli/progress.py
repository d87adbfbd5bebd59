"""Shows progress on standard error, as bars on a terminal and as plain lines anywhere else.

The engine reports through the `dpu` logger. A record with a `progress` attribute, which is
(step, tasks done, tasks, pages done), moves a bar.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dpu.text import printable

_SECONDS_BETWEEN_LINES = 10


class _LineHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._step, self._written = "", 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if progress := getattr(record, "progress", None):
            step, done, tasks, pages = progress
            if step != self._step:
                text = step
            elif record.created - self._written >= _SECONDS_BETWEEN_LINES:
                text = f"{step}: {done} of {tasks} tasks" + (f", {pages:,} pages" if pages else "")
            else:
                return
            self._step, self._written = step, record.created
        print(time.strftime("%H:%M:%S"), printable(text), file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[None]:
    log = logging.getLogger("dpu")
    with ExitStack() as stack:
        handler: logging.Handler = _LineHandler()
        if sys.stderr.isatty():
            from dpu.cli.bars import open_bars  # Rich is slow to import.

            handler = open_bars(stack) or handler
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.DEBUG)
        log.addHandler(handler)
        yield
