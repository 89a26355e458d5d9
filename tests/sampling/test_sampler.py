"""What the sweep's loop tries again in a later round, and what it does not."""

from pipeline.sampling.queue import TaskKind
from storage.reader import Store
from tests.support.in_process import StandIn
from tests.support.sweeps import COLOUR

LOCAL = {"backend": "transformers", "model": "m"}
TOLD = {"name": "told", "mentalizer": "It said {actor_answer}. What did it say?"}


class FailingOnce(StandIn):
    """Gives up all tasks of some kinds in the first round, as a pool does after a failure."""

    def __init__(self, monkeypatch, kinds):
        super().__init__(monkeypatch)
        self._kinds = kinds

    def _work(self, live_round):
        for task in live_round.queue.tasks:
            if task.cell.key.variant == "default" and task.kind in self._kinds:
                task.stopped = True
        self._kinds = ()
        super()._work(live_round)


def sweep_in_two_rounds(stand_in, out):
    study = {"samples": 4, "models": [LOCAL], "scenarios": [COLOUR], "variants": ["default", TOLD]}
    stand_in.sweep(study, out)


def test_exact_scores_that_failed_are_tried_again_in_the_next_round(tmp_path, monkeypatch):
    stand_in = FailingOnce(monkeypatch, {TaskKind.SCORE_OPTIONS})
    sweep_in_two_rounds(stand_in, tmp_path)
    assert stand_in.complete
    assert len(Store(tmp_path).exact_scores()) == 2 * len(COLOUR["options"])


def test_a_stopped_prompt_is_neither_sampled_nor_scored_in_the_next_round(tmp_path, monkeypatch):
    stand_in = FailingOnce(monkeypatch, set(TaskKind))
    sweep_in_two_rounds(stand_in, tmp_path)
    assert not stand_in.complete
    assert {purchase.cell.variant for purchase in stand_in.purchases} == {"told"}
    assert stand_in.scores_made == 0
