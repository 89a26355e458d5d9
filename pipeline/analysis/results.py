"""The result of scoring one cell by one method. Every table is made from these.

A cell is one model, scenario and variant. In it, the Actor answers a prompt and the Mentalizer
guesses that answer. A method is a source of data about them, such as sampled replies or token
probabilities. A flag is a warning about a score, such as "undersampled".

A "prompt" here is a prompt group: the prompts of one item and wording, which get one score. A
finding is the verdict on a comparison of cells.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.conditions import TOKEN_PROBABILITIES, Condition
from pipeline.analysis.measures import Measure
from pipeline.analysis.score_rows import PromptResult, Score
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.trust import flags_of, flags_text
from storage.catalog import CellRecord
from storage.layout import CellKey
from storage.prompts import PromptGroupKey


@dataclass(frozen=True, kw_only=True)
class MethodProperties:
    """What the rest of the analysis knows about a scoring method. Code tests these, not its name."""

    name: str  # as in the `method` column
    description: str  # completes "That is ..." in a finding
    explanation: str  # says, beside a table or a chart, how such a score is made
    # Results can be compared within a family, which is named after its plainest method. For
    # example, `stated` is in the family `sampled`.
    family: str
    noise_rank: int  # a finding rests on the method with the lowest rank that most models have
    from_samples: bool  # it scores sampled replies, and not token probabilities
    has_sampling_error: bool  # it draws something, and drawing more makes it more precise
    has_distributions: bool  # it gives each role's distribution over the labels
    has_counts: bool  # those distributions are counts of replies


class PositionShare(NamedTuple):
    """How often a role chose the option at one position in the list, whichever option that was."""

    role: str
    position: int  # from 1
    replies: int
    share: float


@dataclass(eq=False)
class CellResult:
    """One cell's scores by one method: for each of its prompts, and for all of them together."""

    record: CellRecord
    scored_by: MethodProperties
    prompts: dict[PromptGroupKey, PromptResult]
    prompts_in_mean: dict[PromptGroupKey, PromptResult]  # the prompts that `score` is the mean of
    score: Score  # with one prompt, this is that prompt's score object
    evidence: Evidence  # what testing and averaging need, beyond the score's columns
    scenario_measures: Sequence[Measure]  # every measure that its kind of scenario can have
    main_measure: Measure | None  # what findings rest on; None if neither side could be ahead
    served_model: str | None = None  # the model names that came back with the replies
    is_paired: bool = False  # each Mentalizer's sample was shown one of the Actor's replies
    positions: Sequence[PositionShare] = ()
    condition: Condition = TOKEN_PROBABILITIES  # the temperature and thinking behind its answers
    sampled_under: Condition | None = None  # the condition of its cell's samples, if there are any
    # By table, the rows that only this method adds, such as those of `lines`.
    method_tables: dict[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def key(self) -> CellKey:
        return self.record.key

    @property
    def method(self) -> str:
        return self.scored_by.name

    @property
    def is_comparison(self) -> bool:
        """Whether it scores a Mentalizer's guesses, and not a game or a program."""
        return isinstance(self.score, Comparison)

    @property
    def can_cross_models(self) -> bool:
        """Whether its Mentalizer's replies could as well be scored against another model's Actor."""
        return not (self.is_paired or self.record.actor_from or self.record.is_stated)

    @property
    def actor_model(self) -> str:
        """The model that plays the Actor. A variant with a `target` takes it from another cell."""
        return (self.record.actor_from or self.key).model

    @property
    def predicts_another_model(self) -> bool:
        """Whether its Mentalizer predicts another model's Actor, and not its own copy."""
        return self.actor_model != self.key.model

    @property
    def sampled_replies(self) -> int:
        """The number of replies that were sampled for it. An Actor from another cell is not counted."""
        if not self.scored_by.from_samples:
            return 0
        drawn_roles = [role for role in self.record.roles if self.record.samples_role(role)]
        return sum(getattr(self.score, f"n_{role}") for role in drawn_roles)

    @cached_property
    def measures(self) -> list[Measure]:
        """The measures of its scenario that its method, and its being paired or not, allow."""
        measures = list(self.scenario_measures)
        if not self.scored_by.has_distributions:
            measures = [measure for measure in measures if not measure.needs_distributions]
        if not self.is_paired:
            measures = [measure for measure in measures if not measure.needs_pairs]
        return measures

    @cached_property
    def flags(self) -> list[str]:
        """The warnings about its score. They are cached, so read them only after scoring."""
        return flags_of(vars(self.score))

    @cached_property
    def common_columns(self) -> dict[str, Any]:
        """The columns that every row about this result has: cell, method, source and flags."""
        return self.key._asdict() | {"method": self.method} | source_and_flags([self])

    def row(self, score: Score) -> dict[str, object]:
        """Return the table row for the cell's score, or for the score of one of its prompts."""
        actor_cell = self.record.actor_from
        return {
            **self.common_columns,
            "served_model": self.served_model,
            "stopped": self.record.stopped if self.scored_by.has_sampling_error else None,
            # In a program, the Actor is the function's author and the Mentalizer is its caller.
            # Each table ignores the keys that it has no column for.
            "author_model": self.actor_model,
            "caller_model": self.key.model,
            "target": actor_cell.model if actor_cell else None,
            **vars(score),
            "flags": flags_text(flags_of(vars(score))),
        }


def source_and_flags(cells: Collection[CellResult]) -> dict[str, str | None]:
    """Return the `source` and `flags` columns of a row that is made from these cells.

    The source names where imported replies came from. Either is None if there is nothing to say.
    """
    sources = {cell.record.source for cell in cells}
    return {
        "source": ", ".join(sorted(source for source in sources if source)) or None,
        "flags": flags_text(flag for cell in cells for flag in cell.flags),
    }
