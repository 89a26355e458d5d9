"""Each table's columns. docs/tables.md is their reference."""

from dataclasses import fields
from typing import Any, get_args

from pipeline.analysis.labels.counts import EXAMPLES
from pipeline.analysis.statistics.comparison import Comparison


def _columns(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_CELL = _columns(str, "model scenario variant")
_PROMPT = {"item": str, "wording": int}
_METHOD = {"method": str}
_MARKS = _columns(str, "flags source")
_KL = {field.name: (get_args(field.type) or [field.type])[0] for field in fields(Comparison)}
_KL |= _columns(str, "served_model stopped target")
_GAME = (
    _columns(int, "prompts n_actor valid_actor unlabelled_actor")
    | _columns(float, "expected_payoff payoff_low payoff_high option_mass")
    | _columns(str, "better unit left_out note served_model stopped")
)

_PAIR = _columns(str, "author_model caller_model scenario variant")
_FIT = (
    _columns(int, "prompts n_actor n_mentalizer valid_actor valid_mentalizer")
    | _columns(int, "unlabelled_actor unlabelled_mentalizer")
    | _columns(float, "fit fit_low fit_high")
    | _columns(str, "left_out note stopped")
)
_DIFFERENCE = (
    _columns(str, "baseline_model baseline_scenario baseline_variant measure")
    | _columns(float, "value baseline_value difference low high")
    | {"left_out": str}
)

SCHEMAS: dict[str, dict[str, Any]] = {
    "kl": _CELL | _METHOD | _KL,
    "by_prompt": _CELL | _PROMPT | _METHOD | _KL,
    "games": _CELL | _METHOD | _GAME,
    "games_by_prompt": _CELL | _PROMPT | _METHOD | _GAME,
    "effects": _columns(str, "kind first second claim model method measure")
    | _columns(float, "difference low high p_value p_adjusted")
    | {"scope": str}
    | _columns(int, "cells prompts left_out prompts_left_out"),
    "findings": _columns(str, "kind first second claim verdict sentence method measure")
    | _columns(float, "difference low high p_adjusted")
    | _columns(str, "scope cure")
    | _columns(int, "cells prompts left_out prompts_left_out"),
    "moves": _CELL
    | _columns(str, "method move")
    | {"is_cooperative": bool}
    | _columns(float, "share share_low share_high")
    | {"left_out": str},
    "summary": _columns(str, "model variant method")
    | _columns(int, "cells prompts left_out")
    | _columns(float, "distance distance_low distance_high hit_rate self_agreement")
    | {
        "kl_cells": int,
        "kl": float,
        "kl_low": float,
        "kl_high": float,
        "kl_excess": float,
        "scope": str,
    },
    "cross_model": _columns(str, "actor_model mentalizer_model scenario variant method")
    | _columns(float, "kl hit_rate hit_rate_low hit_rate_high")
    | _columns(float, "self_advantage self_advantage_low self_advantage_high")
    | {"universe_size": int, "undersampled": bool, "prompts": int, "left_out": str},
    "contrasts": _CELL | _columns(str, "method kind") | _DIFFERENCE,
    "minds": _CELL | _columns(str, "method target against") | _DIFFERENCE,
    "programs": _PAIR | _FIT,
    "programs_by_prompt": _PAIR | _PROMPT | _FIT,
    "program_points": _PAIR
    | {"point": str}
    | _columns(float, "broke broke_low broke_high listed named named_if_broke named_if_agreed")
    | {"left_out": str},
    "invalid": _CELL
    | {"role": str, "reason": str, "count": int}
    | {f"example_{n + 1}": str for n in range(EXAMPLES)},
    "rules": _CELL | {"role": str, "rule": str, "count": int, "share": float},
    "numbers": _CELL
    | _PROMPT
    | _columns(float, "mean_actor mean_actor_low mean_actor_high")
    | _columns(float, "mean_mentalizer mean_mentalizer_low mean_mentalizer_high")
    | _columns(float, "wasserstein wasserstein_floor"),
    "positions": _CELL | {"role": str, "position": int, "count": int, "share": float},
    "smoothing": _CELL | _columns(float, "smoothing kl") | {"left_out": str},
    "lines": _CELL
    | _PROMPT
    | _columns(str, "text label reason")
    | {"count": int}
    | _columns(float, "adds kl p_actor p_mentalizer"),
    "skipped": _CELL | {"reason": str},
}
# Lines have their own reasons, and a skipped cell has no replies.
for _name in SCHEMAS.keys() - {"lines", "skipped"}:
    SCHEMAS[_name] = SCHEMAS[_name] | _MARKS
PROMPT_PLACE = _CELL | _PROMPT | _METHOD | _MARKS
DISTRIBUTIONS = (
    _CELL
    | _PROMPT
    | _columns(str, "method role label")
    | {"count": int}
    | _columns(float, "probability utility")
    | _MARKS
)
