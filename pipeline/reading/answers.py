"""Labelling many replies at once. This is the package's entry point.

A label is a reply's answer in one standard spelling. The user's corrections, which give labels to
replies by their text, take precedence. Other replies go to the user's custom reader, if there is
one, and otherwise to the built-in rules.
"""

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
from pipeline.reading.code.reader import CodeReader
from pipeline.reading.corrections import text_key
from pipeline.reading.options import merged_options
from pipeline.reading.percentages import PercentagesReader
from pipeline.reading.prefill import without_lead_in
from pipeline.reading.reader import ReplyReader
from pipeline.reading.result import NO_ANSWER, NOT_A_NUMBER, UNREAD_STATUSES, ReadResult
from pipeline.reading.rules.pattern import pattern_matches
from storage.catalog import Reading
from storage.schema import LABELLED_STATUS

CustomReader = Callable[[str], str | None]

_TextAndStatus = tuple[str, str]
_AnyReader = ReplyReader | PercentagesReader | CodeReader

# The kinds of answer that are not one span of a reply: a percentage for each option, a Python
# function, or code that calls such a function.
_WHOLE_REPLY_READERS: dict[str, type[_AnyReader]] = {
    "percentages": PercentagesReader,
    "function": CodeReader,
    "caller": CodeReader,
}
_IMPORTED_LABEL_RULE = "imported label"
_MOST_CACHED_REPLIES = 1 << 15
_LONGEST_CACHED_REPLY = 200  # characters
# Threads that compete for the GIL at every search are far slower than one thread alone.
_READING_LOCK = threading.Lock()


@cache
def reader_version() -> str:
    """Return a hash of this package's source and Polars' version, to tell stale cached labels."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return hashlib.sha256(source + pl.__version__.encode()).hexdigest()


def read_texts(texts: Iterable[str | None], scenario: Reading) -> pl.DataFrame:
    """Return a table with the `label`, `reason` and `rule` of each text that a user gives."""
    not_a_list = InputError("texts: give a list of strings, one for each reply")
    if isinstance(texts, str):
        raise not_a_list
    replies = []
    for text in texts:
        if not isinstance(text, str | None):
            raise not_a_list
        replies.append((text or "").encode(errors="replace").decode())  # no lone surrogates
    distinct = list(dict.fromkeys(replies))  # most replies repeat
    distinct_results = read_replies(distinct, ["ok"] * len(distinct), scenario)
    by_text = dict(zip(distinct, distinct_results, strict=True))
    results = [by_text[text] for text in replies]
    return pl.DataFrame(results, dict.fromkeys(ReadResult._fields, pl.String), orient="row")


def read_replies(
    texts: Sequence[str],
    statuses: Sequence[str],
    scenario: Reading,
    prefill: str = "",
    custom_reader: CustomReader | None = None,
    corrections: Mapping[str, ReadResult] | None = None,
    options: Sequence[list[str] | None] = (),
) -> list[ReadResult]:
    """Return each reply's label and rule, or the reason why it has none.

    `statuses` has each reply's stored status, such as "ok" or "truncated", and `scenario` says what
    kind of answer to look for. `prefill` is the text that each reply was made to begin with, and
    `custom_reader` replaces the built-in rules.
    `corrections` is keyed by `text_key`. An item (one case of a scenario) may have options of its
    own. `options` is empty, or has for each reply its item's options, or None for the scenario's.
    """
    if not any(options):
        return _read_with_same_options(
            texts, statuses, scenario.for_item(None), prefill, custom_reader, corrections or {}
        )
    by_options: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, item_options in enumerate(options):
        by_options[tuple(item_options or ())].append(row)
    results = [NO_ANSWER] * len(texts)  # each is replaced below
    for listed, rows in by_options.items():
        group_results = _read_with_same_options(
            [texts[row] for row in rows],
            [statuses[row] for row in rows],
            scenario.for_item(list(listed)),
            prefill,
            custom_reader,
            corrections or {},
        )
        for row, result in zip(rows, group_results, strict=True):
            results[row] = result
    return results


def _read_with_same_options(
    stored_texts: Sequence[str],
    statuses: Sequence[str],
    scenario: Reading,
    prefill: str,
    custom_reader: CustomReader | None,
    corrections: Mapping[str, ReadResult],
) -> list[ReadResult]:
    """Label replies that all have the same options, and then apply the corrections.

    A custom reader gives one label, so it is not used for percentages or code.
    """
    if custom_reader and scenario.answer not in _WHOLE_REPLY_READERS:
        texts = [reasoning.answer_part(prefill + text) for text in stored_texts]
        results = _read_by_custom_reader(texts, statuses, scenario, custom_reader)
    else:
        results = _read_by_rules(list(zip(stored_texts, statuses, strict=True)), scenario, prefill)
    if not corrections:
        return results
    allowed_labels = {None, *scenario.options}
    for row, text in enumerate(stored_texts):
        correction = corrections.get(text_key(text)) or corrections.get(text_key(prefill + text))
        # A correction applies to the whole scenario, so its label may be no option of this item.
        if correction and (correction.label in allowed_labels or not scenario.options):
            results[row] = correction
    return results


def _read_by_rules(
    replies: list[_TextAndStatus], scenario: Reading, prefill: str
) -> list[ReadResult]:
    """Label replies with the built-in reader, which remembers the short ones that it has read."""
    with _READING_LOCK:
        reader, cached = _cached_reader(msgspec.json.encode(scenario), prefill)
        # None marks a reply that is not cached. Each is filled in below.
        results = list(map(cached.get, replies))
        unread_rows = [row for row, result in enumerate(results) if result is None]
        texts = [reasoning.answer_part(prefill + replies[row][0]) for row in unread_rows]
        all_matches = pattern_matches(texts, scenario.pattern, scenario.match)
        for row, text, matches in zip(unread_rows, texts, all_matches, strict=True):
            stored, status = replies[row]
            if status in UNREAD_STATUSES:
                result = ReadResult(None, status)
            elif status == LABELLED_STATUS and isinstance(reader, ReplyReader):
                # The text was imported as a label, and only needs to be checked.
                result = reader.kind.label_from_user(stored).with_rule(_IMPORTED_LABEL_RULE)
            else:
                result = reader.read(text, status == "truncated", matches)
                if prefill and result.label is None and not matches:
                    shorter = without_lead_in(prefill, stored, scenario.answer)
                    if shorter is not None:
                        result = reader.read(reasoning.answer_part(shorter), status == "truncated")
            results[row] = result
            if len(stored) <= _LONGEST_CACHED_REPLY and len(cached) < _MOST_CACHED_REPLIES:
                cached[replies[row]] = result
    return cast(list[ReadResult], results)


@lru_cache(maxsize=8)
def _cached_reader(
    scenario: bytes, prefill: str
) -> tuple[_AnyReader, dict[_TextAndStatus, ReadResult]]:
    """Return the reader for a scenario, given as JSON, with its cache of results.

    The results depend on the prefill, so that is a part of the key too.
    """
    reading = msgspec.json.decode(scenario, type=Reading)
    return _WHOLE_REPLY_READERS.get(reading.answer, ReplyReader)(reading), {}


def _read_by_custom_reader(
    texts: list[str], statuses: Sequence[str], scenario: Reading, custom_reader: CustomReader
) -> list[ReadResult]:
    """Label finished replies with the user's function. Raise InputError if a label is not valid."""
    options = merged_options(scenario)
    kind = ReplyReader(scenario).kind

    def checked(label: object) -> ReadResult:
        """Turn what the user's function returned into a result."""
        if label is None or (isinstance(label, str) and not label.strip()):
            return NO_ANSWER
        if scenario.answer == "number":
            wanted = "a number"
            result = kind.label_from_user(str(label))
            if result != NOT_A_NUMBER:
                return result
        elif scenario.answer == "cell" and isinstance(label, str):  # a square of a grid
            return kind.label_from_user(label)
        else:
            wanted = f"one of {', '.join(options)}" if options else "a string"
            if isinstance(label, str) and (not options or label in options):
                return ReadResult(options.get(label, label))
        raise InputError(f"A reader gave {label!r:.80}. Give None, or {wanted:.300}.")

    def read(text: str, status: str) -> ReadResult:
        if status == LABELLED_STATUS:
            return kind.label_from_user(text).with_rule(_IMPORTED_LABEL_RULE)
        if status != "ok":
            return ReadResult(None, status)
        return checked(custom_reader(text)).with_rule("own reader")

    return list(map(read, texts, statuses))
