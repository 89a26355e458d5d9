"""How many tokens a lane's next calls will take, for keeping to a limit on tokens."""

from collections import Counter, deque
from collections.abc import Mapping

from pipeline.backends.hosted.endpoint import Endpoint
from pipeline.backends.hosted.pricing import worst_tokens
from pipeline.sampling.hosted.messages import LimitUsage
from pipeline.sampling.queue import Task

_REMEMBERED_CALLS = 200
_RECENT_ORDERS = 16

_Group = tuple[str, bool, int | None]


class TokenEstimate:
    """It starts at the worst case and comes down as replies bear that out.

    Short replies arrive first, so their mean alone would let far too many long ones start.
    """

    def __init__(self, worst: tuple[int, int]) -> None:
        self._worst_output = worst[1]
        self._input, self._output = map(float, worst)
        self._calls = 0
        # With one imagined reply that ran to the cap.
        self._output_sum, self._output_squares = float(worst[1]), float(worst[1]) ** 2

    def observe(self, usage: LimitUsage) -> None:
        if not usage.calls:
            return
        self._calls += usage.calls
        weight = min(1.0, usage.calls / min(self._calls, _REMEMBERED_CALLS))
        self._input += weight * (usage.input_tokens / usage.calls - self._input)
        self._output += weight * (usage.output_tokens / usage.calls - self._output)
        self._output_sum += usage.output_tokens
        self._output_squares += usage.output_squares

    def per_call(self, in_flight: int) -> tuple[float, float]:
        """The mean over the replies, the calls in flight, and one reply that runs to the cap."""
        # A call is caught in flight in proportion to its length.
        unfinished = max(self._output, self._output_squares / self._output_sum)
        total = self._calls * self._output + in_flight * unfinished + self._worst_output
        return self._input, max(self._output, total / (self._calls + in_flight + 1))


class TokenMix:
    """An estimate for each model entry with thinking on, and with it off: those differ the most."""

    def __init__(self, endpoints: Mapping[Task, Endpoint]) -> None:
        worst: dict[_Group, tuple[int, int]] = {}
        for task, endpoint in endpoints.items():
            tokens_in, tokens_out = worst_tokens(task.query)
            own = (tokens_in, tokens_out * endpoint.max_count)
            worst[_group(task)] = max(own, worst.get(_group(task), own))
        self._estimates = {group: TokenEstimate(tokens) for group, tokens in worst.items()}
        self._recent = deque([max(worst, key=lambda group: sum(worst[group]))], _RECENT_ORDERS)

    def leased(self, task: Task) -> None:
        self._recent.append(_group(task))

    def observe(self, task: Task, usage: LimitUsage) -> None:
        self._estimates[_group(task)].observe(usage)

    def per_call(self, calls_out: Mapping[Task, int]) -> tuple[float, float]:
        """For the work that is being dealt now, which may be unlike what came before."""
        out: Counter[_Group] = Counter()
        for task, calls in calls_out.items():
            out[_group(task)] += calls
        each = [self._estimates[group].per_call(out[group]) for group in self._recent]
        return sum(one[0] for one in each) / len(each), sum(one[1] for one in each) / len(each)


def _group(task: Task) -> _Group:
    variant = task.cell.variant
    return task.cell.key.model, variant.thinking, variant.sampling.max_tokens
