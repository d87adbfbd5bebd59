"""Writes the pages of a selection themselves, as datatrove lays documents out.

Rows go to their segments, which know where each page came from, and then to a task for their
source. The text is written where it is read, so only a small export is sorted as a whole.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dpu.engine.cluster import Cluster, report_pages
from dpu.engine.rereading import Lost, Moved, reread
from dpu.engine.selection.locating import gather_by_source
from dpu.engine.selection.sheets import Sheet, pages_in
from dpu.engine.shuffle import Shuffle
from dpu.errors import InputError, counted
from dpu.pages.page import Page
from dpu.pages.readers.fields import Fields
from dpu.store.corpus import Corpus
from dpu.store.exports import Export

SORTED_TOKENS = 16_000_000
_SORTED_PAGES = 100_000
_NAMED_SOURCES = 20
_FROM_RANKING = ("url", "title", "rank", "score", "ratio", "probability", "is_seed", "is_excluded")


@dataclass
class Written:
    parts: list[str] = field(default_factory=list)
    pages: int = 0
    tokens: int = 0
    empty: int = 0
    missing: int = 0
    faults: Counter[Lost] = field(default_factory=Counter)  # the first few, and their pages

    def add(self, other: "Written") -> None:
        self.parts += other.parts
        self.pages += other.pages
        self.tokens += other.tokens
        self.empty += other.empty
        self.missing += other.missing
        for lost, pages in other.faults.items():
            if lost in self.faults or len(self.faults) < _NAMED_SOURCES:
                self.faults[lost] += pages

    def describe_faults(self) -> str:
        more = " There are more." if len(self.faults) > 3 else ""
        return " ".join(lost.message for lost in list(self.faults)[:3]) + more


@dataclass(frozen=True)
class Order:
    to: Export
    schema: pa.Schema
    skip_missing: bool
    part_bytes: int
    is_sorted_later: bool = False


def schema_of(ranked: pa.Table) -> pa.Schema:
    """No field is ever null: `datasets` takes the types of JSON from the first lines it reads."""
    has_probability = not ranked["probability"].null_count
    names = [name for name in _FROM_RANKING if has_probability or name != "probability"]
    added = {"tokens": pa.int64(), "is_cut": pa.bool_(), "source": pa.string()}
    metadata = pa.struct([*map(ranked.schema.field, names), *added.items()])
    return pa.schema({"text": pa.string(), "id": pa.string(), "metadata": metadata})


def write_documents(
    cluster: Cluster, sheets: Sequence[Sheet], corpus: Corpus, moved: Moved, order: Order
) -> Written:
    """The sheets have been joined to the corpus."""
    written = Written()
    if not sheets:
        return written
    runner, sources, fields = gather_by_source(cluster, sheets, corpus, moved, _FROM_RANKING)
    is_small = sum(s.tokens for s in sheets) <= SORTED_TOKENS and pages_in(sheets) <= _SORTED_PAGES
    order = replace(order, is_sorted_later=is_small)
    shared = {"sources": sources, "fields": runner.share(fields), "order": order}
    for each in runner.map("Reading documents", _read, range(sources.buckets), **shared):
        written.add(each)
    if is_small and written.parts:
        batches = [sources.scratch.read(name, 0) for name in written.parts]
        order.to.write_part("sorted", _by_rank(pa.Table.from_batches(batches)))
        written.parts = ["sorted"]
    return written


def _read(bucket: int, sources: Shuffle, fields: Mapping[str, Fields], order: Order) -> Written:
    located, written = sources.read(bucket), Written()
    held: dict[int, Page] = {}
    size = 0

    def flush() -> None:
        rows, name = located.take(list(held)), f"documents-{bucket}-{len(written.parts)}"
        table = _by_rank(_documents(rows, list(held.values()), order.schema))
        sources.scratch.check_open()
        if order.is_sorted_later:
            sources.scratch.write(name, table.combine_chunks().to_batches())
        else:
            order.to.write_part(name, table)
        empty = sum(not page.text for page in held.values())
        written.add(Written([name], len(rows), int(rows["tokens"].to_numpy().sum()), empty))
        report_pages(len(rows))
        held.clear()

    for count, (number, page) in enumerate(reread(located, fields), 1):
        if count % 256 == 0:
            sources.scratch.check_open()
        if isinstance(page, Lost):
            written.add(Written(missing=1, faults=Counter([page])))
        elif order.skip_missing or not written.missing:
            held[number] = page = replace(page, links=None, vectors={})
            if (size := size + page.size) >= order.part_bytes:
                flush()
                size = 0
    if written.missing and not order.skip_missing:
        raise InputError(
            f"At least {counted(written.missing, 'page')} cannot be read again, so nothing was "
            f"exported; --skip-missing exports the rest. {written.describe_faults()}"
        )
    if held:
        flush()
    return written


def _documents(rows: pa.Table, pages: Sequence[Page], schema: pa.Schema) -> pa.Table:
    columns = {
        **dict(zip(rows.column_names, rows.columns, strict=True)),
        **{name: rows[name].fill_null("") for name in ("url", "title")},
        "is_cut": pa.chunked_array([[page.is_cut for page in pages]]),
        "source": rows["source_address"],
    }
    wanted = list(schema.field("metadata").type)
    values = [columns[each.name].cast(each.type).combine_chunks() for each in wanted]
    text = pa.array([page.text for page in pages], pa.string())
    metadata = pa.StructArray.from_arrays(values, fields=wanted)
    return pa.table([text, rows["id"].cast(pa.string()), metadata], schema=schema)


def _by_rank(documents: pa.Table) -> pa.Table:
    return documents.take(documents["metadata"].combine_chunks().field("rank").to_numpy().argsort())
