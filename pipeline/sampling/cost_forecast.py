"""Forecast what the missing samples will cost, and how long they will take, for each model.

A task is the samples that one prompt lacks. Its replies are expected to be as long and as slow as
earlier replies were, and their length is guessed if there are none. The worst case has every reply
run to its token cap (`max_tokens`).

"Live" calls are ordinary ones, as against those sent through a provider's cheaper batch API.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeline.backends.hosted.keys import key_variable
from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.backends.model_entry import HostedModel, Model
from pipeline.sampling.batch.draft import queued_tokens
from pipeline.sampling.hosted.limiter import configured_limits
from pipeline.sampling.hosted.rate_limit_group import most_in_flight
from pipeline.sampling.queue import Task, TaskKind
from pipeline.sampling.reply_history import ReplyAverages, ReplyHistory
from pipeline.study.plan.planner import Plan
from storage.catalog import BATCH_PRICE
from storage.layout import CellKey
from storage.runs import Spend

_GUESSED_REPLY_TOKENS = 200
_GUESSED_REPLY_TOKENS_WITH_THINKING = 1000
_CHARACTERS_PER_TOKEN = 4
# `budget_waves` takes the logarithm of the money left at the end, so some must be left.
_MOST_OF_BUDGET_SPENT = 0.99


@dataclass
class ModelForecast:
    """The forecast for all of one model's missing samples, or for its calls as one judge."""

    model: Model
    judge: str | None = None  # the judge's name, if its "samples" are that judge's calls
    calls_for_undrawn: int = 0  # those of a judge's calls that are about replies not yet drawn
    samples: int = 0  # how many are missing
    expected_usd: float = 0.0  # their expected cost in USD, at the price of live calls
    worst_usd: float = 0.0  # their worst-case cost in USD, at the price of live calls
    # The expected cost in USD of the batches that are not yet collected, at the batch price.
    open_batches_usd: float = 0.0
    requests: int = 0  # for the missing samples; one request may ask for several
    queued_tokens: int = 0  # what the samples would take of the provider's batch queue
    rate_limited_tokens: float = 0.0  # what they count against a limit on tokens per minute
    # The sum of the calls' durations, or a local engine's time. None if any of it is unknown.
    busy_s: float | None = 0.0
    # The reply lengths, in tokens, that had to be guessed.
    guessed_reply_tokens: set[int] = field(default_factory=set)
    low_cap: int | None = None  # a token cap that is under the usual length of a reply
    seconds: float | None = None  # the time from start to finish, or None if it is unknown

    @property
    def price_factor(self) -> float:
        """The share of the live price that the study pays: less than 1 if it uses batches."""
        if isinstance(self.model, HostedModel) and self.model.batch:
            return BATCH_PRICE
        return 1.0


class QuotedTokens(NamedTuple):
    """How much of a prompt will be replies that are not drawn yet."""

    expected: float
    most: int


class SamplePrice(NamedTuple):
    """The expected cost of one more of a cell's samples, at the price that the study will pay."""

    usd: float
    is_guess: bool  # no earlier reply shows how long it will be


def forecast_models(
    plan: Plan, tasks: Iterable[Task], history: ReplyHistory
) -> list[ModelForecast]:
    """Return a forecast for each model of the plan, including those that lack no samples."""
    forecasts = {cell.key.model: ModelForecast(cell.model) for cell in plan.cells}
    for task in tasks:
        add_task(forecasts[task.cell.key.model], task, history, plan)
    set_durations(forecasts.values())
    return list(forecasts.values())


def add_task(
    forecast: ModelForecast,
    task: Task,
    history: ReplyHistory,
    plan: Plan,
    quoted: QuotedTokens | None = None,
) -> None:
    """Add a task's calls to a forecast. `quoted` is for replies that its prompt has no slot for."""
    if not task.missing and not task.in_batches:
        return
    averages = history.averages_for(task.cell)
    forecast.samples += task.missing
    _add_busy_time(forecast, task, averages)
    if isinstance(forecast.model, HostedModel):
        _add_tokens_and_cost(forecast, forecast.model, task, averages, plan, quoted)


def expected_reply_tokens(task: Task, averages: ReplyAverages | None) -> int:
    """Return how long the task's replies should be: as earlier ones were, or else a guess."""
    if averages is None or averages.output_tokens is None:
        return min(task.query.max_tokens, _usual_reply_tokens(task))
    return min(task.query.max_tokens, math.ceil(averages.output_tokens))


def sample_prices(
    plan: Plan, tasks: Iterable[Task], history: ReplyHistory
) -> dict[CellKey, SamplePrice]:
    """Return the price of a sample in each cell that has one, even if it lacks none."""
    forecasts: dict[CellKey, ModelForecast] = {}
    for task in tasks:
        model = task.cell.model
        if isinstance(model, HostedModel) and model.price:
            forecast = forecasts.setdefault(task.cell.key, ModelForecast(model))
            undrawn = replace(task, missing=max(1, task.planned), in_batches=0)
            forecast.samples += undrawn.missing
            _add_tokens_and_cost(forecast, model, undrawn, history.averages_for(task.cell), plan)
    return {
        cell: SamplePrice(
            usd=forecast.expected_usd * forecast.price_factor / forecast.samples,
            is_guess=bool(forecast.guessed_reply_tokens),
        )
        for cell, forecast in forecasts.items()
    }


def committed_usd(forecasts: list[ModelForecast], spend: Spend) -> float:
    """Return the spend so far, with open batches at their expected cost and not their reservation."""
    in_open_batches = sum(forecast.open_batches_usd for forecast in forecasts)
    return spend.confirmed + spend.unconfirmed + in_open_batches


def total_usd(forecasts: list[ModelForecast]) -> tuple[float, float]:
    """Return the expected cost and the worst case, at the prices that the study will pay."""
    expected = sum(forecast.expected_usd * forecast.price_factor for forecast in forecasts)
    worst = sum(forecast.worst_usd * forecast.price_factor for forecast in forecasts)
    return expected, worst


def budget_waves(forecasts: list[ModelForecast], budget_left: float) -> int:
    """Return in about how many waves the batches must be sent, to stay within the budget.

    A batch reserves its worst case until it ends. So a wave holds only as much worst case as there
    is money left, and that money runs down from one wave to the next.
    """
    batched = [forecast for forecast in forecasts if forecast.price_factor != 1]
    _, worst_of_batches = total_usd(batched)
    if worst_of_batches <= budget_left or budget_left <= 0:
        return 1
    expected, _ = total_usd(forecasts)
    if not expected:
        return math.ceil(worst_of_batches / budget_left)
    spent_by_the_end = min(expected, _MOST_OF_BUDGET_SPENT * budget_left)
    affordable_share = spent_by_the_end / expected
    # This is the logarithmic mean of the money left at the start and at the end.
    mean_budget_left = spent_by_the_end / -math.log1p(-spent_by_the_end / budget_left)
    return math.ceil(worst_of_batches * affordable_share / mean_budget_left)


def _add_busy_time(forecast: ModelForecast, task: Task, averages: ReplyAverages | None) -> None:
    """Add the time of a task's samples. One task of unknown speed makes the total unknown."""
    if averages is None or averages.seconds is None or forecast.busy_s is None:
        forecast.busy_s = None
    else:
        forecast.busy_s += task.missing * averages.seconds


def _add_tokens_and_cost(
    forecast: ModelForecast,
    model: HostedModel,
    task: Task,
    averages: ReplyAverages | None,
    plan: Plan,
    quoted: QuotedTokens | None = None,
) -> None:
    """Add the requests, tokens and cost of one task to a hosted model's forecast."""
    worst_prompt_tokens, token_cap = worst_tokens(task.query)
    reply_tokens = expected_reply_tokens(task, averages)
    if averages is None or averages.output_tokens is None:
        forecast.guessed_reply_tokens.add(reply_tokens)
        # A pre-filled reply gives its answer at once, so a low cap does it no harm.
        if token_cap < _usual_reply_tokens(task) and not task.cell.variant.prefill:
            forecast.low_cap = token_cap

    prompt_tokens = len(task.query.text) / _CHARACTERS_PER_TOKEN
    quoted_replies = len(task.prompt.slots)  # a slot is where the prompt quotes an earlier reply
    if quoted is None:
        quoted = QuotedTokens(quoted_replies * reply_tokens, quoted_replies * token_cap)
    if quoted_replies or task.kind is TaskKind.JUDGE:
        # Each sample's prompt quotes a different earlier reply, so no two share a request.
        requests = task.missing
        input_tokens = requests * (prompt_tokens + quoted.expected)
        worst_prompt_tokens += quoted.most
    else:
        samples_per_request = 1 if model.batch else model.samples_per_request
        requests = math.ceil(task.missing / samples_per_request)
        input_tokens = requests * prompt_tokens

    # Some providers count a request's whole cap against their limit, however short the reply is.
    counts_whole_cap = model.server_profile.counts_cap
    limited_reply_tokens = token_cap if counts_whole_cap else reply_tokens
    forecast.requests += requests
    forecast.queued_tokens += task.missing * queued_tokens(task)
    forecast.rate_limited_tokens += input_tokens + task.missing * limited_reply_tokens

    if not model.price:
        return
    model_price = plan.prices[model.name]
    price = model_price.for_prompt(input_tokens / max(1, requests))
    in_open_batches = task.in_batches
    forecast.expected_usd += price.usd(input_tokens, task.missing * reply_tokens)
    forecast.open_batches_usd += price.in_a_batch().usd(
        in_open_batches * prompt_tokens, in_open_batches * reply_tokens
    )
    forecast.worst_usd += task.missing * worst_usd(model_price, worst_prompt_tokens, token_cap)


def _usual_reply_tokens(task: Task) -> int:
    """Return the reply length to assume when no earlier reply shows it."""
    if task.cell.variant.thinking and task.cell.model.thinking_on:
        return _GUESSED_REPLY_TOKENS_WITH_THINKING
    return _GUESSED_REPLY_TOKENS


def set_durations(forecasts: Iterable[ModelForecast]) -> None:
    """Set each forecast's time to finish.

    Hosted models with the same address, key and model name share their rate limits, and so they
    finish together.
    """
    rate_limit_groups: dict[tuple[str, str | None, str], list[ModelForecast]] = defaultdict(list)
    for forecast in forecasts:
        model = forecast.model
        if isinstance(model, HostedModel):
            rate_limit_groups[model.address, key_variable(model), model.model].append(forecast)
        else:
            forecast.seconds = forecast.busy_s
    for group in rate_limit_groups.values():
        seconds = _group_duration_s(group)
        for forecast in group:
            forecast.seconds = seconds


def _group_duration_s(group: list[ModelForecast]) -> float | None:
    """Return the time that hosted models with shared limits need, which the tightest limit sets.

    Return None if they have no stated limit and their speed is unknown.
    """
    models = [forecast.model for forecast in group if isinstance(forecast.model, HostedModel)]
    usage = {
        "requests": sum(forecast.requests for forecast in group),
        "tokens": math.ceil(sum(forecast.rate_limited_tokens for forecast in group)),
    }
    durations = [
        60 * usage[kind] / per_minute for kind, per_minute in configured_limits(models).items()
    ]
    busy_times = [forecast.busy_s for forecast in group if forecast.busy_s is not None]
    if len(busy_times) == len(group):
        samples = sum(forecast.samples for forecast in group)
        parallel_calls = max(1, min(most_in_flight(models), samples))
        durations.append(sum(busy_times) / parallel_calls)
    return max(durations, default=None)
