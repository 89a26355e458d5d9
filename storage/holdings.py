"""How much a store holds for each prompt, of any kind."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from storage.layout import CellKey
from storage.lines import read_lines
from storage.reader import Store
from storage.runs import held_in_batches
from storage.schema import PromptKey


@dataclass
class Holdings:
    # Samples, those that open batches will bring, exact scores and lines.
    results: dict[CellKey, Counter[PromptKey]] = field(default_factory=lambda: defaultdict(Counter))
    failures: dict[CellKey, set[PromptKey]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def of(cls, store: Store) -> "Holdings":
        holdings, runs, samples = cls(), store.runs(), store.samples()
        for cell in samples.cells():
            holdings.results[cell] = samples.counts(cell)
        for (*names, role, number), orders in held_in_batches(runs).items():
            holdings.results[CellKey(*names)][role, number] += sum(map(len, orders))
        columns = [*CellKey._fields, "role", "prompt"]
        lines = read_lines(store.files, []).with_columns(role=pl.lit("actor"))
        for scores in (pl.DataFrame(store.exact_scores()), lines):
            for *names, role, number in scores.select(columns).unique().iter_rows():
                holdings.results[CellKey(*names)][role, number] += 1
        for *names, role, number in (failed.asked for run in runs for failed in run.failed):
            holdings.failures[CellKey(*names)].add((role, number))
        return holdings

    def has_any(self, cell: CellKey, prompt: PromptKey) -> bool:
        return self.results[cell][prompt] > 0 or prompt in self.failures[cell]
