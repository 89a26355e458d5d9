"""The ledger. A call's worst case is on disk before it is sent, and settled by its usage."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipeline.backends.hosted.pricing import Tariff, worst_tokens, worst_usd
from pipeline.backends.protocol import Usage
from pipeline.sampling.queue import Task, WorkQueue
from storage.runs import Account
from storage.schema import Price

# Reserved beyond need, so that the ledger is not written for every batch.
_HEADROOM = 0.1
# The outlook goes over every task, so it is kept for a tick for each so many.
_TASKS_PER_TICK = 1000
# Of what is unspent. An interruption leaves all that was out charged, so this is the most it takes.
MOST_AT_RISK = 0.1


@dataclass
class Bill:
    """What some of one task's calls used."""

    samples: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    dearest_usd: float = 0.0  # the most that one sample would have cost in a call of its own
    unmetered: int = 0  # samples that may have been billed, with no usage to settle them by

    def add_call(self, tariff: Tariff | None, usage: Usage | None, choices: int = 1) -> None:
        if usage is None or not usage.input_tokens:
            self.unmetered += choices
            return
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        if tariff is not None:
            self.usd += (usd := tariff.usd(usage))
            if choices > 1:
                usd = tariff.usd(usage._replace(output_tokens=usage.output_tokens // choices))
            self.dearest_usd = max(self.dearest_usd, usd)

    @classmethod
    def of(cls, tariff: Tariff | None, usage: Usage | None, samples: int) -> "Bill":
        """Return the bill for one call that asked for one sample, and gave this many."""
        bill = cls(samples)
        bill.add_call(tariff, usage)
        return bill


@dataclass
class Allowance:
    """What may be leased in one tick, in USD."""

    worst: Mapping[Task, float]
    free: float = math.inf
    share: float = math.inf  # the most that each model may have out, unless it is one call
    held: dict[str, float] | None = None
    level: float = math.inf  # the index to stop at, or the fastest model would spend it all
    cheapest: Mapping[str, float] = field(default_factory=dict)  # of `worst`, by model
    held_back: dict[str, Task] = field(default_factory=dict)  # by model, for want of share

    def take(self, task: Task, count: int) -> int:
        """As many of the task's next `count` samples as the budget allows."""
        if self.held is None or (worst := self.worst.get(task)) is None:
            return count
        model = task.cell.key.model
        fair = max((self.share - self.held[model]) // worst, 0 if self.held[model] else 1)
        even = -((task.next_run.start - self.level) // task.step)
        if fair < min(1, even):
            self.held_back[model] = task
        count = max(0, int(min(count, self.free // worst, fair, even)))
        self.held[model] += count * worst
        self.free -= count * worst
        return count

    def is_closed(self, model: str, index: int) -> bool:
        """Whether none of the model's tasks would be given a sample from this index on."""
        if self.held is None or (cheapest := self.cheapest.get(model)) is None:
            return False
        room = min(self.free, self.share - self.held[model] if self.held[model] else math.inf)
        return index >= self.level or room < cheapest


class Ledger:
    """What is reserved is the worst case of what the queue has out."""

    def __init__(
        self,
        queue: WorkQueue,
        accounts: dict[str, Account],
        prices: Mapping[str, Price],
        left: float,
    ) -> None:
        """`left` is the budget, less what the store's other sweeps are charged."""
        self._queue = queue
        self._accounts = accounts
        self._prices = prices
        self._left = left
        self._worst: dict[Task, float] = {}
        self._cheapest: dict[str, float] = {}
        for task in queue.tasks:
            if price := prices.get(model := task.cell.key.model):
                accounts.setdefault(model, Account())
                if worst := worst_usd(price, *worst_tokens(task.query)):
                    self._worst[task] = worst
                    self._cheapest[model] = min(worst, self._cheapest.get(model, worst))
        self._usage: dict[str, Bill] = defaultdict(Bill)
        self._usage_usd: dict[str, float] = defaultdict(float)
        self._on_disk = -math.inf
        self._ticks = 0

    def allowance(self) -> Allowance:
        if (unspent := self._unspent()) == math.inf:
            return Allowance(self._worst)
        if self._ticks % (1 + len(self._worst) // _TASKS_PER_TICK) == 0:
            waiting = [
                t for t, worst in self._worst.items() if t.can_be_leased and worst <= unspent
            ]
            models = {task.cell.key.model for task in waiting}
            self._outlook = max(1, len(models)), self._level(waiting) if waiting else 0
        self._ticks += 1
        (sharing, level), held = self._outlook, self._reserved()
        free, share = unspent - sum(held.values()), MOST_AT_RISK * unspent / sharing
        return Allowance(self._worst, free, share, held, level, self._cheapest)

    def worst(self, task: Task) -> float:
        return self._worst.get(task, 0.0)

    def exhausted_for(self, task: Task) -> bool:
        """True if no settling of calls in flight could leave enough for one more sample."""
        return task in self._worst and self._worst[task] > self._unspent()

    def settle(self, task: Task, bill: Bill) -> None:
        model = task.cell.key.model
        if model not in self._prices and (bill.input_tokens or bill.output_tokens):
            account = self._accounts.setdefault(model, Account())
            account.unpriced_input_tokens += bill.input_tokens
            account.unpriced_output_tokens += bill.output_tokens
        elif task in self._worst:
            account, confirmed = self._accounts[model], bill.usd
            unconfirmed = bill.unmetered * self._worst[task]
            account.confirmed_usd += confirmed
            account.unconfirmed_usd += unconfirmed
            if bill.samples:
                usage = self._usage[model]
                usage.samples += bill.samples
                usage.input_tokens += bill.input_tokens
                usage.output_tokens += bill.output_tokens
                self._usage_usd[model] += confirmed + unconfirmed
            # A server that exceeds our worst case will do so again.
            self._worst[task] = max(self._worst[task], bill.dearest_usd)

    def outruns_disk(self) -> bool:
        committed = self.settled() + sum(self._reserved().values())
        return bool(self._worst) and committed > self._on_disk

    def post(self) -> float:
        """Put the reservations into the accounts, and give the total that they then cover."""
        by_model = self._reserved()
        reserved = sum(by_model.values())
        headroom = min(_HEADROOM, max(self._unspent() - reserved, 0) / reserved) if reserved else 0
        for model, account in self._accounts.items():
            account.reserved_usd = by_model[model] * (1 + headroom)
        return self.settled() + reserved * (1 + headroom)

    def written(self, covered: float) -> None:
        self._on_disk = covered

    def _reserved(self) -> dict[str, float]:
        reserved: dict[str, float] = defaultdict(float)
        for task, count in self._queue.out().items():
            reserved[task.cell.key.model] += count * self._worst.get(task, 0)
        return reserved

    def settled(self) -> float:
        return sum(one.confirmed_usd + one.unconfirmed_usd for one in self._accounts.values())

    def _unspent(self) -> float:
        return self._left - self.settled()

    def _level(self, waiting: list[Task]) -> int:
        """The index that every cell can be expected to reach with the money that is left."""
        starts = np.array([task.next_run.start for task in waiting])
        steps = np.array([task.step for task in waiting])
        owed = np.array([task.waiting for task in waiting])
        costs = np.array([self._expected(task) for task in waiting])
        out = self._queue.out().items()
        money = self._unspent() - sum(n * self._expected(t) for t, n in out if t in self._worst)
        low, high = int(starts.min()) + 1, int((starts + owed * steps).max()) + 1
        while low < high:
            middle = (low + high + 1) // 2
            fits = np.clip((middle - starts) / steps, 0, owed) @ costs <= money
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def _expected(self, task: Task) -> float:
        model, others = task.cell.key.model, self._usage.values()
        if model in self._usage:
            return self._usage_usd[model] / self._usage[model].samples
        # Going by the others' replies: at its worst case, a silent model would hold them all up.
        tokens = sum(one.input_tokens for one in others), sum(one.output_tokens for one in others)
        if any(tokens):
            return self._prices[model].usd(*tokens) / sum(one.samples for one in others)
        return self._worst[task]
