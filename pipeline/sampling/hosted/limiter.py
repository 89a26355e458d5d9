"""Decide how fast a hosted model may be called, and with how many calls in flight.

There is one limiter for each rate-limit group: all calls, from any worker, that share an address, a
key and a model. It obeys the limits that the study states and those that the provider advertises in
its headers. It also learns a rate from throttled calls (HTTP 429), much as TCP finds its window:

1. In slow start, each reply raises the rate, until too many calls are throttled.
2. From then on it judges one epoch of about a second at a time. Too many throttled calls lower the
   rate, and a calm epoch raises it a little.
3. If a few calls are throttled however low the rate goes, they are taken for background noise, and
   slow start resumes.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from pipeline.backends.model_entry import HostedModel
from pipeline.sampling.hosted.messages import Traffic

# The share of a known limit that is used. The rest allows for the network's jitter.
_USABLE_SHARE = 0.98

# Rates are in calls a second.
_INITIAL_RATE = 20.0
_MIN_RATE = 1 / 60
_MAX_RATE = 1e6
_INITIAL_CONCURRENCY = 16  # a server that only hangs never gets more calls than this
_GROWTH_PER_REPLY = 3.0  # of the rate and of the concurrency, in slow start

_EPOCH_S = 1.0
_SETTLING_S = 0.35  # until a new limit has reached the workers, and shows in their reports
_LAST_SECOND_S = 0.95  # a little short, so that it spans exactly ten reports at ten a second
_IGNORED_THROTTLES = 3  # the first few throttled calls are not taken for a limit

# Throttling is "scattered" if it hits at most this share of an epoch's calls, with no pause.
_MAX_SCATTERED_SHARE = 0.3
# Scattered throttling is noise if it goes on after the rate has fallen to this fraction of the rate
# at which it began, and hits less than `_MAX_NOISE_SHARE` of the calls.
_NOISE_RATE_FRACTION = 0.7
_MAX_NOISE_SHARE = 0.12
_NOISE_DECAY_PER_EPOCH = 0.99

# These shape the rate after slow start.
_MAX_GROWTH_PER_EPOCH = 0.25
_FAR_BELOW_FRACTION = 0.4  # under this fraction of a rate that once worked, the rate doubles
_DECREASE_MARGIN = 0.97  # a lowered rate stays this far under the guess at the limit
_REPEATED_DECREASE_FACTOR = 0.9  # for each further decrease in a row
_DEEP_DECREASE_FRACTION = 0.75  # a decrease to under this fraction of the rate is "deep"
_CALM_EPOCHS_AFTER_DEEP_DECREASE = 10

# Tokens used beyond a limit are a debt, and those left unused are a credit. Both are measured here
# in seconds of the limit.
_REPAY_DEBT_OVER_S = 10.0
_MAX_CREDIT_S = 10.0


def configured_limits(models: Sequence[HostedModel]) -> dict[str, float]:
    """Return the study's per-minute limits on `requests` and `tokens`, where it states them.

    The models are entries of one rate-limit group. If they state different limits, the lowest holds.
    """
    stated = {
        "requests": [model.requests_per_minute for model in models if model.requests_per_minute],
        "tokens": [model.tokens_per_minute for model in models if model.tokens_per_minute],
    }
    return {kind: min(limits) for kind, limits in stated.items() if limits}


class RateLimiter:
    """Turns the workers' reports of their calls into a rate, a concurrency and a pause.

    The caller passes every report to `observe`, keeps `in_flight` and `tokens_per_call` current, and
    obeys `calls_per_s`, `concurrency` and `paused_until`. Times are seconds on the caller's clock.
    """

    def __init__(
        self, limits_per_minute: Mapping[str, float], max_concurrency: int, now: float
    ) -> None:
        """`limits_per_minute` has the study's limits on `requests` and `tokens`, if any."""
        self.concurrency = min(max_concurrency, _INITIAL_CONCURRENCY)
        self.paused_until = 0.0
        self.in_flight = 0
        self.tokens_per_call = (0.0, 0.0)  # the expected input and output tokens of the next calls

        self._max_concurrency = max_concurrency
        self._concurrency_in_slow_start = True
        self._next_halving_at = now

        self._configured_limits = dict(limits_per_minute)
        self._advertised_limits: dict[str, float] = {}
        # Tokens used beyond each limit's allowance. A negative debt is a credit.
        self._token_debt = {"tokens": 0.0, "input_tokens": 0.0, "output_tokens": 0.0}
        self._observed_at = now

        self._rate_in_slow_start = "requests" not in limits_per_minute
        # With a stated limit there is nothing to find, so `_MAX_RATE` lets that limit govern.
        self._learned_rate = _INITIAL_RATE if self._rate_in_slow_start else _MAX_RATE
        self._last_working_rate = 0.0  # what to climb back to after a spell of refusals
        self._calm_epochs = 0  # since the last decrease, with few or no throttled calls
        self._decreases_in_a_row = 0
        self._total_throttled = 0  # in the epochs that had too many
        self._noise_share = 0.0  # the share of calls that are throttled whatever the rate
        self._scattered_throttling_began_at_rate = 0.0  # zero if there is none
        self._recently_admitted: deque[tuple[float, int]] = deque()  # (time, calls not throttled)

        self._epoch = Traffic()  # the totals of the current epoch
        self._epoch_begins_at = now
        self._epoch_unpaused_s = 0.0  # its length, less any pauses that the server asked for

    @property
    def calls_per_s(self) -> float:
        """The rate to call at: the lowest that the learned rate and all known limits allow."""
        rate = self._learned_rate
        tokens_per_call = _tokens_by_limit(self.tokens_per_call)
        for kind, limit in self._limits_per_second().items():
            if kind == "requests":
                rate = min(rate, limit)
            else:
                # A call's tokens are known only afterwards, so an excess is repaid by going slower.
                slowdown = 1 + max(0.0, self._token_debt[kind]) / (_REPAY_DEBT_OVER_S * limit)
                rate = min(rate, limit / max(tokens_per_call[kind], 1) / slowdown)
        return rate

    @property
    def limits_tokens(self) -> bool:
        """Whether a limit on input and output tokens together is known."""
        return "tokens" in self._limits_per_second()

    def observe(self, traffic: Traffic, now: float) -> None:
        """Update the limits from one worker's report of its calls since its last report."""
        self._advertised_limits |= traffic.advertised
        unpaused_s = max(0.0, now - max(self._observed_at, self.paused_until))
        self.paused_until = max(self.paused_until, now + traffic.pause_s)
        self._update_token_debt(traffic, elapsed_s=now - self._observed_at)
        self._observed_at = now
        self._update_concurrency(traffic, now)
        self._record_admitted(traffic, now)

        if now < self._epoch_begins_at:
            return  # these calls were paced before the rate was last lowered
        self._add_to_epoch(traffic, unpaused_s)
        if self._rate_in_slow_start and not self._too_many_throttled():
            raised = self._learned_rate + _GROWTH_PER_REPLY * traffic.accepted
            self._learned_rate = min(raised, _MAX_RATE)

        epoch = self._epoch
        has_outcomes = epoch.accepted or epoch.throttled or epoch.timed_out
        if has_outcomes and (self._epoch_unpaused_s >= _EPOCH_S or traffic.pause_s):
            self._end_epoch(now)

    def _limits_per_second(self) -> dict[str, float]:
        """Return the usable part of each limit. Of a stated and an advertised one, the lower holds."""
        limits = {}
        for kind in self._configured_limits | self._advertised_limits:
            per_minute = min(
                self._configured_limits.get(kind, math.inf),
                self._advertised_limits.get(kind, math.inf),
            )
            limits[kind] = _USABLE_SHARE * per_minute / 60
        return limits

    def _update_token_debt(self, traffic: Traffic, elapsed_s: float) -> None:
        """Add the reported tokens to each limit's debt, less what the elapsed time allowed."""
        limits = self._limits_per_second()
        for kind, used in _tokens_by_limit(traffic.tokens).items():
            if kind not in limits:
                continue
            allowed = limits[kind] * elapsed_s
            # Some credit is kept, or each long reply would count as an excess.
            max_credit = _MAX_CREDIT_S * limits[kind]
            self._token_debt[kind] = max(-max_credit, self._token_debt[kind] + used - allowed)

    def _update_concurrency(self, traffic: Traffic, now: float) -> None:
        """Halve the concurrency for good if the server ran out of room, and grow it in slow start."""
        # The calls from before the last halving must end before they can cause another.
        has_settled = now >= self._next_halving_at and self.in_flight <= self.concurrency
        if traffic.crowded and has_settled:
            self.concurrency = max(1, self.concurrency // 2)
            self._max_concurrency = self.concurrency
            self._next_halving_at = now + _SETTLING_S
        if self._concurrency_in_slow_start:
            growth = int(_GROWTH_PER_REPLY * traffic.accepted)
            self.concurrency = min(self.concurrency + growth, self._max_concurrency)

    def _record_admitted(self, traffic: Traffic, now: float) -> None:
        """Keep count of the calls of the last second that were not throttled."""
        self._recently_admitted.append((now, traffic.sent - traffic.throttled))
        while self._recently_admitted[0][0] <= now - _LAST_SECOND_S:
            self._recently_admitted.popleft()

    def _add_to_epoch(self, traffic: Traffic, unpaused_s: float) -> None:
        self._epoch_unpaused_s += unpaused_s
        self._epoch.sent += traffic.sent
        self._epoch.accepted += traffic.accepted
        self._epoch.throttled += traffic.throttled
        self._epoch.timed_out += traffic.timed_out
        self._epoch.pause_s = traffic.pause_s

    def _too_many_throttled(self) -> bool:
        """Return whether the epoch's throttled calls are over 3 standard deviations above noise."""
        epoch = self._epoch
        expected = self._noise_share * (epoch.accepted + epoch.throttled)
        return epoch.throttled > expected + 3 * math.sqrt(expected)

    def _end_epoch(self, now: float) -> None:
        """Adjust the concurrency and the rate to the epoch's outcomes, and begin the next epoch."""
        epoch = self._epoch
        if epoch.timed_out > epoch.accepted:  # the server queues the calls that it cannot run
            self.concurrency = max(1, self.concurrency // 2)
            self._concurrency_in_slow_start = False
        else:
            self.concurrency = min(self.concurrency + epoch.accepted, self._max_concurrency)

        self._epoch_begins_at = now
        if not self._too_many_throttled():
            self._increase_rate()
        else:
            self._total_throttled += epoch.throttled
            if self._total_throttled > _IGNORED_THROTTLES:
                self._respond_to_throttling(now)
        self._epoch = Traffic()
        self._epoch_unpaused_s = 0.0

    def _respond_to_throttling(self, now: float) -> None:
        """Lower the rate, unless lowering it has proved not to help.

        Scattered throttling that goes on at a much lower rate is the provider's own trouble. It is
        then accepted as noise, and slow start resumes from the rate at which it began.
        """
        epoch = self._epoch
        throttled_share = epoch.throttled / max(epoch.sent, epoch.accepted + epoch.throttled)
        rate = self._attempted_rate()
        began_at_rate = self._scattered_throttling_began_at_rate
        if epoch.pause_s or throttled_share > _MAX_SCATTERED_SHARE:
            self._scattered_throttling_began_at_rate = 0.0
        elif rate >= began_at_rate:
            self._scattered_throttling_began_at_rate = rate
        elif rate < _NOISE_RATE_FRACTION * began_at_rate and throttled_share < _MAX_NOISE_SHARE:
            self._noise_share = throttled_share
            self._learned_rate = began_at_rate
            self._rate_in_slow_start = True
            self._scattered_throttling_began_at_rate = 0.0
            return
        self._decrease_rate(throttled_share)
        self._epoch_begins_at = now + _SETTLING_S

    def _attempted_rate(self) -> float:
        """Return the rate of this epoch: the allowed rate, or less if fewer calls were sent."""
        sent_per_s = self._epoch.sent / max(self._epoch_unpaused_s, 0.1)
        # A handful of calls, sent between pauses, says little about the rate that was refused.
        return min(self.calls_per_s, max(sent_per_s, _INITIAL_RATE))

    def _increase_rate(self) -> None:
        """Raise the rate after a calm epoch.

        It creeps past the rate that was last refused, then speeds up in case the limit has risen.
        """
        self._noise_share *= _NOISE_DECAY_PER_EPOCH
        self._decreases_in_a_row = 0
        self._calm_epochs += 1
        if self._learned_rate < _FAR_BELOW_FRACTION * self._last_working_rate:
            growth = 1.0  # the provider has recovered from a spell of refusing everything
        else:
            # At a low rate, one throttled call is a large share, so there growth is slower still.
            # Caution goes from 0.1 with no calls in the epoch to 1 with 90. Without it, growth is
            # 0.1% in the first calm epoch, and reaches its maximum in the 40th.
            caution = min(1, 0.1 + self._epoch.sent / 100)
            growth = min(_MAX_GROWTH_PER_EPOCH, 0.001 * self._calm_epochs**1.5) * caution
        self._learned_rate = min(self._learned_rate * (1 + growth), _MAX_RATE)

    def _decrease_rate(self, throttled_share: float) -> None:
        """Lower the rate to just under what the provider admitted, and end slow start."""
        self._decreases_in_a_row += 1
        attempted = self._attempted_rate()
        if self._decreases_in_a_row == 1 or self._epoch.accepted:
            self._last_working_rate = attempted
        admitted_last_second = sum(calls for _, calls in self._recently_admitted)
        admitted_rate = min(attempted * (1 - throttled_share), admitted_last_second)
        guessed_limit = max(attempted / 2, admitted_rate)

        # Decreases in a row go deeper, in case a burst allowance hid the true limit.
        ordinary_decreases = 1 if self._epoch.pause_s else 2
        repeats = max(0, self._decreases_in_a_row - ordinary_decreases)
        lowered = guessed_limit * _DECREASE_MARGIN * _REPEATED_DECREASE_FACTOR**repeats
        self._learned_rate = max(lowered, _MIN_RATE)
        self._rate_in_slow_start = False

        # A deep decrease is a rough guess, so the way back up gets a head start.
        is_deep = self._learned_rate < _DEEP_DECREASE_FRACTION * attempted
        self._calm_epochs = _CALM_EPOCHS_AFTER_DEEP_DECREASE if is_deep else 0


def _tokens_by_limit(tokens: tuple[float, float]) -> dict[str, float]:
    """Return what (input, output) tokens count against each kind of token limit."""
    input_tokens, output_tokens = tokens
    return {
        "tokens": input_tokens + output_tokens,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
    }
