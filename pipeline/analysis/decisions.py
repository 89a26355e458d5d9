"""The rules of a finding: which method it rests on, and what an effect's interval lets it say.

A finding answers whether the first side of a comparison is ahead of the second. Its verdict is
`yes`, `opposite` (the second is ahead), `no` (the difference is too small to matter), or `cannot
tell`. docs/appendix/formulas.md states these rules for users.

An effect is the mean difference between the two sides. A cell is one model, scenario and variant. A
method is a source of data, such as sampled replies or token probabilities. A condition is the
temperature and thinking setting that answers were given under. A U-curve is the claim that the
weakest and the strongest model both cooperate more in a game than those between them. An unlabelled
attempt is a reply or a failed call whose answer is not known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.analysis.effects import Effect
from pipeline.analysis.results import CellResult
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.statistics.clustered_mean import LIKE_THESE
from pipeline.analysis.verdict import CANNOT_TELL, SIGNIFICANCE

YES = "yes"
OPPOSITE = "opposite"
NO = "no"
SWAPPED_VERDICTS = {YES: OPPOSITE, OPPOSITE: YES}  # those that change if the sides change places


class CurveEnds(NamedTuple):
    """How far the weakest and the strongest model each lie above the mean of those between."""

    weakest_model: str
    weakest: Effect
    strongest_model: str
    strongest: Effect
    middle_models: list[str]


@dataclass(frozen=True)
class Finding:
    """A verdict, and the effect that it rests on."""

    verdict: str
    effect: Effect | None = None  # None if there was nothing to compare
    suggestion: str | None = None  # what would settle it, if the verdict is `cannot tell`
    curve: CurveEnds | None = None  # only for a U-curve
    verdict_fixed: str = CANNOT_TELL  # with the prompts held fixed
    # By model, the effects that are sure, if some of them favour each side.
    disagreeing_models: Mapping[str, Effect] | None = None

    @property
    def is_settled_only_on_its_prompts(self) -> bool:
        """Whether it has a verdict with the prompts held fixed, and none for others like them."""
        return self.verdict == CANNOT_TELL and self.verdict_fixed != CANNOT_TELL

    @property
    def sized_effect(self) -> Effect | None:
        """The effect, if it has a difference to report."""
        if self.effect is None or self.effect.size is None:
            return None
        return self.effect


def choose_method(named: str | None, compared: Mapping[str, Sequence[Sequence[CellResult]]]) -> str:
    """Return the method that the study names, or else the least noisy one that most models have.

    `compared` has, for each method, the groups of cells that it would compare, such as pairs. A
    group counts for the model of its first cell. A method does not qualify if it would replace the
    samples of a whole group by scores made under another condition.
    """
    if named:
        return named
    model_counts = dict.fromkeys(METHODS_BY_NAME, 0)
    for method, groups in compared.items():
        if not any(_replaces_samples(group) for group in groups):
            model_counts[method] = len({group[0].key.model for group in groups})
    most_models = max(model_counts.values())
    candidates = [method for method, count in model_counts.items() if count == most_models]
    return min(candidates, key=lambda method: METHODS_BY_NAME[method].noise_rank)


def _replaces_samples(cells: Sequence[CellResult]) -> bool:
    """Return whether all these cells have samples, and any was scored under a different condition."""
    if any(cell.sampled_under is None for cell in cells):
        return False
    return any(cell.sampled_under != cell.condition for cell in cells)


def judge_effect(effect: Effect) -> Finding:
    """Return the finding that one effect gives, in both of its scopes."""
    verdict = _verdict(effect)
    suggestion = effect.suggestion if verdict == CANNOT_TELL else None
    return Finding(verdict, effect, suggestion, verdict_fixed=_verdict(on_fixed_prompts(effect)))


def _verdict(effect: Effect) -> str:
    if effect.size is not None:
        if is_negligible(effect):
            return NO
        if is_sure(effect):
            return YES if is_first_ahead(effect) else OPPOSITE
    return CANNOT_TELL


def on_fixed_prompts(effect: Effect) -> Effect:
    """Return the effect with its prompts held fixed. That is itself, unless it generalises."""
    if effect.scope == LIKE_THESE and effect.fixed is not None:
        return effect.fixed
    return effect


def is_first_ahead(effect: Effect) -> bool:
    """Return whether an effect's difference favours the first side."""
    assert effect.difference is not None
    return effect.difference.value * effect.measure.sign > 0


def disagreeing_models(by_model: Mapping[str, Effect]) -> dict[str, Effect] | None:
    """Return the models' effects that are sure and may matter, if some favour each side, or else None."""
    sure = {
        model: effect for model, effect in by_model.items() if _verdict(effect) in (YES, OPPOSITE)
    }
    directions = {is_first_ahead(effect) for effect in sure.values()}
    return sure if len(directions) > 1 else None


def judge_curve(ends: Sequence[Effect]) -> str:
    """Return the verdict on a U-curve, given how far each of its two ends lies above the middle.

    It is `yes` if both are surely above, `opposite` if both are surely below, and `no` if either is
    surely not above by enough to matter.
    """
    sure_differences = []
    for end in ends:
        if end.size is not None and is_sure(end) and not is_negligible(end):
            sure_differences.append(end.size.value)
    if len(sure_differences) == len(ends):
        if min(sure_differences) > 0:
            return YES
        if max(sure_differences) < 0:
            return OPPOSITE
    for end in ends:
        if end.size is not None and _widest_interval(end)[1] < end.min_effect:
            return NO
    return CANNOT_TELL


def is_negligible(effect: Effect) -> bool:
    """Return whether an effect is surely too small to matter, in either direction."""
    low, high = _widest_interval(effect)
    return low > -effect.min_effect and high < effect.min_effect


def is_sure(effect: Effect) -> bool:
    """Return whether an effect's interval excludes 0, and its p-value is significant.

    A difference that comes mostly from which prompts weigh most is never sure.
    """
    low, high = _widest_interval(effect)
    return (low > 0 or high < 0) and not may_be_chance(effect) and not effect.is_mostly_reweighting


def may_be_chance(effect: Effect) -> bool:
    """Return whether an effect's p-value, adjusted if it has been, is not significant.

    An exact score on given prompts has no error, and so no p-value. It is never chance.
    """
    p_value = effect.p_value if effect.p_adjusted is None else effect.p_adjusted
    return p_value is not None and p_value > SIGNIFICANCE


def _widest_interval(effect: Effect) -> tuple[float, float]:
    """Return an effect's interval, widened by all that its unlabelled attempts could hide."""
    assert effect.difference is not None
    down, up = effect.unlabelled_margins
    return effect.difference.low - down, effect.difference.high + up
