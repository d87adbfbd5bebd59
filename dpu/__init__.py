"""Rank a large collection of pages from a few known-good ones.

The names in `__all__` are the public interface, and docs/reference.md lists them. Submodules are
private. Each name loads on first use, so that `import dpu` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dpu.errors import DamagedError, DpuError, FitWarning, GuardError, InputError, LockedError
from dpu.version import __version__, check_platform

if TYPE_CHECKING:
    from dpu.api.admin import cancel, gc, rollback, status
    from dpu.api.demo import demo
    from dpu.api.explain import explain
    from dpu.api.export import export
    from dpu.api.filter import filter
    from dpu.api.ingest import ingest
    from dpu.api.init import init
    from dpu.api.inspect import info, top
    from dpu.api.model import load_model
    from dpu.api.rank import expansion, fit, page_ids, rank
    from dpu.api.report import write_report
    from dpu.api.run import run, submit
    from dpu.api.sample import sample
    from dpu.api.score import score
    from dpu.api.search import search
    from dpu.api.suggest import suggest
    from dpu.api.verify import verify
    from dpu.api.write_corpus import write_corpus
    from dpu.estimators.inputs import Views
    from dpu.estimators.models import DRPU, CoDRPU, CoLapDRPU, PURanker
    from dpu.estimators.scoring import puauc_score, puauc_scorer
    from dpu.review.pipeline import review

__all__ = [
    "DRPU",
    "CoDRPU",
    "CoLapDRPU",
    "DamagedError",
    "DpuError",
    "FitWarning",
    "GuardError",
    "InputError",
    "LockedError",
    "PURanker",
    "Views",
    "__version__",
    "cancel",
    "demo",
    "expansion",
    "explain",
    "export",
    "filter",
    "fit",
    "gc",
    "info",
    "ingest",
    "init",
    "load_model",
    "page_ids",
    "puauc_score",
    "puauc_scorer",
    "rank",
    "review",
    "rollback",
    "run",
    "sample",
    "score",
    "search",
    "status",
    "submit",
    "suggest",
    "top",
    "verify",
    "write_corpus",
    "write_report",
]

_MODULES = {
    name: module
    for module, names in {
        "estimators.models": ("DRPU", "CoDRPU", "CoLapDRPU", "PURanker"),
        "estimators.scoring": ("puauc_score", "puauc_scorer"),
        "estimators.inputs": ("Views",),
        "api.admin": ("cancel", "gc", "rollback", "status"),
        "api.demo": ("demo",),
        "api.explain": ("explain",),
        "api.export": ("export",),
        "api.filter": ("filter",),
        "api.ingest": ("ingest",),
        "api.init": ("init",),
        "api.inspect": ("info", "top"),
        "api.model": ("load_model",),
        "api.rank": ("expansion", "fit", "page_ids", "rank"),
        "api.report": ("write_report",),
        "api.run": ("run", "submit"),
        "api.sample": ("sample",),
        "api.score": ("score",),
        "api.search": ("search",),
        "api.suggest": ("suggest",),
        "api.verify": ("verify",),
        "api.write_corpus": ("write_corpus",),
        "review.pipeline": ("review",),
    }.items()
    for name in names
}

if not TYPE_CHECKING:
    # A subpackage's first import binds its name here, which would later hide the function.
    import_module("dpu.review")
    del globals()["review"]

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'dpu' has no attribute {name!r}")
        check_platform()
        return getattr(import_module(f"dpu.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
