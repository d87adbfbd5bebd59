"""Random histories of files, against a model of the rule for which record of a page wins.

The long run also holds each night to one that parses every record of a changed file:
DPU_HISTORIES=40 pytest tests/engine/ingest/test_histories.py
"""

import itertools
import os
import random
from collections import Counter
from typing import NamedTuple

import pytest

import dpu
from dpu.engine.ingest import plan, recognise
from dpu.summaries import RecordCounts
from tests.engine.ingest.nights import assert_adds_up, origins, record_rows
from tests.samples import stored_terms, terms, write_jsonl

HISTORIES, NIGHTS, PAGES = int(os.environ.get("DPU_HISTORIES", 1)), 7, 9


class Record(NamedTuple):
    page: int
    text: str | None
    time: int | None


class Claim(NamedTuple):
    """In order of arrival. Files are numbered, which is their names' natural order."""

    night: int
    file: int
    position: int
    record: Record


def winner_of(claims, holder=None):
    for claim in sorted(claims, key=lambda claim: claim[:3]):
        old, new = holder and holder.record, claim.record
        if old and old.text and not new.text:
            continue
        is_older = old and None not in (old.time, new.time) and new.time < old.time
        if not is_older or (new.text and not old.text):
            holder = claim
    return holder


class Model:
    """The rule as docs/updating.md states it, one record at a time."""

    def __init__(self, mirror):
        self.mirror, self.claims, self.holders, self.deleted = mirror, {}, {}, set()

    def ingest(self, night, files):
        before = self.claims
        self.claims = {} if self.mirror else dict(before)  # Only a mirror knows that a file left.
        for file, records in files.items():
            old = before.get(file, [])
            nights, had = {c.record: c.night for c in old}, Counter(c.record for c in old)
            self.claims[file] = [
                Claim(nights[r] if records.count(r) <= had[r] else night, file, position, r)
                for position, r in enumerate(records)
            ]
        for page in set(range(PAGES)) - self.deleted:
            claims = [c for each in self.claims.values() for c in each if c.record.page == page]
            holder = self.holders.pop(page, None)
            if self.mirror:
                holder = winner_of(claims + ([holder] if self._is_blanked(holder, claims) else []))
            else:
                holder = winner_of([c for c in claims if c.night == night], holder)
            self.holders |= {page: holder} if holder else {}

    def _is_blanked(self, holder, claims):
        """Whether its record has left the sources, and only an empty one has come for it."""
        if not holder or not holder.record.text:
            return False
        if any((c.file, c.record) == (holder.file, holder.record) for c in claims):
            return False
        empty = [c for c in claims if not c.record.text and c.night >= holder.night]
        is_alone = not any(c.record.text for c in claims)
        return any(is_alone or c.file == holder.file for c in empty)

    def texts(self):
        pages = self.holders.keys() - self.deleted
        return {url_of(page): terms(self.holders[page].record.text or "") for page in pages}


def url_of(page):
    return f"http://a.example/{page}"


class History:
    """In order, a record only ever comes after the others, and leaves only a mirror."""

    def __init__(self, folder, seed, *, times, mirror, in_order):
        self.folder, self.rng, self.times = folder, random.Random(seed), times
        self.files, self.written, self.clock = {}, [], itertools.count(1)
        self.in_order = in_order
        self.steps = [self.add, self.add, self.touch, self.append]
        self.steps += [self.remove, self.thin] if mirror or not in_order else []
        self.steps += [] if in_order else [self.edit, self.edit, self.insert, self.shuffle]
        folder.mkdir()
        write_jsonl(folder / "anchor.jsonl", [{"url": url_of(PAGES), "text": "always there"}])

    def night(self):
        for step in self.rng.choices(self.steps, k=3):
            step(self.rng.choice(sorted(self.files))) if self.files else self.add(None)

    def add(self, _):
        unused = sorted(set(range(1, 120)) - self.files.keys())
        file = next(self.clock) if self.in_order else self.rng.choice(unused)
        self.write(file, [self.record() for _ in range(self.rng.randint(2, 7))])

    def touch(self, file):
        self.write(file, self.files[file])

    def append(self, file):
        file = max(self.files) if self.in_order else file
        self.write(file, [*self.files[file], self.record(), self.record()])

    def edit(self, file):
        self.write(file, [self.record(r.page) if self.chance(0.4) else r for r in self.files[file]])

    def insert(self, file):
        records = list(self.files[file])
        records.insert(self.rng.randrange(len(records)), self.record())
        self.write(file, records)

    def shuffle(self, file):
        """Moves each page's records, without changing their order."""
        places = {page: self.rng.random() for page in range(PAGES)}
        self.write(file, sorted(self.files[file], key=lambda record: places[record.page]))

    def thin(self, file):
        gone = self.rng.sample(range(PAGES), 3)
        self.write(file, [r for r in self.files[file] if r.page not in gone] or self.files[file])

    def remove(self, file):
        del self.files[file]
        (self.folder / f"part-{file}.jsonl").unlink()

    def chance(self, share):
        return self.rng.random() < share

    def record(self, page=None):
        page = self.rng.randrange(PAGES) if page is None else page
        if (earlier := [r for r in self.written if r.page == page]) and self.chance(0.2):
            return self.rng.choice(earlier)  # An edit is undone, or a fetch finds no change.
        has_time = self.times == "all" or (self.times == "some" and self.chance(0.6))
        time = 10**9 + self.rng.randrange(6) if has_time else None
        is_empty = self.chance(0.2) and not (self.in_order and self.remove in self.steps)
        self.written.append(Record(page, None if is_empty else f"text{next(self.clock)}", time))
        return self.written[-1]

    def write(self, file, records):
        self.files[file] = records
        lines = [{"url": url_of(r.page), "text": r.text, "date": r.time} for r in records]
        path, time = write_jsonl(self.folder / f"part-{file}.jsonl", lines), next(self.clock)
        os.utime(path, ns=(time, time))


def texts_in(corpus):
    return {id: it for id, it in stored_terms(corpus, "text").items() if id != url_of(PAGES)}


@pytest.mark.parametrize("mirror", [False, True], ids=["adding", "mirror"])
@pytest.mark.parametrize(
    ("times", "in_order"), [("none", False), ("all", False), ("some", False), ("some", True)]
)
@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_corpus_follows_the_rule(client, tmp_path, monkeypatch, seed, times, in_order, mirror):
    kind = {"times": times, "mirror": mirror, "in_order": in_order}
    history = History(tmp_path / "in", f"{seed} {kind}", **kind)
    model, corpus, pages = Model(mirror), tmp_path / "corpus", 0
    options = {"mirror": mirror, "segment_rows": 6, "client": client}
    if seed % 2:  # Several tasks then read each file.
        monkeypatch.setattr(plan, "_MIN_TASK_BYTES", 1)
        monkeypatch.setattr(plan, "FILE_COST", 0)
    for night in range(NIGHTS):
        history.night()
        deleted = {history.rng.randrange(PAGES)} if history.chance(0.25) else set()
        names = [url_of(page).replace("//", "//www.") for page in deleted]
        summary = dpu.ingest(history.folder, corpus, delete=names, **options)
        model.deleted |= deleted
        model.ingest(night, history.files)
        assert texts_in(corpus) == model.texts(), f"night {night}"
        assert_adds_up(summary, pages)
        assert min(summary[key] for key in ("stored", "removed", "restored")) >= 0
        pages = summary["pages"]
        if HISTORIES > 1:  # Recognising records must change nothing, not even for those that lost.
            with monkeypatch.context() as patch:
                patch.setattr(recognise, "MAX_KNOWN_ROWS", 0)
                parsed = dpu.ingest(history.folder, tmp_path / "parsed", delete=names, **options)
            assert all(summary[key] == parsed[key] for key in RecordCounts.__annotations__)
            assert record_rows(corpus) == record_rows(tmp_path / "parsed")
    if in_order:
        dpu.ingest(history.folder, tmp_path / "fresh", delete=map(url_of, model.deleted), **options)
        assert texts_in(tmp_path / "fresh") == model.texts()
        assert origins(tmp_path / "fresh") == origins(corpus)
