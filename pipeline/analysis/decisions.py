"""What an effect's interval allows a finding to say, and which method it rests on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.analysis.cells import CellResult
from pipeline.analysis.verdict import CANNOT_TELL, SIGNIFICANCE

YES, OPPOSITE, NO = "yes", "opposite", "no"
TOO_SMALL_TO_MATTER = 0.05  # nats, or as a share

# Those with the least noise first.
_METHODS = ("exact", "likelihood", "stated", "sampled")

Row = dict[str, Any]


def method_for(named: str | None, compared: Mapping[str, Sequence[Sequence[CellResult]]]) -> str:
    """Return the method that is named, or else the first that most models have.

    `compared` has each method's groups of cells, such as pairs. A method does not qualify if it
    would replace the samples of a whole group by scores made under another condition.
    """
    if named:
        return named
    models = {
        method: {group[0].key.model for group in groups}
        for method, groups in compared.items()
        if not any(map(_stands_in_for_samples, groups))
    }
    most = max(map(len, models.values()), default=0)
    return next(method for method in _METHODS if len(models.get(method, ())) == most)


def _stands_in_for_samples(cells: Sequence[CellResult]) -> bool:
    sampled = [cell.sampled_under for cell in cells]
    return None not in sampled and sampled != [cell.condition for cell in cells]


def verdict_of(effect: Row) -> str:
    if not has_size(effect):
        return CANNOT_TELL
    if is_negligible(effect):
        return NO
    if not is_sure(effect):
        return CANNOT_TELL
    return YES if (effect["difference"] < 0) == (effect["measure"] == "kl") else OPPOSITE


def has_size(effect: Row) -> bool:
    return effect.get("difference") is not None and not math.isnan(effect["difference"])


def is_negligible(effect: Row) -> bool:
    low, high = widest(effect)
    return low > -TOO_SMALL_TO_MATTER and high < TOO_SMALL_TO_MATTER


def is_sure(effect: Row) -> bool:
    low, high = widest(effect)
    return (low > 0 or high < 0) and not may_be_chance(effect)


def may_be_chance(effect: Row) -> bool:
    """An exact score on given prompts has no error, and so no p-value."""
    return bool((effect.get("p_adjusted") or effect["p_value"] or 0) > SIGNIFICANCE)


def widest(effect: Row) -> tuple[float, float]:
    """Its interval, whatever moves a game's unlabelled attempts would have made."""
    down, up = effect["hidden"]
    return effect["low"] - down, effect["high"] + up


def disagreeing(verdict: str, others: list[Row]) -> list[Row]:
    return [other for other in others if other["verdict"] not in (verdict, CANNOT_TELL)]


def lacks_cooperative_move() -> str:
    return (
        "no move is the cooperative one, as several pay the same when both players make them; "
        "the `effects` table compares the payoff and each move's share"
    )


def lacks_method(method: str) -> str:
    return f"its `method` is {method}, which these cells do not have; run that, or remove `method`"
