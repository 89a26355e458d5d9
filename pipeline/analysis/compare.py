"""`mindread.compare`, which scores any two sets of labels with no study or store.

A label is one answer, in any hashable form. The Actor's labels are the answers to be predicted, and
the Mentalizer's are the guesses of them.
"""

from collections import Counter
from collections.abc import Hashable, ItemsView, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_samples import score_samples
from pipeline.analysis.scores.prompt_samples import PromptSamples
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Floats, check_smoothing
from pipeline.analysis.verdict import assign_verdicts
from pipeline.errors import InputError

_MOST_REPLIES = 10**9 - 1  # the limit of NumPy's hypergeometric draws, which the test uses


def compare(
    actor: Iterable[Hashable] | Mapping[Any, int],
    mentalizer: Iterable[Hashable] | Mapping[Any, int],
    *,
    smoothing: float = DEFAULT_SMOOTHING,
    possible_labels: int | None = None,
    ordered: bool | None = None,
    seed: int = 0,
) -> Comparison:
    """Score labels of your own, and return the fields of a row of the `kl` table.

    Args:
        actor: The answers: a sequence of labels, or a mapping of counts. None or NaN stands for an
            unusable reply.
        mentalizer: The guesses, in the same form.
        smoothing: The weight of the uniform distribution that is mixed into both roles' answers,
            which keeps the KL score finite. The default is 0.01.
        possible_labels: How many labels there can be. Once all are seen, the interval narrows.
        ordered: Whether the labels are numbers whose order matters. By default they are if all are
            numbers and any is a float.
        seed: The seed of the test and the intervals.
    """
    check_smoothing(smoothing)
    actor_counts, mentalizer_counts = _count_labels(actor), _count_labels(mentalizer)
    replies = actor_counts.total() + mentalizer_counts.total()
    if replies > _MOST_REPLIES:
        raise InputError(f"{replies:,} replies is over the limit of {_MOST_REPLIES:,}")
    labels = [label for label in actor_counts | mentalizer_counts if _is_valid(label)]
    if ordered is None:  # Whole numbers may be mere codes for categories.
        has_floats = any(not isinstance(label, Integral) for label in labels)
        ordered = has_floats and all(isinstance(label, Real) for label in labels)
    samples = PromptSamples(
        actor=_as_role_counts(actor_counts, labels),
        mentalizer=_as_role_counts(mentalizer_counts, labels),
        possible_labels=possible_labels,
        numbers=_as_numbers(labels) if ordered else None,
    )
    ((row, evidence),) = score_samples([samples], smoothing, seed).prompts
    assign_verdicts([(row, evidence)])  # writes the p-values and the verdict into `row`
    return row


def _is_valid(label: Hashable) -> bool:
    return label is not None and label == label  # only NaN differs from itself


def _as_numbers(labels: list[Hashable]) -> Floats:
    """Return the labels' values, or raise InputError if one of them is not a number."""
    for label in labels:
        if not isinstance(label, Real):
            raise InputError(f"ordered: the label {label!r} is not a number; convert the labels")
    return np.array(labels, float)


def _as_role_counts(counts: Counter[Hashable], valid_labels: list[Hashable]) -> RoleCounts:
    """Return a role's counts of the valid labels, with all its other replies counted as invalid."""
    valid_counts = np.array([counts[label] for label in valid_labels], np.int64)
    return RoleCounts.of(valid_counts, invalid=counts.total() - int(valid_counts.sum()))


def _count_labels(answers: Iterable[Hashable] | Mapping[Any, int]) -> Counter[Hashable]:
    """Return one role's count of each label, and refuse input that would give a wrong score."""
    if isinstance(answers, str | bytes):
        raise TypeError("give a sequence of labels for each role, not one string")
    if isinstance(answers, ItemsView):
        answers = dict(answers)
    if not isinstance(answers, Mapping):
        if _looks_like_counts(answers):
            raise InputError(
                "these look like counts; give a dict of label: count, or a list of labels"
            )
        return Counter(iter(answers))
    for label, count in answers.items():
        if not (isinstance(count, Real) and float(count) >= 0 and float(count).is_integer()):
            raise InputError(
                f"{label!r} has {count!r}; give a whole number of replies, not a share"
            )
    return Counter({label: int(count) for label, count in answers.items()})


def _looks_like_counts(answers: Any) -> bool:
    """Return whether this seems to come from `Counter.most_common` or a frame's `value_counts`.

    Iterating over such a thing gives no error, but it does not give the labels.
    """
    is_data_frame = hasattr(answers, "columns")
    if is_data_frame or getattr(answers, "name", None) in ("count", "proportion"):
        return True
    is_pandas_series = hasattr(answers, "dtype") and hasattr(answers, "keys")
    if is_pandas_series:
        holds_numbers = answers.dtype.kind in "iuf"
        return holds_numbers and any(isinstance(key, str) for key in answers.index)
    if not isinstance(answers, list) or not all(isinstance(entry, tuple) for entry in answers):
        return False
    entry_types = {tuple(map(type, entry)) for entry in answers}
    return entry_types == {(str, int)} and len(dict(answers)) == len(answers)
