"""Count the tokens of past calls and predict those of the next, to keep to a limit on tokens.

A call's tokens are known only when it ends. So each worker counts them with a `TokenMeter`, and the
driver feeds those counts to a `TokenMix`, whose prediction turns a limit on tokens into a rate of
calls. There is one of each for a rate-limit group: the calls that share an address, a key and a
model. A task is the samples that one prompt lacks.
"""

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.backends.hosted.endpoint import Endpoint, Request
from pipeline.backends.hosted.pricing import worst_tokens
from pipeline.backends.protocol import Usage
from pipeline.sampling.hosted.messages import CallReport, LimitUsage
from pipeline.sampling.queue import Task

_GENERATING_AFTER_S = 2.0  # a call that fails sooner is taken to have generated nothing
_MOVING_AVERAGE_CALLS = 200
_RECENT_LEASES = 16  # the next calls are taken to be like this many of the last handed to workers


class TokenMeter:
    """A worker's count of the tokens that its calls used, for the bill and for the token limit.

    The methods add to `report`, which is the worker's next report to the driver about one task.
    """

    def __init__(self) -> None:
        # The tokens counted against the limit since the driver's last poll.
        self._input_tokens = 0
        self._output_tokens = 0
        # Totals over all replies, which give the speed of generation.
        self._generated_tokens = 0
        self._generating_s = 0.0

    def take_tokens(self) -> tuple[int, int]:
        """Return the (input, output) tokens counted against the limit, and reset both to zero."""
        tokens = (self._input_tokens, self._output_tokens)
        self._input_tokens = 0
        self._output_tokens = 0
        return tokens

    def charge(
        self, report: CallReport, request: Request, samples: int, usage: Usage | None
    ) -> None:
        """Bill a call for `samples` replies, and count its tokens if the server reported them."""
        report.bill.add_call(request.pricing, usage, samples)
        if usage is not None and usage.input_tokens:
            # Some providers count each sample's whole token cap, however short its reply is.
            output_tokens = max(usage.output_tokens, samples * request.counted_tokens)
            self._count_against_limit(report, usage.input_tokens, output_tokens)

    def record_speed(self, output_tokens: int, took_s: float) -> None:
        """Add a successful call to the measured speed of generation."""
        self._generated_tokens += output_tokens
        self._generating_s += took_s

    def count_unfinished(
        self, report: CallReport, request: Request, samples: int, took_s: float
    ) -> None:
        """Count against the limit what a failed call probably generated before it failed.

        It is taken to have run at the speed of earlier replies, or to its cap if there were none.
        """
        if took_s <= _GENERATING_AFTER_S:
            return
        output_tokens = samples * request.max_tokens
        if self._generated_tokens:
            at_usual_speed = took_s * self._generated_tokens / self._generating_s
            output_tokens = int(min(at_usual_speed, output_tokens))
        self._count_against_limit(report, 0, output_tokens)

    def _count_against_limit(
        self, report: CallReport, input_tokens: int, output_tokens: int
    ) -> None:
        """Add a call's tokens to this meter's totals, for the rate limiter, and to the call's report."""
        self._input_tokens += input_tokens
        self._output_tokens += output_tokens
        report.usage.calls += 1
        report.usage.input_tokens += input_tokens
        report.usage.output_tokens += output_tokens
        report.usage.output_squares += output_tokens**2


class TokenPredictor:
    """Predicts the tokens of one kind of call: the worst case at first, and less as replies come.

    Short replies arrive first, so their mean alone would let far too many long ones start.
    """

    def __init__(self, worst_input: int, worst_output: int) -> None:
        self._worst_output = worst_output
        self._finished_calls = 0
        self._mean_input = float(worst_input)
        self._mean_output = float(worst_output)
        # These sums begin with one imagined reply that ran to the cap (`max_tokens`).
        self._output_sum = float(worst_output)
        self._output_sum_of_squares = float(worst_output) ** 2

    def observe(self, usage: LimitUsage) -> None:
        """Add the totals of some finished calls. The means follow the latest few hundred calls."""
        if not usage.calls:
            return
        self._finished_calls += usage.calls
        weight = min(1.0, usage.calls / min(self._finished_calls, _MOVING_AVERAGE_CALLS))
        self._mean_input += weight * (usage.input_tokens / usage.calls - self._mean_input)
        self._mean_output += weight * (usage.output_tokens / usage.calls - self._mean_output)
        self._output_sum += usage.output_tokens
        self._output_sum_of_squares += usage.output_squares

    def per_call(self, in_flight: int) -> tuple[float, float]:
        """Return the expected (input, output) tokens of the next call.

        The output is a mean over the finished calls, the `in_flight` unfinished ones, and one
        imagined reply that runs to the cap. It is never below the mean of the finished calls.
        """
        # A call is caught in flight in proportion to its length, so unfinished calls are longer
        # than most.
        length_biased_mean = self._output_sum_of_squares / self._output_sum
        unfinished_output = max(self._mean_output, length_biased_mean)
        total_output = (
            self._finished_calls * self._mean_output
            + in_flight * unfinished_output
            + self._worst_output
        )
        cautious_mean = total_output / (self._finished_calls + in_flight + 1)
        return self._mean_input, max(self._mean_output, cautious_mean)


class _CallKind(NamedTuple):
    """The settings by which the lengths of replies differ the most."""

    model: str
    thinking: bool
    max_tokens: int | None


class TokenMix:
    """Predicts the tokens of a rate-limit group's next calls, which may be of several kinds."""

    def __init__(self, endpoints: Mapping[Task, Endpoint]) -> None:
        """Start a predictor for each kind of call among the tasks, at that kind's worst case."""
        worst_by_kind: dict[_CallKind, tuple[int, int]] = {}
        for task, endpoint in endpoints.items():
            input_tokens, tokens_per_sample = worst_tokens(task.query)
            worst = (input_tokens, tokens_per_sample * endpoint.max_count)
            kind = _call_kind(task)
            worst_by_kind[kind] = max(worst, worst_by_kind.get(kind, worst))
        self._predictors = {kind: TokenPredictor(*worst) for kind, worst in worst_by_kind.items()}
        # Until some work has been handed out, assume the costliest kind.
        costliest = max(worst_by_kind, key=lambda kind: sum(worst_by_kind[kind]))
        self._recent_kinds = deque([costliest], maxlen=_RECENT_LEASES)

    def record_lease(self, task: Task) -> None:
        """Note that some of a task's samples have just been handed to a worker."""
        self._recent_kinds.append(_call_kind(task))

    def observe(self, task: Task, usage: LimitUsage) -> None:
        """Add the totals of some finished calls of a task."""
        self._predictors[_call_kind(task)].observe(usage)

    def per_call(self, in_flight_by_task: Mapping[Task, int]) -> tuple[float, float]:
        """Return the expected (input, output) tokens of a call, over the work last handed out.

        That work may be unlike the calls that have finished so far.
        """
        in_flight: Counter[_CallKind] = Counter()
        for task, calls in in_flight_by_task.items():
            in_flight[_call_kind(task)] += calls
        predictions = [
            self._predictors[kind].per_call(in_flight[kind]) for kind in self._recent_kinds
        ]
        inputs, outputs = zip(*predictions, strict=True)
        return sum(inputs) / len(inputs), sum(outputs) / len(outputs)


def _call_kind(task: Task) -> _CallKind:
    variant = task.cell.variant
    return _CallKind(task.cell.key.model, variant.thinking, variant.sampling.max_tokens)
