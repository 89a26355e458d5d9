"""The ledger and the queue together, with simulated workers on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import Counter

import pytest

from pipeline.backends.hosted.pricing import worst_tokens
from pipeline.sampling.attempts import Attempt, AttemptLog, Bill
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import TaskKind, TaskPriorityQueue
from storage.catalog import Catalog, Price
from storage.runs import RunRecord, total_spend
from tests.support.work import queue_of

PRICE = Price(0, 1000)  # so a call's worst case is $1, and a token costs $0.001
CATALOG = Catalog(name="", created="")


class Simulation:
    """Three workers with four slots each. Calls fail and workers die; ticks are 0.1 s apart."""

    def __init__(self, queue, budget, seed, latency, faults=0.0):
        self.queue, self.latency, self.faults = queue, latency, faults
        self.rng = random.Random(seed)
        self.run = RunRecord("run", "", 0)
        prices = {task.cell.key.model: PRICE for task in queue.tasks}
        self.ledger = Ledger(queue, AttemptLog(self.run), prices, budget)
        self.billed = self.on_disk = 0.0
        self.calls, self.stored, self.numbers = [], [], itertools.count()

    def finish(self):
        for tick in range(100_000):
            if not any(
                t.leased or (t.waiting and not self.ledger.is_exhausted_for(t))
                for t in self.queue.tasks
            ):
                return
            self.send(tick / 10)
            # What a crash at this moment would leave charged.
            assert self.billed <= self.on_disk + 1e-9
            self.receive(tick / 10)
        raise AssertionError("it never ended")

    def send(self, now):
        allowance, queue = self.ledger.allowance(), self.queue
        for worker in range(3):
            room = 4 - sum(queue.leased_to(worker).values())
            for number, indices in queue.lease_in_order(
                worker, TaskPriorityQueue(queue.tasks), room, lambda t, _: (allowance.take(t, 1), 1)
            ):
                task, tokens = queue.tasks[number], self.rng.choice([10, 10, 10, 1000])
                self.billed += PRICE.usd(0, tokens)
                ends_at = now + self.latency[task.cell.key.model] * self.rng.random()
                heapq.heappush(
                    self.calls, (ends_at, next(self.numbers), worker, task, indices, tokens)
                )
        if self.ledger.needs_saving():
            self.ledger.mark_saved(self.ledger.post_reservations())
            self.on_disk = total_spend([self.run], CATALOG).charged

    def receive(self, now):
        while self.calls and self.calls[0][0] <= now:
            _, _, worker, task, indices, tokens = heapq.heappop(self.calls)
            if self.rng.random() < self.faults:
                self.queue.release(worker, task, indices)
                self.ledger.settle(task, Attempt(Bill(unmetered=1)))
            else:
                self.queue.complete(worker, task, indices[0])
                self.ledger.settle(task, Attempt(Bill(1, 0, tokens, PRICE.usd(0, tokens))))
                self.stored += [(task.cell.key.model, task.prompt.role, n) for n in indices]
        if self.rng.random() < self.faults:
            dead = self.rng.randrange(3)
            self.calls = sorted(call for call in self.calls if call[2] != dead)
            for task, numbers in self.queue.release_all(dead).items():
                self.ledger.settle(task, Attempt(Bill(unmetered=len(numbers))))


@pytest.mark.parametrize("seed", range(5))
def test_every_sample_is_stored_once_through_failures_and_deaths(seed):
    simulation = Simulation(queue_of(60, "ab", "rotated"), math.inf, seed, {"a": 1, "b": 3}, 0.1)
    simulation.finish()
    assert sorted(simulation.stored) == list(
        itertools.product("ab", ["actor", "mentalizer"], range(60))
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("faults", [0, 0.02])
def test_the_budget_is_a_hard_cap_and_is_shared_evenly(seed, faults):
    simulation = Simulation(queue_of(5000, "ab"), 300, seed, {"a": 0.1, "b": 2}, faults)
    simulation.finish()
    simulation.ledger.post_reservations()
    spend = total_spend([simulation.run], CATALOG)
    assert spend.confirmed - 1e-9 <= simulation.billed <= spend.charged + 1e-9 <= 300 + 2e-9
    assert spend.charged > 299
    drawn = Counter(model for model, *_ in simulation.stored)
    assert drawn["b"] > 0.75 * drawn["a"]


def test_reservations_follow_the_queue_and_a_dearer_reply_raises_them():
    queue, run = queue_of(10), RunRecord("run", "", 0)
    task, accounts = queue.tasks[0], run.spend
    ledger = Ledger(queue, AttemptLog(run), {"m": PRICE}, 100)
    assert PRICE.usd(*worst_tokens(task.query)) == 1
    queue.lease("w", task, 4)
    assert ledger.post_reservations() == accounts["m"].reserved_usd == pytest.approx(4.4)
    queue.complete("w", task, 0)
    ledger.settle(task, Attempt(Bill(1, 0, 3000, usd=3, dearest_usd=3)))
    assert ledger.post_reservations() == pytest.approx(3 + 3 * 3 * 1.1)
    queue.release("w", task, [1, 2, 3])
    assert (ledger.post_reservations(), accounts["m"].reserved_usd) == (3, 0)


def test_a_tenth_of_what_is_left_is_at_risk_but_one_call_always_may_be():
    for left, allowed in ((500, 50), (5, 1), (0.9, 0)):
        queue = queue_of(1000, max_tokens=1000)
        allowance = Ledger(
            queue, AttemptLog(RunRecord("run", "", 0)), {"m": PRICE}, left
        ).allowance()
        orders = queue.lease_in_order(
            "w",
            TaskPriorityQueue(queue.tasks),
            1000,
            lambda task, _, a=allowance: (a.take(task, 1), 1),
        )
        assert len(orders) == allowed


def test_scoring_reserves_nothing_but_is_charged_for_the_usage_that_it_reports():
    queue, run = queue_of(1), RunRecord("run", "", 0)
    actor = queue.tasks[0]
    scoring = queue.add(actor.cell, actor.prompt, range(1), kind=TaskKind.SCORE_OPTIONS)
    ledger = Ledger(queue, AttemptLog(run), {"m": PRICE}, 0.5)
    assert ledger.is_exhausted_for(actor) and not ledger.is_exhausted_for(scoring)
    queue.lease("w", scoring, 1)
    assert ledger.post_reservations() == 0
    ledger.settle(scoring, Attempt(Bill(input_tokens=5, usd=0.1)))
    assert ledger.settled_usd() == 0.1
