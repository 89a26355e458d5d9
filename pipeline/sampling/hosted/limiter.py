"""One endpoint, key and model's limits for the whole cluster: those given, and those learned."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from pipeline.backends.model_entry import HostedModel
from pipeline.sampling.hosted.messages import Traffic

_MARGIN = 0.98  # for the network's jitter
_FIRST_RATE = 20.0
_LOWEST_RATE = 1 / 60
_HIGHEST_RATE = 1e6
_GROWTH_PER_REPLY = 3.0
_EPOCH_S = 1.0
_SETTLING_S = 0.35
_HEAD_START = 10  # in calm epochs
_STRAY_REFUSALS = 3  # the first few are not taken for a limit
_REPAY_OVER_S, _CREDIT_S = 10.0, 10.0
_FIRST_CONCURRENCY = 16  # a server that only hangs gets no more


def given_limits(models: Sequence[HostedModel]) -> dict[str, float]:
    """Per minute. Where entries that share a lane differ, the lowest holds."""
    stated = {
        "requests": [m.requests_per_minute for m in models if m.requests_per_minute],
        "tokens": [m.tokens_per_minute for m in models if m.tokens_per_minute],
    }
    return {kind: min(limits) for kind, limits in stated.items() if limits}


class Limiter:
    def __init__(
        self,
        given: Mapping[str, float],
        concurrency: int,
        now: float,
    ) -> None:
        """`given` holds per-minute limits on `requests` and `tokens`."""
        self.concurrency = min(concurrency, _FIRST_CONCURRENCY)
        self._most_concurrency = concurrency
        self._ramping = True
        self.in_flight = 0
        self.paused_until = 0.0
        self._given = dict(given)
        self._advertised: dict[str, float] = {}
        self._searching = "requests" not in given
        self._learned = _FIRST_RATE if self._searching else _HIGHEST_RATE
        self.tokens_per_call = (0.0, 0.0)  # in and out; its lane keeps this current
        self._token_debt = {"tokens": 0.0, "input_tokens": 0.0, "output_tokens": 0.0}
        self._observed_at = self._epoch_begins_at = self._crowded_until = now
        self._epoch, self._unpaused_s = Traffic(), 0.0
        self._calm_epochs = self._cuts_in_a_row = self._refusals = 0
        self._background_share = self._scattered_since_rate = self._last_working_rate = 0.0
        self._last_second: deque[tuple[float, int]] = deque()  # calls admitted, by when

    @property
    def calls_per_s(self) -> float:
        rate = self._learned
        tokens = _by_kind(self.tokens_per_call)
        for kind, limit in self._limits().items():
            if kind == "requests":
                rate = min(rate, limit)
            else:
                # Tokens are known only afterwards, so an excess is paid back by going slower.
                slowdown = 1 + max(0.0, self._token_debt[kind]) / (_REPAY_OVER_S * limit)
                rate = min(rate, limit / max(tokens[kind], 1) / slowdown)
        return rate

    @property
    def limits_tokens(self) -> bool:
        return "tokens" in self._limits()

    def observe(self, traffic: Traffic, now: float) -> None:
        self._advertised |= traffic.advertised
        unpaused_s = max(0.0, now - max(self._observed_at, self.paused_until))
        self.paused_until = max(self.paused_until, now + traffic.pause_s)
        self._count_tokens(traffic, now)
        # For good, and not again until the calls from before have ended.
        if traffic.crowded and now >= self._crowded_until and self.in_flight <= self.concurrency:
            self.concurrency = self._most_concurrency = max(1, self.concurrency // 2)
            self._crowded_until = now + _SETTLING_S
        if self._ramping:
            more = int(_GROWTH_PER_REPLY * traffic.accepted)
            self.concurrency = min(self.concurrency + more, self._most_concurrency)
        self._last_second.append((now, traffic.sent - traffic.throttled))
        while self._last_second[0][0] <= now - 0.95:
            self._last_second.popleft()
        if now < self._epoch_begins_at:  # these calls were paced before the last cut
            return
        epoch = self._epoch
        self._unpaused_s += unpaused_s
        epoch.sent += traffic.sent
        epoch.accepted += traffic.accepted
        epoch.throttled += traffic.throttled
        epoch.timed_out += traffic.timed_out
        epoch.pause_s = traffic.pause_s
        if self._searching and not self._too_many_refused():
            self._learned = min(self._learned + _GROWTH_PER_REPLY * traffic.accepted, _HIGHEST_RATE)
        has_news = epoch.accepted or epoch.throttled or epoch.timed_out
        if has_news and (self._unpaused_s >= _EPOCH_S or traffic.pause_s):
            self._epoch_begins_at = now + _SETTLING_S * self._adjust()
            self._epoch, self._unpaused_s = Traffic(), 0.0

    def _limits(self) -> dict[str, float]:
        sources = (self._given, self._advertised)
        return {
            kind: _MARGIN * min(limits.get(kind, math.inf) for limits in sources) / 60
            for kind in self._given | self._advertised
        }

    def _count_tokens(self, traffic: Traffic, now: float) -> None:
        limits = self._limits()
        for kind, used in _by_kind(traffic.tokens).items():
            if kind in limits:
                allowed = limits[kind] * (now - self._observed_at)
                # Some credit is kept, or each long reply would count as an excess.
                credit = _CREDIT_S * limits[kind]
                self._token_debt[kind] = max(-credit, self._token_debt[kind] + used - allowed)
        self._observed_at = now

    def _too_many_refused(self) -> bool:
        epoch = self._epoch
        expected = self._background_share * (epoch.accepted + epoch.throttled)
        return epoch.throttled > expected + 3 * math.sqrt(expected)

    def _adjust(self) -> bool:
        """At the end of an epoch. True if the rate was cut."""
        epoch = self._epoch
        if epoch.timed_out > epoch.accepted:  # a server that queues what it cannot run
            self.concurrency, self._ramping = max(1, self.concurrency // 2), False
        else:
            self.concurrency = min(self.concurrency + epoch.accepted, self._most_concurrency)
        if not self._too_many_refused():
            self._speed_up()
            return False
        self._refusals += epoch.throttled
        if self._refusals <= _STRAY_REFUSALS:
            return False
        share = epoch.throttled / max(epoch.sent, epoch.accepted + epoch.throttled)
        if self._cutting_is_futile(share):
            return False
        self._cuts_in_a_row += 1
        self._slow_down(share)
        return True

    def _cutting_is_futile(self, share: float) -> bool:
        """Scattered refusals that go on at a much lower rate are the provider's own trouble."""
        rate = self._rate_tried()
        if self._epoch.pause_s or share > 0.3:
            self._scattered_since_rate = 0.0
        elif rate >= self._scattered_since_rate:
            self._scattered_since_rate = rate
        elif rate < 0.7 * self._scattered_since_rate and share < 0.12:
            self._learned, self._searching = self._scattered_since_rate, True
            self._background_share, self._scattered_since_rate = share, 0.0
            return True
        return False

    def _rate_tried(self) -> float:
        # A handful of calls, sent between pauses, says little about the rate that was refused.
        sent_per_s = max(self._epoch.sent / max(self._unpaused_s, 0.1), _FIRST_RATE)
        return min(self.calls_per_s, sent_per_s)

    def _speed_up(self) -> None:
        """Slowly past the rate that was last refused, then faster in case the limit has risen."""
        self._background_share *= 0.99
        self._cuts_in_a_row, self._calm_epochs = 0, self._calm_epochs + 1
        # At a low rate one refusal is a large share, so there it is slower still.
        caution = min(1, 0.1 + self._epoch.sent / 100)
        growth = min(0.25, 0.001 * self._calm_epochs**1.5) * caution
        if self._learned < 0.4 * self._last_working_rate:  # after a spell of refusing everything
            growth = 1
        self._learned = min(self._learned * (1 + growth), _HIGHEST_RATE)

    def _slow_down(self, share_refused: float) -> None:
        tried = self._rate_tried()
        if self._cuts_in_a_row == 1 or self._epoch.accepted:
            self._last_working_rate = tried
        admitted = sum(count for _, count in self._last_second)
        guess = max(tried / 2, min(tried * (1 - share_refused), admitted))
        # Cuts in a row go deeper, in case a burst allowance hid the true limit.
        deeper = max(0, self._cuts_in_a_row - (1 if self._epoch.pause_s else 2))
        self._learned = max(guess * 0.97 * 0.9**deeper, _LOWEST_RATE)
        # A deep cut is a rough guess, so the way back up is quick.
        self._calm_epochs = _HEAD_START if self._learned < 0.75 * tried else 0
        self._searching = False


def _by_kind(tokens: tuple[float, float]) -> dict[str, float]:
    return {"tokens": sum(tokens), "input_tokens": tokens[0], "output_tokens": tokens[1]}
