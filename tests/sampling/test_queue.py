"""The work queue and the ledger, directly, with simulated workers on a simulated clock."""

import heapq
import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.backends.hosted.pricing import worst_tokens
from pipeline.sampling.ledger import Bill, Ledger
from pipeline.sampling.queue import Rota, WorkQueue
from storage.runs import RunRecord
from storage.schema import Catalog, Price
from storage.spend import total_spend
from tests.support.work import queue_of

PRICE = Price(0, 1000)  # so a call's worst case is $1, and a token costs $0.001
CATALOG = Catalog(name="", created="")


def one(task, room):
    return 1, 1


@given(st.sets(st.integers(0, 40)), st.integers(0, 35), st.integers(1, 4), st.integers(1, 9))
def test_the_work_is_the_plan_minus_the_store(stored, samples, step, at_once):
    model, queue = queue_of(1).tasks[0], WorkQueue()
    wanted = range(step - 1, samples, step)
    runs = [range(n, n + 1, step) for n in sorted(stored) if n % step == step - 1]
    task = queue.add(model.cell, model.prompt, wanted, runs)
    orders = queue.deal("w", Rota([task]), 100, lambda *_: (at_once, 1))
    assert [n for order in orders for n in order.indices] == sorted(set(wanted) - stored)
    assert task.out == task.missing == len(set(wanted) - stored)


def test_the_lowest_index_goes_first_and_stopped_tasks_get_nothing():
    queue = queue_of(9, variant="rotated")
    for task in queue.tasks:
        task.stopped = task.prompt.role == "mentalizer"
    orders = queue.deal("w", Rota(queue.tasks), 5, one)
    assert [list(order.indices) for order in orders] == [[0], [1], [2], [3], [4]]
    assert [queue.tasks[order.task].prompt.rotation for order in orders] == [0, 1, 2, 0, 1]
    queue.release("w", queue.tasks[orders[1].task], [1])
    assert [list(order.indices) for order in queue.deal("v", Rota(queue.tasks), 2, one)] == [
        [1],
        [5],
    ]


def test_only_its_holder_can_complete_a_sample_and_only_once():
    task = (queue := queue_of(5)).tasks[0]
    queue.lease("w", task, 3)
    assert queue.complete("w", task, 1) == 1
    for holder, index in (("w", 1), ("v", 0), ("w", 4)):
        with pytest.raises(ValueError, match="not out"):
            queue.complete(holder, task, index)
    assert (queue.lose("w"), task.missing, task.waiting, queue.out()) == ({task: [0, 2]}, 4, 4, {})


class Simulation:
    """Three workers with four slots each. Calls fail and workers die; ticks are 0.1 s apart."""

    def __init__(self, queue, budget, seed, latency, faults=0.0):
        self.queue, self.rng, self.latency, self.faults = (
            queue,
            random.Random(seed),
            latency,
            faults,
        )
        self.run = RunRecord("run", "", 0)
        prices = {task.cell.key.model: PRICE for task in queue.tasks}
        self.ledger = Ledger(queue, self.run.spend, prices, budget)
        self.billed = self.on_disk = 0.0
        self.calls, self.stored, self.numbers = [], [], itertools.count()

    def finish(self):
        for tick in range(100_000):
            if not any(
                t.out or (t.waiting and not self.ledger.exhausted_for(t)) for t in self.queue.tasks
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
            room = 4 - sum(queue.held_by(worker).values())
            for number, indices in queue.deal(
                worker, Rota(queue.tasks), room, lambda t, _: (allowance.take(t, 1), 1)
            ):
                task, tokens = queue.tasks[number], self.rng.choice([10, 10, 10, 1000])
                self.billed += PRICE.usd(0, tokens)
                ends_at = now + self.latency[task.cell.key.model] * self.rng.random()
                heapq.heappush(
                    self.calls, (ends_at, next(self.numbers), worker, task, indices, tokens)
                )
        if self.ledger.outruns_disk():
            self.ledger.written(self.ledger.post())
            self.on_disk = total_spend([self.run], CATALOG).charged

    def receive(self, now):
        while self.calls and self.calls[0][0] <= now:
            _, _, worker, task, indices, tokens = heapq.heappop(self.calls)
            if self.rng.random() < self.faults:
                self.queue.release(worker, task, indices)
                self.ledger.settle(task, Bill(unmetered=1))
            else:
                self.queue.complete(worker, task, indices[0])
                self.ledger.settle(task, Bill(1, 0, tokens, PRICE.usd(0, tokens)))
                self.stored += [(task.cell.key.model, task.prompt.role, n) for n in indices]
        if self.rng.random() < self.faults:
            dead = self.rng.randrange(3)
            self.calls = sorted(call for call in self.calls if call[2] != dead)
            for task, turns in self.queue.lose(dead).items():
                self.ledger.settle(task, Bill(unmetered=len(turns)))


@pytest.mark.parametrize("seed", range(5))
def test_every_sample_is_stored_once_through_failures_and_deaths(seed):
    simulation = Simulation(queue_of(60, "ab", "rotated"), math.inf, seed, {"a": 1, "b": 3}, 0.1)
    simulation.finish()
    assert sorted(simulation.stored) == list(
        itertools.product("ab", ["actor", "mentalizer"], range(60))
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("faults", [0, 0.02])
def test_the_budget_is_a_hard_cap_and_is_shared_evenly(seed, faults):
    simulation = Simulation(queue_of(5000, "ab"), 300, seed, {"a": 0.1, "b": 2}, faults)
    simulation.finish()
    simulation.ledger.post()
    spend = total_spend([simulation.run], CATALOG)
    assert spend.confirmed - 1e-9 <= simulation.billed <= spend.charged + 1e-9 <= 300 + 2e-9
    assert spend.charged > 299
    drawn = Counter(model for model, *_ in simulation.stored)
    assert drawn["b"] > 0.75 * drawn["a"]


def test_reservations_follow_the_queue_and_a_dearer_reply_raises_them():
    task, accounts = (queue := queue_of(10)).tasks[0], {}
    ledger = Ledger(queue, accounts, {"m": PRICE}, 100)
    assert PRICE.usd(*worst_tokens(task.query)) == 1
    queue.lease("w", task, 4)
    assert ledger.post() == accounts["m"].reserved_usd == pytest.approx(4.4)
    queue.complete("w", task, 0)
    ledger.settle(task, Bill(1, 0, 3000, usd=3, dearest_usd=3))
    assert ledger.post() == pytest.approx(3 + 3 * 3 * 1.1)
    queue.release("w", task, [1, 2, 3])
    assert (ledger.post(), accounts["m"].reserved_usd) == (3, 0)


def test_a_tenth_of_what_is_left_is_at_risk_but_one_call_always_may_be():
    for left, allowed in ((500, 50), (5, 1), (0.9, 0)):
        queue = queue_of(1000, max_tokens=1000)
        allowance = Ledger(queue, {}, {"m": PRICE}, left).allowance()
        orders = queue.deal(
            "w", Rota(queue.tasks), 1000, lambda task, _, a=allowance: (a.take(task, 1), 1)
        )
        assert len(orders) == allowed
