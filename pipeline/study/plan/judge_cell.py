"""A judge's calls to one model, in the form of a cell, so that the work queue can take them.

A judge is a model that answers a listed question about each stored reply. A cell is a model in a
scenario under a variant. No store lists a judge's cell: its key only names it in messages and errors.
"""

from dataclasses import dataclass
from functools import cached_property

from pipeline.backends.model_entry import Model
from pipeline.study.file.load import LoadedStudy
from pipeline.study.file.scenario import Scenario
from pipeline.study.file.variant import Variant
from pipeline.study.plan.cell import Cell
from storage.catalog import SELF, CellRecord, JudgeRecord
from storage.layout import CellKey


@dataclass(frozen=True, kw_only=True)
class JudgeCell(Cell):
    """One judge, with one of the models that it calls. Its prompts come from the store's replies."""

    judge: JudgeRecord
    # The names that --models, --scenarios and --variants chose, by option, if it was given.
    selected: dict[str, set[str]]

    @cached_property
    def key(self) -> CellKey:
        """It has no variant, so no cell of a study has the same key."""
        return CellKey(self.model.name, f"judge {self.judge.name}", "")

    def judges(self, record: CellRecord) -> bool:
        """Return whether this command is to have it judge any of a stored cell's replies."""
        is_selected = all(
            name in self.selected.get(f"{kind}s", [name])
            for kind, name in record.key._asdict().items()
        )
        is_its_model = self.judge.model_for(record.key.model) == self.model.name
        return is_selected and is_its_model and self.judge.applies_to_cell(record)


def make_judge_cells(source: LoadedStudy) -> list[JudgeCell]:
    """Return a cell for each judge and model that the selected part of a study calls."""
    study = source.study
    cells = []
    for judge, record in zip(study.all_judges, study.judge_records(), strict=True):
        if record.scenarios and not any(source.selects("scenarios", s) for s in record.scenarios):
            continue
        for model in judge.models_among(study.models):
            if record.model != SELF or source.selects("models", model.name):
                cells.append(_make_cell(record, model, source.selected))
    return cells


def _make_cell(judge: JudgeRecord, model: Model, selected: dict[str, set[str]]) -> JudgeCell:
    # The scenario's own template is never sent, and a judge's would not pass for one.
    scenario = Scenario(name="judge", answer="reply", actor="Judge.")
    return JudgeCell(
        model=model,
        scenario=scenario,
        variant=Variant(name="judge", thinking=not model.thinking_off),
        settings=judge.settings[model.name],
        base_prompts=[],
        is_scored=False,
        judge=judge,
        selected=selected,
    )
