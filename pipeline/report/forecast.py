"""`mindread plan`: what a sweep would draw, cost and take, on one screen."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from pipeline.backends.batch.apis import APIS
from pipeline.backends.model_entry import HostedModel
from pipeline.report.terminal import table_text
from pipeline.sampling.estimate import Estimate, budget_waves, estimates, total_usd
from pipeline.sampling.measures import Measures
from pipeline.sampling.preflight import check_prices, needs_a_budget, old_prices
from pipeline.sampling.queue import Task, WorkQueue, add_missing_lines, plan_minus_store
from pipeline.study import parents
from pipeline.study.current import View
from pipeline.study.plan import Plan, describe_skipped
from pipeline.study.reconcile import Reconciled, reconcile
from pipeline.text import counted, duration, spend_text, usd
from storage.layout import CellKey
from storage.reader import Store
from storage.runs import held_in_batches, open_batches
from storage.schema import BATCH_PRICE
from storage.spend import Spend, total_spend

_MOST_SKIPS_LISTED = 4

Reasons = Mapping[str, Counter[str | None]]  # by model, a pilot's replies by why they have no label


def forecast_lines(
    plan: Plan, store: Store, detail: bool = False, piloted: Reasons | None = None
) -> Iterator[str]:
    reconciled = reconcile(plan, store)  # refuses what the sweep would refuse
    check_prices(plan := reconciled.plan)
    view = view_after(reconciled, store)
    catalog, prompts = view.catalog, view.prompts
    records, runs = {record.key: record for record in catalog.cells}, store.runs()
    tasks = plan_minus_store(
        plan.cells, records, prompts, view.samples, held=held_in_batches(runs)
    ).tasks
    found = estimates(plan, tasks, Measures(store, plan.cells))
    yield f"Study {plan.study.name}: results go to {store.files.location}\n"
    if detail:
        yield _cells(tasks) + "\n"
    spent, budget = total_spend(runs, catalog), plan.study.budget_usd
    waves = budget_waves(found, math.inf if budget is None else budget - _committed(found, spent))
    yield _models(found, waves, piloted or {}) + "\n"

    missing, planned = (
        sum(getattr(task, name) for task in tasks) for name in ("missing", "planned")
    )
    add_missing_lines(lines := WorkQueue(), plan.cells, records, prompts, store.files)
    text = f"{counted(len(plan.cells), 'cell')}; {missing:,} of {planned:,} samples missing"
    if running := sum(batch.lines for _, batch in open_batches(runs)):
        text += f", besides {running:,} in running batches"
    if lacking := sum(task.missing for task in lines.tasks):
        text += f"; {lacking:,} lines to score by likelihood"
    yield (
        text
        + "."
        + " With `precision`, these are upper limits." * (plan.study.precision is not None)
    )
    yield from describe_skipped(plan.skipped) if detail else _skips(plan)
    yield from change_lines(reconciled, view)
    if spent.charged:
        yield f"Spent so far: {spend_text(spent)}."
    yield from cost_lines(found, plan, spent)
    yield from old_prices(plan)
    if not detail:
        yield "--detail lists every cell."


def view_after(reconciled: Reconciled, store: Store) -> View:
    """Return the store as it will be once the sweep has recorded its study."""
    return View(store, reconciled.catalog, reconciled.prompts, store.samples(parents.COLUMNS))


def change_lines(reconciled: Reconciled, view: View) -> Iterator[str]:
    """Say what the store holds that the tables leave out, and what they hold of other studies."""
    source = reconciled.plan.source
    yield from view.describe_retired()
    yield from view.describe_stale()
    if not source.stored:
        yield from view.describe_other_files(source.file_name)
    if outdated := reconciled.outdated:
        yield (
            f"The exact and likelihood scores of {counted(len(outdated), 'cell')}, such as "
            f"{outdated[0]}, were made with another `answer_prefix` or `thinking_off`. They are "
            "left out of the tables until those cells are swept again."
        )


def cost_lines(found: list[Estimate], plan: Plan, spend: Spend) -> Iterator[str]:
    """Also what a sweep says before its first call."""
    expected, worst = total_usd(found)
    if not worst:
        return
    budget, spent = plan.study.budget_usd, _committed(found, spend)
    yield f"Priced models: {usd(expected)} expected, {usd(worst)} in the worst case, with every reply at its token cap."
    priced = [estimate for estimate in found if estimate.worst]
    if guesses := sorted({guess for estimate in priced for guess in estimate.guesses}):
        length = f"{guesses[0]:,}" if len(guesses) == 1 else f"{guesses[0]:,} to {guesses[-1]:,}"
        yield (
            f"That guesses {length} tokens a reply, which may be far too low. "
            "`mindread plan --pilot 10` measures it."
        )
    for estimate in (estimate for estimate in priced if estimate.low_cap):
        yield (
            f"{estimate.model.name} has `max_tokens: {estimate.low_cap}`. A reply that is cut off "
            "there is paid for, and seldom has an answer."
        )
    if needs_a_budget(plan, worst):
        yield "There is no budget, so a sweep will need --budget N, or --budget none for no cap."
    elif budget is None:
        yield "There is no budget, so nothing caps this. Set one with --budget."
    elif (left := max(0.0, budget - spent)) < expected:
        yield (
            f"The budget of {usd(budget)} will not do: the {usd(left)} left reaches about {left / expected:.0%} of "
            f"their missing samples. About {usd(spent + expected)} would finish them."
        )
    else:
        yield f"The budget of {usd(budget)} should reach all of it, with {usd(left - expected)} to spare."
    if budget is not None and (waves := budget_waves(found, budget - spent)) > 1:
        yield (
            f"Batches reserve their worst case, so it allows them only in about {waves:,} waves. For one, "
            f"raise it to {usd(spent + worst)}, or lower `max_tokens`."
        )


def _committed(found: list[Estimate], spend: Spend) -> float:
    """With running batches at what they are expected to cost, not at what is reserved for them."""
    return spend.confirmed + spend.unconfirmed + sum(own.running for own in found)


def _models(found: list[Estimate], waves: int, piloted: Reasons) -> str:
    header = ["model", "missing", "live: expected", "worst", "batch: expected", "worst", "time"]
    rows = [[own.model.name, f"{own.samples:,}", *_costs(own), _time(own, waves)] for own in found]
    if piloted:
        header.append("unreadable in the pilot")
        for row, own in zip(rows, found, strict=True):
            row.append(_unreadable(piloted.get(own.model.name, Counter())))
    return table_text(header, rows)


def _costs(own: Estimate) -> list[str]:
    if not isinstance(model := own.model, HostedModel) or model.price is None:
        return ["no price" if isinstance(model, HostedModel) else "local", "", "", ""]
    doubt = "?" * (bool(own.guesses) and own.expected > 0)
    live, batch = (
        [usd(own.expected * rate) + doubt, usd(own.worst * rate)] for rate in (1, BATCH_PRICE)
    )
    return live + (batch if model.can_batch else ["", ""])


def _time(own: Estimate, waves: int) -> str:
    if not own.samples:
        return ""
    if isinstance(model := own.model, HostedModel) and model.batch:
        waves = max(waves, math.ceil(own.queued_tokens / (model.batch_queue_tokens or math.inf)))
        each = f"up to {APIS[model.backend].ENDS_WITHIN_S / 3600:.0f} h"
        return f"{waves:,} waves, each {each}" if waves > 1 else each
    return "needs --pilot" if own.seconds is None else duration(own.seconds)


def _unreadable(reasons: Counter[str | None]) -> str:
    unread = Counter({reason: count for reason, count in reasons.items() if reason})
    mainly = "".join(f", mainly {reason}" for reason, _ in unread.most_common(1))
    return f"{unread.total():,} of {reasons.total():,}{mainly}"


def _cells(tasks: list[Task]) -> str:
    planned: Counter[CellKey] = Counter()
    missing: Counter[CellKey] = Counter()
    for task in tasks:
        planned[task.cell.key] += task.planned
        missing[task.cell.key] += task.missing
    rows = ([*key, f"{count:,}", f"{missing[key]:,}"] for key, count in planned.items())
    return table_text([*CellKey._fields, "planned", "missing"], rows, labels=3)


def _skips(plan: Plan) -> Iterator[str]:
    counts = Counter((key.variant, reason) for key, reason in plan.skipped)
    for (variant, reason), count in counts.most_common(_MOST_SKIPS_LISTED):
        yield f"Skipped {variant} in {counted(count, 'cell')}: {reason}"
    if rest := sum(count for _, count in counts.most_common()[_MOST_SKIPS_LISTED:]):
        yield f"Skipped {rest:,} more."
