"""Filling batches from the work queue, as far as the budget and each provider's quota allow.

No request is batched until an ordinary call of its kind (the same model and variant) has passed as
a check. A batch has one model and one set of headers.

A task is the work that one prompt lacks, and its samples are numbered by index. Each line of a
batch asks for one sample. A draft is a batch that is being filled, and it "leases" its indices from
the queue. A model's quota is its room in the provider's batch queue.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import partial

from pipeline.backends.failure import BAD_REQUEST, Failure, FailureKind
from pipeline.sampling.batch.checks import RequestChecker, RequestKind, request_kind
from pipeline.sampling.batch.draft import BatchDraft, create_batch, worst_line_usd
from pipeline.sampling.batch.quota import BatchQuota
from pipeline.sampling.ledger import Ledger
from pipeline.sampling.live_round import explain_judge_refusal
from pipeline.sampling.queue import Task, TaskKind, TaskPriorityQueue, WorkQueue, largest_even_order
from pipeline.sampling.state import SweepState
from pipeline.text import usd
from storage.catalog import Price
from storage.runs import RunRecord, total_spend

# After this many failed checks of one kind of request, the fault is the kind's and not a prompt's.
_MOST_FAILED_CHECKS = 3


class BatchSubmitter:
    """Turns waiting tasks into batches at their providers."""

    def __init__(
        self, state: SweepState, runs: list[RunRecord], quotas: Mapping[str, BatchQuota]
    ) -> None:
        """`runs` are the store's other run records. Each new batch's record is appended to them."""
        self._state = state
        self._recorder = state.recorder
        self._runs = runs
        self._quotas = quotas
        self._checker = RequestChecker(state)
        self._failed_checks: Counter[RequestKind] = Counter()

    def submit(self, queue: WorkQueue, budget_share: float) -> bool:
        """Submit what can be submitted now, with this share of the unspent budget.

        Return whether work is waiting for a provider that may take more after a pause.
        """
        for quota in self._quotas.values():
            quota.resume_if_due()
        tasks = [task for task in queue.tasks if task.waiting]
        self._check_requests(queue, tasks)
        groups = self._group_by_batch(tasks)
        worst_costs = [self._worst_cost_usd(group) for group in groups]
        available_usd = budget_share * self._unspent_usd()
        # The money is split in proportion to cost, so that all the groups fill evenly.
        for group, cost in zip(groups, worst_costs, strict=True):
            # A group that costs nothing has no limit.
            group_usd = available_usd * cost / sum(worst_costs) if cost else math.inf
            self._submit_group(queue, group, group_usd)
        # A group's part may be too small for one sample, where the whole budget is not. So if no
        # batch is open at all, and no live work needs a share, one group may use all that is left.
        if budget_share == 1:
            for group in groups:
                if not any(quota.open_batches for quota in self._quotas.values()):
                    self._submit_group(queue, group, math.inf)
        return any(task.can_be_leased and self._quota_for(task).is_paused for task in tasks)

    def _check_requests(self, queue: WorkQueue, tasks: list[Task]) -> None:
        """Make checks until every kind of request has passed, is given up, or cannot be paid for.

        This also marks as `stopped` the tasks whose prompt or model has been given up.
        """
        state = self._state
        while not state.stop.requested:
            for task in tasks:
                quota = self._quota_for(task)
                is_refused = task.prompt_key in quota.refused_prompts
                if is_refused and not task.stopped:
                    self._recorder.add_refused_judgement(task)
                task.stopped = quota.is_stopped or is_refused
            tasks_to_check = self._checker.tasks_to_check(tasks)
            if not tasks_to_check:
                return
            budget_usd = state.budget_usd - total_spend(self._runs, self._recorder.catalog).charged
            ledger = Ledger(queue, self._recorder.attempts, state.plan.prices, budget_usd)
            checks = self._checker.check(tasks_to_check, queue, ledger, self._unspent_usd())
            if not checks:
                return
            for check in checks:
                if check.completion is None:
                    self._handle_failed_check(check.task, check.last_failure, tasks)

    def _handle_failed_check(self, task: Task, failure: Failure, all_tasks: list[Task]) -> None:
        """Stop the checked prompt, all prompts of its kind, or its model, or else let it try again."""
        quota = self._quota_for(task)
        if task.kind is TaskKind.JUDGE:
            failure = explain_judge_refusal(failure)
        kind = request_kind(task)
        self._failed_checks[kind] += 1
        keeps_failing = self._failed_checks[kind] >= _MOST_FAILED_CHECKS
        if failure.kind is FailureKind.NOT_APPLIED or (
            failure.kind in BAD_REQUEST and keeps_failing
        ):
            for other_task in all_tasks:
                if request_kind(other_task) == kind:
                    quota.stop_prompt(other_task.prompt_key, failure)
        elif failure.kind in BAD_REQUEST:
            quota.stop_prompt(task.prompt_key, failure)
        elif failure.kind is FailureKind.MODEL_STOPPED or keeps_failing:
            quota.stop(str(failure))

    def _group_by_batch(self, tasks: list[Task]) -> list[list[Task]]:
        """Return the waiting tasks whose check has passed, in groups that can share a batch."""
        groups: dict[tuple[str, object], list[Task]] = defaultdict(list)
        for task in tasks:
            check = self._checker.passed.get(request_kind(task))
            if task.can_be_leased and check is not None:
                groups[task.cell.key.model, check.headers].append(task)
        return list(groups.values())

    def _submit_group(self, queue: WorkQueue, group: list[Task], available_usd: float) -> None:
        """Submit batches of these tasks until they, the money or the provider's room run out."""
        quota = self._quota_for(group[0])  # a group has one model
        tasks = TaskPriorityQueue(group)
        while any(tasks.waiting_tasks()) and not self._state.stop.requested:
            draft = BatchDraft(
                price=self._batch_price(quota.model.name),
                free_lines=quota.most_lines,
                free_tokens=quota.free_tokens(),
                free_usd=min(available_usd, self._unspent_usd()),
            )
            add_to_draft = partial(self._add_to_draft, draft)
            if not queue.lease_in_order(draft, tasks, draft.free_lines, add_to_draft):
                self._explain_why_nothing_fits(quota, draft, next(tasks.waiting_tasks()))
                return
            available_usd -= self._submit_draft(queue, draft, quota)

    def _add_to_draft(self, draft: BatchDraft, task: Task, free_lines: int) -> tuple[int, int]:
        """Add a few of the task's samples. Return how many, and the lines of room that they use."""
        request = draft.requests.get(task)
        if request is None:
            request = self._checker.passed[request_kind(task)].request_for(task)
        # Prompts take turns, so that a batch that expires leaves them with even counts.
        wanted = min(len(task.next_indices), max(1, largest_even_order(task)))
        count = draft.add(task, request, wanted)
        if count == 0:
            return 0, free_lines  # the draft is full, so no other task is tried
        return count, count

    def _submit_draft(self, queue: WorkQueue, draft: BatchDraft, quota: BatchQuota) -> float:
        """Create a batch from a draft. Return the USD that it reserves, which is 0 if it is refused."""
        self._record_requests(draft, quota)
        try:
            run = create_batch(draft, quota.batch_endpoint, self._recorder.writer)
        except Failure as failure:
            queue.release_all(draft)
            self._handle_refused_batch(quota, draft, failure)
            return 0.0
        assert run.batch is not None
        queue.hand_over_to_batch(draft)
        self._runs.append(run)

        if run.batch.id is None:
            quota.pause()  # the provider is in trouble, so do not risk a second batch in doubt
            message = f"got no answer on submitting a batch of {run.batch.lines:,}"
        else:
            message = f"submitted a batch of {run.batch.lines:,}"
        reserved_usd = run.spend[quota.model.name].reserved_usd
        if reserved_usd:
            message += f", reserving {usd(reserved_usd)}"
        quota.notify(message)
        return reserved_usd

    def _record_requests(self, draft: BatchDraft, quota: BatchQuota) -> None:
        """Save in the catalog how the draft's samples are asked for, before any is drawn."""
        for task, request in draft.requests.items():
            self._recorder.record_request(task, request.body)
        for cell in {task.cell.key: task.cell for task in draft.requests}.values():
            self._recorder.record_default_sampling(cell, quota.batch_endpoint.endpoint)
        self._recorder.save_catalog_if_changed()

    def _explain_why_nothing_fits(self, quota: BatchQuota, draft: BatchDraft, task: Task) -> None:
        """Say why a waiting task did not fit an empty draft. Stop its model if it never will."""
        if quota.is_stopped or quota.is_paused:
            return
        line_usd = worst_line_usd(task, draft.price)
        lacks_money = draft.free_usd < line_usd
        if quota.open_batches and lacks_money:
            quota.notify_once(
                "budget",
                "the budget has no room for more batches until these end, as a sample may cost "
                f"{usd(line_usd)}. To go faster, raise it or lower `max_tokens`.",
            )
        elif quota.open_batches:
            quota.notify_once("queue", "its batch queue is full, so the rest follows as these end.")
        elif not lacks_money:
            quota.stop("one prompt is more than its batch queue takes; raise `batch_queue_tokens`")

    def _handle_refused_batch(self, quota: BatchQuota, draft: BatchDraft, failure: Failure) -> None:
        """Stop the model, make its batches smaller, or pause it, as the refusal calls for."""
        first_task, _ = draft.orders[0]  # the error log is by cell, so any one cell will do
        self._recorder.attempts.log_error(first_task.cell.key, failure)
        if failure.status in (404, 405):
            quota.stop("its server has no batch API for it; give it `batch: false`")
        elif failure.status == 413 and draft.lines > 1:  # its file is too large
            quota.most_lines = draft.lines // 2
        elif failure.kind is FailureKind.THROTTLED and failure.wait_s is not None:
            # A limit that names a wait is on the rate of calls, and not on the queue.
            quota.pause(failure.wait_s)
            quota.record_failure(str(failure))
        elif failure.kind is FailureKind.THROTTLED:
            quota.record_queue_full(draft.tokens, draft.lines, failure.message)
        elif failure.kind in (FailureKind.MODEL_STOPPED, *BAD_REQUEST):
            quota.stop(f"a batch was refused: {failure}")
        else:
            quota.notify_once("create", f"cannot make a batch ({failure}). Trying again.")
            quota.pause()
            quota.record_failure(str(failure))

    def _worst_cost_usd(self, group: list[Task]) -> float:
        """Return the most that all the waiting samples of one model's tasks can cost in batches."""
        price = self._batch_price(group[0].cell.key.model)
        return sum(task.waiting * worst_line_usd(task, price) for task in group)

    def _batch_price(self, model: str) -> Price | None:
        price = self._state.plan.prices.get(model)
        return price.in_a_batch() if price else None

    def _quota_for(self, task: Task) -> BatchQuota:
        return self._quotas[task.cell.key.model]

    def _unspent_usd(self) -> float:
        spend = total_spend([*self._runs, self._recorder.run], self._recorder.catalog)
        return self._state.budget_usd - spend.charged
