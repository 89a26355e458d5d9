"""A study's `min_effect`: for each measure, the smallest difference that matters.

Its keys are the measures that a finding can rest on, under their names in the `effects` table. A
game is a scenario with `payoffs`, and its options are its moves.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from pipeline.config.fields import FieldError, suggestion

SHARE_OF = "share of "  # followed by a move, this is the name of a measure
_SHARE = "share"  # the unit of a measure that lies between 0 and 1
# The measures that any study may name. To allow another, add it here with its unit.
_UNIT_BY_MEASURE = {"overlap": _SHARE, "kl": "nats", "match_rate": _SHARE, "fit": _SHARE}


def measure_names(payoffs: Iterable[Mapping[str, Any] | None]) -> list[str]:
    """Return the keys that `min_effect` may have, given the `payoffs` of each scenario."""
    moves = dict.fromkeys(move for table in payoffs for move in table or {})
    return [*_UNIT_BY_MEASURE, *(SHARE_OF + move for move in moves)]


def check_moves(
    min_effect: Mapping[str, float], payoffs: Iterable[Mapping[str, Any] | None]
) -> None:
    """Raise FieldError if `min_effect` has the share of a move that none of these `payoffs` has."""
    known = measure_names(payoffs)
    shares = [name for name in known if name.startswith(SHARE_OF)]
    for measure in min_effect:
        if measure not in known:
            move = measure.removeprefix(SHARE_OF)
            fix = suggestion(measure, shares) if shares else "remove it, or add a game"
            raise FieldError(("min_effect", measure), f"no game has the move `{move}`; {fix}")


def _validate(given: Any) -> dict[str, float]:
    """Return the values by measure, less any that is left blank. `check_moves` checks the rest."""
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
    if measure.startswith(SHARE_OF):
        return _SHARE
    if measure in _UNIT_BY_MEASURE:
        return _UNIT_BY_MEASURE[measure]
    if measure.rstrip("%").isdigit():
        # YAML reads {overlap: 0,05} as an overlap of 0, and a second key.
        raise FieldError(measure, "a comma begins another key; write a decimal point, as in 0.05")
    fix = suggestion(measure, [*_UNIT_BY_MEASURE, f"{SHARE_OF}<move>"])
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


MinEffects = Annotated[dict[str, float], PlainValidator(_validate)]
