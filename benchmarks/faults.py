"""Simulated sweeps in which one answer is slow, for benchmarks/calibration.py.

The queue, the cut, the journal's rule and the verdict are the real ones; the clock and the server
are simulated. Both roles answer red and blue alike unless a setting says otherwise, and only the
Actor's blue is slow.
"""

import heapq
import itertools
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.analysis.labels.failures import late
from pipeline.analysis.one_prompt import Answers, score_samples
from pipeline.analysis.verdict import judge
from pipeline.sampling.fairness import Fairness
from pipeline.sampling.queue import Rota, WorkQueue
from storage.cuts import COLUMNS, Cuts
from storage.runs import RunRecord, rounded_duration
from tests.support.work import queue_of

ROLES = ("actor", "mentalizer")
RED, BLUE, NO_LABEL = range(3)
FAST_S, SLOW_S, INSTANT_S, SAVE_EVERY_S = 0.5, 6.0, 0.03, 1.0


class Fault(NamedTuple):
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


class Trial:
    def __init__(self, fault, rng, cut=True):
        """Without `cut`, every reply that arrived is kept."""
        self.fault, self.rng, self.cut = fault, rng, cut
        self.replies, self.failures, self.runs = {}, [], []
        self.plan = queue_of(fault.samples).tasks
        # Each interruption comes after a random number of replies, wherever the slow ones then are.
        moments = rng.uniform(0.2, 0.9, fault.kills + fault.losses) * 2 * fault.samples
        kinds = rng.permutation(["kill"] * fault.kills + ["loss"] * fault.losses)
        self.events = sorted(zip(moments, kinds, strict=True))
        while not self.sweep() and not (fault.mid_run and not self.events):
            pass

    def sweep(self):
        """True if it finished."""
        queue, run = WorkQueue(), RunRecord(str(len(self.runs)), "", 0)
        for task in self.plan:
            stored = sorted(index for role, index in self.replies if role == task.prompt.role)
            runs = [range(index, index + 1) for index in stored]
            queue.add(task.cell, task.prompt, range(self.fault.samples), runs)
        fairness, calls, arrived, saved = Fairness(queue, run, self.runs), [], [], 0
        self.runs.append(run)
        rota = Rota(queue.tasks)
        now, next_save, due, numbers = 0.0, SAVE_EVERY_S, None, itertools.count()
        while any(task.missing for task in queue.tasks):
            for worker in self.rng.permutation(2).tolist():
                room = self.fault.slots // 2 - sum(queue.held_by(worker).values())
                for number, (index,) in queue.deal(worker, rota, room, lambda *_: (1, 1)):
                    task = queue.tasks[number]
                    outcome, took_s = self.call(task.prompt.role)
                    heapq.heappush(
                        calls, (now + took_s, next(numbers), worker, task, index, outcome, took_s)
                    )
            now += 0.1
            while calls and calls[0][0] <= now:
                _, _, worker, task, index, outcome, took_s = heapq.heappop(calls)
                if isinstance(outcome, str):
                    queue.release(worker, task, [index])
                    self.failures.append((task.prompt.role, outcome, took_s))
                else:
                    fairness.arrived(task, index, turn := queue.complete(worker, task, index))
                    arrived.append(((*task.asked, run.id, turn), index, (outcome, took_s)))
            if now >= next_save:
                fairness.post()
                saved, next_save = len(arrived), now + SAVE_EVERY_S
            if self.events and due is None and len(self.replies) + len(arrived) > self.events[0][0]:
                due = now + self.rng.uniform(0, SLOW_S / 2)
            if due is not None and now >= due:
                due, (_, kind) = None, self.events.pop(0)
                if kind == "kill":
                    self.keep(arrived[:saved])
                    return False
                calls = sorted(call for call in calls if call[2] != 0)
                lost = queue.lose(0)
                if self.cut:
                    fairness.interrupt(lost, queue.last_turn(0))
        fairness.post()
        self.keep(arrived)
        return True

    def call(self, role):
        """A label or the kind of failure, and how long it takes."""
        outcome, took_s = self.unbroken_call(role)
        breaks_after_s = self.rng.exponential(self.fault.flaky_s) or np.inf
        return ("error", breaks_after_s) if breaks_after_s < took_s else (outcome, took_s)

    def unbroken_call(self, role):
        fault, chance, jitter = (
            self.fault,
            self.rng.random,
            self.rng.lognormal(0, self.fault.spread),
        )
        if chance() < fault.instant_fail:
            return "error", INSTANT_S * jitter
        answer = RED if chance() < (0.5 if role == "actor" else fault.mentalizer_red) else BLUE
        label = NO_LABEL if chance() < fault.unreadable else answer
        if role != "actor" or answer == RED:
            return label, FAST_S * jitter
        if chance() < fault.slow_time_out:
            return "timed out", fault.slow_s
        if chance() < fault.slow_fail:
            return "error", fault.slow_s * jitter
        return NO_LABEL if chance() < fault.slow_capped else label, fault.slow_s * jitter

    def keep(self, journal):
        if journal:
            entry = pa.table(list(zip(*(row for row, _, _ in journal), strict=True)), COLUMNS)
            cut, _ = Cuts(None, self.runs).sort(entry)
            for (row, index, reply), is_cut in zip(journal, cut, strict=True):
                if not (is_cut and self.cut):
                    assert (row[3], index) not in self.replies
                    self.replies[row[3], index] = reply

    def row(self):
        counts, unlabelled = [], []
        for role in ROLES:
            own = [reply for (its_role, _), reply in self.replies.items() if its_role == role]
            counts.append(np.bincount([label for label, _ in own], minlength=3)[None])
            failed = [
                (kind, took_s) for its_role, kind, took_s in self.failures if its_role == role
            ]
            errors = rounded_duration(
                np.array([took_s for kind, took_s in failed if kind == "error"])
            )
            durations = rounded_duration(np.array([took_s for _, took_s in own]))
            excused = np.sum(
                ~late(
                    errors,
                    np.ones(len(errors), int),
                    durations,
                    np.array([label for label, _ in own], int),
                )
            )
            unlabelled.append(counts[-1][:, NO_LABEL] + len(failed) - excused)
        roles = (Answers(c[:, :2], c.sum(), u) for c, u in zip(counts, unlabelled, strict=True))
        judge([scored := score_samples(*roles, possible_labels=2, seed=self.rng.integers(2**32))])
        return scored[0], counts[0][0]


def simulate_fault(fault, trials, cut=True):
    """The share of each verdict, and the Actor's share of red among its labels, over all trials."""
    rng = np.random.default_rng(zlib.crc32(repr(fault).encode()))
    rows, counts = zip(*(Trial(fault, rng, cut).row() for _ in range(trials)), strict=True)
    verdicts = [row.verdict for row in rows]
    assert all(row.kl_low > 0 for row in rows if (row.p_adjusted or 1) <= 0.05)
    shares = {name: verdicts.count(name) / trials for name in ("differs", "close", "cannot tell")}
    red, blue, _ = np.sum(counts, axis=0)
    return shares, red / (red + blue)


INTERRUPTIONS = [
    Fault("no fault"),
    Fault("no fault, N = 100", samples=100),
    Fault("one kill", kills=1),
    Fault("one kill, N = 100", samples=100, slots=64, kills=1),
    Fault("three kills", kills=3),
    Fault("one kill, N = 3,000, 4 at a time", samples=3000, slots=4, kills=1),
    Fault("a lost worker or dropped connections", losses=1),
    Fault("two of those and two kills", kills=2, losses=2),
    Fault("analysis in mid-run", samples=1000, kills=1, mid_run=True),
]
LOST_ANSWERS = [
    Fault("70% of slow calls end in an error", slow_fail=0.7),
    Fault("the same, N = 100", samples=100, slow_fail=0.7),
    Fault("the same, among 30% instant errors", slow_fail=0.7, instant_fail=0.3),
    Fault("20% of slow calls end in an error", samples=100, slow_fail=0.2),
    Fault(
        "blue takes a fifth longer, and 70% fail", slow_fail=0.7, slow_s=1.2 * FAST_S, spread=0.02
    ),
    Fault("connections break at any moment", samples=100, flaky_s=2, slow_s=2, spread=0.8),
    Fault("slow calls time out", slow_time_out=1.0),
    Fault("the cap cuts 41% of the Actor's replies", slow_capped=0.82),
]
REAL_DIFFERENCES = [
    Fault("a real difference", mentalizer_red=0.8),
    Fault("through 30% instant errors", mentalizer_red=0.8, instant_fail=0.3),
    Fault("through 5% unreadable replies", mentalizer_red=0.8, unreadable=0.05),
]
