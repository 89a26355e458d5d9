"""The phrases that a finding's sentences are made of: an effect's size, and what it rests on.

An effect is the mean difference between two models, scenarios or variants, which a contrast names.
A cell is one model, scenario and variant. A method is a source of data, such as sampled replies or
token probabilities. A condition is the temperature and thinking setting that answers were given under.
"""

import math
from typing import NamedTuple

from pipeline.analysis.effects import Effect
from pipeline.analysis.measures import OVERLAP, Scale
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.statistics.clustered_mean import FEWEST_TO_GENERALISE, LIKE_THESE
from pipeline.analysis.trust import flags_that_matter, plain_words
from pipeline.text import counted
from storage.catalog import U_CURVE, Contrast

_MOST_NAMES_LISTED = 2  # of the models or scenarios that an effect covers; more are only counted
_LONGEST_LIST = 5


def format_size(effect: Effect, sign: int, show_plus: bool = False) -> str:
    """Format an effect's difference times `sign`, with its unit and its interval if it has one."""
    value, low, high, digits = _scaled_difference(effect, sign)
    plus = "+" if show_plus else ""
    text = with_unit(f"{value:{plus}z,.{digits}f}", effect)
    if effect.measure is OVERLAP:
        text += " of overlap"
    if high > low:
        text += f" ({format_interval(effect, sign)})"
    return text


def format_interval(effect: Effect, sign: int) -> str:
    _, low, high, digits = _scaled_difference(effect, sign)
    return f"95% interval {low:z,.{digits}f} to {high:z,.{digits}f}"


def format_value(effect: Effect, value: float) -> str:
    """Format one side's own value of an effect's measure. Chance can put an overlap above 100%."""
    if not effect.measure.is_share:
        *_, digits = _scaled_difference(effect, sign=1)
        return with_unit(f"{value:z,.{digits}f}", effect)
    return f"100% (estimated at {value:.0%})" if round(value, 2) > 1 else f"{value:z.0%}"


def with_unit(amount: str, effect: Effect) -> str:
    """Put the unit of an effect's difference after an amount. An answer's own unit is not known."""
    unit = {Scale.SHARE: " percentage points", Scale.NATS: " nats", Scale.OTHER: ""}
    return amount + unit[effect.measure.scale]


class Basis(NamedTuple):
    """What an effect rests on. Each field is a sentence, or is empty if there is nothing to say."""

    data: str = ""
    condition: str = ""
    scope: str = ""
    left_out: str = ""
    warnings: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self))


def describe_basis(contrast: Contrast, effect: Effect) -> Basis:
    """Say what an effect rests on, what it generalises to, and what it leaves out."""
    method = METHODS_BY_NAME[effect.method].description
    if effect.measure.judge is not None:
        method = "by counting the labels that a judging model gave"
    prompts = counted(effect.wordings, "wording")
    if effect.items > 1:
        prompts += f" and {effect.items:,} items"
    data = f"It was measured {method}, on {prompts}{_coverage_clause(contrast, effect)}"
    if effect.source:
        data += f", with replies imported from {effect.source}"
    warnings = plain_words(flags_that_matter(effect.flags, effect.measure.name) or "")
    return Basis(
        data=f"{data}.",
        condition=f"The answers were given {effect.condition}." if effect.condition else "",
        scope=_describe_scope(effect),
        left_out=_describe_left_out(contrast, effect),
        warnings=f"Some of the scores carry a warning: {warnings}." if warnings else "",
    )


def _describe_scope(effect: Effect) -> str:
    if effect.scope != LIKE_THESE:
        reason = "they are too few to generalise from"
        if _is_dominated(effect):
            reason = "a few with little variety in their answers outweigh the rest"
        return f"The interval holds only for the prompts that were asked, since {reason}."
    text = "The interval allows for other prompts like these"
    if effect.fixed_scenarios:
        text += f", except in {list_names(effect.fixed_scenarios)}, where too few were asked"
    return f"{text}."


def _describe_left_out(contrast: Contrast, effect: Effect) -> str:
    left_out = []
    if effect.left_out:
        unit = "models" if contrast.kind == U_CURVE else "comparisons"
        left_out.append(f"{effect.left_out:,} of {effect.left_out + (effect.cells or 0):,} {unit}")
    if effect.prompts_left_out:
        left_out.append(counted(effect.prompts_left_out, "single prompt"))
    if not left_out:
        return ""
    return f"It leaves out {' and '.join(left_out)}, where a score is missing or unreliable."


def condition_clause(effect: Effect) -> str:
    """Return a clause such as ", at temperature 1 with thinking off", or "" if that is unknown."""
    return f", {effect.condition}" if effect.condition else ""


def list_names(names: list[str]) -> str:
    """Return names as "a, b and c". A long list ends with how many more there are."""
    listed = names[:_LONGEST_LIST]
    if len(names) > len(listed):
        listed.append(f"{len(names) - len(listed):,} more")
    *others, last = listed
    return f"{', '.join(others)} and {last}" if others else last


def these_prompts(effect: Effect) -> str:
    """Return a phrase such as "these 8 wordings", which names the prompts that an effect is on."""
    if effect.wordings > 1 and effect.items > 1:
        return "these wordings and items"
    if effect.items > 1:
        return f"these {effect.items:,} items"
    return f"these {effect.wordings:,} wordings"


def _scaled_difference(effect: Effect, sign: int) -> tuple[float, float, float, int]:
    """Return the difference and its bounds times `sign`, in the unit shown, and how many decimals."""
    assert effect.difference is not None
    factor, digits = (100, 0) if effect.measure.is_share else (1, 2)
    value, *ends = (sign * factor * number for number in effect.difference)
    low, high = sorted(ends)
    largest = max(abs(low), abs(high))
    if effect.measure.scale is Scale.OTHER:  # it may be of any size, and gets three digits
        digits = max(0, 2 - math.floor(math.log10(largest))) if 0 < largest < math.inf else 0
    elif min(abs(value), abs(low), abs(high)) < factor / 10:
        digits += 1  # so that a number near 0 is less likely to be rounded to 0
    return value, low, high, digits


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


def _is_dominated(effect: Effect) -> bool:
    """Return whether an effect has enough prompts to generalise from, but for their uneven weights."""
    return (effect.prompts or 0) >= FEWEST_TO_GENERALISE * (effect.cells or 1)
