"""How tasks are faring with their API: whether to send more, change the request, or give up."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pipeline.backends.failure import BAD_REQUEST, Failure, Kind
from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.events import Problem
from pipeline.sampling.copied_choices import COPIES, CopyDetector
from pipeline.sampling.hosted.messages import Calls
from pipeline.sampling.hosted.worker import backoff_s
from pipeline.sampling.pool import Round
from pipeline.sampling.queue import Task
from pipeline.text import duration

# A refusal comes quickly, so a first call that has lasted this long is being answered.
_PROBE_S = 1.0
_SUSPECT_AFTER = 5
_STREAM_AFTER_S = 20.0  # gateways end a silent call after 30 s at the earliest
_MOST_USELESS_CALLS = 20  # that may each be billed, from a model that has yet to give a sample
_NEVER_REACHED_PATIENCE_S = 120.0
_MENTION_TROUBLE_AFTER_S = 3.0


@dataclass(eq=False)
class Health:
    task: Task
    endpoint: Endpoint
    lane: int
    revision: int = 0
    max_tokens: int | None = field(init=False)
    lower_caps: list[int | None] = field(init=False)
    failing_since: float | None = None
    is_proven: bool = False
    _probed_at: float = 0.0
    _failures: int = 0
    _not_before: float = 0.0

    def __post_init__(self) -> None:
        self.max_tokens = self.task.query.max_tokens
        self.lower_caps = self.endpoint.lower_caps(self.task.query)

    @property
    def is_suspect(self) -> bool:
        return self._failures >= _SUSPECT_AFTER

    def request(self) -> Request:
        return self.endpoint.request(self.task.query, self.max_tokens)

    def calls_allowed(self, wanted: int, now: float) -> int:
        """One call at a time while it is untried or failing, so that a bad request costs one."""
        if self.is_suspect or (self._failures and not self.is_proven):
            return int(self.task.out == 0 and now >= self._not_before)
        if self.is_proven:
            return wanted
        if self.task.out == 0:
            self._probed_at = now
            return 1
        return wanted if now - self._probed_at > _PROBE_S else 0

    def succeeded(self) -> None:
        self.is_proven, self._failures, self.failing_since = True, 0, None

    def failed(self, now: float) -> float:
        """Note a passing failure, and give how long there has been nothing else."""
        self._failures += 1
        self._not_before = now + backoff_s(self._failures - 1)
        if self.failing_since is None:
            self.failing_since = now
        return now - self.failing_since


class Triage:
    def __init__(self, round: Round, everyone: Collection[Health]) -> None:
        self._round, self._everyone = round, everyone
        self._useless: Counter[str] = Counter()
        self._troubled: set[str] = set()
        self.copies = CopyDetector()
        self._answered_at: dict[str, float] = {}

    def judge(self, health: Health, calls: Calls, now: float) -> None:
        task, endpoint = health.task, health.endpoint
        for _, failure, indices, took_s in calls.failures:
            if _may_depend_on_the_answer(failure):
                # It is long replies that fill a server, however soon that shows.
                took_s = None if failure.kind is Kind.CROWDED else took_s
                self._round.recorder.log_attempts(task, failure.kind, took_s, len(indices))
        # Calls that dropped together are one fault, not a sign that their prompt is bad.
        for revision, failure, _, _ in calls.failures + calls.dropped[:1]:
            self._round.recorder.log_error(task, failure)
            if failure.kind is Kind.NOT_APPLIED:  # samples from earlier sweeps may lack it too
                self._round.recorder.add_note(task, failure.message)
            if failure.kind in (Kind.MODEL_STOPPED, Kind.NOT_APPLIED):
                self._round.stop_for(task, failure)
            elif failure.kind not in BAD_REQUEST:
                if revision == health.revision and failure.fields:
                    self._change_request(health, failure)
                self._wait_out(health, failure, now)
            elif revision == health.revision and not self._change_request(health, failure):
                self._round.stop_for(task, _explained(health, failure))
        if calls.choices and self.copies.are_shown_by(task, calls.choices):
            self._stop_asking_for_several(endpoint)
        if calls.host:
            self._round.recorder.add_note(task, f"served by {calls.host}")
        if calls.bill.samples:
            is_first = not health.is_proven or endpoint.awaits_host
            if is_first and endpoint.answered(task.query, calls.host):
                self._revise(endpoint)
                for other in self._everyone:
                    if other.endpoint is endpoint:
                        self._round.recorder.record_distribution(other.task, endpoint)
            health.succeeded()
            self._answered_at[endpoint.model.name] = now
            self._troubled.discard(endpoint.model.name)
        if calls.longest_s > _STREAM_AFTER_S and endpoint.begin_streaming():
            self._revise(endpoint)
        if calls.note:
            self._round.recorder.add_note(task, calls.note)
        if calls.most_returned and calls.most_returned < endpoint.max_count:
            endpoint.max_count = calls.most_returned
            self._revise(endpoint)

    def _change_request(self, health: Health, failure: Failure) -> bool:
        if failure.kind is Kind.CAP_TOO_HIGH:
            if changed := bool(health.lower_caps):
                health.max_tokens = health.lower_caps.pop(0)
                health.revision += 1
        elif changed := health.endpoint.concede(health.task.query, failure):
            self._revise(health.endpoint)
        return changed

    def _stop_asking_for_several(self, endpoint: Endpoint) -> None:
        name = endpoint.model.name
        self._round.recorder.mark_copied_choices(name)
        self._round.emit(Problem(f"{name}: {COPIES}, so each call now asks for one."))
        endpoint.max_count = 1
        self._revise(endpoint)

    def _revise(self, endpoint: Endpoint) -> None:
        for health in self._everyone:
            health.revision += health.endpoint is endpoint

    def _wait_out(self, health: Health, failure: Failure, now: float) -> None:
        model, failing_s = health.endpoint.model, health.failed(now)
        silent_s = min(failing_s, now - self._answered_at.get(model.name, -math.inf))
        patience_s = model.patience_s
        if model.name not in self._answered_at and failure.kind is Kind.UNREACHABLE:
            patience_s = min(patience_s, _NEVER_REACHED_PATIENCE_S)
        if (
            model.name not in self._answered_at
            and failure.kind is Kind.UNUSABLE
            and failure.status == 200
        ):
            self._useless[model.name] += 1
        if self._useless[model.name] >= _MOST_USELESS_CALLS and model.name not in self._answered_at:
            reason = (
                f"its first {_MOST_USELESS_CALLS} replies were of no use; the last was {failure}"
            )
            self._round.stop_for(health.task, Failure(Kind.MODEL_STOPPED, reason))
        elif (failure.wait_s or 0) > patience_s:
            reason = f"asked to wait {duration(failure.wait_s or 0)}; run again then ({failure})"
            self._round.stop_for(health.task, Failure(Kind.MODEL_STOPPED, reason))
        elif silent_s > patience_s or (failing_s > patience_s and health.is_suspect):
            scope = Kind.MODEL_STOPPED if silent_s > patience_s / 2 else Kind.REFUSED
            reason = f"nothing but errors for {duration(failing_s)}; the last was {failure}"
            self._round.stop_for(health.task, Failure(scope, reason))
        elif silent_s > _MENTION_TROUBLE_AFTER_S and model.name not in self._troubled:
            self._troubled.add(model.name)
            retrying = f"Retrying for up to {duration(patience_s)}."
            self._round.emit(Problem(f"{model.name}: {failure}. {retrying}"))


def _may_depend_on_the_answer(failure: Failure) -> bool:
    """Analysis then goes by how long it took."""
    is_our_own_check = failure.kind is Kind.MODEL_STOPPED and failure.status is None
    # A 429 that comes after the model has begun is classed as UNUSABLE, and not as THROTTLED.
    never_ran = failure.kind in (Kind.UNREACHABLE, Kind.THROTTLED)
    was_bad_request = failure.kind is Kind.NOT_APPLIED or (
        failure.kind in BAD_REQUEST and bool(failure.fields)
    )
    return not (never_ran or was_bad_request or is_our_own_check)


def _explained(health: Health, failure: Failure) -> Failure:
    """Say so if a refused field could have been withdrawn, but for the samples that have it."""
    fields = health.endpoint.neutral_fields(health.task.query)
    for name in filter(fields.is_fixed, failure.fields):
        advice = f"its stored samples were drawn with `{name}`, so give the model a new `name`"
        return replace(failure, message=f"{advice} ({failure.message})")
    return failure
