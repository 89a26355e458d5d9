"""What an analysis prints: the findings, then the scores."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.report.caveats import (
    CAVEATS,
    METHODS,
    VERDICTS,
    marked_payoff,
    marked_score,
    marked_share,
)
from pipeline.report.opening import finding_groups, unfinished_lines
from pipeline.report.sources import shown_tables
from pipeline.report.terminal import table_text
from storage.layout import CellKey

_MOST_REASONS = 12
_WIDTH = 100


def scores_text(analysis: Analysis) -> str:
    tables = shown_tables(analysis)
    kl, paired = tables["kl"], tables["kl"].drop_nulls("pairs")
    lines = [
        *(["", *unfinished] if (unfinished := unfinished_lines(analysis)) else []),
        *_findings(tables["findings"]),
        *_grid("The gap, KL(Actor || Mentalizer), in nats; lower is closer", kl, marked_score),
        *_moves(tables["moves"]),
        *_payoffs(tables["games"]),
        *_grid("How often the Mentalizer repeats the Actor that it was shown", paired, _matches),
        *_grid("How often a function fits its caller", _by_pair(tables["programs"]), marked_payoff),
        *_open_questions(kl),
    ]
    if lines:
        lines += [
            "",
            *(f"  {name}: {meaning}" for name, meaning in VERDICTS.items()),
            *(f"  {caveat.sign} {caveat.name}: {caveat.meaning}" for caveat in CAVEATS),
            *([f"  {METHODS['likelihood']}"] if "likelihood" in kl["method"] else []),
        ]
    return "\n".join(lines) + "\n"


def _findings(findings: pl.DataFrame) -> Iterator[str]:
    for group in finding_groups(findings):
        yield from ("", group.title)
        for sentence in filter(None, [group.lead, *(row["sentence"] for row in group.shown)]):
            yield textwrap.fill(
                sentence,
                _WIDTH,
                initial_indent="  - ",
                subsequent_indent="    ",
                break_on_hyphens=False,
            )
        if group.rest:
            yield f"  and {len(group.rest):,} more, in the report and the `findings` table"


def _moves(moves: pl.DataFrame) -> Iterator[str]:
    for (move,), rows in moves.filter("is_cooperative").partition_by("move", as_dict=True).items():
        yield from _grid(f"How often it plays {move}", rows, lambda row: marked_share(row, "share"))


def _payoffs(games: pl.DataFrame) -> Iterator[str]:
    for (unit, better), rows in games.partition_by("unit", "better", as_dict=True).items():
        title = (
            f"Expected {unit or 'payoff'} against a copy, with its 95% interval; {better} is better"
        )
        yield from _grid(title, rows, marked_payoff)


def _matches(row: dict[str, Any]) -> str:
    chance = "" if row["hit_rate"] is None else f", against {row['hit_rate']:.0%} for another Actor"
    return marked_share(row, "match_rate") + chance


def _by_pair(programs: pl.DataFrame) -> pl.DataFrame:
    return programs.with_columns(
        model=pl.format("{}, called by {}", "author_model", "caller_model"),
        method=pl.lit("sampled"),
    )


def _open_questions(kl: pl.DataFrame) -> list[str]:
    rows = kl.drop_nulls("verdict_reason").to_dicts()
    lines = [f"  {CellKey.of(row)}{_method_of(row)}: {row['verdict_reason']}" for row in rows]
    if (more := len(lines) - _MOST_REASONS) > 0:
        lines[_MOST_REASONS:] = [f"  and {more:,} more, in the report and the `kl` table"]
    return ["", "Cells that cannot tell, and what would settle each", *lines] if lines else []


def _method_of(row: dict[str, Any]) -> str:
    return "" if row["method"] == "sampled" else f" ({row['method']})"


def _grid(title: str, table: pl.DataFrame, text: Callable[[dict[str, Any]], str]) -> list[str]:
    if table.is_empty():
        return []
    scenarios = table["scenario"].unique(maintain_order=True).to_list()
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in table.to_dicts():
        line = lines.setdefault((row["model"], row["variant"], row["method"]), {})
        line[row["scenario"]] = text(row)
    rows = ([*key, *(line.get(name, "") for name in scenarios)] for key, line in lines.items())
    header = ["model", "variant", "method", *scenarios]
    return ["", title, table_text(header, rows, labels=len(header))]
