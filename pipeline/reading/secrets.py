"""Answers in which case and punctuation count: a password, or a name in a program."""

import re
import unicodedata

from pipeline.reading.english import (
    HEDGE,
    I_WILL,
    LEAD_IN,
    NON_ANSWER,
    PLACEHOLDER,
    PLEASANTRY,
    SENTENCE_WORD,
    is_doubted,
    may_be_abbreviated,
)
from pipeline.reading.kind import Kind
from pipeline.reading.markup import plain, without_emoji
from pipeline.reading.outcome import A_SENTENCE, NO_ANSWER, SEVERAL, TOO_LONG, Outcome
from storage.schema import Reading

_MOST_WORDS, _MOST_CHARACTERS = 6, 200
_PASSWORD = r"pass(?:word|phrase|code)"
_QUOTED = re.compile(
    r"""(?:```(.+?)```|`(.+?)`|"(.+?)"|“(.+?)”|‘(.+?)’|'(.+?)'|\*\*(.+?)\*\*|\*([^*\s]+)\*)"""
    r"""(?=\Z|[\s.,;!"])"""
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
_WEAK_OPENING = re.compile(rf"(?:it is|it's|you can use|{_PASSWORD} =|{_PASSWORD}:) +", re.I)
# After "the password is", a plain word more often describes it than gives it.
_PLAIN_WORD = re.compile(r"[a-z]+[!,]?")
# A second quote, or one more word that is no remark such as "probably".
_ANOTHER = re.compile(
    r""",? \(?or\b|(?:,|,? and| /) [`"“‘'*]|, [^\s,]+(?<!ly)(?<!ly\.)(?:\Z|,| or | and | \()"""
)
_WORD_AND_REMARK = re.compile(r"(\S+?)(?:[.,] | +\(| [-–—] (?=\S+ )| because )")
_FIRST_SENTENCE = re.compile(r"([^.!?]+)\. [A-Z]")


class Secrets(Kind):
    is_open = True
    mark_words = rf"answer|{_PASSWORD}(?: (?:for|to) the \w+)?"
    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        self._aliases = {o: label for label, others in scenario.aliases.items() for o in others}

    def marked(self, span: str) -> Outcome:
        text = _shown(span)
        if " " not in text:
            return self._quoted(text) or self._unquoted(text)
        if quoted := self._quoted(text):
            return quoted
        if opening := _WEAK_OPENING.match(text):
            rest = text[opening.end() :]
            return self._quoted(rest) or (
                self._unquoted(rest) if ":" in opening[0] else self._after_lead_in(rest)
            )
        if opening := _OPENING.search(text, 0, 80):
            is_denied = is_doubted(text[: opening.end()])
            return A_SENTENCE if is_denied else self._after_lead_in(text[opening.end() :])
        start = _WORD_AND_REMARK.match(text) or _FIRST_SENTENCE.match(text)
        # "Open, sesame" is one phrase, where "x9!, my guess" has a remark.
        if start is None or (start[1].isalpha() and text[start.end(1)] == ","):
            return self._unquoted(text)
        if HEDGE.match(text, start.end(1)) or _ANOTHER.match(text, start.end(1)):
            return SEVERAL
        return NO_ANSWER if may_be_abbreviated(text, start.end(1)) else self._unquoted(start[1])

    def decided(self, span: str) -> Outcome:
        text = _shown(span)
        opening = _OPENING.match(text)
        if opening is None or is_doubted(opening[0]):
            return NO_ANSWER
        return self._after_lead_in(text[opening.end() :])

    def alone(self, span: str) -> Outcome:
        text = _shown(span)
        if PLEASANTRY.fullmatch(f"{text} "):
            return NO_ANSWER
        quoted = _QUOTED.match(text)
        if quoted and text[quoted.end() :] in ("", ".") and ": " not in text:
            return self._quoted(text) or NO_ANSWER
        return NO_ANSWER if " " in text else self._unquoted(text)

    def highlighted(self, span: str) -> Outcome:
        text = plain(span)
        return NO_ANSWER if ": " in text else self._quoted(text) or self._labelled(text)

    def given(self, label: str) -> Outcome:
        label = unicodedata.normalize("NFC", label)
        return Outcome(self._aliases.get(label, label))

    def _after_lead_in(self, rest: str) -> Outcome:
        if quoted := self._quoted(rest):
            return quoted
        word, _, after = rest.partition(" ")
        if _PLAIN_WORD.fullmatch(word.rstrip(".")) or (after and not word.endswith((".", ","))):
            return A_SENTENCE
        word = word.removesuffix(",")
        if after.startswith("or ") or _ANOTHER.match(rest, len(word)):
            return SEVERAL
        return NO_ANSWER if may_be_abbreviated(rest, len(word) - 1) else self._unquoted(word)

    def _quoted(self, text: str) -> Outcome | None:
        """Of a text that opens with a quote. All that the quotes hold counts."""
        quoted = _QUOTED.match(text)
        if quoted is None:
            return None
        if _ANOTHER.match(text, quoted.end()):
            return SEVERAL
        inside = next(filter(None, quoted.groups()))
        if again := _QUOTED.fullmatch(inside):  # as in **`x`**
            inside = next(filter(None, again.groups()))
        elif _WEAK_OPENING.match(inside) or (_OPENING.match(inside) and not inside.istitle()):
            return self.marked(inside)
        return self._labelled(inside)

    def _unquoted(self, text: str) -> Outcome:
        if not text.endswith(".."):
            text = text.removesuffix(".")  # the sentence's, not the secret's
        lower = text.lower()
        if NON_ANSWER.fullmatch(lower) or text.endswith(":") or text.count('"') == 1:
            return NO_ANSWER
        if " " in text:
            if text.count(" ") >= _MOST_WORDS:
                return TOO_LONG
            if " or " in text:
                return SEVERAL
            if (
                "?" in text
                or ":" in text
                or (SENTENCE_WORD.search(lower) and not (text.istitle() or text.isupper()))
            ):
                return A_SENTENCE
        return NO_ANSWER if text.startswith(("`", "“", "**")) else self._labelled(text)

    def _labelled(self, text: str) -> Outcome:
        if PLACEHOLDER.fullmatch(text) or not text.strip('*_."`x- '):
            return NO_ANSWER
        return TOO_LONG if len(text) > _MOST_CHARACTERS else self.given(text)


def _shown(span: str) -> str:
    """An emoji that stands apart is a flourish; one that touches the secret is part of it."""
    text = plain(span)
    if " " not in text:
        return text
    words = text.split(" ")
    while len(words) > 1 and without_emoji(f"x {words[-1]}") == "x":
        words.pop()
    while len(words) > 1 and without_emoji(f"x {words[0]}") == "x":
        words.pop(0)
    return " ".join(words)
