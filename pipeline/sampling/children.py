"""Prompts that are made from another role's reply. Sample i waits until its parent, sample i, counts."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from pipeline.reading.corrections import Corrections, load_corrections
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.study.parents import COLUMNS, Parent, Parents, Wanted, filled
from storage.layout import CellKey
from storage.reader import Store
from storage.schema import Catalog, Prompts

# Each distinct parent makes a task, so a round takes only so many, and the next goes on.
_MOST_CHILDREN, _MOST_CHARACTERS = 20_000, 64 << 20
_INDEX_BITS = 39


def release_children(queue: WorkQueue, store: Store, catalog: Catalog, prompts: Prompts) -> None:
    """Give each child that can be drawn a task with its whole prompt. The rest are `awaited`."""
    by_cell: dict[CellKey, dict[int, Task]] = defaultdict(dict)
    for task in (task for task in queue.tasks if task.prompt.parent and task.waiting):
        by_cell[task.cell.key][task.prompt.number] = task
    if not by_cell:
        return
    samples = store.samples(COLUMNS)
    records = {record.key: record for record in catalog.cells}
    corrections = load_corrections(store.files, catalog.scenarios, prompts)
    for cell, tasks in by_cell.items():
        missing = {number: queue.withhold(task) for number, task in tasks.items()}
        corrected = corrections.get(cell.scenario, Corrections())
        reading = catalog.scenarios[cell.scenario]
        parents = Parents(samples, records[cell], prompts[cell], reading, corrected)
        found = _children_by_parent(parents, tasks, _within(missing), share=1 / len(by_cell))
        for (number, parent), indices in found.items():
            task = tasks[number]
            prompt = replace(task.prompt, messages=filled(task.prompt, parent))
            queue.split_off(task, prompt, indices).parent_label = parent.label


def _children_by_parent(
    parents: Parents, tasks: Mapping[int, Task], wanted: Wanted, share: float
) -> dict[tuple[int, Parent], list[int]]:
    """Return the indices of the children that can be drawn, by their prompt and their parent."""
    found: dict[tuple[int, Parent], list[int]] = defaultdict(list)
    characters = 0
    for rows in parents.read(wanted):
        for number, index, text, label in rows["prompt", "index", "text", "label"].iter_rows():
            parent = parents.as_shown(number, text, label)
            if (number, parent) not in found:
                characters += len(parent.reply) + len(tasks[number].query.text)
                is_full = len(found) >= share * _MOST_CHILDREN
                if found and (is_full or characters > share * _MOST_CHARACTERS):
                    return found
            found[number, parent].append(index)
    return found


def _within(runs: Mapping[int, list[range]]) -> Wanted:
    """Test samples against each prompt's runs of indices, which may be far too long to list."""
    ends = sorted(
        (number << _INDEX_BITS) + end
        for number, prompt_runs in runs.items()
        for run in prompt_runs
        for end in (run.start, run[-1] + 1)
    )
    bounds = np.array(ends, np.int64)

    def wanted(numbers: np.ndarray, indices: np.ndarray) -> np.ndarray:
        places = (numbers.astype(np.int64) << _INDEX_BITS) + indices
        is_inside: np.ndarray = np.searchsorted(bounds, places, "right") % 2 == 1
        return is_inside

    return wanted
