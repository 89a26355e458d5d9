"""The temperature and the thinking that a row's answers were given under."""

from collections.abc import Iterable
from typing import NamedTuple

from storage.schema import CellRecord

_MOST_NAMED = 3


class Condition(NamedTuple):
    """A field is None where it is not known, as for imported replies."""

    temperature: float | None = None
    thinks: bool | None = None
    truncation: str = ""  # top_p or top_k, if either leaves out part of the distribution


# The exact and likelihood methods always score the whole distribution of an immediate answer.
TOKEN_PROBABILITIES = Condition(temperature=1.0, thinks=False)


def sampled_condition(record: CellRecord, reasoned: int, replies: int) -> Condition:
    """Return a cell's condition, given how many of its replies show reasoning."""
    if record.imports:
        return Condition()
    sampling = record.settings.extra | record.settings.sampling
    limits = [f"top_p {sampling['top_p']}"] if sampling.get("top_p", 1) != 1 else []
    if sampling.get("top_k") not in (None, 0, -1):
        limits.append(f"top_k {sampling['top_k']}")
    # A switch that is the same for on and for off leaves thinking off.
    switch = record.settings.thinking
    is_switched_on = (
        not record.thinking_off and switch and switch != record.exact_context.get("model")
    )
    thinks = bool(is_switched_on) or 2 * reasoned > replies
    return Condition(sampling.get("temperature", 1.0), thinks, " and ".join(limits))


def describe(conditions: Iterable[Condition]) -> str:
    """Name what a mean over rows with these conditions was measured under, or return nothing."""
    known = {condition for condition in conditions if condition != Condition()}
    if not known:
        return ""
    temperatures = sorted({f"{condition.temperature}".removesuffix(".0") for condition in known})
    if len(temperatures) == 1:
        text = f"at temperature {temperatures[0]}"
    elif len(temperatures) <= _MOST_NAMED:
        text = f"at temperatures {' and '.join(temperatures)}"
    else:
        text = f"at {len(temperatures)} temperatures"
    if limits := {condition.truncation for condition in known} - {""}:
        everywhere = len({condition.truncation for condition in known}) == 1
        text += f" and {min(limits)}" if everywhere else ", in part with top_p or top_k,"
    thinking = {"on" if condition.thinks else "off" for condition in known}
    return f"{text} with thinking {' and '.join(sorted(thinking, reverse=True))}"
