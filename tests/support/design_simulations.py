"""Simulations of how often paired, stated and program scores miss a planted truth.

A trial draws one prompt's replies, and returns by name whether each interval missed. Tests run a
few trials of each, and benchmarks/experiments.py runs many.
"""

from collections import Counter, defaultdict

import msgspec
import numpy as np
import polars as pl

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.programs import CodeReplies, score_fit
from pipeline.analysis.scores.prompt_samples import PairedReplies, StatedShares
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Smoothing
from pipeline.reading.code.assumptions import (
    CallArguments,
    CallerAssumptions,
    ErrorSignals,
    FunctionAssumptions,
    ResultShape,
    ResultUse,
    Signature,
)
from tests.support.scoring import score_prompt

ACTOR = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
UNIFORM = np.array([0.2, 0.2, 0.2, 0.2, 0.2])
LABELS = len(ACTOR)
SMOOTHING = Smoothing.over(LABELS, DEFAULT_SMOOTHING)
UNREADABLE_SHARE = 0.1  # of paired replies


def miss_rates(trial, trials, *setting):
    """Run a trial many times with this setting, and return how often each of its checks failed."""
    rng = np.random.default_rng(0)
    outcomes = defaultdict(list)
    for _ in range(trials):
        for name, has_missed in trial(rng, *setting).items():
            outcomes[name].append(has_missed)
    return {name: np.mean(misses) for name, misses in outcomes.items()}


def paired_trial(rng, samples, recall, guesses):
    """The Mentalizer repeats its Actor's answer with chance `recall`, or else draws from `guesses`."""
    joint = recall * np.diag(ACTOR) + (1 - recall) * np.outer(ACTOR, guesses)
    answers, replies = np.divmod(rng.choice(joint.size, samples, p=joint.ravel()), LABELS)
    has_answer, has_reply = rng.random((2, samples)) > UNREADABLE_SHARE
    has_both = has_answer & has_reply
    pair_counts = Counter(zip(answers[has_both], replies[has_both], strict=True))
    pairs = np.array([(*pair, count) for pair, count in pair_counts.items()])
    actor = RoleCounts.of(np.bincount(answers[has_answer], minlength=LABELS))
    mentalizer = RoleCounts.of(np.bincount(replies[has_reply], minlength=LABELS))
    matches = np.array([[has_both.sum(), (has_both & (answers == replies)).sum()]])

    truths = _true_measures(joint.sum(axis=0))
    truths["match_rate"] = joint.trace()
    truths["match_excess"] = truths["match_rate"] - truths["hit_rate"]
    return _score_and_check(rng, actor, mentalizer, truths, pairs=PairedReplies(pairs, matches))


def stated_trial(rng, samples, concentration, mean):
    """Each reply states a distribution around `mean`. A low concentration puts most on one option."""
    stated = rng.dirichlet(concentration * mean, samples)
    actor = RoleCounts.of(rng.multinomial(samples, ACTOR))
    mentalizer = RoleCounts(stated.sum(axis=0)[None], samples, np.array([0]))
    shares = StatedShares(stated, np.ones(samples, np.int64))
    return _score_and_check(rng, actor, mentalizer, _true_measures(mean), stated=shares)


def program_trial(rng, samples, _, caller_shares):
    """Only the function's name varies, so a pair fits as often as two draws agree."""
    names = "abcde"
    programs = [
        FunctionAssumptions(name, Signature(), ErrorSignals(), ResultShape()) for name in names
    ]
    programs += [
        CallerAssumptions(name, CallArguments(), ErrorSignals(), ResultUse()) for name in names
    ]
    labels = pl.Series([msgspec.json.encode(program).decode() for program in programs])
    authors = CodeReplies(labels, np.pad(rng.multinomial(samples, ACTOR), (0, LABELS)))
    callers = CodeReplies(labels, np.pad(rng.multinomial(samples, caller_shares), (LABELS, 0)))
    row, _ = score_fit(authors, callers)
    return {"fit": not row.fit_low <= ACTOR @ caller_shares <= row.fit_high}


def _true_measures(mentalizer):
    gaps = ACTOR - mentalizer
    return {
        "kl": SMOOTHING.kl(ACTOR, mentalizer),
        "overlap": 2 * ACTOR @ mentalizer / (ACTOR @ ACTOR + mentalizer @ mentalizer),
        "hit_rate": ACTOR @ mentalizer,
        "distance": gaps @ gaps,
    }


def _score_and_check(rng, actor, mentalizer, truths, **design):
    """Return whether each interval misses its truth and, if the roles are alike, whether p is small."""
    row, evidence = score_prompt(
        actor, mentalizer, possible_labels=LABELS, seed=rng.integers(1 << 30), **design
    )
    misses = {}
    for name, truth in truths.items():
        interval = row.interval(name)
        if interval is not None:
            misses[name] = not interval.low - 1e-9 <= truth <= interval.high + 1e-9
    if truths["kl"] < 1e-9:
        misses["p < 0.05"] = evidence.test.p_value <= 0.05
    return misses
