"""The rows of the page's sections on memory, stated distributions, other minds and programs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl

from pipeline.reading.code.assumptions import POINTS

_PAIR = ("author_model", "caller_model", "scenario", "variant")


def experiment_rows(tables: Mapping[str, pl.DataFrame], most: int) -> dict[str, list[Any]]:
    kl = tables["kl"]
    guesses = {
        (r["model"], r["scenario"]): r
        for r in kl.filter(variant="default", method="sampled").to_dicts()
    }
    points = defaultdict(list)
    for row in tables["program_points"].to_dicts():
        points[tuple(row[name] for name in _PAIR)].append(row)
    return {
        "memory": kl.drop_nulls("pairs").head(most).to_dicts(),
        "stated": [
            (row, guesses.get((row["model"], row["scenario"])))
            for row in kl.filter(method="stated").head(most).to_dicts()
        ],
        "minds": tables["minds"]
        .filter(pl.col("measure").is_in(["kl", "kl_excess"]))
        .head(most)
        .to_dicts(),
        "programs": [
            (row, points[tuple(row[name] for name in _PAIR)])
            for row in tables["programs"].head(most).to_dicts()
        ],
        "points": list(POINTS),
    }
