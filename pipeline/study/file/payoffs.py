"""A game's `payoffs` and `players`: checking them, and putting them in the form that a store keeps.

Two players may have any number of options, and a payoff for each option against each. With `players`,
a game has two options, and each one's payoff depends on how many of the OTHER players take the first:

    payoffs: {send: {0: 1, 1-4: 0.5, else: 0}, hold: 0}
"""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.config.fields import FieldError, Number

MAX_PLAYERS = 1000
_ELSE = "else"
_COUNT_OR_RANGE = re.compile(r"(\d{1,9})(?:\s*[-–—]\s*(\d{1,9}))?")

Payoffs = dict[str, dict[str, float]]


def _one_number_for_all(row: Any) -> Any:
    if isinstance(row, list | tuple):
        raise ValueError("write one number, or keys with a payoff each, such as {0: 1, else: 0}")
    return row if isinstance(row, Mapping) else {_ELSE: row}


# What one option pays. A lone number is what it pays whatever the others do.
PayoffRow = Annotated[
    dict[str, Number],
    BeforeValidator(_one_number_for_all, json_schema_input_type=Number | dict[str, Number]),
]


def standard_payoffs(payoffs: Payoffs, options: Sequence[str], players: int | None) -> Payoffs:
    """Return the payoffs in one spelling for each game. Raise FieldError if they are not complete.

    For two players the inner keys are the other's option. For more, they are ranges such as "1-19"
    that cover every number of other players.
    """
    if players is None or (players == 2 and _is_keyed_by_options(payoffs, options)):
        return _checked_matrix(payoffs, options)
    if not 2 <= players <= MAX_PLAYERS:
        raise FieldError("players", f"a game has from 2 to {MAX_PLAYERS:,} players; change it")
    if len(options) != 2:
        problem = "it needs `answer: choice` with exactly two `options`; change those, or remove it"
        raise FieldError("players", problem)
    if set(payoffs) != set(options):
        problem = f"give one entry for `{options[0]:.80}` and one for `{options[1]:.80}`"
        raise FieldError("payoffs", problem)

    by_count = {
        move: _payoff_by_count(payoffs[move], move, options[0], players) for move in options
    }
    if players == 2:
        first, second = options
        return {move: {first: row[1], second: row[0]} for move, row in by_count.items()}
    return {move: _as_ranges(row) for move, row in by_count.items()}


def expand_ranges(row: Mapping[str, float]) -> list[float]:
    """Return what a row of standard payoffs pays for each number of other players, from 0 up."""
    by_count = {}
    for key, payoff in row.items():
        by_count.update(dict.fromkeys(_counts_in(key) or (), payoff))
    return [by_count[count] for count in range(len(by_count))]


def _is_keyed_by_options(payoffs: Payoffs, options: Sequence[str]) -> bool:
    """Return whether a row names an option of the other's. A number is always taken as a count."""
    keys = {key for row in payoffs.values() for key in row}
    return any(option in keys and _counts_in(option) is None for option in options)


def _checked_matrix(payoffs: Payoffs, options: Sequence[str]) -> Payoffs:
    """Return a two-player game's payoffs, once they are known to cover every pair of options."""
    moves = set(options)
    has_every_column = all(set(row) == moves for row in payoffs.values())
    if moves and set(payoffs) == moves and has_every_column:
        return payoffs
    problem = "give a payoff for each option against each option"
    other_keys = {key for row in payoffs.values() for key in row} - moves
    if any(key == _ELSE or _counts_in(key) is not None for key in other_keys):
        problem += ", or add `players` if the keys count other players"
    raise FieldError("payoffs", problem)


def _counts_in(key: str) -> range | None:
    """Return the numbers that a key such as "3" or "5-19" stands for, or None if it is neither."""
    match = _COUNT_OR_RANGE.fullmatch(key.strip())
    if match is None:
        return None
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _payoff_by_count(
    row: Mapping[str, float], move: str, first_option: str, players: int
) -> list[float]:
    """Return what one move pays for each number of other players who take the first option."""
    meaning = f"how many of the {players - 1:,} OTHER players take `{first_option:.80}`"
    key_by_count: dict[int, str] = {}
    else_key = None
    for key in row:
        field = ("payoffs", move, key)
        if key.strip().lower() == _ELSE:
            if else_key is not None:
                raise FieldError(field, "`else` is given twice; keep one")
            else_key = key
            continue
        counts = _counts_in(key)
        if counts is None:
            problem = f"a key is {meaning}; write a number, a range such as `0-{players - 1}`"
            raise FieldError(field, f"{problem}, or `else`")
        if not counts:
            raise FieldError(field, "write the lower number of a range first")
        if counts[-1] >= players:
            raise FieldError(field, f"a key is {meaning}; keep it from 0 to {players - 1}")
        for count in counts:
            if count in key_by_count:
                problem = f"{count} is also under `{key_by_count[count]}`; give it only one payoff"
                raise FieldError(field, problem)
            key_by_count[count] = key

    by_count = []
    for count in range(players):
        covering_key = key_by_count.get(count, else_key)
        if covering_key is None:
            problem = f"it has no payoff for {count}, as {meaning}; add that key, or `else`"
            raise FieldError(("payoffs", move), problem)
        by_count.append(row[covering_key])
    return by_count


def _as_ranges(by_count: Sequence[float]) -> dict[str, float]:
    """Return a row with one key for each run of equal payoffs."""
    row = {}
    first = 0
    for payoff, run in groupby(by_count):
        last = first + len(list(run)) - 1
        row[str(first) if first == last else f"{first}-{last}"] = payoff
        first = last + 1
    return row
