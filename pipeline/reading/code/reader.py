"""From a reply that holds Python to a label: a JSON object of what it assumed."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator

import msgspec

from pipeline.reading.code.assumptions import Caller, Function
from pipeline.reading.code.callers import read_caller
from pipeline.reading.code.functions import read_function
from pipeline.reading.outcome import (
    CODE_TOO_LONG,
    EMPTY,
    NO_CALL,
    NO_FUNCTION,
    NOT_PYTHON,
    TRUNCATED,
    Outcome,
)
from storage.schema import Reading

LONGEST_CODE = 20_000  # characters
_MOST_BLOCKS = 6  # the last so many are tried
_FENCE = re.compile(r"(?:^|(?<=\s))```+[ \t]*(\w*)[ \t]*$", re.M)
_DISCUSS = re.compile(r"^[ \t#*_>-]*(?:points? to )?discuss[ *_]*:", re.I | re.M)
_LONGEST_LIST = 1000
_WORDS_FOR = {
    "name": r"(?<!argument )(?<!parameter )(?<!key )(?<!field )\bnam(?:e|es|ing)\b(?! of the (?:arg|param|key|field))",
    "arguments": r"\b(?:arguments?|args|param(?:eter)?s?|signature)\b",
    "errors": r"\b(?:errors?|exceptions?|raises?|(?:bad|invalid) inputs?)\b",
    "result": r"\b(?:results?|return (?:values?|types?|formats?|shapes?)|outputs?)\b",
}


class CodeReader:
    def __init__(self, scenario: Reading) -> None:
        self._read = read_function if scenario.answer == "function" else read_caller

    def read(self, text: str, is_cut_off: bool = False, own_span: str | None = None) -> Outcome:
        """The last block that holds what was asked for. One that was cut off must be closed."""
        if not text.strip():
            return TRUNCATED if is_cut_off else EMPTY
        blocks, is_open = _blocks(text)
        if is_cut_off and (is_open or not blocks):
            return TRUNCATED
        rule, faults = "code block" if blocks else "bare code", []
        for code in reversed(blocks[-_MOST_BLOCKS:] or [_DISCUSS.split(text)[0]]):
            if isinstance(found := self._assumed_in(code), Outcome):
                faults.append(found)
                if found in (NO_CALL, NO_FUNCTION):  # an example, say
                    continue
                break
            found = msgspec.structs.replace(found, discuss=_to_discuss(text, is_cut_off))
            return Outcome(msgspec.json.encode(found).decode(), None, rule)
        return TRUNCATED if is_cut_off else faults[-1]

    def _assumed_in(self, code: str) -> Function | Caller | Outcome:
        if len(code) > LONGEST_CODE:
            return CODE_TOO_LONG
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(textwrap.dedent(_DISCUSS.sub("#", code)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return NOT_PYTHON
        return self._read(tree)


def _blocks(text: str) -> tuple[list[str], bool]:
    """Those that may be Python, and whether the last is still open."""
    parts = _FENCE.split(text)  # prose, language, code, nothing, prose...
    fenced = list(zip(parts[1::4], parts[2::4], strict=True))
    named = [code for language, code in fenced if language.lower().startswith("py")]
    return named or [code for language, code in fenced if not language], len(parts) % 4 == 3


def _to_discuss(text: str, is_cut_off: bool) -> tuple[str, ...] | None:
    if not (marks := list(_DISCUSS.finditer(text))):
        return None
    first, *later = text[marks[-1].end() :][:_LONGEST_LIST].lstrip(" *_\n").split("\n")
    if is_cut_off and not any(later):
        return None
    listed = [first]
    for line in filter(str.strip, later):
        if not re.match(r"[ \t#]*(?:[-*•]|\d+[.)]) ", line):
            break
        listed.append(line)
    if re.match(r"\W*(?:none|nothing)\b", first, re.I):
        return ()
    if re.match(r"\W*(?:all|everything)\b(?! (?:but|except))", first, re.I):
        return tuple(_WORDS_FOR)
    heads = "\n".join(head for line in listed for head in _heads(line))
    return tuple(point for point, words in _WORDS_FOR.items() if re.search(words, heads, re.I))


def _heads(line: str) -> Iterator[str]:
    """The points that a line lists, without their explanations, which may mention others."""
    for _ in range(3):  # brackets within brackets
        line = re.sub(r"\([^()]*\)", "", line)
    for part in re.split(r"(?<=[^\d\W])\. ", line)[0].split(";"):
        head, *explained = re.split(r"(?<=\w)\**(?::| [-–—] )", part)
        yield head
        # "name: x, errors: y"
        yield from (text.rpartition(",")[2] for text in explained[:-1] if "," in text)
