"""Which percentage in a reply belongs to which option."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from pipeline.reading.choices import spellings
from pipeline.reading.english import any_of
from pipeline.reading.markup import lowered, plain
from storage.schema import Reading

REST = ""  # as an option: all that are not named

_AMOUNT = r"(?:\d{1,3}(?:[.,]\d{1,6})?|\.\d{1,6})"
_PERCENT = rf"(?<![\w.])(?:(?P<low>{_AMOUNT})%?(?:[-–]| to |(?<=%) [-–] ))?(?P<amount>{_AMOUNT}) ?(?:%|per ?cent\b)"
_PLAIN = (
    r"(?<=[:=|]) ?\"?(?P<plain>\d{1,3}(?:\.\d{1,20})?|\.\d{1,20})(?:/(?P<of>[1-9]\d{0,2}))?"
    r"(?![\w.,]?\d|\w| ?(?:%|per ?cent)|(?:[-–]| to )\d|\": ?[\d.\"])"
)
_OTHERS = (
    r"\b(?:(?:all |the ){0,2}(?:others?|remaining)(?: (?:two|three|four|\d(?![\d.%])|options?|answers?)){0,2}"
    r"|the rest|(?:any|every)thing else)\b"
)
_LIKELIHOOD = r"chance|probability|likelihood|percent(?:age)?|likely|share|of the time"
_SIGNS = r"""[\s:=|–—()\[\]{}*"'~≈<>#&\\.•-]"""
_ONLY_SIGNS = re.compile(rf"(?:{_SIGNS}|,|\b(?:{_LIKELIHOOD}|option|answer)\b)*+")
_BULLET = re.compile(rf"(?:{_SIGNS}|\d{{1,3}}[.)]|\b(?:option|answer)\b)*+")
# All that may stand between an option and the number after it, or a number and the option after it.
_BINDS_BACK = re.compile(
    rf"""(?:{_SIGNS}|,(?= ?"| (?:at|with)\b)|\b(?:{_LIKELIHOOD}|about|around|roughly|approximately|maybe"""
    r"|perhaps|only|just|under|than|an?|at|is|are|be|would|has|have|gets?|with|of|to|each|most|more|less"
    r"|least|the|next|second|third|last|comes?|in|follows?|p|prob|value)\b)*+"
)
_BINDS_ON = re.compile(
    rf"(?:{_SIGNS}|\b(?:{_LIKELIHOOD}|each|of|for|on|to|that|it|it's|is|be|being|the|my|clone|they|will"
    r"|would|goes|going|(?:pick|say|choose|choosing|answer|give|giving)(?:s|ed|ing)?|chose|said)\b)*+"
)
_LISTS = re.compile(r"""[ "'*]*(?:[,/&]|,? ?and|,? ?or)[ "'*]*""")
_ENDS_A_SENTENCE = re.compile(r"(?<!\.)[.!?;] ")
_ENDS_A_CLAUSE = re.compile(r"[.!?;,] | (?:and|but|while) ")
_REMARK = re.compile(r"\((?=[^()]*[a-z])[^()]*\)")
_REVISED = re.compile(rf"{_AMOUNT} ?% ?(?:→|->|=>) ?")
_AN_ARTICLE = re.compile(
    r" (?:[\d.]+ ?(?:%|percent) (?:chance|prob)|(?!(?:and|or|at|is|has|gets|with)\b)[a-z])"
)
_THIRDS_AND_HALVES = str.maketrans({"⅓": ".33", "⅔": ".67", "½": ".5", "’": "'"})


class Entry(NamedTuple):
    option: str
    amount: float
    is_plain: bool  # with no per cent sign, so perhaps a share of 1
    is_each: bool  # said to be for each of several
    line: int
    is_listed: bool  # in a line of its own, a table or JSON, and not in prose


class Found(NamedTuple):
    lines: list[str]
    entries: list[Entry]
    doubts: list[tuple[int, str]]  # an option, by its line, that stands near an amount of nobody's


class _Token(NamedTuple):
    start: int
    end: int
    option: str | None
    amount: float = 0.0
    is_plain: bool = False


class EntryFinder:
    def __init__(self, scenario: Reading) -> None:
        self._options = spellings(scenario) | {lowered(plain(one)): one for one in scenario.options}
        self._filler = re.compile(any_of(word.lower() for word in scenario.filler))
        self._pattern = re.compile(
            f"{_PERCENT}|{_PLAIN}|(?P<option>{any_of(self._options)})|{_OTHERS}"
        )

    def find(self, text: str) -> Found:
        text = re.sub(
            r'(?<=[,:{])\s*\n\s*(?=["\d])(?!\d+[.)] |[\d.]+ ?% \w)', " ", text
        )  # JSON over many lines
        lines = [
            lowered(" ".join(plain(line).split())).translate(_THIRDS_AND_HALVES)
            for line in text.splitlines()
        ]
        found = Found(
            self._joined([_REVISED.sub("", line).replace("approx.", "") for line in lines]), [], []
        )
        for number, line in enumerate(found.lines):
            tokens = self._tokens(line)
            gaps = [self._filler.sub("", line[a.end : b.start]) for a, b in pairwise(tokens)]
            bound, is_listed = self._bound(line, tokens, gaps)
            for place, options, is_each in bound:
                amount = tokens[place][3:]
                found.entries.extend(
                    Entry(one, *amount, is_each, number, is_listed) for one in options
                )
            if not is_listed and len(bound) < sum(token.option is None for token in tokens):
                found.doubts.extend((number, token.option) for token in tokens if token.option)
        return found

    def _joined(self, lines: list[str]) -> list[str]:
        """A heading, or a table's header, with the amounts that stand below it."""
        joined: list[str] = []
        for line in (line for line in lines if not _ONLY_SIGNS.fullmatch(line)):
            above, own = self._tokens(joined[-1]) if joined else [], self._tokens(line)
            fits = len(above) == len(own) > 0 and _kinds(above + own) == "o" * len(own) + "n" * len(
                own
            )
            if fits and _ONLY_SIGNS.fullmatch(self._pattern.sub("", line)):
                joined[-1] += f": {line}"
            else:
                joined.append(line)
        return joined

    def _tokens(self, line: str) -> list[_Token]:
        tokens = []
        for match in self._pattern.finditer(line):
            if match["amount"]:
                ends = [
                    float(end.replace(",", "."))
                    for end in (match["low"] or match["amount"], match["amount"])
                ]
                tokens.append(_Token(*match.span(), None, sum(ends) / 2))
            elif match["plain"]:
                tokens.append(
                    _Token(*match.span(), None, float(match["plain"]) / int(match["of"] or 1), True)
                )
            elif not (match[0] in ("a", "i") and _AN_ARTICLE.match(line, match.end())):
                tokens.append(_Token(*match.span(), self._options.get(match["option"], REST)))
        return tokens

    def _bound(
        self, line: str, tokens: list[_Token], gaps: list[str]
    ) -> tuple[list[tuple[int, list[str], bool]], bool]:
        """Each amount's place, its options and whether it is for each. Then whether it is a list's line."""
        kinds, half = _kinds(tokens), len(tokens) // 2
        opens_it = bool(tokens and _BULLET.fullmatch(line[: tokens[0].start]))
        if half > 1 and kinds == "o" * half + "n" * half:
            return [(half + n, [str(tokens[n].option)], False) for n in range(half)], opens_it
        if kinds.startswith("onn") and _ONLY_SIGNS.fullmatch(gaps[1]):  # which column is meant?
            return [], False
        first_gap = _REMARK.sub("", gaps[0]) if gaps else ""
        # What follows an entry in its own line is a remark, if it is in brackets or has no amount.
        rest = _REMARK.sub("", line[tokens[1].end :]) if gaps else ""
        is_alone = "n" not in _kinds(self._tokens(rest)) and not rest.startswith(" each")
        if opens_it and kinds[:2] in ("on", "no") and _ONLY_SIGNS.fullmatch(first_gap) and is_alone:
            place = kinds.index("n")
            return [(place, [str(tokens[1 - place].option)], False)], True
        is_json = line.count('":') >= kinds.count("n") > 0
        return list(_in_prose(line, tokens, gaps)), is_json


def _kinds(tokens: list[_Token]) -> str:
    return "".join("n" if token.option is None else "o" for token in tokens)


def _in_prose(
    line: str, tokens: list[_Token], gaps: list[str]
) -> Iterator[tuple[int, list[str], bool]]:
    sides = {
        n: _bound_sides(tokens, gaps, n) for n, token in enumerate(tokens) if token.option is None
    }
    # In "red 60% blue 40%" the first could go either way. Its neighbours that cannot decide.
    for _, run in groupby(enumerate(sides), lambda pair: pair[1] - 2 * pair[0]):
        places = [place for _, place in run]
        sure = {min(sides[place]) for place in places if len(sides[place]) == 1}
        for place in places:
            if len(own := sides[place] if len(sides[place]) < 2 else sure) == 1:
                step = min(own)
                is_each = (
                    line.startswith(" each", tokens[place].end)
                    or "each" in gaps[place + min(step, 0)]
                )
                yield place, _listed(tokens, gaps, place + step, step, is_each), is_each


def _bound_sides(tokens: list[_Token], gaps: list[str], place: int) -> set[int]:
    near = {
        step: gaps[place + min(step, 0)]
        for step in (-1, 1)
        if 0 <= place + step < len(tokens) and tokens[place + step].option is not None
    }
    binds = {-1: _BINDS_BACK, 1: _BINDS_ON}
    sides = {
        step
        for step, gap in near.items()
        if binds[step].fullmatch(gap) and not _ENDS_A_SENTENCE.search(gap)
    }
    if (
        sides == {-1, 1} and tokens[place - 1].option == REST and near[1].strip()
    ):  # "the remaining 5% to red"
        return {1}
    # "Red is a distant second at 10%", if that clause has no other option.
    is_only_one = place < 2 or bool(_ENDS_A_CLAUSE.search(gaps[place - 2]))
    if not sides and near.get(-1, "").endswith((" at ", " with ", ": ")) and is_only_one:
        return set() if _ENDS_A_CLAUSE.search(near[-1]) else {-1}
    return sides


def _listed(
    tokens: list[_Token], gaps: list[str], place: int, step: int, is_each: bool
) -> list[str]:
    """The option there, and for "each" those that are listed with it."""
    options = [str(tokens[place].option)]
    while is_each and 0 <= place + step < len(tokens) and tokens[place + step].option is not None:
        if not _LISTS.fullmatch(gaps[place + min(step, 0)]):
            break
        place += step
        options.append(str(tokens[place].option))
    return options
