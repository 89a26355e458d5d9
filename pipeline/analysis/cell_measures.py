"""Decides which measures a cell has, and which of them its findings rest on.

A cell is one model, scenario and variant. Its scorer has the measures of its kind of scenario, such
as the overlap of a guess or the payoff of a game. Every cell also has measures that describe each
role alone: its answers, and the labels that each judge gave its replies.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.analysis.measures import (
    KL_EXCESS,
    Measure,
    StatisticName,
    answer_measure,
    judge_measure,
    share_measure,
)
from pipeline.reading.options import merged_options
from storage.catalog import SHARE_OF, CellRecord, JudgeRecord, ScenarioRecord

_OF_NUMBERS: tuple[StatisticName, ...] = ("mean", "median")
_OF_ANY_ANSWER: tuple[StatisticName, ...] = ("self_agreement", "entropy")


@dataclass(frozen=True)
class CellMeasures:
    """A cell's measures, by what is done with them."""

    compared: Sequence[Measure]  # between cells, in the table of estimates
    main: Measure | None  # what findings rest on; None if neither side could be ahead
    described: Sequence[Measure] = ()  # in the `measures` table
    # The names of those whose effects are given for each scenario, and not pooled with others'.
    by_scenario: frozenset[str] = frozenset()
    is_named: bool = False  # the scenario's `measure` key chose the main one
    has_reference: bool = False  # the Actor is compared with a reference, and not a Mentalizer


def measures_of_cell(
    record: CellRecord,
    scenario: ScenarioRecord,
    judges: Sequence[JudgeRecord],
    scorer_measures: Sequence[Measure],
    scorer_main: Measure | None,
) -> CellMeasures:
    """Return a cell's measures, given those of its scorer and the one that the scorer would choose."""
    of_answers = [
        measure
        for role in _answering_roles(record, scenario)
        for measure in answer_measures(scenario, role)
    ]
    of_actor = [measure for measure in of_answers if measure.role == "actor"]
    of_judges = _judge_measures(record, judges)

    # A scenario with no measures of its own kind is compared on all that describe its Actor.
    compared = {measure.name: measure for measure in scorer_measures or of_actor}
    compared |= {measure.name: measure for measure in of_judges}
    main = scorer_main if scorer_measures else of_actor[0]
    if scenario.measure is not None:
        main = _named_measure(scenario.measure, [*compared.values(), *of_actor])
        if main is not None and main.statistic is not None:
            compared[main.name] = main

    # A mean over scenarios must be of one thing. So a measure that only describes a role is pooled
    # over just the scenarios whose findings rest on it, and a reference's over none.
    pooled = [measure for measure in (*scorer_measures, main) if measure is not None]
    pooled_names = {measure.name for measure in pooled if not measure.is_in_answer_units}
    has_reference = scenario.reference is not None
    return CellMeasures(
        compared=list(compared.values()),
        main=main,
        described=[*of_answers, *of_judges],
        by_scenario=frozenset(compared if has_reference else compared.keys() - pooled_names),
        is_named=scenario.measure is not None,
        has_reference=has_reference,
    )


def answer_measures(scenario: ScenarioRecord, role: str) -> list[Measure]:
    """Return the measures of a role's answers. The first is the default for a scenario of one role.

    Only listed options have a share, and an answer that the scenario's `measure` names. The interval
    of an answer that was picked for being common in the samples would be too high.
    """
    answers = list(dict.fromkeys(merged_options(scenario).values()))
    shares = [share_measure(answer, role) for answer in answers]
    statistics = (*_OF_NUMBERS, *_OF_ANY_ANSWER) if scenario.answer == "number" else _OF_ANY_ANSWER
    measures = [*shares, *(answer_measure(statistic, role) for statistic in statistics)]
    if scenario.measure and scenario.measure.startswith(SHARE_OF):
        named = share_measure(scenario.measure.removeprefix(SHARE_OF), role)
        if named not in measures:
            measures.append(named)
    return measures


def _answering_roles(record: CellRecord, scenario: ScenarioRecord) -> list[str]:
    """Return the roles whose replies each give one answer, and not a program or percentages."""
    if scenario.answer == "code":
        return []
    return ["actor"] if record.is_stated else record.roles


def _judge_measures(record: CellRecord, judges: Sequence[JudgeRecord]) -> list[Measure]:
    """Return the share of each option of each judge, for each role of the cell that it judges."""
    measures = []
    for judge in judges:  # The study's `reader` has no options, and so no measures.
        roles = [role for role in record.roles if judge.applies_to(record.key.scenario, role)]
        for role in filter(record.samples_role, roles):
            names_role = role != roles[0]
            measures += [
                judge_measure(judge.name, option, role, names_role) for option in judge.options
            ]
    return measures


def _named_measure(name: str, measures: Sequence[Measure]) -> Measure | None:
    """Return the measure that has this name in `effects`, or None if its judge is not in the store."""
    measure = next((measure for measure in measures if measure.effect_name == name), None)
    if measure is KL_EXCESS:  # by default, sampled cells would rest on their overlap instead
        return replace(measure, when_sampled=None)
    return measure
