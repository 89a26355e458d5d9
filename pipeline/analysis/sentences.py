"""Puts a finding into words: what was found, how large it is, and what would settle it.

A finding is a verdict on one effect, which is the mean difference between two models, scenarios or
variants. A U-curve is the claim that the weakest and the strongest model both cooperate more in a
game than those between them.

A contrast names the two things that are compared, and its `claim` is the study's own statement
about them. A cell is one model, scenario and variant. A method is a source of data, such as sampled
replies or token probabilities. A condition is the temperature and thinking setting that answers
were given under.

A finding has two verdicts: one for other prompts like the study's, and one for those prompts alone.
The text gives both where they differ.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pipeline.analysis.decisions import (
    NO,
    OPPOSITE,
    SWAPPED_VERDICTS,
    YES,
    Finding,
    is_first_ahead,
    may_be_chance,
    on_fixed_prompts,
)
from pipeline.analysis.effects import COMPARE_BY_PROMPT, Effect
from pipeline.analysis.measures import OVERLAP
from pipeline.analysis.phrases import (
    Basis,
    condition_clause,
    describe_basis,
    format_interval,
    format_size,
    format_value,
    list_names,
    these_prompts,
    with_unit,
)
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.trust import plain_words
from pipeline.analysis.verdict import CANNOT_TELL
from storage.catalog import Contrast

_ANSWERS = {YES: "yes", OPPOSITE: "no, the opposite", NO: "no", CANNOT_TELL: "cannot tell"}
_SHORT_ANSWERS = _ANSWERS | {OPPOSITE: "the opposite", NO: "no difference"}
_ON_FIXED_PROMPTS = {NO: "it is too small to matter", CANNOT_TELL: "it may be chance"}
_SMALLEST_SHOWN = 0.0005  # a smaller difference is written as 0


@dataclass(frozen=True, kw_only=True)
class FindingText:
    """A finding's words, in the parts that a report lays out. Any but the first two may be empty."""

    statement: str  # what is tested: the study's claim, or that one side is ahead
    answer: str  # to that statement, in a few words
    opening: str = ""  # a claim with its whole answer
    found: str = ""  # which side is ahead, and by how much
    basis: Basis = field(default_factory=Basis)
    suggestion: str = ""  # what would settle it
    other_results: str = ""  # by other methods, or on other measures
    supporting_sign: int = 1  # of a difference that supports the statement
    is_reversed: bool = False  # whether the statement names the contrast's second side first

    @property
    def sentence(self) -> str:
        """The whole text, as the `findings` table has it."""
        parts = (self.opening, self.found, str(self.basis), self.suggestion, self.other_results)
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class ComparisonSentence:
    """Writes the text of a finding on two models, scenarios or variants."""

    contrast: Contrast
    is_about_another_model: bool = False  # the Mentalizer predicts a named model, not its copy
    is_listed: bool = True  # the study lists this contrast, which fixes the order of its sides

    def write(
        self,
        finding: Finding,
        by_other_methods: Sequence[Finding] = (),
        on_other_measures: Sequence[Finding] = (),
        in_other_scenarios: Sequence[Finding] = (),
        by_kl: Finding | None = None,
    ) -> FindingText:
        """Return the whole text. It ends with the other findings that are worth a mention.

        `by_other_methods` are those that reach a different verdict on the same measure.
        `on_other_measures` are sure findings in other kinds of scenario. `in_other_scenarios` are all
        those on the same measure, where it is not pooled. `by_kl` is the opposite finding that the
        KL gives, where this one rests on the overlap.
        """
        claim, effect = self.contrast.claim, finding.sized_effect
        if finding.disagreeing_models:  # their mean may be infinite in both directions
            effect = finding.effect
        found, basis = [], Basis()
        if effect is not None:
            found = self._what_was_found(finding, effect)
            basis = describe_basis(self.contrast, effect)
        elif finding.effect is not None and not claim:
            found = [self._outcome(finding)]

        others = []
        if by_kl is not None:
            others += [
                "The gap, which weighs rare answers more, says the opposite.",
                self._outcome(by_kl),
            ]
        for other in by_other_methods:
            others += [_introduce_other_method(finding, other), self._outcome(other)]
        for other in on_other_measures:
            assert other.effect is not None
            others += [
                "Apart from that:",
                *self._what_was_found(other, other.effect),
                str(describe_basis(self.contrast, other.effect)),
            ]
        # Unless the study chose it, the order of the sides is arbitrary, so a sure leader comes first.
        is_reversed = not self.is_listed and _is_second_surely_ahead(finding)
        stated = _with_verdicts_swapped(finding) if is_reversed else finding
        return FindingText(
            statement=claim or self._statement(finding, is_reversed),
            answer=_short_answer(stated, in_other_scenarios if claim else ()),
            opening=_answer_claim(claim, finding, in_other_scenarios) if claim else "",
            found=" ".join(found),
            basis=basis,
            suggestion=_suggestion(finding),
            other_results=" ".join(others),
            supporting_sign=finding.effect.measure.sign if finding.effect else 1,
            is_reversed=is_reversed,
        )

    def _statement(self, finding: Finding, is_reversed: bool) -> str:
        """Return the statement that one side is ahead, for a comparison that has no claim."""
        effect = finding.effect
        assert effect is not None
        leader, other = self.contrast.first, self.contrast.second
        if is_reversed:
            leader, other = other, leader
        text = self._is_ahead(effect, leader, other, subject="A model")
        return f"{text}, in {effect.scenario}" if effect.scenario else text

    def _what_was_found(self, finding: Finding, effect: Effect) -> list[str]:
        """Return the sentences on which side is ahead and by how much, in both scopes."""
        if finding.disagreeing_models:
            opening = [] if self.contrast.claim else ["The models disagree."]
            return opening + self._each_side(finding.disagreeing_models)

        if finding.is_settled_only_on_its_prompts:
            fixed = replace(finding, verdict=finding.verdict_fixed, effect=on_fixed_prompts(effect))
            interval = format_interval(effect, self._lead_sign(effect))
            parts = [
                self._outcome(fixed, prefix=f"On {these_prompts(effect)}, "),
                f"Cannot tell whether that holds for others ({with_unit(interval, effect)}).",
            ]
        else:
            parts = [self._outcome(finding)]
            if finding.verdict_fixed != finding.verdict:
                interval = format_interval(on_fixed_prompts(effect), self._lead_sign(effect))
                on_these = _ON_FIXED_PROMPTS.get(finding.verdict_fixed, "it is sure")
                parts.append(f"On {these_prompts(effect)} alone, {on_these} ({interval}).")
        if finding.verdict == CANNOT_TELL:
            parts += _explain_doubt(effect)
        if effect.measure is OVERLAP or effect.measure.statistic is not None:
            parts.append(self._each_value(effect))
        return parts

    def _each_side(self, by_model: Mapping[str, Effect]) -> list[str]:
        """Return a sentence on the models that put the first side ahead, and one on the others."""
        sentences = []
        for favours_first in (True, False):
            effects = {
                model: effect
                for model, effect in by_model.items()
                if is_first_ahead(effect) == favours_first
            }
            smallest = min(effects.values(), key=_absolute_size)
            size = format_size(smallest, self._lead_sign(smallest))
            subject = list_names(list(effects))
            if len(effects) > 1:
                size += " or more"
                subject = f"Each of {subject}"
            statement = self._is_ahead(smallest, *self._leader_and_other(smallest), subject)
            sentences.append(f"{statement}, by {size}.")
        return sentences

    def _each_value(self, effect: Effect) -> str:
        """Give each side's own value of the measure, the leader's first."""
        assert effect.difference is not None and effect.first_mean is not None
        means = [effect.first_mean, effect.first_mean - effect.difference.value]
        higher, lower = sorted(means, reverse=True)
        leader, other = self._leader_and_other(effect)
        name = (effect.measure.statistic or effect.measure.name).replace("_", "-")
        return (
            f"The {name} is {format_value(effect, higher)} for {leader} and "
            f"{format_value(effect, lower)} for {other}."
        )

    def _leader_and_other(self, effect: Effect) -> tuple[str, str]:
        """Return the name of the side that seems to be ahead, and then the other's."""
        names = self.contrast.first, self.contrast.second
        return names if self._lead_sign(effect) == effect.measure.sign else names[::-1]

    @staticmethod
    def _lead_sign(effect: Effect) -> int:
        """Return the sign that turns the difference into the lead of the side that seems ahead."""
        if effect.size is not None and effect.size.value * effect.measure.sign < 0:
            return -effect.measure.sign
        return effect.measure.sign

    def _outcome(self, finding: Finding, prefix: str = "") -> str:
        """Say which side is ahead and by how much. That side is named first, after any `prefix`."""
        effect = finding.effect
        assert effect is not None
        statement = self._is_ahead(effect, *self._leader_and_other(effect))
        if effect.size is None:
            return f"Cannot tell whether {statement}."

        size = format_size(effect, self._lead_sign(effect))
        if finding.verdict == CANNOT_TELL and self.contrast.claim:
            text = f"it seems that {statement}, by {size}."
        elif finding.verdict == CANNOT_TELL:
            text = f"cannot tell whether {statement}: it seems so by {size}."
        elif finding.verdict == NO and abs(effect.size.value) < _SMALLEST_SHOWN:
            text = f"there is no sign that {statement}: the difference is {size}."
        elif finding.verdict == NO:
            text = f"there is next to no difference: {statement} by only {size}."
        else:
            text = f"{statement}, by {size}."
            if self.contrast.kind == "model":  # a model's name keeps its case
                return prefix + text
        return prefix + text if prefix else text[0].upper() + text[1:]

    def _is_ahead(self, effect: Effect, leader: str, other: str, subject: str = "a model") -> str:
        """Return a clause such as "a model predicts its copy better under tim than under default"."""
        action = effect.measure.describe_lead(
            "the Actor" if self.is_about_another_model else "its copy"
        )
        if effect.has_reference and effect.measure.role is None:
            action = "follows the reference more closely"
        if self.contrast.kind == "model":
            return f"{leader} {action} than {other}"
        preposition = "in" if self.contrast.kind == "scenario" else "under"
        return f"{subject} {action} {preposition} {leader} than {preposition} {other}"


def u_curve_sentence(
    contrast: Contrast, finding: Finding, by_other_methods: Sequence[Finding]
) -> FindingText:
    """Return the text of a finding on a U-curve, which ends with other methods that disagree."""
    default_claim = f"The weakest and the strongest models cooperate most in {contrast.first}"
    if contrast.second != "default":  # a U-curve's second name is its variant
        default_claim += f", under {contrast.second}"
    claim = contrast.claim or default_claim
    effect = finding.sized_effect
    others = []
    for other in by_other_methods:
        others += [_introduce_other_method(finding, other), _describe_ends(contrast, other)]
    return FindingText(
        statement=claim,
        # A U-curve also fails if only one of its ends does, so its `no` is more than no difference.
        answer=_short_answer(finding).replace(_SHORT_ANSWERS[NO], NO),
        opening=_answer_claim(claim, finding),
        found="" if effect is None else _describe_ends(contrast, finding),
        basis=Basis() if effect is None else describe_basis(contrast, effect),
        suggestion=_suggestion(finding),
        other_results=" ".join(others),
    )


def _is_second_surely_ahead(finding: Finding) -> bool:
    """Return whether the short answer to "the first side is ahead" would be "the opposite"."""
    if finding.disagreeing_models:
        return False
    if finding.is_settled_only_on_its_prompts:
        return finding.verdict_fixed == OPPOSITE
    return finding.verdict == OPPOSITE


def _with_verdicts_swapped(finding: Finding) -> Finding:
    """Return a finding with the verdicts that it would have if its sides changed places."""
    return replace(
        finding,
        verdict=SWAPPED_VERDICTS.get(finding.verdict, finding.verdict),
        verdict_fixed=SWAPPED_VERDICTS.get(finding.verdict_fixed, finding.verdict_fixed),
    )


def _short_answer(finding: Finding, in_other_scenarios: Sequence[Finding] = ()) -> str:
    """Return the answer to a statement, in the few words that fit beside it."""
    if any(_answer(other) != _answer(finding) for other in in_other_scenarios):
        return "depends on the scenario"
    if finding.disagreeing_models:
        return "models disagree"
    if finding.is_settled_only_on_its_prompts:
        return f"{_SHORT_ANSWERS[finding.verdict_fixed]}, on these prompts only"
    return _SHORT_ANSWERS[finding.verdict]


def _answer_claim(claim: str, finding: Finding, in_other_scenarios: Sequence[Finding] = ()) -> str:
    """Return the claim with its answer, or with each scenario's answer if those differ."""
    scenarios_by_answer: dict[str, list[str]] = defaultdict(list)
    for each in (finding, *in_other_scenarios):
        scenario = each.effect.scenario if each.effect else None
        scenarios_by_answer[_answer(each)].append(scenario or "")
    answer = _answer(finding)
    if len(scenarios_by_answer) > 1:
        answer = "it depends on the scenario. " + ". ".join(
            f"In {list_names(names)}: {text}" for text, names in scenarios_by_answer.items()
        )
    return f"{claim.rstrip('.?')}: {answer}."


def _answer(finding: Finding) -> str:
    """Return the answer to a claim, which gives both verdicts where they differ."""
    answer = _ANSWERS[finding.verdict]
    if finding.disagreeing_models:
        return "the models disagree"
    if finding.effect is not None and finding.is_settled_only_on_its_prompts:
        on_these = f"{_ANSWERS[finding.verdict_fixed]} on {these_prompts(finding.effect)}"
        return f"{on_these}; for others like them, {answer}"
    return answer


def _suggestion(finding: Finding) -> str:
    """Return the sentence that says what would settle a finding, or "" if there is none."""
    aim = "settle it" if finding.verdict == CANNOT_TELL else "see whether it generalises"
    return f"To {aim}: {finding.suggestion}." if finding.suggestion else ""


def _introduce_other_method(finding: Finding, other: Finding) -> str:
    """Return the words that lead from a finding to another method's different verdict."""
    effect = other.effect
    assert effect is not None
    method = METHODS_BY_NAME[effect.method].description + condition_clause(effect)
    if effect.flags:
        method += f" (warning: {plain_words(effect.flags)})"
    main_condition = finding.effect.condition if finding.effect else ""
    if main_condition and effect.condition and effect.condition != main_condition:
        return f"Under another condition, {method}:"
    verb = "does tell" if finding.verdict == CANNOT_TELL else "disagrees"
    return f"Another method {verb}, {method}."


def _describe_ends(contrast: Contrast, finding: Finding) -> str:
    """Say how far each end of a U-curve lies above the models between them."""
    curve = finding.curve
    assert curve is not None

    def size_of(end: Effect) -> str:
        return "not known" if end.size is None else format_size(end, sign=1, show_plus=True)

    return (
        f"Against {', '.join(curve.middle_models)}, the {curve.weakest.measure.name} in "
        f"{contrast.first} is {size_of(curve.weakest)} for the weakest, {curve.weakest_model}, and "
        f"{size_of(curve.strongest)} for the strongest, {curve.strongest_model}."
    )


def _absolute_size(effect: Effect) -> float:
    assert effect.difference is not None
    return abs(effect.difference.value)


def _explain_doubt(effect: Effect) -> list[str]:
    """Say why an effect got no verdict although its interval excludes 0. Return [] if it holds 0.

    Its adjusted p-value may not be significant, it may come from the weights of its prompts, or
    unreadable replies and failed calls could account for it.
    """
    assert effect.difference is not None
    if effect.suggestion == COMPARE_BY_PROMPT:
        return [
            "That is mostly because the two sides vary their answers on different prompts, and a "
            "prompt with little variety weighs more in an overlap."
        ]
    if effect.difference.low <= 0 <= effect.difference.high:
        return []
    if may_be_chance(effect):
        adjusted = f"adjusted p {effect.p_adjusted:.2g}"
        return [f"Among so many comparisons, that may be chance ({adjusted})."]
    return ["The unusable replies could explain that."]
