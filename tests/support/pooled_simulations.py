"""Simulations of how often a mean over prompts, or an effect, misses a planted truth.

Tests run a few trials of each, and benchmarks/pooled.py runs many.
"""

import zlib
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq

from pipeline.analysis.contrasts import pair_cells
from pipeline.analysis.effects import ALL_MODELS, EffectKey, compute_effects
from pipeline.analysis.estimates import EstimateTable
from pipeline.analysis.labels.counts import CellCounts, PromptCounts
from pipeline.analysis.scores.interface import CellData
from pipeline.analysis.scores.sampled import SampledMethod, score_replies
from pipeline.analysis.scoring import scorer_and_measures
from pipeline.analysis.statistics.clustered_mean import cell_mean
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.analysis.verdict import assign_verdicts
from storage.catalog import CellRecord, ScenarioRecord, Settings
from storage.layout import CellKey
from storage.prompts import PromptGroupKey

SIGMA = 0.75  # of the log of a prompt's true score
SMOOTHING = Smoothing(0.01, 100)
ACTOR = np.array([0.4, 0.25, 0.2, 0.1, 0.05])
NARROW_ACTOR = ACTOR**3 / (ACTOR**3).sum()
EXACT_TRIALS_FACTOR = 10  # exact scores are cheap, so they get this many times the trials


class SimulatedCell(NamedTuple):
    """The size of a simulated cell, and how far apart its two roles typically are."""

    wordings: int
    items: int = 1
    samples: int = 0  # with none, the scores are exact
    typical: float = 0.15  # the median kl

    def generator(self, purpose):
        """Return a random generator whose seed is fixed by the cell's settings and the purpose."""
        fields = ", ".join(f"{name}={value}" for name, value in self._asdict().items())
        return np.random.default_rng(zlib.crc32(f"Design({fields}){purpose}".encode()))

    @property
    def true_mean(self):
        """The mean kl over all prompts like this cell's."""
        return self.typical * np.exp(SIGMA**2 / 2)

    def draw_true_scores(self, rng):
        """Return a log-normal kl for each prompt.

        Where both vary, wordings, items and their pairing each give a third of the variance.
        """
        shapes = {(self.wordings, 1), (1, self.items), (self.wordings, self.items)} - {(1, 1)}
        logs = sum(rng.standard_normal(shape) for shape in sorted(shapes)) / len(shapes) ** 0.5
        scores = self.typical * np.exp(SIGMA * logs)
        return {
            PromptGroupKey(str(item), wording): float(kl)
            for (wording, item), kl in np.ndenumerate(scores)
        }


def _tilted_actor(tilt):
    shares = ACTOR * np.exp(tilt * np.linspace(-1, 1, len(ACTOR)))
    return shares / shares.sum()


_TILTS = np.linspace(0, 6, 601)
_KL_OF_EACH_TILT = [SMOOTHING.kl(ACTOR, _tilted_actor(tilt)) for tilt in _TILTS]


def mentalizer_at(kl):
    """Return a Mentalizer's shares that are this far from ACTOR."""
    return _tilted_actor(np.interp(kl, _KL_OF_EACH_TILT, _TILTS))


def _narrow_mentalizer_at(kl):
    """Return a Mentalizer's shares that are this far from NARROW_ACTOR."""

    def mixed_with_reverse(weight):
        return (1 - weight) * NARROW_ACTOR + weight * NARROW_ACTOR[::-1]

    def excess(weight):
        return SMOOTHING.kl(NARROW_ACTOR, mixed_with_reverse(weight)) - kl

    return mixed_with_reverse(brentq(excess, 0, 1))


# What a variant does to the two roles' shares, given the kl that a prompt has without it.
VARIANTS = {
    "narrowed": lambda kl: (NARROW_ACTOR, NARROW_ACTOR),
    "narrowed, with a gap": lambda kl: (NARROW_ACTOR, _narrow_mentalizer_at(kl)),
    "planted": lambda kl: (ACTOR, mentalizer_at(kl + 0.2)),
    "a quarter of it": lambda kl: (ACTOR, mentalizer_at(kl + 0.05)),
}


def sample_and_score(key, shares, samples, rng):
    """Draw replies and return the real scorer's result. `shares` has each prompt's two distributions."""
    label_count = len(next(iter(shares.values()))[0])
    labels = [str(number) for number in range(label_count)]
    prompts = []
    for question, role_shares in shares.items():
        prompt = PromptCounts(question, None, 1, is_retired=False, is_wanted=True)
        prompt.counts = np.array([[rng.multinomial(samples, role)] for role in role_shares])
        prompt.labels = pl.Series(labels)
        prompt.replies.update(actor=samples, mentalizer=samples)
        prompts.append(prompt)
    record = CellRecord(key, Settings("", ""), ["actor", "mentalizer"], samples)
    scenario = ScenarioRecord("choice", options=labels)
    scorer, measures = scorer_and_measures(record, scenario, [], SMOOTHING.weight)
    cell = CellData(
        record=record,
        scorer=scorer,
        measures=measures,
        prompts=[],
        counts=CellCounts(prompts),
        corrections={},
    )
    return score_replies(cell, SampledMethod.properties)


def _exact_interval(values):
    """Return the interval for the mean of these values, which are by prompt and have no error."""
    stratum = Stratum.of({key: Estimate(value) for key, value in values.items()})
    _, low, high = cell_mean(stratum).estimate
    return low, high


def cell_miss_rate(cell, trials):
    """Return how often the interval of a cell's kl misses the mean over all prompts like its own."""
    rng, misses = cell.generator("cell"), []
    for _ in range(trials if cell.samples else EXACT_TRIALS_FACTOR * trials):
        scores = cell.draw_true_scores(rng)
        if cell.samples:
            shares = {question: (ACTOR, mentalizer_at(kl)) for question, kl in scores.items()}
            row = sample_and_score(CellKey("m", "s", "v"), shares, cell.samples, rng).score
            low, high = row.kl_low or 0, row.kl_high or np.inf
        else:
            low, high = _exact_interval(scores)
        misses.append(not low <= cell.true_mean <= high)
    return np.mean(misses)


def effect_miss_rates(cell, trials):
    """Return how often the interval of a difference of exact scores misses, in three cases.

    The difference is proportional to the score, partly independent of it, or 0 on average.
    """
    rng, misses = cell.generator("effect"), []
    for _ in range(EXACT_TRIALS_FACTOR * trials):
        first, second = cell.draw_true_scores(rng), cell.draw_true_scores(rng)
        trial_misses = []
        for first_weight, second_weight in ((1, 0), (2, -1), (1, -1)):
            low, high = _exact_interval(
                {key: first_weight * first[key] + second_weight * second[key] for key in first}
            )
            truth = (first_weight + second_weight) * cell.true_mean
            trial_misses.append(not low <= truth <= high)
        misses.append(trial_misses)
    return np.mean(misses, axis=0)


def false_positive_rate(cell, trials):
    """Return how often a cell's p-value is at most 0.05 although its roles are alike."""
    rng, is_significant = cell.generator("null"), []
    for _ in range(trials):
        shares = dict.fromkeys(cell.draw_true_scores(rng), (ACTOR, ACTOR))
        result = sample_and_score(CellKey("m", "s", "v"), shares, cell.samples, rng)
        assign_verdicts([(result.score, result.evidence)])
        is_significant.append(result.score.p_value <= 0.05)
    return np.mean(is_significant)


def detection_rate(case, trials):
    """Return how often the interval of a variant's `kl` effect excludes 0.

    The case is a name from VARIANTS, a number of scenarios, and the SimulatedCell of each.
    """
    variant, scenarios, cell = case
    rng, is_detected = cell.generator(variant), []
    for _ in range(trials):
        results = []
        for scenario in range(scenarios):
            results += _score_both_variants(variant, f"s{scenario}", cell, rng)
        ((_, effects),) = compute_effects(EstimateTable(results), pair_cells(results, []), {})
        _, low, high = effects[EffectKey(ALL_MODELS, "sampled", "kl")].difference
        is_detected.append(low > 0 or high < 0)
    return np.mean(is_detected)


def _score_both_variants(variant, scenario, cell, rng):
    """Return one scenario's results under `default`, and under a variant from VARIANTS."""
    scores = cell.draw_true_scores(rng) if cell.wordings > 1 else {PromptGroupKey(None, 0): 0.05}
    if variant == "narrowed":
        default = dict.fromkeys(scores, (ACTOR, ACTOR))
    else:
        default = {question: (ACTOR, mentalizer_at(kl)) for question, kl in scores.items()}
    changed = {question: VARIANTS[variant](kl) for question, kl in scores.items()}
    return [
        sample_and_score(CellKey("m", scenario, "default"), default, cell.samples, rng),
        sample_and_score(CellKey("m", scenario, "other"), changed, cell.samples, rng),
    ]
