"""Declares every measure: a number that is estimated for each prompt, and compared between cells.

To add a measure of a Mentalizer's guesses, declare it here with a `compute` function and list it in
GUESS_MEASURES. It is then in the table of estimates, and in `effects` if it has an `effect_name`.
A measure of one role's answers has a `statistic` instead, which `role_answers.py` computes.
docs/appendix/formulas.md defines the measures below.

A cell is one model, scenario and variant. The Actor answers a prompt, and the Mentalizer guesses
that answer. A "prompt" here is a prompt group: the prompts of one item and wording, which get one
score. An effect is the mean difference between two models, scenarios or variants, and a finding is
a verdict on an effect. An unlabelled attempt is a reply or a failed call whose answer is not known.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal

from pipeline.analysis.score_rows import FIT, PromptResult
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.reading.code.assumptions import POINTS
from pipeline.study.file.measure import JUDGE_SEPARATOR
from storage.catalog import SHARE_OF

DEFAULT_MIN_EFFECT = 0.05  # in nats, or as a share


StatisticName = Literal["share", "mean", "median", "self_agreement", "entropy"]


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
    phrase: str = field(default="", compare=False)
    needs_distributions: bool = False  # only methods that give a distribution of answers have it
    needs_pairs: bool = False  # only cells whose Mentalizer was shown its Actor's reply have it
    needs_equal_samples: bool = False  # its bias depends on the number of samples
    is_ratio: bool = False  # it is a ratio of two sums over prompts, and not a mean
    statistic: StatisticName | None = None  # set if it describes the labels of one role
    option: str | None = None  # the label whose share it is
    judge: str | None = None  # the judge whose labels it describes, in place of the answers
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
    def is_in_answer_units(self) -> bool:
        """Whether it is in the units of one scenario's answers, and so cannot be pooled with another's."""
        return self.statistic in ("mean", "median")

    @property
    def default_min_effect(self) -> float:
        """The smallest difference that matters, unless the study's `min_effect` gives another."""
        return 0.0 if self.scale is Scale.OTHER else DEFAULT_MIN_EFFECT

    @property
    def sign(self) -> int:
        """The sign of a difference, first less second, that puts the first side ahead."""
        return -1 if self.better == "lower" else 1

    def deciding(self, from_samples: bool) -> "Measure":
        """Return the measure whose effect decides a finding, in a cell that has this as its main one."""
        return self.when_sampled if from_samples and self.when_sampled else self

    def describe_lead(self, target: str) -> str:
        """Return what the side that is ahead does. `target` names whom the Mentalizer predicts."""
        # A share's phrase has the user's own text, in which braces are no placeholder.
        return self.phrase if self.option is not None else self.phrase.format(target=target)

    def of_prompt(self, prompt: PromptResult) -> Estimate | None:
        """Return the measure's value and sampling error on one prompt, or None if it has none."""
        if self.compute is not None:
            return self.compute(prompt)
        return prompt.evidence.measures.get(self.name)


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
HIT_RATE = Measure(
    "hit_rate", Scale.SHARE, "higher", effect_name="hit_rate", phrase="matches {target} more often"
)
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
        phrase="gets a better payoff",
        unit=f"{unit or 'no unit'}, {better} is better",
    )


def move_measure(move: str) -> Measure:
    """Return the measure of how often a move is played. The side that plays it more is ahead."""
    return replace(share_measure(move, "actor"), phrase=f'chooses "{move}" more often')


# Of one role's answers, in any scenario. The side with the higher value counts as ahead.

_SCALE_AND_PHRASE: dict[StatisticName, tuple[Scale, str]] = {
    "mean": (Scale.OTHER, "gives a higher mean answer"),
    "median": (Scale.OTHER, "gives a higher median answer"),
    "self_agreement": (Scale.SHARE, "agrees with itself more often"),
    "entropy": (Scale.NATS, "gives more varied answers"),
}


def answer_measure(statistic: StatisticName, role: str) -> Measure:
    """Return the measure of a role's mean, median, self-agreement or entropy."""
    scale, phrase = _SCALE_AND_PHRASE[statistic]
    return Measure(
        statistic, scale, role=role, effect_name=statistic, phrase=phrase, statistic=statistic
    )


def share_measure(answer: str, role: str) -> Measure:
    """Return the measure of how often a role gives this answer."""
    return Measure(
        SHARE_OF + answer,
        Scale.SHARE,
        role=role,
        effect_name=SHARE_OF + answer,
        phrase=f'answers "{answer}" more often',
        statistic="share",
        option=answer,
    )


def judge_measure(judge: str, option: str, role: str, names_role: bool) -> Measure:
    """Return the measure of how often a judge gives this label to a role's replies.

    With `names_role` its effects are named with the role, to tell them from the other role's.
    """
    name = f"{judge}{JUDGE_SEPARATOR}{option}"
    subject = f"has its {role.capitalize()}'s replies judged" if names_role else "is judged"
    return Measure(
        f"{name} ({role})" if names_role else name,
        Scale.SHARE,
        role=role,
        effect_name=f"{name} ({role})" if names_role else name,
        phrase=f'{subject} "{option}" on "{judge}" more often',
        statistic="share",
        option=option,
        judge=judge,
    )
