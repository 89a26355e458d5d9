"""What the page shows when one cell is opened: its answers, example replies, prompts and settings.

A cell is one model, scenario and variant. It has a result for each scoring method, and each result
has a score for each of the cell's prompt groups, which the page calls prompts. A group is the
prompts of one wording and perhaps an item, and its `group_key` is that item and wording. It has a
prompt for each role (the Actor, and the Mentalizer who predicts it) and for each rotation, which is
one order of the options. A label is the answer that was read from a reply, and KL is the gap
between the two roles' labels.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.analysis.labels.encoding import decode_dictionaries, values_at
from pipeline.analysis.results import CellResult
from pipeline.analysis.score_rows import PromptResult
from pipeline.analysis.statistics.reference_answers import ReferenceAnswers
from pipeline.analysis.tables import Analysis
from pipeline.report.formatting import Row
from storage.catalog import ROLES, CellRecord, ScenarioRecord
from storage.parquet import HEAD_ROWS
from storage.prompts import PromptGroupKey
from storage.samples import Part

_MAX_EXCERPT_LENGTH = 700  # Characters of a reply or of its reasoning, half from each end.
_MAX_LABEL_BARS = 10
_MAX_NUMBER_BARS = 21
_NUMBER_TAIL_SHARE = 0.02  # This share of the distinct numbers at each end goes into the end bin.
_MAX_PROMPT_ROWS = 40
_EXAMPLES_PER_LABEL = 2  # For each role.
_MAX_GRID_SQUARES = 400  # A larger grid is not drawn.
_REFERENCE = "reference"


@dataclass(frozen=True)
class TextEnds:
    """The two ends of a text, which are all that the page shows. An answer usually comes last."""

    kept: str  # The start and the end, joined.
    length: int  # Of the whole text.

    @classmethod
    def of(cls, text: str) -> "TextEnds":
        """Keep all of a short text, or both ends of a long one."""
        if len(text) <= _MAX_EXCERPT_LENGTH:
            return cls(text, len(text))
        half = _MAX_EXCERPT_LENGTH // 2
        return cls(text[:half] + text[-half:], len(text))


class ExampleReply(NamedTuple):
    """A reply that is quoted as an example of its label."""

    role: str
    prompt: PromptGroupKey  # The item and wording that it answers.
    sample_index: int  # Its number among the samples of its prompt.
    text: TextEnds
    reasoning: TextEnds


class UnusableExample(NamedTuple):
    """A reply that is quoted as an example of its reason for having no label."""

    prompt: PromptGroupKey
    text: str


class LabelBar(NamedTuple):
    """The bars of one label, or of one bin of numbers."""

    label: str
    shares: list[float]  # For each role.


@dataclass
class AnswerChart:
    """Each role's distribution of answers by one method, as bars or as a grid."""

    method: str
    bars: list[LabelBar]
    other_labels: int  # How many labels have no bar.
    other_shares: list[float]  # Their total share, for each role.
    commonest_labels: list[str]  # Example replies are shown for these.
    grids: dict[str, list[list[float]]]  # By role, each square's share. Empty unless it is a grid.
    peak: float  # The largest share in any bar.


class PromptTable(NamedTuple):
    """The scores of a cell's separate prompts by one method."""

    prompt_count: int
    rows: list[Row]  # One for each prompt. If there are too many, those with the highest KL.


class SentRequest(NamedTuple):
    """One prompt of a role, just as the model got it."""

    title: str
    rendered: str  # A local model's prompt, as its chat template wrote it. It is empty for an API.
    fields: str  # The rest of the request as JSON, if there is any.


@dataclass
class CellDetail:
    """All that the page's template for one cell needs, besides its rows in the result tables."""

    record: CellRecord
    sides: list[str]  # Its roles, and then "reference" if it has one. The charts show each.
    charts: list[AnswerChart]
    examples: dict[str, list[ExampleReply]]  # By label.
    unusable_examples: dict[tuple[str, str], UnusableExample]  # By role and reason.
    requests: list[SentRequest]
    by_prompt: dict[str, PromptTable]  # By method. Empty for a cell with one plain prompt.
    by_wording: dict[str, list[float]]  # By method, each wording's mean KL over its items.


def cell_detail(analysis: Analysis, record: CellRecord, results: list[CellResult]) -> CellDetail:
    """Gather what is shown of a cell, given its result by each method."""
    prompts = analysis.prompts[record.key]
    scenario = analysis.catalog.scenarios[record.key.scenario]
    # An item is a row of the scenario's table of subjects. It is None if there is no such table.
    has_items = any(prompt.item is not None for prompt in prompts)

    sides = [*record.roles, _REFERENCE] if scenario.reference is not None else record.roles
    charts, by_prompt, by_wording = [], {}, {}
    for result in results:
        if has_items or len(result.prompts) > 1:
            by_prompt[result.method] = PromptTable(len(result.prompts), _prompt_rows(result))
        if has_items:
            # Answers to different items are not one distribution, so they get no chart.
            wording_means = _mean_kl_by_wording(result)
            if len(wording_means) > 1:
                by_wording[result.method] = wording_means
        elif result.method != "likelihood":
            # The likelihood method scores whole completions, and gives no distribution to chart.
            charts.append(_answer_chart(result, sides, scenario))

    # The results are in the order of the methods, so the first chart is of the sampled replies if
    # the cell has any.
    example_labels = charts[0].commonest_labels if charts else []
    return CellDetail(
        record=record,
        sides=sides,
        charts=charts,
        examples=_example_replies(analysis, record, example_labels),
        unusable_examples=_unusable_examples(analysis, record),
        requests=_sent_requests(record),
        by_prompt=by_prompt,
        by_wording=by_wording,
    )


def _sent_requests(record: CellRecord) -> list[SentRequest]:
    """Return the example of each role's requests that the store keeps, for samples and for scores."""
    requests = []
    for purpose, by_role in (("sampled", record.sent), ("scored", record.sent_for_scores)):
        for role, request in sorted(by_role.items()):
            fields = {name: value for name, value in request.items() if name != "served_model"}
            rendered = fields.pop("prompt") if isinstance(fields.get("prompt"), str) else ""
            as_json = json.dumps(fields, indent=1, ensure_ascii=False) if fields else ""
            requests.append(SentRequest(f"{role.capitalize()}, {purpose}", rendered, as_json))
    return requests


def _kl_of(prompt: PromptResult) -> float | None:
    """Return a prompt's KL. It has none if it is a game or a program, or if a role gave no answer."""
    return getattr(prompt.score, "kl", None)


def _mean_kl_by_wording(result: CellResult) -> list[float]:
    """Return the mean KL of each wording in order, over the prompts that count in the cell's mean."""
    scores: dict[int, list[float]] = defaultdict(list)
    for group_key, prompt in result.prompts_in_mean.items():
        kl = _kl_of(prompt)
        if kl is not None:
            scores[group_key.wording].append(kl)
    return [fmean(scores[wording]) for wording in sorted(scores)]


def _prompt_rows(result: CellResult) -> list[Row]:
    """Return a row for each prompt. If there are too many, return those with the highest KL."""
    group_keys = list(result.prompts)
    if len(group_keys) > _MAX_PROMPT_ROWS:
        group_keys.sort(key=lambda group_key: _kl_of(result.prompts[group_key]) or 0, reverse=True)
    rows = []
    for group_key in group_keys[:_MAX_PROMPT_ROWS]:
        prompt = result.prompts[group_key]
        row = result.row(prompt.score) | group_key._asdict()
        rows.append(row | {"commonest": _commonest_labels(prompt)})
    return rows


def _commonest_labels(prompt: PromptResult) -> dict[str, tuple[str, float]]:
    """Return the commonest label and its share, for each role that gave an answer."""
    return {
        role: (prompt.labels[int(shares.argmax())], float(shares.max()))
        for role, shares in zip(ROLES, prompt.shares, strict=True)
        if shares.any()
    }


def _answer_chart(result: CellResult, roles: list[str], scenario: ScenarioRecord) -> AnswerChart:
    """Return the bars of a result's commonest labels, or of all its answers if they are numbers."""
    shares = _mean_shares(result, roles)
    top = top_labels(shares, roles)
    if scenario.answer == "number":
        has_reference = scenario.reference is not None
        bars = (
            _bars_beside_reference(result, roles) if has_reference else number_bars(shares, roles)
        )
        other_labels, other_shares = 0, []
    else:
        bars = [LabelBar(label, role_shares) for label, *role_shares in top.rows()]
        other_labels = len(shares) - len(top)
        other_shares = [
            max(0.0, float(shares[role].sum()) - float(top[role].sum())) for role in roles
        ]

    grids = {}
    rows, columns = scenario.grid
    answer_is_a_grid_square = scenario.answer == "cell"
    if answer_is_a_grid_square and rows * columns <= _MAX_GRID_SQUARES:
        grids = {role: _grid_shares(shares, role, rows, columns) for role in roles}
    return AnswerChart(
        method=result.method,
        bars=bars,
        other_labels=other_labels,
        other_shares=other_shares,
        commonest_labels=top["label"].to_list(),
        grids=grids,
        # Listed options get their bars even if no reply gave one, and then every share is 0.
        peak=max((max(bar.shares) for bar in bars), default=0.0) or 1.0,
    )


def _bars_beside_reference(result: CellResult, sides: list[str]) -> list[LabelBar]:
    """Return bars for the numbers, or the intervals of numbers, by which a reference was compared."""
    compared = [prompt.evidence.reference for prompt in result.prompts_in_mean.values()]
    by_prompt = [answers.with_actor_shares() for answers in compared if answers is not None]
    if not by_prompt:
        return []
    total = ReferenceAnswers.sum_of(by_prompt)
    shares = pl.DataFrame(
        {"label": total.labels, **dict(zip(sides, total.shares.round(12), strict=True))}
    )
    if shares["label"].cast(pl.Float64, strict=False).null_count() == 0:
        return number_bars(shares, sides)
    return [LabelBar(label, side_shares) for label, *side_shares in shares.rows()]


def top_labels(shares: pl.DataFrame, roles: list[str]) -> pl.DataFrame:
    """Return the rows with the largest shares summed over the roles. Ties go in order of `label`."""
    # Equal shares can differ in their last bits from one analysis to the next, so they are rounded.
    totals = np.sum([shares[role].to_numpy() for role in roles], axis=0).round(12)
    label_ranks = shares["label"].rank("dense").to_numpy()
    return shares[np.lexsort([label_ranks, -totals])[:_MAX_LABEL_BARS]]


def _mean_shares(result: CellResult, roles: list[str]) -> pl.DataFrame:
    """Return a row for each `label`, with a column for each role of its mean share over the prompts."""
    prompts = result.prompts_in_mean.values()
    shares = np.concatenate([prompt.shares for prompt in prompts], axis=1)
    labels = pl.concat([prompt.labels for prompt in prompts])
    # A query would take far longer than the arithmetic, so this is done in NumPy.
    ranks = labels.rank("dense").to_numpy()
    _, first_rows, label_numbers = np.unique(ranks, return_index=True, return_inverse=True)
    columns = [labels.gather(first_rows).alias("label")]
    for role, role_shares in zip(roles, shares, strict=False):
        totals = np.bincount(label_numbers, role_shares)
        mean_shares = totals / (totals.sum() or 1.0)
        # Without rounding, the last bit would decide whether 3.75% is shown as 3.7% or 3.8%.
        columns.append(pl.Series(role, mean_shares.round(12)))
    return pl.DataFrame(columns)


def _grid_shares(shares: pl.DataFrame, role: str, rows: int, columns: int) -> list[list[float]]:
    """Return a role's share of each square of a grid, whose labels are "row,column" from 1."""
    share_by_label = dict(shares.select("label", role).rows())
    grid = []
    for row in range(1, rows + 1):
        grid.append(
            [share_by_label.get(f"{row},{column}", 0.0) for column in range(1, columns + 1)]
        )
    return grid


def number_bars(shares: pl.DataFrame, roles: list[str]) -> list[LabelBar]:
    """Return bars for answers that are numbers, in ascending order.

    `shares` has a `label` column and one for each role. If there are few numbers, each gets a
    bar. Otherwise they go into bins of equal width, and each bin that is not empty gets a bar.
    """
    ordered = shares.with_columns(value=pl.col("label").cast(pl.Float64)).sort("value", "label")
    if len(ordered) <= _MAX_NUMBER_BARS:
        rows = ordered.select("label", *roles).rows()
        return [LabelBar(label, role_shares) for label, *role_shares in rows]

    # The tails go into the end bins, so that one wild answer cannot squash the rest into one bin.
    tail_length = math.ceil(_NUMBER_TAIL_SHARE * len(ordered))
    low, high = ordered["value"][tail_length], ordered["value"][-1 - tail_length]
    bin_width = _round_bin_width((high - low) / (_MAX_NUMBER_BARS - 1))
    bin_number = (pl.col("value").clip(low, high) / bin_width).floor()
    bins = ordered.group_by(bin_number, maintain_order=True).agg(
        pl.first("label").alias("first"), pl.last("label").alias("last"), pl.col(roles).sum()
    )
    bars = []
    for _, first, last, *role_shares in bins.rows():
        label = first if first == last else f"{first} to {last}"
        bars.append(LabelBar(label, role_shares))
    return bars


def _round_bin_width(minimum: float) -> float:
    """Return the smallest width that is 1, 2 or 5 times a power of ten, and at least `minimum`."""
    power_of_ten = 10.0 ** math.floor(math.log10(minimum or 1))
    return next(step * power_of_ten for step in (1, 2, 5, 10) if step * power_of_ten >= minimum)


def _example_replies(
    analysis: Analysis, record: CellRecord, labels: list[str]
) -> dict[str, list[ExampleReply]]:
    """Return each role's first few replies with each of these labels.

    To stay fast on a large store, it looks only at the head of each role's first file. A label
    that is not there is left out.
    """
    if not labels:
        return {}
    parts = list(analysis.view.samples.parts(record.key))
    first_labels = analysis.labels.first_of_each_role(record.key, ["prompt", "index", "label"])
    group_keys = {prompt.key: prompt.group_key for prompt in analysis.prompts[record.key]}
    examples: dict[str, list[ExampleReply]] = {label: [] for label in labels}
    for role in sorted(first_labels):
        chosen = _choose_examples(first_labels[role][:HEAD_ROWS], labels)
        if not chosen:
            continue
        head = _read_first_replies([part for part in parts if part.role == role])
        if head is None:
            continue
        keys = list(zip(head["prompt"].to_pylist(), head["index"].to_pylist(), strict=True))
        rows = np.array([row for row, key in enumerate(keys) if key in chosen], np.int64)
        texts, reasonings = values_at(head["text"], rows), values_at(head["reasoning"], rows)
        for row, text, reasoning in zip(rows, texts, reasonings, strict=True):
            number, index = keys[row]
            text_ends = TextEnds.of(record.settings.prefill + text)
            example = ExampleReply(
                role, group_keys[role, number], index, text_ends, TextEnds.of(reasoning or "")
            )
            examples[chosen[keys[row]]].append(example)
    return {label: replies for label, replies in examples.items() if replies}


def _unusable_examples(
    analysis: Analysis, record: CellRecord
) -> dict[tuple[str, str], UnusableExample]:
    """Return the first reply with each reason for having no label, among each role's first replies."""
    examples: dict[tuple[str, str], UnusableExample] = {}
    if not analysis.tables["invalid"].filter(**record.key._asdict()).height:
        return examples
    columns = ["reason", "item", "wording", "excerpt"]
    for role, rows in analysis.labels.first_of_each_role(record.key, columns).items():
        unusable = pl.DataFrame(decode_dictionaries(rows.select(columns))).drop_nulls("reason")
        for reason, item, wording, excerpt in unusable.unique("reason", keep="first").rows():
            text = record.settings.prefill + (excerpt or "")
            examples[role, reason] = UnusableExample(PromptGroupKey(item, wording), text)
    return examples


def _choose_examples(labelled: pa.Table, labels: list[str]) -> dict[tuple[int, int], str]:
    """Choose the first few rows with each of these labels. Return their labels by prompt and index."""
    chosen = {}
    times_chosen: Counter[str] = Counter()
    keys = zip(labelled["prompt"].to_pylist(), labelled["index"].to_pylist(), strict=True)
    for key, label in zip(
        keys, values_at(labelled["label"], np.arange(len(labelled))), strict=True
    ):
        if label in labels and times_chosen[label] < _EXAMPLES_PER_LABEL:
            chosen[key] = label
            times_chosen[label] += 1
    return chosen


def _read_first_replies(parts: list[Part]) -> pa.Table | None:
    """Return the replies at the head of the first of these files that has any.

    A file gives no replies if it holds only samples that the study no longer lists.
    """
    for part in parts:
        for head in part.read(["text", "reasoning"], head=True):
            if len(head):
                return head
    return None
