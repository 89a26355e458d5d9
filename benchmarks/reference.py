"""Measures, by simulation, the error rates and the power of references and of many-player games.

python -m benchmarks.reference [known] [rounding] [files] [games] [--trials N]
"""

import argparse
import itertools

from benchmarks.calibration import MAX_FALSE_POSITIVE_RATE, MAX_MISS_RATE, report_rates
from tests.support.reference_simulation import (
    GameSetting,
    ReferenceSetting,
    simulate_game,
    simulate_reference,
)

WORDINGS_AND_SAMPLES = [(1, 12), (1, 35), (1, 200), (8, 12), (8, 35), (8, 200), (24, 12), (24, 200)]
# A coin of 70% lands heads 79% of the time, and a normal's mean moves by 0.3 standard deviations.
GAPS = {"coin": 0.5, "five": 0.5, "normal": 0.3}
MEASURES = ("kl", "overlap", "distance", "hit_rate")


def with_and_without_a_gap(references, **fields):
    """Return each reference at each size, with an Actor that follows it and one that does not."""
    return [
        ReferenceSetting(reference, *size, gap, **fields)
        for reference, size in itertools.product(references, WORDINGS_AND_SAMPLES)
        for gap in (0.0, GAPS[reference])
    ]


def report_references(settings, trials):
    """Print how often the verdicts and the intervals mislead, and how often a gap is found."""
    outcomes = {setting: simulate_reference(setting, trials) for setting in settings}
    for name in ("significant", "differs"):
        rates = {s: (counts[name], trials) for s, counts in outcomes.items() if not s.gap}
        report_rates(f"{name} with no gap", rates, MAX_FALSE_POSITIVE_RATE)
    for measure in MEASURES:
        rates = {
            setting: (counts[measure, "misses"], counts[measure, "intervals"])
            for setting, counts in outcomes.items()
        }
        report_rates(f"{measure} missed", rates, MAX_MISS_RATE)
    powers = {}
    for setting, counts in outcomes.items():
        if setting.gap and not setting.is_exact:
            power = f"{setting.wordings}x{setting.samples} {counts['significant'] / trials:.0%}"
            powers.setdefault((setting.reference, setting.file_size), []).append(power)
    for (reference, file_size), by_size in powers.items():
        source = f"a file of {file_size}" if file_size else "known"
        print(f"p <= 0.05 with a gap, {reference}, {source}: {', '.join(by_size)}", flush=True)


def report_known(trials):
    """Print the rates against known distributions."""
    report_references(with_and_without_a_gap(GAPS), trials)


def report_rounding(trials):
    """Print the rates for an Actor that draws from the normal reference, and rounds."""
    roundings = [(0,), (1,), (2,), (0, 1, 2), (0, *[2] * 19)]
    sizes = [(1, 12), (1, 200), (8, 35), (24, 200)]
    settings = [
        ReferenceSetting("normal", *size, decimals=decimals)
        for decimals, size in itertools.product(roundings, sizes)
    ]
    report_references(settings, trials)


def report_files(trials):
    """Print the rates against files of answers, for sampled and for exact Actors."""
    settings = with_and_without_a_gap(["coin"], file_size=40)
    settings += with_and_without_a_gap(["five", "normal"], file_size=300)
    for wordings, gap, size in itertools.product((1, 8), (0.0, 0.5), (40, 300)):
        settings.append(ReferenceSetting("five", wordings, 0, gap, file_size=size, is_exact=True))
    report_references(settings, trials)


def report_games(trials):
    """Print how often a payoff's interval misses, and how wide it is for the best Platonia share."""
    plays = [("platonia", 0.05), ("platonia", 0.2), ("volunteer", 0.3), ("threshold", 0.55)]
    settings = [
        GameSetting(game, wordings, samples, share, spread)
        for (game, share), (wordings, samples) in itertools.product(plays, WORDINGS_AND_SAMPLES)
        for spread in ((0.0, 0.7) if wordings > 1 else (0.0,))
    ]
    outcomes = {setting: simulate_game(setting, trials) for setting in settings}
    rates = {setting: (misses, trials) for setting, (misses, _) in outcomes.items()}
    report_rates("payoff missed", rates, MAX_MISS_RATE)
    widths = [
        f"{setting.wordings}x{setting.samples} {width:.4f}"
        for setting, (_, width) in outcomes.items()
        if setting.share == 0.05 and not setting.spread
    ]
    print(f"mean width at a payoff of 0.0189: {', '.join(widths)}")


def main():
    """Run the parts named on the command line, or all of them."""
    parts = {
        "known": report_known,
        "rounding": report_rounding,
        "files": report_files,
        "games": report_games,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        print(f"{name}:", flush=True)
        parts[name](arguments.trials)


if __name__ == "__main__":
    main()
