"""The labels that a user gives to replies by their text, checked against each scenario."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from pipeline.reading.outcome import CORRECTED_TO_NONE, Outcome
from pipeline.reading.reader import Reader
from storage import StoreError, layout
from storage.corrections import Correction, read_corrections
from storage.files import Files
from storage.reader import Store
from storage.schema import Prompts, Reading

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


def load_corrections(
    files: Files, scenarios: Mapping[str, Reading], prompts: Prompts
) -> dict[str, Corrections]:
    """By scenario."""
    found: dict[str, Corrections] = {}
    readers: dict[str, tuple[Reading, Reader]] = {}
    for row in read_corrections(files):
        place = f"{files.show(layout.CORRECTIONS)}, row {row.number}"
        if row.scenario not in scenarios:
            raise StoreError(
                f"{place}: the store has no scenario {row.scenario!r:.80}. Write one of "
                f"{', '.join(scenarios)}, or delete the row."
            )
        if scenarios[row.scenario].answer == "code":
            raise StoreError(f"{place}: a program's label cannot be corrected. Delete the row.")
        if row.scenario not in found:
            scenario = _with_all_options(scenarios[row.scenario], row.scenario, prompts)
            found[row.scenario] = Corrections()
            readers[row.scenario] = (scenario, Reader(scenario))
        scenario, reader = readers[row.scenario]
        outcome = CORRECTED_TO_NONE
        if row.label:
            outcome = reader.kind.given(row.label).by(RULE)
            if outcome.label is None and _is_a_dropped_option(files, row):
                continue
            if outcome.label is None:
                raise StoreError(
                    f"{place}: the label {row.label!r:.80} is {outcome.reason}. Write "
                    f"{wanted_label(scenario):.300}, or leave it empty for no answer."
                )
        corrections, key = found[row.scenario], text_key(row.text)
        if corrections.outcomes.setdefault(key, outcome) != outcome:
            raise StoreError(
                f"{place}: row {corrections.rows[key]} gives the same reply another label. "
                "Delete one of them."
            )
        corrections.rows.setdefault(key, row.number)
    return found


def _is_a_dropped_option(files: Files, row: Correction) -> bool:
    drops = (dropped.prompts() for dropped in Store(files.location).drops().values())
    return any(lists_the_label(prompts, row) for prompts in drops)


def lists_the_label(prompts: Prompts, row: Correction) -> bool:
    """Whether an item of its scenario has it among its own options."""
    own = (
        prompt for cell, its in prompts.items() if cell.scenario == row.scenario for prompt in its
    )
    return any(row.label.casefold() in map(str.casefold, prompt.options or ()) for prompt in own)


def _with_all_options(scenario: Reading, name: str, prompts: Prompts) -> Reading:
    its_prompts = (
        prompt for cell, own in prompts.items() if cell.scenario == name for prompt in own
    )
    of_items = (option for prompt in its_prompts for option in prompt.options or ())
    return scenario.for_item(list(dict.fromkeys([*scenario.options, *of_items])))


def wanted_label(scenario: Reading) -> str:
    if scenario.answer == "cell":
        return "a row and a column, from 1,1 to {},{}".format(*scenario.grid)
    if scenario.range:
        return "a number from {:g} to {:g}, with a point for decimals".format(*scenario.range)
    if scenario.answer == "number":
        return "a number such as 1250.5"
    return f"one of {', '.join(scenario.options)}"
