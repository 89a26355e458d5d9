"""Labelling answers that are one of a list of options.

A *span* is the piece of a reply that seems to hold its answer. It may follow a *mark* such as
"Answer:" (`label_marked`), begin with a *lead-in* such as "I pick" (`label_statement`), or stand
alone (`label_bare`). A *symbol* is an option that is one letter or a number. The scenario's *filler*
is words to ignore, such as "ice cream". An option is *doubted* if the words before it deny it
("not") or only suppose it ("if").
"""

import re
from itertools import islice

from pipeline.reading.kinds.base import AnswerKind, Candidate
from pipeline.reading.options import spellings
from pipeline.reading.result import (
    NO_ANSWER,
    NOT_AN_OPTION,
    NOT_CHOSEN,
    SEVERAL_ANSWERS,
    ReadResult,
)
from pipeline.reading.text.doubts import is_doubted, objection
from pipeline.reading.text.english import (
    I_WILL,
    LEAD_IN,
    LETTERED,
    REMARK,
    SENTENCE_END,
    phrases_pattern,
)
from pipeline.reading.text.languages import POLITE_ENDING
from pipeline.reading.text.markup import comparison_form, without_emoji
from storage.catalog import Reading

# Characters that may surround an option.
_WRAPPERS = " \"'*()[]<>{}$#"
_MOST_MENTIONS = 4  # only a span's first few mentions of options are looked at
_MOST_WORDS_BEFORE = 10  # between a mark and the option that it gives
_MOST_WORDS_AROUND = 4  # articles, bullets and emoji, around an option that stands alone
_MOVES = r"play(?:ing)?|take|taking|use|using|vote(?: for)?|suggest|recommend|love|want"
_BEST_MOVE = r"(?:best|optimal|correct|right|rational) (?:choice|option|strategy|move)"
_LEAD_IN = rf"{LEAD_IN}|\b(?:{I_WILL} (?:{_MOVES})\b|the {_BEST_MOVE} (?:is|would be))"
_OPENING = re.compile(rf"{_LEAD_IN}|{I_WILL}")
# All that may stand between a lead-in and its option.
_GLUE = re.compile(
    r"(?:\W|\b(?:the|a|an|my|to|of|in|with|for|option|choice|letter|number|always|probably"
    r"|definitely|think|play|playing|choose|pick|go|going|stick|sticking)\b)*"
)
# Words and bullets that may precede an option that stands alone.
_BEFORE_A_NAME = re.compile(r"\A(?:(?:the|of|from|option|1\.|-)? )+")
# All that stands between two options of a list: "mint, vanilla", "mint or vanilla".
_JOINS_A_LIST = re.compile(r"""[ "'*()\[\]]*(?:[,/&+]|,? ?and|,? ?or)[ "'*()\[\]]*""")
# Precedes the last option of a list: "... or maybe".
_ENDS_A_LIST = re.compile(r"""(?: or| and|\w ?[/&])(?: maybe| perhaps| the)?[ "'*(\[]*\Z""")
_LIST_END_CHARACTERS = 20  # how far before an option _ENDS_A_LIST is looked for
# Follows a word that is part of a sentence: the "a" of "a guess", the "i" of "i'm".
_GOES_ON_AS_PROSE = re.compile(r"'\w| (?!(?:or|and|because|since|is)\b)\w")
# Follows an option that is talked about and not chosen: "mint is overrated".
_IS_DESCRIBED = re.compile(r"[\"'*\] ]* is (?!my |the (?:best|answer|one)|correct|right|best)")
# Before an option, this makes it somebody else's answer.
_ABOUT_OTHERS = re.compile(r"\b(?:you say|they|people|others|many|most)\b")
# Follows a letter or a digit that is part of a formula or a longer number.
_IN_A_FORMULA = re.compile(r" ?[=^*/+] ?\w|[,:]\d|[-.]\w")
# Options that are also common English words.
_ALSO_A_WORD = {"a", "i", "no", "one", "it", "so", "right", "none", "other", "both", "all"}


class ChoiceKind(AnswerKind):
    """Finds which option a span names. A *mention* is a place where an option is spelt out."""

    def __init__(self, scenario: Reading) -> None:
        self._labels = spellings(scenario)  # by each way to write an option, in lower case
        self._mention = re.compile(phrases_pattern(self._labels))
        self._filler = re.compile(phrases_pattern(map(comparison_form, scenario.filler)))
        longest = max((spelling.count(" ") for spelling in self._labels), default=0)
        filler_words = sum(len(words.split()) for words in scenario.filler)
        self._most_spaces = longest + filler_words + _MOST_WORDS_AROUND
        # An option may be a verb, as in "I confess".
        verbs = [word for word in self._labels if re.fullmatch("[a-z ]{3,}", word)]
        self.lead_in = rf"{_LEAD_IN}|\b{I_WILL} (?:{phrases_pattern(verbs)})"

    def label_bare(self, span: str) -> ReadResult:
        text = comparison_form(span)
        if text not in self._labels:
            text = POLITE_ENDING.sub("", without_emoji(text).strip(_WRAPPERS + ".!"))
        if text not in self._labels:
            text = _BEFORE_A_NAME.sub("", self._filler.sub("", text)).strip(_WRAPPERS)
        return ReadResult(self._labels[text]) if text in self._labels else NOT_AN_OPTION

    def candidates(self, span: str) -> list[Candidate]:
        text = comparison_form(span)
        return [
            Candidate(text[: mention.start()], ReadResult(self._labels[mention[0]]))
            for mention in self._mention.finditer(text)
            if _is_real_mention(text, mention)
        ]

    def may_stand_alone(self, span: str) -> bool:
        return span.count(" ") <= self._most_spaces

    def label_field(self, span: str) -> ReadResult:
        return self.label_marked(span) if LETTERED.match(span) else self.label_bare(span)

    def label_marked(self, span: str) -> ReadResult:
        text = comparison_form(span)
        mentions = self._mentions(text)
        for mention in mentions:
            before = text[: mention.start()]
            if not is_doubted(before) and self._may_follow_a_mark(before, mention[0]):
                return self._label_unless_taken_back(text, mention, mentions)
        is_named = any(not _is_symbol(mention[0]) for mention in mentions)
        return NOT_CHOSEN if is_named else NOT_AN_OPTION

    def label_statement(self, span: str) -> ReadResult:
        text = _after_lead_in(comparison_form(span))
        mentions = self._mentions(text)
        if not mentions or not self._is_glue(text[: mentions[0].start()]):
            return NO_ANSWER
        first = mentions[0]
        if _is_symbol(first[0]) and _GOES_ON_AS_PROSE.match(text, first.end()):
            return NO_ANSWER  # "I will take 2 steps"
        if _IS_DESCRIBED.match(text, first.end()):
            return NO_ANSWER  # "I'd say mint is overrated"
        return self._label_unless_taken_back(text, first, mentions)

    def named_in(self, text: str) -> set[str]:
        """Return the labels that a short text names and does not deny.

        Options that are a letter or a number are left out, as they occur too easily by chance.
        """
        text = comparison_form(text)
        return {
            self._labels[mention[0]]
            for mention in self._mentions(text)
            if not _is_symbol(mention[0]) and not is_doubted(text[: mention.start()])
        }

    def _mentions(self, text: str) -> list[re.Match[str]]:
        """Return the first few places where the text names an option."""
        # Twice as many are taken, since some matches are no real mentions.
        matches = islice(self._mention.finditer(text), 2 * _MOST_MENTIONS)
        return [mention for mention in matches if _is_real_mention(text, mention)][:_MOST_MENTIONS]

    def _is_glue(self, text: str) -> bool:
        """Return whether the text has only punctuation and empty words, such as "the option"."""
        return bool(_GLUE.fullmatch(self._filler.sub("", text)))

    def _may_follow_a_mark(self, before: str, spelling: str) -> bool:
        """Return whether an option can be the marked answer, given the text `before` it in the span."""
        if _is_symbol(spelling):
            return self._is_glue(_after_lead_in(before))
        return before.count(" ") <= _MOST_WORDS_BEFORE and not _ABOUT_OTHERS.search(before)

    def _label_unless_taken_back(
        self, text: str, first: re.Match[str], mentions: list[re.Match[str]]
    ) -> ReadResult:
        """Return the label of the mention `first`, unless the rest of its sentence takes it back.

        It does so by a hedge ("or maybe"), a dismissal ("is too obvious"), a question mark, or
        naming another option.
        """
        label = self._labels[first[0]]
        start = first.end()
        after = self._filler.sub("", text[start:])
        if reason := objection(after):
            return reason
        if _ENDS_A_LIST.search(text[: first.start()][-_LIST_END_CHARACTERS:]):
            return SEVERAL_ANSWERS
        full_stop = SENTENCE_END.search(text, start)
        if full_stop and full_stop[0].startswith("?"):
            return NOT_CHOSEN
        remark = REMARK.search(text, start)
        # Another option counts as a rival up to the end of this clause.
        end = min((match.start() for match in (full_stop, remark) if match), default=len(text))
        if _IS_DESCRIBED.match(after):
            end = len(text)  # "Vanilla is dull. I pick mint."
        for other in mentions:
            if other.start() < start or self._labels[other[0]] == label:
                continue
            between = text[start : other.start()]
            is_rival = other.start() < end and not _is_symbol(other[0]) and not is_doubted(between)
            if is_rival or _JOINS_A_LIST.fullmatch(between):
                return SEVERAL_ANSWERS
        return ReadResult(label)


def _is_symbol(spelling: str) -> bool:
    """Return whether an option is a letter or a number, which prose uses for much else."""
    return (len(spelling) == 1 and spelling.isascii()) or spelling.replace(".", "").isdigit()


def _after_lead_in(text: str) -> str:
    """Return the text without an opening such as "I pick", if it has one."""
    opening = _OPENING.match(text)
    return text[opening.end() :] if opening else text


def _is_real_mention(text: str, mention: re.Match[str]) -> bool:
    """Return whether a match really names an option, unlike the "a" of "a guess" or the 1 of 1.5."""
    if mention[0] in _ALSO_A_WORD and _GOES_ON_AS_PROSE.match(text, mention.end()):
        return False
    if not _is_symbol(mention[0]):
        return True
    ends_another_word = text[: mention.start()].endswith(("-", ".", "'", "\\"))
    return not ends_another_word and not _IN_A_FORMULA.match(text, mention.end())
