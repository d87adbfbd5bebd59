"""Goes on from what an ingest that was cut short had read, however that one was shared out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dpu.engine.account import Account
from dpu.engine.cluster import Cluster
from dpu.engine.shares import Work
from dpu.engine.sources import Listing, source_key
from dpu.pages.readers.files import Piece, SourceFile
from dpu.store.corpus import SourceEntry
from dpu.store.progress import Checkpoint, Progress, Span


def span_of(work: Work, until: int | None) -> Span:
    if isinstance(work, Listing):
        source, fingerprint, count = work.source, work.fingerprint, 0
    else:
        source, fingerprint, count = source_key(work.file.path), work.file.fingerprint, work.count
    return Span(
        source=source,
        fingerprint=fingerprint,
        index=work.index,
        count=count,
        after=work.after,
        until=until,
    )


def resume(
    cluster: Cluster,
    progress: Progress,
    entries: Mapping[str, SourceEntry],
    files: Sequence[SourceFile],
    listings: Sequence[Listing],
) -> tuple[Account, list[SourceFile], list[Work]]:
    """The account of what is done, the files that are untouched, and the rest of the work."""
    account = Account()
    counts: dict[str, int] = {}
    reached: dict[tuple[str, int], int | None] = {}

    def follows(span: Span) -> bool:
        """Its file is as it was, and no record before it is missing or was read twice."""
        return (
            span.source in entries
            and entries[span.source].fingerprint == span.fingerprint
            and counts.get(span.source, span.count) == span.count
            and reached.get((span.source, span.index), -1) == span.after
        )

    tasks = progress.tasks()
    for checkpoint in cluster.map("Resuming", _read, tasks, progress=progress) if tasks else ():
        if checkpoint and all(map(follows, checkpoint.spans)):
            account.add(Account.from_json(checkpoint.account))
            counts |= {span.source: span.count for span in checkpoint.spans}
            reached |= {(span.source, span.index): span.until for span in checkpoint.spans}

    rest: list[Work] = [*listings]
    for file in files:
        count = counts.get(source_key(file.path), 0)
        rest += [Piece(file, index, count) for index in range(count)]
    places = (reached.get((span.source, span.index), -1) for span in (span_of(w, 0) for w in rest))
    rest = [replace(w, after=at) for w, at in zip(rest, places, strict=True) if at is not None]
    return account, [file for file in files if source_key(file.path) not in counts], rest


def _read(task: str, progress: Progress) -> Checkpoint | None:
    return progress.read(task)
