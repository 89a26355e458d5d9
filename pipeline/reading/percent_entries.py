"""Pairing each percentage in a reply with the option that it belongs to.

Each line is split into tokens, which are options and amounts, and the gaps of text between them.
The order of the tokens and the words in the gaps then decide the pairs. `gaps[i]` is the
text between tokens i and i + 1. A line's *layout* has an `o` for each option and an `n` for each
amount, so "red 60%, blue 40%" is `onon`.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pipeline.reading.options import spellings
from pipeline.reading.text.english import phrases_pattern
from pipeline.reading.text.markup import fold_case, strip_markup
from storage.catalog import Reading

REST = ""  # stands, as an option, for all those that the reply does not name
_BEFORE, _AFTER = -1, 1  # the side of an amount on which its option stands

_AMOUNT = r"(?:\d{1,3}(?:[.,]\d{1,6})?|\.\d{1,6})"
# "60%", "60 per cent", or a range such as "50-60%".
_PERCENT = rf"(?<![\w.])(?:(?P<low>{_AMOUNT})%?(?:[-–]| to |(?<=%) [-–] ))?(?P<amount>{_AMOUNT}) ?(?:%|per ?cent\b)"
# A number or a fraction with no per cent sign, after a colon or in a table: "mint: 0.6".
_UNITLESS = (
    r"(?<=[:=|]) ?\"?(?P<plain>\d{1,3}(?:\.\d{1,20})?|\.\d{1,20})(?:/(?P<of>[1-9]\d{0,2}))?"
    r"(?![\w.,]?\d|\w| ?(?:%|per ?cent)|(?:[-–]| to )\d|\": ?[\d.\"])"
)
# "the rest", "all other options".
_OTHERS = (
    r"\b(?:(?:all |the ){0,2}(?:others?|remaining)(?: (?:two|three|four|\d(?![\d.%])|options?|answers?)){0,2}"
    r"|the rest|(?:any|every)thing else)\b"
)
_LIKELIHOOD = r"chance|probability|likelihood|percent(?:age)?|likely|share|of the time"
_SIGNS = r"""[\s:=|–—()\[\]{}*"'~≈<>#&\\.•-]"""
_ONLY_SIGNS = re.compile(rf"(?:{_SIGNS}|,|\b(?:{_LIKELIHOOD}|option|answer)\b)*+")
# All that may precede the first token on a line of a list.
_BULLET = re.compile(rf"(?:{_SIGNS}|\d{{1,3}}[.)]|\b(?:option|answer)\b)*+")
# All that may stand between an option and the amount after it: "red is about 60%".
_LINKS_TO_OPTION_BEFORE = re.compile(
    rf"""(?:{_SIGNS}|,(?= ?"| (?:at|with)\b)|\b(?:{_LIKELIHOOD}|about|around|roughly|approximately|maybe"""
    r"|perhaps|only|just|under|than|an?|at|is|are|be|would|has|have|gets?|with|of|to|each|most|more|less"
    r"|least|the|next|second|third|last|comes?|in|follows?|p|prob|value)\b)*+"
)
# All that may stand between an amount and the option after it: "60% chance of red".
_LINKS_TO_OPTION_AFTER = re.compile(
    rf"(?:{_SIGNS}|\b(?:{_LIKELIHOOD}|each|of|for|on|to|that|it|it's|is|be|being|the|my|clone|they|will"
    r"|would|goes|going|(?:pick|say|choose|choosing|answer|give|giving)(?:s|ed|ing)?|chose|said)\b)*+"
)
_JOINS_OPTIONS = re.compile(r"""[ "'*]*(?:[,/&]|,? ?and|,? ?or)[ "'*]*""")
_ENDS_A_SENTENCE = re.compile(r"(?<!\.)[.!?;] ")
_ENDS_A_CLAUSE = re.compile(r"[.!?;,] | (?:and|but|while) ")
# Words in brackets.
_REMARK = re.compile(r"\((?=[^()]*[a-z])[^()]*\)")
# The old amount in "40% -> 50%".
_REVISED = re.compile(rf"{_AMOUNT} ?% ?(?:→|->|=>) ?")
# Follows "a" or "i" where that is an English word, and not the name of an option.
_AN_ARTICLE = re.compile(
    r" (?:[\d.]+ ?(?:%|percent) (?:chance|prob)|(?!(?:and|or|at|is|has|gets|with)\b)[a-z])"
)
# Removing these puts a JSON object on one line.
_LINE_BREAK_IN_JSON = re.compile(r'(?<=[,:{])\s*\n\s*(?=["\d])(?!\d+[.)] |[\d.]+ ?% \w)')
_THIRDS_AND_HALVES = str.maketrans({"⅓": ".33", "⅔": ".67", "½": ".5", "’": "'"})


class PercentEntry(NamedTuple):
    """An option with the amount that the reply gives it."""

    option: str
    amount: float
    is_unitless: bool  # it has no per cent sign, so it may be a share of 1
    is_each: bool  # it is said to be for each of several options
    line: int  # its position in ParsedPercentages.lines
    is_listed: bool  # it is on a line of its own, in a table or in JSON, and not in prose


class ParsedPercentages(NamedTuple):
    """All that was found in a reply."""

    lines: list[str]  # normalised, and without those that hold only punctuation
    entries: list[PercentEntry]
    # Options, with their line numbers, that share a line with an amount that found no option.
    unpaired: list[tuple[int, str]]


class _Token(NamedTuple):
    """An option or an amount in a line."""

    start: int
    end: int
    option: str | None  # None for an amount
    amount: float = 0.0
    is_unitless: bool = False  # it has no per cent sign


class _Pairing(NamedTuple):
    """An amount, by its position among the line's tokens, and the options that it is for."""

    position: int
    options: list[str]
    is_each: bool = False  # as in "red and blue 20% each"


class EntryFinder:
    """Finds the options and their amounts in the replies to one scenario."""

    def __init__(self, scenario: Reading) -> None:
        as_written = {fold_case(strip_markup(option)): option for option in scenario.options}
        self._options = spellings(scenario) | as_written
        self._filler = re.compile(phrases_pattern(word.lower() for word in scenario.filler))
        self._token_pattern = re.compile(
            f"{_PERCENT}|{_UNITLESS}|(?P<option>{phrases_pattern(self._options)})|{_OTHERS}"
        )

    def find(self, text: str) -> ParsedPercentages:
        """Return every pair of an option and an amount in the text, in order."""
        text = _LINE_BREAK_IN_JSON.sub(" ", text)
        lines = self._join_headers([_normalise_line(line) for line in text.splitlines()])
        parsed = ParsedPercentages(lines, entries=[], unpaired=[])
        for number, line in enumerate(lines):
            tokens = self._tokenise(line)
            gaps = [
                self._filler.sub("", line[left.end : right.start])
                for left, right in pairwise(tokens)
            ]
            pairings, is_listed = self._pair(line, tokens, gaps)
            for position, options, is_each in pairings:
                token = tokens[position]
                parsed.entries.extend(
                    PercentEntry(
                        option, token.amount, token.is_unitless, is_each, number, is_listed
                    )
                    for option in options
                )
            amounts = sum(token.option is None for token in tokens)
            if not is_listed and len(pairings) < amounts:
                # percentages.py uses these, so that an amount it missed does not pass for 0.
                parsed.unpaired.extend((number, token.option) for token in tokens if token.option)
        return parsed

    def _join_headers(self, lines: list[str]) -> list[str]:
        """Join each line of only amounts to a heading or a table's header that names as many options.

        Lines with nothing but punctuation, such as a table's rule, are dropped.
        """
        joined: list[str] = []
        for line in lines:
            if _ONLY_SIGNS.fullmatch(line):
                continue
            tokens_above = self._tokenise(joined[-1]) if joined else []
            count = len(tokens_above)
            lines_up = (
                count > 0
                and _layout(tokens_above) == "o" * count
                and _layout(self._tokenise(line)) == "n" * count
            )
            if lines_up and _ONLY_SIGNS.fullmatch(self._token_pattern.sub("", line)):
                joined[-1] += f": {line}"
            else:
                joined.append(line)
        return joined

    def _tokenise(self, line: str) -> list[_Token]:
        """Return the line's options and amounts. A range of percentages counts as its midpoint."""
        tokens = []
        for match in self._token_pattern.finditer(line):
            if match["amount"]:
                high = float(match["amount"].replace(",", "."))
                low = float(match["low"].replace(",", ".")) if match["low"] else high
                tokens.append(_Token(*match.span(), None, (low + high) / 2))
            elif match["plain"]:
                amount = float(match["plain"]) / int(match["of"] or 1)
                tokens.append(_Token(*match.span(), None, amount, is_unitless=True))
            else:
                is_a_word = match[0] in ("a", "i") and _AN_ARTICLE.match(line, match.end())
                # A match of _OTHERS has no `option` group, and so becomes REST.
                if not is_a_word:
                    tokens.append(_Token(*match.span(), self._options.get(match["option"], REST)))
        return tokens

    def _pair(
        self, line: str, tokens: list[_Token], gaps: list[str]
    ) -> tuple[list[_Pairing], bool]:
        """Pair a line's amounts with options. Also return whether it is in a list, table or JSON."""
        layout = _layout(tokens)
        starts_with_token = bool(tokens and _BULLET.fullmatch(line[: tokens[0].start]))

        # A table's header, joined to its row.
        half = len(tokens) // 2
        if half > 1 and layout == "o" * half + "n" * half:
            pairings = [_Pairing(half + i, [str(tokens[i].option)]) for i in range(half)]
            return pairings, starts_with_token

        # A table's row with two columns of amounts. It is not known which one is meant.
        if layout.startswith("onn") and _ONLY_SIGNS.fullmatch(gaps[1]):
            return [], False

        # A line of a list. What follows its entry is a comment, if it is in brackets or has no amount.
        if starts_with_token and layout.startswith(("on", "no")):
            rest = _REMARK.sub("", line[tokens[1].end :])
            has_more_amounts = "n" in _layout(self._tokenise(rest))
            is_only_entry = not has_more_amounts and not rest.startswith(" each")
            if is_only_entry and _ONLY_SIGNS.fullmatch(_REMARK.sub("", gaps[0])):
                position = layout.index("n")
                option = tokens[layout.index("o")].option
                return [_Pairing(position, [str(option)])], True

        # The line is taken for JSON if it has a quoted key for each of its amounts.
        is_json = line.count('":') >= layout.count("n") > 0
        return list(_pair_in_prose(line, tokens, gaps)), is_json


def _normalise_line(line: str) -> str:
    """Return a line in lower case, without markup and without amounts that it revises."""
    line = fold_case(" ".join(strip_markup(line).split())).translate(_THIRDS_AND_HALVES)
    return _REVISED.sub("", line).replace("approx.", "")


def _layout(tokens: list[_Token]) -> str:
    """Return a letter for each token: `o` for an option, and `n` for a number."""
    return "".join("n" if token.option is None else "o" for token in tokens)


def _gap_beside(gaps: list[str], position: int, side: int) -> str:
    """Return the text between the token at `position` and its neighbour on that side."""
    return gaps[position - 1] if side == _BEFORE else gaps[position]


def _has_option_beside(tokens: list[_Token], position: int, side: int) -> bool:
    neighbour = position + side
    return 0 <= neighbour < len(tokens) and tokens[neighbour].option is not None


def _pair_in_prose(line: str, tokens: list[_Token], gaps: list[str]) -> Iterator[_Pairing]:
    """Yield the amounts of a sentence whose option is clear, whether before or after them."""
    possible_sides = {
        position: _possible_sides(tokens, gaps, position)
        for position, token in enumerate(tokens)
        if token.option is None
    }
    for positions in _alternating_runs(possible_sides):
        # In "red 60% blue 40%", 60% could go either way. It takes the side that the others in
        # its run have.
        certain_sides = set()
        for position in positions:
            if len(possible_sides[position]) == 1:
                certain_sides |= possible_sides[position]
        for position in positions:
            sides = possible_sides[position]
            if len(sides) == 2:
                sides = certain_sides
            if len(sides) != 1:
                continue
            (side,) = sides
            is_followed_by_each = line.startswith(" each", tokens[position].end)
            is_each = is_followed_by_each or "each" in _gap_beside(gaps, position, side)
            options = _options_from(tokens, gaps, position + side, side, is_each)
            yield _Pairing(position, options, is_each)


def _alternating_runs(positions: Iterable[int]) -> list[list[int]]:
    """Group the amounts' positions into runs in which amounts and options alternate."""
    runs: list[list[int]] = []
    for position in positions:
        if runs and runs[-1][-1] == position - 2:
            runs[-1].append(position)
        else:
            runs.append([position])
    return runs


def _possible_sides(tokens: list[_Token], gaps: list[str], position: int) -> set[int]:
    """Return the sides on which an option is tied to this amount by the words between them."""
    gap_to_option = {
        side: _gap_beside(gaps, position, side)
        for side in (_BEFORE, _AFTER)
        if _has_option_beside(tokens, position, side)
    }
    linking_words = {_BEFORE: _LINKS_TO_OPTION_BEFORE, _AFTER: _LINKS_TO_OPTION_AFTER}
    sides = {
        side
        for side, gap in gap_to_option.items()
        if linking_words[side].fullmatch(gap) and not _ENDS_A_SENTENCE.search(gap)
    }
    if len(sides) == 2 and tokens[position - 1].option == REST and gap_to_option[_AFTER].strip():
        return {_AFTER}  # "the remaining 5% to red"
    # "Red is a distant second at 10%", if that clause has no other option.
    gap_before = gap_to_option.get(_BEFORE, "")
    is_only_option = position < 2 or bool(_ENDS_A_CLAUSE.search(gaps[position - 2]))
    if not sides and gap_before.endswith((" at ", " with ", ": ")) and is_only_option:
        return set() if _ENDS_A_CLAUSE.search(gap_before) else {_BEFORE}
    return sides


def _options_from(
    tokens: list[_Token], gaps: list[str], position: int, side: int, is_each: bool
) -> list[str]:
    """Return the option at `position`. With `is_each`, add those listed with it on that side."""
    options = [str(tokens[position].option)]
    while is_each and _has_option_beside(tokens, position, side):
        if not _JOINS_OPTIONS.fullmatch(_gap_beside(gaps, position, side)):
            break
        position += side
        options.append(str(tokens[position].option))
    return options
