"""`mindread plan`: what a sweep would draw, cost and take."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from pipeline.backends.hosted.endpoint import key_variable
from pipeline.backends.hosted.servers import server_of
from pipeline.backends.hosted.wire import WIRES
from pipeline.report.terminal import table_text
from pipeline.sampling.hosted.limiter import given_limits
from pipeline.sampling.ledger import worst_tokens
from pipeline.sampling.preflight import check_prices, old_prices
from pipeline.sampling.queue import Task, WorkQueue, add_missing_lines, plan_minus_store
from pipeline.study.catalog import catalog_for
from pipeline.study.model import HostedModel
from pipeline.study.plan import Plan, describe_skipped
from pipeline.text import duration, spend_text, usd
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import Samples
from storage.schema import Price
from storage.spend import total_spend

_CHARACTERS_PER_TOKEN = 4
_GUESSED_OUTPUT = 200
_GUESSED_OUTPUT_WITH_THINKING = 1000


def forecast_lines(plan: Plan, store: Store) -> Iterator[str]:
    check_prices(plan)
    catalog, prompts = catalog_for(plan, store)  # refuses what the sweep would refuse
    study, records = plan.study, {record.key: record for record in catalog.cells}
    samples = store.samples(["output_tokens"])
    tasks = plan_minus_store(plan.cells, records, prompts, samples).tasks
    planned: Counter[CellKey] = Counter()
    missing: Counter[CellKey] = Counter()
    for task in tasks:
        planned[task.cell.key] += len(records[task.cell.key].indices(task.prompt))
        missing[task.cell.key] += task.missing
    yield f"Study {study.name}: results go to {store.files.location}\n"
    rows = ([*key, f"{count:,}", f"{missing[key]:,}"] for key, count in planned.items())
    yield table_text([*CellKey._fields, "planned", "missing"], rows, labels=3) + "\n"
    yield from describe_skipped(plan.skipped)
    yield f"{len(planned):,} cells; {missing.total():,} of {planned.total():,} samples missing."
    add_missing_lines(lines := WorkQueue(), plan.cells, records, prompts, store.files)
    if lacking := sum(task.missing for task in lines.tasks):
        yield f"{lacking:,} lines to score by likelihood, on local models."
    if study.precision is not None:
        yield "These are upper limits: cells stop when they reach the precision."
    if plan.hosted_models:
        yield from _costs(plan, tasks, samples)
        yield from old_prices(plan)
    spent = total_spend(store.runs(), catalog)
    if spent.charged or study.budget_usd is not None:
        budget = "no budget" if study.budget_usd is None else f"a budget of {usd(study.budget_usd)}"
        yield f"Spent so far: {spend_text(spent)}, with {budget}."


def _costs(plan: Plan, tasks: list[Task], samples: Samples) -> Iterator[str]:
    usage: dict[str, Counter[str]] = defaultdict(Counter)
    models, prices = plan.hosted_models, plan.study.prices()
    outputs = {cell.key: _mean_output(samples, cell.key) for cell in plan.cells}
    for task in tasks:
        if isinstance(model := task.cell.model, HostedModel):
            price, mean_output = prices.get(model.name), outputs[task.cell.key]
            usage[model.name].update(_usage(task, model, price, mean_output))
    lanes = {
        m.name: (m.base_url or WIRES[m.backend].BASE_URL, key_variable(m), m.model) for m in models
    }
    rows = []
    for model in models:
        own = usage[model.name]
        sharing = [other for other in models if lanes[other.name] == lanes[model.name]]
        minutes = [
            sum(usage[other.name][kind] for other in sharing) / limit
            for kind, limit in given_limits(sharing).items()
        ]
        costs = [usd(own[kind]) if model.price else "no price" for kind in ("expected", "worst")]
        time = duration(60 * max(minutes)) if minutes else "no limit given"
        rows.append([model.name, f"{own['requests']:,}", *costs, time])
    header = ["model", "requests", "expected cost", "worst case", "time at its limits"]
    yield "\n" + table_text(header, rows)
    expected, worst = (sum(own[kind] for own in usage.values()) for kind in ("expected", "worst"))
    yield (
        f"\nPriced models: {usd(expected)} expected, {usd(worst)} in the worst case. The worst "
        "case runs every reply to its token cap. The expected cost uses a cell's stored replies, "
        f"or else guesses {_GUESSED_OUTPUT} output tokens ({_GUESSED_OUTPUT_WITH_THINKING:,} with "
        "thinking on)."
    )


def _usage(
    task: Task, model: HostedModel, price: Price | None, mean_output: float | None
) -> dict[str, float]:
    worst_input, cap = worst_tokens(task.query)
    thinks = task.cell.variant.thinking and model.thinking_on
    guess = _GUESSED_OUTPUT_WITH_THINKING if thinks else _GUESSED_OUTPUT
    requests = math.ceil(task.missing / model.samples_per_request)
    tokens_in = requests * len(task.query.text) / _CHARACTERS_PER_TOKEN
    tokens_out = task.missing * (mean_output or min(cap, guess))
    counts_cap = server_of(model, model.base_url or WIRES[model.backend].BASE_URL).counts_cap
    usage = {
        "requests": requests,
        "tokens": tokens_in + (task.missing * cap if counts_cap else tokens_out),
    }
    if price:
        usage["expected"] = price.usd(tokens_in, tokens_out)
        usage["worst"] = task.missing * price.usd(worst_input, cap)
    return usage


def _mean_output(samples: Samples, cell: CellKey) -> float | None:
    tokens = count = 0
    for rows in samples.read(cell, ["output_tokens"]):
        known = rows["output_tokens"].drop_null().to_numpy()
        tokens, count = tokens + int(known.sum()), count + len(known)
    return tokens / count if count else None
