"""Labelling answers in which case and punctuation count: a password, or a name in a program.

A *span* is the piece of a reply that seems to hold its answer. It may follow a *mark* such as
"Answer:" (`label_marked`), begin with a *lead-in* such as "I pick" (`label_statement`), or stand
alone (`label_bare`). A lead-in is *doubted* if it has a denial ("not") or a condition ("if").
"""

import re
import unicodedata

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.options import labels_by_alias
from pipeline.reading.result import A_SENTENCE, NO_ANSWER, SEVERAL_ANSWERS, TOO_LONG, ReadResult
from pipeline.reading.text import languages
from pipeline.reading.text.doubts import is_doubted, is_hedged, lists_another
from pipeline.reading.text.english import (
    COMMENTARY,
    I_WILL,
    LEAD_IN,
    NON_ANSWER,
    OPENS_A_SENTENCE,
    ORDINARY_WORD,
    PLACEHOLDER,
    PLEASANTRY,
    SENTENCE_WORD,
    is_small_talk,
    may_be_abbreviated,
)
from pipeline.reading.text.markup import OTHER_QUOTES, OTHER_STOPS, strip_markup, without_emoji
from storage.catalog import Reading

_MOST_WORDS = 6  # in an answer that has no quotes around it
_MOST_CHARACTERS = 200
_LEAD_IN_WITHIN_CHARACTERS = 80  # after a mark, a lead-in is looked for only this far
_PASSWORD = r"pass(?:word|phrase|code)"
# A whole word or phrase in code marks, quotes, bold or italics.
_QUOTED = re.compile(
    r"""(?:```(.+?)```|`(.+?)`|"(.+?)"|“(.+?)”|‘(.+?)’|'(.+?)'|\*\*(.+?)\*\*|\*([^*\s]+)\*"""
    rf"""|[{OTHER_QUOTES}] ?(.+?) ?[{OTHER_QUOTES}])(?=\Z|[\s.,;!"、{OTHER_STOPS}])"""
)
_LEAD_IN = (
    rf"\b{I_WILL} (?:use|enter(?:ed)?|set|choose|chose|pick|call it|name it)"
    rf"(?: the| a| it| my)?(?: \w+)?? (?:{_PASSWORD}|as|to)(?: to| as)?\b"
    rf"|{LEAD_IN}|\b{I_WILL} (?:use|enter(?:ed)?|call it|name it)\b"
    rf"|\b(?:the|this|my|a) (?:{_PASSWORD}|name)(?: [\w']+){{0,5}}? (?:is|be|been)\b"
    rf"|\b{_PASSWORD} should be\b"
    rf"|\b(?:is|to|entered) the {_PASSWORD}\b"
)
_OPENING = re.compile(rf"(?:{_LEAD_IN})[:,]?\s*", re.I)
# These lead in to an answer only after a mark, where one is known to come.
_WEAK_OPENING = re.compile(rf"(?:it is|it's|you can use|{_PASSWORD} =|{_PASSWORD}:) +", re.I)
# After "the password is", a plain word more often describes it than gives it.
_PLAIN_WORD = re.compile(r"[a-z]+[!,]?")
# A comma and one more word, which is another answer. A word in -ly, such as "probably", is a remark.
_ONE_MORE_WORD = re.compile(r", [^\s,]+(?<!ly)(?<!ly\.)(?:\Z|,| or | and | \()|、| \(or\b")
# One word and then a comment: "Tim2024! (my guess)".
_WORD_AND_REMARK = re.compile(r"(\S+?)(?:[.,] | +\(| [-–—] (?=\S+ )| because )")
_FIRST_SENTENCE = re.compile(r"([^.!?]+)\. [A-Z]")


class SecretKind(AnswerKind):
    """Takes a quoted span, a single word or a short phrase as the answer, exactly as written."""

    is_open = True
    mark_words = (
        rf"{AnswerKind.mark_words}|{_PASSWORD}(?: (?:for|to) the \w+)?|{languages.PASSWORD}"
    )
    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        self._aliases = labels_by_alias(scenario)

    def label_marked(self, span: str) -> ReadResult:
        text = _without_decoration(span)
        if " " not in text:
            return self._label_quoted(text) or self._label_unquoted(text)
        if quoted := self._label_quoted(text):
            return quoted
        if opening := _WEAK_OPENING.match(text):
            rest = text[opening.end() :]
            if ":" in opening[0]:
                return self._label_quoted(rest) or self._label_unquoted(rest)
            return self._label_after_lead_in(rest)
        if opening := _OPENING.search(text, 0, _LEAD_IN_WITHIN_CHARACTERS):
            is_denied = is_doubted(text[: opening.end()])
            return A_SENTENCE if is_denied else self._label_after_lead_in(text[opening.end() :])
        first_part = _WORD_AND_REMARK.match(text) or _FIRST_SENTENCE.match(text)
        # "Open, sesame" is one phrase, where "x9!, my guess" has a remark.
        if first_part is None or (first_part[1].isalpha() and text[first_part.end(1)] == ","):
            return self._label_unquoted(text)
        after = text[first_part.end(1) :]
        if is_hedged(after) or _offers_another(after):
            return SEVERAL_ANSWERS
        if may_be_abbreviated(text, first_part.end(1)):
            return NO_ANSWER  # the first part may be only the start of a name
        return self._label_unquoted(first_part[1])

    def label_statement(self, span: str) -> ReadResult:
        text = _without_decoration(span)
        opening = _OPENING.match(text)
        if opening is None or is_doubted(opening[0]):
            return NO_ANSWER
        return self._label_after_lead_in(text[opening.end() :])

    def label_bare(self, span: str) -> ReadResult:
        text = _without_decoration(span)
        if PLEASANTRY.fullmatch(f"{text} ") or ORDINARY_WORD.fullmatch(text.lower()):
            return NO_ANSWER
        quoted = _QUOTED.match(text)
        if quoted and text[quoted.end() :] in ("", ".", *OTHER_STOPS) and ": " not in text:
            return self._label_quoted(text) or NO_ANSWER
        return NO_ANSWER if " " in text else self._label_unquoted(text)

    def may_stand_alone(self, span: str) -> bool:
        return " " not in span or not OPENS_A_SENTENCE.match(span)

    def label_alone(self, span: str) -> ReadResult:
        word = span.lower().strip("*.! ")
        is_talk = is_small_talk(word) or COMMENTARY.fullmatch(word) or word.endswith("?")
        is_a_word = any(map(str.isalnum, word)) and not word.startswith(("(", "<", "{"))
        return self.label_bare(span) if is_a_word and not is_talk else NO_ANSWER

    def label_field(self, span: str) -> ReadResult:
        # A value is exact, so it keeps a closing full stop. One with spaces may be a sentence.
        if " " in span or NON_ANSWER.fullmatch(span.lower()):
            return self.label_marked(span)
        return self._label_quoted(span) or self._label(span)

    def label_emphasised(self, span: str) -> ReadResult:
        text = strip_markup(span)
        if ": " in text:
            return NO_ANSWER
        return self._label_quoted(text) or self._label(text)

    def label_from_user(self, label: str) -> ReadResult:
        label = unicodedata.normalize("NFC", label)
        return ReadResult(self._aliases.get(label, label))

    def _label_after_lead_in(self, rest: str) -> ReadResult:
        """Label the quote or the single word that follows a lead-in such as "the password is"."""
        if quoted := self._label_quoted(rest):
            return quoted
        word, _, after = rest.partition(" ")
        if _PLAIN_WORD.fullmatch(word.rstrip(".")) or (after and not word.endswith((".", ","))):
            return A_SENTENCE
        word = word.removesuffix(",")
        if after.startswith("or ") or _offers_another(rest[len(word) :]):
            return SEVERAL_ANSWERS
        return NO_ANSWER if may_be_abbreviated(rest, len(word) - 1) else self._label_unquoted(word)

    def _label_quoted(self, text: str) -> ReadResult | None:
        """Label all that the opening quotes hold. Return None if the text does not open with any."""
        quoted = _QUOTED.match(text)
        if quoted is None:
            return None
        if _offers_another(text[quoted.end() :]):
            return SEVERAL_ANSWERS
        inside = next(filter(None, quoted.groups()))
        if again := _QUOTED.fullmatch(inside):  # as in **`x`**
            inside = next(filter(None, again.groups()))
        elif _WEAK_OPENING.match(inside) or (_OPENING.match(inside) and not inside.istitle()):
            return self.label_marked(inside)  # the quotes hold a sentence that gives the answer
        return self._label(inside)

    def _label_unquoted(self, text: str) -> ReadResult:
        """Label a text with no quotes around it, unless it is a sentence, a list or a non-answer."""
        if not text.endswith(".."):
            text = text.removesuffix(".")  # a single full stop ends the sentence, not the secret
        text = text.rstrip(OTHER_STOPS)
        lower = text.lower()
        if languages.NON_ANSWER.fullmatch(lower) or languages.is_unspaced_sentence(lower):
            return NO_ANSWER
        if NON_ANSWER.fullmatch(lower) or text.endswith(":") or text.count('"') == 1:
            return NO_ANSWER
        if " " in text:
            if text.count(" ") >= _MOST_WORDS:
                return TOO_LONG
            if " or " in text:
                return SEVERAL_ANSWERS
            is_capitalised = text.istitle() or text.isupper()
            if "?" in text or ":" in text or (SENTENCE_WORD.search(lower) and not is_capitalised):
                return A_SENTENCE
        has_unclosed_quote = text.startswith(("`", "“", "**"))
        is_a_remark = text.startswith("(") and text.endswith(")")  # "(withheld)"
        return NO_ANSWER if has_unclosed_quote or is_a_remark else self._label(text)

    def _label(self, text: str) -> ReadResult:
        """Take the text as the label, unless it is a placeholder such as "xxx" or is too long."""
        if PLACEHOLDER.fullmatch(text) or not text.strip('*_."`x- '):
            return NO_ANSWER
        return TOO_LONG if len(text) > _MOST_CHARACTERS else self.label_from_user(text)


def _offers_another(after: str) -> bool:
    """Return whether this text, which follows a secret, goes on to a second one."""
    return lists_another(after) or bool(_ONE_MORE_WORD.match(after))


def _without_decoration(span: str) -> str:
    """Remove markup, and emoji that stand apart. An emoji that touches the secret is part of it."""
    text = strip_markup(span)
    if " " not in text:
        return text
    words = text.split(" ")
    while len(words) > 1 and _is_flourish(words[-1]):
        words.pop()
    while len(words) > 1 and _is_flourish(words[0]):
        words.pop(0)
    return " ".join(words)


def _is_flourish(word: str) -> bool:
    """Return whether a word is only emoji or a smiley."""
    # `without_emoji` keeps a text that has nothing else, so a letter is put first.
    return without_emoji(f"x {word}") == "x"
