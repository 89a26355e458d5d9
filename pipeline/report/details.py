"""What the page shows when one cell is opened."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from pipeline.analysis.cells import CellResult, PromptResult
from pipeline.analysis.labels.coded import plain
from pipeline.analysis.labels.counts import ROLES
from pipeline.analysis.tables import Analysis
from pipeline.report.number_line import bars_in_order
from storage.parquet import HEAD_ROWS
from storage.schema import CellRecord, Prompt, ScenarioRecord

LONGEST_SHOWN = 700  # characters of a reply or its reasoning, half from each end
_MOST_BARS = 10
_MOST_PROMPTS = 40
_REPLIES_PER_LABEL = 2
_LARGEST_DRAWN_GRID = 400


@dataclass(frozen=True)
class Ends:
    """A text's two ends, which are all that the page shows. An answer usually comes last."""

    kept: str
    length: int

    @classmethod
    def of(cls, text: str, most: int) -> "Ends":
        return cls(text if len(text) <= most else text[: most // 2] + text[-most // 2 :], len(text))


@dataclass
class Distribution:
    method: str
    bars: list[tuple[str, list[float]]]  # a label, and its share in each role
    others: tuple[int, list[float]]
    commonest: list[str]
    grids: dict[str, list[list[float]]] = field(default_factory=dict)
    peak: float = 1.0


@dataclass
class Detail:
    record: CellRecord
    prompts: list[Prompt]  # the first of each role
    distributions: list[Distribution]
    replies: dict[str, list[dict[str, Any]]]
    settings: dict[str, str]
    by_prompt: dict[str, tuple[int, list[dict[str, Any]]]]  # by method: how many, and some rows
    by_wording: dict[str, list[float]]  # by method, the mean kl in each, where there are items too


def cell_detail(
    analysis: Analysis, record: CellRecord, prompts: list[Prompt], results: list[CellResult]
) -> Detail:
    scenario = analysis.catalog.scenarios[record.key.scenario]
    # Answers to different items are not one distribution.
    has_items = any(prompt.item is not None for prompt in prompts)
    shown = [] if has_items else [result for result in results if result.method != "likelihood"]
    distributions = [_distribution(result, record.roles, scenario) for result in shown]
    settings = {
        role: json.dumps(sent, indent=1, ensure_ascii=False) for role, sent in record.sent.items()
    }
    replies = _replies(analysis, record, distributions[0].commonest if distributions else [])
    first_prompts = [p for p in prompts if p.question == prompts[0].question and not p.rotation]
    by_prompt = {
        r.method: (len(r.prompts), _prompt_rows(r))
        for r in results
        if has_items or len(r.prompts) > 1
    }
    by_wording = {
        r.method: means for r in results if has_items and len(means := _by_wording(r)) > 1
    }
    return Detail(record, first_prompts, distributions, replies, settings, by_prompt, by_wording)


def _by_wording(result: CellResult) -> list[float]:
    scores: dict[int, list[float]] = defaultdict(list)
    for question, prompt in result.used.items():
        if (kl := getattr(prompt.score, "kl", None)) is not None:
            scores[question.wording].append(kl)
    return [fmean(scores[wording]) for wording in sorted(scores)]


def _prompt_rows(result: CellResult) -> list[dict[str, Any]]:
    """All of them, or those with the highest scores."""
    prompts = list(result.prompts.items())
    if len(prompts) > _MOST_PROMPTS:
        prompts.sort(key=lambda entry: -(getattr(entry[1].score, "kl", None) or 0))
    return [
        result.row(prompt.score) | question._asdict() | {"commonest": _commonest(prompt)}
        for question, prompt in prompts[:_MOST_PROMPTS]
    ]


def _commonest(prompt: PromptResult) -> dict[str, tuple[str, float]]:
    """Each role's, with its share."""
    return {
        role: (prompt.labels[int(shares.argmax())], float(shares.max()))
        for role, shares in zip(ROLES, prompt.shares, strict=True)
        if shares.any()
    }


def _mean_shares(result: CellResult, roles: list[str]) -> pl.DataFrame:
    prompts = result.used.values()
    shares = np.concatenate([prompt.shares for prompt in prompts], axis=1)
    labels = pl.concat([prompt.labels for prompt in prompts])
    table = pl.DataFrame({"label": labels} | dict(zip(ROLES, shares, strict=True)))
    totals = table.group_by("label").agg(pl.col(roles).sum())
    return totals.with_columns((pl.col(roles) / pl.col(roles).sum()).fill_nan(0))


def _distribution(result: CellResult, roles: list[str], scenario: ScenarioRecord) -> Distribution:
    shares = _mean_shares(result, roles)
    top = shares.top_k(_MOST_BARS, by=[pl.sum_horizontal(roles), "label"], reverse=[False, True])
    top = top.sort(pl.sum_horizontal(roles), "label", descending=[True, False])
    rest = [max(0.0, float(shares[role].sum()) - float(top[role].sum())) for role in roles]
    bars = [(label, values) for label, *values in top.rows()]
    others = (len(shares) - len(top), rest)
    if scenario.answer == "number":
        bars, others = bars_in_order(shares, roles), (0, [])
    distribution = Distribution(result.method, bars, others, top["label"].to_list())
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
    analysis: Analysis, record: CellRecord, labels: list[str]
) -> dict[str, list[dict[str, Any]]]:
    """The first replies behind each label, from the head of each role's first file."""
    if not labels:
        return {}
    parts = list(analysis.view.samples.parts(record.key))
    by_label: dict[str, list[dict[str, Any]]] = {label: [] for label in labels}
    read = analysis.labels.first_of_each_role(record.key, ["prompt", "index", "label"])
    for role, rows in sorted(read.items()):
        wanted, taken = {}, Counter[str]()
        for number, index, label in pl.DataFrame(plain(rows[:HEAD_ROWS])).iter_rows():
            if label in by_label and taken[label] < _REPLIES_PER_LABEL:
                wanted[number, index], taken[label] = label, taken[label] + 1
        # A file may hold only retired samples, and then has no labels.
        files = (part for part in parts if part.role == role)
        heads = (head for part in files for head in part.read(["text", "reasoning"], head=True))
        for head in islice(filter(len, heads), 1) if wanted else ():
            for _, number, index, text, reasoning in pl.DataFrame(plain(head)).iter_rows():
                if (number, index) in wanted:
                    texts = {"text": record.settings.prefill + text, "reasoning": reasoning or ""}
                    shown = {name: Ends.of(whole, LONGEST_SHOWN) for name, whole in texts.items()}
                    by_label[wanted[number, index]].append({"role": role, "index": index, **shown})
    return {label: replies for label, replies in by_label.items() if replies}
