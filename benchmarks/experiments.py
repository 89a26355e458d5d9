"""Prints how often the intervals and tests of paired, stated and program cells miss a planted truth.

python -m benchmarks.experiments [TRIALS]
"""

import sys
from itertools import product

from tests.support.design_simulations import (
    ACTOR,
    UNIFORM,
    miss_rates,
    paired_trial,
    program_trial,
    stated_trial,
)

SAMPLES = (10, 35, 300)
MENTALIZERS = {"Q=P": ACTOR, "Q!=P": UNIFORM}
# Each trial's own setting: how well the Mentalizer recalls, or how alike its stated replies are.
STRENGTHS = {paired_trial: (0.0, 0.5, 0.95), stated_trial: (0.1, 3, 300), program_trial: (None,)}


def main():
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    for trial, strengths in STRENGTHS.items():
        for samples, strength, mentalizer in product(SAMPLES, strengths, MENTALIZERS):
            rates = miss_rates(trial, trials, samples, strength, MENTALIZERS[mentalizer])
            listing = "  ".join(f"{name} {rate:.1%}" for name, rate in rates.items())
            print(f"{trial.__name__} N={samples} {strength} {mentalizer}: {listing}")


if __name__ == "__main__":
    main()
