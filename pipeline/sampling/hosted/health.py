"""How each task is faring with its API, and so whether to send more, change the request or give up.

This runs in the driver, on the reports that the workers send at each poll. A task's request has a
revision number, so a failure of a request that has since been changed is not acted on twice.

A task is the work that one prompt lacks, and its samples are numbered by index. Work is "leased"
from when it is handed out until its result comes back. A token cap is a request's `max_tokens`. A
router is a service that passes each call on to one of several hosts. "Choices" are the replies of a
call that asks for several, up to the endpoint's `max_count`. Some servers give copies of one
choice, and are then asked for one at a time.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from pipeline.backends.failure import BAD_REQUEST, Failure, FailureKind
from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.events import Problem
from pipeline.sampling.attempts import Attempt
from pipeline.sampling.copied_choices import COPIED_CHOICES_PROBLEM, CopyDetector
from pipeline.sampling.hosted.messages import CallReport, FailedCall
from pipeline.sampling.hosted.retries import backoff_s
from pipeline.sampling.live_round import LiveRound
from pipeline.sampling.queue import Task
from pipeline.text import duration

# A refusal comes quickly, so a first call that has lasted this long is being answered.
_PROBE_S = 1.0
_SUSPECT_AFTER_FAILURES = 5
STREAM_AFTER_S = 20.0  # slower calls are streamed: gateways may end a silent one after 30 s
# A model that has yet to give a sample stops after this many unusable replies, as each may be billed.
_MOST_USELESS_CALLS = 20
# An address that has never been reached gets at most this much of the model's `patience_s`.
_NEVER_REACHED_PATIENCE_S = 120.0
_REPORT_TROUBLE_AFTER_S = 3.0


class TaskHealth:
    """One sampling task's current request, and its recent successes and failures."""

    def __init__(self, task: Task, endpoint: Endpoint) -> None:
        self.task = task
        self.endpoint = endpoint
        # When this rises, hosted/pool.py sends the workers the task's request again.
        self.revision = 0
        self.max_tokens: int | None = task.query.max_tokens  # None is no cap at all
        self.has_succeeded = False
        # The caps to try in turn if ours is refused: a half, a quarter and an eighth of the
        # default, after no cap on some self-hosted servers. Empty if the study set the cap.
        self._lower_caps = endpoint.lower_caps(task.query)
        self._first_call_at = 0.0
        self._failures_in_a_row = 0
        self._failing_since: float | None = None
        self._retry_at = 0.0

    @property
    def is_suspect(self) -> bool:
        """Whether it has failed so often in a row that the fault may be its own."""
        return self._failures_in_a_row >= _SUSPECT_AFTER_FAILURES

    def request(self) -> Request:
        """Return the request as it now stands."""
        return self.endpoint.request(self.task.query, self.max_tokens)

    def adapt_request(self, failure: Failure) -> bool:
        """Change the request so that it avoids this failure, and return whether that was possible.

        If the token cap was too high, this takes the next of `_lower_caps` and raises `revision`.
        That affects this task alone. Otherwise the endpoint drops a parameter that the failure
        blames and the study did not set. That affects its other tasks too, so the caller raises
        their revisions and this one's, as `HealthMonitor._adapt_requests` does.
        """
        if failure.kind is not FailureKind.CAP_TOO_HIGH:
            return self.endpoint.drop_unsupported_parameter(self.task.query, failure)
        if not self._lower_caps:
            return False
        self.max_tokens = self._lower_caps.pop(0)
        self.revision += 1
        return True

    def explain_refusal(self, failure: Failure) -> Failure:
        """Return the failure, with advice added if it blames a field that cannot be dropped.

        Neutral fields, such as `top_p: 1`, are sent where the study sets none. One is fixed once
        stored samples were drawn with it. A model with a new `name` has no stored samples.
        """
        sampling_fields = self.endpoint.neutral_fields(self.task.query)
        for name in failure.fields:
            if sampling_fields.is_fixed(name):
                advice = (
                    f"its stored samples were drawn with `{name}`, so give the model a new `name`"
                )
                return replace(failure, message=f"{advice} ({failure.message})")
        return failure

    def calls_allowed(self, wanted: int, now: float) -> int:
        """Return how many of the `wanted` calls may be sent now, and note when a first one may.

        It is one at a time while the task is untried or failing, so that a bad request wastes
        only one call. An untried task gets more once its first call has lasted `_PROBE_S`.
        """
        is_idle = self.task.leased == 0
        if self.is_suspect or (self._failures_in_a_row and not self.has_succeeded):
            return 1 if is_idle and now >= self._retry_at else 0
        if self.has_succeeded:
            return wanted
        if is_idle:
            self._first_call_at = now
            return 1
        return wanted if now - self._first_call_at > _PROBE_S else 0

    def record_success(self) -> None:
        self.has_succeeded = True
        self._failures_in_a_row = 0
        self._failing_since = None

    def record_failure(self, now: float) -> float:
        """Back off after a failure that may pass. Return the seconds of unbroken failure."""
        self._retry_at = now + backoff_s(self._failures_in_a_row)
        self._failures_in_a_row += 1
        if self._failing_since is None:
            self._failing_since = now
        return now - self._failing_since


class HealthMonitor:
    """Acts on the reports of all hosted tasks: it records their attempts, and adapts or stops them."""

    def __init__(self, live_round: LiveRound, healths: Collection[TaskHealth]) -> None:
        self._round = live_round
        self._recorder = live_round.recorder
        self._healths = healths
        self._copy_detector = CopyDetector()
        # For each router that is not yet held to a host, the task of its latest call.
        self._host_probes: dict[Endpoint, Task] = {}
        # These three are by model name.
        self._last_sample_at: dict[str, float] = {}
        self._useless_calls: Counter[str] = Counter()
        self._reported_trouble: set[str] = set()

    def samples_allowed(self, health: TaskHealth, calls: int, now: float) -> int:
        """Return how many of the task's next samples may be leased now, in up to this many calls.

        For a router that has no host yet, this also makes the task the only one that may call it.
        """
        task, endpoint = health.task, health.endpoint
        # A router is held to the host of its first reply. Two calls at once could go to two hosts.
        if endpoint.awaits_host:
            probe = self._host_probes.get(endpoint)
            if probe is not None and probe.leased:
                return 0
            self._host_probes[endpoint] = task
        available = len(task.next_indices)
        allowed = min(available, health.calls_allowed(calls, now) * endpoint.max_count)
        # Copied choices show only between two calls, so the first must not take all the samples.
        is_first_call = not health.has_succeeded and task.leased == 0
        if is_first_call and endpoint.max_count > 1:
            if self._copy_detector.has_decided(task.cell.key.model):
                return allowed
            return min(allowed, math.ceil(available / 2))
        return allowed

    def handle_report(self, health: TaskHealth, report: CallReport, now: float) -> None:
        """Act on what a worker says of one task's calls. Their bill is settled already."""
        task, endpoint = health.task, health.endpoint
        for call in report.failures:
            attempt = Attempt(None, call.failure, len(call.indices), call.took_s)
            self._round.ledger.settle(task, attempt)
            self._handle_failure(health, call, now)
        # Calls whose connections broke together are one fault, and no sign that their prompt is
        # bad. `failed_samples` counts losses that may bias the answers. These add none here, since
        # the pool has already set aside the replies dispatched after them, to be drawn again.
        if report.dropped:
            self._round.ledger.settle(task, Attempt(failure=report.dropped[0].failure))
            self._handle_failure(health, report.dropped[0], now)

        if report.choices and self._copy_detector.finds_copies(task, report.choices):
            self._stop_asking_for_several_choices(endpoint)
        if report.host:
            self._recorder.add_note(task.cell.key, f"served by {report.host}")
        if report.bill.samples:
            self._handle_success(health, report.host, now)
        if report.longest_s > STREAM_AFTER_S and endpoint.begin_streaming():
            self._revise_requests(endpoint)
        if report.note:
            self._recorder.add_note(task.cell.key, report.note)
        # A server that gave fewer choices than were asked for is asked for no more than that.
        if report.most_returned and report.most_returned < endpoint.max_count:
            endpoint.max_count = report.most_returned
            self._revise_requests(endpoint)

    def _handle_success(self, health: TaskHealth, host: str | None, now: float) -> None:
        """Note that a task gave samples. Its first success pins its sampling fields and its host."""
        endpoint = health.endpoint
        is_first = not health.has_succeeded or endpoint.awaits_host
        if is_first and endpoint.pin_distribution(health.task.query, host):
            # The endpoint is now held to a host, which changes the requests of all its cells.
            self._revise_requests(endpoint)
            tasks = [other.task for other in self._healths if other.endpoint is endpoint]
            for cell in {task.cell.key: task.cell for task in tasks}.values():
                self._recorder.record_default_sampling(cell, endpoint)
        health.record_success()
        self._last_sample_at[endpoint.model.name] = now
        self._reported_trouble.discard(endpoint.model.name)

    def _handle_failure(self, health: TaskHealth, call: FailedCall, now: float) -> None:
        """Stop the task, change its request, or wait for the failure to pass."""
        task, failure = health.task, call.failure
        is_current_request = call.revision == health.revision
        if failure.kind is FailureKind.NOT_APPLIED:
            # The system prompt or pre-fill does not reach the model. The cell gets a note, since
            # its samples from earlier sweeps may have lacked it too.
            self._recorder.add_note(task.cell.key, failure.message)
            self._round.stop_after_failure(task, failure)
        elif failure.kind is FailureKind.MODEL_STOPPED:
            self._round.stop_after_failure(task, failure)
        elif failure.kind in BAD_REQUEST:
            if is_current_request and not self._adapt_requests(health, failure):
                self._round.stop_after_failure(task, health.explain_refusal(failure))
        else:
            if is_current_request and failure.fields:
                self._adapt_requests(health, failure)
            self._wait_or_give_up(health, failure, now)

    def _adapt_requests(self, health: TaskHealth, failure: Failure) -> bool:
        """Adapt the task's request, and any others that this affects. Return whether it changed."""
        has_changed = health.adapt_request(failure)
        if has_changed and failure.kind is not FailureKind.CAP_TOO_HIGH:
            self._revise_requests(health.endpoint)
        return has_changed

    def _stop_asking_for_several_choices(self, endpoint: Endpoint) -> None:
        name = endpoint.model.name
        self._recorder.mark_copied_choices(name)
        self._round.emit(
            Problem(f"{name}: {COPIED_CHOICES_PROBLEM}, so each call now asks for one.")
        )
        endpoint.max_count = 1
        self._revise_requests(endpoint)

    def _revise_requests(self, endpoint: Endpoint) -> None:
        """Raise the revision of each of an endpoint's tasks, so that workers get new requests."""
        for health in self._healths:
            if health.endpoint is endpoint:
                health.revision += 1

    def _wait_or_give_up(self, health: TaskHealth, failure: Failure, now: float) -> None:
        """Back off after a failure that may pass, or stop once the model's patience has run out."""
        model = health.endpoint.model
        has_given_samples = model.name in self._last_sample_at
        task_failing_s = health.record_failure(now)
        since_last_sample_s = now - self._last_sample_at.get(model.name, -math.inf)
        # A model is failing only for as long as none of its tasks has given a sample.
        model_failing_s = min(task_failing_s, since_last_sample_s)

        patience_s = model.patience_s
        if not has_given_samples and failure.kind is FailureKind.UNREACHABLE:
            patience_s = min(patience_s, _NEVER_REACHED_PATIENCE_S)
        if not has_given_samples and failure.kind is FailureKind.UNUSABLE and failure.status == 200:
            self._useless_calls[model.name] += 1

        if not has_given_samples and self._useless_calls[model.name] >= _MOST_USELESS_CALLS:
            reason = (
                f"its first {_MOST_USELESS_CALLS} replies were of no use; the last was {failure}"
            )
            self._round.stop_after_failure(health.task, Failure(FailureKind.MODEL_STOPPED, reason))
        elif failure.wait_s and failure.wait_s > patience_s:
            reason = f"asked to wait {duration(failure.wait_s)}; run again then ({failure})"
            self._round.stop_after_failure(health.task, Failure(FailureKind.MODEL_STOPPED, reason))
        elif model_failing_s > patience_s or (task_failing_s > patience_s and health.is_suspect):
            # If the model's other prompts were answered lately, only this prompt is given up.
            kind = (
                FailureKind.MODEL_STOPPED
                if model_failing_s > patience_s / 2
                else FailureKind.REFUSED
            )
            reason = f"nothing but errors for {duration(task_failing_s)}; the last was {failure}"
            self._round.stop_after_failure(health.task, Failure(kind, reason))
        elif model_failing_s > _REPORT_TROUBLE_AFTER_S and model.name not in self._reported_trouble:
            self._reported_trouble.add(model.name)
            retrying = f"Retrying for up to {duration(patience_s)}."
            self._round.emit(Problem(f"{model.name}: {failure}. {retrying}"))
