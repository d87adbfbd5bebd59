"""What a night costs on which 1% of the HTML pages change, against the job's first run.

The change arrives once in a new file, and once scattered through the old files. Both results are
checked against a fresh run on the changed files, which is also the next turn's first run.
"""

import argparse
import shutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import orjson
import pyarrow as pa

import dpu
from benchmarks import commands, generated
from dpu.method.core.rows import Array
from dpu.store.corpus.manifest import Corpus
from dpu.store.corpus.segments import ANCHORS, SOURCE_STRINGS, segments_of

_NEW, _SCATTERED = "in a new file", "in the old files"
_TARGETS = {_NEW: 0.25, _SCATTERED: 0.35}
_SCORE_TOLERANCE = 1e-3  # Rows in other segments are summed in another order.
_STORED = ("corpus", "ranked")
_CHANGED = 0.01
_SEEDS = 100
_JOB = """
sources = ["pages"]
corpus = "corpus"
seeds = ["seeds.txt"]
out = "ranked"

[ingest]
mirror = true

[cluster]
workers = 2
memory_limit = "2GB"
"""

_Pages: TypeAlias = dict[str, dict[str, str]]  # by id


class _Result(NamedTuple):
    """What a run has left, in order of id."""

    pages: pa.Table  # each page's id, content and anchors
    origins: pa.Table
    scores: Array


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=500_000)
    parser.add_argument("--file-pages", type=int, default=5_000, help="pages in each source file")
    parser.add_argument("--repeats", type=int, default=3, help="turns of the three runs")
    parser.add_argument("--folder", help="where to put the temporary files (about 14 KB a page)")
    options = parser.parse_args()
    count, shares = options.pages, defaultdict(list)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        changes = prepare(folder, count, options.file_pages)
        first = _run(folder, "first run", count, count, updated=0)
        for _ in range(options.repeats):
            # Stored objects never change, so links to them keep this state for the second night.
            for stored in _STORED:
                shutil.copytree(folder / stored, folder / "kept" / stored, copy_function=_link)
            write_pages(new_file := folder / "pages" / "night.jsonl", changes.values())
            seconds = _run(folder, f"change {_NEW}", count, len(changes), len(changes))
            shares[_NEW].append(seconds / first)
            added = _read_result(folder)

            new_file.unlink()
            for stored in _STORED:
                shutil.rmtree(folder / stored)
                (folder / "kept" / stored).rename(folder / stored)
            read, changes = _edit(folder / "pages", changes)  # The next turn undoes this one's.
            seconds = _run(folder, f"change {_SCATTERED}", count, read, len(changes))
            shares[_SCATTERED].append(seconds / first)
            scattered = _read_result(folder)

            for stored in _STORED:
                shutil.rmtree(folder / stored)
            first = _run(folder, "first run", count, count, updated=0)
            fresh = _read_result(folder)
            _check(_NEW, added._replace(origins=fresh.origins), fresh)
            _check(_SCATTERED, scattered, fresh)
    medians = {night: statistics.median(each) for night, each in shares.items()}
    for night, share in medians.items():
        print(f"{night}: {share:.0%} of the first run (target: {_TARGETS[night]:.0%} at most)")
    return int(any(share > _TARGETS[night] for night, share in medians.items()))


def prepare(folder: Path, count: int, file_pages: int) -> _Pages:
    """Write a job and its sources. Return the changed pages by id: new text, and new links."""
    (folder / "pages").mkdir(parents=True)
    (folder / "job.toml").write_text(_JOB)
    seeds = islice(filter(generated.is_good, range(count)), _SEEDS)
    (folder / "seeds.txt").write_text("\n".join(map(str, seeds)))
    pages = generated.pages(count, as_html=True)
    for start in range(0, count, file_pages):
        write_pages(folder / "pages" / f"{start:09d}.jsonl", islice(pages, file_pages))
    changed = np.random.default_rng(1).choice(count, round(count * _CHANGED), replace=False)
    edited = generated.pages(count, as_html=True, edited=changed.tolist())
    return {page["id"]: page for page in edited}


def write_pages(path: Path, pages: Iterable[dict[str, str]]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(page) + b"\n" for page in pages)


def _edit(folder: Path, changes: _Pages) -> tuple[int, _Pages]:
    """Put the changes in their files. Return how many pages those have, and the replaced ones."""
    count, replaced = 0, _Pages()
    for path in sorted(folder.iterdir()):
        pages = list(map(orjson.loads, path.read_bytes().splitlines()))
        if old := {page["id"]: page for page in pages if page["id"] in changes}:
            write_pages(path, (changes.get(page["id"], page) for page in pages))
            count += len(pages)
            replaced |= old
    return count, replaced


def _read_result(folder: Path) -> _Result:
    corpus, tables = Corpus.open(folder / "corpus"), []
    view = corpus.manifest.views[ANCHORS]
    weights = np.random.default_rng(0).integers(2**20, size=view.dim)
    for segment in segments_of(corpus):
        rows = segment.live()
        table = segment.origins(rows).append_column("id", segment.strings("id", rows))
        table = table.append_column("content", pa.array(segment.digests(rows)))
        anchors = segment.view(ANCHORS, view, rows) @ weights
        tables.append(table.append_column(ANCHORS, pa.array(anchors)))
    table = pa.concat_tables(tables).sort_by("id")
    scores = dpu.top(folder / "ranked", None, with_seeds=True).sort_by("id")["score"].to_numpy()
    origins = table.select([*SOURCE_STRINGS, "position"])
    return _Result(table.select(["id", "content", ANCHORS]), origins, scores)


def _check(night: str, result: _Result, fresh: _Result) -> None:
    if not (result.pages.equals(fresh.pages) and result.origins.equals(fresh.origins)):
        raise SystemExit(f"After the change {night}, the corpus differs from a fresh one.")
    error = np.abs(result.scores - fresh.scores).max() / np.abs(fresh.scores).max()
    if error > _SCORE_TOLERANCE:
        raise SystemExit(f"After the change {night}, a score is off by {error:.1e} of the highest.")


def _link(source: str, target: str) -> None:
    Path(target).hardlink_to(source)


def _run(folder: Path, label: str, pages: int, read: int, updated: int) -> float:
    run = commands.dpu("run", folder / "job.toml")
    ingest = run.summary["ingest"]
    print(f"{label}: {run}; ingest {ingest['seconds']:.1f} s for {ingest['read']:,} pages")
    if (ingest["pages"], ingest["read"], ingest["updated"]) != (pages, read, updated):
        raise SystemExit(f"That is not the work that was expected: {ingest}")
    return run.seconds


if __name__ == "__main__":
    raise SystemExit(main())
