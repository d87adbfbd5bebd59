"""Makes a page of each revisit record that matters, by reading the capture that it refers to.

A revisit of the payload that a page has anyway changes nothing, and most are of that kind. The
others bring back an earlier payload, or give one to another URL.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dpu.engine.ingest.draft import Draft, OldSegments
from dpu.engine.ingest.read import SegmentWriter
from dpu.engine.ingest.recognise import RecognisedRows
from dpu.engine.ingest.stats import ReadStats
from dpu.engine.runtime.executor import Cluster
from dpu.engine.runtime.shuffle import Shuffle
from dpu.errors import InputError
from dpu.method.core.rows import Array
from dpu.pages import urls
from dpu.pages.features.extract import NO_TIME
from dpu.pages.page import Origin, Page, hash128, hashes_as_uint64
from dpu.pages.readers import warc
from dpu.pages.readers.captures import read_capture
from dpu.pages.readers.detect import detect_format
from dpu.pages.readers.fields import Fields
from dpu.pages.readers.files import describe_file, hash_file_name
from dpu.store.corpus.checkpoints import Checkpoints
from dpu.store.corpus.segments import Segment, amend_origins

_BUCKET_ROWS = 1_000_000
# The payloads of one URL that are read, if a revisit does not say when its own was captured.
_MAX_CANDIDATES = 8

_Row = dict[str, Any]


def follow_revisits(
    cluster: Cluster,
    stats: ReadStats,
    old: OldSegments,
    recognised: RecognisedRows,
    archives: Mapping[str, str],
    draft: Draft,
    checkpoints: Checkpoints,
) -> None:
    """Write the pages, and add them to `stats`. `archives` maps stored file names to addresses."""
    # Of equal captures the first is read, and an old row's position is stale if its file changed.
    segments = [*stats.open_segments(draft.corpus), *old]
    if not (stats.revisit_parts and segments):
        return
    rows = sum(each.entry.rows for each in segments) + 4 * stats.skipped["revisit_record"]
    buckets, addresses = math.ceil(rows / _BUCKET_ROWS), sorted(set(archives.values()))
    numbers = {address: number for number, address in enumerate(addresses)}
    files = cluster.share({name: numbers[address] for name, address in archives.items()})

    revisits = Shuffle(draft.scratch, "revisits", len(stats.revisit_parts), buckets)
    captures = Shuffle(draft.scratch, "captures", len(segments), buckets)
    wanted = Shuffle(draft.scratch, "payloads", buckets, min(len(addresses), 4 * cluster.threads))
    label, parts = "Following revisits", list(enumerate(stats.revisit_parts))
    cluster.map(label, _send_revisits, parts, checkpoints=checkpoints, to=revisits)
    given = {"files": files, "recognised": cluster.share(recognised), "to": captures}
    cluster.map(label, _send_captures, list(enumerate(segments)), **given)
    revisits.exchange(cluster)
    captures.exchange(cluster)
    shuffles = {"revisits": revisits, "captures": captures, "to": wanted}
    if any(cluster.map(label, _match, range(buckets), **shuffles)):
        wanted.exchange(cluster)
        shared = {"addresses": cluster.share(addresses), "draft": draft, "checkpoints": checkpoints}
        readers = range(wanted.buckets)
        for found in cluster.map(label, _read_payloads, readers, wanted=wanted, **shared):
            stats.add(found)
            stats.skipped.subtract({"revisit_record": found.pages})
        stats.skipped = +stats.skipped


def _send_revisits(numbered: tuple[int, str], checkpoints: Checkpoints, to: Shuffle) -> None:
    number, name = numbered
    table = pq.read_table(io.BytesIO(checkpoints.revisits.read(name)))
    own, first = _id_hashes(table["url"].to_pylist()), _id_hashes(table["first_url"].to_pylist())
    table = table.append_column("id", pa.array(first)).append_column("own_id", pa.array(own))
    to.write(number, table, first % to.buckets)


def _id_hashes(written: Sequence[str]) -> Array:
    return hashes_as_uint64(hash128(urls.address_of(url) or url) for url in written)[:, 0]


def _send_captures(
    numbered: tuple[int, Segment], files: Mapping[str, int], recognised: RecognisedRows, to: Shuffle
) -> None:
    number, segment = numbered
    rows = segment.live_or_reserved()
    origins = amend_origins(segment.origins(rows), rows, recognised.of(segment))
    is_capture = origins["payload_file"].to_numpy() == 0
    rows, origins = rows[is_capture], origins.filter(is_capture)
    names = origins["source_address"].combine_chunks().dictionary_encode()
    numbers = np.array([files.get(name, -1) for name in names.dictionary.to_pylist()], np.int64)
    ids = segment.column("id_hash", rows)[:, 0]
    columns = {
        "id": ids,
        "digest": segment.digests(rows),
        "file": numbers[names.indices.to_numpy()],
        **{name: origins[name] for name in ("captured", "position")},
    }
    to.write(number, pa.table(columns), ids % to.buckets)


def _match(bucket: int, revisits: Shuffle, captures: Shuffle, to: Shuffle) -> int:
    revisited, stored = revisits.read(bucket), captures.read(bucket)
    stored = stored.filter(np.isin(stored["id"].to_numpy(), revisited["id"].to_numpy()))
    of_page = defaultdict(list)
    for capture in stored.sort_by([("captured", "descending")]).to_pylist():
        of_page[capture["id"]].append(capture)
    pairs = [
        (row, capture["file"], capture["position"])
        for row, revisit in enumerate(revisited.to_pylist())
        for capture in _candidates(revisit, of_page[revisit["id"]])
    ]
    rows, files, positions = np.array(pairs, np.int64).reshape(-1, 3).T
    table = revisited.take(rows).append_column("file", pa.array(files))
    to.write(bucket, table.append_column("first_position", pa.array(positions)), files % to.buckets)
    return len(pairs)


def _candidates(revisit: _Row, captures: Sequence[_Row]) -> list[_Row]:
    """Of a page's captures, newest first, keep those that the revisit may mean and that differ."""
    earlier = [it for it in captures if it["file"] >= 0 and it["captured"] <= revisit["captured"]]
    dated = [it for it in earlier if it["captured"] == revisit["first_captured"] != NO_TIME]
    payloads = {it["digest"]: it for it in reversed(dated or earlier)}
    if revisit["own_id"] == revisit["id"] and captures:
        if captures[0]["captured"] > revisit["captured"]:
            return []
        payloads.pop(captures[0]["digest"], None)
    return list(payloads.values())[-_MAX_CANDIDATES:]


def _read_payloads(
    bucket: int, wanted: Shuffle, addresses: Sequence[str], draft: Draft, checkpoints: Checkpoints
) -> ReadStats:
    writer = SegmentWriter(draft, checkpoints, ReadStats())
    for file, rows in groupby(wanted.read(bucket).sort_by("file").to_pylist(), itemgetter("file")):
        for page in _revisited_pages(addresses[file], list(rows)):
            writer.add(page)
            if writer.is_full():
                writer.write()
    writer.write()
    return writer.stats


def _revisited_pages(address: str, revisits: Sequence[_Row]) -> Iterator[Page]:
    at = defaultdict(list)
    for revisit in revisits:
        at[revisit["first_position"]].append(revisit)
    with suppress(InputError):  # The earlier archive is gone, and the revisits stay skipped.
        if (format := detect_format(address, Fields())) not in ("warc", "wacz"):
            return
        for record in warc.records_at(describe_file(address, format), set(at)):
            for revisit in at[record.origin.position]:
                origin = Origin(revisit["source"], revisit["fingerprint"], revisit["position"])
                capture = replace(record.capture, url=revisit["url"], time=revisit["captured"])
                page = read_capture(capture, origin) if _refers_to(revisit, record) else None
                if isinstance(page, Page):
                    page.payload = hash_file_name(address), record.origin.position
                    yield page


def _refers_to(revisit: _Row, record: warc.ArchiveRecord) -> bool:
    if revisit["first_record"] and revisit["first_record"] == record.id:
        return True
    if revisit["digest"] and record.digest:
        return bool(revisit["digest"].lower() == record.digest.lower())
    return bool(revisit["first_captured"] == record.capture.time)
