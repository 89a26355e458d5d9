"""How far the answers that are not known could move a statistic of one role's answers.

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
        # The commonest answer's share is at most the root of the self-agreement.
        lowest, highest = known**2 * value, (known * math.sqrt(max(0.0, value)) + hidden) ** 2
    else:
        lowest, highest = known * value, _highest_entropy(value, hidden, answers)
    return Margins(max(0.0, value - lowest), max(0.0, highest - value))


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
