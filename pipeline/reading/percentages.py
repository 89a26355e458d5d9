"""A stated distribution: a percentage for each option, in lines, a table, JSON or prose.

Its label is a JSON object of shares that add up to 1.
"""

import json
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from pipeline.reading.choices import merged_options, spellings
from pipeline.reading.markup import lowered, plain
from pipeline.reading.outcome import EMPTY, NO_PERCENTAGES, TRUNCATED, WRONG_SUM, Outcome
from pipeline.reading.wording import any_of
from storage.schema import Reading

LEAST_SUM, MOST_SUM = 80, 120
_LAST_CHARACTERS = 40_000  # where a reply concludes
_REST = ""  # as an option: all that are not named

_AMOUNT = r"(?:\d{1,3}(?:[.,]\d{1,6})?|\.\d{1,6})"
_UNIT = r" ?(?:%|per ?cent\b)"
_PERCENT = rf"(?<![\w.])(?:(?P<low>{_AMOUNT})%?(?:[-–]| to ))?(?P<amount>{_AMOUNT}){_UNIT}"
_PLAIN = (
    r"(?<=[:=|]) ?\"?(?P<amount>\d{1,3}(?:\.\d{1,20})?|\.\d{1,20})(?![\w.]?\d|\w|/|\": ?[\d.\"])"
)
_OTHERS = (
    r"\b(?:(?:all |the ){0,2}(?:others?|remaining)(?: (?:two|three|four|\d(?![\d.%])|options?|answers?)){0,2}"
    r"|the rest|(?:any|every)thing else)\b"
)
_HEDGES = (
    r"about|around|roughly|approximately|approx\.?|maybe|perhaps|only|just|under|less than|an?"
)
_LIKELIHOOD = r"chance|probability|likelihood|percent(?:age)?|likely|share|of the time"
_SIGNS = r"""[\s:=|–—()\[\]{}*"'~≈<>→.-]"""
# All that may stand between an option and the number after it, or a number and the option after it.
_BINDS_BACK = re.compile(
    rf"""(?:{_SIGNS}|,(?= ?"| (?:at|with)\b)|\b(?:{_HEDGES}|{_LIKELIHOOD}|at|is|are|be|would"""
    r"|has|have|gets?|with|of|to|each|most|more|less|least|the|next|second|third|last|comes?|in|follows?|p|prob|value)\b)*+"
)
_BINDS_ON = re.compile(
    rf"(?:{_SIGNS}|\b(?:{_LIKELIHOOD}|each|of|for|on|to|that|it|it's|is|be|being|the|my|clone|they|will"
    r"|would|goes|(?:pick|say|choose|choosing|answer|give|giving)(?:s|ed|ing)?|chose|said)\b)*+"
)
_LISTS = re.compile(r"""[ "'*]*(?:[,/&]|,? ?and|,? ?or)[ "'*]*""")
_ENDS_A_SENTENCE = re.compile(r"[.!?;] ")


class _Token(NamedTuple):
    start: int
    end: int
    option: str | None
    amount: float | None


class Percentages:
    def __init__(self, scenario: Reading) -> None:
        self._merged = merged_options(scenario)
        self._options = spellings(scenario) | {
            lowered(plain(option)): option for option in scenario.options
        }
        self._filler = re.compile(any_of(word.lower() for word in scenario.filler))
        named = f"(?P<option>{any_of(self._options)})|(?P<others>{_OTHERS})"
        self._with_signs, self._without = (re.compile(f"{n}|{named}") for n in (_PERCENT, _PLAIN))

    def read(self, text: str, is_cut_off: bool = False, own_span: str | None = None) -> Outcome:
        if is_cut_off:  # its last list may be a draft, or lack lines
            return TRUNCATED
        if not text.strip():
            return EMPTY
        text = "\n".join(
            lowered(" ".join(plain(line).split())) for line in text[-_LAST_CHARACTERS:].splitlines()
        )
        text = re.sub(
            r'(?<=[,:{])\n(?= ?["\d])', " ", text.replace("’", "'")
        )  # JSON over many lines
        stated = {
            "percentages": self._last_list(text, self._with_signs),
            "plain numbers": self._last_list(text, self._without),
        }
        for rule, amounts in stated.items():
            total = sum(amounts.values())
            is_of_one = rule == "plain numbers" and LEAST_SUM <= round(100 * total, 6) <= MOST_SUM
            if is_of_one or LEAST_SUM <= round(total, 6) <= MOST_SUM:
                return Outcome(self._label(amounts, total), None, rule)
        return WRONG_SUM if any(stated.values()) else NO_PERCENTAGES

    def _last_list(self, text: str, tokens: re.Pattern[str]) -> dict[str, float]:
        """From the end, until it is whole or meets an earlier draft."""
        amounts: dict[str, float] = {}
        rest = None
        stated = [one for line in text.split("\n") for one in self._stated_in(line, tokens)]
        for option, amount, is_each in reversed(stated):
            if option == _REST:
                rest = rest or (amount, is_each)
            elif amounts.setdefault(option, amount) != amount:
                break
            if (
                abs(sum(amounts.values()) - (100 if tokens is self._with_signs else 1)) < 1e-6
                and len(amounts) > 1
            ):
                break
        unnamed = [option for option in self._merged if option not in amounts]
        if amounts and rest and unnamed:
            amounts |= dict.fromkeys(unnamed, rest[0] / (1 if rest[1] else len(unnamed)))
        return amounts

    def _stated_in(self, line: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, float, bool]]:
        """Each option with its amount, and whether that was said to be for each of several."""
        tokens = [self._token(match) for match in pattern.finditer(line)]
        gaps = [self._filler.sub("", line[a.end : b.start]) for a, b in pairwise(tokens)]
        sides = {
            place: self._bound_sides(tokens, gaps, place)
            for place, token in enumerate(tokens)
            if token.amount is not None
        }
        # In "red 60% blue 40%" the first could go either way. Its neighbours that cannot decide.
        for _, run in groupby(enumerate(sides), lambda pair: pair[1] - 2 * pair[0]):
            places = [place for _, place in run]
            sure = {min(sides[place]) for place in places if len(sides[place]) == 1}
            for place in places:
                if len(own := sides[place] if len(sides[place]) < 2 else sure) != 1:
                    continue
                token, step = tokens[place], min(own)
                is_each = (
                    line.startswith(" each", token.end) or "each" in gaps[place + min(step, 0)]
                )
                for option in _listed(tokens, gaps, place + step, step, is_each):
                    yield option, token.amount or 0.0, is_each

    def _bound_sides(self, tokens: list[_Token], gaps: list[str], place: int) -> set[int]:
        sides = set()
        for step, binds in ((-1, _BINDS_BACK), (1, _BINDS_ON)):
            if 0 <= place + step < len(tokens) and tokens[place + step].option is not None:
                gap = gaps[place + min(step, 0)]
                if binds.fullmatch(gap) and not _ENDS_A_SENTENCE.search(
                    gap.replace("approx. ", "").replace("... ", "")
                ):
                    sides.add(step)
        return sides

    def _token(self, match: re.Match[str]) -> _Token:
        if match["amount"] is None:
            return _Token(*match.span(), self._options.get(match["option"], _REST), None)
        ends = (match.groupdict().get("low") or match["amount"], match["amount"])
        return _Token(*match.span(), None, sum(float(end.replace(",", ".")) for end in ends) / 2)

    def _label(self, amounts: dict[str, float], total: float) -> str:
        shares = dict.fromkeys(self._merged.values(), 0.0)
        for option, amount in amounts.items():
            shares[self._merged[option]] += amount / total
        return json.dumps(
            {label: round(share, 6) for label, share in shares.items() if share}, ensure_ascii=False
        )


def _listed(
    tokens: list[_Token], gaps: list[str], place: int, step: int, is_each: bool
) -> list[str]:
    """The option there, and for "each" those that are listed with it."""
    options = [tokens[place].option or _REST]
    while is_each and 0 <= place + step < len(tokens) and tokens[place + step].option is not None:
        if not _LISTS.fullmatch(gaps[place + min(step, 0)]):
            break
        place += step
        options.append(tokens[place].option or _REST)
    return options


def shares_in(label: str, options: list[str]) -> list[float]:
    """A correction gives one option, which then has it all."""
    shares = {label: 1.0} if label in options else json.loads(label)
    total = sum(shares.values())
    return [shares.get(option, 0.0) / total for option in options]
