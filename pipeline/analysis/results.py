"""The result of scoring one cell by one method. Every table is made from these.

A cell is one model, scenario and variant. In it, the Actor answers a prompt and the Mentalizer
guesses that answer. A method is a source of data about them, such as sampled replies or token
probabilities. A flag is a warning about a score, such as "undersampled".

A "prompt" here is a prompt group: the prompts of one item and wording, which get one score. A
finding is the verdict on a comparison of cells.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from pipeline.analysis.cell_measures import CellMeasures
from pipeline.analysis.conditions import TOKEN_PROBABILITIES, Condition
from pipeline.analysis.measures import Measure
from pipeline.analysis.role_answers import RoleAnswers
from pipeline.analysis.score_rows import PromptResult, Score
from pipeline.analysis.statistics.comparison import Comparison, Evidence
from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.stratum import estimate_rows
from pipeline.analysis.trust import flags_of, flags_text
from storage.catalog import CellRecord
from storage.layout import CellKey
from storage.prompts import PromptGroupKey

_MISSING = Estimate(math.nan)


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
    cell_measures: CellMeasures  # every measure that the cell can have, by any method
    # By role, and by judge or None for the role's own answers. Their prompts are those of `prompts`.
    answers: dict[tuple[str, str | None], RoleAnswers] = field(default_factory=dict)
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
        """Whether it scores a Mentalizer's guesses, or a reference, against the Actor's answers."""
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
        return [measure for measure in self.cell_measures.compared if self.can_have(measure)]

    @property
    def main_measure(self) -> Measure | None:
        """What findings rest on. None if neither side could be ahead, or its method lacks that."""
        main = self.cell_measures.main
        return main if main is not None and self.can_have(main) else None

    @property
    def deciding_measure(self) -> Measure | None:
        """The measure whose effect decides its findings. For a sampled guess that is the overlap."""
        main = self.main_measure
        return None if main is None else main.deciding(self.scored_by.from_samples)

    def can_have(self, measure: Measure) -> bool:
        """Return whether its method gives what a measure is computed from."""
        if measure.judge is not None:
            return self.scored_by.from_samples
        if measure.needs_distributions or measure.statistic is not None:
            return self.scored_by.has_distributions
        return self.is_paired or not measure.needs_pairs

    def answers_behind(self, measure: Measure) -> RoleAnswers | None:
        """Return the labels that a measure of one role describes. Other measures have none."""
        if measure.statistic is None or measure.role is None:
            return None
        return self.answers.get((measure.role, measure.judge))

    def estimates(self, measure: Measure) -> Floats:
        """Return a row with the fields of an `Estimate` for each prompt. A missing value is NaN."""
        answers = self.answers_behind(measure)
        if answers is not None:
            return answers.estimates(measure)
        return estimate_rows(
            measure.of_prompt(prompt) or _MISSING for prompt in self.prompts.values()
        )

    def left_out(self, measure: Measure) -> str | None:
        """Return why the whole cell is left out of the means of a measure, if it is."""
        answers = self.answers_behind(measure)
        return self.score.left_out if answers is None else answers.left_out

    def exclusions(self, measure: Measure) -> list[str | None]:
        """Return why each prompt is left out of the means of a measure, or None where it is not."""
        answers, of_cell = self.answers_behind(measure), self.left_out(measure)
        if answers is not None:
            return [of_cell or reason for reason in answers.exclusions]
        return [of_cell or prompt.score.left_out for prompt in self.prompts.values()]

    def flags_on(self, measure: Measure | None) -> list[str]:
        """Return the warnings about a measure. One of a single role has only that role's."""
        answers = None if measure is None else self.answers_behind(measure)
        if answers is None:
            return self.flags
        counts = {"unlabelled_actor": answers.unlabelled.sum(), "valid_actor": answers.totals.sum()}
        option_mass = getattr(self.score, "option_mass", None)
        return flags_of(counts | {"left_out": answers.left_out, "option_mass": option_mass})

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


def source_and_flags(
    cells: Collection[CellResult], measure: Measure | None = None
) -> dict[str, str | None]:
    """Return the `source` and `flags` columns of a row that is made from these cells.

    The source names where imported replies came from. Either is None if there is nothing to say.
    """
    sources = {cell.record.source for cell in cells}
    return {
        "source": ", ".join(sorted(source for source in sources if source)) or None,
        "flags": flags_text(flag for cell in cells for flag in cell.flags_on(measure)),
    }
