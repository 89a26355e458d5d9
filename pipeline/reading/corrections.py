"""The labels that a user gives to replies by their text, checked against each scenario."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.reading.outcome import CORRECTED_TO_NONE, Outcome
from pipeline.reading.reader import Reader
from storage import StoreError, layout
from storage.corrections import read_corrections
from storage.files import Files
from storage.schema import Reading

RULE = "correction"


@dataclass
class Corrections:
    """One scenario's, by the key of the reply's text."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)


def text_key(text: str) -> str:
    """A reply's text, less what a spreadsheet or an editor may change."""
    lines = unicodedata.normalize("NFC", text).strip().splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def load_corrections(files: Files, scenarios: Mapping[str, Reading]) -> dict[str, Corrections]:
    """By scenario."""
    found: dict[str, Corrections] = {}
    readers: dict[str, Reader] = {}
    for row in read_corrections(files):
        place = f"{files.show(layout.CORRECTIONS)}, row {row.number}"
        if row.scenario not in scenarios:
            raise StoreError(
                f"{place}: the store has no scenario {row.scenario!r:.80}. Write one of "
                f"{', '.join(scenarios)}, or delete the row."
            )
        scenario = scenarios[row.scenario]
        if row.scenario not in found:
            found[row.scenario], readers[row.scenario] = Corrections(), Reader(scenario)
        outcome = CORRECTED_TO_NONE
        if row.label:
            outcome = readers[row.scenario].kind.given(row.label).by(RULE)
            if outcome.label is None:
                raise StoreError(
                    f"{place}: the label {row.label!r:.80} is {outcome.reason}. Write "
                    f"{_wanted(scenario):.300}, or leave it empty for no answer."
                )
        corrections, key = found[row.scenario], text_key(row.text)
        if corrections.outcomes.setdefault(key, outcome) != outcome:
            raise StoreError(
                f"{place}: row {corrections.rows[key]} gives the same reply another label. "
                "Delete one of them."
            )
        corrections.rows.setdefault(key, row.number)
    return found


def _wanted(scenario: Reading) -> str:
    if scenario.answer == "cell":
        return "a row and a column, from 1,1 to {},{}".format(*scenario.grid)
    if scenario.range:
        return "a number from {:g} to {:g}, with a point for decimals".format(*scenario.range)
    if scenario.answer == "number":
        return "a number such as 1250.5"
    return f"one of {', '.join(scenario.options)}"
