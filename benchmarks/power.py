"""Sets the power that `mindread plan --detect` predicts against the power in simulations.

python -m benchmarks.power [SETTING ...] [--trials N] [--stores N] [--processes N]

A SETTING is the start of a name below. Each line gives how often the finding said yes, and what was
predicted: from the defaults, and from many stores and pilots. For those it gives the median, and the
share of single predictions that are within 10 points of the simulated power.
"""

import argparse
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.analysis.planning.variance import DEFAULTS, PILOT, STORE
from pipeline.analysis.statistics.power import Size
from tests.support.power_simulations import (
    EXACT,
    FIVE_OPTIONS,
    FORTY_LABELS,
    GAME,
    SIXTY_FOUR_LABELS,
    Setting,
    predicted_power,
    predictions,
    simulated_power,
    true_effect,
)

TOLERANCE = 0.1
PILOT_SIZE = Size(8, 16)


class Case(NamedTuple):
    """A study of some size, which tops up a smaller store. It is predicted from that store."""

    setting: Setting
    size: Size
    stored: Size


def topped_up(setting, *sizes, stored=(8, 35)):
    return [Case(setting, Size(*size), Size(*stored)) for size in sizes]


CASES = [
    *topped_up(FIVE_OPTIONS, (8, 35), (24, 12), (24, 35), (16, 100)),
    *topped_up(FORTY_LABELS, (8, 35), (24, 12), (16, 50)),
    *topped_up(SIXTY_FOUR_LABELS, (24, 35), (16, 100)),
    *topped_up(GAME, (8, 35), (24, 12), (24, 35)),
    *topped_up(EXACT, (8, 0), (12, 0), (24, 0), stored=(8, 0)),
    *topped_up(Setting("likelihood", answer="text", method="likelihood"), (12, 35), (24, 12)),
    *topped_up(Setting("stated", method="stated"), (16, 20), stored=(8, 20)),
    *topped_up(Setting("items, 20", items=20), (1, 50), stored=(1, 20)),
    *topped_up(Setting("items, 8, in wordings", items=8), (6, 20), stored=(4, 12)),
    *topped_up(replace(GAME, name="a game among 6 tests", idle_variants=5), (24, 35)),
    *topped_up(Setting("pooled, 2 models by 2 scenarios", models=2, scenarios=2), (8, 35)),
    # The defaults were not made for these two.
    *topped_up(replace(FORTY_LABELS, name="fixed answers, a fifth", fixed_share=0.2), (24, 35)),
    *topped_up(Setting("peaked, 5 options", concentration=0.1, better_weight=0.35), (16, 20)),
]


def run_case(case, trials, stores):
    """Return, by what is predicted from, the simulated power and the predictions."""
    setting, size, stored = case
    fresh = topped = simulated_power(setting, size, trials)
    if stored.draws > size.draws:  # the store's prompts keep their samples, which adds power
        topped = simulated_power(setting, size, trials, stored)
    pilot_size = Size(min(PILOT_SIZE.wordings, size.wordings), PILOT_SIZE.draws * bool(size.draws))
    # With one side in the store, only that side keeps its samples.
    one_side = predictions(setting, size, stored, stores, has_both_sides=False)
    return {
        STORE: (topped, predictions(setting, size, stored, stores)),
        "one side": ((topped + fresh) / 2, one_side),
        PILOT: (fresh, predictions(setting, size, pilot_size, stores, source=PILOT)),
        DEFAULTS: (fresh, np.array([predicted_power(setting, size)])),
    }


def main():
    """Run the cases that are named on the command line, or all, and print a line for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING")
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--stores", type=int, default=30)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    cases = [
        case for case in CASES if case.setting.name.startswith(tuple(arguments.settings or [""]))
    ]
    run = partial(run_case, trials=arguments.trials, stores=arguments.stores)

    errors = defaultdict(list)
    # Polars deadlocks in a forked process.
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        for (setting, size, stored), outcome in zip(cases, pool.map(run, cases), strict=True):
            parts = []
            for source, (simulated, predicted) in outcome.items():
                errors[source].append(predicted - simulated)
                within = np.mean(np.abs(predicted - simulated) <= TOLERANCE)
                parts.append(
                    f"{source} {np.median(predicted):.0%} for {simulated:.0%} ({within:.0%})"
                )
            sizes = f"{size.wordings}x{size.draws} from {stored.wordings}x{stored.draws}"
            print(
                f"{setting}, D {true_effect(setting):.3f}, {sizes}: {'; '.join(parts)}", flush=True
            )

    for source, by_case in errors.items():
        medians = np.array([np.median(case_errors) for case_errors in by_case])
        singles = np.abs(np.concatenate(by_case))
        print(
            f"From {source}: the median prediction is within 10 points in "
            f"{np.sum(np.abs(medians) <= TOLERANCE)} of {len(medians)} cases, is off by "
            f"{100 * np.abs(medians).mean():.1f} on average, and ranges from "
            f"{100 * medians.min():+.0f} to {100 * medians.max():+.0f}. "
            f"{np.mean(singles <= TOLERANCE):.0%} of single predictions are within 10 points."
        )


if __name__ == "__main__":
    main()
