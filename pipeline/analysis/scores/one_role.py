"""The scorer for a scenario that has only an Actor, with no payoffs and no reference.

There is nothing to compare the answers with, so it only counts them. Their measures are those that
describe a role in any scenario, and `describe.py` computes those.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import cast

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.score_rows import AnswerScore, ScoreAndEvidence
from pipeline.analysis.scores.guess_samples import CellTests
from pipeline.analysis.scores.interface import PromptResults, ScenarioScorer, ScoredPrompts
from pipeline.analysis.statistics.comparison import Evidence
from pipeline.analysis.statistics.divergence import Shares


class OneRoleScorer(ScenarioScorer):
    """Counts the Actor's replies to each prompt."""

    measures = ()
    main_measure = None

    def score_counts(
        self, prompts: Sequence[PromptCounts], is_in_mean: Sequence[bool]
    ) -> ScoredPrompts:
        scored = []
        for counts in prompts:
            actor = counts.answers("actor")
            score = AnswerScore(
                n_actor=actor.replies,
                valid_actor=int(actor.counts.sum()),
                unlabelled_actor=actor.unlabelled,
            )
            scored.append((score, Evidence()))
        return ScoredPrompts(scored)

    def score_probabilities(
        self, labels: list[str], shares: Shares, option_mass: float
    ) -> ScoreAndEvidence:
        return AnswerScore(option_mass=option_mass), Evidence()

    def pool(self, prompts: PromptResults, cell_tests: CellTests | None) -> ScoreAndEvidence:
        scores = [cast(AnswerScore, prompt.score) for prompt in prompts.values()]
        masses = [score.option_mass for score in scores if score.option_mass is not None]
        return AnswerScore(option_mass=fmean(masses) if masses else None), Evidence()
