"""Puts a finding into words: what was found, how large it is, and what would settle it.

A finding is a verdict on one effect, which is the mean difference between two models, scenarios or
variants. A U-curve is the claim that the weakest and the strongest model both cooperate more in a
game than those between them.

A contrast names the two things that are compared, and its `claim` is the study's own statement
about them. A cell is one model, scenario and variant. A method is a source of data, such as sampled
replies or token probabilities. A condition is the temperature and thinking setting that answers
were given under.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.analysis.decisions import NO, OPPOSITE, YES, Finding, may_be_chance
from pipeline.analysis.effects import Effect
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.statistics.clustered_mean import LIKE_THESE
from pipeline.analysis.verdict import CANNOT_TELL
from pipeline.text import counted
from storage.catalog import U_CURVE, Contrast

_ANSWERS = {YES: "yes", OPPOSITE: "no, the opposite", NO: "no", CANNOT_TELL: "cannot tell"}
_MOST_NAMES_LISTED = 2


@dataclass(frozen=True)
class ComparisonSentence:
    """Writes the text of a finding on two models, scenarios or variants."""

    contrast: Contrast
    is_about_another_model: bool = False  # the Mentalizer predicts a named model, not its copy

    def write(
        self,
        finding: Finding,
        by_other_methods: Sequence[Finding] = (),
        on_other_measures: Sequence[Finding] = (),
    ) -> str:
        """Return the whole text. It ends with the other findings that are worth a mention.

        `by_other_methods` are those that reach a different verdict on the same measure.
        `on_other_measures` are sure findings in other kinds of scenario.
        """
        claim, effect = self.contrast.claim, finding.sized_effect
        parts = [_answer_claim(claim, finding)] if claim else []
        if effect is not None:
            parts.append(self._outcome(finding))
            if finding.verdict == CANNOT_TELL:
                parts += _explain_doubt(effect)
            parts.append(_basis(self.contrast, effect))
        elif finding.effect is not None and not claim:
            parts.append(self._outcome(finding))
        parts += _suggestion(finding)
        for other in by_other_methods:
            parts += [_introduce_other_method(finding, other), self._outcome(other)]
        for other in on_other_measures:
            assert other.effect is not None
            parts += ["Apart from that:", self._outcome(other), _basis(self.contrast, other.effect)]
        return " ".join(parts)

    def _outcome(self, finding: Finding) -> str:
        """Say which side is ahead and by how much. That side is named first."""
        effect = finding.effect
        assert effect is not None
        leader, other = self.contrast.first, self.contrast.second
        if effect.size is None:
            return f"Cannot tell whether {self._is_ahead(effect, leader, other)}."

        sign = effect.measure.sign  # turns the difference into the leader's lead
        if effect.size.value * sign < 0:
            leader, other, sign = other, leader, -sign
        statement = self._is_ahead(effect, leader, other)
        size = _format_size(effect, sign)
        if finding.verdict == CANNOT_TELL:
            if self.contrast.claim:
                return f"It seems that {statement}, by {size}."
            return f"Cannot tell whether {statement}: it seems so by {size}."
        if finding.verdict == NO:
            if effect.size.value == 0:
                return f"There is no sign that {statement}: the difference is {size}."
            return f"There is next to no difference: {statement} by only {size}."
        if self.contrast.kind != "model":  # a model's name keeps its case
            statement = statement[0].upper() + statement[1:]
        return f"{statement}, by {size}."

    def _is_ahead(self, effect: Effect, leader: str, other: str) -> str:
        """Return a clause such as "a model predicts its copy better under tim than under default"."""
        target = "the Actor" if self.is_about_another_model else "its copy"
        action = effect.measure.describe_lead(target)
        if self.contrast.kind == "model":
            return f"{leader} {action} than {other}"
        preposition = "in" if self.contrast.kind == "scenario" else "under"
        return f"a model {action} {preposition} {leader} than {preposition} {other}"


def u_curve_sentence(
    contrast: Contrast, finding: Finding, by_other_methods: Sequence[Finding]
) -> str:
    """Return the text of a finding on a U-curve, which ends with other methods that disagree."""
    default_claim = f"The weakest and the strongest models cooperate most in {contrast.first}"
    parts = [_answer_claim(contrast.claim or default_claim, finding)]
    if finding.sized_effect is not None:
        parts += [_describe_ends(contrast, finding), _basis(contrast, finding.sized_effect)]
    parts += _suggestion(finding)
    for other in by_other_methods:
        parts += [_introduce_other_method(finding, other), _describe_ends(contrast, other)]
    return " ".join(parts)


def _answer_claim(claim: str, finding: Finding) -> str:
    return f"{claim.rstrip('.?')}: {_ANSWERS[finding.verdict]}."


def _suggestion(finding: Finding) -> list[str]:
    """Return the sentence that says what would settle a finding, or no sentence."""
    return [f"To settle it: {finding.suggestion}."] if finding.suggestion else []


def _introduce_other_method(finding: Finding, other: Finding) -> str:
    """Return the words that lead from a finding to another method's different verdict."""
    effect = other.effect
    assert effect is not None
    method = METHODS_BY_NAME[effect.method].description + _condition_clause(effect)
    if effect.flags:
        method += f" (flagged: {effect.flags})"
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
        return "not known" if end.size is None else _format_size(end, sign=1, show_plus=True)

    return (
        f"Against {', '.join(curve.middle_models)}, the {curve.weakest.measure.name} in "
        f"{contrast.first} is {size_of(curve.weakest)} for the weakest, {curve.weakest_model}, and "
        f"{size_of(curve.strongest)} for the strongest, {curve.strongest_model}."
    )


def _format_size(effect: Effect, sign: int, show_plus: bool = False) -> str:
    """Format an effect's difference times `sign`, with its unit and its interval if it has one."""
    assert effect.difference is not None
    if effect.measure.is_share:
        factor, digits, unit = 100, 0, "percentage points"
    else:
        factor, digits, unit = 1, 2, "nats"
    value, *ends = (sign * factor * number for number in effect.difference)
    low, high = sorted(ends)
    if min(abs(value), abs(low), abs(high)) < factor / 10:
        digits += 1  # so that a number near 0 is less likely to be rounded to 0
    plus = "+" if show_plus else ""
    text = f"{value:{plus}z.{digits}f} {unit}"
    if high > low:
        text += f" (95% interval {low:z.{digits}f} to {high:z.{digits}f})"
    return text


def _explain_doubt(effect: Effect) -> list[str]:
    """Say why an effect got no verdict although its interval excludes 0. Return [] if it holds 0.

    Either its adjusted p-value is not significant, or a game's unreadable replies and failed calls
    could account for the difference.
    """
    assert effect.difference is not None
    if effect.difference.low <= 0 <= effect.difference.high:
        return []
    if may_be_chance(effect):
        adjusted = f"adjusted p {effect.p_adjusted:.2g}"
        return [f"Among so many comparisons that may be chance ({adjusted})."]
    return ["The attempts that gave no answer could explain that."]


def _basis(contrast: Contrast, effect: Effect) -> str:
    """Say what an effect rests on, what it generalises to, and what it leaves out."""
    method = METHODS_BY_NAME[effect.method].description
    prompts = counted(effect.prompts or 0, "prompt")
    scope = "other prompts like these" if effect.scope == LIKE_THESE else "only these prompts"
    text = f"That is {method}, on {prompts}{_coverage_clause(contrast, effect)}"
    text += f"{_condition_clause(effect)}, and speaks for {scope}"

    left_out = []
    if effect.left_out:
        unit = "models" if contrast.kind == U_CURVE else "pairs of cells"
        left_out.append(f"{effect.left_out:,} of {effect.left_out + (effect.cells or 0):,} {unit}")
    if effect.prompts_left_out:
        left_out.append(counted(effect.prompts_left_out, "more prompt"))
    if left_out:
        text += f"; it leaves out {' and '.join(left_out)}"
    if effect.flags:
        text += f"; some of its cells are flagged ({effect.flags})"
    if effect.source:
        text += f"; it uses replies imported from {effect.source}"
    return f"{text}."


def _condition_clause(effect: Effect) -> str:
    """Return a clause such as ", at temperature 1 with thinking off", or "" if that is unknown."""
    return f", {effect.condition}" if effect.condition else ""


def _coverage_clause(contrast: Contrast, effect: Effect) -> str:
    """Name the scenarios and models that an effect is a mean over, as in " of grid for 3 models"."""
    text = ""
    if contrast.kind not in ("scenario", U_CURVE):
        text += f" of {_list_or_count(effect.scenarios, 'scenarios')}"
    if contrast.kind not in ("model", U_CURVE):
        text += f" for {_list_or_count(effect.models, 'models')}"
    return text


def _list_or_count(names: list[str], plural: str) -> str:
    return " and ".join(names) if len(names) <= _MOST_NAMES_LISTED else f"{len(names):,} {plural}"
