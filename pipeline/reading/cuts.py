"""Choosing where to cut a reply short, to see what the model would have answered by then.

What is cut is the reply's reasoning or, if it has none, its text before the answer. Positions are
counted in characters, so that an analysis can find them again with no tokenizer.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence

# Closing punctuation with any quotes or brackets, or else the end of a line. A full stop does not
# count after a list's number or a common abbreviation.
_SENTENCE_END = re.compile(
    r"""(?<!^\d)(?<!^\d\d)(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)[.!?…]["'”\u2019)\]*]{0,4}(?=\s)"""
    r"|[。\uff01\uff1f]|\S(?=[ \t\r]*\n)",
    re.MULTILINE,
)
_MARKUP = "*_#>-` \t"


def cut_positions(text: str, steps: int) -> list[int]:
    """Return `steps` + 1 evenly spaced positions, each moved to the nearest end of a sentence.

    The first is where the text's words begin, and the last where they end. Some may be the same.
    """
    start = len(text) - len(text.lstrip())
    end = max(start, len(text.rstrip()))
    ends = [start, *_sentence_ends(text), end]
    positions = []
    for step in range(steps + 1):
        target = start + (end - start) * step / steps
        after = bisect_left(ends, target)
        before = max(0, after - 1)
        is_before_nearer = target - ends[before] <= ends[after] - target
        positions.append(ends[before] if is_before_nearer else ends[after])
    return positions


def text_before_answer(
    text: str, answer_prefix: str, options: Sequence[str], is_truncated: bool
) -> str:
    """Return the part of a reply that leads up to its answer, with no white space around it.

    The answer begins at the first label such as "Answer:", which is `answer_prefix` up to its colon.
    With no label, it is the last sentence of a finished reply, if that names an option. The answer
    that was read from the reply plays no part, so that correcting it changes no cut.
    """
    label, colon, _ = answer_prefix.strip().partition(":")
    words = re.escape(label.strip(_MARKUP))
    # A label in quotes only repeats the instructions.
    pattern = rf"""(?<!["'“`\w])(?:final )?{words}[*_]*{colon}"""
    match = re.search(pattern, text, re.IGNORECASE)
    if match is not None:
        return text[: match.start()].rstrip(_MARKUP).strip()

    text = text.strip()
    if is_truncated:
        return whole_sentences(text)
    last_start = max((end for end in _sentence_ends(text) if end < len(text)), default=0)
    any_option = "|".join(map(re.escape, options))
    if re.search(rf"(?<!\w)(?:{any_option})(?!\w)", text[last_start:], re.IGNORECASE):
        return text[:last_start]
    return text


def whole_sentences(truncated: str) -> str:
    """Return a truncated text without its unfinished last sentence, unless that is all there is.

    A model that is made to answer in the middle of a sentence often gives none of the options.
    """
    ends = _sentence_ends(f"{truncated} ")
    return truncated[: ends[-1]] if ends else truncated


def _sentence_ends(text: str) -> list[int]:
    return [match.end() for match in _SENTENCE_END.finditer(text)]
