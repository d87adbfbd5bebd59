"""The `dpu` command with `--json`, for those whose summaries have no `timings`: it adds them."""

import io
import json
import logging
from collections import defaultdict
from contextlib import redirect_stdout

from dpu.cli.main import main


class _Stages(logging.Handler):
    """A stage logs its progress when it starts, with nothing done, and after each task."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self._latest: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            label, done, _, pages = progress
            if done or pages:
                self.seconds[label] += record.created - self._latest.get(label, record.created)
            self._latest[label] = record.created


if __name__ == "__main__":
    logging.getLogger("dpu").addHandler(stages := _Stages())
    with redirect_stdout(io.StringIO()) as printed:
        status = main()
    if status == 0:
        print(json.dumps({"timings": stages.seconds} | json.loads(printed.getvalue())))
    raise SystemExit(status)
