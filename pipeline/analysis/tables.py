"""The whole analysis of a store, as tables. docs/tables.md is their reference."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, get_args, get_type_hints

import polars as pl
from scipy.stats import false_discovery_control

from pipeline.analysis.cells import CellResult, exact_result, sampled_result
from pipeline.analysis.comparison import Comparison
from pipeline.analysis.contrasts import contrast_rows, model_summary
from pipeline.analysis.counts import COLUMNS, EXAMPLES, CellCounts, count_cell
from pipeline.analysis.cross_model import cross_model_rows
from pipeline.analysis.divergence import sampled_kl
from pipeline.analysis.permutation import permutations_for
from storage import StoreError
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import ROLES, Catalog, CellRecord, RunRecord

SMOOTHINGS_COMPARED = (0.001, 0.01, 0.1)
_MOST_THREADS = 8


def _columns(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_CELL = _columns(str, "model scenario variant")
_PLACE = _CELL | {"method": str}
_SCHEMAS = {
    "kl": _PLACE
    | {name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(Comparison).items()}
    | _columns(str, "served_model stopped"),
    "games": _PLACE
    | _columns(int, "n_actor valid_actor")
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
    "positions": _CELL | {"role": str, "position": int, "count": int, "share": float},
    "smoothing": _CELL | _columns(float, "smoothing kl"),
    "skipped": _CELL | {"reason": str},
}
_DISTRIBUTIONS = (
    _PLACE | _columns(str, "role label") | {"count": int} | _columns(float, "probability utility")
)


@dataclass(frozen=True)
class Analysis:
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


def analyse(store: Store, smoothing: float) -> Analysis:
    store.catalog()  # refuses what is no store, or one of a newer format, before its files are read
    # The catalog that is used comes after the samples: a sweep lists a cell before it stores any.
    samples = store.samples(COLUMNS)
    catalog, runs = store.catalog(), store.runs()
    for stray in sorted(samples.cells() - {record.key for record in catalog.cells}):
        raise StoreError(
            f"{store.files.location} has samples of {stray} but no record of their prompts. Move "
            "that folder back to the store that it came from."
        )
    abandoned: Counter[CellKey] = sum((Counter(dict(run.abandoned)) for run in runs), Counter())
    scores = pl.DataFrame(store.exact_scores()).partition_by(CellKey._fields, as_dict=True)
    tested = sum(catalog.scenarios[r.key.scenario].payoffs is None for r in catalog.cells)

    def analyse_cell(record: CellRecord) -> tuple[list[CellResult], dict[str, list[Any]]]:
        scenario = catalog.scenarios[record.key.scenario]
        counts = count_cell(samples, record, scenario)
        permutations, lost = permutations_for(tested), abandoned[record.key]
        found = [sampled_result(record, scenario, counts, smoothing, permutations, lost)]
        if record.key in scores and (exact := exact_result(record, scenario, scores[record.key])):
            found.append(exact)
        return found, _cell_rows(catalog, record, counts, found)

    results: list[CellResult] = []
    rows: dict[str, list[Any]] = {name: [] for name in _SCHEMAS}
    with ThreadPoolExecutor(min(_MOST_THREADS, pl.thread_pool_size())) as threads:
        for found, cell_rows in threads.map(analyse_cell, catalog.cells):
            results += found
            for name, more in cell_rows.items():
                rows[name] += more
    if with_p := [row for row in rows["kl"] if row["p_value"] is not None]:
        adjusted = false_discovery_control([row["p_value"] for row in with_p])
        for row, value in zip(with_p, adjusted.tolist(), strict=True):
            row["p_adjusted"] = value
    rows["cross_model"] += cross_model_rows(results, smoothing)
    rows["contrasts"] += contrast_rows(results, catalog.contrasts)
    rows["skipped"] += (key._asdict() | {"reason": reason} for key, reason in catalog.skipped)
    tables = {name: pl.DataFrame(rows[name], schema) for name, schema in _SCHEMAS.items()}
    return Analysis(
        catalog, runs, results, tables | {"summary": model_summary(tables["kl"])}, smoothing
    )


def _cell_rows(
    catalog: Catalog, record: CellRecord, counts: CellCounts, results: list[CellResult]
) -> dict[str, list[Any]]:
    cell, scenario = record.key._asdict(), catalog.scenarios[record.key.scenario]
    rows: dict[str, list[Any]] = {name: [] for name in _SCHEMAS}
    for result in results:
        row: dict[str, Any] = result.place | {
            "served_model": ", ".join(counts.served["served_model"].head(5)) or None,
            "stopped": record.stopped if result.method == "sampled" else None,
        }
        if result.comparison is not None:
            rows["kl"].append(row | asdict(result.comparison))
        if (game := result.game) is not None:
            row |= zip(
                ("expected_payoff", "payoff_low", "payoff_high"), game.payoff or (), strict=False
            )
            row |= {"n_actor": game.n_actor, "valid_actor": game.valid_actor, "note": game.note}
            rows["games"].append(row | {"better": scenario.better, "unit": scenario.unit})
        if result.positions is not None:
            rows["positions"] += (cell | position for position in result.positions.to_dicts())
    for role, reason, count, examples in counts.invalid.rows():
        shown = {f"example_{n + 1}": text for n, text in enumerate(examples)}
        rows["invalid"].append(cell | {"role": role, "reason": reason, "count": count} | shown)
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
