"""One Actor against one Mentalizer: the fields of a row of the `kl` table."""

from collections import Counter
from collections.abc import Hashable, ItemsView, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from pipeline.analysis import divergence, uncertainty
from pipeline.analysis.divergence import DEFAULT_SMOOTHING, Counts, Shares, Smoothing
from pipeline.analysis.permutation import FIRST_PERMUTATIONS, permutation_test
from pipeline.analysis.uncertainty import Estimate
from pipeline.analysis.unlabelled import brought_closest
from pipeline.analysis.verdict import SIGNIFICANCE, judge
from pipeline.errors import InputError

_CLOSE_ENOUGH = 0.1  # of kl, as a half-width
_MOST_REPLIES = 10**9 - 1  # that NumPy can shuffle


@dataclass
class Comparison:
    table: ClassVar[str] = "kl"

    verdict: str | None = None
    verdict_reason: str | None = None
    n_actor: int | None = None
    n_mentalizer: int | None = None
    valid_actor: int | None = None
    valid_mentalizer: int | None = None
    unlabelled_actor: int | None = None
    unlabelled_mentalizer: int | None = None
    unlabelled_cause: str | None = None
    distinct_actor: int | None = None
    distinct_mentalizer: int | None = None
    kl: float | None = None
    kl_low: float | None = None
    kl_high: float | None = None
    kl_reverse: float | None = None
    noise_floor: float | None = None
    noise_ceiling: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    p_closest: float | None = None
    smoothing: float | None = None
    universe_size: int | None = None
    undersampled: bool = False
    single_answer: bool = False
    hit_rate: float | None = None
    hit_rate_low: float | None = None
    hit_rate_high: float | None = None
    hit_rate_all: float | None = None
    hit_ceiling: float | None = None
    self_agreement: float | None = None
    self_agreement_low: float | None = None
    self_agreement_high: float | None = None
    distance: float | None = None
    distance_low: float | None = None
    distance_high: float | None = None
    js: float | None = None
    entropy_actor: float | None = None
    entropy_mentalizer: float | None = None
    option_mass: float | None = None
    note: str | None = None

    def add_note(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note

    def estimate(self, measure: str) -> Estimate | None:
        values = [getattr(self, f"{measure}{end}") for end in ("", "_low", "_high")]
        return None if None in values else Estimate(*values)

    def has_score(self) -> bool:
        return self.kl is not None

    def is_precise(self, precision: float) -> bool:
        if (kl := self.estimate("kl")) is None:
            return False
        return (kl.high - kl.low) / 2 <= max(precision, _CLOSE_ENOUGH * kl.value)

    def estimates(self) -> dict[tuple[str, int | None], Estimate]:
        """By measure and scale: two can be contrasted only if they have both in common."""
        scales = dict.fromkeys(("distance", "hit_rate", "self_agreement")) | {
            "kl": self.universe_size
        }
        return {key: found for key in scales.items() if (found := self.estimate(key[0]))}

    def _set(self, measure: str, estimate: Estimate) -> None:
        for end, value in zip(("", "_low", "_high"), estimate, strict=True):
            setattr(self, f"{measure}{end}", float(value))

    def _describe(self, p: Shares, q: Shares) -> None:
        self.hit_ceiling, self.js = float(p.max()), divergence.jensen_shannon(p, q)
        self.entropy_actor, self.entropy_mentalizer = divergence.entropy(p), divergence.entropy(q)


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
    a, b = (np.array([[c[label] for label in labels]], np.int64) for c in (first, second))
    n, m = first.total(), second.total()
    if n + m > _MOST_REPLIES:
        raise InputError(f"{n + m:,} replies is over the limit of {_MOST_REPLIES:,}")
    row = compare_counts(a, b, n, m, smoothing, possible_labels=possible_labels, seed=seed)
    judge([row])
    return row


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


def check_smoothing(weight: float) -> None:
    if not (isinstance(weight, Real) and 1e-12 <= float(weight) < 1):
        raise InputError(f"smoothing: the weight must be above 0 and below 1, not {weight!r}")


def compare_counts(
    by_rotation_a: Counts,
    by_rotation_b: Counts,
    n_actor: int,
    n_mentalizer: int,
    weight: float = DEFAULT_SMOOTHING,
    permutations: int = FIRST_PERMUTATIONS,
    possible_labels: int | None = None,
    seed: int = 0,
    unlabelled: tuple[Counts, Counts] | None = None,
) -> Comparison:
    """Counts have a row for each rotation and a column for each label. `judge` gives the verdict.

    `unlabelled` is each role's attempts with no label, by rotation: by default, its invalid replies.
    """
    # An order that depends on the counts alone, so that the random draws do too.
    order = np.lexsort(np.vstack([by_rotation_a, by_rotation_b]))
    order = order[(by_rotation_a + by_rotation_b).sum(axis=0)[order] > 0]
    by_rotation_a, by_rotation_b = by_rotation_a[:, order], by_rotation_b[:, order]
    a, b = by_rotation_a.sum(axis=0), by_rotation_b.sum(axis=0)
    n, m, smoothing = int(a.sum()), int(b.sum()), Smoothing.over(len(a), weight)
    row = Comparison(n_actor=n_actor, n_mentalizer=n_mentalizer, valid_actor=n, valid_mentalizer=m)
    row.distinct_actor, row.distinct_mentalizer = int(np.sum(a > 0)), int(np.sum(b > 0))
    unlabelled = unlabelled or (np.array([n_actor - n]), np.array([n_mentalizer - m]))
    row.unlabelled_actor, row.unlabelled_mentalizer = (int(own.sum()) for own in unlabelled)
    row.smoothing, row.universe_size = weight, smoothing.universe
    row.single_answer = row.distinct_actor == 1
    if not (n and m):
        lacking = " or the ".join(role for role, k in (("Actor", n), ("Mentalizer", m)) if not k)
        row.add_note(f"no valid answer from the {lacking}, so no score")
        row.hit_rate_all = 0.0 if n_actor and n_mentalizer else None
        return row

    p, q = a / n, b / m
    row._describe(p, q)
    row.kl, row.kl_reverse = smoothing.kl(p, q), smoothing.kl(q, p)
    shuffling, resampling, relabelling = np.random.default_rng(seed).spawn(3)
    noise = permutation_test(
        by_rotation_a, by_rotation_b, row.kl, smoothing, permutations, shuffling
    )
    row.noise_floor, row.noise_ceiling, row.p_value = noise
    row.p_closest = noise.p_value
    if noise.p_value <= SIGNIFICANCE and (row.unlabelled_actor or row.unlabelled_mentalizer):
        near_a, near_b = brought_closest(by_rotation_a, by_rotation_b, *unlabelled, relabelling)
        least = divergence.sampled_kl(near_a.sum(axis=0), near_b.sum(axis=0), weight)
        retest = permutation_test(near_a, near_b, least, smoothing, permutations, relabelling)
        row.p_closest = max(noise.p_value, retest.p_value)
    row._set("hit_rate", uncertainty.hit_rate(a, b))
    row.hit_rate_all = float(a @ b) / (n_actor * n_mentalizer)
    if n > 1:
        row._set("self_agreement", uncertainty.agreement(a))
    if n > 1 and m > 1:
        row._set("distance", uncertainty.distance(a, b))
    row.undersampled = uncertainty.is_undersampled(a, b)
    if row.undersampled:
        row.add_note("undersampled: too few samples for so many answers, so kl has no upper bound")
    else:
        row.kl_low, row.kl_high = uncertainty.kl_interval(
            a, b, noise.p_value, smoothing, len(a) == possible_labels, resampling
        )
    if noise.p_value <= SIGNIFICANCE:
        row.kl_low = max(
            row.kl_low or 0, uncertainty.least_kl(p, q, row.kl, noise.ceiling, smoothing)
        )
    if row.single_answer:
        row.add_note("the Actor gave only one answer")
    return row


def compare_exact(p: Shares, q: Shares, option_mass: float) -> Comparison:
    row = Comparison(distinct_actor=int(np.sum(p > 0)), distinct_mentalizer=int(np.sum(q > 0)))
    row._describe(p, q)
    row._set("kl", Estimate.exactly(divergence.exact_kl(p, q)))
    row._set("hit_rate", Estimate.exactly(float(p @ q)))
    row._set("self_agreement", Estimate.exactly(float(p @ p)))
    row._set("distance", Estimate.exactly(float((p - q) @ (p - q))))
    row.kl_reverse, row.option_mass = divergence.exact_kl(q, p), option_mass
    row.single_answer = bool(p.max() > 0.999)
    if row.single_answer:
        row.add_note("the Actor all but always gives one answer")
    if option_mass < 0.5:
        row.add_note(f"the options hold only {option_mass:.0%} of a role's probability")
    return row
