"""Reads every byte of a folder on both cores, and decodes none."""

from pathlib import Path

from benchmarks.speed.peers.common import CORES, on_both_cores


def run(folder: str) -> dict[str, int]:
    paths = sorted(filter(Path.is_file, Path(folder).rglob("*")), key=lambda p: p.stat().st_size)
    return {"bytes": sum(on_both_cores(_read, [paths[at::CORES] for at in range(CORES)]))}


def _read(paths: list[Path]) -> int:
    buffer, total = bytearray(2**20), 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while size := file.readinto(buffer):
                total += size
    return total
