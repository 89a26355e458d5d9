"""The exact method's arithmetic: from the probabilities of spellings to those of options."""

import math
from collections.abc import Sequence

from pipeline.backends.failure import Failure, Kind

Tokens = tuple[int, ...]

_LEADS_STRAIGHT_IN = tuple("$£€¥([{<#=*\"'")


def spellings(options: Sequence[str], prefix: str, kind: str = "choice") -> list[tuple[int, str]]:
    """Each text that may follow the prefix, with its option's position."""
    spaces = [" " if prefix and not prefix[-1].isspace() else ""]
    if kind != "choice" and prefix.endswith(_LEADS_STRAIGHT_IN):
        spaces.append("")
    return [
        (position, space + spelling)
        for position, option in enumerate(options)
        for space in spaces
        for spelling in dict.fromkeys(_ways_to_write(option, kind))
    ]


def _ways_to_write(option: str, kind: str) -> list[str]:
    if kind == "cell":
        spaced = option.replace(",", ", ")
        return [option, spaced, f"({option}", f"({spaced}"]
    if kind == "number":
        return [option, f"{int(option):,}"]
    return [option, option[0].upper() + option[1:]]


def owners_of(endings: Sequence[tuple[int, Tokens]], options: Sequence[str]) -> dict[Tokens, int]:
    owners: dict[Tokens, int] = {}
    for position, ending in endings:
        if owners.setdefault(ending, position) != position:
            raise Failure(
                Kind.REFUSED, f"the tokeniser cannot tell `{options[position]}` from another"
            )
    return owners


def option_totals(owners: dict[Tokens, int], logs: Sequence[float]) -> list[float]:
    """`logs` has each ending's log-probability. Not normalised: their sum is the option mass."""
    totals = [0.0] * (max(owners.values()) + 1)
    for ending, probability in zip(owners, map(math.exp, logs), strict=True):
        totals[owners[ending]] += probability
        # "mint chip" is counted in "mint" too, so it comes off the nearest option that begins it.
        starts = (ending[:length] for length in range(len(ending) - 1, 0, -1))
        if shorter := next((start for start in starts if start in owners), None):
            totals[owners[shorter]] -= probability
    return [max(total, 0.0) for total in totals]
