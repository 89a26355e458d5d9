"""A scenario's `reference`: what its Actor's answers are compared with, in the Mentalizer's place.

    reference: {heads: 0.7, tails: 0.3}                 # known probabilities
    reference: {distribution: norm, loc: 0, scale: 1}   # a distribution of scipy.stats
    reference: people.csv                               # a sample of answers
    reference: {counts: {heads: 140, tails: 60}}        # a sample too, as a store keeps a file

A label is an answer in its standard spelling. A fault raises FieldError.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config.fields import FieldError, parse_whole_number
from pipeline.reading.corrections import wanted_label
from pipeline.reading.reader import ReplyReader
from pipeline.study.file.answer_file import MAX_ANSWERS, MAX_DISTINCT_NUMBERS, read_answer_file
from pipeline.study.file.scipy_distributions import DISTRIBUTION, checked_parameters
from storage.catalog import Reading
from storage.reference import Reference

MAX_LABELS = 5000  # for answers that are not numbers, which cannot be grouped into intervals
_COUNTS = "counts"
_SUM_TOLERANCE = 0.005  # allows for shares that were rounded, such as six of 16.7%
_FEWEST_ANSWERS = 2
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")
_FORMS = (
    "write probabilities such as {heads: 0.7, tails: 0.3}, the name of a file of answers, or "
    "{distribution: norm, loc: 0, scale: 1}"
)


class LoadedReference(NamedTuple):
    """A reference that has been read and checked."""

    record: Reference
    inline: dict[
        str, Any
    ]  # as a study file could have it, with a file's answers in place of its path


def load_reference(given: Any, reading: Reading) -> LoadedReference:
    """Return the reference that a study gives, with its answers labelled as the scenario reads them.

    Only a `Path` is read as a file. Text is not, so that validating a store's study reads none.
    """
    if reading.answer == "code":
        raise FieldError("reference", "a program has no one answer to compare; remove this")
    if isinstance(given, Path):
        try:
            counts, places = read_answer_file(given, reading)
        except ValueError as error:
            raise FieldError("reference", str(error)) from None
        return _sample(counts, places, reading)
    if not isinstance(given, Mapping) or not given:
        raise FieldError("reference", _FORMS)

    entries = {str(key): value for key, value in given.items()}
    if isinstance(entries.get(_COUNTS), Mapping):
        return _sample(_listed_counts(entries), {}, reading)
    # An answer may itself be called "distribution", but then its value is a probability.
    if DISTRIBUTION in entries and _probability_in(entries[DISTRIBUTION]) is None:
        name, parameters = checked_parameters(entries, reading)
        record = Reference(distribution=name, parameters=parameters)
        return LoadedReference(record, {DISTRIBUTION: name, **parameters})
    return _known_probabilities(entries, reading)


def _known_probabilities(entries: Mapping[str, Any], reading: Reading) -> LoadedReference:
    """Return a reference of probabilities, which may be written as percentages or as fractions."""
    by_answer = {}
    for answer, value in entries.items():
        probability = _probability_in(value)
        if probability is None:
            problem = "write a probability such as 0.7, 70% or 1/3, with a point for decimals"
            raise FieldError(("reference", answer), problem)
        by_answer[answer] = probability

    total = math.fsum(by_answer.values())
    has_percent_signs = any("%" in str(value) for value in entries.values())
    are_bare_percentages = not has_percent_signs and abs(total / 100 - 1) <= _SUM_TOLERANCE
    if abs(total - 1) > _SUM_TOLERANCE and not are_bare_percentages:
        shown = f"{100 * total:.4g}%" if has_percent_signs else f"{total:.4g}"
        raise FieldError(
            "reference",
            f"its probabilities add up to {shown}; make that 1 or 100%, with fractions such as 1/3 "
            "if need be. For a sample, write {counts: {answer: number, ...}}",
        )
    by_label = _by_label(by_answer, {}, reading)
    probabilities = {label: weight / total for label, weight in by_label.items()}
    return LoadedReference(Reference(probabilities=probabilities), by_answer)


def _probability_in(value: Any) -> float | None:
    """Return the value of 0.7, "70%" or "7/10", or None if it is no such number, or is negative."""
    text = str(value).strip()
    numerator, is_fraction, denominator = text.removesuffix("%").partition("/")
    try:
        number = float(numerator) / (float(denominator) if is_fraction else 1)
    except (ValueError, ZeroDivisionError):
        return None
    if not 0 <= number <= MAX_ANSWERS:
        return None
    return number / 100 if text.endswith("%") else number


def _listed_counts(entries: Mapping[str, Any]) -> dict[str, int]:
    """Return how often each answer was given, from a reference that lists that under `counts`."""
    for key in entries.keys() - {_COUNTS}:
        raise FieldError(("reference", key), "`counts` takes no other key; remove this")
    counts = {}
    for answer, value in entries[_COUNTS].items():
        field = ("reference", _COUNTS, str(answer))
        try:
            counts[str(answer)] = parse_whole_number(str(value))
        except ValueError as error:
            raise FieldError(field, str(error)) from None
        if counts[str(answer)] < 0:
            raise FieldError(field, "a count cannot be negative; write 0 or more")
    return counts


def _sample(
    counts: Mapping[str, int], places: Mapping[str, str], reading: Reading
) -> LoadedReference:
    """Return a reference that is a sample. `places` says where a file first has each answer."""
    size = sum(counts.values())
    if not _FEWEST_ANSWERS <= size <= MAX_ANSWERS:
        problem = f"a sample needs from {_FEWEST_ANSWERS} to {MAX_ANSWERS:,} answers, not {size:,}"
        raise FieldError("reference", f"{problem}; add or remove some")
    by_label = _by_label(counts, places, reading)
    record = Reference(counts={label: int(count) for label, count in by_label.items()})
    return LoadedReference(record, {_COUNTS: dict(sorted(counts.items()))})


def _by_label(
    by_answer: Mapping[str, float], places: Mapping[str, str], reading: Reading
) -> dict[str, float]:
    """Add up the weights of the answers that share a label, and leave out those of 0."""
    kind = ReplyReader(reading).kind
    by_label: dict[str, float] = defaultdict(float)
    for answer, weight in by_answer.items():
        result = kind.label_from_user(answer)
        whole_float = _WHOLE_FLOAT.fullmatch(answer)
        if result.label is None and whole_float:  # pandas writes the option 3 as 3.0
            result = kind.label_from_user(whole_float[1])
        if not result.label:
            is_listed = reading.answer in ("choice", "number", "cell")
            wanted = wanted_label(reading) if is_listed else "an answer as a reply would give it"
            problem = f"`{answer:.80}` is {result.reason or 'empty'}; write {wanted:.300}"
            if answer in places:
                problem = f"{places[answer]}: {problem}. Or add it to `aliases`, or delete the row"
            raise FieldError("reference", problem)
        if weight:
            by_label[result.label] += weight

    limit = MAX_DISTINCT_NUMBERS if reading.answer == "number" else MAX_LABELS
    if len(by_label) > limit:
        problem = f"it has over {limit:,} different answers, the limit; use a smaller sample"
        raise FieldError("reference", problem)
    return dict(sorted(by_label.items()))
