"""Answers that are one of the listed options."""

import re
import unicodedata
from itertools import islice

from pipeline.reading.english import (
    DISMISSED,
    HEDGE,
    I_WILL,
    LEAD_IN,
    REMARK,
    SENTENCE_END,
    any_of,
    is_doubted,
)
from pipeline.reading.kind import Kind
from pipeline.reading.markup import comparable
from pipeline.reading.outcome import NO_ANSWER, NOT_AN_OPTION, NOT_CHOSEN, SEVERAL, Outcome
from storage.schema import Reading

_WRAPPERS = " \"'*()[]<>{}$#"
_MOST_MENTIONS = 4
_MOST_WORDS_BEFORE = 10
_MOVES = r"play(?:ing)?|take|taking|use|using|vote(?: for)?|suggest|recommend|love|want"
_BEST_MOVE = r"(?:best|optimal|correct|right|rational) (?:choice|option|strategy|move)"
_LEAD_IN = rf"{LEAD_IN}|\b(?:{I_WILL} (?:{_MOVES})\b|the {_BEST_MOVE} (?:is|would be))"
_OPENING = re.compile(rf"{_LEAD_IN}|{I_WILL}")
# All that may stand between a lead-in and its option.
_GLUE = re.compile(
    r"(?:\W|\b(?:the|a|an|my|to|of|in|with|for|option|choice|letter|number|always|probably"
    r"|definitely|think|play|playing|choose|pick|go|going|stick|sticking)\b)*"
)
_BEFORE_A_NAME = re.compile(r"\A(?:(?:the|of|from|option|1\.|-)? )+")
_JOINS_A_LIST = re.compile(r"""[ "'*()\[\]]*(?:[,/&+]|,? ?and|,? ?or)[ "'*()\[\]]*""")
_ENDS_A_LIST = re.compile(r"""(?: or| and|\w ?[/&])(?: maybe| perhaps| the)?[ "'*(\[]*\Z""")
_GOES_ON_AS_PROSE = re.compile(r"'\w| (?!(?:or|and|because|since|is)\b)\w")
_IS_DESCRIBED = re.compile(r"[\"'*\] ]* is (?!my |the (?:best|answer|one)|correct|right|best)")
_ABOUT_OTHERS = re.compile(r"\b(?:you say|they|people|others|many|most)\b")
_IN_A_FORMULA = re.compile(r" ?[=^*/+] ?\w|[,:]\d|[-.]\w")
_ALSO_A_WORD = {"a", "i", "no", "one", "it", "so", "right", "none", "other", "both", "all"}


class Choices(Kind):
    def __init__(self, scenario: Reading) -> None:
        self._labels = spellings(scenario)
        self._mention = re.compile(any_of(self._labels))
        self._filler = re.compile(any_of(map(comparable, scenario.filler)))
        # An option may be a verb, as in "I confess".
        verbs = [word for word in self._labels if re.fullmatch("[a-z ]{3,}", word)]
        self.lead_in = rf"{_LEAD_IN}|\b{I_WILL} (?:{any_of(verbs)})"

    def alone(self, span: str) -> Outcome:
        text = comparable(span)
        if text not in self._labels:
            text = text.strip(_WRAPPERS + ".!")
        if text not in self._labels:
            text = _BEFORE_A_NAME.sub("", self._filler.sub("", text)).strip(_WRAPPERS)
        return Outcome(self._labels[text]) if text in self._labels else NOT_AN_OPTION

    def marked(self, span: str) -> Outcome:
        text = comparable(span)
        mentions = self._mentions(text)
        for mention in mentions:
            before = text[: mention.start()]
            if not is_doubted(before) and self._may_follow_a_mark(before, mention[0]):
                return self._chosen(text, mention, mentions)
        is_named = any(not is_symbol(mention[0]) for mention in mentions)
        return NOT_CHOSEN if is_named else NOT_AN_OPTION

    def decided(self, span: str) -> Outcome:
        text = _after_lead_in(comparable(span))
        mentions = self._mentions(text)
        if not mentions or not self._is_glue(text[: mentions[0].start()]):
            return NO_ANSWER
        first = mentions[0]
        if is_symbol(first[0]) and _GOES_ON_AS_PROSE.match(text, first.end()):
            return NO_ANSWER  # "I will take 2 steps"
        if _IS_DESCRIBED.match(text, first.end()):
            return NO_ANSWER  # "I'd say mint is overrated"
        return self._chosen(text, first, mentions)

    def named_in(self, text: str) -> set[str]:
        """The options that a short text names and does not deny. Symbols are too easily met."""
        text = comparable(text)
        return {
            self._labels[mention[0]]
            for mention in self._mentions(text)
            if not is_symbol(mention[0]) and not is_doubted(text[: mention.start()])
        }

    def _mentions(self, text: str) -> list[re.Match[str]]:
        found = islice(self._mention.finditer(text), 2 * _MOST_MENTIONS)
        return [mention for mention in found if _is_meant(text, mention)][:_MOST_MENTIONS]

    def _is_glue(self, text: str) -> bool:
        return bool(_GLUE.fullmatch(self._filler.sub("", text)))

    def _may_follow_a_mark(self, before: str, spelling: str) -> bool:
        if is_symbol(spelling):
            return self._is_glue(_after_lead_in(before))
        return before.count(" ") <= _MOST_WORDS_BEFORE and not _ABOUT_OTHERS.search(before)

    def _chosen(self, text: str, first: re.Match[str], mentions: list[re.Match[str]]) -> Outcome:
        """The first mention's option, unless the rest of its sentence takes it back."""
        label, start = self._labels[first[0]], first.end()
        after = self._filler.sub("", text[start:])
        if HEDGE.match(after) or _ENDS_A_LIST.search(text[: first.start()][-20:]):
            return SEVERAL
        full_stop = SENTENCE_END.search(text, start)
        if DISMISSED.match(after) or (full_stop and full_stop[0].startswith("?")):
            return NOT_CHOSEN
        remark = REMARK.search(text, start)
        end = min((found.start() for found in (full_stop, remark) if found), default=len(text))
        if _IS_DESCRIBED.match(after):
            end = len(text)  # "Vanilla is dull. I pick mint."
        for other in mentions:
            if other.start() < start or self._labels[other[0]] == label:
                continue
            between = text[start : other.start()]
            is_rival = other.start() < end and not is_symbol(other[0]) and not is_doubted(between)
            if is_rival or _JOINS_A_LIST.fullmatch(between):
                return SEVERAL
        return Outcome(label)


def is_symbol(spelling: str) -> bool:
    """A letter or a number, which prose uses for much besides an option."""
    return (len(spelling) == 1 and spelling.isascii()) or spelling.replace(".", "").isdigit()


def _after_lead_in(text: str) -> str:
    opening = _OPENING.match(text)
    return text[opening.end() :] if opening else text


def _is_meant(text: str, mention: re.Match[str]) -> bool:
    """Not the "a" of "a guess", nor the 1 of 1.5."""
    if mention[0] in _ALSO_A_WORD and _GOES_ON_AS_PROSE.match(text, mention.end()):
        return False
    if not is_symbol(mention[0]):
        return True
    is_a_tail = text[: mention.start()].endswith(("-", ".", "'", "\\"))
    return not is_a_tail and not _IN_A_FORMULA.match(text, mention.end())


def merged_options(scenario: Reading) -> dict[str, str]:
    """Each option's label: its own, unless an alias merges it into another."""
    owners = {o.casefold(): label for label, others in scenario.aliases.items() for o in others}
    return {option: owners.get(option.casefold(), option) for option in scenario.options}


def spellings(scenario: Reading) -> dict[str, str]:
    """Each way to write an option, and its label."""
    exact = {comparable(o): label for label, others in scenario.aliases.items() for o in others}
    exact |= {comparable(option): label for option, label in merged_options(scenario).items()}
    loose: dict[str, set[str]] = {}
    for text, label in exact.items():
        for variant in (
            _unaccented(text),
            text.replace(" & ", " and "),
            text.replace(" and ", " & "),
        ):
            loose.setdefault(variant, set()).add(label)
    return {text: min(labels) for text, labels in loose.items() if len(labels) == 1} | exact


def _unaccented(text: str) -> str:
    bases = (unicodedata.normalize("NFD", character)[0] for character in text)
    return "".join(b if b.isascii() else c for b, c in zip(bases, text, strict=True))
