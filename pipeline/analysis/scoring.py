"""Scoring a store's cells, each by every method that it has. Analysis and stopping both use it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from pipeline.analysis import likelihood
from pipeline.analysis.cells import CellResult, exact_result, sampled_result
from pipeline.analysis.conditions import sampled_condition
from pipeline.analysis.labels.counts import CellCounts, Lent, count_cell
from pipeline.analysis.labels.failures import Failures, Unlabelled
from pipeline.analysis.labels.table import make_labels
from pipeline.analysis.scorers import Scorer, scorer_for
from pipeline.reading.answers import OwnReader
from pipeline.reading.corrections import Corrections
from pipeline.study.current import View
from storage.layout import CellKey
from storage.lines import read_lines
from storage.runs import RunRecord
from storage.schema import CellRecord, Prompt


class ScoredCell(NamedTuple):
    counts: CellCounts
    counted: CellResult  # from its samples
    exact: CellResult | None
    by_lines: CellResult | None
    lines: pl.DataFrame | None  # with their labels

    @property
    def results(self) -> list[CellResult]:
        scored = [result for result in (self.exact, self.by_lines) if result]
        record = self.counted.record
        is_sampled = record.samples or self.counts.replies.total() or not scored
        return [self.counted, *scored] if is_sampled else scored


class Scoring:
    def __init__(
        self,
        view: View,
        runs: list[RunRecord],
        wanted: Iterable[CellRecord],
        smoothing: float,
        readers: Mapping[str, OwnReader],
    ) -> None:
        """It labels the replies of the `wanted` cells, and of those whose Actor they use."""
        store, catalog = view.store, view.catalog
        self._catalog = catalog
        self._prompts = view.prompts
        self._smoothing = smoothing
        self._readers = readers
        self._records = {record.key: record for record in catalog.cells}
        needed = {key for record in wanted for key in (record.key, record.actor_from)}
        records = [record for record in catalog.cells if record.key in needed]
        self.corrections = view.corrections
        self.labels = make_labels(view, records, readers)
        self._failures = Failures(runs)
        self._exact = pl.DataFrame(store.exact_scores()).partition_by(CellKey._fields, as_dict=True)
        self._lines = read_lines(store.files).partition_by(CellKey._fields, as_dict=True)

    def score(self, record: CellRecord) -> ScoredCell:
        scorer = scorer_for(self._catalog.scenarios[record.key.scenario], record, self._smoothing)
        counts = self._counts(record)
        counted = sampled_result(record, scorer, counts)
        exact = self._exact_result(record, scorer, counts)
        for result in filter(None, (counted, exact)):
            result.served_model = ", ".join(sorted(counts.served)[:5]) or None
        lines, by_lines = self._labelled_lines(record, scorer), None
        if lines is not None:
            planned = sum(prompt.is_wanted for prompt in counts.prompts)
            by_lines = likelihood.likelihood_result(record, scorer, lines, planned)
        replies = counts.replies.total()
        counted.condition = sampled_condition(record, counts.reasoned, replies)
        for result in filter(None, (counted, exact, by_lines)):
            result.sampled_under = counted.condition if replies else None
        return ScoredCell(counts, counted, exact, by_lines, lines)

    def _counts(self, record: CellRecord) -> CellCounts:
        prompts = self._prompts[record.key]
        failures = list(self._failures.unlabelled(record, prompts, self.labels))
        if (lender := self._lender(record)) is None:
            return count_cell(self.labels, record, prompts, failures)
        lent = self._lent_prompts(record, lender)
        numbers = {theirs.number: own.number for own, theirs in lent}
        failures += (
            Unlabelled(role, numbers[number], reason, count)
            for role, number, reason, count in self._failures.unlabelled(
                lender, [theirs for _, theirs in lent], self.labels
            )
        )
        return count_cell(self.labels, record, prompts, failures, Lent(lender.key, numbers))

    def _exact_result(
        self, record: CellRecord, scorer: Scorer, counts: CellCounts
    ) -> CellResult | None:
        if (scores := self._exact.get(record.key)) is None:
            return None
        prompts = [prompt for prompt in self._prompts[record.key] if record.draws(prompt.role)]
        if (lender := self._lender(record)) and lender.key in self._exact:
            prompts += (
                replace(theirs, item=own.item, wording=own.wording)
                for own, theirs in self._lent_prompts(record, lender)
            )
            scores = pl.concat([scores, self._exact[lender.key].filter(role="actor")])
        return exact_result(record, scorer, prompts, counts, scores)

    def _lent_prompts(self, record: CellRecord, lender: CellRecord) -> list[tuple[Prompt, Prompt]]:
        """Pair each Actor's prompt that a `target` cell recorded with the same one of its lender."""
        actors = (prompt for prompt in self._prompts[lender.key] if prompt.role == "actor")
        theirs = {(prompt.question_id, prompt.content): prompt for prompt in actors}
        return [
            (prompt, theirs[key])
            for prompt in self._prompts[record.key]
            if prompt.role == "actor" and (key := (prompt.question_id, prompt.content)) in theirs
        ]

    def _labelled_lines(self, record: CellRecord, scorer: Scorer) -> pl.DataFrame | None:
        key = record.key
        if key not in self._lines or not len(
            lines := likelihood.current_lines(self._lines[key], self._prompts[key])
        ):
            return None
        corrected = self.corrections.get(key.scenario, Corrections()).outcomes
        return likelihood.with_labels(
            lines, scorer, record, self._readers.get(key.scenario), corrected
        )

    def _lender(self, record: CellRecord) -> CellRecord | None:
        """Return the cell that draws its Actor, unless that has since taken other settings."""
        lender = self._records.get(record.actor_from) if record.actor_from else None
        return lender if lender and _actor_settings(lender) == _actor_settings(record) else None


def _actor_settings(record: CellRecord) -> tuple[object, ...]:
    """Return what a cell's variant decides about its Actor, besides the prompt."""
    return record.variant_sampling, record.thinking_off, record.settings.prefill
