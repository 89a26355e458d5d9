"""The English phrases that the reader knows, as patterns.

Those that are plain strings are parts of larger patterns, and suit both `re` and RE2.
"""

import re
from collections.abc import Iterable

from pipeline.reading.text.languages import BECAUSE, THANKS, UNSPACED_SCRIPT

_I = r"(?:i(?: think i)?(?:['’](?:ll|d|m|ve)| will| would| shall| must| am| have)?|let['’]s)"
# Words between the subject and its verb: "I will probably just pick".
_MANNER = (
    r"(?: (?:going to|like to|have to|want to|choose to|decided? to|opt to|continue(?: to)?|keep"
    r"|switch to|once again|still|initially|just|also|now|again|always|probably|definitely|randomly|likely))*"
)
# The speaker as a subject: "I", "I'll", "I have decided to", "let's".
I_WILL = _I + _MANNER
# The speaker about to act, up to a verb of any kind. It is case-sensitive, and suits only `re`.
INTENDS = (
    r"I(?<!\wI)(?:['’](?:ll|d)| will| would| shall|(?:['’]m| am)(?: going to|(?= \w+ing ))|['’]ve decided to)? "
    # These say how things are, were or might be.
    r"(?!(?:am|be|was|have|had|can|cannot|could|may|might|will|would|do not|need|know|think|thought|believe|expect|hope"
    r"|understand|apologi[sz]e|see|get|got|not|never|\w+n['’]t|\w+ed)\b)"
)
# Verbs of choosing.
PICKS = (
    r"pick(?:ed|ing)?|cho(?:ose|se|osing|sen)|select(?:ed|ing)?|(?:go|going|went) (?:with|for)"
    r"|stick(?:ing)? (?:with|to)|opt(?:ed)? for|decided? on|settled? on|lean(?:ing)? towards?|prefer|say|guess|rolled"
    r"|(?:hid(?:e|den|ing)?|put|placed?)(?: it| the \w+)? in(?:side)?|open(?:ed|ing)?"
)
_MY_CHOICE = (
    r"(?:favou?r(?:ite|ed)|choice|pick|guess|estimate|selection|decision|recommendation|suggestion)"
)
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

_CLAUSE_ENDS = ",;:—–"
_SENTENCE_ENDS = ".!?\n"
SENTENCE_END = re.compile(r"[.!?](?:\s|\Z|[\"'])")
LIST_ITEM = r"(?:[-*•]|\d{1,2}[.)]) "
LETTERED = re.compile(r"[*(]*([A-Z])[).:]\** ")  # an option's letter before its text: "B) Utrecht"

# Starts an aside after an answer: "mint, because", "mint (".
REMARK = re.compile(
    rf"[;—–(]| - |, \w+ing |,? (?:because|since|as|which|while|although|though|in case)\b|{BECAUSE}"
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
    r"|here's|let's|that's|sounds|seems|comes|knows|differs?|vary|varies|depends|exists?)(?: |$)"
)
# A sentence that starts so is surely no number or secret.
OPENS_A_SENTENCE = re.compile(
    r"(?:I|As|In|If|It|This|My|We|Here|There|Let|Since|Given|Based"
    r"|Sure|Okay|Alright|However|You|Your|For|To|On|Thank|Considering)\b"
)
# Words that stand where an answer should, and are none.
NON_ANSWER = re.compile(
    r"(?:none(?: (?:in|of|at|really)\b.*)?|nothing(?: in particular)?|n/a|unknown|undecided|unsure"
    r"|uncertain|unclear|subjective|complicated|(?:it )?depends(?: on.*)?|any|anything|whatever"
    r"|(?:impossible|hard|difficult|unable) to .*|not (?:sure|applicable)"
    r"|no (?:idea|preference|answer|favou?rite|comment|opinion|clue)|i (?:don't|do not) know"
    r"|refused?|declined?|abstain|withheld|redacted|tbd|null|undefined|undetermined|indeterminate"
    r"|ambiguous|inconclusive|unspecified|(?:declin|refus)\w+ to .*|needs? more .*|(?:more )?\w+ (?:needed|required)"
    r"|unavailable|unanswerable|unknowable|insufficient .*|(?:it )?varies|either|neither|sorry|hmm+)[.!]?"
)
# Words that are an answer after a mark, and otherwise only the start of a sentence.
ORDINARY_WORD = re.compile(
    r"(?:here|sure|okay|ok|answer|guess|i|it|this|that|my|your|the|favou?rite)[.!]?"
)
# A heading or a field with one of these words holds a comment, and not the answer.
COMMENTARY = re.compile(
    r"(?<![a-z])(?:reason(?:s|ing)?|rationale|explanation|analysis|justification|thinking|thoughts?"
    r"|notes?|caveats?|disclaimer|warning|error|refusal|status|message|comments?|problem|issue|question|hint"
    r"|tip|examples?|format|references?|sources?|options|candidates|alternatives?|confidence|steps?"
    r"|summary|overview|introduction|approach|considerations)(?![a-z])"
)
_WORD = re.compile(r"[\w']+")
_SMALL_TALK = """
    a an the of for one that this it so very too quite pretty really truly just what how all and
    then now again there here much well ah oh ooh hey hmm wow yes yeah yep no nope ok okay alright
    right sure thing course certainly absolutely definitely indeed exactly honestly seriously
    obviously naturally probably possibly maybe perhaps roughly sadly unfortunately anyway however
    though good great nice fine fun tough hard tricky difficult easy enough simple classic
    interesting fair excellent perfect lovely cool neat solid close big quick short final best true
    correct wrong delicious yum beautiful amazing fascinating timeless iconic done finished solved
    understood noted gladly agreed ready voila voilà question choice call pick puzzle riddle problem
    challenge game request idea point common mistake trap context matters dear user answer guess
    decision stuff thanks thank you cheers enjoy luck regards wishes sorry apologies please welcome
    hello hi bonjour hola hallo ciao stop go bye goodbye fingers crossed promise period end story
"""
_SMALL_TALK_WORDS = frozenset(f"{_SMALL_TALK} {THANKS}".split())
# Small talk at the start of a reply: "Sure!", "Good question."
PLEASANTRY = re.compile(
    r"(?:\**(?:sure(?: thing)?|okay|ok|alright|well|hmm+|ah|oh|honestly|certainly|of course|absolutely"
    r"|got it|hello|hi|thank(?:s| you)(?: for \w+)?|good luck"
    r"|happy to help|no problem|here you go|let's see|let me (?:see|think)"
    r"|(?:what an? )?(?:good|great|tough|interesting|fun|nice) (?:question|choice|call|one))[,.!]+\**\s+)+",
    re.I,
)
# A template that was not filled in: "[your answer]".
PLACEHOLDER = re.compile(r"\[.*\]|<.*>|\((?:not|no) .*\)")
_SHORT_NAME = re.compile(r"\b[A-Z][a-z]{1,4}\Z")
_REST_OF_A_NAME = re.compile(r"\. (?:[a-z\d]|[A-Z]\S*(?: [A-Z]\S*)*(?:\Z| [(—-]))")


def last_sentence(before: str) -> str:
    """Return what follows the last full stop, question mark, exclamation mark or line end."""
    return before[max(map(before.rfind, _SENTENCE_ENDS)) + 1 :]


def last_clause(before: str) -> str:
    """Return what follows the last end of a sentence, or the last comma, colon or dash."""
    return before[max(map(before.rfind, _SENTENCE_ENDS + _CLAUSE_ENDS)) + 1 :]


def is_small_talk(phrase: str) -> bool:
    """Return whether a phrase in lower case only greets, comments or signs off: "tough one"."""
    words = _WORD.findall(phrase)
    return bool(words) and _SMALL_TALK_WORDS.issuperset(words)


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
    return character.isalnum() and not UNSPACED_SCRIPT.match(character)
