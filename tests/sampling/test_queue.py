"""The work queue: what it holds, the order that it leases in, and who may complete a lease."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.sampling.queue import TaskPriorityQueue, WorkQueue
from tests.support.work import one_at_a_time, queue_of


@given(st.sets(st.integers(0, 40)), st.integers(0, 35), st.integers(1, 4), st.integers(1, 9))
def test_the_work_is_the_plan_minus_the_store(stored, samples, step, at_once):
    model, queue = queue_of(1).tasks[0], WorkQueue()
    wanted = range(step - 1, samples, step)
    runs = [range(n, n + 1, step) for n in sorted(stored) if n % step == step - 1]
    task = queue.add(model.cell, model.prompt, wanted, runs)
    orders = queue.lease_in_order("w", TaskPriorityQueue([task]), 100, lambda *_: (at_once, 1))
    assert [n for order in orders for n in order.indices] == sorted(set(wanted) - stored)
    assert task.leased == task.missing == len(set(wanted) - stored)


def test_the_lowest_index_goes_first_and_stopped_tasks_get_nothing():
    queue = queue_of(9, variant="rotated")
    for task in queue.tasks:
        task.stopped = task.prompt.role == "mentalizer"
    orders = queue.lease_in_order("w", TaskPriorityQueue(queue.tasks), 5, one_at_a_time)
    assert [list(order.indices) for order in orders] == [[0], [1], [2], [3], [4]]
    assert [queue.tasks[order.task].prompt.rotation for order in orders] == [0, 1, 2, 0, 1]
    queue.release("w", queue.tasks[orders[1].task], [1])
    assert [
        list(order.indices)
        for order in queue.lease_in_order("v", TaskPriorityQueue(queue.tasks), 2, one_at_a_time)
    ] == [
        [1],
        [5],
    ]


def test_only_its_owner_can_complete_a_sample_and_only_once():
    queue = queue_of(5)
    task = queue.tasks[0]
    queue.lease("w", task, 3)
    assert queue.complete("w", task, 1) == 1
    for holder, index in (("w", 1), ("v", 0), ("w", 4)):
        with pytest.raises(ValueError, match="not out"):
            queue.complete(holder, task, index)
    assert (queue.release_all("w"), task.missing, task.waiting, queue.leased_counts()) == (
        {task: [0, 2]},
        4,
        4,
        {},
    )
