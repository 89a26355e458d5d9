"""The Actor's answers beside a scenario's reference, on the labels by which the two are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.analysis.statistics.divergence import Floats, Shares


@dataclass(frozen=True, kw_only=True)
class ReferenceAnswers:
    """One prompt's answers, or the sum of a cell's. A label is an answer, or an interval of numbers."""

    labels: list[str]
    weights: Floats  # Counts or probabilities: a row for the Actor, and one for the reference.
    sample_size: int | None = None  # None if the reference is a known distribution.
    numbers: Floats | None = None  # If the labels have an order: a number to sort each by.
    possible_labels: int | None = None  # How many there can be, if they are intervals.
    remark: str | None = None  # How numbers were grouped, for a row's note.
    has_too_few_intervals: bool = False  # They would hide too much for the row to be `close`.

    @classmethod
    def sum_of(cls, prompts: Sequence["ReferenceAnswers"]) -> "ReferenceAnswers":
        """Add up the Actor's weights on prompts that share a reference. Ordered labels are sorted."""
        reference: dict[str, float] = {}
        numbers: dict[str, float] = {}
        for prompt in prompts:
            reference.update(zip(prompt.labels, prompt.weights[1].tolist(), strict=True))
            if prompt.numbers is not None:
                numbers.update(zip(prompt.labels, prompt.numbers.tolist(), strict=True))
        labels = sorted(numbers, key=lambda label: numbers[label]) or list(reference)
        actor = np.zeros(len(labels))
        column_by_label = {label: column for column, label in enumerate(labels)}
        for prompt in prompts:
            actor[[column_by_label[label] for label in prompt.labels]] += prompt.weights[0]
        return replace(
            prompts[0],
            labels=labels,
            weights=np.array([actor, [reference[label] for label in labels]]),
            numbers=np.array([numbers[label] for label in labels]) if numbers else None,
        )

    @property
    def shares(self) -> Shares:
        """Each row of `weights`, scaled to sum to 1. An Actor with no answer has only zeros."""
        shares: Shares = self.weights / np.maximum(self.weights.sum(axis=1, keepdims=True), 1e-300)
        return shares

    def with_actor_shares(self) -> "ReferenceAnswers":
        """Return the same with the Actor's shares in place of its counts."""
        return replace(self, weights=np.array([self.shares[0], self.weights[1]]))

    def actor_weights_on(self, labels: Sequence[str]) -> Floats:
        """Return the Actor's weight on each of these labels, with 0 for one that it lacks."""
        by_label = dict(zip(self.labels, self.weights[0].tolist(), strict=True))
        return np.array([by_label.get(label, 0.0) for label in labels])
