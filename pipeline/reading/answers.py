"""Labelling a table of replies: by the user's corrections, then by their reader or by ours."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

import msgspec
import polars as pl

from pipeline.errors import InputError
from pipeline.reading import reasoning
from pipeline.reading.choices import merged_options
from pipeline.reading.code.reader import CodeReader
from pipeline.reading.corrections import text_key
from pipeline.reading.outcome import NO_ANSWER, NOT_A_NUMBER, UNREAD_STATUSES, Outcome
from pipeline.reading.pattern import last_matches
from pipeline.reading.percentages import Percentages
from pipeline.reading.reader import Reader
from storage.schema import READY_LABEL, Reading

OwnReader = Callable[[str], str | None]

_Reply = tuple[str, str]  # its text and its status

_WHOLE_REPLY_READERS: dict[str, type[Reader | Percentages | CodeReader]] = {
    "percentages": Percentages,
    "function": CodeReader,
    "caller": CodeReader,
}
_READY = "imported label"  # as a rule
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 1 << 15, 200
# Threads that take turns at Python's lock for every search are far slower than one alone.
_ONE_AT_A_TIME = threading.Lock()


@cache
def reader_version() -> str:
    """Changes with the reader's source, so stored labels are never those of another reader."""
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), Path(reasoning.__file__)]
    source = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(source + pl.__version__.encode()).hexdigest()


def read_texts(texts: Iterable[str | None], scenario: Reading) -> pl.DataFrame:
    given = [] if isinstance(texts, str) else ["" if text is None else text for text in texts]
    if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
        raise InputError("texts: give a list of strings, one for each reply")
    whole = [text.encode(errors="replace").decode() for text in given]  # no lone surrogates
    distinct = list(dict.fromkeys(whole))  # most replies repeat
    read = dict(
        zip(distinct, read_replies(distinct, ["ok"] * len(distinct), scenario), strict=True)
    )
    outcomes = [read[text] for text in whole]
    return pl.DataFrame(outcomes, dict.fromkeys(Outcome._fields, pl.String), orient="row")


def read_replies(
    texts: Sequence[str],
    statuses: Sequence[str],
    scenario: Reading,
    prefill: str = "",
    own: OwnReader | None = None,
    corrections: Mapping[str, Outcome] | None = None,
    options: Sequence[list[str] | None] = (),
) -> list[Outcome]:
    """Each reply's label and rule, or its reason. `options` has any that each one's item lists."""
    if not any(options):
        return _read(texts, statuses, scenario.for_item(None), prefill, own, corrections or {})
    by_options: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, its_options in enumerate(options):
        by_options[tuple(its_options or ())].append(row)
    outcomes = [NO_ANSWER] * len(texts)
    for listed, rows in by_options.items():
        replies = [texts[row] for row in rows], [statuses[row] for row in rows]
        found = _read(*replies, scenario.for_item(list(listed)), prefill, own, corrections or {})
        for row, outcome in zip(rows, found, strict=True):
            outcomes[row] = outcome
    return outcomes


def _read(
    stored: Sequence[str],
    statuses: Sequence[str],
    scenario: Reading,
    prefill: str,
    own: OwnReader | None,
    corrections: Mapping[str, Outcome],
) -> list[Outcome]:
    if own and scenario.answer not in _WHOLE_REPLY_READERS:
        texts = [reasoning.answer_part(prefill + text) for text in stored]
        outcomes = _by_own(texts, statuses, scenario, own)
    else:
        outcomes = _by_rules(list(zip(stored, statuses, strict=True)), scenario, prefill)
    allowed = {None, *scenario.options}
    for row, text in enumerate(stored) if corrections else ():
        given = corrections.get(text_key(text)) or corrections.get(text_key(prefill + text))
        # Another item may get the same reply, and lack that option.
        if given and (given.label in allowed or not scenario.options):
            outcomes[row] = given
    return outcomes


def _by_rules(replies: list[_Reply], scenario: Reading, prefill: str) -> list[Outcome]:
    with _ONE_AT_A_TIME:
        reader, remembered = _reader(msgspec.json.encode(scenario), prefill)
        outcomes = list(map(remembered.get, replies))
        new = [row for row, outcome in enumerate(outcomes) if outcome is None]
        texts = [reasoning.answer_part(prefill + replies[row][0]) for row in new]
        spans = last_matches(texts, scenario.pattern) if scenario.pattern else [None] * len(new)
        for row, text, span in zip(new, texts, spans, strict=True):
            stored, status = replies[row]
            if status in UNREAD_STATUSES:
                outcome = Outcome(None, status)
            elif status == READY_LABEL and isinstance(reader, Reader):
                outcome = reader.kind.given(stored).by(_READY)
            else:
                outcome = reader.read(text, status == "truncated", span)
            outcomes[row] = outcome
            if len(stored) <= _LONGEST_REMEMBERED and len(remembered) < _MOST_REMEMBERED:
                remembered[replies[row]] = outcome
    return cast(list[Outcome], outcomes)


@lru_cache(maxsize=8)
def _reader(
    scenario: bytes, prefill: str
) -> tuple[Reader | Percentages | CodeReader, dict[_Reply, Outcome]]:
    """Kept from one file of replies to the next, with what it has read."""
    reading = msgspec.json.decode(scenario, type=Reading)
    return _WHOLE_REPLY_READERS.get(reading.answer, Reader)(reading), {}


def _by_own(
    texts: list[str], statuses: Sequence[str], scenario: Reading, own: OwnReader
) -> list[Outcome]:
    options, kind = merged_options(scenario), Reader(scenario).kind

    def checked(label: object) -> Outcome:
        if label is None or (isinstance(label, str) and not label.strip()):
            return NO_ANSWER
        if scenario.answer == "number":
            wanted = "a number"
            if (outcome := kind.given(str(label))) != NOT_A_NUMBER:
                return outcome
        elif scenario.answer == "cell" and isinstance(label, str):
            return kind.given(label)
        else:
            wanted = f"one of {', '.join(options)}" if options else "a string"
            if isinstance(label, str) and label in (options or [label]):
                return Outcome(options.get(label, label))
        raise InputError(f"A reader gave {label!r:.80}. Give None, or {wanted:.300}.")

    def read(text: str, status: str) -> Outcome:
        if status == READY_LABEL:
            return kind.given(text).by(_READY)
        return checked(own(text)).by("own reader") if status == "ok" else Outcome(None, status)

    return list(map(read, texts, statuses))
