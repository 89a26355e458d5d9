"""The confidence interval, standard error and lower bounds of a KL divergence between two samples.

The score is the smoothed KL(p || q) between the shares p of the Actor's answers and the shares q of
the Mentalizer, which tries to predict them. Its interval comes from posterior draws of p and q.
Sampling noise biases the score upwards, and the draws twice as much, so their plain quantiles would
almost never cover the truth when q = p.

Each function takes many prompts at once. A tally holds one role's counts and shares of the labels,
which are the answers read from its replies. Smoothing mixes a little of the uniform distribution
into sampled shares, to keep their KL divergence finite.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import digamma

from pipeline.analysis.statistics.designs import IndependentDesign
from pipeline.analysis.statistics.divergence import Booleans, Floats
from pipeline.analysis.statistics.draws import draw_posterior
from pipeline.analysis.statistics.intervals import LOWER_TAIL, UPPER_TAIL
from pipeline.analysis.statistics.segments import prompt_batches
from pipeline.analysis.statistics.tally import Tally

FEWEST_VALID = 5  # Below this many answers the posterior is mostly its prior.
_FEW_LABELS = 5  # With no more labels than this, FEWEST_VALID answers are enough.
# The share of answers whose label was seen only once estimates the unseen share (Good-Turing).
_MAX_SINGLETON_SHARE = 0.02
_WELL_SEEN_COUNT = 5  # A label's share is trusted once the label has been given this often.
_LARGE_KL = 1.0  # A lower bound from here up stands, even where the score may be noise.


class PosteriorKL(NamedTuple):
    """The 2.5% and 97.5% points and the variance of the score's posterior draws, by prompt."""

    low: Floats
    high: Floats
    variance: Floats


def is_undersampled(actor: Tally, mentalizer: Tally) -> Booleans:
    """Return whether each prompt has too few answers, for so many labels, to bound its KL from above."""
    total = actor.segments.sum
    # If the roles were alike, the Mentalizer would give a typical Actor's answer this often.
    has_rare_answers = mentalizer.size * total(actor.shares**2) < _WELL_SEEN_COUNT
    for role in (actor, mentalizer):
        labels_seen_once = total(role.counts.sum(axis=0) == 1)
        has_rare_answers |= labels_seen_once > _MAX_SINGLETON_SHARE * role.size
    has_many_labels = total(actor.shares + mentalizer.shares > 0) > _FEW_LABELS
    has_few_answers = np.minimum(actor.size, mentalizer.size) < FEWEST_VALID
    return np.asarray((has_many_labels & has_rare_answers) | has_few_answers)


def posterior_kl(
    designs: Sequence[IndependentDesign],
    draws: int,
    smoothing_weight: float,
    rng: Generator,
    has_prior: bool,
) -> PosteriorKL:
    """Draw each prompt's score so many times from its posterior, and summarise the draws.

    With no prior, this is the Bayesian bootstrap.
    """
    summaries = [np.zeros((3, 0))]
    for batch in prompt_batches(len(designs)):
        drawn = draw_posterior(designs[batch], draws, rng, has_prior)
        kls = np.concatenate([shares.kl(smoothing_weight) for shares in drawn])
        # This method's quantiles leave out the stated share on average, however few the draws.
        tails = np.quantile(kls, [LOWER_TAIL, UPPER_TAIL], axis=0, method="weibull")
        summaries.append(np.vstack([tails, kls.var(axis=0)]))
    return PosteriorKL(*np.hstack(summaries))


def kl_interval(
    scores: Floats,
    with_prior: PosteriorKL,
    without_prior: PosteriorKL,
    bias: Any,
    exceeds_noise: Booleans,
) -> tuple[Floats, Floats]:
    """Return the low and high ends of each score's 95% interval, which always holds the score.

    A prior allows that the Mentalizer sometimes gives an answer that it has not yet given, and no
    prior that it never does. The high end is the higher of their 97.5% points, less `bias`. The low
    end is the lower of two bounds: the 2.5% point with a prior, and the 97.5% point without one,
    reflected in the score and less `bias`. It is 0 if it is small and the score may be noise.
    """
    reflected = 2 * scores - without_prior.high - bias
    low = np.clip(np.minimum(with_prior.low, reflected), 0, scores)
    low = np.where(exceeds_noise | (low >= _LARGE_KL), low, 0.0)
    return low, np.maximum(np.maximum(with_prior.high, without_prior.high) - bias, scores)


def posterior_bias(actor: Tally, mentalizer: Tally) -> Floats:
    """Return how much of the posterior's upward bias may come off the bounds, for single answers.

    With n and m answers, the score's first-order bias is the sum over labels of
    ((1 - p) / n + p (1 - q) / (q m)) / 2. That is trusted only for labels that the Mentalizer gave
    several times. A posterior draw has this bias twice, or with strata at least once, and three
    quarters of that comes off.
    """
    segments, p, q = actor.segments, actor.shares, mentalizer.shares
    n, m = segments.repeat(actor.size), segments.repeat(mentalizer.size)
    is_well_seen = (p > 0) & (m * q > _WELL_SEEN_COUNT - 1e-9)
    terms = (1 - p) / n + p * (1 - q) / np.maximum(q * m, 1)
    first_order_bias = segments.sum(terms * is_well_seen) / 2
    is_stratified = np.count_nonzero(actor.weights, axis=0) > 1
    bias: Floats = 0.75 * np.where(is_stratified, 1, 2) * first_order_bias
    return bias


def hellinger_lower_bound(score: Any, noise_ceiling: Any, squared_hellinger: Any) -> Any:
    """Return a cautious lower bound on the KL, which is above 0 if the score is above the ceiling.

    It is (1 - sqrt(ceiling / score))^2 times the squared Hellinger distance. Roots of scores add as
    distances do, which makes the first factor the part of the gap that is real. The squared
    Hellinger distance is below the KL, and an unseen answer cannot inflate it.
    """
    real_part = np.maximum(0, 1 - np.sqrt(noise_ceiling / np.maximum(score, 1e-300)))
    return real_part**2 * squared_hellinger


def zhang_grabchak_kl(actor: Tally, mentalizer: Tally, smoothing_weight: float) -> Floats:
    """Return Zhang and Grabchak's estimate of each prompt's KL, scaled to match the smoothed score.

    With counts a and b of n and m answers, it is the sum over labels of
    (a / n) (digamma(a) - digamma(n) - digamma(b + 1) + digamma(m + 1)). It has next to no bias,
    except that a rare answer makes it too low.
    """
    segments, p, q = actor.segments, actor.shares, mentalizer.shares
    n, m = actor.size, mentalizer.size
    actor_counts = np.where(p > 0, segments.repeat(n) * p, 1)  # digamma(0) is infinite.
    log_count_ratios = digamma(actor_counts) - digamma(segments.repeat(m) * q + 1)
    estimates: Floats = segments.sum(p * log_count_ratios) - digamma(n) + digamma(m + 1)
    return (1 - smoothing_weight) * estimates
