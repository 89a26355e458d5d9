"""How much of a stored study is run. What was dropped, or never asked for, is not drawn unasked."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from pipeline.study.stored import Stored
from storage.layout import CellKey
from storage.schema import Prompt, Question


class Extent:
    def __init__(self, stored: Stored, selected: Mapping[str, set[str]]) -> None:
        self._questions, self._selected = stored.questions, selected
        self._in_use = {name for cell in stored.questions for name in cell._asdict().items()}
        self._of_scenario: dict[str, set[Question]] = defaultdict(set)
        for cell, questions in stored.questions.items():
            self._of_scenario[cell.scenario] |= questions

    def of(self, cell: CellKey, prompts: list[Prompt]) -> list[Prompt]:
        """Those of its prompts that are wanted, numbered with no gap."""
        wanted = self._questions.get(cell) or self._of_scenario.get(cell.scenario)
        if wanted is None or all(prompt.question in wanted for prompt in prompts):
            return prompts
        numbers: dict[int, int] = {}
        return [
            replace(prompt, number=numbers.setdefault(prompt.number, len(numbers)))
            for prompt in prompts
            if prompt.question in wanted
        ]

    def has(self, cell: CellKey) -> bool:
        """One that the store lacks is asked for by all its names, or by each that has no cell."""
        if cell in self._questions:
            return True
        named = {kind for kind in CellKey._fields if f"{kind}s" in self._selected}
        new = {kind for kind, name in cell._asdict().items() if (kind, name) not in self._in_use}
        return len(named) == len(cell) or bool(new and new <= named)
