"""Makes the `trajectory` and `trajectory_summary` tables: when in a reply its answer is settled.

A reply's trajectory is the options' probabilities at points along it, where it was cut short and the
model was made to answer. docs/reference/study-designs.md describes the method.

A cell is one model, scenario and variant. A "prompt" in a mean is one item in one wording. The
`prompt` column is finer, since it also tells apart the rotations (orders of the options).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pipeline.analysis.columns import SCHEMAS
from pipeline.analysis.labels.table import LabelsTable
from pipeline.analysis.statistics.clustered_mean import ClusteredMean, cell_mean
from pipeline.analysis.statistics.intervals import Estimate
from pipeline.analysis.statistics.stratum import Stratum
from pipeline.analysis.trajectory_points import TracedReply, traced_replies
from pipeline.reading.options import listed_answers
from pipeline.study.reconcile.view import StoreView
from storage.catalog import CellRecord, Reading
from storage.trajectories import read_points

_REPLY = ["role", "prompt", "index"]
_PROMPT = ["item", "wording"]
_POINT_SCHEMA: dict[str, Any] = {
    "item": pl.String,
    "wording": pl.Int64,
    "role": pl.String,
    "prompt": pl.Int32,
    "index": pl.Int64,
    "status": pl.String,
    "cut_from": pl.String,
    "start": pl.Binary,
    "label": pl.List(pl.String),
    "fraction": pl.Float64,
    "characters": pl.Int64,
    "request": pl.Int64,
}
_LARGEST_VARIANCE = 0.25  # of a number between 0 and 1
_NEGLIGIBLE_VARIANCE = 1e-12  # a smaller one is only floating-point rounding
_FEWEST_FREE_REPLIES = 2  # besides those that fix the means; with one, any R-squared would be 1


def trajectory_tables(view: StoreView, labels: LabelsTable) -> dict[str, pl.DataFrame]:
    """Return both tables by name, or neither if no cell has trajectories.

    A reply counts only once all its points are scored, so every point has the same replies.
    """
    records = [record for record in view.catalog.cells if record.trajectory is not None]
    if not records:
        return {}
    scores = read_points(view.store.files)
    curve_schema = pl.Schema(SCHEMAS["trajectory"])
    all_curves = []
    summary_rows = []
    for record in records:
        scenario = view.catalog.scenarios[record.key.scenario]
        replies = traced_replies(view, record)
        rows = [row for reply in replies for row in _point_rows(reply, scenario)]
        points = pl.DataFrame(rows, _POINT_SCHEMA, orient="row")
        curves = _curves(record, points.join(scores, "request", "left"), labels)
        all_curves.append(curves.select(curve_schema.names()).cast(curve_schema))
        for (role,), of_role in curves.group_by("role", maintain_order=True):
            stored = points.filter(role=role).n_unique(_REPLY)
            names = record.key._asdict() | {"role": role}
            names["unscored"] = stored - of_role.n_unique(_REPLY)
            is_chained = any(
                prompt.slots for prompt in view.prompts[record.key] if prompt.role == role
            )
            summary_rows += [names | row for row in _summarise(of_role, is_chained)]
    return {
        "trajectory": pl.concat(all_curves),
        "trajectory_summary": pl.DataFrame(summary_rows, SCHEMAS["trajectory_summary"]),
    }


def _point_rows(reply: TracedReply, scenario: Reading) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `_POINT_SCHEMA` for each of a reply's points. `label` has each option's."""
    prompt = reply.prompt
    labels = list(listed_answers(scenario.for_item(prompt.options)).values())
    identity = (prompt.item, prompt.wording, prompt.role, prompt.number, reply.index)
    cut_from = "reasoning" if reply.whole.has_reasoning else "text"
    start = reply.start_digest
    steps = len(reply.points) - 1
    for step, point in enumerate(reply.points):
        characters = point.position - reply.points[0].position
        where = (step / steps, characters, point.request)
        yield *identity, reply.status, cut_from, start, labels, *where


def _curves(record: CellRecord, points: pl.DataFrame, labels: LabelsTable) -> pl.DataFrame:
    """Return a cell's rows of the `trajectory` table, given its points with any `probabilities`."""
    answers = pl.concat(labels.read_cell(record.key, [*_REPLY, "label"]))
    answers = answers.select(
        pl.col("role").cast(pl.String), "prompt", "index", answer=pl.col("label").cast(pl.String)
    )
    option_mass = pl.col("probabilities").list.sum()
    return (
        points.with_columns(option_mass=option_mass)
        .filter((pl.col("option_mass") > 0).fill_null(False).all().over(_REPLY))
        .join(answers, _REPLY, "left")
        .sort(*_REPLY, "fraction")
        .explode("label", "probabilities")
        # Several options may have one label, and their probabilities are then added.
        .group_by(pl.exclude("probabilities"), maintain_order=True)
        .agg(pl.sum("probabilities"))
        .with_columns(
            probability=pl.col("probabilities") / pl.col("option_mass"),
            **{name: pl.lit(value) for name, value in record.key._asdict().items()},
        )
    )


def _summarise(curves: pl.DataFrame, is_chained: bool) -> Iterator[dict[str, Any]]:
    """Yield a summary of one role's curves for each point and label.

    With `is_chained`, each reply has a prompt of its own, which quotes an earlier reply.
    """
    # Replies to one prompt start from different texts if they have different parents, or if only
    # some of them skip their think block.
    has_one_start = not is_chained and curves.n_unique("start") == curves.n_unique("prompt")
    for (fraction, label), rows in curves.group_by("fraction", "label", maintain_order=True):
        if fraction == 0:  # any difference between replies with one start is the engine's rounding
            rows = rows.with_columns(pl.col("probability").mean().over("start"))
        is_same_for_a_prompt = fraction == 0 and has_one_start
        mean = mean_probability(rows, is_same_for_a_prompt)
        fixed = mean.fixed.clipped(0, 1)
        answered = rows.drop_nulls("answer").with_columns(
            is_answer=(pl.col("answer") == label).cast(pl.Float64)
        )
        yield {
            "fraction": fraction,
            "label": label,
            "probability": mean.estimate.value,
            "low": mean.estimate.low,
            "high": mean.estimate.high,
            "low_fixed": fixed.low,
            "high_fixed": fixed.high,
            "r_squared": r_squared(answered, within=pl.lit(0)),
            "r_squared_within": r_squared(answered, within=pl.col("start")),
            "option_mass": rows["option_mass"].mean(),
            "prompts": rows.n_unique(_PROMPT),
            "replies": len(rows),
            "answered": len(answered),
        }


def mean_probability(rows: pl.DataFrame, is_same_for_a_prompt: bool) -> ClusteredMean:
    """Return the mean `probability` over prompts, and within each prompt over its rotations."""
    # A rotation with one reply takes the variance of all the replies to its prompt.
    prompt_variance = pl.var("probability").over(_PROMPT).fill_null(_LARGEST_VARIANCE)
    by_rotation = (
        rows.with_columns(prompt_variance=prompt_variance)
        .group_by(*_PROMPT, "prompt", maintain_order=True)
        .agg(
            mean=pl.mean("probability"),
            variance=pl.var("probability").fill_null(pl.first("prompt_variance")),
            replies=pl.len(),
        )
    )
    by_prompt = by_rotation.group_by(_PROMPT, maintain_order=True).agg(
        mean=pl.mean("mean"),
        variance=(pl.col("variance") / pl.col("replies")).mean() / pl.len(),
        largest_weight=1 / (pl.min("replies") * pl.len()),
    )
    estimates = {}
    for item, wording, mean, variance, largest_weight in by_prompt.iter_rows():
        # As for a share, the interval allows for a rare reply that has not been seen.
        estimate = Estimate(mean, variance, step=max(mean, 1 - mean) * largest_weight)
        estimates[item, wording] = Estimate(mean) if is_same_for_a_prompt else estimate
    return cell_mean(Stratum.of(estimates), is_share=True)


def r_squared(rows: pl.DataFrame, within: pl.Expr) -> float | None:
    """Return the squared correlation of `probability` with `is_answer`, which is 0 or 1.

    Both are first centred on their means `within` each group. The result is None if the answers do
    not vary or are too few, and 0 if only the probabilities do not vary.
    """
    rows = rows.with_columns(group=within)
    if len(rows) - rows["group"].n_unique() < _FEWEST_FREE_REPLIES:
        return None
    both = pl.col("probability", "is_answer")
    probabilities, answers = rows.select(both - both.mean().over("group")).to_numpy().T
    if np.var(answers) < _NEGLIGIBLE_VARIANCE:
        return None
    if np.var(probabilities) < _NEGLIGIBLE_VARIANCE:
        return 0.0
    return float(np.corrcoef(probabilities, answers)[0, 1] ** 2)
