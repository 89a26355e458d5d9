"""What the page shows when one cell is opened."""

import json
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pipeline.analysis.answers import read_answers
from pipeline.analysis.cells import CellResult
from storage.reader import Samples
from storage.schema import ROLES, CellRecord, ScenarioRecord

EXAMPLE_COLUMNS = ("status", "text", "reasoning")
_MOST_BARS = 10
_REPLIES_PER_LABEL = 2
_LARGEST_DRAWN_GRID = 400


@dataclass
class Distribution:
    method: str
    bars: list[tuple[str, list[float]]]  # a label, and its share in each role
    others: tuple[int, list[float]]
    grids: dict[str, list[list[float]]] = field(default_factory=dict)
    peak: float = 1.0


@dataclass
class Detail:
    record: CellRecord
    roles: list[str]
    distributions: list[Distribution]
    replies: dict[str, list[dict[str, Any]]]
    settings: dict[str, str]


def cell_detail(
    record: CellRecord, scenario: ScenarioRecord, results: list[CellResult], samples: Samples
) -> Detail:
    roles = [role for role in ROLES if role in record.definition.prompts]
    distributions = [_distribution(result, roles, scenario) for result in results]
    settings = {
        role: json.dumps(sent, indent=1, ensure_ascii=False) for role, sent in record.sent.items()
    }
    labels = [label for label, _ in distributions[0].bars]
    return Detail(
        record, roles, distributions, _replies(record, scenario, labels, samples), settings
    )


def _distribution(result: CellResult, roles: list[str], scenario: ScenarioRecord) -> Distribution:
    shares = result.weights.select("label", (pl.col(roles) / pl.col(roles).sum()).fill_nan(0))
    top = shares.top_k(_MOST_BARS, by=[pl.sum_horizontal(roles), "label"], reverse=[False, True])
    top = top.sort(pl.sum_horizontal(roles), "label", descending=[True, False])
    rest = [max(0.0, float(shares[role].sum()) - float(top[role].sum())) for role in roles]
    bars = [(label, values) for label, *values in top.rows()]
    distribution = Distribution(result.method, bars, (len(shares) - len(top), rest))
    rows, columns = scenario.grid
    if scenario.answer == "cell" and rows * columns <= _LARGEST_DRAWN_GRID:
        for role in roles:
            by_label = dict(shares.select("label", role).rows())
            distribution.grids[role] = [
                [by_label.get(f"{row + 1},{column + 1}", 0.0) for column in range(columns)]
                for row in range(rows)
            ]
    distribution.peak = max((max(values) for _, values in bars), default=1.0)
    return distribution


def _replies(
    record: CellRecord, scenario: ScenarioRecord, labels: list[str], samples: Samples
) -> dict[str, list[dict[str, Any]]]:
    """The first replies behind each label, from the head of each role's first file."""
    first_blocks = [block for block in samples.blocks(record.key) if block.number == 0]
    if not first_blocks:
        return {}
    heads = pl.concat(pl.DataFrame(samples.read(block, head=True)) for block in first_blocks)
    shown = (
        read_answers(heads, scenario, record.definition.prefill)
        .filter(pl.col("label").is_in(labels))
        .group_by("label", "role", maintain_order=True)
        .head(_REPLIES_PER_LABEL)
    )
    by_label = shown.partition_by("label", as_dict=True)
    return {label: by_label[label,].to_dicts() for label in labels if (label,) in by_label}
