"""How often means over prompts, and effects, mislead. Run by benchmarks.calibration.

Settings with exact scores are cheap, and get ten times the trials.
"""

import zlib
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq

from pipeline.analysis.cells import sampled_result
from pipeline.analysis.effects import effect_rows
from pipeline.analysis.labels.counts import CellCounts, PromptCounts
from pipeline.analysis.pooling import mean_over
from pipeline.analysis.scorers import scorer_for
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.uncertainty import Measured
from pipeline.analysis.verdict import judge
from storage.layout import CellKey
from storage.schema import CellRecord, Question, ScenarioRecord, Settings

SIGMA = 0.75
OPTIONS = list("abcde")
SMOOTHING = Smoothing(0.01, 100)
ACTOR = np.array([0.4, 0.25, 0.2, 0.1, 0.05])
_TILTS = np.linspace(0, 6, 601)


class Design(NamedTuple):
    wordings: int
    items: int = 1
    samples: int = 0  # none: the scores are exact
    typical: float = 0.15  # the median kl

    def generator(self, purpose):
        return np.random.default_rng(zlib.crc32(f"{self}{purpose}".encode()))

    @property
    def mean(self):
        return self.typical * np.exp(SIGMA**2 / 2)

    def scores(self, rng):
        """Log-normal. Where both vary, wordings, items and their pairing each give a third."""
        shapes = {(self.wordings, 1), (1, self.items), (self.wordings, self.items)} - {(1, 1)}
        logs = sum(rng.standard_normal(shape) for shape in sorted(shapes)) / len(shapes) ** 0.5
        scores = self.typical * np.exp(SIGMA * logs)
        return {Question(str(i), w): float(kl) for (w, i), kl in np.ndenumerate(scores)}


def tilted(tilt):
    q = ACTOR * np.exp(tilt * np.linspace(-1, 1, len(ACTOR)))
    return q / q.sum()


_KLS = [SMOOTHING.kl(ACTOR, tilted(tilt)) for tilt in _TILTS]


def mentalizer_at(kl):
    return tilted(np.interp(kl, _KLS, _TILTS))


def cell_result(key, shares, samples, rng):
    """Through the real scorer. `shares` has each question's two distributions."""
    prompts = []
    for question, roles in shares.items():
        prompts.append(prompt := PromptCounts(question, None, 1, is_retired=False, is_wanted=True))
        prompt.counts = np.array([[rng.multinomial(samples, role)] for role in roles])
        prompt.labels = pl.Series(map(str, range(len(roles[0]))))
        prompt.replies.update(actor=samples, mentalizer=samples)
    record = CellRecord(key, Settings("", ""), ["actor", "mentalizer"], samples)
    scenario = ScenarioRecord("choice", options=[str(n) for n in range(len(roles[0]))])
    return sampled_result(record, scorer_for(scenario, record, 0.01), CellCounts(prompts))


def missed(design, trials):
    """How often the interval of a cell's kl misses the mean over all prompts like its own."""
    rng, misses = design.generator("cell"), 0
    trials *= 1 if design.samples else 10
    for _ in range(trials):
        scores = design.scores(rng)
        if design.samples:
            shares = {question: (ACTOR, mentalizer_at(kl)) for question, kl in scores.items()}
            row = cell_result(CellKey("m", "s", "v"), shares, design.samples, rng).score
            low, high = row.kl_low or 0, row.kl_high or np.inf
        else:
            _, low, high = mean_over([{q: Measured(kl, 0) for q, kl in scores.items()}]).estimate
        misses += not low <= design.mean <= high
    return misses / trials


def missed_effect(design, trials):
    """The same for a difference of exact scores: in proportion to the score, or independent of it."""
    rng, misses = design.generator("effect"), np.zeros(3)
    for _ in range(10 * trials):
        first, second = design.scores(rng), design.scores(rng)
        cases = ((lambda q: first[q], 1), (lambda q: 2 * first[q] - second[q], 1))  # noqa: B023
        cases += ((lambda q: first[q] - second[q], 0),)  # noqa: B023
        for case, (difference, truth) in enumerate(cases):
            _, low, high = mean_over([{q: Measured(difference(q), 0) for q in first}]).estimate
            misses[case] += not low <= truth * design.mean <= high
    return misses / (10 * trials)


def false_differs(design, trials):
    rng, count = design.generator("null"), 0
    for _ in range(trials):
        shares = dict.fromkeys(design.scores(rng), (ACTOR, ACTOR))
        result = cell_result(CellKey("m", "s", "v"), shares, design.samples, rng)
        judge([(result.score, result.evidence)])
        count += result.score.p_value <= 0.05
    return count / trials


def effect_found(case, trials):
    """The share of trials in which the `kl` effect's interval leaves out 0."""
    kind, cells, design = case
    rng, found = design.generator(kind), 0
    narrow = ACTOR**3 / (ACTOR**3).sum()
    for _ in range(trials):
        results = []
        for cell in range(cells):
            scores = design.scores(rng) if design.wordings > 1 else {Question(None, 0): 0.05}
            sides = {
                "narrowed": lambda kl: ((ACTOR, ACTOR), (narrow, narrow)),
                "narrowed, with a gap": lambda kl: (
                    (ACTOR, mentalizer_at(kl)),
                    _with_gap(narrow, kl),
                ),
                "planted": lambda kl: (
                    (ACTOR, mentalizer_at(kl)),
                    (ACTOR, mentalizer_at(kl + 0.2)),
                ),
                "a quarter of it": lambda kl: (
                    (ACTOR, mentalizer_at(kl)),
                    (ACTOR, mentalizer_at(kl + 0.05)),
                ),
            }[kind]
            both = {question: sides(kl) for question, kl in scores.items()}
            for side, variant in enumerate(("default", "other")):
                shares = {question: pair[side] for question, pair in both.items()}
                key = CellKey("m", f"s{cell}", variant)
                results.append(cell_result(key, shares, design.samples, rng))
        row = next(row for row in effect_rows(results, []) if row["measure"] == "kl")
        found += row["low"] > 0 or row["high"] < 0
    return found / trials


def _with_gap(p, kl):
    def towards_flat(weight):
        return (1 - weight) * p + weight * p[::-1]

    return p, towards_flat(brentq(lambda w: SMOOTHING.kl(p, towards_flat(w)) - kl, 0, 1))


EXACT = [
    Design(4),
    Design(8),
    Design(30),
    Design(1, 40),
    Design(2, 40),
    Design(8, 8),
    Design(8, 40),
]
SAMPLED = [Design(8, 1, 35), Design(8, 1, 100), Design(8, 1, 2000), Design(1, 40, 10)]
SAMPLED += [Design(1, 30, 100, typical=0.5)]
EFFECTS = [
    (kind, 12, Design(1, 1, 100)) for kind in ("narrowed", "narrowed, with a gap", "planted")
]
EFFECTS += [("a quarter of it", 12, Design(1, 1, 100)), ("narrowed", 12, Design(1, 1, 35))]
EFFECTS += [
    (kind, 1, Design(8, 1, 100)) for kind in ("narrowed", "narrowed, with a gap", "planted")
]


def report(pool, trials):
    for name, simulate, cases in (
        ("a cell's kl missed", missed, EXACT + SAMPLED),
        ("an effect missed (proportional, mixed, none)", missed_effect, EXACT[:-1]),
        ("p <= 0.05 at Q = P", false_differs, [Design(8, 1, 35), Design(1, 20, 4)]),
        ("called an effect", effect_found, EFFECTS),
    ):
        for case, share in zip(
            cases, pool.map(partial(simulate, trials=trials), cases), strict=True
        ):
            print(f"{name}: {np.round(100 * share, 1)}% in {case}", flush=True)
