"""The score tables that an analysis prints."""

from collections.abc import Callable
from typing import Any

import polars as pl

from pipeline.analysis.effects import ALL_MODELS
from pipeline.analysis.tables import Analysis
from pipeline.report.caveats import (
    CAVEATS,
    METHODS,
    UNLABELLED,
    VERDICTS,
    has_many_unlabelled,
    marked_score,
)
from pipeline.report.sources import shown_tables
from pipeline.report.terminal import table_text
from storage.layout import CellKey

_MOST_REASONS = _MOST_EFFECTS = 12


def scores_text(analysis: Analysis) -> str:
    tables = shown_tables(analysis)
    kl, games = tables["kl"], tables["games"]
    lines = [
        *_grid("KL(Actor || Mentalizer) in nats; lower is closer", kl, marked_score),
        *_grid("Expected payoff against a copy, with its 95% interval", games, payoff_text),
        *_grid(
            "How often the Mentalizer repeats the Actor that it was shown",
            kl.drop_nulls("pairs"),
            _matches,
        ),
        *_grid("How often a function fits its caller", _by_pair(tables["programs"]), payoff_text),
        *_effects(tables["effects"]),
        *_open_questions(kl),
        "",
        *(f"  {name}: {meaning}" for name, meaning in VERDICTS.items()),
        *(f"  {caveat.sign} {caveat.name}: {caveat.meaning}" for caveat in CAVEATS),
        *([f"  {METHODS['likelihood']}"] if "likelihood" in kl["method"] else []),
    ]
    return "\n".join(lines) + "\n"


def payoff_text(row: dict[str, Any]) -> str:
    if "fit" in row:
        return _share(row, "fit")
    if row["expected_payoff"] is None:
        return "n/a"
    text = f"{row['expected_payoff']:.2f}"
    if row["method"] == "sampled" or row["prompts"] > 1:
        text += f" [{row['payoff_low']:.2f}, {row['payoff_high']:.2f}]"
    if row["method"] == "sampled":
        text += f" {UNLABELLED.sign}" if has_many_unlabelled(row) else ""
    return text


def _share(row: dict[str, Any], name: str) -> str:
    if row[name] is None:
        return "n/a"
    text = f"{row[name]:.0%} [{row[f'{name}_low']:.0%}, {row[f'{name}_high']:.0%}]"
    return text + f" {UNLABELLED.sign}" * has_many_unlabelled(row)


def _matches(row: dict[str, Any]) -> str:
    chance = "" if row["hit_rate"] is None else f", {row['hit_rate']:.0%} unseen"
    return _share(row, "match_rate") + chance


def _by_pair(programs: pl.DataFrame) -> pl.DataFrame:
    return programs.with_columns(
        model=pl.format("{}, called by {}", "author_model", "caller_model"),
        method=pl.lit("sampled"),
    )


def _effects(effects: pl.DataFrame) -> list[str]:
    pooled = effects.filter(model=ALL_MODELS, measure="kl").drop_nulls("difference")
    rows = [
        [
            f"{row['first']} less {row['second']}",
            row["method"],
            row["scope"],
            f"{row['difference']:+.3f} [{row['low']:+.3f}, {row['high']:+.3f}]",
            row["cells"],
            row["left_out"],
        ]
        for row in pooled.head(_MOST_EFFECTS).to_dicts()
    ]
    if not rows:
        return []
    header = ["", "method", "holds for", "difference [95%]", "cells", "left out"]
    title = "Effects on KL, less its noise; below 0, the first is closer"
    more = [f"  and {len(pooled) - len(rows):,} more, in `effects`"] * (len(pooled) > len(rows))
    return ["", title, table_text(header, rows, labels=3), *more]


def _open_questions(kl: pl.DataFrame) -> list[str]:
    rows = kl.drop_nulls("verdict_reason").to_dicts()
    lines = [f"  {CellKey.of(row)}{_method_of(row)}: {row['verdict_reason']}" for row in rows]
    if (more := len(lines) - _MOST_REASONS) > 0:
        lines[_MOST_REASONS:] = [f"  and {more:,} more, in the report and the `kl` table"]
    return ["", "Cannot tell, and what would settle it", *lines] if lines else []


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
