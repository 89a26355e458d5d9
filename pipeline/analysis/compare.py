"""`compare`: the score of any two sets of labels."""

from collections import Counter
from collections.abc import Hashable, ItemsView, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from pipeline.analysis.one_prompt import Answers, score_samples
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, check_smoothing
from pipeline.analysis.verdict import judge
from pipeline.errors import InputError

_MOST_REPLIES = 10**9 - 1  # that NumPy can shuffle


def compare(
    actor: Iterable[Hashable] | Mapping[Any, int],
    mentalizer: Iterable[Hashable] | Mapping[Any, int],
    *,
    smoothing: float = DEFAULT_SMOOTHING,
    possible_labels: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Score two sequences of labels, or two mappings of counts. None or NaN stands for an invalid reply.

    `possible_labels` is how many there can be. Once all are seen, kl's interval is narrower.
    """
    check_smoothing(smoothing)
    first, second = _counted(actor), _counted(mentalizer)
    labels = [label for label in first | second if label is not None and label == label]
    n, m = first.total(), second.total()
    if n + m > _MOST_REPLIES:
        raise InputError(f"{n + m:,} replies is over the limit of {_MOST_REPLIES:,}")
    a, b = (np.array([side[label] for label in labels], np.int64) for side in (first, second))
    roles = Answers.of(a, n - int(a.sum())), Answers.of(b, m - int(b.sum()))
    judge([scored := score_samples(*roles, smoothing, possible_labels, seed)])
    return scored[0]


def _counted(side: Iterable[Hashable] | Mapping[Any, int]) -> Counter[Hashable]:
    if isinstance(side, str | bytes):
        raise TypeError("give a sequence of labels for each role, not one string")
    if isinstance(side, ItemsView):
        side = dict(side)
    if not isinstance(side, Mapping) and _may_be_counts(side):
        raise InputError("these look like counts; give a dict of label: count, or a list of labels")
    if not isinstance(side, Mapping):
        return Counter(iter(side))
    for label, count in side.items():
        if not (isinstance(count, Real) and float(count) >= 0 and float(count).is_integer()):
            raise InputError(
                f"{label!r} has {count!r}; give a whole number of replies, not a share"
            )
    return Counter({label: int(count) for label, count in side.items()})


def _may_be_counts(side: Any) -> bool:
    """As `most_common` and a data frame's `value_counts` give them. Read as labels, they mislead."""
    if hasattr(side, "columns") or getattr(side, "name", None) in ("count", "proportion"):
        return True
    if hasattr(side, "dtype") and hasattr(side, "keys"):  # pandas: numbers by label
        return side.dtype.kind in "iuf" and any(isinstance(key, str) for key in side.index)
    if not isinstance(side, list) or not all(isinstance(one, tuple) for one in side):
        return False
    kinds = {tuple(map(type, one)) for one in side}
    return kinds == {(str, int)} and len(dict(side)) == len(side)
