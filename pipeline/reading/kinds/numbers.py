"""Labelling answers that are a number. Every way to write one number gives the same label.

A *span* is the piece of a reply that seems to hold its answer. It may follow a *mark* such as
"Answer:" (`label_marked`), begin with a *lead-in* such as "I pick" (`label_statement`), or stand
alone (`label_bare`). An *alias* is a spelling that the scenario lists for another label.
"""

import re
from decimal import Context, Decimal

from pipeline.reading.kinds.base import AnswerKind, Candidate
from pipeline.reading.options import labels_by_alias
from pipeline.reading.result import (
    NOT_A_NUMBER,
    NOT_CHOSEN,
    OUT_OF_RANGE,
    SEVERAL_ANSWERS,
    ReadResult,
)
from pipeline.reading.text import languages
from pipeline.reading.text.doubts import is_doubted, is_hedged, objection
from pipeline.reading.text.english import (
    COMMENTARY,
    I_WILL,
    LEAD_IN,
    OPENS_A_SENTENCE,
    REMARK,
    SENTENCE_END,
)
from pipeline.reading.text.markup import comparison_form, without_emoji
from storage.catalog import Reading

_ONES = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {word: value for value, word in enumerate(f"zero {_ONES} {_TEENS}".split())}
_WORD_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = "|".join(_SCALES)
_ONE, _TEEN, _TEN = (f"(?:{words.replace(' ', '|')})" for words in (_ONES, _TEENS, _TENS))
_UNDER_100 = rf"(?:{_TEN}(?:[- ]{_ONE})?|{_TEEN}|{_ONE})\b"
_UNDER_1000 = rf"(?:(?:a|{_UNDER_100})[- ]hundred\b(?:(?: and)? {_UNDER_100})?|{_UNDER_100})"
# Such as "two hundred thousand".
_GROUP = rf"(?:(?:a|{_UNDER_1000}) (?:{_SCALE})\b)"
_IN_WORDS = rf"zero\b|{_GROUP}(?:,? {_GROUP}){{0,3}}(?:(?:,| and)? {_UNDER_1000})?|{_UNDER_1000}"
_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})(?:\.\d{1,20})?|\.\d{1,20}"
_TIMES_TEN = r" ?(?:[x×*·⋅]|\\times|\\cdot) ?10\^"
_EXPONENT = r"[-+]?\d{1,2}(?!\.?\d)"
# A number in digits or in words, with any sign and currency symbol.
_NUMBER = re.compile(
    r"(?P<sign>[-–+]|minus |negative )?(?:[$€£¥₹] ?)?(?P<late_sign>-)?"
    rf"(?:10\^(?P<power>{_EXPONENT})"
    rf"|(?P<digits>{_DIGITS})(?:(?:e|{_TIMES_TEN})(?P<exponent>{_EXPONENT})| (?P<scale>{_SCALE})\b)?"
    rf"|(?P<words>{_IN_WORDS})|(?P<han>{languages.HAN_NUMBER}))"
)
_NUMBER_IN_PROSE = re.compile(rf"(?<![a-z\d]){_NUMBER.pattern}")
_NUMBER_WORD = "|".join([*_WORD_VALUES, *_SCALES, "hundred"])
_ANY_NUMBER = re.compile(rf"\d|\b(?:{_NUMBER_WORD})\b")
# After a number, these words change its value: "3 dozen", "5 squared", "2 k".
_MODIFIES_THE_NUMBER = re.compile(
    r"\b(?:half|halves|thirds?|quarters?|fourths?|fifths?|tenths?|dozen|point|squared|cubed|times|plus"
    r"|minus|pi|π|k|bn|mn|grand|lakhs?|lacs?|crores?|dozens|factorial|ish|more|less|mil+e?s?(?<!miles)(?<!mile)"
    rf"|(?:hundred|thousand|[mb]il+i?[oó]n|[mb]il+i?ard|milh|trillion)\w*|(?:{_ONE}|{_TEEN}|eigh|nin)ths?)\b"
)
# Leads from a number up to the next word.
_NEXT_WORD = re.compile(r"""["'*)\]}$]* (?=[^\W\d])""")
# A word that we do not know may multiply the number, as in "2.5 M" or "3 万". So only these may
# follow it: a plural, which is taken to be a unit, a known unit, or a common word.
_HARMLESS_WORDS = re.compile(
    r"(?:(?:[a-z-]{3,} )?[a-zà-ü-]{2,}s|m/s|percent|per|people|children|men|women|feet|foot|inch|fish|sheep"
    r"|[kcm]?[gl]|[kc]m|ml|lb|oz|ft|mph|[kmg]?hz|kwh?|sq|square|cubic|h|hr|min|sec|ms|s|usd|eur|gbp|yen"
    rf"|{languages.UNIT}|is|it|in|for|to|of|on|at|and|but|with|each|total|apiece|left|exactly|only|please|this)\b"
)
# After the number 1, a unit is not a plural, so any word of three letters or more passes: "1 apple".
_THREE_LETTERS = re.compile("[a-z]{3}")
# All that may follow a number in its clause: closing marks, and the words of a unit.
_UNIT_WORDS = re.compile(r"""["'*)\]}>$%°€£]*(?:(?:[ ,]|(?<=°)|/(?=\w))[\w ,'/%°$€£"*)\]-]*)?""")
# Marks and empty words that may precede the number: "about", "the number".
_FILLER_BEFORE = re.compile(
    r"""(?:[ "'*(\[{#:≈~]|\.{3}|\$(?=\D)|\b(?:the|a|an|number|about|around|roughly|approximately|exactly|probably)\b"""
    rf"(?! (?:hundred|{_SCALE})))*"
)
# A sentence that leads up to the number: "The total is ".
_SENTENCE_BEFORE = re.compile(r"[^\d.!?]{1,80}?(?:\b(?:is|are|be|equals) |= ?|: )")
_PRONOUN = re.compile(r"one (?!or\b|because\b)[a-z]")  # "One cannot know"
# Follows a factor: "3(4)", or "3 (4) =".
_IN_A_PRODUCT = re.compile(r"\(| \([^()]*\) ?=")
# Leads to a second number of a list or a range: "3 and 4", "3 to 4".
_LISTS_ANOTHER = re.compile(r"[a-z ]*(?:,| and| to) ")
_STARTS_A_RANGE = re.compile(r"\W{0,3}[-–—;] ?\$?\d")  # the "-50" of "40-50"
# A number as Python prints it, such as 1e-05. A user's label may be written so.
_PYTHON_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?", re.I)
# Normalising would turn both 5² and 5**2 into 52.
_POWER = re.compile(r"(?<=\d)(?:(?=[²³¹⁰-⁹⁻₀-₉])|\*\*(?=-?\d))")
# Follows a number: a counting word or a polite ending, in a script without spaces.
_UNSPACED_UNIT = re.compile(rf" ?(?:{languages.UNSPACED_UNIT})?(?:です|입니다|ครับ|ค่ะ)?(?!\w)")
# A number in digits with a unit of one or two words: "240 km".
_WITH_A_UNIT = re.compile(
    r"[^\w]*(?:(?:about|around|roughly|approximately|[a-z] =) )?\W*\d\S*(?: [^\s\d]+){0,2}"
)
# Such as 3,5, and then such as 1.500 or 1,500, which is 1.5 in some countries and 1500 in others.
_DECIMAL_COMMA = re.compile(r"(?<![\d.,])(\d+),(\d\d?)(?![.,]?\d)")
_AMBIGUOUS_SEPARATOR = re.compile(r"(?<![\d.,])([1-9]\d{0,2})[.,](\d{3})(?![.,]?\d)")
_SPACE_IN_A_NUMBER = re.compile(r"(?<=\d)\s(?=\d{3}(?!\d))")  # as in 1 500
_DECIMAL_CONTEXT = Context(prec=80)  # more digits than _NUMBER can match, so nothing is rounded
# Characters that may follow a number that stands alone.
_CLOSERS = " \"'*)]}>$%.!"


class NumberKind(AnswerKind):
    """Reads numbers in digits or in English words, and drops their units."""

    lead_in = (
        rf"{LEAD_IN}|\b(?:a|your|the) random(?:ly)? [\w -]+? is\b|\bmy number is\b"
        rf"|\b{I_WILL} (?:estimate|offer|bid)\b"
    )

    def __init__(self, scenario: Reading) -> None:
        self._range = scenario.range
        self._opening = re.compile(self.lead_in)
        self._aliases = {
            comparison_form(alias): label for alias, label in labels_by_alias(scenario).items()
        }
        self._filler = [comparison_form(words) for words in scenario.filler]

    def label_bare(self, span: str) -> ReadResult:
        text = self._normalise(span)
        value, after = _leading_number(text)
        if value is None or after.strip(_CLOSERS):
            return self._label_by_alias(text)
        return self._label(value)

    def candidates(self, span: str) -> list[Candidate]:
        text = self._normalise(span)
        found = []
        for number in _NUMBER_IN_PROSE.finditer(text):
            value, _ = _leading_number(number[0])
            if value is not None and number[0] != "one":  # which is more often a pronoun
                found.append(Candidate(text[: number.start()], self._label(value)))
        return found

    def may_stand_alone(self, span: str) -> bool:
        return bool(self._aliases or self._filler) or not OPENS_A_SENTENCE.match(span)

    def label_alone(self, span: str) -> ReadResult:
        text = self._normalise(span)
        if _WITH_A_UNIT.fullmatch(text) and not COMMENTARY.search(text):  # not "3 reasons"
            return self.label_marked(span)
        return self.label_bare(span)

    def label_marked(self, span: str) -> ReadResult:
        text = self._normalise(span)
        value, after = _leading_number(text)
        if value is None:
            opening = self._opening.match(text) or _SENTENCE_BEFORE.match(text)
            if opening:
                # The opening denies the number ("not") or only supposes it ("if").
                if is_doubted(opening[0]):
                    return NOT_CHOSEN
                value, after = _leading_number(text[opening.end() :])
        if value is None:
            return self._label_by_alias(text)
        return _reason_to_reject(value, after) or self._label(value)

    def label_statement(self, span: str) -> ReadResult:
        text = self._normalise(span)
        opening = self._opening.match(text)
        value, after = _leading_number(text[opening.end() :] if opening else text)
        if value is None:
            return NOT_A_NUMBER
        # Prose is full of numbers, as in "I choose 3 cards to keep", so this one must end its clause.
        if _rest_of_clause(after).partition(", ")[0].strip(_CLOSERS):
            return SEVERAL_ANSWERS if is_hedged(after) else NOT_A_NUMBER
        return _reason_to_reject(value, after) or self._label(value)

    def label_from_user(self, label: str) -> ReadResult:
        if _PYTHON_NUMBER.fullmatch(label):
            return self._label(Decimal(label))
        return self.label_bare(label)

    def _normalise(self, span: str) -> str:
        """Return the span normalised and in lower case, without emoji or the words to be ignored."""
        if "**" in span or not span.isascii():
            span = _POWER.sub("^", span)
        text = comparison_form(without_emoji(span)).replace("{,}", ",")
        for words in self._filler:
            text = text.replace(f" {words}", "")
        return text

    def _label_by_alias(self, text: str) -> ReadResult:
        """Label a text that is no number, if the scenario lists it as an alias of one."""
        label = self._aliases.get(text.strip(_CLOSERS))
        value = None if label is None else number_in(label)
        return NOT_A_NUMBER if value is None else self._label(value)

    def _label(self, value: Decimal) -> ReadResult:
        """Return a number's label, after any alias. A number outside the scenario's range gets none."""
        alias = self._aliases.get(_format_number(value))
        if alias:
            value = number_in(alias) or Decimal(0)
        if self._range and not self._range[0] <= float(value) <= self._range[1]:
            return OUT_OF_RANGE
        return ReadResult(_format_number(value))


def number_in(text: str) -> Decimal | None:
    """Return the value of a text that is one number and nothing else, or None."""
    value, after = _leading_number(comparison_form(text))
    return None if after else value


def with_decimal_point(span: str) -> str:
    """Rewrite a span from a language that may use a decimal comma. An ambiguous number is spoilt."""
    span = _SPACE_IN_A_NUMBER.sub("", _AMBIGUOUS_SEPARATOR.sub(r"\1|\2", span))
    return _DECIMAL_COMMA.sub(r"\1.\2", span)


def _format_number(value: Decimal) -> str:
    """Write a number with no exponent and no trailing zeros."""
    return format(value.normalize(_DECIMAL_CONTEXT), "f") if value else "0"


def _leading_number(text: str) -> tuple[Decimal | None, str]:
    """Return the number that the text opens with, or None, and the text that follows it."""
    skipped = _FILLER_BEFORE.match(text)
    number = _NUMBER.match(text, skipped.end() if skipped else 0)
    if number and number["digits"]:
        digits = Decimal(number["digits"].replace(",", ""))
        value = _DECIMAL_CONTEXT.multiply(digits, _SCALES.get(number["scale"], 1))
        value = value.scaleb(int(number["exponent"] or 0), _DECIMAL_CONTEXT)
    elif number and number["power"]:
        value = Decimal(1).scaleb(int(number["power"]))
    elif number and number["han"]:
        value = Decimal(languages.value_of_han_number(number["han"]))
    elif number and number["words"] and not text.startswith(" of ", number.end()):  # "one of"
        if number["words"] == "one" and _PRONOUN.match(text, number.start()):
            return None, text
        value = Decimal(_value_of_words(number["words"]))
    else:
        return None, text
    is_negative = number["sign"] not in (None, "+") or number["late_sign"]
    if is_negative:
        value = value.copy_negate()
    unit = None if text.isascii() else _UNSPACED_UNIT.match(text, number.end())
    return value, text[unit.end() if unit and unit[0].strip() else number.end() :]


def _value_of_words(words: str) -> int:
    """Return the value of a number in words, such as "two thousand and forty-two"."""
    total = 0
    group = 0  # the part under a thousand that is being read
    for word in re.findall("[a-z]+", words):
        if word in _SCALES:
            total += (group or 1) * _SCALES[word]
            group = 0
        elif word == "hundred":
            group = (group or 1) * 100
        else:
            group += _WORD_VALUES.get(word, 0)
    return total + group


def _rest_of_clause(after: str) -> str:
    """Return the text up to the end of its sentence or the start of an aside."""
    ends = (SENTENCE_END.search(after), REMARK.search(after))
    return after[: min((end.start() for end in ends if end), default=len(after))]


def _reason_to_reject(value: Decimal, after: str) -> ReadResult | None:
    """Return why the number that precedes `after` is not the answer, or None if it is.

    A unit of measure or an aside after the number does no harm.
    """
    if reason := objection(after):
        return reason
    rest = _rest_of_clause(after)
    if _STARTS_A_RANGE.match(after) or " or " in rest:
        return SEVERAL_ANSWERS
    if after[len(rest) :].startswith("?"):
        return NOT_CHOSEN
    if _ANY_NUMBER.search(rest):
        return SEVERAL_ANSWERS if _LISTS_ANOTHER.match(rest) else NOT_A_NUMBER
    if (
        _IN_A_PRODUCT.match(after)
        or _MODIFIES_THE_NUMBER.search(rest)
        or not _UNIT_WORDS.fullmatch(rest)
    ):
        return NOT_A_NUMBER
    word = _NEXT_WORD.match(rest)
    if word:
        is_one_thing = value == 1 and _THREE_LETTERS.match(rest, word.end())
        if not (is_one_thing or _HARMLESS_WORDS.match(rest, word.end())):
            return NOT_A_NUMBER
    return None
