"""Chooses the scorer for each kind of scenario."""

from pipeline.analysis.scores.games import GameScorer
from pipeline.analysis.scores.guesses import GuessScorer
from pipeline.analysis.scores.interface import ScenarioScorer
from pipeline.analysis.scores.programs import ProgramScorer
from pipeline.analysis.scores.reference import ReferenceScorer
from storage.catalog import ScenarioRecord


def scorer_for(scenario: ScenarioRecord, smoothing_weight: float) -> ScenarioScorer:
    """Return the scorer for a scenario's kind: a program, a game, a reference or a guess."""
    if scenario.answer == "code":
        return ProgramScorer(scenario)
    if scenario.payoffs is not None:
        return GameScorer(scenario)
    if scenario.reference is not None:
        return ReferenceScorer(scenario, smoothing_weight)
    return GuessScorer(scenario, smoothing_weight)
