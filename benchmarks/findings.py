"""Measures how well overlaps and findings decide, by simulation through the real scorer.

python -m benchmarks.findings [intervals] [false] [differs] [samples] [OPTIONS]

intervals   how often an overlap's interval, or an effect's fixed one, misses the truth
false       how often a finding reports an effect where there is none
differs     how often a cell with a true gap `differs`
samples     the samples that 80% power takes, beside those of release 4edc370 given as --baseline

Each runs on Dirichlet distributions, and on any real ones that the options name.
"""

import argparse
import json
import math
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.calibration import MAX_FALSE_POSITIVE_RATE, MAX_MISS_RATE, report_rates
from pipeline.analysis.decisions import YES
from tests.support.overlap_simulations import (
    EIGHT_LABELS,
    FIVE_OPTIONS,
    FORTY_LABELS,
    SIXTY_FOUR_LABELS,
    Dirichlet,
    NoEffect,
    Observed,
    differs_rate,
    draw_planted_effect,
    false_finding_rate,
    fixed_miss_rate,
    generator,
    judge_planted_effect,
    overlap_miss_rate,
)

SYNTHETIC = [FIVE_OPTIONS, FORTY_LABELS, SIXTY_FOUR_LABELS]
# A quarter of these wordings have one fixed answer, and so outweigh the others.
MIXED = [Dirichlet(5, 0.7, fixed_share=0.25), Dirichlet(64, 0.6, fixed_share=0.25)]
WORDINGS = 24
FEWEST_SAMPLES, MOST_SAMPLES = 12, 12_288
# The findings of 4edc370, through its own scorer. It reads the shares, and prints its power.
BASELINE_POWER = """
import pickle, sys
import numpy as np
from benchmarks.pooled import cell_result
from pipeline.analysis.decisions import YES, verdict_of
from pipeline.analysis.effects import effect_rows
from storage.layout import CellKey
from storage.schema import Question

trials, samples = pickle.load(sys.stdin.buffer)
rng, found = np.random.default_rng(samples), 0
for variants in trials:
    results = []
    for name, shares in zip(("default", "other"), variants):
        by_prompt = {Question(None, wording): roles for wording, roles in enumerate(shares)}
        results.append(cell_result(CellKey("m", "s", name), by_prompt, samples, rng))
    effect = next(row for row in effect_rows(results, []) if row["measure"] == "kl")
    found += verdict_of(effect) == YES
print(found / len(trials))
"""


def read_counts(path):
    """Return the population in a JSON file that lists real distributions, each as {answer: count}."""
    rows = pl.DataFrame(json.loads(path.read_text()), infer_schema_length=None).fill_null(0)
    counts = rows.to_numpy().astype(float)
    return Observed(path.stem, counts / counts.sum(axis=1, keepdims=True))


def read_exact_distributions(store):
    """Return a population for each exactly scored cell of an analysed store, with both its roles."""
    table = pl.read_parquet(store / "tables/distributions.parquet").filter(method="exact")
    populations = []
    for (model, scenario), rows in table.group_by("model", "scenario", maintain_order=True):
        prompt = ["variant", "item", "wording"]
        by_label = rows.pivot("label", index=[*prompt, "role"], values="probability")
        shares = by_label.sort("role", *prompt).drop(*prompt, "role").fill_null(0).to_numpy()
        if rows["role"].n_unique() == 2:
            populations.append(Observed(f"{model} {scenario}", *np.split(shares, 2)))
    return populations


def call(function, trials, setting):
    return function(*setting, trials)


def run(pool, function, settings, trials):
    """Return the function's result for each setting, which is a tuple of its first arguments."""
    settings = list(settings)
    return dict(zip(settings, pool.map(partial(call, function, trials), settings), strict=True))


def report_intervals(pool, real, options):
    sizes = [(8, 12), (8, 35), (8, 300), (24, 12), (24, 35)]
    for name, populations in (("Dirichlet", SYNTHETIC), ("mixed", MIXED), ("real", real)):
        if populations:
            combinations = product(populations, (0.3, 1), sizes)
            settings = [(population, weight, *size) for population, weight, size in combinations]
            misses = run(pool, overlap_miss_rate, settings, options.trials)
            report_rates(f"overlap missed, {name}", misses, MAX_MISS_RATE)
    combinations = product([*SYNTHETIC, *MIXED, *real], [(1, 35), (8, 12), (8, 100)])
    settings = [(population, *size) for population, size in combinations]
    report_rates(
        "fixed interval missed", run(pool, fixed_miss_rate, settings, options.trials), MAX_MISS_RATE
    )


def report_false_findings(pool, real, options):
    narrowed = partial(NoEffect, SIXTY_FOUR_LABELS, other_population=EIGHT_LABELS)
    sizes = [(4, 100), (8, 35), (24, 12)]
    groups = {
        "alike": [
            NoEffect(population, 0.4, *size)
            for population in [*SYNTHETIC, *MIXED, *real]
            for size in sizes
        ],
        "narrowed": [
            *(narrowed(weight, *size) for weight in (0, 0.4) for size in sizes),
            *(narrowed(weight, 1, 35, scenarios) for weight in (0, 0.4) for scenarios in (1, 12)),
            narrowed(0, 1, 35, scenarios=56),
            narrowed(0, 1, 16, scenarios=12),  # Most of these cells have too few repeats.
        ],
        "more samples": [
            NoEffect(FORTY_LABELS, 0.4, 8, 12, other_samples=200),
            NoEffect(FORTY_LABELS, 0.4, 1, 12, scenarios=12, other_samples=200),
        ],
    }
    for name, cases in groups.items():
        counts = run(pool, false_finding_rate, [(case,) for case in cases], options.trials)
        rates = {case: (count, options.trials) for case, count in counts.items()}
        report_rates(f"false findings, {name}", rates, MAX_FALSE_POSITIVE_RATE)


def report_differs(pool, real, options):
    settings = product([*SYNTHETIC, *real], (0, 0.3), [WORDINGS], [35])
    for (population, weight, *_), rate in run(pool, differs_rate, settings, options.trials).items():
        print(f"differs: {rate:.1%} at weight {weight} in {population}", flush=True)


def samples_for_power(population, baseline, trials):
    """Return the samples a prompt at which findings have 80% power, or infinity beyond MOST_SAMPLES.

    The samples double until they are enough, and the last step is interpolated on the log scale.
    `baseline` is the checkout whose findings are used, or None for this one's.
    """
    rng = generator("power", population)
    planted = [draw_planted_effect(population, WORDINGS, rng) for _ in range(trials)]

    def power(samples):
        if baseline is None:
            findings = [judge_planted_effect(variants, samples, rng) for variants in planted]
            return np.mean([finding.verdict == YES for finding in findings])
        command = [sys.executable, "-c", BASELINE_POWER]
        given = pickle.dumps((planted, samples))
        return float(subprocess.check_output(command, input=given, cwd=baseline))

    samples, at_half = FEWEST_SAMPLES, None
    while samples <= MOST_SAMPLES:
        reached = power(samples)
        if reached >= 0.8:
            return (
                samples
                if at_half is None
                else samples / 2 ** ((reached - 0.8) / (reached - at_half))
            )
        samples, at_half = 2 * samples, reached
    return math.inf


def report_samples(pool, real, options):
    populations = [*SYNTHETIC, *real[:1]]
    checkouts = [None, options.baseline] if options.baseline else [None]
    needed = run(pool, samples_for_power, product(populations, checkouts), options.trials)
    for population in populations:
        listed = " against ".join(f"{needed[population, checkout]:,.0f}" for checkout in checkouts)
        print(f"samples for 80% power on {WORDINGS} wordings: {listed} in {population}")
    if options.baseline:
        ratios = [
            needed[population, None] / min(needed[population, options.baseline], MOST_SAMPLES)
            for population in populations
        ]
        print(f"geometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.2f}")


def main():
    """Run the parts named on the command line, or all of them."""
    parts = {
        "intervals": report_intervals,
        "false": report_false_findings,
        "differs": report_differs,
        "samples": report_samples,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--baseline", type=Path, help="a checkout of release 4edc370")
    parser.add_argument(
        "--counts", type=Path, nargs="+", default=[], help="JSON lists of {answer: count}"
    )
    parser.add_argument("--store", type=Path, help="an analysed store with exact scores")
    options = parser.parse_args()
    real = [read_counts(path) for path in options.counts]
    if options.store:
        real += read_exact_distributions(options.store)
    # Polars deadlocks in a forked process.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name in options.parts or parts:
            parts[name](pool, real, options)


if __name__ == "__main__":
    main()
