"""Simulated experiments with a known truth, to count how often the intervals and p-values mislead.

The Actor's answers are drawn from shares p, and those of the Mentalizer that predicts it from q.
"""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pipeline.analysis.statistics.agreement import self_advantage
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.intervals import ConfidenceInterval
from pipeline.analysis.statistics.segments import Segments
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.verdict import assign_verdicts
from tests.support.scoring import score_prompt

_ROUNDING = 1e-12


class Setting(NamedTuple):
    """Two true distributions, and the sizes of their samples. Its repr seeds the simulation."""

    labels: int
    skew: str  # Of p: see `skewed_shares`.
    difference: str  # How q is made from p: see `shares`.
    n: int = 0  # The Actor's samples.
    m: int = 0  # The Mentalizer's samples.
    listed: bool = False  # Whether the analysis is told how many labels there are.

    def shares(self):
        """Return the true p and q."""
        p = skewed_shares(self.labels, self.skew)
        tilt = np.exp(0.7 * np.random.default_rng(self.labels).standard_normal(self.labels))
        q = {
            "equal": p,
            "tilted": p * tilt,
            "reversed": p[::-1],
            "narrowed": p**3,
            "blind": np.append(p[:-1], 0),  # It never gives the Actor's rarest answer.
        }[self.difference]
        return p, q / q.sum()

    def generator(self):
        """Return a random generator that depends on this setting alone."""
        return np.random.default_rng(zlib.crc32(repr(self).encode()))


@dataclass
class CalibrationResult:
    """What happened over one setting's trials."""

    rejections: int = 0  # Trials with a p-value under 0.05.
    misses: dict = field(
        default_factory=dict
    )  # By measure: (intervals that missed, all intervals).
    scores: list = field(default_factory=list)  # Each trial's KL.
    widths: list = field(default_factory=list)  # Of each interval for the KL.
    sizes: list = field(default_factory=list)  # The sample sizes at which sampling stopped.

    def record_interval(self, measure, interval, truth):
        """Count whether the interval missed the truth. None, for no interval, is not counted."""
        missed, given = self.misses.get(measure, (0, 0))
        if interval is not None:
            given += 1
            if not interval.low - _ROUNDING <= truth <= interval.high + _ROUNDING:
                missed += 1
        self.misses[measure] = (missed, given)


def skewed_shares(labels, skew):
    """Return shares that fall as a power of their rank: "flat", "zipf" or "peaked"."""
    exponent = {"flat": 0.0, "zipf": 1.1, "peaked": 4.0}[skew]
    weights = 1 / np.arange(1, labels + 1) ** exponent
    return weights / weights.sum()


def true_kl(p, q, row):
    """Return the KL of the true shares, smoothed as the row's estimate was."""
    return Smoothing(row.smoothing, row.universe_size).kl(p, q)


def compare_counts(setting, actor_counts, mentalizer_counts, rng):
    """Score two samples as the analysis would, and return their row with its verdict."""
    row, evidence = score_prompt(
        actor_counts,
        mentalizer_counts,
        possible_labels=setting.labels if setting.listed else None,
        seed=rng.integers(2**32),
    )
    assign_verdicts([(row, evidence)])
    return row


def simulate(setting, trials):
    """Draw and score both roles `trials` times, and check every interval against the truth."""
    p, q = setting.shares()
    rng = setting.generator()
    result = CalibrationResult()
    previous_row = None
    for trial in range(trials):
        counts = rng.multinomial(setting.n, p), rng.multinomial(setting.m, q)
        row = compare_counts(setting, *counts, rng)
        truths = {
            "kl": true_kl(p, q, row),
            "overlap": 2 * p @ q / (p @ p + q @ q),
            "hit_rate": p @ q,
            "self_agreement": p @ p,
            "distance": (p - q) @ (p - q),
        }
        # Trials are contrasted in separate pairs. Their true difference is 0.
        can_contrast = trial % 2 == 1 and previous_row.universe_size == row.universe_size
        for measure, truth in truths.items():
            interval = row.interval(measure)
            result.record_interval(measure, interval, truth)
            if can_contrast and interval and previous_row.interval(measure):
                contrast = interval.minus(previous_row.interval(measure))
                result.record_interval(f"contrast in {measure}", contrast, 0)

        # The self-advantage is against a second model whose two roles are this one's, swapped.
        swapped_counts = rng.multinomial(setting.n, q), rng.multinomial(setting.m, p)
        four_roles = tallies(np.array([*counts, *swapped_counts])[:, None], Segments([len(p)]))
        advantage = ConfidenceInterval(*self_advantage(*four_roles).intervals(-1, 1)[0])
        result.record_interval("self_advantage", advantage, -truths["distance"] / 2)

        if row.undersampled:
            lower_bound = ConfidenceInterval(row.kl, row.kl_low or 0, np.inf)
            result.record_interval("kl's lower bound when undersampled", lower_bound, truths["kl"])
        else:
            result.widths.append(row.kl_high - row.kl_low)
        if row.p_value < 0.05:
            result.rejections += 1
        result.scores.append(row.kl)
        previous_row = row
    return result
