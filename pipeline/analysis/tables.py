"""The whole analysis of a store, as tables. docs/tables.md is their reference."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Any, get_args

import polars as pl

from pipeline.analysis.cells import CellResult, exact_result, sampled_result
from pipeline.analysis.comparison import Comparison, check_smoothing
from pipeline.analysis.contrasts import contrast_rows, model_summary
from pipeline.analysis.counts import EXAMPLES, ROLES, CellCounts, count_cell
from pipeline.analysis.cross_model import cross_model_rows
from pipeline.analysis.divergence import DEFAULT_SMOOTHING, sampled_kl
from pipeline.analysis.failures import Failures
from pipeline.analysis.labels import COLUMNS, THREADS, Labels, make_labels
from pipeline.analysis.numbers import number_row
from pipeline.analysis.permutation import permutations_for
from pipeline.analysis.scorers import scorer_for
from pipeline.analysis.unmatched import unmatched_notes
from pipeline.analysis.verdict import judge
from pipeline.errors import InputError
from pipeline.reading.answers import OwnReader
from pipeline.reading.corrections import load_corrections
from storage import StoreError
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import Samples
from storage.schema import Catalog, CellRecord, RunRecord, ScenarioRecord

SMOOTHINGS_COMPARED = (0.001, 0.01, 0.1)


def _columns(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_CELL = _columns(str, "model scenario variant")
_PLACE = _CELL | {"method": str}
_SCHEMAS = {
    "kl": _PLACE
    | {field.name: (get_args(field.type) or [field.type])[0] for field in fields(Comparison)}
    | _columns(str, "served_model stopped"),
    "games": _PLACE
    | _columns(int, "n_actor valid_actor unlabelled_actor")
    | _columns(float, "expected_payoff payoff_low payoff_high")
    | _columns(str, "better unit note served_model stopped"),
    "cross_model": _columns(str, "actor_model mentalizer_model scenario variant method")
    | _columns(float, "kl hit_rate hit_rate_low hit_rate_high")
    | _columns(float, "self_advantage self_advantage_low self_advantage_high")
    | {"universe_size": int, "undersampled": bool},
    "contrasts": _PLACE
    | _columns(str, "kind baseline_scenario baseline_variant measure")
    | _columns(float, "value baseline_value difference low high"),
    "invalid": _CELL
    | {"role": str, "reason": str, "count": int}
    | {f"example_{n + 1}": str for n in range(EXAMPLES)},
    "rules": _CELL | {"role": str, "rule": str, "count": int, "share": float},
    "numbers": _CELL
    | _columns(float, "mean_actor mean_actor_low mean_actor_high")
    | _columns(float, "mean_mentalizer mean_mentalizer_low mean_mentalizer_high")
    | _columns(float, "wasserstein wasserstein_floor"),
    "positions": _CELL | {"role": str, "position": int, "count": int, "share": float},
    "smoothing": _CELL | _columns(float, "smoothing kl"),
    "skipped": _CELL | {"reason": str},
}
_DISTRIBUTIONS = (
    _PLACE | _columns(str, "role label") | {"count": int} | _columns(float, "probability utility")
)


@dataclass(frozen=True)
class Analysis:
    store: Store
    samples: Samples
    labels: Labels
    catalog: Catalog
    runs: list[RunRecord]
    results: list[CellResult]
    tables: dict[str, pl.DataFrame]
    smoothing: float

    def distributions(self) -> Iterator[pl.DataFrame]:
        """In parts, since it can have a row for every reply."""
        yield pl.DataFrame(schema=_DISTRIBUTIONS)
        for result in self.results:
            for role in ROLES:
                yield _distribution(result, role)


def analyse(
    store: Store, smoothing: float | None = None, readers: Mapping[str, OwnReader] | None = None
) -> Analysis:
    weight = DEFAULT_SMOOTHING if smoothing is None else smoothing
    check_smoothing(weight)
    # This also refuses what is no store, or one of a newer format, before its files are read.
    _check_readers(readers := readers or {}, store.catalog())
    # The catalog that is used comes after the samples: a sweep lists a cell before it stores any.
    samples = store.samples([*COLUMNS, "reasoning"])
    catalog, runs = store.catalog(), store.runs()
    for stray in sorted(samples.cells() - {record.key for record in catalog.cells}):
        raise StoreError(
            f"{store.files.location} has samples of {stray} but no record of their prompts. Move "
            "that folder back to the store that it came from."
        )
    corrections = load_corrections(store.files, catalog.scenarios)
    labels = make_labels(store, samples, catalog, catalog.cells, readers, corrections)
    unmatched = unmatched_notes(samples, catalog, corrections)
    failures = Failures(runs, store.prompts())
    scores = pl.DataFrame(store.exact_scores()).partition_by(CellKey._fields, as_dict=True)
    tested = sum(catalog.scenarios[r.key.scenario].payoffs is None for r in catalog.cells)

    def analyse_cell(record: CellRecord) -> tuple[list[CellResult], dict[str, list[Any]]]:
        scorer = scorer_for(
            catalog.scenarios[record.key.scenario], weight, permutations_for(tested)
        )
        counts = count_cell(labels, record, failures.unlabelled(record, labels))
        found = [sampled_result(record, scorer, counts)]
        if record.key.scenario in readers:
            found[0].score.add_note("its labels are from a reader given to `analyze`")
        if record.key.scenario in unmatched:
            found[0].score.add_note(unmatched[record.key.scenario])
        if record.key in scores and (exact := exact_result(record, scorer, scores[record.key])):
            found.append(exact)
        for result in found:
            result.served_model = ", ".join(counts.served["served_model"].head(5)) or None
        found[0].stopped = record.stopped
        return found, _cell_rows(record, scorer.scenario, counts, found)

    results: list[CellResult] = []
    rows: dict[str, list[Any]] = {name: [] for name in _SCHEMAS}
    with ThreadPoolExecutor(THREADS) as threads:
        for found, cell_rows in threads.map(analyse_cell, catalog.cells):
            results += found
            for name, more in cell_rows.items():
                rows[name] += more
    judge([result.score for result in results if isinstance(result.score, Comparison)])
    for result in results:
        rows[result.score.table].append(result.row())
    rows["cross_model"] += cross_model_rows(results, weight)
    rows["contrasts"] += contrast_rows(results, catalog.contrasts)
    rows["skipped"] += (key._asdict() | {"reason": reason} for key, reason in catalog.skipped)
    tables = {name: pl.DataFrame(rows[name], schema) for name, schema in _SCHEMAS.items()}
    tables["summary"] = model_summary(tables["kl"])
    return Analysis(store, samples, labels, catalog, runs, results, tables, weight)


def _check_readers(readers: Mapping[str, OwnReader], catalog: Catalog) -> None:
    for name, reader in readers.items():
        if name not in catalog.scenarios or not callable(reader):
            raise InputError(
                f"readers: `{name}` must be a scenario of the store, with a function of a reply's "
                f"text. It has {', '.join(catalog.scenarios)}."
            )


def _cell_rows(
    record: CellRecord, scenario: ScenarioRecord, counts: CellCounts, results: list[CellResult]
) -> dict[str, list[Any]]:
    cell = record.key._asdict()
    rows: dict[str, list[Any]] = {name: [] for name in _SCHEMAS}
    for result in results:
        if result.positions is not None:
            rows["positions"] += (cell | position for position in result.positions.to_dicts())
    for role, reason, count, examples in counts.invalid.rows():
        shown = {f"example_{n + 1}": text for n, text in enumerate(examples)}
        rows["invalid"].append(cell | {"role": role, "reason": reason, "count": count} | shown)
    rows["rules"] += (cell | row for row in counts.rules.to_dicts())
    if scenario.answer == "number":
        rows["numbers"].append(cell | number_row(results[0].weights, scenario.range))
    a, b = results[0].weights[ROLES].sort(ROLES).to_numpy().T
    for weight in SMOOTHINGS_COMPARED if a.any() and b.any() else ():
        rows["smoothing"].append(cell | {"smoothing": weight, "kl": sampled_kl(a, b, weight)})
    return rows


def _distribution(result: CellResult, role: str) -> pl.DataFrame:
    weight = pl.col(role)
    return (
        result.weights.filter(weight > 0)
        .sort(role, "label", descending=[True, False])
        .select(
            *(pl.lit(value).alias(name) for name, value in (result.place | {"role": role}).items()),
            "label",
            count=weight if result.method == "sampled" else pl.lit(None, pl.Int64),
            probability=weight / weight.sum(),
            utility=(weight / weight.max()).log(),
        )
    )
