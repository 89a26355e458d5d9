"""The study keys that set a study's size, and the round numbers that are suggested for them.

A draw is a sample of each role, or a "line": one completion that is scored by its likelihood.
"""

from collections.abc import Iterator
from itertools import count

from pipeline.analysis.statistics.comparison import Shortage

WORDINGS = "wordings"
SAMPLES = "samples"
LINES = "lines"

ROUND_WORDINGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 150, 250, 500, 1000)
_ROUND_DRAWS = (4, 5, 6, 8, 10, 12, 16, 20, 25, 30)  # and these times 10, 100 and so on


def round_draws() -> Iterator[int]:
    """Yield round numbers of draws in rising order, without end."""
    for power in count():
        yield from (draws * 10**power for draws in _ROUND_DRAWS)


def round_up(number: float, key: str) -> int:
    """Return the first round number of wordings, or of anything else, that is at least this one."""
    if key == WORDINGS and number <= ROUND_WORDINGS[-1]:
        return next(wordings for wordings in ROUND_WORDINGS if wordings >= number)
    return next(draws for draws in round_draws() if draws >= number)


def in_plain_words(shortage: Shortage) -> str:
    """Say how much more a row needs, where no study key would draw it, as for imported replies."""
    wanted = round_up(shortage.growth * shortage.now, shortage.needs)
    nouns = {SAMPLES: "samples per role and prompt", LINES: "completions"}
    noun = nouns.get(shortage.needs, shortage.needs)
    return f"{shortage.problem}; try about {wanted:,} {noun} (now {shortage.now:,})"
