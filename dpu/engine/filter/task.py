"""The task that filters one piece into its shards, and counts what became of every record."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dpu.engine.filter.plan import Piece
from dpu.engine.filter.shards import Layout, Shard
from dpu.engine.filter.stream import Batch, ScoredStream
from dpu.engine.sources.read import describe_reject
from dpu.pages.page import Rejected, utf8
from dpu.pages.readers.files import UNKNOWN_FINGERPRINT
from dpu.pages.records import to_json
from dpu.store.filtered import FilterCounts, FilterOutput, Receipt, digest

SHARD_BYTES = 256 * 2**20  # A task holds this much of its output, and then starts another shard.
_REJECTS_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class FilterTask:
    """What is the same for every piece."""

    stream: ScoredStream
    threshold: float | None
    layout: Layout
    output: FilterOutput

    def state_of(self, piece: Piece) -> str:
        return digest(piece.source, piece.fingerprint, self.stream.deletions.digest, self.threshold)


def filter_piece(piece: Piece, task: FilterTask) -> tuple[Receipt, int]:
    """Return the piece's receipt, and how many of its records an earlier attempt had read.

    A receipt follows each shard, so a task that is run again goes on from there.
    """
    receipt = _resume(piece, task)
    resumed, seen = receipt.counts.read, set[str]()
    if receipt.until is None:
        return receipt, resumed
    pending = _Pending(piece, task, receipt)
    for batch in task.stream.batches(piece, seen, receipt.until):
        pending.add(batch)
        if batch.until >= 0 and pending.is_full:
            pending = _Pending(piece, task, pending.commit(batch.until, seen))
    return pending.commit(None, seen), resumed


def _resume(piece: Piece, task: FilterTask) -> Receipt:
    """Return an earlier attempt's receipt if it still holds. If not, remove its shards."""
    output, name = task.output, digest(piece.name)
    fresh = Receipt(source=piece.source, state=task.state_of(piece))
    if (receipt := output.read_receipt(name)) is None:
        return fresh
    # Nothing shows whether a web file is still what was partly read of it.
    can_go_on = receipt.until is None or piece.fingerprint != UNKNOWN_FINGERPRINT
    if receipt.state == fresh.state and can_go_on and all(map(output.place.has, receipt.shards)):
        return receipt
    output.remove_piece(name, receipt)
    return fresh


class _Pending:
    """What a task has done since its last receipt."""

    def __init__(self, piece: Piece, task: FilterTask, receipt: Receipt) -> None:
        self._piece, self._task, self._receipt = piece, task, receipt
        self._shard, self._counts = Shard(piece.suffix, task.layout), FilterCounts()
        self._rejects: list[bytes] = []

    @property
    def is_full(self) -> bool:
        return self._shard.size >= SHARD_BYTES or len(self._rejects) >= _REJECTS_AT_ONCE

    def add(self, batch: Batch) -> None:
        floor = -np.inf if self._task.threshold is None else self._task.threshold
        chosen = np.flatnonzero(batch.scores >= floor)
        without_text = self._shard.add(batch, chosen)
        self._rejects += map(_reject_line, batch.rejects)
        self._counts += FilterCounts(
            kept=len(chosen) - without_text,
            below_cut=len(batch.scores) - len(chosen),
            without_text=without_text,
            skipped=batch.skipped,
            rejected=Counter(reject.reason for reject in batch.rejects),
            view_pages=batch.view_pages,
            first_reject=describe_reject(batch.rejects[0]) if batch.rejects else "",
        )

    def commit(self, until: int | None, seen: set[str]) -> Receipt:
        """Write the shard and the rejects, and then the receipt. `until` is None at the end."""
        piece, output, before = self._piece, self._task.output, self._receipt
        name, shards = digest(piece.name), before.shards
        if self._shard.records:
            number = "" if until is None and not shards else f".{len(shards):05d}"
            shards, parts = [*shards, piece.stem + number + piece.suffix], self._shard.encoded()
            self._task.stream.scratch.check_open()
            output.place.commit(shards[-1], *parts)
        if self._rejects:
            output.write_rejects(name, before.rejects, self._rejects)
        fields = FilterCounts(fields=[utf8(field).decode() for field in seen])
        changes = {
            "shards": shards,
            "rejects": before.rejects + bool(self._rejects),
            "until": until,
            "counts": before.counts + self._counts + fields,
        }
        self._task.stream.scratch.check_open()
        output.write_receipt(name, receipt := before.model_copy(update=changes))
        return receipt


def _reject_line(reject: Rejected) -> bytes:
    where = {"source": reject.origin.source, "position": reject.origin.position}
    return to_json(where | {"reason": reject.reason, "detail": reject.detail[:500]}) + b"\n"
