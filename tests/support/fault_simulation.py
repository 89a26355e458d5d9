"""Simulated sweeps with faults, in which one answer is slow to give.

The queue, the censoring, the journal's rule and the verdict are the real ones; the clock and the
server are simulated. Both roles answer red and blue alike unless a setting says otherwise, and only
the Actor's blue is slow. So a fault that loses slow calls could make a difference out of nothing.
"""

import heapq
import itertools
import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.analysis.labels.counts import RoleCounts
from pipeline.analysis.labels.failures import is_late_failure
from pipeline.analysis.verdict import assign_verdicts
from pipeline.sampling.censoring import Censor
from pipeline.sampling.queue import TaskPriorityQueue, WorkQueue
from storage.censoring import CENSORING_COLUMNS, CensoringReader
from storage.runs import RunRecord, rounded_duration
from tests.support.scoring import score_prompt
from tests.support.work import one_at_a_time, queue_of

ROLES = ("actor", "mentalizer")
RED, BLUE, NO_LABEL = range(3)
FAST_S, SLOW_S, INSTANT_S = 0.5, 6.0, 0.03
TICK_S, SAVE_EVERY_S = 0.1, 1.0
WORKER_TO_LOSE = 0  # of the two


class Fault(NamedTuple):
    """The settings of a simulation. Its random seed comes from their `repr`."""

    name: str
    samples: int = 300
    slots: int = 128
    kills: int = 0  # of the driver, each followed by a resume
    losses: int = 0  # of one of two workers, or of all its connections
    mid_run: bool = False  # analysed where the last kill would be
    slow_fail: float = 0.0  # the share of slow calls that end in an error
    slow_time_out: float = 0.0
    slow_capped: float = 0.0
    instant_fail: float = 0.0  # of all calls
    unreadable: float = 0.0
    flaky_s: float = 0.0  # the mean time until a connection breaks
    slow_s: float = SLOW_S
    spread: float = 0.3  # of the logarithm of a duration
    mentalizer_red: float = 0.5


class Call(NamedTuple):
    """A call in flight. Calls sort by when they end."""

    ends_at: float
    number: int
    worker: int
    task: Any
    sample_index: int
    outcome: int | str  # a label, or a kind of failure
    took_s: float


class JournalRow(NamedTuple):
    """A reply as the journal has it."""

    censoring_columns: tuple  # its prompt key, run and sequence number
    role: str
    sample_index: int
    label: int
    took_s: float


class Trial:
    """One store, swept again after each kill until it is full. Making the object runs the sweeps."""

    def __init__(self, fault, rng, censors=True):
        """Unless it `censors`, every reply that arrived is kept."""
        self.fault, self.rng, self.censors = fault, rng, censors
        self.replies = {}  # the label and the duration, by role and index
        self.failures = []  # each with its role, its kind and its duration
        self.runs = []
        self.planned_tasks = queue_of(fault.samples).tasks
        # Each interruption comes after a random number of replies, wherever the slow ones then are.
        after_replies = rng.uniform(0.2, 0.9, fault.kills + fault.losses) * 2 * fault.samples
        kinds = rng.permutation(["kill"] * fault.kills + ["loss"] * fault.losses)
        self.interruptions = sorted(zip(after_replies, kinds, strict=True))
        while True:
            has_finished = self.sweep()
            if has_finished or (fault.mid_run and not self.interruptions):
                break

    def sweep(self):
        """Draw what is missing. Return True if that finished, and False if the driver was killed."""
        queue, run = self.missing_work(), RunRecord(str(len(self.runs)), "", 0)
        censor = Censor(queue, run, self.runs)
        self.runs.append(run)
        tasks, call_numbers = TaskPriorityQueue(queue.tasks), itertools.count()
        calls, arrived, saved_count = [], [], 0
        now, next_save_at, interrupt_at = 0.0, SAVE_EVERY_S, None
        while any(task.missing for task in queue.tasks):
            self.send_calls(queue, tasks, calls, now, call_numbers)
            now += TICK_S
            while calls and calls[0].ends_at <= now:
                arrived += self.end_call(heapq.heappop(calls), queue, censor, run)
            if now >= next_save_at:
                censor.update_run_record()
                saved_count, next_save_at = len(arrived), now + SAVE_EVERY_S

            replies = len(self.replies) + len(arrived)
            if interrupt_at is None and self.interruptions and replies > self.interruptions[0][0]:
                interrupt_at = now + self.rng.uniform(0, SLOW_S / 2)
            if interrupt_at is None or now < interrupt_at:
                continue
            interrupt_at = None
            _, kind = self.interruptions.pop(0)
            if kind == "kill":
                self.store(arrived[:saved_count])
                return False
            calls = sorted(call for call in calls if call.worker != WORKER_TO_LOSE)
            lost = queue.release_all(WORKER_TO_LOSE)
            if self.censors:
                censor.interrupt(lost, queue.last_sequence_number(WORKER_TO_LOSE))
        censor.update_run_record()
        self.store(arrived)
        return True

    def missing_work(self):
        queue = WorkQueue()
        for task in self.planned_tasks:
            stored = sorted(index for role, index in self.replies if role == task.prompt.role)
            stored_ranges = [range(index, index + 1) for index in stored]
            queue.add(task.cell, task.prompt, range(self.fault.samples), stored_ranges)
        return queue

    def send_calls(self, queue, tasks, calls, now, call_numbers):
        """Fill both workers' free slots, and push the new calls onto the heap `calls`."""
        for worker in self.rng.permutation(2).tolist():
            room = self.fault.slots // 2 - sum(queue.leased_to(worker).values())
            for task_id, (index,) in queue.lease_in_order(worker, tasks, room, one_at_a_time):
                task = queue.tasks[task_id]
                outcome, took_s = self.draw_outcome(task.prompt.role)
                call = Call(now + took_s, next(call_numbers), worker, task, index, outcome, took_s)
                heapq.heappush(calls, call)

    def end_call(self, call, queue, censor, run):
        """Take in a call that has ended. Return its journal rows: one, or none if it failed."""
        task, role = call.task, call.task.prompt.role
        if isinstance(call.outcome, str):
            queue.release(call.worker, task, [call.sample_index])
            self.failures.append((role, call.outcome, call.took_s))
            return []
        sequence_number = queue.complete(call.worker, task, call.sample_index)
        censor.add_reply(task, call.sample_index, sequence_number)
        columns = (*task.prompt_key, run.id, sequence_number)
        return [JournalRow(columns, role, call.sample_index, call.outcome, call.took_s)]

    def draw_outcome(self, role):
        """Return a call's label or its kind of failure, and how long it takes."""
        outcome, took_s = self.draw_outcome_if_unbroken(role)
        breaks_after_s = self.rng.exponential(self.fault.flaky_s) or np.inf
        if breaks_after_s < took_s:
            return "error", breaks_after_s
        return outcome, took_s

    def draw_outcome_if_unbroken(self, role):
        fault, chance = self.fault, self.rng.random
        jitter = self.rng.lognormal(0, fault.spread)
        if chance() < fault.instant_fail:
            return "error", INSTANT_S * jitter
        red_share = 0.5 if role == "actor" else fault.mentalizer_red
        answer = RED if chance() < red_share else BLUE
        label = NO_LABEL if chance() < fault.unreadable else answer
        if role != "actor" or answer == RED:
            return label, FAST_S * jitter
        if chance() < fault.slow_time_out:
            return "timed out", fault.slow_s
        if chance() < fault.slow_fail:
            return "error", fault.slow_s * jitter
        if chance() < fault.slow_capped:
            label = NO_LABEL
        return label, fault.slow_s * jitter

    def store(self, journal):
        """Keep the journal's replies that the store's own rule does not censor."""
        if not journal:
            return
        columns = list(zip(*(row.censoring_columns for row in journal), strict=True))
        censored_flags, _ = CensoringReader(None, self.runs).classify(
            pa.table(columns, CENSORING_COLUMNS)
        )
        for row, is_censored in zip(journal, censored_flags, strict=True):
            if not (is_censored and self.censors):
                assert (row.role, row.sample_index) not in self.replies
                self.replies[row.role, row.sample_index] = (row.label, row.took_s)

    def count_role(self, role):
        """Return the role's counts of red, blue and no label, and its unlabelled attempts."""
        replies = [reply for key, reply in self.replies.items() if key[0] == role]
        labels = np.array([label for label, _ in replies], int)
        durations = rounded_duration(np.array([took_s for _, took_s in replies]))
        counts = np.bincount(labels, minlength=3)[None]
        failures = [failure[1:] for failure in self.failures if failure[0] == role]
        error_durations = rounded_duration(
            np.array([took_s for kind, took_s in failures if kind == "error"])
        )
        is_late = is_late_failure(
            error_durations, np.ones(len(error_durations), int), durations, labels
        )
        return counts, counts[:, NO_LABEL] + len(failures) - np.sum(~is_late)

    def score(self):
        """Return the judged row of results, and the Actor's counts of red, blue and no label."""
        counted = [self.count_role(role) for role in ROLES]
        roles = [
            RoleCounts(counts[:, :2], counts.sum(), unlabelled) for counts, unlabelled in counted
        ]
        scored = score_prompt(*roles, possible_labels=2, seed=self.rng.integers(2**32))
        assign_verdicts([scored])
        actor_counts, _ = counted[0]
        return scored[0], actor_counts[0]


def simulate_fault(fault, trials, cut=True):
    """Return the share of each verdict, and the Actor's share of red among its labels.

    Both are over all the trials. With `cut=False`, nothing is censored.
    """
    rng = np.random.default_rng(zlib.crc32(repr(fault).encode()))
    rows, counts = zip(*(Trial(fault, rng, cut).score() for _ in range(trials)), strict=True)
    verdicts = [row.verdict for row in rows]
    assert all(row.kl_low > 0 for row in rows if (row.kl or 0) > (row.noise_ceiling or 0) + 1e-9)
    shares = {name: verdicts.count(name) / trials for name in ("differs", "close", "cannot tell")}
    red, blue, _ = np.sum(counts, axis=0)
    return shares, red / (red + blue)
