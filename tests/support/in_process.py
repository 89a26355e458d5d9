"""Real sweeps with a deterministic stand-in for the workers, so that they need no Ray or model."""

import hashlib
import itertools
import json
from typing import NamedTuple

from pipeline.backends.failure import Failure
from pipeline.backends.hosted.pricing import pricing_of
from pipeline.backends.local.likelihood import ScoredCompletion
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Completion, Reply, Usage
from pipeline.events import Notice, Stop
from pipeline.operations.sweep import run_sweep
from pipeline.sampling.attempts import Attempt, Bill
from pipeline.sampling.coordinator import Coordinator
from pipeline.sampling.live import LiveExecutor
from pipeline.sampling.messages import Outbox
from pipeline.sampling.queue import TaskKind
from pipeline.study.file.load import LoadOptions, load_study
from pipeline.study.plan.planner import make_plan
from storage.layout import CellKey
from storage.reader import Store

ANSWERS = ["red", "green", "blue"]
INPUT_TOKENS, OUTPUT_TOKENS = 20, 10
_WORKER = "the stand-in"


def digest_of(messages):
    """Return a short hash of any JSON value."""
    return hashlib.sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()[:12]


def number_from(*inputs):
    """Return a number between 0 and 1 that depends only on the inputs."""
    return int(digest_of(inputs), 16) / 16**12


class Purchase(NamedTuple):
    """One sample that a sweep asked the stand-in for."""

    serial: int
    cell: CellKey
    role: str
    digest: str  # of its messages


def serial_and_digest(text):
    """Return the serial number and the digest of messages that a stand-in's reply begins with."""
    _, serial, digest = text.partition("\n")[0].split()
    return int(serial), digest


def _order_of_work(task):
    """Put judges' calls in the order of their indices, as the real queue does."""
    return task.next_indices.start if task.kind is TaskKind.JUDGE and task.waiting else 0


class StandIn:
    """Replaces all workers. Each reply has a serial number, and names the messages that it answers.

    A test may set `answer`, a function of a task and an index, and `reasoning`. It may also set
    `text`, a function like `answer` that gives a whole reply, and `judge`, a function of a judge's
    prompt that gives its reply or a Failure. `judge_calls` has the task of each call to a judge.
    """

    def __init__(self, monkeypatch):
        self.purchases = []
        self.scores_made = 0
        self.reasoning = None
        self.answer = lambda task, index: ANSWERS[int(3 * number_from(task.query.messages, index))]
        self.text = None
        self.judge = lambda prompt: "Answer: yes" if "red" in prompt else "Answer: no"
        self.judge_calls = []
        self._serials = itertools.count()
        monkeypatch.setattr(LiveExecutor, "_make_pools", lambda *_: [])
        monkeypatch.setattr(Coordinator, "run", lambda coordinator: self._work(coordinator._round))

    def sweep(self, study, out, **options):
        """Sweep the study into `out`, and return what the sweep said."""
        events = []
        plan = make_plan(load_study(study, out, LoadOptions(**options)))
        self.complete = run_sweep(plan, Store(out), events.append, Stop())
        return "\n".join(event.text for event in events if isinstance(event, Notice))

    def _work(self, live_round):
        """Do all of a round's work that the budget allows, one task after another, and save it."""
        queue, ledger, outbox = live_round.queue, live_round.ledger, Outbox()
        for task in sorted(queue.tasks, key=_order_of_work):
            model = task.cell.model
            while task.can_be_leased and not ledger.is_exhausted_for(task):
                (index,) = queue.lease(_WORKER, task, 1).indices
                if task.kind is TaskKind.SCORE_OPTIONS:
                    scores = self.option_probabilities(task)
                    if isinstance(scores, Failure):
                        queue.release(_WORKER, task, [index])
                        task.stopped = True
                    else:
                        outbox.add_option_scores(task.id, scores)
                elif task.kind is TaskKind.SCORE_COMPLETIONS:
                    outbox.add_scored_completion(self._scored_completion(task, index), model.model)
                else:
                    is_for_a_judge = task.kind is TaskKind.JUDGE
                    result = self._judgement(task) if is_for_a_judge else self._reply(task, index)
                    if isinstance(result, Failure):
                        queue.release(_WORKER, task, [index])
                        live_round.stop_after_failure(task, result)
                        continue
                    outbox.add(task.id, [index], result, took_s=0.1)
                    pricing = pricing_of(model) if isinstance(model, HostedModel) else None
                    bill = Bill.for_call(pricing, Usage(INPUT_TOKENS, OUTPUT_TOKENS), samples=1)
                    ledger.settle(task, Attempt(bill))
        live_round.take_delivery(_WORKER, outbox.delivery())
        live_round.recorder.save_all(ledger, live_round.censor, is_last=True)

    def _reply(self, task, index):
        digest = digest_of(task.query.messages)
        purchase = Purchase(next(self._serials), task.cell.key, task.prompt.role, digest)
        self.purchases.append(purchase)
        text = f"Reply {purchase.serial} {digest}\nAnswer: {self.answer(task, index)}"
        if self.text is not None:
            text = self.text(task, index)
        reply = text if isinstance(text, Reply) else Reply("ok", text, self.reasoning, "stop")
        return Completion([reply], task.cell.model.model, INPUT_TOKENS, OUTPUT_TOKENS)

    def _judgement(self, task):
        self.judge_calls.append(task)
        text = self.judge(task.query.text)
        if isinstance(text, Failure):
            return text
        reply = Reply("ok", text, None, "stop")
        return Completion([reply], task.cell.model.model, INPUT_TOKENS, OUTPUT_TOKENS)

    def option_probabilities(self, task):
        """Return a task's scores. A test may replace this, and may then return a Failure."""
        self.scores_made += 1
        query = task.exact_query
        inputs = (task.cell.model.model, query.messages, query.prefill)
        if query.reply_start is not None:
            inputs += (query.reply_start,)
        weights = [0.1 + number_from(*inputs, option) for option in task.options]
        return [weight / sum(weights) for weight in weights]

    def _scored_completion(self, task, index):
        self.scores_made += 1
        query = task.exact_query
        mentalizer_messages = task.mentalizer_prompt.messages
        kl = number_from(task.cell.model.model, query.messages, mentalizer_messages, query.prefill)
        return ScoredCompletion(task.id, index, " red", "ok", (kl, -1.0, -1.0 - kl))
