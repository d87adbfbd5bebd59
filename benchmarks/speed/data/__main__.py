"""Writes FOLDER/KIND-PAGES, a folder of generated sources, and its seeds beside it."""

import argparse
import os
from pathlib import Path

from benchmarks.speed.data import files, planted
from benchmarks.speed.data.real import PYTHON_DOCS, Real


def add_real_flags(parser: argparse.ArgumentParser) -> None:
    data = os.environ.get("DPU_DATA", "data")
    parser.add_argument("--data", type=Path, default=data, help="real text; default: $DPU_DATA")
    parser.add_argument("--docs", type=Path, default=PYTHON_DOCS, help="Python's manual in HTML")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=[*files.KINDS, "dense"])
    parser.add_argument("pages", type=int)
    parser.add_argument("folder", type=Path)
    add_real_flags(parser)
    options = parser.parse_args()
    folder = options.folder / f"{options.kind}-{options.pages}"
    seeds = folder.with_suffix(".seeds.txt")
    if options.kind == "dense":
        files.write_dense(folder / f"{files.VECTOR}.npy", options.pages)
        seeds.write_text("\n".join(map(str, planted.seeds_among(options.pages))))
    else:
        real = Real(options.data, options.docs, options.folder)
        files.write(options.kind, folder, real, range(options.pages))
        planted.write_seeds(seeds, options.pages)
    print(folder, seeds)


if __name__ == "__main__":
    main()
