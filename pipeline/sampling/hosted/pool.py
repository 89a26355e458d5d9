"""The driver's side of the hosted workers: where they run, and what work each is given.

One pool serves all the hosted models. Their tasks are split into rate-limit groups (the calls that
share an address, a key and a model), and each worker gets a share of each group's limits.
The driver "leases" a worker some of a task's sample indices, and sends it the task's request as a
"route". It "recalls" leased work that it no longer wants the worker to start.

The driver is the process that runs the sweep. A task is the work that one prompt lacks: samples, or
the probabilities of its options ("exact scores"). A "slot" is the right to have one call in flight.
To "censor" a reply is to set it aside and draw it again, because an earlier call was lost.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.backends.failure import Failure, FailureKind
from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.responses import RESPONSE_CACHE_PROBLEM
from pipeline.events import Problem, Speed
from pipeline.sampling.attempts import Attempt
from pipeline.sampling.cluster import (
    CPUS_PER_HOSTED_WORKER,
    MAX_HOSTED_WORKERS_PER_NODE,
    Cluster,
    Node,
    start_actor,
)
from pipeline.sampling.hosted.health import HealthMonitor, TaskHealth
from pipeline.sampling.hosted.messages import (
    HostedPollRequest,
    HostedPollResult,
    OptionsToScore,
    Route,
)
from pipeline.sampling.hosted.rate_limit_group import RateLimitGroup
from pipeline.sampling.hosted.response_cache import ResponseCacheDetector
from pipeline.sampling.hosted.slowdowns import SlowdownReporter
from pipeline.sampling.hosted.worker import HostedWorker
from pipeline.sampling.ledger import Allowance
from pipeline.sampling.live_round import LiveRound, WorkerHandle
from pipeline.sampling.queue import Order, Task, TaskKind, TaskPriorityQueue, largest_even_order
from pipeline.text import duration

_LOOK_FOR_NODES_EVERY_S = 2.0
# The API models are given up once this many more workers have died than remain, with no sample
# in between.
_MOST_LOSSES_IN_A_ROW = 10


class HostedPool:
    """The `WorkerPool` for API calls. That protocol describes its public methods."""

    silence_s = 20.0  # far longer than a worker goes on calling when it is not polled

    def __init__(self, live_round: LiveRound, cluster: Cluster, now: float) -> None:
        self.workers: list[WorkerHandle] = []
        self._round = live_round
        self._queue = live_round.queue
        self._cluster = cluster
        self._endpoints = endpoints = live_round.state.endpoints
        self._tasks = [task for task in self._queue.tasks if task.cell.key.model in endpoints]

        self._health = {
            task: TaskHealth(task, endpoints[task.cell.key.model])
            for task in self._tasks
            if task.kind.yields_replies
        }
        self._monitor = HealthMonitor(live_round, self._health.values())
        self._groups = _make_rate_limit_groups(self._health, now)
        self._group_by_model = {
            model.name: group for group in self._groups for model in group.models
        }
        self._scoring_tasks = TaskPriorityQueue(
            task for task in self._tasks if task.kind is TaskKind.SCORE_OPTIONS
        )
        self._last_scoring_task: Task | None = None

        runs = live_round.recorder.writer.store.runs()
        # These are the reply ids that `_stop_cached_model` saved in earlier sweeps.
        cached_ids = {reply_id for run in runs for reply_id in run.cached_ids}
        self._cache_detector = ResponseCacheDetector(cached_ids)
        self._slowdowns = SlowdownReporter(live_round.emit)
        # For each worker, the revision of each task's request that it was last sent.
        self._sent_revisions: dict[WorkerHandle, dict[Task, int]] = defaultdict(dict)
        # After a call is lost, the calls that these workers have queued would be censored, and so
        # be paid for in vain.
        self._workers_to_recall_from: set[WorkerHandle] = set()
        self._look_for_nodes_at = now
        self._last_had_a_worker_at = now
        self._reported_waiting = False
        self._losses_in_a_row = 0

    def has_work(self) -> bool:
        for worker in self.workers:
            for task in self._queue.leased_to(worker):
                # A reply is paid for, so it is awaited even if its task has been stopped.
                if task.kind.yields_replies or not task.stopped:
                    return True
        if any(self._scoring_tasks.waiting_tasks()):
            return True
        waiting = (task for group in self._groups for task in group.tasks.waiting_tasks())
        return not all(self._round.ledger.is_exhausted_for(task) for task in waiting)

    def count_in_flight(self) -> int:
        leased = self._queue.leased_counts()
        return sum(count for task, count in leased.items() if task in self._health)

    def estimate_speeds(self, now: float) -> dict[str, Speed]:
        return {}  # a hosted model's progress is counted in samples

    def count_undelivered(self) -> dict[str, int]:
        return {}  # each poll brings all the replies so far

    def manage_workers(self, now: float) -> None:
        """Every few seconds, start workers on the nodes that lack them, and report any slowness."""
        if now < self._look_for_nodes_at:
            return
        self._look_for_nodes_at = now + _LOOK_FOR_NODES_EVERY_S
        if not self.has_work():
            self.close()  # so that their nodes may go while local models run on
            return
        self._check_wait_for_a_node(now)
        for group in self._groups:
            self._slowdowns.check_silence(group, now)
            self._slowdowns.check_token_cap(group)
        workers_by_node = Counter(worker.node for worker in self.workers)
        for node in _nodes_for_workers(self._cluster.nodes()):
            wanted = min(MAX_HOSTED_WORKERS_PER_NODE, max(1, int(node.cpus) // 2))
            for _ in range(wanted - workers_by_node[node.id]):
                actor = start_actor(
                    HostedWorker,
                    num_cpus=min(CPUS_PER_HOSTED_WORKER, node.cpus),
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=True),
                )
                self.workers.append(WorkerHandle(actor, node.id))

    def make_requests(
        self, workers: Sequence[WorkerHandle], now: float, is_halted: bool
    ) -> list[HostedPollRequest]:
        allowance = self._round.ledger.allowance()
        calls_out = self._count_calls_by_group(self._queue.leased_counts())
        for group in self._groups:
            group.limiter.tokens_per_call = group.tokens.per_call(calls_out[group])
        requests = []
        for worker in workers:
            request = HostedPollRequest()
            if worker.has_reported:
                if not is_halted:
                    self._lease_scoring(worker, request)
                self._lease_samples(worker, request, allowance, now, is_halted)
                self._add_routes_and_recalls(worker, request)
            requests.append(request)
        self._slowdowns.check_budget(allowance, now)
        return requests

    def find_rejected_replies(self, result: HostedPollResult) -> set[tuple[int, int]]:
        """Return the task id and index of each reply that a gateway's cache may have replayed.

        Those are drawn again. This also stops a model once its replies prove to be cached.
        """
        rejected = set()
        for task_id, report in result.calls.items():
            task = self._queue.tasks[task_id]
            # A replay shows by its repeated id, unless the study says that ids are not unique.
            if not self._endpoints[task.cell.key.model].model.unique_ids:
                continue
            # The text only serves to notice a server that gives one id to different replies.
            for reply_id, text_hash, indices in report.reply_ids:
                if self._cache_detector.is_repeat(task, reply_id, text_hash):
                    rejected |= {(task_id, index) for index in indices}
            if self._cache_detector.is_cached(task) and not task.stopped:
                self._stop_cached_model(task)
        return rejected

    def handle_result(self, worker: WorkerHandle, result: HostedPollResult, now: float) -> None:
        for group_id, traffic in result.traffic.items():
            self._groups[group_id].observe(worker, traffic, now)
        for task_id, failure in result.scoring_failures.items():
            self._stop_scoring_cell(self._queue.tasks[task_id], failure)
        self._take_back_dropped_calls(worker, result)
        for task_id, report in result.calls.items():
            task = self._queue.tasks[task_id]
            self._round.ledger.settle(task, Attempt(report.bill))
            if task.kind.yields_replies:
                self._group_by_model[task.cell.key.model].tokens.observe(task, report.usage)
                self._monitor.handle_report(self._health[task], report, now)
            if report.bill.samples:
                self._losses_in_a_row = 0

    def handle_lost_worker(self, worker: WorkerHandle, reason: str) -> None:
        self._remove_worker(worker)
        self._workers_to_recall_from = set(self.workers)
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW + len(self.workers):
            problem = f"their workers keep dying ({reason})"
            self._round.stop_tasks(self._tasks, "the API models", problem)
        else:
            problem = f"An API worker was lost ({reason}); another takes its place."
            self._round.emit(Problem(problem))

    def close(self) -> None:
        while self.workers:
            self._remove_worker(self.workers[-1])

    def _remove_worker(self, worker: WorkerHandle) -> None:
        self.workers.remove(worker)
        self._sent_revisions.pop(worker, None)
        self._queue.release_all(worker)  # it holds nothing now, or a stopped scoring task
        ray.kill(worker.actor)
        for group in self._groups:
            group.remove_worker(worker)

    def _lease_scoring(self, worker: WorkerHandle, request: HostedPollRequest) -> None:
        """Give the worker a prompt's options to score, unless any worker is scoring one.

        These calls are not paced, so they go one prompt at a time, beside the sampling.
        """
        if self._last_scoring_task is not None and self._last_scoring_task.leased:
            return
        task = self._last_scoring_task = self._scoring_tasks.pop()
        if task is None:
            return
        model = task.cell.key.model
        query = task.exact_query
        # The worker adds the pre-fill itself, followed by each option in turn. `never_stream` means that
        # the reply is not streamed.
        api_request = self._endpoints[model].request(
            query._replace(prefill=""), max_tokens=1, never_stream=True
        )
        scoring = OptionsToScore(query.prefill, task.options)
        group = self._group_by_model[model]
        request.routes[task.id] = Route(group.id, revision=0, request=api_request, scoring=scoring)
        request.orders.append(self._queue.lease(worker, task, 1))

    def _lease_samples(
        self,
        worker: WorkerHandle,
        request: HostedPollRequest,
        allowance: Allowance,
        now: float,
        is_halted: bool,
    ) -> None:
        """Give the worker its share of each group's limits, and enough work to use it.

        When halted it gets no slots, which makes `_add_routes_and_recalls` recall its queued work.
        """
        running_workers = [handle for handle in self.workers if handle.has_reported]
        calls_held = self._count_calls_by_group(self._queue.leased_to(worker))
        for group in self._groups:
            share = group.grant_share(worker, running_workers, now)
            if is_halted:
                share = share._replace(slots=0)
            request.shares[group.id] = share
            more_calls = group.calls_wanted(worker, share) - sum(calls_held[group].values())
            request.orders += self._lease_calls(worker, group, more_calls, allowance, now)

    def _lease_calls(
        self,
        worker: WorkerHandle,
        group: RateLimitGroup,
        calls: int,
        allowance: Allowance,
        now: float,
    ) -> list[Order]:
        """Lease up to this many calls' worth of the group's samples, as health and budget allow."""

        def size_order(task: Task, calls_left: int) -> tuple[int, int]:
            """Return how many of the task's samples to lease, and how many calls that uses up."""
            health = self._health[task]
            samples_per_call = health.endpoint.max_count
            order_calls = max(1, min(calls_left, largest_even_order(task) // samples_per_call))
            count = allowance.take(task, self._monitor.samples_allowed(health, order_calls, now))
            if count:
                group.tokens.record_lease(task)
                return count, math.ceil(count / samples_per_call)
            index = task.next_indices.start
            if all(allowance.is_used_up(model.name, index) for model in group.models):
                return 0, calls_left  # so that the group's other tasks are not asked in vain
            return 0, 0

        return self._queue.lease_in_order(worker, group.tasks, calls, size_order)

    def _add_routes_and_recalls(self, worker: WorkerHandle, request: HostedPollRequest) -> None:
        """Send the worker the routes that it lacks, and ask for work that it should not start.

        Each new route's request and default sampling fields are also given to the recorder.
        """
        recorder = self._round.recorder
        must_recall_all = worker in self._workers_to_recall_from
        self._workers_to_recall_from.discard(worker)
        revised_cells = {}
        for task in self._queue.leased_to(worker):
            if not task.kind.yields_replies:
                continue
            health = self._health[task]
            group = self._group_by_model[task.cell.key.model]
            if must_recall_all or task.stopped or request.shares[group.id].slots == 0:
                request.recall.add(task.id)
            if self._sent_revisions[worker].get(task) != health.revision:
                self._sent_revisions[worker][task] = health.revision
                api_request = health.request()
                request.routes[task.id] = Route(group.id, health.revision, api_request)
                recorder.record_request(task, api_request.body)
                revised_cells[task.cell.key] = task.cell
        for cell in revised_cells.values():
            recorder.record_default_sampling(cell, self._endpoints[cell.key.model])

    def _count_calls_by_group(
        self, samples: Mapping[Task, int]
    ) -> dict[RateLimitGroup, dict[Task, int]]:
        """Turn counts of samples into counts of calls, since one call may ask for several."""
        calls: dict[RateLimitGroup, dict[Task, int]] = defaultdict(dict)
        for task, count in samples.items():
            if task in self._health:
                group = self._group_by_model[task.cell.key.model]
                calls[group][task] = math.ceil(count / self._health[task].endpoint.max_count)
        return calls

    def _take_back_dropped_calls(self, worker: WorkerHandle, result: HostedPollResult) -> None:
        """Release the calls whose connections broke together, and censor the later replies.

        The calls that survive are the fast ones, with short replies, which would bias the answers.
        """
        lost = {}
        for task_id, report in result.calls.items():
            if not report.dropped:
                continue
            task = self._queue.tasks[task_id]
            indices = [index for call in report.dropped for index in call.indices]
            sequence_numbers = self._queue.release(worker, task, indices)
            if self._round.censor.is_futile(task.cell.key.model):
                # Censoring this model has wasted far more than it has kept. So the report is changed
                # to show ordinary failures, which analysis holds against the verdict.
                report.failures += report.dropped
                report.dropped = []
            else:
                lost[task] = sequence_numbers
        if lost:
            self._round.censor_lost_calls(worker, lost)
            self._workers_to_recall_from = set(self.workers)
            count = sum(len(numbers) for numbers in lost.values())
            self._round.emit(Problem(f"{count:,} calls were dropped at once, and are drawn again."))

    def _stop_cached_model(self, task: Task) -> None:
        """Stop a model that answers from a response cache, and keep the ids that the cache holds."""
        self._round.recorder.run.cached_ids += self._cache_detector.recent_ids(task.cell.key.model)
        alternative = "or, if this server gives all replies one id, set `unique_ids: false`"
        failure = Failure(FailureKind.MODEL_STOPPED, f"{RESPONSE_CACHE_PROBLEM} {alternative}")
        self._round.ledger.settle(task, Attempt(failure=failure))
        self._round.stop_after_failure(task, failure)

    def _stop_scoring_cell(self, task: Task, failure: Failure) -> None:
        """Give up the exact scores of the task's whole cell. Its sampling goes on."""
        self._round.ledger.settle(task, Attempt(failure=failure))
        self._round.state.report_stop(f"No exact scores for {task.cell.key}: {failure}")
        for scoring_task in self._scoring_tasks.tasks:
            if scoring_task.cell is task.cell:
                scoring_task.stopped = True

    def _check_wait_for_a_node(self, now: float) -> None:
        """If no worker has been able to start, say so, and stop each model at its `patience_s`."""
        if any(worker.has_reported for worker in self.workers):
            self._last_had_a_worker_at = now
        waited_s = now - self._last_had_a_worker_at
        if waited_s <= self.silence_s:
            return
        if not self._reported_waiting:
            self._reported_waiting = True
            self._round.emit(Problem("Waiting for a node with a free CPU to call the APIs from."))
        self._round.stop_tasks(
            (task for task in self._tasks if waited_s > task.cell.model.patience_s),
            "waiting",
            f"no node had a free CPU for {duration(waited_s)}; add one, or end other jobs",
        )


def _make_rate_limit_groups(healths: Mapping[Task, TaskHealth], now: float) -> list[RateLimitGroup]:
    """Group the tasks by address, key and model. A group's id is its position in the list."""
    grouped: dict[tuple[str, str | None, str], dict[Task, Endpoint]] = defaultdict(dict)
    for task, health in healths.items():
        endpoint = health.endpoint
        grouped[endpoint.base_url, endpoint.key, endpoint.model.model][task] = endpoint
    return [RateLimitGroup(number, tasks, now) for number, tasks in enumerate(grouped.values())]


def _nodes_for_workers(nodes: list[Node]) -> list[Node]:
    """Return the nodes that have CPUs and no GPU, or the nearest thing to those.

    A worker would keep a GPU node from scaling down. A head with no CPUs is meant to be spared.
    """
    without_gpus = [node for node in nodes if not node.gpus]
    with_cpus_only = [node for node in without_gpus if node.cpus]
    return with_cpus_only or without_gpus or nodes
