"""The record of a scenario's `reference`: a known distribution, or a sample of answers."""

from msgspec import Struct


class Reference(Struct, omit_defaults=True):
    """What the Actor's answers are compared with, in the Mentalizer's place.

    Exactly one of `probabilities`, `counts` and `distribution` is set.
    """

    probabilities: dict[str, float] = {}  # by label; they sum to 1
    counts: dict[str, int] = {}  # by label, for a sample such as a file of people's answers
    distribution: str | None = None  # its name in scipy.stats
    parameters: dict[str, float] = {}  # of that distribution

    @property
    def sample_size(self) -> int | None:
        """The number of answers in a sample, or None if the distribution is known."""
        return sum(self.counts.values()) or None
