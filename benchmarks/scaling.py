"""What ten times the files, pages or seeds cost, and a 5 GB file on two workers of 2 GB each."""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import orjson

from benchmarks import commands, generated
from benchmarks.commands import Measured

_FILES, _PAGES, _SEEDS, _LARGE_BYTES = 3_000, 30_000, 300, 5e9
_MOST_RATIO, _MOST_BYTES = 10, 2e9
_DISTINCT = 20_000  # Texts repeat under new ids, since generating is slower than ingesting.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--folder", help="where to put the temporary files (about 9 GB)")
    options = parser.parse_args()
    is_met = []
    for part in (_files, _pages_and_seeds, _large_file):
        with tempfile.TemporaryDirectory(dir=options.folder) as name:
            is_met += part(Path(name), options.scale)
    return 0 if all(is_met) else 1


def _files(folder: Path, scale: float) -> list[bool]:
    """A page each, so that what a file costs is not hidden by what its pages do."""

    def ingest(count: int, suffix: str) -> Measured:
        (source := folder / f"{suffix}-{count}").mkdir()
        for number, page in enumerate(_pages(count, as_html=suffix == "html")):
            content = page["html"].encode() if suffix == "html" else orjson.dumps(page)
            (source / f"{number}.{suffix}").write_bytes(content)
        return _ingest(source, count)

    usual = round(_FILES * scale)
    return [
        _compare("ingest, JSON Lines files", usual, lambda count: ingest(count, "jsonl")),
        _compare("ingest, HTML files", usual, lambda count: ingest(count, "html")),
    ]


def _pages_and_seeds(folder: Path, scale: float) -> list[bool]:
    def ingest(count: int) -> Measured:
        with (source := folder / f"{count}.jsonl").open("wb") as file:
            file.writelines(orjson.dumps(page) + b"\n" for page in _pages(count))
        return _ingest(source, count)

    def rank(count: int, seeds: int) -> Measured:
        good = islice(filter(generated.is_good, range(count)), seeds)
        (listed := folder / "seeds.txt").write_text("\n".join(map(str, good)))
        run = _run("rank", folder / f"{count}.zarr", "--seeds", listed, "--out", folder / "out")
        shutil.rmtree(folder / "out")
        return run

    pages, seeds = round(_PAGES * scale), round(_SEEDS * scale)
    return [
        _compare("ingest, pages", pages, ingest),
        _compare("rank, pages", pages, lambda count: rank(count, seeds)),
        _compare("rank, seeds", seeds, lambda count: rank(10 * pages, count)),
    ]


def _large_file(folder: Path, scale: float) -> list[bool]:
    count, pages = 0, _pages(2**32)
    with (source := folder / "large.jsonl").open("wb") as file:
        while file.tell() < _LARGE_BYTES * scale:
            file.write(orjson.dumps(next(pages)) + b"\n")
            count += 1
    run = _ingest(source, count)
    print(f"ingest, one file of {source.stat().st_size / 1e9:.2f} GB and {count:,} pages")
    print(f"  {run}")
    print(f"  target: two workers, each under 2 GB: {_verdict(_fits(run))}")
    return [_fits(run)]


def _pages(count: int, *, as_html: bool = False) -> Iterator[dict[str, str]]:
    texts = cycle(generated.pages(min(count, _DISTINCT), as_html=as_html))
    for number, page in enumerate(islice(texts, count)):
        yield {**page, "id": str(number), "url": generated.url_of(number)}


def _ingest(source: Path, pages: int) -> Measured:
    run = _run("ingest", source, "--corpus", source.with_suffix(".zarr"))
    if (stored := run.summary["pages"]) != pages:
        raise SystemExit(f"{source.name} has {pages:,} pages, and {stored:,} were stored.")
    return run


def _run(*arguments: object) -> Measured:
    return commands.dpu(*arguments, *commands.CLUSTER)


def _fits(run: Measured) -> bool:
    """A third process would be a worker that was killed for its memory and replaced."""
    return len(run.worker_bytes) == 2 and max(run.worker_bytes) < _MOST_BYTES


def _compare(label: str, usual: int, run: Callable[[int], Measured]) -> bool:
    """Times are of whole commands, each with the start of its cluster."""
    print(label, flush=True)
    few, many = run(usual), run(10 * usual)
    for count, each in ((usual, few), (10 * usual, many)):
        print(f"  {count:>9,}: {each}")
    ratio, cpu = many.seconds / few.seconds, many.cpu_seconds / few.cpu_seconds
    is_met = ratio <= _MOST_RATIO and _fits(few) and _fits(many)
    target = f"target: at most {_MOST_RATIO}, in 2 GB a worker"
    print(f"  {ratio:.1f} times the time, {cpu:.1f} times the CPU; {target}: {_verdict(is_met)}")
    return is_met


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


if __name__ == "__main__":
    raise SystemExit(main())
