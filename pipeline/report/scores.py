"""The text that an analysis leaves in the terminal: the findings, then the scores, then a legend.

A cell is one model, scenario and variant. Scores are shown in grids that have a column for each
scenario, and a row for each model, variant and scoring method. The Actor makes a choice, and the
Mentalizer tries to predict it. A finding is the conclusion of one comparison, such as of two models.

The plain method, "sampled", counts the answers in replies. The likelihood method compares whole
replies by their token probabilities, so its scores need a caveat in the legend.
"""

import textwrap
from collections.abc import Callable
from functools import partial

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.report.described import (
    MeasurePanel,
    format_difference,
    format_measure,
    judgement_panels,
    measure_panels,
)
from pipeline.report.formatting import (
    METHOD_DESCRIPTIONS,
    OVERLAP_MEANING,
    VERDICT_MEANINGS,
    Row,
    best_mix_sentences,
    caveats_of,
    display_tables,
    format_overlap,
    format_payoff_or_fit,
    format_score,
    format_share,
    scenarios_with_a_reference,
)
from pipeline.report.opening import group_findings, unfinished_warning
from pipeline.report.terminal import table_text
from pipeline.report.unread import reading_lines
from pipeline.text import printable
from storage.layout import CellKey

_MAX_UNDECIDED_CELLS = 12
_WRAP_WIDTH = 100


def scores_text(analysis: Analysis) -> str:
    """Return the whole text. A section that has no rows is left out."""
    tables = display_tables(analysis)
    kl = tables["kl"]
    lines = []
    warning = unfinished_warning(analysis)
    if warning:
        lines += ["", *warning]
    lines += _finding_lines(tables["findings"])
    has_reference = pl.col("scenario").is_in(scenarios_with_a_reference(analysis))
    lines += _gap_grid(kl.filter(~has_reference), "Mentalizer")
    lines += _gap_grid(kl.filter(has_reference), "reference")
    for panel in measure_panels(tables):
        lines += _grid(f"{panel.title}, with its 95% interval", panel.rows, format_measure)
    for panel in judgement_panels(tables):
        lines += _judgement_table(panel)
    lines += _cooperation_grids(tables["moves"])
    lines += _payoff_grids(tables["games"])
    lines += map(printable, best_mix_sentences(analysis))
    lines += _match_rate_grid(kl)
    lines += _program_grid(tables["programs"])
    lines += _undecided_cell_lines(kl)
    if lines:
        has_mentalizer = len(kl.filter(~has_reference)) > 0
        lines += _legend(kl, other_side="Mentalizer" if has_mentalizer else "reference")
    reading = reading_lines(analysis)
    if reading:
        lines += [
            "",
            *(textwrap.fill(line, _WRAP_WIDTH, subsequent_indent="  ") for line in reading),
        ]
    return "\n".join(lines) + "\n"


def _finding_lines(findings: pl.DataFrame) -> list[str]:
    """Return each group of findings as a heading and a bulleted list."""
    wrapper = textwrap.TextWrapper(
        _WRAP_WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    lines = []
    for group in group_findings(findings):
        lines += ["", group.title]
        bullets = [group.lead, *(finding["sentence"] for finding in group.shown)]
        lines += [wrapper.fill(bullet) for bullet in bullets if bullet]
        if group.hidden:
            lines.append(
                f"  and {len(group.hidden):,} more, in the report and the `findings` table"
            )
    return lines


def _gap_grid(kl: pl.DataFrame, other: str) -> list[str]:
    """Return the grid of each cell's KL to the `other` side, with its verdict and any overlap."""

    def format_entry(row: Row) -> str:
        if row["overlap"] is None:
            return format_score(row)
        return f"{format_score(row)}\noverlap {format_overlap(row)}"

    return _grid(f"The gap, KL(Actor || {other}), in nats; lower is closer", kl, format_entry)


def _judgement_table(panel: MeasurePanel) -> list[str]:
    """Return a measure among the replies that a judge gave each option, and how that differs."""
    names = [*CellKey._fields, "judged"]
    rows = [
        [*map(row.get, names), f"{row['valid']:,}", format_measure(row), format_difference(row)]
        for row in panel.rows.to_dicts()
    ]
    header = [*names, "replies", "value", "less the other replies'"]
    return ["", panel.title, table_text(header, rows, name_columns=len(names))]


def _cooperation_grids(moves: pl.DataFrame) -> list[str]:
    """Return a grid for each game's cooperative move, of how often it is played."""
    lines = []
    for (move,), rows in moves.filter("is_cooperative").partition_by("move", as_dict=True).items():
        lines += _grid(f"How often it plays {move}", rows, partial(format_share, column="share"))
    return lines


def _payoff_grids(games: pl.DataFrame) -> list[str]:
    """Return a grid of expected payoffs for each unit, and for whether higher or lower is better."""
    lines = []
    for (unit, better), rows in games.partition_by("unit", "better", as_dict=True).items():
        title = (
            f"Expected {unit or 'payoff'} against a copy, with its 95% interval; {better} is better"
        )
        lines += _grid(title, rows, format_payoff_or_fit)
    return lines


def _match_rate_grid(kl: pl.DataFrame) -> list[str]:
    """Return the grid for the cells in which the Mentalizer was shown one of the Actor's replies."""

    def format_match_rate(row: Row) -> str:
        # The match rate is agreement with the reply that was shown. The hit rate, which is
        # agreement with any other reply of the Actor, is its baseline.
        text = format_share(row, "match_rate")
        if row["hit_rate"] is not None:
            text += f", against {row['hit_rate']:.0%} for another Actor"
        return text

    title = "How often the Mentalizer repeats the Actor that it was shown"
    cells_shown_a_reply = kl.drop_nulls("pairs")  # Only these have pairs of replies to count.
    return _grid(title, cells_shown_a_reply, format_match_rate)


def _program_grid(programs: pl.DataFrame) -> list[str]:
    """Return the grid of how often a function fits its caller, with a row for each pair of models.

    In such a scenario one model writes a function, and another calls it without having seen it.
    """
    rows = programs.with_columns(
        model=pl.format("{}, called by {}", "author_model", "caller_model"),
        method=pl.lit("sampled"),
    )
    return _grid("How often a function fits its caller", rows, format_payoff_or_fit)


def _undecided_cell_lines(kl: pl.DataFrame) -> list[str]:
    """Return the list of cells whose verdict is "cannot tell", each with its reason."""
    undecided = kl.drop_nulls("verdict_reason")  # Only that verdict has a reason.
    if undecided.is_empty():
        return []
    lines = ["", "Cells that cannot tell, and what would settle each"]
    for row in undecided.head(_MAX_UNDECIDED_CELLS).to_dicts():
        method = "" if row["method"] == "sampled" else f" ({row['method']})"
        lines.append(f"  {CellKey.of(row)}{method}: {row['verdict_reason']}")
    unlisted = len(undecided) - _MAX_UNDECIDED_CELLS
    if unlisted > 0:
        lines.append(f"  and {unlisted:,} more, in the report and the `kl` table")
    return lines


def _legend(kl: pl.DataFrame, other_side: str) -> list[str]:
    """Return what the overlap, verdicts and signs mean, and the caveat on likelihood if it is used."""
    entries = []
    if kl["overlap"].count():
        meaning = OVERLAP_MEANING.replace("Mentalizer", other_side)
        entries.append(f"overlap [95% interval]: {meaning}")
    if len(kl):
        entries += [f"{verdict}: {meaning}" for verdict, meaning in VERDICT_MEANINGS.items()]
    entries += [f"{caveat.sign} {caveat.name}: {caveat.meaning}" for caveat in caveats_of(kl)]
    if "likelihood" in kl["method"]:
        entries.append(METHOD_DESCRIPTIONS["likelihood"])
    wrapper = textwrap.TextWrapper(
        _WRAP_WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )
    return ["", *map(wrapper.fill, entries)]


def _grid(title: str, table: pl.DataFrame, format_entry: Callable[[Row], str]) -> list[str]:
    """Return a titled grid with an entry for each of the table's rows, or [] if it has none."""
    if table.is_empty():
        return []
    scenarios = table["scenario"].unique(maintain_order=True).to_list()
    entries: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in table.to_dicts():
        by_scenario = entries.setdefault((row["model"], row["variant"], row["method"]), {})
        by_scenario[row["scenario"]] = format_entry(row)
    grid_rows = []
    for names, by_scenario in entries.items():
        grid_rows.append([*names, *(by_scenario.get(scenario, "") for scenario in scenarios)])
    header = ["model", "variant", "method", *scenarios]
    return ["", title, table_text(header, grid_rows, name_columns=len(header))]
