"""The stated method: the Mentalizer gives a percentage for each option, in place of one guess.

Its distribution is the mean of those that its replies state. The Actor's answers are counted as in
the sampled method.

The Actor answers a prompt, and the Mentalizer guesses that answer. A cell is one model, scenario
and variant. A label is what was read from a reply: one option for the Actor, and a whole
distribution for the Mentalizer. A rotation is one order in which the options were listed.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.results import CellResult, MethodProperties
from pipeline.analysis.scores.guesses import GuessScorer
from pipeline.analysis.scores.interface import CellData, ScoringMethod
from pipeline.analysis.scores.prompt_samples import PromptSamples, StatedShares
from pipeline.analysis.scores.sampled import SampledMethod, score_replies
from pipeline.reading.percentages import shares_in


class StatedMethod(ScoringMethod):
    """Takes the sampled method's place in a cell whose variant asks for percentages.

    Both are in one family, of which a cell gets the first that returns a result. This one is tried
    first.
    """

    properties = MethodProperties(
        name="stated",
        description="by stated percentages",
        explanation="stated, from the Mentalizer's percentages",
        family=SampledMethod.properties.family,
        noise_rank=3,
        from_samples=True,
        has_sampling_error=True,
        has_distributions=True,
        has_counts=False,
    )

    def score(self, cell: CellData) -> CellResult | None:
        """Return the cell's result, or None unless its Mentalizer was asked for percentages.

        Games and programs have other scorers, and are never stated.
        """
        if not (cell.record.is_stated and isinstance(cell.scorer, GuessScorer)):
            return None
        scorer = _PercentageScorer(cell.scorer.scenario, cell.scorer.smoothing_weight)
        return score_replies(replace(cell, scorer=scorer), self.properties)


class _PercentageScorer(GuessScorer):
    """Scores a Mentalizer whose labels are each a whole distribution over the options."""

    def prompt_samples(self, counts: PromptCounts) -> PromptSamples:
        """Return both roles' answers, with a column for each option.

        The Mentalizer's "counts" are the sum of the distributions that its replies state.
        """
        # `unstratified` sums the rotations into a single row, which is row 0 below.
        actor = counts.answers("actor").unstratified()
        mentalizer = counts.answers("mentalizer").unstratified()
        options = self.listed_labels(counts)
        labels = counts.labels.to_list()

        actor_by_label = dict(zip(labels, actor.counts[0], strict=True))
        actor_counts = np.array([actor_by_label.get(option, 0) for option in options], np.int64)

        stated_columns = np.flatnonzero(mentalizer.counts[0])
        stated = [shares_in(labels[column], options) for column in stated_columns]
        distributions = np.array(stated).reshape(-1, len(options))
        replies_stating_each = mentalizer.counts[0, stated_columns]
        summed_distributions = replies_stating_each @ distributions
        return PromptSamples(
            actor=actor._replace(counts=actor_counts[None]),
            mentalizer=mentalizer._replace(counts=summed_distributions[None]),
            possible_labels=len(options),
            stated=StatedShares(distributions, replies_stating_each),
        )

    def distributions(self, counts: PromptCounts) -> tuple[pl.Series, NDArray[Any]]:
        """Return the options, and each role's weights on them, as if there were one rotation."""
        roles = self.prompt_samples(counts)
        options = pl.Series(self.listed_labels(counts), dtype=pl.String)
        return options, np.array([roles.actor.counts, roles.mentalizer.counts], float)
