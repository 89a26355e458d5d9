"""Filling a work queue with the points of trajectories that a store lacks.

At a point, a stored reply is cut short and the options' probabilities are computed, as for the exact
method. Each point is one task. A reply's tasks are next to each other in the queue, so they are
leased together, and an engine runs the text that they share only once.

Replies go in the order of their indices, which does not depend on what they say. So a sweep that
stops short leaves a fair sample of them scored. A round draws one queue of tasks.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pipeline.analysis.trajectory_points import Point, TracedReply, traced_replies, traced_roles
from pipeline.sampling.queue import Task, TaskKind, TrajectoryPoint, WorkQueue
from pipeline.study.plan.cell import Cell
from pipeline.study.plan.trajectory import TrajectoryCell
from pipeline.study.reconcile.view import StoreView
from storage.trajectories import read_points

# A round takes only so many tasks and so much text, and leaves the rest to the next round.
_MOST_TASKS = 20_000
_MOST_CHARACTERS = 64 << 20
# So many replies to one prompt are scored in a row, since they share that prompt too.
_REPLIES_IN_A_ROW = 4


@dataclass(frozen=True)
class _UnscoredReply:
    """A reply, with those of its distinct points that the store lacks."""

    cell: TrajectoryCell
    reply: TracedReply
    points: list[Point]

    @property
    def order(self) -> tuple[object, ...]:
        prompt, index = self.reply.prompt, self.reply.index
        return index // (_REPLIES_IN_A_ROW * prompt.rotations), self.cell.key, prompt.key, index

    @property
    def characters(self) -> int:
        """The length of all the text that its tasks send to a worker."""
        prompt_length = sum(len(message["content"]) for message in self.reply.prompt.messages)
        return sum(prompt_length + point.position for point in self.points)


def add_trajectory_tasks(queue: WorkQueue, cells: Sequence[Cell], view: StoreView) -> int:
    """Add a task for each of the first points that the cells lack. Return how many they lack in all.

    The view must have been opened for TRAJECTORY_COLUMNS.
    """
    missing = 0
    first: list[_UnscoredReply] = []
    new_tasks = new_characters = 0
    for unscored in _unscored_replies(cells, view):
        missing += len(unscored.points)
        first.append(unscored)
        new_tasks += len(unscored.points)
        new_characters += unscored.characters
        if new_tasks > _MOST_TASKS or new_characters > _MOST_CHARACTERS:
            first = _first_replies(first)  # so that memory does not grow with the store
            new_tasks = new_characters = 0

    for unscored in _first_replies(first):
        for point in unscored.points:
            task = queue.add(
                unscored.cell, unscored.reply.prompt, range(1), kind=TaskKind.SCORE_OPTIONS
            )
            task.point = TrajectoryPoint(
                point.request, unscored.reply.start_at(point), is_last=point == unscored.points[-1]
            )
    return missing


def count_missing_points(
    cells: Sequence[Cell], view: StoreView, sample_tasks: Iterable[Task]
) -> tuple[int, int]:
    """Return how many points the stored replies lack, and the most that the missing samples add."""
    in_stored = sum(len(unscored.points) for unscored in _unscored_replies(cells, view))
    records = {record.key: record for record in view.catalog.cells}
    in_undrawn = 0
    for task in sample_tasks:
        record = records[task.cell.key]
        if record.trajectory is not None and task.prompt.role in traced_roles(record):
            in_undrawn += task.missing * (record.trajectory.steps + 1)
    return in_stored, in_undrawn


def _unscored_replies(cells: Sequence[Cell], view: StoreView) -> Iterator[_UnscoredReply]:
    """Yield each reply that lacks a point. A point that several share is given to the first."""
    known = set(read_points(view.store.files, ["request"])["request"])
    cells_by_key = {cell.key: TrajectoryCell.of(cell) for cell in cells}
    for record in view.catalog.cells:
        if record.key not in cells_by_key:
            continue
        for reply in traced_replies(view, record):
            points = [point for point in dict.fromkeys(reply.points) if point.request not in known]
            if points:
                known |= reply.requests
                yield _UnscoredReply(cells_by_key[record.key], reply, points)


def _first_replies(replies: list[_UnscoredReply]) -> list[_UnscoredReply]:
    """Return the replies that come first, up to what a round may take."""
    first = []
    tasks = characters = 0
    for unscored in sorted(replies, key=lambda unscored: unscored.order):
        if tasks >= _MOST_TASKS or characters >= _MOST_CHARACTERS:
            break
        first.append(unscored)
        tasks += len(unscored.points)
        characters += unscored.characters
    return first
