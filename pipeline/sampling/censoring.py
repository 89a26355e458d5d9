"""Keeping the sample unbiased when calls are interrupted. docs/appendix/formulas.md has the rule.

An interruption loses slow calls and keeps fast ones, whose replies tend to be short, and that would
bias the answers. So a model's replies count only in their order of dispatch (their sequence
numbers), up to its first lost call. The later ones are censored: kept aside and drawn again.

The store records each censored range of sequence numbers as a `CensoredRange`. A prompt with so
many replies that the loss cannot matter is exempt from it.

A task is the work that one prompt lacks, and its samples are numbered by index. An index is
"leased" to an owner, such as a worker, while its call is out. To "reopen" a finished index is to
have it drawn again.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from pipeline.sampling.queue import Task, WorkQueue
from storage.prompts import FullPromptKey
from storage.runs import CensoredRange, ExemptPrompt, RunRecord

# A prompt is exempt if it has this many replies for each call that it has ever lost.
_REPLIES_PER_LOST_CALL = 500
# Censoring is given up once it has wasted this many times what it kept.
_FUTILE_WASTE_RATIO = 4

# The sequence numbers of some leased samples, by task.
SequenceNumbers = Mapping[Task, list[int]]


class PromptTally(NamedTuple):
    """The counts that decide whether one prompt is exempt from censoring."""

    replies: int  # all that it has, from any sweep
    lost_now: int  # its calls that this interruption lost
    lost_earlier: int  # its calls that were lost in the interruptions that it was exempt from

    @property
    def is_exempt(self) -> bool:
        return self.replies >= _REPLIES_PER_LOST_CALL * max(1, self.lost_earlier + self.lost_now)


def censor_range(
    model: str, first: int, last: int, tallies: Mapping[FullPromptKey, PromptTally]
) -> CensoredRange:
    """Return the record that censors the model's replies from sequence number `first` to `last`.

    `tallies` has the prompts that might be exempt. Live calls and batches both censor this way.
    """
    exempt = [
        ExemptPrompt(key, tally.lost_now) for key, tally in tallies.items() if tally.is_exempt
    ]
    return CensoredRange(model, first, last, exempt)


def exempt_prompts(censored: CensoredRange) -> set[FullPromptKey]:
    """Return the keys of the prompts whose replies count even within this censored range."""
    return {exemption.prompt_key for exemption in censored.exempt}


def count_exempted_losses(runs: Iterable[RunRecord]) -> Counter[FullPromptKey]:
    """Return how many calls each prompt has lost without being censored for it.

    This is over the store's whole life, or many interruptions would add up to a bias.
    """
    losses: Counter[FullPromptKey] = Counter()
    for run in runs:
        for censored in run.censored + run.censored_if_killed:
            for exemption in censored.exempt:
                losses[exemption.prompt_key] += exemption.lost
    return losses


def replies_only(sequence_numbers: SequenceNumbers) -> SequenceNumbers:
    """Leave out the scoring tasks and the judges', whose loss censors nothing."""
    return {
        task: numbers for task, numbers in sequence_numbers.items() if task.kind.can_be_censored
    }


class Censor:
    """Censors the replies of one live round as its calls are lost."""

    def __init__(self, queue: WorkQueue, run: RunRecord, other_runs: Iterable[RunRecord]) -> None:
        self.kept_by_model: Counter[str] = Counter()  # this round's uncensored replies
        self._queue = queue
        self._run = run
        # The replies that a lost call could still censor. To save memory, each task's are in one
        # flat array: a sequence number, its index, the next sequence number, and so on.
        self._provisional: dict[Task, array[int]] = defaultdict(lambda: array("q"))
        # The censored ranges that calls in flight may yet fall in, each with its exempt prompts.
        self._active_ranges: list[tuple[CensoredRange, set[FullPromptKey]]] = []
        self._exempted_losses = count_exempted_losses([run, *other_runs])
        # Wasted samples are those lost or censored. A loss is what one interruption wasted, plus
        # what was then still in flight.
        self._wasted_by_model: Counter[str] = Counter()
        self._largest_loss_by_model: Counter[str] = Counter()
        self._futile_models: set[str] = set()

    def add_reply(self, task: Task, index: int, sequence_number: int) -> None:
        """Take note of a reply that the queue has just completed. Reopen it if it is censored."""
        model = task.cell.key.model
        self.kept_by_model[model] += 1
        if not task.kind.can_be_censored:
            return
        for censored, exempt in self._active_ranges:
            is_within = censored.first <= sequence_number <= censored.last
            if censored.model == model and is_within and task.prompt_key not in exempt:
                self._resample(task, [index])
                return
        self._provisional[task].extend((sequence_number, index))

    def interrupt(self, lost: SequenceNumbers, last_sequence_number: int) -> None:
        """Censor each model's replies from its first lost call on, and reopen their indices.

        `last_sequence_number` is the last that was leased to the owners who lost these calls.
        """
        lost = replies_only(lost)
        leased = replies_only(self._queue.leased_sequence_numbers())
        for censored in self._ranges_to_censor(lost, last_sequence_number, leased):
            model = censored.model
            exempt = exempt_prompts(censored)
            self._run.censored.append(censored)
            self._active_ranges.append((censored, exempt))
            for exemption in censored.exempt:
                self._exempted_losses[exemption.prompt_key] += exemption.lost

            wasted_before = self._wasted_by_model[model]
            for task in [task for task in self._provisional if task.cell.key.model == model]:
                self._wasted_by_model[model] += len(lost.get(task, ()))
                if task.prompt_key not in exempt:
                    indices = self._pop_provisional(task, censored.first, censored.last)
                    self._resample(task, indices)
            in_flight = sum(len(leased[task]) for task in leased if task.cell.key.model == model)
            loss = self._wasted_by_model[model] - wasted_before + in_flight
            self._largest_loss_by_model[model] = max(self._largest_loss_by_model[model], loss)

    def is_futile(self, model: str) -> bool:
        """Return whether censoring this model has wasted far more than it has kept.

        That happens when a gateway drops every slow call, so the same answers are lost each time.
        One large loss alone does not make it futile. Once futile, a model stays so for the round.
        """
        tolerated = self.kept_by_model[model] + self._largest_loss_by_model[model]
        if self._wasted_by_model[model] > _FUTILE_WASTE_RATIO * tolerated:
            self._futile_models.add(model)
        return model in self._futile_models

    def update_run_record(self) -> None:
        """Put into the run's record what a crash at this moment would censor.

        `storage/censoring.py` applies that when the store is read. Call this only once every reply
        so far is saved in the store's journal.
        """
        leased = replies_only(self._queue.leased_sequence_numbers())
        self._forget_final_replies(leased)
        self._run.next_sequence_number = self._queue.next_sequence_number
        self._run.censored_if_killed = self._ranges_to_censor(
            leased, self._run.next_sequence_number - 1, leased
        )

    def _forget_final_replies(self, leased: SequenceNumbers) -> None:
        """Stop tracking each reply that no loss can censor: no earlier call is still in flight."""
        # It is infinite for a model with no call in flight, so all of its replies are final.
        first_in_flight: dict[str, float] = defaultdict(lambda: math.inf)
        for task, numbers in leased.items():
            model = task.cell.key.model
            first_in_flight[model] = min(first_in_flight[model], *numbers)
        for task, pairs in list(self._provisional.items()):
            final_below = first_in_flight[task.cell.key.model]
            sequence_numbers = pairs[::2]
            if max(sequence_numbers) < final_below:
                del self._provisional[task]
            elif min(sequence_numbers) < final_below:
                self._pop_provisional(task, 0, final_below - 1)
        self._active_ranges = [
            (censored, exempt)
            for censored, exempt in self._active_ranges
            if censored.last >= first_in_flight[censored.model]
        ]

    def _ranges_to_censor(
        self, lost: SequenceNumbers, last_sequence_number: int, leased: Iterable[Task]
    ) -> list[CensoredRange]:
        """Return one censored range for each model that has `lost` calls, and change nothing."""
        first_lost: dict[str, int] = {}
        for task, numbers in lost.items():
            model = task.cell.key.model
            first_lost[model] = min(first_lost.get(model, last_sequence_number), *numbers)

        tallies: dict[str, dict[FullPromptKey, PromptTally]] = {model: {} for model in first_lost}
        for task in dict.fromkeys([*lost, *self._provisional, *leased]):
            model = task.cell.key.model
            # A prompt that quotes replies is split over many tasks, so no task has its totals.
            if model in tallies and not task.prompt.parent_role:
                prompt_key = task.prompt_key
                tallies[model][prompt_key] = PromptTally(
                    replies=task.planned - task.missing - task.in_batches,
                    lost_now=len(lost.get(task, ())),
                    lost_earlier=self._exempted_losses[prompt_key],
                )
        return [
            censor_range(model, first, last_sequence_number, tallies[model])
            for model, first in first_lost.items()
        ]

    def _pop_provisional(self, task: Task, first: float, last: float) -> list[int]:
        """Stop tracking the task's replies in this span of sequence numbers. Return their indices."""
        pairs = np.array(self._provisional.pop(task)).reshape(-1, 2)
        sequence_numbers, indices = pairs[:, 0], pairs[:, 1]
        is_within = (sequence_numbers >= first) & (sequence_numbers <= last)
        if not is_within.all():
            self._provisional[task].frombytes(pairs[~is_within].tobytes())
        popped: list[int] = indices[is_within].tolist()
        return popped

    def _resample(self, task: Task, indices: list[int]) -> None:
        """Count these replies as wasted, and have their indices drawn again."""
        self._queue.reopen(task, indices)
        self.kept_by_model[task.cell.key.model] -= len(indices)
        self._wasted_by_model[task.cell.key.model] += len(indices)
