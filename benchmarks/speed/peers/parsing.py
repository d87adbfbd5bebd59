"""Parses every line of JSON Lines with orjson on both cores, and does nothing with the records."""

import time
from pathlib import Path

import orjson

from benchmarks.speed.peers.common import files_of, on_both_cores


def run(sources: str) -> dict[str, float]:
    started = time.perf_counter()
    records = sum(on_both_cores(_parse, files_of(sources)))
    return {"records": records, "seconds": time.perf_counter() - started}


def _parse(path: Path) -> int:
    with path.open("rb", buffering=2**20) as file:
        return sum(map(bool, map(orjson.loads, file)))
