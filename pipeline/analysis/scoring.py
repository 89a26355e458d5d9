"""Scoring a store's cells, each by every method that it has. Analysis and stopping both use it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

from pipeline.analysis import likelihood
from pipeline.analysis.cells import CellResult, exact_result, sampled_result
from pipeline.analysis.counts import CellCounts, Lent, count_cell
from pipeline.analysis.failures import Failures, Unlabelled
from pipeline.analysis.labels import make_labels
from pipeline.analysis.scorers import Scorer, scorer_for
from pipeline.reading.answers import OwnReader
from pipeline.reading.corrections import Corrections, load_corrections
from storage.layout import CellKey
from storage.lines import read_lines
from storage.reader import Store
from storage.runs import RunRecord
from storage.samples import Samples
from storage.schema import Catalog, CellRecord, Prompts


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
        store: Store,
        samples: Samples,
        catalog: Catalog,
        prompts: Prompts,
        runs: list[RunRecord],
        wanted: Iterable[CellRecord],
        smoothing: float,
        readers: Mapping[str, OwnReader],
    ) -> None:
        """It labels the replies of the `wanted` cells, and of those whose Actor they use."""
        self._catalog = catalog
        self._prompts = prompts
        self._smoothing = smoothing
        self._readers = readers
        self._records = {record.key: record for record in catalog.cells}
        needed = {key for record in wanted for key in (record.key, record.actor_from)}
        records = [record for record in catalog.cells if record.key in needed]
        self.corrections = load_corrections(store.files, catalog.scenarios, prompts)
        self.labels = make_labels(
            store, samples, catalog, prompts, records, readers, self.corrections
        )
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
        if (lines := self._labelled_lines(record, scorer)) is None:
            return ScoredCell(counts, counted, exact, None, None)
        planned = sum(not prompt.is_retired for prompt in counts.prompts)
        return ScoredCell(
            counts,
            counted,
            exact,
            likelihood.likelihood_result(record, scorer, lines, planned),
            lines,
        )

    def _counts(self, record: CellRecord) -> CellCounts:
        prompts = self._prompts[record.key]
        failures = list(self._failures.unlabelled(record, self.labels))
        if (lender := self._lender(record)) is None:
            return count_cell(self.labels, record.key, prompts, failures)
        own = {(prompt.question, prompt.rotation): prompt.number for prompt in prompts}
        numbers = {
            p.number: own[place]
            for p in self._prompts[lender.key]
            if (place := (p.question, p.rotation)) in own
        }
        failures += (
            Unlabelled(role, numbers[number], reason, count)
            for role, number, reason, count in self._failures.unlabelled(lender, self.labels)
            if role == "actor" and number in numbers
        )
        return count_cell(self.labels, record.key, prompts, failures, Lent(lender.key, numbers))

    def _exact_result(
        self, record: CellRecord, scorer: Scorer, counts: CellCounts
    ) -> CellResult | None:
        if (scores := self._exact.get(record.key)) is None:
            return None
        prompts = [prompt for prompt in self._prompts[record.key] if record.draws(prompt.role)]
        if (lender := self._lender(record)) and lender.key in self._exact:
            prompts += (prompt for prompt in self._prompts[lender.key] if prompt.role == "actor")
            scores = pl.concat([scores, self._exact[lender.key].filter(role="actor")])
        return exact_result(record, scorer, prompts, counts, scores)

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
        return self._records.get(record.actor_from) if record.actor_from else None
