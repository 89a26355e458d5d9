"""Chooses the scorer for each kind of scenario."""

from pipeline.analysis.scores.games import GameScorer
from pipeline.analysis.scores.guesses import GuessScorer
from pipeline.analysis.scores.interface import ScenarioScorer
from pipeline.analysis.scores.programs import ProgramScorer
from storage.catalog import ScenarioRecord


def scorer_for(scenario: ScenarioRecord, smoothing_weight: float) -> ScenarioScorer:
    """Return the scorer for a scenario's kind: a program, a game or a guess."""
    if scenario.answer == "code":
        return ProgramScorer(scenario)
    if scenario.payoffs is not None:
        return GameScorer(scenario)
    return GuessScorer(scenario, smoothing_weight)
