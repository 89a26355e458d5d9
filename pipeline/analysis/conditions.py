"""The condition that a cell's answers were given under: its temperature, and whether it thought.

Two scores are about the same behaviour only if their conditions are equal, so findings name theirs.

A cell is one model, scenario and variant. A model's thinking switch is the request fields that turn
its reasoning on or off.
"""

from collections.abc import Iterable
from typing import NamedTuple

from storage.catalog import CellRecord

_MOST_TEMPERATURES_NAMED = 3


class Condition(NamedTuple):
    """How answers were produced. A field is None where it is not known, as for imported replies."""

    temperature: float | None = None
    thinks: bool | None = None
    truncation: str = ""  # names top_p or top_k, if either leaves out part of the distribution
    # Set if the Mentalizer was sampled in another way. The other fields are then the Actor's.
    of_mentalizer: "Condition | None" = None


UNKNOWN_CONDITION = Condition()
# Token probabilities are always those of answering at once, at temperature 1, with no truncation.
TOKEN_PROBABILITIES = Condition(temperature=1.0, thinks=False)


def sampled_condition(record: CellRecord, replies_with_reasoning: int, replies: int) -> Condition:
    """Return the condition of a cell's samples.

    The model thinks if its thinking switch was sent, or if most of its replies show reasoning.
    """
    if record.imports:
        return UNKNOWN_CONDITION
    mostly_reasons = 2 * replies_with_reasoning > replies
    actor, *others = (_condition_of_role(record, role, mostly_reasons) for role in record.roles)
    return actor._replace(of_mentalizer=others[0]) if others and others != [actor] else actor


def _condition_of_role(record: CellRecord, role: str, mostly_reasons: bool) -> Condition:
    sampling = record.settings.extra | record.settings.for_role(role).sampling
    limits = []
    if sampling.get("top_p", 1) != 1:
        limits.append(f"top_p {sampling['top_p']}")
    if sampling.get("top_k") not in (None, 0, -1):  # each of these means no limit
        limits.append(f"top_k {sampling['top_k']}")

    # `exact_context["model"]` has the fields that turn thinking off. If the cell sent those very
    # fields as its switch, then thinking was off.
    switch = record.settings.thinking
    off_switch = record.exact_context.get("model")
    is_switched_on = not record.thinking_off and bool(switch) and switch != off_switch
    return Condition(
        temperature=sampling.get("temperature", 1.0),
        thinks=is_switched_on or mostly_reasons,
        truncation=" and ".join(limits),
    )


def describe_conditions(conditions: Iterable[Condition]) -> str:
    """Return a phrase such as "at temperature 1 with thinking off", or "" if none is known."""
    known = set(conditions) - {UNKNOWN_CONDITION}
    known |= {condition.of_mentalizer for condition in known if condition.of_mentalizer}
    if not known:
        return ""
    temperatures = sorted({f"{condition.temperature}".removesuffix(".0") for condition in known})
    if len(temperatures) == 1:
        text = f"at temperature {temperatures[0]}"
    elif len(temperatures) <= _MOST_TEMPERATURES_NAMED:
        text = f"at temperatures {' and '.join(temperatures)}"
    else:
        text = f"at {len(temperatures)} temperatures"

    truncations = {condition.truncation for condition in known}
    if len(truncations) > 1:
        text += ", in part with top_p or top_k,"
    elif truncations != {""}:
        text += f" and {truncations.pop()}"

    thinking = {"on" if condition.thinks else "off" for condition in known}
    return f"{text} with thinking {' and '.join(sorted(thinking, reverse=True))}"
