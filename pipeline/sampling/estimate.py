"""What the missing samples are expected to cost and to take, by model."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pipeline.backends.hosted.keys import key_variable
from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.backends.hosted.servers import address_of, server_of
from pipeline.backends.model_entry import HostedModel, Model
from pipeline.sampling.batch.draft import queued_tokens
from pipeline.sampling.hosted.lane import most_in_flight
from pipeline.sampling.hosted.limiter import given_limits
from pipeline.sampling.measures import Measured, Measures
from pipeline.sampling.queue import Task
from pipeline.study.plan import Plan
from storage.schema import BATCH_PRICE

GUESSED_OUTPUT, GUESSED_OUTPUT_WITH_THINKING = 200, 1000
_CHARACTERS_PER_TOKEN = 4


@dataclass
class Estimate:
    """Costs are in USD at the live price."""

    model: Model
    samples: int = 0
    expected: float = 0.0
    worst: float = 0.0
    running: float = 0.0  # what its open batches are expected to cost, at their price
    requests: int = 0
    queued_tokens: int = 0  # if it goes in batches
    tokens: float = 0.0  # against its limit
    busy_s: float | None = 0.0  # the calls' durations together, or a local engine's time
    guesses: set[int] = field(default_factory=set)  # the lengths of replies that none measures
    low_cap: int | None = None  # a token cap that is under the usual length of a reply
    seconds: float | None = None

    @property
    def rate(self) -> float:
        """Of the live price, as the study has it."""
        return BATCH_PRICE if isinstance(self.model, HostedModel) and self.model.batch else 1.0


def estimates(plan: Plan, tasks: Iterable[Task], measures: Measures) -> list[Estimate]:
    found = {cell.key.model: Estimate(cell.model) for cell in plan.cells}
    for task in (task for task in tasks if task.missing or task.elsewhere):
        _add(found[task.cell.key.model], task, measures.of(task.cell), plan)
    lanes: dict[object, list[Estimate]] = defaultdict(list)
    for own in found.values():
        if isinstance(model := own.model, HostedModel):
            lanes[address_of(model), key_variable(model), model.model].append(own)
        elif own.busy_s is not None:
            own.seconds = own.busy_s
    for sharing in lanes.values():
        for own in sharing:
            own.seconds = _seconds(sharing)
    return list(found.values())


def total_usd(found: list[Estimate]) -> tuple[float, float]:
    """Return the expected cost and the worst case, at the prices that the study will pay."""
    expected = sum(estimate.expected * estimate.rate for estimate in found)
    return expected, sum(estimate.worst * estimate.rate for estimate in found)


def budget_waves(found: list[Estimate], left: float) -> int:
    """How many times over the money that is `left` must be reserved for the batches, as it runs down."""
    worst = sum(own.worst * own.rate for own in found if own.rate != 1)
    expected = sum(own.expected * own.rate for own in found)
    if worst <= left or left <= 0:
        return 1
    spent = min(expected, 0.99 * left)  # by the end
    mean_left = spent / -math.log1p(-spent / left) if spent else left
    return math.ceil(worst * (spent / expected if expected else 1) / mean_left)


def _add(own: Estimate, task: Task, measured: Measured | None, plan: Plan) -> None:
    model, (worst_input, cap) = own.model, worst_tokens(task.query)
    own.samples += task.missing
    if measured is None or measured.seconds is None or own.busy_s is None:
        own.busy_s = None
    else:
        own.busy_s += task.missing * measured.seconds
    if not isinstance(model, HostedModel):
        return
    thinks = task.cell.variant.thinking and model.thinking_on
    if measured and measured.output_tokens is not None:
        output = min(cap, math.ceil(measured.output_tokens))
    else:
        usual = GUESSED_OUTPUT_WITH_THINKING if thinks else GUESSED_OUTPUT
        output = min(cap, usual)
        own.guesses.add(output)
        if cap < usual and not task.cell.variant.prefill:
            own.low_cap = cap
    requests = math.ceil(task.missing / (1 if model.batch else model.samples_per_request))
    tokens_in = requests * len(task.query.text) / _CHARACTERS_PER_TOKEN
    if quoted := len(task.prompt.slots):  # its parent's reply is a part of its prompt
        requests = task.missing
        tokens_in = requests * (len(task.query.text) / _CHARACTERS_PER_TOKEN + quoted * output)
        worst_input += quoted * cap
    counts_cap = server_of(model, address_of(model)).counts_cap
    own.requests += requests
    own.queued_tokens += task.missing * queued_tokens(task)
    own.tokens += tokens_in + task.missing * (cap if counts_cap else output)
    if model.price:
        price = plan.prices[model.name].for_prompt(tokens_in / max(1, requests))
        batched_in = task.elsewhere * len(task.query.text) / _CHARACTERS_PER_TOKEN
        own.expected += price.usd(tokens_in, task.missing * output)
        own.running += price.in_a_batch().usd(batched_in, task.elsewhere * output)
        own.worst += task.missing * worst_usd(plan.prices[model.name], worst_input, cap)


def _seconds(sharing: list[Estimate]) -> float | None:
    """Of models that share their limits. None if nothing is known of either those or their pace."""
    models = [own.model for own in sharing if isinstance(own.model, HostedModel)]
    used = Counter({"requests": sum(own.requests for own in sharing)})
    used["tokens"] = math.ceil(sum(own.tokens for own in sharing))
    times = [60 * used[kind] / limit for kind, limit in given_limits(models).items()]
    if None not in (busy := [own.busy_s for own in sharing]):
        slots = most_in_flight(models)
        samples = sum(own.samples for own in sharing)
        times.append(sum(filter(None, busy)) / max(1, min(slots, samples)))
    return max(times, default=None)
