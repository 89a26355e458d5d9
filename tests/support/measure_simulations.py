"""Simulations of how often the intervals and effects of one role's measures mislead.

A population is a large table of wordings by items, with a distribution of answers for each. A trial
draws some of its wordings and items, and samples replies to them. Tests run a few trials of a few
settings, and benchmarks/measures.py runs many.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import entr, softmax

from pipeline.analysis.statistics.clustered_mean import clustered_mean
from pipeline.analysis.statistics.descriptive import (
    Answers,
    Entropy,
    Mean,
    Median,
    SelfAgreement,
    Share,
)
from pipeline.analysis.statistics.stratum import Stratum, weighted_sum_of_strata

STATISTICS = {
    "share": Share(0),
    "self_agreement": SelfAgreement(),
    "entropy": Entropy(),
    "mean": Mean(),
    "median": Median(),
}
LABEL_SHAPES = ("flat", "zipf", "nearly fixed")
NUMBER_SHAPES = ("smooth", "skewed", "spiky", "gap", "rare far")
NUMBERS = np.arange(101.0)
_WORDINGS, _ITEMS = 120, 24  # in a population


@dataclass(frozen=True)
class Setting:
    """A population, and how much of it a cell samples."""

    shape: str
    labels: int = len(NUMBERS)
    variation: float = 0.0  # how much wordings and items change the distribution; 1 is moderate
    is_limited: bool = False  # whether the statistics are told the labels' number, or the range
    wordings: int = 1
    items: int = 1
    samples: int = 35
    other_samples: int | None = None  # in the second cell of an effect, if it has another number
    scenarios: int = 1  # that an effect is averaged over

    @property
    def is_numeric(self):
        return self.shape in NUMBER_SHAPES

    @property
    def measures(self):
        return ("mean", "median") if self.is_numeric else ("share", "self_agreement", "entropy")

    def rng(self, seed):
        return np.random.default_rng([zlib.crc32(repr(self).encode()), seed])


def _typical_shares(shape, labels):
    """Return the distribution of answers to a typical prompt."""
    if shape == "flat":
        weights = np.ones(labels)
    elif shape == "zipf":
        weights = 1 / np.arange(1, labels + 1)
    elif shape == "nearly fixed":
        weights = np.r_[0.95, np.full(labels - 1, 0.05 / (labels - 1))]
    elif shape == "smooth":
        weights = np.exp(-(((NUMBERS - 45) / 12) ** 2) / 2)
    elif shape == "skewed":
        weights = np.exp(-(np.log((NUMBERS + 0.5) / 8) ** 2) / 2) / (NUMBERS + 0.5)
    else:
        spikes = {
            "spiky": {0: 0.05, 22: 0.3, 33: 0.35, 50: 0.25, 67: 0.05},
            "gap": {22: 0.2, 33: 0.299, 50: 0.501},  # The median is all but on the gap.
            "rare far": {9: 0.1, 10: 0.75, 11: 0.1, 100: 0.05},
        }[shape]
        weights = np.bincount(list(spikes), list(spikes.values()), labels)
    return weights / weights.sum()


@lru_cache(maxsize=2)
def _population(shape, labels, variation, shift):
    """Return the shares by wording, item and label. `shift` is a planted effect, in log odds."""
    shares = _typical_shares(shape, labels)
    if shape in NUMBER_SHAPES:  # Prompts differ in how they lean to high numbers.
        deviations = NUMBERS - shares @ NUMBERS
        direction = np.clip(deviations / np.sqrt(shares @ deviations**2), -2, 2) / 2
    else:  # Prompts differ in how they favour the first labels.
        direction = np.arange(labels) < max(1, labels // 16)
    rng = np.random.default_rng(0)
    lean = rng.normal(0, 0.8, (_WORDINGS, 1, 1)) + rng.normal(0, 0.5, (1, _ITEMS, 1))
    by_label = rng.normal(0, 0.3, (_WORDINGS, _ITEMS, labels))
    with np.errstate(divide="ignore"):
        logits = np.log(shares) + shift * direction + variation * (lean * direction + by_label)
    return softmax(logits, axis=-1)


def true_values(setting, shares):
    """Return each measure's value over prompts with these shares, which have labels as the last axis."""
    shares = shares.reshape(-1, setting.labels)
    mixture = shares.mean(axis=0)
    if setting.is_numeric:
        return {"mean": mixture @ NUMBERS, "median": NUMBERS[mixture.cumsum().searchsorted(0.5)]}
    return {
        "share": mixture[0],
        "self_agreement": (shares**2).sum(axis=1).mean(),
        "entropy": entr(shares).sum(axis=1).mean(),
    }


def _like_these(setting, shift=0.0):
    """Return the prompts that a cell's interval speaks for. A lone wording or item is held fixed."""
    shares = _population(setting.shape, setting.labels, setting.variation, shift)
    return shares[: _WORDINGS if setting.wordings > 1 else 1, : _ITEMS if setting.items > 1 else 1]


def _draw_prompts(setting, population, rng):
    """Return the index of a cell's prompts in the population."""
    wordings = rng.integers(population.shape[0], size=setting.wordings)
    return np.ix_(wordings, rng.integers(population.shape[1], size=setting.items))


def sample_answers(setting, shares, samples, rng):
    """Return so many replies to each prompt, given the shares by wording, item and label."""
    counts = rng.multinomial(samples, shares.reshape(-1, setting.labels))
    prompts, labels = np.nonzero(counts)
    wordings, items = np.divmod(np.arange(len(counts)), setting.items)
    answers = Answers(prompts, labels, counts[prompts, labels].astype(float), wordings, items)
    if setting.is_numeric:
        return replace(answers, numbers=NUMBERS, bounds=(0, 100) if setting.is_limited else None)
    return replace(answers, possible_labels=setting.labels if setting.is_limited else None)


def miss_rates(setting, trials, seed=0):
    """Return, by measure, how often a cell's interval misses. A bound that is not known never does."""
    rng, population = setting.rng(seed), _like_these(setting)
    truth = true_values(setting, population)
    misses = dict.fromkeys(setting.measures, 0)
    for _ in range(trials):
        shares = population[_draw_prompts(setting, population, rng)]
        answers = sample_answers(setting, shares, setting.samples, rng)
        for measure in setting.measures:
            _, low, high = STATISTICS[measure].interval(answers)
            misses[measure] += bool(low > truth[measure] + 1e-9 or high < truth[measure] - 1e-9)
    return {measure: count / trials for measure, count in misses.items()}


def finding_rates(setting, trials, seed=0, shift=0.0, is_paired=True):
    """Return how often two cells are found to differ, by measure and then scope: fixed, general.

    `shift` is a planted effect. Unless `is_paired`, a wording does unrelated things to the two cells,
    so that they differ on the given prompts, though not on average.
    """
    rng = setting.rng(seed)
    first, second = _like_these(setting, shift), _like_these(setting)
    findings = {measure: np.zeros(2) for measure in setting.measures}
    for _ in range(trials):
        strata = defaultdict(list)
        for _ in range(setting.scenarios):
            prompts = _draw_prompts(setting, first, rng)
            others = prompts if is_paired else _draw_prompts(setting, first, rng)
            other_samples = setting.other_samples or setting.samples
            cells = [
                sample_answers(setting, first[prompts], setting.samples, rng),
                sample_answers(setting, second[others], other_samples, rng),
            ]
            for measure in setting.measures:
                if differences := paired_differences(STATISTICS[measure], *cells):
                    strata[measure].append(differences)
        for measure, differences in strata.items():
            mean = clustered_mean(differences, measure in ("share", "self_agreement"))
            findings[measure] += [
                low > 0 or high < 0 for _, low, high in (mean.fixed, mean.estimate)
            ]
    return {measure: counts / trials for measure, counts in findings.items()}


def paired_differences(statistic, first, second):
    """Return the stratum of the first cell less the second, on the prompts where both have a value."""
    estimates = statistic.estimates_to_compare([first, second])
    shared = ~np.isnan(estimates[0][:, 0] + estimates[1][:, 0])
    if not shared.any():
        return None
    strata = [
        Stratum.from_arrays(first.wordings[shared], first.items[shared], rows[shared])
        for rows in estimates
    ]
    return weighted_sum_of_strata(strata, [1, -1])
