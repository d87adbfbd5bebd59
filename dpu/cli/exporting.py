"""The flags of `dpu export`, and its summary in prose."""

import argparse
from collections.abc import Iterator
from decimal import Decimal

from dpu.errors import Summary, counted


def add_export_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT")
    parser.add_argument("--seed-set", metavar="NAME", help="which of a job's rankings")

    cuts = parser.add_argument_group("the cut (default: every page)")
    add = cuts.add_mutually_exclusive_group().add_argument
    add("-k", type=count, metavar="N", help="the best N pages")
    add("--fraction", type=float, metavar="F", help="the best share of the pages, such as 0.1")
    add("--min-score", type=float, metavar="S", help="pages that score S or more")
    add("--min-probability", type=float, metavar="P", help="pages at least so likely to be good")
    add("--tokens", type=count, metavar="N", help="the best pages within N tokens, such as 2e9")
    add("--resample", type=count, metavar="N", help="N pages, drawn in proportion to their ratio")
    cuts.add_argument("--random-state", type=int, metavar="N", help="for --resample (default: 0)")

    add = parser.add_argument_group("before the cut").add_argument
    add("--with-seeds", action="store_true", help="keep the seeds and excluded pages too")
    add("--collapse-duplicates", action="store_true", help="keep the best of identical pages")
    add("--per-host", type=count, metavar="N", help="keep the best N pages of each host")

    add = parser.add_argument_group("output").add_argument
    add(
        "--to",
        required=True,
        metavar="PATH",
        help="a new .parquet, .jsonl or .csv file, or else a new folder of parts",
    )
    add("--format", choices=["parquet", "jsonl", "csv"], help="of a folder (default: parquet)")
    add("--documents", action="store_true", help="the pages' text, read again from their sources")
    add("--skip-missing", action="store_true", help="leave out documents that changed or went")


def count(text: str) -> int:
    """A whole number, which may be written as 2e9. argparse puts this name in its message."""
    if not (abs(float(text)) < 2**63 and float(text).is_integer()):
        raise ValueError(text)
    return int(Decimal(text))


def describe_export(summary: Summary) -> Iterator[str]:
    pages = counted(summary["pages"], "document" if summary["documents"] else "page")
    tokens = f" with {counted(summary['tokens'], 'token')}" if summary["tokens"] else ""
    parts = f", in {summary['files']:,} parts" if summary["files"] > 1 else ""
    yield f"Exported {pages}{tokens} to {summary['to']}{parts}."
    if summary["threshold"] is not None:
        yield f"The threshold, the lowest score selected, is {summary['threshold']!r}."
