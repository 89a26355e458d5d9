"""One role's labels in one cell, from which the measures that describe that role are computed.

The labels are the role's own answers, or those that a judge gave its replies. A cell is one model,
scenario and variant. A "prompt" here is a prompt group: the prompts of one item and wording. A
hidden attempt is one that may have had an answer which is not known, such as an unreadable reply.
A refusal is unlabelled too, but hides nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from pipeline.analysis.measures import Measure
from pipeline.analysis.statistics.descriptive import (
    Answers,
    Entropy,
    Mean,
    Median,
    SelfAgreement,
    Share,
    Statistic,
)
from pipeline.analysis.statistics.divergence import Counts, Floats
from pipeline.analysis.statistics.hidden import Margins, hidden_margins
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.stratum import Stratum, number_prompts
from pipeline.reading.options import merged_options
from storage.catalog import ScenarioRecord
from storage.prompts import PromptGroupKey

_STATISTICS: dict[str | None, Statistic] = {
    "mean": Mean(),
    "median": Median(),
    "self_agreement": SelfAgreement(),
    "entropy": Entropy(),
}


class LabelWeights(NamedTuple):
    """An entry for each label of each prompt, in the order of the prompts."""

    prompts: Counts  # each entry's prompt, by its position in the cell
    labels: pl.Series
    weights: Floats  # counts or probabilities, by rotation (order of the options) and entry


@dataclass(frozen=True)
class RoleAnswers:
    """The labels, and what is missing from them. Each sequence has an entry for each prompt."""

    answers: Answers
    labels: pl.Series  # by the id that `answers` gives each, which is in sorted order
    hidden: Counts
    unlabelled: Counts  # the hidden attempts, and the refusals
    exclusions: Sequence[str | None]  # why each prompt is left out, if it is
    left_out: str | None  # why the whole cell is

    @classmethod
    def of(
        cls,
        table: LabelWeights,
        prompts: Sequence[PromptGroupKey],
        scenario: ScenarioRecord | None,
        is_exact: bool = False,
    ) -> Self:
        """Return the labels in a table, with none missing. A judge's labels have no `scenario`."""
        weights = table.weights.sum(axis=0, dtype=float)
        is_given = weights > 0
        given = table.labels.filter(is_given)
        labels = given.unique().sort()
        wordings, items = number_prompts(prompts)
        answers = Answers(
            prompts=table.prompts[is_given],
            labels=given.rank("dense").to_numpy().astype(np.int64) - 1,
            weights=weights[is_given],
            wordings=wordings,
            items=items,
            is_exact=is_exact,
            by_rotation=table.weights[:, is_given].astype(float)
            if len(table.weights) > 1
            else None,
        )
        if scenario is not None:
            answers = replace(answers, possible_labels=_count_possible_labels(scenario, labels))
        if scenario is not None and scenario.answer == "number":
            numbers = labels.cast(pl.Float64).to_numpy()
            answers = replace(answers, numbers=numbers, bounds=scenario.range)
        none_missing = np.zeros(len(prompts), np.int64)
        return cls(answers, labels, none_missing, none_missing, [None] * len(prompts), None)

    @cached_property
    def totals(self) -> Floats:
        """Each prompt's number of labelled replies, or 1 if it has exact probabilities."""
        totals = np.bincount(self.answers.prompts, self.answers.weights, len(self.hidden))
        return totals.astype(float)

    @cached_property
    def prompts_in_mean(self) -> Counts:
        """The prompts that have a label and are not left out, or if there are none, all with a label."""
        is_trusted = np.array([reason is None for reason in self.exclusions], bool)
        has_labels = self.totals > 0
        return np.flatnonzero(
            has_labels & is_trusted if is_trusted[has_labels].any() else has_labels
        )

    def estimates(self, measure: Measure) -> Floats:
        """Return a row with the fields of an `Estimate` for each prompt. A missing value is NaN."""
        return self._statistic(measure).estimates(self.answers)

    def stratum_in_mean(self, measure: Measure) -> Stratum:
        """Return a measure's estimates on the prompts of the cell's mean that have one."""
        answers = self._answers_in_mean
        return answers.stratum(self._statistic(measure).estimates(answers))

    def sampling_interval(self, measure: Measure) -> ConfidenceInterval | None:
        """Return the cell's value, with an interval that takes the labelled replies to be typical."""
        return self._statistic(measure).interval(self._answers_in_mean)

    def interval(self, measure: Measure) -> ConfidenceInterval | None:
        """Return the cell's value, with an interval that also allows for any hidden answers."""
        interval = self.sampling_interval(measure)
        return None if interval is None else self.with_hidden_answers(measure, interval)

    def with_hidden_answers(
        self, measure: Measure, interval: ConfidenceInterval
    ) -> ConfidenceInterval:
        """Widen a sampling interval by as much as the hidden answers could move each of its ends."""
        if not self.hidden_share:
            return interval
        low = interval.low - self._margins_at(measure, interval.low).down
        high = interval.high + self._margins_at(measure, interval.high).up
        widened = ConfidenceInterval(interval.value, low, high)
        if measure.is_in_answer_units and self.answers.bounds:
            return widened.clipped(*self.answers.bounds)
        return widened

    def margins(self, measure: Measure, compared: Sequence["RoleAnswers"]) -> Margins:
        """Return how far down and up the hidden answers could move the cell's value.

        A hidden number may be as far out as any that the `compared` cells have.
        """
        interval = self.sampling_interval(measure) if self.hidden_share else None
        if interval is None:
            return Margins()
        assert measure.statistic is not None
        answers = self._answers_in_mean
        if measure.is_in_answer_units:
            ends = [end for cell in compared if len(cell.labels) for end in cell.answers.extremes]
            answers = replace(answers, furthest=(min(ends), max(ends)))
        return hidden_margins(measure.statistic, interval.value, self.hidden_share, answers)

    @cached_property
    def hidden_share(self) -> float:
        """The mean share of hidden attempts among a prompt's hidden and labelled ones."""
        hidden, totals = self.hidden[self.prompts_in_mean], self.totals[self.prompts_in_mean]
        return float(np.mean(hidden / (hidden + totals))) if len(hidden) else 0.0

    def of_prompt(self, prompt: int) -> "RoleAnswers":
        """Return one prompt's labels. Unlike a selection, this does not go over the other prompts'."""
        answers, only = self.answers, slice(prompt, prompt + 1)
        entries = slice(*np.searchsorted(answers.prompts, [prompt, prompt + 1]))
        single = replace(
            answers,
            prompts=answers.prompts[entries] - prompt,
            labels=answers.labels[entries],
            weights=answers.weights[entries],
            wordings=answers.wordings[only],
            items=answers.items[only],
            by_rotation=None if answers.by_rotation is None else answers.by_rotation[:, entries],
        )
        return RoleAnswers(
            single, self.labels, self.hidden[only], self.unlabelled[only], [None], None
        )

    @cached_property
    def _answers_in_mean(self) -> Answers:
        has_all = len(self.prompts_in_mean) == len(self.hidden)
        return self.answers if has_all else self.answers.select(self.prompts_in_mean)

    def _margins_at(self, measure: Measure, value: float) -> Margins:
        assert measure.statistic is not None
        return hidden_margins(measure.statistic, value, self.hidden_share, self._answers_in_mean)

    def _statistic(self, measure: Measure) -> Statistic:
        if measure.option is None:
            return _STATISTICS[measure.statistic]
        label_id = self.labels.index_of(measure.option)
        return Share(len(self.labels) if label_id is None else label_id)


def estimates_to_compare(
    measure: Measure, sides: Sequence[tuple[RoleAnswers, Counts]]
) -> tuple[Counts, list[Floats]]:
    """Estimate a measure on the prompts that several sides share, so that they can be subtracted.

    Each side comes with the positions that it has those prompts in, in one order. A median depends
    on which prompts it is over, and one side's answers show what a smaller sample may have missed.
    Return which of the prompts have a value on every side, and each side's rows for those.
    """
    selected = [side.answers.select(positions) for side, positions in sides]
    if measure.option is None:
        rows = _STATISTICS[measure.statistic].estimates_to_compare(selected)
    else:  # each side has its own id for the option
        statistics = (side._statistic(measure) for side, _ in sides)
        rows = [
            share.estimates(answers) for share, answers in zip(statistics, selected, strict=True)
        ]
    has_values = np.flatnonzero(~np.isnan([of_side[:, 0] for of_side in rows]).any(axis=0))
    return has_values, [of_side[has_values] for of_side in rows]


def _count_possible_labels(scenario: ScenarioRecord, seen: pl.Series) -> int | None:
    """Return how many labels a prompt's answers can have, or None if that has no known limit."""
    if scenario.answer == "cell":  # a square of a grid
        rows, columns = scenario.grid
        return rows * columns
    options = set(merged_options(scenario).values())
    # Any other label is from an item that has options of its own.
    return len(options) if options and options.issuperset(seen) else None
