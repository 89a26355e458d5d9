"""How far the answers that are not known could move a statistic of one role's answers, or of two.

Whether a reply can be read may depend on its answer, so those that were read need not be typical.
These are worst-case bounds, as in Manski's partial identification: the hidden replies are given
whichever answers move the statistic furthest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from pipeline.analysis.statistics.answers import Answers


class Margins(NamedTuple):
    """How much lower, and how much higher, a value could be."""

    down: float = 0.0
    up: float = 0.0


def hidden_margins(statistic: str, value: float, hidden: float, answers: Answers) -> Margins:
    """Return the margins of a statistic that has this value among the known answers.

    `hidden` is the share of all answers that are not known. A number with no allowed range is taken
    to lie among those that were seen.
    """
    if math.isnan(value):
        return Margins()
    known = 1 - hidden
    if statistic == "share":
        lowest, highest = known * value, known * value + hidden
    elif statistic == "mean":
        least, most = answers.extremes
        lowest, highest = known * value + hidden * least, known * value + hidden * most
    elif statistic == "median":
        return _median_margins(hidden, answers)
    elif statistic == "self_agreement":
        lowest, highest = _agreement_bounds(value, value, value, hidden, hidden)
    else:
        lowest, highest = known * value, _highest_entropy(value, hidden, answers)
    return Margins(max(0.0, value - lowest), max(0.0, highest - value))


def guess_margins(
    hit_rate: float, agreements: tuple[float, float], hidden: tuple[float, float]
) -> tuple[Margins, Margins]:
    """Return the margins of a hit rate and of its overlap.

    `agreements` has each role's self-agreement, and `hidden` the share of its answers that are not known.
    """
    least_hits, most_hits = _agreement_bounds(hit_rate, *agreements, *hidden)
    least_sum, most_sum = np.sum(
        [
            _agreement_bounds(agreement, agreement, agreement, share, share)
            for agreement, share in zip(agreements, hidden, strict=True)
        ],
        axis=0,
    ).tolist()
    of_hit_rate = Margins(hit_rate - least_hits, most_hits - hit_rate)
    if least_sum <= 0:
        return of_hit_rate, Margins(1.0, 1.0)
    # The overlap is also 1 less the squared distance between the roles' shares over that sum, and the
    # triangle inequality bounds that distance. Either pair of bounds may be the tighter.
    distance = math.sqrt(max(0.0, sum(agreements) - 2 * hit_rate))
    reach = sum(
        share * math.sqrt(1 + agreement)
        for agreement, share in zip(agreements, hidden, strict=True)
    )
    lowest = max(2 * least_hits / most_sum, 1 - (distance + reach) ** 2 / least_sum)
    highest = min(2 * most_hits / least_sum, 1 - max(0.0, distance - reach) ** 2 / most_sum)
    overlap = 2 * hit_rate / sum(agreements)
    return of_hit_rate, Margins(max(0.0, overlap - lowest), max(0.0, highest - overlap))


def _agreement_bounds(
    matches: float, first: float, second: float, first_hidden: float, second_hidden: float
) -> tuple[float, float]:
    """Return the least and the most chance that an answer of one source equals one of another.

    `matches` is that chance among their known answers, and `first` and `second` are their
    self-agreements. A source's commonest answer has a share of at most the root of that.
    """
    first_known, second_known = 1 - first_hidden, 1 - second_hidden
    least = first_known * second_known * matches
    most = least + first_hidden * second_hidden
    most += first_hidden * second_known * math.sqrt(max(0.0, second))
    most += second_hidden * first_known * math.sqrt(max(0.0, first))
    return least, most


def _median_margins(hidden: float, answers: Answers) -> Margins:
    """Return how far the median moves if the hidden answers are all low, or all high."""
    shift = hidden / (1 - hidden) / 2
    levels = np.clip([0.5 - shift, 0.5, 0.5 + shift], 0, 1)
    lowest, median, highest = np.quantile(
        answers.values, levels, weights=answers.shares, method="inverted_cdf"
    ).tolist()
    if shift >= 0.5:  # the median may itself be a hidden answer
        lowest, highest = answers.extremes
    return Margins(median - lowest, highest - median)


def _highest_entropy(value: float, hidden: float, answers: Answers) -> float:
    """Return the entropy if the hidden answers are all new, and as varied as answers can be.

    With no limit on the labels, they are taken to be as many as the labels that were seen.
    """
    labels = answers.possible_labels or len(np.unique(answers.labels))
    of_being_hidden = float(entr(hidden) + entr(1 - hidden))
    highest = (1 - hidden) * value + hidden * math.log(labels) + of_being_hidden
    return min(highest, math.log(answers.possible_labels or math.inf))
