"""Whether a reply counts depends neither on what it says nor on how long it took."""

import polars as pl
import pytest

from pipeline.sampling.censoring import Censor
from pipeline.sampling.queue import TaskKind, TaskPriorityQueue
from storage.catalog import Catalog
from storage.reader import Store
from storage.runs import RunRecord
from storage.writer import Writer
from tests.support.fault_simulation import Fault, simulate_fault
from tests.support.stores import journal_rows, read_back
from tests.support.work import one_at_a_time, queue_of


class Rig:
    """One task of a real queue, whose samples go out one by one to worker `w`."""

    def __init__(self, samples, earlier=()):
        self.queue, self.run = queue_of(samples), RunRecord("run", "", 0)
        self.task, self.censor = self.queue.tasks[0], Censor(self.queue, self.run, earlier)
        self.queue.lease("w", self.task, samples)

    def arrive(self, indices):
        for index in indices:
            self.censor.add_reply(self.task, index, self.queue.complete("w", self.task, index))

    def lose(self):
        self.censor.interrupt(self.queue.release_all("w"), self.queue.last_sequence_number("w"))
        return self.task.missing


def test_replies_count_up_to_the_first_lost_call_across_prompts():
    queue, run = queue_of(4, "ab"), RunRecord("run", "", 0)
    censor = Censor(queue, run, [])
    orders = queue.lease_in_order("w", TaskPriorityQueue(queue.tasks), 16, one_at_a_time)
    for sequence_number, (number, (index,)) in enumerate(orders):
        if sequence_number != 5:  # model a, Mentalizer, index 1
            task = queue.tasks[number]
            censor.add_reply(task, index, queue.complete("w", task, index))
    censor.interrupt(queue.release_all("w"), queue.last_sequence_number("w"))
    assert [task.missing for task in queue.tasks] == [2, 3, 0, 0]


def test_a_call_that_outlives_the_interruption_is_censored_with_its_neighbours():
    rig = Rig(4)
    rig.arrive([0])
    lost = {rig.task: rig.queue.release("w", rig.task, [1])}
    rig.censor.interrupt(lost, rig.queue.last_sequence_number("w"))
    rig.censor.update_run_record()
    rig.arrive([2, 3])
    assert rig.task.waiting == 3


def test_a_prompt_is_exempt_at_500_replies_for_each_call_it_ever_lost():
    def missing_after_two_losses(samples, earlier=()):
        rig = Rig(samples, earlier)
        rig.arrive(range(2, samples))
        return rig.lose(), rig.run

    assert missing_after_two_losses(1001)[0] == 1001
    missing, run = missing_after_two_losses(1002)
    assert missing == 2
    assert missing_after_two_losses(1500, [run])[0] == 1500


def test_censoring_gives_up_when_it_keeps_nothing():
    rig, cuts = Rig(20), 0
    while not rig.censor.is_futile("m"):
        rig.arrive(range(1, 10))
        rig.lose()
        while rig.task.waiting:
            rig.queue.lease("w", rig.task, 20)
        cuts += 1
    assert cuts == 5


def test_only_settled_replies_reach_samples_and_the_rest_are_kept_aside(tmp_path):
    rig, store = Rig(6), Store(tmp_path)

    def own_scan():
        return sorted(pl.read_parquet(f"{tmp_path}/samples/**/*.parquet")["index"])

    with Writer(store) as writer:
        writer.save_catalog(Catalog(name="", created=""))
        rig.run.id, arrived = writer.run_id, [0, 1, 3, 5]
        rig.arrive(arrived)
        rig.censor.update_run_record()
        writer.add(
            journal_rows(rig.task.cell.key, "actor", arrived, "x", run=rig.run.id, turn=arrived)
        )
        writer.journal()
        writer.save_run(rig.run)
        writer.compact()
        assert own_scan() == [row[-1] for row in read_back(store, [])] == [0, 1]
        assert store.replies_set_aside() == 0
    with Writer(store) as successor:
        successor.compact()
    assert (own_scan(), store.files.list("journal")) == ([0, 1], {})
    assert pl.read_parquet(tmp_path / "aside/*.parquet")["index", "text"].rows() == [
        (3, "x"),
        (5, "x"),
    ]


@pytest.mark.slow
def test_simulated_interruptions_leave_the_shares_right_and_only_thanks_to_censoring():
    fault = Fault("", kills=1, losses=1)
    assert simulate_fault(fault, 30)[1] == pytest.approx(0.5, abs=0.02)
    assert simulate_fault(fault, 30, cut=False)[1] > 0.6


@pytest.mark.parametrize("kind", [TaskKind.SCORE_OPTIONS, TaskKind.SCORE_COMPLETIONS])
def test_lost_scoring_censors_no_reply(kind):
    queue, run = queue_of(1), RunRecord("run", "", 0)
    censor, task = Censor(queue, run, []), queue.tasks[0]
    queue.lease("scorer", queue.add(task.cell, task.prompt, range(1), kind=kind), 1)
    queue.lease("w", task, 1)
    censor.add_reply(task, 0, queue.complete("w", task, 0))
    censor.update_run_record()
    assert run.censored_if_killed == []
    censor.interrupt(queue.release_all("scorer"), queue.next_sequence_number - 1)
    assert (run.censored, task.missing) == ([], 0)
