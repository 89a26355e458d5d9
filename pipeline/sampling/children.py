"""Prompts that are made from another role's reply. Sample i waits until its parent, sample i, counts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from pipeline.backends.reasoning import answer_part
from pipeline.reading.answers import read_replies
from pipeline.reading.corrections import Corrections, load_corrections
from pipeline.sampling.queue import Task, WorkQueue
from storage.journal import identities, identity
from storage.layout import CellKey
from storage.reader import Store
from storage.samples import Samples
from storage.schema import Catalog, Message, Prompt, Prompts

# Each distinct parent makes a task, so a round takes only so many, and the next goes on.
_MOST_CHILDREN, _MOST_CHARACTERS = 20_000, 64 << 20
_NO_REPLY = "(no reply)"  # providers refuse an empty turn
_COLUMNS = ["text", "status"]


class _Parent(NamedTuple):
    reply: str
    answer: str


def release_children(queue: WorkQueue, store: Store, catalog: Catalog, prompts: Prompts) -> None:
    """Give each child that can be drawn a task with its whole prompt. The rest are `awaited`."""
    by_cell: dict[CellKey, dict[int, Task]] = defaultdict(dict)
    for task in (task for task in queue.tasks if task.prompt.parent and task.waiting):
        by_cell[task.cell.key][task.prompt.number] = task
    if not by_cell:
        return
    samples = store.samples(_COLUMNS)
    corrections = load_corrections(store.files, catalog.scenarios, prompts)
    for cell, tasks in by_cell.items():
        wanted = {number: queue.withhold(task) for number, task in tasks.items()}
        corrected = corrections.get(cell.scenario, Corrections())
        found = _parents(samples, tasks, wanted, corrected, share=1 / len(by_cell))
        for (number, parent), indices in found.items():
            task = tasks[number]
            queue.split_off(
                task, replace(task.prompt, messages=filled(task.prompt, parent)), indices
            )


def filled(prompt: Prompt, parent: _Parent) -> list[Message]:
    messages = [dict(message) for message in prompt.messages]
    for slot in reversed(prompt.slots):  # from the end, so that the others' places hold
        text = messages[slot.message]["content"]
        after = text[slot.start + len(slot.mark) :]
        messages[slot.message]["content"] = text[: slot.start] + getattr(parent, slot.part) + after
    return messages


def _parents(
    samples: Samples,
    tasks: Mapping[int, Task],
    wanted: Mapping[int, list[range]],
    corrected: Corrections,
    share: float,
) -> dict[tuple[int, _Parent], list[int]]:
    """By prompt and parent, the indices of the children."""
    found: dict[tuple[int, _Parent], list[int]] = defaultdict(list)
    characters = 0
    for number, index, text, status in _waited_for(samples, tasks, wanted):
        task = tasks[number]
        parent = _as_shown(task, text, status, corrected)
        if (number, parent) not in found:
            characters += len(parent.reply) + len(task.query.text)
            if found and (
                len(found) >= share * _MOST_CHILDREN or characters > share * _MOST_CHARACTERS
            ):
                break
        found[number, parent].append(index)
    return found


def _waited_for(
    samples: Samples, tasks: Mapping[int, Task], wanted: Mapping[int, list[range]]
) -> Iterator[tuple[int, int, str, str]]:
    task = next(iter(tasks.values()))
    lacking = [
        identity(n, np.arange(r.start, r.stop, r.step)) for n, runs in wanted.items() for r in runs
    ]
    children = np.concatenate(lacking)
    for part in (part for part in samples.parts(task.cell.key) if part.role == task.prompt.parent):
        if any(np.isin(identities(rows), children).any() for rows in part.read([])):
            for rows in part.read(_COLUMNS):
                own = pl.DataFrame(rows.filter(np.isin(identities(rows), children)))
                yield from own.select("prompt", "index", *_COLUMNS).sort("index").iter_rows()


def _as_shown(task: Task, text: str, status: str, corrected: Corrections) -> _Parent:
    """Only the parts that its prompt uses, so that children with the same prompt share a task."""
    prefill = task.cell.settings.prefill
    parts = {slot.part for slot in task.prompt.slots}
    reply = answer_part(prefill + text).strip() or _NO_REPLY
    answer = ""
    if "answer" in parts:
        reading = task.cell.scenario.reading.for_role("actor")
        options = [task.prompt.options]
        (outcome,) = read_replies(
            [text], [status], reading, prefill, None, corrected.outcomes, options
        )
        answer = outcome.label or reply  # it may get a label later, so nothing is made up
    return _Parent(reply if "reply" in parts else "", answer)
