"""A worker's pacer, and how a rate-limit group shares out its slots, on a simulated clock."""

import asyncio
import itertools
import selectors

import numpy as np
import pytest

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.sampling.hosted.messages import Share, Traffic
from pipeline.sampling.hosted.pacer import Pacer
from pipeline.sampling.hosted.rate_limit_group import RateLimitGroup
from pipeline.sampling.messages import UNPOLLED_S
from pipeline.sampling.queue import Order
from tests.support.work import queue_of


class SimulatedLoop(asyncio.SelectorEventLoop):
    """An event loop that moves its clock on wherever it would wait for a timer."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self.now

    def _skip(self, timeout):
        self.now += timeout
        return []


class BusyWorker:
    """A pacer with endless work. Its calls take `latency_s`."""

    def __init__(self, loop, latency_s):
        self.loop = loop
        self.latency_s = latency_s
        self.starts = []
        self.most_active = 0
        self.pacer = Pacer(self._start, loop.time)
        self.pacer.queue.extend(Order(0, range(n, n + 1)) for n in range(10_000))

    def _start(self, pacer):
        pacer.queue.popleft()
        now = self.loop.time()
        self.starts.append(now)
        active = sum(start > now - self.latency_s + 1e-6 for start in self.starts)
        self.most_active = max(self.most_active, active)
        self.loop.call_later(self.latency_s, pacer.release_slot)

    def run(self, seconds, share=None):
        """Let time pass. If there is a share, renew it ten times a second, as a driver does."""

        async def polling():
            for _ in range(round(10 * seconds)):
                if share:
                    self.pacer.renew(share)
                await asyncio.sleep(0.1)

        self.loop.run_until_complete(polling())


@pytest.fixture
def loop():
    simulated = SimulatedLoop()
    yield simulated
    simulated.close()


def test_calls_start_evenly_at_the_rate_given(loop):
    worker = BusyWorker(loop, latency_s=0.01)
    worker.run(30, Share(100, 20, 0))
    assert np.diff(worker.starts[1:]) == pytest.approx(0.05, abs=0.002)
    assert worker.pacer.take_traffic().sent == len(worker.starts) == pytest.approx(600, abs=1)


def test_slots_bound_the_calls_in_flight_and_idle_time_is_not_saved_up(loop):
    worker = BusyWorker(loop, latency_s=2)
    worker.run(20, Share(5, 10, 0))
    assert (worker.most_active, len(worker.starts)) == (5, pytest.approx(50, abs=1))
    assert np.diff(worker.starts).min() > 0.08


def test_it_stops_when_the_driver_falls_silent_and_goes_on_when_it_is_back(loop):
    worker = BusyWorker(loop, latency_s=0.01)
    worker.run(1, Share(10, 10, 0))
    worker.run(60)
    assert max(worker.starts) <= 1 + UNPOLLED_S
    worker.run(1, Share(10, 10, 0))
    assert sum(start > 60 for start in worker.starts) == pytest.approx(10, abs=1)


def test_a_long_retry_after_pauses_all_calls_and_then_retries_go_first(loop):
    worker = BusyWorker(loop, latency_s=0.01)
    share = Share(10, 10, 0)
    worker.run(1, share)
    worker.pacer.record_success()
    worker.pacer.record_failure(Failure(FailureKind.THROTTLED, "slow down", 429, wait_s=30))
    retried = []
    retry = loop.create_task(worker.pacer.wait_to_retry())
    retry.add_done_callback(lambda _: retried.append(loop.time()))
    worker.run(40, share)

    later = [start for start in worker.starts if start > 1.01]
    assert 31 - 1e-6 <= retried[0] < min(later) < 31.2
    traffic = worker.pacer.take_traffic()
    assert (traffic.pause_s, traffic.throttled) == (30, 1)


def test_a_group_never_grants_a_slot_that_another_worker_may_still_be_using():
    task = queue_of(1).tasks[0]
    model = task.cell.model.model_copy(update={"max_concurrency": 8, "requests_per_minute": 10**6})
    group = RateLimitGroup(0, {task: Endpoint(model, None)}, 0)
    clock = itertools.count()

    def slots(workers):
        return [group.grant_share(worker, workers, next(clock)).slots for worker in workers]

    assert slots(["a"]) == [8]
    assert slots(["a", "b"]) == [4, 0]
    group.observe("a", Traffic(active=6), next(clock))
    assert slots(["a", "b"]) == [4, 2]
    group.observe("a", Traffic(active=4), next(clock))
    assert slots(["a", "b"]) == [4, 4]
    group.remove_worker("a")
    assert slots(["b"]) == [8]
