"""The `distributions` table, in parts, since it can have a row for every reply."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from pipeline.analysis.cells import CellResult, PromptResult
from pipeline.analysis.columns import DISTRIBUTIONS, PROMPT_PLACE
from pipeline.analysis.labels.counts import ROLES
from storage.schema import Question

_ROWS_IN_A_PART = 1 << 16

_Prompt = tuple[CellResult, Question, PromptResult]


def distribution_parts(results: Iterable[CellResult]) -> Iterator[pl.DataFrame]:
    yield pl.DataFrame(schema=DISTRIBUTIONS)
    waiting: list[_Prompt] = []
    rows = 0
    for result in results:
        for question, prompt in result.prompts.items():
            waiting.append((result, question, prompt))
            if (rows := rows + len(prompt.labels)) >= _ROWS_IN_A_PART:
                yield _part(waiting)
                waiting, rows = [], 0
    if rows:
        yield _part(waiting)


def _part(prompts: list[_Prompt]) -> pl.DataFrame:
    places = pl.DataFrame(
        [result.place | question._asdict() for result, question, _ in prompts],
        PROMPT_PLACE,
    )
    weights = np.concatenate([prompt.weights.sum(axis=1) for _, _, prompt in prompts], axis=1)
    numbers = np.repeat(np.arange(len(prompts)), [len(prompt.labels) for _, _, prompt in prompts])
    labels = pl.concat([prompt.labels for _, _, prompt in prompts], rechunk=True)
    weight, own = pl.col("weight"), ("number", "role")
    return (
        places[numbers]
        .with_columns(
            number=numbers, label=labels, **dict(zip(ROLES, weights.astype(float), strict=True))
        )
        .unpivot(
            list(ROLES),
            index=[*places.columns, "number", "label"],
            variable_name="role",
            value_name="weight",
        )
        .filter(weight > 0)
        .sort(*own, -weight, "label")
        .with_columns(
            count=pl.when(pl.col("method") == "sampled").then(weight.cast(pl.Int64)),
            probability=weight / weight.sum().over(own),
            utility=(weight / weight.max().over(own)).log(),
        )
        .select(list(DISTRIBUTIONS))
    )
