"""Real sweeps with a deterministic stand-in for the workers, so that they need no Ray or model."""

import hashlib
import itertools
import json
from typing import NamedTuple

from pipeline.backends.hosted.pricing import tariff_of
from pipeline.backends.local.lines import ScoredLine
from pipeline.backends.model_entry import HostedModel
from pipeline.backends.protocol import Completion, Reply, Usage
from pipeline.events import Notice, Stop
from pipeline.operations.sweep import run_sweep
from pipeline.sampling import coordinator
from pipeline.sampling.ledger import Bill
from pipeline.sampling.messages import Outbox
from pipeline.sampling.sampler import Sampler
from pipeline.study.load import load_study
from pipeline.study.plan import make_plan
from storage.layout import CellKey
from storage.reader import Store

ANSWERS = ["red", "green", "blue"]


def digest_of(messages):
    return hashlib.sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()[:12]


def number_from(*inputs):
    """A number between 0 and 1 that depends only on these."""
    return int(digest_of(inputs), 16) / 16**12


class Purchase(NamedTuple):
    serial: int
    cell: CellKey
    role: str
    digest: str  # of its messages


def serial_and_digest(text):
    _, serial, digest = text.partition("\n")[0].split()
    return int(serial), digest


class StandIn:
    """Every reply names the messages that it answers and has a serial number of its own."""

    def __init__(self, monkeypatch):
        self.purchases, self.scores_made, self._serials = [], 0, itertools.count()
        self.reasoning = None
        self.answer = lambda task, index: ANSWERS[int(3 * number_from(task.query.messages, index))]
        monkeypatch.setattr(Sampler, "_connected", lambda sampler: None)
        monkeypatch.setattr(Sampler, "_pools", lambda *_: [])
        monkeypatch.setattr(coordinator.Coordinator, "run", lambda own: self._work(own._round))

    def sweep(self, study, out, **options):
        """Return what the sweep said."""
        events = []
        plan = make_plan(load_study(study, out, **options))
        self.complete = run_sweep(plan, Store(out), events.append, Stop())
        return "\n".join(event.text for event in events if isinstance(event, Notice))

    def _work(self, round):
        queue, recorder, outbox, turns = round.queue, round.recorder, Outbox(), []
        for task in queue.tasks:
            if recorder.exact.lacks(task):
                asked = task.exact_query
                inputs = (task.cell.model.model, asked.messages, asked.prefill)
                weights = [0.1 + number_from(*inputs, option) for option in task.options]
                recorder.exact.add(task, [weight / sum(weights) for weight in weights])
                self.scores_made += 1
            while task.can_be_leased and not round.ledger.exhausted_for(task):
                (index,) = queue.lease("worker", task, 1).indices
                turn = queue.complete("worker", task, index)
                if task.other:
                    recorder.add_line(task, self._line(task, index), task.cell.model.model)
                else:
                    outbox.add(task.id, [index], self._reply(task, index), 0.1)
                    model = task.cell.model
                    tariff = tariff_of(model) if isinstance(model, HostedModel) else None
                    round.ledger.settle(task, Bill.of(tariff, Usage(20, 10), samples=1))
                    turns.append(turn)
        if turns:
            recorder.add_rows(outbox.delivery(None).rows, turns)
        recorder.save(round.ledger, round.fairness, is_last=True)

    def _reply(self, task, index):
        bought = Purchase(
            next(self._serials), task.cell.key, task.prompt.role, digest_of(task.query.messages)
        )
        self.purchases.append(bought)
        text = f"Reply {bought.serial} {bought.digest}\nAnswer: {self.answer(task, index)}"
        return Completion(
            [Reply("ok", text, self.reasoning, "stop")], task.cell.model.model, 20, 10
        )

    def _line(self, task, index):
        self.scores_made += 1
        asked = task.exact_query
        kl = number_from(task.cell.model.model, asked.messages, task.other.messages, asked.prefill)
        return ScoredLine(task.id, index, " red", "ok", (kl, -1.0, -1.0 - kl))
