"""Simulates cells that are scored against a reference, or that play a game of many players.

Each trial draws its wordings from a population of them, scores the cell as an analysis does, and
checks its intervals against the population's true values.
"""

import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtr

from pipeline.analysis.labels.counts import PromptCounts
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scores.scorers import scorer_for
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Smoothing
from pipeline.analysis.verdict import assign_verdicts
from pipeline.study.file.scenario import ScoringKeys
from storage.prompts import PromptGroupKey

# How each wording of the population differs, in standard deviations.
WORDING_EFFECTS = np.random.default_rng(0).normal(size=200)
SHARES = {"coin": np.array([0.7, 0.3]), "five": np.array([0.4, 0.25, 0.2, 0.1, 0.05])}
GAMES = {
    "platonia": (20, {"first": {0: 1, "else": 0}, "second": 0}),
    "volunteer": (5, {"first": 2, "second": {0: 0, "else": 3}}),
    "threshold": (50, {"first": {"0-23": -1, "else": 2}, "second": {"0-24": 0, "else": 3}}),
}


class ReferenceSetting(NamedTuple):
    """One kind of cell. Its Actor follows the reference unless there is a `gap`."""

    reference: str  # a key of SHARES, or "normal"
    wordings: int
    samples: int
    gap: float = 0.0  # in log odds of the first answer, or in standard deviations
    decimals: tuple[int, ...] = (2,)  # each number is rounded to one of these, at random
    file_size: int | None = None  # if set, the reference is a file of so many answers
    is_exact: bool = False


class GameSetting(NamedTuple):
    """One kind of cell of a game. `spread` is that of the wordings' log odds."""

    game: str
    wordings: int
    samples: int
    share: float
    spread: float = 0.0


def generator(setting):
    """Return a generator whose seed depends only on the setting."""
    return np.random.default_rng(zlib.crc32(repr(setting).encode()))


def score_cell(scorer, answers_by_wording):
    """Return a cell's score and evidence, given how often each wording got each answer."""
    prompts = []
    for wording, answers in enumerate(answers_by_wording):
        prompt = PromptCounts(PromptGroupKey(None, wording), None, 1, False, True)
        prompt.labels = pl.Series(list(answers), dtype=pl.String)
        prompt.counts = np.array([[list(answers.values())], [[0] * len(answers)]], np.int64)
        prompt.replies["actor"] = sum(answers.values())
        prompts.append(prompt)
    return _pooled(scorer, *scorer.score_counts(prompts, [True] * len(prompts)))


def simulate_reference(setting, trials):
    """Return how many trials had each verdict, and by measure, had an interval and missed the truth."""
    rng, outcomes = generator(setting), Counter()
    # The wordings' gaps vary by half of their mean.
    gaps = setting.gap * (1 + WORDING_EFFECTS / 2) if setting.wordings > 1 else [setting.gap]
    for _ in range(trials):
        scorer = scorer_for(_scenario(setting, rng), DEFAULT_SMOOTHING)
        drawn_gaps = rng.choice(gaps, setting.wordings)
        if setting.is_exact:
            labels = scorer.scenario.options
            shares = [np.array([_tilted(setting, gap)] * 2) for gap in drawn_gaps]
            scored = [scorer.score_probabilities(labels, both, 1.0) for both in shares]
            row, evidence = _pooled(scorer, scored, None)
        else:
            answers = [_draw(setting, gap, setting.samples, rng) for gap in drawn_gaps]
            row, evidence = score_cell(scorer, answers)
        assign_verdicts([(row, evidence)])
        outcomes[row.verdict] += 1
        outcomes["significant"] += (row.p_value or 1) <= 0.05
        for measure, truth in _true_values(setting, gaps, evidence.reference.labels).items():
            low, high = getattr(row, f"{measure}_low"), getattr(row, f"{measure}_high")
            if getattr(row, measure) is not None:  # a missing bound rules nothing out
                outcomes[measure, "intervals"] += 1
                is_too_high = low is not None and low > truth + 1e-9
                is_too_low = high is not None and high < truth - 1e-9
                outcomes[measure, "misses"] += bool(is_too_high or is_too_low)
    return outcomes


def simulate_game(setting, trials):
    """Return how many trials' intervals missed the true payoff, and their mean width."""
    rng = generator(setting)
    players, payoffs = GAMES[setting.game]
    keys = {"answer": "choice", "options": list(payoffs), "payoffs": payoffs, "players": players}
    scorer = scorer_for(ScoringKeys(name="s", better="higher", **keys).record, DEFAULT_SMOOTHING)
    shares = expit(logit(setting.share) + setting.spread * WORDING_EFFECTS)
    exact = [
        scorer.score_probabilities(list(payoffs), np.array([[share, 1 - share]]), 1.0)[0]
        for share in shares
    ]
    truth = np.mean([game.expected_payoff for game in exact])
    misses = width = 0
    for _ in range(trials):
        counts = rng.binomial(setting.samples, rng.choice(shares, setting.wordings)).tolist()
        answers = [{"first": count, "second": setting.samples - count} for count in counts]
        game, _ = score_cell(scorer, answers)
        misses += not game.payoff_low - 1e-12 <= truth <= game.payoff_high + 1e-12
        width += (game.payoff_high - game.payoff_low) / trials
    return misses, width


def _pooled(scorer, scored, cell_tests):
    if len(scored) == 1:
        return scored[0]
    results = {PromptGroupKey(None, n): PromptResult(*prompt) for n, prompt in enumerate(scored)}
    return scorer.pool(results, cell_tests)


def _scenario(setting, rng):
    """Return the scenario's record. A file of answers is drawn anew for each trial."""
    if setting.reference == "normal":
        keys = {"answer": "number", "reference": {"distribution": "norm"}}
    else:
        by_option = dict(zip("abcde", SHARES[setting.reference], strict=False))
        keys = {"answer": "choice", "options": list(by_option), "reference": by_option}
    if setting.file_size:
        unrounded = setting._replace(decimals=(4,))
        keys["reference"] = {"counts": _draw(unrounded, 0.0, setting.file_size, rng)}
    return ScoringKeys(name="s", **keys).record


def _tilted(setting, gap):
    """Return the reference's shares, with the odds of its first answer raised by the gap."""
    shares = SHARES[setting.reference].copy()
    shares[0] *= np.exp(gap)
    return shares / shares.sum()


def _draw(setting, gap, samples, rng):
    """Return how often each label comes up in so many of the Actor's answers."""
    if setting.reference != "normal":
        counts = rng.multinomial(samples, _tilted(setting, gap)).tolist()
        return {label: count for label, count in zip("abcde", counts, strict=False) if count}
    scales = 10.0 ** rng.choice(setting.decimals, samples)
    numbers = np.round(rng.normal(gap, 1, samples) * scales) / scales + 0.0
    return Counter(np.format_float_positional(number, trim="-") for number in numbers)


def _true_values(setting, gaps, labels):
    """Return each measure's value over the population of wordings, on the labels that were compared."""
    if setting.reference == "normal":
        edges = np.array([float(label.split()[-1]) for label in labels[:-1]])
        p = np.diff(ndtr(edges - np.array(gaps)[:, None]), prepend=0, append=1)
        q = np.diff(ndtr(edges), prepend=0, append=1)
    else:
        p, q = np.array([_tilted(setting, gap) for gap in gaps]), SHARES[setting.reference]
    hit_rate, agreement = (p @ q).mean(), (p**2).sum(axis=1).mean() + q @ q
    return {
        "kl": Smoothing.over(len(q), DEFAULT_SMOOTHING).kl_terms(p, q).sum(axis=1).mean(),
        "overlap": 2 * hit_rate / agreement,
        "distance": agreement - 2 * hit_rate,
        "hit_rate": hit_rate,
    }
