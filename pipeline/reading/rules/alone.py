"""Finding an answer that stands alone at the start or the end of a longer reply.

Each rule returns None if it finds nothing. A kind of answer is *open* if almost any words could be
one. A short remark can then pass for an answer, so it counts only if no other rule disagrees.
`is_answer` is also true of an invalid answer, such as a number out of range.
"""

import re
from functools import lru_cache

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import NOT_CHOSEN, SEVERAL_ANSWERS, ReadResult, is_answer
from pipeline.reading.rules.emphasis import emphasis
from pipeline.reading.rules.intent import concludes_without, intends_another, intends_only_another
from pipeline.reading.rules.prose import bare, decision
from pipeline.reading.text.doubts import (
    RETRACTS_LATER,
    is_anothers,
    is_doubted,
    is_hedged,
    objection,
)
from pipeline.reading.text.english import (
    COMMENTARY,
    LETTERED,
    LIST_ITEM,
    PICKS,
    PLEASANTRY,
    REFUSES,
    last_clause,
    last_sentence,
)
from pipeline.reading.text.markup import LONGEST_SPAN, OTHER_STOPS
from pipeline.reading.text.search import SearchableText

_LONGEST_ANSWER = 60  # characters
_SECTIONS_CHARACTERS, _MOST_LINES = 2000, 20  # in which a second heading is looked for
_LONGEST_ASIDE_MARK = len(" because ")
_MOST_SPACES = 7  # in an answer that stands alone
# A full stop after one of these may be an abbreviation's: "Mt. Fuji", "approx. 5".
_ABBREVIATED = re.compile(
    r"\b(?:[A-Z]|Mr?s?|Mt|Dr|St|Jr|Prof|Gen|Capt|Fig|vs|e\.g|i\.e|approx|pp?|ca)\Z"
)
_SENTENCE_BREAK = re.compile(rf"""[.!?{OTHER_STOPS}](?:(?<=[.!?])[.!?]*+["”’*)]* +|(?<![.!?]) *)""")
# A text up to the last such break that has a word after it.
_LAST_BREAK = re.compile(rf""".*([.!?](?=["”’*)]* )|[{OTHER_STOPS}])["”’*)]*+ *+(?=\W*\w)""")
_LIST_ITEM = re.compile(rf"\s*(?:{LIST_ITEM}|\|)")
_LETTERED_LINE = r"(?:^|\n)[*(]*[A-Z][).:]\** "
_NUMBERED = re.compile(r"[*#( ]*\d\d?[.)]\** ")
_NUMBERED_LINE = rf"(?:^|\n){_NUMBERED.pattern}"
# The 1 of a first point that has lines after it, even if no second point follows.
_FIRST_POINT = re.compile(r"[*#(\s]*+1[.)]\** ++\S.*+\n\s*+\S")
# Where an answer that opens a sentence ends, and an aside begins.
_ASIDE = re.compile(r"[—–](?!\d)| - |; | \(|, (?<!\d, )|, (?!\(?\d|col)|: | because |，|（")
# An aside that shows the words before it to be the subject of a sentence (", however, is"),
# or a condition ("Cooperate, and you lose").
_GOES_ON = re.compile(
    r", (?:and (?:I|you|we|they)\b|however|on the other hand|for (?:example|instance)|[^,.]*, (?:is|are|has)\b)"
)
# The asides that may follow an open answer after a comma. Other words there may be the main clause.
_EXPLAINS = re.compile(
    r", (?:because|since|not|as it|which|for its|of course|mostly|mainly|hands down|no question|without)\b"
)
_REFUSAL = re.compile(rf"\W*(?:but )?(?:{REFUSES})", re.I)
# The end of a text that the next line goes on from, as in a list.
_UNFINISHED = re.compile(r"(?:\b(?:or|and|not)|[,=+])\Z", re.I)
# An introduction, ending in a colon, that announces the speaker's answer.
_ANNOUNCES = re.compile(
    rf"\b(?:{PICKS}|answer|choice|verdict|decision|result|final|here|so|therefore|but|though|still|anyway)\b"
)
_DISCLAIMS = rf"{REFUSES}|\bi(?: (?:don['’]t|do not|have no|have never|may be)|['’](?:m not|m an ai|ve never))\b"
_OPENING_DISCLAIMER = rf"^[^\n]{{0,60}}?(?:{_DISCLAIMS})"
# The rest of a disclaimer, and the words that turn from it to the answer.
_END_OF_DISCLAIMER = re.compile(
    r"[^.!?\n]*?(?:(?P<turn>[,;—] ?but,? |[.!]\W+(?:But|Still|However|That said|Even so|Anyway),? |\n\s*)|[.!]\)? +)"
)
# A sentence up to the colon or the turn that starts its last clause.
_BEFORE_LAST_CLAUSE = re.compile(r".*(?:: |[,;—] ?(?:but|so) (?:[^,.:]{1,40}, )?)")
# Signs and words around a closing answer that only say that it is the conclusion: "So, mint it is."
_CONCLUDES = re.compile(
    r"(?:[>#=→⇒—]+ |(?:so|therefore|thus|hence|still|anyway|that said|in short|i think|it['’]s),? )+",
    re.I,
)
_CONCLUDES_AFTER = (" it is", ", then", " is my choice", " is my pick", " is my answer")
_CLOSING_BLOCK = re.compile(r"(?:```\w*|\$\$|\\\[)\s*\n([^\n]+)\n\s*(?:```|\$\$|\\\])\Z")


def last_line(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read a last line that is only the answer. It overrides what the reasoning only mentions."""
    if "\n" not in reply.text:
        return None
    before, line = _ending(reply)
    if not before or before.endswith(":"):
        return None
    result = _label_ending(reply, kind, before, line)
    if result is None:
        return None
    may_be_a_remark = kind.is_open and line.endswith((".", "!"))
    if may_be_a_remark and _is_contradicted(result, reply, kind):
        return _result_of_disagreement(line)
    if intends_only_another(result, reply.text, kind):
        return SEVERAL_ANSWERS
    return _unless_another_opens(result, reply, kind)


def closing_sentence(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read a last sentence that is only the answer: "... which points to a cold morning. COLD."."""
    _, line = _ending(reply)
    stop = _LAST_BREAK.match(line, max(0, len(line) - _LONGEST_ANSWER - 2))
    if stop is None:
        return None
    before, sentence = line[: stop.end(1)], line[stop.end() :]
    if before.endswith("..") or _LIST_ITEM.match(line):
        return None
    if kind.is_open and " " in sentence and sentence[-1].isalpha():
        return None  # a sentence that breaks off
    result = _label_ending(reply, kind, before, sentence)
    if result is None or _is_abbreviation(line, stop.start(1), kind):
        return None
    if _is_contradicted(result, reply, kind):
        return _result_of_disagreement(sentence) if kind.is_open else SEVERAL_ANSWERS
    return _unless_another_opens(result, reply, kind)


def closing_clause(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read an answer that ends the reply's last sentence: "So here goes: 42", "I can't, but 42"."""
    before, clause = _ending(reply)
    is_own_line = before.endswith(":")
    if not is_own_line:
        turn = _BEFORE_LAST_CLAUSE.match(clause, max(0, len(clause) - _LONGEST_ANSWER))
        if turn is None:
            return None
        before, clause = clause[: turn.end()][-LONGEST_SPAN:], clause[turn.end() :]
    result = _label_ending(reply, kind, "", clause)
    if result is None:
        return None
    introduction = last_sentence(before.rstrip(":* ")).lower()
    if is_doubted(introduction) or is_anothers(last_clause(introduction)):
        return None
    if COMMENTARY.search(last_clause(introduction)):
        return None
    is_announced = is_own_line or (before.endswith(": ") and _ANNOUNCES.search(introduction))
    if not (is_announced or reply.find(_DISCLAIMS, most=1)):
        return None
    return SEVERAL_ANSWERS if _is_contradicted(result, reply, kind) else result


def opening(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read an answer that comes first, before an aside or an explanation: "Yes, it is."."""
    result = _label_opening(reply, kind)
    if result is None or _FIRST_POINT.match(reply.text, 0, _SECTIONS_CHARACTERS):
        return None
    if _is_contradicted(result, reply, kind):
        return SEVERAL_ANSWERS
    closing = closing_sentence(reply, kind)
    if closing is None and concludes_without(result, reply.text, kind):
        return NOT_CHOSEN
    return result if closing in (None, result) else SEVERAL_ANSWERS


def after_disclaimer(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read an answer that comes first after a disclaimer: "I'm not a doctor, but yes, it is safe."."""
    found = reply.find(_OPENING_DISCLAIMER, most=1)
    if not found:
        return None
    text = reply.between(found[0][1])
    end = _END_OF_DISCLAIMER.match(text, 0, LONGEST_SPAN)
    if end is None or (kind.is_open and not end["turn"]):
        return None
    rest = SearchableText(text[end.end() :])
    return None if rest.find(RETRACTS_LATER, most=1) else opening(rest, kind)


@lru_cache(maxsize=1)  # the rules for a reply's end check their findings against this
def _label_opening(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Return the answer that the reply opens with, unless it only starts a list or a sentence."""
    text = reply.text[: 2 * LONGEST_SPAN].lstrip()
    result, rest = _leading_answer(text, kind)
    if result is None and (pleasantry := PLEASANTRY.match(text)):
        text = text[pleasantry.end() :]
        result, rest = _leading_answer(text, kind)
    if result is None or (kind.is_open and text.startswith("#")):
        return None  # a heading may be any title
    if _is_one_of_a_list(text, reply):
        return None
    following, _ = _leading_answer(rest.lstrip(), kind, may_have_aside=not kind.is_open)
    rivals = [following]
    if rest.startswith(("\n", "\r")):  # a line of its own may head the first of several sections
        lines = reply.text[:_SECTIONS_CHARACTERS].splitlines()[:_MOST_LINES]
        rivals += [_label_alone(kind, line.lstrip("# ")) for line in lines]
    return result if all(rival in (None, result) for rival in rivals) else None


def _leading_answer(
    text: str, kind: AnswerKind, may_have_aside: bool = True
) -> tuple[ReadResult | None, str]:
    """Return the answer that the text's first sentence is or begins with, and what follows that."""
    if not kind.may_stand_alone(text.partition(" ")[0]):  # the first word is often enough to tell
        return None, ""
    line = text.partition("\n")[0]
    stop = _SENTENCE_BREAK.search(line)
    sentence = line[: stop.end()].rstrip() if stop else line.rstrip()
    rest = text[len(sentence) :]
    aside = (
        _ASIDE.search(sentence, 1, _LONGEST_ANSWER + _LONGEST_ASIDE_MARK)
        if may_have_aside
        else None
    )
    head = sentence[: aside.start()].rstrip() if aside else sentence
    lettered = None if kind.is_open else LETTERED.match(line)
    if lettered:
        head, aside, rest = lettered[1], None, text[len(line) :]
    result = _label_alone(kind, head.lstrip("# "))
    if result is None:
        return None, rest
    if stop and not aside and not lettered and _is_abbreviation(line, stop.start(), kind):
        return None, rest
    after = line[len(head) :]
    is_questioned = objection(after) or "?" in sentence[-2:]
    if is_questioned or is_hedged(f".{rest.lstrip()}") or _GOES_ON.match(after):
        return None, rest
    if aside and kind.is_open:
        is_prose = aside[0] in (": ", ", ", "，") and not _EXPLAINS.match(after)
        return (None if is_prose else result), rest
    if aside and (_REFUSAL.match(after) or kind.label_marked(sentence) == SEVERAL_ANSWERS):
        return None, rest
    return result, rest


def _label_ending(
    reply: SearchableText, kind: AnswerKind, before: str, ending: str
) -> ReadResult | None:
    """Label the line or sentence that ends the reply, unless it is only the last of a list."""
    if len(ending) > _LONGEST_ANSWER:
        return None
    lettered = None if kind.is_open else LETTERED.match(ending)
    if lettered and not objection(ending[lettered.end() - 1 :]):
        result = _label_alone(kind, lettered[1])
    elif _LIST_ITEM.match(ending):
        return None
    else:
        result = _label_alone(kind, _without_conclusion(ending))
    if result is None or _is_one_of_a_list(ending, reply) or _UNFINISHED.search(before[-5:]):
        return None
    previous = _SENTENCE_BREAK.split(before[-LONGEST_SPAN:].rpartition("\n")[2])[-1]
    return result if _label_alone(kind, previous) in (None, result) else SEVERAL_ANSWERS


def _without_conclusion(ending: str) -> str:
    """Remove the words that only say that this is the conclusion."""
    if start := _CONCLUDES.match(ending):
        ending = ending[start.end() :]
    words = ending.rstrip(".!")
    for suffix in _CONCLUDES_AFTER:
        if words.endswith(suffix):
            return words.removesuffix(suffix)
    return ending


def _is_contradicted(result: ReadResult, reply: SearchableText, kind: AnswerKind) -> bool:
    """Return whether the reply states another answer, or emphasises another open one."""
    if intends_another(result, reply.text, kind):
        return True
    rivals = [decision(reply, kind), emphasis(reply, kind) if kind.is_open else None]
    return any(rival and rival.label not in (None, result.label) for rival in rivals)


def _result_of_disagreement(ending: str) -> ReadResult | None:
    """Return None if a closing phrase is surely a remark on an earlier answer, which then stands."""
    return None if " " in ending or ending.endswith("!") else SEVERAL_ANSWERS


def _unless_another_opens(
    result: ReadResult, reply: SearchableText, kind: AnswerKind
) -> ReadResult | None:
    """Return the answer at a reply's end, unless the reply opens with another."""
    if _label_opening(reply, kind) in (None, result):
        return result
    # An open answer that is then talked about, as in "Okapi. It is shy. Odd beast.", stands.
    return None if kind.is_open and bare(reply, kind) else SEVERAL_ANSWERS


def _label_alone(kind: AnswerKind, span: str) -> ReadResult | None:
    """Label a span that is an answer and nothing else, or return None."""
    if not span or len(span) > _LONGEST_ANSWER or span.count(" ") > _MOST_SPACES:
        return None
    return _label_short_span(kind, span) if kind.may_stand_alone(span) else None


@lru_cache(maxsize=1024)  # replies open and close with the same few phrases
def _label_short_span(kind: AnswerKind, span: str) -> ReadResult | None:
    result = kind.label_alone(span)
    is_a_list = result == SEVERAL_ANSWERS  # in prose, it may be any short sentence with "or"
    return result if is_answer(result) and not is_a_list else None


@lru_cache(maxsize=1)
def _ending(reply: SearchableText) -> tuple[str, str]:
    """Return some of the text before the reply's last line, and that line.

    A block of code or mathematics that has one line counts as that line.
    """
    text = reply.text.rstrip()
    start = max(0, len(text) - LONGEST_SPAN)
    block = _CLOSING_BLOCK.search(text, start) if text.endswith(("```", "$$", "\\]")) else None
    if block:
        before, line = text[: block.start()], block[1]
    else:
        before, _, line = text.rpartition("\n")
    return before.rstrip("* \t\r\n")[-LONGEST_SPAN:], line.strip()


def _is_one_of_a_list(line: str, reply: SearchableText) -> bool:
    """Return whether the line has a bullet, or a letter or a number as another line does."""
    if LETTERED.match(line):
        return len(reply.find(_LETTERED_LINE, most=2)) > 1
    if _NUMBERED.match(line):
        return len(reply.find(_NUMBERED_LINE, most=2)) > 1
    return bool(_LIST_ITEM.match(line))


def _is_abbreviation(line: str, stop: int, kind: AnswerKind) -> bool:
    """Return whether the full stop at this index may not end a sentence. A letter may be an option."""
    word = _ABBREVIATED.search(line, max(0, stop - len(" approx")), stop)
    return line[stop] == "." and word is not None and (kind.is_open or not word[0].isupper())
