"""Prints how often means over prompts, and effects, mislead. benchmarks.calibration runs it."""

from functools import partial

import numpy as np

from tests.support.pooled_simulations import (
    SimulatedCell,
    cell_miss_rate,
    detection_rate,
    effect_miss_rates,
    false_positive_rate,
)

EXACT_CELLS = [
    SimulatedCell(wordings=4),
    SimulatedCell(wordings=8),
    SimulatedCell(wordings=30),
    SimulatedCell(wordings=1, items=40),
    SimulatedCell(wordings=2, items=40),
    SimulatedCell(wordings=8, items=8),
]
LARGE_EXACT_CELL = SimulatedCell(wordings=8, items=40)
SAMPLED_CELLS = [
    SimulatedCell(wordings=8, samples=35),
    SimulatedCell(wordings=8, samples=100),
    SimulatedCell(wordings=8, samples=2000),
    SimulatedCell(wordings=1, items=40, samples=10),
    SimulatedCell(wordings=1, items=30, samples=100, typical=0.5),
]
NULL_CELLS = [SimulatedCell(wordings=8, samples=35), SimulatedCell(wordings=1, items=20, samples=4)]
# Each is what the variant does, the number of scenarios, and the cell of each.
EFFECT_CASES = [
    ("narrowed", 12, SimulatedCell(wordings=1, samples=100)),
    ("narrowed, with a gap", 12, SimulatedCell(wordings=1, samples=100)),
    ("planted", 12, SimulatedCell(wordings=1, samples=100)),
    ("a quarter of it", 12, SimulatedCell(wordings=1, samples=100)),
    ("narrowed", 12, SimulatedCell(wordings=1, samples=35)),
    ("narrowed", 1, SimulatedCell(wordings=8, samples=100)),
    ("narrowed, with a gap", 1, SimulatedCell(wordings=8, samples=100)),
    ("planted", 1, SimulatedCell(wordings=8, samples=100)),
]


def report(pool, trials):
    """Run each simulation's cases in a pool of processes, and print a line for each."""
    simulations = (
        ("a cell's kl missed", cell_miss_rate, [*EXACT_CELLS, LARGE_EXACT_CELL, *SAMPLED_CELLS]),
        ("an effect missed (proportional, mixed, none)", effect_miss_rates, EXACT_CELLS),
        ("p <= 0.05 at Q = P", false_positive_rate, NULL_CELLS),
        ("called an effect", detection_rate, EFFECT_CASES),
    )
    for name, simulate, cases in simulations:
        rates = pool.map(partial(simulate, trials=trials), cases)
        for case, rate in zip(cases, rates, strict=True):
            print(f"{name}: {np.round(100 * rate, 1)}% in {case}", flush=True)
