"""The statistics that count agreeing pairs of answers, with their 95% confidence intervals.

With p for the Actor's shares and q for those of the Mentalizer, which tries to predict it:

    hit rate        the sum of p q
    self-agreement  the sum of p^2
    distance        the sum of (p - q)^2

Each is quadratic in the shares, so its variance has a first-order part, which is linear in one
role's sampling error, and a second-order part, which comes from the product of two such errors.

A tally holds one role's counts and shares of the labels, which are the answers read from its
replies. Its strata are rotations, the orders in which the options were listed.
"""

import math

import numpy as np

from pipeline.analysis.statistics.divergence import Floats
from pipeline.analysis.statistics.intervals import UNSEEN_REPLIES, Z_95, ConfidenceInterval
from pipeline.analysis.statistics.tally import Tally

MAX_DISTANCE = 2.0  # Between two roles that each always give one answer, and not the same one.
_ROUNDING = 1e-12  # A squared distance below this is 0, but for floating-point error.


def hit_rate_interval(actor: Tally, mentalizer: Tally) -> ConfidenceInterval:
    """Return the chance that an answer of the Actor's equals an answer of the Mentalizer's."""
    value = float(actor.shares @ mentalizer.shares)
    variance_down, variance_up = (
        _first_order_variances(actor, mentalizer.shares)
        + _first_order_variances(mentalizer, actor.shares)
        + _second_order_variance(actor, mentalizer)
    )
    low = value - Z_95 * variance_down**0.5
    high = value + Z_95 * variance_up**0.5
    return ConfidenceInterval(value, max(0.0, low), min(1.0, high))


def self_agreement_interval(role: Tally) -> ConfidenceInterval:
    """Return the chance that two independent answers of one role are equal."""
    value = max(0.0, _unbiased_self_agreement(role))
    variance_down, variance_up = _first_order_variances(role, 2 * role.shares)
    second_order = 2 * _second_order_variance(role, role)
    low = value - Z_95 * math.sqrt(variance_down + second_order)
    # Self-agreement is that of the uniform distribution, plus the squared distance from it.
    uniform_agreement = 1 / np.count_nonzero(role.shares)
    high = uniform_agreement + _squared_distance_upper_bound(
        unbiased=value - uniform_agreement,
        plug_in=float(role.shares @ role.shares) - uniform_agreement,
        first_order=variance_up,
        second_order=second_order,
    )
    return ConfidenceInterval(value, max(0.0, low), max(value, min(1.0, high)))


def distance_interval(actor: Tally, mentalizer: Tally) -> ConfidenceInterval:
    """Return the unbiased estimate of the sum of (p - q)^2, which may be below 0."""
    value = _unbiased_squared_distance(actor, mentalizer)
    gaps = actor.shares - mentalizer.shares
    within = _second_order_variance(actor, actor) + _second_order_variance(mentalizer, mentalizer)
    second_order = 2 * within + 4 * _second_order_variance(actor, mentalizer)
    from_actor = _first_order_variances(actor, 2 * gaps)
    from_mentalizer = _first_order_variances(mentalizer, -2 * gaps)
    variance_down, variance_up = from_actor + from_mentalizer
    # The lower bound is not clipped at 0: the estimate is not, and contrasts need its whole margin.
    low = value - Z_95 * math.sqrt(variance_down + second_order)
    high = _squared_distance_upper_bound(
        unbiased=value,
        plug_in=float(gaps @ gaps),
        first_order=variance_up,
        second_order=second_order,
    )
    return ConfidenceInterval(value, low, min(MAX_DISTANCE, max(0.0, high)))


def self_advantage_interval(
    actor_a: Tally, mentalizer_a: Tally, actor_b: Tally, mentalizer_b: Tally
) -> ConfidenceInterval:
    """Return how much better models A and B predict themselves than each other.

    That is (h_AA + h_BB - h_AB - h_BA) / 2, where h_XY is the hit rate between X's Actor and Y's
    Mentalizer. It factors into (p_A - p_B) . (q_A - q_B) / 2.
    """
    actor_gaps = actor_a.shares - actor_b.shares
    mentalizer_gaps = mentalizer_a.shares - mentalizer_b.shares
    value = float(actor_gaps @ mentalizer_gaps) / 2
    variances = (
        _first_order_variances(actor_a, mentalizer_gaps / 2)
        + _first_order_variances(actor_b, -mentalizer_gaps / 2)
        + _first_order_variances(mentalizer_a, actor_gaps / 2)
        + _first_order_variances(mentalizer_b, -actor_gaps / 2)
    )
    for actor in (actor_a, actor_b):
        for mentalizer in (mentalizer_a, mentalizer_b):
            variances += _second_order_variance(actor, mentalizer) / 4
    margin_down, margin_up = Z_95 * np.sqrt(variances)
    return ConfidenceInterval(value, max(-1.0, value - margin_down), min(1.0, value + margin_up))


def _unbiased_self_agreement(role: Tally) -> float:
    """Return the sum of the squared shares, less what sampling error adds to it.

    With one rotation that is the sum of a(a - 1) / (n(n - 1)) over the counts a of n answers.
    """
    plug_in = float(role.shares @ role.shares)
    bias = role.squared_share_bias()
    # A rotation with one reply has no estimate of its bias, so the whole sample's disagreement stands in.
    overall_disagreement = (1 - plug_in) * role.size / max(1, role.size - 1)
    bias = np.where(np.isnan(bias), overall_disagreement, bias)
    return plug_in - float(role.weights**2 @ bias)


def _unbiased_squared_distance(actor: Tally, mentalizer: Tally) -> float:
    """Return the sum of (p - q)^2, less what sampling error adds. Its mean is 0 where p = q."""
    gaps = actor.shares - mentalizer.shares
    bias = actor.squared_share_bias() + mentalizer.squared_share_bias()
    # Where a role has one reply in a rotation, all of that rotation's distance is put down to noise.
    rotation_distances = ((actor.rotation_shares - mentalizer.rotation_shares) ** 2).sum(axis=1)
    bias = np.where(np.isnan(bias), rotation_distances, bias)
    return float(gaps @ gaps - actor.weights**2 @ bias)


def _first_order_variances(role: Tally, gradient: Floats) -> Floats:
    """Return the variance that one role's sampling adds to a statistic (the delta method).

    `gradient` is the statistic's derivative by each of the role's shares. The result has two
    entries, for the lower bound and for the upper. Each also allows for a few unseen replies, at
    the label that would move the statistic furthest in that direction.
    """
    extremes = np.array([min(gradient.min(), 0), max(gradient.max(), 0)])
    shift_by_one_reply = (extremes - role.shares @ gradient) / role.size
    from_unseen: Floats = UNSEEN_REPLIES * shift_by_one_reply**2
    return role.variance_of_mean(gradient) + from_unseen


def _second_order_variance(first: Tally, second: Tally) -> float:
    """Return the variance of the dot product of two tallies' sampling errors.

    It is the only variance left where the first-order part vanishes, as when two roles agree. It
    equals the trace of the product of their covariance matrices, plus an allowance for unseen replies.
    """
    # A covariance matrix is the sum over rotations of scale * (diag(s) - s s^T). The trace is
    # expanded into four terms so that no matrix of labels by labels is ever built.
    first_scales, first_shares = first.covariance_scales, first.covariance_shares
    second_scales, second_shares = second.covariance_scales, second.covariance_shares
    first_diagonal = first_scales @ first_shares
    second_diagonal = second_scales @ second_shares
    trace = (
        first_diagonal @ second_diagonal
        - first_diagonal @ (second_scales @ second_shares**2)
        - second_diagonal @ (first_scales @ first_shares**2)
        + first_scales @ (first_shares @ second_shares.T) ** 2 @ second_scales
    )
    largest_share = max(first.shares.max(), second.shares.max())
    from_unseen = (UNSEEN_REPLIES * largest_share / (first.size * second.size)) ** 2
    return float(max(0.0, trace) + from_unseen)


def _squared_distance_upper_bound(
    *, unbiased: float, plug_in: float, first_order: float, second_order: float
) -> float:
    """Return the upper 95% bound of a squared distance, solved as Wilson's interval is.

    The variance grows with the true distance D, so a small estimate must not vouch for its own
    spread. The bound is the D that solves (D - unbiased)^2 = z^2 (slope * D + second_order).

    Args:
        unbiased: The estimate of the squared distance.
        plug_in: The squared distance between the observed shares, with no correction for bias.
        first_order: The first-order variance at `plug_in`. Their ratio is the slope.
        second_order: The variance that remains at a distance of 0.
    """
    if plug_in > _ROUNDING:
        slope = first_order / plug_in
    else:  # The ratio would be 0 / 0, so the slope is taken from the second-order variance.
        slope = 2 * math.sqrt(2 * second_order)
    shift = Z_95**2 * slope / 2
    discriminant = shift**2 + 2 * shift * max(unbiased, 0) + Z_95**2 * second_order
    return unbiased + shift + math.sqrt(discriminant)
