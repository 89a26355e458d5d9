"""Labelling a reply that holds Python. The label is a JSON object of what its author assumed.

One role writes a function and the other writes code that calls it, without seeing each other's
work. A reply may end with a list of the *points* (name, arguments, errors, result) that its author
would want to discuss first.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator

import msgspec

from pipeline.reading.code.assumptions import CallerAssumptions, FunctionAssumptions
from pipeline.reading.code.callers import read_caller
from pipeline.reading.code.functions import read_function
from pipeline.reading.result import (
    CODE_TOO_LONG,
    EMPTY,
    NO_CALL,
    NO_FUNCTION,
    NOT_PYTHON,
    TRUNCATED,
    ReadResult,
)
from pipeline.reading.rules.pattern import PatternMatches
from storage.catalog import Reading

LONGEST_CODE = 20_000  # characters
_MOST_BLOCKS = 6  # only this many of a reply's last code blocks are tried
_FENCE = re.compile(r"(?:^|(?<=\s))```+[ \t]*(\w*)[ \t]*$", re.M)
# The heading of the list of points that the author would like to agree on first.
_DISCUSS = re.compile(r"^[ \t#*_>-]*(?:points? to )?discuss[ *_]*:", re.I | re.M)
_LONGEST_LIST = 1000  # characters after that heading that are read
_DEEPEST_BRACKETS = 3
# The words by which such a list names each point.
_WORDS_FOR_POINT = {
    "name": r"(?<!argument )(?<!parameter )(?<!key )(?<!field )\bnam(?:e|es|ing)\b(?! of the (?:arg|param|key|field))",
    "arguments": r"\b(?:arguments?|args|param(?:eter)?s?|signature)\b",
    "errors": r"\b(?:errors?|exceptions?|raises?|(?:bad|invalid) inputs?)\b",
    "result": r"\b(?:results?|return (?:values?|types?|formats?|shapes?)|outputs?)\b",
}


class CodeReader:
    """Reads either a function or the code that calls it, as the scenario says."""

    def __init__(self, scenario: Reading) -> None:
        self._read = read_function if scenario.answer == "function" else read_caller

    def read(
        self, text: str, is_truncated: bool = False, matches: PatternMatches | None = None
    ) -> ReadResult:
        """Label the last code block that holds what was asked for.

        In a truncated reply that block must be closed. A pattern's `matches` do not apply to code.
        """
        if not text.strip():
            return TRUNCATED if is_truncated else EMPTY
        blocks, is_open = _code_blocks(text)
        if is_truncated and (is_open or not blocks):
            return TRUNCATED
        rule = "code block" if blocks else "bare code"
        candidates = blocks[-_MOST_BLOCKS:] or [_DISCUSS.split(text)[0]]
        for code in reversed(candidates):
            assumptions = self._read_code(code)
            # A `ReadResult` here is always a failure.
            if not isinstance(assumptions, ReadResult):
                points = _points_to_discuss(text, is_truncated)
                assumptions = msgspec.structs.replace(assumptions, discuss=points)
                return ReadResult(msgspec.json.encode(assumptions).decode(), None, rule)
            failure = assumptions
            # A block with no function or no call may be a usage example, so the one before is tried.
            may_be_an_example = failure in (NO_CALL, NO_FUNCTION)
            if not may_be_an_example:
                break
        return TRUNCATED if is_truncated else failure

    def _read_code(self, code: str) -> FunctionAssumptions | CallerAssumptions | ReadResult:
        """Return what the code assumes, or the reason why that cannot be told."""
        if len(code) > LONGEST_CODE:
            return CODE_TOO_LONG
        try:
            with warnings.catch_warnings(action="ignore"):
                # A "Discuss:" line inside the block becomes a comment.
                tree = ast.parse(textwrap.dedent(_DISCUSS.sub("#", code)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return NOT_PYTHON
        return self._read(tree)


def _code_blocks(text: str) -> tuple[list[str], bool]:
    """Return the fenced blocks that may be Python, and whether the last fence is still open."""
    # The parts come in fours: prose, the opening fence's language, code, and the closing fence's
    # language, which is empty.
    parts = _FENCE.split(text)
    fenced = list(zip(parts[1::4], parts[2::4], strict=True))
    named = [code for language, code in fenced if language.lower().startswith("py")]
    unnamed = [code for language, code in fenced if not language]
    is_last_open = len(parts) % 4 == 3
    return named or unnamed, is_last_open


def _points_to_discuss(text: str, is_truncated: bool) -> tuple[str, ...] | None:
    """Return the points that the reply lists under "Discuss:", or None if it has no whole list.

    The result is empty if the list says "none", or names no point that is known.
    """
    marks = list(_DISCUSS.finditer(text))
    if not marks:
        return None
    first, *later = text[marks[-1].end() :][:_LONGEST_LIST].lstrip(" *_\n").split("\n")
    if is_truncated and not any(later):  # the list's first line may be incomplete
        return None
    listed = [first]
    for line in filter(str.strip, later):
        if not re.match(r"[ \t#]*(?:[-*•]|\d+[.)]) ", line):
            break
        listed.append(line)
    if re.match(r"\W*(?:none|nothing)\b", first, re.I):
        return ()
    if re.match(r"\W*(?:all|everything)\b(?! (?:but|except))", first, re.I):
        return tuple(_WORDS_FOR_POINT)
    heads = "\n".join(head for line in listed for head in _item_headings(line))
    return tuple(
        point for point, words in _WORDS_FOR_POINT.items() if re.search(words, heads, re.I)
    )


def _item_headings(line: str) -> Iterator[str]:
    """Yield the names of the points in a line, without their explanations, which may name others."""
    for _ in range(_DEEPEST_BRACKETS):  # each pass removes the innermost brackets
        line = re.sub(r"\([^()]*\)", "", line)
    # Only the first sentence is read. The full stop of "1. " does not end it.
    for part in re.split(r"(?<=[^\d\W])\. ", line)[0].split(";"):
        head, *explained = re.split(r"(?<=\w)\**(?::| [-–—] )", part)
        yield head
        # In "name: x, errors: y", the next heading follows the last comma of an explanation.
        yield from (text.rpartition(",")[2] for text in explained[:-1] if "," in text)
