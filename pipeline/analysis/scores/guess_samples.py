"""Scores a Mentalizer's sampled guesses against an Actor's answers, for all of a cell's prompts at once.

The score is the KL divergence from the Actor's distribution P to the Mentalizer's Q. From samples
it is smoothed, and it is above 0 even where P equals Q. Permutations give that noise's mean (the
floor) and its 95th percentile (the ceiling). docs/appendix/formulas.md defines the scores.

A row is a score as the `kl` table shows it, and its evidence is what later steps need to test and
average it. A label is the answer that was read from a reply. A hidden answer is that of a reply or
a failed call which has no label, unless the model refused. A cell is one model, scenario and
variant. A design holds one prompt's counts, and says how they are drawn again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import SFC64, Generator

from pipeline.analysis.measures import DISTANCE, HIT_RATE, KL, KL_EXCESS, OVERLAP, SELF_AGREEMENT
from pipeline.analysis.scores.guess_columns import descriptive_columns
from pipeline.analysis.scores.matches import add_match_rates
from pipeline.analysis.scores.prompt_samples import PromptSamples
from pipeline.analysis.statistics.agreement import Agreement
from pipeline.analysis.statistics.comparison import Comparison, Evidence, KLParts
from pipeline.analysis.statistics.designs import (
    MANY_LABELS,
    IndependentDesign,
    KnownDesign,
    StatedDesign,
)
from pipeline.analysis.statistics.divergence import (
    DEFAULT_SMOOTHING,
    Booleans,
    Counts,
    Floats,
    Smoothing,
    universe_size,
)
from pipeline.analysis.statistics.hypergeometric import mean_permuted_kl
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.kl_bounds import (
    FEWEST_VALID,
    hellinger_lower_bound,
    is_undersampled,
    kl_interval,
    posterior_bias,
    posterior_kl,
    zhang_grabchak_kl,
)
from pipeline.analysis.statistics.ordered import least_rank_wasserstein
from pipeline.analysis.statistics.permutation import (
    PERMUTATIONS,
    TIE_TOLERANCE,
    KLNoise,
    PermutationTest,
    PermutedPrompts,
)
from pipeline.analysis.statistics.segments import Segments, stack_prompts
from pipeline.analysis.statistics.sensitivity import (
    least_favourable_actor_counts,
    least_favourable_counts,
)
from pipeline.analysis.statistics.tally import tallies

# The random draws for each prompt of a cell that has MANY_LABELS, summed over its prompts. The cell's
# own row then rests on many terms, and a test draws more permutations where they matter.
_DRAWS_WITH_MANY_LABELS = 199
_TOO_FEW_REPLIES = (
    "too few replies for an overlap; draw two or more from each role, in each order of the options"
)
_TOO_FEW_REPEATS = (
    "too few answers repeat for an overlap; draw more samples, or score a local model by likelihood"
)
_TOO_FEW_REPEATED_NUMBERS = (
    "too few numbers repeat for an overlap; compare them in the `numbers` table, or ask for "
    "rounder ones"
)


class CellTests(NamedTuple):
    """What permuting all the prompts in a cell's mean shows."""

    test: PermutationTest
    retest: PermutationTest  # With the hidden answers given the labels that leave the least gap.
    noise_ceiling: float  # Of the mean KL.


class ScoredSamples(NamedTuple):
    """Each prompt's row and evidence. `assign_verdicts` later adds p-values and a verdict."""

    prompts: list[tuple[Comparison, Evidence]]
    cell_tests: CellTests | None  # None if no prompt in the mean has a score.


def score_samples(
    prompts: Sequence[PromptSamples],
    smoothing_weight: float = DEFAULT_SMOOTHING,
    seed: int = 0,
    is_in_mean: Sequence[bool] | None = None,
) -> ScoredSamples:
    """Score each of a cell's prompts from both roles' counts.

    `smoothing_weight` is how much of the uniform distribution is mixed into the shares, and `seed`
    fixes the random draws. `is_in_mean` says which prompts count in the cell's mean: by default all.
    """
    scored = [(prompt.row_with_counts(smoothing_weight), Evidence()) for prompt in prompts]
    numbers, designs, hidden = [], [], []
    for number, (prompt, (row, _)) in enumerate(zip(prompts, scored, strict=True)):
        design_and_hidden = prompt.design()
        if design_and_hidden is None:
            row.add_note(f"{_explain_missing_score(row)}, so no score")
            continue
        numbers.append(number)
        designs.append(design_and_hidden[0])
        hidden.append(design_and_hidden[1])
    if not designs:
        return ScoredSamples(scored, None)

    counted = np.array([is_in_mean is None or is_in_mean[number] for number in numbers])
    batch = _PromptBatch(designs, [scored[number] for number in numbers], smoothing_weight, seed)
    noise, cell_tests = batch.add_tests(hidden, counted)
    batch.add_kl(noise)
    batch.add_agreement([prompts[number] for number in numbers], counted)
    for number in numbers:
        add_match_rates(prompts[number], *scored[number])
    return ScoredSamples(scored, cell_tests)


class _PromptBatch:
    """The prompts that have an answer from both roles. Each `add_` method fills in some columns."""

    def __init__(
        self,
        designs: list[IndependentDesign],
        scored: list[tuple[Comparison, Evidence]],
        smoothing_weight: float,
        seed: int,
    ) -> None:
        self._designs = designs
        self._rows = [row for row, _ in scored]
        self._evidence = [evidence for _, evidence in scored]
        self._smoothing_weight = smoothing_weight
        # SFC64 is the fastest of NumPy's generators, and drawing is a third of an analysis.
        self._null_rng, self._posterior_rng = Generator(SFC64(seed)).spawn(2)
        self._counts, self._segments = stack_prompts([design.counts for design in designs])
        self._actor, self._mentalizer = tallies(self._counts, self._segments)
        has_many_labels = self._segments.lengths.sum() >= MANY_LABELS
        self._draws = _DRAWS_WITH_MANY_LABELS if has_many_labels else PERMUTATIONS

    def add_tests(
        self, hidden: list[Counts], counted: Booleans
    ) -> tuple[KLNoise, CellTests | None]:
        """Test each prompt, and the cell. Return the noise in each prompt's KL, and the cell's tests.

        `hidden` has each prompt's hidden answers, by role and rotation. A prompt that has any is
        tested again, with those given the labels that narrow the gap most.
        """
        has_hidden = np.array([attempts.any() for attempts in hidden])
        noise = np.zeros((len(KLNoise._fields), len(hidden)))
        tested, retested = [], []
        for numbers in (np.flatnonzero(~has_hidden), np.flatnonzero(has_hidden)):
            if len(numbers) == 0:
                continue
            designs = [self._designs[number] for number in numbers]
            permuted = closest = self._permute(designs, counted[numbers])
            if has_hidden[numbers[0]]:
                their_hidden = [hidden[number] for number in numbers]
                closest = self._permute_closest(designs, their_hidden, counted[numbers])
            for number, test, retest in zip(numbers, permuted.tests, closest.tests, strict=True):
                self._evidence[number].test = test
                self._evidence[number].retest = retest
            noise[:, numbers] = permuted.kl_noise
            tested.append(permuted)
            retested.append(closest)
        if not counted.any():
            return KLNoise(*noise), None

        test = retest = PermutedPrompts.test_of_sum(tested)
        if (has_hidden & counted).any():
            retest = PermutedPrompts.test_of_sum(retested)
        mean_kls = np.sum([part.summed_kls for part in tested], axis=0) / counted.sum()
        return KLNoise(*noise), CellTests(test, retest, float(KLNoise.of(mean_kls).ceiling))

    def add_kl(self, noise: KLNoise) -> None:
        """Fill in the KL, its noise, and its interval where there are enough samples for one."""
        total, p, q = self._segments.sum, self._actor.shares, self._mentalizer.shares
        universes = universe_size(self._segments.lengths)
        smoothing = Smoothing(self._smoothing_weight, self._segments.repeat(universes))
        kl = np.maximum(0, total(smoothing.kl_terms(p, q)))
        floor = self._noise_floors(noise.mean)
        hellinger = total(smoothing.hellinger_terms(p, q))
        exceeds_noise = kl > noise.ceiling + TIE_TOLERANCE

        is_bounded = ~self._is_undersampled()
        low, high, variance = np.zeros_like(kl), np.zeros_like(kl), noise.variance.copy()
        bounded = [self._designs[number] for number in np.flatnonzero(is_bounded)]
        with_prior, without_prior = (
            posterior_kl(
                bounded, self._draws, self._smoothing_weight, self._posterior_rng, has_prior
            )
            for has_prior in (True, False)
        )
        bias: Any = 0.0  # The formula for the bias holds only for single, independent answers.
        if type(self._designs[0]) in (IndependentDesign, KnownDesign):
            bias = posterior_bias(self._actor, self._mentalizer)[is_bounded]
        low[is_bounded], high[is_bounded] = kl_interval(
            kl[is_bounded], with_prior, without_prior, bias, exceeds_noise[is_bounded]
        )
        low = np.maximum(low, exceeds_noise * hellinger_lower_bound(kl, noise.ceiling, hellinger))
        # Posterior draws contain the noise of two identical roles three times over.
        of_draws = np.maximum(with_prior.variance, without_prior.variance)
        of_noise = noise.variance[is_bounded]
        variance[is_bounded] = np.maximum(of_noise, of_draws - of_noise)

        self._set_columns(
            kl=kl,
            kl_excess=kl - floor,
            kl_reverse=np.maximum(0, total(smoothing.kl_terms(q, p))),
            noise_floor=floor,
            noise_ceiling=noise.ceiling,
            universe_size=universes,
            undersampled=~is_bounded,
            **descriptive_columns(p, q, self._segments),
        )
        self._set_columns(is_bounded | exceeds_noise, kl_low=low)
        self._set_columns(is_bounded, kl_high=high)
        self._add_estimates(KL.name, np.column_stack([kl, variance]), is_bounded)
        self._add_estimates(KL_EXCESS.name, np.column_stack([kl - floor, variance]), is_bounded)
        lean_low = zhang_grabchak_kl(self._actor, self._mentalizer, self._smoothing_weight)
        parts = np.column_stack([variance, lean_low, hellinger]).tolist()
        for row, evidence, prompt_parts in zip(self._rows, self._evidence, parts, strict=True):
            evidence.kl_parts = KLParts(*prompt_parts)
            if row.undersampled:
                row.add_note(
                    "undersampled: too few samples for so many answers, so the gap has no upper bound"
                )
            if row.single_answer:
                row.add_note("the Actor gave only one answer")

    def add_agreement(self, samples: Sequence[PromptSamples], counted: Booleans) -> None:
        """Fill in the hit rate and, given enough replies, the self-agreement, distance and overlap."""
        agreement = self._agreement(samples)
        hit_rate, distance = agreement.hit_rate, agreement.distance
        self._add_measure(
            HIT_RATE.name,
            agreement.hit_rate_intervals(),
            hit_rate.estimates(),
            agreement.has_hit_rate,
        )
        self._add_measure(
            SELF_AGREEMENT.name,
            agreement.self_agreement_intervals(),
            agreement.self_agreement.estimates(),
            agreement.actor.has_estimable_variance,
        )
        self._add_measure(
            DISTANCE.name,
            agreement.distance_intervals(),
            distance.estimates(),
            agreement.has_distance,
        )

        agreement = agreement.without_single_replies()
        has_overlap = agreement.has_overlap
        self._set_interval(OVERLAP.name, agreement.overlap_intervals(), has_overlap)
        self._set_columns(has_overlap, effective_prompts=np.ones(len(self._rows)))
        has_replies = agreement.has_distance
        few_repeats = _TOO_FEW_REPEATED_NUMBERS if self._designs[0].is_ordered else _TOO_FEW_REPEATS
        for number in np.flatnonzero(~has_overlap):
            reason = few_repeats if has_replies[number] else _TOO_FEW_REPLIES
            self._evidence[number].no_overlap_reason = reason
            self._rows[number].add_note(reason)
        # A prompt with too few repeats for an overlap of its own still counts in its cell's.
        one_cell = Segments([len(self._rows)])
        self._add_estimates(OVERLAP.name, *agreement.overlap_estimates(counted, one_cell))

    def _agreement(self, samples: Sequence[PromptSamples]) -> Agreement:
        """Return both roles' tallies, with what their design changes about agreeing answers."""
        pairs = [prompt.pairs.by_rotation for prompt in samples if prompt.pairs is not None]
        if not pairs:
            corrections = [design.mentalizer_agreement_correction() for design in self._designs]
            return Agreement(self._actor, self._mentalizer, np.array(corrections))
        # A paired design adds up its rotations. Here they stay apart, since replies to different
        # orders of the options may agree less often than replies that are drawn at random.
        by_rotation = [
            np.array([prompt.actor.counts, prompt.mentalizer.counts]) for prompt in samples
        ]
        actor, mentalizer = tallies(*stack_prompts(by_rotation))
        stacked_pairs, _ = stack_prompts([of_prompt.T[:, :, None] for of_prompt in pairs])
        return Agreement(actor, mentalizer, pairs=stacked_pairs)

    def _permute(
        self, designs: list[IndependentDesign], counted: Booleans, orders: list[float] | None = None
    ) -> PermutedPrompts:
        return PermutedPrompts(
            designs,
            counted.tolist(),
            permutations=self._draws,
            smoothing_weight=self._smoothing_weight,
            rng=self._null_rng,
            observed_orders=orders,
        )

    def _permute_closest(
        self, designs: list[IndependentDesign], hidden: list[Counts], counted: Booleans
    ) -> PermutedPrompts:
        """Permute these prompts as they would be if their hidden answers had narrowed the gap most."""
        completed, orders = [], []
        for design, attempts in zip(designs, hidden, strict=True):
            completed.append(_with_closest_labels(design, attempts, self._null_rng))
            if design.is_ordered:
                orders.append(
                    least_rank_wasserstein(design.counts.sum(axis=1), attempts.sum(axis=1))
                )
        return self._permute(completed, counted, orders or None)

    def _noise_floors(self, permuted_means: Floats) -> Floats:
        """Return each prompt's mean KL from noise alone: in closed form where there is one."""
        floors = permuted_means.copy()
        plain = []
        for number, design in enumerate(self._designs):
            if design.has_hypergeometric_null:
                plain.append(number)
            elif isinstance(design, StatedDesign):
                floors[number] = design.noise_floor(
                    self._smoothing_weight, self._draws, self._null_rng
                )
        if plain:
            counts, segments = stack_prompts([self._designs[number].counts for number in plain])
            sizes = segments.sum(counts[:, 0]).T
            means = mean_permuted_kl(
                counts.sum(axis=(0, 1)), segments, sizes, self._smoothing_weight
            )
            floors[plain] = np.maximum(means, 0)
        return floors

    def _is_undersampled(self) -> Booleans:
        if isinstance(self._designs[0], StatedDesign):
            # The Actor's answers are judged alone. The Mentalizer needs only a few valid replies.
            return is_undersampled(self._actor, self._actor) | (
                self._mentalizer.size < FEWEST_VALID
            )
        return is_undersampled(self._actor, self._mentalizer)

    def _add_measure(
        self, name: str, intervals: Floats, estimates: Floats, where: Booleans
    ) -> None:
        self._set_interval(name, intervals, where)
        self._add_estimates(name, estimates, where)

    def _set_interval(self, name: str, intervals: Floats, where: Booleans) -> None:
        """Set a measure's three columns, given a row for each prompt with the value and its bounds."""
        values, lows, highs = intervals.T
        self._set_columns(where, **{name: values, f"{name}_low": lows, f"{name}_high": highs})

    def _set_columns(self, where: Booleans | None = None, /, **columns: Any) -> None:
        """Write arrays into the rows' columns of the same names, in all rows or only in some."""
        numbers = np.arange(len(self._rows)) if where is None else np.flatnonzero(where)
        rows = [self._rows[number] for number in numbers.tolist()]
        for name, values in columns.items():
            for row, value in zip(rows, values[numbers].tolist(), strict=True):
                setattr(row, name, value)

    def _add_estimates(self, name: str, estimates: Floats, where: Booleans) -> None:
        """Record a measure in some prompts' evidence, given a row of an `Estimate`'s first fields."""
        numbers = np.flatnonzero(where)
        for number, fields in zip(numbers.tolist(), estimates[numbers].tolist(), strict=True):
            self._evidence[number].measures[name] = Estimate(*fields)


def _with_closest_labels(
    design: IndependentDesign, hidden: Counts, rng: Generator
) -> IndependentDesign:
    """Return the design with its hidden answers given the labels that bring the roles closest."""
    actor_counts, mentalizer_counts = design.counts
    actor_hidden, mentalizer_hidden = hidden
    if isinstance(design, KnownDesign):  # Only the Actor's replies are ever sampled beside one.
        actor_counts = least_favourable_actor_counts(
            actor_counts, design.shares[1], actor_hidden, rng
        )
        return design.with_counts(np.array([actor_counts, mentalizer_counts]))
    completed = least_favourable_counts(
        actor_counts, mentalizer_counts, actor_hidden, mentalizer_hidden, rng
    )
    return design.with_counts(np.array(completed))


def _explain_missing_score(row: Comparison) -> str:
    """Say why the two roles' answers cannot be compared."""
    valid = {"Actor": row.valid_actor, "Mentalizer": row.valid_mentalizer}
    silent_roles = [role for role, count in valid.items() if not count]
    if silent_roles:
        return f"no usable reply from the {' or the '.join(silent_roles)}"
    return "no rotation has a usable reply from both roles"
