"""Draws the records of the `dpu` logger as progress bars on a terminal."""

import logging
from contextlib import ExitStack

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from dpu.text import printable


def open_bars(stack: ExitStack) -> logging.Handler | None:
    """Return a handler whose bars last until `stack` closes, or None on a dumb terminal."""
    if (console := Console(stderr=True)).is_dumb_terminal:
        return None
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[pages]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    return _BarHandler(stack.enter_context(display))


class _BarHandler(logging.Handler):
    def __init__(self, display: Progress) -> None:
        super().__init__()
        self._display = display
        self._bars: dict[str, TaskID] = {}
        self._note: TaskID | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self._note is not None:
            self._display.remove_task(self._note)
            self._note = None
        if progress := getattr(record, "progress", None):
            step, done, tasks, pages = progress
            if step not in self._bars:
                self._bars[step] = self._display.add_task(step, pages="")
            count = f"{pages:,} pages" if pages else ""
            self._display.update(self._bars[step], completed=done, total=tasks, pages=count)
        elif record.levelno >= logging.WARNING:
            self._display.console.out(printable(record.getMessage()), highlight=False)
        else:
            self._note = self._display.add_task(
                printable(record.getMessage()), total=None, pages=""
            )
