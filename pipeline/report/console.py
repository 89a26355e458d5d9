"""The score tables that an analysis prints."""

from collections.abc import Callable
from typing import Any

import polars as pl

from pipeline.analysis.tables import Analysis
from pipeline.report.verdicts import CAVEATS, INVALID, marked_score
from pipeline.terminal import print_table, say


def print_scores(analysis: Analysis) -> None:
    kl, games = analysis.tables["kl"], analysis.tables["games"]
    _print_grid("KL(Actor || Mentalizer) in nats; lower is closer", kl, marked_score)
    _print_grid("Expected payoff against a copy, with its 95% interval", games, payoff_text)
    say()
    for caveat in CAVEATS:
        say(f"  {caveat.sign} {caveat.name}: {caveat.meaning}")
    say()


def payoff_text(row: dict[str, Any]) -> str:
    if row["expected_payoff"] is None:
        return "n/a"
    text = f"{row['expected_payoff']:.2f}"
    if row["method"] == "sampled":
        text += f" [{row['payoff_low']:.2f}, {row['payoff_high']:.2f}]"
        text += f" {INVALID.sign}" if 2 * row["valid_actor"] < row["n_actor"] else ""
    return text


def _print_grid(title: str, table: pl.DataFrame, text: Callable[[dict[str, Any]], str]) -> None:
    if table.is_empty():
        return
    scenarios = table["scenario"].unique(maintain_order=True).to_list()
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in table.to_dicts():
        lines.setdefault((row["model"], row["variant"], row["method"]), {})[row["scenario"]] = text(
            row
        )
    say(f"\n{title}")
    rows = ([*key, *(line.get(name, "") for name in scenarios)] for key, line in lines.items())
    print_table(["model", "variant", "method", *scenarios], rows, labels=3 + len(scenarios))
