"""Simulations of how often overlaps and findings mislead, and how often they find a planted effect.

A population gives each wording a distribution for the Actor, and another distribution. The
Mentalizer mixes the two, at a weight that varies from wording to wording. Tests run a few trials of
each simulation, and benchmarks/findings.py runs many.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from pipeline.analysis.contrasts import pair_cells
from pipeline.analysis.decisions import OPPOSITE, YES, judge_effect
from pipeline.analysis.effects import ALL_MODELS, EffectKey, compute_effects
from pipeline.analysis.estimates import EstimateTable
from pipeline.analysis.statistics.clustered_mean import LIKE_THESE
from pipeline.analysis.verdict import DIFFERS, assign_verdicts
from storage.layout import CellKey
from storage.prompts import PromptGroupKey
from tests.support.pooled_simulations import sample_and_score

WEIGHT_SIGMA = 0.3  # of the logarithm of a wording's factor on the weight
_WORDINGS_FOR_TRUTH = 100_000


@dataclass(frozen=True)
class Dirichlet:
    """Wordings whose distributions are Dirichlet draws. A share of them have one fixed answer."""

    labels: int
    concentration: float
    fixed_share: float = 0.0

    def draw(self, count, rng):
        """Return the Actor's distribution and the other one, by wording and label."""
        actor, other = rng.dirichlet(np.full(self.labels, self.concentration), (2, count))
        is_fixed = rng.random(count) < self.fixed_share
        actor[is_fixed] = other[is_fixed] = np.eye(self.labels)[0]
        return actor, other


@dataclass(frozen=True, eq=False)
class Observed:
    """Wordings that are drawn from a list of real distributions.

    If `others` is given, it has the Mentalizer's real distribution for each. Otherwise the other
    distribution is that of another entry.
    """

    name: str
    actors: np.ndarray
    others: np.ndarray | None = None

    def __repr__(self):
        return self.name

    def draw(self, count, rng):
        chosen, another = rng.integers(len(self.actors), size=(2, count))
        return self.actors[chosen], self.actors[another] if self.others is None else self.others[
            chosen
        ]


FIVE_OPTIONS = Dirichlet(5, 0.7)
FORTY_LABELS = Dirichlet(40, 0.15)
SIXTY_FOUR_LABELS = Dirichlet(64, 0.6)
EIGHT_LABELS = Dirichlet(8, 0.6)


def generator(*settings):
    """Return a random generator whose seed depends on these settings alone."""
    return np.random.default_rng(zlib.crc32(repr(settings).encode()))


def draw_wordings(population, weights, count, rng):
    """Return shares by weight, wording, role and label. All weights have the same wordings."""
    actor, other = population.draw(count, rng)
    factors = rng.lognormal(0, WEIGHT_SIGMA, (count, 1))
    mixed = [np.minimum(1, weight * factors) for weight in weights]
    return np.array([np.stack([actor, (1 - part) * actor + part * other], 1) for part in mixed])


def overlap_of(shares):
    """Return the true overlap of these wordings, whose shares are by wording, role and label."""
    return 2 * np.sum(shares[:, 0] * shares[:, 1]) / np.sum(shares**2)


def true_overlap(population, weight):
    """Return the overlap over all wordings of a population."""
    (shares,) = draw_wordings(population, [weight], _WORDINGS_FOR_TRUTH, generator("truth"))
    return overlap_of(shares)


def score_cell(shares, samples, rng, scenario="s", variant="default"):
    """Draw replies to these wordings, and return the real scorer's result."""
    by_prompt = {PromptGroupKey(None, wording): roles for wording, roles in enumerate(shares)}
    return sample_and_score(CellKey("m", scenario, variant), by_prompt, samples, rng)


def overlap_miss_rate(population, weight, wordings, samples, trials):
    """Return how many of a cell's overlap intervals miss the population's, and how many there were."""
    rng = generator(population, weight, wordings, samples)
    truth = true_overlap(population, weight)
    misses = []
    for _ in range(trials):
        (shares,) = draw_wordings(population, [weight], wordings, rng)
        interval = score_cell(shares, samples, rng).score.interval("overlap")
        if interval is not None:
            misses.append(not interval.low - 1e-9 <= truth <= interval.high + 1e-9)
    return sum(misses), len(misses)


def differs_rate(population, weight, wordings, samples, trials):
    """Return how often a cell's verdict is `differs`."""
    rng = generator("differs", population, weight, wordings, samples)
    verdicts = []
    for _ in range(trials):
        (shares,) = draw_wordings(population, [weight], wordings, rng)
        result = score_cell(shares, samples, rng)
        assign_verdicts([(result.score, result.evidence)])
        verdicts.append(result.score.verdict)
    return verdicts.count(DIFFERS) / trials


def judge_variant(results):
    """Return the finding on the variant `other` against `default`, given their cells' results."""
    ((_, effects),) = compute_effects(EstimateTable(results), pair_cells(results, []), {})
    return judge_effect(effects[EffectKey(ALL_MODELS, "sampled", "overlap")])


def draw_planted_effect(population, wordings, rng):
    """Return the shares of two variants. The second's Mentalizer is closer to its Actor."""
    return draw_wordings(population, [0.45, 0.3], wordings, rng)


def judge_planted_effect(variants, samples, rng):
    """Draw replies to both variants' wordings, and return the finding on the second."""
    default, other = variants
    return judge_variant(
        [score_cell(default, samples, rng), score_cell(other, samples, rng, variant="other")]
    )


@dataclass(frozen=True)
class NoEffect:
    """Two variants with the same true overlap. The second may have other answers, or other samples."""

    population: object
    weight: float
    wordings: int
    samples: int
    scenarios: int = 1
    other_population: object = None
    other_samples: int | None = None

    def draw_variants(self, other_weight, rng):
        """Return one scenario's shares under each variant.

        With one wording, a finding speaks only for that prompt. Its overlap is then made the same.
        """
        (default,) = draw_wordings(self.population, [self.weight], self.wordings, rng)
        population = self.other_population or self.population
        if self.wordings > 1:
            return default, draw_wordings(population, [other_weight], self.wordings, rng)[0]
        wanted = overlap_of(default)
        (furthest,) = draw_wordings(population, [np.inf], 1, rng)
        while overlap_of(furthest) >= wanted:
            (furthest,) = draw_wordings(population, [np.inf], 1, rng)

        def mixed(weight):
            actor = furthest[:, :1]
            return actor + weight * (furthest - actor)

        return default, mixed(_solve(lambda weight: overlap_of(mixed(weight)), wanted))


def false_finding_rate(case, trials):
    """Return in how many trials a finding puts one variant of a `NoEffect` case ahead."""
    rng = generator(case)
    other_weight = case.weight
    if case.other_population and case.weight and case.wordings > 1:
        other_weight = _solve(
            lambda weight: true_overlap(case.other_population, weight),
            true_overlap(case.population, case.weight),
        )
    false_findings = 0
    for _ in range(trials):
        results = []
        for scenario in map(str, range(case.scenarios)):
            default, other = case.draw_variants(other_weight, rng)
            results.append(score_cell(default, case.samples, rng, scenario))
            results.append(
                score_cell(other, case.other_samples or case.samples, rng, scenario, "other")
            )
        finding = judge_variant(results)
        # Other wordings were drawn for each variant, so only the mean over all of them is the same.
        is_about_no_effect = case.wordings == 1 or finding.effect.scope == LIKE_THESE
        false_findings += is_about_no_effect and finding.verdict in (YES, OPPOSITE)
    return false_findings


def fixed_miss_rate(population, wordings, samples, trials):
    """Return how many of an effect's fixed intervals miss its wordings' own, and how many there were."""
    rng = generator("fixed", population, wordings, samples)
    misses = []
    for _ in range(trials):
        worse, better = variants = draw_planted_effect(population, wordings, rng)
        fixed = judge_planted_effect(variants, samples, rng).effect.fixed
        if fixed is not None:
            truth = overlap_of(better) - overlap_of(worse)
            misses.append(not fixed.difference.low <= truth <= fixed.difference.high)
    return sum(misses), len(misses)


def _solve(overlap_at, wanted):
    """Return the weight, from 0 to 1, at which a falling overlap is the one wanted."""
    if overlap_at(0) <= wanted + 1e-12:
        return 0.0
    return brentq(lambda weight: overlap_at(weight) - wanted, 0, 1, xtol=1e-4)
