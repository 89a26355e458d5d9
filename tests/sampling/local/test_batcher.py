"""The order in which a local engine is given the kinds of task."""

import pytest

from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import ReplyStart
from pipeline.sampling.local.batcher import Batcher
from pipeline.sampling.queue import TaskKind, TrajectoryPoint
from tests.support.work import queue_of


def test_options_go_first_then_completions_and_lost_scoring_is_leased_again():
    queue = queue_of(2)
    actor = queue.tasks[0]
    queue.add(actor.cell, actor.prompt, range(2), kind=TaskKind.SCORE_COMPLETIONS)
    queue.add(actor.cell, actor.prompt, range(1), kind=TaskKind.SCORE_OPTIONS)
    model = LocalModel(name="m", backend="transformers", model="weights")
    batcher = Batcher(queue, model, queue.tasks)

    def lease_kinds(worker):
        return [queue.tasks[order.task].kind for order in batcher.lease(worker, [worker])]

    scoring = [TaskKind.SCORE_OPTIONS, TaskKind.SCORE_COMPLETIONS]
    assert lease_kinds("first") == scoring
    assert lease_kinds("first") == []
    queue.release_all("first")
    assert lease_kinds("second") == scoring
    assert lease_kinds("third") == [TaskKind.SAMPLE] * 2


def test_an_engine_gets_more_samples_as_some_end():
    queue = queue_of(100_000)
    model = LocalModel(name="m", backend="transformers", model="weights")
    batcher = Batcher(queue, model, queue.tasks)
    first, *others = batcher.lease("worker", ["worker"])
    assert others
    assert batcher.lease("worker", ["worker"]) == []
    for index in first.indices:
        queue.complete("worker", queue.tasks[first.task], index)
    assert [len(order.indices) for order in batcher.lease("worker", ["worker"])] == [
        len(first.indices)
    ]


@pytest.mark.parametrize(("has_gpu", "points_in_a_batch"), [(False, 2 * 9), (True, 15 * 9)])
def test_long_replies_are_scored_whole_and_on_a_cpu_only_a_few_at_a_time(
    has_gpu, points_in_a_batch
):
    queue = queue_of(1)
    actor = queue.tasks[0]
    points = []
    for _ in range(20):
        for step in range(9):
            task = queue.add(actor.cell, actor.prompt, range(1), kind=TaskKind.SCORE_OPTIONS)
            reply_start = ReplyStart("x" * 1000 * step, "", {})
            task.point = TrajectoryPoint(task.id, reply_start, is_last=step == 8)
            points.append(task)
    model = LocalModel(name="m", backend="transformers", model="weights")
    orders = Batcher(queue, model, points, has_gpu=has_gpu).lease("worker", ["worker"])
    assert [order.task for order in orders] == [task.id for task in points[:points_in_a_batch]]
