"""What a fit hands on to the stages after it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dpu.seeds.matching import PageRef
from dpu.store.model import Model

if TYPE_CHECKING:  # That module imports much of SciPy, which `dpu score` does without.
    from dpu.method.auto.judgements import Learner


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model, and every name that matched no page. Those of a click log go by falling weight."""

    model: Model
    unmatched_seeds: list[str]
    unmatched_excluded: list[str]
    learner: "Learner | None" = None  # if it was asked for, to learn from further judgements
    judged: Mapping[PageRef, bool] = field(default_factory=dict)
