"""The English phrases that the reader knows, as patterns.

Those that are plain strings are parts of larger patterns, and suit both `re` and RE2.
"""

import re
from collections.abc import Iterable

_I = r"(?:i(?: think i)?(?:['’](?:ll|d|m|ve)| will| would| shall| must| am| have)?|let['’]s)"
# Words between the subject and its verb: "I will probably just pick".
_MANNER = (
    r"(?: (?:going to|like to|have to|want to|choose to|decided? to|opt to|continue(?: to)?|keep"
    r"|switch to|once again|still|initially|just|also|now|again|always|probably|definitely|randomly|likely))*"
)
# The speaker as a subject: "I", "I'll", "I have decided to", "let's".
I_WILL = _I + _MANNER
# Verbs of choosing.
PICKS = (
    r"pick(?:ed|ing)?|cho(?:ose|se|osing|sen)|select(?:ed|ing)?|(?:go|going|went) (?:with|for)"
    r"|stick(?:ing)? (?:with|to)|opt(?:ed)? for|decided? on|settled? on|prefer|say|guess|rolled"
    r"|(?:hid(?:e|den|ing)?|put|placed?)(?: it| the \w+)? in(?:side)?|open(?:ed|ing)?"
)
_MY_CHOICE = r"(?:favou?r(?:ite|ed)|choice|pick|guess|selection|decision|recommendation|suggestion)"
_IS = r"(?: is| would be| will be| has to be|:)"
_UP_TO_SIX_WORDS = r"(?: [\w-]+){0,6}?"
ANSWER_IS = r"\b(?:the|my|an) (?:final |correct |right |best |optimal )?answer (?:is|would be)\b"
# How a sentence that gives an answer begins: "I'll go with", "my choice is", "how about".
LEAD_IN = (
    rf"\b(?:{I_WILL} (?:{PICKS})\b(?: is\b)?"
    rf"|my (?:(?:final|own|top|personal|absolute|first|best|random|all-time) )?{_MY_CHOICE}{_UP_TO_SIX_WORDS}{_IS}"
    rf"|{ANSWER_IS}"
    r"|here(?:['’]s| is) (?:an?|one|my|your) [^:.!?\n]*:|how about)"
)

# In the clause before a possible answer, any of these says that the reply does not choose it.
_DENIAL = re.compile(
    r"\b(?:not|never|cannot|avoid\w*|hate|dislike|except|than(?!.* is )|instead of|over|neither|nor|without"
    r"|such as|unlike|refus\w+|declin\w+|reject\w*|least|less|anything but|rule out|skip"
    r"|wrong|worst|pas|nicht|kein\w*|не)\b"
    r"|n['’]t\b|\bno \Z|[不没]"
)
# A real condition. "If I had to choose" is only a way to lead in to an answer.
_IF = r"if(?! i (?:had to|have to|must|were|was|am))|unless"
_CONDITION = re.compile(rf"\b(?:{_IF}|whether|suppose)\b")
_CLAUSE_ENDS = ",;:—–"
_SENTENCE_ENDS = ".!?\n"
SENTENCE_END = re.compile(r"[.!?](?:\s|\Z|[\"'])")
LIST_ITEM = r"(?:[-*•]|\d{1,2}[.)]) "

# Follows an answer that is named only to be rejected: "mint is too obvious".
DISMISSAL = re.compile(
    r"""[ "'*)\]]*(?: \w+)?? ?(?:is|are|was|would be|seems)"""
    r"(?: not|n't| too| wrong| incorrect| out|[^.!?]*, but"
    r"|(?: an?| the)?(?: \w+)?? (?:mistake|error|bad|worse|worst|foolish|unwise|irrational))\b"
)
# Follows an answer that is not the only one, or has a condition: "mint, or maybe", "mint if".
HEDGE = re.compile(
    r"""[ "'*)\]]*(?:(?:[,.!(] ?)?(?:or|and/or|maybe|perhaps)"""
    rf"|(?:[,(] ?)?(?:but )?(?:only )?(?:{_IF}))\b",
    re.I,
)
# Starts an aside after an answer: "mint, because", "mint (".
REMARK = re.compile(
    r"[;—–(]| - |, \w+ing |,? (?:because|since|as|which|while|although|though|in case)\b"
)
# Phrases by which a model declines to answer.
REFUSES = (
    r"\b(?:as an ai|language model|i (?:can ?not|can['’]t|won['’]t|am unable|am not able)"
    r"|i['’]m (?:unable|not able|sorry)|i (?:don['’]t|do not) have)\b"
)
# A phrase with one of these words is a sentence about something, and not its name.
SENTENCE_WORD = re.compile(
    r"(?:^| )(?:i|i'\w+|you|you'\w+|your|we|it|it's|they|he|she|my|me|us|them|is|are|was|were|be"
    r"|not|no|\w+n't|cannot|can|will|would|should|has|have|do|does|if|that|this|there|which|what"
    r"|here's|let's|that's|sounds|seems|comes)(?: |$)"
)
# Words that stand where an answer should, and are none.
NON_ANSWER = re.compile(
    r"(?:none(?: (?:in|of|at|really)\b.*)?|nothing(?: in particular)?|n/a|unknown|undecided|unsure"
    r"|uncertain|unclear|subjective|complicated|(?:it )?depends(?: on.*)?|any|anything|whatever"
    r"|(?:impossible|hard|difficult|unable) to .*|not (?:sure|applicable)"
    r"|no (?:idea|preference|answer|favou?rite|comment)|i (?:don't|do not) know"
    r"|here|sorry|sure|okay|ok|hello|hi|hmm+|answer|guess|i|it|this|that|my|your|the|favou?rite)[.!]?"
)
# Small talk at the start of a reply: "Sure!", "Good question."
PLEASANTRY = re.compile(
    r"(?:\**(?:sure(?: thing)?|okay|ok|alright|well|hmm+|ah|oh|honestly|certainly|of course|absolutely"
    r"|got it|hello|hi|thank(?:s| you)(?: for \w+)?|good luck"
    r"|happy to help|no problem|here you go|let's see|let me (?:see|think)"
    r"|(?:what an? )?(?:good|great|tough|interesting|fun|nice) (?:question|choice|call|one))[,.!]+\**\s+)+",
    re.I,
)
# A template that was not filled in: "[your answer]".
PLACEHOLDER = re.compile(r"\[.*\]|<.*>")
_SHORT_NAME = re.compile(r"\b[A-Z][a-z]{1,4}\Z")
_REST_OF_A_NAME = re.compile(r"\. (?:[a-z\d]|[A-Z]\S*(?: [A-Z]\S*)*(?:\Z| [(—-]))")
# Thai, Lao, kana, Han and Hangul, in which a space need not follow a word.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def last_sentence(before: str) -> str:
    """Return what follows the last full stop, question mark, exclamation mark or line end."""
    return before[max(map(before.rfind, _SENTENCE_ENDS)) + 1 :]


def last_clause(before: str) -> str:
    """Return what follows the last end of a sentence, or the last comma, colon or dash."""
    return before[max(map(before.rfind, _SENTENCE_ENDS + _CLAUSE_ENDS)) + 1 :]


def is_doubted(before: str) -> bool:
    """Return whether what follows this text is denied ("not mint") or only supposed ("if mint")."""
    sentence = last_sentence(before).lower()
    if not sentence:
        return False
    return bool(_CONDITION.search(sentence) or _DENIAL.search(last_clause(sentence)))


def may_be_abbreviated(text: str, end: int) -> bool:
    """Return whether `text[end]` is a full stop that may be inside a name: "Univ. of Michigan"."""
    return bool(_REST_OF_A_NAME.match(text, end) and _SHORT_NAME.search(text, 0, end))


def phrases_pattern(phrases: Iterable[str]) -> str:
    """Return a pattern for any of these whole phrases, the longest first. With none, it never matches."""
    words = []
    others = []
    for phrase in sorted(filter(None, phrases), key=lambda phrase: (-len(phrase), phrase)):
        pattern = re.escape(phrase)
        if _needs_word_boundary(phrase[-1]):
            pattern += r"\b"
        if _needs_word_boundary(phrase[0]):
            words.append(pattern)
        else:
            others.append(pattern)
    if words:
        # Under one shared boundary, the alternatives are tried only where a word starts.
        others.append(rf"\b(?:{'|'.join(words)})")
    return "|".join(others) or r"[^\s\S]"


def _needs_word_boundary(character: str) -> bool:
    return character.isalnum() and not _UNSPACED_SCRIPT.match(character)
