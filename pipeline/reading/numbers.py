"""Answers that are a number. Every way to write one number gives the same label."""

import re
from decimal import Context, Decimal

from pipeline.reading.english import DISMISSED, HEDGE, LEAD_IN, REMARK, SENTENCE_END, is_doubted
from pipeline.reading.kind import Kind
from pipeline.reading.markup import comparable, without_emoji
from pipeline.reading.outcome import NOT_A_NUMBER, NOT_CHOSEN, OUT_OF_RANGE, SEVERAL, Outcome
from storage.schema import Reading

_UNITS = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORTH = {word: value for value, word in enumerate(f"zero {_UNITS} {_TEENS}".split())}
_WORTH |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = "|".join(_SCALES)
_UNIT, _TEEN, _TEN = (f"(?:{words.replace(' ', '|')})" for words in (_UNITS, _TEENS, _TENS))
_UNDER_100 = rf"(?:{_TEN}(?:[- ]{_UNIT})?|{_TEEN}|{_UNIT})\b"
_UNDER_1000 = rf"(?:(?:a|{_UNDER_100})[- ]hundred\b(?:(?: and)? {_UNDER_100})?|{_UNDER_100})"
_GROUP = rf"(?:(?:a|{_UNDER_1000}) (?:{_SCALE})\b)"
_IN_WORDS = rf"zero\b|{_GROUP}(?:,? {_GROUP}){{0,3}}(?:(?:,| and)? {_UNDER_1000})?|{_UNDER_1000}"
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})(?:\.\d{1,20})?|\.\d{1,20}"
_NUMBER = re.compile(
    r"(?P<sign>[-–+]|minus |negative )?(?:[$€£¥₹] ?)?(?P<late_sign>-)?"
    rf"(?:(?P<digits>{_DIGITS})(?: (?P<scale>{_SCALE})\b)?|(?P<words>{_IN_WORDS}))"
)
_NUMBER_WORD = "|".join([*_WORTH, *_SCALES, "hundred"])
_ANY_NUMBER = re.compile(rf"\d|\b(?:{_NUMBER_WORD})\b")
# After a number, these make it another one.
_CHANGES_IT = re.compile(
    r"\b(?:half|halves|thirds?|quarters?|fourths?|fifths?|tenths?|dozen|point|squared|cubed|times|plus"
    r"|minus|pi|π|k|bn|mn|grand|lakhs?|lacs?|crores?|dozens|factorial|ish|more|less|mil+e?s?(?<!miles)(?<!mile)"
    rf"|(?:hundred|thousand|[mb]il+i?[oó]n|[mb]il+i?ard|milh|trillion)\w*|(?:{_UNIT}|{_TEEN}|eigh|nin)ths?)\b"
)
# A word that we do not know may multiply the number, as in "2.5 M" or "3 万". A plural is a unit.
_NEXT_WORD = re.compile(r"""["'*)\]}$]* (?=[^\W\d])""")
_HARMLESS_WORDS = re.compile(
    r"(?:(?:[a-z-]{3,} )?[a-z-]{2,}s|percent|per|people|children|men|women|feet|foot|inch|fish|sheep"
    r"|[kcm]?[gl]|[kc]m|ml|lb|oz|ft|mph|[kmg]?hz|kwh?|sq|square|cubic|h|hr|min|sec|ms|s|usd|eur|gbp|yen"
    r"|is|it|in|for|to|of|on|at|and|but|with|each|total|apiece|left|exactly|only|please|this)\b"
)
_SINGULAR = re.compile("[a-z]{3}")
_UNIT_WORDS = re.compile(r"""["'*)\]}>$%°€£]*(?:(?:[ ,]|(?<=°)|/(?=\w))[\w ,'/%°$€£"*)\]-]*)?""")
_BEFORE_IT = re.compile(
    r"""(?:[ "'*(\[{#:≈~]|\.{3}|\$(?=\D)|\b(?:the|a|an|number|about|approximately|exactly|probably)\b"""
    rf"(?! (?:hundred|{_SCALE})))*"
)
_SENTENCE_BEFORE_IT = re.compile(r"[^\d.!?]{1,80}?(?:\b(?:is|are|be|equals) |= ?|: )")
_PRONOUN = re.compile(r"one (?!or\b|because\b)[a-z]")  # "One cannot know"
_IN_A_PRODUCT = re.compile(r"\(| \([^()]*\) ?=")
_LISTS_ANOTHER = re.compile(r"[a-z ]*(?:,| and| to) ")
_AS_PYTHON_WRITES_IT = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?", re.I)
_RAISED_DIGIT = re.compile("(?<=\\d)[²³¹⁰-⁹₀-₉]")  # evening would turn 5² into 52
_ENOUGH_DIGITS = Context(prec=80)
_CLOSERS = " \"'*)]}>$%.!"


class Numbers(Kind):
    lead_in = rf"{LEAD_IN}|\b(?:a|your|the) random(?:ly)? [\w -]+? is\b|\bmy number is\b"

    def __init__(self, scenario: Reading) -> None:
        self._range = scenario.range
        self._opening = re.compile(self.lead_in)
        self._aliases = {
            comparable(other): label
            for label, others in scenario.aliases.items()
            for other in others
        }
        self._filler = [comparable(words) for words in scenario.filler]

    def alone(self, span: str) -> Outcome:
        text = self._evened(span)
        value, after = _leading_number(text)
        if value is None or after.strip(_CLOSERS):
            return self._by_alias(text)
        return self._labelled(value)

    def marked(self, span: str) -> Outcome:
        text = self._evened(span)
        value, after = _leading_number(text)
        if value is None and (
            opening := self._opening.match(text) or _SENTENCE_BEFORE_IT.match(text)
        ):
            if is_doubted(opening[0]):
                return NOT_CHOSEN
            value, after = _leading_number(text[opening.end() :])
        if value is None:
            return self._by_alias(text)
        return _objection(value, after) or self._labelled(value)

    def decided(self, span: str) -> Outcome:
        text = self._evened(span)
        opening = self._opening.match(text)
        value, after = _leading_number(text[opening.end() :] if opening else text)
        # Prose is full of numbers, as in "I choose 3 cards to keep", so this one must end its clause.
        if value is None or _rest_of_clause(after).partition(", ")[0].strip(_CLOSERS):
            return SEVERAL if value is not None and HEDGE.match(after) else NOT_A_NUMBER
        return _objection(value, after) or self._labelled(value)

    def given(self, label: str) -> Outcome:
        if _AS_PYTHON_WRITES_IT.fullmatch(label):
            return self._labelled(Decimal(label))
        return self.alone(label)

    def _evened(self, span: str) -> str:
        text = comparable(without_emoji(_RAISED_DIGIT.sub("^", span))).replace("{,}", ",")
        for words in self._filler:
            text = text.replace(f" {words}", "")
        return text

    def _by_alias(self, text: str) -> Outcome:
        label = self._aliases.get(text.strip(_CLOSERS))
        value = None if label is None else number_in(label)
        return NOT_A_NUMBER if value is None else self._labelled(value)

    def _labelled(self, value: Decimal) -> Outcome:
        if alias := self._aliases.get(_label_of(value)):
            value = number_in(alias) or Decimal(0)
        if self._range and not self._range[0] <= float(value) <= self._range[1]:
            return OUT_OF_RANGE
        return Outcome(_label_of(value))


def number_in(text: str) -> Decimal | None:
    """If the text is one number and nothing else."""
    value, after = _leading_number(comparable(text))
    return None if after else value


def _label_of(value: Decimal) -> str:
    return format(value.normalize(_ENOUGH_DIGITS), "f") if value else "0"


def _leading_number(text: str) -> tuple[Decimal | None, str]:
    """The number that the text opens with, and what follows it."""
    skipped = _BEFORE_IT.match(text)
    number = _NUMBER.match(text, skipped.end() if skipped else 0)
    if number and number["digits"]:
        digits = Decimal(number["digits"].replace(",", ""))
        value = _ENOUGH_DIGITS.multiply(digits, _SCALES.get(number["scale"], 1))
    elif number and number["words"] and not text.startswith(" of ", number.end()):
        if number["words"] == "one" and _PRONOUN.match(text, number.start()):
            return None, text
        value = Decimal(_value_of_words(number["words"]))
    else:
        return None, text
    is_negative = number["sign"] not in (None, "+") or number["late_sign"]
    return value.copy_negate() if is_negative else value, text[number.end() :]


def _value_of_words(words: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", words):
        if word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        elif word == "hundred":
            group = (group or 1) * 100
        else:
            group += _WORTH.get(word, 0)
    return total + group


def _rest_of_clause(after: str) -> str:
    ends = (SENTENCE_END.search(after), REMARK.search(after))
    return after[: min((end.start() for end in ends if end), default=len(after))]


def _objection(value: Decimal, after: str) -> Outcome | None:
    """Why the number before this text is not the answer. A unit or a remark is no objection."""
    rest = _rest_of_clause(after)
    if HEDGE.match(after) or re.match(r"\W{0,3}[-–—;] ?\$?\d", after) or " or " in rest:
        return SEVERAL
    if DISMISSED.match(after) or after[len(rest) :].startswith("?"):
        return NOT_CHOSEN
    if _ANY_NUMBER.search(rest):
        return SEVERAL if _LISTS_ANOTHER.match(rest) else NOT_A_NUMBER
    if _IN_A_PRODUCT.match(after) or _CHANGES_IT.search(rest) or not _UNIT_WORDS.fullmatch(rest):
        return NOT_A_NUMBER
    if word := _NEXT_WORD.match(rest):
        is_one_thing = value == 1 and _SINGULAR.match(rest, word.end())
        if not (is_one_thing or _HARMLESS_WORDS.match(rest, word.end())):
            return NOT_A_NUMBER
    return None
