"""A study's `min_effect`: for each measure, the smallest difference that matters.

Its keys are the measures that a finding can rest on, under their names in the `effects` table.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import PlainValidator

from pipeline.config.fields import FieldError, suggestion
from pipeline.study.file.measure import is_judge_measure
from storage.catalog import SHARE_OF, ScenarioRecord

_SHARE = "share"  # the unit of a measure that lies between 0 and 1
_ANSWER_UNITS = "the answer's own units"
# The measures that any study may name. To allow another, add it here with its unit.
_UNIT_BY_MEASURE = {
    "overlap": _SHARE,
    "kl": "nats",
    "hit_rate": _SHARE,
    "match_rate": _SHARE,
    "fit": _SHARE,
    "mean": _ANSWER_UNITS,
    "median": _ANSWER_UNITS,
    "self_agreement": _SHARE,
    "entropy": "nats",
    "payoff": "the game's own units",
}


def has_measure(measure: str, scenarios: Iterable[ScenarioRecord]) -> bool:
    """Return False for the share of an answer that none of these scenarios lists or measures."""
    return not measure.startswith(SHARE_OF) or measure in _share_names(scenarios)


def check_shares(min_effect: Mapping[str, float], scenarios: Sequence[ScenarioRecord]) -> None:
    """Raise FieldError if `min_effect` has the share of an answer that no scenario has."""
    for measure in min_effect:
        if not has_measure(measure, scenarios):
            shares = _share_names(scenarios)
            fix = suggestion(measure, shares) if shares else "remove it, or list that option"
            option = measure.removeprefix(SHARE_OF)
            raise FieldError(
                ("min_effect", measure), f"no scenario has the option `{option}`; {fix}"
            )


def _share_names(scenarios: Iterable[ScenarioRecord]) -> list[str]:
    """Return the measures of these scenarios that are the share of one answer."""
    names = []
    for scenario in scenarios:
        names += [SHARE_OF + option for option in scenario.options]
        if scenario.measure and scenario.measure.startswith(SHARE_OF):
            names.append(scenario.measure)
    return list(dict.fromkeys(names))


def _validate(given: Any) -> dict[str, float]:
    """Return the values by measure, less any that is left blank. `check_shares` checks the rest."""
    if not isinstance(given, Mapping):
        raise ValueError("expected a number for each measure, such as {overlap: 0.05}")
    values = {}
    for key, value in given.items():
        measure = str(key)
        unit = _unit_of(measure)
        if value is not None:
            values[measure] = _parse_value(measure, value, unit)
    return values


def _unit_of(measure: str) -> str:
    """Return a measure's unit, or raise FieldError if there is no such measure."""
    if measure.startswith(SHARE_OF) or is_judge_measure(measure):
        return _SHARE
    if measure in _UNIT_BY_MEASURE:
        return _UNIT_BY_MEASURE[measure]
    if measure.rstrip("%").isdigit():
        # YAML reads {overlap: 0,05} as an overlap of 0, and a second key.
        raise FieldError(measure, "a comma begins another key; write a decimal point, as in 0.05")
    fix = suggestion(measure, [*_UNIT_BY_MEASURE, f"{SHARE_OF}<option>", "<judge>: <option>"])
    raise FieldError(measure, f"no finding rests on this measure; {fix}")


def _parse_value(measure: str, value: Any, unit: str) -> float:
    """Return a measure's value as a number, or raise FieldError. A share may be a percentage."""
    text = str(value).strip()
    is_percentage = text.endswith("%")
    if is_percentage and unit != _SHARE:
        raise FieldError(measure, f"it is in {unit}, not percent; write a number such as 0.05")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise FieldError(measure, f"expected a number of 0 or more such as 0.05, not {text[:40]!r}")
    if is_percentage:
        number /= 100
    if unit == _SHARE and number >= 1:
        raise FieldError(measure, "a share must be under 1; for 5 points write 0.05 or 5%")
    return number


MinEffects = Annotated[
    dict[str, float], PlainValidator(_validate, json_schema_input_type=dict[str, str | None])
]
