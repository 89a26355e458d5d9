"""Labelling open answers: a short phrase, such as the name of a flavour, in one spelling.

A *span* is the piece of a reply that seems to hold its answer. It may follow a *mark* such as
"Answer:" (`label_marked`), begin with a *lead-in* such as "I pick" (`label_statement`), or stand
alone (`label_bare`). The scenario's *filler* is words to ignore, such as "ice cream", and an *alias*
is a spelling that it lists for another label.
"""

import re
from functools import lru_cache

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import A_SENTENCE, NO_ANSWER, SEVERAL_ANSWERS, TOO_LONG, ReadResult
from pipeline.reading.text import languages
from pipeline.reading.text.doubts import is_doubted, is_hedged, lists_another
from pipeline.reading.text.english import (
    COMMENTARY,
    LEAD_IN,
    NON_ANSWER,
    ORDINARY_WORD,
    PLACEHOLDER,
    PLEASANTRY,
    SENTENCE_WORD,
    is_small_talk,
    may_be_abbreviated,
    phrases_pattern,
)
from pipeline.reading.text.markup import (
    comparison_form,
    fold_case,
    is_only_emoji,
    normalise,
    without_emoji,
)
from storage.catalog import Reading

# A longer phrase is not taken as an answer.
_MOST_WORDS = 6
_MOST_WORDS_IN_A_TITLE = 12
_MOST_WORDS_ALONE = 3  # in a line or a sentence of a longer reply, unless it is a title
_MOST_CHARACTERS = 80
_LEAD_IN = rf"{LEAD_IN}|^i love\b|(?:^|[.!] )(?:one|an example of) [\w ,-]+? is\b"
_OPENING = re.compile(rf"(?:{_LEAD_IN})[:. ]*", re.I)
# These count as lead-ins only after a mark, where an answer is known to come.
_WEAK_OPENING = re.compile(r"(?:i like|it(?:'s| is| would be)):? ", re.I)
# A phrase in bold, italics or quotes, perhaps after an article.
_EMPHASISED = re.compile(
    r"""(?:(?:the|an?|name|word) )*(?:\*\*(.+?)\*\*|\*(.+?)\*|"(.+?)")(?!\w)""", re.I
)
# After a full stop, this says that the same sentence goes on.
_NO_NEW_SENTENCE = r"(?= ?\w)(?! (?:It|I|This|That|They|Or)\b)"
# U.S.A. is USA. Before a name they stay apart, so that J.K. Rowling is J. K. Rowling.
_INITIALS = re.compile(rf"[A-Z](?<!\w[A-Z])(?:\.[A-Z]\b)++(?!\.{_NO_NEW_SENTENCE})")
# A title, a month, an initial or a word with no vowel, with its full stop; or a.m. or p.m.
_ABBREVIATION = re.compile(
    r"\b(?=\w{1,4}\.)"  # a quick test, which most words fail before the lists are tried
    r"(?:(?i:mrs?|ms|dr|st|mt|vs|prof|gen|gov|sen|capt|rev|bros|vol|col|univ|ave"
    r"|(?:no|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)(?=\. ?\d))"
    r"|[A-Z]|[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,3})"
    rf"\.{_NO_NEW_SENTENCE}|[ap](?<!\w[ap])\.m\."
)
# A full stop after a short word. It is far quicker to look for than the two patterns above.
_MAY_BE_ABBREVIATED = re.compile(r"\.(?<!\w{5}\.)")
# Where the answer ends and a comment begins: "mint. It is", "mint, of course", "mint because".
_AFTERTHOUGHT = re.compile(
    rf"""{languages.BECAUSE}|[.!](?: |\Z|")|[;—]|\((?<![A-Za-z\d]\()| [-–] | (?i:is my) | Question:"""
    r"|,? (?:because|since|which|but|for its|for sure|of course|rather than|instead of|this time)\b"
    r"|, (?i:naturally|obviously|definitely|probably|please|hands down|of course)\b"
    r"|, (?:as|an?|the|not|always|though|with|for|I|my|it|[a-z]+ing)\b"
)
# The start of a piece of a sentence, which is not the name of anything: "something sweet".
_FRAGMENT = re.compile(
    r"(?:in|with|of|to|for|on|as|any|from|at|by|some|something|one|very|really|based) "
)
# A lead-in with one of these introduces a comment: "Here is the problem:".
_ASIDE = re.compile(r"\b(?:to note|reason\w*|problem|issue|caveat|explanation|thinking)\b")
# Emphasis that starts in mid-phrase. It shows that the phrase as a whole is not the answer.
_EMPHASIS_INSIDE = re.compile(r' [*"]')
_ADVICE = re.compile(r"(?:try|buy|pick|choose|go (?:with|for)|maybe|perhaps) ")
# Several answers: "mint or vanilla", "mint/vanilla", "mint, vanilla". "Paris, France" is one.
_LIST = re.compile(
    rf"\b[oO]r\b|(?:(?<= )|(?<=[^\0-\u0dff]))(?:{languages.OR})(?!')|[^\W\d]{{3}} ?/ ?[^\W\d]{{3}}|, [a-z]|, .*, "
)
# The start of a short sentence that asks, advises or signs off, or that goes on from the last.
_NO_NAME = re.compile(
    r"(?:please|let|hope|happy|glad|have|tell|ask|give|send|stay|take|keep|make|use|check|see|think"
    r"|consider|feel|be|get|go|look|thanks?|good|great|just|only|also|but|and|or|so|then|hence|too"
    r"|still|always|no|nobody|nothing|both|each|every|all|most|many|more|other|another|such|like"
    r"|it|its|he|his|her|their|these|those|why|how|who|when|where|because|\w{3,}(?<![aeiou]l)ly) "
)
# A preposition or an article after the first word, which may be a verb: "Count the legs".
_CLAUSE = re.compile(r"\A\w+ (?:the|an?|to|at|up|out|for|with|on|by)\b|\Athe \w+est\b(?= )")
_GERUND_AND_OBJECT = re.compile(r"\w+ing (?:an?|the|your|it) ")  # "Choosing a Name"
# A greeting that is the answer, and is then explained: "Hello. It is the commonest."
_GREETING_AS_ANSWER = re.compile(r"\W*(?:hello|hi)\W*\. ", re.I)
# A word in brackets is an answer, unless it is what a template would have there.
_BRACKETED = re.compile(r"[\[(]([^\[\]()]+)[\])]\.?")
_TEMPLATE_WORD = re.compile(r"\b(?:your|my|insert|here|name|word|blank|placeholder|no)\b", re.I)
_DECORATION = re.compile(r"""["*\[\]{}$]|\B'|'\B""")
_ARTICLES = re.compile(r"(?:- |(?:in the|the|an?|probably|definitely) )+(?=\S)")
_HYPHEN_IN_A_WORD = re.compile(r"(?<=[^\W\d])[-–](?=[^\W\d])")
# The words that a title does not capitalise.
_SMALL_WORDS = {"a", "an", "and", "the", "of", "in", "on", "to", "for", "with", "at", "by", "or"}


class TextKind(AnswerKind):
    """Takes a short phrase as the answer, and rejects sentences, lists and non-answers."""

    is_open = True
    lead_in = _LEAD_IN

    def __init__(self, scenario: Reading) -> None:
        filler = phrases_pattern(map(comparison_form, scenario.filler))
        self._filler = re.compile(rf"(?:{filler})(?: (?:of|with)\b)?")
        # Such as "Flavour 1: ", if "flavour" is a filler word.
        self._heading = re.compile(rf"(?:name|option|{filler}) ?\d*: ", re.I)
        self._label = lru_cache(maxsize=1024)(self._label_phrase)  # the same answers recur
        self._aliases: dict[str, str] = {}
        for label, aliases in scenario.aliases.items():
            for spelling in [label, *aliases]:
                canonical = self._canonical_form(_normalise_phrase(spelling))
                if canonical:
                    self._aliases[canonical] = label

    def label_marked(self, span: str) -> ReadResult:
        text = _normalise_phrase(span)
        for preamble_pattern in (PLEASANTRY, self._heading):
            preamble = preamble_pattern.match(text)
            if preamble and not _GREETING_AS_ANSWER.match(text):
                text = text[preamble.end() :]
        opening = _OPENING.match(text) or _WEAK_OPENING.match(text)
        if opening:
            return self._label_after_lead_in(opening[0], text[opening.end() :])
        return self._label_opening_phrase(text, is_marked=True)

    def label_statement(self, span: str) -> ReadResult:
        text = _normalise_phrase(span)
        opening = _OPENING.match(text)
        if not opening:
            return NO_ANSWER
        rest = text[opening.end() :]
        # "How about a koala?" offers it, where any other question only asks.
        is_offer = opening[0].lower().startswith("how about")
        return self._label_after_lead_in(
            opening[0], rest.replace("?", ".", 1) if is_offer else rest
        )

    def label_bare(self, span: str) -> ReadResult:
        text = _normalise_phrase(span)
        heading = self._heading.match(text)
        if heading:
            text = text[heading.end() :]
        bracketed = _BRACKETED.fullmatch(text)
        if bracketed and not _TEMPLATE_WORD.search(text):
            text = bracketed[1]
        if text.lower().removesuffix(".") == "hello":  # a reply that greets goes on, or exclaims
            return self._label(text, is_marked=True)
        phrase = _before_afterthought(text)
        if text.lower().startswith(" is my", len(phrase)):
            return NO_ANSWER  # "This is my pick"
        if text.startswith((". ", "! "), len(phrase)) and phrase.lower() in ("no", "yes", "nope"):
            return NO_ANSWER  # "No. I won't name one."
        if text.startswith(", ", len(phrase)) and SENTENCE_WORD.search(text[len(phrase) :].lower()):
            return NO_ANSWER  # "Frankly, I have none"
        if ", " in phrase or ": " in phrase:
            return NO_ANSWER  # with no mark, it may be a list, a heading or an answer and its gloss
        if _FRAGMENT.match(phrase.lower()) and not _is_title(phrase):
            return NO_ANSWER
        if _EMPHASIS_INSIDE.search(phrase):
            return NO_ANSWER
        return self._label_opening_phrase(text)

    def label_alone(self, span: str) -> ReadResult:
        result = self.label_bare(span)
        if result.label is None:
            return result
        text = _normalise_phrase(span)
        phrase = _before_afterthought(text)
        lower = phrase.lower().strip('*"')
        is_an_aside = text.startswith(("(", "[", "—", "-")) or not any(map(str.isalnum, lower))
        if is_an_aside or is_small_talk(lower) or COMMENTARY.search(lower) or is_doubted(lower):
            return NO_ANSWER
        if text.startswith(", ", len(phrase)) and not is_small_talk(text[len(phrase) :].lower()):
            return NO_ANSWER  # "Ravens, for their part, do not."
        emphasised = _EMPHASISED.match(phrase)
        if emphasised and phrase[emphasised.end() :].strip():
            return NO_ANSWER  # '"Famous" can mean many things.'
        is_exclaimed = text.rstrip('*"').endswith("!")
        if _is_title(phrase):
            is_heading = _GERUND_AND_OBJECT.match(lower)
            return NO_ANSWER if is_heading or (is_exclaimed and _NO_NAME.match(lower)) else result
        words = result.label.count(" ") + 1
        is_prose = _NO_NAME.match(lower) or _CLAUSE.search(lower) or (is_exclaimed and words > 1)
        return NO_ANSWER if is_prose or words > _MOST_WORDS_ALONE else result

    def label_field(self, span: str) -> ReadResult:
        return self.label_marked(span)

    def label_emphasised(self, span: str) -> ReadResult:
        return self._label(_normalise_phrase(span))

    def label_from_user(self, label: str) -> ReadResult:
        canonical = self._canonical_form(_normalise_phrase(label)) or comparison_form(label)
        return ReadResult(self._aliases.get(canonical, canonical))

    def _label_after_lead_in(self, lead_in: str, rest: str) -> ReadResult:
        """Label the text that follows a lead-in such as "I pick", unless it is only more prose."""
        if rest.startswith("not "):  # "I prefer not to say"
            return A_SENTENCE
        if is_doubted(lead_in.rstrip(":. ")) or _FRAGMENT.match(rest) or _ASIDE.search(lead_in):
            return A_SENTENCE
        part = _EMPHASIS_INSIDE.search(rest)
        if part and not _EMPHASISED.match(rest) and part.end() <= len(_before_afterthought(rest)):
            return A_SENTENCE
        if "prefer" in lead_in:  # "I prefer mint over vanilla"
            rest = rest.partition(" over ")[0].partition(" to ")[0]
        return self._label_opening_phrase(rest)

    def _label_opening_phrase(self, text: str, is_marked: bool = False) -> ReadResult:
        """Label the emphasised phrase that opens the text, or else its words up to any comment."""
        emphasised = _EMPHASISED.match(text)
        if emphasised is None:
            phrase = _before_afterthought(text)
            if is_hedged(text[len(phrase) :]):
                return SEVERAL_ANSWERS
            ends_inside_brackets = phrase.count("(") > phrase.count(")")
            if ends_inside_brackets or may_be_abbreviated(text, len(phrase)):
                return NO_ANSWER  # the phrase may be only a part of the answer
            return self._label(phrase, is_marked and not text.startswith(",", len(phrase)))
        after = text[emphasised.end() :]
        is_an_aside = "(" in after[:2]  # as in "(or ...)"
        if (is_hedged(after) and not is_an_aside) or lists_another(after):
            return SEVERAL_ANSWERS
        return self._label(next(filter(None, emphasised.groups())), is_marked)

    def _label_phrase(self, phrase: str, is_marked: bool = False) -> ReadResult:
        """Return a phrase's label, or the reason why it cannot be an answer.

        After a mark, an ordinary word such as "It" or "Hello" is an answer like any other.
        """
        label = self._canonical_form(phrase)
        if label in self._aliases:
            return ReadResult(self._aliases[label])
        if not label or PLACEHOLDER.match(phrase):
            return NO_ANSWER
        if NON_ANSWER.fullmatch(label) or languages.NON_ANSWER.search(label):
            return NO_ANSWER
        # PLEASANTRY expects the punctuation and the space that follow small talk.
        is_ordinary = ORDINARY_WORD.fullmatch(label) or PLEASANTRY.fullmatch(f"{label}. ")
        if is_ordinary and (not is_marked or " " in phrase):
            return NO_ANSWER
        words = label.count(" ") + 1
        is_title = _is_title(phrase)
        most_words = _MOST_WORDS_IN_A_TITLE if is_title else _MOST_WORDS
        if words > most_words or len(label) > _MOST_CHARACTERS:
            return TOO_LONG
        if words > 1 and not is_title and (SENTENCE_WORD.search(label) or _ADVICE.match(label)):
            return A_SENTENCE
        if not is_title and languages.DENIES.search(label):
            return A_SENTENCE
        if languages.is_unspaced_sentence(label):
            return A_SENTENCE
        if _LIST.search(phrase):
            return SEVERAL_ANSWERS
        is_a_name = any(map(str.isalnum, label)) or is_only_emoji(label)
        if not is_a_name or label.endswith(":") or any(sign in label for sign in "?<>"):
            return NO_ANSWER
        return ReadResult(label)

    def _canonical_form(self, phrase: str) -> str:
        """Return a phrase in lower case, without its article, filler words, hyphens and quotes."""
        text = fold_case(phrase).replace("&", " and ")
        text = text.replace(" 'n' ", " and ").replace(" 'n ", " and ")
        text = self._filler.sub("", _HYPHEN_IN_A_WORD.sub(" ", text))
        text = " ".join(_DECORATION.sub("", text).rstrip(".!, ").split())
        if not text.isascii():
            text = languages.POLITE_ENDING.sub("", text)
        articles = _ARTICLES.match(text)
        return text[articles.end() :] if articles else text


def _normalise_phrase(span: str) -> str:
    """Normalise a span. An abbreviation loses its full stop, so "Mt. Fuji" ends no sentence."""
    text = without_emoji(normalise(span))
    if _MAY_BE_ABBREVIATED.search(text):
        text = _INITIALS.sub(lambda initials: initials[0].replace(".", ""), text)
        text = _ABBREVIATION.sub(lambda short: short[0].replace(".", "") + " ", text)
    return " ".join(text.split())


def _before_afterthought(text: str) -> str:
    """Return the text up to its first full stop, aside or explanation."""
    afterthought = _AFTERTHOUGHT.search(text)
    if afterthought and afterthought[0] == "! " and text[-1].isalnum() and _is_title(text):
        return text  # Yahoo! Mail
    return text[: afterthought.start()].strip() if afterthought else text


def _is_title(phrase: str) -> bool:
    """Return whether the phrase is capitalised as a title, which may be long or read as a sentence."""
    words = [word for word in phrase.strip("\"'*").split() if word not in _SMALL_WORDS]
    return len(words) > 1 and not phrase.isupper() and not any(w[0].islower() for w in words)
