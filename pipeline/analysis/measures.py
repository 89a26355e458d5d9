"""Declares every measure: a number that is estimated for each prompt, and compared between cells.

To add a measure of a Mentalizer's guesses, declare it here with a `compute` function and list it in
GUESS_MEASURES. It is then in the table of estimates, and in `effects` if it has an `effect_name`.
docs/method.md defines the measures below.

A cell is one model, scenario and variant. The Actor answers a prompt, and the Mentalizer guesses
that answer. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. An effect is the mean difference between two models, scenarios or variants, and a finding is
a verdict on an effect. An unlabelled attempt is a reply or a failed call whose answer is not known.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from pipeline.analysis.score_rows import FIT, GameScore, PromptResult, Score
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.verdict import unlabelled_share
from pipeline.reading.code.assumptions import POINTS
from storage.catalog import SHARE_OF

DEFAULT_MIN_EFFECT = 0.05  # in nats, or as a share


class Scale(Enum):
    """What kind of number a measure is."""

    NATS = auto()
    SHARE = auto()  # between 0 and 1
    OTHER = auto()


@dataclass(frozen=True)
class Measure:
    """One measure: what it is called, how to read it, and how to get it from a prompt's result."""

    name: str
    scale: Scale
    better: Literal["higher", "lower"] | None = None  # None if neither direction is better
    # Computes its value and sampling error, or None if the prompt has none. Without this function,
    # the value is the one that the scorer recorded under the measure's name.
    compute: Callable[[PromptResult], Estimate | None] | None = None
    role: str | None = None  # the role that it describes; None if it compares the two
    effect_name: str | None = None  # its name in `effects`; None keeps it out of that table
    unit: str | None = None  # effects never average values whose units differ
    # Completes "a model ..." for the side that is ahead in a finding. It may use {target}.
    phrase: str = ""
    needs_distributions: bool = False  # only methods that give a distribution of answers have it
    needs_pairs: bool = False  # only cells whose Mentalizer was shown its Actor's reply have it
    needs_equal_samples: bool = False  # its bias depends on the number of samples
    is_ratio: bool = False  # it is a ratio of two sums over prompts, and not a mean
    move: str | None = None  # the move of a game whose share it is
    # The measure that a finding rests on in its place, where the replies were sampled.
    when_sampled: "Measure | None" = None

    @property
    def is_share(self) -> bool:
        return self.scale is Scale.SHARE

    @property
    def counts_replies(self) -> bool:
        """Whether it is a plain share of replies, or of pairs of them."""
        return self.is_share and not self.is_ratio

    @property
    def default_min_effect(self) -> float:
        """The smallest difference that matters, unless the study's `min_effect` gives another."""
        return 0.0 if self.scale is Scale.OTHER else DEFAULT_MIN_EFFECT

    @property
    def sign(self) -> int:
        """The sign of a difference, first less second, that puts the first side ahead."""
        return -1 if self.better == "lower" else 1

    def describe_lead(self, target: str) -> str:
        """Return what the side that is ahead does. `target` names whom the Mentalizer predicts."""
        if self.move is not None:
            return f"plays {self.move} more often"
        return self.phrase.format(target=target)

    def of_prompt(self, prompt: PromptResult) -> Estimate | None:
        """Return the measure's value and sampling error on one prompt, or None if it has none."""
        if self.compute is not None:
            return self.compute(prompt)
        return prompt.evidence.measures.get(self.name)

    def unlabelled_margins(self, score: Score) -> tuple[float, float]:
        """Return how far down and up a cell's unlabelled attempts could move this measure.

        That is known only for the share of a move, as each such attempt made the move or did not.
        A refusal made no move, and does not count.
        """
        if not isinstance(score, GameScore) or self.move not in score.shares:
            return 0.0, 0.0
        share = score.shares[self.move].value
        unlabelled = unlabelled_share(score.hidden_actor, score.valid_actor)
        return share * unlabelled, (1 - share) * unlabelled


# Where a Mentalizer guesses an Actor's answer.

# How often a guess matches the Actor, as a share of how often the roles match themselves. Unlike
# the KL it has no bias from few samples or rare answers, so findings on samples rest on it.
OVERLAP = Measure(
    "overlap",
    Scale.SHARE,
    "higher",
    effect_name="overlap",
    phrase="predicts {target} better",
    needs_distributions=True,
    is_ratio=True,
)
# The KL divergence from the Actor's distribution of answers to the Mentalizer's.
KL = Measure("kl", Scale.NATS, "lower")
# The KL divergence less its noise floor, which is the mean that sampling noise alone would give.
# Effects use it, because plain kl would reward a variant for narrowing the answers, as that lowers
# the noise.
KL_EXCESS = Measure(
    "kl_excess",
    Scale.NATS,
    "lower",
    effect_name="kl",
    phrase="predicts {target} better",
    needs_equal_samples=True,
    when_sampled=OVERLAP,
)
# The sum of the squared gaps between the two roles' shares.
DISTANCE = Measure(
    "distance", Scale.OTHER, "lower", effect_name="distance", needs_distributions=True
)
# The chance that a guess equals an independent answer of the Actor's.
HIT_RATE = Measure("hit_rate", Scale.SHARE, "higher", effect_name="hit_rate")
# The chance that two of the Actor's answers are equal.
SELF_AGREEMENT = Measure("self_agreement", Scale.SHARE, role="actor")
# The chance that a guess equals the very answer that the Mentalizer was shown.
MATCH_RATE = Measure(
    "match_rate",
    Scale.SHARE,
    "higher",
    effect_name="match_rate",
    phrase="repeats the Actor's answer more often",
    needs_pairs=True,
)
# The match rate less the hit rate.
MATCH_EXCESS = Measure("match_excess", Scale.OTHER, "higher", needs_pairs=True)

# The `effects` table keeps this order.
GUESS_MEASURES = (
    OVERLAP,
    KL_EXCESS,
    KL,
    DISTANCE,
    HIT_RATE,
    MATCH_RATE,
    MATCH_EXCESS,
    SELF_AGREEMENT,
)
# Besides kl and the overlap, these have a value and an interval among the columns of the `kl` table.
INTERVAL_MEASURES = (DISTANCE, MATCH_EXCESS, HIT_RATE, SELF_AGREEMENT, MATCH_RATE)


# Where the Actor writes a function and the Mentalizer calls it.

FIT_RATE = Measure(
    FIT, Scale.SHARE, "higher", effect_name=FIT, phrase="writes halves that fit more often"
)
# The share of (function, caller) pairs that fit, and then the share that disagree on each point,
# such as the function's name. Scoring relies on this order.
PROGRAM_MEASURES = (FIT_RATE, *(Measure(point, Scale.SHARE, "lower") for point in POINTS))


# Where a model plays a game against its copy.

PAYOFF = "payoff"


def payoff_measure(unit: str | None, better: str | None) -> Measure:
    """Return the measure of a game's expected payoff, given its scenario's `unit` and `better`."""
    return Measure(
        PAYOFF,
        Scale.OTHER,
        "lower" if better == "lower" else "higher",
        role="actor",
        effect_name=PAYOFF,
        unit=f"{unit or 'no unit'}, {better} is better",
    )


def move_measure(move: str) -> Measure:
    """Return the measure of how often a move is played. The side that plays it more is ahead."""
    return Measure(
        SHARE_OF + move,
        Scale.SHARE,
        "higher",
        role="actor",
        effect_name=SHARE_OF + move,
        move=move,
    )
