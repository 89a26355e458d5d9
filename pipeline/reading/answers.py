"""Labelling a table of replies: by the user's corrections, then by their reader or by ours."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

import msgspec
import polars as pl

from pipeline.backends import reasoning
from pipeline.errors import InputError
from pipeline.reading.choices import merged_options
from pipeline.reading.corrections import text_key
from pipeline.reading.outcome import NO_ANSWER, NOT_A_NUMBER, Outcome
from pipeline.reading.pattern import last_matches
from pipeline.reading.reader import Reader
from storage.schema import Reading

OwnReader = Callable[[str], str | None]

# Threads that take turns at Python's lock for every search are far slower than one alone.
_ONE_AT_A_TIME = threading.Lock()


@cache
def reader_version() -> str:
    """Changes with the reader's source, so stored labels are never those of another reader."""
    paths = [*sorted(Path(__file__).parent.glob("*.py")), Path(reasoning.__file__)]
    source = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(source + pl.__version__.encode()).hexdigest()


def read_texts(texts: Iterable[str | None], scenario: Reading) -> pl.DataFrame:
    given = [] if isinstance(texts, str) else ["" if text is None else text for text in texts]
    if isinstance(texts, str) or not all(isinstance(text, str) for text in given):
        raise InputError("texts: give a list of strings, one for each reply")
    whole = [text.encode(errors="replace").decode() for text in given]  # no lone surrogates
    replies = pl.DataFrame({"text": whole}, {"text": pl.String}).with_columns(status=pl.lit("ok"))
    return label_replies(replies, scenario).select("label", "reason", "rule")


def label_replies(
    replies: pl.DataFrame,
    scenario: Reading,
    prefill: str = "",
    own: OwnReader | None = None,
    corrections: Mapping[str, Outcome] | None = None,
    options: Sequence[list[str] | None] | None = None,
) -> pl.DataFrame:
    """To rows of `text` and `status`, add either a `label` and its `rule`, or a `reason`.

    If items have `options` of their own, those are by prompt, and the rows have a `prompt` too.
    """
    keys = ["text", "status", *(["prompt"] if options else [])]
    distinct = replies.select(keys).unique()  # most replies repeat
    stored, statuses = distinct["text"].to_list(), distinct["status"].to_list()
    rows: dict[tuple[str, ...], list[int]] = defaultdict(list)  # by the options to read them with
    for row, number in enumerate(distinct["prompt"] if options else ()):
        rows[tuple((options and options[number]) or ())].append(row)
    outcomes = [NO_ANSWER] * len(stored)
    for its_options, its_rows in rows.items() if options else [((), range(len(stored)))]:
        texts, ends = [stored[row] for row in its_rows], [statuses[row] for row in its_rows]
        found = _read(texts, ends, scenario.for_item(list(its_options)), prefill, own, corrections)
        for row, outcome in zip(its_rows, found, strict=True):
            outcomes[row] = outcome
    read = distinct.with_columns(
        pl.Series(name, [outcome[place] for outcome in outcomes], pl.String)
        for place, name in enumerate(Outcome._fields)
    )
    return replies.join(read, keys, "left", maintain_order="left")


def _read(
    stored: list[str],
    statuses: list[str],
    scenario: Reading,
    prefill: str,
    own: OwnReader | None,
    corrections: Mapping[str, Outcome] | None,
) -> list[Outcome]:
    texts = [reasoning.answer_part(prefill + text) for text in stored]
    outcomes = (
        _by_own(texts, statuses, scenario, own) if own else _by_rules(texts, statuses, scenario)
    )
    allowed = {None, *scenario.options}
    for row, text in enumerate(stored) if corrections else ():
        assert corrections is not None
        given = corrections.get(text_key(text)) or corrections.get(text_key(prefill + text))
        # Another item may get the same reply, and lack that option.
        if given and (given.label in allowed or not scenario.options):
            outcomes[row] = given
    return outcomes


def _by_rules(texts: list[str], statuses: list[str], scenario: Reading) -> list[Outcome]:
    read = _reader(msgspec.json.encode(scenario)).read
    spans = last_matches(texts, scenario.pattern) if scenario.pattern else [None] * len(texts)
    with _ONE_AT_A_TIME:
        return [
            Outcome(None, status)
            if status in ("refused", "blocked")
            else read(text, status == "truncated", span)
            for text, status, span in zip(texts, statuses, spans, strict=True)
        ]


@lru_cache(maxsize=8)
def _reader(scenario: bytes) -> Reader:
    """Kept from one file of replies to the next, with what it has read."""
    return Reader(msgspec.json.decode(scenario, type=Reading))


def _by_own(
    texts: list[str], statuses: list[str], scenario: Reading, own: OwnReader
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

    return [
        checked(own(text)).by("own reader") if status == "ok" else Outcome(None, status)
        for text, status in zip(texts, statuses, strict=True)
    ]
