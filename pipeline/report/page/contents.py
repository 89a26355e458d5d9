"""The contents of the page, gathered from an analysis into the values that its templates use.

A cell is one model, scenario and variant. In it the Actor answers a prompt, and the Mentalizer tries
to predict that answer. A method, such as sampled or exact, is one way to score a cell. The
likelihood method scores whole completions by their token probabilities, and the tables call those
completions `lines`. An effect is a mean difference between two sides, such as two models, and a
finding is the conclusion about one such comparison.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import polars as pl

from pipeline import __version__
from pipeline.analysis.distributions import distribution_parts
from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.results import source_and_flags
from pipeline.analysis.score_rows import ProgramScore
from pipeline.analysis.tables import Analysis
from pipeline.reading.code.assumptions import POINTS
from pipeline.report.described import MeasurePanel, judgement_panels, measure_panels
from pipeline.report.downloads import Download, table_download
from pipeline.report.figures import Figure
from pipeline.report.forest import ForestPanel, forest_panels
from pipeline.report.formatting import (
    METHOD_DESCRIPTIONS,
    Caveat,
    Row,
    Tables,
    best_mix_sentences,
    caveats_of,
    display_tables,
    imported_model_names,
    scenarios_with_a_reference,
)
from pipeline.report.opening import FindingGroup, group_findings, unfinished_warning
from pipeline.report.page.invalid_replies import InvalidSummary, summarise_invalid
from pipeline.report.trajectories import trajectory_caveats
from pipeline.report.unread import reading_lines
from pipeline.text import spend_text
from storage.catalog import Catalog, JudgeRecord
from storage.layout import CellKey
from storage.runs import total_spend

MAX_TABLE_ROWS = 1000
_MAX_TILES = 4000  # How many rows of a table go into the heat map, or into the grids of games.
_MAX_COMPLETIONS_PER_CELL = 8  # The `lines` table has those that add most to the score first.
_MAX_MEASURES_PER_CELL = 40
_MAX_SCENARIOS = 40  # How many scenarios have their first prompts quoted in the opening.
# The `distributions` table is made in large parts, and a download holds only its first rows.
_MAX_DISTRIBUTION_PARTS = 2
_TABLES_SHOWN_BY_CELL = ("kl", "games", "answers", "numbers", "rules", "invalid", "positions")

_Item = TypeVar("_Item")

# By variant and method, and then by model: its row of the `kl` table for each scenario, or None.
HeatMap = dict[tuple[str, str], dict[str, list[Row | None]]]


class GameGroup(NamedTuple):
    """Games that have the same moves, and so are shown side by side."""

    cooperative_move: str
    moves: list[str]
    rows: dict[tuple[str, str, str], list[Row]]  # Of the `moves` table, by model, variant, method.


class ExperimentRows(NamedTuple):
    """The rows of the sections that only some studies have."""

    memory: list[Row]  # The cells whose Mentalizer was shown one of the Actor's replies.
    # Each cell whose Mentalizer stated a distribution, with the same model's cell of single guesses.
    stated: list[tuple[Row, Row | None]]
    minds: list[Row]  # How well a model predicts another model, compared with predicting itself.
    # Each pair of a function's author and its caller, with a row for each point of agreement.
    programs: list[tuple[Row, list[Row]]]
    program_points: list[str]  # The names of the points on which a function and a call must agree.


@dataclass
class PageContents:
    """The templates' variables. A dict that `group_by` made gives [] for a missing key."""

    # The opening.
    catalog: Catalog
    made_at: str
    unfinished: list[str]  # A warning that data are missing, and the reasons.
    excluded_notes: list[str]  # On what the store holds that the tables leave out.
    first_prompts: dict[str, dict[str, str]]  # By scenario and role.
    finding_groups: list[FindingGroup]
    verdict_counts: Counter[str]  # How many rows of the `kl` table have each verdict.
    has_mentalizer: bool  # Whether any scenario does.
    references: list[str]  # The scenarios that have a reference in its place.
    other_side: str  # What the Actor is compared with, in words.
    caveats: tuple[Caveat, ...]
    # The sections.
    tables: dict[str, list[Row]]  # The first rows of each result table.
    by_cell: dict[str, dict[CellKey, list[Row]]]  # The rows of some tables, by name and cell.
    imported_names: dict[str, str]  # The name to show for each imported model.
    used_methods: list[str]
    smoothing: float  # The weight of the uniform distribution that keeps KL finite.
    forest: list[ForestPanel]  # The forest plot of the effects.
    effects: list[Row]  # Only the effects that are taken over all models.
    measure_panels: list[MeasurePanel]
    judgement_panels: list[MeasurePanel]
    games: list[GameGroup]
    best_mixes: list[str]  # A sentence for each game in which copies do best by mixing their moves.
    trajectory_caveats: list[str]
    heat_map: HeatMap
    experiments: ExperimentRows
    self_advantages: list[Row]  # Whether two models predict themselves better than each other.
    invalid_summaries: list[InvalidSummary]
    reading_lines: list[str]  # On any `reader`, and on the forms of many unread replies.
    judges: list[JudgeRecord]  # Without the reader.
    downloads: dict[str, Download]  # By table.
    # The provenance.
    models: list[Row]
    spend: str
    version: str  # The version of mindread that made the page.
    sweep_versions: list[str]  # The versions that drew the samples.


def page_contents(analysis: Analysis) -> PageContents:
    """Gather all that the page shows, except its charts and the details of each cell."""
    tables = display_tables(analysis)
    kl_rows = analysis.tables["kl"].to_dicts()
    models = _model_rows(analysis)
    used_methods = {result.method for result in analysis.results}
    # Each pair of models has a row in both orders, with the same self-advantage.
    is_first_order = pl.col("actor_model") < pl.col("mentalizer_model")
    self_advantages = tables["cross_model"].filter(is_first_order).drop_nulls("self_advantage")
    has_mentalizer = any("mentalizer" in result.record.roles for result in analysis.results)
    references = scenarios_with_a_reference(analysis)
    is_compared = {"Mentalizer": has_mentalizer, "reference": bool(references)}
    return PageContents(
        catalog=analysis.catalog,
        made_at=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        unfinished=unfinished_warning(analysis),
        excluded_notes=[*analysis.view.describe_retired(), *analysis.view.describe_stale()],
        first_prompts=_first_prompts(analysis),
        finding_groups=group_findings(tables["findings"]),
        verdict_counts=Counter(row["verdict"] for row in kl_rows),
        has_mentalizer=has_mentalizer,
        references=references,
        other_side=" or ".join(side for side, is_used in is_compared.items() if is_used),
        caveats=caveats_of(analysis.tables["kl"]),
        measure_panels=measure_panels(tables),
        judgement_panels=judgement_panels(tables),
        best_mixes=best_mix_sentences(analysis),
        tables={name: _first_rows(table) for name, table in tables.items()},
        by_cell=_rows_by_cell(analysis),
        imported_names=imported_model_names(analysis),
        used_methods=[method for method in METHOD_DESCRIPTIONS if method in used_methods],
        smoothing=analysis.smoothing,
        forest=forest_panels(tables),
        effects=_first_rows(tables["effects"].filter(model=ALL_MODELS)),
        games=_game_groups(tables["moves"].head(_MAX_TILES)),
        trajectory_caveats=trajectory_caveats(tables["trajectory_summary"]),
        heat_map=_heat_map(kl_rows[:_MAX_TILES]),
        experiments=_experiment_rows(tables),
        self_advantages=_first_rows(self_advantages),
        invalid_summaries=summarise_invalid(analysis),
        reading_lines=reading_lines(analysis),
        judges=[judge for judge in analysis.catalog.judges if not judge.is_reader],
        downloads=_downloads(analysis, models),
        models=models,
        spend=spend_text(total_spend(analysis.runs, analysis.catalog)),
        version=__version__,
        sweep_versions=sorted({run.version for run in analysis.runs}),
    )


def section_titles(contents: PageContents, figures: dict[str, list[Figure]]) -> dict[str, str]:
    """Return the title of each section that has something to show, by its anchor and in page order."""
    experiments = contents.experiments
    sections = [
        ("findings", "What was found", True),
        ("effects", "All effects" if contents.forest else "Methods and flags", True),
        ("measures", "What each model answers", contents.measure_panels),
        ("judges", "The judges", contents.judges),
        ("games", "Games against a copy", contents.games or figures.get("games")),
        ("trajectories", "When the answer is settled", figures.get("trajectories")),
        ("scores", "The gap in every cell", contents.heat_map),
        ("memory", "Memory against simulation", experiments.memory),
        ("stated", "A stated distribution", experiments.stated),
        ("minds", "Knowing oneself, and knowing others", experiments.minds),
        ("programs", "Two agents, one program", experiments.programs),
        ("cross_model", "Is it self-knowledge?", contents.self_advantages),
        ("unread", "Invalid replies", contents.invalid_summaries),
        ("checks", "Other views", contents.tables["summary"] or figures.get("metadata")),
        ("cells", "The answers behind each cell", True),
        ("provenance", "Provenance", True),
    ]
    return {anchor: title for anchor, title, has_content in sections if has_content}


def group_by(items: Iterable[_Item], key: Callable[[_Item], Any]) -> dict[Any, list[_Item]]:
    """Group the items by key, keeping their order. A key with no items gives an empty list."""
    groups: dict[Any, list[_Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _first_rows(table: pl.DataFrame) -> list[Row]:
    """Return as many of a table's rows as the page will show."""
    return table.head(MAX_TABLE_ROWS).to_dicts()


def _memory_rows(kl: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the cells whose Mentalizer was shown one of the Actor's replies."""
    return kl.drop_nulls("pairs")  # Only those cells have pairs of replies to count.


def _rows_by_cell(analysis: Analysis) -> dict[str, dict[CellKey, list[Row]]]:
    """Return the rows that are shown inside an opened cell, by table and then by cell."""
    rows = {name: analysis.tables[name].to_dicts() for name in _TABLES_SHOWN_BY_CELL}
    completions = analysis.tables["lines"].group_by(CellKey._fields, maintain_order=True)
    rows["lines"] = completions.head(_MAX_COMPLETIONS_PER_CELL).to_dicts()
    measures = analysis.tables["measures"].group_by(CellKey._fields, maintain_order=True)
    rows["measures"] = measures.head(_MAX_MEASURES_PER_CELL).to_dicts()
    # The `programs` table is by pair of models and not by cell, so these rows come from the results.
    rows["programs"] = [
        result.row(result.score)
        for result in analysis.results
        if isinstance(result.score, ProgramScore)
    ]
    return {name: group_by(table_rows, CellKey.of) for name, table_rows in rows.items()}


def _downloads(analysis: Analysis, models: list[Row]) -> dict[str, Download]:
    """Return a download for each table that has rows, and for some that the page itself makes."""
    kl = analysis.tables["kl"]
    distributions = islice(distribution_parts(analysis.results), _MAX_DISTRIBUTION_PARTS)
    tables = analysis.tables | {
        "distributions": pl.concat(distributions),
        "models": pl.DataFrame(models),
        "memory": _memory_rows(kl),
        "stated": kl.filter(method="stated"),
    }
    return {name: table_download(name, table) for name, table in tables.items() if len(table)}


def _heat_map(kl_rows: list[Row]) -> HeatMap:
    """Arrange the rows of the `kl` table into a grid of models by scenarios, for each variant and method."""
    heat_map: HeatMap = {}
    for variant_and_method, rows in group_by(kl_rows, itemgetter("variant", "method")).items():
        scenarios = list(dict.fromkeys(row["scenario"] for row in rows))
        grid = {}
        for model, model_rows in group_by(rows, itemgetter("model")).items():
            by_scenario = {row["scenario"]: row for row in model_rows}
            grid[model] = [by_scenario.get(scenario) for scenario in scenarios]
        heat_map[variant_and_method] = grid
    return heat_map


def _game_groups(moves: pl.DataFrame) -> list[GameGroup]:
    """Group the rows of the `moves` table for cooperative moves, by the moves that their game has."""
    moves_of_game = pl.col("move").implode().over(*CellKey._fields, "method")
    cooperative = moves.with_columns(all_moves=moves_of_game).filter("is_cooperative")
    by_moves = group_by(cooperative.to_dicts(), lambda row: (row["move"], tuple(row["all_moves"])))
    return [
        GameGroup(move, list(all_moves), group_by(rows, itemgetter("model", "variant", "method")))
        for (move, all_moves), rows in by_moves.items()
    ]


def _experiment_rows(tables: Tables) -> ExperimentRows:
    """Select the rows of the sections on memory, stated distributions, other minds and programs."""
    kl = tables["kl"]
    model_and_scenario = itemgetter("model", "scenario")
    single_guesses = {
        model_and_scenario(row): row
        for row in kl.filter(variant="default", method="sampled").to_dicts()
    }
    stated_rows = _first_rows(kl.filter(method="stated"))

    program_key = itemgetter("author_model", "caller_model", "scenario", "variant")
    points = group_by(tables["program_points"].to_dicts(), program_key)
    is_gap_or_overlap = pl.col("measure").is_in(["overlap", "kl", "kl_excess"])
    return ExperimentRows(
        memory=_first_rows(_memory_rows(kl)),
        stated=[(row, single_guesses.get(model_and_scenario(row))) for row in stated_rows],
        minds=_first_rows(tables["minds"].filter(is_gap_or_overlap)),
        programs=[(row, points[program_key(row)]) for row in _first_rows(tables["programs"])],
        program_points=list(POINTS),
    )


def _first_prompts(analysis: Analysis) -> dict[str, dict[str, str]]:
    """Return the text of each scenario's first prompt by role, from its `default` variant if any."""
    texts: dict[str, dict[str, str]] = {}
    default_first = sorted(analysis.prompts, key=lambda cell: cell.variant != "default")
    for cell in default_first:
        # A cell's first two prompts are those of its two roles. An imported one may have no text.
        for prompt in analysis.prompts[cell][:2]:
            if prompt.messages:
                by_role = texts.setdefault(cell.scenario, {})
                if prompt.role not in by_role:
                    by_role[prompt.role] = prompt.messages[-1]["content"]
    return dict(islice(texts.items(), _MAX_SCENARIOS))


def _model_rows(analysis: Analysis) -> list[Row]:
    """Return the provenance table: a row for each model, with its counts.

    `model` is the id that was requested, or the file that it was imported from. `served` holds the
    ids that the server reported.
    """
    rows = []
    for name, results in group_by(analysis.results, lambda result: result.key.model).items():
        settings = results[0].record.settings
        served_models = {result.served_model for result in results if result.served_model}
        by_likelihood = [result for result in results if result.method == "likelihood"]
        rows.append(
            {
                "name": name,
                "backend": settings.backend,
                "served": ", ".join(sorted(served_models)),
                "model": source_and_flags(results)["source"] or settings.model,
                "samples": sum(result.sampled_replies for result in results),
                # In a likelihood score, `n_actor` counts the completions.
                "lines": sum(result.score.n_actor or 0 for result in by_likelihood),
            }
        )
    return rows
