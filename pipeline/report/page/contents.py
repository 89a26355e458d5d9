"""The contents of the page, gathered from an analysis into the values that its templates use.

A cell is one model, scenario and variant. In it the Actor answers a prompt, and the Mentalizer tries
to predict that answer. A method, such as sampled or exact, is one way to score a cell. The
likelihood method scores whole completions by their token probabilities, and the tables call those
completions `lines`. An effect is a mean difference between two sides, such as two models, and a
finding is the conclusion about one such comparison.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from pipeline.analysis.distributions import distribution_parts
from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.score_rows import ProgramScore
from pipeline.analysis.tables import Analysis
from pipeline.reading.code.assumptions import POINTS
from pipeline.report.described import MeasurePanel, judgement_panels, measure_panels
from pipeline.report.figures import Figure
from pipeline.report.forest import MAX_MODEL_PAIRS, ForestPanel, forest_panels
from pipeline.report.formatting import (
    METHOD_DESCRIPTIONS,
    Caveat,
    Row,
    Tables,
    best_mix_sentences,
    caveats_in,
    display_tables,
    group_by,
    imported_model_names,
    scenarios_with_a_reference,
)
from pipeline.report.invalid_replies import InvalidSummary, summarise_invalid
from pipeline.report.methods.blocks import Block
from pipeline.report.opening import Opening
from pipeline.report.score_grid import ScoreGrid, score_grids
from pipeline.report.trajectories import trajectory_caveats
from pipeline.report.unread import reading_lines
from pipeline.report.wordings import ScenarioPrompts
from pipeline.text import counted
from storage.catalog import Catalog, JudgeRecord
from storage.layout import CellKey

MAX_TABLE_ROWS = 1000
_MAX_TILES = 4000  # How many rows of a table go into the heat map, or into the grids of games.
_MAX_COMPLETIONS_PER_CELL = 8  # The `lines` table has those that add most to the score first.
_MAX_MEASURES_PER_CELL = 40
# The `distributions` table is made in large parts. With more than these, it is too large to offer.
_MAX_DISTRIBUTION_PARTS = 3
_MOST = 0.5
_BY_CHANCE = 0.05  # About this share of 95% intervals exclude a true value of 0.
_TABLES_SHOWN_BY_CELL = ("kl", "games", "answers", "numbers", "rules", "invalid", "positions")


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


@dataclass(frozen=True, kw_only=True)
class PageParts:
    """The parts of the page that are also written as files, or shown in the terminal."""

    opening: Opening
    figures: list[Figure]
    prompts: list[ScenarioPrompts]
    methods: list[Block]
    methods_markdown: str
    latex: dict[str, str]  # By table.


@dataclass
class PageContents:
    """The templates' variables. A dict that `group_by` made gives [] for a missing key."""

    # The opening.
    catalog: Catalog
    title: str
    made_at: str
    excluded_notes: list[str]  # On what the store holds that the tables leave out.
    verdict_counts: Counter[str]  # How many rows of the `kl` table have each verdict.
    has_mentalizer: bool  # Whether any scenario does.
    references: list[str]  # The scenarios that have a reference in its place.
    caveats: list[Caveat]  # Those that any row has.
    has_left_out: bool  # Whether any row is in no mean.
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
    score_grids: list[ScoreGrid]
    has_all_scores: bool  # Whether the grids have every row of the `kl` table.
    experiments: ExperimentRows
    self_knowledge: str  # The answer that those rows give.
    self_advantages: list[Row]  # Whether two models predict themselves better than each other.
    invalid_summaries: list[InvalidSummary]
    reading_lines: list[str]  # On any `reader`, and on the forms of many unread replies.
    judges: list[JudgeRecord]  # Without the reader.
    downloadable: dict[str, pl.DataFrame | None]  # By table. None is one far too large to offer.


def page_contents(analysis: Analysis) -> PageContents:
    """Gather all that the page shows, except its charts and the details of each cell."""
    tables = display_tables(analysis)
    kl_rows = analysis.tables["kl"].to_dicts()
    used_methods = {result.method for result in analysis.results}
    # Each pair of models has a row in both orders, with the same self-advantage.
    is_first_order = pl.col("actor_model") < pl.col("mentalizer_model")
    self_advantages = tables["cross_model"].filter(is_first_order).drop_nulls("self_advantage")
    has_mentalizer = any("mentalizer" in result.record.roles for result in analysis.results)
    references = scenarios_with_a_reference(analysis)
    flagged = [table for table in tables.values() if "flags" in table]
    with_reasons = [table for table in flagged if table.schema.get("left_out") == pl.String]
    return PageContents(
        catalog=analysis.catalog,
        made_at=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        title=_title(analysis, has_mentalizer),
        excluded_notes=[*analysis.view.describe_retired(), *analysis.view.describe_stale()],
        verdict_counts=Counter(row["verdict"] for row in kl_rows),
        has_mentalizer=has_mentalizer,
        references=references,
        caveats=caveats_in(flags for table in flagged for flags in table["flags"].unique()),
        has_left_out=any(table["left_out"].count() for table in with_reasons),
        measure_panels=measure_panels(tables),
        judgement_panels=judgement_panels(tables),
        best_mixes=best_mix_sentences(analysis),
        tables={name: _first_rows(table) for name, table in tables.items()},
        by_cell=_rows_by_cell(analysis),
        imported_names=imported_model_names(analysis),
        used_methods=[method for method in METHOD_DESCRIPTIONS if method in used_methods],
        smoothing=analysis.smoothing,
        forest=forest_panels(tables),
        effects=_first_rows(_listed_effects(tables)),
        games=_game_groups(tables["moves"].head(_MAX_TILES)),
        trajectory_caveats=trajectory_caveats(tables["trajectory_summary"]),
        score_grids=_linked_score_grids(tables["kl"].head(_MAX_TILES), kl_rows),
        has_all_scores=len(kl_rows) <= _MAX_TILES,
        experiments=_experiment_rows(tables),
        self_knowledge=_describe_self_advantages(self_advantages),
        self_advantages=_first_rows(self_advantages),
        invalid_summaries=summarise_invalid(analysis),
        reading_lines=reading_lines(analysis),
        judges=[judge for judge in analysis.catalog.judges if not judge.is_reader],
        downloadable=_downloadable(analysis),
    )


def _title(analysis: Analysis, has_mentalizer: bool) -> str:
    """Return the question that this kind of study asks."""
    if len(analysis.tables["programs"]) and analysis.tables["kl"].is_empty():
        return "Can two copies of a model write one program?"
    if has_mentalizer:
        return "Can a model predict its own copy?"
    if len(analysis.tables["kl"]):
        return "Do a model's answers follow a known distribution?"
    if len(analysis.tables["games"]) and analysis.tables["answers"].is_empty():
        return "How does a model play a game?"
    return "What does a model answer?"


def section_titles(
    contents: PageContents, parts: PageParts, figures: dict[str, list[Figure]]
) -> dict[str, str]:
    """Return the title of each section that has something to show, by its anchor and in page order."""
    experiments = contents.experiments
    has_other_views = contents.tables["summary"] or figures.get("metadata")
    sections = [
        ("terms", "How to read this page", True),
        ("scores", "The gap, by model and scenario", contents.score_grids),
        ("measures", "What each model answers", contents.measure_panels),
        ("judges", "What the judges saw", contents.judges),
        ("games", "How each model plays", contents.games or figures.get("games")),
        ("trajectories", "When the answer is settled", figures.get("trajectories")),
        ("memory", "Memory against simulation", experiments.memory),
        ("stated", "A stated distribution", experiments.stated),
        ("minds", "Knowing oneself, and knowing others", experiments.minds),
        ("programs", "Two agents, one program", experiments.programs),
        ("cross_model", "Does a model know its own answers best?", contents.self_advantages),
        ("effects", "Every comparison, by every measure", contents.tables["effects"]),
        (
            "unread",
            "Unusable replies",
            any(summary.invalid for summary in contents.invalid_summaries),
        ),
        ("checks", "Other views of the scores", has_other_views),
        ("prompts", "The prompts", parts.prompts),
        ("cells", "The answers behind each score", True),
        ("methods", "Methods", True),
    ]
    return {anchor: title for anchor, title, has_content in sections if has_content}


def _describe_self_advantages(rows: pl.DataFrame) -> str:
    """Say in how many comparisons two models surely match themselves better than each other."""
    reliable = rows.filter(pl.col("left_out").is_null()).drop_nulls("self_advantage_low")
    if reliable.is_empty():
        return "The data cannot tell, since no comparison of two models is reliable."
    ahead = len(reliable.filter(pl.col("self_advantage_low") > 0))
    behind = len(reliable.filter(pl.col("self_advantage_high") < 0))
    answer = "In part."
    if ahead > _MOST * len(reliable) and not behind:
        answer = "Yes." if ahead == len(reliable) else "Mostly."
    elif ahead <= _BY_CHANCE * len(reliable):
        answer = "The data do not show that."
    return (
        f"{answer} In {ahead:,} of {counted(len(reliable), 'comparison')} of two models, their guesses "
        f"surely match their own answers more often than each other's. In {behind:,}, the reverse holds."
    )


def _first_rows(table: pl.DataFrame) -> list[Row]:
    """Return as many of a table's rows as the page will show."""
    return table.head(MAX_TABLE_ROWS).to_dicts()


def _linked_score_grids(shown: pl.DataFrame, kl_rows: list[Row]) -> list[ScoreGrid]:
    """Return the grids, with each row's `cell` as the store names it. An imported model is shown as more."""
    grids = score_grids(shown.with_row_index("row"))
    for grid in grids:
        for row in filter(None, chain.from_iterable(grid.rows.values())):
            row["cell"] = CellKey.of(kl_rows[row["row"]])
    return grids


def _listed_effects(tables: Tables) -> pl.DataFrame:
    """Return the effects over all models, less those of pairs of models if the ranking stands for them."""
    effects = tables["effects"].filter(model=ALL_MODELS)
    is_model_pair = (pl.col("kind") == "model") & pl.col("claim").is_null()
    if effects.filter(is_model_pair).n_unique(["first", "second"]) > MAX_MODEL_PAIRS:
        return effects.filter(~is_model_pair)
    return effects


def _memory_rows(kl: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of the cells whose Mentalizer was shown one of the Actor's replies."""
    return kl.drop_nulls("pairs")  # Only those cells have pairs of replies to count.


def _rows_by_cell(analysis: Analysis) -> dict[str, dict[CellKey, list[Row]]]:
    """Return the rows that are shown inside an opened cell, by table and then by cell."""
    rows = {name: analysis.tables[name].to_dicts() for name in _TABLES_SHOWN_BY_CELL}
    completions = analysis.tables["lines"].group_by(CellKey._fields, maintain_order=True)
    rows["lines"] = completions.head(_MAX_COMPLETIONS_PER_CELL).to_dicts()
    unusable = analysis.tables["lines"].drop_nulls("reason")
    by_reason = unusable.group_by(*CellKey._fields, "reason", maintain_order=True)
    rows["unusable_lines"] = by_reason.agg(
        pl.sum("count", "adds"), pl.first("text", "item", "wording")
    ).to_dicts()
    measures = analysis.tables["measures"].group_by(CellKey._fields, maintain_order=True)
    rows["measures"] = measures.head(_MAX_MEASURES_PER_CELL).to_dicts()
    # The `programs` table is by pair of models and not by cell, so these rows come from the results.
    rows["programs"] = [
        result.row(result.score)
        for result in analysis.results
        if isinstance(result.score, ProgramScore)
    ]
    return {name: group_by(table_rows, CellKey.of) for name, table_rows in rows.items()}


def _downloadable(analysis: Analysis) -> dict[str, pl.DataFrame | None]:
    """Return each table that has rows, and some that the page itself makes."""
    kl = analysis.tables["kl"]
    tables = analysis.tables | {"memory": _memory_rows(kl), "stated": kl.filter(method="stated")}
    parts = list(islice(distribution_parts(analysis.results), _MAX_DISTRIBUTION_PARTS + 1))
    tables["distributions"] = pl.concat(parts)
    with_rows: dict[str, pl.DataFrame | None] = {
        name: table for name, table in tables.items() if len(table)
    }
    if len(parts) > _MAX_DISTRIBUTION_PARTS:
        with_rows["distributions"] = None
    return with_rows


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
