"""Leaves one live row for each id, by the rule in `precedence`.

A first join, of id hashes alone, finds the rows that share an id. Only those go into the second,
which decides between them. A loser stays reserved for as long as its file is unchanged, so that
it is known when the file is read again.

A record that was recognised without parsing has no new row. If no other row has its id, its stored
row only takes the new origin. Otherwise that row enters the second join twice, as the stale record
and as the one just read, and gets the verdict of the latter.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from dpu.engine.ingest.collisions import check_collisions
from dpu.engine.ingest.draft import Draft
from dpu.engine.ingest.next_manifest import Update
from dpu.engine.ingest.precedence import Decision, Records, decide, natural_key
from dpu.engine.ingest.stats import DedupeCounts
from dpu.engine.runtime.bundles import light
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.method.core.rows import Array
from dpu.pages.readers.files import DOCUMENT_FORMATS, format_of
from dpu.store.corpus.deletions import Deletions
from dpu.store.corpus.segments import ORIGIN_COLUMNS, SOURCE_STRINGS, Segment, amend_origins

_BUCKET_ROWS = 2_000_000
_DUPLICATE_ROWS = 500_000  # in a bucket of the second join, whose rows are far wider
_ORIGINS = [*SOURCE_STRINGS, *ORIGIN_COLUMNS]
_JUST_READ = {"is_new": True, "is_live": False, "is_stale": False, "is_renumbered": False}


class _Context:
    """What the tasks share. `Update` and `SourceDiff` explain the fields, but are far larger."""

    def __init__(
        self, segments: Sequence[Segment], update: Update, deletions: Deletions, draft: Draft
    ) -> None:
        self.segments = segments
        self.deletions = deletions
        self.draft = draft
        self.old = update.old
        self.stale = update.stale
        self.recognised = update.recognised
        self.views = update.views
        self.checks_ids = update.checks_ids
        self.retention = update.diff.retention
        self.renamed = update.diff.renamed
        self.same_bytes = update.diff.same_bytes
        self.newly_timed = update.diff.newly_timed
        self.grown = update.diff.grown
        self.without_receipts = update.diff.without_receipts

    def source_without_receipts(self, file: str) -> str | None:
        """Return a file's key in `without_receipts`: its own, or that of the nearest folder."""
        if not self.without_receipts:
            return None
        above = [file[: at + 1] for at, mark in enumerate(file) if mark == "/"]
        names = reversed(above) if format_of(file) in DOCUMENT_FORMATS else [file]
        return next((name for name in names if name in self.without_receipts), None)

    def segment(self, number: int) -> Segment:
        """Return a copy, since a segment caches its mask and all tasks share this object."""
        return replace(self.segments[number])


def mask_duplicates(
    cluster: Cluster, segments: list[Segment], update: Update, deletions: Deletions, draft: Draft
) -> tuple[list[Segment], DedupeCounts]:
    """Return the segments with the losing and the stale rows masked, and what became of them."""
    diff, scratch = update.diff, draft.scratch
    counts = DedupeCounts(unchanged=update.stats.recognised)
    if diff.is_empty and all(each in update.old for each in segments):
        return segments, counts
    last_read = dict.fromkeys(diff.without_receipts, 0)  # the version that last read each
    numbers = range(len(segments))
    shared = cluster.share(_Context(segments, update, deletions, draft))
    rows = sum(each.entry.pages + each.entry.reserved for each in segments)
    buckets = math.ceil(max(rows, 1) / _BUCKET_ROWS)
    ids = Shuffle(scratch, "by-id", len(segments), buckets)
    repeats = Shuffle(scratch, "repeats", buckets, len(segments))
    send_ids = light(_send_ids, draft.corpus)
    for versions in cluster.map("Matching ids", send_ids, numbers, context=shared, to=ids):
        last_read |= {file: max(it, last_read[file]) for file, it in versions.items()}
    ids.exchange(cluster)
    sizes = cluster.map("Finding duplicates", _find_repeats, range(buckets), ids=ids, to=repeats)

    verdicts = None
    if buckets := math.ceil(sum(sizes) / _DUPLICATE_ROWS):
        repeats.exchange(cluster)
        records = Shuffle(scratch, "records", len(segments), buckets)
        verdicts = Shuffle(scratch, "verdicts", buckets, len(segments))
        shuffles = {"repeats": repeats, "to": records}
        send_records = light(_send_records, draft.corpus, mb=128)
        cluster.map("Matching ids", send_records, numbers, context=shared, **shuffles)
        records.exchange(cluster)
        given = {"context": shared, "last_read": cluster.share(last_read), "records": records}
        each = cluster.map("Finding duplicates", _judge, range(buckets), to=verdicts, **given)
        counts = DedupeCounts(*np.sum([counts, *each], axis=0).tolist())
        verdicts.exchange(cluster)
    elif update.stale.shuffle is None:
        return segments, counts
    mask = light(_mask, draft.corpus, mb=160)  # It may read all of a dense view.
    return cluster.map("Masking", mask, numbers, context=shared, verdicts=verdicts), counts


def _send_ids(number: int, context: _Context, to: Shuffle) -> dict[str, int]:
    """Send a segment's ids. Return its rows' latest version for each source without receipts."""
    segment = context.segment(number)
    rows = segment.live_or_reserved()
    if not context.retention.keeps_losers and segment.entry.reserved:
        rows = rows[np.isin(rows, segment.live()) | context.stale.mark(segment, rows)[0]]
    ids = segment.column("id_hash", rows)[:, 1]
    columns = {"id": ids, "segment": np.full(len(rows), number, np.int32), "row": rows.astype("i4")}
    to.write(number, pa.table(columns), ids % to.buckets)
    if segment not in context.old or not context.without_receipts:
        return {}
    index, addresses, _ = segment.sources(rows)
    latest = np.zeros(len(addresses), np.int64)
    np.maximum.at(latest, index, segment.column("version", rows))
    files = (context.renamed.get(address, address) for address in addresses.to_pylist())
    pairs = sorted(zip(latest.tolist(), files, strict=True))
    return {it: version for version, file in pairs if (it := context.source_without_receipts(file))}


def _find_repeats(bucket: int, ids: Shuffle, to: Shuffle) -> int:
    table = ids.read(bucket)
    ordered = np.sort(hashes := table["id"].to_numpy())
    table = table.filter(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    to.write(bucket, table.select(["row"]), table["segment"].to_numpy())
    return len(table)


def _send_records(number: int, context: _Context, repeats: Shuffle, to: Shuffle) -> None:
    segment, rows = context.segment(number), np.sort(repeats.read(number)["row"].to_numpy())
    ids, is_old = segment.column("id_hash", rows), segment in context.old
    is_stale, is_renumbered = context.stale.mark(segment, rows)
    columns = {
        **dict(zip(_ORIGINS, segment.origins(rows).select(_ORIGINS).columns, strict=True)),
        "id0": ids[:, 0],
        "id1": ids[:, 1],
        "segment": np.full(len(rows), number, np.int32),
        "row": rows,
        "digest": segment.digests(rows),
        "content": (~ids if segment.is_vacated else segment.column("content_hash", rows))[:, 0],
        "url_key": segment.column("url_key", rows),
        "is_new": np.full(len(rows), not is_old),
        "is_live": np.isin(rows, segment.live()) & is_old,
        "is_stale": is_stale,
        "is_renumbered": is_renumbered,
        "is_page": np.full(len(rows), not segment.is_vacated),
        "is_receipt": np.full(len(rows), segment.is_receipts),
        "repeated_share": _repeated_share(segment, rows),
    }
    found = context.recognised.of(segment)
    found = found.filter(np.isin(found["row"].to_numpy(), rows))
    is_recognised = np.isin(rows, found["row"].to_numpy())
    table = pa.table(columns | {"is_recognised": is_recognised})
    if len(found):
        for name, value in _JUST_READ.items():
            found = found.append_column(name, pa.array(np.full(len(found), value)))
        again = amend_origins(table.filter(is_recognised), rows[is_recognised], found)
        table = pa.concat_tables([table, again])
    to.write(number, table, table["id1"].to_numpy() % to.buckets)


def _repeated_share(segment: Segment, rows: Array) -> Array:
    """For each of these rows, return the share of its file's rows here that are among them."""
    files = segment.column("source", np.arange(segment.entry.rows if len(rows) else 0))
    own = files[rows]
    return np.asarray(np.bincount(own)[own] / np.bincount(files)[own], np.float32)


def _judge(
    bucket: int, context: _Context, last_read: Mapping[str, int], records: Shuffle, to: Shuffle
) -> DedupeCounts:
    """Choose the winner of each id in a bucket, and send each row's verdict to its segment."""
    table = records.read(bucket).sort_by([("id0", "ascending"), ("id1", "ascending")])
    values = {n: table[n].to_numpy() for n in table.column_names if n not in SOURCE_STRINGS}
    index, is_page = np.arange(len(table)), values["is_page"]
    if not len(table):
        to.write(bucket, _verdicts(table, index, *np.zeros((3, 0), bool)), index)
        return DedupeCounts()
    given, files = _as_records(table, values, context, last_read)
    decision = decide(given, context.retention)
    if context.checks_ids:
        is_fresh = given.is_new & (decision.arrival == context.draft.version)
        later = np.flatnonzero(is_fresh & (decision.previous >= 0))
        pairs = np.column_stack([decision.previous[later], later])
        columns = values | {"file": given.file}
        check_collisions(pairs, columns, files, context.segments, records.buckets)

    # A recognised record takes over its row. The sort was stable, so the two lists are in step.
    is_again = values["is_recognised"] & given.is_new
    is_superseded = values["is_recognised"] & ~given.is_new
    heir = index.copy()
    heir[is_superseded] = index[is_again]
    live = heir[decision.live]

    # Where the winner holds just what the page did, the two rows swap records. So the page keeps
    # its row, and with that its anchors and added views.
    wins = decision.winner == index
    is_same = (decision.live >= 0) & (given.digest[decision.live] == given.digest)
    swapped = np.flatnonzero(wins & is_same & (is_page[decision.live] == is_page))
    record = index.copy()
    record[swapped], record[live[swapped]] = live[swapped], swapped
    is_kept = decision.is_kept[record]
    is_moved = ((record != index) | (decision.arrival != values["version"])) & is_kept
    versions = pa.array(decision.arrival, pa.uint32())
    table = table.set_column(table.schema.get_field_index("version"), "version", versions)
    verdicts = _verdicts(table, record, wins[record], is_kept, is_moved)
    to.write(bucket, verdicts.filter(~is_superseded), values["segment"][~is_superseded])
    return _count(decision, values, is_same, context)


def _as_records(
    table: pa.Table, values: Mapping[str, Array], context: _Context, last_read: Mapping[str, int]
) -> tuple[Records, list[str]]:
    """Return the rows as `precedence` takes them, and their files in natural order."""
    encoded = table["source_address"].combine_chunks().dictionary_encode()
    names, is_new = encoded.dictionary.to_pylist(), values["is_new"]
    renamed = [context.renamed.get(name, name) for name in names]
    files = sorted({*names, *renamed}, key=natural_key)
    ranks, index = {name: rank for rank, name in enumerate(files)}, encoded.indices.to_numpy()
    # Only stored rows follow a rename, since a file's old name may be another's by now.
    named, moved = (np.array([ranks[name] for name in each])[index] for each in (names, renamed))
    file, version = np.where(is_new, named, moved), context.draft.version
    # A record of a file without receipts may have been there, and lost, when that was last read.
    sources = (context.source_without_receipts(name) or "" for name in files)
    arrivals = np.array([last_read.get(it, version) for it in sources])[file]
    was_read = np.array([it in context.same_bytes or it in last_read for it in files])[file]
    old_ends = np.array([context.grown.get(it, 2**62) for it in files])
    is_appended = values["position"] >= old_ends[file]
    id0, id1 = values["id0"], values["id1"]
    copied = "position", "captured", "digest", "is_live", "is_stale", "is_renumbered", "is_receipt"
    return Records(
        page=np.cumsum(np.append(0, (id0[1:] != id0[:-1]) | (id1[1:] != id1[:-1]))),
        file=file,
        arrival=np.where(is_new, np.where(is_appended, version, arrivals), values["version"]),
        is_new=is_new,
        is_reinterpreted=is_new & was_read & ~is_appended,
        is_newly_timed=np.array([name in context.newly_timed for name in files])[file],
        is_empty=values["content"] == id0,
        **{name: values[name] for name in copied},
    ), files


def _verdicts(
    table: pa.Table, record: Array, is_live: Array, is_kept: Array, is_moved: Array
) -> pa.Table:
    """Tabulate what becomes of each row, and the origin of the record that it now stands for."""
    verdicts = table.select(_ORIGINS).take(record).append_column("row", table["row"])
    for name, column in (("is_live", is_live), ("is_kept", is_kept), ("is_moved", is_moved)):
        verdicts = verdicts.append_column(name, pa.array(column))
    return verdicts


def _count(
    decision: Decision, values: Mapping[str, Array], is_same: Array, context: _Context
) -> DedupeCounts:
    is_page = values["is_page"]
    wins = is_page & (decision.winner == np.arange(len(is_page)))
    is_read = is_page & values["is_new"]
    is_unchanged = decision.is_unchanged | (is_same & (decision.arrival != context.draft.version))
    is_stored = wins & is_read & ~is_unchanged
    is_deleted = context.deletions.covers(values["id0"], values["url_key"], values["content"])
    had_page = (decision.live >= 0) & is_page[decision.live]
    return DedupeCounts(
        replaced=int((is_read & ~wins & ~is_unchanged).sum()),
        # All recognised records began as unchanged, but one that was appended again is not.
        unchanged=int((is_read & is_unchanged).sum() - (is_read & values["is_recognised"]).sum()),
        updated=int((is_stored & had_page).sum()),
        restored=int((wins & ~is_stored & ~is_same & ~is_deleted).sum()),
    )


def _mask(number: int, context: _Context, verdicts: Shuffle | None) -> Segment:
    segment, staging_dir = context.segment(number), context.draft.staging_dir
    rows = segment.live_or_reserved()
    is_live = np.isin(rows, segment.live())
    is_stale, is_renumbered = context.stale.mark(segment, rows)
    is_kept = ~is_stale | (is_live & ~is_renumbered & (not context.retention.drops_departed))
    changes = [found := context.recognised.of(segment)]
    is_kept[np.searchsorted(rows, found["row"].to_numpy())] = True
    if verdicts and len(table := verdicts.read(number)):
        at = np.searchsorted(rows, table["row"].to_numpy())
        is_live[at], is_kept[at] = table["is_live"].to_numpy(), table["is_kept"].to_numpy()
        changes.append(table.filter(table["is_moved"]).select([*_ORIGINS, "row"]))
    if any(map(len, changes)):
        segment = segment.write_origins(staging_dir, *changes)
    live, reserved = rows[is_kept & is_live], rows[is_kept & ~is_live]
    return segment.write_mask(staging_dir, live, reserved, context.views)
