"""How often the intervals and tests of paired, stated and program cells miss a planted truth.

python -m benchmarks.experiments [TRIALS]
"""

import sys
from collections import Counter
from itertools import product

import msgspec
import numpy as np
import polars as pl

from pipeline.analysis.one_prompt import Answers, score_samples
from pipeline.analysis.programs import Side, score_fit
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Smoothing
from pipeline.analysis.statistics.paired import Paired, by_chance
from pipeline.analysis.statistics.stated import Stated
from pipeline.reading.code.assumptions import Call, Caller, Function, Shape, Signals, Signature, Use

P = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
OTHER = np.array([0.2, 0.2, 0.2, 0.2, 0.2])
SMOOTHING = Smoothing.over(len(P), DEFAULT_SMOOTHING)


def misses(row, evidence, truth):
    found = {
        name: not estimate.low - 1e-9 <= value <= estimate.high + 1e-9
        for name, value in truth.items()
        if (estimate := row.estimate(name))
    }
    return found | ({"p < 0.05": evidence.test.p_value <= 0.05} if truth["kl"] < 1e-9 else {})


def truths(p, q):
    return {"kl": SMOOTHING.kl(p, q), "hit_rate": p @ q, "distance": (p - q) @ (p - q)}


def paired_trial(rng, n, recall, guess):
    """It repeats the Actor's answer this often, and otherwise guesses. A tenth are unreadable."""
    joint = recall * np.diag(P) + (1 - recall) * np.outer(P, guess)
    first, second = np.divmod(rng.choice(joint.size, n, p=joint.ravel()), len(P))
    has_first, has_second = rng.random((2, n)) > 0.1
    both = has_first & has_second
    pairs = np.array(
        [
            (*pair, count)
            for pair, count in Counter(zip(first[both], second[both], strict=True)).items()
        ]
    )
    sides = ((first, has_first), (second, has_second))
    roles = [Answers.of(np.bincount(own[has], minlength=len(P))) for own, has in sides]
    matches = np.array([[both.sum(), (both & (first == second)).sum()]])
    chance = by_chance(np.array([role.counts for role in roles]), matches)
    scored = score_samples(
        *roles, possible_labels=len(P), seed=rng.integers(1 << 30), design=Paired(pairs, chance)
    )
    truth = truths(P, joint.sum(axis=0)) | {"match_rate": joint.trace()}
    return misses(*scored, truth | {"match_excess": truth["match_rate"] - truth["hit_rate"]})


def stated_trial(rng, n, sureness, mean):
    """The lower `sureness`, the more each reply puts on one option."""
    stated = rng.dirichlet(sureness * mean, n)
    actor = Answers.of(rng.multinomial(n, P))
    mentalizer = Answers(stated.sum(axis=0)[None], n, np.array([0]))
    design = Stated(stated, np.ones(n, np.int64))
    scored = score_samples(
        actor, mentalizer, possible_labels=len(P), seed=rng.integers(1 << 30), design=design
    )
    return misses(*scored, truths(P, mean))


def program_trial(rng, n, _, callers):
    """Only the name differs, so a pair fits as often as two draws agree."""
    names = "abcde"
    labels = [Function(name, Signature(), Signals(), Shape()) for name in names]
    labels += [Caller(name, Call(), Signals(), Use()) for name in names]
    labels = pl.Series([msgspec.json.encode(label).decode() for label in labels])
    counts = np.pad(rng.multinomial(n, P), (0, 5)), np.pad(rng.multinomial(n, callers), (5, 0))
    row, _ = score_fit(*(Side(labels, own) for own in counts))
    return {"fit": not row.fit_low <= P @ callers <= row.fit_high}


def miss_rates(trial, trials, *setting):
    rng, missed, made = np.random.default_rng(0), Counter(), Counter()
    for _ in range(trials):
        outcome = trial(rng, *setting)
        missed.update({name: int(flag) for name, flag in outcome.items()})
        made.update(outcome.keys())
    return {name: missed[name] / made[name] for name in made}


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 300
    kinds = {paired_trial: (0.0, 0.5, 0.95), stated_trial: (0.1, 3, 300), program_trial: (None,)}
    for trial, strengths in kinds.items():
        for n, strength, q in product((10, 35, 300), strengths, (P, OTHER)):
            rates = miss_rates(trial, trials, n, strength, q)
            shown = "  ".join(f"{name} {rate:.1%}" for name, rate in rates.items())
            print(f"{trial.__name__} N={n} {strength} {'Q=P' if q is P else 'Q!=P'}: {shown}")
