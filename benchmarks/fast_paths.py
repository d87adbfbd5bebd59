"""What each hand-written fast path gains over the plain way, in whole commands.

The plain way runs from a copy of the package, in which a few lines replace the fast path.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import dpu
from benchmarks import commands

_LEAST_GAIN = 1.05
# With 500,000 pages, a task then sends each bucket about as few rows as it does with a billion.
_SMALL_SEGMENTS = ("--segment-rows", 2000)
_SMALL_BUCKETS = {
    "engine/ingest/dedupe.py": "_BUCKET_ROWS = 32_000",
    "engine/score/pipeline.py": "PART_ROWS = 16_000",
}

_URL_TERMS_IN_PYTHON = """
def count_url_terms(addresses, dim):
    texts = [utf8(urls.terms_of(it)) if it else b"" for it in addresses]
    return count_joined_terms(*text_buffers(pack_texts(texts)), dim)
"""
_EACH_LINK_IN_PYTHON = """
def _resolve_plain(hrefs, base, own):
    return hrefs, list(range(hrefs.count(0)))
"""
_THROUGH_ZARR = """
import zarr

def _open_and_read(self, rows):
    return zarr.open_array(self.place.address, mode="r")[rows]

def encode_array(values, dimensions):
    rows = max(math.ceil(len(values) / max(math.ceil(values.nbytes / _CHUNK_BYTES), 1)), 1)
    zarr.create_array(
        objects := {}, data=values, chunks=(rows, *values.shape[1:]),
        compressors=zarr.codecs.Crc32cCodec(), dimension_names=dimensions[: values.ndim],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    return [(name, [content.to_bytes()]) for name, content in objects.items()]

ChunkedArray.read_range = lambda self, start, stop: _open_and_read(self, slice(start, stop))
ChunkedArray.read_rows = _open_and_read
"""
_A_FILE_FOR_EACH_PAIR = """
def _write(self, writer, table, buckets):
    sizes = np.bincount(buckets := np.asarray(buckets, int), minlength=self.buckets)
    rows = table.take(np.argsort(buckets, kind="stable"))
    whole = pa.record_batch([it.combine_chunks() for it in rows.columns], schema=rows.schema)
    for bucket, part in enumerate(map(whole.slice, np.cumsum(sizes) - sizes, sizes)):
        self.scratch.write(f"{self.name}/{writer}-{bucket}", [part])
    return sizes

def _read(self, bucket):
    names = (f"{self.name}/{writer}-{bucket}" for writer in range(self.writers))
    return pa.Table.from_batches([self.scratch.read(name, 0) for name in names])

Shuffle.write, Shuffle.read = _write, _read
Shuffle.exchange = lambda self, executor, sent=(): [int(size) for size in sent]
"""


@dataclass(frozen=True)
class FastPath:
    module: str
    plain: str  # the lines that replace it, at the end of that module
    commands: tuple[str, ...] = ("ingest", "rank")
    is_scaled_down: bool = False
    needs_html: bool = False


_FAST_PATHS = {
    "json-text": FastPath("pages/readers/bulk.py", "cut_out_texts = lambda *_: None", ("ingest",)),
    "bulk": FastPath(
        "pages/readers/jsonl.py", "_read_block_in_bulk = lambda *_: None", ("ingest",)
    ),
    "url-terms": FastPath("pages/features/tokens.py", _URL_TERMS_IN_PYTHON, ("ingest",)),
    "links": FastPath("pages/html/links.py", _EACH_LINK_IN_PYTHON, ("ingest",), needs_html=True),
    "fork-server": FastPath(
        "engine/runtime/fork_server.py", "from contextlib import nullcontext as forked_workers"
    ),
    "chunks": FastPath("store/zarr.py", _THROUGH_ZARR),
    "shuffle": FastPath("engine/runtime/shuffle.py", _A_FILE_FOR_EACH_PAIR, is_scaled_down=True),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="a folder of JSON Lines with id, url and text")
    parser.add_argument("seeds", type=Path)
    parser.add_argument("paths", nargs="*", help=f"some of {', '.join(_FAST_PATHS)}")
    parser.add_argument("--html", type=Path, help="a folder of WARC files, for the paths of HTML")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pages, seeds, unearned = options.pages.resolve(), options.seeds.resolve(), 0
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in options.paths or _FAST_PATHS:
        if (path := _FAST_PATHS[name]).needs_html and not options.html:
            print(f"{name}: skipped, as it needs --html")
            continue
        sources = options.html.resolve() if path.needs_html else pages
        with tempfile.TemporaryDirectory() as folder:
            fast, plain = (_copy(Path(folder, way), path) for way in ("fast", "plain"))
            # The two take turns, and the first turn only compiles.
            turns = [
                [_seconds(way, path, sources, seeds) for way in (fast, plain)]
                for _ in range(options.repeats + 1)
            ][1:]
        gains = []
        for command in path.commands:
            ours, theirs = (median(turn[way][command] for turn in turns) for way in (0, 1))
            gains.append(median(slow[command] / quick[command] for quick, slow in turns))
            print(f"{name}, {command}: {ours:.1f} s against {theirs:.1f} s, {gains[-1]:.2f}×")
        unearned += max(gains) < _LEAST_GAIN
    return bool(unearned)


def _copy(folder: Path, path: FastPath) -> Path:
    shutil.copytree(Path(dpu.__file__).parent, folder / "dpu")
    additions = dict(_SMALL_BUCKETS) if path.is_scaled_down else {}
    if folder.name == "plain":
        additions[path.module] = path.plain
    for name, lines in additions.items():
        with (folder / "dpu" / name).open("a") as module:
            print(lines, file=module)
    return folder


def _seconds(folder: Path, path: FastPath, pages: Path, seeds: Path) -> dict[str, float]:
    """`python -m dpu` takes the package from the current folder."""
    with chdir(folder), tempfile.TemporaryDirectory() as work:
        corpus, out = Path(work, "corpus"), Path(work, "out")
        steps = {
            "ingest": (pages, "--corpus", corpus, *_SMALL_SEGMENTS * path.is_scaled_down),
            "rank": (corpus, "--seeds", seeds, "--out", out),
        }
        return {it: commands.dpu(it, *steps[it], *commands.CLUSTER).seconds for it in path.commands}


if __name__ == "__main__":
    raise SystemExit(main())
