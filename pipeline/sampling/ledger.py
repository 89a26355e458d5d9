"""Keeping a sweep within its budget.

A call's worst-case cost is reserved on disk before the call is sent, and the usage that it reports
then settles it. So whenever the sweep dies, the store has been charged at least what was spent.

Work is "leased" from the moment that it is handed to a worker until its result comes back. A "tick"
is one pass of the driver's loop, about a tenth of a second. A task's samples are numbered by index.

A task is the work that one prompt lacks, and its indices are `step` apart. A "run" is the stored
record of one sweep, with an account for each model.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pipeline.backends.hosted.pricing import worst_tokens, worst_usd
from pipeline.sampling.attempts import Attempt, AttemptLog, Bill
from pipeline.sampling.queue import Task, TaskKind, WorkQueue
from storage.catalog import Price
from storage.layout import CellKey
from storage.runs import Account

# The reservation on disk is larger than needed by this share, so it is not written at every tick.
_HEADROOM = 0.1
# `_update_pacing` goes over every task, so it skips one tick for every so many tasks.
_TASKS_PER_TICK = 1000
# The share of the unspent budget that may be reserved at once. An interruption leaves all that was
# reserved charged, so this is the most that it can take.
_MOST_AT_RISK = 0.1


@dataclass
class Allowance:
    """What the budget allows to be leased in one tick. Amounts are worst cases, in USD."""

    worst_by_task: Mapping[Task, float]  # for one sample; tasks that cost nothing are left out
    reserved_by_model: dict[str, float] | None = None  # None if there is no budget
    unreserved: float = math.inf  # what is neither spent nor reserved
    model_limit: float = math.inf  # the most that each model may have reserved, unless for one call
    # Only lower sample indices are leased, or the fastest model would spend the whole budget.
    index_limit: float = math.inf
    # The lowest of `worst_by_task` among each model's tasks.
    cheapest_by_model: Mapping[str, float] = field(default_factory=dict)
    # For each model that `model_limit` has held back in this tick, a task that had to wait.
    held_back: dict[str, Task] = field(default_factory=dict)

    def take(self, task: Task, count: int) -> int:
        """Reserve as many of the task's next `count` samples as is allowed, and return how many."""
        if self.reserved_by_model is None or task not in self.worst_by_task:
            return count
        model = task.cell.key.model
        worst = self.worst_by_task[task]
        reserved = self.reserved_by_model[model]

        # A model with nothing reserved may always have one call.
        at_least = 0 if reserved else 1
        within_model_limit = max((self.model_limit - reserved) // worst, at_least)
        below_index_limit = math.ceil((self.index_limit - task.next_indices.start) / task.step)
        # The task is held back if it has no sample only for the sake of `model_limit`.
        if within_model_limit < min(1, below_index_limit):
            self.held_back[model] = task
        affordable = self.unreserved // worst
        allowed = max(0, int(min(count, affordable, within_model_limit, below_index_limit)))

        self.reserved_by_model[model] += allowed * worst
        self.unreserved -= allowed * worst
        return allowed

    def is_used_up(self, model: str, index: int) -> bool:
        """Return whether none of the model's tasks would be given a sample from this index on."""
        if self.reserved_by_model is None or model not in self.cheapest_by_model:
            return False
        available = self.unreserved
        if self.reserved_by_model[model]:
            available = min(available, self.model_limit - self.reserved_by_model[model])
        return index >= self.index_limit or available < self.cheapest_by_model[model]


class Ledger:
    """One round's spend. What is reserved is always the worst case of what the queue has leased."""

    def __init__(
        self, queue: WorkQueue, log: AttemptLog, prices: Mapping[str, Price], budget_usd: float
    ) -> None:
        """`budget_usd` is the store's budget, less what its other sweeps and batches are charged."""
        self._queue = queue
        self._log = log
        self._accounts = log.run.spend
        self._prices = prices
        self._budget_usd = budget_usd
        self._worst_by_task: dict[Task, float] = {}
        self._cheapest_by_model: dict[str, float] = {}
        for task in queue.tasks:
            self._price_task(task)
        self._level_judge_calls()
        # By model, the totals of this round's calls that gave samples.
        self._totals: dict[str, Bill] = defaultdict(Bill)
        # The spend that the saved accounts cover. Minus infinity forces a first save.
        self._covered_on_disk_usd = -math.inf
        self._ticks = 0
        self._models_sharing = 1  # how many models still have work that the budget can pay for
        self._index_limit = 0  # see `Allowance.index_limit`; `_update_pacing` sets it

    def worst_case_usd(self, task: Task) -> float:
        """Return the most that one of the task's samples can cost, or 0 if it has no price."""
        return self._worst_by_task.get(task, 0.0)

    def is_exhausted_for(self, task: Task) -> bool:
        """Return whether no settling of calls in flight could leave enough for one more sample."""
        return task in self._worst_by_task and self._worst_by_task[task] > self._unspent_usd()

    def allowance(self) -> Allowance:
        """Return what may be leased in this tick, after updating the pacing if that is due."""
        unspent = self._unspent_usd()
        if unspent == math.inf:  # there is no budget
            return Allowance(self._worst_by_task)
        ticks_between_updates = 1 + len(self._worst_by_task) // _TASKS_PER_TICK
        if self._ticks % ticks_between_updates == 0:
            self._update_pacing(unspent)
        self._ticks += 1
        reserved = self._reserved_by_model()
        return Allowance(
            self._worst_by_task,
            reserved_by_model=reserved,
            unreserved=unspent - sum(reserved.values()),
            model_limit=_MOST_AT_RISK * unspent / self._models_sharing,
            index_limit=self._index_limit,
            cheapest_by_model=self._cheapest_by_model,
        )

    def settle(self, task: Task, attempt: Attempt) -> None:
        """Record an attempt at this task, and learn from its bill what later calls will cost."""
        model = task.cell.key.model
        worst = self.worst_case_usd(task)
        self._log.record(task.prompt_key, attempt, worst_usd=worst, is_priced=model in self._prices)
        bill = attempt.bill
        if bill is None or task not in self._worst_by_task:
            return
        if bill.samples:
            totals = self._totals[model]
            totals.samples += bill.samples
            totals.input_tokens += bill.input_tokens
            totals.output_tokens += bill.output_tokens
            totals.usd += bill.usd + bill.unmetered * worst
        # A server that exceeds our worst case will do so again.
        self._worst_by_task[task] = max(worst, bill.dearest_usd)

    def settled_usd(self) -> float:
        """Return what this sweep has been charged for the calls that have ended."""
        accounts = self._accounts.values()
        return sum(account.confirmed_usd + account.unconfirmed_usd for account in accounts)

    def needs_saving(self) -> bool:
        """Return whether more is settled or leased than the ledger on disk covers."""
        committed = self.settled_usd() + sum(self._reserved_by_model().values())
        return bool(self._worst_by_task) and committed > self._covered_on_disk_usd

    def post_reservations(self) -> float:
        """Write the reservations into the run's accounts, and return the total that those cover."""
        reserved_by_model = self._reserved_by_model()
        reserved = sum(reserved_by_model.values())
        headroom = 0.0
        if reserved:
            unreserved = max(self._unspent_usd() - reserved, 0)
            headroom = min(_HEADROOM, unreserved / reserved)
        for model, account in self._accounts.items():
            account.reserved_usd = reserved_by_model[model] * (1 + headroom)
        return self.settled_usd() + reserved * (1 + headroom)

    def mark_saved(self, covered_usd: float) -> None:
        """Note that the accounts are on disk, with the total that `post_reservations` returned."""
        self._covered_on_disk_usd = covered_usd

    def _price_task(self, task: Task) -> None:
        """Open an account for the task's model if it has a price, and note the task's worst case."""
        model = task.cell.key.model
        if model not in self._prices:
            return
        self._accounts.setdefault(model, Account())
        if not task.kind.yields_replies:
            return
        worst = worst_usd(self._prices[model], *worst_tokens(task.query))
        if worst:
            self._worst_by_task[task] = worst
            self._cheapest_by_model[model] = min(worst, self._cheapest_by_model.get(model, worst))

    def _level_judge_calls(self) -> None:
        """Give each of a judge's calls the worst case of its dearest.

        Otherwise the last of a budget would pass over the long replies, and judge the short ones.
        """
        tasks = [task for task in self._worst_by_task if task.kind is TaskKind.JUDGE]
        dearest: dict[CellKey, float] = defaultdict(float)
        for task in tasks:
            dearest[task.cell.key] = max(dearest[task.cell.key], self._worst_by_task[task])
        for task in tasks:
            self._worst_by_task[task] = dearest[task.cell.key]
        for model in {cell.model for cell in dearest}:
            self._cheapest_by_model[model] = min(
                worst for task, worst in self._worst_by_task.items() if task.cell.key.model == model
            )

    def _reserved_by_model(self) -> dict[str, float]:
        reserved: dict[str, float] = defaultdict(float)
        for task, count in self._queue.leased_counts().items():
            reserved[task.cell.key.model] += count * self._worst_by_task.get(task, 0)
        return reserved

    def _unspent_usd(self) -> float:
        return self._budget_usd - self.settled_usd()

    def _update_pacing(self, unspent_usd: float) -> None:
        """Work out how many models still share the budget, and how far it will take them all."""
        affordable = [
            task
            for task, worst in self._worst_by_task.items()
            if task.can_be_leased and worst <= unspent_usd
        ]
        self._models_sharing = max(1, len({task.cell.key.model for task in affordable}))
        self._index_limit = self._reachable_index(affordable) if affordable else 0

    def _reachable_index(self, tasks: list[Task]) -> int:
        """Return the index that all these tasks can be expected to reach with the money left."""
        starts = np.array([task.next_indices.start for task in tasks])
        steps = np.array([task.step for task in tasks])
        waiting = np.array([task.waiting for task in tasks])
        sample_costs = np.array([self._expected_usd(task) for task in tasks])
        in_flight_usd = sum(
            count * self._expected_usd(task)
            for task, count in self._queue.leased_counts().items()
            if task in self._worst_by_task
        )
        available_usd = self._unspent_usd() - in_flight_usd

        # Search by bisection for the highest index whose samples can all be paid for.
        low = int(starts.min()) + 1
        high = int((starts + waiting * steps).max()) + 1
        while low < high:
            middle = (low + high + 1) // 2
            samples_needed = np.clip((middle - starts) / steps, 0, waiting)
            if samples_needed @ sample_costs <= available_usd:
                low = middle
            else:
                high = middle - 1
        return low

    def _expected_usd(self, task: Task) -> float:
        """Return what one of the task's samples is likely to cost, going by the replies so far."""
        model = task.cell.key.model
        if model in self._totals:
            return self._totals[model].usd / self._totals[model].samples
        # This model has not replied yet, so go by the length of the others' replies. Counted at its
        # worst case, it would lower the index limit for all of them.
        others = self._totals.values()
        input_tokens = sum(totals.input_tokens for totals in others)
        output_tokens = sum(totals.output_tokens for totals in others)
        if input_tokens or output_tokens:
            samples = sum(totals.samples for totals in others)
            return self._prices[model].usd(input_tokens, output_tokens) / samples
        return self._worst_by_task[task]
