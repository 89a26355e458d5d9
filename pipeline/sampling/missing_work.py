"""Filling a work queue with the plan minus the store: a first run and a resume are one path.

Some prompts quote another role's reply. Sample i of such a prompt is a "child", and it cannot be
drawn until its "parent", sample i of the quoted prompt, is stored.

A task is the work of one kind that one prompt lacks. A cell is one model, scenario and variant. The
Actor is the role that answers, and the Mentalizer is the role that predicts that answer. Besides
sampling, a cell may use the "exact" method, which computes each option's probability, or the
"likelihood" method, which draws short completions of the Actor's prompt and scores them after both
roles' prompts. A fingerprint is a hash of the inputs that such scores were made from.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from pipeline.sampling.queue import Task, TaskKind, WorkQueue, to_ranges
from pipeline.study.plan.cell import Cell
from pipeline.study.prompts.parents import (
    PARENT_COLUMNS,
    ChildFilter,
    ParentReader,
    ShownParent,
    fill_slots,
)
from pipeline.study.reconcile.view import StoreView
from storage.catalog import Catalog, CellRecord
from storage.completions import COMPLETION_KEY, read_completions
from storage.files import Files
from storage.layout import CellKey
from storage.prompts import FullPromptKey, Prompts, by_group_id
from storage.reader import Store
from storage.samples import Samples

# Each distinct parent reply makes a task. A round (one pass of the sweep's loop) takes only so many
# tasks and so much text, and leaves the rest to the next round.
_MOST_CHILD_TASKS = 20_000
_MOST_CHILD_CHARACTERS = 64 << 20


def plan_minus_store(
    cells: Iterable[Cell],
    records: Mapping[CellKey, CellRecord],
    prompts: Prompts,
    samples: Samples,
    *,
    held: Mapping[FullPromptKey, list[range]] | None = None,
    index_limit: int | None = None,
    next_sequence_number: int = 0,
) -> WorkQueue:
    """Return a queue of the planned samples that are neither stored nor in an open batch.

    `held` gives the indices in open batches, by prompt key. With `index_limit`, only the indices
    below it are planned.
    """
    held = held or {}
    queue = WorkQueue(next_sequence_number)
    for cell in cells:
        record = records[cell.key]
        stored = samples.stored_indices(cell.key, prompts[cell.key])
        for prompt in prompts[cell.key]:
            # A cell may use another cell's Actor samples, and so not sample that role itself. A
            # prompt that has left the study is still in the store, but is no longer wanted.
            if not (record.samples_role(prompt.role) and prompt.is_wanted):
                continue
            wanted = record.indices(prompt)
            if index_limit is not None:
                wanted = range(wanted.start, min(wanted.stop, index_limit), wanted.step)
            in_batches = held.get((*cell.key, prompt.role, prompt.number), [])
            taken = [*stored.get((prompt.role, prompt.number), ()), *in_batches]
            taken.sort(key=lambda indices: indices.start)
            task = queue.add(cell, prompt, wanted, taken)
            task.in_batches = sum(len(indices) for indices in in_batches)
    return queue


def add_option_scoring_tasks(
    queue: WorkQueue, fingerprints: Mapping[FullPromptKey, str | None]
) -> None:
    """Add a task for each sampled prompt whose exact scores are missing or out of date.

    `fingerprints` says, by prompt key, which inputs the stored scores were made from.
    """
    for task in list(queue.tasks):
        # A provider's batch API gives no probabilities.
        if task.cell.method != "exact" or task.cell.is_batched:
            continue
        key = task.prompt_key
        if key not in fingerprints or fingerprints[key] != task.prompt.exact_fingerprint:
            queue.add(task.cell, task.prompt, range(1), kind=TaskKind.SCORE_OPTIONS)


def add_completion_scoring_tasks(
    queue: WorkQueue,
    cells: Iterable[Cell],
    records: Mapping[CellKey, CellRecord],
    prompts: Prompts,
    files: Files,
) -> None:
    """Add a task for the scored completions of each prompt group that is scored by likelihood."""
    likelihood_cells = [cell for cell in cells if cell.method == "likelihood"]
    if not likelihood_cells:
        return
    # A stored completion is identified by its cell, prompt number and fingerprint, then its index.
    by_prompt = read_completions(files, []).group_by(COMPLETION_KEY[:-1]).agg("index")
    stored_indices = {row[:-1]: row[-1] for row in by_prompt.iter_rows()}
    for cell in likelihood_cells:
        wanted = range(records[cell.key].planned_completions)
        wanted_prompts = [prompt for prompt in prompts[cell.key] if prompt.is_wanted]
        # A prompt group is the prompts for one question (item) and phrasing (wording). This method
        # does not reorder the options, so each group has just two, with the Actor's first.
        for actor, mentalizer in by_group_id(wanted_prompts).values():
            indices = stored_indices.get((*cell.key, actor.number, actor.exact_fingerprint), [])
            stored = to_ranges(indices, step=1)
            task = queue.add(cell, actor, wanted, stored, kind=TaskKind.SCORE_COMPLETIONS)
            task.mentalizer_prompt = mentalizer


def release_children(queue: WorkQueue, store: Store, catalog: Catalog, prompts: Prompts) -> None:
    """Give each child whose parent is stored a task with its filled-in prompt.

    The other children stay in their original task as `awaited`, which cannot be leased. So no
    backend sees an unfilled prompt.
    """
    tasks_by_cell: dict[CellKey, dict[int, Task]] = defaultdict(dict)
    for task in queue.tasks:
        if task.prompt.parent_role and task.waiting:
            tasks_by_cell[task.cell.key][task.prompt.number] = task
    if not tasks_by_cell:
        return
    view = StoreView(store, catalog, prompts, store.samples(PARENT_COLUMNS))
    records = {record.key: record for record in catalog.cells}
    for cell, tasks in tasks_by_cell.items():
        missing = {number: queue.mark_awaited(task) for number, task in tasks.items()}
        parents = view.parent_reader(records[cell])
        children = _group_children_by_parent(
            parents, tasks, _membership_test(missing), share=1 / len(tasks_by_cell)
        )
        for (number, parent), indices in children.items():
            task = tasks[number]
            prompt = replace(task.prompt, messages=fill_slots(task.prompt, parent))
            child_task = queue.split_off(task, prompt, indices)
            # The label is the answer that was read from the parent. It is stored with the child.
            child_task.parent_label = parent.label


def _group_children_by_parent(
    parents: ParentReader, tasks: Mapping[int, Task], is_missing: ChildFilter, share: float
) -> dict[tuple[int, ShownParent], list[int]]:
    """Return the indices of the children that can be drawn, by prompt number and parent.

    `tasks` is by prompt number. `share` is this cell's part of what one round may take.
    """
    children: dict[tuple[int, ShownParent], list[int]] = defaultdict(list)
    characters = 0
    for rows in parents.read(is_missing):
        for number, index, text, label in rows["prompt", "index", "text", "label"].iter_rows():
            if label is None and tasks[number].prompt.shows_a_label:
                continue  # it waits for the study's `reader`
            parent = parents.as_shown(number, text, label)
            if (number, parent) not in children:
                characters += len(parent.reply) + len(tasks[number].query.text)
                has_too_many = len(children) >= share * _MOST_CHILD_TASKS
                is_too_long = characters > share * _MOST_CHILD_CHARACTERS
                if children and (has_too_many or is_too_long):
                    return children
            children[number, parent].append(index)
    return children


def _membership_test(index_ranges: Mapping[int, list[range]]) -> ChildFilter:
    """Return a vectorised test of whether a sample's index lies within its prompt's ranges.

    The ranges are by prompt number, and may be far too long to list. So the prompts are laid end to
    end on one number line, where a sample is inside a range if an odd number of bounds precede it.
    """
    # The study allows at most 10**9 samples, so no index reaches the next prompt's stretch.
    stretch = 1 << 39
    bounds = []
    for number, ranges in index_ranges.items():
        for indices in ranges:
            bounds += [number * stretch + indices.start, number * stretch + indices[-1] + 1]
    sorted_bounds = np.sort(np.array(bounds, np.int64))

    def is_within(numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
        positions = numbers.astype(np.int64) * stretch + indices
        is_inside: np.ndarray = np.searchsorted(sorted_bounds, positions, "right") % 2 == 1
        return is_inside

    return is_within
