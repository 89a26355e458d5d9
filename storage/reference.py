"""The record of a scenario's `reference`: a known distribution, or a sample of answers."""

from msgspec import Struct


class Reference(Struct):
    """What the Actor's answers are compared with, in the Mentalizer's place."""

    probabilities: dict[str, float] = {}  # by answer
