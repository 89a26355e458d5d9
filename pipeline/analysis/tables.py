"""Runs the whole analysis of a store, and returns its tables.

The steps are: label the replies, score each cell (one model, scenario and variant), put every
prompt's estimates in one table, contrast the cells, and turn those effects into findings.

A label is the answer that was read from a reply, and a correction is a label that the user gave for
a particular reply. An effect is the mean difference between two models, scenarios or variants, and
a finding is a verdict on an effect.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.analysis.cell_tables import reply_rows, score_rows
from pipeline.analysis.columns import SCHEMAS, TableRow
from pipeline.analysis.contrasts import contrast_rows, mind_rows, pair_cells
from pipeline.analysis.cross_model import cross_model_rows
from pipeline.analysis.describe import measure_rows
from pipeline.analysis.effects import compute_effects
from pipeline.analysis.estimates import EstimateTable
from pipeline.analysis.findings import finding_rows
from pipeline.analysis.labels.judgements import JUDGED_COLUMNS
from pipeline.analysis.labels.labelling import SAMPLE_COLUMNS, unmatched_correction_notes
from pipeline.analysis.labels.table import THREADS, LabelsTable
from pipeline.analysis.mixed_programs import mixed_program_rows
from pipeline.analysis.planning.advice import TOKEN_COLUMNS, Advisor
from pipeline.analysis.reader_checks import reader_rows
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.scoring import StoreScorer
from pipeline.analysis.sentences import FindingText
from pipeline.analysis.shortfall import BY_PROMPT, Shortfall, count_shortfall
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, check_smoothing
from pipeline.analysis.summary import summary_rows
from pipeline.analysis.trajectories import trajectory_tables
from pipeline.analysis.trajectory_points import TRAJECTORY_COLUMNS
from pipeline.analysis.verdict import assign_verdicts
from pipeline.errors import InputError
from pipeline.reading.answers import CustomReader
from pipeline.study.reconcile.view import StoreView
from storage import StoreError
from storage.catalog import Catalog, CellRecord
from storage.prompts import Prompts
from storage.reader import Store
from storage.runs import RunRecord

_RowsByTable = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Analysis:
    """A store's tables, and what they were made from, for the report."""

    view: StoreView  # the store as the study now lists it
    labels: LabelsTable
    runs: list[RunRecord]
    results: list[CellResult]  # one for each cell and each method that scored it
    tables: dict[str, pl.DataFrame]  # all but `distributions`, which is made in parts
    smoothing: float
    finding_texts: list[FindingText]  # one for each row of `findings`

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def prompts(self) -> Prompts:
        return self.view.prompts

    @property
    def shortfall(self) -> Shortfall:
        """How much of what the sweeps planned is missing from the tables."""
        by_prompt = {name: self.tables[name] for name in BY_PROMPT}
        return count_shortfall(by_prompt, self.catalog, self.prompts)


def analyse(
    store: Store,
    smoothing: float | None = None,
    readers: Mapping[str, CustomReader] | None = None,
    include_retired: bool = False,
) -> Analysis:
    """Analyse a store, without writing to it.

    `smoothing` is how much of the uniform distribution is mixed into sampled shares, to keep their
    KL divergence finite. `readers` has the user's own function from a reply to a label, by scenario.
    With `include_retired`, the cells and prompts that the study no longer lists count too.
    """
    smoothing = DEFAULT_SMOOTHING if smoothing is None else smoothing
    check_smoothing(smoothing)
    readers = readers or {}
    view = StoreView.of(
        store,
        [*SAMPLE_COLUMNS, "reasoning", *JUDGED_COLUMNS, *TRAJECTORY_COLUMNS, *TOKEN_COLUMNS],
        dictionary_encoded=True,
        include_retired=include_retired,
    )
    catalog, runs = view.catalog, store.runs()
    _check_readers(readers, catalog)
    _check_for_stray_samples(view)

    scorer = StoreScorer(view, runs, catalog.cells, smoothing_weight=smoothing, readers=readers)
    rows: _RowsByTable = defaultdict(list)
    results, descriptive_rows = _score_cells(scorer, view, readers)
    _add_rows(rows, descriptive_rows)
    _assign_all_verdicts(results)
    advisor = Advisor(view, results)
    _name_keys_in_reasons(results, advisor)
    for result in results:
        _add_rows(rows, score_rows(result))

    estimates = EstimateTable(results)
    contrasts = pair_cells(results, catalog.contrasts)
    effects = compute_effects(estimates, contrasts, catalog.min_effect)
    for contrast_effects in effects:
        rows["effects"] += contrast_effects.rows()
    rows["findings"] += finding_rows(estimates, effects, catalog, advisor.on_finding)
    rows["contrasts"] += contrast_rows(estimates, contrasts)
    rows["minds"] += mind_rows(estimates, results)
    rows["summary"] += summary_rows(estimates)

    rows["cross_model"] += cross_model_rows(results, smoothing)
    _add_rows(rows, mixed_program_rows(results))
    rows["skipped"] += [key._asdict() | {"reason": reason} for key, reason in catalog.skipped]
    finding_texts = [row["text"] for row in rows["findings"]]
    tables = _make_tables(rows, results) | trajectory_tables(view, scorer.labels)
    return Analysis(view, scorer.labels, runs, results, tables, smoothing, finding_texts)


def _check_readers(readers: Mapping[str, CustomReader], catalog: Catalog) -> None:
    """Raise InputError unless each of the user's readers is a function for a scenario it can read."""
    for name, reader in readers.items():
        if name in catalog.scenarios and catalog.scenarios[name].answer == "code":
            raise InputError(
                f"readers: `{name}` is a program, which only mindread's own reader reads."
            )
        if name not in catalog.scenarios or not callable(reader):
            raise InputError(
                f"readers: `{name}` must be a scenario of the store, with a function of a reply's "
                f"text. It has {', '.join(catalog.scenarios)}."
            )


def _check_for_stray_samples(view: StoreView) -> None:
    """Raise StoreError if the store has samples of a cell whose prompts it does not know."""
    # The `whole_` attributes are the store as it is, including what the study no longer lists.
    strays = view.whole_samples.cells() - view.whole_prompts.keys()
    if strays:
        raise StoreError(
            f"{view.store.files.location} has samples of {min(strays)} but no record of their "
            "prompts. Move that folder back to the store that it came from."
        )


def _label_notes(
    view: StoreView, scorer: StoreScorer, readers: Mapping[str, CustomReader]
) -> dict[str, list[str]]:
    """Return, by scenario, notes on the user's own readers and on corrections that match no reply."""
    notes = {name: ["its labels are from a reader given to `analyze`"] for name in readers}
    unmatched = unmatched_correction_notes(
        view.whole_samples, view.whole_catalog, scorer.corrections
    )
    for name, note in unmatched.items():
        notes.setdefault(name, []).append(note)
    return notes


def _score_cells(
    scorer: StoreScorer, view: StoreView, own_readers: Mapping[str, CustomReader]
) -> tuple[list[CellResult], list[TableRow]]:
    """Score every cell, in threads. Return the results, and the rows that describe the replies."""
    catalog = view.catalog
    notes = _label_notes(view, scorer, own_readers)

    def score_cell(record: CellRecord) -> tuple[list[CellResult], list[TableRow]]:
        cell = scorer.score(record)
        for note in notes.get(record.key.scenario, []):
            cell.from_samples.score.add_note(note)
        scenario = catalog.scenarios[record.key.scenario]
        cell_rows = list(reply_rows(cell.from_samples, cell.counts, scenario))
        for result in cell.reported_results:
            cell_rows += measure_rows(result, catalog.judges)
        if record.key.scenario not in own_readers:
            cell_rows += reader_rows(view, record)
        return cell.reported_results, cell_rows

    results, rows = [], []
    with ThreadPoolExecutor(THREADS) as threads:
        for cell_results, cell_rows in threads.map(score_cell, catalog.cells):
            results += cell_results
            rows += cell_rows
    return results, rows


def _assign_all_verdicts(results: list[CellResult]) -> None:
    """Write a verdict into the score of every guess, for each cell and for each of its prompts.

    The p-values are adjusted within two families of tests: the cells, and the prompts of those
    cells that have several.
    """
    prompts: list[PromptResult] = []
    for result in results:
        if len(result.prompts) > 1:  # otherwise the prompt's score is the cell's
            prompts += result.prompts.values()
    for family in (results, prompts):
        assign_verdicts(
            [
                (entry.score, entry.evidence)
                for entry in family
                if isinstance(entry.score, Comparison)
            ]
        )


def _name_keys_in_reasons(results: list[CellResult], advisor: Advisor) -> None:
    """Where more data would settle a row, say in its `verdict_reason` which study key draws that."""
    for result in results:
        for prompt in result.prompts.values():
            shortage = prompt.evidence.shortage
            if shortage is not None and isinstance(prompt.score, Comparison):
                prompt.score.verdict_reason = advisor.on_prompt(result, prompt.score, shortage)
        # This comes last, since a cell with one prompt shares that prompt's score.
        if result.evidence.shortage is not None and isinstance(result.score, Comparison):
            result.score.verdict_reason = advisor.on_cell(result, result.evidence.shortage)


def _add_rows(rows: _RowsByTable, new_rows: Iterable[TableRow]) -> None:
    for table, row in new_rows:
        rows[table].append(row)


def _make_tables(rows: _RowsByTable, results: list[CellResult]) -> dict[str, pl.DataFrame]:
    """Return every table, even if it is empty. It empties `rows` as it goes, to save memory."""
    tables = {}
    for name, schema in SCHEMAS.items():
        table = pl.DataFrame(rows.pop(name, []), schema)
        parts = [result.method_tables[name] for result in results if name in result.method_tables]
        tables[name] = pl.concat([table, *parts], how="vertical_relaxed") if parts else table
    return tables
