"""Open answers: a short phrase, with its spelling evened out."""

import re

from pipeline.reading.english import (
    HEDGE,
    LEAD_IN,
    NON_ANSWER,
    PLACEHOLDER,
    PLEASANTRY,
    SENTENCE_WORD,
    any_of,
    is_doubted,
    may_be_abbreviated,
)
from pipeline.reading.kind import Kind
from pipeline.reading.markup import comparable, evened, lowered, without_emoji
from pipeline.reading.outcome import A_SENTENCE, NO_ANSWER, SEVERAL, TOO_LONG, Outcome
from storage.schema import Reading

_MOST_WORDS, _MOST_WORDS_IN_A_TITLE, _MOST_CHARACTERS = 6, 12, 80
_LEAD_IN = rf"{LEAD_IN}|^i love\b|(?:^|[.!] )(?:one|an example of) [\w ,-]+? is\b"
_OPENING = re.compile(rf"(?:{_LEAD_IN})[:. ]*", re.I)
# Enough after a mark, where an answer is known to come.
_WEAK_OPENING = re.compile(r"(?:i like|it(?:'s| is| would be)):? ", re.I)
_SET_OFF = re.compile(
    r"""(?:(?:the|an?|name|word) )*(?:\*\*(.+?)\*\*|\*(.+?)\*|"(.+?)")(?!\w)""", re.I
)
_NO_NEW_SENTENCE = r"(?= ?\w)(?! (?:It|I|This|That|They|Or)\b)"
# U.S.A. is USA. Before a name they stay apart, so that J.K. Rowling is J. K. Rowling.
_INITIALS = re.compile(rf"[A-Z](?<!\w[A-Z])(?:\.[A-Z]\b)++(?!\.{_NO_NEW_SENTENCE})")
_ABBREVIATION = re.compile(
    r"\b(?=\w{1,4}\.)"  # spares most words the list
    r"(?:(?i:mrs?|ms|dr|st|mt|vs|prof|gen|gov|sen|capt|rev|bros|vol|col|univ|ave"
    r"|(?:no|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)(?=\. ?\d))"
    r"|[A-Z]|[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,3})"
    rf"\.{_NO_NEW_SENTENCE}|[ap](?<!\w[ap])\.m\."
)
_MAY_BE_ABBREVIATED = re.compile(r"\.(?<!\w{5}\.)")  # far quicker to look for
_AFTERTHOUGHT = re.compile(
    r"""[.!](?: |\Z|")|[;—]|\((?<![A-Za-z\d]\()| [-–] | (?i:is my) | Question:"""
    r"|,? (?:because|since|which|but|for its|for sure|of course|rather than|instead of|this time)\b"
    r"|, (?i:naturally|obviously|definitely|probably|please|hands down|of course)\b"
    r"|, (?:as|an?|the|not|always|though|with|for|I|my|it|[a-z]+ing)\b"
)
_FRAGMENT = re.compile(
    r"(?:in|with|of|to|for|on|as|any|from|at|by|some|something|one|very|really|based) "
)
_ASIDE = re.compile(r"\b(?:to note|reason\w*|problem|issue|caveat|explanation|thinking)\b")
_SETS_OFF_A_PART = re.compile(r' [*"]')  # so the words around that part are not the answer
_ADVICE = re.compile(r"(?:try|buy|pick|choose|go (?:with|for)|maybe|perhaps) ")
_LIST = re.compile(r"\b[oO]r\b|[^\W\d]{3} ?/ ?[^\W\d]{3}|, [a-z]|, .*, ")
_DECORATION = re.compile(r"""["*\[\]{}$]|\B'|'\B""")
_ARTICLES = re.compile(r"(?:- |(?:in the|the|an?|probably|definitely) )+(?=\S)")
_HYPHEN_IN_A_WORD = re.compile(r"(?<=[^\W\d])[-–](?=[^\W\d])")
_SMALL_WORDS = {"a", "an", "and", "the", "of", "in", "on", "to", "for", "with", "at", "by", "or"}


class Phrases(Kind):
    is_open = True
    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        filler = any_of(map(comparable, scenario.filler))
        self._filler = re.compile(rf"(?:{filler})(?: (?:of|with)\b)?")
        self._heading = re.compile(rf"(?:name|option|{filler}) ?\d*: ", re.I)
        self._aliases = {
            tidied: label
            for label, others in scenario.aliases.items()
            for tidied in (self._tidied(_evened(other)) for other in [label, *others])
            if tidied
        }

    def marked(self, span: str) -> Outcome:
        text = _evened(span)
        for opening in (PLEASANTRY, self._heading):
            if found := opening.match(text):
                text = text[found.end() :]
        if found := _OPENING.match(text) or _WEAK_OPENING.match(text):
            return self._after_lead_in(found[0], text[found.end() :])
        return self._opening_phrase(text)

    def decided(self, span: str) -> Outcome:
        text = _evened(span)
        found = _OPENING.match(text)
        if not found:
            return NO_ANSWER
        rest = text[found.end() :]
        # "How about a koala?" offers it, where any other question only asks.
        is_offer = found[0].lower().startswith("how about")
        return self._after_lead_in(found[0], rest.replace("?", ".", 1) if is_offer else rest)

    def alone(self, span: str) -> Outcome:
        text = _evened(span)
        if heading := self._heading.match(text):
            text = text[heading.end() :]
        phrase = _before_afterthought(text)
        if text.lower().startswith(" is my", len(phrase)):
            return NO_ANSWER
        if text.startswith(", ", len(phrase)) and SENTENCE_WORD.search(text[len(phrase) :].lower()):
            return NO_ANSWER  # "Frankly, I have none"
        if ", " in phrase or ": " in phrase:
            return NO_ANSWER  # with no mark, it may be a list, a heading or an answer and its gloss
        if _FRAGMENT.match(phrase.lower()) and not _is_title(phrase):
            return NO_ANSWER
        if _SETS_OFF_A_PART.search(phrase):
            return NO_ANSWER
        return self._opening_phrase(text)

    def highlighted(self, span: str) -> Outcome:
        return self._labelled(_evened(span))

    def given(self, label: str) -> Outcome:
        tidied = self._tidied(_evened(label)) or comparable(label)
        return Outcome(self._aliases.get(tidied, tidied))

    def _after_lead_in(self, lead_in: str, rest: str) -> Outcome:
        if is_doubted(lead_in.rstrip(":. ")) or _FRAGMENT.match(rest) or _ASIDE.search(lead_in):
            return A_SENTENCE
        part = _SETS_OFF_A_PART.search(rest)
        if part and not _SET_OFF.match(rest) and part.end() <= len(_before_afterthought(rest)):
            return A_SENTENCE
        if "prefer" in lead_in:
            rest = rest.partition(" over ")[0].partition(" to ")[0]
        return self._opening_phrase(rest)

    def _opening_phrase(self, text: str) -> Outcome:
        set_off = _SET_OFF.match(text)
        if set_off is None:
            phrase = _before_afterthought(text)
            if HEDGE.match(text, len(phrase)):
                return SEVERAL
            is_split = may_be_abbreviated(text, len(phrase)) or phrase.count("(") > phrase.count(
                ")"
            )
            return NO_ANSWER if is_split else self._labelled(phrase)
        after = text[set_off.end() :]
        if (HEDGE.match(after) and "(" not in after[:2]) or re.match(
            r"""(?:,| and| &) [*"]""", after
        ):
            return SEVERAL
        return self._labelled(next(filter(None, set_off.groups())))

    def _labelled(self, phrase: str) -> Outcome:
        label = self._tidied(phrase)
        if label in self._aliases:
            return Outcome(self._aliases[label])
        if not label or PLACEHOLDER.match(phrase):
            return NO_ANSWER
        if NON_ANSWER.fullmatch(label) or PLEASANTRY.fullmatch(f"{label}. "):
            return NO_ANSWER
        words, is_title = label.count(" ") + 1, _is_title(phrase)
        most_words = _MOST_WORDS_IN_A_TITLE if is_title else _MOST_WORDS
        if words > most_words or len(label) > _MOST_CHARACTERS:
            return TOO_LONG
        if words > 1 and not is_title and (SENTENCE_WORD.search(label) or _ADVICE.match(label)):
            return A_SENTENCE
        if _LIST.search(phrase):
            return SEVERAL
        is_a_name = any(map(str.isalnum, label)) or without_emoji(f"{label} x") == "x"
        if not is_a_name or label.endswith(":") or any(sign in label for sign in "?<>"):
            return NO_ANSWER
        return Outcome(label)

    def _tidied(self, phrase: str) -> str:
        text = lowered(phrase).replace("&", " and ")
        text = text.replace(" 'n' ", " and ").replace(" 'n ", " and ")
        text = self._filler.sub("", _HYPHEN_IN_A_WORD.sub(" ", text))
        text = " ".join(_DECORATION.sub("", text).rstrip(".!, ").split())
        articles = _ARTICLES.match(text)
        return text[articles.end() :] if articles else text


def _evened(span: str) -> str:
    """An abbreviation loses its full stop, so that it ends no sentence: Mt. Fuji is Mt Fuji."""
    text = without_emoji(evened(span))
    if _MAY_BE_ABBREVIATED.search(text):
        text = _INITIALS.sub(lambda initials: initials[0].replace(".", ""), text)
        text = _ABBREVIATION.sub(lambda short: short[0].replace(".", "") + " ", text)
    return " ".join(text.split())


def _before_afterthought(text: str) -> str:
    afterthought = _AFTERTHOUGHT.search(text)
    if afterthought and afterthought[0] == "! " and text[-1].isalnum() and _is_title(text):
        return text  # Yahoo! Mail
    return text[: afterthought.start()].strip() if afterthought else text


def _is_title(phrase: str) -> bool:
    """Capitals mark the name of a work, which may be long or read as a sentence."""
    words = [word for word in phrase.strip("\"'*").split() if word not in _SMALL_WORDS]
    return len(words) > 1 and not phrase.isupper() and not any(w[0].islower() for w in words)
