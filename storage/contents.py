"""Everything in a store but its samples, held in memory for a merge, a drop or a restore.

Those operations keep some of the prompts, give them new numbers, and save the result. A prompt's
number identifies it within its cell and role, and every other record refers to it by that number.
A cell is a model in a scenario under a variant. A run is one sweep, or one batch at a provider.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
from msgspec.structs import replace

from storage import layout, schema
from storage.catalog import Catalog, StudyRecord
from storage.completions import read_completions
from storage.layout import CellKey
from storage.prompts import Prompt, PromptKey, Prompts
from storage.reader import Store
from storage.runs import ExemptPrompt, FailedAttempts, RunRecord
from storage.transaction import Transaction
from storage.writer import Writer

Renumbering = Mapping[CellKey, Mapping[PromptKey, int]]  # by cell, each prompt's new number

_PromptRecord = TypeVar("_PromptRecord", FailedAttempts, ExemptPrompt)


@dataclass
class Contents:
    """A store's records, exact scores and scored completions."""

    catalog: Catalog
    prompts: Prompts
    runs: list[RunRecord]
    exact: pl.DataFrame  # each option's probability, as read from the model
    completions: pl.DataFrame  # the Actor's, each scored under both roles' prompts
    study: StudyRecord | None

    @classmethod
    def of(cls, store: Store) -> "Contents":
        catalog, prompts = store.records()
        exact = pl.DataFrame(store.exact_scores())
        completions = read_completions(store.files)
        return cls(catalog, prompts, store.runs(), exact, completions, store.study())

    def renumbered(self, numbers: Renumbering) -> "Contents":
        """Return only the cells and prompts in `numbers`, with their new numbers. All spend stays."""
        cells = [record for record in self.catalog.cells if record.key in numbers]
        prompts: Prompts = {}
        for record in cells:
            cell_numbers = numbers[record.key]
            kept = [prompt for prompt in self.prompts[record.key] if prompt.key in cell_numbers]
            prompts[record.key] = [renumbered_prompt(prompt, cell_numbers) for prompt in kept]
        # A scored completion is stored under the number of the Actor's prompt.
        completions = self.completions.with_columns(role=pl.lit("actor"))
        return Contents(
            catalog=replace(self.catalog, cells=cells),
            prompts=prompts,
            runs=[_renumbered_run(run, numbers) for run in self.runs],
            exact=_renumbered_rows(self.exact, numbers),
            completions=_renumbered_rows(completions, numbers).drop("role"),
            study=self.study,
        )

    def save(self, writer: Writer) -> None:
        """Write everything to a store that is new, or to a transaction's staging folder."""
        writer.save_prompts(self.prompts)
        for run in self.runs:
            writer.save_run(run)
        writer.save_exact(self.exact.select(schema.EXACT.names).to_arrow().cast(schema.EXACT))
        if len(self.completions):
            writer.save_completions(
                self.completions.select(schema.LINES.names).to_arrow().cast(schema.LINES)
            )
        if self.study:
            writer.save_study(self.study)
        writer.save_catalog(self.catalog)

    def replace_in_store(self, writer: Writer, transaction: Transaction) -> None:
        """Make these the contents of the writer's store, once the transaction commits.

        This also counts one more change in `self.catalog`, so that readers notice it.
        """
        self.catalog.changes += 1
        self.save(writer.within(transaction.staging))
        # A path that was just staged is not deleted. So this leaves one file for each run, whatever
        # copies a file-syncing program made.
        for folder, suffix in ((layout.LINES, ".parquet"), (layout.RUNS, ".json")):
            for path in writer.store.files.list(folder, suffix):
                transaction.delete(path)
        transaction.delete(layout.EXACT)


def renumbered_prompt(prompt: Prompt, numbers: Mapping[PromptKey, int]) -> Prompt:
    """Return the prompt with its new number, and that of its parent, whose replies it quotes."""
    parent = None if prompt.parent_key is None else numbers.get(prompt.parent_key)
    return replace(prompt, number=numbers[prompt.key], parent_prompt=parent)


def _renumbered_run(run: RunRecord, numbers: Renumbering) -> RunRecord:
    """Return the run with its prompts renumbered, and with no mention of those that are gone.

    Otherwise a cell that later takes a dropped cell's name would inherit its failures.
    """

    def renumber(records: list[_PromptRecord]) -> list[_PromptRecord]:
        kept = []
        for record in records:
            model, scenario, variant, role, old = record.prompt_key
            new = numbers.get(CellKey(model, scenario, variant), {}).get((role, old))
            if new is not None:
                kept.append(replace(record, prompt_key=(model, scenario, variant, role, new)))
        return kept

    return replace(
        run,
        failed=renumber(run.failed),
        # A censored range is replies that do not count. It names the prompts that it exempts.
        censored=[replace(censored, exempt=renumber(censored.exempt)) for censored in run.censored],
        censored_if_killed=[
            replace(censored, exempt=renumber(censored.exempt))
            for censored in run.censored_if_killed
        ],
        errors=[error for error in run.errors if error.cell in numbers],
        abandoned=[(cell, count) for cell, count in run.abandoned if cell in numbers],
    )


def _renumbered_rows(rows: pl.DataFrame, numbers: Renumbering) -> pl.DataFrame:
    """Return the rows whose prompts are in `numbers`, with the new number in `prompt`."""
    if rows.is_empty():
        return rows
    key_columns = [*CellKey._fields, "role", "prompt"]
    mapping_rows = []
    for cell, cell_numbers in numbers.items():
        for (role, old), new in cell_numbers.items():
            mapping_rows.append((*cell, role, old, new))
    mapping_schema = rows.select(*key_columns, new="prompt").schema
    mapping = pl.DataFrame(mapping_rows, mapping_schema, orient="row")
    joined = rows.join(mapping, key_columns, maintain_order="left")
    return joined.with_columns(prompt="new").drop("new")
