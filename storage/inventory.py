"""A count of what a store holds for each prompt, which tells whether the prompt may be replaced."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import polars as pl

from storage.completions import read_completions
from storage.layout import CellKey
from storage.prompts import PromptKey
from storage.reader import Store
from storage.runs import held_in_batches


@dataclass
class Inventory:
    """The number of results that each prompt has, and the prompts that have failed calls.

    Each sample counts as a result, whether it is stored or ordered in a provider's batch that is
    still open. A prompt's exact scores (its options' probabilities) count as one result together,
    as do its scored completions (those of the likelihood method).
    """

    results: dict[CellKey, Counter[PromptKey]] = field(default_factory=lambda: defaultdict(Counter))
    failures: dict[CellKey, set[PromptKey]] = field(default_factory=lambda: defaultdict(set))

    @classmethod
    def of(cls, store: Store) -> "Inventory":
        inventory = cls()
        runs = store.runs()
        samples = store.samples()
        for cell in samples.cells():
            inventory.results[cell] = samples.counts(cell)
        for (*names, role, number), ranges in held_in_batches(runs).items():
            inventory.results[CellKey(*names)][role, number] += sum(map(len, ranges))

        # A scored completion is stored under the number of the Actor's prompt.
        completions = read_completions(store.files, []).with_columns(role=pl.lit("actor"))
        for scores in (pl.DataFrame(store.exact_scores()), completions):
            scored_prompts = scores.select(*CellKey._fields, "role", "prompt").unique()
            for *names, role, number in scored_prompts.iter_rows():
                inventory.results[CellKey(*names)][role, number] += 1

        for run in runs:
            for attempts in run.failed:
                *names, role, number = attempts.prompt_key
                inventory.failures[CellKey(*names)].add((role, number))
        return inventory

    def has_any(self, cell: CellKey, prompt: PromptKey) -> bool:
        """Return whether the prompt has a result or a failed call."""
        return self.results[cell][prompt] > 0 or prompt in self.failures[cell]
