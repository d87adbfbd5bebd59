"""The task that turns a share of the sources into segments, and its account of every record."""

from collections.abc import Iterator
from dataclasses import dataclass

from dpu.engine.account import Account
from dpu.engine.cluster import report_pages
from dpu.engine.shares import Work
from dpu.engine.sources import Listing
from dpu.pages import features
from dpu.pages.page import Outcome, Page, Rejected, Skipped, utf8
from dpu.pages.readers import documents, formats
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import status_of
from dpu.remote.stream import changed
from dpu.store import segments
from dpu.store.place import Place
from dpu.store.scratch import Scratch

_SEGMENT_BYTES = 128 * 2**20
_REJECTS_IN_A_PART = 50_000


@dataclass(frozen=True)
class Destination:
    corpus: Place
    stage: Place
    scratch: Scratch
    segment_rows: int


def read_sources(task: tuple[int, list[Work]], fields: Fields, to: Destination) -> Account:
    """Holds one segment's pages at a time, however large the share is."""
    number, share = task
    account = Account()
    pages: list[Page] = []
    rejects: list[Rejected] = []
    size = 0
    for work in share:
        for outcome in _outcomes(work, fields, account.fields, to.scratch):
            if isinstance(outcome, Page):
                pages.append(outcome)
                size += outcome.size
                if len(pages) >= to.segment_rows or size >= _SEGMENT_BYTES:
                    _store_pages(pages, account, to)
                    pages, size = [], 0
            elif isinstance(outcome, Skipped):
                account.skipped[outcome.reason] += 1
            else:
                rejects.append(outcome)
                account.rejected[outcome.reason] += 1
                account.first_reject = account.first_reject or _describe(outcome)
                if len(rejects) >= _REJECTS_IN_A_PART:
                    _store_rejects(rejects, f"{number}-{account.rejected.total()}", to)
                    rejects = []
    if pages:
        _store_pages(pages, account, to)
    if rejects:
        _store_rejects(rejects, f"{number}-{account.rejected.total()}", to)
    return account


def _outcomes(work: Work, fields: Fields, seen: set[str], scratch: Scratch) -> Iterator[Outcome]:
    scratch.check_open()
    if isinstance(work, Listing):
        yield from documents.read(work.folder, work.paths(scratch))
        return
    file = work.file
    yield from formats.read(work, fields, seen)
    if status_of(file.address).fingerprint != file.fingerprint:
        raise changed(file.path)


def _store_pages(pages: list[Page], account: Account, to: Destination) -> None:
    batch = features.extract(pages)
    to.scratch.check_open()
    entry = segments.write_segment(to.corpus, to.stage, batch.columns, batch.views, batch.links)
    account.segments.append(entry)
    account.vector_dims |= {
        (name, rows.shape[1])
        for name, rows in batch.views.items()
        if name not in features.WEB_VIEWS
    }
    account.cut += sum(page.is_cut for page in pages)
    account.empty += sum(
        not page.text and page.links is None and not page.vectors for page in pages
    )
    report_pages(len(pages))


def _store_rejects(rejects: list[Rejected], name: str, to: Destination) -> None:
    to.scratch.check_open()
    rows = [
        (utf8(r.origin.source), r.origin.position, r.reason, utf8(r.detail[:500])) for r in rejects
    ]
    segments.write_rejects(to.stage, name, rows)


def _describe(reject: Rejected) -> str:
    where = f"the one at position {reject.origin.position:,} of {reject.origin.source}"
    return f"{where} ({reject.detail[:300].rstrip('.')})"
