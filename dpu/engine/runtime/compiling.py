"""When a task has to wait for the compiler, tells the user and has idle workers help."""

from functools import partial
from importlib import import_module

from distributed import Client, fire_and_forget, get_worker

from dpu.method.core import compiled

_TOPIC = "dpu-compiling"
_HELPERS = 7  # A package has few loops. A helper that starts late only loads one.


def listen(client: Client) -> None:
    """Subscribe well before the first task is sent, since an earlier event would be lost."""
    client.subscribe_topic(_TOPIC, partial(_call_for_help, client))


def _call_for_help(client: Client, event: tuple[float, tuple[str, str]]) -> None:
    compiled.warn_of_compiling()
    module, name = event[1]
    helpers = client.map(_prepare_loop, [module] * _HELPERS, name=name, pure=False, priority=-1)
    fire_and_forget(helpers)


def _prepare_loop(module: str, name: str) -> None:
    """Ask for the same loop, since whoever waits for one compiles its neighbours."""
    if (loop := getattr(import_module(module), name)).declared:
        loop.prepare()


def _tell_client(loop: compiled.Loop) -> bool:
    try:
        worker = get_worker()
    except ValueError:
        return False
    worker.log_event(_TOPIC, (loop.__module__, loop.py_func.__name__))
    return True


compiled.listeners.append(_tell_client)
