"""The entry point. Heavy imports wait until a command needs them, so that `--help` is instant."""

import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import dpu
from dpu.cli.cluster import call_with_cluster
from dpu.cli.commands import COMMANDS, build_parser
from dpu.cli.display import describe_job
from dpu.cli.startup import load_as_program
from dpu.text import printable
from dpu.version import check_platform

_EXIT_CODES = {dpu.InputError: 2, dpu.GuardError: 3, dpu.LockedError: 4}


def main(argv: Sequence[str] | None = None) -> int:
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        arguments = vars(build_parser().parse_args(argv))
        name = arguments.pop("command")
        check_platform()
        if argv is None:
            load_as_program(COMMANDS[name], "scheduler" not in arguments)
        _run_command(name, arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # `dpu top --all | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (dpu.DpuError, OSError) as error:
        codes = (code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))
        return _fail(str(error), next(codes, 1))
    except KeyboardInterrupt as stop:
        return _fail("Interrupted.", 128 + (stop.args[0] if stop.args else signal.SIGINT))
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _interrupt(number: int, frame: object) -> None:
    """Make SIGTERM clean up as Ctrl-C does."""
    raise KeyboardInterrupt(number)


def _run_command(name: str, arguments: dict[str, Any]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Data is UTF-8 in any locale. Text for people is in theirs, and must never fail.
        is_data = COMMANDS[name].describe is None and arguments.get("format") in ("csv", "jsonl")
        sys.stdout.reconfigure(encoding="utf-8" if is_data else None, errors="replace")
    command, as_json = COMMANDS[name], arguments.pop("json", False)
    function = command.load()
    if command.describe is None:
        function(**arguments)
        return
    try:
        if command.cluster == "never":
            summary = function(**arguments)
        else:
            summary = call_with_cluster(function, arguments, command.shows_progress)
    except dpu.DpuError as error:
        if error.summary:
            # A GuardError carries a job's summary, whichever command ran the job.
            is_held = isinstance(error, dpu.GuardError)
            _show(error.summary, describe_job if is_held else command.describe, as_json)
        raise
    _show(summary, command.describe, as_json)


def _show(
    summary: Mapping[str, Any], describe: Callable[[Any], Iterable[str]], as_json: bool
) -> None:
    for warning in summary["warnings"]:
        print(printable(f"dpu: warning: {warning['message']} [{warning['code']}]"), file=sys.stderr)
    for line in [json.dumps(summary)] if as_json else map(printable, describe(summary)):
        print(line)


def _fail(message: str, status: int) -> int:
    print(f"dpu: error: {printable(message)}", file=sys.stderr)
    return status
