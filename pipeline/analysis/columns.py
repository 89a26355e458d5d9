"""The columns of each table, in order, with their types. docs/reference/tables.md says what they mean."""

from dataclasses import fields
from typing import Any, NamedTuple, get_args

from pipeline.analysis.labels.counts import MAX_EXAMPLES
from pipeline.analysis.statistics.comparison import Comparison

Schema = dict[str, Any]


class TableRow(NamedTuple):
    """A row, with the name of its table. Keys that are not among the table's columns are ignored."""

    table: str
    columns: dict[str, Any]


def _columns(column_type: type, names: str) -> Schema:
    """Return a schema in which each of the space-separated names has this type."""
    return dict.fromkeys(names.split(), column_type)


def _interval(name: str) -> Schema:
    """Return the columns of a value and its 95% interval."""
    return _columns(float, f"{name} {name}_low {name}_high")


def _field_columns(row_class: type[Comparison]) -> Schema:
    """Return a column for each field of a dataclass. A field of `float | None` gives a float."""
    schema = {}
    for field in fields(row_class):
        union_members = get_args(field.type)
        schema[field.name] = union_members[0] if union_members else field.type
    return schema


# A cell is one model, scenario and variant of a study, and not a cell of a table.
_CELL = _columns(str, "model scenario variant")
_PROMPT: Schema = {"item": str, "wording": int}
_METHOD: Schema = {"method": str}
_FLAGS_AND_SOURCE = _columns(str, "flags source")
_PROGRAM_PAIR = _columns(str, "author_model caller_model scenario variant")

_GUESS_SCORE = _field_columns(Comparison) | _columns(str, "served_model stopped target")
_GAME_SCORE = {
    **_columns(int, "prompts n_actor valid_actor unlabelled_actor"),
    **_columns(float, "expected_payoff payoff_low payoff_high best_share best_payoff option_mass"),
    **_columns(str, "better unit left_out note served_model stopped"),
}
_PROGRAM_SCORE = {
    **_columns(int, "prompts n_actor n_mentalizer valid_actor valid_mentalizer"),
    **_columns(int, "unlabelled_actor unlabelled_mentalizer"),
    **_interval("fit"),
    **_columns(str, "left_out note stopped"),
}
_VALUE = _columns(float, "value low high")
_ANSWER_SCORE = {
    **_columns(int, "prompts n_actor valid_actor unlabelled_actor"),
    "measure": str,
    **_VALUE,
    "option_mass": float,
    **_columns(str, "left_out note served_model stopped"),
}
_DIFFERENCE_FROM_BASELINE = {
    **_columns(str, "baseline_model baseline_scenario baseline_variant measure"),
    **_columns(float, "value baseline_value difference low high"),
    "left_out": str,
}
_EFFECT_COUNTS = {
    **_columns(int, "cells prompts left_out prompts_left_out"),
    "effective_prompts": float,
}

# Each of these tables also ends with `flags` (warnings about the score) and `source` (where imported
# replies came from).
_FLAGGED_TABLES: dict[str, Schema] = {
    "kl": _CELL | _METHOD | _GUESS_SCORE,
    "by_prompt": _CELL | _PROMPT | _METHOD | _GUESS_SCORE,
    "games": _CELL | _METHOD | _GAME_SCORE,
    "games_by_prompt": _CELL | _PROMPT | _METHOD | _GAME_SCORE,
    "answers": _CELL | _METHOD | _ANSWER_SCORE,
    "answers_by_prompt": _CELL | _PROMPT | _METHOD | _ANSWER_SCORE,
    "measures": {
        **_CELL,
        **_columns(str, "method role measure"),
        **_VALUE,
        "is_main": bool,
        **_columns(int, "prompts valid unlabelled"),
        **_columns(str, "labelled_by left_out"),
    },
    "by_judgement": {
        **_CELL,
        **_columns(str, "role judge judged measure"),
        "valid": int,
        **_VALUE,
        **_interval("difference"),
        "scope": str,
    },
    "effects": {
        **_columns(str, "kind first second claim model method measure scenario"),
        **_columns(float, "difference low high low_fixed high_fixed p_value p_adjusted"),
        "scope": str,
        **_EFFECT_COUNTS,
    },
    "findings": {
        **_columns(str, "kind first second claim verdict verdict_fixed"),
        "models_disagree": bool,
        **_columns(str, "sentence method measure scenario"),
        **_columns(float, "difference low high low_fixed high_fixed p_adjusted"),
        **_columns(str, "scope cure"),
        **_EFFECT_COUNTS,
    },
    "moves": {
        **_CELL,
        **_columns(str, "method move"),
        "is_cooperative": bool,
        **_interval("share"),
        "left_out": str,
    },
    "summary": {
        **_columns(str, "model variant method"),
        **_columns(int, "cells prompts left_out"),
        **_interval("overlap"),
        **_interval("distance"),
        **_columns(float, "hit_rate self_agreement"),
        "kl_cells": int,
        **_interval("kl"),
        "kl_excess": float,
        "scope": str,
    },
    "cross_model": {
        **_columns(str, "actor_model mentalizer_model scenario variant method"),
        "kl": float,
        **_interval("overlap"),
        **_interval("hit_rate"),
        **_interval("self_advantage"),
        "universe_size": int,
        "undersampled": bool,
        "prompts": int,
        "left_out": str,
    },
    "contrasts": _CELL | _columns(str, "method kind") | _DIFFERENCE_FROM_BASELINE,
    "minds": _CELL | _columns(str, "method target against") | _DIFFERENCE_FROM_BASELINE,
    "programs": _PROGRAM_PAIR | _PROGRAM_SCORE,
    "programs_by_prompt": _PROGRAM_PAIR | _PROMPT | _PROGRAM_SCORE,
    "program_points": {
        **_PROGRAM_PAIR,
        "point": str,
        **_interval("broke"),
        **_columns(float, "listed named named_if_broke named_if_agreed"),
        "left_out": str,
    },
    "invalid": {
        **_CELL,
        **_columns(str, "role reason"),
        "count": int,
        **{f"example_{number}": str for number in range(1, MAX_EXAMPLES + 1)},
    },
    "rules": _CELL | {"role": str, "rule": str, "count": int, "share": float},
    "numbers": {
        **_CELL,
        **_PROMPT,
        **_interval("mean_actor"),
        **_interval("mean_mentalizer"),
        **_columns(float, "wasserstein wasserstein_floor"),
    },
    "positions": _CELL | {"role": str, "position": int, "count": int, "share": float},
    "smoothing": _CELL | {"smoothing": float, "kl": float, "left_out": str},
}

SCHEMAS: dict[str, Schema] = {
    **{name: schema | _FLAGS_AND_SOURCE for name, schema in _FLAGGED_TABLES.items()},
    # These have no flags. A row of `judgements` is one reply, and a row of `lines` is one scored
    # completion. Each has its own `reason`. A skipped cell has no replies.
    "judgements": {
        **_CELL,
        **_PROMPT,
        "role": str,
        **_columns(int, "prompt index"),
        **_columns(str, "judge label reason"),
    },
    "reader": {
        **_CELL,
        **_columns(str, "role labelled_by"),
        **_columns(int, "unread labelled checked agreed waiting"),
    },
    "lines": {
        **_CELL,
        **_PROMPT,
        **_columns(str, "text label reason"),
        "count": int,
        **_columns(float, "adds kl p_actor p_mentalizer"),
    },
    "trajectory": {
        **_CELL,
        **_PROMPT,
        "role": str,
        **_columns(int, "prompt index"),
        "fraction": float,
        "label": str,
        **_columns(float, "probability option_mass"),
        "characters": int,
        **_columns(str, "cut_from status answer"),
    },
    "trajectory_summary": {
        **_CELL,
        "role": str,
        "fraction": float,
        "label": str,
        **_columns(float, "probability low high low_fixed high_fixed"),
        **_columns(float, "r_squared r_squared_within option_mass"),
        **_columns(int, "prompts replies answered unscored"),
    },
    "skipped": _CELL | {"reason": str},
}

# The `distributions` table is written in parts, and so is not in SCHEMAS.
DISTRIBUTIONS: Schema = {
    **_CELL,
    **_PROMPT,
    **_columns(str, "method role label"),
    "count": int,
    **_columns(float, "probability utility"),
    **_FLAGS_AND_SOURCE,
}
# Those of its columns that are the same for all of one prompt's rows.
DISTRIBUTION_PROMPT_COLUMNS = _CELL | _PROMPT | _METHOD | _FLAGS_AND_SOURCE
