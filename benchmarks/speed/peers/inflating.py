"""Reads and inflates gzipped files with ISA-L on both cores, and does nothing with the bytes."""

from pathlib import Path

from isal import igzip

from benchmarks.speed.peers.common import files_of, on_both_cores


def run(sources: str) -> dict[str, int]:
    return {"bytes": sum(on_both_cores(_inflate, files_of(sources)))}


def _inflate(path: Path) -> int:
    total = 0
    with igzip.open(path) as file:
        while block := file.read(2**18):
            total += len(block)
    return total
