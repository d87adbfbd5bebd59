"""Writes a selection with the ranking's own columns, a part for each sheet."""

from collections.abc import Sequence

from dpu.engine.cluster import Cluster
from dpu.engine.selection.sheets import Sheet, runner_for
from dpu.store.exports import Export


def write_rows(cluster: Cluster, sheets: Sequence[Sheet], to: Export) -> list[str]:
    """The names of the parts, in rank order."""
    return runner_for(cluster, sheets).map("Writing", _write, sheets, to=to)


def _write(sheet: Sheet, to: Export) -> str:
    table = sheet.ranked()
    sheet.scratch.check_open()
    to.write_part(sheet.name, table)
    return sheet.name
