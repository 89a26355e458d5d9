"""A scenario's `measure`: the name of the number that its findings rest on.

The names are those of the `effects` table. A judge's measure is its name and one of its options, as
in `random: yes`. Only the whole study knows the judges, so it checks those.
"""

from collections.abc import Sequence

from pipeline.config.fields import FieldError, normalize_name, suggestion
from pipeline.reading.corrections import wanted_label
from pipeline.reading.reader import ReplyReader
from storage.catalog import SHARE_OF, ScenarioRecord

JUDGE_SEPARATOR = ": "  # between a judge's name and its option

_OF_NUMBERS = ("mean", "median")
_OF_ONE_ROLE = ("self_agreement", "entropy")
_OF_GUESSES = ("overlap", "kl", "hit_rate")
_OF_A_REFERENCE = ("overlap", "kl")


def is_judge_measure(name: str) -> bool:
    """Return whether a measure's name has the form of a judge's."""
    return JUDGE_SEPARATOR in name and not name.startswith(SHARE_OF)


def standard_measure_name(typed: str, scenario: ScenarioRecord, roles: Sequence[str]) -> str:
    """Return the measure's name as the tables spell it. Raise FieldError if the scenario lacks it."""
    typed = " ".join(typed.split())
    if typed.lower().startswith(SHARE_OF) and scenario.answer != "code":
        return SHARE_OF + _label_of(typed[len(SHARE_OF) :], scenario)
    if is_judge_measure(typed):
        return typed
    name = normalize_name(typed).replace("-", "_").replace(" ", "_")
    known = _plain_names(scenario, roles)
    if name in known:
        return name
    if name in _OF_NUMBERS:
        raise FieldError("measure", f"only `answer: number` has a {name}; change either")
    if name in _OF_GUESSES:
        problem = f"`{name}` compares two roles; add a `mentalizer`, or choose another measure"
        raise FieldError("measure", problem)
    fix = suggestion(name, [*known, f"{SHARE_OF}<answer>", "<judge>: <option>"])
    raise FieldError("measure", f"this scenario has no measure `{typed:.80}`; {fix}")


def _plain_names(scenario: ScenarioRecord, roles: Sequence[str]) -> list[str]:
    """Return the scenario's measures, apart from the shares of answers and of judges' options."""
    if scenario.answer == "code":
        return ["fit"]
    names = [*_OF_NUMBERS, *_OF_ONE_ROLE] if scenario.answer == "number" else [*_OF_ONE_ROLE]
    if scenario.payoffs is not None:
        names.append("payoff")
    elif scenario.reference is not None:
        names += _OF_A_REFERENCE
    elif "mentalizer" in roles:
        names += _OF_GUESSES
    return names


def _label_of(answer: str, scenario: ScenarioRecord) -> str:
    """Return the label that a reply with this answer would get."""
    if scenario.answer == "choice" and not scenario.options:  # each item has its own
        return answer
    result = ReplyReader(scenario).kind.label_from_user(answer)
    if result.label is None:
        is_listed = scenario.answer in ("choice", "number", "cell")
        wanted = wanted_label(scenario) if is_listed else "an answer as a reply would give it"
        raise FieldError("measure", f"`{answer:.80}` is {result.reason}; write {wanted:.300}")
    return result.label
