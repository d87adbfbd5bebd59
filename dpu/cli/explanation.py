"""The summary of `dpu explain`, for people."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from dpu.errors import Summary, counted
from dpu.text import printable

_HEADINGS = {
    "text": "Words of its text",
    "anchors": "Words of other pages' links to it",
    "links": "Its links",
    "url": "Words of its URL",
}
_LEAST_SHOWN = 0.0005  # Less would print as 0.000.
_COLUMN = 38


def describe_explanation(summary: Summary) -> Iterator[str]:
    yield from _page(summary)
    views = sorted(summary["views"].items(), key=lambda each: -each[1]["worth"])
    yield ""
    yield from _views(views, summary["score"], is_centred=summary["method"] == "auto")
    for name, view in views:
        if view["terms"]:
            yield from _terms(name, view["terms"])
    if words := [each["term"] for each in summary["lacking_words"]]:
        yield ""
        yield "Words that raise its nearest seeds, and that it lacks:"
        yield f"  {', '.join(words)}"
    yield from _neighbours("Nearest seeds", summary["nearest_seeds"])
    yield from _neighbours("Nearest excluded pages", summary["nearest_excluded"])


def _page(summary: Summary) -> Iterator[str]:
    yield from dict.fromkeys(filter(None, (summary[key] for key in ("title", "id", "url"))))
    rank, pages = summary["rank"], summary["pages"]
    is_high = 2 * rank <= pages + 1
    share = 100 * (rank if is_high else pages + 1 - rank) / pages
    place = f"the {'top' if is_high else 'bottom'} {float(f'{share:.2g}'):g}%"
    among = "" if summary["seed_set"] == "default" else f" for the seed set {summary['seed_set']}"
    yield f"Rank {rank:,} of {pages:,}{among}, in {place}, with a score of {summary['score']:.3f}."
    if summary["is_seed"]:
        yield "It is a seed, so the model has learned to raise its own words."
    elif summary["is_excluded"]:
        yield "It is excluded, so the model has learned to lower its own words."
    elif summary["probability"] is not None:
        chance = summary["probability"]
        chance = "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"
        yield f"If the seeds are typical, the chance that it is good is {chance}."


def _views(
    views: Sequence[tuple[str, Summary]], score: float, *, is_centred: bool
) -> Iterator[str]:
    if all(view["score"] is None for _, view in views):
        yield "It has none of the model's views, and such a page scores 0."
        return
    width = max(len("total"), *(len(name) for name, _ in views))
    yield f"  {'view':{width}}  {'share':>8}  {'worth':>5}  {'alone':>8}"
    for name, view in views:
        share, alone = f"{view['share']:z.3f}", view["score"]
        if alone is None:
            share, rest = "-", f"{'-':>8}  the page lacks this view"
        else:
            rest = f"{alone:z8.3f}"
            if is_centred and round(alone, 3) != 1:
                rest += f"  {'above' if alone > 1 else 'below'} average"
        yield f"  {name:{width}}  {share:>8}  {view['worth']:5.0%}  {rest}".rstrip()
    yield f"  {'total':{width}}  {score:8.3f}"
    average = " The average page scores 1." if is_centred else ""
    yield f"Shares add up to the score, and 'alone' is the score by one view.{average}"


def _terms(view: str, terms: Summary) -> Iterator[str]:
    raised, lowered = (
        [each for each in terms[key] if abs(each["effect"]) >= _LEAST_SHOWN]
        for key in ("raised", "lowered")
    )
    heading = _HEADINGS.get(view, f"Columns of {view}")
    yield ""
    if not raised and not lowered:
        yield f"{heading}: none moved the score by as much as 0.001."
        return
    yield f"{heading}, and what each added to the score:"
    left, right = ([printable(_entry(it)) for it in each] for each in (raised, lowered))
    if left and right and max(map(cell_len, left + right)) <= _COLUMN:
        for up, down in zip_longest(left, right, fillvalue=""):
            yield f"  {set_cell_size(up, _COLUMN)}  {down}".rstrip()
    else:
        yield from (f"  {line}" for line in left + right)
    rest = terms["others"] + sum(each["effect"] for each in terms["raised"] + terms["lowered"])
    rest -= sum(each["effect"] for each in raised + lowered)
    if others := terms["count"] - len(raised) - len(lowered):
        yield f"  {rest:+z.3f}  ({counted(others, 'other')})"
    if abs(terms["base"]) >= _LEAST_SHOWN:
        yield f"  {terms['base']:+z.3f}  (the view's share before any of these)"


def _entry(entry: Summary) -> str:
    term, kind = entry["term"], entry["kind"]
    label = {
        "own_address": "(the links to this page)",
        "old_address": "(the links to an old address)",
        "shape": f"({term})",
        "column": f"column {term}",
    }.get(kind, term or f"(a {kind} that cannot be named)")
    times = f" ({entry['value']:,}x)" if kind == "word" and entry["value"] > 1 else ""
    return f"{entry['effect']:+.3f}  {label}{times}"


def _neighbours(heading: str, pages: Sequence[Summary]) -> Iterator[str]:
    if pages:
        yield ""
        yield f"{heading}, where a copy has a similarity of 1:"
    for page in pages:
        yield f"  {page['similarity']:.2f}  {page['id']}"
        if page["title"]:
            yield f"        {page['title']}"
