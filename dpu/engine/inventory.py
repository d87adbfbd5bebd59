"""Which views a corpus has, as its pages come and go."""

from collections.abc import Mapping, Sequence

from dpu.engine.account import Account
from dpu.errors import InputError
from dpu.pages.features import WEB_VIEWS
from dpu.store.corpus import Corpus, View
from dpu.store.segments import Segment


def views_of(before: Corpus | None, account: Account) -> dict[str, View]:
    """All that any row may have. A vector has the length with which it was just read."""
    views = {name: View(kind="sparse", dim=dim) for name, dim in WEB_VIEWS.items()}
    views |= _stored(before)
    read: dict[str, View] = {}
    for name, dim in sorted(account.vector_dims):
        if read.setdefault(name, View(kind="dense", dim=dim)).dim != dim:
            raise _mixed(name, read[name].dim, dim)
        if name in views and views[name].kind != "dense":
            raise InputError(f"Vector {name!r} has the name of a sparse view of the corpus.")
    return views | read


def without_unused_views(segments: Sequence[Segment], *, mirror: bool) -> list[Segment]:
    """So that a name is free again once its last page has gone. A mirror's reserve may return."""
    return [
        segment
        if mirror and segment.entry.reserved
        else segment.without_views(
            {n for n, pages in segment.entry.view_pages.items() if not pages} - WEB_VIEWS.keys()
        )
        for segment in segments
    ]


def check_lengths(before: Corpus | None, old: Sequence[Segment], views: Mapping[str, View]) -> None:
    """A vector's length can change only in an ingest that replaces all pages that have it."""
    for name, view in _stored(before).items():
        if view != views[name] and any(name in segment.entry.view_pages for segment in old):
            raise _mixed(name, view.dim, views[name].dim)


def in_use(
    segments: Sequence[Segment], views: Mapping[str, View]
) -> tuple[dict[str, View], dict[str, View]]:
    """The views that pages have, and those that only reserved rows have."""
    counts = [segment.entry.view_pages for segment in segments]
    used = {name: view for name, view in views.items() if any(each.get(name) for each in counts)}
    idle = {name for each in counts for name in each} - used.keys() - WEB_VIEWS.keys()
    return used, {name: view for name, view in views.items() if name in idle}


def _stored(before: Corpus | None) -> dict[str, View]:
    return before.manifest.views | before.manifest.idle_views if before else {}


def _mixed(name: str, one: int, other: int) -> InputError:
    return InputError(f"Vector {name!r} has {one} values for some pages and {other} for others.")
