"""All of a store but its samples, as values that can be cut down, renumbered and saved elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
from msgspec.structs import replace

from storage import layout, schema
from storage.change import Change
from storage.layout import CellKey
from storage.lines import read_lines
from storage.reader import Store
from storage.runs import FailedAttempts, LeftWhole, RunRecord
from storage.schema import Catalog, Prompt, PromptKey, Prompts, StudyRecord
from storage.writer import Writer

Numbers = Mapping[CellKey, Mapping[PromptKey, int]]  # by cell, each prompt's new number

_OfAPrompt = TypeVar("_OfAPrompt", FailedAttempts, LeftWhole)


@dataclass
class Contents:
    catalog: Catalog
    prompts: Prompts
    runs: list[RunRecord]
    exact: pl.DataFrame
    lines: pl.DataFrame
    study: StudyRecord | None

    @classmethod
    def of(cls, store: Store) -> "Contents":
        catalog, prompts = store.records()
        exact, lines = pl.DataFrame(store.exact_scores()), read_lines(store.files)
        return cls(catalog, prompts, store.runs(), exact, lines, store.study())

    def renumbered(self, numbers: Numbers) -> "Contents":
        """With only the cells and prompts that `numbers` has. All spend stays."""
        cells = [record for record in self.catalog.cells if record.key in numbers]
        prompts = {
            cell: [
                renumbered_prompt(prompt, numbers[cell])
                for prompt in self.prompts[cell]
                if prompt.key in numbers[cell]
            ]
            for cell in (record.key for record in cells)
        }
        runs = [_renumbered_run(run, numbers) for run in self.runs]
        exact = _renumbered_rows(self.exact, numbers)
        # A line is kept under the number of the Actor's prompt.
        lines = _renumbered_rows(self.lines.with_columns(role=pl.lit("actor")), numbers).drop(
            "role"
        )
        return Contents(replace(self.catalog, cells=cells), prompts, runs, exact, lines, self.study)

    def save(self, writer: Writer) -> None:
        """Into a store that is new, or staged."""
        writer.save_prompts(self.prompts)
        for run in self.runs:
            writer.save_run(run)
        writer.save_exact(self.exact.select(schema.EXACT.names).to_arrow().cast(schema.EXACT))
        if len(self.lines):
            writer.save_lines(self.lines.select(schema.LINES.names).to_arrow().cast(schema.LINES))
        if self.study:
            writer.save_study(self.study)
        writer.save_catalog(self.catalog)

    def replace_those_of(self, writer: Writer, change: Change) -> None:
        files = writer.store.files
        self.catalog.changes += 1
        self.save(writer.within(change.staging))
        # Each run has one file again, whatever copies a sync client made.
        for folder, suffix in ((layout.LINES, ".parquet"), (layout.RUNS, ".json")):
            for path in files.list(folder, suffix):
                change.delete(path)
        change.delete(layout.EXACT)


def renumbered_prompt(prompt: Prompt, numbers: Mapping[PromptKey, int]) -> Prompt:
    """Return the prompt with its own new number and that of its parent."""
    parent = None if prompt.parent_key is None else numbers.get(prompt.parent_key)
    return replace(prompt, number=numbers[prompt.key], parent_prompt=parent)


def _renumbered_run(run: RunRecord, numbers: Numbers) -> RunRecord:
    """A cell that takes a dropped one's name must not inherit its failures."""

    def kept(entries: list[_OfAPrompt]) -> list[_OfAPrompt]:
        found = []
        for entry in entries:
            model, scenario, variant, role, old = entry.asked
            new = numbers.get(CellKey(model, scenario, variant), {}).get((role, old))
            if new is not None:
                found.append(replace(entry, asked=(model, scenario, variant, role, new)))
        return found

    return replace(
        run,
        failed=kept(run.failed),
        cuts=[replace(cut, whole=kept(cut.whole)) for cut in run.cuts],
        open_cuts=[replace(cut, whole=kept(cut.whole)) for cut in run.open_cuts],
        errors=[error for error in run.errors if error.cell in numbers],
        abandoned=[(cell, count) for cell, count in run.abandoned if cell in numbers],
    )


def _renumbered_rows(rows: pl.DataFrame, numbers: Numbers) -> pl.DataFrame:
    if rows.is_empty():
        return rows
    place = [*CellKey._fields, "role", "prompt"]
    pairs = [(*cell, *old, new) for cell, its in numbers.items() for old, new in its.items()]
    moves = pl.DataFrame(pairs, rows.select(*place, new="prompt").schema, orient="row")
    moved = rows.join(moves, place, maintain_order="left")
    return moved.with_columns(prompt="new").drop("new")
