"""The user's corrections: labels given to replies by their text, which replace the reader's.

A label is a reply's answer in one standard spelling. An item is one case of a scenario, and may
have options of its own. `mindread drop` moves items out of a store, but leaves their corrections.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.reading.reader import ReplyReader
from pipeline.reading.result import CORRECTED_TO_NONE, ReadResult
from storage import StoreError, layout
from storage.catalog import JudgeRecord, Reading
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
    # By the name of a judge, those that replace its labels and not the reader's.
    by_judge: dict[str, "Corrections"] = field(default_factory=dict)

    def of_judgement(self, judge: str, texts: Iterable[str]) -> ReadResult | None:
        """Return the correction of a judge's label under the first of these texts that has one."""
        if judge not in self.by_judge:
            return None
        outcomes = self.by_judge[judge].outcomes
        return next((outcomes[key] for key in map(text_key, texts) if key in outcomes), None)

    def rename_judge(self, former: str, name: str) -> None:
        """Apply the rows that have a judge's former name, unless a row with its new name replaces them."""
        if former in self.by_judge:
            renamed = self.by_judge.setdefault(name, Corrections())
            renamed.outcomes = self.by_judge[former].outcomes | renamed.outcomes

    def add(self, row: Correction, result: ReadResult, place: str) -> None:
        """Add a row of the file. Raise StoreError at `place` if it contradicts an earlier one."""
        key = text_key(row.text)
        if key not in self.outcomes:
            self.outcomes[key] = result
            self.rows[key] = row.number
        elif self.outcomes[key] != result:
            raise StoreError(
                f"{place}: row {self.rows[key]} gives the same reply another label. "
                "Delete one of them."
            )


def text_key(text: str) -> str:
    """Return a reply's text without the differences in spacing that a spreadsheet may introduce."""
    lines = unicodedata.normalize("NFC", text).strip().splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def load_corrections(
    files: Files,
    scenarios: Mapping[str, Reading],
    prompts: Prompts,
    judges: Sequence[JudgeRecord] | None = None,
) -> dict[str, Corrections]:
    """Return the corrections in the store's file, by scenario.

    `prompts` gives the options that single items have, which are valid labels too. Raise StoreError
    for a row that does not suit its scenario or contradicts another row. A row whose label is an
    option only of a dropped item is skipped. So are the rows for judges, unless `judges` is given.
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
        if row.judge:
            if judges is not None:
                judge, result = _corrected_judgement(row, judges, place)
                by_judge = by_scenario.setdefault(row.scenario, Corrections()).by_judge
                by_judge.setdefault(judge, Corrections()).add(row, result, place)
            continue
        if scenarios[row.scenario].answer == "code":
            raise StoreError(f"{place}: a program's label cannot be corrected. Delete the row.")
        if row.scenario not in readers:
            scenario = _with_all_options(scenarios[row.scenario], row.scenario, prompts)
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
        by_scenario.setdefault(row.scenario, Corrections()).add(row, result, place)
    return by_scenario


def _corrected_judgement(
    row: Correction, judges: Sequence[JudgeRecord], place: str
) -> tuple[str, ReadResult]:
    """Return the name of the row's judge and the row's label, or raise StoreError at `place`."""
    judge = next((judge for judge in judges if judge.name.lower() == row.judge.lower()), None)
    if judge is None:
        names = ", ".join(judge.name for judge in judges)
        fix = f"Write one of {names}" if names else "Sweep a study that lists it"
        raise StoreError(
            f"{place}: the store has no judge {row.judge!r:.80}. {fix}, or leave `judge` empty to "
            "correct the reply's answer."
        )
    if not row.label:
        return judge.name, CORRECTED_TO_NONE
    result = ReplyReader(judge.reading).kind.label_from_user(row.label)
    if result.label is None:
        raise StoreError(
            f"{place}: the label {row.label!r:.80} is no option of the judge {judge.name}. Write "
            f"{wanted_label(judge.reading):.300}, or leave it empty for no answer."
        )
    return judge.name, result.with_rule(RULE)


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
