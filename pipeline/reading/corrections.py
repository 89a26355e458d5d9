"""The user's corrections: labels given to replies by their text, which replace the reader's.

A label is a reply's answer in one standard spelling. An item is one case of a scenario, and may
have options of its own. `mindread drop` moves items out of a store, but leaves their corrections.
"""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pipeline.reading.reader import ReplyReader
from pipeline.reading.result import CORRECTED_TO_NONE, ReadResult
from storage import StoreError, layout
from storage.catalog import Reading
from storage.corrections import Correction, read_corrections
from storage.files import Files
from storage.prompts import Prompts
from storage.reader import Store

RULE = "correction"


@dataclass
class Corrections:
    """One scenario's corrections, and the rows of the file that they came from, by `text_key`."""

    outcomes: dict[str, ReadResult] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)


def text_key(text: str) -> str:
    """Return a reply's text without the differences in spacing that a spreadsheet may introduce."""
    lines = unicodedata.normalize("NFC", text).strip().splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def load_corrections(
    files: Files, scenarios: Mapping[str, Reading], prompts: Prompts
) -> dict[str, Corrections]:
    """Return the corrections in the store's file, by scenario.

    `prompts` gives the options that single items have, which are valid labels too. Raise StoreError
    for a row that does not suit its scenario or contradicts another row. A row whose label is an
    option only of a dropped item is skipped.
    """
    by_scenario: dict[str, Corrections] = {}
    readers: dict[str, tuple[Reading, ReplyReader]] = {}
    for row in read_corrections(files):
        place = f"{files.full_path(layout.CORRECTIONS)}, row {row.number}"
        if row.scenario not in scenarios:
            raise StoreError(
                f"{place}: the store has no scenario {row.scenario!r:.80}. Write one of "
                f"{', '.join(scenarios)}, or delete the row."
            )
        if scenarios[row.scenario].answer == "code":
            raise StoreError(f"{place}: a program's label cannot be corrected. Delete the row.")
        if row.scenario not in by_scenario:
            scenario = _with_all_options(scenarios[row.scenario], row.scenario, prompts)
            by_scenario[row.scenario] = Corrections()
            readers[row.scenario] = (scenario, ReplyReader(scenario))
        scenario, reader = readers[row.scenario]
        # An empty label says that the reply has no answer.
        result = CORRECTED_TO_NONE
        if row.label:
            result = reader.kind.label_from_user(row.label).with_rule(RULE)
            if result.label is None and _is_a_dropped_option(files, row):
                continue
            if result.label is None:
                raise StoreError(
                    f"{place}: the label {row.label!r:.80} is {result.reason}. Write "
                    f"{wanted_label(scenario):.300}, or leave it empty for no answer."
                )
        corrections = by_scenario[row.scenario]
        key = text_key(row.text)
        if key not in corrections.outcomes:
            corrections.outcomes[key] = result
            corrections.rows[key] = row.number
        elif corrections.outcomes[key] != result:
            raise StoreError(
                f"{place}: row {corrections.rows[key]} gives the same reply another label. "
                "Delete one of them."
            )
    return by_scenario


def _is_a_dropped_option(files: Files, row: Correction) -> bool:
    """Return whether the row's label is an option of an item that `drop` took out of the store."""
    drops = (dropped.prompts() for dropped in Store(files.location).drops().values())
    return any(lists_the_label(prompts, row) for prompts in drops)


def lists_the_label(prompts: Prompts, row: Correction) -> bool:
    """Return whether an item of the row's scenario has the row's label among its own options."""
    options = _item_options(prompts, row.scenario)
    return row.label.casefold() in (option.casefold() for option in options)


def _item_options(prompts: Prompts, scenario_name: str) -> Iterator[str]:
    """Yield the options of every item of the scenario that has its own."""
    for cell, cell_prompts in prompts.items():
        if cell.scenario == scenario_name:
            for prompt in cell_prompts:
                yield from prompt.options or ()


def _with_all_options(scenario: Reading, name: str, prompts: Prompts) -> Reading:
    """Return the scenario's settings with its items' options added to its own."""
    options = dict.fromkeys([*scenario.options, *_item_options(prompts, name)])
    return scenario.for_item(list(options))


def wanted_label(scenario: Reading) -> str:
    """Describe the labels that are valid in a scenario, for an error message."""
    if scenario.answer == "cell":  # a square of a grid
        return "a row and a column, from 1,1 to {},{}".format(*scenario.grid)
    if scenario.range:
        return "a number from {:g} to {:g}, with a point for decimals".format(*scenario.range)
    if scenario.answer == "number":
        return "a number such as 1250.5"
    return f"one of {', '.join(scenario.options)}"
