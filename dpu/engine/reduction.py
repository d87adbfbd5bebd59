"""The fit's graph: expansions of the sample and of the seeds, reduced to the system's parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import dask.array as da
from dask.delayed import Delayed, delayed

from dpu.engine.blocks import expand, sum_over_chunks
from dpu.engine.solve import Problem
from dpu.method import moments
from dpu.method.choice import Choice
from dpu.method.model import Basis
from dpu.method.rows import Array, Rows, present


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows of every view, as Dask arrays with the same chunks."""

    views: Mapping[str, da.Array]
    weights: da.Array


# Builds its arrays anew for each pass. A block with two consumers would wait in a worker's memory.
Source: TypeAlias = Callable[[], Table]


def reduce_to_problem(
    names: Sequence[str], sample: Source, seeds: Source, choice: Choice, lazy_choice: Delayed
) -> Delayed:
    """`choice` gives the arrays' shapes. Tasks use `lazy_choice`, its copy on the cluster."""
    bases = [delayed(_basis)(lazy_choice, number) for number in range(len(names))]

    def expanded(table: Table) -> list[da.Array]:
        views = zip(names, bases, choice.bases, strict=True)
        return [expand(table.views[name], lazy, basis.kernel.size) for name, lazy, basis in views]

    def rows(table: Table) -> list[da.Array]:
        return [table.views[name] for name in names]

    overlap = None
    if any(term.penalties.agreement for term in choice.terms):
        table = sample()
        overlap = sum_over_chunks(_overlap, [*rows(table), table.weights])
    table = sample()
    arrays = [*expanded(table), *rows(table), table.weights]
    total = sum_over_chunks(_moments, arrays, delayed(_shifts)(lazy_choice), overlap)
    table = seeds()
    pairs = zip(expanded(table), rows(table), strict=True)
    seed_sums = [sum_over_chunks(_seed_sum, [*pair, table.weights]) for pair in pairs]
    problem: Delayed = delayed(_problem)(total, seed_sums, lazy_choice)
    return problem


def _basis(choice: Choice, number: int) -> Basis:
    return choice.bases[number]


def _shifts(choice: Choice) -> list[Array]:
    return [moments.shift_of(gram) for gram in choice.form.grams]


def _overlap(*arguments: Any) -> Array:
    *views, weights = arguments
    return moments.overlap_of([weights * present(rows) for rows in views])


def _moments(*arguments: Any) -> moments.Moments:
    """Takes each view's expansion, each view's rows, the weights, the shifts and the overlap.

    Weights are masked here: as arrays of their own, they would keep Dask from fusing the reads.
    """
    *blocks, weights, shifts, overlap = arguments
    masked = [weights * present(rows) for rows in blocks[len(shifts) :]]
    return moments.moments_of(blocks[: len(shifts)], masked, shifts, overlap)


def _seed_sum(expansion: Array, rows: Rows, weights: Array) -> Array:
    return moments.seed_sum_of(expansion, weights * present(rows))


def _problem(total: moments.Moments, seed_sums: Sequence[Array], choice: Choice) -> Problem:
    return Problem(total, seed_sums, choice.form, choice.terms)
