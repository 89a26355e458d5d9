"""The confidence interval, standard error and lower bounds of a KL divergence between two samples.

The score is the smoothed KL(p || q) between the shares p of the Actor's answers and the shares q of
the Mentalizer, which tries to predict them. Sampling noise biases it upwards, so a plain percentile
bootstrap almost never covers the truth when q = p. The interval therefore combines a bootstrap, a
Dirichlet posterior and the permutation test. docs/method.md states the rule, under "Intervals".

A tally holds one role's counts and shares of the labels, which are the answers read from its
replies. Its strata are the orders in which the options were listed. Smoothing mixes a little of the
uniform distribution into sampled shares, to keep their KL divergence finite.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import digamma

from pipeline.analysis.statistics.divergence import Floats, Shares, Smoothing
from pipeline.analysis.statistics.intervals import LOWER_TAIL, UPPER_TAIL
from pipeline.analysis.statistics.permutation import MANY_LABELS, PermutationTest, batch_sizes
from pipeline.analysis.statistics.tally import Tally

FEWEST_VALID = 5  # Below this many answers a resample says nothing, however few the labels.
RESAMPLES = 1000
JEFFREYS_PRIOR = 0.5  # The posterior's pseudo-count for each label that was seen.
SPARE_LABEL_PRIOR = 1  # Its pseudo-count for one more label, which only the Actor may use.

# With many labels each resample is costly, and the sum of their terms has no long tail.
_RESAMPLES_WITH_MANY_LABELS = 250
_FEW_LABELS = 5  # With no more labels than this, FEWEST_VALID answers are enough.
# The share of answers whose label was seen only once estimates the unseen share (Good-Turing).
_MAX_SINGLETON_SHARE = 0.02
_WELL_SEEN_COUNT = 5  # A label's share is trusted once the label has been given this often.
_SIGNIFICANCE = 0.05
_LARGE_KL = 1.0  # A lower bound from here up stands, even where the test is not significant.


class ResampledKL(NamedTuple):
    """Random draws of the score, equally many of each kind."""

    bootstrap: Floats
    posterior: Floats


def is_undersampled(actor: Tally, mentalizer: Tally) -> bool:
    """Return whether there are too few answers, for so many labels, to bound the KL from above."""
    labels_seen = np.count_nonzero(actor.shares + mentalizer.shares)
    if labels_seen > _FEW_LABELS:
        for role in (actor, mentalizer):
            labels_seen_once = np.sum(role.totals == 1)
            if labels_seen_once > _MAX_SINGLETON_SHARE * role.size:
                return True
        # If the roles were alike, the Mentalizer would give a typical Actor's answer this often.
        expected_count = mentalizer.size * (actor.shares @ actor.shares)
        if expected_count < _WELL_SEEN_COUNT:
            return True
    return min(actor.size, mentalizer.size) < FEWEST_VALID


def resample_independent_kl(
    actor: Tally, mentalizer: Tally, smoothing: Smoothing, all_labels_seen: bool, rng: Generator
) -> ResampledKL:
    """Draw the score of two independent samples from the bootstrap and from the posterior.

    Strata are ignored, which errs on the wide side. Unless every possible label has been seen, the
    posterior has a spare label that the Actor may use and the Mentalizer never does.
    """
    label_count = len(actor.shares)
    resamples = RESAMPLES if label_count < MANY_LABELS else _RESAMPLES_WITH_MANY_LABELS
    bootstrap, posterior = [], []
    for batch_size in batch_sizes(resamples, label_count):
        p = draw_sample_shares(actor.shares, actor.size, batch_size, rng)
        q = draw_sample_shares(mentalizer.shares, mentalizer.size, batch_size, rng)
        bootstrap.append(smoothing.kl_by_row(p, q))

        p = draw_actor_posterior(actor.size * actor.shares, all_labels_seen, batch_size, rng)
        q = np.zeros_like(p)  # The spare label's column, if `p` has one, stays 0.
        mentalizer_counts = mentalizer.size * mentalizer.shares
        q[:, :label_count] = rng.dirichlet(mentalizer_counts + JEFFREYS_PRIOR, batch_size)
        posterior.append(smoothing.kl_by_row(p, q))
    return ResampledKL(np.concatenate(bootstrap), np.concatenate(posterior))


def draw_sample_shares(shares: Shares, sample_size: int, draws: int, rng: Generator) -> Shares:
    """Return the observed shares of `draws` multinomial samples from `shares`, one in each row."""
    return rng.multinomial(sample_size, shares, draws) / sample_size


def draw_actor_posterior(
    counts: Floats, all_labels_seen: bool, draws: int, rng: Generator
) -> Shares:
    """Draw the Actor's shares from Dirichlet(counts + 1/2), one draw in each row.

    Unless every possible label has been seen, there is a last column for a spare label.
    """
    concentration = counts + JEFFREYS_PRIOR
    if not all_labels_seen:
        concentration = np.append(concentration, SPARE_LABEL_PRIOR)
    return rng.dirichlet(concentration, draws)


def kl_interval(test: PermutationTest, resampled: ResampledKL, bias: float) -> tuple[float, float]:
    """Return the low and high ends of the score's 95% interval, which always holds the score.

    The high end is the higher of the bootstrap's and the posterior's 97.5% points, less `bias`. The
    low end is the lower of the posterior's 2.5% point and the basic (reflected) bootstrap bound. A
    small low end becomes 0 if the test finds no difference.
    """
    lows, highs = np.quantile(resampled, [LOWER_TAIL, UPPER_TAIL], axis=1).tolist()
    _, posterior_low = lows
    bootstrap_high, posterior_high = highs
    basic_bootstrap_low = 2 * test.score - bootstrap_high
    low = max(0.0, min(posterior_low, basic_bootstrap_low, test.score))
    high = max(posterior_high - bias, bootstrap_high - bias, test.score)
    if low < _LARGE_KL and test.p_value > _SIGNIFICANCE:
        low = 0.0
    return low, high


def independent_resampling_bias(actor: Tally, mentalizer: Tally) -> float:
    """Return how much of the resampled scores' upward bias may be taken off the upper bound.

    With n and m answers, the score's first-order bias is the sum over labels of
    ((1 - p) / n + p (1 - q) / (q m)) / 2. That is trusted only for labels that the Mentalizer gave
    several times. A resampled score has this bias twice, or with strata at least once, and three
    quarters of that comes off.
    """
    well_seen = mentalizer.size * mentalizer.shares > _WELL_SEEN_COUNT - 1e-9
    p, q = actor.shares[well_seen], mentalizer.shares[well_seen]
    from_actor = np.where(p > 0, (1 - p) / actor.size, 0.0)
    from_mentalizer = p * (1 - q) / (q * mentalizer.size)
    first_order_bias = float(np.sum(from_actor + from_mentalizer)) / 2
    is_stratified = len(actor.counts) > 1
    times_biased = 1 if is_stratified else 2
    return 0.75 * times_biased * first_order_bias


def kl_standard_error(test: PermutationTest, resampled: ResampledKL) -> float:
    """Return the score's standard error, which is at least that of two identical roles.

    The test's variance is that of identical roles. Resampled scores contain it three times over, so
    it is subtracted from their variance once.
    """
    resampled_variance = max(resampled.bootstrap.var(), resampled.posterior.var())
    return math.sqrt(max(test.variance, resampled_variance - test.variance))


def hellinger_lower_bound(test: PermutationTest, squared_hellinger: float) -> float:
    """Return a cautious lower bound on the KL, for a score that the test finds significant.

    It is (1 - sqrt(ceiling / score))^2 times the squared Hellinger distance, where the ceiling is
    the test's critical value. So it is above 0 whenever the score is above the ceiling. Roots of
    scores add as distances do, which makes the first factor the part of the gap that is real. The
    squared Hellinger distance is below the KL, and an unseen answer cannot inflate it.
    """
    return (1 - math.sqrt(test.noise_ceiling / test.score)) ** 2 * squared_hellinger


def zhang_grabchak_kl(actor: Tally, mentalizer: Tally, smoothing: Smoothing) -> float:
    """Return Zhang and Grabchak's estimate of the KL, scaled to match the smoothed score.

    With counts a and b of n and m answers, it is the sum over labels of
    (a / n) (digamma(a) - digamma(n) - digamma(b + 1) + digamma(m + 1)). It has next to no bias,
    except that a rare answer makes it too low.
    """
    used_by_actor = actor.shares > 0
    p, q = actor.shares[used_by_actor], mentalizer.shares[used_by_actor]
    n, m = actor.size, mentalizer.size
    log_ratios = digamma(n * p) - digamma(n) - digamma(m * q + 1) + digamma(m + 1)
    return (1 - smoothing.weight) * float(p @ log_ratios)
