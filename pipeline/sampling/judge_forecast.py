"""Forecast what the judges' missing calls will cost, and how long they will take.

A judge is a model that answers a listed question about each reply. Its prompts about stored replies
are known. A reply that is not drawn yet is taken to need a call of its own, though equal replies
will share one, and to be as long as earlier replies were.

A task is the work that one prompt lacks. A cell is one model, scenario and variant.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl

from pipeline.sampling.cost_forecast import (
    ModelForecast,
    QuotedTokens,
    add_task,
    expected_reply_tokens,
    set_durations,
)
from pipeline.sampling.judge_work import UnansweredRequests, is_among
from pipeline.sampling.queue import Task, TaskKind
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.study.judge_prompt import JudgePrompt
from pipeline.study.plan.judge_cell import JudgeCell
from pipeline.study.plan.planner import Plan
from pipeline.study.reconcile.view import StoreView
from storage.layout import CellKey
from storage.prompts import Prompt, first_turn
from storage.schema import JUDGE_ROLE


def forecast_judges(
    plan: Plan, cells: list[JudgeCell], view: StoreView, sample_tasks: Iterable[Task]
) -> list[ModelForecast]:
    """Return a forecast for each judge's cell, given the tasks of all the plan's missing samples.

    The view must have been opened for JUDGED_COLUMNS.
    """
    if not cells:
        return []
    history = ReplyHistory(view.store, [*plan.cells, *cells])
    unanswered = UnansweredRequests(view, view.store.runs())
    undrawn: dict[CellKey, list[Task]] = defaultdict(list)
    for task in sample_tasks:
        if task.kind is TaskKind.SAMPLE and (task.missing or task.in_batches):
            undrawn[task.cell.key].append(task)

    forecasts = []
    for cell in cells:
        forecast = ModelForecast(cell.model, judge=cell.judge.name)
        add_task(forecast, _task_for_stored_replies(cell, unanswered), history, plan)
        for record in view.catalog.cells:
            if cell.judges(record):
                _add_undrawn_replies(forecast, cell, undrawn[record.key], history, plan)
        forecasts.append(forecast)
    set_durations(forecasts)
    return forecasts


def _task_for_stored_replies(cell: JudgeCell, unanswered: UnansweredRequests) -> Task:
    """Return one task that stands for all the cell's known requests."""
    lengths = [pl.DataFrame(schema={"request": pl.Int64, "length": pl.UInt32})]
    for rows in unanswered.read(cell):
        lengths.append(rows.select("request", length=pl.col("judge_prompt").str.len_bytes()))
    requests = pl.concat(lengths).unique("request")
    in_batches = int(is_among(requests["request"].to_numpy(), unanswered.in_batches).sum())
    mean_length = float(np.mean(requests["length"].to_numpy())) if len(requests) else 0.0
    task = _typical_task(cell, len(requests) - in_batches, mean_length)
    task.in_batches = in_batches
    return task


def _add_undrawn_replies(
    forecast: ModelForecast, cell: JudgeCell, tasks: list[Task], history: ReplyHistory, plan: Plan
) -> None:
    """Add the calls about the replies that these tasks, all of one cell, have yet to give."""
    template = JudgePrompt(cell.judge, cell.model.name)
    template_length = len(template.fill(dict.fromkeys(template.parts, "")))
    shows_the_reply = "reply" in template.parts or "reasoning" in template.parts
    shows_the_prompt = "prompt" in template.parts or cell.judge.is_reader
    for task in tasks:
        if not cell.judge.applies_to(task.cell.key.scenario, task.prompt.role):
            continue
        length = template_length
        quoted_replies = int(shows_the_reply)
        if shows_the_prompt:
            length += len(task.query.text)
            quoted_replies += len(task.prompt.slots)  # a slot quotes an earlier reply
        averages = history.averages_for(task.cell)
        reply_tokens = expected_reply_tokens(task, averages)
        if quoted_replies and (averages is None or averages.output_tokens is None):
            forecast.guessed_reply_tokens.add(reply_tokens)
        quoted = QuotedTokens(quoted_replies * reply_tokens, quoted_replies * task.query.max_tokens)
        calls = task.missing + task.in_batches
        add_task(forecast, _typical_task(cell, calls, length), history, plan, quoted)
        forecast.calls_for_undrawn += calls


def _typical_task(cell: JudgeCell, calls: int, prompt_length: float) -> Task:
    """Return a task of so many calls with prompts of this length. It is only for a forecast."""
    prompt = Prompt(JUDGE_ROLE, 0, first_turn(None, "x" * round(prompt_length)))
    return Task(0, cell, prompt, step=1, planned=calls, kind=TaskKind.JUDGE, missing=calls)
