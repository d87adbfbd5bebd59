"""The words and links that moved a page's score most, and those that it lacks."""

import numpy as np
from scipy import sparse

from dpu.errors import Summary
from dpu.method.attribution import effects_of
from dpu.method.model import ViewRatio
from dpu.method.rows import Array, stack
from dpu.report.explanation.naming import Namer, words_in
from dpu.report.explanation.neighbours import Nearest

SHOWN = 10  # in each direction
_LACKING_TRIED = 100


def terms_of(
    view: str, row: sparse.csr_array, effects: Array, share: float, namer: Namer
) -> Summary:
    """`base`, `others` and the listed effects add up to the view's `share`."""
    order = np.argsort(-np.abs(effects), kind="stable")
    raised, lowered = (order[sign * effects[order] > 0][:SHOWN] for sign in (1, -1))
    shown = np.concatenate([raised, lowered])
    names = namer.names(view, row.indices[shown].tolist())

    def entry(at: int) -> Summary:
        name = names[int(row.indices[at])]
        return {**name._asdict(), "value": row.data[at].item(), "effect": float(effects[at])}

    return {
        "raised": list(map(entry, raised)),
        "lowered": list(map(entry, lowered)),
        "others": float(np.delete(effects, shown).sum()),
        "count": len(effects),
        "base": share - float(effects.sum()),
    }


def lacking_words(ratio: ViewRatio, text: sparse.csr_array, seeds: Nearest) -> list[Summary]:
    """What raises the nearest seeds most, that two or more of them have, and the page has not.

    Names come from the seeds' stored titles and snippets, so that no further source is read.
    """
    rows = [seed.text for seed in seeds.pages if seed.text is not None and seed.text.size]
    if not rows:
        return []
    buckets, where, counts = np.unique(
        sparse.csr_array(stack(rows)).indices, return_inverse=True, return_counts=True
    )
    sums = np.bincount(where, np.concatenate([effects_of(ratio, row) for row in rows]))
    sums[(counts < 2) | np.isin(buckets, text.indices)] = 0
    best = [at for at in np.argsort(-sums, kind="stable")[:_LACKING_TRIED] if sums[at] > 0]
    names = words_in(set(buckets[best].tolist()), seeds.words, "text")
    named = [at for at in best if buckets[at] in names][:SHOWN]
    return [{"term": names[buckets[at]].term, "seeds": int(counts[at])} for at in named]
