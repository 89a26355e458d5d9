"""The result of comparing an Actor's answers with those of the Mentalizer that tries to predict them.

A `Comparison` is what the user sees: a row of the `kl` table for a cell (one model, scenario and
variant), or of `by_prompt` for one prompt. Its `Evidence` is what the analysis keeps beside it.

A label is the answer that was read from a reply. An unlabelled attempt is a reply or a failed call
whose answer is not known. Smoothing mixes a little of the uniform distribution into sampled shares,
to keep their KL divergence finite. A prompt is one wording of a scenario, with one item if the
scenario has a table of them.
"""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from pipeline.analysis.statistics.intervals import ConfidenceInterval, Estimate
from pipeline.analysis.statistics.permutation import PermutationTest
from pipeline.analysis.statistics.reference_answers import ReferenceAnswers

# A half-width within this share of the KL is precise enough, whatever precision was asked for.
_RELATIVE_PRECISION = 0.1
# Unlike the KL, these do not depend on the number of labels that smoothing covers.
_SCALE_FREE_MEASURES = ("overlap", "distance", "hit_rate", "self_agreement", "match_rate")

_ROUGH_STUDENTS_T = 2.2  # The 97.5% point for about a dozen prompts.
_MIN_HALF_WIDTH = 1e-3  # Keeps a suggestion finite where the half-width wanted is 0.
_MIN_SUGGESTED_PROMPTS = 8  # With fewer, the interval of a mean is very wide.


class RowWithNote:
    """A base class for the rows of any table that has a `note` column."""

    note: str | None

    def add_note(self, note: str) -> None:
        """Append a remark to those that the row already has."""
        self.note = f"{self.note}; {note}" if self.note else note


@dataclass
class Comparison(RowWithNote):
    """One Actor against one Mentalizer. The fields are columns: see docs/reference/tables.md.

    A measure `x` has its 95% confidence interval in `x_low` and `x_high`. None means that the value
    does not apply, or that there are too few answers for it.
    """

    table: ClassVar[str] = "kl"
    prompt_table: ClassVar[str] = "by_prompt"

    # `close`, `differs` or `cannot tell`. `verdict.assign_verdicts` sets these and the p-values.
    verdict: str | None = None
    verdict_reason: str | None = None
    # Counts. `n` is replies, `valid` those with a label, and `unlabelled` the attempts without one.
    prompts: int = 1
    n_actor: int | None = None
    n_mentalizer: int | None = None
    valid_actor: int | None = None
    valid_mentalizer: int | None = None
    unlabelled_actor: int | None = None
    unlabelled_mentalizer: int | None = None
    unlabelled_cause: str | None = None  # The commonest reason for having no label.
    distinct_actor: int | None = None  # How many different labels it gave.
    distinct_mentalizer: int | None = None
    # KL(Actor || Mentalizer) in nats. `kl_least` and `kl_most` are its range over the prompts.
    kl: float | None = None
    kl_low: float | None = None
    kl_high: float | None = None
    kl_excess: float | None = None  # `kl` less `noise_floor`.
    kl_least: float | None = None
    kl_most: float | None = None
    kl_reverse: float | None = None  # KL(Mentalizer || Actor).
    # How often the Mentalizer matches the Actor, as a share of how often the roles match themselves.
    overlap: float | None = None
    overlap_low: float | None = None
    overlap_high: float | None = None
    effective_prompts: float | None = None  # The overlap weighs prompts with repeated answers more.
    # The permutation test. `p_closest` gives the unlabelled attempts their least favourable labels.
    noise_floor: float | None = None  # The mean `kl` that sampling noise alone gives.
    noise_ceiling: float | None = None  # The `kl` that noise alone passes one time in twenty.
    p_value: float | None = None
    p_adjusted: float | None = None  # By Benjamini-Hochberg.
    p_closest: float | None = None
    # How the score was smoothed, and reasons to read it with care.
    smoothing: float | None = None  # The weight of the uniform distribution.
    universe_size: int | None = None  # How many labels that distribution covers.
    undersampled: bool = False  # Too few samples for so many labels, so there is no `kl_high`.
    single_answer: bool = False  # The Actor gave only one answer.
    # How often an answer of the Mentalizer's equals one of the Actor's.
    hit_rate: float | None = None
    hit_rate_low: float | None = None
    hit_rate_high: float | None = None
    hit_rate_all: float | None = None  # Counts a reply with no label as a miss.
    hit_ceiling: float | None = None  # The share of the Actor's commonest answer.
    # Only where each of the Mentalizer's replies was shown one of the Actor's.
    pairs: int | None = None
    match_rate: float | None = None  # How often it repeats the answer that it was shown.
    match_rate_low: float | None = None
    match_rate_high: float | None = None
    match_excess: float | None = None  # `match_rate` less `hit_rate`.
    match_excess_low: float | None = None
    match_excess_high: float | None = None
    # Other descriptions of the two distributions.
    self_agreement: float | None = None  # The chance that two of the Actor's answers are equal.
    self_agreement_low: float | None = None
    self_agreement_high: float | None = None
    distance: float | None = None  # The sum of the squared gaps between the shares.
    distance_low: float | None = None
    distance_high: float | None = None
    js: float | None = None  # The Jensen-Shannon divergence.
    entropy_actor: float | None = None
    entropy_mentalizer: float | None = None
    # For exact scores: the probability that the listed options hold, in the role where it is lower.
    option_mass: float | None = None
    # Why the row is left out of means and effects, and any other remarks.
    left_out: str | None = None
    note: str | None = None

    def interval(self, measure: str) -> ConfidenceInterval | None:
        """Return a measure with its interval, or None if the value or either bound is missing."""
        value = getattr(self, measure)
        low = getattr(self, f"{measure}_low")
        high = getattr(self, f"{measure}_high")
        if value is None or low is None or high is None:
            return None
        return ConfidenceInterval(value, low, high)

    def set_interval(self, measure: str, interval: ConfidenceInterval) -> None:
        """Fill in a measure's three columns: its value and both bounds."""
        setattr(self, measure, float(interval.value))
        setattr(self, f"{measure}_low", float(interval.low))
        setattr(self, f"{measure}_high", float(interval.high))

    def has_score(self) -> bool:
        """Return whether there is a KL, which takes a valid answer from each role."""
        return self.kl is not None

    def half_width_wanted(self, precision: float) -> float:
        """Return the half-width at which sampling may stop: `precision`, or a tenth of a large KL."""
        return max(precision, _RELATIVE_PRECISION * (self.kl or 0))

    def is_precise(self, precision: float) -> bool:
        """Return whether the KL has an interval that is narrow enough for sampling to stop."""
        kl = self.interval("kl")
        return kl is not None and kl.half_width <= self.half_width_wanted(precision)

    def contrastable_intervals(self) -> dict[tuple[str, int | None], ConfidenceInterval]:
        """Return the intervals that can be contrasted with another row's, by measure and scale.

        Two values are comparable only if both parts of the key are equal. The KL's scale is the
        number of labels that it was smoothed over. The other measures have None.
        """
        scales: dict[str, int | None] = dict.fromkeys(_SCALE_FREE_MEASURES)
        scales["kl"] = self.universe_size
        intervals = {}
        for measure, scale in scales.items():
            interval = self.interval(measure)
            if interval is not None:
                intervals[measure, scale] = interval
        return intervals


class Shortage(NamedTuple):
    """What an undecided row needs more of, and about how much."""

    problem: str  # Such as "too few samples".
    needs: str  # "samples", "lines", "wordings" or "items".
    now: int  # How many it has. Samples and lines are counted for each role and prompt.
    growth: float  # How many times as many it needs.


@dataclass(frozen=True)
class PromptVariation:
    """Says that a mean's interval is mostly the spread of its prompts, so more samples will not help."""

    varies_by: str  # "wordings" or "items"
    count: int  # How many of those the mean has.
    error: float  # The mean's standard error.

    def shortage(self, half_width: float) -> Shortage:
        """Return how many more wordings or items would give an interval this narrow.

        That is at least double, because the spread of a few prompts is itself little known.
        """
        times_too_wide = _ROUGH_STUDENTS_T * self.error / max(half_width, _MIN_HALF_WIDTH)
        growth = max(times_too_wide**2, 2, _MIN_SUGGESTED_PROMPTS / self.count)
        problem = f"its {self.count:,} {self.varies_by} vary"
        return Shortage(problem, self.varies_by, self.count, growth)


class KLParts(NamedTuple):
    """What the interval of a cell's mean KL needs from one sampled prompt, beyond its row."""

    variance: float
    zhang_grabchak: float  # An estimate of the KL that leans low.
    squared_hellinger: float  # A lower bound on the KL.


@dataclass
class Evidence:
    """What a row's columns do not hold, but is needed to give it a verdict and to pool it."""

    # Each measure with its sampling error, which is the form that means and effects take.
    measures: dict[str, Estimate] = field(default_factory=dict)
    kl_parts: KLParts | None = None  # None without samples.
    reference: ReferenceAnswers | None = None  # Set if a reference takes the Mentalizer's place.
    # For a game: by how much, at most, its estimated payoff is too high on average, and too low.
    payoff_bias: tuple[float, float] = (0.0, 0.0)
    test: PermutationTest | None = None  # Tests whether the roles differ. None without samples.
    # The same test, once the unlabelled attempts have the labels that bring the roles closest.
    retest: PermutationTest | None = None
    prompt_variation: PromptVariation | None = None  # Set if more samples would not help.
    shortage: Shortage | None = (
        None  # Set with a verdict of `cannot tell`, if data would settle it.
    )
    no_overlap_reason: str | None = None  # Why sampled replies give no overlap, and what would.
    # Why a role has no replies, if no sweep of this cell would give it any.
    missing_role_reason: str | None = None
    # Why the row cannot be `close`, such as that over a tenth of its prompts are not in its means.
    partial_reason: str | None = None
