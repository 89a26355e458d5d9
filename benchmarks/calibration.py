"""How often the p-values and intervals mislead, by simulation.

python -m benchmarks.calibration [statistics] [faults] [pooled] [--trials N]
"""

import argparse
import itertools
import multiprocessing
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, false_discovery_control

from benchmarks import faults, pooled
from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.scores.guess_prompt import score_samples
from pipeline.analysis.statistics import uncertainty
from pipeline.analysis.statistics.divergence import Smoothing
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.verdict import assign_verdicts
from pipeline.operations.sweep import FIRST_LOOK

PRECISION, MOST_SAMPLES = 0.05, 51_200


class Setting(NamedTuple):
    labels: int
    skew: str
    difference: str
    n: int = 0
    m: int = 0
    listed: bool = False  # whether the analysis is told how many labels there are

    def shares(self):
        p = shape(self.labels, self.skew)
        tilt = np.exp(0.7 * np.random.default_rng(self.labels).standard_normal(self.labels))
        q = {
            "equal": p,
            "tilted": p * tilt,
            "reversed": p[::-1],
            "narrowed": p**3,
            "blind": np.append(p[:-1], 0),
        }[self.difference]
        return p, q / q.sum()

    def generator(self):
        return np.random.default_rng(zlib.crc32(repr(self).encode()))


@dataclass
class Outcome:
    rejections: int = 0
    misses: dict = field(default_factory=dict)  # measure: (missed, intervals given)
    scores: list = field(default_factory=list)
    widths: list = field(default_factory=list)
    sizes: list = field(default_factory=list)

    def count(self, measure, estimate, truth):
        missed, given = self.misses.get(measure, (0, 0))
        if estimate is not None:
            missed, given = (
                missed + (not estimate.low - 1e-12 <= truth <= estimate.high + 1e-12),
                given + 1,
            )
        self.misses[measure] = (int(missed), given)


def shape(labels, skew):
    ranks = np.arange(1, labels + 1)
    weights = {"flat": np.ones(labels), "zipf": 1 / ranks**1.1, "peaked": 1 / ranks**4.0}[skew]
    return weights / weights.sum()


def true_kl(p, q, row):
    return Smoothing(row.smoothing, row.universe_size).kl(p, q)


def compared(setting, a, b, rng):
    known = setting.labels if setting.listed else None
    scored = score_samples(RoleCounts.of(a), RoleCounts.of(b), 0.01, known, rng.integers(2**32))
    assign_verdicts([scored])
    return scored[0]


def simulate(setting, trials):
    (p, q), rng, outcome, previous = setting.shares(), setting.generator(), Outcome(), None
    for _ in range(trials):
        a, b = rng.multinomial(setting.n, p), rng.multinomial(setting.m, q)
        row = compared(setting, a, b, rng)
        truths = {
            "kl": true_kl(p, q, row),
            "hit_rate": p @ q,
            "self_agreement": p @ p,
            "distance": (p - q) @ (p - q),
        }
        for measure, truth in truths.items():
            outcome.count(measure, row.estimate(measure), truth)
            if (
                previous
                and row.estimate(measure)
                and previous.estimate(measure)
                and previous.universe_size == row.universe_size
            ):
                outcome.count(
                    f"contrast in {measure}",
                    row.estimate(measure).minus(previous.estimate(measure)),
                    0,
                )
        # Against a second model whose Actor and Mentalizer are this one's, swapped.
        other = rng.multinomial(setting.n, q), rng.multinomial(setting.m, p)
        outcome.count(
            "self_advantage",
            uncertainty.self_advantage(*tallies([one[None] for one in (a, b, *other)])),
            -(p - q) @ (p - q) / 2,
        )
        if row.undersampled:
            lower_bound = uncertainty.Estimate(row.kl, row.kl_low or 0, np.inf)
            outcome.count("kl's lower bound when undersampled", lower_bound, truths["kl"])
        outcome.rejections += int(row.p_value < 0.05)
        outcome.scores.append(row.kl)
        if not row.undersampled:
            outcome.widths.append(row.kl_high - row.kl_low)
        previous = None if previous else row
    return outcome


def simulate_stopping(setting, trials):
    (p, q), rng, outcome = setting.shares(), setting.generator(), Outcome()
    for _ in range(trials):
        a, b, size = np.zeros(len(p), np.int64), np.zeros(len(p), np.int64), FIRST_LOOK
        while True:
            a, b = a + rng.multinomial(size - a.sum(), p), b + rng.multinomial(size - b.sum(), q)
            if (row := compared(setting, a, b, rng)).is_precise(PRECISION) or size >= MOST_SAMPLES:
                break
            size *= 2
        outcome.count("kl after stopping", row.estimate("kl"), true_kl(p, q, row))
        outcome.sizes.append(size)
    return outcome


def smallest_fixed_size(setting, share):
    """At which this share of 20 trials is precise, on a ladder of 10% steps."""
    (p, q), rng, size = setting.shares(), setting.generator(), FIRST_LOOK

    def is_enough(n):
        rows = (
            compared(setting, rng.multinomial(n, p), rng.multinomial(n, q), rng) for _ in range(20)
        )
        return sum(row.is_precise(PRECISION) for row in rows) >= 20 * share

    while not is_enough(2 * size):
        size *= 2
    while not is_enough(size):
        size = round(1.1 * size)
    return size


def distributions(label_counts):
    grid = itertools.product(
        label_counts, ("flat", "zipf", "peaked"), ("equal", "tilted", "reversed", "narrowed")
    )
    return [s for s in grid if s[1] != "flat" or s[2] in ("equal", "tilted")]


SIZES = [(35, 35), (300, 300), (100, 1000), (1000, 100), (10_000, 10_000)]
SETTINGS = [Setting(*d, *sizes) for d in distributions((2, 5, 30, 144, 5000)) for sizes in SIZES]
# A Mentalizer that never gives the Actor's rarest answer: the hard case for an upper bound.
SETTINGS += [
    Setting(labels, skew, "blind", *sizes)
    for labels in (3, 5)
    for skew in ("zipf", "peaked")
    for sizes in SIZES
]
SETTINGS += [setting._replace(listed=True) for setting in SETTINGS if setting.labels <= 30]
STOPPING = [Setting(*d, listed=d[0] <= 5) for d in distributions((2, 5, 30))]
# Like the bundled scenarios: mostly listed options and short open lists, and two grids.
MIX = [
    *(
        Setting(2, skew, difference, listed=True)
        for skew in ("flat", "zipf")
        for difference in ("equal", "tilted")
    ),
    *(
        Setting(5, skew, difference, listed=True)
        for skew in ("flat", "zipf")
        for difference in ("equal", "tilted")
    ),
    *(Setting(30, "zipf", difference) for difference in ("equal", "tilted")),
    *(Setting(144, "zipf", difference) for difference in ("equal", "tilted")),
]


def report_rates(name, rates, limit):
    """`rates` maps a setting to (count, trials). Significance is corrected for their number."""
    rates = {setting: pair for setting, pair in rates.items() if pair[1]}
    p_values = [binomtest(*pair, limit, "greater").pvalue for pair in rates.values()]
    over = [s for s, p in zip(rates, false_discovery_control(p_values), strict=True) if p < 0.05]
    pooled = sum(count for count, _ in rates.values()) / sum(total for _, total in rates.values())
    worst = max((s for s in rates if rates[s][1] >= 50), key=lambda s: rates[s][0] / rates[s][1])
    print(
        f"{name}: {pooled:.1%} pooled over {len(rates)} settings; "
        f"worst {rates[worst][0]}/{rates[worst][1]} in {tuple(worst)}; "
        f"significantly over {limit:.0%}: {[(tuple(s), rates[s]) for s in over] or 'none'} "
        f"(before correction: {[rates[s] for s, p in zip(rates, p_values, strict=True) if p < 0.05]})"
    )


def report_widths(name, outcomes):
    ratios = {}
    for setting, outcome in outcomes.items():
        if setting.m * setting.shares()[1].min() >= 5 and outcome.widths:
            low, high = np.quantile(outcome.scores, [0.025, 0.975])
            ratios[tuple(setting)] = round(
                float(np.median(outcome.widths) / (2 * (high - low) + 0.03)), 2
            )
    too_wide = {setting: ratio for setting, ratio in ratios.items() if ratio > 1}
    print(
        f"{name}: median width over its allowance: at most {max(ratios.values())} in {len(ratios)} settings; "
        f"over 1: {too_wide or 'none'}"
    )


def report_savings(pool):
    adaptive = sum(np.mean(o.sizes) for o in pool.map(partial(simulate_stopping, trials=40), MIX))
    print(f"precision {PRECISION}: {adaptive:,.0f} samples a role over {len(MIX)} cells")
    for share in (0.5, 0.9):
        fixed = max(pool.map(partial(smallest_fixed_size, share=share), MIX))
        ratio = adaptive / (fixed * len(MIX))
        print(
            f"  {ratio:.0%} of a fixed N of {fixed:,}, at which each cell is precise in {share:.0%} of trials"
        )


def report_statistics(pool, trials):
    outcomes = dict(
        zip(SETTINGS, pool.map(partial(simulate, trials=trials), SETTINGS), strict=True)
    )
    equal = {s: (o.rejections, trials) for s, o in outcomes.items() if s.difference == "equal"}
    report_rates("p < 0.05 at Q = P", equal, 0.06)
    for measure in Counter(m for outcome in outcomes.values() for m in outcome.misses):
        report_rates(
            f"{measure} missed",
            {s: o.misses.get(measure, (0, 0)) for s, o in outcomes.items()},
            0.08,
        )
    for case in ((5, 300), (144, 10_000)):
        given = [o.misses["kl"][1] / trials for s, o in outcomes.items() if (s.labels, s.n) == case]
        print(
            f"{case[0]} labels at {case[1]} samples: an interval in at least {min(given):.1%} of trials"
        )
    for listed, name in ((True, "listed options"), (False, "open answers")):
        report_widths(name, {s: o for s, o in outcomes.items() if s.listed == listed})

    stopped = pool.map(partial(simulate_stopping, trials=trials), STOPPING)
    rates = {s: o.misses["kl after stopping"] for s, o in zip(STOPPING, stopped, strict=True)}
    report_rates("kl missed after stopping", rates, 0.08)
    report_savings(pool)


def report_faults(pool, trials):
    settings = faults.INTERRUPTIONS + faults.LOST_ANSWERS + faults.REAL_DIFFERENCES
    outcomes = pool.map(partial(faults.simulate_fault, trials=trials), settings)
    uncut = pool.map(
        partial(faults.simulate_fault, trials=trials // 3, cut=False), faults.INTERRUPTIONS
    )
    for fault, (verdicts, red), without in itertools.zip_longest(settings, outcomes, uncut):
        shown = ", ".join(f"{name} {share:.1%}" for name, share in verdicts.items())
        control = f" ({without[1]:.1%} with no cut)" if without else ""
        print(f"{fault.name}: {shown}; the Actor's red {red:.1%}{control}", flush=True)


def main():
    parts = {"statistics": report_statistics, "faults": report_faults, "pooled": pooled.report}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    # Polars deadlocks in a forked process.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in arguments.parts or parts:
            parts[name](pool, arguments.trials)


if __name__ == "__main__":
    main()
