"""The order of a ranking, and the pivots that cut it into parts which are sorted separately."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dpu.method.core.rows import Array

# The columns `score` and `id` of the rows at which the parts meet. With ids, even a million equal
# scores are cut into even parts.
Pivots: TypeAlias = dict[str, list[Any]]

_ORDER = [("score", "descending"), ("id", "ascending")]


def choose_pivots(samples: Sequence[Sequence[pa.Table]], parts: int) -> list[Pivots]:
    """Choose each seed set's pivots. `samples` has a table for each segment and seed set."""
    ordered = (pa.concat_tables(each).sort_by(_ORDER) for each in zip(*samples, strict=True))
    return [each.take(np.arange(1, parts) * len(each) // parts).to_pydict() for each in ordered]


def assign_parts(table: pa.Table, pivots: Pivots) -> Array:
    """Return each row's part, which is the number of pivots that come before it."""
    cuts, scores = -np.array(pivots["score"]), -table["score"].to_numpy()
    parts: Array = np.searchsorted(cuts, scores)
    # Only a row that ties with a pivot needs its id compared.
    tied = np.flatnonzero(parts < np.searchsorted(cuts, scores, side="right"))
    keys = table.select(["score", "id"]).take(tied)
    order = pc.sort_indices(pa.concat_tables([pa.table(pivots, keys.schema), keys]), _ORDER)
    is_row = order.to_numpy() >= len(cuts)
    parts[tied[order.to_numpy()[is_row] - len(cuts)]] = np.cumsum(~is_row)[is_row]
    return parts


def rank_rows(table: pa.Table, rows_before: int) -> pa.Table:
    """Sort the scored rows of one part, and give them the columns of a ranking."""
    table = table.take(_rank_order(table))
    id, url, title = (table[name].cast(pa.string()) for name in ("id", "url", "title"))
    columns = {
        "rank": np.arange(len(table)) + rows_before + 1,
        "id": id,
        "url": pc.if_else(pc.equal(url, ""), None, url),
        "title": pc.if_else(pc.equal(title, ""), None, title),
        "score": table["score"],
        "ratio": pc.max_element_wise(table["score"], 0.0),
        "probability": table["probability"],
        **{name: table[name] for name in table.column_names if name.startswith(("is_", "score_"))},
    }
    return pa.table(columns)


def _rank_order(table: pa.Table) -> Array:
    """NumPy sorts numbers several times as fast as Arrow, which then settles only the ties."""
    order = np.argsort(keys := -table["score"].to_numpy())
    equals_next = (ordered := keys[order]) == np.roll(ordered, -1)
    is_tied = equals_next | np.roll(equals_next, 1)
    tied = order[is_tied]
    order[is_tied] = tied[pc.sort_indices(table.select(["score", "id"]).take(tied), _ORDER)]
    return order
