"""Measures how often the p-values and intervals mislead, by simulation.

python -m benchmarks.calibration [statistics] [faults] [pooled] [--trials N]
"""

import argparse
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.stats import binomtest, false_discovery_control

from benchmarks import faults, pooled
from pipeline.sampling.schedule import FIRST_LOOK
from tests.support.calibration import CalibrationResult, Setting, compare_counts, simulate, true_kl

PRECISION = 0.05
MAX_SAMPLES = 51_200
MAX_FALSE_POSITIVE_RATE = 0.06
MAX_MISS_RATE = 0.08
MIN_TRIALS_FOR_WORST = 50
TRIALS_PER_SIZE = 20

# The samples of the Actor, and of the Mentalizer that tries to predict it.
SAMPLE_SIZES = [(35, 35), (300, 300), (100, 1000), (1000, 100), (10_000, 10_000)]


def distributions(label_counts):
    """Return each (labels, skew, difference). Reversing or narrowing flat shares changes nothing."""
    combinations = itertools.product(
        label_counts, ("flat", "zipf", "peaked"), ("equal", "tilted", "reversed", "narrowed")
    )
    return [
        (labels, skew, difference)
        for labels, skew, difference in combinations
        if skew != "flat" or difference in ("equal", "tilted")
    ]


def fixed_size_settings():
    """Return every distribution at every sample size, and those with few labels also as listed options."""
    # A Mentalizer that never gives the Actor's rarest answer is the hard case for an upper bound.
    blind = itertools.product((3, 5), ("zipf", "peaked"), ["blind"])
    settings = []
    for distribution in [*distributions((2, 5, 30, 144, 5000)), *blind]:
        settings += [Setting(*distribution, *sizes) for sizes in SAMPLE_SIZES]
    return settings + [
        setting._replace(listed=True) for setting in settings if setting.labels <= 30
    ]


def stopping_settings():
    """Return the settings that are sampled until they are precise."""
    return [
        Setting(labels, skew, difference, listed=labels <= 5)
        for labels, skew, difference in distributions((2, 5, 30))
    ]


def typical_settings():
    """Return a mix like the bundled scenarios: mostly listed options and short open lists, and two grids."""
    differences = ("equal", "tilted")
    listed = itertools.product((2, 5), ("flat", "zipf"), differences)
    unlisted = itertools.product((30, 144), ["zipf"], differences)
    return [
        *(Setting(*distribution, listed=True) for distribution in listed),
        *(Setting(*distribution) for distribution in unlisted),
    ]


def simulate_stopping(setting, trials):
    """Double each trial's samples until its KL is precise, as a sweep does, and check the last interval."""
    p, q = setting.shares()
    rng = setting.generator()
    result = CalibrationResult()
    for _ in range(trials):
        actor_counts, mentalizer_counts = np.zeros((2, len(p)), np.int64)
        size = FIRST_LOOK
        while True:
            actor_counts = actor_counts + rng.multinomial(size - actor_counts.sum(), p)
            mentalizer_counts = mentalizer_counts + rng.multinomial(
                size - mentalizer_counts.sum(), q
            )
            row = compare_counts(setting, actor_counts, mentalizer_counts, rng)
            if row.is_precise(PRECISION) or size >= MAX_SAMPLES:
                break
            size *= 2
        result.record_interval("kl after stopping", row.interval("kl"), true_kl(p, q, row))
        result.sizes.append(size)
    return result


def smallest_fixed_size(setting, precise_share):
    """Return the sample size at which this share of trials is precise, to within steps of 10%."""
    p, q = setting.shares()
    rng = setting.generator()

    def is_enough(size):
        precise_trials = 0
        for _ in range(TRIALS_PER_SIZE):
            row = compare_counts(setting, rng.multinomial(size, p), rng.multinomial(size, q), rng)
            if row.is_precise(PRECISION):
                precise_trials += 1
        return precise_trials >= TRIALS_PER_SIZE * precise_share

    size = FIRST_LOOK
    while not is_enough(2 * size):
        size *= 2
    while not is_enough(size):
        size = round(1.1 * size)
    return size


def report_rates(name, rates, limit):
    """Print an error rate over all settings, in the worst one, and wherever it is surely over `limit`.

    `rates` maps a setting to (errors, trials). Significance is corrected for the number of settings.
    """
    rates = {setting: (errors, trials) for setting, (errors, trials) in rates.items() if trials}
    p_values = [binomtest(*counts, limit, "greater").pvalue for counts in rates.values()]
    adjusted = false_discovery_control(p_values)
    over, over_uncorrected = [], []
    for setting, p_value, p_adjusted in zip(rates, p_values, adjusted, strict=True):
        if p_adjusted < 0.05:
            over.append((tuple(setting), rates[setting]))
        if p_value < 0.05:
            over_uncorrected.append(rates[setting])

    all_errors, all_trials = np.sum(list(rates.values()), axis=0)
    well_measured = {
        setting: errors / trials
        for setting, (errors, trials) in rates.items()
        if trials >= MIN_TRIALS_FOR_WORST
    }
    worst = max(well_measured, key=well_measured.get)
    worst_errors, worst_trials = rates[worst]
    print(
        f"{name}: {all_errors / all_trials:.1%} pooled over {len(rates)} settings; "
        f"worst {worst_errors}/{worst_trials} in {tuple(worst)}; "
        f"significantly over {limit:.0%}: {over or 'none'} "
        f"(before correction: {over_uncorrected})"
    )


def report_widths(name, results):
    """Print how wide the KL's intervals are, where the Mentalizer should give each label five times.

    The allowance is twice the range that holds 95% of the trials' scores, plus 0.03.
    """
    ratios = {}
    for setting, result in results.items():
        _, q = setting.shares()
        if setting.m * q.min() >= 5 and result.widths:
            low, high = np.quantile(result.scores, [0.025, 0.975])
            allowance = 2 * (high - low) + 0.03
            ratios[tuple(setting)] = round(float(np.median(result.widths) / allowance), 2)
    too_wide = {setting: ratio for setting, ratio in ratios.items() if ratio > 1}
    print(
        f"{name}: median width over its allowance: at most {max(ratios.values())} in {len(ratios)} settings; "
        f"over 1: {too_wide or 'none'}"
    )


def report_savings(pool):
    """Print the samples that stopping at a precision takes, against one fixed size for every cell."""
    settings = typical_settings()
    results = pool.map(partial(simulate_stopping, trials=40), settings)
    adaptive = sum(np.mean(result.sizes) for result in results)
    print(f"precision {PRECISION}: {adaptive:,.0f} samples a role over {len(settings)} cells")
    for share in (0.5, 0.9):
        fixed = max(pool.map(partial(smallest_fixed_size, precise_share=share), settings))
        ratio = adaptive / (fixed * len(settings))
        print(
            f"  {ratio:.0%} of a fixed N of {fixed:,}, at which each cell is precise in {share:.0%} of trials"
        )


def report_statistics(pool, trials):
    """Print the error rates of one prompt's test and intervals, at fixed sizes and after stopping."""
    settings = fixed_size_settings()
    results = dict(zip(settings, pool.map(partial(simulate, trials=trials), settings), strict=True))
    false_positives = {
        setting: (result.rejections, trials)
        for setting, result in results.items()
        if setting.difference == "equal"
    }
    report_rates("p < 0.05 at Q = P", false_positives, MAX_FALSE_POSITIVE_RATE)
    measures = dict.fromkeys(measure for result in results.values() for measure in result.misses)
    for measure in measures:
        misses = {setting: results[setting].misses.get(measure, (0, 0)) for setting in settings}
        report_rates(f"{measure} missed", misses, MAX_MISS_RATE)
    for labels, samples in ((5, 300), (144, 10_000)):
        matching = [s for s in settings if s.labels == labels and s.n == samples]
        fewest_intervals = min(len(results[setting].widths) for setting in matching)
        print(
            f"{labels} labels at {samples} samples: "
            f"an interval in at least {fewest_intervals / trials:.1%} of trials"
        )
    for listed, name in ((True, "listed options"), (False, "open answers")):
        report_widths(name, {s: results[s] for s in settings if s.listed == listed})

    settings = stopping_settings()
    stopped = pool.map(partial(simulate_stopping, trials=trials), settings)
    misses = {
        setting: result.misses["kl after stopping"]
        for setting, result in zip(settings, stopped, strict=True)
    }
    report_rates("kl missed after stopping", misses, MAX_MISS_RATE)
    report_savings(pool)


def report_faults(pool, trials):
    """Print each simulated fault's verdicts, and the share of the Actor's slow answer, red."""
    settings = faults.INTERRUPTIONS + faults.LOST_ANSWERS + faults.REAL_DIFFERENCES
    outcomes = pool.map(partial(faults.simulate_fault, trials=trials), settings)
    uncensored = pool.map(
        partial(faults.simulate_fault, trials=trials // 3, cut=False), faults.INTERRUPTIONS
    )
    for fault, (verdicts, red_share), uncensored_outcome in itertools.zip_longest(
        settings, outcomes, uncensored
    ):
        shown = ", ".join(f"{name} {share:.1%}" for name, share in verdicts.items())
        control = f" ({uncensored_outcome[1]:.1%} with no cut)" if uncensored_outcome else ""
        print(f"{fault.name}: {shown}; the Actor's red {red_share:.1%}{control}", flush=True)


def main():
    """Run the parts named on the command line, or all of them."""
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
