"""report.html: one file, with no script and nothing to fetch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import jinja2
import polars as pl

from pipeline import __version__
from pipeline.analysis.cells import marks_of
from pipeline.analysis.distributions import distribution_parts
from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.programs import Fit
from pipeline.analysis.tables import Analysis
from pipeline.report import caveats
from pipeline.report.charts import shade
from pipeline.report.details import Ends, cell_detail
from pipeline.report.downloads import table_download
from pipeline.report.experiments import experiment_rows
from pipeline.report.figures import Figure
from pipeline.report.forest import forest
from pipeline.report.number_line import amount
from pipeline.report.opening import finding_groups, headline_and_rest, unfinished_lines
from pipeline.report.sources import shown_names, shown_tables
from pipeline.report.unread import unread
from pipeline.text import printable, spend_text
from storage.layout import CellKey
from storage.spend import total_spend

MOST_BYTES = 9_500_000
MOST_DETAILED_CELLS = 400
_MOST_TABLE_ROWS = 1000
_MOST_TILES = 4000
_MOST_LINES = 8
_MOST_SCENARIOS = 40
_SHOWN_BY_CELL = ("kl", "games", "numbers", "rules", "invalid", "positions")
# How much of each reply and prompt is shown, and the share of the cells that are detailed. They are
# tried in turn until the page is small enough.
_ROOM = ((1.0, 1.0), (0.4, 1.0), (0.15, 1.0), (0.05, 1.0), (0.05, 0.4), (0.05, 0.1), (0.05, 0.0))

Item = TypeVar("Item")


def render_report(
    analysis: Analysis, drawn: Callable[[], list[Figure]]
) -> tuple[str, dict[str, str]]:
    """The page, and its charts by name. `drawn` waits for those."""
    results = _grouped(analysis.results, lambda result: result.key)
    details = [
        cell_detail(analysis, record, analysis.prompts[record.key], results[record.key])
        for record in analysis.catalog.cells[:MOST_DETAILED_CELLS]
    ]
    context = _about(analysis) | _scores(analysis)
    context["figures"] = _grouped(figures := drawn(), lambda figure: figure.section)
    context["sections"] = _sections(context)
    for text_room, share in _ROOM:
        shown = details[: round(share * len(details))]
        anchors = {detail.record.key: f"cell-{n}" for n, detail in enumerate(shown)}
        template = _environment(text_room).get_template("report.html.j2")
        if (
            len((page := template.render(context, details=shown, anchors=anchors)).encode())
            <= MOST_BYTES
        ):
            break
    return page, {figure.name: figure.svg for figure in figures}


def _about(analysis: Analysis) -> dict[str, Any]:
    models = _models(analysis)
    distributions = pl.concat(islice(distribution_parts(analysis.results), 2))
    tables = analysis.tables | {"distributions": distributions, "models": pl.DataFrame(models)}
    tables |= {
        "memory": tables["kl"].drop_nulls("pairs"),
        "stated": tables["kl"].filter(method="stated"),
    }
    return {
        "catalog": analysis.catalog,
        "imported": shown_names(analysis),
        "unfinished": unfinished_lines(analysis),
        "retired": [*analysis.view.describe_retired(), *analysis.view.describe_stale()],
        "unread": unread(analysis),
        "smoothing": analysis.smoothing,
        "version": __version__,
        "made_at": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "sweep_versions": sorted({run.version for run in analysis.runs}),
        "spend": spend_text(total_spend(analysis.runs, analysis.catalog)),
        "models": models,
        "scenarios": _first_prompts(analysis),
        "used_methods": [
            name for name in caveats.METHODS if any(r.method == name for r in analysis.results)
        ],
        "downloads": {
            name: table_download(name, table) for name, table in tables.items() if len(table)
        },
    }


def _scores(analysis: Analysis) -> dict[str, Any]:
    rows = {name: analysis.tables[name].to_dicts() for name in _SHOWN_BY_CELL}
    lines = analysis.tables["lines"].group_by(CellKey._fields, maintain_order=True)
    rows["lines"] = lines.head(_MOST_LINES).to_dicts()
    rows["programs"] = [
        cell.row(cell.score) for cell in analysis.results if isinstance(cell.score, Fit)
    ]
    tables = shown_tables(analysis)
    is_first = pl.col("actor_model") < pl.col("mentalizer_model")
    advantages = tables["cross_model"].filter(is_first).drop_nulls("self_advantage")
    return {
        "findings": finding_groups(tables["findings"]),
        "forest": forest(tables),
        "games": _games(tables["moves"].head(_MOST_TILES)),
        "tally": Counter(row["verdict"] for row in rows["kl"]),
        "heat_map": _heat_map(rows["kl"][:_MOST_TILES]),
        "by_cell": {name: _grouped(table, CellKey.of) for name, table in rows.items()},
        "tables": {name: table.head(_MOST_TABLE_ROWS).to_dicts() for name, table in tables.items()},
        "effects": tables["effects"].filter(model=ALL_MODELS).head(_MOST_TABLE_ROWS).to_dicts(),
        "experiments": experiment_rows(tables, _MOST_TABLE_ROWS),
        "advantages": advantages.head(_MOST_TABLE_ROWS).to_dicts(),
        "most_rows": _MOST_TABLE_ROWS,
    }


def _sections(context: dict[str, Any]) -> dict[str, str]:
    """The title of each that has anything to show, by its anchor."""
    figures, experiments = context["figures"], context["experiments"]
    sections = [
        ("findings", "What was found", True),
        ("effects", "All effects" if context["forest"] else "Methods and flags", True),
        ("games", "Games against a copy", context["games"] or figures["games"]),
        ("scores", "The gap in every cell", context["heat_map"]),
        ("memory", "Memory against simulation", experiments["memory"]),
        ("stated", "A stated distribution", experiments["stated"]),
        ("minds", "Knowing oneself, and knowing others", experiments["minds"]),
        ("programs", "Two agents, one program", experiments["programs"]),
        ("cross_model", "Is it self-knowledge?", context["advantages"]),
        ("unread", "Invalid replies", context["unread"]),
        ("checks", "Other views", context["tables"]["summary"] or figures["metadata"]),
        ("cells", "The answers behind each cell", True),
        ("provenance", "Provenance", True),
    ]
    return {anchor: title for anchor, title, content in sections if content}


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
        "amount": amount,
        "shade": shade,
        "key": CellKey.of,
        "signs": caveats.signs,
        "marks": caveats.marks,
        "marked_score": caveats.marked_score,
        "marked_share": caveats.marked_share,
        "marked_payoff": caveats.marked_payoff,
        "whole": printable,
        "headline_and_rest": headline_and_rest,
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


def _heat_map(kl: list[dict[str, Any]]) -> dict[tuple[str, str], dict[str, list[Any]]]:
    """By variant and method, each model's row for each scenario, or None."""
    groups = {}
    for group, rows in _grouped(kl, lambda row: (row["variant"], row["method"])).items():
        scenarios = list(dict.fromkeys(row["scenario"] for row in rows))
        by_cell = {(row["model"], row["scenario"]): row for row in rows}
        groups[group] = {
            model: [by_cell.get((model, name)) for name in scenarios] for model, _ in by_cell
        }
    return groups


def _games(moves: pl.DataFrame) -> list[dict[str, Any]]:
    """Games with the same moves stand side by side."""
    same = moves.with_columns(moves=pl.col("move").implode().over(*CellKey._fields, "method"))
    alike = _grouped(
        same.filter("is_cooperative").to_dicts(), lambda row: (row["move"], *row["moves"])
    )
    return [
        {
            "cooperative": move,
            "moves": all_moves,
            "lines": _grouped(rows, lambda row: (row["model"], row["variant"], row["method"])),
        }
        for (move, *all_moves), rows in alike.items()
    ]


def _first_prompts(analysis: Analysis) -> dict[str, dict[str, str]]:
    """By scenario and role, under `default` if it was run."""
    found: dict[str, dict[str, str]] = {}
    for cell in sorted(analysis.prompts, key=lambda cell: cell.variant != "default"):
        for prompt in (prompt for prompt in analysis.prompts[cell][:2] if prompt.messages):
            own = found.setdefault(cell.scenario, {})
            own.setdefault(prompt.role, prompt.messages[-1]["content"])
    return dict(islice(found.items(), _MOST_SCENARIOS))


def _models(analysis: Analysis) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "backend": cells[0].record.settings.backend,
            "served": ", ".join(sorted({cell.served_model for cell in cells if cell.served_model})),
            "model": marks_of(cells)["source"] or cells[0].record.settings.model,
            "samples": sum(cell.replies for cell in cells),
            "lines": sum(cell.score.n_actor or 0 for cell in cells if cell.method == "likelihood"),
        }
        for name, cells in _grouped(analysis.results, lambda cell: cell.key.model).items()
    ]
