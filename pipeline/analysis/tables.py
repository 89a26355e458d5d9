"""The whole analysis of a store, as tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import polars as pl

from pipeline.analysis import likelihood
from pipeline.analysis.cells import CellResult
from pipeline.analysis.columns import SCHEMAS
from pipeline.analysis.contrasts import contrast_rows
from pipeline.analysis.cross_model import cross_model_rows
from pipeline.analysis.effects import effect_rows
from pipeline.analysis.findings import finding_rows
from pipeline.analysis.games import Game
from pipeline.analysis.labels.counts import CellCounts
from pipeline.analysis.labels.labelling import COLUMNS
from pipeline.analysis.labels.table import THREADS, Labels
from pipeline.analysis.labels.unmatched import unmatched_notes
from pipeline.analysis.minds import mind_rows
from pipeline.analysis.numbers import number_row
from pipeline.analysis.program_tables import program_rows
from pipeline.analysis.scoring import Scoring
from pipeline.analysis.shortfall import BY_PROMPT, Shortfall, shortfall
from pipeline.analysis.statistics.comparison import Comparison
from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Smoothing, check_smoothing
from pipeline.analysis.statistics.tally import tallies
from pipeline.analysis.summary import summary_rows
from pipeline.analysis.verdict import judge
from pipeline.errors import InputError
from pipeline.reading.answers import OwnReader
from pipeline.study.current import View
from storage import StoreError
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import RunRecord
from storage.schema import Catalog, CellRecord, Prompts, ScenarioRecord

SMOOTHINGS_COMPARED = (0.001, 0.01, 0.1)

_Row = tuple[str, dict[str, Any]]  # with its table's name


@dataclass(frozen=True)
class Analysis:
    view: View
    labels: Labels
    runs: list[RunRecord]
    results: list[CellResult]
    tables: dict[str, pl.DataFrame]
    smoothing: float

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def prompts(self) -> Prompts:
        return self.view.prompts

    @property
    def shortfall(self) -> Shortfall:
        by_prompt = {name: self.tables[name] for name in BY_PROMPT}
        return shortfall(by_prompt, self.catalog, self.prompts)


def analyse(
    store: Store,
    smoothing: float | None = None,
    readers: Mapping[str, OwnReader] | None = None,
    include_retired: bool = False,
) -> Analysis:
    weight = DEFAULT_SMOOTHING if smoothing is None else smoothing
    check_smoothing(weight)
    view = View.of(store, [*COLUMNS, "reasoning"], coded=True, include_retired=include_retired)
    catalog, runs = view.catalog, store.runs()
    _check_readers(readers := readers or {}, catalog)
    for stray in sorted(view.whole_samples.cells() - view.whole_prompts.keys()):
        raise StoreError(
            f"{store.files.location} has samples of {stray} but no record of their prompts. Move "
            "that folder back to the store that it came from."
        )
    scoring = Scoring(view, runs, catalog.cells, weight, readers)
    unmatched = unmatched_notes(view.whole_samples, view.whole_catalog, scoring.corrections)
    line_tables: dict[CellKey, pl.DataFrame] = {}

    def analyse_cell(record: CellRecord) -> tuple[list[CellResult], list[_Row]]:
        cell, name = scoring.score(record), record.key.scenario
        if name in readers:
            cell.counted.score.add_note("its labels are from a reader given to `analyze`")
        if name in unmatched:
            cell.counted.score.add_note(unmatched[name])
        if cell.by_lines and cell.lines is not None:
            line_tables[record.key] = likelihood.line_rows(cell.lines, cell.by_lines)
        scenario = catalog.scenarios[name]
        return cell.results, [
            *_reply_rows(cell.counted, cell.counts),
            *_label_rows(cell.counted, scenario),
        ]

    results: list[CellResult] = []
    rows: dict[str, list[Any]] = defaultdict(list)
    with ThreadPoolExecutor(THREADS) as threads:
        for found, cell_rows in threads.map(analyse_cell, catalog.cells):
            results += found
            for name, row in cell_rows:
                rows[name].append(row)
    _judge(results)
    for result in results:
        rows[result.score.table].append(result.row(result.score))
        if isinstance(result.score, Game):
            rows["moves"] += (result.place | row for row in result.score.move_rows())
        for question, prompt in result.prompts.items():
            rows[result.score.prompt_table].append(result.row(prompt.score) | question._asdict())
    rows["effects"] += effect_rows(results, catalog.contrasts)
    rows["findings"] += finding_rows(results, rows["effects"], catalog)
    rows["summary"] += summary_rows(results)
    rows["cross_model"] += cross_model_rows(results, weight)
    rows["contrasts"] += contrast_rows(results, catalog.contrasts)
    rows["minds"] += mind_rows(results)
    for name, row in program_rows(results):
        rows[name].append(row)
    rows["skipped"] += (key._asdict() | {"reason": reason} for key, reason in catalog.skipped)
    tables = {name: pl.DataFrame(rows.pop(name, []), schema) for name, schema in SCHEMAS.items()}
    in_order = (line_tables[record.key] for record in catalog.cells if record.key in line_tables)
    tables["lines"] = pl.concat([tables["lines"], *in_order], how="vertical_relaxed")
    return Analysis(view, scoring.labels, runs, results, tables, weight)


def _check_readers(readers: Mapping[str, OwnReader], catalog: Catalog) -> None:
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


def _judge(results: list[CellResult]) -> None:
    """The cells are tested together, and so are the prompts of those that have several."""
    prompts = [own for cell in results if len(cell.prompts) > 1 for own in cell.prompts.values()]
    for family in (results, prompts):
        judge([(one.score, one.evidence) for one in family if isinstance(one.score, Comparison)])


def _reply_rows(cell: CellResult, counts: CellCounts) -> Iterator[_Row]:
    def commonest_first(entry: tuple[tuple[str, str], int]) -> tuple[str, int, str]:
        (role, name), count = entry
        return role, -count, name

    place = cell.place
    for role, position, count, share in cell.positions:
        yield (
            "positions",
            place | {"role": role, "position": position, "count": count, "share": share},
        )
    for (role, reason), count in sorted(counts.invalid.items(), key=commonest_first):
        if not cell.record.draws(role):  # they are counted in their own cell
            continue
        shown = {f"example_{n}": text for n, text in enumerate(counts.examples[role, reason], 1)}
        yield "invalid", place | {"role": role, "reason": reason, "count": count} | shown
    for (role, rule), count in sorted(counts.rules.items(), key=commonest_first):
        share = count / counts.replies[role]
        yield "rules", place | {"role": role, "rule": rule, "count": count, "share": share}


def _label_rows(result: CellResult, scenario: ScenarioRecord) -> Iterator[_Row]:
    place, scores = result.place, defaultdict(list)
    is_ranked = isinstance(result.score, Comparison) and result.is_plain
    for question, prompt in result.prompts.items():
        if scenario.answer == "number":
            row = number_row(prompt.labels, prompt.weights.sum(axis=1), scenario.range)
            yield "numbers", place | question._asdict() | row
        if is_ranked and question in result.used and (both := tallies(list(prompt.weights))):
            for weight in SMOOTHINGS_COMPARED:
                smoothing = Smoothing.over(len(prompt.labels), weight)
                scores[weight].append(smoothing.kl(both[0].shares, both[1].shares))
    for weight, kls in scores.items():
        row = {"smoothing": weight, "kl": fmean(kls)}
        yield "smoothing", place | row | {"left_out": result.score.left_out}
