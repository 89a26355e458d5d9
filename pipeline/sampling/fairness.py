"""Keeping the sample fair when calls are interrupted. docs/method.md has the rule.

An interruption loses the slow calls and keeps the fast ones. So a model's replies count only in
their order of dispatch, up to its first lost call, and the rest are drawn again.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from pipeline.sampling.queue import Task, WorkQueue
from storage.runs import Asked, Cut, LeftWhole, RunRecord

REPLIES_PER_LOST_CALL = 500  # with this many, a prompt is left whole
_FUTILE_AFTER = 4

Turns = Mapping[Task, list[int]]


def is_left_whole(replies: int, lost: int) -> bool:
    return replies >= REPLIES_PER_LOST_CALL * max(1, lost)


def forgiven_losses(runs: Iterable[RunRecord]) -> Counter[Asked]:
    """Over the store's whole life, or many interruptions would add up to a bias."""
    forgiven: Counter[Asked] = Counter()
    for cut in (cut for run in runs for cut in run.cuts + run.open_cuts):
        forgiven.update({whole.asked: whole.lost for whole in cut.whole})
    return forgiven


class Fairness:
    def __init__(self, queue: WorkQueue, run: RunRecord, earlier: Iterable[RunRecord]) -> None:
        self._queue, self._run = queue, run
        # Replies that a lost call could still cut: each one's turn, then its index.
        self._exposed: dict[Task, array[int]] = defaultdict(lambda: array("q"))
        self._reaching: list[tuple[Cut, set[Task]]] = []  # cuts that calls in flight may fall in
        self._forgiven = forgiven_losses([run, *earlier])
        self._wasted: Counter[str] = Counter()
        self._largest_loss: Counter[str] = Counter()
        self._futile: set[str] = set()
        self.kept: Counter[str] = Counter()

    def arrived(self, task: Task, index: int, turn: int) -> None:
        """After the queue has completed it."""
        model = task.cell.key.model
        self.kept[model] += 1
        for cut, whole in self._reaching:
            if cut.model == model and cut.first <= turn <= cut.last and task not in whole:
                self._draw_again(task, [index])
                return
        self._exposed[task].extend((turn, index))

    def interrupt(self, lost: Turns, last_turn: int) -> None:
        """`last_turn` is the last that was given to those who lost these calls."""
        out = self._queue.out()
        for cut, whole in self._cuts_for(lost, last_turn):
            self._run.cuts.append(cut)
            self._reaching.append((cut, whole))
            self._forgiven.update({one.asked: one.lost for one in cut.whole})
            before = self._wasted[cut.model]
            for task in [t for t in self._exposed if t.cell.key.model == cut.model]:
                self._wasted[cut.model] += len(lost.get(task, ()))
                if task not in whole:
                    self._draw_again(task, self._remove(task, cut.first, cut.last))
            in_flight = sum(n for task, n in out.items() if task.cell.key.model == cut.model)
            loss = self._wasted[cut.model] - before + in_flight
            self._largest_loss[cut.model] = max(self._largest_loss[cut.model], loss)

    def cutting_is_futile(self, model: str) -> bool:
        """As when a gateway drops every slow call: then the same answers are lost each time."""
        if self._wasted[model] > _FUTILE_AFTER * (self.kept[model] + self._largest_loss[model]):
            self._futile.add(model)
        return model in self._futile

    def post(self) -> None:
        """Put into the run's record what a crash would cut. Only once all replies are journalled."""
        run, held = self._run, self._queue.turns()
        settled_below: dict[str, float] = defaultdict(lambda: math.inf)
        for task, turns in held.items():
            model = task.cell.key.model
            settled_below[model] = min(settled_below[model], *turns)
        for task, pairs in list(self._exposed.items()):
            if max(pairs[::2]) < (settled := settled_below[task.cell.key.model]):
                del self._exposed[task]
            elif min(pairs[::2]) < settled:
                self._remove(task, 0, settled - 1)
        self._reaching = [(c, w) for c, w in self._reaching if c.last >= settled_below[c.model]]
        run.turns = self._queue.next_turn
        run.open_cuts = [cut for cut, _ in self._cuts_for(held, run.turns - 1)]

    def _cuts_for(self, lost: Turns, last_turn: int) -> list[tuple[Cut, set[Task]]]:
        cuts: dict[str, tuple[Cut, set[Task]]] = {}
        for task, turns in lost.items():
            model = task.cell.key.model
            cut, _ = cuts.setdefault(model, (Cut(model, last_turn, last_turn), set()))
            cut.first = min(cut.first, *turns)
        for task in dict.fromkeys([*lost, *self._exposed, *self._queue.out()]):
            lost_now = len(lost.get(task, ()))
            replies = task.planned - task.missing - task.elsewhere
            # A cut spares a prompt, and one that is made from replies has many tasks.
            if (
                task.cell.key.model in cuts
                and not task.prompt.parent
                and is_left_whole(replies, self._forgiven[task.asked] + lost_now)
            ):
                cut, whole = cuts[task.cell.key.model]
                cut.whole.append(LeftWhole(task.asked, lost_now))
                whole.add(task)
        return list(cuts.values())

    def _remove(self, task: Task, first: float, last: float) -> list[int]:
        """The exposed replies with these turns. Gives their indices."""
        pairs = np.array(self._exposed.pop(task)).reshape(-1, 2)
        within = (pairs[:, 0] >= first) & (pairs[:, 0] <= last)
        if not within.all():
            self._exposed[task].frombytes(pairs[~within].tobytes())
        indices: list[int] = pairs[within, 1].tolist()
        return indices

    def _draw_again(self, task: Task, indices: list[int]) -> None:
        self._queue.reopen(task, indices)
        self.kept[task.cell.key.model] -= len(indices)
        self._wasted[task.cell.key.model] += len(indices)
