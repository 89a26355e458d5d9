"""Chooses the scorer for each kind of scenario."""

from pipeline.analysis.scores.games import GameScorer
from pipeline.analysis.scores.guesses import GuessScorer
from pipeline.analysis.scores.interface import ScenarioScorer
from pipeline.analysis.scores.one_role import OneRoleScorer
from pipeline.analysis.scores.programs import ProgramScorer
from pipeline.analysis.scores.reference import ReferenceScorer
from storage.catalog import ScenarioRecord


def scorer_for(
    scenario: ScenarioRecord, smoothing_weight: float, has_mentalizer: bool = True
) -> ScenarioScorer:
    """Return the scorer for a scenario's kind: a program, a game, a reference, a guess or one role."""
    if scenario.answer == "code":
        return ProgramScorer(scenario)
    if scenario.payoffs is not None:
        return GameScorer(scenario)
    if scenario.reference is not None:
        return ReferenceScorer(scenario, smoothing_weight)
    if has_mentalizer:
        return GuessScorer(scenario, smoothing_weight)
    return OneRoleScorer(scenario)
