"""Filling batches from the queue, as far as the budget and each provider's queue allow."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

from pipeline.backends.failure import BAD_REQUEST, Failure, Kind
from pipeline.events import Stop
from pipeline.sampling.batch.checker import Checker
from pipeline.sampling.batch.checks import RequestKind, kind_of
from pipeline.sampling.batch.draft import Draft, submit
from pipeline.sampling.batch.standing import Standing
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.queue import Rota, Task, WorkQueue
from pipeline.sampling.recorder import Recorder
from pipeline.study.spec import Study
from pipeline.text import usd
from storage.runs import RunRecord
from storage.spend import total_spend

_MOST_FAILED_CHECKS = 3  # of one kind, before that is taken for the kind's fault and not a prompt's


class Submitter:
    def __init__(
        self,
        study: Study,
        recorder: Recorder,
        runs: list[RunRecord],
        standings: Mapping[str, Standing],
        stop: Stop,
    ) -> None:
        """`runs` are the store's others, which each new batch joins."""
        self._recorder = recorder
        self._runs = runs
        self._standings = standings
        self._stop = stop
        self._prices = study.prices()
        self._budget = math.inf if study.budget_usd is None else study.budget_usd
        self._checker = Checker(recorder, {n: own.provider for n, own in standings.items()}, stop)
        self._failed_checks: Counter[RequestKind] = Counter()

    def submit(self, queue: WorkQueue, share: float) -> bool:
        """With this share of the unspent budget. True if a provider may take more after a rest."""
        tasks = [task for task in queue.tasks if task.waiting]
        self._check(queue, tasks)
        groups: dict[tuple[str, object], list[Task]] = defaultdict(list)
        for task in tasks:
            if task.can_be_leased and (check := self._checker.passed.get(kind_of(task))):
                groups[task.cell.key.model, check.headers].append(task)  # a batch has one set
        costs = {}
        for group, own in groups.items():
            draft = self._draft(self._standings[group[0]], 0)
            costs[group] = sum(task.waiting * draft.worst(task) for task in own)
        money = share * self._unspent()
        for group, own in groups.items():  # in proportion, so that all fill evenly
            part = money * costs[group] / sum(costs.values()) if costs[group] else math.inf
            self._submit_group(queue, Rota(own), self._standings[group[0]], part)
        # A part may be too small for one sample, where the whole is not.
        for (model, _), own in groups.items() if share == 1 else ():
            if not any(standing.batches for standing in self._standings.values()):
                self._submit_group(queue, Rota(own), self._standings[model], math.inf)
        return any(task.can_be_leased and self._standing_of(task).is_resting for task in tasks)

    def _check(self, queue: WorkQueue, tasks: list[Task]) -> None:
        while not self._stop.requested:
            for task in tasks:
                standing = self._standing_of(task)
                task.stopped = standing.is_stopped or task.asked in standing.refused
            if not (unchecked := self._checker.unchecked(tasks)):
                return
            left = self._budget - total_spend(self._runs, self._recorder.catalog).charged
            ledger = Ledger(queue, self._recorder.run.spend, self._prices, left)
            if not (checks := self._checker.check(unchecked, queue, ledger, self._unspent())):
                return
            for check in (check for check in checks if check.completion is None):
                self._check_failed(check.task, check.failures[-1][0], tasks)

    def _check_failed(self, task: Task, failure: Failure, tasks: list[Task]) -> None:
        standing, kind = self._standing_of(task), kind_of(task)
        self._failed_checks[kind] += 1
        is_last = self._failed_checks[kind] >= _MOST_FAILED_CHECKS
        is_last |= failure.kind is Kind.NOT_APPLIED
        if failure.kind in (*BAD_REQUEST, Kind.NOT_APPLIED):
            for other in [one for one in tasks if kind_of(one) == kind] if is_last else [task]:
                standing.refuse(other.asked, failure)
        elif is_last or failure.kind is Kind.MODEL_STOPPED:
            standing.halt(str(failure))

    def _submit_group(self, queue: WorkQueue, rota: Rota, standing: Standing, money: float) -> None:
        while any(rota.waiting()) and not self._stop.requested:
            draft = self._draft(standing, min(money, self._unspent()))
            if not queue.deal(draft, rota, draft.lines, partial(self._fill, draft)):
                self._explain_waiting(standing, draft, next(rota.waiting()))
                return
            self._record_sent(draft, standing)
            try:
                run = submit(draft, standing.provider, self._recorder.writer)
            except Failure as failure:
                queue.lose(draft)
                self._not_created(standing, draft, failure)
                continue
            assert run.batch is not None
            queue.hand_over(draft)
            self._runs.append(run)
            money -= (reserved := run.spend[standing.model.name].reserved_usd)
            if run.batch.id is None:  # the provider is in trouble, so one in doubt is enough
                standing.rest()
            done = "submitted" if run.batch.id else "got no answer on submitting"
            standing.say(
                f"{done} a batch of {run.batch.lines:,}"
                + f", reserving {usd(reserved)}" * bool(reserved)
            )

    def _draft(self, standing: Standing, money: float) -> Draft:
        price = self._prices.get(standing.model.name)
        return Draft(standing.lines, standing.room(), money, price and price.in_a_batch())

    def _fill(self, draft: Draft, task: Task, room: int) -> tuple[int, int]:
        # Prompts take turns, so that a batch that is cut short leaves them even.
        run = task.next_run
        request = draft.requests.get(task) or self._checker.passed[kind_of(task)].request_for(task)
        count = draft.take(task, request, min(len(run), max(1, run.start // (50 * run.step))))
        return count, count or room

    def _record_sent(self, draft: Draft, standing: Standing) -> None:
        for task, request in draft.requests.items():
            self._recorder.record_sent(task, request.body)
            self._recorder.record_distribution(task, standing.provider.endpoint)
        self._recorder.save_catalog()

    def _explain_waiting(self, standing: Standing, draft: Draft, task: Task) -> None:
        lacks_money = draft.usd < draft.worst(task)
        if standing.is_stopped or standing.is_resting:
            return
        if standing.batches and lacks_money:
            standing.say_once(
                "budget",
                "the budget has no room for more batches until these end, as a sample may cost "
                f"{usd(draft.worst(task))}. To go faster, raise it or lower `max_tokens`.",
            )
        elif standing.batches:
            standing.say_once("queue", "its batch queue is full, so the rest follows as these end.")
        elif not lacks_money:
            standing.halt(
                "one prompt is more than its batch queue takes; raise `batch_queue_tokens`"
            )

    def _not_created(self, standing: Standing, draft: Draft, failure: Failure) -> None:
        self._recorder.log_error(draft.orders[0][0], failure)
        if failure.status in (404, 405):
            standing.halt("its server has no batch API for it; give it `batch: false`")
        elif failure.status == 413 and draft.filled_lines > 1:
            standing.lines = draft.filled_lines // 2
        elif failure.kind is Kind.THROTTLED and failure.wait_s is not None:  # a rate, not the queue
            standing.rest(failure.wait_s)
            standing.failed(str(failure))
        elif failure.kind is Kind.THROTTLED:
            standing.found_full(draft.filled_tokens, draft.filled_lines, failure.message)
        elif failure.kind in (Kind.MODEL_STOPPED, *BAD_REQUEST):
            standing.halt(f"a batch was refused: {failure}")
        else:
            standing.say_once("create", f"cannot make a batch ({failure}). Trying again.")
            standing.rest()
            standing.failed(str(failure))

    def _standing_of(self, task: Task) -> Standing:
        return self._standings[task.cell.key.model]

    def _unspent(self) -> float:
        runs = [*self._runs, self._recorder.run]
        return self._budget - total_spend(runs, self._recorder.catalog).charged
