"""Prints how often the intervals of the `measures` table miss, and how often its effects mislead.

    python -m benchmarks.measures [intervals] [findings] [power] [--trials N]

The worst of many noisy rates is too high. So the settings that look worst are run again, with new
draws and more trials, and the worst of those runs is printed.
"""

import argparse
from functools import partial
from itertools import product

import numpy as np

from tests.support.measure_simulations import (
    LABEL_SHAPES,
    NUMBER_SHAPES,
    STATISTICS,
    Setting,
    finding_rates,
    miss_rates,
)

POPULATIONS = [
    *(Setting(shape, labels) for shape, labels in product(LABEL_SHAPES, (2, 5, 64, 1000))),
    *(Setting(shape) for shape in NUMBER_SHAPES),
]
DESIGNS = [(1, 1), (4, 1), (8, 1), (24, 1), (1, 12), (8, 6)]  # wordings and items
SETTINGS_RUN_AGAIN = 4
TRIALS_FACTOR = 15  # how many times as many trials those get
PLANTED_SHIFT = 0.5  # in log odds


def settings(designs, sizes, variations=(0, 1)):
    """Return every population with each design, and each (samples, other samples, scenarios)."""
    return [
        Setting(population.shape, population.labels, variation, is_limited, *design, *size)
        for population, variation, design, size in product(POPULATIONS, variations, designs, sizes)
        # Two labels are nearly always listed options, and a thousand never are.
        for is_limited in {2: [True], 1000: [False]}.get(population.labels, [False, True])
    ]


def report(title, simulate, cases, trials, scopes=(("", ...),)):
    """Print each measure's rate over all the cases, and in the worst of them."""
    results = {case: simulate(case, trials) for case in cases}
    for measure, (scope, column) in product(STATISTICS, scopes):
        rates = {
            case: float(np.array(result[measure])[column])
            for case, result in results.items()
            if measure in result
        }
        if not rates:
            continue
        again = {
            case: float(np.array(simulate(case, TRIALS_FACTOR * trials, seed=1)[measure])[column])
            for case in sorted(rates, key=rates.get)[-SETTINGS_RUN_AGAIN:]
        }
        worst = max(again, key=again.get)
        print(
            f"{measure}, {title}{scope}: {np.mean(list(rates.values())):.1%} over "
            f"{len(rates)} settings, and at worst {again[worst]:.1%} in {worst}",
            flush=True,
        )


def report_intervals(trials):
    cases = settings(DESIGNS, [(5,), (12,), (35,), (200,)])
    # With no range, nothing in a sample that lacks the far answer tells of it.
    unknowable = [case for case in cases if case.shape == "rare far" and not case.is_limited]
    report("missed", miss_rates, [case for case in cases if case not in unknowable], trials)
    report("missed with a rare far answer and no range", miss_rates, unknowable, trials)


def report_findings(trials):
    fixed, general = (" on these prompts", 0), (" on prompts like these", 1)
    cases = settings([(1, 1), (4, 1), (24, 1)], [(12, 12), (5, 200), (35, 200)])
    cases += settings([(8, 1)], [(12, 100, 6)], variations=[1])
    report("false findings", finding_rates, cases, trials, [fixed, general])
    cases = settings([(4, 1), (24, 1), (8, 6)], [(35, 35), (12, 200)], variations=[1])
    unpaired = partial(finding_rates, is_paired=False)
    report("false findings if wordings act unalike,", unpaired, cases, trials, [general])


def report_power(trials):
    for shape, labels in [("zipf", 5), ("zipf", 64), ("smooth", 101), ("skewed", 101)]:
        for wordings, samples in [(1, 200), (8, 35), (24, 35)]:
            case = Setting(shape, labels, variation=1, wordings=wordings, samples=samples)
            rates = finding_rates(case, 5 * trials, shift=PLANTED_SHIFT)
            found = ", ".join(
                f"{measure} {fixed:.0%} and {general:.0%}"
                for measure, (fixed, general) in rates.items()
            )
            print(f"found in each scope, {shape} {labels}, {wordings} x {samples}: {found}")


def main():
    """Run the parts named on the command line, or all of them."""
    parts = {"intervals": report_intervals, "findings": report_findings, "power": report_power}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--trials", type=int, default=60)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.trials)


if __name__ == "__main__":
    main()
