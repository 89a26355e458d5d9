"""Making the checks within the budget, and storing what they give."""

from collections.abc import Iterable, Mapping

from pipeline.backends.failure import MAYBE_BILLED, Kind
from pipeline.events import Stop
from pipeline.sampling.batch.checks import Check, RequestKind, kind_of, make_calls
from pipeline.sampling.batch.provider import Provider, run_until
from pipeline.sampling.ledger import Bill, Ledger
from pipeline.sampling.messages import Outbox, redacted
from pipeline.sampling.queue import Task, WorkQueue
from pipeline.sampling.recorder import Recorder

_HOLDER = "the checks"


class Checker:
    def __init__(self, recorder: Recorder, providers: Mapping[str, Provider], stop: Stop) -> None:
        self._recorder, self._providers, self._stop = recorder, providers, stop
        self.passed: dict[RequestKind, Check] = {}

    def check(
        self, tasks: list[Task], queue: WorkQueue, ledger: Ledger, left: float
    ) -> list[Check]:
        """One call for each, as far as the money that is `left` allows."""
        checks = []
        for task in tasks:
            if ledger.worst(task) > left:
                continue
            left -= ledger.worst(task)
            (index,) = queue.lease(_HOLDER, task, 1).indices
            endpoint = self._providers[task.cell.key.model].endpoint
            checks.append(Check(task, index, endpoint, task.query.max_tokens))
        if not checks:
            return []
        self._recorder.writer.check_lock()
        self._recorder.save_run(ledger)
        self._recorder.begin_round(queue.tasks)
        run_until(self._stop, make_calls(checks))
        # All are stored together, so that a kill cannot keep the quick ones alone.
        for check in checks:
            self._keep(check, queue, ledger)
        self._recorder.save_catalog()
        self._recorder.writer.journal()
        self._recorder.run.turns = queue.next_turn
        self._recorder.save_run(ledger)
        return checks

    def unchecked(self, tasks: Iterable[Task]) -> list[Task]:
        """The first waiting task of each kind that has not passed."""
        firsts: dict[RequestKind, Task] = {}
        for task in tasks:
            if task.can_be_leased and kind_of(task) not in self.passed:
                firsts.setdefault(kind_of(task), task)
        return list(firsts.values())

    def _keep(self, check: Check, queue: WorkQueue, ledger: Ledger) -> None:
        task, recorder, tariff = check.task, self._recorder, check.endpoint.tariff
        for failure, took_s in check.failures:
            recorder.log_error(task, failure)
            if failure.kind in (*MAYBE_BILLED, Kind.UNAVAILABLE):
                recorder.log_attempts(task, failure.kind, took_s, 1)
            if failure.tokens or failure.kind in MAYBE_BILLED:
                ledger.settle(task, Bill.of(tariff, failure.tokens, samples=0))
        for usage in check.template_usage:
            ledger.settle(task, Bill.of(tariff, usage, samples=0))
        if (completion := check.completion) is None:
            queue.release(_HOLDER, task, [check.position])
            return
        (outbox := Outbox()).add(task.id, [check.position], completion, check.took_s)
        rows = redacted(outbox.delivery(None).rows, check.endpoint.secrets)
        recorder.add_rows(rows, [queue.complete(_HOLDER, task, check.position)])
        ledger.settle(task, Bill.of(tariff, completion.billed, samples=1))
        check.endpoint.answered(task.query, completion.host or "")
        recorder.record_distribution(task, check.endpoint)
        self.passed[kind_of(task)] = check
