"""All the answers that a scenario allows, where they are few enough to score one by one."""

from pipeline.reading.choices import merged_options
from storage.schema import Reading

MOST_LISTED = 1001  # the whole numbers from 0 to 1,000


def listed_answers(scenario: Reading) -> dict[str, str]:
    """Each one's label. Empty if there is no list."""
    if scenario.answer == "choice":
        return merged_options(scenario)
    answers: list[str] = []
    rows, columns = scenario.grid
    if scenario.answer == "cell" and rows * columns <= MOST_LISTED:
        answers = [f"{r + 1},{c + 1}" for r in range(rows) for c in range(columns)]
    if scenario.answer == "number" and scenario.range:
        low, high = scenario.range
        # From 0 to 1, say, it is surely not whole numbers that are asked for.
        if float(low).is_integer() and float(high).is_integer() and 1 < high - low < MOST_LISTED:
            answers = [str(number) for number in range(int(low), int(high) + 1)]
    return {answer: answer for answer in answers}
