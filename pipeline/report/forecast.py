"""The text of `mindread plan`: what a sweep would draw, cost and take, on one screen.

A cell is one model, scenario and variant, and a task is the samples that one of its prompts lacks.
A pilot is a small trial sweep that measures the replies' length and speed. Batches reserve their
worst-case cost until they end, so a small budget makes them go out in several waves.

A local model may also be scored from token probabilities. Exact scores are its options'
probabilities, and the likelihood method scores whole completions. To reconcile a plan is to match it
to what the store holds. That retires whatever no study file lists any longer, and the tables leave
out what is retired.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from pipeline.analysis.labels.judge_requests import JUDGED_COLUMNS
from pipeline.analysis.trajectory_points import TRAJECTORY_COLUMNS
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.providers.registry import BATCH_APIS
from pipeline.report.terminal import table_text
from pipeline.sampling.cost_forecast import (
    ModelForecast,
    budget_waves,
    committed_usd,
    forecast_models,
    total_usd,
)
from pipeline.sampling.judge_forecast import forecast_judges
from pipeline.sampling.missing_work import add_completion_scoring_tasks, plan_minus_store
from pipeline.sampling.preflight import check_prices, needs_a_budget, old_price_warnings
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.sampling.reply_history import ReplyHistory
from pipeline.sampling.trajectory_work import count_missing_points
from pipeline.study.plan.planner import Plan
from pipeline.study.plan.skips import describe_skipped
from pipeline.study.plan.trajectory import describe_cells_without_trajectories
from pipeline.study.prompts.parents import PARENT_COLUMNS
from pipeline.study.reconcile.phases import Reconciled, reconcile
from pipeline.study.reconcile.view import StoreView
from pipeline.text import counted, duration, spend_text, usd
from storage.catalog import BATCH_PRICE
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import RunRecord, Spend, held_in_batches, open_batches, total_spend

_MAX_SKIP_REASONS = 4  # Without --detail, only this many are spelt out.

# For each model, how many of its pilot's replies had each reason for giving no readable answer. The
# key None counts the replies that could be read.
PilotReasons = Mapping[str, Counter[str | None]]


def forecast_lines(
    plan: Plan, store: Store, detail: bool = False, piloted: PilotReasons | None = None
) -> Iterator[str]:
    """Yield the forecast for sweeping the plan into the store. `detail` adds a table of the cells.

    `piloted` adds a column of each model's unreadable replies, if a pilot has just been run.
    This raises whatever the sweep itself would raise about the study, and writes nothing.
    """
    reconciled = reconcile(plan, store)
    plan = reconciled.plan
    check_prices(plan)
    view = view_after(reconciled, store)
    runs = store.runs()
    records = {record.key: record for record in view.catalog.cells}
    # The samples that are planned, and neither stored nor in an open batch.
    tasks = plan_minus_store(
        plan.cells, records, view.prompts, view.samples, held=held_in_batches(runs)
    ).tasks
    forecasts = forecast_models(plan, tasks, ReplyHistory(store, plan.cells))
    forecasts += forecast_judges(plan, plan.judge_cells, view, tasks)
    spend = total_spend(runs, view.catalog)
    budget_left = math.inf  # No budget.
    if plan.study.budget_usd is not None:
        budget_left = plan.study.budget_usd - committed_usd(forecasts, spend)

    yield f"Study {plan.study.name}: results go to {store.files.location}\n"
    if detail and tasks:
        yield _cells_table(tasks) + "\n"
    yield _models_table(forecasts, budget_waves(forecasts, budget_left), piloted or {}) + "\n"

    completion_queue = WorkQueue()  # It is filled only to count the completions, and never run.
    add_completion_scoring_tasks(completion_queue, plan.cells, records, view.prompts, store.files)
    missing_completions = sum(task.missing for task in completion_queue.tasks)
    if plan.cells:
        yield _describe_work(plan, tasks, runs, missing_completions)
    if plan.trajectory_cells:
        in_stored, in_undrawn = count_missing_points(plan.trajectory_cells, view, tasks)
        yield _describe_trajectories(in_stored, in_undrawn)
    yield from describe_cells_without_trajectories(plan.cells)
    if plan.judge_cells:
        yield _describe_judging(forecasts, runs)
    if detail:
        yield from describe_skipped(plan.skipped)
    else:
        yield from _summarise_skipped(plan)
    yield from change_lines(reconciled, view)
    if spend.charged:
        yield f"Spent so far: {spend_text(spend)}."
    yield from cost_lines(forecasts, plan, spend)
    yield from old_price_warnings(plan)
    if not detail and tasks:
        yield "--detail lists every cell."


def view_after(reconciled: Reconciled, store: Store) -> StoreView:
    """Return the store as it will be once the sweep has recorded its study."""
    columns = PARENT_COLUMNS
    if reconciled.plan.judge_cells:
        columns = list(dict.fromkeys([*columns, *JUDGED_COLUMNS]))
    if reconciled.plan.trajectory_cells:
        columns = list(dict.fromkeys([*columns, *TRAJECTORY_COLUMNS]))
    return StoreView(store, reconciled.catalog, reconciled.prompts, store.samples(columns))


def change_lines(reconciled: Reconciled, view: StoreView) -> Iterator[str]:
    """Yield lines on what the tables will leave out, and on what other study files add to them."""
    yield from view.describe_retired()
    yield from view.describe_stale()
    source = reconciled.plan.source
    if not source.stored:  # A study that was read from the store has no file of its own.
        yield from view.describe_other_files(source.file_name)
    outdated_cells = reconciled.outdated_cells
    if outdated_cells:
        yield (
            f"The exact and likelihood scores of {counted(len(outdated_cells), 'cell')}, such as "
            f"{outdated_cells[0]}, were made with another `answer_prefix` or `thinking_off`. They "
            "are left out of the tables until those cells are swept again."
        )


def cost_lines(forecasts: list[ModelForecast], plan: Plan, spend: Spend) -> Iterator[str]:
    """Yield the cost of the missing samples and how far the budget goes, or nothing if all is free.

    A sweep also says this before its first call.
    """
    expected_usd, worst_usd = total_usd(forecasts)
    if not worst_usd:
        return
    yield (
        f"Priced models: {usd(expected_usd)} expected, {usd(worst_usd)} in the worst case, "
        "with every reply at its token cap."
    )
    yield from _reply_length_warnings([forecast for forecast in forecasts if forecast.worst_usd])

    budget, committed = plan.study.budget_usd, committed_usd(forecasts, spend)
    if needs_a_budget(plan, worst_usd):
        yield "There is no budget, so a sweep will need --budget N, or --budget none for no cap."
    elif budget is None:
        yield "There is no budget, so nothing caps this. Set one with --budget."
    else:
        yield _describe_budget(budget=budget, committed=committed, expected=expected_usd)
    if budget is not None:
        waves = budget_waves(forecasts, budget - committed)
        if waves > 1:
            yield (
                f"Batches reserve their worst case, so it allows them only in about {waves:,} "
                f"waves. For one, raise it to {usd(committed + worst_usd)}, or lower `max_tokens`."
            )


def _reply_length_warnings(priced: list[ModelForecast]) -> Iterator[str]:
    """Yield a warning if the replies' length is a guess, and one for each cap that looks too low."""
    guesses = {tokens for forecast in priced for tokens in forecast.guessed_reply_tokens}
    if guesses:
        length = f"{min(guesses):,}"
        if len(guesses) > 1:
            length += f" to {max(guesses):,}"
        yield (
            f"That guesses {length} tokens a reply, which may be far too low. "
            "`mindread plan --pilot 10` measures it."
        )
    for forecast in priced:
        if forecast.low_cap:  # It is set if `max_tokens` is under the usual length of a reply.
            yield (
                f"{_name_of(forecast)} has `max_tokens: {forecast.low_cap}`. A reply that is cut "
                "off there is paid for, and seldom has an answer."
            )


def _describe_budget(*, budget: float, committed: float, expected: float) -> str:
    """Return whether what is left of the budget covers the expected cost. All amounts are in USD."""
    left = max(0.0, budget - committed)
    if left < expected:
        return (
            f"The budget of {usd(budget)} will not do: the {usd(left)} left reaches about "
            f"{left / expected:.0%} of their missing samples. About {usd(committed + expected)} "
            "would finish them."
        )
    return (
        f"The budget of {usd(budget)} should reach all of it, with {usd(left - expected)} to spare."
    )


def _describe_work(
    plan: Plan, tasks: list[Task], runs: list[RunRecord], missing_completions: int
) -> str:
    """Return the sentence that counts the cells, the missing samples and the completions to score."""
    missing = sum(task.missing for task in tasks)
    planned = sum(task.planned for task in tasks)
    text = f"{counted(len(plan.cells), 'cell')}; {missing:,} of {planned:,} samples missing"
    # A batch's `lines` are its samples, and have nothing to do with the likelihood method.
    in_batches = sum(batch.lines for _, batch in open_batches(runs) if not batch.is_for_judges)
    if in_batches:
        text += f", besides {in_batches:,} in running batches"
    if missing_completions:
        text += f"; {missing_completions:,} completions to score by likelihood"
    text += "."
    if plan.study.precision is not None:  # Sampling then stops once a score is precise enough.
        text += " With `precision`, these are upper limits."
    return text


def _describe_trajectories(in_stored: int, in_undrawn: int) -> str:
    """Return the sentence that counts the points along replies which are still to be scored."""
    text = f"Trajectories: {counted(in_stored, 'point')} to score in stored replies"
    if in_undrawn:
        text += f"; up to {in_undrawn:,} in those to be drawn"
    if in_stored or in_undrawn:
        text += ". The times above leave these out"
    return f"{text}."


def _describe_judging(forecasts: list[ModelForecast], runs: list[RunRecord]) -> str:
    """Return the sentence that counts the calls which the judges have yet to make."""
    for_undrawn = sum(forecast.calls_for_undrawn for forecast in forecasts)
    for_stored = sum(forecast.samples for forecast in forecasts if forecast.judge) - for_undrawn
    text = f"Judges: {counted(for_stored, 'call')} about stored replies"
    in_batches = sum(batch.lines for _, batch in open_batches(runs) if batch.is_for_judges)
    if in_batches:
        text += f", besides {in_batches:,} in running batches"
    if for_undrawn:
        text += f"; up to {for_undrawn:,} about those to be drawn, as equal replies share a call"
    return f"{text}."


def judge_row_name(judge: str, model: str) -> str:
    """Return what the table of models, and a pilot's results, call one judge with one model."""
    return f"judge {judge} ({model})"


def _name_of(forecast: ModelForecast) -> str:
    name = forecast.model.name
    return judge_row_name(forecast.judge, name) if forecast.judge else name


def _models_table(forecasts: list[ModelForecast], waves: int, piloted: PilotReasons) -> str:
    """Return a table of each model's missing samples, cost and time, and any results of a pilot."""
    header = ["model", "missing", "live: expected", "worst", "batch: expected", "worst", "time"]
    if piloted:
        header.append("unusable in the pilot")
    rows = []
    for forecast in forecasts:
        row = [
            _name_of(forecast),
            f"{forecast.samples:,}",
            *_cost_entries(forecast),
            _time_entry(forecast, waves),
        ]
        if piloted:
            row.append(_unreadable_entry(piloted.get(_name_of(forecast), Counter())))
        rows.append(row)
    return table_text(header, rows)


def _cost_entries(forecast: ModelForecast) -> list[str]:
    """Return a model's expected and worst cost for live calls, and then the same for batches.

    An expected cost that rests on a guessed reply length ends in a question mark.
    """
    model = forecast.model
    if not isinstance(model, HostedModel):
        return ["local", "", "", ""]
    if model.price is None:
        return ["no price", "", "", ""]
    doubt = "?" if forecast.guessed_reply_tokens and forecast.expected_usd > 0 else ""
    live = [usd(forecast.expected_usd) + doubt, usd(forecast.worst_usd)]
    if not model.can_batch:
        return [*live, "", ""]
    return [
        *live,
        usd(forecast.expected_usd * BATCH_PRICE) + doubt,
        usd(forecast.worst_usd * BATCH_PRICE),
    ]


def _time_entry(forecast: ModelForecast, waves_for_budget: int) -> str:
    """Return how long a model's missing samples would take. For batches it is the provider's limit."""
    if not forecast.samples:
        return ""
    model = forecast.model
    if isinstance(model, HostedModel) and model.batch:
        # A provider may also limit how many tokens can wait in its batch queue at once.
        waves_for_queue = math.ceil(forecast.queued_tokens / (model.batch_queue_tokens or math.inf))
        waves = max(waves_for_budget, waves_for_queue)
        time_limit = f"up to {BATCH_APIS[model.backend].completion_window_s / 3600:.0f} h"
        return f"{waves:,} waves, each {time_limit}" if waves > 1 else time_limit
    if forecast.seconds is None:  # The model's speed is not known.
        return "needs --pilot"
    return duration(forecast.seconds)


def _unreadable_entry(replies_by_reason: Counter[str | None]) -> str:
    """Return how many of a pilot's replies have no label, and the commonest reason."""
    unreadable = Counter({reason: count for reason, count in replies_by_reason.items() if reason})
    text = f"{unreadable.total():,} of {replies_by_reason.total():,}"
    if unreadable:
        commonest_reason, _ = unreadable.most_common(1)[0]
        text += f", mainly {commonest_reason}"
    return text


def _cells_table(tasks: list[Task]) -> str:
    """Return a table of each cell's planned and missing samples."""
    planned: Counter[CellKey] = Counter()
    missing: Counter[CellKey] = Counter()
    for task in tasks:
        planned[task.cell.key] += task.planned
        missing[task.cell.key] += task.missing
    rows = [[*cell, f"{planned[cell]:,}", f"{missing[cell]:,}"] for cell in planned]
    return table_text([*CellKey._fields, "planned", "missing"], rows, name_columns=3)


def _summarise_skipped(plan: Plan) -> Iterator[str]:
    """Yield the commonest reasons for which a variant is skipped, and a count of the other skips."""
    ranked = Counter((cell.variant, reason) for cell, reason in plan.skipped).most_common()
    for (variant, reason), cells in ranked[:_MAX_SKIP_REASONS]:
        yield f"Skipped {variant} in {counted(cells, 'cell')}: {reason}"
    unlisted_cells = sum(cells for _, cells in ranked[_MAX_SKIP_REASONS:])
    if unlisted_cells:
        yield f"Skipped {unlisted_cells:,} more."
