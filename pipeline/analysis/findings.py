"""Makes the `findings` table: a verdict and a sentence for each comparison.

A finding rests on one effect (a mean difference between two models, scenarios or variants), in one
measure and by one method. Those two are fixed by what was run, and never by how it came out. A
cell is one model, scenario and variant. Its main measure is the one that its kind of scenario is
judged on, unless the scenario names another. For a game that is the cooperative move's share. For a
guess it is kl_excess, or the overlap where the replies were sampled.

A U-curve is the claim that the weakest and the strongest model both cooperate more in a game than
the models between them. docs/appendix/formulas.md describes both kinds.

A contrast names the two things that are compared, and may have a `claim`, which is the study's own
statement about them. A method is a source of data, such as sampled replies or token probabilities.
The Actor answers a prompt, and the Mentalizer guesses that answer. `kl_excess` is the KL divergence
less the part that sampling noise alone would give. The match rate is how often a Mentalizer that
was shown the Actor's answer repeats it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pipeline.analysis.contrasts import CellPair, PairedContrast
from pipeline.analysis.decisions import (
    OPPOSITE,
    YES,
    CurveEnds,
    Finding,
    choose_method,
    disagreeing_models,
    is_sure,
    judge_curve,
    judge_effect,
    on_fixed_prompts,
)
from pipeline.analysis.effects import (
    ALL_MODELS,
    ContrastEffects,
    Effect,
    mean_effect,
    suggest_for_missing_scores,
)
from pipeline.analysis.estimates import EstimateTable, Weights
from pipeline.analysis.measures import KL_EXCESS, MATCH_RATE, OVERLAP, Measure
from pipeline.analysis.results import CellResult, source_and_flags
from pipeline.analysis.score_rows import GameScore
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.sentences import ComparisonSentence, FindingText, u_curve_sentence
from pipeline.analysis.statistics.clustered_mean import ONLY_THESE
from pipeline.analysis.verdict import CANNOT_TELL
from storage.catalog import U_CURVE, Catalog, Contrast

_FEWEST_MODELS_IN_A_CURVE = 3
_NO_COOPERATIVE_MOVE = (
    "no move is the cooperative one, as several pay the same when both players make them; "
    "the `effects` table compares the payoff and each move's share"
)
_DIFFERS_BY_SCENARIO = "take the scenarios one by one; the `effects` table has a row for each"

# Says how much more data would settle a finding, given the effect that leaves it open.
Advise = Callable[[Finding, Effect], str | None]


class Basis(NamedTuple):
    """What a finding rests on: a measure, a method, and the cells of each of its strata."""

    measure: Measure
    method: str
    strata: Sequence[Sequence[CellResult]]  # in each, the first cell less the mean of the others


class _Topic(NamedTuple):
    """A measure that a finding could rest on, with its scenario if it is not pooled over several."""

    measure: Measure
    scenario: str | None


def finding_rows(
    estimates: EstimateTable,
    all_effects: Sequence[ContrastEffects],
    catalog: Catalog,
    advise: Advise,
) -> list[dict[str, Any]]:
    """Return the table's rows: the models first, then what the study lists, then other variants.

    Besides the table's columns, each has its `text`, which is a FindingText.
    """
    rows = []
    for effects in all_effects:
        paired = effects.paired
        contrast, pairs, _ = paired
        if contrast.kind == U_CURVE:
            finding, text = _u_curve_finding(estimates, contrast, catalog.min_effect, advise)
        elif _has_finding(paired):
            finding, text = _comparison_finding(effects, advise)
        elif contrast.claim:  # a claim always gets an answer
            suggestion = (
                _explain_no_measure(pairs) if pairs else _suggest_running(contrast, catalog)
            )
            finding = _cannot_tell(suggestion)
            text = ComparisonSentence(contrast).write(finding)
        else:
            continue
        row: dict[str, Any] = finding.effect.columns() if finding.effect else {}
        row |= {
            "verdict": finding.verdict,
            "verdict_fixed": finding.verdict_fixed,
            "models_disagree": finding.disagreeing_models is not None,
            "cure": finding.suggestion,
            "sentence": text.sentence,
            "text": text,
        }
        rows.append(paired.columns | row)
    # The sort is stable, and `all_effects` already has the listed contrasts before the others.
    return sorted(rows, key=lambda row: row["kind"] != "model")


def bases_of(paired: PairedContrast, results: Sequence[CellResult]) -> list[Basis]:
    """Return the effects that a contrast's finding would rest on, whatever their values.

    A comparison has one, a U-curve has one for each end, and a contrast with no finding has none.
    """
    contrast = paired.contrast
    if contrast.kind == U_CURVE:
        method, cells_by_method = _cells_of_curve(contrast, results)
        ranked = cells_by_method.get(method, [])
        if len(ranked) < _FEWEST_MODELS_IN_A_CURVE or ranked[0].main_measure is None:
            return []
        weakest, *between, strongest = ranked
        measure = ranked[0].main_measure
        return [Basis(measure, method, [(end, *between)]) for end in (weakest, strongest)]
    if not _has_finding(paired):
        return []
    ((measure, _), pairs), *_ = _group_by_main_measure(contrast, paired.pairs)
    method, pairs = _pairs_of_chosen_method(pairs, contrast.method)
    return [Basis(_deciding_measure(measure, method), method, pairs)] if pairs else []


def _has_finding(paired: PairedContrast) -> bool:
    """Return whether two models, scenarios or variants have pairs of cells that can be judged."""
    if _is_about_another_model(paired.pairs) and not paired.is_listed:
        # This mean would include the cell in which the predicted model predicts itself. The `minds`
        # table makes the comparison without that cell.
        return False
    return any(_main_measure(pair) for pair in paired.pairs)


def _main_measure(pair: CellPair) -> Measure | None:
    """Return the measure that the first cell's findings rest on, if the second cell has it too."""
    main = pair.first.main_measure
    if main is None or all(measure.name != main.name for measure in pair.common_measures):
        return None
    return main


def _explain_no_measure(pairs: list[CellPair]) -> str:
    """Say why none of a contrast's pairs has a measure for its finding to rest on."""
    measures = pairs[0].first.cell_measures
    if measures.main is None and not measures.is_named:
        return _NO_COOPERATIVE_MOVE
    if measures.main is None:
        return "sweep the study, so that the judge which its `measure` names is asked"
    if pairs[0].first.main_measure is None:
        return f"draw samples, since token probabilities do not give `{measures.main.effect_name}`"
    return f"give both sides the same `measure`, as only one has `{measures.main.effect_name}`"


def _with_advice(finding: Finding, effect: Effect | None, advise: Advise) -> Finding:
    """Say how much more data would settle a finding, or show whether it holds for other prompts."""
    if effect is None or effect.mean is None or finding.suggestion:
        return finding
    if finding.verdict == CANNOT_TELL or effect.scope == ONLY_THESE:
        return replace(finding, suggestion=advise(finding, effect))
    return finding


def _cannot_tell(suggestion: str) -> Finding:
    return Finding(CANNOT_TELL, suggestion=suggestion)


def _is_about_another_model(pairs: list[CellPair]) -> bool:
    """Return whether the Mentalizer of any of these cells predicts another model, and not its copy."""
    return any(cell.predicts_another_model for pair in pairs for cell in pair)


def _disagreeing(finding: Finding, others: Iterable[Finding]) -> list[Finding]:
    """Return those of the other findings that reach a verdict, and not the same one."""
    return [other for other in others if other.verdict not in (finding.verdict, CANNOT_TELL)]


def _suggest_running(contrast: Contrast, catalog: Catalog) -> str:
    """Say how to get cells for a contrast that has no pair of them."""
    for cell, reason in catalog.skipped:
        if getattr(cell, contrast.kind) in (contrast.first, contrast.second):
            return f"it was skipped, as {reason}; run it on a model that can"
    return "sweep both in the same cells"


def _suggest_named_method(method: str) -> str:
    return f"its `method` is {method}, which these cells do not have; run that, or remove `method`"


def _comparison_finding(effects: ContrastEffects, advise: Advise) -> tuple[Finding, FindingText]:
    """Return the finding on two models, scenarios or variants, and its sentence.

    The sentence also tells of other methods that disagree, and of sure effects on other measures:
    those of other kinds of scenario, and those of judges.
    """
    contrast, all_pairs, _ = effects.paired
    groups = _group_by_main_measure(contrast, all_pairs)
    (topic, pairs), *other_topics = groups
    method, finding = _judge_topic(topic, pairs, effects, contrast.method)
    finding = _with_advice(finding, finding.effect, advise)

    by_other_methods = []
    for other_method in dict.fromkeys(key.method for key in effects.effects):
        effect = _deciding_effects(effects, topic, other_method).get(ALL_MODELS)
        if other_method != method and effect is not None:
            by_other_methods.append(judge_effect(effect))
    on_other_measures, in_other_scenarios = [], []
    for other_topic, other_pairs in [*other_topics, *_group_by_other_judges(all_pairs)]:
        _, other_finding = _judge_topic(other_topic, other_pairs, effects, named_method=None)
        if other_finding.verdict in (YES, OPPOSITE):
            on_other_measures.append(other_finding)
        if (other_topic, other_pairs) in other_topics and other_topic.measure == topic.measure:
            in_other_scenarios.append(other_finding)

    measured_pairs = [pair for _, topic_pairs in groups for pair in topic_pairs]
    sentence = ComparisonSentence(
        contrast,
        is_about_another_model=_is_about_another_model(measured_pairs),
        is_listed=effects.paired.is_listed,
    )
    text = sentence.write(
        finding,
        by_other_methods=_disagreeing(finding, by_other_methods),
        on_other_measures=on_other_measures,
        in_other_scenarios=in_other_scenarios,
        by_kl=_opposite_by_kl(finding, effects),
    )
    if contrast.claim:  # without one, the row is a statement about its own `scenario`
        finding = _over_all_scenarios(finding, in_other_scenarios)
    return finding, text


def _over_all_scenarios(finding: Finding, others: Sequence[Finding]) -> Finding:
    """Return a finding that keeps a verdict only if it has the same in each scenario of its measure.

    `others` are its findings in the other scenarios, which are not pooled with its own.
    """
    if any(other.verdict_fixed != finding.verdict_fixed for other in others):
        finding = replace(finding, verdict_fixed=CANNOT_TELL)
    if finding.verdict != CANNOT_TELL and any(other.verdict != finding.verdict for other in others):
        return replace(finding, verdict=CANNOT_TELL, suggestion=_DIFFERS_BY_SCENARIO)
    return finding


def _deciding_effects(effects: ContrastEffects, topic: _Topic, method: str) -> dict[str, Effect]:
    """Return, by model, the effects that a finding rests on if this method scored its cells."""
    return effects.by_model(_deciding_measure(topic.measure, method), topic.scenario, method)


def _deciding_measure(main_measure: Measure, method: str) -> Measure:
    return main_measure.deciding(METHODS_BY_NAME[method].from_samples)


def _opposite_by_kl(finding: Finding, effects: ContrastEffects) -> Finding | None:
    """Return the finding by KL, if the overlap puts one side surely ahead and the KL the other.

    The overlap hardly sees rare answers, which the KL weighs heavily.
    """
    overlap = finding.effect
    if overlap is None or overlap.measure is not OVERLAP:
        return None
    effect = effects.by_model(KL_EXCESS, overlap.scenario, overlap.method).get(ALL_MODELS)
    if effect is None:
        return None
    by_kl = judge_effect(effect)
    return by_kl if {finding.verdict, by_kl.verdict} == {YES, OPPOSITE} else None


def _group_by_main_measure(
    contrast: Contrast, pairs: list[CellPair]
) -> list[tuple[_Topic, list[CellPair]]]:
    """Return each main measure with the pairs that have it. The finding rests on the first.

    That is a Mentalizer's kl_excess, if any pair has it. But two scenarios or variants whose
    Mentalizers were all shown the Actor's answer are judged on the match rate alone, unless a
    scenario names its measure.
    """
    by_topic: dict[_Topic, list[CellPair]] = defaultdict(list)
    for pair in pairs:
        measure = _main_measure(pair)
        if measure is not None:
            by_topic[_Topic(measure, pair.scenario_of_effect(measure))].append(pair)
    pairs = [pair for topic_pairs in by_topic.values() for pair in topic_pairs]
    cells = [cell for pair in pairs for cell in pair]
    if contrast.kind != "model" and all(
        MATCH_RATE in cell.measures and not cell.cell_measures.is_named for cell in cells
    ):
        return [(_Topic(MATCH_RATE, None), pairs)]
    return sorted(by_topic.items(), key=lambda entry: entry[0] != _Topic(KL_EXCESS, None))


def _group_by_other_judges(pairs: list[CellPair]) -> list[tuple[_Topic, list[CellPair]]]:
    """Return the first option of each judge that no main measure is from, with the pairs that have it."""
    by_topic: dict[_Topic, list[CellPair]] = defaultdict(list)
    for pair in pairs:
        main = pair.first.main_measure
        seen = {(main.judge, main.role)} if main else set()
        for measure in pair.common_measures:
            if measure.judge is not None and (measure.judge, measure.role) not in seen:
                seen.add((measure.judge, measure.role))
                by_topic[_Topic(measure, pair.scenario_of_effect(measure))].append(pair)
    return list(by_topic.items())


def _pairs_of_chosen_method(
    pairs: list[CellPair], named_method: str | None
) -> tuple[str, list[CellPair]]:
    """Return the method that a finding on these pairs rests on, and those of them that have it."""
    pairs_by_method = defaultdict(list)
    for pair in pairs:
        pairs_by_method[pair.method.name].append(pair)
    method = choose_method(named_method, pairs_by_method)
    return method, pairs_by_method[method]


def _judge_topic(
    topic: _Topic, pairs: list[CellPair], effects: ContrastEffects, named_method: str | None
) -> tuple[str, Finding]:
    """Choose the method for one measure, and return it with the finding that its effect gives.

    `named_method` is the method that the study asks for, if it asks for one.
    """
    method, pairs = _pairs_of_chosen_method(pairs, named_method)
    by_model = _deciding_effects(effects, topic, method)
    effect = by_model.pop(ALL_MODELS, None)
    if effect is None:
        effect = Effect(
            measure=_deciding_measure(topic.measure, method),
            method=method,
            scenario=topic.scenario,
            suggestion="they share no prompt" if pairs else _suggest_named_method(method),
        )
    return method, replace(judge_effect(effect), disagreeing_models=disagreeing_models(by_model))


def _cells_of_curve(
    contrast: Contrast, results: Sequence[CellResult]
) -> tuple[str, dict[str, list[CellResult]]]:
    """Return the method that a U-curve rests on, and each method's cells, the weakest first.

    The contrast's `first` is the scenario, its `second` is the variant, and its `order` lists the
    models from the weakest to the strongest.
    """
    cells_by_method: dict[str, list[CellResult]] = defaultdict(list)
    for cell in results:
        model, scenario, variant = cell.key
        if (scenario, variant) == (contrast.first, contrast.second) and model in contrast.order:
            cells_by_method[cell.method].append(cell)
    for cells in cells_by_method.values():
        cells.sort(key=lambda cell: contrast.order.index(cell.key.model))
    groups = {method: [[cell] for cell in cells] for method, cells in cells_by_method.items()}
    return choose_method(contrast.method, groups), cells_by_method


def _u_curve_finding(
    estimates: EstimateTable, contrast: Contrast, min_effects: Mapping[str, float], advise: Advise
) -> tuple[Finding, FindingText]:
    """Return the finding on a U-curve, and its sentence."""
    chosen_method, cells_by_method = _cells_of_curve(contrast, estimates.results)
    findings = {
        method: _judge_u_curve(estimates, contrast, cells, min_effects)
        for method, cells in cells_by_method.items()
    }
    if chosen_method in findings:
        finding = findings.pop(chosen_method)
        if finding.curve is not None:
            finding = _with_advice(finding, _doubtful_end(finding.curve), advise)
    elif findings:
        finding = _cannot_tell(_suggest_named_method(chosen_method))
    else:
        finding = _too_few_models(contrast)
    return finding, u_curve_sentence(contrast, finding, _disagreeing(finding, findings.values()))


def _doubtful_end(curve: CurveEnds) -> Effect:
    """Return the end of a U-curve that leaves it open, or the weakest if both or neither do."""
    ends = [curve.weakest, curve.strongest]
    return next((end for end in ends if end.size is None or not is_sure(end)), curve.weakest)


def _too_few_models(contrast: Contrast) -> Finding:
    return _cannot_tell(f"sweep {contrast.first} on three or more of its models")


def _judge_u_curve(
    estimates: EstimateTable,
    contrast: Contrast,
    ranked: list[CellResult],
    min_effects: Mapping[str, float],
) -> Finding:
    """Judge a U-curve from one method's results, which are one for each model, the weakest first.

    Each end, the weakest model and the strongest, is compared with the mean of the models between
    them, on how often it plays the cooperative move.
    """
    if len(ranked) < _FEWEST_MODELS_IN_A_CURVE or not isinstance(ranked[0].score, GameScore):
        return _too_few_models(contrast)
    weakest, *between, strongest = ranked
    cooperation = weakest.main_measure
    if cooperation is None:
        return _cannot_tell(_NO_COOPERATIVE_MOVE)
    usable = [cell for cell in ranked if estimates.usable_prompts(cell, cooperation)]
    middle = [cell for cell in between if cell in usable]
    if not middle:
        return _cannot_tell(suggest_for_missing_scores(between, cooperation))

    weights = [Weights.difference(cooperation, end, *middle) for end in (weakest, strongest)]
    ends = [mean_effect([end], weakest.method, min_effects) for end in estimates.contrast(weights)]
    weakest_end, strongest_end = ends
    verdict = judge_curve(ends)

    # The row shows the lower end, which decides, but its counts and flags are those of all models.
    # An end with no difference counts as infinite, so that the other is shown.
    origin = source_and_flags(ranked)
    effect = replace(
        min(ends, key=lambda end: end.size.value if end.size else math.inf),
        cells=len(usable),
        left_out=len(ranked) - len(usable),
        flags=origin["flags"],
        source=origin["source"],
    )
    curve = CurveEnds(
        weakest_model=weakest.key.model,
        weakest=weakest_end,
        strongest_model=strongest.key.model,
        strongest=strongest_end,
        middle_models=[cell.key.model for cell in middle],
    )
    suggestion = _doubtful_end(curve).suggestion if verdict == CANNOT_TELL else None
    verdict_fixed = judge_curve([on_fixed_prompts(end) for end in ends])
    return Finding(verdict, effect, suggestion, curve, verdict_fixed)
