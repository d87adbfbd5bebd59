"""Sources that change from night to night, and what a corpus of them should hold."""

import gzip
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
from scipy import sparse

from dpu.engine.ingest.redirects import MAX_HOPS
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import all_segments, segments_of
from tests.samples import terms, warc_response, write_jsonl


@dataclass(frozen=True)
class Record:
    name: str  # a URL, or a path in the folder of HTML
    time: int  # no two are equal
    words: str
    links: tuple[tuple[str, str], ...]
    status: int = 200
    location: str = ""

    @property
    def html(self):
        links = (f"<a href='{to if '://' in to else '/' + to}'>{a}</a>" for to, a in self.links)
        return f"<p>{self.words}</p> {' '.join(links)}"

    @property
    def text(self):
        return " ".join([self.words, *(anchor for _, anchor in self.links)])


class Web:
    """A crawl in WARC files, a feed in JSON Lines and a folder of HTML, which link to each other.

    Every tenth address is good, and the first few of those never leave, so that they can be seeds.
    """

    def __init__(self, folder, size, seed, *, mirror):
        self.folder, self.mirror, self.rng = folder, mirror, np.random.default_rng(seed)
        self.names = {
            "warc": [f"http://crawl{n % 5}.example/{n}" for n in range(size)],
            "jsonl": [f"http://feed{n % 5}.example/{n}" for n in range(size)],
            "html": [f"part{n % 3}/{n}.html" for n in range(size)],
        }
        self.good = {name for names in self.names.values() for name in names[::10]}
        self.seeds = [name for names in self.names.values() for name in names[:40:10]]
        self.files, self.banned, self.written = {}, set(), set()
        self.deleted = set()  # all that was ever listed, which stays out even if it leaves the list
        self.times = iter(self.rng.permutation(10**6).tolist())
        self.day = 0
        for kind, names in self.names.items():
            self._add(kind, names[: size * 3 // 4])

    def night(self, changes):
        """Change that many pages of each kind in each way. Return the list to delete."""
        self.day, self.written = self.day + 1, set()
        for kind in self.names:
            self._add(kind, self._some(self.names[kind], changes))
        self._vacate(changes)
        for file in self._some([f for f in self.files if f.endswith(".jsonl")], 1):
            edited = self._some([record.name for record in self.files[file]], changes)
            records = [self._page(r.name) if r.name in edited else r for r in self.files[file]]
            for name in self._some(self.names["jsonl"], changes // 2):
                records.insert(self.rng.integers(len(records) + 1), self._page(name))
            self._write(file, records)
        leaving = self._others([*self.names["jsonl"], *self.names["html"]], changes)
        for file, records in list(self.files.items()):
            if any(record.name in leaving for record in records):
                self._write(file, [record for record in records if record.name not in leaving])
        self.banned |= set(self._others(self.names["warc"], 1))
        if not self.mirror:
            self.deleted |= {*leaving, *self.banned}
            return [*leaving, *self.banned]
        self.banned -= set(self._some(sorted(self.banned), self.day % 2))
        for file in self._some([f for f in self.files if f.startswith("night")], 1):
            self._write(file, [])
        self.deleted |= self.banned
        return sorted(self.banned)

    @property
    def records_written(self):
        return sum(len(self.files.get(file, ())) for file in self.written)

    def newest(self):
        records = (record for records in self.files.values() for record in records)
        return {record.name: record for record in sorted(records, key=lambda r: r.time)}

    def pages(self):
        out = self.deleted
        return {n: r for n, r in self.newest().items() if r.status == 200 and n not in out}

    def anchors(self):
        newest = {name: it for name, it in self.newest().items() if name not in self.deleted}
        pages, words = self.pages(), defaultdict(list)
        for page in pages.values():
            for target, anchor in page.links:
                for _ in range(MAX_HOPS):
                    if target in newest and newest[target].status == 301:
                        target = newest[target].location
                words[target].append(anchor)
        return {name: terms(" ".join(words[name])) for name in pages}

    def _some(self, names, count):
        return self.rng.permutation(names)[:count].tolist()

    def _others(self, names, count):
        return self._some([name for name in names if name not in self.seeds], count)

    def _page(self, name, days_ago=0):
        words = [f"w{n}" for n in self.rng.zipf(1.4, 20) % 200]
        words += [f"good{n}" for n in self.rng.integers(0, 8, 3 * (name in self.good))]
        reach = [*self.names["warc"], *self.names["html" if "://" not in name else "jsonl"]]
        targets = self._some([other for other in reach if other != name], 4)
        links = tuple((to, f"to{to in self.good} a{self.rng.integers(30)}") for to in targets)
        time = 10**9 + (self.day - days_ago) * 10**6 + next(self.times)
        return Record(name, time, " ".join(words), links)

    def _add(self, kind, names):
        if kind == "html":
            for name in names:
                self._write(name, [self._page(name)])
            return
        # Some captures arrive after newer ones.
        records = [self._page(name, 3 * (self.rng.random() < 0.2)) for name in names]
        prefix, count = (f"night{self.day}", 1) if self.day else ("first", 3)
        for part in range(count):
            suffix = "warc.gz" if kind == "warc" else kind
            self._write(f"{prefix}-{part}.{suffix}", records[part::count])

    def _vacate(self, count):
        records = []
        for name in self._others(self.names["warc"], 2 * count):
            status = int(self.rng.choice([404, 410, 301, 301, 301]))
            (to,) = self._some([other for other in self.names["warc"] if other != name], 1)
            page = self._page(name, 3 * (self.rng.random() < 0.2))
            records.append(replace(page, status=status, location=to))
        self._write(f"night{self.day}-gone.warc.gz", records)

    def _write(self, file, records):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        self.files[file] = records
        self.written.add(file)
        if not records:
            del self.files[file]
            path.unlink()
            return
        if file.endswith(".html"):
            path.write_text(records[0].html)
        elif file.endswith(".jsonl"):
            write_jsonl(path, [{"url": r.name, "html": r.html, "at": r.time} for r in records])
        else:
            path.write_bytes(gzip.compress(b"".join(map(_capture, records))))
        os.utime(path, (self.day, self.day))


def _capture(record):
    headers = ("Content-Type: text/html", f"Location: {record.location}")
    date = datetime.fromtimestamp(record.time, UTC).isoformat()
    return warc_response(record.name, record.html.encode(), headers, record.status, date=date)


def contents(corpus):
    """Each view's rows by id. Checks the manifest's counts on the way."""
    opened, views, ids = Corpus.open(corpus), defaultdict(dict), Counter()
    for segment in segments_of(opened):
        live = segment.live()
        names = segment.strings("id", live).to_pylist()
        assert len(names) == segment.entry.pages
        ids.update(names)
        for name, view in opened.manifest.views.items():
            rows = segment.view(name, view, live)
            rows = sparse.csr_array(np.nan_to_num(rows)) if view.kind == "dense" else rows
            indices, data = (
                np.split(each, rows.indptr[1:-1]) for each in (rows.indices, rows.data)
            )
            for id, columns, values in zip(names, indices, data, strict=True):
                views[name][id] = dict(zip(columns.tolist(), values.tolist(), strict=True))
    assert set(ids.values()) == {1}
    for name, rows in views.items():
        assert sum(map(bool, rows.values())) == opened.manifest.view_pages(name)
    return dict(views)


def origins(corpus):
    """Where each page was read, by id."""
    found = {}
    for segment in segments_of(Corpus.open(corpus)):
        table = segment.origins(segment.live()).drop_columns(["version", "raw_hash"])
        found |= zip(
            segment.strings("id", segment.live()).to_pylist(), table.to_pylist(), strict=True
        )
    return found


def record_rows(corpus):
    """All that a later ingest can know of each record that has a row, whether it won or lost."""
    return sorted(
        (*id, digest, is_live, *origin.values())
        for segment in all_segments(Corpus.open(corpus))
        for rows, is_live in ((segment.live(), True), (segment.reserved(), False))
        for id, digest, origin in zip(
            segment.column("id_hash", rows).tolist(),
            segment.digests(rows).tolist(),
            segment.origins(rows).drop_columns("raw_hash").to_pylist(),
            strict=True,
        )
    )


def assert_adds_up(summary, pages_before):
    unstored = sum(summary["skipped"].values()) + sum(summary["rejected"].values())
    assert summary["read"] == summary["stored"] + summary["replaced"] + unstored
    came, went = summary["stored"] + summary["restored"], summary["updated"] + summary["removed"]
    assert summary["pages"] == pages_before + came - went
