"""How the rows of the result tables are worded, so that the terminal, charts and page agree.

A row's `flags` column names its caveats, such as "undersampled", and each is shown as a
one-character sign. A row whose `left_out` column has a reason is in no mean or effect.

The Mentalizer tries to predict the Actor's answer. KL is the gap between their answers, and its
verdict says whether that gap is real. The overlap is how well the two agree, from 0 to 1. A method
is one way of computing the scores. A cell is one model, scenario and variant. A program's fit is
how often one model's function fits another's call.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import polars as pl

from pipeline.analysis.phrases import list_names
from pipeline.analysis.scores.registry import METHODS_BY_NAME
from pipeline.analysis.tables import Analysis
from pipeline.analysis.trust import ONE_ANSWER, UNDERSAMPLED, UNLABELLED, plain_words
from pipeline.analysis.verdict import CANNOT_TELL, CLOSE, CLOSE_BELOW, DIFFERS

Row = dict[str, Any]  # One row of a result table, by column name.
Tables = Mapping[str, pl.DataFrame]  # The result tables, by name.
_Item = TypeVar("_Item")

NOT_AVAILABLE = "n/a"
_ROUNDING_ERROR = 1e-12

OVERLAP_MEANING = (
    "how often the Mentalizer matches the Actor, as a share of how often each matches itself: "
    "100% if they answer alike, and 0% if they share no answer"
)


VERDICT_MEANINGS = {
    CLOSE: f"the gap is surely under {CLOSE_BELOW} nats",
    DIFFERS: "the gap is real, though perhaps small, and unusable replies do not explain it",
    CANNOT_TELL: "the data do not settle it",
}
VERDICT_MARKS = {CLOSE: "✓", DIFFERS: "▲", CANNOT_TELL: "○"}

# Each description begins with its method's name, which the page sets in bold. A family is a plain
# method, such as "sampled", with its special cases, such as "stated". The plain method comes first.
METHOD_DESCRIPTIONS = {
    name: METHODS_BY_NAME[name].explanation
    for method in METHODS_BY_NAME.values()
    for name in (method.family, method.name)
}

_MODEL_NAME_COLUMNS = (
    "model",
    "actor_model",
    "mentalizer_model",
    "baseline_model",
    "author_model",
    "caller_model",
)


class Caveat(NamedTuple):
    """A flag that a row can have, with its sign and its entry in the legend."""

    sign: str
    name: str  # As in the `flags` column.
    meaning: str

    @property
    def title(self) -> str:
        return plain_words(self.name)


CAVEATS = (
    Caveat(
        "!",
        UNLABELLED,
        "a tenth or more gave no answer that could be read, or the listed options hold under half of "
        "the model's probability",
    ),
    Caveat("=", ONE_ANSWER, "the Actor always gives the same answer"),
    Caveat(
        "?",
        UNDERSAMPLED,
        "there are so many different answers that noise inflates the gap, though not the overlap",
    ),
)


def group_by(items: Iterable[_Item], key: Callable[[_Item], Any]) -> dict[Any, list[_Item]]:
    """Group the items by key, keeping their order. A key with no items gives an empty list."""
    groups: dict[Any, list[_Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def caveats_in(flags: Iterable[str | None]) -> list[Caveat]:
    """Return the caveats that any of these values of a `flags` column has."""
    used = ",".join(filter(None, set(flags)))
    return [caveat for caveat in CAVEATS if caveat.name in used]


def signs_key(flags: Iterable[str | None]) -> str:
    """Return a key to the signs of these flags on one line, or "" if they have none."""
    return "; ".join(f"{caveat.sign} {caveat.title}" for caveat in caveats_in(flags))


def flag_signs(row: Row) -> str:
    """Return the signs of a row's flags, such as "! ?". The row may be from any table."""
    flags = row["flags"] or ""
    return " ".join(caveat.sign for caveat in CAVEATS if caveat.name in flags)


def flag_signs_suffix(flags: pl.Expr) -> pl.Expr:
    """Return an expression for the signs of a `flags` column, each with a space before it."""
    signs = [
        pl.when(flags.str.contains(caveat.name, literal=True)).then(pl.lit(caveat.sign))
        for caveat in CAVEATS
    ]
    return pl.concat_str(pl.lit(""), *signs, separator=" ", ignore_nulls=True)


def warning_marks(row: Row) -> str:
    """Return the signs of a cell's or a prompt's row, and "left out" if it is in no mean.

    Use `flag_signs` for the row of a mean, where `left_out` is a count of cells.
    """
    if row["left_out"]:
        return f"{flag_signs(row)} left out"
    return flag_signs(row)


def format_score(row: Row) -> str:
    """Return a row's KL with its verdict and warnings, such as "0.412 differs ?"."""
    score = format_number(row["kl"], ".3f")
    return f"{score} {row['verdict']} {warning_marks(row)}".rstrip()


def overlap_percent(overlap: float) -> str:
    """Return an overlap as a percentage of at most 100. Noise can take its estimate above that."""
    return format(min(1.0, overlap), "z.0%")


def format_overlap(row: Row) -> str:
    """Return a row's overlap with its interval unless it is exact, such as "87% [80%, 100%]"."""
    if row["overlap"] is None:
        return NOT_AVAILABLE
    columns = ("overlap", "overlap_low", "overlap_high")
    value, low, high = (overlap_percent(row[column]) for column in columns)
    if row["overlap_high"] > row["overlap_low"]:
        return f"{value} [{low}, {high}]"
    return value


def format_share(row: Row, column: str) -> str:
    """Return a column's share with its interval and the row's warnings, such as "70% [60%, 79%] !"."""
    return _format_with_interval(row, column, bounds_prefix=column, spec=".0%")


def format_payoff_or_fit(row: Row) -> str:
    """Return a game's expected payoff, or for a row about programs their fit, with its interval."""
    if "fit" in row:
        return format_share(row, "fit")
    # Where only one of many players can win, two decimals would show nothing.
    is_small = 0 < abs(row["payoff_high"] or 0) < 0.1 and abs(row["payoff_low"]) < 0.1
    spec = ".4f" if is_small else ".2f"
    return _format_with_interval(row, "expected_payoff", bounds_prefix="payoff", spec=spec)


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Return the value in this format, or "n/a" for None."""
    return NOT_AVAILABLE if value is None else format(value, spec)


def format_amount(value: float | None) -> str:
    """Return a number of any size: to two decimals, or to three digits if it is below 1."""
    if value is not None and abs(value) >= 1:
        return f"{value:,.2f}"
    return format_number(value, ".3g")


def format_settings(fields: Mapping[str, Any]) -> str:
    """Return fields as "temperature = 1.0, top_p = 1"."""
    return ", ".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items()
    )


def format_change(value: float | None) -> str:
    """Return a difference of any size with its sign: to three decimals, unless it needs more."""
    is_tiny = value is not None and _ROUNDING_ERROR < abs(value) < 0.01
    return format_number(value, "+.2g" if is_tiny else "+z,.3f")


def _format_with_interval(row: Row, column: str, *, bounds_prefix: str, spec: str) -> str:
    """Return a value, its interval unless that has zero width, and the row's warnings.

    The interval is in the columns `<bounds_prefix>_low` and `<bounds_prefix>_high`.
    """
    if row[column] is None:
        return NOT_AVAILABLE
    text = format(row[column], spec)
    low, high = row[f"{bounds_prefix}_low"], row[f"{bounds_prefix}_high"]
    if high > low:
        text += f" [{low:{spec}}, {high:{spec}}]"
    return f"{text} {warning_marks(row)}".rstrip()


def scenarios_with_a_reference(analysis: Analysis) -> list[str]:
    """Return the scenarios whose Actor is compared with a reference, and not with a Mentalizer."""
    scenarios = analysis.catalog.scenarios
    names = dict.fromkeys(record.key.scenario for record in analysis.catalog.cells)
    return [name for name in names if scenarios[name].reference is not None]


def game_sentences(analysis: Analysis) -> list[str]:
    """Return a sentence that explains each game, or each group of games that are alike."""
    cooperative = analysis.tables["moves"].filter("is_cooperative")
    move_by_game = dict(cooperative.select("scenario", "move").rows())
    games_by_rules: dict[str, list[str]] = {}
    for name in analysis.tables["games"]["scenario"].unique(maintain_order=True):
        scenario = analysis.catalog.scenarios[name]
        moves = " or ".join(f'"{move}"' for move in scenario.options)
        rules = f"the model is one of {scenario.players or 2:,} players, who each choose {moves}."
        if name in move_by_game:
            rules += f' If all choose alike, "{move_by_game[name]}" pays best.'
        games_by_rules.setdefault(rules, []).append(name)
    return [f"In {list_names(names)}, {rules}" for rules, names in games_by_rules.items()]


def best_mix_sentences(analysis: Analysis) -> list[str]:
    """Return a sentence for each game in which copies do best by mixing their moves."""
    mixed = analysis.tables["games"].filter(pl.col("best_share").is_between(0, 1, closed="none"))
    sentences = []
    for row in mixed.unique("scenario", keep="first", maintain_order=True).to_dicts():
        move = analysis.catalog.scenarios[row["scenario"]].options[0]
        sentences.append(
            f'In {row["scenario"]}, copies do best if each chooses "{move}" '
            f"{100 * row['best_share']:.3g}% of the time. The expected {row['unit'] or 'payoff'} is "
            f"then {format_amount(row['best_payoff'])}."
        )
    return sentences


def imported_model_names(analysis: Analysis) -> dict[str, str]:
    """Return the name to show for each model with imported replies, such as "gpt (from old.csv)"."""
    sources_by_model: dict[str, set[str]] = {}
    for record in analysis.catalog.cells:
        for imported in record.imports.values():
            sources_by_model.setdefault(record.key.model, set()).add(imported.source)
    names = {}
    for model, sources in sources_by_model.items():
        origin = next(iter(sources)) if len(sources) == 1 else f"{len(sources)} files"
        names[model] = f"{model} (from {origin})"
    return names


def display_tables(analysis: Analysis) -> dict[str, pl.DataFrame]:
    """Return the analysis's tables, with each imported model's name saying where it came from."""
    names = imported_model_names(analysis)
    if not names:
        return analysis.tables
    return {name: _rename_models(table, names) for name, table in analysis.tables.items()}


def _rename_models(table: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """Replace these models' names in every column that holds the name of a model."""
    renamed = [pl.col(column).replace(names) for column in _MODEL_NAME_COLUMNS if column in table]
    # The two sides of a comparison are models only in some rows. Others compare variants or scenarios.
    compares_models = pl.col("kind") == "model"
    for column in ("first", "second"):
        if column in table:
            side = pl.col(column)
            renamed.append(pl.when(compares_models).then(side.replace(names)).otherwise(side))
    return table.with_columns(renamed)
