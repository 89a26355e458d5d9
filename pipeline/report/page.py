"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import jinja2

from pipeline import __version__
from pipeline.analysis.cells import sources_of
from pipeline.analysis.programs import Fit
from pipeline.analysis.tables import Analysis
from pipeline.report import caveats
from pipeline.report.charts import shade
from pipeline.report.console import payoff_text
from pipeline.report.details import Ends, cell_detail
from pipeline.report.experiments import experiment_rows
from pipeline.report.figures import Figure, pooled_effects, smoothing_means
from pipeline.report.number_line import amount
from pipeline.report.sources import shown_names, shown_tables
from pipeline.report.unfinished import why_unfinished
from pipeline.text import printable, spend_text
from storage.layout import CellKey
from storage.spend import total_spend

MOST_BYTES = 9_500_000
MOST_DETAILED_CELLS = 400
_MOST_TABLE_ROWS = 1000
_MOST_LINES = 8
_SHOWN_BY_CELL = ("kl", "games", "numbers", "rules", "invalid", "positions")
# How much of each reply and prompt is shown, tried in turn until the page is small enough.
_TEXT_ROOM = (1.0, 0.4, 0.15, 0.05)

Item = TypeVar("Item")


def render_report(
    analysis: Analysis, drawn: Callable[[], list[Figure]]
) -> tuple[str, dict[str, str]]:
    """The page, and its charts by name. `drawn` waits for those."""
    catalog, tables = analysis.catalog, analysis.tables
    results = _grouped(analysis.results, lambda result: result.key)
    details = [
        cell_detail(analysis, record, analysis.prompts[record.key], results[record.key])
        for record in catalog.cells[:MOST_DETAILED_CELLS]
    ]
    rows = {name: tables[name].to_dicts() for name in _SHOWN_BY_CELL}
    rows["lines"] = (
        tables["lines"].group_by(CellKey._fields, maintain_order=True).head(_MOST_LINES).to_dicts()
    )
    own_pairs = (result for result in analysis.results if isinstance(result.score, Fit))
    rows["programs"] = [result.row(result.score) for result in own_pairs]
    figures, tables = drawn(), shown_tables(analysis)
    context = {
        "catalog": catalog,
        "imported": shown_names(analysis),
        "missing": analysis.missing,
        "why_unfinished": why_unfinished(analysis.runs),
        "smoothing": analysis.smoothing,
        "version": __version__,
        "made_at": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "sweep_versions": sorted({run.version for run in analysis.runs}),
        "spend": spend_text(total_spend(analysis.runs, catalog)),
        "models": _models(analysis),
        "tally": Counter(row["verdict"] for row in rows["kl"] if row["n_mentalizer"] is not None),
        "heat_maps": _heat_maps(rows["kl"][: 10 * _MOST_TABLE_ROWS]),
        "figures": _grouped(figures, lambda figure: figure.section),
        "details": details,
        "details_by_model": _grouped(details, lambda detail: detail.record.key.model),
        "anchors": {detail.record.key: f"cell-{n}" for n, detail in enumerate(details)},
        "by_cell": {name: _grouped(table, CellKey.of) for name, table in rows.items()},
        "tables": {name: table.head(_MOST_TABLE_ROWS).to_dicts() for name, table in tables.items()},
        "effects": pooled_effects(tables["effects"]).head(_MOST_TABLE_ROWS).to_dicts(),
        "experiments": experiment_rows(tables, _MOST_TABLE_ROWS),
        "most_rows": _MOST_TABLE_ROWS,
        "ranking": _grouped(
            smoothing_means(tables["smoothing"]).to_dicts(), lambda r: r["smoothing"]
        ),
    }
    for room in _TEXT_ROOM:
        page = _environment(room).get_template("report.html.j2").render(context)
        if len(page.encode()) <= MOST_BYTES:
            break
    return page, {figure.name: figure.svg for figure in figures}


def _environment(room: float) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pipeline.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clip": partial(_clipped, room),
        "number": lambda value, form=".3f": "n/a" if value is None else format(value, form),
        "base64": lambda svg: base64.b64encode(svg.encode()).decode(),
        "amount": amount,
        "shade": shade,
        "key": CellKey.of,
        "caveats": caveats.caveats,
        "signs": caveats.signs,
        "marked_score": caveats.marked_score,
        "payoff_text": payoff_text,
    }
    environment.globals["most_prompt_rows"] = max(2, int(40 * room**2))
    environment.globals |= {
        "all_caveats": caveats.CAVEATS,
        "verdicts": caveats.VERDICTS,
        "methods": caveats.METHODS,
    }
    return environment


def _clipped(room: float, text: Ends | str | None, length: int) -> str:
    ends = text if isinstance(text, Ends) else Ends(text or "", len(text or ""))
    shown, half = ends.kept, max(15, int(length * room) // 2)
    if ends.length > 2 * half + 30:
        shown = f"{shown[:half]} [… {ends.length - 2 * half:,} characters …] {shown[-half:]}"
    return printable(shown.replace("\t", "    "))


def _grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups: dict[Any, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _heat_maps(kl: list[dict[str, Any]]) -> dict[str, Any]:
    groups = _grouped(kl, lambda row: (row["variant"], row["method"]))
    return {
        "scenarios": list(dict.fromkeys(row["scenario"] for row in kl)),
        "groups": {
            group: {
                model: {row["scenario"]: row for row in line}
                for model, line in _grouped(rows, lambda row: row["model"]).items()
            }
            for group, rows in groups.items()
        },
    }


def _models(analysis: Analysis) -> list[dict[str, Any]]:
    by_model = _grouped(
        (cell for cell in analysis.results if cell.is_counted), lambda cell: cell.key.model
    )
    return [
        {
            "name": name,
            "backend": cells[0].record.settings.backend,
            "served": ", ".join(sorted({cell.served_model for cell in cells if cell.served_model})),
            "model": sources_of(cells) or cells[0].record.settings.model,
            "samples": sum(
                getattr(cell.score, f"n_{role}")
                for cell in cells
                for role in filter(cell.record.draws, cell.record.roles)
            ),
        }
        for name, cells in by_model.items()
    ]
